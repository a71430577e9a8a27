"""Keeps the time of a loop that fills a list in proportion to its steps.

WHILE copies all that its body changes, on every step, so a dense list makes a loop quadratic. The
loop is therefore split into nested loops. An inner one takes a few steps on a window of the list,
which the one around it cuts out before and puts back afterwards.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence

from tfkit._lowering.editable import Node, set_callees
from tfkit._lowering.graph import UNKNOWN, Dims, Graph, set_dims
from tfkit._lowering.lists.dense import DenseLists
from tfkit._lowering.lists.families import Layout
from tfkit._lowering.lists.walks import Walk, find_walk

STEPS = (32, 256, 2048)  # that one run of each inner loop covers; each divides the next


def is_long(layout: Layout) -> bool:
    return layout.length == UNKNOWN or layout.length > 2 * STEPS[0]


def add_windows(host: Graph, loop: Node, layouts: Mapping[int, Layout]) -> list[Node]:
    """`layouts` are by position in the loop. Returns the list nodes that now see a window."""
    condition, body = host.called_by(loop)
    if not all(map(condition.is_pure, condition.nodes)):  # it will be evaluated more often
        return []
    walks = [
        walk
        for position, layout in layouts.items()
        if is_long(layout)
        and not condition.readers(condition.inputs[position])
        and (walk := find_walk(body, position))
    ]
    if not walks:
        return []
    lengths = [layouts[walk.position].length for walk in walks]
    levels = [n for n in STEPS if UNKNOWN in lengths or 2 * n < max(lengths)]
    count = len(body.inputs)
    is_kept = [given == returned for given, returned in zip(body.inputs, body.outputs, strict=True)]

    offsets = _count_steps(body, walks)
    for walk, offset in zip(walks, offsets, strict=True):
        for tensor in walk.tensors:
            set_dims(body.tensors[tensor], _window_dims(walk, layouts[walk.position], levels[0]))
        for node in walk.nodes if walk.lowest is not None else ():
            with body.before(node):
                node.inputs[1] = body.arithmetic("SUB", node.inputs[1], offset)

    for level, steps in enumerate(levels):
        outer = Graph(host.model, host.model.add_subgraph(b"windows_of_%d" % steps))
        outer.inputs += [outer.tensor_like(body.tensors[tensor]) for tensor in body.inputs[:count]]
        is_outermost = steps == levels[-1]
        for walk in walks:
            layout = layouts[walk.position]
            whole = layout.length, *layout.row
            dims = whole if is_outermost else _window_dims(walk, layout, levels[level + 1])
            set_dims(outer.tensors[outer.inputs[walk.position]], dims)
        outer.outputs += outer.inputs
        offsets = [outer.constant(0)] * len(walks) if is_outermost else _count_steps(outer, walks)
        runs = steps // levels[level - 1] if level else steps
        inner = _limited(condition, body, runs), body.index
        _run_on_windows(outer, inner, walks, layouts, offsets, steps, is_kept)
        body = outer
    set_callees(loop, [condition.index, body.index])
    return [node for walk in walks for node in walk.nodes]


def _window_dims(walk: Walk, layout: Layout, steps: int) -> Dims:
    return min(layout.length, steps + walk.spread), *layout.row  # an unknown length stays so


def _count_steps(body: Graph, walks: Sequence[Walk]) -> list[int]:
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
    walks: Sequence[Walk],
    layouts: Mapping[int, Layout],
    offsets: Sequence[int],
    steps: int,
    is_kept: Sequence[bool],
) -> None:
    """Fills a body that cuts out the windows, runs the inner loop, and puts them back."""
    variables = graph.inputs[: len(is_kept)]
    given, starts = [*variables, graph.constant(0)], []
    for walk, offset in zip(walks, offsets, strict=True):
        start, count = _place_window(graph, walk, variables, offset, steps)
        lists = DenseLists(graph, layouts[walk.position])
        given[walk.position] = lists.take(variables[walk.position], start, count)
        dims = _window_dims(walk, lists.layout, steps)
        set_dims(graph.tensors[given[walk.position]], dims)
        given.append(graph.arithmetic("ADD", offset, start))
        starts.append(start)
    results = [graph.tensor_like(graph.tensors[tensor]) for tensor in given]
    graph.node("WHILE", given, results, condSubgraphIndex=inner[0], bodySubgraphIndex=inner[1])
    # LiteRT doesn't copy a variable that is handed back untouched, if its result goes unread.
    for position, kept in enumerate(is_kept):
        graph.outputs[position] = variables[position] if kept else results[position]
    for walk, start in zip(walks, starts, strict=True):
        lists, window = DenseLists(graph, layouts[walk.position]), results[walk.position]
        dense = variables[walk.position]
        if walk.grows:
            dense = lists.grow(dense, graph.arithmetic("ADD", start, graph.size(window)))
        graph.outputs[walk.position] = lists.update(dense, window, start)


def _place_window(
    graph: Graph, walk: Walk, variables: Sequence[int], offset: int, steps: int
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
