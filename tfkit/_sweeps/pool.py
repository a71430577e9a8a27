"""Runs trials on this machine. A slot is a one-worker loky executor, so a crash costs one trial.

The executor starts, keeps and retires the worker. Tasks and results go over a pipe of the slot's
own: loky's queue waits forever for the rest of a result whose sender was killed, and loky replaces
a worker that has grown by as much as importing TensorFlow takes.
"""

from __future__ import annotations

import contextlib
import math
import multiprocessing
import multiprocessing.util
import os
import pickle
import select
import signal
import sys
import threading
import time
from collections.abc import Callable, Generator, Iterator
from typing import Any

import loky

from tfkit._errors import Error
from tfkit._sweeps import trial_runner
from tfkit._sweeps.store import Outcome
from tfkit._sweeps.trial_runner import Job

_IDLE_SECONDS = 300


class _Pool:
    """This process's slots."""

    def __init__(self) -> None:
        self.idle: list[_Slot] = []
        self.busy: dict[_Slot, str] = {}  # with the id of the job
        self.lock = threading.RLock()
        self.closes_at_exit = False

    def take(self, job: Job) -> _Slot:
        with self.lock:
            if not self.closes_at_exit:
                # A pool's worker waits for its children before it runs any other exit handler.
                multiprocessing.util.Finalize(None, self.close_idle, exitpriority=30)
                self.closes_at_exit = True
            while self.idle and not self.idle[-1].suits(job):
                self.idle.pop().close()
            slot = self.idle.pop() if self.idle else _Slot()
            self.busy[slot] = job.id
            return slot

    def give_back(self, slot: _Slot) -> None:
        with self.lock:
            del self.busy[slot]
            if slot.rest():
                self.idle.append(slot)
            else:
                slot.close()

    def close_idle(self) -> None:
        with self.lock:
            while self.idle:
                self.idle.pop().close()

    def forget(self) -> None:
        """In a forked child, which must neither use its parent's workers nor keep them alive."""
        for slot in (*self.idle, *self.busy):
            slot.close_pipes()
        self.idle, self.busy, self.lock, self.closes_at_exit = [], {}, threading.RLock(), False


pool = _Pool()
os.register_at_fork(after_in_child=pool.forget)


def _surroundings() -> tuple[Any, ...]:
    return os.getcwd(), list(sys.path), dict(os.environ)


class _Slot:
    def __init__(self) -> None:
        self.channel, channel = multiprocessing.Pipe()
        lifeline, self._lifeline = multiprocessing.Pipe(duplex=False)
        self._crashes, crashes = multiprocessing.Pipe(duplex=False)
        self._their_ends = channel, lifeline, crashes
        self._executor = loky.ProcessPoolExecutor(
            max_workers=1,
            timeout=_IDLE_SECONDS,
            initializer=trial_runner.start,
            initargs=(*self._their_ends, sys.path),
        )
        self._surroundings, self._born = _surroundings(), time.time()
        self._rested = time.monotonic()
        self._process: Any = None
        self._job_id = ""
        self._unwanted = 0  # answers that are still to come to an earlier sweep
        self.versions: dict[str, str] = {}
        self.state = "new"  # then starting, loading, ready, running; and closed

    def suits(self, job: Job) -> bool:
        """Whether the worker lives, and is as a new one would be."""
        if time.monotonic() - self._rested > _IDLE_SECONDS - 30:
            return False
        if self._crashes.poll():  # its end has closed
            return False
        return self._job_id == job.id or (
            self._surroundings == _surroundings()
            and all(os.path.exists(f) and os.stat(f).st_ctime < self._born for f in job.files)
        )

    def wake(self) -> None:
        self.state = "starting"
        # A daemon, such as Dask's worker, may have no child lest it be orphaned; these can't be.
        this = multiprocessing.current_process()
        with pool.lock:
            was_daemon = this.daemon
            try:
                if was_daemon:
                    this.daemon = False
                self._executor.submit(trial_runner.serve)
            finally:
                if was_daemon:
                    this.daemon = True
        for end in self._their_ends:
            end.close()

    def prepare(self, job: Job) -> None:
        """Answers a message from a worker that is not ready yet."""
        try:
            message = self.channel.recv()
            if self._process is None:  # its first message is its pid
                children = multiprocessing.active_children()
                self._process = next((p for p in children if p.pid == message), None)
            if self._unwanted:
                self._unwanted -= 1
                return
            if self.state == "starting":
                is_loaded = self._job_id == job.id
                self.channel.send(None if is_loaded else job)
                self.state = "ready" if is_loaded else "loading"
                return
        except (EOFError, OSError):
            ending, frames = self.close()
            raise Error(
                f"a worker {ending} before it could run a trial\n{frames}".strip()
            ) from None
        if isinstance(message, str):
            raise Error(
                f"a worker can't load the trial: {message}. Each module that it uses must be "
                "installed, or on the path, wherever workers run"
            )
        self.versions, self._job_id, self.state = message, job.id, "ready"

    def run(self, task: bytes) -> None:
        self.state = "running"
        with contextlib.suppress(OSError):  # `outcome` finds that it died
            self.channel.send_bytes(task)
        self.began = time.monotonic()

    def outcome(self) -> Outcome:
        try:
            status, seconds, *rest = pickle.loads(self.channel.recv_bytes())
        except (EOFError, OSError):
            seconds = time.monotonic() - self.began
            ending, frames = self.close()
            error = f"the worker {ending}"
            return Outcome("crashed", seconds, self.versions, error=error, traceback=frames or None)
        self.state = "ready"
        return Outcome(status, seconds, self.versions, *rest)

    def dismiss(self) -> None:
        """Stops waiting for the worker to get ready, but keeps it for the next sweep."""
        if self.state == "starting":
            with contextlib.suppress(OSError):
                self.channel.send(None)
        else:
            self._job_id = ""
        self._unwanted += 1
        self.state = "ready"

    def rest(self) -> bool:
        """Lets the worker idle, if it is between trials."""
        if self.state != "ready":
            return False
        self._rested = time.monotonic()
        with contextlib.suppress(OSError):  # `suits` finds that it died
            self.channel.send_bytes(b"")
        return True

    def kill(self) -> None:
        if self._process is None or self.state == "closed":
            return
        # The pid of a worker that retired long ago may be another process's by now.
        if self.state == "running" or self._process.is_alive():
            with contextlib.suppress(ProcessLookupError, PermissionError):
                os.killpg(self._process.pid, signal.SIGKILL)

    def close(self) -> tuple[str, str]:
        """Ends the worker. Gives how it ended, and its Python frames if it crashed."""
        if self.state == "closed":
            return "", ""
        self.kill()
        self.state = "closed"
        frames = os.read(self._crashes.fileno(), 1 << 16) if self._crashes.poll() else b""
        self.close_pipes()
        self._executor.shutdown(kill_workers=self._process is None)
        ours = f'  File "{trial_runner.__file__}"'
        code = None if self._process is None else self._process.exitcode
        return _ending(code), frames.decode(errors="replace").partition(ours)[0].strip()

    def close_pipes(self) -> None:
        for end in (self.channel, self._lifeline, self._crashes, *self._their_ends):
            end.close()


def _ending(code: int | None) -> str:
    if code is None or code >= 0:
        return "exited" if code is None else f"exited with status {code}"
    name = next((each.name for each in signal.Signals if each == -code), f"signal {-code}")
    hint = "; it may have run out of memory" if name == "SIGKILL" else ""
    return f"was killed by {name} ({signal.strsignal(-code)}){hint}"


def cancel(job_id: str) -> None:
    """Ends the trials of a job that other threads of this process are waiting for."""
    with pool.lock:
        for slot in [slot for slot, busy_with in pool.busy.items() if busy_with == job_id]:
            slot.kill()


def run_here(
    job: Job, indices: list[int], task: Callable[[int], bytes], workers: int, timeout: float | None
) -> Generator[tuple[int, Outcome]]:
    """Each trial's outcome as it finishes. Closing the generator ends those that are running."""
    waiting = indices[::-1]
    slots: dict[int, _Slot] = {}
    running: dict[_Slot, int] = {}
    poller = select.poll()

    def finished() -> Iterator[tuple[int, _Slot, Outcome | None]]:
        limit = math.inf if timeout is None else timeout
        began = min((slot.began for slot in running), default=math.inf)
        # A signal that another thread takes does not end the wait, so it is kept short.
        wait = min(max(began + limit - time.monotonic(), 0), 0.5)
        for descriptor, _ in poller.poll(wait * 1000):
            slot = slots[descriptor]
            if slot in running:
                yield descriptor, slot, slot.outcome()
            else:
                slot.prepare(job)
                yield descriptor, slot, None
        for slot in list(running) if time.monotonic() - began > limit else ():
            seconds = time.monotonic() - slot.began
            if seconds > limit and not slot.channel.poll():
                descriptor = slot.channel.fileno()
                slot.close()
                error = f"the trial was stopped at its time limit of {limit:g} s"
                yield descriptor, slot, Outcome("timeout", seconds, slot.versions, error=error)

    try:
        while waiting or running:
            while len(slots) < min(workers, len(waiting) + len(running)):
                slot = pool.take(job)
                slots[slot.channel.fileno()] = slot
                poller.register(slot.channel, select.POLLIN)
                slot.wake()
            for descriptor, slot, outcome in finished():
                if outcome is not None:
                    yield running.pop(slot), outcome
                if slot.state == "ready" and waiting:
                    running[slot] = index = waiting.pop()
                    slot.run(task(index))
                elif slot.state in ("ready", "closed"):
                    poller.unregister(descriptor)
                    pool.give_back(slots.pop(descriptor))
        for slot in slots.values():  # those that were too late for a trial
            slot.dismiss()
    finally:
        for slot in slots.values():
            if slot.state != "ready":
                slot.kill()
        for slot in slots.values():
            pool.give_back(slot)
