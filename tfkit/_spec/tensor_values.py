"""The values of tensor attrs: NumPy arrays to and from TensorProto messages."""

from __future__ import annotations

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tfkit._arrays.dtypes import STRING, DType, as_dtype
from tfkit._arrays.tensor_spec import MAX_RANK
from tfkit._errors import FormatError

MAX_BYTES = 2**31 - 1  # protobuf's limit; a few bytes can declare a tensor of any size

# Where a TensorProto lists its values, and as what. Narrow integers all use int_val.
_VALUE_FIELDS = {
    "float32": ("float_val", "float32"),
    "float64": ("double_val", "float64"),
    "int64": ("int64_val", "int64"),
    "uint32": ("uint32_val", "uint32"),
    "uint64": ("uint64_val", "uint64"),
    "bool": ("bool_val", "bool"),
    "complex64": ("scomplex_val", "float32"),
    "complex128": ("dcomplex_val", "float64"),
    "float16": ("half_val", "uint16"),
    "bfloat16": ("half_val", "uint16"),
}


def as_attr_tensor(value: Any) -> NDArray[Any]:
    """A read-only copy of `value`. As in TensorFlow, Python numbers become 32-bit."""
    array = np.asarray(value).copy()
    if array.ndim > MAX_RANK:
        raise ValueError(f"its rank is above the limit of {MAX_RANK}")
    if as_dtype(array.dtype) is STRING:
        items = np.array(value, dtype=object).ravel()  # NumPy's own strings drop trailing NULs
        if not all(isinstance(item, str | bytes) for item in items):
            raise TypeError("a tensor holds either numbers or strings")
        strings = [item.encode() if isinstance(item, str) else bytes(item) for item in items]
        array = np.array(strings, dtype=object).reshape(array.shape)
    elif hasattr(value, "dtype"):
        array = array.astype(array.dtype.newbyteorder("="), copy=False)
    elif array.dtype == np.float64:
        with np.errstate(over="ignore"):
            array = array.astype(np.float32)
    elif array.dtype == np.int64 and np.array_equal(narrow := array.astype(np.int32), array):
        array = narrow
    array.flags.writeable = False
    return array


def fill_tensor(message: Any, array: NDArray[Any]) -> None:
    dtype = as_dtype(array.dtype)
    message.dtype = dtype._enum
    message.tensor_shape.SetInParent()
    for size in array.shape:
        message.tensor_shape.dim.add(size=size)
    if dtype is STRING:
        message.string_val.extend(array.ravel())
    else:
        message.tensor_content = array.tobytes()


def read_tensor(message: Any, dtype: DType) -> NDArray[Any]:
    """The read-only array in a TensorProto."""
    shape = tuple(dim.size for dim in message.tensor_shape.dim)
    if dtype._kind == "h":
        raise FormatError(f"a {dtype} tensor has no values to read")
    if len(shape) > MAX_RANK:
        raise FormatError(f"the tensor's rank is above the limit of {MAX_RANK}")
    if message.tensor_shape.unknown_rank or min(shape, default=0) < 0:
        raise FormatError("the tensor's shape is not fully known")
    if math.prod(size or 1 for size in shape) * dtype.numpy.itemsize > MAX_BYTES:
        raise FormatError(f"a {dtype} tensor of shape {shape} is above the limit of 2 GiB")
    count = math.prod(shape)
    if content := message.tensor_content:
        if dtype is STRING:
            values = _split_strings(content, count)
        elif len(content) == count * dtype._itemsize:
            values = np.frombuffer(content, dtype.numpy)
        else:
            raise FormatError(f"{len(content)} bytes are not a {dtype} tensor of shape {shape}")
    else:
        values = _listed_values(message, dtype)[:count]
        if len(values) < count:  # the last value, or else zero, stands for the rest
            last = values[-1:] if len(values) else _zero(dtype)
            if len(values) <= 1:
                return np.broadcast_to(last.reshape(()), shape)
            values = np.concatenate([values, np.broadcast_to(last, count - len(values))])
    array = values.reshape(shape)
    array.flags.writeable = False
    return array


def _zero(dtype: DType) -> NDArray[Any]:
    return np.array([b""], dtype=object) if dtype is STRING else np.zeros(1, dtype.numpy)


def _listed_values(message: Any, dtype: DType) -> NDArray[Any]:
    if dtype is STRING:
        return np.array(list(message.string_val), dtype=object)
    if dtype._kind == "f" and dtype._itemsize == 1:
        return np.frombuffer(message.float8_val, dtype.numpy)
    if dtype not in _VALUE_FIELDS:
        return np.array(message.int_val, np.int32).astype(dtype.numpy)
    field, stored = _VALUE_FIELDS[dtype]
    values = np.array(getattr(message, field), np.int32 if field == "half_val" else stored)
    if dtype._kind == "c" and len(values) % 2:
        raise FormatError("a complex tensor lists a real part with no imaginary part")
    return values.astype(stored, copy=False).view(dtype.numpy)


def _split_strings(content: bytes, count: int) -> NDArray[Any]:
    """Packed strings are all their lengths, as varints, and then all their bytes."""
    sizes: list[int] = []
    position = size = shift = 0
    while len(sizes) < count and position < len(content) and shift < 35:
        byte = content[position]
        position, size, shift = position + 1, size | (byte & 0x7F) << shift, shift + 7
        if byte < 0x80:
            sizes.append(size)
            size = shift = 0
    if len(sizes) != count or position + sum(sizes) != len(content):
        raise FormatError(f"the tensor's content is not {count} strings")
    strings = np.empty(count, dtype=object)
    for index, size in enumerate(sizes):
        strings[index] = content[position : position + size]
        position += size
    return strings
