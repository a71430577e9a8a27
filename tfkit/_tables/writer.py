"""Writes a signature's results as CSV, TSV, JSON, JSON Lines, .npy or .npz, a batch at a time."""

from __future__ import annotations

import abc
import base64
import contextlib
import csv
import json
import math
import shutil
import tempfile
import zipfile
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import IO, Any, TextIO, TypeAlias

import numpy as np

from tfkit._arrays.casting import Array
from tfkit._arrays.tensor_spec import Shape
from tfkit._display.parts import printable
from tfkit._errors import FormatError
from tfkit._files import replacing

Results: TypeAlias = Mapping[str, Any]  # an array, or a list of rows for a ragged or sparse output

SUFFIXES = (".csv", ".tsv", ".json", ".jsonl", ".ndjson", ".npy", ".npz")
_FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r")
_MAX_SPREAD = 16000  # columns for one output; spreadsheets stop soon after


def plain(value: Any) -> Any:
    """Lists, numbers and text that JSON can hold. Floats get the fewest digits that are exact."""
    if isinstance(value, np.generic) and not isinstance(value, bytes):
        value = np.asarray(value)
    if isinstance(value, np.ndarray):
        if value.dtype.kind in "biu":
            return value.tolist()
        if value.dtype.kind == "c":
            return np.char.strip(value.astype(str), "()").tolist()
        if value.dtype.kind != "O":
            narrow = value if value.dtype.isbuiltin == 1 else value.astype(np.float32)
            value = narrow.astype(str).astype(np.float64)
            if np.isfinite(value).all():
                return value.tolist()
        value = value.tolist()
    if isinstance(value, list):
        return [plain(item) for item in value]
    if isinstance(value, dict):
        return {key: plain(item) for key, item in value.items()}
    if isinstance(value, bytes):
        try:
            return value.decode()
        except UnicodeDecodeError:
            return {"b64": base64.b64encode(value).decode()}
    return json.dumps(value) if isinstance(value, float) and not math.isfinite(value) else value


_to_json = json.JSONEncoder(ensure_ascii=False).encode


class Writer(abc.ABC):
    @abc.abstractmethod
    def write_rows(self, results: Results) -> None:
        """Add results that all have one row for each input row."""

    def write_whole(self, results: Results) -> None:
        """Write the only results there will be."""
        sized = {name: v for name, v in results.items() if isinstance(v, list) or v.ndim}
        lengths = {len(value) for value in sized.values()}
        if len(lengths) == 1:  # scalars repeat beside the others
            count = lengths.pop()
            self.write_rows({n: v if n in sized else v.repeat(count) for n, v in results.items()})
        else:
            self.write_rows({name: as_one_row(value) for name, value in results.items()})

    def finish(self) -> None:  # noqa: B027 (most writers hold nothing back)
        """Write what has been held back."""


def as_one_row(value: Any) -> Any:
    return [value] if isinstance(value, list) else value[None]


class Delimited(Writer):
    """A vector of fixed length gets a column for each value; any other list is one JSON value."""

    def __init__(
        self, stream: TextIO, delimiter: str, shapes: Mapping[str, Shape], *, terminal: bool = False
    ) -> None:
        self._stream, self._shapes, self._terminal = stream, shapes, terminal
        # With \r\n as the terminator, the csv module quotes a value that holds either one.
        self._writer = csv.writer(self, delimiter=delimiter, lineterminator="\r\n")
        self._widths: dict[str, int] | None = None  # 0 for an output in one column

    def write(self, line: str) -> None:
        line = line.removesuffix("\r\n")
        self._stream.write((printable(line) if self._terminal else line) + "\n")

    def _width(self, name: str, rows: Any) -> int:
        shape = self._shapes.get(name)
        if isinstance(rows, list) or rows.ndim != 2 or not shape or shape[-1] != rows.shape[1]:
            return 0
        return int(rows.shape[1]) if rows.shape[1] <= _MAX_SPREAD else 0

    def write_rows(self, results: Results) -> None:
        if self._widths is None:
            self._widths = {name: self._width(name, rows) for name, rows in results.items()}
            self._writer.writerow(
                _inert(f"{name}[{index}]" if width > 1 else name)
                for name, width in self._widths.items()
                for index in range(width or 1)
            )
        columns = []
        for name, rows in results.items():
            width = self._widths[name]
            if width and self._width(name, rows) != width:
                raise FormatError(f"output {name!r} changes shape from row to row; write .jsonl")
            columns += [_column(rows[:, i]) for i in range(width)] if width else [_column(rows)]
        self._writer.writerows(zip(*columns, strict=True))


def _inert(text: str) -> str:
    """Text that a spreadsheet will not take for a formula."""
    is_formula = text.startswith(_FORMULA_STARTS) or text.lstrip().startswith(_FORMULA_STARTS)
    return f"'{text}" if is_formula else text


def _column(rows: Any) -> list[Any]:
    if isinstance(rows, list) or rows.ndim > 1:
        return [_to_json(row) for row in plain(rows)]
    if rows.dtype == object:
        return [_inert(item.decode(errors="backslashreplace")) for item in rows]
    values: list[Any] = plain(rows)
    return values


class _Lines(Writer):
    def __init__(self, stream: TextIO) -> None:
        self._stream = stream

    def write_rows(self, results: Results) -> None:
        for row in zip(*map(plain, results.values()), strict=True):
            self._stream.write(_to_json(dict(zip(results, row, strict=True))) + "\n")


class _Spooling(Writer):
    """A format that holds one output after another, so each waits in a scratch file."""

    def __init__(self, path: Path, stack: contextlib.ExitStack) -> None:
        self._path, self._stack = path, stack
        self._spools: dict[str, IO[bytes]] = {}

    def _spool(self, name: str) -> IO[bytes]:
        if name not in self._spools:
            scratch = tempfile.TemporaryFile(dir=self._path.parent)  # noqa: SIM115
            self._spools[name] = self._stack.enter_context(scratch)
        return self._spools[name]


class _Json(_Spooling):
    _brackets = b"[", b"]"

    def write_rows(self, results: Results) -> None:
        for name, rows in results.items():
            spool = self._spool(name)
            if len(rows):
                spool.write(b", " * bool(spool.tell()) + _to_json(plain(rows))[1:-1].encode())

    def write_whole(self, results: Results) -> None:
        self._brackets = b"", b""
        for name, value in results.items():
            self._spool(name).write(_to_json(plain(value)).encode())

    def finish(self) -> None:
        with self._path.open("wb") as file:
            file.write(b"{")
            for index, (name, spool) in enumerate(self._spools.items()):
                file.write(f"{',' * bool(index)}\n  {_to_json(name)}: ".encode())
                file.write(self._brackets[0])
                spool.seek(0)
                shutil.copyfileobj(spool, file)
                file.write(self._brackets[1])
            file.write(b"\n}\n")


class _Arrays(_Spooling):
    def __init__(self, path: Path, stack: contextlib.ExitStack, *, zipped: bool) -> None:
        super().__init__(path, stack)
        self._zipped = zipped
        self._pieces: dict[str, list[tuple[np.dtype[Any], tuple[int, ...]]]] = {}

    def write_rows(self, results: Results) -> None:
        for name, value in results.items():
            pieces = self._pieces.setdefault(name, [])
            if isinstance(value, list) or (pieces and pieces[0][1][1:] != value.shape[1:]):
                raise FormatError(f"output {name!r} has rows of different shapes; write .jsonl")
            array = _without_objects(value)
            np.save(self._spool(name), array, allow_pickle=False)
            pieces.append((array.dtype, array.shape))

    write_whole = write_rows

    def _copy(self, name: str, file: IO[bytes]) -> None:
        pieces, spool = self._pieces[name], self._spools[name]
        dtype = np.result_type(*{dtype for dtype, _ in pieces})
        shape = pieces[0][1]
        shape = (sum(each[0] for _, each in pieces), *shape[1:]) if shape else ()
        header = {"descr": dtype.str, "fortran_order": False, "shape": shape}
        np.lib.format.write_array_header_1_0(file, header)
        spool.seek(0)
        for _ in pieces:
            file.write(np.load(spool).astype(dtype, copy=False).tobytes())

    def finish(self) -> None:
        if not self._zipped:
            with self._path.open("wb") as file:
                self._copy(next(iter(self._pieces)), file)
            return
        with zipfile.ZipFile(self._path, "w") as archive:
            for name in self._pieces:
                with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                    self._copy(name, member)


def _without_objects(array: Array) -> Array:
    """What NumPy can save without pickle: fixed-width bytes for text, float32 for bfloat16."""
    if array.dtype == object:
        return array.astype(bytes)
    return array.astype(np.float32) if array.dtype.isbuiltin == 2 else array


@contextlib.contextmanager
def result_file(path: Path, shapes: Mapping[str, Shape]) -> Iterator[Writer]:
    """A writer for outputs of these shapes. The file appears only if the block succeeds."""
    suffix = path.suffix.lower()
    if suffix not in SUFFIXES:
        raise FormatError(f"cannot write {path}: its name must end in one of {' '.join(SUFFIXES)}")
    if suffix == ".npy" and len(shapes) != 1:
        raise FormatError(f"{path} can hold one output, and there are {len(shapes)}; write .npz")
    if path.is_dir() or not path.parent.is_dir():
        problem = "it is a folder" if path.is_dir() else f"there is no folder {path.parent}"
        raise FormatError(f"cannot write {path}: {problem}")
    with replacing(path) as scratch, contextlib.ExitStack() as stack:
        writer: Writer
        if suffix in (".npy", ".npz"):
            writer = _Arrays(scratch, stack, zipped=suffix == ".npz")
        elif suffix == ".json":
            writer = _Json(scratch, stack)
        else:
            stream = stack.enter_context(scratch.open("w", encoding="utf-8", newline=""))
            delimiter = {".csv": ",", ".tsv": "\t"}.get(suffix)
            writer = Delimited(stream, delimiter, shapes) if delimiter else _Lines(stream)
        yield writer
        writer.finish()
