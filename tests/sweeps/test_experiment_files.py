"""`tfkit sweep`, and the reader of its files."""

import json

import numpy as np
import pytest
from support import run_tfkit

import tfkit
from tfkit._sweeps.experiment_file import read_experiment

BUILTINS = """
dtypes = ["float32", "float16"]
shapes = [[4, 4], [16, 16]]
runtimes = ["tensorflow", "litert"]
repeats = 1
timeout = 120

[ops]
Tanh = {}
Cosh = {}
MatMul = { dtypes = ["float32", "bool"], attrs.transpose_a = [true] }
Sum = { dtypes = "int32", inputs.reduction_indices = [0] }
"""
OWN_OP = """
import tfkit

@tfkit.op(inputs=["x: T"], outputs=["y: T"], attrs=["T: {float, double}", "bias: float = 0"],
          shapes="(n) -> (n)")
def biased(x, *, bias):
    print("a kernel may print")
    return x + (bias if x.dtype == "float32" else 0) * FACTOR

FACTOR = 1
"""


def test_four_builtin_ops_over_dtypes_shapes_and_runtimes(tmp_path):
    (file := tmp_path / "builtins.toml").write_text(BUILTINS)
    done = run_tfkit("sweep", file, "--json", check=False)
    trials = json.loads(done.stdout)
    assert (done.returncode, len(trials)) == (1, 8 + 8 + 8 + 4)
    for trial in trials:
        if trial["dtype"] == "bool":
            assert trial["status"] == "error" and "not bool" in trial["error"]
            continue
        is_missing = (trial["op"], trial["runtime"]) == ("Cosh", "litert")
        assert trial["ran"] == ("fallback" if is_missing else "builtin"), trial
        assert trial["seconds"] > 0
        if trial["dtype"] == "int32":
            assert (trial["abs_error"], trial["verdict"]) == (0, "same")
        else:
            spacing = np.finfo(trial["dtype"]).eps
            assert (
                spacing / 50 < trial["rel_error"] < 10 * spacing and trial["verdict"] == "rounding"
            )
    text = run_tfkit("sweep", file, check=False).stdout
    assert "24 ok, 4 error (28 from the store)" in text and text.count("not bool") == 1
    assert (tmp_path / "builtins-runs").is_dir()


def test_a_users_op_and_its_edit(tmp_path):
    (file := tmp_path / "own.toml").write_text(
        'imports = ["own_op.py"]\nops = "Biased"\nruntimes = ["numpy", "litert"]\nrepeats = 1\n'
        "sizes.n = [3]\nattrs.bias = [0, 0.5]\n"
    )
    for factor, status in ((1, 1), (0.0, 0)):
        (tmp_path / "own_op.py").write_text(OWN_OP.replace("FACTOR = 1", f"FACTOR = {factor}"))
        done = run_tfkit("sweep", file, "--json", check=False)
        errors = [trial["abs_error"] for trial in json.loads(done.stdout)]
        assert errors == pytest.approx([0, 0, factor / 2, factor / 2], abs=1e-6)
        assert done.returncode == status


def test_shared_axes_go_to_the_ops_that_have_them():
    content = (
        b'\xef\xbb\xbfops = ["LeakyRelu", "Tanh"]\r\nruntimes = "litert"\r\nattrs.alpha = [1, 2]'
    )
    trials = read_experiment(content).trials()
    assert [(trial["op"].name, trial.get("attrs.alpha")) for trial in trials] == [
        ("LeakyRelu", 1),
        ("LeakyRelu", 2),
        ("Tanh", None),
    ]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "names no op"),
        ("ops = [Tanh]", "not TOML.*line 1"),
        ('op = "Tanh"', "did you mean 'ops'"),
        ('ops = "Tanhh"', "did you mean Tanh"),
        ("ops = 3", "a list of names"),
        ('ops = "Tanh"\ndtypes = ["flaot32"]', "did you mean 'float32'"),
        ('ops = "Tanh"\ndtypes = []', "dtypes is empty"),
        ('ops = "Tanh"\nshapes = [4, 4]', r"as in shapes = \[\[1024\]"),
        ('ops = "Tanh"\nshapes = [[100000, 100000]]', "within rank"),
        ('ops = "Tanh"\nshapes = [{y = [1]}]', "unknown key 'y'; it takes x"),
        ('ops = "Tanh"\nruntimes = ["tflite"]', "litert.*not 'tflite'"),
        ('ops = "Tanh"\nattrs.alpha = [1]', "unknown key 'alpha'"),
        ('ops = "Tanh"\ntimeout = "10"', "positive number of seconds"),
        ('ops = "LeakyRelu"\nattrs.alpha = ["a"]', "for LeakyRelu, .*alpha"),
        ('ops = "MaxPool"\nattrs.ksize = [1, 2, 2, 1]', "a list of lists"),
        ("[ops.Tanh]\ntimeout = 10", "move that line above"),
    ],
)
def test_mistakes_are_named(text, message):
    with pytest.raises(tfkit.Error, match=message):
        read_experiment(text.encode()).trials()
