"""Holds a derived body against the NumPy kernel that it came from."""

from __future__ import annotations

import contextlib
import functools
import sys
import time
import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from tfkit._arrays.closeness import Tolerance
from tfkit._arrays.dtypes import FLOAT32
from tfkit._checking.agreement import describe, differences
from tfkit._checking.findings import remembering
from tfkit._checking.outcomes import HANG, Outcome, Run, attempt, failure
from tfkit._checking.reports import summary
from tfkit._checking.samples.search import Search
from tfkit._checking.samples.space import Plan, Sample, Space, flat_names
from tfkit._core.kernels.host import Slot
from tfkit._errors import BuildError
from tfkit._ops.kernel import python_kernel
from tfkit._runtimes.interface import NUMPY, Target
from tfkit._spec.op_spec import OpSpec
from tfkit._spec.shape_rule import ShapeRule, Symbol

_CALL_SECONDS = 0.5  # of processor time; a generated input may send a loop round for ever
_SEARCH_SECONDS = 0.5  # after the first input that is accepted
_OUT_OF_TIME = failure("runs", "it takes too long", HANG)


class _TooSlow(BaseException):
    pass


class _Narrowed(Space):
    """The calls with these attrs, starting from inputs of these ranks."""

    def __init__(
        self, kernel: Reference, attrs: Mapping[str, Any], ranks: Sequence[int] | None
    ) -> None:
        groups = kernel.rule.inputs if kernel.rule else None
        super().__init__(kernel.spec.inputs, kernel.spec.attrs, groups)
        self.candidates |= {name: [value] for name, value in attrs.items()}
        self._ranks = ranks

    def first_plan(self) -> Plan:
        plan = super().first_plan()
        sizes = dict(plan.sizes)
        for index, group in enumerate(self.groups.values()):
            fixed = sum(not (isinstance(item, Symbol) and item.is_run) for item in group.items)
            length = self._ranks[index] - fixed if self._ranks else int(not fixed)
            for item in group.items:
                if isinstance(item, Symbol) and item.is_run and item.name in sizes:
                    sizes[item.name] = tuple(2 + axis % 2 for axis in range(length))
        return replace(plan, sizes=sizes)


@dataclass(frozen=True)
class Reference:
    spec: OpSpec
    rule: ShapeRule | None
    function: Callable[..., Any]

    def runner(self, kernel: Any) -> Run:
        """Runs a host's kernel under the op's shape rule."""
        target = Target(self.spec, Slot(self.spec._serialize(), self.rule, [kernel]))

        def run(sample: Sample) -> Outcome:
            with np.errstate(all="ignore"), warnings.catch_warnings(action="ignore"):
                return attempt(sample, lambda: NUMPY.prepare(target, sample.attrs)(sample.inputs))

        return remembering(run)

    @functools.cached_property
    def run(self) -> Run:
        unlimited = self.runner(python_kernel(self.spec, self.function))

        def run(sample: Sample) -> Outcome:
            with _time_limit(_CALL_SECONDS) as overran:
                outcome = unlimited(sample)
            return _OUT_OF_TIME if overran else outcome

        return remembering(run)

    def samples(
        self, attrs: Mapping[str, Any], ranks: Sequence[int] | None = None, *, many: bool = True
    ) -> list[Sample]:
        """Generated calls that the kernel finishes, whether or not it accepts them."""
        space, deadline = _Narrowed(self, attrs, ranks), float("inf")

        def run(sample: Sample) -> Outcome:
            nonlocal deadline
            if ranks is not None and [array.ndim for array in sample.inputs] != [*ranks]:
                return Outcome("skipped", "other ranks")
            if time.thread_time() > deadline:
                return _OUT_OF_TIME
            if (outcome := self.run(sample)).ok:
                deadline = min(deadline, time.thread_time() + _SEARCH_SECONDS)
            return replace(outcome, status="skipped", kind="") if outcome.kind == HANG else outcome

        search = Search(space, run, seed=0)
        if not space.obstacle():
            search.cover() if many else search.first()
        return [s for s, o in search.attempts if o.status != "skipped" and o.kind != HANG]

    def require_agreement(self, sample: Sample, derived: Run, title: str) -> None:
        """For a sample that both accept."""
        has_float_attr = any(attr.kind == "float" for attr in self.spec.attrs)
        tolerance = Tolerance(coarsest=FLOAT32 if has_float_attr else None)
        found = differences(sample, [self.run, derived], tolerance)
        for name, each in zip(flat_names(self.spec.outputs, sample.attrs), found, strict=True):
            if each.verdict == "different":
                raise self.disagreement(
                    sample, title, describe(each, name, "in NumPy", f"in {title}")
                )

    def disagreement(self, sample: Sample, title: str, problem: str) -> BuildError:
        names = flat_names(self.spec.inputs, sample.attrs)
        call = summary({**dict(zip(names, sample.inputs, strict=True)), **sample.attrs})
        return BuildError(
            f"{self.spec.name}: {title} does not agree with the NumPy kernel, so it is not used. "
            f"With {call}: {problem}"
        )


@contextlib.contextmanager
def _time_limit(seconds: float) -> Iterator[list[bool]]:
    """Ends the Python code that this thread runs. The list is then not empty."""
    deadline, earlier = time.thread_time() + seconds, sys.gettrace()
    overran: list[bool] = []
    lines = 0

    def watch(frame: Any, event: str, argument: Any) -> Any:
        nonlocal lines
        lines += 1
        if lines % 1024 == 0 and time.thread_time() > deadline:
            overran.append(True)
            raise _TooSlow
        return watch

    sys.settrace(watch)
    try:
        with contextlib.suppress(_TooSlow):
            yield overran
    finally:
        sys.settrace(earlier)
