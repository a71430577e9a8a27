"""`save(builtins_only=True)` gives a file that the plain interpreter runs."""

import threading

import keras
import numpy as np
import pytest
import tensorflow as tf
from ai_edge_litert.interpreter import Interpreter

import tfkit

pytestmark = pytest.mark.filterwarnings("ignore:.*no longer raises")
ROWS = {"x": "float32[?, 3]"}
X = np.array([[1, 2, 4], [0, -1, 3]], "float32")
LOCK = threading.Lock()


def plain(path, **inputs):
    assert tfkit.load(path).missing_ops() == []
    assert b"tfkit_ops" not in path.read_bytes()
    (y,) = Interpreter(str(path)).get_signature_runner()(**inputs).values()
    return y


def define(name, kernel, decomposition=None):
    op = tfkit.op(
        kernel, name=name, inputs=["x: float"], outputs=["y: float"], shapes="(...) -> (...)"
    )
    if decomposition:
        op.register_decomposition(decomposition)
    return op


@pytest.mark.parametrize(("quantize", "atol"), [(None, 1e-5), ("dynamic", 0.05), ("int8", 0.1)])
def test_an_lstm_keeps_its_batch_and_length_dynamic(quantize, atol, tmp_path):
    keras.utils.set_random_seed(0)
    model = keras.Sequential([keras.Input((None, 32), name="x"), keras.layers.LSTM(16)])
    x = np.random.default_rng(0).normal(size=(3, 11, 32)).astype("float32")
    options = {"quantize": quantize, "calibration": x if quantize == "int8" else None}
    path = tfkit.save(model, tmp_path / "m.tflite", builtins_only=True, **options)
    np.testing.assert_allclose(plain(path, x=x), model(x), atol=atol)


def test_a_plain_save_says_what_could_be_lowered(tmp_path):
    with pytest.warns(UserWarning, match=r"Flex nodes.*\(Sinh\).*builtins_only=True"):
        tfkit.save(lambda x: tf.sinh(x), tmp_path / "m.tflite", inputs=ROWS)
    path = tfkit.save(lambda x: tf.sinh(x), tmp_path / "m.tflite", inputs=ROWS, builtins_only=True)
    np.testing.assert_allclose(plain(path, x=X), np.sinh(X), rtol=1e-5)


def test_an_op_whose_kernel_could_not_travel_is_lowered(tmp_path):
    def total(x):
        with LOCK:
            return np.cumsum(x, -1)

    op = define("ShipLowered", total, lambda x: tf.cumsum(x, -1))
    path = tfkit.save(op, tmp_path / "m.tflite", inputs=ROWS, builtins_only=True)
    assert plain(path, x=X).tolist() == [[1, 3, 7], [0, -1, 2]]


def test_a_wrong_decomposition_is_named(tmp_path):
    op = define("ShipMistaken", lambda x: 2 * x, lambda x: 2.02 * x)
    for quantize in (None, "float16"):
        with pytest.raises(tfkit.Error, match="wrong once ShipMistaken is replaced"):
            options = {"inputs": ROWS, "builtins_only": True, "quantize": quantize}
            tfkit.save(lambda x: tf.sinh(op(x)), tmp_path / "m.tflite", **options)
    assert not list(tmp_path.iterdir())


def test_a_decomposition_that_fails_only_below_zero_is_refused(tmp_path):
    op = define("ShipSquare", lambda x: x * x, lambda x: tf.exp(2 * tf.math.log(x)))
    with pytest.raises(tfkit.Error, match=r"ShipSquare is replaced.* should be"):
        tfkit.save(op, tmp_path / "m.tflite", inputs=ROWS, builtins_only=True)


def test_a_derived_decomposition_is_used(tmp_path):
    op = define("ShipDerived", lambda x: 2 * np.tanh(x))
    op.decompose()
    path = tfkit.save(op, tmp_path / "m.tflite", inputs=ROWS, builtins_only=True)
    np.testing.assert_allclose(plain(path, x=X), 2 * np.tanh(X), rtol=1e-5)


def test_every_op_that_stays_is_listed(tmp_path):
    op = define("ShipStaying", lambda x: 2 * x)
    with pytest.raises(tfkit.Error, match=r"(?s)2 ops.*FlexAsString.*ShipStaying"):
        options = {"inputs": ROWS, "builtins_only": True}
        tfkit.save(lambda x: tf.as_string(tf.sinh(op(x))), tmp_path / "m.tflite", **options)
    assert not list(tmp_path.iterdir())
