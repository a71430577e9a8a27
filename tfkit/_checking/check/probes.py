"""The worker's half of `check`: every way of running an op on one sample."""

from __future__ import annotations

import contextlib
import functools
import re
import sys
import threading
import time
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from tfkit._arrays.casting import Array
from tfkit._arrays.closeness import is_inexact
from tfkit._checking.agreement import change, element
from tfkit._checking.outcomes import PASSED, Outcome, attempt, failure, skipped
from tfkit._checking.samples.space import GIVEN, ORDINARY, Sample, flat_names
from tfkit._core.kernels.guard import GuardedKernel, call_poisoned
from tfkit._core.kernels.host import Slot
from tfkit._ops.bodies import KINDS
from tfkit._ops.delegate.api import delegate
from tfkit._ops.op import Op
from tfkit._runtimes.interface import NUMPY, RUNTIMES, Runner, Target
from tfkit._spec.attr_values import encode_node
from tfkit._workers import worker

# As floats: zero, a large number of either sign, and NaN.
_POISONS = (0x00, 0x4B, 0xCA, 0xFF)
_THREADS = 4

_WHOSE_KERNEL = {
    "user": "your kernel",
    "bundled": "tfkit's bundled kernel",
    "tensorflow": "TensorFlow's kernel, through tfkit.delegate()",
}


class OpProbes:
    """A place is a guarded kernel ("python", "native"), "numpy", "tensorflow", "traced",
    "litert", or "plain litert", which is without the default delegate.
    """

    def __init__(self, op: Op, kernel: str | None = None) -> None:
        self._op, self._kernel = op, kernel
        self._runners: dict[Any, Runner] = {}

    def run(self, place: str, sample: Sample) -> Outcome:
        """A stateful op is called twice on a new node, so that its state is compared too."""

        def call() -> list[Array]:
            if place == "tensorflow" and self._op._is_stock and sample.label != GIVEN:
                from tfkit._checking.check.graphs import vet_shapes

                vet_shapes(self._op, sample)
            runner = self._runner(place, sample)
            is_tame = sample.label in (ORDINARY, GIVEN)
            with contextlib.nullcontext() if is_tame else worker.limited_memory():
                outputs = call_poisoned(0, runner, sample.inputs)
                return outputs + (call_poisoned(0, runner, sample.inputs) if self._stateful else [])

        return self._explained(attempt(sample, call), sample)

    def litert_kernels(self, sample: Sample) -> Outcome:
        """Runs TensorFlow's op in LiteRT. On success, the message says what did the work."""
        from tfkit._models.backends.tflite_nodes import resolve

        if not (outcome := self.run("litert", sample)).ok:
            return outcome
        converted: Any = self._runner("litert", sample)
        if custom := [node for node in converted.operators if node.custom_name]:
            runners = [op.runs_with for op in resolve(custom, tensorflow_fallback=True)]
            kind = "tensorflow" if "tensorflow" in runners else str(runners[0])
            return Outcome("ok", _WHOSE_KERNEL.get(kind, kind), kind=kind)
        names = ", ".join(dict.fromkeys(node.name for node in converted.operators))
        return Outcome("ok", f"builtin {names}" if names else "converted away", kind="builtin")

    @property
    def _stateful(self) -> bool:
        return self._op.spec.is_stateful

    def _runner(self, place: str, sample: Sample) -> Runner:
        ranks = tuple(array.ndim for array in sample.inputs) if place == "traced" else ()
        key = place, encode_node(self._op.spec, sample.attrs), ranks
        if key not in self._runners or (self._stateful and place != "traced"):
            with worker.patience():
                self._runners[key] = self._prepare(place, sample)
        return self._runners[key]

    def _prepare(self, place: str, sample: Sample) -> Runner:
        op, attrs = self._op, sample.attrs
        if place in KINDS:
            return NUMPY.prepare(self._guarded(place), attrs)
        if place == "traced":
            from tfkit._checking.check.graphs import traced

            return traced(op, sample)
        runtime = place.removeprefix("plain ")
        target = op._target(runtime, self._kernel)
        if runtime == "tensorflow" and target.slot is not None:
            from tfkit._runtimes.tensorflow.op_registry import register

            register(target)
        if runtime == "litert" and target.slot is None:
            from tfkit._runtimes.litert import converted_op

            is_default = place == "litert"
            return converted_op.prepare(
                target, attrs, delegate, default_delegate=is_default, converting=worker.patience
            )
        if self._kernel == "native":
            op.on(runtime, kernel="native")._runner(attrs)  # refuses a dtype that it lacks
        return RUNTIMES[runtime].prepare(target, attrs)

    def _guarded(self, kind: str, seconds: float = 0) -> Target:
        spec = self._op._kernel_spec
        guarded = GuardedKernel(self._op._body(kind).host_kernel(spec), seconds=seconds)
        return Target(spec, Slot(spec._serialize(), self._op._rule, [guarded]))

    def _explained(self, outcome: Outcome, sample: Sample) -> Outcome:
        found = re.search(r": guard (input|output|unsteady) (\d+)$", outcome.message)
        if found is None:
            return outcome
        args = self._op.spec.inputs if found[1] == "input" else self._op.spec.outputs
        name = flat_names(args, sample.attrs)[int(found[2])]
        if found[1] == "input":
            return failure("inputs", f"writes to its input {name}")
        if found[1] == "output":
            return failure("outputs", f"writes outside its output {name}", "outside")
        return failure("threads", f"{name} changes while other threads call the same node")

    def _change(self, sample: Sample, first: Outcome, later: Outcome, when: str) -> str:
        return change(flat_names(self._op.spec.outputs, sample.attrs), first, later, when)

    def repeats(self, place: str, sample: Sample) -> Outcome:
        self._runners.pop((place, encode_node(self._op.spec, sample.attrs), ()), None)
        if not (first := self.run(place, sample)).ok:
            return first
        for _ in range(2):
            worker.show_progress()
            if problem := self._change(sample, first, self.run(place, sample), "on a later call"):
                return failure("repeats", f"{problem}; an op with state needs stateful=True")
        return PASSED

    def writes_outputs(self, kernel: str, sample: Sample, repeats: bool) -> Outcome:
        """Unless the op `repeats` itself, only an element that keeps every poison is a fault."""
        poisons = _POISONS * (1 if repeats else 8)
        results = []
        for poison in poisons:
            worker.show_progress()
            call = functools.partial(call_poisoned, poison, self._runner(kernel, sample))
            results.append(attempt(sample, functools.partial(call, sample.inputs)))
        first = results[0]
        if not first.ok:
            return self._explained(first, sample)
        for position, output in enumerate(first.outputs):
            arrays = [each.outputs[position] for each in results if each.ok]
            if output.dtype != object and [a.shape for a in arrays] == [output.shape] * len(
                poisons
            ):
                kept = np.logical_and.reduce(list(map(_holds_poison, arrays, poisons)))
                if kept.any():
                    name = flat_names(self._op.spec.outputs, sample.attrs)[position]
                    name = element(name, np.argwhere(kept)[0].tolist())
                    more = f", nor are {kept.sum() - 1} more elements" if kept.sum() > 1 else ""
                    return failure("outputs", f"{name} is never written{more}")
        for other in results[1:]:
            if (
                other := self._explained(other, sample)
            ).kind == "outside" or other.check == "inputs":
                return other
            if repeats and (problem := self._change(sample, first, other, "over other old memory")):
                cause = "it reads an output before writing it, np.empty, or past an input's end"
                return failure("outputs", f"{problem}; {cause}")
        return PASSED

    def survives_threads(self, place: str, sample: Sample) -> Outcome:
        """Calls one node from several threads, each with values of its own."""
        if place == "native":  # it is too quick to overlap, unless it is called in a loop
            alone, runner = (
                NUMPY.prepare(self._guarded(place, seconds), sample.attrs) for seconds in (0, 0.02)
            )
        else:
            alone = runner = self._runner(place, sample)
        jobs = []
        for variant in _variants(sample):
            worker.show_progress()
            if (expected := attempt(variant, functools.partial(alone, variant.inputs))).ok:
                jobs.append((variant, expected))
        problems: list[Outcome] = []
        start = threading.Barrier(_THREADS)

        def call_repeatedly(variant: Sample, expected: Outcome) -> None:
            start.wait()
            end = time.monotonic() + 0.03
            for round_number in range(200):
                if problems or (round_number > 1 and time.monotonic() > end):
                    break
                sys.settrace(_yielding() if place == "python" and round_number < 2 else None)
                outcome = attempt(variant, functools.partial(runner, variant.inputs))
                sys.settrace(None)
                if (outcome := self._explained(outcome, variant)).check == "threads":
                    problems.append(outcome)
                elif problem := self._change(variant, expected, outcome, "under threads"):
                    problems.append(failure("threads", problem))

        if not jobs:
            return skipped("no input was accepted")
        patience = 2 * _THREADS * sum(expected.seconds for _, expected in jobs)
        _run_together(call_repeatedly, (jobs * _THREADS)[:_THREADS], patience)
        return problems[0] if problems else PASSED

    def infers_shapes(self, place: str, sample: Sample) -> Outcome:
        from tfkit._checking.check.graphs import check_inferred

        if not (real := self.run(place, sample)).ok:
            return real
        with worker.patience():
            return check_inferred(self._op, sample, real.outputs)

    def has_right_gradient(self, place: str, sample: Sample, traced: bool) -> Outcome:
        from tfkit._checking.check.gradients import GradientCheck

        if not (real := self.run(place, sample)).ok:
            return real
        runner = self._runner(place, sample)

        def forward(each: Sample) -> Outcome:
            return attempt(each, functools.partial(runner, each.inputs))

        with np.errstate(all="ignore"):
            return GradientCheck(self._op, sample, forward).run(traced)


def _holds_poison(array: Array, poison: int) -> Array:
    raw = np.ascontiguousarray(array).reshape(-1).view(np.uint8)
    raw = raw.reshape(*array.shape, array.itemsize)
    return np.asarray((raw == (poison & 1 if array.dtype == bool else poison)).all(-1))


def _variants(sample: Sample) -> list[Sample]:
    """The same shapes with other values, so that calls which share memory spoil each other's."""

    def vary(array: Array, k: int) -> Array:
        if is_inexact(array):
            return np.asarray(array * (1 - k / 8)).astype(array.dtype)
        return np.roll(array, k)

    return [
        replace(sample, inputs=tuple(vary(array, k) for array in sample.inputs))
        for k in range(_THREADS)
    ]


def _yielding() -> Callable[..., Any]:
    """A tracer that lets other threads in before each of a call's first lines."""
    lines = iter(range(150))

    def trace(frame: Any, event: str, argument: Any) -> Any:
        if next(lines, None) is None:
            return None
        time.sleep(1e-6)
        return trace

    return trace


def _run_together(function: Callable[..., None], jobs: Sequence[Any], patience: float) -> None:
    threads = [threading.Thread(target=function, args=job, daemon=True) for job in jobs]
    for thread in threads:
        thread.start()
    end = time.monotonic() + patience
    for thread in threads:
        while thread.is_alive():
            thread.join(0.1)
            if time.monotonic() < end:
                worker.show_progress()
