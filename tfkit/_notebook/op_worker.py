"""Runs TensorFlow's own ops for a widget, in another process.

Some of its kernels abort on inputs that they don't expect, as RFFT's can.
A widget makes such inputs with every slip of a control, and the notebook has to outlive them.
"""

from __future__ import annotations

import contextlib
import copy
import os
import threading
from typing import Any

from tfkit._checking.outcomes import Outcome, attempt, failure
from tfkit._checking.samples.search import Search
from tfkit._checking.samples.space import Sample, Space, call_arguments
from tfkit._errors import Error
from tfkit._inference.api import infer
from tfkit._notebook import runs
from tfkit._ops import registry
from tfkit._ops.op import BoundOp, Op
from tfkit._runtimes.interface import LITERT, TENSORFLOW
from tfkit._spec import catalogue
from tfkit._workers.worker import Worker, limited_memory

_TIMEOUT = 60.0
_MOST_ATTEMPTS = 400  # someone is waiting, and can type in what the search misses


class _InWorker:
    def run(self, name: str, runtime: str, sample: Sample, seconds: float, folder: str) -> Outcome:
        os.chdir(folder)
        done = runs.run(_op(name).on(runtime), sample.inputs, sample.attrs, seconds=seconds)
        if done.error:
            return failure("runs", runs.error_in_place(done.error))
        return Outcome("ok", done.ran, outputs=done.outputs, seconds=done.seconds or 0)

    def judge(self, name: str, sample: Sample) -> Outcome:
        """A good first example has a result to look at, and is valid in a graph too."""
        op = _op(name)
        with limited_memory():
            outcome = attempt(
                sample, lambda: op.on("tensorflow")._runner(sample.attrs)(sample.inputs)
            )
        if not outcome.ok:
            return outcome
        if outcome.outputs and not outcome.outputs[0].size:
            return Outcome("refused", "the result is empty")
        try:
            findings = infer(op, **call_arguments(op, sample)).errors
        except Error as error:
            return Outcome("refused", str(error))
        return Outcome("refused", findings[0].message) if findings else outcome


def _op(name: str) -> Op:
    op = registry.tensorflow_op(name)
    assert op is not None
    return op


_worker = Worker(_InWorker, (*LITERT.imports, *TENSORFLOW.imports), _TIMEOUT)
_lock = threading.Lock()


def _call(method: str, *arguments: Any) -> Outcome:
    with _lock:
        return _worker.call(method, *arguments)


def is_tensorflows(bound: BoundOp) -> bool:
    """Whether the kernel comes with TensorFlow, and so is there in a fresh process."""
    return bound.op._target(bound.runtime, None).slot is None and catalogue.has(bound.op.name)


def run(bound: BoundOp, sample: Sample, *, seconds: float = 0) -> runs.Run:
    """As `runs.run`; in the worker, if the kernel comes with TensorFlow."""
    if not is_tensorflows(bound):
        return runs.run(bound, sample.inputs, sample.attrs, seconds=seconds)
    outcome = _call("run", bound.op.name, bound.runtime, sample, seconds, os.getcwd())
    if outcome.ok:
        return runs.Run(
            bound.runtime, outcome.outputs, seconds=outcome.seconds or None, ran=outcome.message
        )
    text = f"the runtime {outcome.message}" if outcome.kind else outcome.message
    return runs.Run(bound.runtime, error=runs.ReportedError(text))


def find_example(op: Op, space: Space) -> Sample | None:
    """Inputs that TensorFlow's op takes: with its default attrs and dtypes, if any will do."""
    plain = copy.copy(space)
    usual = {attr.name for attr in space.attrs if attr.has_default or attr.kind == "type"}
    plain.candidates = {k: v[:1] if k in usual else v for k, v in space.candidates.items()}
    return _search(op, plain) or _search(op, space)


def _search(op: Op, space: Space) -> Sample | None:
    def judge(sample: Sample) -> Outcome:
        if len(search.attempts) >= _MOST_ATTEMPTS:
            raise TimeoutError
        return _call("judge", op.name, sample)

    search = Search(space, judge, 0)
    with contextlib.suppress(TimeoutError):
        search.first()
    return next((sample for sample, outcome in reversed(search.attempts) if outcome.ok), None)
