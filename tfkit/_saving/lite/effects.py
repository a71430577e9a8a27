"""What running a signature does, apart from computing its outputs."""

from __future__ import annotations

import re
from collections.abc import Iterable
from typing import Any, NamedTuple

from tfkit._runtimes.tensorflow.op_registry import registered_spec
from tfkit._runtimes.tensorflow.saved_model_graph import changes_state

# TensorFlow calls these stateful, though they only read, check, or call other nodes.
_HARMLESS = re.compile(
    r"(ReadVariableOp|ResourceGather(Nd)?|VarHandleOp|VariableShape|VarIsInitializedOp"
    r"|DisableCopyOnRead|StatefulPartitionedCall|If|While|Case|Assert|CheckNumerics(V2)?|Print"
    r"|(Anonymous)?HashTable(V2)?|LookupTable(Find|Size|Export)(V2)?|TensorArray\w*|Stack\w*V2)"
)
_RANDOM = re.compile(r"Random|TruncatedNormal|Multinomial|Sample")
_COARSE = re.compile(r"FakeQuant|QuantizeAndDequantize")
_HALVES = (14, 19)  # DT_BFLOAT16 and DT_HALF


class Effects(NamedTuple):
    obstacle: str  # why it must not be run just to verify it; empty if it may
    has_state: bool  # it changes its own variables, which a loaded copy may do freely
    is_coarse: bool  # it computes with fewer bits than float32 has


def effects_of(node_defs: Iterable[Any], plain_names: dict[str, str]) -> Effects:
    node_defs = list(node_defs)
    ops = sorted({node.op for node in node_defs if not _only_prints(node)})
    specs = [spec for op in ops if not _HARMLESS.fullmatch(op) and (spec := registered_spec(op))]
    stateful = [spec.name for spec in specs if spec.is_stateful]
    random = [op for op in stateful if _RANDOM.search(op) and op not in plain_names]
    outside = [op for op in stateful if op in plain_names or not changes_state([op])]
    obstacle = ""
    if random:
        obstacle = f"it draws random numbers ({random[0]})"
    elif outside:
        name = plain_names.get(outside[0], outside[0])
        obstacle = f"running it may have side effects ({name} is stateful)"
    has_halves = any(a.type in _HALVES for node in node_defs for a in node.attr.values())
    return Effects(obstacle, bool(stateful), has_halves or any(map(_COARSE.match, ops)))


def _only_prints(node: Any) -> bool:
    stream = node.attr.get("output_stream")
    return bool(node.op == "PrintV2" and not (stream and stream.s.startswith(b"file://")))
