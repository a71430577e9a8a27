"""Turns what a user passes into an array of a given dtype, only where no meaning is lost."""

from __future__ import annotations

import functools
import numbers
import reprlib
from typing import Any, NoReturn, TypeAlias

import numpy as np

from tfkit._arrays.dtypes import DType, find
from tfkit._errors import ArgumentError

Array: TypeAlias = np.ndarray[Any, Any]

_EXACT_IN_FLOAT64 = 2**53


@functools.cache
def _numpy_dtype(dtype: DType) -> np.dtype[Any]:
    return dtype.numpy


def to_array(value: Any, dtype: DType, what: str) -> Array:
    """`value` as an array of `dtype`; an array that is already right comes back as it is.

    Floats may round, but never overflow. Integers and booleans must be exact. Text and numbers
    never stand for each other, and text becomes an object array of UTF-8 bytes. `what` starts
    the message of an ArgumentError: "input 'x'".
    """
    if dtype._kind == "S":
        return _strings(value, what)
    if dtype._kind == "h":
        raise ArgumentError(f"{what} is a {dtype} handle, which an array cannot hold")
    target = _numpy_dtype(dtype)
    if type(value) is np.ndarray and value.dtype == target:
        return value
    array = _as_array(value, what)
    if array.dtype == target:
        return array
    if array.size == 0:
        return np.empty(array.shape, target)
    if array.dtype.kind == "V" or array.dtype.isbuiltin == 2:
        array = _widened(array)
    if dtype._kind in "fc":
        return _floats(array, dtype, what)
    if isinstance(value, list | tuple) and _may_have_rounded(array):
        array = np.array(value, dtype=object)
    return _integers(array, dtype, what)


def _as_array(value: Any, what: str, dtype: type | None = None) -> Array:
    if hasattr(value, "row_splits") or hasattr(value, "dense_shape"):
        raise ArgumentError(f"{what} is a dense tensor, but got a {type(value).__name__}")
    if hasattr(value, "mask") and isinstance(value, np.ndarray) and np.ma.is_masked(value):
        raise ArgumentError(f"{what} has masked values; fill them first, with .filled(value)")
    try:
        return np.asarray(value, dtype=dtype)
    except ValueError:
        raise _uneven(what) from None
    except (TypeError, NotImplementedError, RuntimeError) as error:
        reason = str(error).partition("\n")[0]
        raise ArgumentError(f"{what} cannot be read as an array: {reason}") from None


def _uneven(what: str) -> ArgumentError:
    return ArgumentError(f"{what} has rows of different lengths; a tensor must be rectangular")


def _widened(array: Array) -> Array:
    """TensorFlow's quantized records and the ml_dtypes types, as a type of NumPy's own."""
    if array.dtype.names and find(array.dtype.names[0]) and len(array.dtype.names) == 1:
        return np.asarray(array[array.dtype.names[0]])
    return array.astype(np.float64) if find(array.dtype) else array


def _may_have_rounded(array: Array) -> bool:
    """NumPy reads a list such as [2**60 + 1, 1.0] as floats."""
    return array.dtype.kind == "f" and float(np.abs(array).max()) >= _EXACT_IN_FLOAT64


def _refuse(array: Array, bad: Any, dtype: str, what: str, reason: str) -> NoReturn:
    index = tuple(int(i) for i in np.argwhere(bad)[0]) if array.ndim else ()
    item = array[index]
    if isinstance(item, list | tuple | np.ndarray):
        raise _uneven(what)
    item = item.item() if isinstance(item, np.generic) and array.dtype.kind not in "mM" else item
    huge = isinstance(item, int) and item.bit_length() > 1000
    shown = "an integer of hundreds of digits" if huge else reprlib.repr(item)
    place = f" at index {list(index)}" if array.size > 1 else ""
    raise ArgumentError(f"{what} must be {dtype}, but {shown}{place} {reason}")


def _require(array: Array, good: Any, dtype: str, what: str, reason: str) -> None:
    if not np.all(good):
        _refuse(array, np.logical_not(good), dtype, what, reason)


def _each(test: Any, array: Array) -> Array:
    return np.fromiter(map(test, array.flat), bool, array.size).reshape(array.shape)


def _real_or_complex(array: Array, dtype: DType, what: str) -> Array:
    """Refuse what is no number, and drop an imaginary part of zero that `dtype` cannot hold."""
    if array.dtype.kind == "O":
        kinds = (numbers.Complex if dtype._kind == "c" else numbers.Real, np.bool_)
        _require(array, _each(lambda x: isinstance(x, kinds), array), dtype, what, "is no number")
    elif array.dtype.kind not in "biufc":
        reason = "is text" if array.dtype.kind in "SUT" else "is no number"
        _refuse(array, np.ones(array.shape, bool), dtype, what, reason)
    elif array.dtype.kind == "c" and dtype._kind != "c":
        _require(array, array.imag == 0, dtype, what, "has an imaginary part")
        return array.real
    return array


def _floats(array: Array, dtype: DType, what: str) -> Array:
    array = _real_or_complex(array, dtype, what)
    if array.dtype.kind == "O":
        fits = _each(lambda x: not isinstance(x, int) or x.bit_length() < 1024, array)
        _require(array, fits, dtype, what, "is out of its range")
        array = array.astype(np.complex128 if dtype._kind == "c" else np.float64)
    with np.errstate(all="ignore"):
        result = array.astype(_numpy_dtype(dtype))
    finite = np.isfinite(result)
    if not finite.all():
        _require(array, finite | ~np.isfinite(array), dtype, what, "is out of its range")
    return result


@functools.cache
def _limits(dtype: DType) -> tuple[int, int]:
    if dtype._kind == "b":
        return 0, 1
    bits = int("".join(filter(str.isdigit, dtype)))
    return (0, 2**bits - 1) if "uint" in dtype else (-(2 ** (bits - 1)), 2 ** (bits - 1) - 1)


def _integers(array: Array, dtype: DType, what: str) -> Array:
    array = _real_or_complex(array, dtype, what)
    if array.dtype.kind in "fO":
        with np.errstate(invalid="ignore"):
            _require(array, array % 1 == 0, dtype, what, "is not a whole number")
    low, high = _limits(dtype)
    if int(array.min()) < low or int(array.max()) > high:
        inside = _each(lambda x: low <= int(x) <= high, array)
        _require(array, inside, dtype, what, f"is outside its range of {low} to {high}")
    return array.astype(_numpy_dtype(dtype))


def _strings(value: Any, what: str) -> Array:
    # Straight to objects: NumPy's fixed-width strings would drop trailing NULs.
    whole = isinstance(value, bytearray | memoryview)
    array = _as_array(bytes(value) if whole else value, what, object)
    items = array.ravel().tolist()
    if set(map(type, items)) <= {bytes}:
        return array
    result = np.empty(len(items), object)
    try:
        result[:] = [_encoded(item) for item in items]
    except TypeError:
        _refuse(array, ~_each(_is_text, array), "string", what, "is not text")
    except UnicodeEncodeError as error:
        raise ArgumentError(f"{what} holds text that UTF-8 cannot encode: {error}") from None
    return result.reshape(array.shape)


def _is_text(item: Any) -> bool:
    return isinstance(_unboxed(item), str | bytes)


def _unboxed(item: Any) -> Any:
    """A list may hold rank-0 arrays and tensors."""
    return np.asarray(item).item() if getattr(item, "shape", None) == () else item


def _encoded(item: Any) -> bytes:
    if isinstance(item, str):
        return item.encode()
    if isinstance(item, bytes):
        return bytes(item)
    if not _is_text(item):
        raise TypeError
    return _encoded(_unboxed(item))
