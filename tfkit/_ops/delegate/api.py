"""The LiteRT delegate that gives each unresolved node the kernel chosen for it."""

from __future__ import annotations

import functools
import os
import threading
import weakref
from collections.abc import Callable, Mapping
from typing import Any, NoReturn, TypeAlias

from tfkit._arrays.dtypes import BY_ENUM
from tfkit._core.kernels.bridge import PythonKernel
from tfkit._core.kernels.host import Slot
from tfkit._errors import ModelError
from tfkit._ops import registry
from tfkit._ops.delegate import advice
from tfkit._ops.delegate.choice import Choice, CustomNode, choose, must_give_way
from tfkit._ops.op import Op
from tfkit._runtimes.litert.interpreter import Delegate
from tfkit._runtimes.stderr import import_tensorflow
from tfkit._spec.op_spec import OpSpec
from tfkit._spec.shape_rule import ShapeRule

_Definition: TypeAlias = tuple[bytes, ShapeRule | None, list[Any]]  # what a Slot stores


def delegate(*, tensorflow_fallback: bool = True) -> Delegate:
    """A delegate that supplies the kernels that a stock LiteRT interpreter lacks.

    Each custom node gets your kernel, else LiteRT's own, else a bundled one, else TensorFlow's.

    Parameters
    ----------
    tensorflow_fallback : bool
        False forbids TensorFlow's kernels, so that TensorFlow is never imported.

    Examples
    --------
    >>> from ai_edge_litert.interpreter import Interpreter
    >>> spec = tf.TensorSpec([None], tf.string, name="s")
    >>> lower = tf.function(lambda s: {"y": tf.strings.lower(s)}, input_signature=[spec])
    >>> path = tfkit.save(lower, "lower.tflite")
    >>> lite = Interpreter(str(path), experimental_delegates=[tfkit.delegate()])
    >>> lite.get_signature_runner()(s=np.array([b"Gate"]))["y"].tolist()
    [b'gate']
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


class _Building(threading.local):
    """The interpreter whose nodes this thread is binding."""

    def __init__(self) -> None:
        self.begin(sees_all_nodes=False)  # the converter's calibrator binds them as it runs

    def begin(self, *, sees_all_nodes: bool) -> None:
        self.sees_all_nodes = sees_all_nodes
        self.handle_choices: dict[CustomNode, Choice] = {}
        self.bundled_slots: dict[CustomNode, Slot] = {}
        self._interpreter: Callable[[], _Interpreter | None] = lambda: None

    def interpreter(self) -> _Interpreter:
        current = self._interpreter() or _Interpreter()
        self._interpreter = weakref.ref(current)
        return current


class ResolvingDelegate(Delegate):
    def __init__(self, *, tensorflow_fallback: bool, own: Mapping[str, Op] | None = None) -> None:
        self._choose = functools.partial(choose, tensorflow_fallback=tensorflow_fallback, own=own)
        self._own = own or {}
        self._building = _Building()

    def _get_native_delegate_pointer(self) -> int:
        # Each interpreter asks once, just before it shows the delegate all of its subgraphs.
        self._building.begin(sees_all_nodes=True)
        return super()._get_native_delegate_pointer()

    def _resolve(self, name: str, options: bytes, inputs: list[int], outputs: list[int]) -> Slot:
        try:
            node = _node(name, options, inputs, outputs)
            return self._handle_slot(node) if node.handles else self._slot(node, self._choose(node))
        except BaseException as error:  # LiteRT can be told of it only when it prepares the node
            return Slot(*_raising(error))

    def _replace(
        self, name: str, options: bytes, inputs: list[int], outputs: list[int]
    ) -> Slot | None:
        try:
            node = _node(name, options, inputs, outputs)
            if not (name in self._own or registry.user_op(name)):
                return None
            choice = self._choose(node)
            return self._slot(node, choice) if choice.runner == "user" else None
        except BaseException as error:
            return Slot(*_raising(error))

    def _slot(self, node: CustomNode, choice: Choice) -> Slot:
        if choice.op is None or choice.runner == "tensorflow":
            return Slot(*self._definition(node, choice))
        slot = choice.op._targets["any"].slot  # so that the node follows a new definition
        assert slot is not None
        return slot

    def _handle_slot(self, node: CustomNode) -> Slot:
        """A later node may take a list or a table from the bundled kernels; see `must_give_way`."""
        choices, slots = self._building.handle_choices, self._building.bundled_slots
        choice = choices[node] = self._choose(node, native_handles=self._building.sees_all_nodes)
        if choice.runner == "bundled":
            slot = slots.setdefault(node, Slot(*self._definition(node, choice)))
        else:
            slot = self._slot(node, choice)
        for other in must_give_way(choices):
            choices[other] = self._choose(other, native_handles=False)
            slots.pop(other).store(*self._definition(other, choices[other]))
        return slot

    def _definition(self, node: CustomNode, choice: Choice) -> _Definition:
        op, interpreter = choice.op, self._building.interpreter()
        if op is None:
            interpreter.unresolved.append((node, choice))
            return _unresolved(interpreter.refuse)
        if choice.runner != "tensorflow":
            spec = op._kernel_spec
            return spec._serialize(), op._rule, [op._body("native").host_kernel(spec)]
        import_tensorflow()
        from tfkit._runtimes.tensorflow.eager_kernel import tensorflow_kernel

        spec = registry.tensorflow_spec(node.op_name) or op.spec  # as installed
        return spec._serialize(), None, [tensorflow_kernel(spec, interpreter)]


def _node(name: str, options: bytes, inputs: list[int], outputs: list[int]) -> CustomNode:
    return CustomNode(name, options, (*map(BY_ENUM.get, inputs),), (*map(BY_ENUM.get, outputs),))


def _raising(error: BaseException) -> _Definition:
    def start(ctx: Any) -> NoReturn:
        raise error

    return _unresolved(start)


def _unresolved(start: Callable[[Any], NoReturn]) -> _Definition:
    """The host knows this op's name, and lets XNNPACK claim such a node if it can."""
    spec = OpSpec.parse(
        "Unresolved",
        attrs=["AnyInputs: list(type) >= 0", "AnyOutputs: list(type) >= 0"],
        inputs=["inputs: AnyInputs"],
        outputs=["outputs: AnyOutputs"],
    )
    return spec._serialize(), None, [PythonKernel(spec, start)]
