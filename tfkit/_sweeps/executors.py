"""Runs trials through a Dask client or a `concurrent.futures.Executor`.

The executor's worker hands each trial to a process on its own machine. So a crash or a time limit
ends one trial there too, and never a shared pool, a Dask worker or, with threads, the notebook.
"""

from __future__ import annotations

import contextlib
import functools
import itertools
import queue
from collections.abc import Callable, Generator
from typing import Any

from tfkit._errors import Error
from tfkit._sweeps import pool
from tfkit._sweeps.store import Record
from tfkit._sweeps.trial_runner import Job

_IN_FLIGHT = 1024


def _holder(job: Job) -> Callable[[], Job]:
    """Hides the job from Dask, which would search a tuple for tasks of its own."""
    return functools.partial(Job, *job)


def run_through(
    executor: Any,
    job: Job,
    indices: list[int],
    task: Callable[[int], bytes],
    workers: int | None,
    timeout: float,
) -> Generator[tuple[int, Record]]:
    """Each trial's record as it finishes. Closing the generator cancels the rest."""
    is_dask = hasattr(executor, "scheduler_info")
    options = {"pure": False} if is_dask else {}
    waiting = iter(indices)
    running: dict[int, Any] = {}
    done: queue.SimpleQueue[int] = queue.SimpleQueue()
    try:
        # On Dask the job is sent once, as a task's result: scattered data dies with its worker.
        shared = executor.submit(_holder(job), key=f"sweep-{job.id}") if is_dask else job
        while True:
            for index in itertools.islice(waiting, (workers or _IN_FLIGHT) - len(running)):
                call = pool.run_trial, shared, task(index), timeout
                running[index] = executor.submit(*call, **options)
                running[index].add_done_callback(lambda _, index=index: done.put(index))
            if not running:
                return
            with contextlib.suppress(queue.Empty):
                index = done.get(timeout=0.5)
                yield index, _record(running.pop(index))
    except Error:
        raise
    except Exception as error:
        raise Error(
            f"the executor failed ({type(error).__name__}: {error}). Finished trials are in the "
            "store, if there is one; run the sweep again with a working executor to do the rest"
        ) from error
    finally:
        with contextlib.suppress(Exception):  # the executor may be gone
            if is_dask and running:
                executor.cancel(list(running.values()))
                executor.run(pool.cancel, job.id)
            elif running:
                for future in running.values():
                    future.cancel()
                pool.cancel(job.id)


def _record(future: Any) -> Record:
    try:
        record: Record = future.result()
    except Exception as error:
        if type(error).__name__ != "KilledWorker":
            raise
        return Record("crashed", 0.0, {}, error=f"each Dask worker that took it died: {error}")
    return record
