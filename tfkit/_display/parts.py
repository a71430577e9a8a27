"""The parts that a description is made of. They hold plain text, never markup."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal, TypeAlias

Tone: TypeAlias = Literal["plain", "muted", "good", "warn", "bad"]


@dataclass(frozen=True)
class Text:
    """A paragraph, or a table entry with a tone."""

    text: str
    tone: Tone = "plain"


@dataclass(frozen=True)
class Code:
    """Text whose spacing matters."""

    text: str


Entry: TypeAlias = str | Text | Code


@dataclass(frozen=True)
class Table:
    columns: Sequence[str]
    rows: Sequence[Sequence[Entry]]


@dataclass(frozen=True)
class Fields:
    """Labelled values, one to a line."""

    pairs: Sequence[tuple[str, Entry]]


@dataclass(frozen=True)
class Section:
    """Parts under a heading. In HTML, a folded section starts closed."""

    title: str
    parts: Sequence[Part]
    folded: bool = False


@dataclass(frozen=True)
class Card:
    """A whole result."""

    title: str
    parts: Sequence[Part] = ()
    subtitle: Entry = ""


Part: TypeAlias = Text | Code | Table | Fields | Section | Card


def printable(entry: Entry) -> str:
    """Spell out control characters, which could otherwise drive a terminal."""
    text = entry if isinstance(entry, str) else entry.text
    if text.isprintable():
        return text
    return "".join(c if c.isprintable() or c in "\n\t" else ascii(c)[1:-1] for c in text)
