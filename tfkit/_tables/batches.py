"""Stacks the rows of an input file into batches of the shapes that a signature takes."""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from tfkit._arrays.casting import Array, to_array
from tfkit._arrays.tensor_spec import MAX_RANK, format_shape
from tfkit._errors import ArgumentError, FormatError
from tfkit._formats.signature_info import Sizes
from tfkit._tables.columns import Field
from tfkit._tables.values import BadValue, Parsers

Dims: TypeAlias = tuple[int, ...]

_ROWS = 1024
_VALUES = 1 << 20


class Row(NamedTuple):
    number: int
    values: dict[Field, Any]


@dataclass(frozen=True)
class Batch:
    """One call's inputs: an array for a tensor, and each row's list for a listed field."""

    values: Mapping[Field, Any]
    where: str
    rows: int | None = None  # None when the file gave whole tensors
    stacked: bool = False  # whether the first axis counts rows
    files: Sequence[str] = ()  # the file of each row, for images and sounds


@dataclass(frozen=True)
class Places:
    """How messages speak of a file."""

    file: str
    row: str = "row"
    column: str = "column"

    def rows(self, first: int, last: int) -> str:
        span = f"{self.row} {first}" if first == last else f"{self.row}s {first} to {last}"
        return f"{self.file}, {span}"

    def value(self, row: int, name: str) -> str:
        return f"{self.rows(row, row)}, {self.column} {name!r}"


def agrees(given: Dims, wanted: Sizes) -> bool:
    if wanted is None:
        return True
    pairs = zip(given, wanted, strict=False)
    return len(given) == len(wanted) and all(size in (None, got) for got, size in pairs)


def padded(given: Dims, wanted: tuple[int | None, ...]) -> Dims | None:
    """`given` with sizes of 1 after it, if that makes it what is wanted."""
    shape = given + (1,) * (len(wanted) - len(given))
    return shape if agrees(shape, wanted) else None


def _reshaped(given: Dims, wanted: tuple[int | None, ...]) -> Dims | None:
    known = tuple(size for size in wanted if size is not None)
    if len(given) <= 1 and len(known) == len(wanted) and math.prod(given) == math.prod(known):
        return known
    return padded(given, wanted)


def _shape_of(value: Any) -> Dims:
    if isinstance(value, np.ndarray):
        return tuple(value.shape)
    shape: Dims = ()
    while isinstance(value, list) and len(shape) <= MAX_RANK:
        shape += (len(value),)
        value = value[0] if value else None
    return shape


def cast(value: Any, field: Field, where: str) -> Array:
    try:
        try:
            return to_array(value, field.dtype, where)
        except ArgumentError:
            if field.dtype == "string" or not isinstance(value, list | str):
                raise
        # JSON has only text for NaN, and many writers use text for 64-bit integers.
        parse = Parsers(".").scalar_parser(field.dtype)
        items = np.array(value, dtype=object)
        parsed = [parse(item) if isinstance(item, str) else item for item in items.ravel()]
        boxed = np.fromiter(parsed, object, len(parsed)).reshape(items.shape)
        return to_array(boxed, field.dtype, where)
    except ArgumentError as error:
        raise FormatError(str(error)) from None
    except (BadValue, ValueError) as error:
        raise FormatError(f"{where}: {error}") from None


def as_listed(value: Any, field: Field, where: str) -> Any:
    """One row of a listed field."""
    if value is None:
        if field.shape is not None and not field.optional:
            raise FormatError(f"{where} has no value, and the model requires one")
        return []
    if len(_shape_of(value)) > 1 and field.shape is None:
        return value  # ragged, perhaps, so that only the call can check it
    array = cast(value, field, where).ravel()
    if field.row_sizes not in ([], [array.size]) and (array.size or not field.optional):
        raise FormatError(f"{where} must have {field.row_sizes[0]} values, but has {array.size}")
    return array


class _Plan:
    """How rows whose values have these shapes become a batch."""

    def __init__(self, shapes: Mapping[Field, Dims], size: int | None, row: int, places: Places):
        self.places = places
        self.whole: dict[Field, Dims] = {}  # the row is the whole tensor
        self.example: dict[Field, Dims] = {}  # the row is one of the tensor's rows
        for field, given in shapes.items():
            if not field.listed:
                self._place(field, given, row)
        fixed = [f.shape[0] for f in self.example if f.shape and f.shape[0] is not None]
        self.exact = 1 if self.whole else max(min(fixed), 1) if fixed else None
        per_row = sum(map(math.prod, self.example.values()))
        self.capacity = self.exact or size or max(1, min(_ROWS, _VALUES // max(per_row, 1)))
        self.stacked = len(self.whole) < len(shapes)

    def _place(self, field: Field, given: Dims, row: int) -> None:
        wanted = field.shape
        if wanted is None:
            self.example[field] = given
        elif wanted[:1] == (1,) and agrees(given, wanted):
            self.example[field] = given[1:]
        elif agrees(given, wanted):
            self.whole[field] = given
        elif wanted and (shape := _reshaped(given, wanted[1:])) is not None:
            self.example[field] = shape
        elif given and (shape := _reshaped(given, wanted)) is not None and None not in wanted:
            self.whole[field] = shape
        else:
            got = f"has shape {format_shape(given)}" if given else "is a single value"
            raise FormatError(
                f"{self.places.value(row, field.name)} {got}, which is not a row of "
                f"{field.dtype}{format_shape(wanted)}"
            )

    def batch(self, rows: list[Row]) -> Batch:
        where = self.places.rows(rows[0].number, rows[-1].number)
        if self.exact and len(rows) < self.exact:
            raise FormatError(
                f"{where}: the model takes {self.exact} rows at a time, and {len(rows)} are left"
            )
        values: dict[Field, Any] = {}
        for field in rows[0].values:
            if field.listed:
                values[field] = [
                    as_listed(r.values[field], field, self._at(r, field)) for r in rows
                ]
            else:
                shape = self.whole.get(field, (len(rows), *self.example.get(field, ())))
                values[field] = self._stack(field, rows).reshape(shape)
        return Batch(values, where, len(rows), self.stacked)

    def _at(self, row: Row, field: Field) -> str:
        return self.places.value(row.number, field.name)

    def _stack(self, field: Field, rows: list[Row]) -> Array:
        try:
            return to_array([row.values[field] for row in rows], field.dtype, "")
        except ArgumentError:  # again, one by one, to learn which row it is
            return np.stack([cast(row.values[field], field, self._at(row, field)) for row in rows])


def stack_rows(rows: Iterable[Row], places: Places, size: int | None) -> Iterator[Batch]:
    """Batches of at most `size` rows. A batch also ends where the shapes of the rows change."""
    pending: list[Row] = []
    plan, last_shapes = None, None
    for row in rows:
        shapes = [
            (field, () if field.listed or type(value) is float else _shape_of(value))
            for field, value in row.values.items()
        ]
        if plan is None or shapes != last_shapes:
            if plan and pending:
                yield plan.batch(pending)
            plan, last_shapes, pending = _Plan(dict(shapes), size, row.number, places), shapes, []
        pending.append(row)
        if len(pending) == plan.capacity:
            yield plan.batch(pending)
            pending = []
    if plan and pending:
        yield plan.batch(pending)


def empty_batch(fields: Iterable[Field], places: Places) -> Batch:
    """What a file without rows gives a model that can take none."""
    values: dict[Field, Any] = {}
    for field in fields:
        shape = (None,) if field.shape is None else field.shape
        if not field.listed and shape[:1] != (None,):
            raise FormatError(f"{places.file} has no rows")
        sizes = [size or 0 for size in shape]
        values[field] = [] if field.listed else np.empty(sizes, field.dtype.numpy)
    return Batch(values, places.file, 0, stacked=True)
