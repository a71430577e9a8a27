"""Reads tables, JSON, NumPy files, images and sounds as batches for a signature."""

from __future__ import annotations

import base64
import json
import os
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, TextIO

import numpy as np

from tfkit._arrays.casting import Array
from tfkit._errors import FormatError
from tfkit._tables import batches
from tfkit._tables.batches import Batch, Places, Row
from tfkit._tables.columns import Field, Header, Layout, Match, Note, listing
from tfkit._tables.decoders import Conversion
from tfkit._tables.delimited import Table
from tfkit._tables.media import IMAGES, SOUNDS, MediaFiles

SUFFIXES = (".csv", ".tsv", ".txt", ".json", ".jsonl", ".ndjson", ".npy", ".npz")
MEDIA = (*IMAGES, *SOUNDS)
_WHOLE_UP_TO = 64 << 20  # bytes of arrays that go to the model in one call


class InputFile:
    """Iterating gives batches, at least one. `progress()` is the part of the file read so far."""

    def __init__(
        self,
        path: Path,
        layouts: Sequence[Layout],
        *,
        batch_size: int | None = None,
        decimal: str | None = None,
        encoding: str = "utf-8-sig",
        conversion: Conversion = Conversion(),  # noqa: B008 (it is frozen)
        note: Note = lambda text: None,
    ) -> None:
        self._path, self._suffix = path, path.suffix.lower()
        self._is_media, self._conversion = self._suffix in MEDIA or path.is_dir(), conversion
        if not self._is_media and conversion != Conversion():
            raise FormatError(f"{path} is neither an image nor a sound, so it can't be converted")
        if not self._is_media and self._suffix not in SUFFIXES:
            advice = "save it as CSV" if "xls" in self._suffix or self._suffix == ".ods" else ""
            advice = advice or f"give a folder, or one of {' '.join(SUFFIXES + MEDIA)}"
            raise FormatError(f"{path} is not a kind of file that tfkit reads; {advice}")
        self._layouts, self._note = layouts, note
        self._batch_size, self._decimal, self._encoding = batch_size, decimal, encoding
        self.progress: Callable[[], float] = lambda: 0.0

    def __iter__(self) -> Iterator[Batch]:
        try:
            if self._is_media:
                yield from self._from_media()
            elif self._suffix in (".npy", ".npz"):
                yield from self._from_columns(_load_arrays(self._path), "array")
            else:
                with self._path.open(encoding=self._encoding, newline="") as text:
                    yield from self._from_text(text)
        except OSError as error:
            where = error.filename or self._path
            raise FormatError(f"cannot read {where}: {error.strerror}") from None
        except UnicodeError:
            raise FormatError(
                f"{self._path} is not {self._encoding.removesuffix('-sig')} text; "
                "save it as UTF-8, or name its encoding with --encoding, such as cp1252 or utf-16"
            ) from None

    def _from_media(self) -> Iterator[Batch]:
        field = self._lone_field(str(self._path), "array of a .npz file")
        files = MediaFiles(self._path, field, self._conversion, self._note)
        self.progress = files.progress
        return files.batches(self._batch_size)

    def _from_text(self, text: TextIO) -> Iterator[Batch]:
        size = os.fstat(text.fileno()).st_size
        if not size and self._path.is_file():
            raise FormatError(f"{self._path} is empty")
        self.progress = lambda: text.buffer.tell() / size if size and not text.closed else 1.0
        if self._suffix == ".json":
            return self._from_json(text.read())
        if self._suffix in (".jsonl", ".ndjson"):
            return self._from_lines(text)
        delimiters = "\t,;|" if self._suffix == ".tsv" else ",;\t|"
        if self._decimal == ",":  # then one column of 12,5 is not two
            delimiters = delimiters.replace(",", "") + ","
        places = Places(str(self._path))
        table = Table(
            text, self._layouts, places, self._note, decimal=self._decimal, delimiters=delimiters
        )
        return self._stack(table.rows(), table.fields, places)

    def _stack(self, rows: Iterable[Row], fields: Layout, places: Places) -> Iterator[Batch]:
        batch = None
        for batch in batches.stack_rows(rows, places, self._batch_size):
            yield batch
        if batch is None:
            yield batches.empty_batch(fields, places)

    def _from_lines(self, lines: Iterable[str]) -> Iterator[Batch]:
        records = (
            (number, _parse_json(line, self._path, number))
            for number, line in enumerate(lines, 1)
            if line.strip()
        )
        return self._from_records(records, Places(str(self._path), "line", "key"))

    def _from_json(self, text: str) -> Iterator[Batch]:
        document = _parse_json(text, self._path)
        wanted = {field.name for layout in self._layouts for field in layout}
        # TensorFlow Serving's requests, and exports that put their rows under one key.
        if isinstance(document, dict) and wanted.isdisjoint(document):
            tables = [key for key, value in document.items() if _has_records(value)]
            served = [key for key in ("instances", "inputs") if key in document]
            if len(keys := served or tables) == 1:
                document = document[keys[0]]
        if document == [] or _has_records(document):
            records = enumerate(self._counted(document), 1)
            return self._from_records(records, Places(str(self._path), "row", "key"))
        return self._from_columns(document, "key")

    def _counted(self, items: Sequence[Any]) -> Iterator[Any]:
        done = 0
        self.progress = lambda: done / max(len(items), 1)
        for item in items:
            done += 1
            yield item

    def _lone_field(self, where: str, noun: str) -> Field:
        for layout in self._layouts:
            if len(fields := [field for field in layout if not field.optional] or layout) == 1:
                return fields[0]
        names = listing([field.name for field in self._layouts[-1]])
        raise FormatError(f"{where} has one unnamed value; give a named {noun} for each of {names}")

    def _match(self, names: Sequence[str], where: str, noun: str, *, report: bool) -> Match:
        header = Header(names)
        match = header.match(self._layouts)
        header.check(match, where, noun)
        if report:
            header.report(match, self._note, noun)
        return match

    def _from_records(self, records: Iterable[tuple[int, Any]], places: Places) -> Iterator[Batch]:
        def rows() -> Iterator[Row]:
            names, match = None, None
            for number, record in records:
                if not isinstance(record, dict):
                    yield Row(
                        number, {self._lone_field(places.rows(number, number), "key"): record}
                    )
                    continue
                if match is None or list(record) != names:
                    names = list(record)
                    where = places.rows(number, number)
                    match = self._match(names, where, "key", report=match is None)
                given = _pick(match, list(record.values()))
                listed = dict.fromkeys(field for field in match.layout if field.listed)
                yield Row(number, listed | given)

        required = [field for field in self._layouts[0] if not field.optional]
        return self._stack(rows(), required, places)

    def _from_columns(self, document: Any, noun: str) -> Iterator[Batch]:
        """Whole tensors, which are split into rows only if they are long or do not fit."""
        places = Places(str(self._path), "row", noun)
        if isinstance(document, dict) and list(document) == ["arr_0"]:
            document = document["arr_0"]  # np.savez's name for an unnamed array
        if isinstance(document, dict):
            match = self._match(list(document), places.file, noun, report=True)
            values = list(document.values())
            columns = {
                field: value if len(match.columns[field]) == 1 else _side_by_side(value, places)
                for field, value in _pick(match, values).items()
            }
        else:
            columns = {self._lone_field(places.file, noun): document}
        for field, value in columns.items():
            if field.listed:
                columns[field] = value if _is_sized(value) else [value]
            elif not isinstance(value, np.ndarray) and not _has_uneven_rows(value):
                columns[field] = batches.cast(value, field, f"{places.file}, {noun} {field.name!r}")
        fitted = {field: _fit(value, field) for field, value in columns.items()}
        lengths = {len(value) if _is_sized(value) else None for value in columns.values()}
        count = lengths.pop() if len(lengths) == 1 else None
        fits = all(value is not None for value in fitted.values())
        if count is not None and (not fits or self._is_long(columns)):
            indices = self._counted(range(count))
            rows = (Row(i + 1, {f: value[i] for f, value in columns.items()}) for i in indices)
            return self._stack(rows, list(columns), places)
        if any(field.listed for field in columns):
            raise FormatError(f"{places.file}: every {noun} must have the same number of rows")
        whole = {f: columns[f] if value is None else value for f, value in fitted.items()}
        return iter([Batch(whole, places.file)])

    def _is_long(self, columns: Mapping[Field, Any]) -> bool:
        if not all(_rows_may_vary(field, array) for field, array in columns.items()):
            return False
        if self._batch_size is not None:
            return any(len(array) > self._batch_size for array in columns.values())
        size = sum(array.nbytes for array in columns.values() if array.ndim > 1)
        if size > _WHOLE_UP_TO:
            self._note("feeding the first axis in batches; --batch-size all feeds it whole")
        return size > _WHOLE_UP_TO


def _is_sized(value: Any) -> bool:
    return isinstance(value, list) or (isinstance(value, np.ndarray) and value.ndim > 0)


def _has_records(value: Any) -> bool:
    return isinstance(value, list) and bool(value) and isinstance(value[0], dict)


def _has_uneven_rows(value: Any) -> bool:
    rows = value if isinstance(value, list) else ()
    return len({len(row) if isinstance(row, list) else None for row in rows}) > 1


def _rows_may_vary(field: Field, array: Array) -> bool:
    if field.shape is None:
        return True
    return field.shape[:1] == (None,) and batches.padded(array.shape, field.shape) is not None


def _pick(match: Match, values: Sequence[Any]) -> dict[Field, Any]:
    picked = {
        field: values[at[0]] if len(at) == 1 else [values[index] for index in at]
        for field, at in match.columns.items()
    }
    return {f: value for f, value in picked.items() if value is not None or not f.optional}


def _side_by_side(columns: list[Any], places: Places) -> list[Any]:
    """x_0, x_1, ... as the rows of x."""
    lengths = {len(column) if _is_sized(column) else None for column in columns}
    if len(lengths) > 1:
        raise FormatError(f"{places.file}: numbered {places.column}s must be of one length")
    return columns if None in lengths else [list(row) for row in zip(*columns, strict=True)]


def _fit(array: Any, field: Field) -> Array | None:
    """The array as the whole input, with sizes of 1 added where the input has them."""
    if field.listed or not isinstance(array, np.ndarray):
        return None
    if field.shape is None:
        return array
    shape = batches.padded(array.shape, field.shape)
    shape = batches.padded((1, *array.shape), field.shape) if shape is None else shape
    return None if shape is None else array.reshape(shape)


def _decode_bytes(members: dict[str, Any]) -> Any:
    """{"b64": ...} is how TensorFlow Serving writes bytes."""
    if len(members) == 1 and isinstance(members.get("b64"), str):
        return base64.b64decode(members["b64"], validate=True)
    return members


_JSON = json.JSONDecoder(object_hook=_decode_bytes)


def _parse_json(text: str, path: Path, line: int | None = None) -> Any:
    try:
        return _JSON.decode(text)
    except json.JSONDecodeError as error:
        where = f"{path}, line {line or error.lineno}, column {error.colno}"
        advice = ""
        if error.msg == "Extra data" and line is None:
            advice = "; if each line is a row, name the file .jsonl"
        elif line and text.strip() in ("[", "{"):
            advice = "; if the file is one document, name it .json"
        near = text[max(error.pos - 12, 0) : error.pos + 12].strip()
        raise FormatError(
            f"{where} is not valid JSON: {error.msg}, near {near!r}{advice}"
        ) from None
    except (ValueError, RecursionError) as error:
        where = f"{path}, line {line}" if line else str(path)
        raise FormatError(f"{where} cannot be read as JSON: {error}") from None


def _load_arrays(path: Path) -> Array | dict[str, Array]:
    """An array, or arrays by name. Pickles are refused."""
    with path.open("rb") as file:
        start = file.read(6)
    if not start.startswith((b"\x93NUMPY", b"PK\x03\x04")):
        raise FormatError(f"{path} is not a NumPy file; write it with np.save or np.savez")
    try:
        if start.startswith(b"PK"):
            with path.open("rb") as file, np.load(file, allow_pickle=False) as archive:
                return {name: np.asarray(archive[name]) for name in archive.files}
        loaded = np.load(path, mmap_mode="r", allow_pickle=False)
    except Exception as error:  # NumPy, zipfile and zlib each have their own
        if "Python objects" in str(error) or "Object arrays" in str(error):
            raise FormatError(
                f"{path} holds pickled Python objects, which tfkit never loads; "
                "save text with dtype=str"
            ) from None
        raise FormatError(f"{path} is cut short or damaged ({error})") from None
    array = np.asarray(loaded)
    return {name: array[name] for name in array.dtype.names} if array.dtype.names else array
