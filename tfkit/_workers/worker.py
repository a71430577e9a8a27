"""Calls an object's methods in another process, where a crash or a hang is just an outcome."""

from __future__ import annotations

import contextlib
import faulthandler
import os
import pickle
import re
import resource
import signal
import socket
import sys
import tempfile
import time
import traceback
import warnings
from collections.abc import Callable, Iterator, Sequence
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any, Protocol

from tfkit._checking.outcomes import CRASH, HANG, Outcome, failure
from tfkit._errors import Error
from tfkit._user_code import is_users
from tfkit._workers import fork_server

_PATIENCE = 900.0  # seconds, for importing, compiling and converting
_HEADROOM = 1 << 30

_parent: Connection | None = None  # set in a worker
_last_heard = 0.0


class CannotStart(Error):
    """What the worker is to hold could not be made there."""


class Place(Protocol):
    timeout: float
    warning: str

    def call(self, method: str, *arguments: Any) -> Outcome: ...
    def close(self) -> None:
        """A later call starts afresh."""


class Worker:
    """`make()` gives the object. It runs again in a new process after each crash or `close`."""

    warning = ""

    def __init__(self, make: Callable[[], Any], modules: Sequence[str], timeout: float) -> None:
        self._make, self._modules, self.timeout = make, modules, timeout
        self._connection: Connection | None = None

    def start(self) -> None:
        ours, theirs = socket.socketpair()
        with theirs, contextlib.ExitStack() as stack:
            stack.enter_context(ours)
            for end in (ours, theirs):
                end.setblocking(True)
            self._log = stack.enter_context(tempfile.TemporaryFile())
            descriptors = theirs.fileno(), self._log.fileno()
            self._server, self._pid = fork_server.fork(self._modules, descriptors)
            stack.pop_all()
        self._connection = Connection(ours.detach())
        surroundings = list(sys.path), dict(os.environ), os.getcwd()
        outcome = self._ask((surroundings, pickle.dumps(self._make)), _PATIENCE)
        if not outcome.ok:
            self.close()
            if outcome.kind in (CRASH, HANG):
                raise Error(f"loading it in a worker process {outcome.message}")
            raise CannotStart(outcome.message)

    def call(self, method: str, *arguments: Any) -> Outcome:
        if self._connection is None:
            self.start()
        return self._ask((method, arguments), self.timeout)

    def _ask(self, request: Any, seconds: float) -> Outcome:
        assert self._connection is not None
        logged = os.fstat(self._log.fileno()).st_size
        try:
            self._connection.send(request)
            while self._connection.poll(seconds):
                answer = self._connection.recv()
                if isinstance(answer, Outcome):
                    return answer
                if isinstance(answer, str):
                    raise Error(f"the worker process failed:\n{answer}")
                seconds = answer or self.timeout
        except (EOFError, ConnectionError):
            self._log.seek(logged)
            words = _last_words(self._log.read(1 << 16).decode(errors="replace"))
            return failure("runs", f"{_cause(self._end())}{words}", CRASH)
        self._end()
        return failure("runs", f"hangs: it timed out after {seconds:g} s", HANG)

    def _end(self) -> int:
        assert self._connection is not None
        code = self._server.end(self._pid)
        self._connection.close()
        self._log.close()
        self._connection = None
        return code

    def close(self) -> None:
        if self._connection is not None:
            self._end()


class ThisProcess:
    """Stands in for a worker, for what cannot be sent to one."""

    def __init__(self, make: Callable[[], Any], timeout: float, warning: str) -> None:
        self._make, self.timeout, self.warning = make, timeout, warning
        self._held = make()

    def call(self, method: str, *arguments: Any) -> Outcome:
        if self._held is None:
            self._held = self._make()
        with warnings.catch_warnings(action="ignore"):
            outcome: Outcome = getattr(self._held, method)(*arguments)
        return outcome

    def close(self) -> None:
        self._held = None


def _cause(code: int) -> str:
    if code >= 0:
        return f"crashes: it ends the process with exit code {code}"
    name = next((known.name for known in signal.Signals if known == -code), f"signal {-code}")
    return f"crashes with {name} ({signal.strsignal(-code)})"


def _last_words(log: str) -> str:
    before, _, dump = log.partition("Fatal Python error")
    if fatal := re.search(r"^F\d{4} .*?\] (.*)|^(.*(?:\(\): |corrupt|what\(\)).*)", before, re.M):
        return f": {(fatal[1] or fatal[2]).strip()[:200]}"
    for file, line, function in re.findall(r'File "(.*)", line (\d+) in (\S+)', dump):
        if is_users(file):
            return f" in {function}, line {line}"
    return ""


def work(channel: int, log: int) -> None:
    """A worker's whole life."""
    global _parent
    for stream in (1, 2):
        os.dup2(log, stream)
    faulthandler.enable(all_threads=False)
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    _parent = Connection(channel)
    (sys.path[:], environment, folder), make = _parent.recv()
    try:
        os.environ.update(environment)
        os.chdir(folder)
        held = pickle.loads(make)()
    except BaseException as error:
        _parent.send(failure("runs", f"{type(error).__name__}: {error}"))
        return
    warnings.simplefilter("ignore")
    _parent.send(Outcome("ok"))
    while True:
        method, arguments = _parent.recv()
        try:
            _parent.send(getattr(held, method)(*arguments))
        except KeyboardInterrupt:
            _parent.send(failure("runs", "raises KeyboardInterrupt"))
        except Exception:
            _parent.send(traceback.format_exc())


def show_progress() -> None:
    """Starts the time limit again, between the calls of a long series."""
    global _last_heard
    if _parent is not None and time.monotonic() - _last_heard > 0.05:
        _last_heard = time.monotonic()
        _parent.send(0.0)


@contextlib.contextmanager
def patience() -> Iterator[None]:
    """Lifts the time limit, for the work of a compiler or a converter."""
    if _parent is not None:
        _parent.send(_PATIENCE)
    try:
        yield
    finally:
        if _parent is not None:
            _parent.send(0.0)


@contextlib.contextmanager
def limited_memory() -> Iterator[None]:
    """Makes a huge allocation fail at once: an extreme integer may be taken for a size."""
    limits = resource.getrlimit(resource.RLIMIT_DATA)
    if _parent is None or limits[0] != resource.RLIM_INFINITY:
        yield
        return
    used = int(Path("/proc/self/statm").read_text().split()[5]) * resource.getpagesize()
    resource.setrlimit(resource.RLIMIT_DATA, (used + _HEADROOM, limits[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_DATA, limits)
