import numpy as np
import pytest
import tensorflow as tf
from google.protobuf import text_format
from spec.cases import attr
from tensorflow.core.framework import attr_value_pb2, node_def_pb2

import tfkit
from tfkit._arrays import dtypes
from tfkit._spec.attr_values import check_attr, encode_attr, encode_node
from tfkit._spec.stored_attrs import decode_attr


def attr_value(text):
    return text_format.Parse(text, attr_value_pb2.AttrValue())


@pytest.mark.parametrize(
    ("kind", "given", "value", "proto"),
    [
        ("int", np.uint8(3), 3, "i: 3"),
        ("int", tf.constant(0), 0, "i: 0"),
        ("float", 0.1, float(np.float32(0.1)), "f: 0.1"),
        ("float", 2, 2.0, "f: 2"),
        ("bool", np.False_, False, "b: false"),
        ("string", "é\0", b"\xc3\xa9\0", r"s: 'é\000'"),
        ("{'a', 'b'}", np.str_("b"), b"b", "s: 'b'"),
        ("type", tf.half, dtypes.as_dtype("float16"), "type: DT_HALF"),
        ("{float, int8}", np.int8, dtypes.as_dtype("int8"), "type: DT_INT8"),
        ("shape", [], (), "shape {}"),
        ("shape", [-1, 0], (None, 0), "shape { dim { size: -1 } dim {} }"),
        ("shape", tf.TensorShape([None]), (None,), "shape { dim { size: -1 } }"),
        ("shape", tf.TensorShape(None), None, "shape { unknown_rank: true }"),
        ("list(int)", np.arange(2), (0, 1), "list { i: [0, 1] }"),
        ("list(int)", tf.TensorShape([4]), (4,), "list { i: 4 }"),
        ("list(string)", [], (), "list {}"),
        ("list(type)", ["double"], ("float64",), "list { type: DT_DOUBLE }"),
        ("list(shape)", [None, ()], (None, ()), "list { shape { unknown_rank: true } shape {} }"),
    ],
)
def test_values_are_converted_encoded_and_decoded(kind, given, value, proto):
    spec = attr(f"a: {kind}")
    checked = check_attr(spec, given)
    assert (type(checked), checked) == (type(value), value)
    assert attr_value_pb2.AttrValue.FromString(encode_attr(spec, checked)) == attr_value(proto)
    assert decode_attr(attr_value(proto).SerializeToString()) == value


@pytest.mark.parametrize(
    ("kind", "given", "message"),
    [
        ("int", 1.5, "expected an integer"),
        ("int", True, "expected an integer"),
        ("int", 2**63, "64 bits"),
        ("int", np.ones(2, int), "one value"),
        ("int >= 2", 1, "at least 2, not 1"),
        ("float", "1", "real number"),
        ("float", 10**400, "too large"),
        ("bool", 1, "True or False"),
        ("string", None, "str or bytes"),
        ("{'a', 'b'}", "c", "one of 'a', 'b', not 'c'"),
        ("type", "flaot", "did you mean"),
        ("list({float})", ["int32"], "one of float32, not int32"),
        ("shape", [-2], "0 or more"),
        ("shape", [2**40, 2**40], "64 bits"),
        ("shape", 3, "pass a list"),
        ("list(string)", "abc", "pass a list"),
        ("list(int)", np.array(3), "0-d"),
        ("list(int) >= 2", [1], "at least 2 items, not 1"),
        ("tensor", [[1], [1, 2]], "inhomogeneous"),
        ("tensor", [1, "a"], "numbers or strings"),
        ("tensor", None, "numbers or strings"),
    ],
)
def test_a_wrong_value_names_the_attr(kind, given, message):
    with pytest.raises(tfkit.Error, match=f"attr 'a' .*{message}"):
        check_attr(attr(f"a: {kind}"), given)


@pytest.mark.parametrize("kind", ["int", "float", "tensor", "list(int)", "shape"])
def test_a_symbolic_tensor_is_no_attr(kind):
    with tf.Graph().as_default(), pytest.raises(tfkit.Error, match="make it an input"):
        check_attr(attr(f"a: {kind}"), tf.constant([1]))


@pytest.mark.parametrize(
    ("given", "dtype"),
    [([1.5], "float32"), (3, "int32"), ([2**40], "int64"), (np.ones(2), "float64"), (True, "bool")],
)
def test_python_numbers_in_a_tensor_are_32_bit(given, dtype):
    array = check_attr(attr("a: tensor"), given)
    assert (array.dtype, array.tolist()) == (dtype, np.asarray(given).tolist())
    assert not array.flags.writeable


ARRAYS = [
    *(
        np.array(values).astype(dtype.numpy)
        for dtype in dtypes.ALL[:23]
        if dtype._kind in "biufc"
        for values in (-3, [[1, 0, 2]], np.zeros((0, 2)))
    ),
    np.array([[b"a\0", b""]], dtype=object),
]


@pytest.mark.parametrize("array", ARRAYS, ids=lambda array: f"{array.dtype}{array.shape}")
def test_tensors_cross_to_and_from_tensorflow(array):
    spec = attr("a: tensor")
    ours = attr_value_pb2.AttrValue.FromString(encode_attr(spec, check_attr(spec, array))).tensor
    read = tf.io.parse_tensor(ours.SerializeToString(), array.dtype)
    assert (read.shape, np.array(read.numpy(), array.dtype).tolist()) == (
        array.shape,
        array.tolist(),
    )
    packed = type(ours).FromString(tf.io.serialize_tensor(array).numpy())
    for theirs in (tf.make_tensor_proto(array), packed):
        decoded = decode_attr(attr_value_pb2.AttrValue(tensor=theirs).SerializeToString())
        np.testing.assert_array_equal(decoded, array, strict=True)


@pytest.mark.parametrize(
    ("values", "expected"),
    [("", [0, 0, 0]), ("int_val: 4", [4, 4, 4]), ("int_val: [1, 2]", [1, 2, 2])],
)
def test_the_last_listed_value_fills_a_tensor(values, expected):
    proto = attr_value(f"tensor {{ dtype: DT_INT8 tensor_shape {{ dim {{ size: 3 }} }} {values} }}")
    assert decode_attr(proto.SerializeToString()).tolist() == expected


@pytest.mark.parametrize(
    "text",
    [
        "placeholder: 'T'",
        "type: DT_INVALID",
        "list { i: 1 f: 1 }",
        "tensor { dtype: DT_FLOAT tensor_content: 'abc' }",
        "tensor { dtype: DT_STRING tensor_content: '\\005a' }",
        "tensor { dtype: DT_COMPLEX64 scomplex_val: 1 }",
        "tensor { dtype: DT_VARIANT }",
        "tensor { dtype: DT_FLOAT tensor_shape { dim { size: 1000000000000 } } }",
    ],
)
def test_an_unsound_attr_value_is_an_error(text):
    with pytest.raises(tfkit.Error):
        decode_attr(attr_value(text).SerializeToString())


def test_a_node_has_given_attrs_and_defaults():
    spec = tfkit.OpSpec.parse("Op", attrs=["n: int", "s: string = 'x'", "f: func = { name: 'g' }"])
    node = node_def_pb2.NodeDef.FromString(encode_node(spec, {"n": 2}))
    assert (node.op, node.attr["n"].i, node.attr["s"].s) == ("Op", 2, b"x")
    assert node.attr["f"].func.name == "g"
    with pytest.raises(tfkit.Error, match="n: int"):
        encode_node(spec, {})
