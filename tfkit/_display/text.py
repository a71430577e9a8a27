"""Draws a description as plain text."""

from __future__ import annotations

import itertools
from collections.abc import Sequence

from tfkit._display.parts import Card, Code, Entry, Fields, Part, Section, Table, Text, printable

_WIDEST_PADDING = 64  # a longer entry overflows, rather than push every other row aside


def to_text(part: Part) -> str:
    return "\n".join(line.rstrip() for line in _lines(part))


def _lines(part: Part) -> list[str]:
    match part:
        case Text() | Code():
            return printable(part.text).splitlines()
        case Table():
            return _grid([part.columns, *part.rows] if any(part.columns) else part.rows)
        case Fields():
            return _grid(part.pairs)
        case Section():
            return [_one_line(part.title), *_nested(part.parts)]
        case Card():
            return [f"{_one_line(part.title)}  {_one_line(part.subtitle)}", *_nested(part.parts)]


def _nested(parts: Sequence[Part]) -> list[str]:
    return [f"  {line}" for part in parts for line in _lines(part)]


def _one_line(entry: Entry) -> str:
    return printable(entry).replace("\n", " ")


def _grid(rows: Sequence[Sequence[Entry]]) -> list[str]:
    lines = [
        line
        for row in rows
        for line in itertools.zip_longest(
            *(_lines(entry) if isinstance(entry, Code) else [_one_line(entry)] for entry in row),
            fillvalue="",
        )
    ]
    widths = [
        max((len(entry) for entry in column if len(entry) <= _WIDEST_PADDING), default=0)
        for column in zip(*lines, strict=True)
    ]
    return ["  ".join(map(str.ljust, line, widths)) for line in lines]
