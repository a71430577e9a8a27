"""The models of a .task bundle, as one."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

from tfkit._formats.signature_info import Port, SignatureInfo, State
from tfkit._models.backends.base import Backend, FlatCall, StateChoice
from tfkit._models.backends.tflite import LiteBackend
from tfkit._models.carried.trust import Carried
from tfkit._models.missing_ops import MissingOp

if TYPE_CHECKING:
    from tfkit._formats.bundle import Bundle


class BundleBackend(Backend):
    """Each member runs on its own, and has the path "bundle.task/member.tflite"."""

    format = "task"

    def __init__(
        self,
        path: Path,
        bundle: Bundle,
        *,
        trust_code: bool,
        tensorflow_fallback: bool,
        state: StateChoice = None,
    ) -> None:
        super().__init__(path, trust_code=trust_code, state=state)
        self.content, self.other_files = bundle.content, bundle.other_files
        self.tensorflow_fallback = tensorflow_fallback
        self.carried = Carried(path, None, trust_code=trust_code)
        self.members: dict[str, LiteBackend] = {}
        self.signatures: dict[str, SignatureInfo] = {}
        for name, file in bundle.models.items():
            member = self.members[name] = LiteBackend(
                Path(f"{path}/{name}"),
                file,
                trust_code=trust_code,
                tensorflow_fallback=tensorflow_fallback,
                state=state,
            )
            member.stored_at = path
            stem = name.replace(".task/", "/").removesuffix(".tflite")
            for key, info in file.signatures.items():
                key = stem if len(file.signatures) == 1 else f"{stem}/{key}"
                self.signatures[f"{name}/{info.key}" if key in self.signatures else key] = info

    def owner(self, signature: SignatureInfo) -> Backend:
        members = self.members.values()
        return next(each for each in members if each.signatures.get(signature.key) is signature)

    def missing_ops(self) -> list[MissingOp]:
        ops = [op for member in self.members.values() for op in member.missing_ops()]
        counts: Counter[str] = Counter()
        for op in ops:
            counts[op.name] += op.nodes
        worst = {op.name: op for op in sorted(ops, key=lambda op: op.runs_with is None)}
        return [replace(worst[name], nodes=counts[name]) for name in sorted(worst)]

    def state_of(self, signature: SignatureInfo) -> list[State]:
        return self.owner(signature).state_of(signature)

    def reset(self) -> None:
        for member in self.members.values():
            member.reset()

    def _bind(self, signature: SignatureInfo, fed: Sequence[Port]) -> FlatCall:
        return self.owner(signature).bind(signature, fed)

    def _bind_tensors(self, signature: SignatureInfo) -> FlatCall:
        return self.owner(signature).bind_tensors(signature)
