"""Works around places where the converter and the runtimes disagree."""

from __future__ import annotations

from ai_edge_litert.schema_py_generated import BuiltinOperator

from tfkit._lowering.editable import EditableModel, callees
from tfkit._lowering.graph import Graph, is_static
from tfkit._lowering.ledger import Ledger
from tfkit._lowering.sizes.builtins import SIZING_INPUTS

BITCASTS = ("FlexBitcast", "Bitcast")
_COPIED = ("float32", "int32", "int64", "bool", "uint8", "complex64")  # by any runtime's CAST


def demote_unrunnable(model: EditableModel) -> bool:
    """The converter writes an RFFT2D of any length, but the builtin takes only powers of two.

    Any other becomes a node of TensorFlow's op. Returns whether there was one.
    """
    found = False
    for graph in Graph.all_of(model):
        for node in graph.nodes:
            is_fft = model.name(node) == "RFFT2D" and len(node.inputs) == 2
            lengths = graph.value(node.inputs[1]) if is_fft else None
            if lengths is not None and lengths.dtype == "int32" and (lengths & lengths - 1).any():
                node.opcodeIndex = model.opcode(BuiltinOperator.CUSTOM, 1, b"RFFT2D")
                node.builtinOptions, node.builtinOptionsType, found = None, 0, True
    return found


def promote_bitcasts(model: EditableModel, ledger: Ledger) -> None:
    """The converter leaves a Bitcast to complex64 as a custom node, yet the builtin runs it."""
    for graph in Graph.all_of(model):
        for node in [node for node in graph.nodes if model.name(node) in BITCASTS]:
            ledger.replace(model.name(node), "the BITCAST builtin", None)
            with graph.replacing(node):
                graph.node("BITCAST", node.inputs, node.outputs)


def copy_outputs(model: EditableModel) -> None:
    """Adds a plain copy after each node that sizes an output of the model at run time.

    Otherwise CompiledModel and LiteRT.js misread a RESHAPE's, and Python can't read an empty one.
    """
    for graph in (Graph(model, index) for index in model.entries()):
        for output in sorted(set(graph.outputs)):
            maker = graph.producer(output)
            if maker is None or graph.dtype(output) not in _COPIED or graph.is_quantized(output):
                continue
            sizing = SIZING_INPUTS.get(model.name(maker), ())
            is_computed = any(
                graph.value(t) is None for k, t in enumerate(maker.inputs) if k in sizing
            )
            if is_computed or (callees(maker) and not is_static(graph.dims(output))):
                source = graph.tensor_like(graph.tensors[output])
                maker.outputs[maker.outputs.index(output)] = source
                with graph.before(next(iter(graph.readers(output)), None)):
                    graph.node("CAST", [source], [output])
