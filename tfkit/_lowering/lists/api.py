"""Replaces every list op of a model."""

from __future__ import annotations

from dataclasses import replace

from tfkit._arrays import dtypes
from tfkit._lowering.editable import EditableModel, Node
from tfkit._lowering.graph import UNKNOWN, Graph, is_static, set_dims
from tfkit._lowering.ledger import Ledger
from tfkit._lowering.lists import windows
from tfkit._lowering.lists.dense import DenseLists
from tfkit._lowering.lists.families import (
    Family,
    Layout,
    families,
    layout_of,
    list_op,
    may_grow,
    roles,
)
from tfkit._lowering.lists.ragged import add_shape_list
from tfkit._ops.decompositions import Declined

_QUADRATIC = (
    "A loop copies a whole list on each step, so long sequences will be slow. It doesn't when the "
    "index moves by one on each step, and the list is not written inside a tf.cond."
)


def lower_lists(model: EditableModel, ledger: Ledger) -> None:
    layouts: dict[tuple[int, int], Layout] = {}
    nodes: list[tuple[Graph, Node, Layout]] = []
    for family in families(model):
        names = [model.name(node) for _, node in family.nodes if list_op(model, node)]
        try:
            layout = layout_of(family)
        except Declined as declined:
            for name in names:
                ledger.refuse(name, str(declined))
            continue
        _give_ranks(family, layout)
        shapes = [add_shape_list(family, layout)] if layout.padded else []
        for each, its_layout in ((family, layout), *shapes):
            _retype(each, its_layout)
            layouts |= {(graph.index, tensor): its_layout for graph, tensor in each.tensors}
            nodes += [(graph, node, its_layout) for graph, node in each.nodes]
        for name in names:
            ledger.replace(name, "a dense tensor", _unchecked(name, layout))

    repeated = _repeated_subgraphs(model)
    in_windows: set[int] = set()
    fitted: dict[int, Layout] = {}
    for graph in Graph.all_of(model):
        for loop in [node for node in graph.nodes if model.name(node) == "WHILE"]:
            found = (layouts.get((graph.index, tensor)) for tensor in loop.inputs)
            carried = {position: layout for position, layout in enumerate(found) if layout}
            for position, layout in carried.items():
                if write := _fit_before_loop(graph, loop, position, layout):
                    carried[position] = fitted[id(write)] = replace(layout, is_fitted=True)
            in_windows.update(map(id, windows.add_windows(graph, loop, carried)))
    for graph, node, layout in nodes:
        is_written = list_op(model, node) in ("SetItem", "PushBack", "PopBack")
        is_repeated = graph.index in repeated and node.inputs[0] in graph.inputs
        if windows.is_long(layout) and is_written and is_repeated and id(node) not in in_windows:
            ledger.note(_QUADRATIC)
        lists = DenseLists(graph, fitted.get(id(node), layout))
        lists.replace(node, may_be_empty=id(node) not in in_windows)


def _fit_before_loop(host: Graph, loop: Node, position: int, layout: Layout) -> Node | None:
    """Sizes the rows ahead, if the loop collects one of its own variables, as an RNN does.

    LiteRT then prepares the body once, and not on every step. Returns the node that writes.
    """
    body = host.called_by(loop)[1]
    write, *others = body.readers(body.inputs[position]) or [None]
    if write is None or others or layout.padded or is_static(layout.item):
        return None
    if list_op(host.model, write) != "SetItem" or may_grow(host.model, write):
        return None
    item = write.inputs[2]
    if write.outputs != [body.outputs[position]] or item not in body.outputs:
        return None
    variable = body.outputs.index(item)
    if host.dims(loop.inputs[variable]) != layout.item:
        return None
    with host.before(loop):
        lists = DenseLists(host, layout)
        loop.inputs[position] = lists.fit_for(loop.inputs[position], loop.inputs[variable])
    with body.before(write):  # this fails if the variable changes its size
        shape = body.shape(body.inputs[variable])
        write.inputs[2] = body.op("RESHAPE", [item, shape], layout.item)
    return write


def _retype(family: Family, layout: Layout) -> None:
    for graph, index in family.tensors:
        tensor = graph.tensors[index]
        tensor.type = dtypes.BY_NAME[layout.held_as]._lite_schema
        tensor.variantTensors, tensor.buffer = None, 0
        set_dims(tensor, (layout.length, *layout.row))


def _give_ranks(family: Family, layout: Layout) -> None:
    for graph, node in family.nodes:
        for role, index in zip(
            "".join(roles(graph.model, node)), node.inputs + node.outputs, strict=True
        ):
            dims = {"i": layout.item, "s": (UNKNOWN, *layout.item), "n": ()}.get(role)
            if dims is not None and not graph.dims(index):  # the file didn't know its rank
                set_dims(graph.tensors[index], dims)


def _repeated_subgraphs(model: EditableModel) -> set[int]:
    """The bodies of loops, and the branches inside those."""
    graphs = Graph.all_of(model)
    inside = [
        graph.called_by(node)[1]
        for graph in graphs
        for node in graph.nodes
        if model.name(node) == "WHILE"
    ]
    for graph in inside:
        inside += [
            g for node in graph.nodes if model.name(node) == "IF" for g in graph.called_by(node)
        ]
    return {graph.index for graph in inside}


def _unchecked(name: str, layout: Layout) -> str | None:
    """What TensorFlow's kernel refuses, and the builtins don't."""
    is_open = UNKNOWN in layout.item and not layout.padded
    if name.endswith("SetItem"):
        return "an index out of range writes to another item"
    if name.endswith("Stack") and is_open:
        return (
            "an item may be repeated to match a larger one, and a list that was never written "
            "has size 1 for each unknown size"
        )
    if name.endswith("PushBack"):
        return "a list may grow past its max_num_elements"
    return None
