"""Both kinds of worker: a new Python, and a fork of the server."""

import functools
import importlib
import os
import signal
import socket

import pytest
from sweeps.processes import is_alive, wait_until

import tfkit
from tfkit._workers import worker
from tfkit._workers.outcome import CRASH, HANG
from tfkit._workers.process import WorkerProcess

POSIX = functools.partial(importlib.import_module, "os")


@pytest.fixture(params=["new", "forked"])
def place(request):
    made = WorkerProcess(POSIX, 60) if request.param == "new" else worker.Worker(POSIX, (), 60)
    yield made
    made.close()


def test_a_crash_or_a_hang_is_an_outcome_and_the_next_call_starts_afresh(place):
    first = place.call("getpid").value
    assert place.call("getpid").value == first != os.getpid()
    for call, words in ((("abort",), "SIGABRT"), (("_exit", 3), "exit code 3")):
        outcome = place.call(*call)
        assert outcome.kind == CRASH and words in outcome.message
    with pytest.raises(tfkit.Error, match="FileNotFoundError"):
        place.call("stat", "no such file")
    pid, place.timeout = place.call("getpid").value, 0.2
    assert place.call("system", "sleep 100").kind == HANG
    wait_until(lambda: not is_alive(pid))


def test_a_forked_worker_outlives_its_server_and_a_default_socket_timeout():
    old, new = (worker.Worker(POSIX, (), 60) for _ in range(2))
    server = old.call("getppid").value
    assert server == worker._server._pid
    os.kill(server, signal.SIGKILL)
    socket.setdefaulttimeout(1)
    try:
        assert old.call("getpid").ok and new.call("getppid").value != server
    finally:
        socket.setdefaulttimeout(None)
        pids = [each._pid for each in (old, new)]
        old.close(), new.close()
    wait_until(lambda: not any(map(is_alive, pids)))
