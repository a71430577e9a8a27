"""Post-training quantization of a model with a Python op in its middle."""

import keras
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


def weight_dtypes(path):
    """Those of the matrices, in the order in which nodes read them."""
    nodes = tfkit.load(path).signatures["serving_default"]._operators()
    made = {index: node for node in nodes for index in node.output_indices}
    places = {"FULLY_CONNECTED": 1, "GATHER": 0}
    reads = [
        (n.inputs[k], n.input_indices[k]) for n in nodes if (k := places.get(n.name)) is not None
    ]
    return [str((made[index].inputs[0] if index in made else spec).dtype) for spec, index in reads]


@pytest.mark.parametrize(
    ("quantize", "narrow"), [("int8", "int8"), ("dynamic", "int8"), ("float16", "float16")]
)
def test_keep_float_spares_just_the_named_layers(quantize, narrow, tmp_path):
    keras.utils.set_random_seed(0)
    dense = [keras.layers.Dense(64, "tanh", name=name) for name in ("middle", "next")]
    words = [keras.Input((), dtype="int32"), keras.layers.Embedding(64, 64, name="words")]
    network, ids = (
        keras.Sequential([*words, *dense, keras.layers.Dense(64, name="head")]),
        np.arange(64),
    )
    options = {"quantize": quantize, "calibration": ids if quantize == "int8" else None}
    for spared, expected in [
        (["middle"], [narrow, "float32", narrow, narrow]),
        (["head", "words"], ["float32", narrow, narrow, "float32"]),
    ]:
        path = tfkit.save(network, tmp_path / "m.tflite", keep_float=spared, **options)
        assert weight_dtypes(path) == expected
        result = tfkit.load(path).signatures["serving_default"](ids)["head"]
        np.testing.assert_allclose(result, network(ids), atol=0.02)  # int8 tanh has steps of 1/128
    with pytest.raises(tfkit.Error, match=r"names 'midle'.*\['middle'"):
        tfkit.save(network, tmp_path / "m.tflite", keep_float="midle", **options)


def test_a_spared_layer_whose_output_is_too_wide_takes_its_reader_along(tmp_path):
    keras.utils.set_random_seed(0)
    layers = keras.layers
    first = [keras.Input((8,)), layers.Dense(8), layers.Activation("exponential", name="blowup")]
    network = keras.Sequential([*first, layers.Dense(8, "tanh", name="squash"), layers.Dense(2)])
    options = {"quantize": "int8", "calibration": 3 * ROWS.reshape(-1, 8)[:50]}
    with pytest.warns(UserWarning, match=r"quantization changes output .* by \d+%"):
        tfkit.save(network, tmp_path / "m.tflite", **options)
    with pytest.warns(UserWarning, match=r"\['squash'\] stay float too"):
        path = tfkit.save(network, tmp_path / "m.tflite", keep_float=["blowup"], **options)
    assert weight_dtypes(path) == ["int8", "float32", "int8"]
    (result,) = tfkit.load(path).signatures["serving_default"](ROWS[:, :8]).values()
    assert np.abs(result - network(ROWS[:, :8])).mean() < 0.1
