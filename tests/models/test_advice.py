"""What `show`, `missing_ops` and errors tell the user to do."""

import json
import logging

import numpy as np
import pytest
import tensorflow as tf
from flatbuffers import flexbuffers
from models import builders
from models.commands import tfkit_command
from models.lite_files import LiteFile, one_node, stock
from support import run_python, run_tfkit
from tensorflow.core.protobuf.saved_model_pb2 import SavedModel

import tfkit
from tfkit._lowering.lists import families
from tfkit._models import shipping
from tfkit._runtimes.tensorflow.saved_model_graph import rename_ops

SAME = "cdef void invoke(In[float] x, Out[float] y) noexcept nogil:\n    y.assign(x)\n"


def shown(path):
    done = tfkit_command("show", path, "--json")
    assert done.status == 0, done.err
    (graph,) = json.loads(done.out)["graphs"]
    return graph


@pytest.mark.parametrize(
    ("op", "words", "has_skeleton"),
    [
        ("edgetpu-custom-op", "Edge TPU", False),
        ("ethos-u", "Vela", False),
        ("SignalWindow", "Microcontrollers", True),
        ("TransformLandmarks", "MediaPipe", True),
    ],
)
def test_a_known_op_is_traced_to_its_runtime(tmp_path, op, words, has_skeleton):
    path = one_node(tmp_path / "m.tflite", op)
    with pytest.raises(tfkit.Error, match=words) as caught:
        tfkit.load(path).signatures["serving_default"](np.ones((1, 4)))
    assert ("tfkit.op" in str(caught.value)) == has_skeleton
    assert shown(path)["shipping"]["blocked_by"] == [op]


def test_an_op_of_a_package_that_has_ended(tmp_path):
    builders.save(str(tmp_path), key=builders.function(tf.sinh, builders.spec("x", [])))
    proto = SavedModel.FromString((file := tmp_path / "saved_model.pb").read_bytes())
    rename_ops(proto.meta_graphs[0], {"Sinh": "Addons>Models"})
    file.write_bytes(proto.SerializeToString())
    model = tfkit.load(tmp_path)
    (op,) = model.missing_ops()
    assert ("tfkit.op" in op.remedy, "pip install" in op.remedy) == (True, False)
    assert "Addons>Models(x: T) -> (y: T)" in tfkit_command("show", tmp_path).out
    with pytest.raises(tfkit.Error) as caught:
        model.signatures["key"](1)
    eval(str(caught.value).rpartition("@")[2])(lambda x: x + 1)  # as the message says
    assert model.signatures["key"](1)["output_0"] == 2


def test_the_list_ops_are_those_that_can_be_lowered():
    assert shipping.LIST_OPS == families.LIST_OPS


def test_a_detectors_outputs_have_their_meanings_and_true_shapes(tmp_path):
    options = {"max_detections": 5, "max_classes_per_detection": 1, "num_classes": 2}
    options |= {"nms_score_threshold": 0.1, "nms_iou_threshold": 0.5}
    options |= dict.fromkeys(("y_scale", "x_scale", "h_scale", "w_scale"), 5.0)
    file = LiteFile()
    anchors = file.tensor("anchors", [2, 4], data=np.full(8, 0.5, "f4").tobytes())
    inputs = [file.input("offsets", [1, 2, 4]), file.input("logits", [1, 2, 3]), anchors]
    outputs = [file.output(name, []) for name in "dcba"]
    file.node("TFLite_Detection_PostProcess", inputs, outputs, bytes(flexbuffers.Dumps(options)))
    path = file.write(tmp_path / "m.tflite")
    results = stock(path, np.zeros((1, 2, 4), "f4"), np.ones((1, 2, 3), "f4"))
    ports = shown(path)["signatures"]["serving_default"]["outputs"]
    assert [tuple(ports[name]["shape"]) for name in "dcba"] == [r.shape for r in results]
    assert [ports[name]["role"][:5] for name in "dcba"] == ["boxes", "class", "score", "numbe"]
    assert "scores" in tfkit_command("show", path).out

    # Converting anything registers this op in TensorFlow, with a spec that TensorFlow would refuse.
    double = tf.function(lambda x: 2 * x).get_concrete_function(tf.TensorSpec([1]))
    tf.lite.TFLiteConverter.from_concrete_functions([double], tf.Module()).convert()
    assert tfkit.load(path).missing_ops() == []


def test_more_rows_than_a_fixed_batch(tmp_path):
    call = tfkit.load(one_node(tmp_path / "m.tflite", "ABS")).signatures["serving_default"]
    with pytest.raises(tfkit.Error, match=r"once for each row.*tfkit run"):
        call(np.ones((5, 4)))
    with pytest.raises(tfkit.Error, match=r"but got \[5, 3\]$"):
        call(np.ones((5, 3)))


def test_the_shortest_way_to_ship(tmp_path, saved):
    same = tfkit.op(name="ModelsSame", inputs=["x: float"], outputs=["y: float"], native=SAME)
    slow = tfkit.op(lambda x: x, name="ModelsSlow", inputs=["x: float"], outputs=["y: float"])

    def route(*ops):
        file = LiteFile()
        x = file.input("x", [4])
        for op in ops:
            file.node(op, [x], [file.output(op, [4])])
        shipping = shown(file.write(tmp_path / "my m.tflite"))["shipping"]
        return shipping["way"], [command.split()[1] for command in shipping["commands"]]

    assert route("ABS") == ("nothing", [])
    assert route("Sinh") == ("lower", ["lower"])
    assert route(same.name) == ("build", ["build"])
    assert route(same.name, slow.name) == (None, [])
    assert route("Sinh", same.name) == ("lower and build", ["lower", "build"])
    assert (
        "my m.tflite' -o 'my m_plain.tflite' --partial"
        in tfkit_command("show", tmp_path / "my m.tflite").out
    )
    ops = tfkit.load(tmp_path / "my m.tflite").missing_ops()
    assert [(op.lowerable, "tfkit lower" in op.remedy) for op in ops] == [(0, 0), (1, 1)]
    assert shown(saved("plain"))["shipping"]["way"] == "lower"
    assert shown(saved("unknown_ops"))["shipping"]["blocked_by"] == ["Eri", "Sinq"]


def test_a_carried_native_kernel_ships_without_python_before_it_is_trusted(tmp_path):
    code = """
        import sys, tfkit
        op = tfkit.op(name="Same", inputs=["x: float"], outputs=["y: float"], native=sys.argv[1])
        tfkit.save(op, "m.tflite", inputs={"x": "float32[?]"})
    """
    run_python(code, SAME, cwd=tmp_path)
    graph = shown(tmp_path / "m.tflite")
    assert graph["ships_without"] == {"tensorflow": True, "python": True}
    assert graph["shipping"]["commands"][0].endswith("--trust-code")
    assert "ships without Python      yes" in tfkit_command("show", tmp_path / "m.tflite").out


def test_autograph_leaves_make_call_op_alone(saved, caplog):
    signature = tfkit.load(saved("plain")).signatures["double"]

    @tf.function
    def step(n):
        return signature.make_call_op()(n)[0]

    tf.get_logger().addHandler(caplog.handler)
    try:
        with caplog.at_level(logging.WARNING):
            assert step(tf.constant([2])).numpy() == [4]
    finally:
        tf.get_logger().removeHandler(caplog.handler)
    assert "AutoGraph" not in caplog.text


def test_results_on_standard_output_are_utf8_in_any_locale(saved, tmp_path):
    (tmp_path / "in.csv").write_text("s\nZoë\n", encoding="utf-8")
    words = "run", saved("plain.tflite"), "--signature", "echo", "--input", tmp_path / "in.csv"
    assert run_tfkit(*words, env={"PYTHONIOENCODING": "ascii"}).stdout == "t\nZoë\n"
