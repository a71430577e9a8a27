"""What runs in a worker process."""

from __future__ import annotations

import contextlib
import faulthandler
import fcntl
import functools
import importlib
import linecache
import os
import pickle
import platform
import signal
import sys
import time
import traceback
from collections.abc import Callable
from importlib import metadata
from multiprocessing.connection import Connection
from typing import Any, NamedTuple

import tfkit
from tfkit._errors import ArgumentError
from tfkit._sweeps import codec
from tfkit._sweeps.store import to_json

_ALWAYS_RECORDED = ("numpy", "tensorflow", "ai-edge-litert")
_LONGEST_TEXT = 20_000


class Job(NamedTuple):
    """What all trials of a sweep share."""

    id: str
    parcel: bytes
    cells: dict[str, list[str]]  # a notebook's lines, for tracebacks
    files: tuple[str, ...]  # the user's modules that it imports
    packages: tuple[str, ...]
    # Before the ops arrive: modules that would define them again, and TensorFlow, to learn of them.
    first_imports: tuple[str, ...]


class _Worker:
    channel: Connection
    held: tuple[Connection, ...]
    folder: str
    trial: Callable[..., Any]
    shared: dict[int, Any]


_this = _Worker()


def start(channel: Connection, lifeline: Connection, crashes: Connection, path: list[str]) -> None:
    # In a group of its own, the worker misses Ctrl-C, and can be ended with all that it starts.
    os.setsid()
    # The kernel kills the group when the parent's end of this pipe closes. Unlike a watching
    # thread, that works while a trial holds the GIL.
    fcntl.fcntl(lifeline, fcntl.F_SETOWN, -os.getpid())
    fcntl.fcntl(lifeline, fcntl.F_SETSIG, signal.SIGKILL)
    fcntl.fcntl(lifeline, fcntl.F_SETFL, os.O_ASYNC)
    if lifeline.poll():
        os._exit(1)
    _this.channel, _this.held, _this.folder = channel, (lifeline, crashes), os.getcwd()
    for connection in (channel, lifeline, crashes):
        os.set_inheritable(connection.fileno(), False)
    os.register_at_fork(after_in_child=channel.close)  # or a crash would not close it
    faulthandler.enable(crashes.fileno(), all_threads=False)
    sys.path[:] = path


def serve() -> None:
    """Says who it is, takes a job (None for the last one), and runs tasks until an empty one."""
    channel = _this.channel
    channel.send(os.getpid())
    if (job := channel.recv()) is not None:
        channel.send(_load(job))
    while task := channel.recv_bytes():
        channel.send_bytes(pickle.dumps(_run(task)))


def _load(job: Job) -> dict[str, str] | str:
    """The versions of the job's packages, or why it can't be loaded."""
    from tfkit._ops import pickles

    try:
        os.chdir(_this.folder)
        importlib.invalidate_caches()
        linecache.cache.update({name: (0, None, lines, name) for name, lines in job.cells.items()})
        for module in job.first_imports:
            importlib.import_module(module)
        _this.trial, _this.shared = pickles.unpack(job.parcel)
    except BaseException as error:
        return _summary(error)
    found = {name: _version(name) for name in (*_ALWAYS_RECORDED, *job.packages)}
    found |= {"python": platform.python_version(), "tfkit": tfkit.__version__}
    return {name: version for name, version in sorted(found.items()) if version}


@functools.cache
def _version(package: str) -> str | None:
    if isinstance(version := getattr(sys.modules.get(package), "__version__", None), str):
        return version
    try:
        return metadata.version(package)
    except metadata.PackageNotFoundError:
        return None


def _run(task: bytes) -> tuple[Any, ...]:
    """An outcome's fields, but for its versions."""
    began = time.perf_counter()
    try:
        params, shared = pickle.loads(task)
        for name, key in shared.items():
            params[name] = _this.shared[key]
        began = time.perf_counter()
        value = _this.trial(**params)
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
