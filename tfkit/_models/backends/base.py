"""What a Model and its Signatures need from a file format and its runtime."""

from __future__ import annotations

import abc
import copy
import sys
import threading
from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any, Literal, Self, TypeAlias

from tfkit._errors import ModelError
from tfkit._formats.signature_info import Port, SignatureInfo, State
from tfkit._models.carried.trust import Carried
from tfkit._models.missing_ops import MissingOp
from tfkit._user_code import notice

FlatCall: TypeAlias = Callable[[Sequence[Any]], list[Any]]
StateChoice: TypeAlias = Literal["keep", "reset"] | None


class Backend(abc.ABC):
    """Nothing is imported or run until `bind`. Every method is safe to call from any thread."""

    format: str  # the form in which it runs: "SavedModel" or "tflite"
    origin: str | None = None  # what the file is, if not that: "keras" or "GraphDef"
    tags: tuple[str, ...] = ()
    tensorflow_fallback = True
    signatures: Mapping[str, SignatureInfo]
    carried: Carried

    def __init__(self, path: Path, *, trust_code: bool, state: StateChoice = None) -> None:
        self.path = path
        self.stored_at = path  # the real file or folder, which for a member is its bundle
        self.trust_code = trust_code
        self._choice = state
        self._lock = threading.RLock()  # for loading, and for calls that share changing state
        self._is_used = False  # whether a call has changed the state
        self._restarts = 0
        self._unload()

    @abc.abstractmethod
    def missing_ops(self) -> list[MissingOp]:
        """The ops that the stock runtime cannot run, by name."""

    @abc.abstractmethod
    def state_of(self, signature: SignatureInfo) -> list[State]:
        """What a call of the signature changes."""

    @abc.abstractmethod
    def _bind(self, signature: SignatureInfo, fed: Sequence[Port]) -> FlatCall: ...

    @abc.abstractmethod
    def _bind_tensors(self, signature: SignatureInfo) -> FlatCall: ...

    def _unload(self) -> None:  # noqa: B027 (a bundle has no runtime of its own)
        """Let go of the runtime, so that the next `_bind` starts it anew."""

    def _reset_in_place(self) -> bool:
        """Put the state back as it was at first, if that can be done without a new runtime."""
        return False

    def owner(self, signature: SignatureInfo) -> Backend:
        """The one that runs the signature: this, or a member of a bundle."""
        return self

    @property
    def options(self) -> dict[str, Any]:
        """The arguments with which `tfkit.load` opens `path` the same way again."""
        return {
            "tags": self.tags,
            "trust_code": self.trust_code,
            "tensorflow_fallback": self.tensorflow_fallback,
            "state": self._choice,
        }

    @property
    def state(self) -> list[State]:
        """What any of the signatures changes."""
        found = (state for each in self.signatures.values() for state in self.state_of(each))
        return list({(state.name, state.place): state for state in found}.values())

    def absent_weights(self, signature: SignatureInfo) -> str | None:
        return None

    def title(self, signature: SignatureInfo) -> str:
        return f"signature {signature.key!r} of {self.path}"

    def with_state(self, state: StateChoice) -> Self:
        """The same model, with a runtime of its own."""
        twin = copy.copy(self)
        Backend.__init__(twin, self.path, trust_code=self.trust_code, state=state)
        twin.stored_at = self.stored_at
        return twin

    def bind(self, signature: SignatureInfo, fed: Sequence[Port]) -> FlatCall:
        """A call from arrays of the right dtypes for `fed` to arrays for all the outputs."""
        return self._with_state_rule(signature, lambda: self._bind(signature, fed))

    def bind_tensors(self, signature: SignatureInfo) -> FlatCall:
        """A call from TensorFlow's tensors to its tensors, or a ModelError."""
        if self._choice == "reset" and self.state:
            raise ModelError(f"a tf.function can't reset {self.path}; load it with state='keep'")
        return self._with_state_rule(signature, lambda: self._bind_tensors(signature))

    def reset(self) -> None:
        with self._lock:
            self._choice, self._is_used = self._choice or "keep", False
            if self.state and not self._reset_in_place():
                self._unload()
                self._restarts += 1

    def _with_state_rule(self, signature: SignatureInfo, bind: Callable[[], FlatCall]) -> FlatCall:
        with self._lock:
            call, bound_at = bind(), self._restarts
        if not (state := self.state):
            return call
        changes_state = bool(self.state_of(signature))

        def call_by_the_rule(values: Sequence[Any]) -> list[Any]:
            nonlocal call, bound_at
            with self._lock:
                if self._is_used and self._choice == "reset":
                    self.reset()
                elif self._is_used and self._choice is None:
                    self._choice = "keep"
                    notice(
                        f"{self.path} has state ({listed(state)}), so this call starts from what "
                        "the last one left. Load it with state='reset' if the calls are "
                        "independent, or with state='keep' if they are one stream"
                    )
                if bound_at != self._restarts:
                    call, bound_at = bind(), self._restarts
                self._is_used |= changes_state
                return call(values)

        return call_by_the_rule

    def _stateful_kernels(self, names: Iterable[str]) -> list[State]:
        """The ops among these whose authors have declared them stateful."""
        ops = ((name, self.carried.find(name), users_op(name)) for name in sorted(set(names)))
        return [
            State(name, "kernel")
            for name, record, op in ops
            if (record.stateful if record else op and op._is_new and op.spec.is_stateful)
        ]


def listed(state: Sequence[State]) -> str:
    more = f" and {len(state) - 3} more" if len(state) > 3 else ""
    return ", ".join(f"{each.kind} {each.name!r}" for each in state[:3]) + more


def users_op(name: str) -> Any:
    registry = sys.modules.get("tfkit._ops.registry")  # without it, no op has been defined
    return registry and registry.user_op(name)
