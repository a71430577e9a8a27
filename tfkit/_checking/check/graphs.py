"""An op inside TensorFlow graphs: running it with unknown sizes, and the shapes inferred for it."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import tensorflow as tf

from tfkit._arrays.casting import Array
from tfkit._checking.outcomes import PASSED, Outcome, brief, failure, skipped
from tfkit._checking.samples.space import Sample, flat_names
from tfkit._errors import RefusedError
from tfkit._ops.op import Op
from tfkit._runtimes.interface import Runner
from tfkit._runtimes.tensorflow import adapter as tensorflow_ops
from tfkit._spec import nodes


def traced(op: Op, sample: Sample) -> Runner:
    """A function for the sample's attrs and ranks."""
    dtypes = nodes.flat_dtypes(op.spec.inputs, sample.attrs)
    specs = [
        tf.TensorSpec([None] * array.ndim, dtype._enum)
        for array, dtype in zip(sample.inputs, dtypes, strict=True)
    ]
    function = tf.function(
        lambda *tensors: list(tensorflow_ops.call(op._tensorflow, tensors, sample.attrs, None)),
        autograph=False,
    ).get_concrete_function(*specs)

    def run(arrays: Sequence[Array]) -> list[Array]:
        tensors = [tf.constant(a, spec.dtype) for a, spec in zip(arrays, specs, strict=True)]
        return [tensorflow_ops.to_array(output) for output in function(*tensors)]

    return run


def vet_shapes(op: Op, sample: Sample) -> None:
    """Raises what a graph would. Eager calls skip that, and kernels may crash on a wrong rank."""
    dtypes = nodes.flat_dtypes(op.spec.inputs, sample.attrs)
    with tf.Graph().as_default():
        inputs = [
            tf.compat.v1.placeholder(dtype._enum, array.shape)
            for array, dtype in zip(sample.inputs, dtypes, strict=True)
        ]
        try:
            tensorflow_ops.call(op._tensorflow, inputs, sample.attrs, None)
        except (ValueError, TypeError) as error:
            raise RefusedError(str(error).partition(" for '")[0]) from None


def check_inferred(op: Op, sample: Sample, outputs: Sequence[Array]) -> Outcome:
    """Whether `outputs` fit what TensorFlow infers, however much it knows of the inputs."""
    dtypes = [dtype._enum for dtype in nodes.flat_dtypes(op.spec.inputs, sample.attrs)]
    hold = tf.compat.v1.placeholder
    knowledge: dict[str, Any] = {
        "known sizes": lambda array, dtype: hold(dtype, array.shape),
        "constant inputs": tf.constant,
        "unknown sizes": lambda array, dtype: hold(dtype, [None] * array.ndim),
        "an unknown first size": lambda array, dtype: hold(dtype, open_batch(array)),
        "unknown ranks": lambda array, dtype: hold(dtype, None),
    }
    names = flat_names(op.spec.outputs, sample.attrs)
    with tf.Graph().as_default():
        for known, make in knowledge.items():
            inputs = list(map(make, sample.inputs, dtypes))
            try:
                inferred = tensorflow_ops.call(op._tensorflow, inputs, sample.attrs, None)
            except Exception as error:
                if known == "unknown ranks" or op._is_stock:
                    continue  # it says no, which misleads nobody
                problem = f"shape inference fails with {known}: {brief(error)}"
                return failure("shapes", problem, "raises")
            for name, tensor, real in zip(names, inferred, outputs, strict=False):
                if not tensor.dtype.is_quantized and tensor.dtype != tf.as_dtype(real.dtype):
                    declared, made = tensor.dtype.name, real.dtype
                elif not tensor.shape.is_compatible_with(real.shape):
                    declared, made = f"shape {tensor.shape}".replace("None", "?"), real.shape
                else:
                    continue
                problem = f"with {known}, {name} is declared as {declared}, but produced as {made}"
                return failure("shapes", problem)
    return PASSED if names else skipped("it has no outputs")


def open_batch(array: Array) -> list[int | None]:
    return [None, *array.shape[1:]][: array.ndim]
