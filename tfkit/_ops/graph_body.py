"""What TensorFlow can do with a decomposition: trace it, run it and differentiate it."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypeAlias

import tensorflow as tf

from tfkit._arrays.casting import Array
from tfkit._core.kernels import returned
from tfkit._core.kernels.bridge import KernelContext
from tfkit._errors import KernelError
from tfkit._runtimes.tensorflow.adapter import to_array
from tfkit._spec import nodes
from tfkit._spec.attr_values import check_attr
from tfkit._spec.op_spec import OpSpec

# From a node's flat inputs and its attrs to its flat outputs.
Expansion: TypeAlias = Callable[[Sequence[Any], Mapping[str, Any]], list[Any]]


def flat_outputs(spec: OpSpec | None, attrs: Mapping[str, Any], result: Any) -> list[Any]:
    """A decomposition's result as tensors, which must have the dtypes that the op declares."""
    if spec is None:
        return [tf.convert_to_tensor(value) for value in tf.nest.flatten(result)]
    lengths = [len(nodes.arg_dtypes(arg, attrs)) for arg in spec.outputs]
    names = [arg.name for arg, n in zip(spec.outputs, lengths, strict=True) for _ in range(n)]
    values, outputs = returned.flatten(result, spec.outputs, lengths), []
    wanted = nodes.flat_dtypes(spec.outputs, attrs)
    for name, value, dtype in zip(names, values, wanted, strict=True):
        where = f"output '{name}' of the decomposition of {spec.name}"
        if value is None:
            raise KernelError(f"{where} is None; is a return missing?")
        outputs.append(tensor := tf.convert_to_tensor(value, dtype_hint=dtype._enum))
        if dtype != tensor.dtype:
            raise KernelError(
                f"{where} is {tensor.dtype.name}, but the op declares {dtype}; use tf.cast"
            )
    return outputs


def run_eagerly(spec: OpSpec, expand: Expansion, ctx: KernelContext) -> Callable[..., Any]:
    """A Python kernel's function for one node, which has TensorFlow run the decomposition."""
    attrs = {attr.name: check_attr(attr, ctx._attr(attr.name)) for attr in spec.attrs}
    dtypes = nodes.flat_dtypes(spec.inputs, attrs)

    def run(*arguments: Array | list[Array]) -> Any:
        arrays = zip(tf.nest.flatten(arguments), dtypes, strict=True)
        with tf.init_scope():  # the caller may be tracing
            outputs = expand([tf.constant(a, dtype._enum) for a, dtype in arrays], attrs)
        grouped = nodes.group(spec.outputs, attrs, map(to_array, outputs))
        return grouped[0] if len(grouped) == 1 else grouped

    return run


def node_attrs(spec: OpSpec, node: Any) -> dict[str, Any]:
    """The attrs of a graph's node, or of the record that a gradient tape keeps of an eager one."""

    def read(kind: str, value: Any) -> Any:
        if isinstance(value, list | tuple):
            return [read(kind, item) for item in value]
        convert = {"type": tf.as_dtype, "shape": tf.TensorShape}.get(kind)
        return convert(value) if convert else value

    return {a.name: check_attr(a, read(a.kind, node.get_attr(a.name))) for a in spec.attrs}


def gradient(spec: OpSpec, expand: Expansion, node: Any, *upstream: Any) -> list[Any]:
    """Runs the decomposition again under a tape. An outer tape sees that, and so can go further."""
    # A tensor that is passed twice must get each of its two gradients once.
    inputs = [tf.identity(tensor) for tensor in node.inputs]
    watched = [tensor for tensor in inputs if _is_inexact(tensor)]
    with tf.GradientTape(watch_accessed_variables=False) as tape:
        tape.watch(watched)
        outputs = expand(inputs, node_attrs(spec, node))
    pairs = [
        (y, tf.convert_to_tensor(dy))
        for y, dy in zip(outputs, upstream, strict=True)
        if dy is not None and _is_inexact(y)
    ]
    if not pairs or not watched:
        return [None] * len(inputs)
    ys, dys = map(list, zip(*pairs, strict=True))
    found = iter(tape.gradient(ys, watched, dys, tf.UnconnectedGradients.ZERO))
    return [next(found) if _is_inexact(tensor) else None for tensor in inputs]


def _is_inexact(tensor: Any) -> bool:
    return bool(tensor.dtype.is_floating or tensor.dtype.is_complex)
