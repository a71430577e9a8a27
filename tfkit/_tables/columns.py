"""Matches the columns of an input file to the values that a signature wants."""

from __future__ import annotations

import difflib
import math
import re
import unicodedata
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TypeAlias

from tfkit._arrays.dtypes import DType
from tfkit._errors import FormatError
from tfkit._formats.signature_info import Sizes

_NUMBERED = re.compile(r"(.*?[^0-9])([0-9]{1,9})[\])]?", re.DOTALL)
_MAX_NAME = 200


@dataclass(frozen=True, eq=False)  # each row is keyed by these, and identity hashes quickest
class Field:
    """A value that a file supplies.

    A tensor's `shape` is that of the whole input. A listed field (a tf.Example feature, a ragged or
    a sparse input) gets a list from each row, which has `shape` if that is not None.
    """

    name: str
    dtype: DType
    shape: Sizes
    optional: bool = False
    listed: bool = False

    @property
    def row_sizes(self) -> list[int]:
        """The numbers of values that one row may give, where the shape tells."""
        if self.shape is None:
            return [] if self.listed else [1]
        shapes = [self.shape] if self.listed else [self.shape[1:], self.shape]
        return [math.prod(size or 0 for size in shape) for shape in shapes if None not in shape]


Layout: TypeAlias = Sequence[Field]  # one way for a file to supply all of a signature's inputs
Note: TypeAlias = Callable[[str], None]


@dataclass(frozen=True)
class Match:
    """Each field's columns, by position."""

    layout: Layout
    columns: dict[Field, list[int]]

    @property
    def lacking(self) -> list[Field]:
        return [field for field in self.layout if not (field.optional or field in self.columns)]

    @property
    def is_complete(self) -> bool:
        return bool(self.columns) and not self.lacking


def _key(name: str) -> str:
    return "".join(filter(str.isalnum, unicodedata.normalize("NFKC", name[:_MAX_NAME]).casefold()))


def listing(names: Sequence[str]) -> str:
    shown = ", ".join(repr(name[:60]) for name in names[:12])
    return f"{shown} and {len(names) - 12} more" if len(names) > 12 else shown


class Header:
    """The names of a file's columns, keys or arrays."""

    def __init__(self, names: Sequence[str]) -> None:
        self.names = [name.strip() for name in names]
        self._exact: dict[str, list[int]] = {}
        self._loose: dict[str, list[int]] = {}
        self._numbered: dict[str, list[tuple[int, int]]] = {}
        for index, name in enumerate(self.names):
            self._exact.setdefault(name, []).append(index)
            self._loose.setdefault(_key(name), []).append(index)
            if len(name) < _MAX_NAME and (found := _NUMBERED.fullmatch(name)):
                self._numbered.setdefault(_key(found[1]), []).append((int(found[2]), index))

    def match(self, layouts: Sequence[Layout]) -> Match:
        """The first layout that these columns complete, or else the one that they come nearest."""
        matches = [self._match(layout) for layout in layouts]
        complete = next((match for match in matches if match.is_complete), None)
        return complete or max(reversed(matches), key=lambda match: len(match.columns))

    def _match(self, layout: Layout) -> Match:
        columns = {f: self._exact[f.name.strip()] for f in layout if f.name.strip() in self._exact}
        keys = Counter(_key(field.name) for field in layout if field not in columns)
        for spread in (False, True):
            taken = {index for indices in columns.values() for index in indices}
            for field in layout:
                key = _key(field.name)
                if field in columns or not key or keys[key] > 1:
                    continue
                found = self._spread(key) if spread else self._loose.get(key, [])
                if found := [index for index in found if index not in taken]:
                    columns[field] = found
        return Match(layout, {field: columns[field] for field in layout if field in columns})

    def _spread(self, key: str) -> list[int]:
        """The columns x_0, x_1, ... or x[1], x[2], ... of a vector x, in order."""
        numbered = sorted(self._numbered.get(key, ()))
        if not numbered or numbered[0][0] > (len(numbered) > 1):  # a lone x1 is another column
            return []
        return [index for _, index in numbered]

    def unnamed(self, layouts: Sequence[Layout]) -> Match | None:
        """All the named columns in order, if they are as many as a lone input's values."""
        required = [field for field in layouts[0] if not field.optional]
        indices = [index for index, name in enumerate(self.names) if name]
        if len(layouts) == 1 and len(required) == 1 and len(indices) in required[0].row_sizes:
            return Match(layouts[0], {required[0]: indices})
        return None

    def check(self, match: Match, where: str, noun: str) -> None:
        """Refuse a match that lacks a field, or that could be read in two ways."""
        if not match.is_complete:
            raise FormatError(f"{where}: {self._lack(match, noun)}")
        for field, indices in match.columns.items():
            names = [self.names[index] for index in indices]
            if len(names) > 1 and _key(names[0]) == _key(field.name):
                raise FormatError(
                    f"{where}: the {noun}s {listing(names)} all stand for {field.name!r}; keep one"
                )
            chosen = set(indices)
            numbers = [
                n for n, index in self._numbered.get(_key(field.name), ()) if index in chosen
            ]
            if len(numbers) > 1 and sorted(numbers) != list(
                range(low := min(numbers), low + len(names))
            ):
                raise FormatError(
                    f"{where}: the numbers of the {noun}s {listing(names)} skip or repeat"
                )

    def _lack(self, match: Match, noun: str) -> str:
        lacking = match.lacking or list(match.layout)
        present = [name for name in self.names if name]
        message = f"no {noun} for {listing([field.name for field in lacking])}; "
        message += f"the {noun}s are {listing(present)}" if present else f"there is no {noun}"
        taken = {self.names[index] for indices in match.columns.values() for index in indices}
        spare = [name[:_MAX_NAME] for name in present[:1000] if name not in taken]
        first = lacking[0]
        if near := difflib.get_close_matches(first.name, spare, n=1):
            return f"{message}. Rename {near[0]!r} if it is meant"
        if noun == "column" and (size := min(first.row_sizes, default=1)) > 1:
            return f"{message}. Name its columns {first.name}_0 to {first.name}_{size - 1}"
        return message

    def report(self, match: Match, note: Note, noun: str) -> None:
        """Mention what goes unused on either side, since a misspelt name would pass unseen."""
        taken = {index for indices in match.columns.values() for index in indices}
        if spare := [name for index, name in enumerate(self.names) if name and index not in taken]:
            note(f"ignoring the {noun}{'s' * (len(spare) > 1)} {listing(spare)}")
        if absent := [field.name for field in match.layout if field not in match.columns]:
            note(f"no {noun} for the optional {listing(absent)}")
