"""Finds the tensors that hold one list, and works out the dense tensor that can stand for it."""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

from tfkit._arrays.dtypes import DType
from tfkit._errors import FormatError
from tfkit._lowering.editable import OMITTED, EditableModel, Node
from tfkit._lowering.graph import UNKNOWN, Dims, Graph, is_static
from tfkit._ops.decompositions import Declined
from tfkit._ops.delegate.choice import CustomNode

# What each op's inputs and outputs are. A list is L; an item i; items along a first axis s; an
# item's shape e; an int32 scalar n; a vector of indices or lengths v.
_PORTS = {
    "EmptyTensorList": "en>L",
    "TensorListReserve": "en>L",
    "TensorListFromTensor": "se>L",
    "TensorListScatter": "sve>L",
    "TensorListScatterV2": "sven>L",
    "TensorListScatterIntoExistingList": "Lsv>L",
    "TensorListSetItem": "Lni>L",
    "TensorListPushBack": "Li>L",
    "TensorListPopBack": "Le>Li",
    "TensorListResize": "Ln>L",
    "TensorListGetItem": "Lne>i",
    "TensorListGather": "Lve>s",
    "TensorListStack": "Le>s",
    "TensorListConcat": "L>cv",  # c: the items, joined along their first axis
    "TensorListConcatV2": "Lev>cv",
    "TensorListLength": "L>n",
}
LIST_OPS = frozenset(_PORTS)

# DYNAMIC_UPDATE_SLICE, PAD and MUL have only these three dtypes in common.
_HELD_AS = {
    **dict.fromkeys(["float32", "float16"], "float32"),
    **dict.fromkeys(["int32", "int16", "int8", "uint16", "uint8", "bool"], "int32"),
    "int64": "int64",
}
_HIGHEST_RANK = 5  # of SLICE and PAD


def list_op(model: EditableModel, node: Node) -> str | None:
    """The node's op without "Flex" and "TensorList", such as "SetItem", if it is a list op."""
    name = model.name(node).removeprefix("Flex")
    return name.replace("TensorList", "") if name in _PORTS else None


def roles(model: EditableModel, node: Node) -> tuple[str, str]:
    inputs, _, outputs = _PORTS[model.name(node).removeprefix("Flex")].partition(">")
    return inputs, outputs


def may_grow(model: EditableModel, node: Node) -> bool:
    """Whether a SetItem lengthens its list to reach the index. LiteRT's own always does."""
    if not (name := model.name(node)).startswith("Flex"):
        return True
    options = b"" if node.customOptions is None else bytes(node.customOptions)
    attrs = CustomNode(name, options, (), ()).stored_attrs()
    return bool(attrs.get("resize_if_index_out_of_bounds"))


@dataclass
class Family:
    """The variant tensors through which one list passes, and the nodes that work on it."""

    tensors: list[tuple[Graph, int]] = field(default_factory=list)
    nodes: list[tuple[Graph, Node]] = field(default_factory=list)

    def ops(self) -> set[str | None]:
        return {list_op(graph.model, node) for graph, node in self.nodes}


@dataclass(frozen=True)
class Layout:
    """A list as a tensor with a row for each item.

    An unknown size of the items is 1 until an item is written. If the items may differ in size,
    the list is `padded` to the largest.
    """

    dtype: DType
    length: int
    item: Dims
    padded: bool = False
    is_fitted: bool = False  # here, the rows are known to have the items' sizes already

    @property
    def held_as(self) -> str:
        return _HELD_AS[self.dtype]

    @property
    def axes(self) -> list[list[int]]:
        """For each axis of a row, the item's axes that it holds. Builtins take only low ranks."""
        every = range(len(self.item))
        if len(self.item) < 4 or self.padded:
            return [[axis] for axis in every]
        runs = itertools.groupby(every, lambda k: k if self.item[k] == UNKNOWN else None)
        return [list(run) for _, run in runs]

    @property
    def row(self) -> Dims:
        return tuple(math.prod(self.item[axis] for axis in run) for run in self.axes)


def families(model: EditableModel) -> list[Family]:
    graphs = Graph.all_of(model)
    found: dict[tuple[int, int], Family] = {}

    def join(tensors: Sequence[tuple[Graph, int]]) -> Family | None:
        first = None
        for graph, tensor in tensors:
            if tensor == OMITTED or graph.dtype(tensor) != "variant":
                continue
            family = found.setdefault(
                (graph.index, tensor), Family([(graphs[graph.index], tensor)])
            )
            first = first or family
            if family is not first:
                first.tensors += family.tensors
                first.nodes += family.nodes
                found.update({(g.index, t): first for g, t in family.tensors})
        return first

    for graph in graphs:
        for node in graph.nodes:
            if model.name(node) in ("WHILE", "IF"):
                for ports in passages(graph, node):
                    for column in zip(*(tensors for _, tensors in ports), strict=True):
                        tensors = [(g, t) for (g, _), t in zip(ports, column, strict=True)]
                        if len({g.dtype(t) == "variant" for g, t in tensors}) > 1:
                            raise FormatError("the model is damaged: a list turns into a tensor")
                        join(tensors)
            elif family := join([(graph, tensor) for tensor in node.inputs + node.outputs]):
                family.nodes.append((graph, node))
            elif list_op(model, node):
                raise FormatError(f"the model is damaged: a {model.name(node)} has no list")
    return [each for each in {id(f): f for f in found.values()}.values() if any(each.ops())]


def passages(graph: Graph, node: Node) -> list[list[tuple[Graph, list[int]]]]:
    """The groups of a WHILE's or an IF's ports that hand values on, position by position."""
    first, second = graph.called_by(node)
    entered = [(first, first.inputs), (second, second.inputs)]
    if graph.model.name(node) == "WHILE":
        return [[(graph, node.inputs), *entered, (second, second.outputs), (graph, node.outputs)]]
    left = [(first, first.outputs), (second, second.outputs), (graph, node.outputs)]
    return [[(graph, node.inputs[1:]), *entered], left]


def layout_of(family: Family) -> Layout:
    """Raises Declined where no dense tensor can stand for the list."""
    _check_nodes(family)
    evidence = list(_evidence(family))
    kinds = {dtype for _, dtype, _ in evidence if dtype}
    if len(kinds) > 1 or not kinds <= _HELD_AS.keys():
        raise Declined(f"no builtin can update a list of {' and '.join(sorted(kinds))} items")
    shapes = [(role, dims) for role, _, dims in evidence if dims is not None]
    if not family.nodes[0][0].model.marks_rank and any(dims for _, dims in shapes):
        shapes = [(role, dims) for role, dims in shapes if dims]
    if len({len(dims) for _, dims in shapes}) != 1:
        raise Declined("the list's items have no single known rank; give it an element_shape")
    is_stacked = "Stack" in family.ops()
    item = tuple(
        _item_size([(role, dims[axis]) for role, dims in shapes], is_stacked)
        for axis in range(len(shapes[0][1]))
    )
    dtype = kinds.pop() if kinds else family.nodes[0][0].dtype(family.nodes[0][1].inputs[0])
    layout = Layout(dtype, _length(family), item, padded=not is_stacked and not is_static(item))
    if dtype not in _HELD_AS or len(layout.item if layout.padded else layout.row) >= _HIGHEST_RANK:
        raise Declined("the list's items have too many unknown sizes; fix them with shapes=")
    return layout


def _check_nodes(family: Family) -> None:
    model = family.nodes[0][0].model
    entries = model.entries()
    for graph, tensor in family.tensors:
        if graph.index in entries and tensor in graph.inputs + graph.outputs:
            raise Declined("the list is an input or an output of the model; stack it first")
    for graph, node in family.nodes:
        if not list_op(model, node):
            raise Declined(f"the list also passes through {model.name(node)}")
        for wanted, tensors in zip(roles(model, node), (node.inputs, node.outputs), strict=True):
            if OMITTED in tensors or len(tensors) != len(wanted):
                raise Declined(f"a {model.name(node)} node has the wrong number of tensors")
            for role, tensor in zip(wanted, tensors, strict=True):
                if (graph.dtype(tensor) == "variant") != (role == "L"):
                    raise Declined("the list's items are lists themselves")
                if role == "n" and (graph.dtype(tensor) != "int32" or graph.dims(tensor)):
                    raise Declined(f"a {model.name(node)} node's index is not an int32 scalar")


def _evidence(family: Family) -> Iterator[tuple[str, DType | None, Dims | None]]:
    """What the nodes show of the items: "declared", "written" or "read", a dtype and a shape."""
    for graph, node in family.nodes:
        inputs, outputs = roles(graph.model, node)
        sides = ("written", inputs, node.inputs), ("read", outputs, node.outputs)
        for side, letters, tensors in sides:
            for role, tensor in zip(letters, tensors, strict=True):
                dims = graph.dims(tensor)
                if role == "i":
                    yield side, graph.dtype(tensor), dims
                elif role in "sc":
                    yield side, graph.dtype(tensor), dims[1:] if dims and role == "s" else None
                elif role == "e" and dims is not None and len(dims) == 1 and 0 <= dims[0] < 256:
                    value = graph.value(tensor)
                    sizes = [UNKNOWN] * dims[0] if value is None else value.tolist()
                    yield "read" if "L" in inputs else "declared", None, tuple(sizes)


def _item_size(seen: Sequence[tuple[str, int]], is_stacked: bool) -> int:
    """A list that is stacked has items of one shape, so any node that knows a size settles it."""
    declared = {size for role, size in seen if role == "declared" and size != UNKNOWN}
    written = {size for role, size in seen if role == "written"}
    known = {size for _, size in seen if size != UNKNOWN}
    sizes = known if is_stacked or not written else declared or written
    if len(sizes) > 1 and is_stacked:
        raise Declined("the list is stacked, but its items differ in shape")
    return sizes.pop() if len(sizes) == 1 else UNKNOWN


def _length(family: Family) -> int:
    lengths = set()
    for graph, node in family.nodes:
        op = list_op(graph.model, node)
        if op == "Reserve":
            lengths.add(graph.static(node.inputs[1]))
        elif op == "FromTensor":
            lengths.add((graph.dims(node.inputs[0]) or (UNKNOWN,))[0])
        elif "L" in roles(graph.model, node)[1] and (
            op != "SetItem" or may_grow(graph.model, node)
        ):
            lengths.add(UNKNOWN)
    return lengths.pop() if len(lengths) == 1 and min(lengths) > 0 else UNKNOWN
