"""Finds the nodes that `keep_float` spares from quantization."""

from __future__ import annotations

import difflib
from collections.abc import Collection

from tfkit._errors import ArgumentError
from tfkit._formats.tflite.reader import TfliteFile
from tfkit._introspection.layers import layer_names


def tensors_of_layers(file: TfliteFile, layers: Collection[str]) -> list[str]:
    """The names of the tensors that these layers write, which is how the quantizer knows nodes."""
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
    nodes = (file.operators(subgraph)[index] for subgraph, index in spared)
    return [spec.name for node in nodes for spec in node.outputs if spec]
