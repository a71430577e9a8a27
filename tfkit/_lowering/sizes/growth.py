"""Gives a list that grows in a counted loop its final length from the start."""

from __future__ import annotations

from collections.abc import Sequence

from tfkit._lowering.editable import EditableModel, Node
from tfkit._lowering.graph import UNKNOWN, Graph
from tfkit._lowering.lists.families import list_op
from tfkit._lowering.lists.linear import Linear, linear_forms, slope
from tfkit._lowering.lists.walks import find_walk


def reserve_final_lengths(model: EditableModel) -> bool:
    """Returns whether it changed anything. The loops' bounds must be constants by now."""
    changed = False
    for graph in Graph.all_of(model):
        for loop in [node for node in graph.nodes if model.name(node) == "WHILE"]:
            for position, tensor in enumerate(loop.inputs):
                maker = graph.producer(tensor)
                is_new = maker is not None and list_op(model, maker) == "Reserve"
                uses = [
                    t for ports in (graph.outputs, *(n.inputs for n in graph.nodes)) for t in ports
                ]
                if is_new and uses.count(tensor) == 1:
                    changed |= _reserve(graph, loop, position, maker)
    return changed


def _reserve(graph: Graph, loop: Node, position: int, maker: Node) -> bool:
    condition, body = graph.called_by(loop)
    walk, length = find_walk(body, position), graph.static(maker.inputs[1])
    if not walk or not walk.grows or walk.lowest is None or walk.spread or length == UNKNOWN:
        return False
    starts = [linear_forms(graph)(tensor) for tensor in loop.inputs]
    first, steps = (
        _at_start(walk.lowest, starts),
        _steps(condition, body, condition.outputs[0], starts),
    )
    is_flex = all(graph.model.name(node).startswith("Flex") for node in walk.nodes)
    if first is None or not steps or not is_flex or condition.readers(condition.inputs[position]):
        return False
    maker.inputs[1] = graph.constant(max(length, first + steps))
    for node in walk.nodes:
        node.customOptions = None  # and with them, resize_if_index_out_of_bounds
    return True


def _at_start(form: Linear, starts: Sequence[Linear | None]) -> int | None:
    total = form.constant
    for position, factor in form.factors.items():
        if (start := starts[position]) is None or start.factors:
            return None
        total += factor * start.constant
    return total


def _steps(
    condition: Graph, body: Graph, verdict: int, starts: Sequence[Linear | None]
) -> int | None:
    """The number of steps that a loop takes, if its condition only compares counters."""
    maker = condition.producer(verdict)
    name = maker and condition.model.name(maker)
    if maker is None or name not in ("LOGICAL_AND", "LESS"):
        return None
    if name == "LOGICAL_AND":
        a, b = (_steps(condition, body, tensor, starts) for tensor in maker.inputs)
        return None if a is None or b is None else min(a, b)
    low, high = map(linear_forms(condition), maker.inputs)
    if low is None or high is None:
        return None
    gap = high + -low
    room, change = _at_start(gap, starts), slope(body, gap)
    return None if room is None or not change or change > 0 else max(0, -(room // change))
