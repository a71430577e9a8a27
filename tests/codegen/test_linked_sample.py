"""Generated wrappers are linked against the wheel, run, and compared with Python's results."""

import json
from pathlib import Path

import numpy as np
import pytest
import tensorflow as tf
from codegen.toolchain import link_program, write_wrappers
from google.protobuf import text_format
from support import run
from tensorflow.core.framework import node_def_pb2, tensor_pb2

import tfkit
from tfkit._spec import catalogue

raw = tf.raw_ops

OPS = """
Bucketize Case Cast Const DynamicStitch EnsureShape IdentityN LeakyRelu MatMul Neg NoOp Pack
PartitionedCall RaggedTensorFromVariant RaggedTensorToVariant SparseSplit Squeeze StringFormat
StringJoin TopKV2 Unpack
"""
ECHO_ATTRS = [
    r"s: string = 'a\"b\\\n\000\3771??/'",
    "i: int = -9223372036854775808",
    "f: float = 1e-10",
    "b: bool = true",
    "t: type = DT_BFLOAT16",
    "shape: shape = { dim { size: 0 } }",
    "tensor: tensor = { dtype: DT_STRING tensor_shape {} string_val: 'x' }",
    "func: func = { name: 'negate' }",
    r"ss: list(string) = ['', 'a\000b']",
    "is: list(int) = [9223372036854775807, 0]",
    "fs: list(float) = [-inf, nan, 0.1, 3.4028235e38]",
    "bs: list(bool) = [true, false]",
    "ts: list(type) = [DT_HALF, DT_INT8]",
    "shapes: list(shape) = [{}, { unknown_rank: true }, { dim { size: -1 } }]",
    "tensors: list(tensor) = [{ dtype: DT_INT32 tensor_shape { dim { size: 3 } } int_val: 4 }]",
    "funcs: list(func) = [{ name: 'negate' }, { name: 'stack_twice' }]",
]
ECHOED = {
    "echo defaults": r"""
        s { s: 'a"b\\\n\000\3771??/' }
        i { i: -9223372036854775808 }
        f { f: 1e-10 }
        b { b: true }
        t { type: DT_BFLOAT16 }
        shape { shape { dim {} } }
        tensor { tensor { dtype: DT_STRING tensor_shape {} string_val: 'x' } }
        func { func { name: 'negate' } }
        ss { list { s: ['', 'a\000b'] } }
        is { list { i: [9223372036854775807, 0] } }
        fs { list { f: [-inf, nan, 0.1, 3.4028234663852886e38] } }
        bs { list { b: [true, false] } }
        ts { list { type: [DT_HALF, DT_INT8] } }
        shapes { list { shape {} shape { unknown_rank: true } shape { dim { size: -1 } } } }
        tensors { list { tensor { dtype: DT_INT32 tensor_shape { dim { size: 3 } } int_val: 4 } } }
        funcs { list { func: [{ name: 'negate' }, { name: 'stack_twice' }] } }""",
    "echo values": """
        s { s: 'x' }
        i { i: 1099511627776 }
        f { f: 2.5 }
        b { b: false }
        t { type: DT_BOOL }
        shape { shape { unknown_rank: true } }
        tensor { tensor { dtype: DT_INT32 int_val: 7 } }
        func { func { name: 'negate' } }
        ss { list { s: ['p', ''] } }
        is { list { i: 0 } }
        fs { list { f: -1 } }
        bs { list { b: [false, true] } }
        ts { list { type: DT_STRING } }
        shapes { list { shape { dim { size: 4 } } } }
        tensors { list { tensor { dtype: DT_FLOAT tensor_shape { dim {} } } } }
        funcs { list { func { name: 'negate' } } }""",
}
ONE_POLE = {
    "inputs": ["x: T"],
    "outputs": ["y: T"],
    "attrs": ["T: {float, double}", "pole: float = 0.5"],
}
ONE_POLE_KERNEL = """
cdef void invoke(In[T] x, Out[T] y, float pole) noexcept nogil:
    if not -1 < pole < 1:
        fail("pole must be inside (-1, 1)")
    cdef T level = 0
    for i in range(x.size):
        level = x[i] + pole * level
        y[i] = level
"""

X = np.float32([1, -2, 3])
Y = np.float32([4, 5, 6])
MATRIX = np.float32([[1, 2, 3], [4, 5, 6]])
IN_PYTHON = {
    "bool": lambda: raw.MatMul(a=MATRIX, b=MATRIX, transpose_b=True),
    "float": lambda: raw.LeakyRelu(features=X, alpha=0.3),
    "float default": lambda: raw.LeakyRelu(features=X),
    "type": lambda: raw.Cast(x=X, DstT=tf.int64),
    "int, list input": lambda: raw.Pack(values=[X, Y], axis=1),
    "list output": lambda: raw.Unpack(value=MATRIX, num=2),
    "list(int)": lambda: raw.Squeeze(input=[[[1.0], [2.0]]], axis=[2]),
    "list(float)": lambda: raw.Bucketize(input=X, boundaries=[0.0, 2.0]),
    "string": lambda: raw.StringJoin(inputs=["ab", "ab"], separator="\0+"),
    "keyword": lambda: raw.StringFormat(inputs=[X, 1], template="%s and %s"),
    "shape": lambda: raw.EnsureShape(input=MATRIX, shape=[None, 3]),
    "tensor": lambda: tf.constant([0.1, 7], tf.float64),
    "several outputs": lambda: raw.TopKV2(input=X, k=2),
    "mixed list": lambda: raw.IdentityN(input=[X, "ab"]),
    "list after a list": lambda: raw.DynamicStitch(indices=[[0, 2, 4], [1, 3, 5]], data=[X, Y]),
    "lists among outputs": lambda: raw.SparseSplit(
        split_dim=0, indices=[[0], [1], [3]], values=X, shape=[4], num_split=2
    ),
    "empty list": lambda: tf.constant(X),
    "func": lambda: tf.stack([X, X], axis=1),
    "list(func)": lambda: tf.negative(X),
    "no outputs": list,
}


@pytest.fixture(scope="module")
def program(tmp_path_factory):
    folder = tmp_path_factory.mktemp("sample")
    specs = [
        *map(catalogue.find, OPS.split()),
        tfkit.OpSpec.parse("EchoAttrs", attrs=ECHO_ATTRS, outputs=["node: uint8"]),
        tfkit.OpSpec.parse("WrappedOnePole", **ONE_POLE),
    ]
    write_wrappers(folder, specs, "sample")
    attrs = ", ".join(f'R"({attr})"' for attr in ECHO_ATTRS)
    (folder / "sample_spec.h").write_text(f"const char* const kEchoAttrs[] = {{{attrs}}};\n")
    return link_program(Path(__file__).with_name("sample.cc"), folder)


def results_of(*command):
    """For each label, a list of arrays or the text of an error."""
    results = {}
    for line in run(command).stdout.splitlines():
        label, verdict, *fields = line.split("\t")
        protos = (tensor_pb2.TensorProto.FromString(bytes.fromhex(field)) for field in fields)
        results[label] = [tf.make_ndarray(p) for p in protos] if verdict == "ok" else fields[0]
    return results


@pytest.fixture(scope="module")
def results(program):
    return results_of(program)


@pytest.mark.parametrize("label", IN_PYTHON)
def test_a_wrapper_gives_pythons_result(results, label):
    expected = tf.nest.flatten(IN_PYTHON[label]())
    assert isinstance(results[label], list), results[label]
    for actual, tensor in zip(results[label], expected, strict=True):
        assert (actual.dtype, actual.shape) == (tensor.dtype.as_numpy_dtype, tensor.shape)
        assert actual.tolist() == np.array(tensor.numpy(), actual.dtype).tolist()


@pytest.mark.parametrize(
    ("label", "message"),
    [
        ("short span", "Unpack: output must have 2 elements, not 1"),
        ("long span", "IdentityN: output must have 2 elements, not 3"),
        ("kernel error", "not compatible with expected shape [5]"),
    ],
)
def test_a_bad_call_returns_a_status(results, label, message):
    assert results[label].startswith("INVALID_ARGUMENT")
    assert message in results[label]


def test_a_tracing_context_reports_that_it_cannot_set_a_tensor(results):
    assert results["traced tensor"].startswith("UNIMPLEMENTED")


def comparable(value):
    """An AttrValue as text, with tensors by content and not by encoding."""
    tensors = [value.tensor] if value.HasField("tensor") else value.list.tensor
    return repr([tf.make_ndarray(tensor) for tensor in tensors]) if tensors else str(value)


@pytest.mark.parametrize("label", ECHOED)
def test_every_kind_of_attr_reaches_the_kernel_exactly(results, label):
    assert isinstance(results[label], list), results[label]
    node = node_def_pb2.NodeDef.FromString(results[label][0].tobytes())
    lines = (line.split(maxsplit=1) for line in ECHOED[label].strip().split("\n"))
    entries = " ".join(f"attr {{ key: {json.dumps(key)} value {value} }}" for key, value in lines)
    expected = text_format.Parse(entries, node_def_pb2.NodeDef()).attr
    assert len(expected) == len(ECHO_ATTRS)
    assert {k: comparable(node.attr[k]) for k in expected} == {
        k: comparable(value) for k, value in expected.items()
    }


def test_a_tfkit_op_runs_through_its_wrapper_and_its_library(program, tmp_path):
    @tfkit.op(**ONE_POLE, shapes="(n) -> (n)")
    def wrapped_one_pole(x, *, pole):
        return np.array([sum(x[k] * pole ** (i - k) for k in range(i + 1)) for i in range(len(x))])

    wrapped_one_pole.register_native(ONE_POLE_KERNEL)
    tfkit.build_library([wrapped_one_pole], tmp_path / "ops.so", runtime="tensorflow")
    results = results_of(program, tmp_path / "ops.so")

    in_python = wrapped_one_pole.on("numpy", kernel="python")
    np.testing.assert_array_equal(
        results["default"][0], in_python(np.float32([1, 0, 2])), strict=True
    )
    np.testing.assert_allclose(
        results["given"][0], in_python(np.float64([1, 0, 2]), pole=0.9), rtol=1e-12, strict=True
    )
    assert "pole must be inside (-1, 1)" in results["refused"]
