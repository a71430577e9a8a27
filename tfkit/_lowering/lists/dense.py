"""The list ops, written as builtins on a tensor that has a row for each item."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from tfkit._lowering.editable import Node
from tfkit._lowering.graph import UNKNOWN, Graph, is_static
from tfkit._lowering.lists.families import Layout, list_op, may_grow


class DenseLists:
    """Adds nodes to `graph`, for lists of one layout. Sizes and indices are scalar tensors."""

    def __init__(self, graph: Graph, layout: Layout) -> None:
        self.graph, self.layout = graph, layout
        self.zero, self.one = graph.constant(0), graph.constant(1)

    def replace(self, node: Node, *, may_be_empty: bool) -> None:
        with self.graph.replacing(node):
            for result, target in zip(self._results(node, may_be_empty), node.outputs, strict=True):
                self.graph.deliver(result, target)

    def _results(self, node: Node, may_be_empty: bool) -> list[int]:
        graph, x = self.graph, node.inputs
        match list_op(graph.model, node):
            case "Empty":
                return [self._zeros(self.zero, x[0])]
            case "Reserve":
                return [self._zeros(x[1], x[0])]
            case "FromTensor":
                return [self._rows(x[0])]
            case "Scatter" | "ScatterV2":
                length = graph.arithmetic("MAXIMUM", x[3], self.zero) if x[3:] else self.zero
                return [self._scatter(self._zeros(length, x[2]), x[0], x[1])]
            case "ScatterIntoExistingList":
                return [self._scatter(*x)]
            case "SetItem":
                return [self._set_item(x[0], x[1], x[2], may_grow(graph.model, node), may_be_empty)]
            case "PushBack":
                return [self._set_item(x[0], graph.size(x[0]), x[1], True, True)]
            case "PopBack":
                last = graph.arithmetic("SUB", graph.size(x[0]), self.one)
                return [self.take(x[0], self.zero, last), self._get_item(x[0], last)]
            case "Resize":
                return [self.take(self.grow(x[0], x[1]), self.zero, x[1])]
            case "GetItem":
                return [self._get_item(self._shaped(x[0], x[2]), x[1])]
            case "Gather":
                count = (graph.dims(x[1]) or (UNKNOWN,))[0]
                rows = graph.op("GATHER", [self._shaped(x[0], x[2]), x[1]], self._dims(count))
                return [self._items(rows)]
            case "Stack":
                return [self._items(self._shaped(x[0], x[1]))]
            case "Concat" | "ConcatV2":
                return self._concat(x[0])
        return [graph.size(x[0])]

    def _dims(self, length: int) -> tuple[int, ...]:
        return (length, *self.layout.row)

    def _length(self, dense: int) -> int:
        return self.graph.known_dims(dense)[0]

    def _row_sizes(self, tensor: int, axes: Sequence[int]) -> list[int]:
        """The sizes of a row. Each unknown one is read from that of `axes` of `tensor`."""
        graph = self.graph
        pairs = zip(self.layout.row, axes, strict=True)
        return [graph.size(tensor, k) if n == UNKNOWN else graph.constant(n) for n, k in pairs]

    def _item_sizes(self, tensor: int, first: int) -> list[int]:
        """The sizes of an item, from a tensor in which a row's axes start at `first`."""
        graph, places = self.graph, {run[0]: first + k for k, run in enumerate(self.layout.axes)}
        pairs = enumerate(self.layout.item)
        return [
            graph.size(tensor, places[k]) if n == UNKNOWN else graph.constant(n) for k, n in pairs
        ]

    def _stated_sizes(self, element_shape: int) -> list[int] | None:
        """A row's sizes according to an element_shape that is only known at run time."""
        graph, layout = self.graph, self.layout
        is_computed = graph.value(element_shape) is None
        if not is_computed or graph.dims(element_shape) != (len(layout.item),):
            return None
        stated, dims = graph.cast(element_shape, "int32"), [len(layout.item)]
        # The absolute value, so that an unknown size (-1) becomes 1.
        sizes = graph.op("MAXIMUM", [stated, graph.op("MUL", [stated, [-1]], dims)], dims)
        pairs = zip(layout.row, layout.axes, strict=True)
        return [
            graph.pick(sizes, run[0]) if n == UNKNOWN else graph.constant(n) for n, run in pairs
        ]

    def _zeros(self, length: int, element_shape: int) -> int:
        sizes = self._stated_sizes(element_shape)
        sizes = sizes or [self.graph.constant(abs(size)) for size in self.layout.row]
        return self.graph.filled([length, *sizes], 0, self.layout.held_as)

    def _shaped(self, dense: int, element_shape: int) -> int:
        """Items that were never written are zeros of the shape that their reader states."""
        if is_static(self.layout.row) or not (sizes := self._stated_sizes(element_shape)):
            return dense
        return self._fit(dense, self.graph.vector(self.one, *sizes), least=1)

    @property
    def _is_merged(self) -> bool:
        return len(self.layout.row) < len(self.layout.item)

    def _row(self, item: int) -> int:
        graph = self.graph
        item = graph.cast(item, self.layout.held_as)
        if not self._is_merged and not is_static(self.layout.row):
            return graph.op("EXPAND_DIMS", [item, self.zero], self._dims(1))
        sizes = self._row_sizes(item, [run[0] for run in self.layout.axes])
        return graph.reshaped(item, [self.one, *sizes])

    def _rows(self, items: int) -> int:
        graph = self.graph
        items = graph.cast(items, self.layout.held_as)
        if not self._is_merged:
            return items
        sizes = self._row_sizes(items, [run[0] + 1 for run in self.layout.axes])
        return graph.reshaped(items, [graph.size(items), *sizes])

    def _items(self, dense: int) -> int:
        graph = self.graph
        if self._is_merged:
            dense = graph.reshaped(dense, [graph.size(dense), *self._item_sizes(dense, 1)])
        return graph.cast(dense, self.layout.dtype)

    def _get_item(self, dense: int, index: int) -> int:
        graph = self.graph
        item = graph.op("GATHER", [dense, index], self.layout.row)
        if self._is_merged:
            item = graph.reshaped(item, self._item_sizes(item, 0))
        return graph.cast(item, self.layout.dtype)

    def _set_item(self, dense: int, index: int, item: int, grows: bool, may_be_empty: bool) -> int:
        row = self._row(item)
        if grows:
            dense = self.grow(dense, self.graph.arithmetic("ADD", index, self.one))
        elif self._length(dense) == 1:
            return row
        elif may_be_empty and self._length(dense) == UNKNOWN:
            # LiteRT checks that the row fits even in a loop that takes no step.
            dense = self.grow(dense, self.one)
        return self.update(dense, row, index)

    def _fit(self, dense: int, shape: int, least: int = 0) -> int:
        """Gives the rows the sizes in `shape`, a vector that starts with 1."""
        graph, dims = self.graph, self.graph.known_dims(dense)
        rank = [len(dims)]
        if not self.layout.padded:
            # BROADCAST_TO is slow, and MUL makes infinities finite. For an item that is too
            # small this leaves no room, so the write fails.
            present = graph.op("MAXIMUM", [graph.shape(dense), [1]], rank)
            times = graph.op("DIV", [shape, present], rank)
            times = graph.op("MAXIMUM", [times, [1] + [least] * len(dims[1:])], rank)
            return graph.op("TILE", [dense, times], dims)
        lacking = graph.op(
            "MAXIMUM", [graph.op("SUB", [shape, graph.shape(dense)], rank), [0]], rank
        )
        after = np.array([[0, axis > 0] for axis in range(len(dims))], np.int32)
        column = graph.op("RESHAPE", [lacking, [len(dims), 1]], [len(dims), 1])
        return graph.op("PAD", [dense, graph.op("MUL", [column, after], after.shape)], dims)

    def _fit_to(self, dense: int, rows: int) -> int:
        graph = self.graph
        if is_static(self.layout.row) or self.layout.is_fitted:
            return dense
        if self._length(rows) == 1:
            return self._fit(dense, graph.shape(rows))
        sizes = self._row_sizes(rows, range(1, len(self.layout.row) + 1))
        return self._fit(dense, graph.vector(self.one, *sizes))

    def fit_for(self, dense: int, item: int) -> int:
        return self._fit_to(dense, self._row(item))

    def update(self, dense: int, rows: int, start: int) -> int:
        graph = self.graph
        corner = graph.vector(start, *[self.zero] * len(self.layout.row))
        inputs = [self._fit_to(dense, rows), rows, corner]
        return graph.op("DYNAMIC_UPDATE_SLICE", inputs, graph.known_dims(dense))

    def take(self, dense: int, start: int, count: int) -> int:
        graph, row = self.graph, self.layout.row
        corner = graph.vector(start, *[self.zero] * len(row))
        sizes = graph.vector(count, *map(graph.constant, row))
        return graph.op("SLICE", [dense, corner, sizes], self._dims(graph.static(count)))

    def grow(self, dense: int, length: int) -> int:
        """Adds rows of zeros until there are at least `length`."""
        graph, rank = self.graph, len(self.layout.row) + 1
        more = graph.arithmetic("SUB", length, graph.size(dense))
        more = graph.arithmetic("MAXIMUM", more, self.zero)
        after_first = np.zeros((rank, 2), np.int32)
        after_first[0, 1] = 1
        paddings = graph.op("MUL", [after_first, more], after_first.shape)
        return graph.op("PAD", [dense, paddings], self._dims(UNKNOWN))

    def _scatter(self, dense: int, items: int, indices: int) -> int:
        """Of items with the same index, the last stays."""
        graph, rows = self.graph, self._rows(items)
        highest = graph.op("REDUCE_MAX", [indices, [0]], (), keepDims=False)
        needed = graph.arithmetic(
            "ADD", graph.arithmetic("MAXIMUM", highest, np.int32(-1)), self.one
        )
        dense = self._fit_to(self.grow(dense, needed), rows)
        length, vector, matrix = graph.size(dense), [UNKNOWN], [UNKNOWN, UNKNOWN]
        end = graph.arithmetic("ADD", length, graph.size(rows))
        old = graph.op("RANGE", [self.zero, length, self.one], vector)
        new = graph.op("RANGE", [length, end, self.one], vector)
        column = graph.op("EXPAND_DIMS", [old, self.one], [UNKNOWN, 1])
        hits = graph.cast(graph.op("EQUAL", [column, indices], matrix), "int32")
        found = graph.op(
            "REDUCE_MAX", [graph.op("MUL", [hits, new], matrix), [1]], vector, keepDims=False
        )
        if self.layout.padded:
            rows = self._fit_to(rows, dense)
        both = graph.op("CONCATENATION", [dense, rows], self._dims(UNKNOWN))
        return graph.op(
            "GATHER", [both, graph.op("MAXIMUM", [found, old], vector)], self._dims(UNKNOWN)
        )

    def _concat(self, dense: int) -> list[int]:
        graph, count = self.graph, self.graph.size(dense)
        each, *rest = self._item_sizes(dense, 1)
        joined = graph.reshaped(dense, [graph.arithmetic("MUL", count, each), *rest])
        lengths = graph.op("FILL", [graph.vector(count), each], [graph.static(count)], "int32")
        return [graph.cast(joined, self.layout.dtype), graph.cast(lengths, "int64")]
