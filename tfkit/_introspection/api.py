"""Opens a signature's graph, in the runtime that its model runs in."""

from __future__ import annotations

from typing import Any

from tfkit._formats.signature_info import SignatureInfo
from tfkit._introspection.model_graph import ModelGraph


def open_graph(backend: Any, info: SignatureInfo) -> ModelGraph:
    if backend.format == "tflite":
        from tfkit._introspection.lite_graph import LiteGraph

        return LiteGraph(backend, info)
    from tfkit._introspection.tensorflow_graph import TensorFlowGraph

    return TensorFlowGraph(backend, info)
