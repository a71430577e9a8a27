"""Decides whether a clash of full types can affect results.

TensorFlow only warns of a clash and runs the graph as it is. So the question is whether some
kernel will be handed a value that it does not expect.
"""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

from tfkit._arrays.dtypes import BY_ENUM
from tfkit._inference.program import Program, Scope, Step
from tfkit._inference.shapes.shape_pass import COPIES, MERGES, SWITCHES
from tfkit.fulltype._functions import ClashError
from tfkit.fulltype._nodes import Edge
from tfkit.fulltype._notation import of_dtype
from tfkit.fulltype._solver import Failure, Solution
from tfkit.fulltype._types import FullType, brief, is_top, paired_args, product

_BLIND = ("OptionalHasValue", "TensorListLength", "DatasetCardinality", "Shape", "Size", "Rank")
_DECODERS = ("DatasetFromGraph", "MultiDeviceIteratorFromStringHandle")
_SEQUENCES = ("DATASET", "ITERATOR", "OPTIONAL")
_MAX_FOLLOWED = 10_000

_QUIRKS = {
    "SHAPE_TENSOR": "A shape is an ordinary tensor, but TensorFlow does not count SHAPE_TENSOR "
    "as a TENSOR.",
    "ENCODED": "An encoded value is an ordinary string tensor, but TensorFlow does not count "
    "ENCODED as a subtype of that, or even of itself.",
    "PRODUCT": "TensorFlow's file readers leave the PRODUCT level out of their element type; "
    "the elements are the same.",
}


class Verdict(NamedTuple):
    harmless: bool
    reason: str
    tensorflow_warns: bool = True


def judge(program: Program, solution: Solution, failure: Failure) -> Verdict:
    error, owner = failure.error, program.steps[failure.owner]
    warns = not owner.operation.has_user_types  # TensorFlow never runs those functions
    if failure.kind == "growth":
        return Verdict(True, "The values are valid; they only have no one full type.", False)
    if not isinstance(error, ClashError):
        return Verdict(False, "The op's type function could not be applied.", warns)
    quirks: dict[str, None] = {}
    try:
        overlap = _overlap(_repaired(error.expected, quirks), _repaired(error.found, quirks))
    except ValueError:  # the repairs took a type past its limits
        overlap = False
    if overlap:
        reason = " ".join(_QUIRKS[quirk] for quirk in quirks) or (
            "The two types contradict each other nowhere: each knows something that the other "
            "does not, and TensorFlow never combines two types."
        )
        return Verdict(True, reason, warns)
    if owner.operation.name in _DECODERS and solution.type_of(owner.inputs[0]).id == "TENSOR":
        return Verdict(True, "TensorFlow takes the plain string for an encoded type.")
    if failure.kind == "inputs" and (owner.role == "join" or owner.operation.name in MERGES):
        return _judge_branches(program, solution, failure.owner)
    if owner.role == "loop":
        return Verdict(False, "The loop's second turn gets another type than its first.")
    return Verdict(False, "A kernel will be handed a value that it does not expect.", warns)


def _repaired(t: FullType, quirks: dict[str, None]) -> FullType:
    """The type as it is at run time, noting which of TensorFlow's quirks that took."""
    if t.id == "ENCODED":
        quirks[t.id] = None
        return FullType("TENSOR", [t._arg(1)])
    args = [_repaired(arg, quirks) for arg in t.args]
    if t.id == "SHAPE_TENSOR":
        quirks[t.id] = None
        return FullType("TENSOR", args)
    if t.id in _SEQUENCES and args and args[0].id == "TENSOR":
        quirks["PRODUCT"] = None
        args = [product(args)]
    return FullType(t.id, args, label=t.label)


def _overlap(a: FullType, b: FullType) -> bool:
    """Whether some value has both types."""
    if is_top(a) or is_top(b):
        return True
    if "UNION" in (a.id, b.id):
        members, other = (a.args, b) if a.id == "UNION" else (b.args, a)
        return any(_overlap(member, other) for member in members)
    return a.id == b.id and all(_overlap(x, y) for x, y in paired_args(a, b))


def _judge_branches(program: Program, solution: Solution, index: int) -> Verdict:
    join = program.steps[index]
    sources = [program.steps[p] for p, _ in join.inputs]
    wrapped = [s for s in sources if s.operation.name == "OptionalFromValue"]
    # What users return from a branch passes through an Identity; what the gradient adds does not.
    is_wrapped = join.role == "join" and len(wrapped) > 1
    if is_wrapped and all("_rewritten" in step.scope.function for step in wrapped):
        return Verdict(True, _gradient_reason(program, index, wrapped))
    readers = 0
    for reader, in_loop in _readers(program, (index, 0)):
        if isinstance(reader, str):
            return Verdict(False, f"The value's type depends on the branch, and {reader}.")
        if reader.operation.name in _BLIND:
            continue
        readers += 1
        wanted = _wanted(reader)
        for edge, source in zip(join.inputs, sources, strict=True):
            t = solution.type_of(edge)
            excluded = join.role == "join" and not in_loop and _excludes(program, reader, source)
            if t.id == "UNSET" or excluded or (wanted and _overlap(_repaired(t, {}), wanted)):
                continue
            place = f"{reader.name!r} ({reader.operation.name})"
            if wanted is None:
                return Verdict(False, f"{place} uses the value, whose type depends on the branch.")
            failing = f"so it fails whenever the value comes from {source.name!r}"
            return Verdict(False, f"{place} reads the value as {brief(wanted)}, {failing}.")
    if readers:
        return Verdict(True, "The value is read only as the type that its own branch gave it.")
    return Verdict(True, "Nothing in the graph reads what the value holds, so either type will do.")


def construct(call: Step) -> str:
    """What users call the code that made this node."""
    op = call.operation.name.removeprefix("Stateless")
    return {"If": "tf.cond", "Case": "tf.switch_case", "While": "tf.while_loop"}.get(op, "call")


def _gradient_reason(program: Program, index: int, wrapped: list[Step]) -> str:
    enums = (e for s in wrapped for e in s.operation.attr(s.proto, "Toutput_types").list.type)
    dtypes = " and ".join(dict.fromkeys(BY_ENUM.get(enum, "?") for enum in enums))
    return (
        f"The branches of this {construct(program.own(index))} keep intermediates of different "
        f"dtypes ({dtypes}) for the gradient, in one shared output. The gradient takes the same "
        "branch, so it reads only what that branch kept."
    )


def _readers(program: Program, start: Edge) -> Iterator[tuple[Step | str, bool]]:
    """The steps that use a value, past those that only hand it on; text where it is lost."""
    outputs = {edge for _, edge in program.outputs if program.has_caller}
    pending, seen = [(start, False)], {(start, False)}
    while pending:
        edge, in_loop = pending.pop()
        if edge in outputs:
            yield "it is returned to the caller", in_loop
        if len(seen) > _MAX_FOLLOWED:
            yield "it is passed on too widely to follow", in_loop
        for index, position in program.readers.get(edge, ()):
            step = program.steps[index]
            op = step.operation.name
            if step.role == "call":
                continue  # its arguments read the value
            if op in SWITCHES:
                positions = [0, 1]
            elif step.role in ("argument", "result", "join", "loop") or op in MERGES:
                positions = [0]
            elif op in COPIES:
                positions = [position]
            else:
                yield step, in_loop
                continue
            onward = {((index, k), in_loop or step.role == "loop") for k in positions} - seen
            seen |= onward
            pending += sorted(onward)


def _wanted(reader: Step) -> FullType | None:
    """The type that an op takes its variant input to have, if its attrs tell."""
    attrs, op = reader.proto.attr, reader.operation.name

    def tensor(enum: int) -> FullType:
        return FullType("TENSOR", [of_dtype(BY_ENUM.get(enum))])

    if op == "OptionalGetValue" and "output_types" in attrs:
        return FullType("OPTIONAL", [product(map(tensor, attrs["output_types"].list.type))])
    if op.startswith("TensorList") and "element_dtype" in attrs:
        return FullType("ARRAY", [tensor(attrs["element_dtype"].type)])
    return None


def _excludes(program: Program, reader: Step, source: Step) -> bool:
    """Whether the reader is in a branch that cannot run together with the source's."""
    selector = _selector(program, source.scope)
    scope: Scope | None = reader.scope
    while scope is not None:
        is_other = scope.branch is not None and scope.branch != source.scope.branch
        if is_other and _selector(program, scope) == selector:
            return True
        scope = scope.parent
    return False


def _selector(program: Program, scope: Scope) -> tuple[Edge, str]:
    """The tensor that picks this branch, back through its copies, and the kind of choice."""
    assert scope.call is not None
    call = program.steps[scope.call]
    edge = call.inputs[0]
    while True:
        step = program.steps[edge[0]]
        is_copy = step.operation.name in ("Identity", "Squeeze")
        if not is_copy and step.role not in ("argument", "result"):
            return edge, construct(call)
        edge = step.inputs[0]
