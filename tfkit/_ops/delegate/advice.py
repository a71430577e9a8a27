"""Tells the user about the nodes that nobody can run, and how to supply each kernel."""

from __future__ import annotations

import re
import textwrap
from collections.abc import Sequence
from typing import Any

import numpy as np

from tfkit._arrays.dtypes import DType
from tfkit._errors import SpecError
from tfkit._ops import registry
from tfkit._ops.delegate.choice import PYTHON_CALLBACKS, Choice, CustomNode
from tfkit._spec.foreign_ops import is_compiled, known_remedy
from tfkit._spec.nodes import inferred_attrs, python_name
from tfkit._spec.op_spec import OpSpec

_KINDS = {bool: "bool", int: "int", float: "float", bytes: "string", DType: "type"}


def explain(unresolved: Sequence[tuple[CustomNode, Choice]]) -> str:
    """One message for all of them, with each op once."""
    distinct = {node.custom_name: (node, choice) for node, choice in reversed(unresolved)}
    entries = [_entry(*distinct[name]) for name in sorted(distinct)]
    return f"no kernel can run {', '.join(sorted(distinct))}.\n\n" + "\n\n".join(entries)


def _entry(node: CustomNode, choice: Choice) -> str:
    inputs, outputs = (", ".join(d or "?" for d in side) for side in (node.inputs, node.outputs))
    lines = [f"{node.custom_name}({inputs}) -> ({outputs})"]
    if attrs := node.stored_attrs():
        lines.append("  attrs: " + ", ".join(f"{k}={v!r:.60}" for k, v in attrs.items()))
    lines += [f"  {reason}" for reason in choice.reasons]
    if is_compiled(node.op_name):
        lines.append(f"  {known_remedy(node.op_name)}")
    elif code := skeleton(node):
        lines += ["  To supply a kernel, fill in:", textwrap.indent(code, "    ")]
    return "\n".join(lines)


def skeleton(node: CustomNode) -> str:
    """Python that defines a kernel for the node, but for its body; empty where none could."""
    name = node.op_name
    users = registry.user_op(name)
    if name in PYTHON_CALLBACKS or (users and not registry.tensorflow_spec(name)):
        return ""
    if spec := registry.tensorflow_spec(name):
        has_ref = any(arg.is_ref for arg in (*spec.inputs, *spec.outputs))
        if has_ref or any(attr.kind == "func" for attr in spec.attrs):
            return ""
        decorator = f"@tfkit.implements({name!r})"
    elif spec := _guess_spec(node):
        sides = {"inputs": spec.inputs, "outputs": spec.outputs, "attrs": spec.attrs}
        options = "".join(f", {key}={[*map(str, side)]}" for key, side in sides.items() if side)
        decorator = f"@tfkit.op(name={name!r}{options})"
    else:
        return ""
    outputs = ", ".join(arg.name for arg in spec.outputs) or "nothing"
    if not spec.attrs and node.has_raw_options:
        return (
            f"{decorator}\nclass Kernel(tfkit.Kernel):\n    def init(self, ctx):\n"
            f"        self.options = ctx.options  # {len(node.options)} raw bytes\n\n"
            f"    def invoke(self, ctx):\n        ...  # fill ctx.output(i, shape) for {outputs}"
        )
    attrs = [python_name(a.name) for a in spec.attrs if a.name not in inferred_attrs(spec)]
    parameters = [*(python_name(a.name) for a in spec.inputs), *(["*", *attrs] if attrs else [])]
    function = python_name(re.sub(r"\W+|(?<=[a-z0-9])(?=[A-Z])", "_", name).lower())
    return f"{decorator}\ndef {function}({', '.join(parameters)}):\n    ...  # return {outputs}"


def _guess_spec(node: CustomNode) -> OpSpec | None:
    attrs = [f"{name}: {_kind(value)}" for name, value in node.stored_attrs().items()]
    inputs, outputs = (
        [f"{stem}{i if len(side) > 1 else ''}: {dtype}" for i, dtype in enumerate(side)]
        for stem, side in (("x", node.inputs), ("y", node.outputs))
    )
    try:
        return OpSpec.parse(node.op_name, attrs=attrs, inputs=inputs, outputs=outputs)
    except SpecError:
        return None


def _kind(value: Any) -> str:
    if isinstance(value, list | tuple):
        return f"list({_kind(value[0]) if value and value[0] is not None else 'int'})"
    if isinstance(value, np.ndarray):
        return "tensor"
    return next((kind for cls, kind in _KINDS.items() if isinstance(value, cls)), "shape")
