"""Searches for a way through the converter that gives a right file, with few Flex nodes."""

from __future__ import annotations

import math
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

from tfkit._saving.lite.kept_nodes import Node, can_keep

_LEAST_SECONDS = 120
_MOST_ATTEMPTS = 40  # for a model that is so large that those seconds allow fewer


@dataclass(frozen=True)
class Route:
    kept: frozenset[Node] = frozenset()  # as Flex nodes, whatever builtin there is for them
    flex_lists: bool = False  # tensor lists too


def find_route(
    failed: Route, nodes: Sequence[Node], works: Callable[[Route], bool]
) -> Route | None:
    """A route that works, keeping some of `nodes`. It is the last for which `works` said so."""
    lists = [False, True] if any("TensorList" in node.op for node in nodes) else [False]
    keepable = frozenset(node for node in nodes if can_keep(node.op))
    wider = [Route(kept, flex) for kept in (failed.kept, keepable) for flex in lists]
    route = next((each for each in dict.fromkeys(wider) if each != failed and works(each)), None)
    if route is None:
        return None
    deadline, attempts = time.monotonic() + _LEAST_SECONDS, iter(range(_MOST_ATTEMPTS))

    def works_in_time(narrower: Route) -> bool:
        may_go_on = next(attempts, None) is not None or time.monotonic() < deadline
        return may_go_on and works(narrower)

    # First whole ops are given back to the converter, and then single nodes of the rest.
    suspects = sorted(route.kept - failed.kept)
    by_op = [{n for n in suspects if n.op == op} for op in sorted({n.op for n in suspects})]
    route = _narrowed(route, by_op, works_in_time)
    left = [{node} for node in suspects if node in route.kept]
    return _narrowed(route, left, works_in_time)


def _narrowed(route: Route, groups: list[set[Node]], works: Callable[[Route], bool]) -> Route:
    """`route` without the groups that it can spare. It is known to need one of them."""
    size = len(groups)
    while size > 1 and len(groups) > 1:
        size = math.ceil(min(size, len(groups)) / 2)
        for chunk in [groups[start : start + size] for start in range(0, len(groups), size)]:
            narrower = replace(route, kept=route.kept.difference(*chunk))
            if len(chunk) < len(groups) and works(narrower):
                route, groups = narrower, [group for group in groups if group not in chunk]
    return route
