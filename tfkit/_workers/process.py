"""Calls an object's methods in another process, where a crash or a hang is just an outcome."""

from __future__ import annotations

import atexit
import contextlib
import faulthandler
import fcntl
import os
import pickle
import re
import signal
import subprocess
import sys
import tempfile
import traceback
import weakref
from collections.abc import Callable, Sequence
from multiprocessing.connection import Connection, Pipe
from multiprocessing.reduction import send_handle
from typing import Any

from tfkit._errors import Error
from tfkit._user_code import is_users
from tfkit._workers.outcome import CRASH, HANG, Outcome, failure

_START = (
    "import sys; sys.path[:] = sys.argv[4:]; "
    "from tfkit._workers.process import serve; serve(*map(int, sys.argv[1:4]))"
)
_started: weakref.WeakSet[WorkerProcess] = weakref.WeakSet()

# These two are set in a worker.
caller: Connection | None = None
idle_limit: float | None = None  # it leaves after so many seconds without a call


class CannotStart(Error):
    """What the worker is to hold could not be made there."""


class WorkerProcess:
    """A new Python that holds `make()`. It starts again after each crash, hang or `close`."""

    start_timeout = float("inf")

    def __init__(self, make: Callable[[], Any], timeout: float, **popen_options: Any) -> None:
        self._make, self.timeout, self._popen_options = make, timeout, popen_options
        self.channel: Connection | None = None

    def _launch(self, descriptors: Sequence[int]) -> int:
        """Starts a process that runs `serve(*descriptors)`, and gives its id."""
        command = [sys.executable, "-c", _START, *map(str, (*descriptors, *sys.path))]
        # In a session of its own, it misses Ctrl-C, and can be ended with all that it starts.
        options = {"stdin": subprocess.DEVNULL, "start_new_session": True, **self._popen_options}
        self._process = subprocess.Popen(command, pass_fds=descriptors, **options)
        return self._process.pid

    def _reap(self) -> int:
        """Kills the process if it still runs, and gives its exit code."""
        kill_group(self._pid)
        return self._process.wait()

    def start(self) -> None:
        (channel, their_channel), (their_lifeline, self._lifeline) = Pipe(), Pipe(duplex=False)
        self._log = tempfile.TemporaryFile()  # noqa: SIM115
        with their_channel, their_lifeline:
            self._pid = self._launch(
                [f.fileno() for f in (their_channel, their_lifeline, self._log)]
            )
        self.channel = channel
        _started.add(self)
        surroundings = sys.path, sys.argv, dict(os.environ), os.getcwd()
        outcome = self._ask((surroundings, pickle.dumps(self._make)), self.start_timeout)
        if not outcome.ok:
            self.close()
            if outcome.kind:
                raise Error(f"loading it in a worker process {outcome.message}")
            raise CannotStart(outcome.message)

    def call(self, method: str, *arguments: Any, descriptors: Sequence[int] = ()) -> Outcome:
        """The Outcome that the method returns, or one with any other result as its `value`."""
        if self.channel is None:
            self.start()
        return self._ask((method, arguments), self.timeout, descriptors)

    def _ask(self, request: Any, seconds: float, descriptors: Sequence[int] = ()) -> Outcome:
        assert self.channel is not None
        logged = os.fstat(self._log.fileno()).st_size
        try:
            self.channel.send(request)
            for descriptor in descriptors:
                send_handle(self.channel, descriptor, self._pid)
                os.set_blocking(self.channel.fileno(), True)  # whatever the default for sockets
            while seconds > 2e6 or self.channel.poll(seconds):  # poll refuses a longer wait
                answer = self.channel.recv()
                if isinstance(answer, Outcome):
                    return answer
                if isinstance(answer, str):
                    raise Error(f"the worker process failed:\n{answer}")
                seconds = answer or self.timeout  # the worker has asked for more time
        except (EOFError, OSError):
            log = os.pread(self._log.fileno(), 1 << 16, logged).decode(errors="replace")
            code = self.close()
            how = f": it ends the process with exit code {code}"
            text = f"crashes{f' with {signal_name(-code)}' if code < 0 else how}{_last_words(log)}"
            return Outcome("failed", text, check="runs", kind=CRASH, value=(code, log))
        except BaseException:  # or the next call would get this one's answer
            self.close()
            raise
        self.close()
        return failure("runs", f"hangs: it timed out after {seconds:g} s", HANG)

    @property
    def is_waiting(self) -> bool:
        """Between calls, whether the process is still there."""
        return self.channel is not None and not self.channel.poll()

    def kill(self) -> None:
        """From another thread, makes the present call end as a crash."""
        if self.channel is not None:
            kill_group(self._pid)

    def close(self) -> int:
        was_started = self.channel is not None
        self._let_go()
        return self._reap() if was_started else 0

    def _let_go(self) -> None:
        channel, self.channel = self.channel, None
        for file in (channel, self._lifeline, self._log) if channel else ():
            file.close()


def _in_forked_child() -> None:
    """It must not use its parent's pipes, nor keep them open when a process at their end dies."""
    global caller, idle_limit
    for each in list(_started):
        each._let_go()
    if caller:
        caller.close()
    caller = idle_limit = None


os.register_at_fork(after_in_child=_in_forked_child)
atexit.register(lambda: [each.close() for each in list(_started)])


def kill_group(pid: int) -> None:
    for kill in (os.killpg, os.kill):  # a new process may not have its group yet
        with contextlib.suppress(ProcessLookupError):
            kill(pid, signal.SIGKILL)


def signal_name(number: int) -> str:
    name = next((known.name for known in signal.Signals if known == number), f"signal {number}")
    return f"{name} ({signal.strsignal(number)})"


def _last_words(log: str) -> str:
    before, _, dump = log.partition("Fatal Python error")
    if fatal := re.search(r"^F\d{4} .*?\] (.*)|^(.*(?:\(\): |corrupt|what\(\)).*)", before, re.M):
        return f": {(fatal[1] or fatal[2]).strip()[:200]}"
    for file, line, function in re.findall(r'File "(.*)", line (\d+) in (\S+)', dump):
        if is_users(file):
            return f" in {function}, line {line}"
    return ""


def serve(channel: int, lifeline: int, log: int) -> None:
    """A worker's whole life."""
    global caller
    try:
        # Linux kills the group when the caller's end of this pipe closes. Unlike a watching
        # thread, that works while a call holds the GIL.
        fcntl.fcntl(lifeline, fcntl.F_SETOWN, -os.getpid())
        fcntl.fcntl(lifeline, fcntl.F_SETSIG, signal.SIGKILL)
        fcntl.fcntl(lifeline, fcntl.F_SETFL, os.O_ASYNC)
        for descriptor in (channel, lifeline, log):
            os.set_inheritable(descriptor, False)
        faulthandler.enable(log, all_threads=False)
        caller = Connection(channel)
        _answer_calls(caller)
    finally:
        os._exit(0)


def _answer_calls(channel: Connection) -> None:
    (sys.path[:], sys.argv, environment, folder), make = channel.recv()
    try:
        os.environ.update(environment)
        os.chdir(folder)
        held = pickle.loads(make)()
    except BaseException as error:
        return channel.send(failure("runs", f"{type(error).__name__}: {error}"))
    channel.send(Outcome("ok"))
    while channel.poll(idle_limit):
        method, arguments = channel.recv()
        try:
            channel.send(as_outcome(getattr(held, method)(*arguments)))
        except KeyboardInterrupt:
            channel.send(failure("runs", "raises KeyboardInterrupt"))
        except Exception:
            channel.send(traceback.format_exc())


def as_outcome(result: Any) -> Outcome:
    return result if isinstance(result, Outcome) else Outcome("ok", value=result)
