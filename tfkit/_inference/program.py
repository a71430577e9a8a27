"""A graph with its functions written out in place: what both inference passes run on."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, Literal, NamedTuple, TypeAlias

from tfkit import fulltype
from tfkit._display.places import source_place
from tfkit._errors import InferenceError
from tfkit._inference.shapes.tensor_facts import Fact, Sizes
from tfkit._spec.protos import message_class
from tfkit.fulltype._nodes import Edge, Node, split_tensor_name
from tfkit.fulltype._operations import Operation
from tfkit.fulltype._types import FullType

if TYPE_CHECKING:
    from tfkit._ops.infer_shapes import OwnShapes
    from tfkit._ops.op import Op

# op: an ordinary node. call: a call, If, Case or While, whose outputs are steps of their own.
# argument, result: a value that enters or leaves a function. join: an output of an If or a Case.
# loop: a While's variable, from its first and its next value. stated: its source gives its specs.
Role: TypeAlias = Literal["op", "call", "argument", "result", "join", "loop", "stated"]

_COPY = fulltype.replicate_input()
_FORWARD = {"argument": _COPY, "result": _COPY, "join": fulltype.merge(), "loop": fulltype.merge()}


class Location(NamedTuple):
    file: str
    line: int

    def __str__(self) -> str:
        return source_place(self.file, self.line)


@dataclass(frozen=True, eq=False)
class Scope:
    """The main graph, or one use of a function."""

    prefix: str = ""  # of its steps' names
    function: str = ""
    parent: Scope | None = None
    call: int | None = None  # the step that calls it
    branch: int | None = None  # the value of an If's or a Case's first input that selects it
    depth: int = 0


class Step(Node):
    """A node of the program. Steps that are not in the graph itself have `stated` facts."""

    __slots__ = ("call", "labels", "role", "scope", "shaper", "stated")

    def __init__(
        self, name: str, operation: Operation, proto: Any, scope: Scope, role: Role = "op"
    ) -> None:
        super().__init__(name, operation, proto)
        self.scope, self.role = scope, role
        self.call: int | None = None  # the call step that a result, join or loop belongs to
        self.labels: Sequence[str] = ()  # its tensors' names, if they are not "name:index"
        self.stated: Sequence[Fact] = ()
        self.shaper: Callable[[Sequence[Fact]], Sequence[Sizes]] | None = None

    @classmethod
    def made(cls, name: str, op: str, scope: Scope, role: Role, stated: Sequence[Fact]) -> Step:
        step = cls(name, _bare_operation(op), _no_node(), scope, role)
        step.stated, step.count, step.forward = stated, len(stated), _FORWARD.get(role)
        return step

    def label(self, output: int) -> str:
        return self.labels[output] if self.labels else f"{self.name}:{output}"


@functools.lru_cache(maxsize=1024)
def _bare_operation(name: str) -> Operation:
    return Operation(name, message_class("OpDef")())


@functools.cache
def _no_node() -> Any:
    return message_class("NodeDef")()


class Input(NamedTuple):
    """One input of the target: what the target declares, and what the user gave."""

    edge: Edge
    declared: Fact | None = None
    given: Fact | None = None
    full_type: FullType | None = None


@dataclass
class Program:
    title: str
    steps: list[Step] = field(default_factory=list)
    inputs: dict[str, Input] = field(default_factory=dict)
    outputs: list[tuple[str, Edge]] = field(default_factory=list)
    has_caller: bool = True  # False where the outputs are merely the tensors that nothing reads
    producer: int = 0  # the GraphDef's version
    # Why the function could not be traced with its exact specs. Some finding must account for it.
    refusal: InferenceError | None = None
    # Ops whose shapes come from tfkit's definition, not from TensorFlow.
    own_shapes: dict[str, OwnShapes] = field(default_factory=dict)
    # The user's line that made a node, from its function's name and its own.
    trace: Callable[[str, str], tuple[str, int] | None] | None = None

    def operation(self, name: str, op: Op) -> Operation:
        """An op under the name that its nodes have. Notes whether its shapes are tfkit's."""
        if op._is_new and op._shapes:
            self.own_shapes[name] = op._shapes
        op_def = message_class("OpDef").FromString(op.spec._serialize())
        return Operation(name, op_def, op._types)

    def label(self, edge: Edge) -> str:
        return self.steps[edge[0]].label(edge[1])

    @functools.cached_property
    def edges(self) -> dict[str, Edge]:
        """Every tensor by name."""
        steps = enumerate(self.steps)
        return {step.label(k): (i, k) for i, step in steps for k in range(step.count)}

    def find(self, name: str) -> Edge | None:
        return self.edges.get(name) or self.edges.get("{}:{}".format(*split_tensor_name(name)))

    @functools.cached_property
    def readers(self) -> dict[Edge, list[tuple[int, int]]]:
        """For each tensor that is read, the steps that read it, and at which input."""
        found: dict[Edge, list[tuple[int, int]]] = {}
        for index, step in enumerate(self.steps):
            for position, edge in enumerate(step.inputs):
                found.setdefault(edge, []).append((index, position))
        return found

    def own(self, index: int) -> Step:
        """The step, or the node of the graph that it was made for."""
        step = self.steps[index]
        call = step.scope.call if step.role == "argument" else step.call
        return step if call is None else self.steps[call]

    def location(self, index: int) -> Location | None:
        step = self.own(index)
        while self.trace:
            if found := self.trace(step.scope.function, step.proto.name):
                return Location(*found)
            if step.scope.call is None:
                break
            step = self.steps[step.scope.call]
        return None
