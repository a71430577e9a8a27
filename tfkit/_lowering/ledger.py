"""What a rewriting did, and what it could not do."""

from __future__ import annotations

from collections import Counter
from dataclasses import dataclass, field


@dataclass
class Ledger:
    """Each mapping is by the op's name in the file."""

    replaced: Counter[str] = field(default_factory=Counter)
    means: dict[str, str] = field(default_factory=dict)  # what took the op's place
    unchecked: dict[str, str] = field(default_factory=dict)  # errors that are no longer raised
    refusals: dict[str, str] = field(default_factory=dict)  # why, and the next step
    open_sizes: list[str] = field(default_factory=list)  # what shapes= could not fix
    notes: list[str] = field(default_factory=list)

    def replace(self, name: str, means: str, unchecked: str | None) -> None:
        self.replaced[name] += 1
        self.means[name] = means
        if unchecked:
            self.unchecked[name] = unchecked

    def refuse(self, name: str, reason: str) -> None:
        self.refusals.setdefault(name, reason)

    def note(self, text: str) -> None:
        if text not in self.notes:
            self.notes.append(text)
