"""Runs a .tflite file."""

from __future__ import annotations

import sys
import threading
from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from tfkit._errors import ModelError
from tfkit._formats.carried_ops import TFLITE_METADATA
from tfkit._formats.signature_info import Port, SignatureInfo
from tfkit._formats.tflite.reader import TfliteFile
from tfkit._models import missing_ops
from tfkit._models.backends.base import Backend, FlatCall
from tfkit._models.carried.trust import Carried
from tfkit._models.missing_ops import MissingOp

if TYPE_CHECKING:
    from tfkit._runtimes.litert.subgraph_runner import SignatureRunner

STOCK_CUSTOM_OPS = frozenset(
    {"TFLite_Detection_PostProcess", "AudioSpectrogram", "Mfcc", "NumericVerify"}
)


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
    ) -> None:
        super().__init__(path, trust_code=trust_code)
        self.file, self.signatures = file, file.signatures
        self.carried = Carried(path, file.metadata.get(TFLITE_METADATA), trust_code=trust_code)
        self.tensorflow_fallback = tensorflow_fallback
        self._default_delegate = default_delegate
        self._lock = threading.RLock()
        self._runner: SignatureRunner | None = None
        self._left_out: set[str] = set()  # the ops that had no kernel when the runner was made

    def without_default_delegate(self) -> LiteBackend:
        return LiteBackend(
            self.path,
            self.file,
            trust_code=self.trust_code,
            tensorflow_fallback=self.tensorflow_fallback,
            default_delegate=False,
        )

    def missing_ops(self) -> list[MissingOp]:
        nodes = [n for n in self.file.custom_operators if n.name not in STOCK_CUSTOM_OPS]
        counts = Counter(node.name for node in nodes)
        found = [op for name, count in counts.items() if (op := self.carried.missing(name, count))]
        if others := [node for node in nodes if not self.carried.find(node.name)]:
            from tfkit._models.backends.tflite_nodes import (
                resolve,  # which imports NumPy and the op machinery
            )

            found += resolve(others, tensorflow_fallback=self.tensorflow_fallback)
        return sorted(found, key=lambda op: op.name)

    def _start(self, ops: Sequence[MissingOp]) -> SignatureRunner:
        """The one place where the file's bytes go to LiteRT."""
        from tfkit._ops.delegate.api import ResolvingDelegate
        from tfkit._runtimes.litert.subgraph_runner import SignatureRunner

        registerers = ()
        if any(op.runs_with == "tensorflow_text" for op in ops):
            registerers = sys.modules["tensorflow_text"].tflite_registrar.SELECT_TFTEXT_OPS
        return SignatureRunner(
            str(self.path),
            ResolvingDelegate(tensorflow_fallback=self.tensorflow_fallback, own=self.carried.ops()),
            default_delegate=self._default_delegate,
            registerers=registerers,
            model_content=bytes(self.file.content),
        )

    def bind(self, signature: SignatureInfo, fed: Sequence[Port]) -> FlatCall:
        self.carried.check_readable()
        with self._lock:
            ops = self.missing_ops()
            lacking = [op for op in ops if op.runs_with is None]
            used = set()
            if lacking or self._left_out:
                used = {node.custom_name for node in self.file.operators_from(signature.subgraph)}
            if any(op.name in used for op in lacking):
                raise missing_ops.refusal(str(self.path), lacking)
            if self._runner is None or not self._left_out.isdisjoint(used):
                self._runner, self._left_out = self._start(ops), {op.name for op in lacking}
            return self._runner.bind(self.title(signature), signature)

    def bind_tensors(self, signature: SignatureInfo) -> FlatCall:
        raise ModelError(f"{self.path} runs in LiteRT on NumPy arrays, not inside tf.function")
