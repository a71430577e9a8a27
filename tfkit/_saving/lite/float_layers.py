"""Finds the nodes that `keep_float` spares from quantization."""

from __future__ import annotations

import difflib
import re
from collections.abc import Collection

from tfkit._errors import ArgumentError
from tfkit._formats.tflite.reader import TfliteFile


def tensors_of_layers(file: TfliteFile, layers: Collection[str]) -> list[str]:
    """The names of the tensors that these layers write, which is how the quantizer knows nodes."""
    written: dict[str, list[str]] = {}
    for index in range(file.subgraph_count if layers else 0):
        for tensor in (spec.name for n in file.operators(index) for spec in n.outputs if spec):
            for scope in re.split("[/;]", tensor):
                written.setdefault(scope, []).append(tensor)
    for layer in layers:
        if layer not in written:
            near = difflib.get_close_matches(layer, written, n=8, cutoff=0)
            raise ArgumentError(
                f"keep_float names {layer!r}, and no node of the file belongs to such a layer; "
                f"the nearest names are {near}"
            )
    return [tensor for layer in layers for tensor in written[layer]]
