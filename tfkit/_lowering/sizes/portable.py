"""Swaps builtins that LiteRT for Microcontrollers lacks for ones that it has.

The converter picks these for ordinary code, such as a mask or `x[i]`. Every shape is static here.
"""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from tfkit._lowering.editable import OMITTED, EditableModel, Node
from tfkit._lowering.graph import Graph, is_static

_HIGHEST_RANK = 4


def use_common_builtins(model: EditableModel) -> None:
    for graph in Graph.all_of(model):
        for node in list(graph.nodes):
            swap = None if model.is_custom(node) else _SWAPS.get(model.name(node))
            if swap and all(_is_plain(graph, tensor) for tensor in node.inputs + node.outputs):
                with graph.before(node):
                    if (result := swap(graph, node)) is not None:
                        graph.deliver(result, node.outputs[0])
                if result is not None:
                    graph.nodes.remove(node)


def _is_plain(graph: Graph, tensor: int) -> bool:
    if tensor == OMITTED or not is_static(graph.dims(tensor)) or graph.is_quantized(tensor):
        return False
    dims = graph.known_dims(tensor)
    is_usual = graph.dtype(tensor) in ("float32", "int32", "bool")
    return is_usual and len(dims) <= _HIGHEST_RANK and 0 not in dims


def _result_dims(graph: Graph, node: Node) -> tuple[int, ...]:
    return graph.known_dims(node.outputs[0])


def _select(graph: Graph, node: Node) -> int | None:
    dims = _result_dims(graph, node)
    if any(graph.dims(tensor) != dims for tensor in node.inputs):  # the two broadcast differently
        return None
    return graph.op("SELECT_V2", node.inputs, dims, graph.dtype(node.outputs[0]))


def _sign(graph: Graph, node: Node) -> int:
    (x,), dims = node.inputs, _result_dims(graph, node)
    zero = graph.constant(0, graph.dtype(x))
    tests = (graph.op("LESS", pair, dims) for pair in ([zero, x], [x, zero]))
    return graph.op("SUB", [graph.cast(test, graph.dtype(x)) for test in tests], dims)


def _one_hot(graph: Graph, node: Node) -> int | None:
    (indices, _, on, off), dims = node.inputs, _result_dims(graph, node)
    if graph.value(on) != 1 or graph.value(off) != 0 or node.builtinOptions is None:
        return None
    axis = node.builtinOptions.axis % len(dims)
    column = graph.reshaped(
        indices, [graph.constant(1 if k == axis else n) for k, n in enumerate(dims)]
    )
    places = np.arange(dims[axis], dtype=np.int32).reshape(-1, *[1] * len(dims[axis + 1 :]))
    return graph.cast(graph.op("EQUAL", [column, places], dims), graph.dtype(on))


def _reduce_any(graph: Graph, node: Node) -> int:
    dims, keeps = _result_dims(graph, node), bool(getattr(node.builtinOptions, "keepDims", False))
    inputs = [graph.cast(node.inputs[0], "float32"), node.inputs[1]]
    return graph.op("LESS", [np.float32(0), graph.op("SUM", inputs, dims, keepDims=keeps)], dims)


def _reshape(graph: Graph, node: Node, source: int | None = None) -> int:
    sizes = [*map(graph.constant, _result_dims(graph, node))]
    return graph.reshaped(node.inputs[0] if source is None else source, sizes)


def _on_floats(graph: Graph, node: Node) -> int | None:
    """For the ops that don't move booleans there."""
    if graph.dtype(node.inputs[0]) != "bool":
        return None
    inputs, dims = (
        [graph.cast(node.inputs[0], "float32"), *node.inputs[1:]],
        _result_dims(graph, node),
    )
    return graph.op("LESS", [np.float32(0), graph.op(graph.model.name(node), inputs, dims)], dims)


def _gather(graph: Graph, node: Node) -> int | None:
    """It gathers only floats there. A single row, as in a loop, can be sliced out instead."""
    (table, index), options = node.inputs, node.builtinOptions
    if graph.dtype(table) == "float32" or graph.dims(index) != () or (options and options.axis):
        return None
    _, *rest = graph.known_dims(table)
    corner = graph.vector(index, *[graph.constant(0)] * len(rest))
    return _slice(graph, node, corner, [1, *rest])


def _strided_slice(graph: Graph, node: Node) -> int | None:
    """Its bounds must be constants there. This takes `x[i]`, `x[:, i]` and the like."""
    (x, begin, _, strides), options = node.inputs, node.builtinOptions
    steps, dims = graph.value(strides), graph.known_dims(x)
    if graph.value(begin) is not None or steps is None or (steps != 1).any():
        return None
    picked = [bool(options.shrinkAxisMask >> axis & 1) for axis in range(len(steps))]
    last = 1 << len(steps) - 1
    whole = options.beginMask & options.endMask | options.ellipsisMask & last
    is_simple = all(is_picked != bool(whole >> axis & 1) for axis, is_picked in enumerate(picked))
    if (
        not is_simple
        or options.ellipsisMask & ~last
        or options.newAxisMask
        or len(steps) > len(dims)
    ):
        return None
    count, rest = [len(picked)], len(dims) - len(picked)
    is_negative = graph.cast(graph.op("LESS", [begin, [0]], count), "int32")
    wrap = graph.op("MUL", [is_negative, list(dims[: len(picked)])], count)
    corner = graph.op("MUL", [graph.op("ADD", [begin, wrap], count), [*map(int, picked)]], count)
    if rest:
        corner = graph.op("CONCATENATION", [corner, [0] * rest], [len(dims)])
    sizes = [
        1 if is_picked else n for is_picked, n in zip(picked + [False] * rest, dims, strict=True)
    ]
    return _slice(graph, node, corner, sizes)


def _slice(graph: Graph, node: Node, corner: int, sizes: list[int]) -> int:
    return _reshape(graph, node, graph.op("SLICE", [node.inputs[0], corner, sizes], sizes))


_SWAPS: dict[str, Callable[[Graph, Node], int | None]] = {
    "SELECT": _select,
    "SIGN": _sign,
    "ONE_HOT": _one_hot,
    "REDUCE_ANY": _reduce_any,
    "EXPAND_DIMS": _reshape,
    "TRANSPOSE": _on_floats,
    "REVERSE_V2": _on_floats,
    "GATHER": _gather,
    "STRIDED_SLICE": _strided_slice,
}
