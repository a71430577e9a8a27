"""`view` and `to_tensorflow`: finding the memory in whatever a user passes."""

from __future__ import annotations

import functools
import os
import sys
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tfkit._arrays.casting import to_array
from tfkit._arrays.dtypes import FLOAT32, INT64, STRING, DType
from tfkit._core.views.view import (
    SharingError,
    TensorView,
    array_from_dlpack,
    bind_tensorflow,
    make_eager,
    release_returned,
    view_array,
    view_copy,
    view_eager,
    viewed_tensor,
)
from tfkit._errors import ArgumentError, UnsupportedError

__all__ = [
    "array_sharer",
    "is_plain",
    "is_tensorflow",
    "release_returned",
    "to_tensorflow",
    "view",
    "view_or_copy",
]

_ALIGNMENT = 64
_PLAIN_TYPES = (bool, int, float, complex, str, bytes, list, tuple, range)
_eager_class: type | None = None  # known once TensorFlow is bound


def view(source: Any) -> TensorView:
    """View the memory of a tensor, without a copy.

    Parameters
    ----------
    source
        An eager tensor, a variable, a NumPy array, or any buffer or DLPack producer on the CPU.

    Returns
    -------
    TensorView
        It keeps the memory alive. Over a tensor it is read-only; over a variable it also keeps
        the value of this moment, whatever is assigned later.

    Raises
    ------
    tfkit.Error
        If the memory can't be shared as it is, because it is strided, say, or holds text.
    """
    if type(source) is _eager_class:
        return view_eager(source)
    if isinstance(source, np.ndarray):
        return view_array(source)
    found = _find_memory(source)
    if found is None:
        raise SharingError(
            f"a {type(source).__name__} has no tensor memory to share; pass a tensor, a variable, "
            "a NumPy array (np.asarray makes one), a buffer or a DLPack producer"
        )
    return found if isinstance(found, TensorView) else view_array(found)


def to_tensorflow(array: Any, *, copy: bool | None = None) -> Any:
    """Make an eager tensor, sharing the array's memory if TensorFlow can use it.

    TensorFlow can use dense numbers at an address that is a multiple of 64. It never writes to
    them, but it sees what you write: pass ``copy=True`` for an array that will change.

    Parameters
    ----------
    array
        Whatever `view` takes, a strided array, an array of any string dtype (text becomes UTF-8),
        or Python values, which get TensorFlow's default dtypes.
    copy
        As in NumPy 2: None copies only if it must, True always copies, and False raises instead.

    Returns
    -------
    tf.Tensor
    """
    context = _eager_context()
    if copy is not None and not isinstance(copy, bool | np.bool_):
        raise ArgumentError(f"copy must be None, True or False, not {copy!r}")
    if type(array) is _eager_class and not copy:
        return array
    if copy is None:
        source = view_or_copy(array)
    elif copy:
        source = _copy(array)
    else:
        source = _share(array)

    dtype = source.dtype
    if dtype is STRING:
        if not copy and (tensor := viewed_tensor(source)) is not None:
            return tensor
        if copy is not None and not copy:
            raise _must_copy("TensorFlow keeps strings in its own layout")
    elif not source._is_aligned(_ALIGNMENT):
        if copy is not None:
            raise _must_copy(f"its address is not a multiple of {_ALIGNMENT}, as TensorFlow needs")
        source = _copy(source)
    _check_known(dtype)
    return make_eager(source, context._handle)


def array_sharer() -> Callable[[Any], Any]:
    """`to_tensorflow` for many dense arrays, with the checks that they don't need left out."""
    handle = _eager_context()._handle

    def share(array: Any) -> Any:
        if array.dtype.kind != "O" and (source := view_array(array))._is_aligned(_ALIGNMENT):
            return make_eager(source, handle)
        return to_tensorflow(array)

    return share


def array_copier(dtype: DType) -> Callable[[Any], Any]:
    """Gives tensors that TensorFlow may keep. NumPy holds a quantized dtype as integers."""
    import tensorflow as tf

    if dtype._kind == "q":
        return lambda array: tf.bitcast(to_tensorflow(array, copy=True), dtype._enum)
    return functools.partial(to_tensorflow, copy=True)


def view_or_copy(value: Any) -> TensorView:
    """A view of `value`, or of a dense copy where `view` would refuse."""
    if isinstance(value, np.ndarray) or not is_plain(value):
        try:
            return view(value)
        except SharingError:
            pass
    return _copy(value)


def is_plain(value: Any) -> bool:
    """Whether `value` is Python data, which has no dtype of its own."""
    return isinstance(value, _PLAIN_TYPES) and not isinstance(value, np.generic)


def is_tensorflow(value: Any) -> bool:
    """Whether `value` is a tensor or a variable. This never imports TensorFlow."""
    tf = sys.modules.get("tensorflow")
    return tf is not None and (
        hasattr(type(value), "__tf_tensor__") or isinstance(value, getattr(tf, "Variable", ()))
    )


def _share(value: Any) -> TensorView:
    try:
        if is_plain(value):
            raise SharingError(f"a {type(value).__name__} is not an array")
        return view(value)
    except SharingError as error:
        raise _must_copy(str(error).partition(";")[0]) from None


def _must_copy(reason: str) -> SharingError:
    return SharingError(f"copy=False, but a copy is needed: {reason}; leave copy=None to allow it")


def _copy(value: Any) -> TensorView:
    try:
        found = _from_python(value) if is_plain(value) else _find_memory(value)
    except SharingError:
        found = None  # on another device, say, from where it may know how to copy itself
    if isinstance(found, TensorView) and found.dtype is STRING:
        return found  # nothing can be written through it, and TensorFlow copies its characters
    if found is None and not hasattr(value, "__array__"):
        raise ArgumentError(
            f"a {type(value).__name__} is not a dense tensor; pass an array, a tensor or a list"
        )
    result = view_copy(np.asanyarray(value if found is None else found))
    return result._retyped(found.dtype) if isinstance(found, TensorView) else result


def _from_python(value: Any) -> NDArray[Any]:
    """An array with the dtype that TensorFlow would choose."""
    first = value
    for _ in range(64):
        if not (isinstance(first, list | tuple) and first):
            break
        first = first[0]
    try:
        # Only an object array keeps trailing NULs, and doesn't turn numbers into text.
        array = np.array(value, object if isinstance(first, str | bytes) else None)
    except ValueError as error:
        raise ArgumentError(f"the values don't form a tensor: {error}") from None
    if array.dtype.kind in "SU":
        return np.array(value, object)
    if array.dtype.kind == "O" and isinstance(first, int | float):
        return to_array(value, INT64 if isinstance(first, int) else FLOAT32, "the tensor")
    if is_plain(first) and array.dtype == np.float64:
        return array.astype(np.float32)
    if is_plain(first) and array.dtype == np.int64 and (array.astype(np.int32) == array).all():
        return array.astype(np.int32)
    return array


def _find_memory(source: Any) -> TensorView | NDArray[Any] | None:
    """The source's own memory, which may be strided, or None if it exposes none."""
    if isinstance(source, TensorView | np.ndarray):
        return source
    if is_tensorflow(source):
        return view_eager(_read(source))
    if isinstance(source, np.character):
        return None
    if isinstance(source, np.generic):  # its buffer may be raw bytes, as bfloat16's is
        return np.frombuffer(source, source.dtype).reshape(())
    try:
        buffer = memoryview(source)
    except (TypeError, ValueError, BufferError):
        return array_from_dlpack(source) if hasattr(source, "__dlpack__") else None
    try:
        return np.asarray(buffer)
    except (ValueError, NotImplementedError):
        raise ArgumentError(f"no tensor has the buffer format {buffer.format!r}") from None


def _read(source: Any) -> Any:
    """The eager tensor that holds a tensor's or a variable's present value."""
    import tensorflow as tf

    _eager_context()
    value = getattr(source, "value", None)
    if isinstance(value, tf.Variable):  # Keras wraps its variables
        source = value
    if isinstance(source, tf.Variable):
        # A plain read copies once the variable has been gathered from or scattered to.
        source = getattr(source, "read_value_no_copy", source.read_value)()
    if type(source) is not _eager_class:
        raise ArgumentError(
            f"a {type(source).__name__} has no value yet; pass an eager tensor or a variable, "
            "outside tf.function"
        )
    return source


@functools.cache
def _bind() -> Any:
    global _eager_class
    from tensorflow.python import _pywrap_tfe
    from tensorflow.python.eager import context
    from tensorflow.python.framework.ops import EagerTensor

    bind_tensorflow(os.fsencode(_pywrap_tfe.__file__), EagerTensor)
    _eager_class = EagerTensor
    return context


def _eager_context() -> Any:
    context = _bind().context()
    context.ensure_initialized()
    return context


@functools.cache
def _check_known(dtype: DType) -> None:
    """TensorFlow aborts on a dtype that is newer than itself."""
    import tensorflow as tf

    try:
        tf.as_dtype(dtype._enum)
    except TypeError:
        raise UnsupportedError(
            f"TensorFlow {tf.__version__} has no dtype {dtype}; convert it with astype"
        ) from None
