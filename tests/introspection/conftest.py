"""Small Keras models, saved once in each form."""

import types

import numpy as np
import pytest

import tfkit


def _saved(model, folder, calibration=None):
    paths = {"saved": folder / "saved", "float": folder / "float.tflite"}
    for path in paths.values():
        tfkit.save(model, path)
    if calibration is not None:
        paths["int8"] = folder / "int8.tflite"
        tfkit.save(model, paths["int8"], quantize="int8", calibration=calibration)
    signatures = {k: tfkit.load(path).signatures["serving_default"] for k, path in paths.items()}
    return types.SimpleNamespace(keras=model, paths=paths, calibration=calibration, **signatures)


@pytest.fixture(scope="session")
def blowup(tmp_path_factory):
    """Calibrated on inputs so large that the exponential's range is useless."""
    import keras

    keras.utils.set_random_seed(0)
    layers = [
        keras.Input((8,), name="x"),
        keras.layers.Dense(8, name="widen"),
        keras.layers.Activation("exponential", name="blowup"),
        keras.layers.Dense(8, activation="tanh", name="squash"),
        keras.layers.Dense(2, name="head"),
    ]
    calibration = 3 * np.random.default_rng(0).normal(size=(50, 8))
    return _saved(keras.Sequential(layers), tmp_path_factory.mktemp("blowup"), calibration)


@pytest.fixture(scope="session")
def convnet(tmp_path_factory):
    """With fused layers, an inner model, a branch, and a last layer that has no weights."""
    import keras
    from keras import layers

    keras.utils.set_random_seed(0)
    x = keras.Input((8, 8, 3), name="x")
    h = layers.Conv2D(4, 3, padding="same", bias_initializer="random_normal", name="conv_1")(x)
    h = layers.BatchNormalization(beta_initializer="random_normal", name="norm")(h)
    h = layers.ReLU(name="relu")(h)
    inner = [layers.Conv2D(4, 1, name="mix"), layers.Activation("sigmoid", name="gate")]
    h = layers.Add(name="add")([h, keras.Sequential(inner, name="inner")(h)])
    h = layers.Flatten(name="flatten")(h)
    h = layers.Dense(16, "relu", bias_initializer="random_normal", name="hidden")(h)
    y = layers.Softmax(name="probs")(layers.Dense(5, name="logits")(h))
    calibration = np.random.default_rng(0).normal(size=(100, 8, 8, 3))
    return _saved(keras.Model(x, y), tmp_path_factory.mktemp("convnet"), calibration)
