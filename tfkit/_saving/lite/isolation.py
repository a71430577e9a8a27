"""Gets a conversion into a worker, and its results and errors back.

The first conversion in a process takes twice as long as the next, so one worker is kept from save
to save. Ops reach it as the records that files carry, which are plain values and can't go stale.
A job that needs more than records gets a worker of its own.
"""

from __future__ import annotations

import contextlib
import functools
import os
import pickle
import sys
import threading
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

from tfkit._errors import Error, ModelError
from tfkit._models.carried.records import kernels_of
from tfkit._ops.op import Op
from tfkit._runtimes.litert.converter import BadConversion
from tfkit._runtimes.tensorflow.saved_model_writer import quietly
from tfkit._saving.lite.conversion import Conversion, Job
from tfkit._workers import process
from tfkit._workers.jobs import worker_for
from tfkit._workers.worker import Place, ThisProcess, Worker, is_inside

NO_LIMIT = float("inf")
_IDLE_SECONDS = 300
_LARGE = 32 << 20  # bytes of a model, past which the worker's memory is worth giving back
_MODULES = ("tensorflow", "ai_edge_litert.interpreter", __name__)


class Crashed(BadConversion):
    """The worker died, or ran out of time."""


class _Steps:
    """What the worker holds. Each call names its job, since a crash may have come between two."""

    def __init__(self, own_job: Job | None = None) -> None:
        self._own_job = own_job
        self._current: tuple[Path, Conversion] | None = None

    def settle(self, path: list[str], environment: dict[str, str], folder: str) -> None:
        self._current, sys.path[:], process.idle_limit = None, path, _IDLE_SECONDS
        for name in os.environ.keys() - environment.keys():
            del os.environ[name]
        os.environ.update(environment)
        os.chdir(folder)

    def take(self, job: Job | None, step: str, *arguments: Any) -> tuple[Any, Exception | None]:
        job = job or self._own_job
        assert job is not None
        try:
            with quietly():
                if self._current is None or self._current[0] != job.scratch:
                    self._current = job.scratch, Conversion(job)
                return getattr(self._current[1], step)(*arguments), None
        except Exception as error:
            return None, _sendable(error)


def _sendable(error: Exception) -> Exception:
    try:
        pickle.loads(pickle.dumps(error))
    except Exception:
        return ModelError(f"{type(error).__name__}: {error}")
    return error


class Isolated:
    """A Conversion in a worker."""

    def __init__(self, place: Place, job: Job | None) -> None:
        self._place, self._job = place, job

    def call(self, doing: str, seconds: float, step: str, *arguments: Any) -> Any:
        """Raises what the step raises. `doing` is the subject of a crash's message."""
        self._place.timeout = seconds
        outcome = self._place.call("take", self._job, step, *arguments)
        if not outcome.ok:
            raise Crashed(f"{doing} {outcome.message}")
        result, error = outcome.value
        if error:
            raise error
        return result


_kept = Worker(_Steps, _MODULES, NO_LIMIT)
_kept_is_free = threading.Lock()


@contextlib.contextmanager
def isolated(job: Job, *, needs_this_process: bool) -> Iterator[Isolated]:
    """`needs_this_process` asks for all the user's ops, decompositions and op libraries."""
    with contextlib.ExitStack() as stack:
        steps = functools.partial(_Steps, job)
        if is_inside():
            yield Isolated(ThisProcess(steps, NO_LIMIT, ""), None)
        elif not needs_this_process and (sent := _with_records(job)) and _borrow(stack):
            if sum(file.stat().st_size for file in job.source.rglob("*")) > _LARGE:
                stack.callback(_kept.close)
            yield Isolated(_kept, sent)
        else:
            place = worker_for(steps, ops=None, modules=_MODULES, timeout=NO_LIMIT)
            yield Isolated(stack.enter_context(place), None)


def _with_records(job: Job) -> Job | None:
    try:
        ops = {name: kernels_of(op) if isinstance(op, Op) else op for name, op in job.ops.items()}
    except Error:  # which is no fault if the op is folded away or lowered
        return None
    return replace(job, ops=ops)


def _borrow(stack: contextlib.ExitStack) -> bool:
    if not _kept_is_free.acquire(blocking=False):
        return False
    stack.callback(_kept_is_free.release)
    _kept.timeout = NO_LIMIT
    # An idle worker may have left, and then the second call starts another.
    return any(_kept.call("settle", sys.path, dict(os.environ), os.getcwd()).ok for _ in range(2))
