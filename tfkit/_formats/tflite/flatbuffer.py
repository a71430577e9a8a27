"""Reads FlatBuffers tables in place, checking every offset."""

from __future__ import annotations

import struct
from typing import Any

from tfkit._errors import FormatError
from tfkit._formats.protobuf import Buffer


class Reader:
    """A buffer, and an allowance of work: offsets may be shared, so size alone sets no bound."""

    def __init__(self, buffer: Buffer) -> None:
        self.buffer = buffer
        self._allowance = 64 * len(buffer) + (1 << 20)

    def root(self) -> Table:
        return Table(self, self.follow(0))

    def check(self, start: int, size: int) -> None:
        if start < 0 or start + size > len(self.buffer):
            raise FormatError(f"it points to byte {start + size} of {len(self.buffer)}")

    def spend(self, amount: int) -> None:
        self._allowance -= amount
        if self._allowance < 0:
            raise FormatError("its tables point to one another far more than a model's do")

    def numbers(self, code: str, start: int, count: int = 1) -> tuple[Any, ...]:
        self.check(start, count * struct.calcsize(code))
        self.spend(count)
        return struct.unpack_from(f"<{count}{code}", self.buffer, start)

    def follow(self, position: int) -> int:
        offset: int = self.numbers("I", position)[0]
        return position + offset

    def slice(self, start: int, size: int) -> bytes:
        self.check(start, size)
        self.spend(size)
        return self.buffer[start : start + size]


class Table:
    """Each accessor takes a field's id in the schema. `code` is a format of `struct`."""

    __slots__ = ("_offsets", "_position", "_reader")

    def __init__(self, reader: Reader, position: int) -> None:
        self._reader, self._position = reader, position
        vtable = position - reader.numbers("i", position)[0]
        count = max(reader.numbers("H", vtable)[0] - 4, 0) // 2
        self._offsets = reader.numbers("H", vtable + 4, count)

    def _field(self, field: int) -> int:
        offset = self._offsets[field] if field < len(self._offsets) else 0
        return offset and self._position + offset

    def number(self, field: int, code: str) -> int:
        position = self._field(field)
        return self._reader.numbers(code, position)[0] if position else 0

    def table(self, field: int) -> Table | None:
        position = self._field(field)
        return Table(self._reader, self._reader.follow(position)) if position else None

    def span(self, field: int, item_size: int = 1) -> tuple[int, int]:
        """A vector's start and length."""
        if not (position := self._field(field)):
            return 0, 0
        position = self._reader.follow(position)
        count: int = self._reader.numbers("I", position)[0]
        self._reader.check(position + 4, count * item_size)
        return position + 4, count

    def numbers(self, field: int, code: str) -> tuple[Any, ...]:
        return self._reader.numbers(code, *self.span(field))

    def data(self, field: int) -> bytes:
        return self._reader.slice(*self.span(field))

    def text(self, field: int) -> str:
        return self.data(field).decode(errors="replace")

    def item(self, field: int, index: int) -> Table:
        start, count = self.span(field, 4)
        if not 0 <= index < count:
            raise FormatError(f"it points to item {index} of {count}")
        return Table(self._reader, self._reader.follow(start + 4 * index))

    def tables(self, field: int) -> list[Table]:
        start, count = self.span(field, 4)
        return [Table(self._reader, self._reader.follow(start + 4 * i)) for i in range(count)]
