"""`tfkit.sweep`: runs a function over parameter sets, and does only what is not stored yet."""

from __future__ import annotations

import contextlib
import numbers
import os
import sys
import tempfile
from collections.abc import Callable, Iterable, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import loky

from tfkit._errors import ArgumentError
from tfkit._sweeps.executors import run_through
from tfkit._sweeps.plan import Plan, params_json
from tfkit._sweeps.results import SweepResults, Trial
from tfkit._sweeps.store import Store
from tfkit._user_code import notice


def sweep(
    trial: Callable[..., Any],
    params: Mapping[str, Iterable[Any]] | Iterable[Mapping[str, Any]],
    *,
    store: str | os.PathLike[str] | None = None,
    timeout: float | None = None,
    executor: Any = None,
    workers: int | None = None,
    retry: bool = False,
    progress: bool = True,
) -> SweepResults:
    """Calls ``trial(**params)`` for each parameter set, in worker processes.

    A trial that raises, crashes or runs out of time is recorded, and the rest go on. Workers run
    your code as it was when the sweep began.

    Parameters
    ----------
    trial : callable
        Returns numbers, strings and arrays, or lists, tuples and dicts of them.
    params : mapping or iterable of mappings
        A grid, ``{name: values}``, or the parameter sets themselves.
    store : path, optional
        A folder that gets each result as it finishes. A stored result is used again while the
        trial's code, what that code uses, and its ops are unchanged.
    timeout : float, optional
        The seconds that each trial may take.
    executor : dask.distributed.Client or concurrent.futures.Executor, optional
        Where to run. The default is this machine.
    workers : int, optional
        How many trials run at once. The default is one for each core, or up to the executor.
    retry : bool
        Whether to run stored failures again.
    progress : bool
        Whether to show a progress bar.

    Returns
    -------
    SweepResults
        A sequence of trials in the order of `params`, each with `params`, `status` and `value`.

    Examples
    --------
    >>> results = tfkit.sweep(lambda n, k: n**k, {"n": [2, 3], "k": [2]}, progress=False)
    >>> [trial.value for trial in results]
    [4, 9]
    """
    _check_options(store, timeout, executor, workers)
    plan = Plan(trial, params)
    log = None
    if store is not None:
        log = Store(
            Path(store).expanduser().absolute(), plan.fingerprint, plan.name, plan.ops, plan.also
        )
    stored = log.read() if log else {}
    trials: list[Any] = [None] * len(plan.keys)
    for index, key in enumerate(plan.keys):
        if (record := stored.get(key)) and (record.status == "ok" or not retry):
            trials[index] = Trial(plan.sets[index], record, reused=True)
    if missing := [index for index, each in enumerate(trials) if each is None]:
        with _saying_what_is_kept(trials, store), contextlib.ExitStack() as stack:
            if executor is None:
                workers = workers or loky.cpu_count()  # which knows a container's quota
                executor = stack.enter_context(ThreadPoolExecutor(workers))
            folder = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="tfkit-")))
            job, limit = plan.job(folder, is_timed=timeout is not None), float(timeout or "inf")
            records = run_through(executor, job, missing, plan.task, workers, limit)
            if log:
                stack.callback(log.close)
                log.start()
            bar = (
                stack.enter_context(_bar(plan.name, len(trials), len(missing)))
                if progress
                else None
            )
            failed, opened = 0, dict[str, str]()
            for index, record in stack.enter_context(contextlib.closing(records)):
                for path, digest in (record.opened or {}).items():
                    if opened.setdefault(path, digest) != digest:
                        notice(f"{path} changed while the sweep ran, and its trials open it")
                if log:
                    record = log.add(plan.keys[index], params_json(plan.sets[index]), record)
                trials[index] = Trial(plan.sets[index], record, reused=False)
                if bar is not None:
                    if record.status != "ok":
                        failed += 1
                        bar.set_postfix_str(f"{failed} failed", refresh=False)
                    bar.update()
    return SweepResults(plan.name, plan.fingerprint, trials)


@contextlib.contextmanager
def _saying_what_is_kept(trials: list[Any], store: Any) -> Iterator[None]:
    """In a notebook, one line takes the place of a stopped sweep's traceback."""
    try:
        yield
    except KeyboardInterrupt as stop:
        kept = f"They are kept in {store}; run it again to do the rest."
        line = (
            f"The sweep was stopped after {len(trials) - trials.count(None):,} of {len(trials):,} "
            f"trials. {'With store=, they would be kept.' if store is None else kept}"
        )
        stop.add_note(line)
        stop._render_traceback_ = lambda: [line]  # type: ignore[attr-defined]
        raise


def _check_options(store: Any, timeout: Any, executor: Any, workers: Any) -> None:
    if store is not None:
        if not isinstance(store, str | os.PathLike):
            raise ArgumentError(f"store must be the path of a folder, not {store!r}")
        if os.path.isfile(store):
            raise ArgumentError(f"the store {os.fspath(store)} is a file; name a folder")
    if timeout is not None and not (isinstance(timeout, numbers.Real) and float(timeout) > 0):
        raise ArgumentError(f"timeout must be a positive number of seconds, not {timeout!r}")
    if workers is not None and not (isinstance(workers, numbers.Integral) and int(workers) > 0):
        raise ArgumentError(f"workers must be a positive integer, not {workers!r}")
    if executor is not None and (isinstance(executor, type) or not hasattr(executor, "submit")):
        raise ArgumentError(
            "executor must be a dask.distributed.Client or a concurrent.futures.Executor, "
            f"not {executor!r}"
        )


def _bar(name: str, total: int, missing: int) -> Any:
    from tqdm import tqdm  # as text: a widget shows 0% once the notebook is opened again

    is_watched = "ipykernel" in sys.modules or (sys.stderr and sys.stderr.isatty())
    return tqdm(
        desc=name,
        file=sys.stdout if "ipykernel" in sys.modules else None,  # Jupyter draws stderr in red
        total=total,
        initial=total - missing,
        unit="trial",
        miniters=1,
        mininterval=0.1 if is_watched else 10,  # a log gets every line that is drawn
    )
