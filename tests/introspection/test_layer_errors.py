"""`compare(layers=True)`."""

import json

import numpy as np
import pytest
from support import run_tfkit

import tfkit
from tfkit._introspection import layer_errors
from tfkit._introspection.error_sums import RangeFit, RelativeError
from tfkit._introspection.model_graph import Range

RNG = np.random.default_rng(2)
ROWS = RNG.normal(size=(8, 8)).astype("float32")
IMAGES = [{"x": RNG.normal(size=(n, 8, 8, 3)).astype("float32")} for n in (2, 3)]
LAYERS = ["conv_1", "mix", "gate", "add", "flatten", "hidden", "logits", "probs"]


@pytest.mark.parametrize("reference", ["saved", "float"])
def test_a_range_that_is_too_wide_is_named_and_later_layers_only_inherit_it(blowup, reference):
    report = tfkit.compare(
        getattr(blowup, reference), blowup.int8, {"x": ROWS}, atol=0.1, layers=True
    )
    layers = {layer.name: layer for layer in report.layers}
    assert list(layers) == ["widen", "blowup", "squash", "head"]
    assert not report.ok and report.culprit == "blowup"
    assert "too wide for int8" in layers["blowup"].reason
    assert layers["head"].error > 0.5 and not layers["head"].is_bad and not layers["widen"].is_bad
    assert "keep_float=['blowup', 'squash']" in repr(report) and "blowup" in report._repr_html_()
    expected, actual = layers["blowup"].tensors()
    np.testing.assert_allclose(expected, np.exp(blowup.keras.layers[0](ROWS)), rtol=1e-5)
    assert actual.shape == expected.shape and np.mean(actual == 0) > 0.9


def test_the_advice_mends_the_model(blowup, tmp_path):
    report = tfkit.compare(blowup.float, blowup.int8, {"x": ROWS}, atol=0.2, layers=True)
    options = {
        "quantize": "int8",
        "calibration": blowup.calibration,
        "keep_float": report.keep_float,
    }
    mended = tfkit.load(tfkit.save(blowup.keras, tmp_path / "mended.tflite", **options))
    after = tfkit.compare(blowup.paths["float"], mended, {"x": ROWS}, atol=0.2, layers=True)
    assert after.ok and after.layers[-1].error < report.layers[-1].error / 5


@pytest.mark.parametrize(("a", "b"), [("saved", "float"), ("float", "saved"), ("saved", "int8")])
def test_a_sound_conversion_has_no_culprit(convnet, a, b):
    report = tfkit.compare(getattr(convnet, a), getattr(convnet, b), IMAGES, atol=0.05, layers=True)
    assert report.ok and report.culprit is None and not report.keep_float
    assert [layer.name for layer in report.layers] == LAYERS
    assert max(layer.error for layer in report.layers) < (0.05 if b == "int8" else 1e-5)


def test_saturation_is_named(convnet):
    report = tfkit.compare(convnet.float, convnet.int8, {"x": IMAGES[0]["x"] * 6}, layers=True)
    assert report.layers[0].is_bad and "saturation" in report.layers[0].reason


def test_saturation_is_named_even_if_no_layer_is_bad(tmp_path):
    rng, inputs = np.random.default_rng(0), {"x": "float32[?, 64]"}
    samples, x = rng.uniform(-1, 1, (2, 50, 64))
    x[0, :2] = 1, 1
    samples[:, 1] = np.clip(samples[:, 1] + samples[:, 0], -1.5, 1.5) - samples[:, 0]
    weights = np.eye(64, dtype="float32")
    weights[1, 0] = 1  # so the first output is x0 + x1: at most 1.5 when calibrated, and now 2
    paths = [
        tfkit.save(lambda x: x @ weights, tmp_path / name, inputs=inputs, **options)
        for name, options in [
            ("float.tflite", {}),
            ("int8.tflite", {"quantize": "int8", "calibration": samples}),
        ]
    ]
    report = tfkit.compare(*paths, {"x": x}, atol=0.1, layers=True)
    assert not report.ok and not any(layer.is_bad for layer in report.layers)
    assert "adds the most error: saturation" in str(report)


def test_one_outlier_does_not_make_a_wide_range_pass_for_saturation():
    fit = RangeFit(Range.of(100.0, -128, "int8"))
    fit.add(np.array([1e6, *range(1, 41)], "float32"))
    assert "too wide for int8: a step is 100, and 98% of" in fit.explain("input")


@pytest.mark.parametrize(("form", "name"), [("saved", "m"), ("float", "m.tflite")])
def test_each_changed_layer_is_listed_with_its_own_error(convnet, tmp_path, form, name):
    import keras

    changed = keras.models.clone_model(convnet.keras)
    changed.set_weights(convnet.keras.get_weights())
    for layer, factor in ((changed.get_layer("inner").layers[0], 1.1), (changed.layers[-2], 1.5)):
        layer.kernel.assign(layer.kernel * factor)
    other = tfkit.load(tfkit.save(changed, tmp_path / name))
    report = tfkit.compare(getattr(convnet, form), other, IMAGES, layers=True)
    bad = {layer.name: layer.own_error for layer in report.layers if layer.is_bad}
    assert bad == pytest.approx({"mix": 0.1, "logits": 0.5}, rel=0.15)
    assert report.culprit == "logits" and not report.keep_float


def test_a_lowered_model_is_paired_with_its_original(tmp_path):
    import tensorflow as tf

    def model(x):
        return tf.tanh(tf.math.cosh(tf.abs(x, name="first"), name="bend"))

    tfkit.save(model, tmp_path / "flex.tflite", inputs={"x": "float32[?]"})
    tfkit.lower(tmp_path / "flex.tflite", tmp_path / "plain.tflite")
    a, b = (tfkit.load(tmp_path / name) for name in ("flex.tflite", "plain.tflite"))
    report = tfkit.compare(a, b, {"x": ROWS[0]}, layers=True)
    assert [layer.name for layer in report.layers][:2] == ["first", "bend"]
    assert report.culprit is None and len(report.layers) == 3


def test_the_command(blowup, tmp_path):
    np.save(tmp_path / "x.npy", ROWS)
    words = blowup.paths["float"], blowup.paths["int8"], "--input", tmp_path / "x.npy"
    done = run_tfkit("compare", *words, "--layers", "--json", check=False)
    (report,) = json.loads(done.stdout)["reports"]
    assert (done.returncode, report["culprit"], len(report["layers"])) == (1, "blowup", 4)


def test_a_large_batch_is_taken_in_parts_that_give_the_same_errors(convnet, monkeypatch):
    def errors():
        graphs = convnet.float._model_graph, convnet.int8._model_graph
        meter = layer_errors.LayerMeter(*graphs, [("probs", "probs")])
        meter.add(IMAGES[1], IMAGES[1])
        return len([*meter._parts(IMAGES[1])]), [each.error for each in meter.result().layers]

    parts, whole = errors()
    monkeypatch.setattr(layer_errors, "_MOST_VALUES", 1)
    assert parts == 1 and errors() == (3, pytest.approx(whole, rel=1e-3))


def test_an_op_has_no_layers():
    exp = tfkit.get_op("Exp")
    with pytest.raises(tfkit.ArgumentError, match="for two models"):
        tfkit.compare(exp.on("tensorflow"), exp.on("litert"), layers=True)


@pytest.mark.parametrize(
    ("reference", "actual", "expected"),
    [
        ([[3, 4]], [[3, 5]], 0.2),
        ([[1e30, 0], [1, 0], [1, 0], [1, 0]], [[1e30, 0], [0, 0], [0, 0], [0, 0]], 0.75**0.5),
        ([[1e-30]], [[2e-30]], 1),
        ([[np.nan, np.inf, 2]], [[np.nan, np.inf, 1]], 0.5),
        ([[1]], [[np.nan]], np.inf),
        ([[0]], [[0]], 0),
        ([[0]], [[7]], 1),
    ],
)
def test_the_error(reference, actual, expected):
    error = RelativeError()
    error.add(np.array(reference, "float32"), np.array(actual, "float32"))
    assert error.value == pytest.approx(expected)
