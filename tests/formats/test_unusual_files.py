"""Files that the stock runtimes take, though their usual writers would not make them."""

import numpy as np
import pytest
import tensorflow as tf
from ai_edge_litert import schema_py_generated as schema
from models.lite_files import LiteFile, stock
from tensorflow.core.protobuf.saved_model_pb2 import SavedModel

import tfkit
from tfkit._arrays import dtypes
from tfkit._formats.tflite.reader import TfliteFile


def test_every_tensor_type_of_the_schema_is_known():
    for name, code in vars(schema.TensorType).items():
        if name.isupper():
            assert dtypes.BY_LITE_SCHEMA[code] == name.lower()


def call_or_skip(path, *inputs):
    try:
        expected = stock(path, *inputs)[0]
    except (RuntimeError, ValueError):
        pytest.skip("this LiteRT can't run the file either")
    signature = tfkit.load(path).signatures["serving_default"]
    tfkit.infer(signature)
    return signature, expected


@pytest.mark.parametrize(
    "dtype", [t for t in ("INT4", "UINT4", "INT2") if t in dir(schema.TensorType)]
)
def test_narrow_outputs(tmp_path, dtype):
    file, x = LiteFile(), np.float32([1, 0, 1, 1, 0])
    file.node("CAST", [file.input("x", [5])], [file.output("y", [5], dtype)])
    signature, expected = call_or_skip(file.write(tmp_path / "m.tflite"), x)
    assert signature.outputs["y"].dtype == dtype.lower()
    assert signature(x)["y"].tolist() == expected.tolist() == x.tolist()


@pytest.mark.parametrize(
    ("dtype", "x"), [("INT4", np.int8([1, -8, 7])), ("UINT4", np.uint8([0, 15, 2]))]
)
def test_narrow_inputs(tmp_path, dtype, x):
    if dtype not in dir(schema.TensorType):
        pytest.skip("this LiteRT lacks the type")
    file = LiteFile()
    file.node("DEQUANTIZE", [file.input("x", [3], dtype, scale=0.5)], [file.output("y", [3])])
    signature, expected = call_or_skip(file.write(tmp_path / "m.tflite"), x)
    assert signature(x)["y"].tolist() == expected.tolist() == (x / 2).tolist()
    with pytest.raises(tfkit.Error, match="outside its range"):
        signature([16, 0, 0])


def test_every_kind_of_subgraph_is_among_a_signatures_nodes(tmp_path):
    builtins = {name.replace("_", "").lower(): name for name in dir(schema.BuiltinOperator)}
    checked = 0
    for options in (name[:-1] for name in dir(schema) if name.endswith("OptionsT")):
        for field, default in vars(getattr(schema, f"{options}T")()).items():
            if "subgraph" in field.lower() or field == "calledComputations":
                file = LiteFile()
                op = builtins[options.removesuffix("Options").lower()]
                file.node(op, [], [], options, **{field: [1] if default is None else 1})
                file.subgraph()
                file.node("Inner", [], [])
                nodes = TfliteFile(file.write(tmp_path / "m").read_bytes()).operators_from(0)
                assert [node.name for node in nodes] == [op, "Inner"]
                checked += 1
    assert checked >= 10


def test_a_signature_def_that_leaves_things_out(tmp_path):
    v1 = tf.compat.v1
    with tf.Graph().as_default(), v1.Session() as session:
        x, weight = v1.placeholder(tf.float32, None, "x"), tf.Variable(2.0, name="weight")
        tf.group(weight.assign_add(1.0), name="step")
        session.run(weight.initializer)
        outputs = {"y": x * weight, "large": x > 1, "place": tf.math.top_k(x).indices}
        v1.saved_model.simple_save(session, str(tmp_path), {"x": x}, outputs)
    file = tmp_path / "saved_model.pb"
    (graph,) = (proto := SavedModel.FromString(file.read_bytes())).meta_graphs
    stated = graph.signature_def["serving_default"]
    for info in (*stated.inputs.values(), *stated.outputs.values()):
        info.ClearField("dtype")
        info.ClearField("tensor_shape")
    for node in graph.graph_def.node:
        node.attr.pop("_output_shapes", None)
    graph.signature_def["train"].outputs["step"].name = "step"
    file.write_bytes(proto.SerializeToString())

    model = tfkit.load(tmp_path, state="keep")
    call = model.signatures["serving_default"]
    assert [str(s) for s in call.outputs.values()] == ["bool[...]", "int32[...]", "float32[...]"]
    assert call([1, 2])["y"].tolist() == [2, 4]
    assert model.signatures["train"]() == {}
    assert call([1, 2])["y"].tolist() == [3, 6]
    model.reset()
    assert call([1, 2])["y"].tolist() == [2, 4]
