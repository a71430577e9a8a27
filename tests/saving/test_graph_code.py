"""Decompositions and gradients travel with a model, in version 2 of the record."""

import json
import threading

import numpy as np
import pytest
import tensorflow as tf
from saving.ops import running_total
from support import DATA, run_python

import tfkit
from tfkit._formats.carried_ops import SAVED_MODEL_FILE, read_record, write_record

VECTOR = {"x": "float32[?]"}
LOCK = threading.Lock()
KERNELS = """
import numpy as np
import tfkit

@tfkit.op(inputs=["x: float"], outputs=["y: float"], shapes="(n) -> (n)")
def ship_forward(x):
    return np.cumsum(x)
"""
GRAPH_CODE = """
import tensorflow as tf

@tfkit.op(inputs=["x: float"], outputs=["y: float"], shapes="(n) -> (n)")
def ship_backward(x):
    return np.cumsum(x[::-1])[::-1]

ship_forward.register_gradient(lambda node, dy: ship_backward(dy))
ship_backward.register_gradient(lambda node, dy: ship_forward(dy))
ship_forward.register_decomposition(lambda x: tf.cumsum(x))
"""


def document(path):
    return json.loads((path / SAVED_MODEL_FILE).read_text())


def gradient(path, x, **options):
    call = tfkit.load(path, **options).signatures["serving_default"].make_call_op()
    with tf.GradientTape() as tape:
        tape.watch(x := tf.constant(x, tf.float32))
        (y,) = call(x)
    return tape.gradient(y, x).numpy().tolist()


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("graph_code")
    (folder / "kernels.py").write_text(KERNELS)
    (folder / "author.py").write_text(KERNELS + GRAPH_CODE)
    run_python(
        f"""
        import author, tfkit
        for name in ("m", "m.tflite"):
            tfkit.save(author.ship_forward, name, inputs={VECTOR})
        """,
        cwd=folder,
    )
    return folder


def test_a_gradient_travels_with_the_ops_that_it_calls(folder, tmp_path):
    assert document(folder / "m")["version"] == 2
    assert gradient(folder / "m", [1, 1, 1], trust_code=True) == [3, 2, 1]
    with pytest.raises(tfkit.NotFoundError):
        tfkit.get_op("ShipBackward")  # it is the model's own
    call = tfkit.load(folder / "m", trust_code=True).signatures["serving_default"].make_call_op()
    again = tfkit.save(lambda x: call(x)[0], tmp_path / "again", inputs=VECTOR)
    assert document(again) == document(folder / "m")


def test_a_decomposition_travels_and_needs_trust(folder, tmp_path):
    with pytest.raises(tfkit.Error, match="trust_code"):
        tfkit.lower(folder / "m.tflite", tmp_path / "plain.tflite")
    tfkit.lower(folder / "m.tflite", tmp_path / "plain.tflite", trust_code=True)
    model = tfkit.load(tmp_path / "plain.tflite")
    assert model.missing_ops() == []
    assert model.signatures["serving_default"]([1, 2, 4])["y"].tolist() == [1, 3, 7]


def test_all_of_the_code_is_shown(folder):
    shown = repr(tfkit.load(folder / "m.tflite"))
    assert all(text in shown for text in ("tf.cumsum(x)", "ship_backward(dy)", "x[::-1]"))


def test_the_same_kernel_earns_no_trust_for_the_rest(folder):
    run_python(
        """
        import sys, kernels, tfkit
        for trust_code in (False, True):
            model = tfkit.load("m.tflite", trust_code=trust_code)
            assert model.signatures["serving_default"]([1, 2])["y"].tolist() == [1, 3]
        assert "tensorflow" not in sys.modules
        (op,) = tfkit.load("m.tflite")._backend.carried.ops().values()
        assert op._gradient is None and op._body("decomposition") is None
        assert "tensorflow" not in sys.modules
        """,
        cwd=folder,
    )


def test_version_1_is_written_where_it_suffices(tmp_path):
    assert document(tfkit.save(running_total, tmp_path / "m", inputs=VECTOR))["version"] == 1
    stored = (DATA / "carried_v1" / SAVED_MODEL_FILE).read_bytes()
    assert write_record(read_record(stored).values()) == stored


def test_a_gradient_that_cannot_travel_is_left_out_with_a_notice(tmp_path):
    op = tfkit.op(np.negative, name="ShipStuck", inputs=["x: float"], outputs=["y: float"])
    op.register_gradient(lambda node, dy: LOCK and -dy)
    with pytest.warns(UserWarning, match="lacks the gradient of ShipStuck.*LOCK"):
        path = tfkit.save(op, tmp_path / "m", inputs=VECTOR)
    assert document(path)["version"] == 1


def test_a_file_of_version_2_runs_and_has_its_gradients():
    # y = 3 * cumsum(x) ** 2, by way of a gradient with a helper and a derived decomposition.
    for suffix in ("", ".tflite"):
        model = tfkit.load(DATA / f"carried_v2{suffix}", trust_code=True)
        assert model.signatures["serving_default"]([1, 1, 2])["y"].tolist() == [3, 12, 48]
    assert gradient(DATA / "carried_v2", [1, 1, 2], trust_code=True) == [42, 36, 24]


def test_a_file_of_version_2_can_be_lowered(tmp_path):
    report = tfkit.lower(DATA / "carried_v2.tflite", tmp_path / "m.tflite", trust_code=True)
    assert report.replaced == {"FixtureSquare": 1, "FixtureTotal": 1}


@pytest.mark.slow
def test_a_compiled_kernel_is_compiled_again_on_loading(tmp_path):
    @tfkit.op(inputs=["x: float"], outputs=["y: float"], shapes="(n) -> (n)")
    def ship_compiled(x):
        return 2 * x + 1

    ship_compiled.compile()
    ship_compiled.decompose()
    path = tfkit.save(ship_compiled, tmp_path / "m", inputs=VECTOR)
    assert document(path)["ops"][0]["derived"] == ["native", "decomposition"]
    (op,) = tfkit.load(path, trust_code=True)._backend.carried.ops().values()
    assert op is not ship_compiled
    assert op.on("numpy", kernel="native")([1, 2]).tolist() == [3, 5]
    assert gradient(path, [1, 2], trust_code=True) == [2, 2]
