import numpy as np
import pytest
import tensorflow as tf
from ops.decompositions import harness
from ops.decompositions.harness import F, declines, draw, first_in_ci

DTYPES = ["float32", "bool", "complex64", "float64", "uint16", "string"]


def masks(rng, count):
    kinds = rng.choice(["range", "range", "new_axis", "shrink_axis"], count).tolist()
    kinds[rng.integers(count)] = "ellipsis"
    found = {f"{kind}_mask": 0 for kind in ("new_axis", "shrink_axis", "ellipsis", "range")}
    for i, kind in enumerate(kinds):
        found[f"{kind}_mask"] |= 1 << i
    ranges = found.pop("range_mask")
    return found | {
        f"{end}_mask": int(rng.integers(64)) & ranges for end in ("begin", "end")
    }, kinds


@pytest.mark.parametrize("seed", first_in_ci(range(6)))
def test_strided_slices(agrees, seed):
    rng = np.random.default_rng(seed)
    options, kinds = masks(rng, 5)
    is_range = np.array(kinds) == "range"
    fixed = {
        "begin": np.where(is_range, rng.integers(-5, 5, 5), rng.integers(-2, 2, 5)),
        "end": rng.choice([-(2**40), -1, 2, 3, 2**40], 5),
        "strides": np.where(is_range, rng.choice([-2, -1, 1, 2], 5), 1),
    }
    shapes = (3, 4, 2, 3, 2, 3, 4), (2,) * 7
    samples = [{"input": draw(*shape, dtype=DTYPES[seed])} for shape in shapes]
    agrees("StridedSlice", samples, **fixed, **options)


def test_a_slice_whose_bounds_are_computed():
    x = draw(2, 7, 2, 1, 2, 5)
    rng = np.random.default_rng(0)
    bounds = [
        {"begin": np.int32([1, a]), "end": np.int32([2, b])}
        for a, b in rng.integers(-9, 9, (30, 2))
    ]
    for step in (2, -1):
        function = {"input": x, "strides": np.int32([1, step]), "shrink_axis_mask": 1}
        harness.agrees("fixed", "StridedSlice", bounds, **function)


@pytest.mark.parametrize("dtype", first_in_ci(["complex64", "bool"]))
def test_rearrangements(agrees, dtype):
    x, y = (draw(2, 3, 1, 2, 2, 4, dtype=dtype, seed=seed) for seed in (0, 1))
    agrees("Slice", [{"input": x}], begin=[0, 1, 0, 0, 1, 1], size=[-1, 2, 1, 2, -1, 2])
    agrees("Pad", [{"input": x}, {"input": x[:0]}], paddings=[[1, 0], *[[0, 0]] * 4, [2, 1]])
    agrees("PadV2", [{"input": x[0, 0, 0, 0], "constant_values": y.flat[3]}], paddings=[[1, 2]] * 2)
    agrees("Transpose", [{"x": x}], perm=[5, 1, 0, 3, 2, 4])
    agrees("ReverseV2", [{"tensor": x}], axis=[1, -1])
    agrees("GatherV2", [{"params": x, "indices": [[2, 0], [1, 1]]}], axis=1, batch_dims=1)
    agrees("SelectV2", [{"condition": draw(4, dtype="bool"), "t": x[0, 0], "e": y[0, 0]}])


def test_roll(agrees):
    samples = [
        {"input": draw(3, 5, 2), "shift": np.int64([-7, 2**30 + 1, 1])},
        {"input": draw(3, 0, 2), "shift": np.int64([1, 1, 0])},
    ]
    agrees("Roll", samples, axis=[1, -3, 1])
    agrees("Roll", [{"input": draw(6, dtype="complex64")}], shift=3, axis=0)
    declines("Roll", "'axis' is not a constant", {"input": draw(3), "axis": np.int32(0)}, shift=1)


@pytest.mark.parametrize(
    ("k", "align"),
    first_in_ci(
        [
            (0, "RIGHT_LEFT"),
            (-1, "LEFT_LEFT"),
            ([-2, 1], "RIGHT_LEFT"),
            ([1, 2], "LEFT_RIGHT"),
            ([-1, 1], "RIGHT_RIGHT"),
        ]
    ),
)
def test_diagonals(agrees, k, align):
    matrices = [draw(2, 4, 4), draw(1, 3, 6), draw(3, 5, 3), draw(0, 3, 3)]
    matrices[0][0, 0, 2] = np.inf
    options = {"k": k, "align": align}
    agrees("MatrixDiagPartV3", [{"input": a} for a in matrices], padding_value=F(9), **options)
    bands = [tf.linalg.diag_part(a + 1, **options).numpy() for a in matrices]
    harness.agrees(
        "fixed", "MatrixSetDiagV3", [{"input": matrices[1], "diagonal": bands[1]}], **options
    )
    samples = [{"diagonal": d} for d in bands]
    harness.agrees(
        "batch", "MatrixDiagV3", samples, num_rows=-1, num_cols=-1, padding_value=F(9), **options
    )


def test_joining_and_splitting(agrees):
    x, y = (draw(2, 6, dtype="complex64", seed=seed) for seed in (0, 1))
    agrees("ConcatV2", [{"values": [x, y]}], axis=-1)
    agrees("Pack", [{"values": [x, y]}], axis=1)
    agrees("Split", [{"value": x}], axis=1, num_split=3)
    agrees("SplitV", [{"value": x}], size_splits=[1, -1, 2], axis=-1, num_split=3)
    agrees("Unpack", [{"value": x}], num=2, axis=-2)
    agrees("Tile", [{"input": x}], multiples=[2, 3])
    agrees("GatherNd", [{"params": x}], indices=[[1, 5], [0, 2]])
    agrees("ConjugateTranspose", [{"x": x}], perm=[1, 0])
    agrees("ShapeN", [{"input": [x, y[0]]}])


@pytest.mark.parametrize("mode", first_in_ci(["REFLECT", "SYMMETRIC"]))
def test_mirror_pad(agrees, mode):
    agrees("MirrorPad", [{"input": draw(4, 5, dtype="bool")}], paddings=[[0, 3], [2, 1]], mode=mode)


def test_blocks(agrees):
    widths = [[1, 0], [0, 0], [2, 1]]
    samples = [{"input": draw(n, 3, 6, 5, 2)} for n in (2, 1)]
    agrees("SpaceToBatchND", samples, block_shape=[2, 3, 4], paddings=widths)
    samples = [{"input": draw(24 * n, 2, 3, 2, 2)} for n in (2, 1)]
    agrees("BatchToSpaceND", samples, block_shape=[2, 3, 4], crops=widths)
