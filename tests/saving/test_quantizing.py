"""Post-training quantization of a model with a Python op in its middle."""

import numpy as np
import pytest
import tensorflow as tf
from ai_edge_litert.interpreter import Interpreter
from saving.ops import running_total

import tfkit

RNG = np.random.default_rng(0)
FIRST, SECOND = (RNG.normal(size=(64, 64)).astype("float32") / 8 for _ in range(2))
ROWS = RNG.normal(size=(32, 64)).astype("float32")
EXPECTED = np.cumsum(ROWS @ FIRST, axis=1) @ SECOND
INPUTS = {"x": "float32[?, 64]"}


def model(x):
    return {"y": tf.matmul(running_total(tf.matmul(x, FIRST)), SECOND)}


def activations(path):
    """The dtypes of the tensors that have a batch dimension."""
    details = Interpreter(str(path)).get_tensor_details()
    return {each["dtype"] for each in details if -1 in each["shape_signature"]}


@pytest.mark.parametrize(
    ("quantize", "bytes_per_weight", "tolerance"),
    [(None, 4, 1e-5), ("float16", 2, 1e-3), ("dynamic", 1, 0.03), ("int8", 1, 0.03)],
)
def test_the_file_shrinks_and_the_values_stay_close(
    quantize, bytes_per_weight, tolerance, tmp_path
):
    samples = ({"x": row[None]} for row in ROWS) if quantize == "int8" else None
    path = tmp_path / "m.tflite"
    tfkit.save(model, path, inputs=INPUTS, quantize=quantize, calibration=samples)
    assert path.stat().st_size // (FIRST.size + SECOND.size) == bytes_per_weight
    assert (np.int8 in activations(path)) == (quantize == "int8")
    result = tfkit.load(path).signatures["serving_default"](ROWS)["y"]
    assert np.abs(result - EXPECTED).max() < tolerance * np.abs(EXPECTED).max()


def test_several_signatures_and_tensorflows_own_ops_calibrate(tmp_path):
    def other(b, a):
        return {"y": tf.matmul(tf.math.asinh(tf.matmul(a, FIRST)), SECOND) - b}

    path = tfkit.save(
        {"model": model, "other": other},
        tmp_path / "m.tflite",
        inputs={"model": INPUTS, "other": {"b": "float32[?, 1]", "a": "float32[?, 64]"}},
        quantize="int8",
        calibration={"model": ROWS, "other": {"a": ROWS, "b": ROWS[:, :1]}},
    )
    signatures = tfkit.load(path).signatures
    assert np.abs(signatures["model"](ROWS)["y"] - EXPECTED).max() < 0.03 * np.abs(EXPECTED).max()
    result = signatures["other"](a=ROWS, b=ROWS[:, :1])["y"]
    np.testing.assert_allclose(result, other(ROWS[:, :1], ROWS)["y"], atol=0.2)


@tfkit.op(inputs=["x: float"], outputs=["y: float"], shapes="(...) -> (...)")
def ship_failing(x):
    raise ZeroDivisionError("the kernel's own words")


@pytest.mark.parametrize(
    ("function", "samples", "error", "words"),
    [
        (model, [], tfkit.Error, "has no sample"),
        (model, [{"z": ROWS}], tfkit.Error, r"sample 1 has the inputs \['z'\]"),
        (model, [ROWS, ROWS[:, :3]], tfkit.Error, r"sample 2 has the shape \(32, 3\)"),
        (lambda x: model(tf.math.log(x))["y"], [0 * ROWS], tfkit.Error, "is infinite on a"),
        (ship_failing, ROWS, ZeroDivisionError, "the kernel's own words"),
    ],
)
def test_a_failed_calibration_says_why(function, samples, error, words, tmp_path):
    with pytest.raises(error, match=words):
        tfkit.save(
            function, tmp_path / "m.tflite", inputs=INPUTS, quantize="int8", calibration=samples
        )
    assert not list(tmp_path.iterdir())
