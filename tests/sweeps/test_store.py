"""The store's format, and the values that it holds."""

import collections
import dataclasses
import json
import pathlib
import shutil

import ml_dtypes
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra import numpy as arrays
from support import DATA

import tfkit
from tfkit._sweeps import codec
from tfkit._sweeps.store import read_log, to_json

(LOG,) = (DATA / "sweep_store_v1").glob("*/*.jsonl")
CASES = ["plain", "arrays", "error", "crashed", "timeout"]


def stored(value):
    data = bytearray()
    text = to_json(codec.encode(value, data))
    return codec.decode(json.loads(text), bytes(data))


def assert_same(actual, expected):
    assert type(actual) is type(expected)
    if isinstance(expected, np.ndarray) and not expected.dtype.hasobject:
        assert (actual.dtype, actual.shape) == (expected.dtype, expected.shape)
        assert actual.tobytes() == expected.tobytes()
    assert repr(actual) == repr(expected)


def open_copy(folder, edit=lambda text: text):
    """The fixture's trials. Fingerprints vary with Python, so it is filed under this one's."""

    def sweep(cases):
        return tfkit.sweep(lambda case: "new", {"case": cases}, store=folder, progress=False)

    copy = shutil.copytree(LOG.parent, folder / sweep([]).fingerprint)
    (copy / LOG.name).write_text(edit(LOG.read_text()))
    return sweep(CASES)


def test_a_version_1_store_opens(tmp_path):
    results = open_copy(tmp_path)
    assert all(trial.reused for trial in results)
    assert [trial.status for trial in results] == ["ok", "ok", "error", "crashed", "timeout"]
    assert_same(results[0].value, {"a": [1, 0.5, None], "b": (-np.inf, 1j, {2}), "c": {3: "é"}})
    expected = [
        np.array([[1, 2], [3, 4]], "<f4"),
        np.int16(7),
        np.array([1.5], ml_dtypes.bfloat16),
        np.array([b"\xff\0", b""], object),
    ]
    for actual, each in zip(results[1].value, expected, strict=True):
        assert_same(actual, each)
    assert results[2].error == "KeyError: 'error'" and "SIGSEGV" in results[3].error
    assert results[4].seconds >= 1 and results[0].versions["tfkit"] == "1.0.0"


def test_a_newer_version_is_refused(tmp_path):
    with pytest.raises(tfkit.Error, match=r"version 2 of the sweep format.*upgrade"):
        open_copy(tmp_path, lambda text: text.replace('"version":1', '"version":2'))


def test_a_log_that_is_cut_anywhere_gives_its_whole_lines(tmp_path):
    shutil.copy(LOG.with_suffix(".bin"), tmp_path / "cut.bin")
    content = LOG.read_bytes()
    whole = [key for key, *_ in read_log(LOG, {})]
    for end in range(len(content)):
        (tmp_path / "cut.jsonl").write_bytes(content[:end])
        complete = max(content[: end + 1].count(b"\n") - 2, 0)
        assert [key for key, *_ in read_log(tmp_path / "cut.jsonl", {})] == whole[:complete]


@pytest.mark.parametrize("damage", ["cut", "changed", "deleted"])
def test_a_result_whose_arrays_are_damaged_is_not_used(tmp_path, damage):
    data = LOG.with_suffix(".bin").read_bytes()
    if damage != "deleted":
        (tmp_path / "run.bin").write_bytes(data[:-1] if damage == "cut" else b"?" + data[1:])
    log = shutil.copy(LOG, tmp_path / "run.jsonl")
    assert [o.status for *_, o in read_log(log, {})] == ["ok", "error", "crashed", "timeout"]


keys = st.text(max_size=3) | st.sampled_from(["$tuple", "$"]) | st.integers() | st.binary()
leaves = keys | st.none() | st.booleans() | st.floats() | st.complex_numbers()
trees = st.recursive(
    leaves, lambda t: st.lists(t) | st.lists(t).map(tuple) | st.dictionaries(keys, t), max_leaves=9
)


@given(trees)
def test_python_values_come_back_the_same(value):
    assert_same(stored(value), value)


@given(
    arrays.arrays(arrays.nested_dtypes(max_leaves=3), arrays.array_shapes(min_dims=0, min_side=0))
)
def test_arrays_come_back_the_same(array):
    assert_same(stored(array.T), array.T)


@pytest.mark.parametrize(
    "value",
    [
        np.float64("nan"),
        np.str_(""),
        np.bytes_(b"a"),
        np.array(b"x", object),
        np.array(["a", ""], "T"),
        np.array([1], ml_dtypes.float8_e5m2),
        np.ma.masked_array([1, 2], [True, False]),
        frozenset({(1, 2)}),
        "\udcff",
    ],
    ids=ascii,
)
def test_rarer_values_come_back_the_same(value):
    assert_same(stored(value), value)


def test_other_values_come_back_plainer_or_are_refused():
    point = dataclasses.make_dataclass("Point", ["x"])(1)
    assert stored([point, pathlib.Path("a"), np.dtype("f4")]) == [{"x": 1}, "a", "float32"]
    assert stored(collections.namedtuple("Outputs", "y z")(1, 2)).z == 2
    cycle = []
    cycle.append(cycle)
    with pytest.raises(tfkit.Error, match="nested more than 64 deep"):
        stored(cycle)
