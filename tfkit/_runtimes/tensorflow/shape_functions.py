"""Runs TensorFlow's own shape function for one node, on stand-ins for its inputs."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple, TypeAlias

import tensorflow as tf
from tensorflow.core.framework import node_def_pb2
from tensorflow.python.client import pywrap_tf_session
from tensorflow.python.framework import cpp_shape_inference_pb2, ops

from tfkit._errors import InferenceError

Sizes: TypeAlias = tuple[int | None, ...] | None
Held: TypeAlias = tuple[int, Sizes, bytes]  # handle data: a dtype, a shape and a full type

_HandleData = cpp_shape_inference_pb2.CppShapeInferenceResult.HandleData
_NODES_PER_GRAPH = 10_000  # a graph only grows, so it is replaced now and then


class StandIn(NamedTuple):
    dtype: int
    shape: Sizes
    value: tuple[Any, ...] | None  # flat; None for an unknown element
    held: tuple[Held, ...]
    is_ref: bool


class ShapeFunctions:
    """No kernel runs: nodes are only added to a scratch graph."""

    def __init__(self) -> None:
        self._start()

    def _start(self) -> None:
        self._graph = tf.Graph()
        self._count = 0
        self._tensors: dict[tuple[int, StandIn], Any] = {}

    def run(
        self, node: bytes, inputs: Sequence[StandIn]
    ) -> list[tuple[Sizes, tuple[Held, ...]]] | None:
        """Each output's shape and handle data; None if this TensorFlow lacks the op.

        An InferenceError carries the shape function's complaint.
        """
        if self._count > _NODES_PER_GRAPH:
            self._start()
        node_def = node_def_pb2.NodeDef.FromString(node)
        try:
            self._graph.op_def_for_type(node_def.op)
        except (tf.errors.NotFoundError, RuntimeError):
            return None
        try:
            outputs = self._add(node_def, [self._stand_in(*pair) for pair in enumerate(inputs)])
        except (tf.errors.NotFoundError, tf.errors.UnimplementedError):
            return None  # removed from new graphs, or in need of a function library
        except (ValueError, tf.errors.OpError) as error:
            message = getattr(error, "message", str(error))
            raise InferenceError(message.partition(" for '{{node")[0].partition("\n")[0]) from None
        return [(_sizes(tensor.shape), self._held(tensor)) for tensor in outputs]

    def _add(self, node_def: Any, inputs: Sequence[Any] = ()) -> Any:
        self._count += 1
        node_def.name = f"n{self._count}"
        c_op = ops._create_c_op(self._graph, node_def, inputs, [], extract_traceback=False)
        return ops.Operation._from_c_op(c_op, self._graph).outputs

    def _stand_in(self, position: int, wanted: StandIn) -> Any:
        # TensorFlow takes the unknown sizes of one tensor to be equal, so inputs share none.
        key = position, wanted
        if key not in self._tensors:
            self._tensors[key] = self._make(wanted)
        return self._tensors[key]

    def _make(self, wanted: StandIn) -> Any:
        dtype, shape, value, held, is_ref = wanted
        if value is not None and not is_ref and None not in value:
            node = node_def_pb2.NodeDef(op="Const")
            node.attr["dtype"].type = dtype
            node.attr["value"].tensor.CopyFrom(tf.make_tensor_proto(list(value), dtype, shape))
            return self._add(node)[0]
        if value is not None and not is_ref and shape == (len(value),):
            node = node_def_pb2.NodeDef(op="Pack")  # TensorFlow reads a partial shape from this
            node.attr["T"].type, node.attr["N"].i = dtype, len(value)
            parts = (StandIn(dtype, (), (element,), (), False) for element in value)
            return self._add(node, [self._stand_in(-1 - i, part) for i, part in enumerate(parts)])[
                0
            ]
        node = node_def_pb2.NodeDef(op="VariableV2" if is_ref else "Placeholder")
        node.attr["dtype"].type = dtype
        node.attr["shape"].shape.CopyFrom(tf.TensorShape(shape).as_proto())
        tensor = self._add(node)[0]
        if held:
            data = _HandleData(is_set=True)
            for inner_dtype, inner_shape, full_type in held:
                proto = tf.TensorShape(inner_shape).as_proto()
                entry = data.shape_and_type.add(dtype=inner_dtype, shape=proto)
                entry.type.ParseFromString(full_type)
            with self._graph._c_graph.get() as graph:
                output, serialized = tensor._as_tf_output(), data.SerializeToString()
                pywrap_tf_session.SetHandleShapeAndType(graph, output, serialized)
        return tensor

    def _held(self, tensor: Any) -> tuple[Held, ...]:
        if tensor.dtype not in (tf.resource, tf.variant):
            return ()
        with self._graph._c_graph.get() as graph:
            data = pywrap_tf_session.GetHandleShapeAndType(graph, tensor._as_tf_output())
        return tuple(
            (entry.dtype, _sizes(tf.TensorShape(entry.shape)), entry.type.SerializeToString())
            for entry in _HandleData.FromString(data).shape_and_type
        )


def _sizes(shape: Any) -> Sizes:
    return None if shape.rank is None else tuple(shape.as_list())
