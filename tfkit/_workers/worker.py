"""Workers that are forked from a server, which has imported the runtimes and run nothing.

So a worker starts in milliseconds, also after a crash, and none inherits another's state.
Python's own fork server can't import more once it runs, and its children rerun the user's script.
"""

from __future__ import annotations

import contextlib
import gc
import importlib
import os
import resource
import signal
import subprocess
import threading
import time
import warnings
from collections.abc import Callable, Iterator, Sequence
from multiprocessing.reduction import recv_handle
from pathlib import Path
from typing import Any

from tfkit._errors import UnsupportedError
from tfkit._workers import process
from tfkit._workers.outcome import Outcome
from tfkit._workers.process import WorkerProcess

_PATIENCE = 900.0  # seconds, for importing, compiling and converting
_IDLE_SECONDS = 600
_HEADROOM = 1 << 30

_is_forked = False
_last_heard = 0.0


class Worker(WorkerProcess):
    """The server first imports `modules`. What the worker prints is kept for a crash's report."""

    warning = ""
    start_timeout = _PATIENCE

    def __init__(self, make: Callable[[], Any], modules: Sequence[str], timeout: float) -> None:
        super().__init__(make, timeout)
        self._modules = modules

    def _launch(self, descriptors: Sequence[int]) -> int:
        with _server_lock:
            for _ in range(2):  # an idle server may have left
                if (forked := _server.call("fork", self._modules, descriptors=descriptors)).ok:
                    return int(forked.value)
        raise UnsupportedError(f"cannot start a worker process that imports {[*self._modules]}")

    def _reap(self) -> int:
        with _server_lock:
            ended = _server.call("end", self._pid) if _server.is_waiting else None
        return int(ended.value) if ended and ended.ok else -signal.SIGKILL


class _Forker:
    """What the server holds."""

    def __init__(self) -> None:
        self._children: set[int] = set()
        os.environ["TF_CPP_MIN_LOG_LEVEL"] = "2"
        gc.disable()  # importing makes next to no garbage, and collecting is a tenth of its time

    def fork(self, modules: Sequence[str]) -> int:
        global _is_forked
        descriptors = [recv_handle(process.caller) for _ in range(3)]  # type: ignore[arg-type]
        for module in modules:
            with contextlib.suppress(Exception):  # the worker meets the same error, and reports it
                importlib.import_module(module)
        gc.freeze()
        if not (pid := os.fork()):
            _is_forked = True
            os.setsid()
            for stream in (1, 2):
                os.dup2(descriptors[-1], stream)
            resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
            warnings.simplefilter("ignore")
            gc.enable()
            process.serve(*descriptors)
        for descriptor in descriptors:
            os.close(descriptor)
        self._children.add(pid)
        process.idle_limit = None
        return pid

    def end(self, pid: int) -> int:
        if pid not in self._children:  # an earlier server's, which has died with its lifeline
            return -signal.SIGKILL
        self._children.remove(pid)
        process.idle_limit = None if self._children else _IDLE_SECONDS
        process.kill_group(pid)
        return os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])


_server = WorkerProcess(_Forker, _PATIENCE, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
_server_lock = threading.RLock()
os.register_at_fork(after_in_child=lambda: globals().update(_server_lock=threading.RLock()))


class ThisProcess:
    """Stands in for a worker, for what cannot be sent to one."""

    def __init__(self, make: Callable[[], Any], timeout: float, warning: str) -> None:
        self._make, self.timeout, self.warning = make, timeout, warning
        self._held = make()

    def call(self, method: str, *arguments: Any) -> Outcome:
        if self._held is None:
            self._held = self._make()
        with warnings.catch_warnings(action="ignore"):
            return process.as_outcome(getattr(self._held, method)(*arguments))

    def close(self) -> None:
        self._held = None


Place = Worker | ThisProcess


def is_inside() -> bool:
    """Whether this process is a worker, whose crash someone is ready for."""
    return process.caller is not None


def _set_time_limit(seconds: float) -> None:
    """Zero stands for the caller's own limit. A sweep's worker, not being forked, has no say."""
    if _is_forked and process.caller:
        process.caller.send(seconds)


def show_progress() -> None:
    """Starts the time limit again, between the calls of a long series."""
    global _last_heard
    if time.monotonic() - _last_heard > 0.05:
        _last_heard = time.monotonic()
        _set_time_limit(0.0)


@contextlib.contextmanager
def patience() -> Iterator[None]:
    """Lifts the time limit, for the work of a compiler or a converter."""
    _set_time_limit(_PATIENCE)
    try:
        yield
    finally:
        _set_time_limit(0.0)


@contextlib.contextmanager
def limited_memory() -> Iterator[None]:
    """Makes a huge allocation fail at once: an extreme integer may be taken for a size."""
    limits = resource.getrlimit(resource.RLIMIT_DATA)
    if _is_forked and limits[0] == resource.RLIM_INFINITY:
        used = int(Path("/proc/self/statm").read_text().split()[5]) * resource.getpagesize()
        resource.setrlimit(resource.RLIMIT_DATA, (used + _HEADROOM, limits[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_DATA, limits)
