"""Calls an op in TensorFlow, eagerly or in a graph."""

from __future__ import annotations

import itertools
import re
import threading
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NoReturn

import numpy as np
import tensorflow as tf
from tensorflow.python import pywrap_tfe
from tensorflow.python.eager import context, core, execute
from tensorflow.python.framework import constant_op, op_def_library, ops

from tfkit._arrays.casting import Array
from tfkit._arrays.dtypes import BY_ENUM, DType
from tfkit._core.kernels import failures, interrupts
from tfkit._errors import UnsupportedError
from tfkit._runtimes.interface import Runner, Target
from tfkit._runtimes.tensorflow import xla
from tfkit._runtimes.tensorflow.node_function import NodeFunction
from tfkit._runtimes.tensorflow.op_registry import register
from tfkit._spec import nodes
from tfkit._spec.attr_values import encode_attr, encode_node
from tfkit._spec.op_spec import AttrSpec, OpSpec
from tfkit._spec.stored_attrs import FuncValue

EagerTensor = ops.EagerTensor
FlatCall = Callable[[Sequence[Any]], list[Any]]
_FAILURES = (core._NotOkStatusException, tf.errors.OpError, RuntimeError)  # see _as_error
_KEPT_FUNCTIONS = 64
# TensorFlow puts the function's name before a kernel's message, and the node's and op's after it.
_DECORATIONS = re.compile(
    r"\A.*?\{\{function_node [^}]*\}\} |\n\t \[\[.*\Z| \[Op:[^\]]*\][^\]]*\Z", re.DOTALL
)

_functions: dict[tuple[str, bytes], NodeFunction] = {}  # the least recently used comes first
_functions_lock = threading.RLock()


def as_operand(value: Any) -> Any:
    """Variables, and lists with tensors in them, as tensors; any other value as it is."""
    if isinstance(value, tf.Tensor | np.ndarray | tf.RaggedTensor | tf.SparseTensor):
        return value
    items = tf.nest.flatten(value) if isinstance(value, list | tuple) else [value]
    plain = set(map(type, items)) <= {int, float, bool, bytes, str}
    if not plain and any(tf.is_tensor(item) or hasattr(item, "__tf_tensor__") for item in items):
        return tf.convert_to_tensor(value)
    return value


def is_tensor(value: Any) -> bool:
    return isinstance(value, tf.Tensor)


def call(target: Target, inputs: Sequence[Any], attrs: Mapping[str, Any], name: str | None) -> Any:
    """Flat outputs from flat inputs, which are tensors or arrays of the right dtypes."""
    dtypes = nodes.flat_dtypes(target.spec.inputs, attrs)
    tensors = [
        value if is_tensor(value) else tf.constant(value, dtype._enum)
        for value, dtype in zip(inputs, dtypes, strict=True)
    ]
    if target.expand:
        return target.expand(tensors, attrs)
    op_name = register(target)
    if not tf.executing_eagerly():
        return _add_node(target, tensors, attrs, name)
    outputs = eager_node(target.spec, op_name, attrs)(tensors)
    for callback in context.context().op_callbacks:  # tf.debugging's
        callback(op_name, tuple(tensors), _flat_attrs(target.spec, attrs), outputs, name)
    if execute.must_record_gradient():
        execute.record_gradient(op_name, tensors, _flat_attrs(target.spec, attrs), outputs)
    return outputs


def eager_node(
    spec: OpSpec, op_name: str, attrs: Mapping[str, Any], *, own_kernel: bool = False
) -> FlatCall:
    """A lean eager call with fixed attrs, which no gradient tape sees.

    Nodes with the same attrs share one kernel, and so its state, unless `own_kernel`.
    """
    function = None
    if own_kernel:
        function = NodeFunction(spec, op_name, attrs)
    elif any(attr.kind == "tensor" for attr in spec.attrs):
        function = _shared_function(spec, op_name, encode_node(spec, attrs), attrs)
    state = context.context()
    state.ensure_initialized()
    handle, device, execute_op = state._handle, state.device_name, pywrap_tfe.TFE_Py_Execute
    flat = () if function else _flat_attrs(spec, attrs)
    count = len(nodes.flat_dtypes(spec.outputs, attrs))

    def run(tensors: Sequence[Any]) -> list[Any]:
        name = op_name if function is None else function.name
        try:
            return execute_op(handle, device, name, tensors, flat, count)  # type: ignore[no-any-return]
        except _FAILURES as failure:
            error = _as_error(failure)
        _raise_with_cause(error)

    return run


def _shared_function(
    spec: OpSpec, op_name: str, node_def: bytes, attrs: Mapping[str, Any]
) -> NodeFunction:
    with _functions_lock:
        function = _functions.pop((op_name, node_def), None) or NodeFunction(spec, op_name, attrs)
        _functions[op_name, node_def] = function
        if len(_functions) > _KEPT_FUNCTIONS:
            del _functions[next(iter(_functions))]
    return function


def fast_call(target: Target, attrs: Mapping[str, Any]) -> Callable[..., Any]:
    """A call on eager tensors with the attrs that they don't decide; NotImplemented otherwise."""
    op_name, flat = register(target), _flat_attrs(target.spec, attrs)
    run, get_context = pywrap_tfe.TFE_Py_FastPathExecute, context.context_safe

    def call_fast(tensors: Sequence[Any]) -> Any:
        state = get_context()
        for tensor in tensors:
            if type(tensor) is not EagerTensor:
                return NotImplemented
        if state is None or not state._thread_local_data.is_eager:
            return NotImplemented
        try:
            return run(state, op_name, None, *tensors, *flat)
        except core._FallbackException:
            return NotImplemented
        except _FAILURES as failure:
            error = _as_error(failure)
        if _kernel_message(target, error) is None:
            return NotImplemented  # no kernel ran; the checked way says what is wrong
        _raise_with_cause(error)

    return call_fast


def _kernel_message(target: Target, error: Any) -> str | None:
    """What tfkit's host reported, or None for an error that is TensorFlow's own."""
    message = _DECORATIONS.sub("", error.message)
    return message if target.slot and message.startswith(f"{target.spec.name}: ") else None


def _as_error(failure: Any) -> Any:
    """An OpError, which some versions of TensorFlow raise themselves and others leave to Python."""
    if interrupts.hides_interrupt(failure):
        raise KeyboardInterrupt from None
    if isinstance(failure, RuntimeError):
        raise failure
    if isinstance(failure, tf.errors.OpError):
        return failure.with_traceback(None)
    return core._status_to_exception(failure)


def _raise_with_cause(error: Any) -> NoReturn:
    cause = failures.original(error.message)
    if cause is not None and not isinstance(cause, Exception):
        raise cause  # Ctrl-C
    raise error from cause


def _flat_attrs(spec: OpSpec, attrs: Mapping[str, Any]) -> tuple[Any, ...]:
    pairs = ((a.name, _attr(a, attrs[a.name])) for a in spec.attrs if a.name in attrs)
    return tuple(itertools.chain(*pairs))


def _attr(attr: AttrSpec, value: Any) -> Any:
    """A value in the form that both eager execution and graph building take."""

    def convert(item: Any) -> Any:
        if isinstance(item, DType):
            return tf.as_dtype(item._enum)
        if isinstance(item, FuncValue):
            return tf.compat.v1.NameAttrList.FromString(item.encoded)
        return tf.TensorShape(item) if attr.kind == "shape" else item

    if attr.kind == "tensor":
        proto = tf.compat.v1.AttrValue.FromString(encode_attr(attr, value))
        return list(proto.list.tensor) if attr.is_list else proto.tensor
    return [convert(item) for item in value] if attr.is_list else convert(value)


def _add_node(
    target: Target, tensors: list[Any], attrs: Mapping[str, Any], name: str | None
) -> Any:
    if target.slot is not None and xla.is_compiling(tensors):
        with tf.Graph().as_default():
            node = _plain_node(target, xla.stand_ins(tensors), attrs, name)
        inputs = [*map(tf.identity, tensors)]  # a captured tensor becomes one of this graph's
        outputs = xla.add_call(target, node, inputs, attrs)
    else:
        node = _plain_node(target, tensors, attrs, name)
        inputs, outputs = node.inputs, node.outputs
        if target.slot is not None:
            _record_shapes(node)
    target.was_traced |= target.slot is not None
    if execute.must_record_gradient():
        flat_attrs = _flat_attrs(target.spec, attrs)
        execute.record_gradient(target.tensorflow_name, inputs, flat_attrs, outputs)
    return outputs


def _plain_node(
    target: Target, tensors: list[Any], attrs: Mapping[str, Any], name: str | None
) -> Any:
    spec, op_name = target.spec, target.tensorflow_name
    values = nodes.group(spec.inputs, attrs, tensors)
    arguments = {arg.name: value for arg, value in zip(spec.inputs, values, strict=True)}
    inferred = nodes.inferred_attrs(spec)
    arguments |= {a.name: _attr(a, attrs[a.name]) for a in spec.attrs if a.name not in inferred}
    arguments = {f"{key}_" if key == "name" else key: value for key, value in arguments.items()}
    return op_def_library._apply_op_helper(op_name, name or spec.name, **arguments)[2]


def _record_shapes(node: Any) -> None:
    """The graph relies on these from now on, so the host checks them if the rule changes."""
    if any(output.shape.rank is not None for output in node.outputs):
        attr_value = tf.compat.v1.AttrValue
        shapes = attr_value.ListValue(shape=[output.shape.as_proto() for output in node.outputs])
        node._set_attr("_tfkit_shapes", attr_value(list=shapes))


def to_array(tensor: Any) -> Array:
    """A tensor's value as an array of its own, a scalar's too."""
    dtype = BY_ENUM[tensor._datatype_enum()]
    if dtype._kind == "h":
        raise UnsupportedError(
            f"a {dtype} tensor has no NumPy value; call the op itself, without .on()"
        )
    return np.asarray(tensor.numpy(), object if dtype._kind == "S" else None)


def _eager_copy(array: Array, dtype: Any) -> Any:
    return constant_op.convert_to_eager_tensor(array, context.context(), dtype)


def prepare(target: Target, attrs: Mapping[str, Any]) -> Runner:
    node = eager_node(target.spec, register(target), attrs)
    dtypes = [tf.as_dtype(dtype._enum) for dtype in nodes.flat_dtypes(target.spec.inputs, attrs)]

    def run(arrays: Sequence[Array]) -> list[Array]:
        try:
            return [*map(to_array, node([*map(_eager_copy, arrays, dtypes)]))]
        except tf.errors.OpError as failed:
            if (message := _kernel_message(target, failed)) is None:
                raise
            error = failed.__cause__ or failures.to_exception(failed.error_code, message)
        raise error

    return run
