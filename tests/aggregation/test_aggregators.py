"""Sum, Mean, WeightedMean and GroupBy."""

import copy
import os
import pickle
import struct
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from aggregation.vectors import VECTORS, array, assert_matches
from hypothesis import given
from hypothesis import strategies as st
from support import run_python

import tfkit
from tfkit.aggregation import GroupBy, Mean, Sum, WeightedMean, encode_tensor

UPSTREAM_GAPS = {"mean_short_input", "mean_nan_weight"}


def build(intrinsic):
    inputs = intrinsic["inputs"]
    if intrinsic["uri"] == "fedsql_group_by":
        sums = [(n["inputs"][0], n["outputs"][0]) for n in intrinsic["nested"]]
        return GroupBy(
            keys={name: dtype for name, dtype, _ in inputs},
            sums={given[0]: (given[1], total[1]) for given, total in sums},
            hidden=[i[0] for i, o in zip(inputs, intrinsic["outputs"], strict=True) if not o[0]],
            min_rows=next((p["values"][0] for p in intrinsic["parameters"]), 1),
        )
    spec = f"{inputs[0][1]}{inputs[0][2]}"
    if intrinsic["uri"] == "federated_weighted_mean":
        return WeightedMean(spec, weight_dtype=inputs[1][1])
    return {"federated_sum": Sum, "federated_mean": Mean}[intrinsic["uri"]](spec)


def replay(case):
    intrinsic = case["intrinsic"]
    names = [spec[0] for i in [intrinsic, *intrinsic["nested"]] for spec in i["inputs"]]
    first, *others = aggregators = [build(intrinsic) for _ in case["aggregators"]]
    for aggregator, clients in zip(aggregators, case["aggregators"], strict=True):
        for client in clients:
            tensors = [array(tensor) for tensor in client]
            grouped = isinstance(aggregator, GroupBy)
            aggregator.accumulate(*[dict(zip(names, tensors, strict=True))] if grouped else tensors)
    for other in others:
        first.merge(pickle.loads(pickle.dumps(other)))
    return first


def state(aggregator):
    return aggregator.__getstate__()[-1]


def rows(aggregator):
    return list(zip(*(column.tolist() for column in aggregator.report().values()), strict=True))


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("name", VECTORS["aggregate"])
def test_recorded_rounds(name):
    case = VECTORS["aggregate"][name]
    expected = case["result"]
    if "error" in expected or name in UPSTREAM_GAPS:
        with pytest.raises(tfkit.Error):
            replay(case)
        return
    original = replay(case)
    for aggregator in pickle.loads(pickle.dumps(original)), original:
        assert aggregator.num_inputs == expected["num_inputs"]
        assert state(aggregator).hex() == expected["state_hex"]
        report = aggregator.report()
        outputs = list(report.values()) if isinstance(report, dict) else [report]
        for output, recorded in zip(outputs, expected["outputs"], strict=True):
            assert_matches(output, recorded)
        if name != "mean_no_inputs":  # the sign of 0 / 0 depends on the processor
            assert [encode_tensor(output).hex() for output in outputs] == expected["outputs_hex"]


def started(kind):
    aggregator, client = {
        "sum": lambda: (Sum("int32[2]"), [[1, 2]]),
        "mean": lambda: (Mean("float32[2]"), [[1, 2]]),
        "weighted": lambda: (WeightedMean("float32[2]", weight_dtype="int32"), [[1, 2], 2**30]),
        "float weights": lambda: (WeightedMean("float32[]"), [1, 3e38]),
        "group": lambda: (GroupBy(keys={"k": "string"}, sums={"v": "int32"}), [{"k": "a", "v": 1}]),
    }[kind]()
    aggregator.accumulate(*client)
    return aggregator, client


@pytest.mark.parametrize(
    ("kind", "client", "words"),
    [
        ("sum", [np.ones(2, np.int64)], "must be int32, not int64"),
        ("sum", [np.ones(2, bool)], "must be int32: bool"),
        ("sum", [[1.5, 2]], "1.5 at index .0. is not a whole number"),
        ("sum", [[1, 2**31]], "outside its range"),
        ("sum", [[np.int64(2**40), 1]], "outside its range"),
        ("sum", [1], r"shape \[2\], not \[\]"),
        ("sum", [None], "not a dense tensor"),
        ("mean", [["1", "2"]], "is text"),
        ("mean", [[1e300, 1]], "out of its range"),
        ("mean", [[[1], [1, 2]]], "different lengths"),
        ("weighted", [[1, 2], [1, 1]], "one number"),
        ("weighted", [[1, 2], 0], "above zero"),
        ("weighted", [[1, 2], 2**30], "would overflow int32"),
        ("weighted", [[1], 1], "shape"),
        ("float weights", [1, np.inf], "finite"),
        ("float weights", [1, 3e38], "would overflow float32"),
        ("group", [{"k": ["new"]}], r"lacks the columns \['v'\]"),
        ("group", [{"k": ["new"], "v": [1.5]}], "column 'v' must be int32"),
        ("group", [{"k": ["new", None], "v": [1, 2]}], "column 'k'.*None at index .1."),
        ("group", [{"k": ["new"], "v": [1, 2]}], r"'k' is \[1\], 'v' is \[2\]"),
        ("group", [[["new"], [1]]], "as a dict"),
    ],
)
def test_a_refused_client_changes_nothing(kind, client, words):
    aggregator, _ = started(kind)
    before = state(aggregator)
    with pytest.raises(tfkit.Error, match=words):
        aggregator.accumulate(*client)
    assert state(aggregator) == before


@pytest.mark.parametrize(
    ("kind", "other", "words"),
    [
        ("sum", Sum("int32[3]"), r"values differ \(int32\[2\]; int32\[3\]\)"),
        ("mean", Sum("float32[2]"), "a Mean can only merge another, not Sum"),
        ("weighted", WeightedMean("float32[2]"), "weights differ"),
        ("weighted", started("weighted")[0], "would overflow"),
        ("group", GroupBy(keys={"k": "string"}, sums={"v": ("int32", "int64")}), "sums differ"),
        ("group", GroupBy(keys={"k": "string"}, sums={"v": "int32"}, min_rows=2), "thresholds"),
    ],
)
def test_a_refused_merge_changes_neither(kind, other, words):
    aggregator, _ = started(kind)
    before = state(aggregator), state(other)
    with pytest.raises(tfkit.Error, match=words):
        aggregator.merge(other)
    with pytest.raises(tfkit.Error, match="into itself"):
        aggregator.merge(aggregator)
    assert (state(aggregator), state(other)) == before


@pytest.mark.parametrize("kind", ["sum", "mean", "weighted", "group"])
def test_a_report_or_a_merge_uses_an_aggregator_up(kind):
    reported, client = started(kind)
    merged, fresh = copy.copy(reported), type(reported)(**reported._settings)
    reported.report()
    fresh.merge(merged)
    assert "1 client" in repr(fresh) and "used up" in merged._repr_html_()
    for spent in reported, merged:
        for use, arguments in [
            (spent.report, []),
            (spent.accumulate, client),
            (spent.merge, [fresh]),
            (fresh.merge, [spent]),
            (pickle.dumps, [spent]),
        ]:
            with pytest.raises(tfkit.Error, match="used up"):
                use(*arguments)
    assert fresh.num_inputs == 1


@pytest.mark.parametrize(
    ("make", "words"),
    [
        (lambda: Sum("int32[?]"), "fully defined"),
        (lambda: Sum("int32"), "unknown rank"),
        (lambda: Sum(f"int32[{10**17}, {10**17}]"), "does not fit in memory"),
        (lambda: Sum(f"int32[{10**17}]"), "does not fit in memory"),
        (lambda: WeightedMean("float32[]", weight_dtype="string"), "weights are numbers"),
        (GroupBy, "at least one column"),
        (lambda: GroupBy(keys=["k"]), "map names to dtypes"),
        (lambda: GroupBy(keys={"k": "int32"}, sums={"k": "int32"}), "both a key and a sum"),
        (lambda: GroupBy(keys={"k": "int32"}, hidden=["j"]), "not one of the keys"),
        (lambda: GroupBy(keys={"k": "int32"}, min_rows=0), "at least 1"),
    ],
)
def test_bad_settings(make, words):
    with pytest.raises(tfkit.Error, match=words):
        make()


def test_a_float_overflow_is_infinity_whatever_numpy_is_told():
    total = Sum("float32[]")
    with np.errstate(all="raise"):
        total.accumulate(3e38)
        total.accumulate(3e38)
    assert (total.num_inputs, total.report().item()) == (2, np.inf)


def test_integer_weights_do_not_widen_the_arithmetic():
    def rounded(number):
        return struct.unpack("f", struct.pack("f", number))[0]

    values, weight = [rounded(n / 7) for n in range(1, 50)], 2**24 + 1
    mean = WeightedMean("float32[49]", weight_dtype="int64")
    mean.accumulate(values, weight)
    mean.accumulate(values, 4)
    sums = [rounded(rounded(v * rounded(weight)) + v * 4) for v in values]
    assert mean.report().tolist() == [rounded(s / rounded(weight + 4)) for s in sums]


# Strings that differ in one byte, at every length around the table's word boundaries.
near_misses = st.builds(
    lambda size, at: bytes(n == at for n in range(size)), st.integers(0, 40), st.integers(-1, 40)
)
records = st.tuples(
    near_misses, st.integers(-2, 2), st.sampled_from([0, 2**63]), st.integers(-9, 9)
)


@given(st.lists(st.lists(records), min_size=1, max_size=4), st.integers(1, 3))
def test_group_by_agrees_with_a_dict(clients, min_rows):
    settings = {
        "keys": {"s": "string", "i": "int32", "u": "uint64"},
        "sums": {"v": ("int32", "int64")},
        "min_rows": min_rows,
    }
    server, sums, counts = GroupBy(**settings), Counter(), Counter()
    for client in clients * 2:
        worker = GroupBy(**settings)
        worker.accumulate({name: [row[n] for row in client] for n, name in enumerate("siuv")})
        server.merge(copy.deepcopy(worker))
        for *key, value in client:
            sums[tuple(key)] += value
            counts[tuple(key)] += 1
    assert rows(server) == [(*key, total) for key, total in sums.items() if counts[key] >= min_rows]


def test_strings_that_differ_in_one_byte_are_different_keys():
    keys = [bytes(n == at for n in range(size)) for size in range(70) for at in range(-1, size)]
    distinct = GroupBy(keys={"k": "string"})
    distinct.accumulate({"k": keys * 2})
    assert distinct.report()["k"].tolist() == keys


@pytest.mark.parametrize("dtype", ["int32", "int64", "uint64", "float32", "float64"])
def test_many_groups_of_each_dtype(dtype):
    keys = np.random.default_rng(0).integers(0, 5000, 20_000).astype(dtype)
    unaligned = np.frombuffer(b"." + keys.tobytes(), dtype, offset=1)
    groups = GroupBy(keys={"k": dtype}, sums={"v": dtype})
    groups.accumulate({"k": keys[:100], "v": keys[:100]})
    groups.accumulate({"k": unaligned[100:], "v": unaligned[100:]})
    assert rows(groups) == [(key, key * count) for key, count in Counter(keys.tolist()).items()]


def test_a_data_frame_is_a_client():
    pandas = pytest.importorskip("pandas")
    groups = GroupBy(keys={"city": "string"}, sums={"n": "int64"})
    groups.accumulate(pandas.DataFrame({"city": ["Köln", "Oslo", "Köln"], "n": [1, 2, 4], "x": 0}))
    assert rows(groups) == [("Köln".encode(), 5), (b"Oslo", 2)]


def test_threads_lose_no_client():
    ones, keys = np.ones(20_000, np.int64), np.arange(20_000)
    total, groups = Sum(ones), GroupBy(keys={"k": "int64"}, sums={"v": "int64"})

    def client(number):
        total.accumulate(ones)
        groups.accumulate({"k": keys + number % 2 * len(keys), "v": ones})

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(client, range(40)))
    assert set(total.report().tolist()) == {40}
    assert groups.report()["v"].tolist() == [20] * 40_000


def test_a_client_that_exhausts_memory_changes_nothing():
    code = """
        import resource
        import numpy as np
        from tfkit.aggregation import GroupBy

        groups = GroupBy(keys={"k": "int64"}, sums={"v": "int64"})
        groups.accumulate({"k": [-1], "v": [1]})
        keys = np.arange(2_000_000)
        limits = resource.getrlimit(resource.RLIMIT_AS)
        used = int(open("/proc/self/statm").read().split()[0]) * resource.getpagesize()
        resource.setrlimit(resource.RLIMIT_AS, (used + 20_000_000, limits[1]))
        try:
            groups.accumulate({"k": keys, "v": keys})
        except MemoryError:
            resource.setrlimit(resource.RLIMIT_AS, limits)
        groups.accumulate({"k": [5, -1], "v": [2, 2]})
        print(groups.num_inputs, [column[:3].tolist() for column in groups.report().values()])
    """
    if "libasan" in os.environ.get("LD_PRELOAD", ""):
        pytest.skip("AddressSanitizer ends the process when memory runs out")
    assert run_python(code).stdout == "2 [[-1, 5], [3, 2]]\n"
