"""LiteRT's stock interpreter, with its traps taken out."""

from __future__ import annotations

import contextlib
import os
import threading
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from tfkit._arrays.casting import Array
from tfkit._core.kernels import failures
from tfkit._core.kernels.host import LiteBinder, Slot, take_lite_failure
from tfkit._errors import RefusedError
from tfkit._runtimes.stderr import without_chatter


class Delegate(LiteBinder):
    """Stands in for what `load_delegate` returns. An interpreter keeps it alive."""

    def _resolve(
        self, name: str, options: bytes, inputs: list[int], outputs: list[int]
    ) -> Slot | None:
        """The kernel for a custom node that has none. Its dtypes are DataType numbers."""
        raise NotImplementedError

    def _replace(
        self, name: str, options: bytes, inputs: list[int], outputs: list[int]
    ) -> Slot | None:
        """The kernel for a custom node that LiteRT has one for; None leaves it that one."""
        return None

    def _get_native_delegate_pointer(self) -> int:
        return self._address()


def make_interpreter(
    delegate: Delegate,
    *,
    default_delegate: bool = True,
    registerers: Sequence[Any] = (),
    **source: Any,
) -> Any:
    """An interpreter for `model_content=` or `model_path=`; the default delegate is XNNPACK."""
    from ai_edge_litert import interpreter as lite

    kinds = lite.OpResolverType
    kind = kinds.AUTO if default_delegate else kinds.BUILTIN_WITHOUT_DEFAULT_DELEGATES
    with kernel_errors():
        return lite.InterpreterWithCustomOps(
            list(registerers),
            experimental_delegates=[delegate],
            experimental_op_resolver_type=kind,
            **source,
        )


@contextlib.contextmanager
def kernel_errors() -> Iterator[None]:
    """Raises a kernel's own exception in place of the interpreter's accumulated text."""
    take_lite_failure()
    try:
        yield
    except (RuntimeError, ValueError):
        if (failure := take_lite_failure()) is None:
            raise
        error = failures.to_exception(failure.code, failure.message)
        raise error from error.__cause__


def lite_shape(shape: Sequence[int]) -> Array:
    """An input's shape, as the interpreter takes it."""
    if max(shape, default=0) > np.iinfo(np.int32).max:
        raise RefusedError(
            f"an input of shape {(*shape,)} is too large for LiteRT, whose axes are shorter than "
            "2**31; pass it in parts"
        )
    return np.array(shape, np.int32)


def feedable(array: Array) -> Array:
    """`set_tensor` copies the raw bytes of a rank-0 array, which for an object is its address."""
    if array.ndim == 0 and array.dtype == object:
        text = array.item()
        return np.ndarray((), f"S{len(text)}", text)
    return array


def read_output(interpreter: Any, index: int | None, subgraph: int = 0) -> Array:
    """A copy of a tensor as an array: a scalar too, and an empty one, which LiteRT won't read."""
    wrapper = interpreter._interpreter
    try:
        array = np.asarray(wrapper.GetTensor(index, subgraph))
    except ValueError:
        if 0 not in (shape := wrapper.TensorSize(index, subgraph)):
            raise
        array = np.empty(shape, wrapper.TensorType(index, subgraph))
    return array.astype(object) if array.dtype.kind == "S" else array


class FlatRunner:
    """Calls an interpreter's main subgraph on flat inputs, one thread at a time."""

    def __init__(self, make: Callable[[], Any]) -> None:
        self._make = make
        self._start()

    def _start(self) -> None:
        self._interpreter = interpreter = self._make()
        self._inputs = [detail["index"] for detail in interpreter.get_input_details()]
        self._outputs = [detail["index"] for detail in interpreter.get_output_details()]
        self._shapes: list[tuple[int, ...]] | None = None
        self._is_new, self._is_running = True, False
        self._process, self._lock = os.getpid(), threading.RLock()

    def __call__(self, arrays: Sequence[Array]) -> list[Array]:
        if self._process != os.getpid():  # a fork leaves behind any thread that was in here
            if self._is_running:
                self._start()
            self._process, self._lock = os.getpid(), threading.RLock()
        with self._lock, kernel_errors():
            if self._is_running:
                raise RefusedError(
                    "a kernel called the LiteRT node that is running it, which can't be entered "
                    "twice; make the inner call in another runtime"
                )
            try:
                self._is_running = True
                return self._run(arrays)
            finally:
                self._is_running = False

    def _run(self, arrays: Sequence[Array]) -> list[Array]:
        interpreter, shapes = self._interpreter, [array.shape for array in arrays]
        # A failure leaves the interpreter half prepared.
        prepared, self._shapes = self._shapes == shapes, None
        if not prepared:
            for index, shape in zip(self._inputs, shapes, strict=True):
                interpreter.resize_tensor_input(index, lite_shape(shape))
            with without_chatter() if self._is_new else contextlib.nullcontext():
                interpreter.allocate_tensors()
            self._is_new = False
        for index, array in zip(self._inputs, arrays, strict=True):
            interpreter.set_tensor(index, feedable(array))
        interpreter.invoke()
        self._shapes = shapes
        return [read_output(interpreter, index) for index in self._outputs]
