import numpy as np
import pytest
import tensorflow as tf
from lowering import list_programs
from lowering.flex_files import (
    assert_matches,
    convert,
    convert_layers,
    custom_ops,
    normal,
    runner,
    unpack,
)
from support import run_python

import tfkit
from tfkit._lowering.lists import families, windows
from tfkit._lowering.rewriting import rewrite
from tfkit._models import shipping

SIZES = [(1, 1), (3, 7), (2, 32), (5, 2), (1, 33), (2, 290), (3, 7)]


@pytest.mark.parametrize("name", ["lstm", "masked", *list_programs.ALL])
def test_a_list_program_matches_tensorflow_at_any_size(name, flex, out):
    path, function = flex(name)
    report = tfkit.lower(path, out)
    assert sorted(report.replaced) == custom_ops(path) != []
    assert (report.remaining, custom_ops(out)) == ([], [])
    inputs = [normal(batch, steps, 4) for batch, steps in SIZES]
    for x in inputs:
        x[0, 2::3] = 0
    assert_matches(out, function, inputs)
    is_quadratic = any("copies a whole list" in note for note in report.notes)
    assert is_quadratic == (name == "in_a_branch")


@pytest.mark.parametrize("name", list_programs.ALL)
def test_every_edge_of_every_window(name, flex, out, monkeypatch):
    monkeypatch.setattr(windows, "STEPS", (2, 4, 8))
    path, function = flex(name)
    out.write_bytes(rewrite(path.read_bytes()).content)
    assert_matches(out, function, [normal(2, steps, 4) for steps in (*range(1, 11), 16, 17, 27)])


@pytest.mark.parametrize("name", ["lstm", "growing", "read_back", "scan_backwards"])
def test_no_loop_carries_more_than_a_window(name, flex, out):
    """The inner loop's time for a step can't depend on the length if its lists don't."""
    from ai_edge_litert.interpreter import Interpreter

    tfkit.lower(flex(name)[0], out)
    interpreter = Interpreter(str(out))
    interpreter.get_signature_runner()(x=normal(1, 3000, 4))
    model = unpack(out)
    loop = next(
        n for n in model.subgraphs[0].operators if hasattr(n.builtinOptions, "bodySubgraphIndex")
    )
    while inner := [
        node
        for node in model.subgraphs[loop.builtinOptions.bodySubgraphIndex].operators
        if hasattr(node.builtinOptions, "bodySubgraphIndex")
    ]:
        (loop,) = inner
    index = loop.builtinOptions.bodySubgraphIndex
    changed = set(model.subgraphs[index].outputs) - set(model.subgraphs[index].inputs)
    shapes = [interpreter._interpreter.TensorSize(int(tensor), index) for tensor in changed]
    assert 1 < max(shape[0] for shape in shapes if len(shape) == 3) <= windows.STEPS[0] + 1


def test_a_loop_that_takes_no_step(tmp_path, out):
    def function(x):
        return {
            "y": tf.map_fn(tf.tanh, x),
            "z": tf.map_fn(lambda r: tf.cond(r[0] > 0, lambda: r, lambda: -r), x),
        }

    traced = convert(tmp_path / "m.tflite", function, (None, 4))
    tfkit.lower(tmp_path / "m.tflite", out)
    assert_matches(out, traced, [normal(0, 4), normal(3, 4), normal(0, 4)])


def test_an_empty_batch(flex, out):
    path, function = flex("scan")
    tfkit.lower(path, out)
    assert_matches(out, function, [normal(2, 40, 4), normal(0, 40, 4), normal(3, 2, 4)])


def test_infinities_stay_infinite(flex, out):
    tfkit.lower(flex("infinities")[0], out)
    y = runner(out, xnnpack=False)(x=-np.ones((2, 40, 4), "float32"))["y"]
    assert np.isneginf(y).all()


def test_an_item_of_another_shape_is_an_error_as_in_tensorflow(tmp_path, out):
    def function(x):
        array = tf.TensorArray(tf.float32, size=3, infer_shape=False)
        for i in tf.range(3):
            array = array.write(i, x[: tf.shape(x)[0] - i * tf.cast(x[0] > 100, tf.int32)])
        return {"y": array.stack()}

    traced = convert(tmp_path / "m.tflite", function, (None,))
    tfkit.lower(tmp_path / "m.tflite", out)
    with pytest.raises(tf.errors.InvalidArgumentError):
        traced(tf.fill([3], 200.0))
    with pytest.raises(RuntimeError):
        runner(out)(x=np.full(3, 200, "float32"))


def test_a_list_of_strings_is_refused_by_name(tmp_path, out):
    convert(
        tmp_path / "m.tflite",
        lambda x: {"y": tf.map_fn(lambda s: s[::-1], x)},
        (None, 2),
        dtype="string",
    )
    with pytest.raises(tfkit.ModelError, match=r"FlexTensorListSetItem: .* list of string items"):
        tfkit.lower(tmp_path / "m.tflite", out)
    assert not out.exists()


def test_litert_own_list_ops(tmp_path, out):
    path = tmp_path / "m.tflite"
    options = {"legalize_custom_tensor_list_ops": True, "allow_custom_ops": True}
    function = convert(path, list_programs.scan, **options)
    rewritten = rewrite(path.read_bytes())
    assert "TensorListSetItem" in rewritten.replaced
    out.write_bytes(rewritten.content)
    assert_matches(out, function, [normal(2, 40, 4), normal(3, 1, 4)])


@pytest.mark.slow
def test_an_lstm_with_8_bit_weights(tmp_path, out):
    import keras

    path, layer = tmp_path / "m.tflite", keras.layers.LSTM(32, return_sequences=True)
    optimizations = [tf.lite.Optimize.DEFAULT]
    function = convert_layers(path, layer, shape=(None, None, 32), optimizations=optimizations)
    assert tfkit.lower(path, out).size_after < 45_000  # the weights alone take 33 KB as floats
    assert_matches(out, function, [normal(2, 40, 32)], atol=0.05)


def test_show_knows_which_list_ops_are_lowered():
    assert shipping.LIST_OPS == families.LIST_OPS


def test_lists_need_no_tensorflow(flex, out, tmp_path):
    (tmp_path / "tensorflow.py").write_text("raise SystemExit('TensorFlow was imported')")
    code = "import sys, tfkit; print(tfkit.lower(*sys.argv[1:]).largest_error)"
    done = run_python(code, flex("lstm")[0], out, cwd=tmp_path)
    assert float(done.stdout) < 1e-6
