"""Reads the rows of a CSV or TSV file."""

from __future__ import annotations

import contextlib
import csv
import itertools
import unicodedata
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, NamedTuple

from tfkit._errors import FormatError
from tfkit._tables.batches import Places, Row
from tfkit._tables.columns import Field, Header, Layout, Match, Note
from tfkit._tables.totals import judge_last_row
from tfkit._tables.values import BadValue, Parsers, is_number

MAX_VALUE = 64 << 20
_HEADER_WITHIN = 50  # rows
_SAMPLE_LINES, _SAMPLE_SIZE = 1000, 1 << 20
_NAMES_SEARCHED = 100_000  # for the header; titles are narrow, so wide rows end the search early


class _Start(NamedTuple):
    """A reading of where the table starts."""

    delimiter: str
    header_row: int  # 0 if there is none
    texts: list[str]
    header: Header
    match: Match


def _is_blank(texts: list[str]) -> bool:
    return not any(map(str.strip, texts))


def _sample(lines: Iterable[str], delimiter: str) -> Iterator[tuple[int, list[str]]]:
    with contextlib.suppress(csv.Error):  # the real reading reports it, with its row
        for number, texts in enumerate(csv.reader(lines, delimiter=delimiter), 1):
            if not _is_blank(texts):
                yield number, texts


class Table:
    """A delimited file whose header has been found and matched."""

    def __init__(
        self,
        lines: Iterator[str],
        layouts: Sequence[Layout],
        places: Places,
        note: Note,
        *,
        decimal: str | None,
        delimiters: str,
    ) -> None:
        csv.field_size_limit(MAX_VALUE)
        self._places, self._note = places, note
        head: list[str] = []
        size = 0
        for line in lines:
            head.append(line)
            size += len(line)
            if len(head) >= _SAMPLE_LINES or (size > _SAMPLE_SIZE and len(head) > _HEADER_WITHIN):
                break
        self._lines = itertools.chain(head, lines)
        self._start = start = _find_start(head, layouts, delimiters, places, note)
        if not (start.header_row or decimal) and len(start.texts) == 1:
            _refuse_commas(head, places)
        self.fields = list(start.match.columns)
        self._parsers = Parsers(decimal, start.delimiter)
        numeric = [i for f, at in start.match.columns.items() if f.dtype != "string" for i in at]
        rows = (texts for n, texts in _sample(head, start.delimiter) if n > start.header_row)
        self._parsers.learn(texts[i] for texts in rows for i in numeric if i < len(texts))

    def _parser(self, field: Field, indices: list[int]) -> Callable[[str], Any]:
        if len(indices) == 1:
            return self._parsers.parser(field)
        return self._parsers.scalar_parser(field.dtype)

    def _records(self) -> Iterator[tuple[int, list[str]]]:
        start = self._start
        # Spaces around the names show that the file was laid out by hand; otherwise they are data.
        spaced = any(text != text.strip() for text in start.texts)
        reader = csv.reader(self._lines, delimiter=start.delimiter)
        for _ in range(start.header_row):
            next(reader, None)
        reader = csv.reader(
            self._lines, delimiter=start.delimiter, skipinitialspace=spaced, strict=True
        )
        number = start.header_row
        try:
            for number, texts in enumerate(reader, start.header_row + 1):
                is_empty_text = texts == [""] and len(start.texts) == 1  # it was written as ""
                repeats_header = texts == start.texts and start.header_row and len(texts) > 1
                if is_empty_text or not (_is_blank(texts) or repeats_header):
                    yield number, [text.strip() for text in texts] if spaced else texts
        except csv.Error as error:
            where = self._places.rows(number + 1, number + 1)
            raise FormatError(f"{where}: {error}; is a quotation mark unmatched?") from None

    def _without_totals(self, sums: list[Any]) -> Iterator[tuple[int, list[str]]]:
        """The records, but for a last one of totals. The caller adds each to `sums`."""
        records = self._records()
        count, last = 0, next(records, None)
        if last is None:
            return
        for record in records:
            yield last
            count, last = count + 1, record
        columns = self._start.match.columns.items()
        parsers = {
            index: self._parsers.scalar_parser(field.dtype)
            for field, indices in columns
            for index in indices
            if field.dtype._kind in "iuf" and (len(indices) > 1 or 1 in field.row_sizes)
        }
        verdict = judge_last_row(last[1], parsers, sums, count) if count else "data"
        where = self._places.rows(last[0], last[0])
        if verdict == "totals":
            self._note(f"{where} holds the totals of the rows above it, and is left out")
            return
        if verdict == "doubtful":
            self._note(f"{where} may hold totals, but is taken as data; if it does, delete it")
        yield last

    def rows(self) -> Iterator[Row]:
        columns = self._start.match.columns
        readers = [(field, at, self._parser(field, at)) for field, at in columns.items()]
        width = len(self._start.texts)
        needed = max(
            (max(at) + 1 for field, at in columns.items() if not field.optional), default=0
        )
        strings = [i for field, at in columns.items() if field.dtype == "string" for i in at]
        sums: list[Any] = [0] * width
        for number, texts in self._without_totals(sums):
            if len(texts) != width:
                self._check_length(number, texts, needed)
                texts += [""] * (width - len(texts))
            for index in strings:
                if oddity := _oddity(texts[index]):
                    where = self._places.value(number, self._start.header.names[index])
                    self._note(f"{where} has {oddity}, and text is kept as it is")
                    strings = []  # once is enough
                    break
            values, index = {}, 0
            try:
                for field, indices, parse in readers:
                    parsed = []
                    for index in indices:
                        parsed.append(value := parse(texts[index]))
                        if type(value) is float or (type(value) is int and abs(value) < 1e30):
                            sums[index] += value
                    value = parsed[0] if len(parsed) == 1 else parsed
                    if value is not None or field.listed:
                        values[field] = value
            except BadValue as error:
                where = self._places.value(number, self._start.header.names[index])
                raise FormatError(f"{where}: {error}") from None
            yield Row(number, values)

    def _check_length(self, number: int, texts: list[str], needed: int) -> None:
        names = self._start.header.names
        counts = (
            f"{self._places.rows(number, number)} has {len(texts)} values for {len(names)} columns"
        )
        if len(texts) < needed:
            raise FormatError(
                f"{counts}: it ends after {texts[-1][-40:]!r}, before column {names[len(texts)]!r}"
            )
        if not _is_blank(texts[len(names) :]):
            advice = f"put quotes around text with {self._start.delimiter!r} in it"
            if self._start.delimiter == ",":
                advice += ", and for decimal commas use semicolons or --decimal ,"
            raise FormatError(f"{counts}; {advice}")


def _oddity(text: str) -> str | None:
    """What can't be seen in a text, and would make a model's vocabulary miss it."""
    if text != text.strip():
        return "spaces around its text"
    return None if unicodedata.is_normalized("NFC", text) else "accents apart from their letters"


def _refuse_commas(lines: list[str], places: Places) -> None:
    """Without a header, nothing tells whether 1,5 is one number or two."""
    for number, texts in _sample(lines, ","):
        if not _is_blank(texts[1:]):
            raise FormatError(
                f"{places.rows(number, number)} has {len(texts)} values, but the model takes one "
                "number; give the file a header, or use --decimal , for decimal commas"
            )


def _header_candidates(head: list[str], delimiter: str) -> Iterator[tuple[int, list[str]]]:
    seen = 0
    for number, texts in itertools.islice(_sample(head, delimiter), _HEADER_WITHIN):
        yield number, texts
        if (seen := seen + sum(map(bool, texts))) > _NAMES_SEARCHED:
            return


def _find_start(
    head: list[str], layouts: Sequence[Layout], delimiters: str, places: Places, note: Note
) -> _Start:
    """The delimiter and the row that name the most of what is wanted."""
    readings = [
        _Start(delimiter, number, texts, header := Header(texts), header.match(layouts))
        for delimiter in delimiters
        for number, texts in _header_candidates(head, delimiter)
    ]
    if not readings:
        raise FormatError(f"{places.file} is empty")
    first_row = min(reading.header_row for reading in readings)
    best = max(readings, key=lambda r: (r.match.is_complete, len(r.match.columns), len(r.texts)))
    if not best.match.columns:
        if unnamed := _unnamed(readings, layouts, places):
            ((field, indices),) = unnamed.match.columns.items()
            if unnamed.header_row:
                note(f"taking the {len(indices)} columns, in the file's order, as {field.name!r}")
            else:
                note(f"there is no header; taking every row as {field.name!r}")
            return unnamed
        if len(best.texts) == 1 or any(map(is_number, best.texts)):
            best = max(
                (r for r in readings if r.header_row == first_row), key=lambda r: len(r.texts)
            )
    best.header.check(best.match, places.rows(best.header_row, best.header_row), "column")
    if best.header_row > first_row:
        note(f"skipping what is above the header in row {best.header_row}")
    best.header.report(best.match, note, "column")
    return best


def _unnamed(readings: list[_Start], layouts: Sequence[Layout], places: Places) -> _Start | None:
    """For a lone input: columns under names of their own, or numbers with no header."""
    readings = sorted(readings, key=lambda r: (r.header_row, -len(r.texts)))
    flawed = None  # a first row with a bad value, unless it proves to be a title
    for reading in readings:
        texts = [text.strip() for text in reading.texts]
        names = [text for text in texts if text]
        is_counting = len(names) > 1 and names == [str(n) for n in range(len(names))]
        is_from_pandas = is_counting and texts == ["", *names]  # an array, with its index
        is_header = is_from_pandas or (len(names) > 1 and not any(map(is_number, names)))
        if is_header and (match := reading.header.unnamed(layouts)):
            return reading._replace(match=match)
        if reading.header_row != readings[0].header_row or not any(map(is_number, texts)):
            continue
        numbered = Header([str(index + 1) for index in range(len(texts))])
        if not (match := numbered.unnamed(layouts)):
            continue
        (field,) = match.columns
        if field.dtype == "string":
            continue
        if is_counting:
            raise FormatError(
                f"{places.rows(reading.header_row, reading.header_row)} may be a header or data; "
                f"give the file a header with the names {field.name}_0, {field.name}_1, ..."
            )
        start = _Start(reading.delimiter, 0, reading.texts, numbered, match)
        if all(map(is_number, texts)):
            return start
        flawed = flawed or start
    return flawed
