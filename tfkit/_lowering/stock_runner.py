"""LiteRT's interpreter as anyone gets it, with no kernel or delegate of tfkit's."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from tfkit._arrays.casting import Array
from tfkit._runtimes.litert.interpreter import feedable, read_output


class StockRunner:
    def __init__(self, content: bytes, *, xnnpack: bool) -> None:
        from ai_edge_litert.interpreter import Interpreter, OpResolverType

        kind = OpResolverType.AUTO if xnnpack else OpResolverType.BUILTIN_WITHOUT_DEFAULT_DELEGATES
        self._interpreter = Interpreter(model_content=content, experimental_op_resolver_type=kind)

    def run(
        self, subgraph: int, inputs: Sequence[int], arrays: Sequence[Array], outputs: Sequence[int]
    ) -> list[Array]:
        """Makes the calls that LiteRT's signature runner makes; a file may list no signature."""
        wrapper = self._interpreter._interpreter
        for index, array in zip(inputs, arrays, strict=True):
            wrapper.ResizeInputTensor(index, np.array(array.shape, np.int32), False, subgraph)
        wrapper.AllocateTensors(subgraph)
        for index, array in zip(inputs, arrays, strict=True):
            wrapper.SetTensor(index, feedable(array), subgraph)
        wrapper.Invoke(subgraph)
        return [read_output(self._interpreter, index, subgraph) for index in outputs]
