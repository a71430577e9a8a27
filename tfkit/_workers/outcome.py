"""What came of one call in a worker."""

from __future__ import annotations

import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Literal

CRASH, HANG = "crash", "hang"


@dataclass(frozen=True)
class Outcome:
    status: Literal["ok", "refused", "skipped", "failed"]
    message: str = ""
    outputs: Sequence[Any] = ()
    check: str = ""  # the one that failed
    kind: str = ""  # failures of one check and kind are taken for one fault
    seconds: float = 0.0  # of processor time
    value: Any = None  # what a method returned; after a crash, the exit code and the log

    @property
    def ok(self) -> bool:
        return self.status == "ok"

    @property
    def failed(self) -> bool:
        return self.status == "failed"

    @property
    def wording(self) -> str:
        """The message without its numbers."""
        return re.sub(r"\de[-+]|[-+\d., ]+|\b(nan|inf)\b", "", self.message)[:200]


def failure(check: str, message: str, kind: str = "") -> Outcome:
    return Outcome("failed", message, check=check, kind=kind)
