"""The shortest way from a model to a device. Finding it runs nothing and imports no runtime."""

from __future__ import annotations

import shlex
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from tfkit._formats.tflite.reader import Operator
from tfkit._models.backends.base import Backend, users_op
from tfkit._models.carried.trust import Carried
from tfkit._models.missing_ops import MissingOp
from tfkit._ops import decompositions
from tfkit._spec.foreign_ops import is_compiled

LIST_OPS = frozenset(
    f"TensorList{name}"
    for name in (
        *("Reserve", "FromTensor", "SetItem", "GetItem", "Stack", "Gather", "Length", "PushBack"),
        *("PopBack", "Resize", "Concat", "ConcatV2", "Scatter", "ScatterV2"),
        "ScatterIntoExistingList",
    )
) | {"EmptyTensorList"}
_BEYOND_BUILTINS = {"float64", "complex128"}


def with_lowering(op: MissingOp, nodes: Sequence[Operator], carried: Carried) -> MissingOp:
    """The op, saying so if `tfkit lower` can replace these nodes of it."""
    if is_compiled(op.name):
        return replace(op, _details="")  # a kernel's skeleton would lead nowhere
    name = op.name.removeprefix("Flex")
    dtypes = {spec.dtype for node in nodes for spec in node.inputs + node.outputs if spec}
    if name in LIST_OPS:
        is_known = dtypes.isdisjoint({"string", "complex64", *_BEYOND_BUILTINS})
    else:
        is_known = name in decompositions.MODULES and dtypes.isdisjoint(_BEYOND_BUILTINS)
    own, record = users_op(op.name) or users_op(name), carried.find(op.name)
    is_given = (record and record.has_decomposition) or (own and own._body("decomposition"))
    if not (is_known or is_given):
        return op
    advice = "`tfkit lower` can replace it with builtins"
    return replace(op, remedy=f"{op.remedy}; {advice}", lowerable=True)


def has_native_kernel(op: MissingOp, carried: Carried) -> bool:
    """Whether a library can hold it. A carried kernel counts even if it is not trusted yet."""
    if (record := carried.find(op.name)) and record.kind != "bundled":
        return record.has_native
    return op.runs_with is not None and not op._needs_python


def ships_without(ops: Sequence[MissingOp], carried: Carried) -> dict[str, bool]:
    """What a .tflite model could be shipped without, as its kernels stand."""
    tfkits = all(op.runs_with in ("user", "bundled") or carried.find(op.name) for op in ops)
    return {"tensorflow": tfkits, "python": all(has_native_kernel(op, carried) for op in ops)}


@dataclass(frozen=True)
class Route:
    """`way` is "nothing", "lower", "build", "lower and build", or None if something blocks it."""

    way: str | None
    summary: str
    commands: list[str] = field(default_factory=list)
    blocked_by: list[str] = field(default_factory=list)


def _unless(backend: Any) -> str:
    """Stock LiteRT has a few custom ops, which a smaller runtime may lack."""
    if not (names := sorted({node.name for node in backend.file.custom_operators})):
        return ""
    can_lower = decompositions.MODULES.keys() >= set(names)
    then = "needs `tfkit lower` first" if can_lower else "can't run it"
    return f". A runtime without {', '.join(names)}, from XNNPACK or LiteRT's extras, {then}"


def shortest_route(backend: Backend, ops: Sequence[MissingOp]) -> Route:
    path, carried = shlex.quote(str(backend.path)), backend.carried
    has_code = any(record.kind != "bundled" for record in carried.records.values())
    trust = " --trust-code" * (has_code or (backend.origin == "keras" and backend.trust_code))
    plain = shlex.quote(f"{backend.path.absolute().stem}_plain.tflite")
    lower = f"tfkit lower {path} -o {plain}{trust}"
    if backend.format != "tflite":
        if blocked := [op.name for op in ops if not (op.runs_with or carried.find(op.name))]:
            return Route(None, "it can't be converted until those ops have kernels", [], blocked)
        summary = "convert it to a .tflite file of builtins; the command names any op in the way"
        return Route("lower", summary, [lower])
    problems = (backend.absent_weights(signature) for signature in backend.signatures.values())
    if problem := next(filter(None, problems), carried.problem):
        return Route(None, problem)
    if not ops:
        return Route("nothing", "copy the file: stock LiteRT runs it as it is" + _unless(backend))
    left = [op for op in ops if not op.lowerable]
    if not left:
        return Route("lower", "lower it to builtins, and the device needs nothing else", [lower])
    if blocked := [op.name for op in left if not has_native_kernel(op, carried)]:
        if any(map(is_compiled, blocked)):
            return Route(None, "it is compiled for one processor, and runs only there", [], blocked)
        summary = (
            f"unless the device's runtime has {', '.join(blocked)}, give "
            f"{'each' if len(blocked) > 1 else 'it'} a decomposition (register_decomposition) "
            "or a native kernel (register_native)"
        )
        return Route(None, summary, [], blocked)
    build = f"-o ops.so --target linux-aarch64{trust}"
    others = "(for Android or iOS: --source -o FOLDER)"
    if len(left) == len(ops):
        summary = f"ship it with a library of its kernels {others}"
        return Route("build", summary, [f"tfkit build {path} {build}"])
    summary = f"lower what can be, and ship a library of the other kernels {others}"
    return Route("lower and build", summary, [f"{lower} --partial", f"tfkit build {plain} {build}"])
