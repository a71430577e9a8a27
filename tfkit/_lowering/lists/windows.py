"""Keeps the time of a loop that fills a list in proportion to its steps.

WHILE copies all that its body changes, on every step, so a dense list makes a loop quadratic. The
loop is therefore split into nested loops. An inner one takes a few steps on a window of the list,
which the one around it cuts out before and puts back afterwards.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

from tfkit._lowering.editable import Node, set_callees
from tfkit._lowering.graph import UNKNOWN, Graph, set_dims
from tfkit._lowering.lists.dense import DenseLists
from tfkit._lowering.lists.families import Layout, list_op, may_grow
from tfkit._lowering.lists.linear import Linear, linear_forms

STEPS = (16, 512)  # that one run of each inner loop covers; each divides the next


@dataclass(frozen=True)
class _Walk:
    """A list whose index moves by one on each step of the loop."""

    position: int  # among the loop's variables
    layout: Layout
    tensors: list[int]  # the body's, from its input to its output
    nodes: list[Node]
    lowest: Linear | None  # the lowest index of a step; None where items are pushed
    spread: int  # how much higher the highest is
    is_rising: bool
    grows: bool


def add_windows(host: Graph, loop: Node, layouts: Mapping[int, Layout]) -> list[Node]:
    """`layouts` are by position in the loop. Returns the list nodes that now see a window."""
    condition, body = host.called_by(loop)
    if not all(map(condition.is_pure, condition.nodes)):  # it will be evaluated more often
        return []
    linear = linear_forms(body)
    walks = [
        walk
        for position, layout in layouts.items()
        if not 0 < layout.length <= 2 * STEPS[0]
        and not condition.readers(condition.inputs[position])
        and (walk := _walk(body, position, layout, linear))
    ]
    if not walks:
        return []
    lengths = [walk.layout.length for walk in walks]
    levels = [n for n in STEPS if UNKNOWN in lengths or 2 * n < max(lengths)]
    count = len(body.inputs)
    is_kept = [given == returned for given, returned in zip(body.inputs, body.outputs, strict=True)]

    offsets = _count_steps(body, walks)
    for walk, offset in zip(walks, offsets, strict=True):
        for tensor in walk.tensors:
            set_dims(body.tensors[tensor], (_window_length(walk, levels[0]), *walk.layout.row))
        for node in walk.nodes if walk.lowest is not None else ():
            with body.before(node):
                node.inputs[1] = body.arithmetic("SUB", node.inputs[1], offset)

    for level, steps in enumerate(levels):
        outer = Graph(host.model, host.model.add_subgraph(b"windows_of_%d" % steps))
        outer.inputs += [outer.tensor_like(body.tensors[tensor]) for tensor in body.inputs[:count]]
        is_outermost = steps == levels[-1]
        for walk in walks:
            length = walk.layout.length if is_outermost else _window_length(walk, levels[level + 1])
            set_dims(outer.tensors[outer.inputs[walk.position]], (length, *walk.layout.row))
        outer.outputs += outer.inputs
        offsets = [outer.constant(0)] * len(walks) if is_outermost else _count_steps(outer, walks)
        runs = steps // levels[level - 1] if level else steps
        inner = _limited(condition, body, runs), body.index
        _run_on_windows(outer, inner, walks, offsets, steps, is_kept)
        body = outer
    set_callees(loop, [condition.index, body.index])
    return [node for walk in walks for node in walk.nodes]


def _window_length(walk: _Walk, steps: int) -> int:
    length = walk.layout.length
    return UNKNOWN if length == UNKNOWN else min(length, steps + walk.spread)


def _count_steps(body: Graph, walks: Sequence[_Walk]) -> list[int]:
    """Gives the body more variables: a count of its runs, and where each window starts."""
    counter, *offsets = (body.tensor("int32", ()) for _ in range(len(walks) + 1))
    body.inputs += [counter, *offsets]
    body.outputs += [body.arithmetic("ADD", counter, body.constant(1)), *offsets]
    return offsets


def _limited(condition: Graph, body: Graph, runs: int) -> int:
    """A copy of the condition that also stops `body` after so many runs."""
    copy = Graph(condition.model, condition.model.copy_subgraph(condition.index))
    count = len(copy.inputs)
    for position, tensor in enumerate(body.inputs):
        if position >= count:
            copy.inputs.append(copy.tensor_like(body.tensors[tensor]))
        elif copy.inputs[position] not in copy.outputs and not copy.readers(copy.inputs[position]):
            copy.inputs[position] = copy.tensor_like(body.tensors[tensor])
    has_room = copy.op("LESS", [copy.inputs[count], copy.constant(runs)], ())
    verdict = copy.outputs[0]
    copy.outputs[0] = copy.op("LOGICAL_AND", [verdict, has_room], copy.dims(verdict) or ())
    return copy.index


def _run_on_windows(
    graph: Graph,
    inner: tuple[int, int],
    walks: Sequence[_Walk],
    offsets: Sequence[int],
    steps: int,
    is_kept: Sequence[bool],
) -> None:
    """Fills a body that cuts out the windows, runs the inner loop, and puts them back."""
    variables = graph.inputs[: len(is_kept)]
    given, starts = [*variables, graph.constant(0)], []
    for walk, offset in zip(walks, offsets, strict=True):
        start, count = _place_window(graph, walk, variables, offset, steps)
        lists = DenseLists(graph, walk.layout)
        given[walk.position] = lists.take(variables[walk.position], start, count)
        dims = _window_length(walk, steps), *walk.layout.row
        set_dims(graph.tensors[given[walk.position]], dims)
        given.append(graph.arithmetic("ADD", offset, start))
        starts.append(start)
    results = [graph.tensor_like(graph.tensors[tensor]) for tensor in given]
    graph.node("WHILE", given, results, condSubgraphIndex=inner[0], bodySubgraphIndex=inner[1])
    # LiteRT doesn't copy a variable that is handed back untouched, if its result goes unread.
    for position, kept in enumerate(is_kept):
        graph.outputs[position] = variables[position] if kept else results[position]
    for walk, start in zip(walks, starts, strict=True):
        lists, window = DenseLists(graph, walk.layout), results[walk.position]
        dense = variables[walk.position]
        if walk.grows:
            dense = lists.grow(dense, graph.arithmetic("ADD", start, graph.size(window)))
        graph.outputs[walk.position] = lists.update(dense, window, start)


def _place_window(
    graph: Graph, walk: _Walk, variables: Sequence[int], offset: int, steps: int
) -> tuple[int, int]:
    """The first row and the number of rows that the next `steps` steps can touch."""
    calculate, zero = graph.arithmetic, graph.constant(0)
    length = graph.size(variables[walk.position])
    if walk.lowest is None:
        return length, zero
    first = graph.constant(walk.lowest.constant - (0 if walk.is_rising else steps - 1))
    for position, factor in walk.lowest.factors.items():
        term = variables[position]
        term = term if factor == 1 else calculate("MUL", term, graph.constant(factor))
        first = calculate("ADD", first, term)
    first = calculate("MAXIMUM", calculate("SUB", first, offset), zero)
    wanted = graph.constant(steps + walk.spread)
    if walk.grows:
        start = calculate("MINIMUM", first, length)
        return start, calculate("MINIMUM", wanted, calculate("SUB", length, start))
    count = calculate("MINIMUM", wanted, length)
    return calculate("MINIMUM", first, calculate("SUB", length, count)), count


def _walk(
    body: Graph, position: int, layout: Layout, linear: Callable[[int], Linear | None]
) -> _Walk | None:
    model, tensors, nodes = body.model, [body.inputs[position]], []
    while True:
        readers = body.readers(tensors[-1])
        nodes += readers
        writers = [node for node in readers if list_op(model, node) != "GetItem"]
        if len(writers) != 1 or list_op(model, writers[0]) not in ("SetItem", "PushBack"):
            break
        if writers[0].outputs[0] in tensors:  # only in a damaged file
            return None
        tensors.append(writers[0].outputs[0])
    returned = [k for k, tensor in enumerate(body.outputs) if tensor in tensors]
    if writers or len(tensors) == 1 or returned != [position]:
        return None
    if body.outputs[position] != tensors[-1]:
        return None
    ops = {list_op(model, node) for node in nodes}
    if "PushBack" in ops:
        is_plain = len(ops) == 1
        return _Walk(position, layout, tensors, nodes, None, 0, True, True) if is_plain else None

    indices = [index for node in nodes if (index := linear(node.inputs[1])) is not None]
    if len(indices) < len(nodes) or any(i.factors != indices[0].factors for i in indices):
        return None
    slope = 0
    for variable, factor in indices[0].factors.items():
        after = linear(body.outputs[variable])
        if after is None or after.factors != {variable: 1}:
            return None
        slope += factor * after.constant
    grows = any(list_op(model, node) == "SetItem" and may_grow(model, node) for node in nodes)
    if abs(slope) != 1 or (grows and slope < 0):
        return None
    indices.sort(key=lambda index: index.constant)
    spread = indices[-1].constant - indices[0].constant
    return _Walk(position, layout, tensors, nodes, indices[0], spread, slope > 0, grows)
