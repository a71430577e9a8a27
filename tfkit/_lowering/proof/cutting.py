"""Cuts out the nodes that nobody can run, so that the rest of a model can still be compared."""

from __future__ import annotations

from collections.abc import Collection

from tfkit._lowering.editable import OMITTED, EditableModel, make
from tfkit._lowering.graph import Graph


def without_ops(content: bytes, names: Collection[str]) -> bytes:
    """What such a node read becomes an output, and what it gave an input. A loop's nodes stay."""
    model = EditableModel(content)
    for graph in (Graph(model, index) for index in model.entries()):
        signatures = [s for s in model.root.signatureDefs if s.subgraphIndex == graph.index]
        for number, node in enumerate([n for n in graph.nodes if model.name(n) in names]):
            graph.nodes.remove(node)
            sides = ("inputs", "output", node.outputs), ("outputs", "input", node.inputs)
            for side, was, tensors in sides:
                for position, tensor in enumerate(tensors):
                    if tensor == OMITTED or graph.value(tensor) is not None:
                        continue
                    name = f"{was} {position} of {model.name(node)} {number}".encode()
                    if tensor not in getattr(graph, side):
                        getattr(graph, side).append(tensor)
                    for signature in signatures:
                        getattr(signature, side).append(
                            make("TensorMap", name=name, tensorIndex=tensor)
                        )
    return model.pack()
