"""The table in docs/lowering.md. Each runtime but CompiledModel is installed apart."""

import importlib.util
import json
import os
import sys
from pathlib import Path

import numpy as np
import pytest
import tensorflow as tf
from lowering.flex_files import convert, normal
from support import run

import tfkit

SCRIPTS = Path(__file__).parent / "runtimes"
LOOPS = ["lstm", "masked", "scan_backwards", "nested", "read_back"]
SHAPE = (2, 70, 4)


def decomposed(x):
    cubes = tf.reshape(tf.math.erf(x) + tf.sinh(x), [tf.shape(x)[0], -1, 2, 2, 1])
    return {"y": tf.reshape(tf.nn.max_pool3d(cubes, 2, 1, "SAME"), tf.shape(x))}


@pytest.fixture(scope="module")
def models(flex, tmp_path_factory):
    path = tmp_path_factory.mktemp("decomposed") / "decomposed.tflite"
    return [*map(flex, LOOPS), (path, convert(path, decomposed))]


def lower_all(models, folder, shapes):
    for path, _ in models:
        tfkit.lower(path, folder / path.name, shapes=shapes)
    return [(folder / path.name, function) for path, function in models]


@pytest.fixture(scope="module")
def fixed(models, tmp_path_factory):
    return lower_all(models, tmp_path_factory.mktemp("fixed"), {"x": SHAPE})


def installed(variable):
    return os.environ.get(variable) or pytest.skip(f"{variable} is not set")


def assert_runs(command, files, inputs, folder):
    for x in inputs:
        x[0, 2::3] = 0
    given = [{"shape": x.shape, "values": x.ravel().tolist()} for x in inputs]
    jobs = folder / "jobs.json"
    jobs.write_text(json.dumps([{"path": str(path), "inputs": given} for path, _ in files]))
    results = json.loads(run([*command, jobs]).stdout.splitlines()[-1])
    for (path, function), outputs in zip(files, results, strict=True):
        for x, y in zip(inputs, outputs, strict=True):
            expected = function(x)["y"].numpy().ravel()
            np.testing.assert_allclose(y, expected, rtol=1e-4, atol=1e-5, err_msg=path.name)


def test_compiled_model(request, tmp_path):
    if importlib.util.find_spec("ai_edge_litert.compiled_model") is None:
        pytest.skip("this LiteRT has no CompiledModel")
    command = sys.executable, SCRIPTS / "in_python.py", "compiled_model"
    assert_runs(
        command, request.getfixturevalue("fixed"), [normal(*SHAPE), -normal(*SHAPE)], tmp_path
    )


def test_microcontrollers(request, tmp_path):
    command = installed("TFKIT_TEST_MICRO_PYTHON"), "-I", SCRIPTS / "in_python.py", "micro"
    assert_runs(
        command, request.getfixturevalue("fixed"), [normal(*SHAPE), -normal(*SHAPE)], tmp_path
    )


def test_litert_js(request, tmp_path):
    command = "node", SCRIPTS / "in_node.mjs", installed("TFKIT_TEST_LITERTJS")
    assert_runs(
        command, request.getfixturevalue("fixed"), [normal(*SHAPE), -normal(*SHAPE)], tmp_path
    )


def test_dynamic_files_in_tflite_runtime(request, flex, tmp_path):
    python = installed("TFKIT_TEST_RUNTIME_PYTHON")
    more = [flex(name) for name in ("growing", "pushed_and_popped", "ragged", "high_rank")]
    files = lower_all(request.getfixturevalue("models") + more, tmp_path, None)
    inputs = [normal(2, 7, 4), normal(3, 290, 4), normal(1, 2, 4)]
    assert_runs([python, "-I", SCRIPTS / "in_python.py", "tflite_runtime"], files, inputs, tmp_path)
