"""An experiment file for `tfkit sweep`."""

from tfkit._sweeps.experiment_file import read_experiment

SEEDS = [
    b'ops = ["Tanh", "AddV2"]\ndtypes = ["half"]\nshapes = [[4], []]\ntimeout = 1.5\nseed = 2',
    b'runtimes = "litert"\nstore = "a"\n[ops.MatMul]\nshapes = [{a = [1, 2], b = [2, 3]}]\n',
    b'[ops.MaxPool]\nattrs = {ksize = [[1, 2, 2, 1]], padding = "SAME"}\nstyles = ["unit"]',
    b"[ops]\nSum.inputs.reduction_indices = [0, [0, 1]]\n[attrs]\nkeep_dims = [true]",
    b'ops = "SimpleOperation"\nsizes.s = [[1, 2], 3]\nkernels = ["python"]\nattrs.N = 2',
]


def run(data: bytes) -> None:
    read_experiment(data).trials()
