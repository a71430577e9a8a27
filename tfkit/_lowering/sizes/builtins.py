"""Asks LiteRT itself for the shapes of a builtin's outputs, by running the node alone."""

from __future__ import annotations

import copy
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from tfkit._arrays.casting import Array
from tfkit._lowering.editable import OMITTED, EditableModel, Node
from tfkit._lowering.graph import Dims, Graph, set_dims
from tfkit._lowering.stock_runner import StockRunner

_REDUCTIONS = "SUM MEAN REDUCE_MAX REDUCE_MIN REDUCE_PROD REDUCE_ANY REDUCE_ALL ARG_MAX ARG_MIN"
_SEGMENTS = " ".join(f"UNSORTED_SEGMENT_{each}" for each in ("SUM", "PROD", "MAX", "MIN"))
_BY_POSITIONS = {
    (0,): "FILL SPLIT TRANSPOSE_CONV CONV_3D_TRANSPOSE WHERE UNIQUE SKIP_GRAM RANDOM_UNIFORM "
    "RANDOM_STANDARD_NORMAL",
    (1,): "RESHAPE PAD PADV2 MIRROR_PAD TILE BROADCAST_TO EXPAND_DIMS TRANSPOSE RESIZE_BILINEAR "
    "RESIZE_NEAREST_NEIGHBOR TOPK_V2 ONE_HOT SPARSE_TO_DENSE SEGMENT_SUM RFFT2D MULTINOMIAL "
    f"DILATE {_REDUCTIONS}",
    (2,): "SCATTER_ND NON_MAX_SUPPRESSION_V4 NON_MAX_SUPPRESSION_V5 EMBEDDING_LOOKUP_SPARSE "
    + _SEGMENTS,
    (1, 2): "SLICE SPLIT_V SPACE_TO_BATCH_ND BATCH_TO_SPACE_ND",
    (0, 1, 2): "RANGE",
    (1, 2, 3): "STRIDED_SLICE",
    (2, 3, 4): "REDUCE_WINDOW",
}
# The inputs whose values, and not just whose shapes, decide the shapes of an op's outputs.
SIZING_INPUTS = {op: positions for positions, ops in _BY_POSITIONS.items() for op in ops.split()}


@dataclass(frozen=True)
class Known:
    """What holds for a tensor on every run."""

    dims: Dims | None
    value: Array | None = None


def run_alone(graph: Graph, node: Node, given: Sequence[Known]) -> list[Array]:
    """The node's outputs. Inputs have static shapes, and a filler where no value is known."""
    model = EditableModel()
    alone = Graph(model, model.add_subgraph(b"alone"))

    def moved(index: int, known: Known | None = None) -> int:
        if index == OMITTED:
            return OMITTED
        tensor = copy.copy(graph.tensors[index])
        data, tensor.buffer = graph.model.root.buffers[tensor.buffer].data, 0
        if known and known.dims is not None and (data is None or not len(data)):
            set_dims(tensor, known.dims)
            data = None if known.value is None else known.value.tobytes()
        if data is not None and len(data):
            tensor.buffer = model.add_buffer(data)
        place = alone.adopt(tensor)
        if known and not tensor.buffer and not tensor.isVariable:
            alone.inputs.append(place)
        return place

    lone = copy.copy(node)
    lone.opcodeIndex, lone.debugMetadataIndex = model.opcode_from(graph.model, node), -1
    lone.inputs = [moved(index, known) for index, known in zip(node.inputs, given, strict=True)]
    lone.outputs = [moved(index) for index in node.outputs]
    lone.intermediates = [moved(index) for index in node.intermediates or ()] or None
    alone.append(lone)
    alone.outputs += lone.outputs
    runner = StockRunner(model.pack(), xnnpack=False)
    filler = 1 if "DIV" in model.name(lone) or "MOD" in model.name(lone) else 0
    arrays = [
        np.full(
            alone.known_dims(t), b"" if alone.dtype(t) == "string" else filler, alone.dtype(t).numpy
        )
        for t in alone.inputs
    ]
    return runner.run(0, alone.inputs, arrays, alone.outputs)
