"""Both passes over a program, and what they found."""

from __future__ import annotations

import functools
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Literal

from tfkit._arrays.dtypes import DType
from tfkit._arrays.tensor_spec import TensorSpec
from tfkit._display import Card, Drawn, Text
from tfkit._inference.program import Location, Program
from tfkit._inference.shapes.shape_pass import Shapes
from tfkit._inference.shapes.tensor_facts import MismatchError, public_shape
from tfkit._inference.verdicts import construct, judge
from tfkit.fulltype._functions import ClashError
from tfkit.fulltype._nodes import Edge
from tfkit.fulltype._notation import of_dtype
from tfkit.fulltype._solver import Failure, Solution
from tfkit.fulltype._types import UNSET, FullType, brief, product

_MAX_LISTED = 6  # inputs in one message


@dataclass(frozen=True, eq=False, repr=False)
class TypedSpec(TensorSpec):
    """A TensorSpec that has a full type too. It equals the plain spec."""

    full_type: FullType = UNSET

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, TensorSpec):
            return NotImplemented
        return (self.name, self.dtype, self.shape) == (other.name, other.dtype, other.shape)

    def __hash__(self) -> int:
        return hash((self.name, self.dtype, self.shape))

    def __repr__(self) -> str:
        return f"<TensorSpec {self.name}: {self}, {brief(self.full_type)}>"


@dataclass(frozen=True)
class Side:
    """One of the things that do not fit: a tensor, or the type that a step had or was offered."""

    title: str
    edge: Edge | None = None
    step: int | None = None
    giver: int | None = None


@dataclass(frozen=True, repr=False)
class Finding(Drawn):
    """Something that does not fit. ``result.explain(finding)`` gives its chain of reasons.

    Attributes
    ----------
    kind : {"dtype", "shape", "full type"}
    node : str
    message : str
    harmless : bool
        True if it cannot affect results.
    verdict : str
        Why it can, or cannot.
    location : tuple of (file, line), or None
        The user's line, where the graph was traced in this process.
    """

    kind: Literal["dtype", "shape", "full type"]
    node: str
    message: str
    harmless: bool
    verdict: str
    location: Location | None
    _op: str = ""
    _step: int = 0
    _sides: tuple[Side, ...] = field(default=(), compare=False)

    @property
    def _title(self) -> str:
        title = f"{'harmless ' * self.harmless}{self.kind} clash at {self.node!r} ({self._op})"
        return f"{title}, {self.location}" if self.location else title

    def __str__(self) -> str:
        return f"{self._title}: {self.message}. {self.verdict}"

    def __repr__(self) -> str:
        return f"<Finding: {self._title}: {self.message}>"

    def _describe(self) -> Card:
        verdict = Text(self.verdict, "good" if self.harmless else "bad")
        return Card(self._title, [Text(f"{self.message}."), verdict])


@functools.cache
def plain_type(dtype: DType) -> FullType:
    """The full type that a dtype alone implies."""
    if dtype._kind == "h":
        return UNSET
    element = FullType("BFLOAT16") if dtype == "bfloat16" else of_dtype(dtype)
    return FullType("TENSOR", [] if element.id == "UNSET" else [element])


class Analysis:
    def __init__(self, program: Program) -> None:
        self.program = program
        for given in program.inputs.values():
            if given.full_type is not None:
                index, output = given.edge
                program.steps[index].start = product([*[UNSET] * output, given.full_type])
        self.shapes = Shapes(program)
        self.types = Solution(program.steps, lambda edge: plain_type(self.shapes.fact(edge).dtype))
        found = [*self._mismatches(), *map(self._clash, self.types.failures)]
        self.findings = sorted(found, key=lambda f: (f.harmless, f._step))
        if program.refusal and all(finding.harmless for finding in self.findings):
            raise program.refusal

    def full_type(self, edge: Edge) -> FullType:
        t = self.types.type_of(edge)
        return plain_type(self.shapes.fact(edge).dtype) if t.id == "UNSET" else t

    def spec(self, edge: Edge, name: str | None = None) -> TypedSpec:
        fact, name = self.shapes.fact(edge), name or self.program.label(edge)
        return TypedSpec(name, fact.dtype, public_shape(fact.shape), self.full_type(edge))

    def _finding(
        self, kind: str, index: int, message: str, harmless: bool, verdict: str, sides: list[Side]
    ) -> Finding:
        step, own = self.program.steps[index], self.program.own(index)
        op = own.operation.name
        if own.role == "call":
            op = op if construct(own) == "call" else f"{op}, from {construct(own)}"
        if step is not own:
            message = f"at {step.label(0)!r}, {message}"
        location = self.program.location(index)
        return Finding(kind, own.name, message, harmless, verdict, location, op, index, (*sides,))  # type: ignore[arg-type]

    def _input(self, index: int, position: int) -> Side:
        step = self.program.steps[index]
        edge, title = step.inputs[position], f"input {position}"
        if step.role == "join":
            prefix = self.program.steps[edge[0]].scope.prefix
            title = f"the {prefix.split('/')[-2]!r} branch"
        elif step.role == "loop":
            title = "the value after a turn" if position else "the first value"
        return Side(title, edge)

    def _mismatches(self) -> Iterator[Finding]:
        for index, problems in self.shapes.mismatches.items():
            for problem in problems:
                yield self._mismatch(index, problem)

    def _mismatch(self, index: int, problem: MismatchError) -> Finding:
        step = self.program.steps[index]
        positions = problem.inputs or range(min(len(step.inputs), _MAX_LISTED))
        message = str(problem)
        if problem.kind == "shape" and step.inputs:
            shown = [str(self.shapes.fact(edge)) for edge in step.inputs[:_MAX_LISTED]]
            more = ", ..." * (len(step.inputs) > _MAX_LISTED)
            message += f"; its inputs are {', '.join(shown)}{more}"
        verdict = "It can affect results: the node fails when it runs."
        sides = [self._input(index, position) for position in positions]
        return self._finding(problem.kind, index, message, False, verdict, sides)

    def _clash(self, failure: Failure) -> Finding:
        error, index = failure.error, failure.owner if failure.kind == "inputs" else failure.node
        message, sides = str(error), []
        if failure.kind in ("update", "repeat"):
            sides = [
                Side("the type that it has", step=index, giver=self.types.givers[index]),
                Side("the type that it is given", step=index, giver=failure.owner),
            ]
        elif isinstance(error, ClashError):
            sides = [self._input(index, i) for i in error.inputs if i is not None]
            if self.program.steps[index].role in ("join", "loop"):
                first, second = (side.title for side in sides)
                message = f"{first} is {brief(error.expected)} but {second} is {brief(error.found)}"
        harmless, reason, warns = judge(self.program, self.types, failure)
        verdict = f"It can affect results. {reason}"
        if harmless:
            verdict = f"It is harmless: the results are unaffected. {reason}"
        if warns:
            verdict += ' TensorFlow may log "Type inference failed" for it, and then goes on.'
        return self._finding("full type", index, message, harmless, verdict, sides)
