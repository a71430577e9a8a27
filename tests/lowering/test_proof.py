import json

import numpy as np
import pytest
import tensorflow as tf
from lowering.flex_files import convert, normal, runner
from support import run_python, run_tfkit

import tfkit


@pytest.fixture(scope="module")
def cube(tmp_path_factory):
    @tfkit.op(name="Cube", inputs=["x: float"], outputs=["y: float"], shapes="(...) -> (...)")
    def op(x):
        if np.isnan(x).any():
            raise ValueError("no NaN, please")
        return x**3

    path = tmp_path_factory.mktemp("cube") / "m.tflite"
    spec = [tf.TensorSpec([None, None], name="x")]
    tfkit.save(tf.function(lambda x: {"y": op(x)}, input_signature=spec), path)
    return op, path


WRONG = {
    "slightly": lambda x: x * x * x * 1.001,
    "for negatives": lambda x: tf.abs(x) * x * x,
    "for large values": lambda x: tf.clip_by_value(x, -5, 5) * x * x,
    "for small values": lambda x: x * x * x + 1e-7,
    "for a batch of one": lambda x: x * x * x * tf.cast(tf.shape(x)[0] > 1, tf.float32),
    "across the batch": lambda x: x * x * x[::-1],
    "in shape": lambda x: tf.transpose(x * x * x),
}


@pytest.mark.parametrize("fault", WRONG)
def test_a_wrong_decomposition_writes_nothing(fault, cube, out):
    op, path = cube
    op.register_decomposition(WRONG[fault])
    out.write_bytes(b"precious")
    with pytest.raises(tfkit.ModelError, match=r"does not match .* output 'y' .* of Cube"):
        tfkit.lower(path, out, trust_code=True)
    assert out.read_bytes() == b"precious"


def test_the_report(cube, out):
    op, path = cube
    op.register_decomposition(lambda x: x * x * x)
    report = tfkit.lower(path, out, trust_code=True)
    assert isinstance(report, tfkit.LoweringReport)
    assert (report.size_before, report.size_after) == (path.stat().st_size, out.stat().st_size)
    assert report.seconds_before > 0 < report.seconds_after
    assert report.largest_error < 1e-6
    assert any("NaN inputs" in line and "no NaN, please" in line for line in report.unchecked)
    for text in (repr(report), report._repr_html_()):
        assert "Cube" in text and "largest error" in text and "no longer raised" in text


def test_the_users_inputs_replace_generated_ones(cube, out):
    op, path = cube
    op.register_decomposition(WRONG["for negatives"])
    report = tfkit.lower(path, out, inputs={"x": [[1, 2.5]]}, trust_code=True)
    assert "compared at only one" in report.notes[0]
    with pytest.raises(tfkit.ModelError, match=r"your inputs \(x \[2, 1\]\)"):
        tfkit.lower(path, out, inputs=[np.ones((1, 2)), {"x": [[1], [-2]]}], trust_code=True)
    with pytest.raises(tfkit.ArgumentError, match="no input 'z'"):
        tfkit.lower(path, out, inputs={"z": 1}, trust_code=True)


def test_a_model_that_takes_no_generated_input_asks_for_some(tmp_path, out):
    path = tmp_path / "m.tflite"
    convert(path, lambda x: {"y": tf.sinh(tf.reshape(x, [-1, 1009]))}, (None,))
    with pytest.raises(tfkit.ModelError, match=r"no generated input suits .* pass inputs="):
        tfkit.lower(path, out)
    assert tfkit.lower(path, out, inputs=normal(2018)).replaced == {"FlexSinh": 1}


def test_a_model_with_state_is_compared_call_for_call(tmp_path, out):
    module = tf.Module()
    module.total = tf.Variable([0.0, 0.0])

    @tf.function(input_signature=[tf.TensorSpec([2], name="x")])
    def step(x):
        return {"y": module.total.assign_add(tf.sinh(x / 9)) + 0}

    tfkit.save(step, tmp_path / "m.tflite")
    report = tfkit.lower(tmp_path / "m.tflite", out)
    assert (report.replaced, report.notes) == ({"FlexSinh": 1}, [])


def test_carried_code_runs_only_when_trusted(tmp_path, out):
    path, mark = tmp_path / "m.tflite", tmp_path / "ran"

    @tfkit.op(inputs=["x: float"], outputs=["y: float"], shapes="(...) -> (...)")
    def doubled(x):
        return 2 * x

    text = str(mark)

    @doubled.register_decomposition
    def _(x):
        open(text, "w").close()
        return x + x

    spec = [tf.TensorSpec([None], name="x")]
    tfkit.save(tf.function(lambda x: {"y": doubled(x)}, input_signature=spec), path)
    mark.unlink(missing_ok=True)
    refused = run_tfkit("lower", path, "-o", out, check=False)
    assert (refused.returncode, mark.exists(), out.exists()) == (1, False, False)
    assert "Doubled: " in refused.stderr and "--trust-code" in refused.stderr
    done = run_tfkit("lower", path, "-o", out, "--trust-code", "--json")
    assert json.loads(done.stdout)["replaced"] == {"Doubled": 1}


def test_the_command(flex, out, tmp_path):
    path, _ = flex("lstm")
    np.save(tmp_path / "x.npy", normal(3, 9, 4))
    options = "--shape", "x=1,9,4", "--input", tmp_path / "x.npy"
    assert "your inputs (x [1, 9, 4])" in run_tfkit("lower", path, "-o", out, *options).stdout
    assert tfkit.load(out).signatures["serving_default"].outputs["y"].shape == (1, 9, 8)
    bad = run_tfkit("lower", path, "-o", out, "--shape", "x=1,a", check=False)
    assert (bad.returncode, "NAME=1,50,132" in bad.stderr) == (2, True)


@pytest.mark.slow
def test_the_command_converts_a_keras_file(out, tmp_path):
    import keras

    model = keras.Sequential([keras.Input((None, 4), name="x"), keras.layers.GRU(3)])
    model.save(tmp_path / "m.keras")
    run_tfkit("lower", tmp_path / "m.keras", "-o", out)
    (y,) = runner(out)(x=normal(2, 40, 4)).values()
    np.testing.assert_allclose(y, model(normal(2, 40, 4)), atol=1e-5)


def test_long_work_shows_its_step():
    code = """
        import time
        from tfkit._lowering import progress
        progress._LOG_SECONDS = 0.1
        with progress.showing_progress("lowering m") as show:
            show("converting Erf")
            time.sleep(2)
    """
    assert "lowering m: converting Erf" in run_python(code).stderr


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ({"model": object()}, "builtins_only=True"),
        ({"output": "."}, "is a folder"),
        ({"output": "absent/m.tflite"}, "folder that does not exist"),
        ({"partial": "no"}, "True or False"),
        ({"inputs": []}, "is empty"),
        ({"shapes": (1, 2, 4)}, "must map input names"),
        ({"shapes": {"z": (1,)}}, "no input 'z'; it takes 'x'"),
        ({"shapes": {}}, "also give a shape for 'x'"),
        ({"shapes": {"x": (1, None, 4)}}, "sizes of 1 or more"),
        ({"shapes": {"x": (1, 2, 5)}}, r"takes \[\?, \?, 4\]"),
        ({"shapes": {"x": (1, 2**40, 4)}}, "more elements"),
        ({"shapes": {"x": (1, 2, 4)}, "inputs": normal(1, 3, 4)}, r"being fixed at \[1, 2, 4\]"),
    ],
)
def test_bad_arguments(arguments, words, flex, out):
    with pytest.raises(tfkit.ArgumentError, match=words):
        tfkit.lower(**{"model": flex("scan")[0], "output": out, **arguments})
