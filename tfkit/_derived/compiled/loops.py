"""Finds the subscripts of a loop that can be checked once, before it, so that it vectorizes.

Such an index moves in one direction as the counter does. So it is in range on every step if it is
in range on the first and the last.
"""

from __future__ import annotations

from collections.abc import Collection, Iterator
from typing import Any

import gast

_SIGNS = {gast.Add: "+", gast.Sub: "-", gast.Mult: "*"}


def inside(loop: Any) -> Iterator[Any]:
    return (node for statement in loop.body for node in gast.walk(statement))


def is_innermost(loop: Any) -> bool:
    return not any(isinstance(node, gast.For | gast.While) for node in inside(loop))


def index_parts(subscript: Any) -> list[Any]:
    return list(getattr(subscript.slice, "elts", [subscript.slice]))


def steady_subscripts(loop: Any) -> list[Any]:
    """Those into an array that the loop doesn't rebind, at indices linear in its counter."""
    names = (node for node in inside(loop) if isinstance(node, gast.Name))
    rebound = {name.id for name in names if not isinstance(name.ctx, gast.Load)}
    return [
        node
        for node in inside(loop)
        if isinstance(node, gast.Subscript)
        and isinstance(node.value, gast.Name)
        and node.value.id not in {*rebound, loop.target.id}
        and isinstance(node.slice, gast.Name | gast.BinOp | gast.Tuple)
        and all(_degree(part, loop.target.id, rebound) <= 1 for part in index_parts(node))
    ]


def _degree(node: Any, counter: str, rebound: Collection[str]) -> int:
    """Of an index, as a polynomial in the counter; 2 or more for whatever is not linear."""
    if isinstance(node, gast.Constant) and type(node.value) is int:
        return 0
    if isinstance(node, gast.Name) and node.id not in rebound:
        return int(node.id == counter)
    if isinstance(node, gast.BinOp) and type(node.op) in _SIGNS:
        sides = [_degree(side, counter, rebound) for side in (node.left, node.right)]
        return sum(sides) if isinstance(node.op, gast.Mult) else max(sides)
    return 2


def exact(index: Any, write: Any) -> str:
    """C++ that computes the index as an `Exact` of checks.h. `write` gives a name's C++."""
    if isinstance(index, gast.BinOp):
        return f"({exact(index.left, write)} {_SIGNS[type(index.op)]} {exact(index.right, write)})"
    return f"numpy_kernel::exact({write(index)})"
