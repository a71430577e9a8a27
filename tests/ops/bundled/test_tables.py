"""The lookup-table kernels, against TensorFlow's."""

import itertools

import numpy as np
import pytest
import tensorflow as tf
from ops.bundled.programs import Program

NAMES = (f"table{k}" for k in itertools.count())


def elements(numbers, dtype):
    numbers = np.asarray(numbers)
    if dtype == "string":
        return np.array([b"%d" % n * (n % 20) for n in numbers.flat], object).reshape(numbers.shape)
    return numbers.astype(dtype)


def open_table(program, name, keys="int64", values="int64"):
    attrs = {"shared_name": name, "key_dtype": keys, "value_dtype": values}
    return program.add("HashTableV2", [], [tf.resource], **attrs)


@pytest.mark.parametrize(
    ("keys", "values"),
    [
        *(("int64", "int64"), ("int32", "float32"), ("int64", "string")),
        *(("string", "int64"), ("string", "string"), ("string", "bool")),
    ],
)
def test_nodes_share_a_table_by_its_name(keys, values):
    program, name, rng = Program(), next(NAMES), np.random.default_rng(0)
    known = rng.permutation([n for n in range(-500, 500) if n % 20])[:600]
    entries = [elements(known, keys), elements(known + 3, values)]
    program.add("LookupTableImportV2", [open_table(program, name, keys, values), *entries], [])
    again = open_table(program, name, keys, values)
    for asked in (rng.integers(-600, 600, (30, 40)), known[0], known[:0]):
        inputs = [again, elements(asked, keys), elements(-1, values)]
        program.add("LookupTableFindV2", inputs, [values])
    program.add("LookupTableSizeV2", [again], ["int64"])
    assert not program.refusal
    program.check()


@pytest.mark.parametrize(
    ("name", "inputs", "outputs"),
    [
        ("LookupTableFindV2", [[1], 0], ["int64"]),  # before it is filled
        ("LookupTableImportV2", [[1, 1], [2, 3]], []),
        ("LookupTableImportV2", [[1, 2], [2]], []),
        ("LookupTableImportV2", [[1], [0.5]], []),
    ],
)
def test_what_tensorflow_refuses(name, inputs, outputs):
    program = Program()
    program.add(name, [open_table(program, next(NAMES)), *map(np.array, inputs)], outputs)
    assert program.refusal
    program.check()


def test_interpreters_share_no_table():
    def runner(value):
        program = Program()
        table = open_table(program, "the_same_name")
        program.add("LookupTableImportV2", [table, np.int64([1]), np.int64([value])], [])
        program.add("LookupTableFindV2", [table, np.int64(1), np.int64(0)], ["int64"])
        return program.runner()

    runners = [runner(value) for value in (5, 6, 7)]
    assert [run()[0] for run in runners * 2] == [5, 6, 7] * 2
    del runners
    assert [runner(value)()[0] for value in (8, 9)] == [8, 9]
