"""TensorFlow's dtypes, shapes, specs and tensors as aggregation's, and back."""

from __future__ import annotations

import operator
from typing import Any

import numpy as np

from tfkit._arrays import dtypes
from tfkit._arrays.dtypes import FLOAT32, FLOAT64, INT32, INT64, STRING, DType
from tfkit._arrays.tensor_spec import MAX_RANK, TensorSpec, as_tensor_spec, format_shape
from tfkit._core.views.view import TensorView, view_copy
from tfkit._errors import ArgumentError
from tfkit._runtimes.tensorflow.tensors import is_tensorflow, view_or_copy

UINT64 = dtypes.BY_NAME["uint64"]
DTYPES = frozenset([FLOAT32, FLOAT64, INT32, INT64, STRING, UINT64])
_CHOICES = "float32 (float), float64 (double), int32, int64 or string"


def convert_dtype(dtype: Any) -> DType:
    """The aggregation dtype for a TensorFlow dtype.

    Parameters
    ----------
    dtype
        A `tf.DType`, its `DataType` number, a NumPy dtype or a name.

    Returns
    -------
    DType
        float32, float64, int32, int64 or string. Any other dtype is refused by name.
    """
    found = aggregation_dtype(dtype)
    if found is UINT64:
        raise ArgumentError("uint64 exists only on the aggregation side; cast the tensor to int64")
    return found


def convert_shape(shape: Any) -> tuple[int, ...]:
    """The sizes of a fully defined `tf.TensorShape`, `TensorShapeProto` or sequence."""
    return known_sizes(_sizes(shape))


def convert_tensor_spec(spec: Any) -> TensorSpec:
    """The aggregation spec for a `tf.TensorSpec`, a `TensorSpecProto` or text like "int32[?]".

    A size may be unknown (-1 or None; None in the result). The rank must be known.
    """
    result = aggregation_spec(spec)
    convert_dtype(result.dtype)
    return result


def convert_tensor(tensor: Any, *, name: str | None = None) -> TensorView:
    """The aggregation tensor for a TensorFlow tensor: a read-only view that owns its source.

    Parameters
    ----------
    tensor
        An eager tensor or a variable, whose numbers and characters are shared. An array is shared
        too if it is dense and aligned; Python values and TensorFlow's `TensorProto` are copied.
    name
        The name that `encode_tensor` writes. By default a view keeps its own.
    """
    if name is not None and not isinstance(name, str):
        raise ArgumentError(f"a tensor's name must be a str, not {name!r}")
    if hasattr(tensor, "tensor_content"):
        tensor = _parse_tensorflow_proto(tensor)
    result = aggregation_view(tensor)
    if result.dtype is UINT64 and is_tensorflow(tensor):
        convert_dtype(UINT64)
    return result._frozen(result.name if name is None else name)


def to_tensorflow_dtype(dtype: Any) -> Any:
    """The `tf.DType` for an aggregation dtype, uint64 included."""
    import tensorflow as tf

    return tf.as_dtype(aggregation_dtype(dtype)._enum)


def to_tensorflow_shape(shape: Any) -> Any:
    """The `tf.TensorShape` for an aggregation shape, in which -1 or None is an unknown size."""
    import tensorflow as tf

    return tf.TensorShape(_sizes(shape))


def to_tensorflow_spec(spec: Any) -> Any:
    """The `tf.TensorSpec` for an aggregation spec. For a tensor, use `tfkit.to_tensorflow`."""
    import tensorflow as tf

    found = aggregation_spec(spec)
    return tf.TensorSpec(found.shape, to_tensorflow_dtype(found.dtype), found.name or None)


def aggregation_dtype(dtype: Any) -> DType:
    if isinstance(dtype, int | np.integer) and not isinstance(dtype, bool):
        if int(dtype) not in dtypes.BY_ENUM:
            name = f"DataType {dtype}" if dtype else "DT_INVALID"
            raise ArgumentError(f"{name} is not an aggregation dtype; use {_CHOICES}")
        dtype = dtypes.BY_ENUM[int(dtype)]
    found = dtypes.as_dtype(dtype)
    if found not in DTYPES:
        name = found if found == found._spec_name else f"{found} ({found._spec_name})"
        raise ArgumentError(f"{name} is not an aggregation dtype; use {_CHOICES}")
    return found


def aggregation_spec(spec: Any) -> TensorSpec:
    if hasattr(spec, "value_type") and not hasattr(spec, "name"):
        raise ArgumentError(f"a {type(spec).__name__} is not the spec of one dense tensor")
    if not hasattr(spec, "DESCRIPTOR") or not hasattr(spec, "shape"):
        spec = as_tensor_spec(spec)
    try:
        return TensorSpec(spec.name, aggregation_dtype(spec.dtype), _sizes(spec.shape))
    except ArgumentError as error:
        raise ArgumentError(f"spec {spec.name!r}: {error}" if spec.name else str(error)) from None


def aggregation_view(value: Any) -> TensorView:
    """A view with an aggregation dtype, whose numbers are aligned."""
    result = view_or_copy(value)
    dtype = result.dtype
    if dtype not in DTYPES:
        aggregation_dtype(dtype)
    if dtype is STRING or result._is_aligned(dtype._itemsize):
        return result
    return view_copy(result.__array__())._frozen(result.name)


def known_sizes(shape: Any) -> tuple[int, ...]:
    if None in shape:
        raise ArgumentError(f"the shape {format_shape(shape)} must be fully defined")
    return tuple(shape)


def _sizes(shape: Any) -> tuple[int | None, ...]:
    if shape is None or getattr(shape, "unknown_rank", False) or getattr(shape, "rank", 0) is None:
        raise ArgumentError("aggregation can't express an unknown rank; give the shape's sizes")
    if hasattr(shape, "unknown_rank"):
        shape = [dim.size for dim in shape.dim]
    try:
        if isinstance(shape, str | bytes):
            raise TypeError
        sizes = [-1 if _is_unknown(size) else operator.index(size) for size in shape]
    except TypeError:
        raise ArgumentError(f"{shape!r:.100} is not a shape; give a sequence of sizes") from None
    if len(sizes) > MAX_RANK:
        raise ArgumentError(f"rank {len(sizes)} is above the limit of {MAX_RANK}")
    if not all(-1 <= size < 2**63 for size in sizes):
        raise ArgumentError(f"the shape {sizes} has a size below -1 or above int64")
    return tuple(None if size == -1 else size for size in sizes)


def _is_unknown(size: Any) -> bool:
    return size is None or (isinstance(size, str) and size.isidentifier())


def _parse_tensorflow_proto(proto: Any) -> Any:
    import tensorflow as tf

    convert_dtype(proto.dtype)
    convert_shape(proto.tensor_shape)
    try:
        return tf.make_ndarray(proto)
    except (ValueError, MemoryError) as error:
        raise ArgumentError(f"the TensorProto's values don't fill its shape: {error}") from None
