"""Runs an op under `jit_compile=True`.

TensorFlow's C API can't give an op an XLA kernel. So while a function is traced for XLA, a node
becomes an XlaCallModule whose module is one custom call, which xla_host.h answers.
"""

from __future__ import annotations

import functools
import os
import weakref
from collections.abc import Mapping, Sequence
from contextvars import ContextVar
from typing import Any

import tensorflow as tf
from tensorflow.compiler.tf2xla.ops import gen_xla_ops
from tensorflow.python.eager import record
from tensorflow.python.framework import ops
from tensorflow.python.ops import control_flow_util
from tensorflow.python.saved_model import save_context

from tfkit._core.kernels.host import xla_handler
from tfkit._errors import UnsupportedError
from tfkit._runtimes.interface import Target
from tfkit._runtimes.tensorflow import xla_module
from tfkit._runtimes.tensorflow.xla_shapes import output_sizes
from tfkit._spec import nodes
from tfkit._spec.op_spec import ArgSpec, OpSpec
from tfkit._spec.shape_rule import ShapeRule

# On an XlaCallModule: the NodeDef that it stands for, then each output as a function names it.
_NODE_ATTR = "_tfkit_node"
_MODULE_VERSION = 9

_in_gradient: ContextVar[bool] = ContextVar("in_gradient", default=False)
_compiled_graphs: weakref.WeakSet[Any] = weakref.WeakSet()


def is_compiling(inputs: Sequence[Any]) -> bool:
    """Whether XLA will compile the graph that is being traced."""
    if save_context.in_save_context():  # a file gets the op's own node, which converters know
        return False
    if control_flow_util.GraphOrParentsInXlaContext(ops.get_default_graph()):
        return True
    # A compiled function's gradient is compiled too, but traced later, on its tensors.
    return _in_gradient.get() or any(
        tf.is_symbolic_tensor(tensor) and tensor.graph in _compiled_graphs for tensor in inputs
    )


def works(spec: OpSpec, rule: ShapeRule | None, attrs: Mapping[str, Any]) -> bool:
    """Whether the op compiles for XLA with these attrs, whatever inputs it is given."""
    fixes_outputs = rule is not None and all(None not in group.items for group in rule.outputs)
    for arg in (*spec.inputs, *spec.outputs):
        name = arg.type_attr or arg.type_list_attr
        attr = spec._attr(name) if name else None
        chosen = attrs.get(name, attr.allowed if attr else arg.dtype)
        dtypes = [chosen] if isinstance(chosen, str) else chosen
        if dtypes is not None and not xla_module.ELEMENT_TYPES.keys() >= set(map(str, dtypes)):
            return False
    return fixes_outputs and xla_handler() is not None and not tf.config.get_visible_devices("GPU")


def _refusal(spec: OpSpec, reason: str) -> UnsupportedError:
    return UnsupportedError(
        f"{spec.name} can't run under jit_compile=True: {reason}. Call it outside the compiled "
        "function, or turn jit_compile off"
    )


def stand_ins(tensors: Sequence[Any]) -> list[Any]:
    """Tensors of the same kinds in the default graph, with the values of small constants."""
    return [
        tf.compat.v1.placeholder(tensor.dtype, tensor.shape)
        if value is None
        else tf.constant(value)
        for tensor in tensors
        for value in [tf.get_static_value(tensor) if tensor.dtype.is_integer else None]
    ]


def add_call(target: Target, node: Any, inputs: Sequence[Any], attrs: Mapping[str, Any]) -> Any:
    """The outputs of a call that does what `node`, which is in a scratch graph, would."""
    spec, handler = target.spec, xla_handler()
    if handler is None:
        raise _refusal(spec, f"TensorFlow {tf.__version__} lacks XLA's C interface; upgrade it")
    for tensor in (*node.inputs, *node.outputs):
        if tensor.dtype.name not in xla_module.ELEMENT_TYPES:
            raise _refusal(spec, f"XLA has no {tensor.dtype.name} tensors")
    if any(tensor.shape.rank is None for tensor in inputs):
        raise _refusal(spec, "the rank of an input is unknown; set it with tf.ensure_shape")
    shapes = _output_shapes(target, node, inputs, attrs)

    node_def = tf.compat.v1.NodeDef(op=node.type, attr=node.node_def.attr)
    if spec.is_stateful:  # the host gives calls with equal NodeDefs one node, and so one state
        node_def.name = os.urandom(8).hex()
    serialized = node_def.SerializeToString(deterministic=True)
    static = [[size if isinstance(size, int) else None for size in shape] for shape in shapes]
    # Where sizes are known only to XLA, it reads each output's from an empty tensor.
    is_dynamic = any(None in shape for shape in (*static, *(x.shape.as_list() for x in inputs)))
    rulers = [tf.zeros([0, *shape], tf.bool) for shape in shapes] if is_dynamic else []
    results = [tf.TensorSpec(shape, y.dtype) for shape, y in zip(static, node.outputs, strict=True)]

    _compiled_graphs.add(ops.get_default_graph())
    with record.stop_recording():
        outputs = gen_xla_ops.xla_call_module(
            [*inputs, *rulers],
            version=_MODULE_VERSION,
            module=xla_module.module_text(handler, serialized, inputs, rulers, results),
            Tout=[result.dtype for result in results],
            Sout=[result.shape for result in results],
            platforms=["CPU"],
            name=node.name,
        )
    call = outputs[0].op if results else outputs
    names = [f"{arg.name}:{k}" for arg in spec.outputs for k in range(_length(arg, attrs))]
    label = tf.compat.v1.AttrValue.ListValue(s=[serialized, *map(str.encode, names)])
    call._set_attr(_NODE_ATTR, tf.compat.v1.AttrValue(list=label))
    call._gradient_function = functools.partial(_gradient, node)
    return call.outputs


def _length(arg: ArgSpec, attrs: Mapping[str, Any]) -> int:
    return len(nodes.arg_dtypes(arg, attrs))


def _output_shapes(
    target: Target, node: Any, inputs: Sequence[Any], attrs: Mapping[str, Any]
) -> list[list[Any]]:
    spec = target.spec
    shapes = [y.shape.as_list() if y.shape.is_fully_defined() else None for y in node.outputs]
    if None in shapes and target.rule is not None:
        lengths = [_length(arg, attrs) for arg in spec.outputs]
        by_rule = output_sizes(target.rule, attrs, nodes.group(spec.inputs, attrs, inputs), lengths)
        shapes = [ruled if s is None else s for s, ruled in zip(shapes, by_rule, strict=True)]
    names = [arg.name for arg in spec.outputs for _ in range(_length(arg, attrs))]
    for name, shape in zip(names, shapes, strict=True):
        if shape is None:
            problem = "its shape rule leaves that open" if target.rule else "it has no shape rule"
            raise _refusal(spec, f"XLA must know the shape of output '{name}', and {problem}")
    return [shape for shape in shapes if shape is not None]


class _CallAsNode:
    """An XlaCallModule, as the gradient function of the op that it stands for expects it."""

    def __init__(self, call: Any, node: Any) -> None:
        self._node = node
        self.inputs, self.outputs = call.inputs[: len(node.inputs)], call.outputs
        self.name, self.graph = call.name, call.graph

    def __getattr__(self, name: str) -> Any:
        return getattr(self._node, name)


def _gradient(node: Any, call: Any, *upstream: Any) -> list[Any]:
    token = _in_gradient.set(True)
    try:
        gradients = ops.get_gradient_function(node)(_CallAsNode(call, node), *upstream)
    finally:
        _in_gradient.reset(token)
    gradients = list(gradients) if isinstance(gradients, list | tuple) else [gradients]
    return gradients + [None] * (len(call.inputs) - len(node.inputs))


def restore_nodes(graph_def: Any) -> bool:
    """Make each call in a GraphDef the node that it stands for, so that any runtime can run it.

    If there was one, no function there asks for XLA any more, and the result is True.
    """
    functions = graph_def.library.function
    if sum(map(_restore_in, functions)) == 0:
        return False
    for holder in (*graph_def.node, *functions, *(n for f in functions for n in f.node_def)):
        holder.attr.pop("_XlaMustCompile", None)
    return True


def _restore_in(function: Any) -> bool:
    calls = [node for node in function.node_def if _NODE_ATTR in node.attr]
    renamed = {}
    for call in calls:
        serialized, *outputs = call.attr[_NODE_ATTR].list.s
        for k, output in enumerate(outputs):
            renamed[f"{call.name}:output:{k}"] = f"{call.name}:{output.decode()}"
        count = len(call.attr["Tin"].list.type)
        rulers = len(outputs) * xla_module.has_rulers(call.attr["module"].s)
        del call.input[count - rulers : count]
        node = tf.compat.v1.NodeDef.FromString(serialized)
        call.CopyFrom(type(node)(name=call.name, op=node.op, input=call.input, attr=node.attr))
    for node in function.node_def:
        node.input[:] = [renamed.get(name, name) for name in node.input]
    function.ret.update({key: renamed.get(name, name) for key, name in function.ret.items()})
    return bool(calls)
