"""Finds inputs that an op accepts, and then varies them.

A spec says little about valid inputs, so the search is led by the op's refusals: a message not
seen before means that some other check was reached, and the plan that caused it is worth changing.
"""

from __future__ import annotations

import collections
import contextlib
import functools
import itertools
import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from typing import TypeVar

import numpy as np

from tfkit._arrays.dtypes import DType
from tfkit._checking.check.probes import OpProbes
from tfkit._checking.outcomes import CRASH, HANG, Outcome, Run
from tfkit._checking.samples.examples import obstacle
from tfkit._checking.samples.space import Plan, Sample, Sizes, Space
from tfkit._checking.samples.values import AWKWARD_STYLES, STYLES
from tfkit._ops.op import Op
from tfkit._runtimes.interface import TENSORFLOW
from tfkit._spec import nodes
from tfkit._spec.shape_rule import Symbol
from tfkit._workers import jobs

_Item = TypeVar("_Item")

_ATTEMPTS = 2000
_SEARCH_SECONDS = 20.0
_GUESS_SECONDS = 10.0
_MOST_CRASHES = 6
_MOST_ELEMENTS = 20_000
_SLOW_SECONDS = 0.025
_MIXTURES = 40
_MOST_PAIRS = 32
_DIMENSIONS = (1, 2, 3, 4, 5, 8, 32)
# Just past the widths of vector loops and the usual sizes of buffers.
_GROWTH = (9, 17, 67, 259, 1031)
_LIKELY_SHAPES: tuple[Sizes, ...] = (
    *((2, 3), (4,), (3, 3), (), (2, 4, 4, 2), (2, 3, 3), (2, 2, 2, 2), (2, 4, 4, 4, 2)),
    *((1,), (2,), (3,), (2, 2), (2, 1), (2, 4)),
)
_EDGE_SHAPES: tuple[Sizes, ...] = ((), (0,), (1,), (4,), (2, 0), (0, 2), (1, 1), (2, 3, 2))


class _Enough(Exception):
    pass


class Search:
    """`attempts` keeps every sample that was tried. With `overflow`, huge floats are among them."""

    def __init__(self, space: Space, run: Run, seed: int, *, overflow: bool = False) -> None:
        self.attempts: list[tuple[Sample, Outcome]] = []
        self._space, self._run, self._overflow = space, run, overflow
        self._rng = np.random.default_rng(seed)
        self._accepted: list[Plan] = []
        self._crashes = 0
        self._most_elements = max(_MOST_ELEMENTS, 4 * space.size(space.first_plan()))

    def first(self) -> Plan | None:
        """A plan that is accepted, with values that are as varied as the op allows."""
        with contextlib.suppress(_Enough):
            plan = self._find(self._space.first_plan(), _ATTEMPTS)
            return plan and self._enrich(plan)
        return None

    def cover(self, examples: Sequence[Sample] = ()) -> None:
        """Tries each dtype, attr value, size and edge value, around what is accepted."""
        with contextlib.suppress(_Enough):
            plan = self._find(self._space.first_plan(), _ATTEMPTS // (10 if examples else 1))
            if plan is not None:
                self._cover(self._enrich(plan))
            for example in examples[:3]:
                self._around(example)

    def with_dtypes_to_suit(self, plan: Plan, fixed: str) -> tuple[Sample, bool]:
        """A sample of the plan, with another type attr than `fixed` changed if that is accepted."""
        plans = [plan, replace(plan, styles=dict.fromkeys(plan.styles, "ones"))]
        for attr in self._space.attrs:
            if attr.type == "type" and attr.name != fixed:
                values = self._space.candidates[attr.name]
                plans += [replace(plan, attrs={**plan.attrs, attr.name: value}) for value in values]
        with contextlib.suppress(_Enough):
            if any(map(self._accepts, plans)):
                return self.attempts[-1][0], True
        return self._space.sample(plan, self._rng), False

    def _accepts(self, plan: Plan) -> bool:
        return (outcome := self._try_plan(plan)) is not None and outcome.ok

    def _try(self, sample: Sample) -> Outcome:
        outcome = self._run(sample)
        self.attempts.append((sample, outcome))
        self._crashes += outcome.kind == CRASH
        if outcome.kind == HANG or self._crashes >= _MOST_CRASHES:
            raise _Enough
        return outcome

    def _try_plan(self, plan: Plan) -> Outcome | None:
        if self._space.size(plan) > self._most_elements:
            return None
        outcome = self._try(self._space.sample(plan, self._rng))
        if outcome.ok:
            self._accepted.append(plan)
        return outcome

    def _pick(self, options: Sequence[_Item]) -> _Item:
        return options[int(self._rng.integers(len(options)))]

    def _find(self, start: Plan, attempts: int) -> Plan | None:
        frontier: dict[str, tuple[Plan, str]] = {}  # by the wording of the refusal
        visits = collections.Counter[str]()

        def mutations() -> Iterator[Plan]:
            while frontier:
                wording = min(frontier, key=lambda key: (visits[key] + 1) * self._rng.random())
                visits[wording] += 1
                yield self._mutate(*frontier[wording])

        has_choices = self._space.inputs or self._space.attrs
        plans = itertools.chain(self._guesses(start), mutations())
        seconds = 0.0
        for plan in itertools.islice(plans, attempts if has_choices else 1):
            if (outcome := self._try_plan(plan)) is None:
                continue
            if outcome.ok:
                return plan
            if (seconds := seconds + outcome.seconds) > _SEARCH_SECONDS:
                break
            frontier[outcome.wording] = plan, outcome.message
        return None

    def _guesses(self, start: Plan) -> Iterator[Plan]:
        space, integers = self._space, self._integer_inputs(start)
        layouts = [start]
        if space.has_rule:
            layouts += [self._all_sizes(start, size) for size in (4, 2, 1)]
        else:
            others = [f"*{name}" for name in integers if name != space.inputs[0].name]
            for shape, small in itertools.product(_LIKELY_SHAPES[:7], (None, (), (2,))):
                sizes = dict.fromkeys(space.symbols, shape)
                sizes |= {} if small is None else dict.fromkeys(others, small)
                layouts += [replace(start, sizes=sizes)] if small is None or others else []
        pairs = ("mixed", "mixed"), ("unit", "positive"), ("definite", "zeros"), ("ones", "ones")
        for (floats, ints), layout in itertools.product(pairs, layouts):
            styles = {name: ints if name in integers else floats for name in start.styles}
            yield replace(layout, styles=styles)

    def _integer_inputs(self, plan: Plan) -> list[str]:
        return [
            arg.name
            for arg in self._space.inputs
            if any(dtype._kind in "iu" for dtype in nodes.arg_dtypes(arg, plan.attrs))
        ]

    def _all_sizes(self, plan: Plan, size: int) -> Plan:
        return replace(plan, sizes={k: (size,) * len(run) for k, run in plan.sizes.items()})

    def _mutate(self, plan: Plan, hint: str = "") -> Plan:
        """Changes one to three things, more likely those that the hint names."""
        space, words = self._space, set(re.findall(r"\w+", hint.lower()))
        changes: list[tuple[Callable[[Plan, str], Plan], str, str]] = []
        for name, group in space.groups.items():
            changes.append((self._restyle, name, name))
            symbols = [item.name for item in group.items if isinstance(item, Symbol)]
            changes += [(self._resize, symbol, name) for symbol in symbols if symbol in plan.sizes]
        changes += [(self._reset, k, k) for k, values in space.candidates.items() if values[1:]]
        named = [change for change in changes if change[2].lower() in words]
        for _ in range(self._pick((1, 1, 2, 3)) if changes else 0):
            change, name, _ = self._pick(named if named and self._rng.random() < 0.6 else changes)
            plan = change(plan, name)
        return plan

    def _restyle(self, plan: Plan, name: str) -> Plan:
        return replace(plan, styles={**plan.styles, name: self._pick(STYLES)})

    def _reset(self, plan: Plan, name: str) -> Plan:
        return replace(plan, attrs={**plan.attrs, name: self._pick(self._space.candidates[name])})

    def _resize(self, plan: Plan, name: str) -> Plan:
        others = [size for run in plan.sizes.values() for size in run]
        run = list(plan.sizes[name])
        if self._space.symbols[name].is_run and (not run or self._rng.random() < 0.6):
            related = [part for s in plan.sizes.values() for part in (s, s[:1], s[-1:], (len(s),))]
            run = list(self._pick(self._pick([_LIKELY_SHAPES, related])))
        else:
            run[self._rng.integers(len(run))] = self._pick(self._pick([_DIMENSIONS, others]))
        return replace(plan, sizes={**plan.sizes, name: tuple(run)})

    def _is_reliable(self, plan: Plan) -> bool:
        return all(self._accepts(plan) for _ in range(4))  # once may be luck

    def _enrich(self, plan: Plan) -> Plan:
        if not self._is_reliable(plan):
            groups = [self._integer_inputs(plan), *([name] for name in plan.styles)]
            tamer = (
                replace(plan, styles={**plan.styles, **dict.fromkeys(names, style)})
                for names, style in itertools.product(filter(None, groups), STYLES[1:])
            )
            plan = next(filter(self._is_reliable, tamer), plan)
        for name, run in plan.sizes.items():
            larger = replace(plan, sizes={**plan.sizes, name: tuple(max(n, 3) for n in run)})
            if 1 in run and self._is_reliable(larger):
                plan = larger
        for name, style in plan.styles.items():
            richer = (
                replace(plan, styles={**plan.styles, name: other})
                for other in STYLES[: STYLES.index(style)]
            )
            plan = next(filter(self._is_reliable, richer), plan)
        return plan

    def _cover(self, base: Plan) -> None:
        space = self._space
        self._with_edges(base, 200)
        long = self._grow(base)
        for plan in self._restyled(long):
            self._try_plan(plan)
        for attr in space.attrs:
            for value in space.candidates[attr.name]:
                if value is not base.attrs[attr.name]:
                    plan = replace(base, attrs={**base.attrs, attr.name: value})
                    if attr.kind == "type":
                        self._with_edges(plan, 20, nodes.flat_dtypes(space.inputs, base.attrs))
                    else:
                        self._with_edges(plan, 2)
        for plan in itertools.chain(self._paired_switches(base), self._resized(base)):
            self._try_plan(plan)
        for _ in range(_MIXTURES if space.attrs or len(space.inputs) > 1 else 0):
            modest = [p for p in self._accepted if space.size(p) <= 4 * space.size(long)] or [base]
            self._try_plan(self._mutate(self._pick(modest)))

    def _paired_switches(self, base: Plan) -> Iterator[Plan]:
        """Two flags or modes changed at once, since each pair is often a branch of its own."""
        switches = [
            {attr.name: value}
            for attr in self._space.attrs
            if attr.type == "bool" or (attr.type == "string" and attr.allowed)
            for value in self._space.candidates[attr.name]
            if value != base.attrs[attr.name]
        ]
        pairs = (a | b for a, b in itertools.combinations(switches, 2) if a.keys() != b.keys())
        for pair in itertools.islice(pairs, _MOST_PAIRS):
            yield replace(base, attrs={**base.attrs, **pair})

    def _with_edges(self, plan: Plan, count: int, done: Sequence[DType] = ()) -> None:
        """Tries the plan, and then up to `count` of its edge samples."""
        if not self._accepts(plan):
            return
        sample, rng = self.attempts[-1][0], self._rng
        samples = [*self._space.edge_samples(sample, rng, overflow=self._overflow, done=done)]
        for index in sorted(self._rng.permutation(len(samples))[:count]):
            self._try(samples[index])

    def _around(self, example: Sample) -> None:
        """For what the search could not find alone: an example's dtypes and shapes stay."""
        if example.size > self._most_elements:
            return
        example = replace(example, label=self._space.first_plan().label)
        for attr in self._space.attrs:
            is_free = attr.kind != "type" and all(
                attr.name != arg.number_attr for arg in self._space.inputs
            )
            for value in self._space.candidates[attr.name] if is_free else ():
                self._try(replace(example, attrs={**example.attrs, attr.name: value}))
        samples = self._space.edge_samples(example, self._rng, overflow=self._overflow)
        for sample in itertools.islice(samples, 60):
            self._try(sample)

    def _ties(self, plan: Plan) -> list[list[tuple[str, int]]]:
        """Sets of dimensions to change together: those of equal size, and then each alone."""
        places = [(name, axis) for name, run in plan.sizes.items() for axis in range(len(run))]
        by_size = collections.defaultdict(list)
        for name, axis in places:
            by_size[plan.sizes[name][axis]].append((name, axis))
        return [*(tie for tie in by_size.values() if tie[1:]), *([place] for place in places)]

    def _with_size(self, plan: Plan, tie: Sequence[tuple[str, int]], size: int) -> Plan:
        sizes = {
            name: tuple(size if (name, axis) in tie else n for axis, n in enumerate(run))
            for name, run in plan.sizes.items()
        }
        label = {0: "size 0", 1: "size 1"}.get(size, plan.label)
        return replace(plan, sizes=sizes, label=label)

    def _grow(self, base: Plan) -> Plan:
        """Tries longer and longer dimensions, and gives a plan with a few dozen elements."""
        longer = base
        for tie in self._ties(base)[:8]:
            for size in _GROWTH:
                outcome = self._try_plan(plan := self._with_size(base, tie, size))
                if outcome is None or not outcome.ok or outcome.seconds > _SLOW_SECONDS:
                    break
                if self._space.size(longer) < 60 and self._space.size(plan) < 400:
                    longer = max(longer, plan, key=self._space.size)
        return longer

    def _restyled(self, plan: Plan) -> Iterator[Plan]:
        names = list(plan.styles)
        awkward = [style for style in AWKWARD_STYLES if self._overflow or style != "tenths"]
        for style in (*STYLES, *awkward):
            label = {"large": "large values"}.get(style, "round values")
            label = plan.label if style in STYLES[:5] else label
            for chosen in [names, *([name] for name in names[:8] if names[1:])]:
                styles = {**plan.styles, **dict.fromkeys(chosen, style)}
                yield replace(plan, styles=styles, label=label)

    def _resized(self, base: Plan) -> Iterator[Plan]:
        space = self._space
        for size, tie in itertools.product((0, 1, 2), self._ties(base)):
            yield self._with_size(base, tie, size)
        for size in (0, 1, 2, 4):
            yield self._with_size(base, [p for tie in self._ties(base) for p in tie], size)
        runs = [name for name, symbol in space.symbols.items() if symbol.is_run]
        alike = [name for name in runs if base.sizes[name] == base.sizes[runs[0]]]
        for shape in _EDGE_SHAPES:
            for names in [*([alike] if alike[1:] else []), *([name] for name in runs)]:
                sizes = {**base.sizes, **dict.fromkeys(names, shape)}
                yield replace(base, sizes=sizes, label="size 0" if 0 in shape else base.label)
        for name, group in space.groups.items():
            for run in (i.name for i in group.items if isinstance(i, Symbol) and i.broadcasts):
                whole = base.sizes.get(run, ())
                for part in ((), whole[1:], (*whole[:-1], 1), (1, *whole[1:])):
                    shape = space.shape(replace(base, sizes={**base.sizes, run: part}), name)
                    yield replace(base, shapes={name: shape})


def find_accepted(op: Op, seed: int = 0) -> Sample | None:
    """A sample that the op accepts. The search runs in a worker, since a guess may crash it."""
    space = Space.of_op(op)
    if obstacle(op, space):
        return None
    runtime, modules = ("tensorflow", TENSORFLOW.imports) if op._is_stock else ("numpy", ())
    make = functools.partial(OpProbes, op)
    with jobs.worker_for(make, ops=[op], modules=modules, timeout=_GUESS_SECONDS) as place:
        search = Search(space, functools.partial(place.call, "run", runtime), seed)
        plan = search.first()
    return None if plan is None else next(s for s, outcome in search.attempts[::-1] if outcome.ok)
