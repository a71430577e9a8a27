"""Writes the sizes that are known into the file, and replaces what computes them by constants."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

from tfkit._lowering.editable import OMITTED, EditableModel, Node
from tfkit._lowering.graph import Graph, is_static, set_dims
from tfkit._lowering.lists.linear import Linear, linear_forms
from tfkit._lowering.sizes.builtins import Known
from tfkit._lowering.sizes.growth import reserve_final_lengths
from tfkit._lowering.sizes.inference import CustomShapes, SizeInference, can_hold

# For each subgraph that a signature runs, the shapes of its input tensors.
InputShapes = Mapping[int, Mapping[int, Sequence[int]]]


def set_input_shapes(model: EditableModel, shapes: InputShapes) -> None:
    for subgraph, inputs in shapes.items():
        for tensor, dims in inputs.items():
            set_dims(model.subgraphs[subgraph].tensors[tensor], tuple(dims))


def fix_sizes(model: EditableModel, custom_shapes: CustomShapes) -> list[str]:
    """Fixes what follows from the inputs' shapes. Returns where sizes that don't come from."""
    inference = SizeInference(custom_shapes)
    for graph in Graph.all_of(model):
        _update_in_place(graph)
    for graph in (Graph(model, index) for index in model.entries()):
        inference.visit(graph, [Known(graph.dims(tensor)) for tensor in graph.inputs])
    for index, facts in inference.found.items():
        _write(Graph(model, index), facts)
    if reserve_final_lengths(model):
        return fix_sizes(model, custom_shapes)
    sources = [
        _describe(graph, node, inference.failures.get(id(node)))
        for graph in Graph.all_of(model)
        for node in graph.nodes
        if _is_fixed(graph, node.inputs) and not _is_fixed(graph, node.outputs)
    ]
    return list(dict.fromkeys(sources))


def _is_fixed(graph: Graph, tensors: Sequence[int]) -> bool:
    return all(
        t == OMITTED or graph.dtype(t)._kind == "h" or is_static(graph.dims(t)) for t in tensors
    )


def _describe(graph: Graph, node: Node, failure: str | None) -> str:
    name = graph.model.name(node)
    tensor = next(t for t in node.outputs if not _is_fixed(graph, [t]))
    where = f"{name} ({(graph.tensors[tensor].name or b'').decode(errors='replace')[:80]})"
    if failure:
        return f"{where} fails at these sizes: {failure}"
    if name == "WHILE":
        return f"{where} changes a tensor's size from step to step"
    return f"{where} gives a size that depends on the inputs' values"


def _write(graph: Graph, facts: Mapping[int, Known]) -> None:
    constants = {}
    for tensor, known in facts.items():
        if known.dims is not None:
            set_dims(graph.tensors[tensor], known.dims)
        if known.value is not None and can_hold(graph, tensor, known.value):
            constants[tensor] = graph.constant(known.value, graph.dtype(tensor))
    for node in graph.nodes:
        node.inputs[:] = [constants.get(tensor, tensor) for tensor in node.inputs]
    graph.drop_dead_nodes()


def _update_in_place(graph: Graph) -> None:
    """The converter writes an item as concat(list[:i], item, list[i + 1:]), whose sizes vary."""
    linear = linear_forms(graph)

    def made_by(name: str, tensor: int, count: int) -> list[int]:
        maker = graph.producer(tensor)
        is_it = maker is not None and graph.model.name(maker) == name and len(maker.inputs) == count
        return maker.inputs if maker and is_it else []

    def holds(tensor: int, number: int) -> bool:
        return (value := graph.value(tensor)) is not None and bool((value == number).all())

    def first_of(vector: int, rest: int) -> Linear | None:
        """The first element of a vector whose others are `rest`."""
        parts = made_by("CONCATENATION", vector, 2) or [vector]
        scalar = made_by("RESHAPE", parts[0], 2) or made_by("EXPAND_DIMS", parts[0], 2)
        return linear(scalar[0]) if scalar and all(holds(p, rest) for p in parts[1:]) else None

    for node in list(graph.nodes):
        if graph.model.name(node) != "CONCATENATION" or len(node.inputs) != 3:
            continue
        head, tail = (made_by("SLICE", tensor, 3) for tensor in node.inputs[::2])
        row = node.inputs[1]
        if not (head and tail and head[0] == tail[0] and holds(head[1], 0) and holds(tail[2], -1)):
            continue
        end, start = first_of(head[2], -1), first_of(tail[1], 0)
        is_next = end is not None and start is not None and start == end + Linear(constant=1)
        is_row = getattr(node.builtinOptions, "axis", 0) == 0 and (graph.dims(row) or (0,))[0] == 1
        if is_next and is_row and graph.dtype(row) in ("float32", "int32", "int64", "bool"):
            with graph.replacing(node):
                corner = graph.op("MAXIMUM", [head[2], [0]], graph.known_dims(head[2]))
                graph.node("DYNAMIC_UPDATE_SLICE", [head[0], row, corner], node.outputs)
