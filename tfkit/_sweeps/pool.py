"""Runs a trial in one of this process's workers, which are kept from one sweep to the next.

Each is a new Python, not a fork: a trial gets the caller's environment and streams, its own random
state, and a TensorFlow that it can still configure.
"""

from __future__ import annotations

import math
import os
import sys
import threading
import time
from typing import Any

from tfkit._errors import Error
from tfkit._sweeps import opened_files, trial_runner
from tfkit._sweeps.snapshot import ModuleFile
from tfkit._sweeps.store import Record
from tfkit._sweeps.trial_runner import IDLE_SECONDS, Job, TrialRunner
from tfkit._workers.outcome import CRASH, HANG
from tfkit._workers.process import WorkerProcess, signal_name

_idle: list[_TrialWorker] = []
_busy: dict[_TrialWorker, str] = {}  # with the id of the job
_cancelled: set[str] = set()
_lock = threading.Lock()
os.register_at_fork(after_in_child=lambda: globals().update(_lock=threading.Lock()))


def _surroundings() -> tuple[Any, ...]:
    return os.getcwd(), list(sys.path), dict(os.environ)


class _TrialWorker(WorkerProcess):
    def __init__(self) -> None:
        super().__init__(TrialRunner, math.inf)
        self._surroundings, self._used = _surroundings(), time.monotonic()
        self._job_id = self._fingerprint = ""
        self._modules: dict[str, ModuleFile] = {}
        self._opened: dict[str, str] = {}

    def suits(self, job: Job) -> bool:
        """Whether the worker lives, and holds no code that a new one would not."""
        if time.monotonic() - self._used > IDLE_SECONDS - 30 or not self.is_waiting:
            return False
        return self._job_id == job.id or (
            self._surroundings == _surroundings()
            and self._modules.items() <= job.modules.items()
            and not (self._opened and self._fingerprint != job.fingerprint)
            and not opened_files.changed(self._opened)
        )

    def load(self, job: Job) -> None:
        if self._job_id == job.id:
            return
        self.timeout, self._job_id = math.inf, ""
        loaded = self.call("load", job)
        if loaded.failed:
            ending, frames = _crash(*loaded.value)
            raise Error(f"a worker {ending} before it could run a trial\n{frames}".strip())
        if isinstance(loaded.value, str):
            self.close()
            raise Error(
                f"a worker can't load the trial: {loaded.value}. Each module that it uses must be "
                "installed, or on the path, wherever workers run"
            )
        self._versions, self._job_id = loaded.value, job.id
        self._modules, self._fingerprint = job.modules, job.fingerprint
        self._reported: dict[str, str] = {}

    def run(self, task: bytes, timeout: float) -> Record:
        self.timeout, began = timeout, time.monotonic()
        outcome = self.call("run", task)
        self._used = time.monotonic()
        ended = self._used - began, self._versions
        if outcome.kind == HANG:
            error = f"the trial was stopped at its time limit of {timeout:g} s"
            return Record("timeout", *ended, error=error)
        if outcome.kind == CRASH:
            ending, frames = _crash(*outcome.value)
            return Record("crashed", *ended, error=f"the worker {ending}", traceback=frames or None)
        (status, seconds, *rest), opened = outcome.value
        # What an earlier sweep opened may still be held, in `sys.modules` or in a cache.
        self._opened |= opened
        news = dict(self._opened.items() - self._reported.items())
        self._reported |= news
        return Record(status, seconds, self._versions, *rest)._replace(opened=news)


def _crash(code: int, log: str) -> tuple[str, str]:
    """How a worker ended, and the trial's Python frames."""
    ending = f"was killed by {signal_name(-code)}" if code < 0 else f"exited with status {code}"
    hint = "; it may have run out of memory" if "SIGKILL" in ending else ""
    return ending + hint, log.partition(f'  File "{trial_runner.__file__}"')[0].strip()


def run_trial(job: Job, task: bytes, timeout: float) -> Record:
    with _lock:
        while _idle and not _idle[-1].suits(job):
            _idle.pop().close()
        worker = _idle.pop() if _idle else _TrialWorker()
        _busy[worker] = job.id
    try:
        worker.load(job)
        if job.id in _cancelled:  # while there was no process to kill
            raise Error("the sweep was cancelled")
        return worker.run(task, timeout)
    finally:
        with _lock:
            del _busy[worker]
            if job.id in _cancelled:
                worker.close()
            _idle.append(worker)


def cancel(job_id: str) -> None:
    """Ends the trials of a job that other threads of this process are waiting for."""
    with _lock:
        _cancelled.add(job_id)
        for worker, busy_with in _busy.items():
            if busy_with == job_id:
                worker.kill()
