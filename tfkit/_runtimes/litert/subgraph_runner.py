"""Calls the subgraphs of a .tflite model in one interpreter, one thread at a time."""

from __future__ import annotations

import contextlib
import threading
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from tfkit._arrays.casting import Array
from tfkit._errors import ModelError
from tfkit._formats.signature_info import SignatureInfo
from tfkit._runtimes.litert.interpreter import (
    Delegate,
    feedable,
    kernel_errors,
    make_interpreter,
    read_output,
)
from tfkit._runtimes.stderr import without_chatter


class LiteFailure(ModelError, RuntimeError):
    """The interpreter's own error. It is a RuntimeError, as in LiteRT."""


def _text(error: Exception) -> str:
    return " ".join(str(error).replace("Node number", " Node number").split())


class SignatureRunner:
    def __init__(self, what: str, delegate: Delegate, **options: Any) -> None:
        try:
            with without_chatter():
                self._interpreter = make_interpreter(delegate, **options)
        except (RuntimeError, ValueError) as error:
            raise LiteFailure(f"LiteRT cannot load {what}: {_text(error)}") from error
        self._lock = threading.RLock()
        self._has_allocated = False
        self._prepared: dict[int, list[tuple[int | None, tuple[int, ...]]]] = {}

    def bind(self, what: str, signature: SignatureInfo) -> Callable[[Sequence[Array]], list[Array]]:
        # The public signature runner resizes on every call, and knows only listed signatures.
        wrapper, subgraph = self._interpreter._interpreter, signature.subgraph
        inputs = [port.index for port in signature.inputs]
        outputs = [port.index for port in signature.outputs]

        def run(arrays: Sequence[Array]) -> list[Array]:
            shapes = [(index, array.shape) for index, array in zip(inputs, arrays, strict=True)]
            if self._prepared.pop(subgraph, None) != shapes:  # a failure leaves it half prepared
                for index, shape in shapes:
                    wrapper.ResizeInputTensor(index, np.array(shape, np.int32), False, subgraph)
                with contextlib.nullcontext() if self._has_allocated else without_chatter():
                    wrapper.AllocateTensors(subgraph)  # the first announces XNNPACK
                self._has_allocated = True
            for index, array in zip(inputs, arrays, strict=True):
                wrapper.SetTensor(index, feedable(array), subgraph)
            wrapper.Invoke(subgraph)
            self._prepared[subgraph] = shapes
            return [read_output(self._interpreter, index, subgraph) for index in outputs]

        def call(arrays: Sequence[Array]) -> list[Array]:
            with self._lock, kernel_errors():
                try:
                    return run(arrays)
                except (RuntimeError, ValueError) as error:
                    raise LiteFailure(f"{what} failed: {_text(error)}") from None

        return call
