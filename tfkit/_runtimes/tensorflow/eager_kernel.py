"""Runs a LiteRT node with TensorFlow's own eager kernel."""

from __future__ import annotations

import contextlib
import functools
import operator
import os
from collections.abc import Callable
from typing import Any, Protocol

import numpy as np
import tensorflow as tf
from tensorflow.python.eager import context

from tfkit._arrays import dtypes
from tfkit._core.kernels.bridge import KernelContext, PythonKernel
from tfkit._runtimes.tensorflow.adapter import eager_node
from tfkit._runtimes.tensorflow.tensors import array_copier, array_sharer
from tfkit._spec import nodes
from tfkit._spec.op_spec import OpSpec


class Resources(Protocol):
    """The tables and variables of one interpreter, which no other may see."""

    container: str
    on_release: dict[str, Callable[[], None]]


def tensorflow_kernel(spec: OpSpec, resources: Resources) -> PythonKernel:
    return PythonKernel(spec, functools.partial(_start, spec, resources))


def _destroy(handle: Any) -> None:
    with contextlib.suppress(Exception), context.eager_mode():  # at exit, TensorFlow may be gone
        tf.raw_ops.DestroyResourceOp(resource=handle, ignore_lookup_error=True)


def _start(spec: OpSpec, resources: Resources, ctx: KernelContext) -> Callable[..., Any]:
    attrs = {attr.name: ctx._attr(attr.name) for attr in spec.attrs}
    if makes_resource := "container" in attrs and "shared_name" in attrs:
        attrs["container"] = resources.container.encode()
        # Eager nodes have no names, so those with no shared name would all share one resource.
        attrs["shared_name"] = attrs["shared_name"] or os.urandom(8).hex().encode()
    input_dtypes = nodes.flat_dtypes(spec.inputs, attrs)
    output_dtypes = nodes.flat_dtypes(spec.outputs, attrs)
    # State that no handle leads to, such as a random stream, is in the kernel itself.
    has_state = spec.is_stateful and dtypes.RESOURCE not in input_dtypes
    run = eager_node(spec, spec.name, attrs, own_kernel=has_state or makes_resource)
    to_tensors = [_to_tensor(dtype) for dtype in input_dtypes]
    from_tensors = [_from_tensor(dtype) for dtype in output_dtypes]
    has_lists = any(arg.is_list for arg in (*spec.inputs, *spec.outputs))
    makes_resource &= output_dtypes == (dtypes.RESOURCE,)

    if (
        len(output_dtypes) == 1 and not has_lists and not makes_resource
    ):  # the usual case, made lean
        (result,) = from_tensors
        return lambda *inputs: result(run([*map(operator.call, to_tensors, inputs)])[0])

    def invoke(*inputs: Any) -> Any:
        tensors = run([*map(operator.call, to_tensors, _flat(inputs) if has_lists else inputs)])
        if makes_resource:
            resources.on_release[repr(attrs["shared_name"])] = functools.partial(_destroy, *tensors)
        outputs = [*map(operator.call, from_tensors, tensors)]
        if has_lists:
            outputs = nodes.group(spec.outputs, attrs, outputs)
        return outputs[0] if len(outputs) == 1 else outputs

    return invoke


def _flat(inputs: tuple[Any, ...]) -> list[Any]:
    return [item for value in inputs for item in (value if type(value) is list else [value])]


def _to_tensor(dtype: dtypes.DType) -> Callable[[Any], Any]:
    if dtype._kind == "h":
        return lambda handle: handle
    return array_copier(dtype) if dtype._kind == "q" else array_sharer()


def _from_tensor(dtype: dtypes.DType) -> Callable[[Any], Any]:
    if dtype._kind == "h":
        return lambda handle: handle
    if dtype is dtypes.STRING:
        return lambda tensor: np.asarray(tensor._numpy(), object)
    return operator.methodcaller("_numpy_internal")  # an array over the tensor's own memory
