"""A process that has imported the runtimes and run nothing, and forks a worker on request.

So a worker starts in milliseconds, also after a crash, and none inherits another's state.
"""

from __future__ import annotations

import atexit
import contextlib
import gc
import importlib
import os
import signal
import socket
import subprocess
import sys
import threading
from collections.abc import Sequence
from multiprocessing.connection import Connection
from typing import Any

from tfkit._errors import UnsupportedError

_IDLE_SECONDS = 600
_START = (
    "import sys; sys.path[:] = sys.argv[1:]; "
    "from tfkit._workers import fork_server, worker; fork_server.serve(worker.work)"
)


def _socket_of(connection: Connection) -> socket.socket:
    return socket.socket(fileno=os.dup(connection.fileno()))


class ForkServer:
    def __init__(self) -> None:
        ours, theirs = socket.socketpair()
        with theirs:
            theirs.setblocking(True)
            self._process = subprocess.Popen(
                [sys.executable, "-c", _START, *map(str, sys.path)],
                stdin=theirs.fileno(),
                stdout=subprocess.DEVNULL,
                stderr=subprocess.DEVNULL,
                env={**os.environ, "TF_CPP_MIN_LOG_LEVEL": "2"},
                start_new_session=True,  # Ctrl-C is for the caller, which then ends its workers
            )
        ours.setblocking(True)
        self._connection = Connection(ours.detach())
        self._lock = threading.Lock()
        self._owner = os.getpid()

    @property
    def is_usable(self) -> bool:
        is_ours = self._owner == os.getpid() and not self._connection.closed
        return is_ours and self._process.poll() is None

    def fork(self, modules: Sequence[str], descriptors: Sequence[int]) -> int:
        """A new worker's process id. The server first imports `modules`."""
        return self._ask(list(modules), descriptors)

    def end(self, pid: int) -> int:
        """Kills a worker if it still runs, and gives its exit code."""
        try:
            return self._ask(pid, ())
        except (EOFError, OSError):  # the server is gone, and takes its workers with it
            return -signal.SIGKILL

    def _ask(self, request: Any, descriptors: Sequence[int]) -> int:
        with self._lock:
            try:
                self._connection.send(request)
                if descriptors:
                    with _socket_of(self._connection) as channel:
                        socket.send_fds(channel, [b"."], descriptors)
                return int(self._connection.recv())
            except BaseException:  # an answer left unread would be taken for the next one
                self._connection.close()
                raise

    def close(self) -> None:
        self._connection.close()
        if self._owner == os.getpid():
            with contextlib.suppress(subprocess.TimeoutExpired):
                self._process.wait(1)


_server: ForkServer | None = None
_lock = threading.Lock()


def fork(modules: Sequence[str], descriptors: Sequence[int]) -> tuple[ForkServer, int]:
    global _server
    for _ in range(2):  # an idle server may be leaving just now
        with _lock:
            if _server is None or not _server.is_usable:
                _server = ForkServer()
                atexit.register(_server.close)
            server = _server
        with contextlib.suppress(EOFError, ConnectionError):
            return server, server.fork(modules, descriptors)
    raise UnsupportedError(
        f"cannot start a worker process; see whether {sys.executable} can import "
        + ", ".join(["tfkit", *modules])
    )


def serve(work: Any) -> None:
    """The server's loop. `work(*descriptors)` runs in each worker."""
    connection = Connection(os.dup(0))
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    workers: set[int] = set()
    gc.disable()  # importing makes next to no garbage, and collecting is a tenth of its time
    try:
        while connection.poll(None if workers else _IDLE_SECONDS):
            request = connection.recv()
            if isinstance(request, int):
                workers.discard(request)
                connection.send(_end(request))
            else:
                workers.add(pid := _fork(connection, request, work))
                connection.send(pid)
    finally:
        for pid in workers:
            _end(pid)
        os._exit(0)


def _fork(connection: Connection, modules: Sequence[str], work: Any) -> int:
    with _socket_of(connection) as channel:
        _, descriptors, _, _ = socket.recv_fds(channel, 1, 2)
    for module in modules:
        with contextlib.suppress(Exception):  # the worker meets the same error, and reports it
            importlib.import_module(module)
    gc.freeze()
    if pid := os.fork():
        for descriptor in descriptors:
            os.close(descriptor)
        return pid
    try:
        connection.close()
        os.setpgid(0, 0)
        gc.enable()
        work(*descriptors)
    finally:
        os._exit(0)


def _end(pid: int) -> int:
    for kill in (os.killpg, os.kill):  # with whatever it has started
        with contextlib.suppress(ProcessLookupError):
            kill(pid, signal.SIGKILL)
    return os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])
