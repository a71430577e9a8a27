"""Puts a small model in the place of one node."""

from __future__ import annotations

from collections.abc import Sequence

from tfkit._lowering.editable import OMITTED, EditableModel, Node, callees, set_callees
from tfkit._lowering.graph import UNKNOWN, Dims, Graph, set_dims
from tfkit._ops.decompositions import Declined


def splice(host: Graph, node: Node, part: EditableModel, fed: Sequence[int]) -> None:
    """`fed` are the host's tensors for the part's inputs. The part is used up."""
    main = Graph(part, 0)
    shapes = _output_shapes(host, node, main, len(fed))
    _move_shared_tables(part, host.model)

    places = dict(zip(main.inputs, fed, strict=True))
    computed = {tensor for each in main.nodes for tensor in each.outputs}
    copies = []
    for result, target, dims in zip(main.outputs, node.outputs, shapes, strict=True):
        if dims is not None:
            set_dims(host.tensors[target], dims)
        if result in computed and result not in places:
            places[result] = target
        else:  # an input, a constant, or a tensor that is returned twice
            copies.append((result, target))
    prefix = host.tensors[node.outputs[0]].name or b"lowered" if node.outputs else b"lowered"
    for index, tensor in enumerate(main.tensors):
        if index not in places:
            tensor.name = b"%s/lowered/%d" % (prefix, len(host.tensors))
            places[index] = host.adopt(tensor)
    places[OMITTED] = OMITTED
    with host.replacing(node):
        for each in main.nodes:
            for tensors in (each.inputs, each.outputs, each.intermediates or []):
                tensors[:] = [places[tensor] for tensor in tensors]
            host.append(each)
        for result, target in copies:
            host.node("RESHAPE", [places[result], host.shape(places[result])], [target])


def _output_shapes(host: Graph, node: Node, main: Graph, inputs: int) -> list[Dims | None]:
    """All that the node and the part know, between them, of each output's shape."""
    given, wanted = (
        ", ".join(map(graph.dtype, outputs))
        for graph, outputs in ((main, main.outputs), (host, node.outputs))
    )
    if given != wanted or len(main.inputs) != inputs:
        raise Declined(f"its decomposition gives ({given}), and the node ({wanted})")
    shapes: list[Dims | None] = []
    for result, target in zip(main.outputs, node.outputs, strict=True):
        new, old = main.dims(result), host.dims(target)
        if new is None or old is None or not (old or host.model.marks_rank):
            shapes.append(old if new is None else new)
            continue
        pairs = list(zip(new, old, strict=False))
        if len(new) != len(old) or any(a != b and UNKNOWN not in (a, b) for a, b in pairs):
            raise Declined(f"its decomposition gives the shape {new}, and the node {old}")
        shapes.append(tuple(max(pair) for pair in pairs))
    return shapes


def _move_shared_tables(part: EditableModel, model: EditableModel) -> None:
    """Moves the buffers, operator codes and called subgraphs, and renumbers their users."""
    model.require_runtime(part.runtime_version)
    first_buffer, first_subgraph = len(model.root.buffers), len(model.subgraphs) - 1
    model.root.buffers.extend(part.root.buffers)
    model.subgraphs.extend(part.subgraphs[1:])
    for subgraph in part.subgraphs:
        subgraph.debugMetadataIndex = -1
        for tensor in subgraph.tensors:
            tensor.buffer += first_buffer if tensor.buffer else 0
        for node in subgraph.operators:
            node.opcodeIndex, node.debugMetadataIndex = model.opcode_from(part, node), -1
            set_callees(node, [index + first_subgraph for index in callees(node)])
