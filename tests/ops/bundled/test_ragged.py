"""The kernels of ragged/, against TensorFlow's."""

import numpy as np
import pytest
from ops.bundled.comparing import agrees, bundled, generators, pick


def elements(rng, shape, dtype):
    values = rng.integers(0, 9, shape)
    if dtype == "string":
        return np.array([b"x" * n for n in values.flat], object).reshape(shape)
    return np.asarray(values).astype(dtype)


def test_to_tensor():
    accepted = 0
    for rng in generators(300):
        index, dtype = pick(rng, "int32", "int64"), pick(rng, "int64", "string", "float16", "bool")
        count, ragged, inner = (
            rng.integers(4),
            pick(rng, 1, 1, 2, 3),
            pick(rng, (), (), (2,), (2, 3)),
        )
        kinds, partitions = [], []
        for level in range(ragged):
            lengths = rng.integers(0, 4, count)
            if rng.random() < 0.5:
                kinds.append("ROW_SPLITS")
                partitions.append(np.cumsum([0, *lengths]))
            else:
                kinds += ["FIRST_DIM_SIZE"] * (level == 0) + ["VALUE_ROWIDS"]
                partitions += [count] * (level == 0) + [np.repeat(np.arange(count), lengths)]
            count = lengths.sum()
        sizes = [pick(rng, -1, -1, 0, 2, 5) for _ in range(ragged + 1)]
        sizes += [pick(rng, -1, size, size, 7) for size in inner]
        default = pick(rng, (), (), inner, (*inner[:-1], 1))
        accepted += agrees(
            "RaggedTensorToTensor",
            shape=np.array(pick(rng, -1, sizes, sizes), pick(rng, "int32", "int64")),
            values=elements(rng, (count, *inner), dtype),
            default_value=elements(rng, default, dtype),
            row_partition_tensors=[np.array(partition, index) for partition in partitions],
            row_partition_types=kinds,
        )
    assert accepted > 180


@pytest.mark.parametrize(
    "partitions", [[[0, 3]], [[1, 2]], [[0, 2, 1]], [[]], [2, [1, 0]], [2, [0, 2]], [-1, []]]
)
def test_to_tensor_refuses_bad_rows(partitions):
    kinds = ["ROW_SPLITS"] if len(partitions) == 1 else ["FIRST_DIM_SIZE", "VALUE_ROWIDS"]
    with pytest.raises(ValueError, match="row"):
        bundled("RaggedTensorToTensor")(
            -1, [1, 2], 0, [np.array(p, "int64") for p in partitions], row_partition_types=kinds
        )


def test_bincounts():
    accepted = 0
    for rng in generators(100):
        index, dtype = (
            pick(rng, "int32", "int64"),
            pick(rng, "int32", "int64", "float32", "float64"),
        )
        values = rng.integers(-(rng.random() < 0.1), 6, pick(rng, (7,), (2, 4), (3, 0))).astype(
            index
        )
        weights = elements(rng, pick(rng, (0,), values.shape), dtype)
        size, binary = np.array(rng.integers(1, 8), index), rng.random() < 0.3
        shared = {"size": size, "weights": weights, "binary_output": binary}
        accepted += agrees("DenseBincount", input=values, **shared)
        agrees("Bincount", arr=np.int32(values), size=np.int32(size), weights=weights)
        splits = np.int64([0, *np.sort(rng.integers(0, values.size + 1, 2)), values.size])
        shared["weights"] = weights.ravel()
        accepted += agrees("RaggedBincount", splits=splits, values=values.ravel(), **shared)
    assert accepted > 160
