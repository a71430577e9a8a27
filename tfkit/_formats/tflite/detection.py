"""What a detector's outputs are. Its file names them by number, and states wrong shapes."""

from __future__ import annotations

from collections.abc import Iterable
from typing import TYPE_CHECKING

from tfkit._formats.signature_info import Sizes

if TYPE_CHECKING:
    from tfkit._formats.tflite.reader import Operator

DETECTOR = "TFLite_Detection_PostProcess"
_RESCALING = (6, 114)  # DEQUANTIZE and QUANTIZE


def detection_outputs(nodes: Iterable[Operator]) -> dict[tuple[int, int], tuple[str, Sizes]]:
    """The meaning and the true shape of each, by subgraph and tensor index."""
    found: dict[tuple[int, int], tuple[str, Sizes]] = {}
    for node in nodes:
        outputs: list[tuple[str, Sizes]] = []
        if node.custom_name == DETECTOR:
            rows = _rows(node.options)
            outputs = [
                ("boxes, as ymin, xmin, ymax, xmax", (1, rows, 4)),
                ("classes", (1, rows)),
                ("scores", (1, rows)),
                ("number of detections", (1,)),
            ]
        elif node.builtin_code in _RESCALING:
            reads = ((node.subgraph, index) for index in node.input_indices)
            outputs = [found[read] for read in reads if read in found]
        for index, output in zip(node.output_indices, outputs, strict=False):
            found[node.subgraph, index] = output
    return found


def _rows(options: bytes) -> int | None:
    from flatbuffers import flexbuffers

    try:
        attrs = flexbuffers.GetRoot(options).AsMap
        return int(attrs["max_detections"].AsInt * attrs["max_classes_per_detection"].AsInt)
    except Exception:  # flexbuffers checks nothing, so damage shows as any exception
        return None
