"""Whether a bundled op's kernels take a node's attrs, or it must go to TensorFlow's."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from tfkit._core.kernels.host import HostFailure, MemoryNode
from tfkit._spec.attr_values import encode_node

_UNSUPPORTED = 12  # the status with which a kernel's init declines a node


def bundled_takes(op: Any, attrs: Mapping[str, Any]) -> bool:
    narrowed = (a for a in op._kernel_spec.attrs if a.allowed and not a.is_list)
    is_supported = all(attrs[a.name] in a.allowed for a in narrowed)
    return is_supported and bool(op._body_for("litert", attrs)) and not why_declined(op, attrs)


def why_declined(op: Any, attrs: Mapping[str, Any]) -> str | None:
    """What the kernel has against these attrs, such as a pattern that it can't match exactly."""
    if not op.spec.inputs:
        return None
    try:  # for want of inputs, the call ends as soon as the kernel has been started
        MemoryNode(op._targets["any"].slot, encode_node(op.spec, attrs))([], [])
    except HostFailure as failure:
        if failure.code == _UNSUPPORTED:
            return failure.message.removeprefix(f"{op.name}: ")
    return None
