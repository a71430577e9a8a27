"""The aggregation library's TensorProto and FCv1 checkpoint. Neither is TensorFlow's format."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from typing import Any, TypeAlias

import numpy as np

from tfkit._arrays.dtypes import FLOAT32, FLOAT64, INT32, INT64, STRING, DType
from tfkit._arrays.tensor_spec import MAX_RANK, format_shape
from tfkit._core.aggregation.aggregate import (
    Reader,
    join_strings,
    read_varints,
    split_strings,
    varint,
)
from tfkit._core.views.view import TensorView, view_array
from tfkit._errors import ArgumentError, FormatError
from tfkit.aggregation._convert import aggregation_dtype, aggregation_view, convert_tensor

Pieces: TypeAlias = Sequence[bytes | memoryview]  # joined once, so that content is copied once

MAX_BYTES = 2**31 - 1  # upstream's readers keep sizes in an int
_HEADER, _TERMINATOR = b"FCv1", bytes(4)
_VARINT, _FIXED64, _DELIMITED, _FIXED32 = 0, 1, 2, 5
_DTYPE, _SHAPE, _CONTENT, _NAME = 1, 2, 4, 10
# A typed list's field: its dtype, and its wire type when it isn't packed.
_LISTS = {
    5: (FLOAT32, _FIXED32),
    6: (FLOAT64, _FIXED64),
    7: (INT32, _VARINT),
    8: (INT64, _VARINT),
    9: (STRING, _DELIMITED),
}


def encode_tensor(tensor: Any) -> bytes:
    """The aggregation library's `TensorProto` for anything that `convert_tensor` takes."""
    return _join(tensor_pieces(convert_tensor(tensor)))


def decode_tensor(data: Any) -> TensorView:
    """The tensor in an aggregation `TensorProto`, given as bytes or any buffer.

    The view shares read-only `data`, unless its numbers lie there unaligned.

    Raises
    ------
    tfkit.Error
        If the message is cut, or claims what it doesn't hold.
    """
    buffer = _unchanging(data)
    try:
        return parse_tensor(buffer)
    except FormatError as error:
        raise FormatError(f"cannot read the aggregation TensorProto: {error}") from None


def encode_checkpoint(tensors: Mapping[str, Any]) -> bytes:
    """An `FCv1` checkpoint of `{name: tensor}`, in that order."""
    if not isinstance(tensors, Mapping):
        raise ArgumentError(f"a checkpoint is a dict of tensors, not {type(tensors).__name__}")
    pieces: list[bytes | memoryview] = [_HEADER]
    for name, tensor in tensors.items():
        if not (isinstance(name, str) and name):  # an empty name would hide all later entries
            raise ArgumentError(f"a checkpoint's names must be non-empty text, not {name!r}")
        try:
            source = convert_tensor(tensor)
            # A reader names a tensor after its entry, so that name need not be written twice.
            message = tensor_pieces(source._frozen("") if source.name == name else source)
            pieces += _sized([_utf8(name)]) + _sized(message)
        except ArgumentError as error:
            raise ArgumentError(f"tensor {name!r}: {error}") from None
    return _join([*pieces, _TERMINATOR])


def decode_checkpoint(data: Any) -> dict[str, TensorView]:
    """The `{name: tensor}` of an `FCv1` checkpoint, given as bytes or any buffer.

    Of entries with one name, the first wins. Memory is shared as in `decode_tensor`.
    """
    buffer = _unchanging(data)
    if buffer[:4] != _HEADER:
        raise FormatError(f"this is no FCv1 checkpoint: it starts with {bytes(buffer[:4])!r}")
    reader = Reader(buffer[4:])
    tensors: dict[str, TensorView] = {}
    where = "its start"
    try:
        while size := reader.varint():
            name = _text(reader.take(size))
            where = f"tensor {name!r:.100}"
            tensor = parse_tensor(reader.take(reader.varint()), name)
            tensors.setdefault(name, tensor)
            where = f"the entry or end mark after {where}"
        if _holds_a_tensor(reader):
            raise FormatError("an entry has an empty name, which would hide all later entries")
    except FormatError as error:
        raise FormatError(f"cannot read the FCv1 checkpoint at {where}: {error}") from None
    return tensors


def field(number: int, pieces: Pieces) -> list[bytes | memoryview]:
    """A length-delimited field."""
    return [varint(number << 3 | _DELIMITED), *_sized(pieces)]


def scalar_field(number: int, value: int | bytes | memoryview) -> Pieces:
    """A number or bytes, which proto3 leaves out when zero or empty."""
    if not value:
        return []
    return (
        [varint(number << 3), varint(value)] if isinstance(value, int) else field(number, [value])
    )


def tensor_pieces(tensor: TensorView) -> Pieces:
    if tensor.dtype is STRING:
        content = memoryview(join_strings(tensor))
    else:
        content = tensor.flat.__array__().view(np.uint8).data
    return [
        *scalar_field(_DTYPE, tensor.dtype._enum),
        *field(_SHAPE, scalar_field(1, b"".join(map(varint, tensor.shape)))),
        *scalar_field(_CONTENT, content),
        *scalar_field(_NAME, _utf8(tensor.name)),
    ]


def parse_tensor(message: memoryview, default_name: str = "") -> TensorView:
    code, name, content = 0, "", memoryview(b"")
    sizes = bytearray()
    # Each list is gathered in one layout, whether it came packed, unpacked or in parts.
    lists = {dtype: bytearray() for dtype, _ in _LISTS.values()}
    lengths, string_count = bytearray(), 0
    for number, wire_type, payload in Reader(message):
        if number == _DTYPE and wire_type == _VARINT:
            code = Reader(payload).varint()
        elif number == _SHAPE and wire_type == _DELIMITED:
            for inner, inner_type, dims in Reader(payload):
                if inner == 1 and inner_type in (_VARINT, _DELIMITED):
                    sizes += _whole(dims, _VARINT)
        elif number == _CONTENT and wire_type == _DELIMITED:
            content = payload
        elif number == _NAME and wire_type == _DELIMITED:
            name = _text(payload)
        elif number in _LISTS and wire_type in (_DELIMITED, _LISTS[number][1]):
            list_dtype, element_type = _LISTS[number]
            lists[list_dtype] += _whole(payload, element_type)
            if list_dtype is STRING:
                lengths += varint(len(payload))
                string_count += 1

    try:
        dtype = aggregation_dtype(code)
    except ArgumentError as error:
        raise FormatError(str(error).partition(";")[0]) from None
    shape = _shape(sizes)
    lists[STRING][:0] = lengths
    listed = [list_dtype for list_dtype, values in lists.items() if values]
    if listed and content:
        raise FormatError("it has both content and a list of values")
    if listed and listed != [dtype]:
        raise FormatError(f"its dtype is {dtype}, but it lists {' and '.join(listed)} values")

    count = math.prod(shape)
    if dtype is STRING:
        flat = split_strings(bytes(lists[STRING]) or content, string_count or count)
    else:
        flat = _numbers(dtype, lists[dtype] if listed else content, bool(listed))
    if flat.size != count:
        raise FormatError(f"it claims the shape {format_shape(shape)} and has {flat.size:,} values")
    return flat.reshape(shape)._frozen(name or default_name)


def _numbers(dtype: DType, data: bytearray | memoryview, listed: bool) -> TensorView:
    if listed and dtype._kind == "i":
        return view_array(read_varints(data).astype(dtype.numpy))
    if len(data) % dtype._itemsize:
        raise FormatError(f"its {len(data):,} bytes are no whole number of {dtype} values")
    return aggregation_view(np.frombuffer(data, dtype.numpy))


def _whole(values: memoryview, element_type: int) -> memoryview:
    """Part of a list, which must not end inside a value."""
    size = {_FIXED32: 4, _FIXED64: 8}.get(element_type, 1)
    if len(values) % size or (element_type == _VARINT and values and values[-1] >= 0x80):
        raise FormatError("a list is cut short inside a value")
    return values


def _shape(encoded: bytearray) -> tuple[int, ...]:
    sizes = read_varints(encoded).tolist() if len(encoded) <= 10 * MAX_RANK else None
    if sizes is None or len(sizes) > MAX_RANK:
        raise FormatError(f"its rank is above the limit of {MAX_RANK}")
    if any(size < 0 for size in sizes):
        raise FormatError(f"its shape {sizes} has a negative size, but a tensor's are all known")
    if math.prod(size or 1 for size in sizes) >= 2**58:  # NumPy multiplies out an empty shape too
        raise FormatError(f"its shape {sizes} is larger than any memory")
    return tuple(sizes)


def _holds_a_tensor(reader: Reader) -> bool:
    try:
        parse_tensor(reader.take(reader.varint()))
    except FormatError:
        return False
    return True


def _unchanging(data: Any) -> memoryview:
    """The bytes of `data`; a copy if they could change under the views, as a reused buffer does."""
    try:
        buffer = memoryview(data)
    except TypeError:
        raise ArgumentError(
            f"expected bytes, not {type(data).__name__}; read a file with Path.read_bytes()"
        ) from None
    if buffer.nbytes > MAX_BYTES:
        raise FormatError(f"{buffer.nbytes:,} bytes are above the format's limit of 2 GiB")
    shared = buffer.readonly and buffer.c_contiguous and buffer.nbytes
    return buffer.cast("B") if shared else memoryview(buffer.tobytes())


def _sized(pieces: Pieces) -> list[bytes | memoryview]:
    return [varint(sum(map(len, pieces))), *pieces]


def _join(pieces: Pieces) -> bytes:
    if (size := sum(map(len, pieces))) > MAX_BYTES:
        raise ArgumentError(f"{size:,} bytes are above the format's limit of 2 GiB; split the data")
    return b"".join(pieces)


def _utf8(name: str) -> bytes:
    try:
        return name.encode()
    except UnicodeEncodeError:
        raise ArgumentError(f"the name {name!r:.100} has no UTF-8 form; rename it") from None


def _text(name: memoryview) -> str:
    try:
        return str(name, "utf-8")
    except UnicodeDecodeError:
        raise FormatError(f"the name {bytes(name[:40])!r} is not UTF-8") from None
