"""Segments, bins, searches and ragged rows."""

import numpy as np
import pytest
import tensorflow as tf
from ops.decompositions.harness import F, all_styles, declines, draw, first_in_ci

I = np.int32  # noqa: E741


@pytest.mark.parametrize("op", ["SegmentMax", "SegmentMin", "SegmentMean", "SegmentProd"])
def test_segments(agrees, op):
    samples = [
        {"data": draw(7, 2, 3), "segment_ids": [1, 1, 1, 2, 5, 5, 6]},
        {"data": draw(1, 1, 1), "segment_ids": [0]},
        {"data": draw(0, 2, 1), "segment_ids": np.int64([])},
    ]
    if op in ("SegmentMax", "SegmentMin"):
        data = F([-np.inf, np.inf, -np.inf, -np.inf, np.inf, np.inf, 1, np.nan, np.nan, 1])
        samples.append(
            {"data": data.reshape(-1, 1, 1), "segment_ids": [0, 1, 2, 2, 3, 3, 4, 4, 5, 5]}
        )
    agrees(op, samples)


def test_segments_of_integers(agrees):
    sample = {"data": draw(5, dtype="int32") + 2**30, "segment_ids": I([0, 0, 2, 2, 2])}
    agrees("SegmentMax", [sample])
    declines("SegmentMax", "int64", sample | {"data": draw(5, dtype="int64")})


@pytest.mark.parametrize("op", ["SparseSegmentSum", "SparseSegmentMean", "SparseSegmentSqrtN"])
def test_sparse_segments(agrees, op):
    agrees(op, [{"data": draw(6, 3), "indices": [5, 0, 0, 2], "segment_ids": I([0, 2, 2, 2])}])


@pytest.mark.parametrize("binary", first_in_ci([False, True]))
@pytest.mark.parametrize("shape", [(30,), (3, 10)])
def test_bincounts(agrees, shape, binary):
    x = np.abs(draw(*shape, dtype="int64"))
    none = np.zeros([0] * len(shape), F)
    samples = [
        {"input": x, "weights": none, "size": 7},
        {"input": x[:0], "weights": none, "size": 2},
    ]
    if not binary:
        samples.append({"input": x, "weights": draw(*shape), "size": 12})
    agrees("DenseBincount", samples, binary_output=binary, atol=1e-7)


def test_other_bincounts(agrees):
    x = np.abs(draw(9, dtype="int32"))
    agrees("Bincount", [{"arr": x, "weights": 2**40 + draw(9, dtype="int64")}], size=6)
    agrees(
        "RaggedBincount", [{"splits": [0, 0, 4, 4, 9, 9], "values": x}], size=I(8), weights=I([])
    )


@pytest.mark.parametrize("op", ["TensorScatterMax", "TensorScatterMin", "TensorScatterSub"])
def test_scatters(agrees, op):
    indices = I([[[0, 1], [2, 3]], [[0, 1], [1, 0]]])
    samples = [{"tensor": draw(n, 4, 2), "updates": draw(2, 2, 2)} for n in (3, 5)]
    agrees(op, samples, indices=indices, atol=1e-7)


def test_partitions(agrees):
    samples = [
        {"data": draw(2, 3, 2), "partitions": I([[0, 2, 2], [1, 0, 0]])},
        {"data": draw(1, 2, 3), "partitions": I([[2, 2]])},
    ]
    agrees("DynamicPartition", samples, num_partitions=3)


@pytest.mark.parametrize("op", ["LowerBound", "UpperBound"])
def test_searching(agrees, op):
    values = np.stack([all_styles(), all_styles(seed=1)])
    rows = [np.sort(draw(2, n, style="halves")) for n in (9, 1, 0, 16, 1000)]
    agrees(op, [{"sorted_inputs": row, "values": values} for row in rows], out_type=tf.int64)


@pytest.mark.parametrize(
    ("dtype", "limits", "bins"),
    first_in_ci(
        [
            ("float32", [-2, 2], 5),
            ("float32", [0, 1], 10),
            ("int32", [-7, 9], 6),
            ("float32", [0, 1], 1),
        ]
    ),
)
def test_histograms_agree_on_the_edges(agrees, dtype, limits, bins):
    edges = np.linspace(*limits, 2 * bins + 1).astype(dtype)
    near = [np.nextafter(edges, side).astype(dtype) for side in F([-99, 99])]
    x = np.concatenate([all_styles(dtype, edges=False), edges, *near])
    samples = [{"values": x}, {"values": x[:0]}]
    agrees("HistogramFixedWidth", samples, value_range=np.array(limits, dtype), nbins=bins)


@pytest.mark.parametrize("dtype", first_in_ci(["float32", "int64"]))
def test_unique_with_counts(agrees, dtype):
    x = all_styles(dtype)
    agrees("UniqueWithCounts", [{"x": np.concatenate([x, x])}, {"x": x[:1]}])


@pytest.mark.parametrize("dtype", first_in_ci(["int32", "int64", "float32"]))
def test_ragged_ranges(agrees, dtype):
    starts, limits, deltas = np.array([[0, 5, 3, 9, 2], [4, 5, 0, -3, 9], [1, 2, 1, -5, 3]], dtype)
    agrees("RaggedRange", [{"starts": starts, "limits": limits, "deltas": deltas}])


@pytest.mark.parametrize("shape", first_in_ci([-1, [2, -1, 2, 2], [5, 4, -1, -1]]))
@pytest.mark.parametrize("by_ids", first_in_ci([False, True]))
def test_ragged_to_dense(agrees, shape, by_ids):
    partitions = [np.int64([0, 2, 2, 5]), np.int64([0, 1, 4, 4, 6, 7])]
    kinds = ["ROW_SPLITS"] * 2
    if by_ids:
        partitions = [
            np.int64(3),
            *(tf.ragged.row_splits_to_segment_ids(x).numpy() for x in partitions),
        ]
        kinds = ["FIRST_DIM_SIZE", "VALUE_ROWIDS", "VALUE_ROWIDS"]
    agrees(
        "RaggedTensorToTensor",
        [{"values": draw(7, 2), "row_partition_tensors": partitions}],
        shape=np.int64(shape),
        default_value=F([7, 8]) if shape == -1 else F(7),
        row_partition_types=kinds,
    )


@pytest.mark.parametrize(("merge", "blank"), first_in_ci([(True, -1), (False, 0)]))
def test_greedy_ctc(agrees, merge, blank):
    samples = [
        {"inputs": draw(20, 4, 3, style="halves"), "sequence_length": I([20, 7, 0, 1])},
        {"inputs": draw(1, 1, 5), "sequence_length": I([1])},
        {"inputs": draw(3, 2, 5), "sequence_length": I([0, 0])},
    ]
    agrees("CTCGreedyDecoder", samples, merge_repeated=merge, blank_index=blank)


def test_sums_of_large_integers(agrees):
    data = draw(2, 3, 2, dtype="int64") + 2**50
    sample = {"data": data, "segment_ids": [[2, -1, 0], [2, 2, 0]]}
    agrees("UnsortedSegmentSum", [sample], num_segments=4)
    agrees("SegmentSum", [{"data": data[0], "segment_ids": [1, 1, 3]}])


def test_in_top_k(agrees):
    predictions = draw(12, 5, style="halves")
    predictions[0, 3] = np.nan
    agrees("InTopKV2", [{"predictions": predictions, "targets": I(range(12)) % 7}], k=2)


def test_a_range_that_starts_far_past_its_limit_is_empty(agrees):
    starts, limits = np.int64([2**63 - 1, 2**40, 1]), np.int64([-8, 7, 4])
    agrees("RaggedRange", [{"starts": starts, "limits": limits, "deltas": np.int64([4, 1, 1])}])
