"""Calls the subgraphs of a .tflite model in one interpreter, one thread at a time."""

from __future__ import annotations

import contextlib
import os
import threading
from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

import numpy as np

from tfkit._arrays.casting import Array
from tfkit._arrays.dtypes import DType
from tfkit._errors import ModelError
from tfkit._formats.signature_info import SignatureInfo
from tfkit._runtimes.litert.interpreter import (
    Delegate,
    feedable,
    kernel_errors,
    lite_shape,
    make_interpreter,
    read_output,
)
from tfkit._runtimes.stderr import without_chatter

Place: TypeAlias = tuple[int, int]  # a tensor's subgraph and index

# LiteRT's wrapper knows these dtypes only as bytes, one for each value.
_CARRIERS = {"int4": "i1", "int2": "i1", "uint4": "u1", "float8_e4m3fn": "u1", "float8_e5m2": "u1"}


class LiteFailure(ModelError, RuntimeError):
    """The interpreter's own error. It is a RuntimeError, as in LiteRT."""


def _text(error: Exception) -> str:
    text = str(error).replace("variable != nullptr was not true", "a variable has no value yet")
    return " ".join(text.replace("Node number", " Node number").split())


class SignatureRunner:
    def __init__(self, what: str, delegate: Delegate, **options: Any) -> None:
        try:
            with without_chatter():
                self._interpreter = make_interpreter(delegate, **options)
        except (RuntimeError, ValueError) as error:
            raise LiteFailure(f"LiteRT cannot load {what}: {_text(error)}") from error
        self._unlock()
        self._has_allocated = False
        self._prepared: dict[int, list[tuple[int | None, tuple[int, ...]]]] = {}
        self._has_run: set[int] = set()  # the subgraphs whose variable tensors hold state
        self._held: dict[int, dict[Place, Array]] = {}  # a copy of it, during a reallocation

    def _unlock(self) -> None:
        self._process, self._lock, self._is_running = os.getpid(), threading.RLock(), False

    def reset_variable_tensors(self) -> bool:
        """Those of the first subgraph. False if it is not ready for that."""
        with self._lock:
            if is_ready := 0 in self._prepared:
                self._interpreter.reset_all_variables()
            return is_ready

    def bind(
        self, what: str, signature: SignatureInfo, variable_tensors: Sequence[Place] = ()
    ) -> Callable[[Sequence[Array]], list[Array]]:
        # The public signature runner resizes on every call, and knows only listed signatures.
        wrapper, subgraph = self._interpreter._interpreter, signature.subgraph
        inputs = [port.index for port in signature.inputs]
        outputs = [port.index for port in signature.outputs]

        def prepare(shapes: list[tuple[int | None, tuple[int, ...]]]) -> None:
            if subgraph in self._has_run and subgraph not in self._held:
                self._held[subgraph] = self._read(variable_tensors)  # allocating clears them
            for index, shape in shapes:
                wrapper.ResizeInputTensor(index, lite_shape(shape), False, subgraph)
            with contextlib.nullcontext() if self._has_allocated else without_chatter():
                wrapper.AllocateTensors(subgraph)  # the first call logs a line about XNNPACK
            self._has_allocated = True
            for (owner, index), value in self._held.get(subgraph, {}).items():
                wrapper.SetTensor(index, value, owner)
            self._held.pop(subgraph, None)
            self._has_run.add(subgraph)

        def run(arrays: Sequence[Array]) -> list[Array]:
            shapes = [(index, array.shape) for index, array in zip(inputs, arrays, strict=True)]
            if self._prepared.pop(subgraph, None) != shapes:  # a failure leaves it half prepared
                prepare(shapes)
            for index, array in zip(inputs, arrays, strict=True):
                wrapper.SetTensor(index, feedable(array), subgraph)
            wrapper.Invoke(subgraph)
            self._prepared[subgraph] = shapes
            return [read_output(self._interpreter, index, subgraph) for index in outputs]

        def call(arrays: Sequence[Array]) -> list[Array]:
            if self._process != os.getpid():  # a fork leaves behind the thread that held the lock
                self._unlock()
            with self._lock, kernel_errors():
                if self._is_running:
                    raise ModelError(f"a kernel called {what} as it ran; load the model twice")
                try:
                    self._is_running = True
                    return run(arrays)
                except (RuntimeError, ValueError) as error:
                    raise LiteFailure(f"{what} failed: {_text(error)}") from None
                finally:
                    self._is_running = False

        is_narrow = any(p.spec.dtype in _CARRIERS for p in signature.inputs + signature.outputs)
        return _with_narrow_dtypes(call, signature) if is_narrow else call

    def _read(self, places: Sequence[Place]) -> dict[Place, Array]:
        values = {}
        for subgraph, index in places:
            with contextlib.suppress(ValueError):  # in a branch that has never been taken
                values[subgraph, index] = read_output(self._interpreter, index, subgraph)
        return values


def _with_narrow_dtypes(
    call: Callable[[Sequence[Array]], list[Array]], signature: SignatureInfo
) -> Callable[[Sequence[Array]], list[Array]]:
    """Inputs go in as LiteRT's wrapper takes them. It gives narrow integers back as bytes."""

    def carried(array: Array, dtype: DType) -> Array:
        if dtype not in _CARRIERS:
            return array
        return array.view(np.uint8) if dtype._kind == "f" else array.astype(_CARRIERS[dtype])

    def call_with_bytes(arrays: Sequence[Array]) -> list[Array]:
        fed = [carried(a, p.spec.dtype) for a, p in zip(arrays, signature.inputs, strict=True)]
        return [
            result.view(port.spec.dtype.numpy) if port.spec.dtype._kind == "f" else result
            for result, port in zip(call(fed), signature.outputs, strict=True)
        ]

    return call_with_bytes
