"""A .tflite file is right, or `save` says why not. Expected values are TensorFlow's or Keras's."""

import os
import time
import warnings

import keras
import numpy as np
import pytest
import tensorflow as tf
from support import run_python

import tfkit
from tfkit._saving.lite import judgement, kept_nodes, routes, verifier

RNG = np.random.default_rng(0)
ROWS = {"x": "float32[?, 3]"}
X = np.array([[1, 2, 4], [0.5, 1, 3]], "float32")


def save(function, folder, inputs=None, **options):
    """The saved signature, and what `save` had to say."""
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always", UserWarning)
        path = tfkit.save(function, folder / "m.tflite", inputs=inputs, **options)
    said = " ".join(str(each.message) for each in caught if each.category is UserWarning)
    return tfkit.load(path).signatures["serving_default"], said


def custom_ops(folder):
    return [op.name for op in tfkit.load(folder / "m.tflite").missing_ops()]


def normal(*shape):
    return RNG.normal(size=shape).astype("float32")


@pytest.mark.parametrize("name", ["m", "m.tflite"])
def test_time_distributed_keeps_every_step(name, tmp_path):
    inner = keras.Sequential([keras.layers.Conv1D(2, 2), keras.layers.Flatten()])
    layer = keras.layers.TimeDistributed(inner)
    model, x = keras.Sequential([keras.Input((None, 4, 3)), layer]), normal(2, 6, 4, 3)
    before = dict(vars(layer))
    for source, inputs in [(model, None), (lambda x: model(x), {"x": "float32[?, ?, 4, 3]"})]:
        path = tfkit.save(source, tmp_path / name, inputs=inputs)
        (y,) = tfkit.load(path).signatures["serving_default"](x).values()
        np.testing.assert_allclose(y, model(x), atol=1e-5, strict=True)
    assert vars(layer).get("call") is before.get("call")


def test_a_layer_that_keras_traces_wrongly_is_refused(tmp_path):
    class Average(keras.layers.Layer):
        def call(self, x):
            return tf.reduce_sum(x, 1) / (x.shape[1] or 1)

    with pytest.raises(tfkit.Error, match="when Keras runs the model, and other values when"):
        save(keras.Sequential([keras.Input((None, 2)), Average()]), tmp_path)
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("function", "spec", "x"),
    [
        (lambda x: tf.abs(tf.signal.stft(x, 400, 160, 400)), "float32[1, 1600]", normal(1, 1600)),
        (lambda x: tf.abs(tf.signal.rfft(x)), "float32[?, 9]", normal(2, 9)),
        (lambda x: tf.abs(tf.signal.rfft2d(x)), "float32[?, 6, 8]", normal(2, 6, 8)),
        (tf.math.lgamma, "float32[?, 3]", X),
    ],
)
def test_an_op_whose_builtin_cannot_run_takes_another_route(function, spec, x, tmp_path):
    signature, _ = save(lambda x: function(x), tmp_path, {"x": spec})
    np.testing.assert_allclose(signature(x)["output_0"], function(x), atol=1e-3, strict=True)


@pytest.mark.parametrize("verify", [True, False])
def test_suppression_picks_tensorflows_boxes(verify, tmp_path):
    def pick(boxes, scores):
        soft = tf.image.non_max_suppression_with_scores(boxes, scores, 4, soft_nms_sigma=0.5)
        return {"hard": tf.image.non_max_suppression(boxes, scores, 4), "soft": soft[0]}

    inputs = {"boxes": "float32[?, 4]", "scores": "float32[?]"}
    signature, _ = save(pick, tmp_path, inputs, verify=verify)
    boxes = (RNG.uniform(0, 0.3, (6, 4)) + np.array([0, 0, 0.7, 0.7])).astype("float32")
    scores = RNG.uniform(size=6).astype("float32")
    expected = {name: y.numpy().tolist() for name, y in pick(boxes, scores).items()}
    assert len(expected["hard"]) < 4
    assert {n: y.tolist() for n, y in signature(boxes=boxes, scores=scores).items()} == expected


def test_map_fn_over_ragged_rows_maps_them_all(tmp_path):
    def totals(x):
        return tf.map_fn(tf.reduce_sum, tf.ragged.range(x), fn_output_signature=tf.int32)

    signature, _ = save(totals, tmp_path, {"x": "int32[?]"})
    assert signature([3, 1, 4])["output_0"].tolist() == [3, 0, 6]


def test_a_fault_that_no_rule_knows_is_found_and_only_its_node_is_kept(tmp_path):
    def two(x):  # the outputs of an FFT of 9 points look like those of one of 8
        return tf.abs(tf.signal.rfft(x * 2)) + tf.abs(tf.signal.rfft(x[:, 1:]))

    signature, _ = save(two, tmp_path, {"x": "float32[?, 9]"})
    x = normal(3, 9)
    np.testing.assert_allclose(signature(x)["output_0"], two(x), atol=1e-4)
    assert [node.name for node in signature._operators()].count("RFFT2D") == 1
    assert set(custom_ops(tmp_path)) <= {"FlexRFFT"}


def test_the_search_needs_few_conversions():
    ops = ["Abs", "AddV2", "Cos", "Exp", "Log", "Mul", "Neg", "Sin", "Sub", "Tanh"]
    nodes = [kept_nodes.Node("f", f"{op}_{k}", op) for op in ops for k in range(8)]
    needed, tried = {nodes[19], nodes[60]}, []

    def works(route):
        tried.append(route)
        return needed <= route.kept

    assert routes.find_route(routes.Route(), nodes, works).kept == needed
    assert len(tried) < 30
    assert routes.find_route(routes.Route(), nodes, lambda route: False) is None


def test_a_file_that_no_route_mends_is_refused_and_the_old_one_stays(tmp_path):
    @tfkit.op(inputs=["x: float"], outputs=["y: float"], shapes="(...) -> (...)")
    def ship_two_faced(x):
        import sys

        frame, in_litert = sys._getframe(), False
        while frame := frame.f_back:
            in_litert |= "litert" in frame.f_code.co_filename.rpartition("tfkit")[2]
        return x + in_litert

    (tmp_path / "m.tflite").write_bytes(b"old")
    with pytest.raises(tfkit.Error, match=r"(?s)'output_0' is .* should be .* ShipTwoFaced"):
        save(lambda x: -ship_two_faced(x), tmp_path, ROWS)
    assert (tmp_path / "m.tflite").read_bytes() == b"old"
    assert save(lambda x: -ship_two_faced(x), tmp_path, ROWS, verify=False)[1] == ""


def test_int8_on_an_lstm_with_a_batch_of_one(tmp_path):
    layers = [keras.Input((7, 10), batch_size=1), keras.layers.LSTM(10), keras.layers.Dense(3)]
    model, samples = keras.Sequential(layers), normal(20, 7, 10)
    signature, _ = save(model, tmp_path, quantize="int8", calibration=samples)
    (y,) = signature(samples[:1]).values()
    np.testing.assert_allclose(y, model(samples[:1]), atol=0.1)


@tfkit.op(inputs=["x: float"], outputs=["y: float"], shapes="(...) -> (...)")
def ship_fatal(x):
    os.abort()


def test_a_crash_costs_only_the_save(tmp_path):
    with pytest.raises(tfkit.Error, match=r"(?s)calibration crashes with SIGABRT.*ShipFatal"):
        save(ship_fatal, tmp_path, ROWS, quantize="int8", calibration=X)
    assert (
        "unverified: on a generated input, TensorFlow crashes"
        in save(ship_fatal, tmp_path, ROWS)[1]
    )


@tfkit.op(inputs=["x: float"], outputs=["y: float"], shapes="(...) -> (...)")
def ship_endless(x):
    time.sleep(1000)


def test_a_source_that_hangs_is_unverified(tmp_path, monkeypatch):
    monkeypatch.setattr(verifier, "_PATIENCE", 1)
    assert (
        "unverified: on a generated input, TensorFlow hangs"
        in save(ship_endless, tmp_path, ROWS)[1]
    )


@tfkit.op(inputs=["x: float"], outputs=["y: float"], shapes="(...) -> (...)")
def ship_noisy(x):
    return x + np.random.default_rng().normal(size=x.shape).astype("float32")


@pytest.mark.parametrize(
    ("function", "spec", "words"),
    [
        (lambda x: tf.io.decode_png(x), "string[]", "refuses every input that was generated"),
        (lambda x: x + tf.random.normal([3]), ROWS["x"], "draws random numbers"),
        (ship_noisy, ROWS["x"], "different results for one input"),
    ],
)
def test_what_cannot_be_verified_is_saved_with_a_notice(function, spec, words, tmp_path):
    assert words in save(function, tmp_path, {"x": spec})[1].partition("is unverified")[2]
    assert "unverified" not in save(function, tmp_path, {"x": spec}, verify=False)[1]


def test_a_side_effect_does_not_take_place(tmp_path):
    def log(x):
        tf.io.write_file(str(tmp_path / "log"), "called")
        return x + 1

    assert "side effects (WriteFile is stateful)" in save(log, tmp_path, ROWS)[1]
    assert not (tmp_path / "log").exists()


def test_variables_start_from_where_they_were(tmp_path):
    total = tf.Variable(5.0)
    signature, said = save(lambda x: total.assign_add(tf.reduce_sum(x)), tmp_path, ROWS)
    assert "unverified beyond its first calls" in said
    assert (total.numpy(), signature(X)["output_0"]) == (5, 16.5)


@pytest.mark.parametrize(
    ("function", "inputs"),
    [
        (lambda x: tf.argmax(tf.math.log(x), 1), {"x": "float32[?, 9]"}),
        (lambda x: tf.reduce_sum(x - tf.reduce_mean(x)), {"x": "float32[?, 999]"}),
        (lambda x: tf.floor(tf.nn.softmax(x) * 1e6), {"x": "float32[?, 999]"}),
        (lambda a, b: tf.concat([a, b], 1), {"a": "float32[?, ?]", "b": "float32[?, ?]"}),
        (lambda x: tf.cast(x * 255, tf.uint8), ROWS),
        (lambda x: tf.gather([1.0, 2.0], x), {"x": "int32[?]"}),
        (lambda x: tf.quantization.fake_quant_with_min_max_args(x * 3), ROWS),
    ],
)
def test_a_right_model_keeps_its_builtins_and_saves_without_a_word(function, inputs, tmp_path):
    assert save(function, tmp_path, inputs)[1] == ""
    assert custom_ops(tmp_path) == []


def test_a_nan_that_tensorflow_hides_is_no_fault_of_the_file(tmp_path):
    def model(function):
        layers = [
            keras.layers.Lambda(function),
            keras.layers.Dense(32, "relu"),
            keras.layers.Dense(4),
        ]
        return keras.Sequential([keras.Input((12,)), *layers])

    assert save(model(tf.math.log1p), tmp_path)[1] == ""
    _, said = save(model(lambda x: tf.sqrt(x - 100)), tmp_path)
    assert said == "" or "gives a NaN or an infinity inside" in said  # by the processor
    assert custom_ops(tmp_path) == []


def test_an_infinite_constant_stays_infinite(tmp_path):
    signature, _ = save(lambda x: tf.where(x > 1, x, -np.inf), tmp_path, ROWS)
    assert signature(X)["output_0"][0].tolist() == [-np.inf, 2, 4]


def test_a_small_error_is_not_hidden_by_a_masks_large_values():
    expected = np.array([-1e9, *range(1, 20)], "float32")
    actual = expected + (np.arange(20) == 3).astype("float32") / 10
    assert "at [3]" in judgement.mismatch(expected, actual, judgement.FINE, lambda: [expected])


def test_a_kernel_that_differs_from_tensorflows_is_named(tmp_path):
    tfkit.implements("BesselI1e", shapes="(...) -> (...)")(lambda x: x)
    _, said = save(lambda x: tf.math.bessel_i1e(x), tmp_path, ROWS)
    assert "your kernel for BesselI1e differs from TensorFlow's" in said


GAIN = 1.0


@tfkit.op(inputs=["x: float"], outputs=["y: float"], shapes="(...) -> (...)")
def verified_gain(x):
    return GAIN * x


def test_the_kept_worker_never_folds_with_an_old_constant(tmp_path, monkeypatch):
    for gain in (2.0, 3.0):
        monkeypatch.setitem(globals(), "GAIN", gain)
        signature, _ = save(lambda x: x * verified_gain([1.0]), tmp_path, ROWS)
        assert signature(X)["output_0"].tolist() == (gain * X).tolist()


@pytest.mark.parametrize("name", ["m", "m.tflite"])
def test_a_function_cut_from_a_frozen_graph(name, tmp_path):
    traced = tf.function(lambda x: 2 * x).get_concrete_function(tf.TensorSpec([None]))
    graph = traced.graph.as_graph_def()
    imported = tf.compat.v1.wrap_function(lambda: tf.import_graph_def(graph, name=""), [])
    path = tfkit.save(imported.prune("x:0", "Identity:0"), tmp_path / name)
    assert tfkit.load(path).signatures["serving_default"](x=[1, 2])["output_0"].tolist() == [2, 4]


def test_an_op_whose_name_starts_with_flex_runs_elsewhere(tmp_path):
    op = tfkit.op(name="FlexAttention", inputs=["x: float"], outputs=["y: float"])(lambda x: 2 * x)
    assert save(op, tmp_path, {"x": "float32[?]"})[1] == ""
    run_python(
        """
        import tfkit
        model = tfkit.load("m.tflite", trust_code=True)
        assert model.signatures["serving_default"](x=[1, 2])["y"].tolist() == [2, 4]
        """,
        cwd=tmp_path,
    )
