"""Chains of ops that pass lists or tables along, run in TensorFlow and as a .tflite model."""

import flatbuffers
import numpy as np
import pytest
import tensorflow as tf
from ai_edge_litert import schema_py_generated as schema
from flatbuffers import flexbuffers
from ops.bundled.comparing import assert_same

import tfkit
from tfkit._arrays.dtypes import BY_ENUM
from tfkit._runtimes.litert.interpreter import FlatRunner, make_interpreter
from tfkit._spec.attr_values import check_attr, encode_node


def table(kind, **fields):
    made = kind()
    vars(made).update(fields)
    return made


class Program:
    """Runs each op in TensorFlow as it is added. `check` then runs them all in LiteRT."""

    def __init__(self):
        self.tensors, self.nodes, self.codes = [], [], []
        self.fed, self.results, self.handles = {}, {}, {}
        self.refusal = None  # TensorFlow's, of the last op

    def tensor(self, dtype):
        kind = BY_ENUM[tf.as_dtype(dtype).as_datatype_enum]._lite_schema
        self.tensors.append(table(schema.TensorT, type=kind, shape=[]))
        return len(self.tensors) - 1

    def input(self, value):
        if isinstance(value, tf.Tensor):
            return self.handles[id(value)][0]
        self.fed[self.tensor(value.dtype)] = np.asarray(value)
        return len(self.tensors) - 1

    def add(self, name, inputs, outputs, **attrs):
        """`outputs` are dtypes. Returns the handle among them, or None if TensorFlow refuses."""
        spec, handle = tfkit.get_op(name).spec, None
        read, written = [*map(self.input, inputs)], [*map(self.tensor, outputs)]
        options = [*flexbuffers.Dumps({"_tfkit_attrs": encode_node_of(spec, attrs)})]
        code = {"builtinCode": 32, "deprecatedBuiltinCode": 32, "customCode": f"Flex{name}"}
        self.codes.append(table(schema.OperatorCodeT, **code))
        ends = {"inputs": read, "outputs": written, "customOptions": options}
        self.nodes.append(table(schema.OperatorT, opcodeIndex=len(self.nodes), **ends))
        given = {arg.name: value for arg, value in zip(spec.inputs, inputs, strict=True)}
        inferred = {arg.type_attr for arg in spec.inputs}
        free = {key: value for key, value in attrs.items() if key not in inferred}
        try:
            values = getattr(tf.raw_ops, name)(**given, **free)
        except tf.errors.OpError as error:
            self.refusal = error.message
            return None
        for index, value in zip(written, tf.nest.flatten(value_list(values)), strict=True):
            if value.dtype in (tf.variant, tf.resource):
                self.handles[id(value)], handle = (index, value), value
            else:
                self.results[index] = np.array(value.numpy(), value.dtype.as_numpy_dtype)
        return handle

    def runner(self, **options):
        ends = {"inputs": [*self.fed], "outputs": [*self.results]}
        graph = table(schema.SubGraphT, tensors=self.tensors, operators=self.nodes, **ends)
        parts = {"buffers": [schema.BufferT()], "operatorCodes": self.codes, "subgraphs": [graph]}
        builder = flatbuffers.Builder()
        builder.Finish(table(schema.ModelT, version=3, **parts).Pack(builder), b"TFL3")
        delegate = tfkit.delegate(**{"tensorflow_fallback": False} | options)
        content = bytes(builder.Output())
        run = FlatRunner(
            lambda: make_interpreter(delegate, default_delegate=False, model_content=content)
        )
        return lambda: run([*self.fed.values()])

    def check(self, **options):
        run = self.runner(**options)
        if self.refusal:
            last = self.codes[-1].customCode.removeprefix("Flex")
            with pytest.raises(ValueError, match=f"^{last}: "):
                run()
            return
        for _ in range(2):
            for actual, expected in zip(run(), self.results.values(), strict=True):
                assert_same(actual, expected)


def value_list(values):
    return [] if values is None else values


def encode_node_of(spec, attrs):
    """Attrs that are left out come from their defaults, and from the node's tensors."""
    given = [attr for attr in spec.attrs if attr.name in attrs]
    part = tfkit.OpSpec.parse(spec.name, attrs=[f"{attr.name}: {attr.type}" for attr in given])
    return encode_node(part, {a.name: check_attr(a, attrs[a.name]) for a in part.attrs})
