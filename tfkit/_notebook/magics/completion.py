"""Completes op names, options and attrs in the line of a magic."""

from __future__ import annotations

import re
import sys
from typing import Any

from IPython.core.completer import SimpleCompletion, context_matcher
from IPython.core.getipython import get_ipython

_MAGIC = re.compile(r"(?:^|=)\s*%%?(op|ops|run_op|kernel|infer|check)\s+(.*)$")
_OPTIONS = {"run_op": ("--on", "--kernel", "--time"), "kernel": ("--unchecked",)}


@context_matcher(identifier="tfkit")  # type: ignore[untyped-decorator]
def match_names(context: Any) -> dict[str, Any]:
    found = _MAGIC.search(context.text_until_cursor)
    if not found:
        return {"completions": []}
    magic, (*before, word) = found[1], re.split(r"\s+", found[2])
    is_whole = True  # whether Python's own names make no sense here
    if word.startswith("--"):
        kind, names = "keyword", list(_OPTIONS.get(magic, ()))
    elif before and before[-1] in ("--on", "--kernel"):
        kind, names = "keyword", _option_values(before[-1])
    elif not before:
        kind, names, is_whole = "function", _op_names(magic), magic != "infer"
    else:
        kind, names, is_whole = "param", _attr_names(magic, before[0]), False
    matches = [name for name in names if name.lower().startswith(word.lower())]
    return {
        "completions": [SimpleCompletion(name, type=kind) for name in matches],
        "matched_fragment": word,
        "suppress": is_whole and bool(matches),
    }


def _option_values(option: str) -> list[str]:
    from tfkit._ops.bodies import KINDS
    from tfkit._runtimes.interface import RUNTIMES

    return sorted(KINDS if option == "--kernel" else ["all", *RUNTIMES])


def _op_variables() -> dict[str, Any]:
    handle = sys.modules.get("tfkit._ops.op")  # until it is imported, no op exists
    variables = get_ipython().user_ns.items() if handle else ()
    return {k: v for k, v in variables if handle and isinstance(v, handle.Op) and k[:1] != "_"}


def _op_names(magic: str) -> list[str]:
    from tfkit._ops import registry

    names = [op.name for op in registry.user_ops()] if magic == "kernel" else registry.op_names()
    return [*_op_variables(), *(name for name in names if not name.startswith("_"))]


def _attr_names(magic: str, name: str) -> list[str]:
    from tfkit._ops import registry
    from tfkit._spec.nodes import python_name

    op = _op_variables().get(name) or registry.find_op(name) or registry.tensorflow_op(name)
    if op is None or magic not in ("run_op", "infer"):
        return []
    return [f"{python_name(attr.name)}=" for attr in op._caller.free_attrs]
