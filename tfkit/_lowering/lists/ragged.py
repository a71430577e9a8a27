"""Lists whose items may differ in size. Each gets a second list, of its items' shapes.

The items are padded to the largest, and cut back when they are read. The second list holds each
size plus one, so that an item that was never written reads as size -1: SLICE's "all".
"""

from __future__ import annotations

import copy

import numpy as np
from ai_edge_litert.schema_py_generated import BuiltinOperator

from tfkit._arrays.dtypes import INT32
from tfkit._lowering.editable import Node, callees, make
from tfkit._lowering.graph import UNKNOWN, Graph
from tfkit._lowering.lists.families import Family, Layout, list_op, roles


def add_shape_list(family: Family, layout: Layout) -> tuple[Family, Layout]:
    """Changes the nodes of `family` so that they take and give padded items."""
    twins = {(g.index, t): g.tensor_like(g.tensors[t]) for g, t in family.tensors}
    for graph in {graph.index: graph for graph, _ in family.tensors}.values():
        holders = [graph, *filter(callees, graph.nodes)]
        for ports in (side for holder in holders for side in (holder.inputs, holder.outputs)):
            ports += [twins[graph.index, t] for t in ports if (graph.index, t) in twins]
    shapes = Family([(graph, twins[graph.index, tensor]) for graph, tensor in family.tensors])
    nodes, family.nodes = family.nodes, []
    for graph, node in nodes:
        own = {tensor: twin for (index, tensor), twin in twins.items() if index == graph.index}
        with graph.replacing(node):
            padded, twin = _Splitter(graph, layout, own).split(node)
        family.nodes.append((graph, padded))
        shapes.nodes += [(graph, twin)] if twin else []
    return shapes, Layout(INT32, layout.length, (len(layout.item),))


class _Splitter:
    def __init__(self, graph: Graph, layout: Layout, twins: dict[int, int]) -> None:
        self.graph, self.layout, self.twins = graph, layout, twins
        self.rank = len(layout.item)

    def split(self, node: Node) -> tuple[Node, Node | None]:
        """Adds the node on padded items, its twin on their shapes, and what cuts the results."""
        graph, op = self.graph, list_op(self.graph.model, node)
        padded = copy.copy(node)
        if op == "Length":
            graph.append(padded)
            return padded, None
        targets = list(node.outputs)
        if op in ("Concat", "ConcatV2"):
            code = graph.model.opcode(BuiltinOperator.CUSTOM, 1, b"FlexTensorListStack")
            inputs = [node.inputs[0], graph.constant(self.layout.item)]
            padded = make("Operator", opcodeIndex=code, inputs=inputs, outputs=targets[:1])
        inputs_are, outputs_are = roles(graph.model, padded)
        twin = copy.copy(padded)
        twin.inputs = [*map(self._twin_input, inputs_are, padded.inputs)]
        first = (UNKNOWN,) * (outputs_are[-1] == "s")
        twin.outputs = [self.twins[t] for t in padded.outputs if t in self.twins]
        if outputs_are[-1] != "L":
            items = graph.tensor(self.layout.dtype, (*first, *self.layout.item))
            padded.outputs = [*padded.outputs[:-1], items]
            twin.outputs.append(graph.tensor("int32", (*first, self.rank)))
        graph.append(padded)
        graph.append(twin)
        if outputs_are[-1] != "L":
            stored = twin.outputs[-1]
            sizes = graph.op("SUB", [stored, [1]], graph.known_dims(stored))
            if op in ("Concat", "ConcatV2"):
                self._concat(items, sizes, targets)
            else:
                graph.deliver(self._cut(items, sizes), targets[-1])
        return padded, twin

    def _twin_input(self, role: str, tensor: int) -> int:
        graph, rank = self.graph, self.rank
        if role == "i":
            return graph.op("ADD", [graph.shape(tensor), [1]], [rank])
        if role == "s":
            shape = graph.op("SLICE", [graph.shape(tensor), [1], [rank]], [rank])
            ones = graph.filled([graph.size(tensor), graph.constant(rank)], 1, "int32")
            return graph.op("ADD", [ones, shape], [UNKNOWN, rank])
        return graph.constant([rank]) if role == "e" else self.twins.get(tensor, tensor)

    def _cut(self, items: int, sizes: int) -> int:
        """Several items, which must then agree, have a row of `sizes` each."""
        graph, dims = self.graph, self.graph.known_dims(items)
        if len(dims) > self.rank:
            largest = graph.op("REDUCE_MAX", [sizes, [0]], [self.rank], keepDims=False)
            largest = graph.op("MAXIMUM", [largest, [-1]], [self.rank])
            sizes = graph.op("CONCATENATION", [[-1], largest], [len(dims)])
        return graph.op("SLICE", [items, [0] * len(dims), sizes], dims)

    def _concat(self, items: int, sizes: int, targets: list[int]) -> None:
        graph, item, zero = self.graph, self.layout.item, self.graph.constant(0)
        items = self._cut(items, sizes)
        column = graph.op("SLICE", [sizes, [0, 0], [-1, 1]], [UNKNOWN, 1])
        column = graph.op("MAXIMUM", [column, [max(item[0], 0)]], [UNKNOWN, 1])
        places = graph.op("RANGE", [zero, graph.size(items, 1), np.int32(1)], [UNKNOWN])
        is_real = graph.op("LESS", [places, column], [UNKNOWN, UNKNOWN])
        found = graph.op("WHERE", [is_real], [UNKNOWN, 2], "int64")
        graph.deliver(graph.op("GATHER_ND", [items, found], (UNKNOWN, *item[1:])), targets[0])
        lengths = graph.op("SUM", [column, [1]], [UNKNOWN], keepDims=False)
        graph.deliver(graph.cast(lengths, "int64"), targets[1])
