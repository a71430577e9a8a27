"""Gives every tensor of a program its dtype and shape, and collects what does not fit."""

from __future__ import annotations

import functools
import heapq
from collections.abc import Sequence

from tfkit._errors import InferenceError
from tfkit._inference.program import Input, Program, Step
from tfkit._inference.shapes import values
from tfkit._inference.shapes.node_shapes import Form, Forms
from tfkit._inference.shapes.tensor_facts import (
    AFTER_FAILURE,
    LIVE,
    NEVER_RUNS,
    Fact,
    MismatchError,
    conflict,
    either,
    is_fixed,
    read_shape,
    refined,
)
from tfkit._inference.targets.inlining import recorded_shapes
from tfkit.fulltype._nodes import Edge, closes_loop, located
from tfkit.fulltype._ordering import components


def _with_refs(*ops: str) -> frozenset[str]:
    return frozenset((*ops, *(f"Ref{op}" for op in ops)))


COPIES = _with_refs("Identity", "Enter", "Exit", "NextIteration") | {"IdentityN", "StopGradient"}
SWITCHES, MERGES = _with_refs("Switch"), _with_refs("Merge")
_FIRST_WITH_SCALAR_PLACEHOLDERS = 22  # before this GraphDef version, [] also meant any shape


class Shapes:
    """`facts[i]` are the outputs of step i, and `mismatches[i]` what is wrong with its inputs.

    A loop starts from its first values, and widens its shapes until no turn changes them.
    """

    def __init__(self, program: Program) -> None:
        self.program, self.steps = program, program.steps
        self.facts: list[Sequence[Fact]] = [()] * len(self.steps)
        self.mismatches: dict[int, list[MismatchError]] = {}
        self.recorded: set[Edge] = set()  # tensors whose shapes the graph's own record narrowed
        self._calls: dict[int, tuple[int, int | None]] = {}  # each one's state, and its branch
        self._forms = Forms(program.own_shapes)
        self._inputs: dict[int, list[Input]] = {}
        for given in program.inputs.values():
            self._inputs.setdefault(given.edge[0], []).append(given)
        sources = [[p for p, _ in step.inputs] for step in self.steps]
        for step, own in zip(self.steps, sources, strict=True):
            if step.scope.call is not None:
                own.append(step.scope.call)
        for group in components(sources):
            if len(group) > 1 or group[0] in sources[group[0]]:
                self._solve_cycle(group, sources)
            else:
                self._visit(group[0])

    def fact(self, edge: Edge) -> Fact:
        return self.facts[edge[0]][edge[1]]

    def _solve_cycle(self, group: list[int], sources: list[list[int]]) -> None:
        places = {index: place for place, index in enumerate(group)}
        inside = [[places[p] for p in sources[index] if p in places] for index in group]
        forward = [[places[p] for p in self._forward(i, sources[i]) if p in places] for i in group]
        order: list[int] = []
        for part in components(forward):
            if len(part) > 1 or part[0] in forward[part[0]]:
                step = min((self.steps[group[place]] for place in part), key=lambda s: s.name)
                problem = InferenceError("it is on a cycle that passes through no NextIteration")
                raise located(step.name, step.operation.name, problem)
            order += part
        ranks = {place: rank for rank, place in enumerate(order)}
        readers: list[list[int]] = [[] for _ in group]
        for place, own in enumerate(inside):
            for source in own:
                readers[ranks[source]].append(ranks[place])
        # Whole turns, so that a change at a loop's head does not restart the turn in progress.
        due = [(0, rank) for rank in range(len(group))]
        queued = set(range(len(group)))
        while due:
            turn, rank = heapq.heappop(due)
            queued.remove(rank)
            index = group[order[rank]]
            before = self.facts[index], self._calls.get(index)
            self._visit(index)
            if (self.facts[index], self._calls.get(index)) != before:
                for reader in set(readers[rank]) - queued:
                    queued.add(reader)
                    heapq.heappush(due, (turn + (reader <= rank), reader))

    def _forward(self, index: int, sources: list[int]) -> list[int]:
        """The sources, without those that come round from the turn before."""
        step = self.steps[index]
        if step.role == "loop":
            return [sources[0], *sources[2:]]
        if step.operation.name in MERGES:
            return [p for p in sources if not closes_loop(self.steps[p])] or sources
        return sources

    def _visit(self, index: int) -> None:
        step, facts = self.steps[index], self.facts
        problems: list[MismatchError] = []
        outputs: Sequence[Fact]
        try:
            if step.role in ("join", "loop") or step.operation.name in MERGES:
                outputs = self._joined(index, problems)
            else:
                outputs = self._computed(index, [facts[p][k] for p, k in step.inputs], problems)
            if step.role != "call" and not all(is_fixed(fact.shape) for fact in outputs):
                outputs = self._with_recorded(index, outputs)
        except InferenceError as error:
            raise located(step.name, step.operation.name, error) from None
        if index in self._inputs:
            outputs = self._fed(index, list(outputs), problems)
        facts[index] = outputs
        if problems:
            self.mismatches[index] = problems
        elif self.mismatches:
            self.mismatches.pop(index, None)

    def _scope_state(self, step: Step) -> int:
        if step.scope.call is None:
            return LIVE
        state, branch = self._calls[step.scope.call]
        return (
            NEVER_RUNS if state == NEVER_RUNS or branch not in (None, step.scope.branch) else LIVE
        )

    def _computed(
        self, index: int, inputs: list[Fact], problems: list[MismatchError]
    ) -> Sequence[Fact]:
        step = self.steps[index]
        state = max([self._scope_state(step), *[fact.state for fact in inputs]])
        outputs: Sequence[Fact] | MismatchError
        if step.role in ("argument", "result"):
            outputs = [self._as_stated(step, 0, inputs[0], problems)]
        elif step.role == "stated":
            outputs = self._stated(step, inputs)
        else:
            form = self._forms.of(step.operation, step.proto)
            problems += form.check_dtypes(inputs)
            if step.role == "call":
                self._calls[index] = state, _chosen_branch(step, inputs)
                outputs = ()
            else:
                outputs = self._of_op(step, form, inputs)
        if isinstance(outputs, MismatchError):
            problems.append(outputs)
            outputs = step.stated if step.role == "stated" else form.unknown
            state = max(state, AFTER_FAILURE)
        if state == NEVER_RUNS:
            problems.clear()
        return [f._replace(state=max(state, f.state)) for f in outputs] if state else outputs

    def _of_op(self, step: Step, form: Form, inputs: list[Fact]) -> Sequence[Fact] | MismatchError:
        op = step.operation.name
        if op in COPIES:
            return list(map(_as_dtype, inputs, form.unknown))
        if op == "Const":
            tensor = step.operation.attr(step.proto, "value").tensor
            return [values.constant(form.unknown[0].dtype, tensor)]
        if op == "Placeholder":
            shape = read_shape(form.attr("shape").shape)
            is_old = self.program.producer < _FIRST_WITH_SCALAR_PLACEHOLDERS
            return [Fact(form.unknown[0].dtype, None if is_old and not shape else shape)]
        if op in SWITCHES:
            data, taken = _as_dtype(inputs[0], form.unknown[0]), (inputs[1].value or [None])[0]
            return [data if taken in (None, k) else data._replace(state=NEVER_RUNS) for k in (0, 1)]
        return form.outputs(inputs)

    def _stated(self, step: Step, inputs: list[Fact]) -> Sequence[Fact] | MismatchError:
        try:
            shapes = step.shaper(inputs) if step.shaper else ()
        except MismatchError as error:
            return error
        if len(shapes) != step.count:
            return step.stated
        pairs = zip(step.stated, shapes, strict=True)
        return [Fact(fact.dtype, refined(fact.shape, shape)) for fact, shape in pairs]

    def _as_stated(self, step: Step, at: int, fact: Fact, problems: list[MismatchError]) -> Fact:
        stated = step.stated[0]
        if fact.dtype is not stated.dtype:
            message = f"it gets {fact.dtype} where it declares {stated.dtype}"
            problems.append(MismatchError(message, "dtype", [at]))
        return _as_dtype(fact, stated)

    def _joined(self, index: int, problems: list[MismatchError]) -> list[Fact]:
        step = self.steps[index]
        # In a loop's first turn, the value that comes round is not there yet.
        ready = {i: self.facts[p][k] for i, (p, k) in enumerate(step.inputs) if self.facts[p]}
        if not ready:
            raise InferenceError("it has no input to start from")
        rest: list[Fact] = []
        if step.role == "op":
            form = self._forms.of(step.operation, step.proto)
            first = form.unknown[0]
            problems += form.check_dtypes([ready.get(i, first) for i in range(len(step.inputs))])
            options = [_as_dtype(fact, first) for fact in ready.values()]
            rest = [Fact(form.unknown[1].dtype, ())]
        else:
            options = [self._as_stated(step, i, fact, problems) for i, fact in ready.items()]
        if step.role != "join":
            options += self.facts[index][:1]  # only ever widens, so a loop comes to rest
        return [functools.reduce(either, options), *rest]

    def _with_recorded(self, index: int, outputs: Sequence[Fact]) -> Sequence[Fact]:
        step = self.steps[index]
        shapes = [fact.shape for fact in step.stated] or recorded_shapes(
            step.proto.attr, step.count
        )
        narrowed = list(outputs)
        for k, (fact, shape) in enumerate(zip(outputs, shapes, strict=True)):
            if shape is not None and (shape := refined(fact.shape, shape)) != fact.shape:
                narrowed[k] = fact._replace(shape=shape)
                self.recorded.add((index, k))
        return narrowed

    def _fed(self, index: int, outputs: list[Fact], problems: list[MismatchError]) -> list[Fact]:
        for (_, k), declared, given, _ in self._inputs[index]:
            own = outputs[k]
            fact = Fact(own.dtype, refined(own.shape, declared and declared.shape), None, own.held)
            if given is None:
                pass
            elif given.dtype is not fact.dtype or conflict(fact.shape, given.shape):
                kind = "shape" if given.dtype is fact.dtype else "dtype"
                problems.append(MismatchError(f"it was given {given}, but it takes {fact}", kind))
            else:
                fact = fact._replace(shape=refined(fact.shape, given.shape), value=given.value)
            outputs[k] = fact
        return outputs


def _as_dtype(fact: Fact, model: Fact) -> Fact:
    return fact if fact.dtype is model.dtype else Fact(model.dtype, fact.shape, state=fact.state)


def _chosen_branch(call: Step, inputs: list[Fact]) -> int | None:
    """The one branch that can run, where the selector is a known scalar."""
    op = call.operation.name
    if op not in ("If", "StatelessIf", "Case", "StatelessCase") or inputs[0].shape != ():
        return None
    selector = (inputs[0].value or [None])[0]
    if not isinstance(selector, int):
        return None
    if op.endswith("If"):
        return int(selector != 0)
    count = len(call.operation.attr(call.proto, "branches").list.func)
    return selector if 0 <= selector < count else count - 1
