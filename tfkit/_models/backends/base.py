"""What a Model and its Signatures need from a file format and its runtime."""

from __future__ import annotations

import abc
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any, TypeAlias

from tfkit._formats.signature_info import Port, SignatureInfo
from tfkit._models.carried.trust import Carried
from tfkit._models.missing_ops import MissingOp

FlatCall: TypeAlias = Callable[[Sequence[Any]], list[Any]]


class Backend(abc.ABC):
    """Nothing is imported or run until `bind`. Every method is safe to call from any thread."""

    format: str
    tags: tuple[str, ...] = ()
    signatures: Mapping[str, SignatureInfo]
    carried: Carried

    def __init__(self, path: Path, *, trust_code: bool) -> None:
        self.path = path
        self.trust_code = trust_code

    @abc.abstractmethod
    def missing_ops(self) -> list[MissingOp]:
        """The ops that the stock runtime cannot run, by name."""

    @abc.abstractmethod
    def bind(self, signature: SignatureInfo, fed: Sequence[Port]) -> FlatCall:
        """A call from arrays of the right dtypes for `fed` to arrays for all the outputs."""

    @abc.abstractmethod
    def bind_tensors(self, signature: SignatureInfo) -> FlatCall:
        """A call from TensorFlow's tensors to its tensors, or a ModelError."""

    def title(self, signature: SignatureInfo) -> str:
        return f"signature {signature.key!r} of {self.path}"
