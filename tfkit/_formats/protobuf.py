"""Reads protobuf's wire format in place, so that what is skipped is never copied or paged in."""

from __future__ import annotations

import mmap
from collections.abc import Iterator
from typing import TypeAlias

from tfkit._errors import FormatError

Buffer: TypeAlias = bytes | mmap.mmap

_VARINT, _DELIMITED = 0, 2
_FIXED_SIZES = {1: 8, 5: 4}
_RELEASE_EVERY = 4 << 20


def _varint(buffer: Buffer, position: int, end: int) -> tuple[int, int]:
    value = 0
    for shift in range(0, 70, 7):
        if position >= end:
            break
        byte = buffer[position]
        position += 1
        value |= (byte & 0x7F) << shift
        if byte < 0x80:
            return value & (1 << 64) - 1, position
    raise FormatError(f"a number at byte {position} does not end")


def delimited(number: int, payload: bytes) -> bytes:
    """The wire form of a message or a string, as a field whose number is under 16."""
    size = len(payload)
    *first, last = (size >> shift & 0x7F for shift in range(0, size.bit_length() or 1, 7))
    return bytes([number << 3 | _DELIMITED, *(byte | 0x80 for byte in first), last]) + payload


def _signed(value: int) -> int:
    return value - (1 << 64) if value >> 63 else value


class Message:
    """A span of a buffer. Each accessor takes a field number, and scans the span."""

    __slots__ = ("buffer", "end", "start")

    def __init__(self, buffer: Buffer = b"", start: int = 0, end: int | None = None) -> None:
        self.buffer, self.start, self.end = buffer, start, len(buffer) if end is None else end

    def __bytes__(self) -> bytes:
        return self.buffer[self.start : self.end]

    def _values(self, number: int) -> Iterator[int | Message]:
        buffer, position, end = self.buffer, self.start, self.end
        release_at = position + _RELEASE_EVERY
        while position < end:
            tag = buffer[position]
            # Nearly every tag and length is one byte.
            if tag < 0x80:
                position += 1
            else:
                tag, position = _varint(buffer, position, end)
            kind = tag & 7
            if kind in _FIXED_SIZES and tag > 7:
                position += _FIXED_SIZES[kind]
                continue
            if kind not in (_VARINT, _DELIMITED) or tag < 8:
                raise FormatError(f"byte {position - 1} starts no field")
            if position < end and (value := buffer[position]) < 0x80:
                position += 1
            else:
                value, position = _varint(buffer, position, end)
            if kind == _VARINT:
                if tag >> 3 == number:
                    yield _signed(value)
                continue
            position += value
            if position > end:
                break
            if tag >> 3 == number:
                yield Message(buffer, position - value, position)
            if position > release_at and isinstance(buffer, mmap.mmap):
                buffer.madvise(mmap.MADV_DONTNEED)  # or every page passed would stay resident
                release_at = position + _RELEASE_EVERY
        if position > end:
            raise FormatError(f"a field needs {position - end} more bytes than there are")

    def messages(self, number: int) -> Iterator[Message]:
        return (value for value in self._values(number) if isinstance(value, Message))

    def find(self, number: int) -> Message | None:
        for value in self._values(number):
            if isinstance(value, Message):
                return value
        return None

    def message(self, *path: int) -> Message:
        """The message that these field numbers lead to; an absent one is empty."""
        message = self
        for number in path:
            message = message.find(number) or Message()
        return message

    def decode(self) -> str:
        return bytes(self).decode(errors="replace")

    def text(self, number: int) -> str:
        found = self.find(number)
        return found.decode() if found else ""

    def texts(self, number: int) -> list[str]:
        return [message.decode() for message in self.messages(number)]

    def integers(self, number: int) -> list[int]:
        """A repeated integer field, packed or not."""
        found = []
        for value in self._values(number):
            if isinstance(value, int):
                found.append(value)
                continue
            position = value.start
            while position < value.end:
                item, position = _varint(self.buffer, position, value.end)
                found.append(_signed(item))
        return found

    def integer(self, number: int) -> int:
        return next((value for value in self._values(number) if isinstance(value, int)), 0)

    def mapping(self, number: int) -> dict[str, Message]:
        """A map from strings to messages."""
        return {entry.text(1): entry.message(2) for entry in self.messages(number)}
