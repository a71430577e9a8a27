"""Runs a .tflite file."""

from __future__ import annotations

import sys
from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from tfkit._errors import ModelError
from tfkit._formats.carried_ops import TFLITE_METADATA
from tfkit._formats.signature_info import Port, SignatureInfo, State
from tfkit._formats.tflite.reader import TfliteFile
from tfkit._formats.tflite.variables import changed_state, unassigned_variables
from tfkit._models import missing_ops
from tfkit._models.backends.base import Backend, FlatCall, StateChoice
from tfkit._models.carried.trust import Carried
from tfkit._models.missing_ops import MissingOp
from tfkit._models.shipping import with_lowering

if TYPE_CHECKING:
    from tfkit._runtimes.litert.subgraph_runner import SignatureRunner


class LiteBackend(Backend):
    format = "tflite"

    def __init__(
        self,
        path: Path,
        file: TfliteFile,
        *,
        trust_code: bool,
        tensorflow_fallback: bool,
        default_delegate: bool = True,
        state: StateChoice = None,
    ) -> None:
        super().__init__(path, trust_code=trust_code, state=state)
        self.file, self.signatures = file, file.signatures
        self.carried = Carried(path, file.metadata.get(TFLITE_METADATA), trust_code=trust_code)
        self.tensorflow_fallback = tensorflow_fallback
        self._default_delegate = default_delegate
        self._changed = {key: changed_state(file, s.subgraph) for key, s in file.signatures.items()}

    def _unload(self) -> None:
        self._runner: SignatureRunner | None = None
        self._left_out: set[str] = set()  # the ops that had no kernel when the runner was made

    def without_default_delegate(self) -> LiteBackend:
        twin = self.with_state(self._choice)
        twin._default_delegate = False
        return twin

    def missing_ops(self) -> list[MissingOp]:
        nodes = self.file.custom_operators
        counts = Counter(node.name for node in nodes)
        found = [op for name, count in counts.items() if (op := self.carried.missing(name, count))]
        if others := [node for node in nodes if not self.carried.find(node.name)]:
            from tfkit._models.backends.tflite_nodes import (
                resolve,  # which imports NumPy and the op machinery
            )

            found += resolve(others, tensorflow_fallback=self.tensorflow_fallback)
        return [
            with_lowering(op, [node for node in nodes if node.name == op.name], self.carried)
            for op in sorted(found, key=lambda op: op.name)
        ]

    def state_of(self, signature: SignatureInfo) -> list[State]:
        kernels = self._stateful_kernels(node.name for node in self.file.custom_operators)
        return self._changed[signature.key] + kernels

    def _reset_in_place(self) -> bool:
        # LiteRT resets only variable tensors, and only those of the first subgraph.
        can = all(state.place and state.place[0] == 0 for state in self.state)
        return can and self._runner is not None and self._runner.reset_variable_tensors()

    def absent_weights(self, signature: SignatureInfo) -> str | None:
        """What to tell the user, if it reads variables that the file never assigns."""
        if not (names := unassigned_variables(self.file, signature.subgraph)):
            return None
        return (
            f"the weights are not in the file: it reads {len(names)} variable"
            f"{'s' * (len(names) > 1)} that nothing assigns, such as {names[0]!r}. This happens "
            "when a Keras 3 model is converted from a concrete function. Export it again from the "
            "original model, with tfkit.save(model, 'model.tflite'), or with model.export(folder) "
            "and tf.lite.TFLiteConverter.from_saved_model(folder)"
        )

    def _start(self, ops: Sequence[MissingOp], kind: Any = None, **options: Any) -> SignatureRunner:
        """The one place where the file's bytes go to LiteRT."""
        from tfkit._ops.delegate.api import ResolvingDelegate
        from tfkit._runtimes.litert.subgraph_runner import SignatureRunner

        registerers = ()
        if any(op.runs_with == "tensorflow_text" for op in ops):
            registerers = sys.modules["tensorflow_text"].tflite_registrar.SELECT_TFTEXT_OPS
        kind, own = kind or ResolvingDelegate, self.carried.ops(kernels_only=True)
        return SignatureRunner(
            str(self.path),
            kind(tensorflow_fallback=self.tensorflow_fallback, own=own),
            default_delegate=self._default_delegate,
            registerers=registerers,
            **(options or {"model_content": bytes(self.file.content)}),
        )

    def _admit(self, signature: SignatureInfo) -> list[MissingOp]:
        """Refuse a signature that can't run. Returns the model's missing ops."""
        self.carried.check_readable()
        if problem := self.absent_weights(signature):  # XNNPACK would run it on garbage
            raise ModelError(f"{self.path} can't be run: {problem}")
        ops = self.missing_ops()
        lacking = [op for op in ops if op.runs_with is None]
        if self._uses(signature, {op.name for op in lacking}):
            raise missing_ops.refusal(str(self.path), lacking)
        return ops

    def _uses(self, signature: SignatureInfo, ops: set[str]) -> bool:
        nodes = self.file.operators_from(signature.subgraph) if ops else ()
        return any(node.custom_name in ops for node in nodes)

    def runner_for_copy(
        self, signature: SignatureInfo, content: bytes, delegate: Any = None, **options: Any
    ) -> SignatureRunner:
        """A new interpreter for an edited copy of the file. It refuses what a call would refuse."""
        return self._start(self._admit(signature), delegate, model_content=content, **options)

    def _bind(self, signature: SignatureInfo, fed: Sequence[Port]) -> FlatCall:
        with self._lock:
            ops = self._admit(signature)
            if self._runner is None or self._uses(signature, self._left_out):
                self._runner = self._start(ops)
                self._left_out = {op.name for op in ops if op.runs_with is None}
            places = [state.place for state in self.state_of(signature) if state.place]
            return self._runner.bind(self.title(signature), signature, places)

    def _bind_tensors(self, signature: SignatureInfo) -> FlatCall:
        raise ModelError(f"{self.path} runs in LiteRT on NumPy arrays, not inside tf.function")
