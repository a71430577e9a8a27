"""What runs in a worker process."""

from __future__ import annotations

import contextlib
import functools
import importlib
import os
import pickle
import platform
import sys
import time
import traceback
from importlib import metadata
from pathlib import Path
from typing import Any, NamedTuple

import tfkit
from tfkit._errors import ArgumentError
from tfkit._ops import pickles
from tfkit._sweeps import codec
from tfkit._sweeps.opened_files import Watcher
from tfkit._sweeps.snapshot import Importer, ModuleFile, pin_lines
from tfkit._sweeps.store import to_json
from tfkit._workers import process

IDLE_SECONDS = 300
_ALWAYS_RECORDED = ("numpy", "tensorflow", "ai-edge-litert")
_LONGEST_TEXT = 20_000


class Job(NamedTuple):
    """What all trials of a sweep share."""

    id: str
    fingerprint: str
    parcel: bytes
    lines: dict[str, list[str]]  # of the cells and scripts whose functions are in the parcel
    modules: dict[str, ModuleFile]  # the user's modules, as they were when the sweep began
    models_folder: str
    packages: tuple[str, ...]
    # Before the ops arrive: modules that would define them again, and TensorFlow, to learn of them.
    first_imports: tuple[str, ...]


class TrialRunner:
    def __init__(self) -> None:
        self._folder, self._importer, self._watcher = os.getcwd(), Importer(), Watcher()
        process.idle_limit = IDLE_SECONDS

    def load(self, job: Job) -> dict[str, str] | str:
        """The versions of the job's packages, or why it can't be loaded."""
        try:
            os.chdir(self._folder)
            importlib.invalidate_caches()
            self._importer.modules, self._watcher.ignored_folder = job.modules, job.models_folder
            self._watcher.begin()
            for path in job.lines.keys() - {file.path for file in job.modules.values()}:
                pin_lines(path, job.lines[path])
            for file in job.modules.values():  # a compiled module can only come from the disk
                if not file.path.endswith(".py") and Path(file.path).read_bytes() != file.content:
                    return f"{file.path} has changed since the sweep began"
            for module in job.first_imports:
                importlib.import_module(module)
            self._trial, self._shared = pickles.unpack(job.parcel)
        except BaseException as error:
            return _summary(error)
        found = {name: _version(name) for name in (*_ALWAYS_RECORDED, *job.packages)}
        found |= {"python": platform.python_version(), "tfkit": tfkit.__version__}
        return {name: version for name, version in sorted(found.items()) if version}

    def run(self, task: bytes) -> tuple[tuple[Any, ...], dict[str, str]]:
        """How the trial ended, and the files of code and models opened since the last one."""
        self._watcher.begin()
        return self._run(task), self._watcher.take()

    def _run(self, task: bytes) -> tuple[Any, ...]:
        """A record's fields, but for its versions."""
        began = time.perf_counter()
        try:
            params, shared = pickle.loads(task)
            for name, key in shared.items():
                params[name] = self._shared[key]
            began = time.perf_counter()
            value = self._trial(**params)
            seconds = time.perf_counter() - began
            return "ok", seconds, *_encoded(value)
        except BaseException as error:
            seconds = time.perf_counter() - began
            frames = error.__traceback__.tb_next if error.__traceback__ else None
            text = "".join(traceback.format_exception(type(error), error, frames))
            return "error", seconds, "null", b"", _summary(error), text[-_LONGEST_TEXT:]
        finally:
            with contextlib.suppress(OSError, ValueError, AttributeError):
                sys.stdout.flush()  # or a later crash would lose what was printed


@functools.cache
def _version(package: str) -> str | None:
    if isinstance(version := getattr(sys.modules.get(package), "__version__", None), str):
        return version
    try:
        return metadata.version(package)
    except metadata.PackageNotFoundError:
        return None


def _encoded(value: Any) -> tuple[str, bytes]:
    data = bytearray()
    try:
        return to_json(codec.encode(value, data)), bytes(data)
    except ValueError as error:
        raise ArgumentError(
            f"the trial's value can't be stored: {error}; return numbers, strings and arrays, "
            "or lists, tuples and dicts of them"
        ) from None


def _summary(error: BaseException) -> str:
    text = "".join(traceback.format_exception_only(error)).strip()
    return text.removeprefix(f"{type(error).__module__}.")[:_LONGEST_TEXT]
