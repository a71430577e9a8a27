"""Spares the layers that `keep_float` names from quantization."""

from __future__ import annotations

import difflib
from collections.abc import Collection

from tfkit._errors import ArgumentError, ModelError
from tfkit._formats.tflite.reader import Operator, TfliteFile
from tfkit._introspection.layers import layer_names
from tfkit._lowering.editable import OMITTED, EditableModel, Node
from tfkit._lowering.graph import Graph


def _nodes_of(file: TfliteFile, layers: Collection[str]) -> list[Operator]:
    names = layer_names(file) if layers else {}
    for layer in layers:
        if not any(layer in own for own in names.values()):
            known = dict.fromkeys(own[0] for own in names.values() if own)
            near = difflib.get_close_matches(layer, known, n=8, cutoff=0)
            raise ArgumentError(
                f"keep_float names {layer!r}, and no node of the file belongs to such a layer; "
                f"the nearest names are {near}"
            )
    spared = (place for place, own in names.items() if not set(own).isdisjoint(layers))
    return [file.operators(subgraph)[index] for subgraph, index in spared]


def tensors_of_layers(file: TfliteFile, layers: Collection[str]) -> list[str]:
    """The names of the tensors that these layers write, which is how the quantizer knows nodes."""
    return [spec.name for node in _nodes_of(file, layers) for spec in node.outputs if spec]


def readers_of_layers(file: TfliteFile, layers: Collection[str]) -> list[str]:
    """The other layers that read these, and so make their outputs int8 after all."""
    spared, names = _nodes_of(file, layers), layer_names(file)
    written = {(node.subgraph, index) for node in spared for index in node.output_indices}
    nodes = (node for k in range(file.subgraph_count) for node in file.operators(k))
    readers = (
        node
        for node in nodes
        if node not in spared and any((node.subgraph, k) in written for k in node.input_indices)
    )
    return list(dict.fromkeys(own[0] for n in readers if (own := names.get((n.subgraph, n.index)))))


def with_float_weights(quantized: bytes, exact: bytes, layers: Collection[str]) -> bytes:
    """Gives these layers the weights that they have in the float file.

    Where only weights are quantized, the converter has no option to leave any out.
    """
    model, source = EditableModel(quantized), EditableModel(exact)
    graphs, exact_graphs = Graph.all_of(model), Graph.all_of(source)
    for operator in _nodes_of(TfliteFile(exact), layers):
        graph, exact_graph = graphs[operator.subgraph], exact_graphs[operator.subgraph]
        original = exact_graph.nodes[operator.index]
        values = (None if k == OMITTED else exact_graph.value(k) for k in original.inputs)
        weights = {k: v for k, v in enumerate(values) if v is not None and v.dtype == "float32"}
        if weights:
            node = _twin(exact_graph, original, graph)
            for position, value in weights.items():
                node.inputs[position] = graph.constant(value, "float32")
            if graph.is_quantized(node.outputs[0]):  # an embedding dequantizes what it gathers
                (reader,) = graph.readers(node.outputs[0])
                graph.nodes.remove(reader)
                node.outputs = reader.outputs
    for graph in graphs:
        graph.drop_dead_nodes()
    return model.pack()


def _twin(exact_graph: Graph, original: Node, graph: Graph) -> Node:
    """The same node in another conversion. Both have the same ops, apart from DEQUANTIZE."""
    name = exact_graph.model.name(original)
    ours, theirs = ([n for n in g.nodes if g.model.name(n) == name] for g in (exact_graph, graph))
    if len(ours) != len(theirs):
        raise ModelError(
            f"the converter arranges the {name} nodes differently when it quantizes their weights, "
            "so keep_float can't spare one; use quantize='int8'"
        )
    return theirs[ours.index(original)]
