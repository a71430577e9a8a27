"""The LiteRT delegate that gives each unresolved node the kernel chosen for it."""

from __future__ import annotations

import os
import threading
import weakref
from collections.abc import Callable, Mapping
from typing import Any, NoReturn

from tfkit._arrays.dtypes import BY_ENUM
from tfkit._core.kernels.bridge import PythonKernel
from tfkit._core.kernels.host import Slot
from tfkit._errors import ModelError
from tfkit._ops import registry
from tfkit._ops.delegate import advice
from tfkit._ops.delegate.choice import Choice, CustomNode, choose
from tfkit._ops.op import Op
from tfkit._runtimes.litert.interpreter import Delegate
from tfkit._runtimes.stderr import import_tensorflow
from tfkit._spec.op_spec import OpSpec


def delegate(*, tensorflow_fallback: bool = True) -> Delegate:
    """A delegate that supplies the kernels that a stock LiteRT interpreter lacks.

    Each unresolved node gets your kernel, else a bundled one, else TensorFlow's own.

    Parameters
    ----------
    tensorflow_fallback : bool
        False forbids TensorFlow's kernels, so that TensorFlow is never imported.

    Examples
    --------
    >>> Interpreter(model_path="m.tflite", experimental_delegates=[tfkit.delegate()])
    """
    return ResolvingDelegate(tensorflow_fallback=tensorflow_fallback)


class _Interpreter:
    """What the nodes of one interpreter share. It lives as long as those that use it."""

    def __init__(self) -> None:
        self.unresolved: list[tuple[CustomNode, Choice]] = []
        self.container = f"tfkit{os.urandom(8).hex()}"
        self.on_release: dict[str, Callable[[], None]] = {}

    def __del__(self) -> None:
        for release in self.on_release.values():
            release()

    def refuse(self, ctx: Any) -> NoReturn:
        raise ModelError(advice.explain(self.unresolved))


class ResolvingDelegate(Delegate):
    def __init__(self, *, tensorflow_fallback: bool, own: Mapping[str, Op] | None = None) -> None:
        self._tensorflow_fallback, self._own = tensorflow_fallback, own
        self._building = threading.local()

    def _get_native_delegate_pointer(self) -> int:
        # Each interpreter asks once, just before it shows the delegate all of its subgraphs.
        self._building.interpreter = lambda: None
        return super()._get_native_delegate_pointer()

    def _interpreter(self) -> _Interpreter:
        current: _Interpreter | None = getattr(self._building, "interpreter", lambda: None)()
        if current is None:
            current = _Interpreter()
            self._building.interpreter = weakref.ref(current)
        return current

    def _resolve(self, name: str, options: bytes, inputs: list[int], outputs: list[int]) -> Slot:
        node = CustomNode(
            name, options, (*map(BY_ENUM.get, inputs),), (*map(BY_ENUM.get, outputs),)
        )
        try:
            return self._slot(node)
        except BaseException as error:  # LiteRT can be told of it only when it prepares the node
            failure = error

            def raise_failure(ctx: Any) -> NoReturn:
                raise failure

            return _failing_slot(raise_failure)

    def _slot(self, node: CustomNode) -> Slot:
        choice = choose(node, tensorflow_fallback=self._tensorflow_fallback, own=self._own)
        interpreter = self._interpreter()
        if choice.op is None:
            interpreter.unresolved.append((node, choice))
            return _failing_slot(interpreter.refuse)
        if choice.runner != "tensorflow":
            slot = choice.op._targets["any"].slot
            assert slot is not None
            return slot
        import_tensorflow()
        from tfkit._runtimes.tensorflow.eager_kernel import tensorflow_kernel

        spec = registry.tensorflow_spec(node.op_name) or choice.op.spec  # as installed
        return Slot(spec._serialize(), None, [tensorflow_kernel(spec, interpreter)])


def _failing_slot(start: Callable[[Any], NoReturn]) -> Slot:
    spec = OpSpec.parse(
        "Unresolved",
        attrs=["AnyInputs: list(type) >= 0", "AnyOutputs: list(type) >= 0"],
        inputs=["inputs: AnyInputs"],
        outputs=["outputs: AnyOutputs"],
    )
    return Slot(spec._serialize(), None, [PythonKernel(spec, start)])
