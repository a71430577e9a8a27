"""Decides who runs each node that LiteRT lacks: the user's kernel, a bundled one, or TensorFlow."""

from __future__ import annotations

import sys
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal

from tfkit._arrays.dtypes import DType
from tfkit._core.kernels.host import HostFailure, guess_lite_attrs, read_lite_attrs
from tfkit._errors import Error
from tfkit._ops import registry
from tfkit._ops.bundled.coverage import why_declined
from tfkit._ops.op import Op
from tfkit._spec import catalogue, nodes
from tfkit._spec.op_spec import OpSpec
from tfkit._spec.protos import message_class
from tfkit._spec.stored_attrs import decode_attr

PYTHON_CALLBACKS = ("PyFunc", "PyFuncStateless", "EagerPyFunc")
_MAX_TENSORS = 1 << 20


@dataclass(frozen=True)
class CustomNode:
    """A node as a .tflite file holds it. A dtype is None where tfkit has no such dtype."""

    custom_name: str
    options: bytes
    inputs: tuple[DType | None, ...]
    outputs: tuple[DType | None, ...]

    @property
    def op_name(self) -> str:
        name = self.custom_name
        return name[4:] if name.startswith("Flex") and name[4:5].isupper() else name

    @property
    def handles(self) -> set[DType]:
        """Which of `variant` and `resource` it reads or writes."""
        return {dtype for dtype in (*self.inputs, *self.outputs) if dtype and dtype._kind == "h"}

    @property
    def has_raw_options(self) -> bool:
        """Whether the options don't end as a flexbuffer's map or vector does."""
        return len(self.options) > 1 and self.options[-2] >> 2 not in (9, 10)

    def stored_attrs(self) -> dict[str, Any]:
        """What the options tell without a spec. In a plain node, a dtype looks like an int."""
        from google.protobuf.message import DecodeError

        try:
            node_def, attrs = guess_lite_attrs(self.options)
            stored = message_class("NodeDef").FromString(node_def).attr
            attrs |= {name: decode_attr(stored[name].SerializeToString()) for name in stored}
        except (HostFailure, DecodeError, Error):
            return {}
        return {name: attrs[name] for name in sorted(attrs) if not name.startswith("_")}


@dataclass(frozen=True)
class Choice:
    """Who will run a node. For "nobody", `reasons` says why each candidate won't."""

    runner: Literal["user", "bundled", "tensorflow", "nobody"]
    op: Op | None = None
    is_native: bool = False
    attrs: Mapping[str, Any] = field(default_factory=dict)
    reasons: tuple[str, ...] = ()


def choose(
    node: CustomNode,
    *,
    tensorflow_fallback: bool = True,
    own: Mapping[str, Op] | None = None,
    native_handles: bool = True,
) -> Choice:
    """Imports no TensorFlow. `own` holds a model's own ops, which come before all others.

    Without `native_handles`, the node's lists or tables are Python objects; see `must_give_way`.
    """
    reasons = []
    for runner, op in _candidates(node, own or {}):
        label = "your kernel" if runner == "user" else "the bundled kernel"
        try:
            attrs = _fit(op._kernel_spec, node)
        except _Misfit as misfit:
            reasons.append(f"{label} does not fit: {misfit}")
            continue
        body = op._body_for("litert", attrs)
        if body is None:
            reasons.append(f"{label} does not take these dtypes")
        elif runner == "bundled" and node.handles and not native_handles:
            reasons.append(f"{label} can't share a list or a table with a kernel in Python")
        elif runner == "bundled" and (why := why_declined(op, attrs)):
            reasons.append(f"{label} does not fit: {why}")
        else:
            return Choice(runner, op, body.kind == "native", attrs)
    try:
        op, attrs = _tensorflow_kernel(node)
    except _Misfit as misfit:
        return Choice("nobody", reasons=(*reasons, str(misfit)))
    if not tensorflow_fallback:
        reasons.append("TensorFlow could run it, but tensorflow_fallback is False")
        return Choice("nobody", reasons=tuple(reasons))
    return Choice("tensorflow", op, False, attrs)


def must_give_way(choices: Mapping[CustomNode, Choice]) -> list[CustomNode]:
    """Of one model's nodes, those to choose again without `native_handles`.

    A bundled kernel's list is a C++ object and TensorFlow's a Python one, so a model's lists are
    all of one sort. So are its tables.
    """
    in_python = {
        dtype
        for node, choice in choices.items()
        if choice.op and not choice.is_native
        for dtype in node.handles
    }
    return [
        n for n, choice in choices.items() if choice.runner == "bundled" and n.handles & in_python
    ]


def choose_together(nodes: Iterable[CustomNode], **options: Any) -> dict[CustomNode, Choice]:
    """Who will run each of one model's nodes. The options are those of `choose`."""
    choices = {node: choose(node, **options) for node in dict.fromkeys(nodes)}
    return choices | {n: choose(n, native_handles=False, **options) for n in must_give_way(choices)}


class _Misfit(Exception):
    pass


def _candidates(
    node: CustomNode, own: Mapping[str, Op]
) -> Iterator[tuple[Literal["user", "bundled"], Op]]:
    name = node.op_name
    if op := own.get(node.custom_name) or own.get(name):
        yield "user", op
        return
    if op := registry.user_op(node.custom_name) or registry.user_op(name):
        yield "user", op
    if op := registry.bundled_op(name):
        yield "bundled", op


def _fit(spec: OpSpec, node: CustomNode) -> dict[str, Any]:
    sides = ("input", spec.inputs, node.inputs), ("output", spec.outputs, node.outputs)
    numbers = [[dtype._enum if dtype else 0 for dtype in actual] for _, _, actual in sides]
    try:
        attrs = read_lite_attrs(spec, node.options, *numbers)
    except HostFailure as failure:
        raise _Misfit(failure.message) from None
    for role, args, actual in sides:
        if any(arg.number_attr and attrs[arg.number_attr] > _MAX_TENSORS for arg in args):
            raise _Misfit(f"the node claims too many {role}s")
        declared = nodes.flat_dtypes(args, attrs)
        if [str(dtype).removeprefix("q") for dtype in declared] != [*map(str, actual)]:
            raise _Misfit(f"it has the {role}s {_listed(declared)}, and the node {_listed(actual)}")
    return attrs


def _listed(dtypes: Sequence[DType | None]) -> str:
    return f"({', '.join(dtype or '?' for dtype in dtypes[:20])})"


def _tensorflow_kernel(node: CustomNode) -> tuple[Op, dict[str, Any]]:
    name = node.op_name
    if name in PYTHON_CALLBACKS:
        raise _Misfit(
            "it is a Python callback (tf.numpy_function or tf.py_function) whose body is not in "
            "the file, and no converter flag can change that; write it with tfkit.op and save "
            "the model again with tfkit.save"
        )
    if catalogue.is_text_op(name) and "tensorflow_text" not in sys.modules:
        raise _Misfit("it belongs to tensorflow-text; import tensorflow_text first")
    op = registry.tensorflow_op(name)
    if op is None:
        raise _Misfit(f"TensorFlow {catalogue.VERSION} has no op of this name")
    if any(attr.kind == "func" for attr in op.spec.attrs):
        raise _Misfit("it calls a TensorFlow function, which the converter leaves out of the file")
    if any(arg.is_ref for arg in (*op.spec.inputs, *op.spec.outputs)):
        raise _Misfit("it works on TensorFlow 1 reference variables, which can't run eagerly")
    try:
        attrs = _fit(op.spec, node)
    except _Misfit as misfit:
        raise _Misfit(f"TensorFlow's op does not fit: {misfit}") from None
    if catalogue.has(name) and not catalogue.has_kernel(name, attrs):
        raise _Misfit("TensorFlow has no CPU kernel for it with these dtypes")
    return op, attrs
