"""The folder in which a sweep keeps its results. docs/formats.md describes the format.

Each run appends to files of its own, so processes need no lock, even on a network file system, and
whatever stops a run can only cut its last line short.
"""

from __future__ import annotations

import contextlib
import json
import os
import resource
import time
import weakref
import zlib
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any, ClassVar, NamedTuple

from tfkit._errors import Error, FormatError
from tfkit._files import replacing
from tfkit._sweeps import opened_files
from tfkit._user_code import notice

Digests = Mapping[str, str]
FORMAT, VERSION = "tfkit-sweep", 1
STATUSES = ("ok", "error", "crashed", "timeout")
_HELD_BYTES = 4096  # a value's data stays in memory up to this size, and on disk past it
_SYNC_SECONDS = 5.0
to_json = json.JSONEncoder(separators=(",", ":"), allow_nan=False, check_circular=False).encode


class _DataFile:
    """Kept open if few are, so that results can be read after their store is moved or deleted."""

    _kept: ClassVar[weakref.WeakSet[_DataFile]] = weakref.WeakSet()

    def __init__(self, path: Path) -> None:
        self.path, self._descriptor = path, -1
        if len(self._kept) < min(resource.getrlimit(resource.RLIMIT_NOFILE)[0] // 4, 256):
            self._descriptor = os.open(path, os.O_RDONLY)
            weakref.finalize(self, os.close, self._descriptor)
            self._kept.add(self)

    def blocks(self, start: int, size: int) -> Iterator[bytes]:
        """They stop short where the file does."""
        descriptor = os.open(self.path, os.O_RDONLY) if self._descriptor < 0 else self._descriptor
        try:
            end = min(start + size, os.fstat(descriptor).st_size)
            for at in range(start, end, 1 << 24):
                yield os.pread(descriptor, min(1 << 24, end - at), at)
        finally:
            if descriptor != self._descriptor:
                os.close(descriptor)


class Extent(NamedTuple):
    file: _DataFile
    start: int
    size: int
    checksum: int

    def is_intact(self) -> bool:
        checksum = size = 0
        for block in self.file.blocks(self.start, self.size) if self.start >= 0 else ():
            checksum, size = zlib.crc32(block, checksum), size + len(block)
        return (checksum, size) == (self.checksum, self.size)

    def read(self) -> bytes:
        with contextlib.suppress(FileNotFoundError):
            if (
                zlib.crc32(data := b"".join(self.file.blocks(self.start, self.size)))
                == self.checksum
            ):
                return data
        raise FormatError(f"{self.file.path} has been changed; run the sweep again to mend it")

    def __reduce__(self) -> tuple[Any, ...]:
        return bytes, (self.read(),)


class Record(NamedTuple):
    """How one trial ended."""

    status: str
    seconds: float
    versions: Mapping[str, str]
    value: str = "null"  # JSON
    data: bytes | Extent = b""
    error: str | None = None
    traceback: str | None = None
    opened: Mapping[str, str] | None = None  # files that no earlier record of this worker names


class Store:
    """The results of one fingerprint.

    `ops` has the digests of ops that a trial may look up, and `also` those of further code.
    """

    def __init__(
        self, path: Path, fingerprint: str, trial: str, ops: Digests, also: Digests | None = None
    ) -> None:
        self._root, self._folder, self._ops, self._also = path, path / fingerprint, ops, also or {}
        self._header = {"format": FORMAT, "version": VERSION, "trial": trial}
        self._header |= {"ops": ops, "also": self._also}
        self._stem = f"{time.strftime('%Y%m%dT%H%M%SZ', time.gmtime())}-{os.urandom(6).hex()}"
        self._descriptors: dict[str, int] = {}
        self._data_file: _DataFile | None = None
        self._data_size = 0
        self._versions: Mapping[str, str] | None = None
        self._synced = time.monotonic()

    def read(self) -> dict[str, Record]:
        """For each key its latest success, or else its latest failure."""
        found: dict[str, Record] = {}
        ranks: dict[str, tuple[bool, float]] = {}
        try:
            logs = sorted(self._folder.glob("[!.]*.jsonl"))
            rows = (row for log in logs for row in read_log(log, self._ops, self._also))
            for key, finished, record in rows:
                rank = record.status == "ok", finished
                if rank >= ranks.get(key, rank):
                    found[key], ranks[key] = record, rank
        except OSError as error:
            raise FormatError(f"cannot read the store {self._root}: {error}") from error
        return found

    def start(self) -> None:
        """Opens this run's log, so that a store that can't be written fails before any trial."""
        try:
            self._folder.mkdir(parents=True, exist_ok=True)
            self._write(".jsonl", f"{to_json(self._header)}\n".encode())
        except OSError as error:
            raise self._failure(error) from error

    def add(self, key: str, params: str, record: Record) -> Record:
        """Stores a record, and gives it back without the data that can stay on disk."""
        data, lines = record.data, ""
        assert isinstance(data, bytes)
        if record.versions != self._versions:
            self._versions = record.versions
            lines = to_json({"versions": record.versions}) + "\n"
        if record.opened:
            lines += to_json({"opened": record.opened}) + "\n"
        lines += (
            f'{{"key":"{key}","params":{params},"status":"{record.status}",'
            f'"seconds":{record.seconds!r},"finished":{time.time():.6f},"value":{record.value}'
        )
        if record.error is not None:
            lines += f',"error":{to_json(record.error)},"traceback":{to_json(record.traceback)}'
        try:
            if data:  # before the line that points to it
                place = self._data_size, len(data), zlib.crc32(data)
                self._write(".bin", data)
                self._data_size += len(data)
                lines += f',"data":{to_json(place)}'
                if len(data) > _HELD_BYTES:
                    self._data_file = self._data_file or _DataFile(self._path(".bin"))
                    record = record._replace(data=Extent(self._data_file, *place))
            self._write(".jsonl", f"{lines}}}\n".encode())
            if time.monotonic() - self._synced > _SYNC_SECONDS:
                for descriptor in self._descriptors.values():
                    os.fsync(descriptor)
                self._synced = time.monotonic()
        except OSError as error:
            raise self._failure(error) from error
        return record

    def close(self) -> None:
        while self._descriptors:
            os.close(self._descriptors.popitem()[1])
        if self._versions is None:  # nothing was added
            with contextlib.suppress(OSError):
                self._path(".jsonl").unlink()

    def _path(self, suffix: str) -> Path:
        return self._folder / f"{self._stem}{suffix}"

    def _write(self, suffix: str, content: bytes) -> None:
        if suffix not in self._descriptors:
            flags = os.O_WRONLY | os.O_CREAT | os.O_EXCL
            self._descriptors[suffix] = os.open(self._path(suffix), flags, 0o666)
        rest = memoryview(content)
        while rest:
            rest = rest[os.write(self._descriptors[suffix], rest) :]

    def _failure(self, error: OSError) -> Error:
        return Error(
            f"cannot write to the store {self._root}: {error.strerror}. What it holds is safe; "
            "free some space or name another folder, and run the sweep again to do the rest"
        )


def _entries(path: Path) -> Iterator[dict[str, Any]]:
    with path.open("rb") as lines:
        for line in lines:
            try:
                entry = json.loads(line, parse_constant=int)
            except (ValueError, RecursionError):
                continue
            if isinstance(entry, dict):
                yield entry


def _agree(then: Any, now: Digests) -> bool:
    return isinstance(then, dict) and all(
        then.get(name, each) == each for name, each in now.items()
    )


def _adopted(log: Path, also: Digests) -> Any:
    """For a log from before `also` was recorded: what it was when that log was first used again."""
    beside = log.with_suffix(".also")
    if not also:
        return {}
    if beside.exists():
        return next(_entries(beside), None)
    notice(
        f"{log.parent} has results from a tfkit that did not record {next(iter(also))}. They are "
        "taken to be from today's code; if that has changed since, delete the folder"
    )
    with contextlib.suppress(OSError), replacing(beside) as new:
        new.write_text(to_json(also))
    return also


def read_log(
    path: Path, ops: Digests, also: Digests | None = None
) -> Iterator[tuple[str, float, Record]]:
    """Each intact result of one run, with its key and its time, unless its code has changed."""
    entries = _entries(path)
    header = next(entries, {})
    if header.get("format") != FORMAT:
        return
    if header.get("version") != VERSION:
        raise FormatError(
            f"{path} is in version {header.get('version')!r:.20} of the sweep format, and this "
            f"tfkit reads version {VERSION}; upgrade tfkit, or name another store"
        )
    if not _agree(header.get("ops"), ops):
        return
    if not _agree(header["also"] if "also" in header else _adopted(path, also or {}), also or {}):
        return
    versions: Mapping[str, str] = {}
    data_file = None
    for entry in entries:
        if isinstance(entry.get("opened"), dict) and opened_files.changed(entry["opened"]):
            return
        if isinstance(entry.get("versions"), dict):
            versions = entry["versions"]
            continue
        try:
            key, status, finished = str(entry["key"]), entry["status"], float(entry["finished"])
            status = STATUSES[STATUSES.index(status)]
            data: bytes | Extent = b""
            if "data" in entry:
                data_file = data_file or _DataFile(path.with_suffix(".bin"))
                data = Extent(data_file, *map(int, entry["data"]))
                if not data.is_intact():
                    continue
                data = data if data.size > _HELD_BYTES else data.read()
            error, frames = [
                entry.get(name) and str(entry[name]) for name in ("error", "traceback")
            ]
            value = to_json(entry["value"])
            record = Record(status, float(entry["seconds"]), versions, value, data, error, frames)
        except (LookupError, ValueError, TypeError, OverflowError, FileNotFoundError):
            continue  # the trial runs again
        yield key, finished, record
