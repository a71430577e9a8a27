"""What `tfkit.lower` returns."""

from __future__ import annotations

import dataclasses
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from tfkit._display import Card, Drawn, Fields, Part, Section, Table, Text
from tfkit._models.missing_ops import MissingOp


@dataclass(frozen=True, repr=False)
class LoweringReport(Drawn):
    """What was replaced in a model, and how the new file compares with the old.

    Attributes
    ----------
    path
        The file that was written.
    replaced
        The number of nodes that became builtins, by the op's name in the original.
    remaining
        The ops that are still not builtins, each with `name`, `nodes` and `remedy`. It is empty
        unless ``partial=True``.
    largest_error
        The largest difference from the original: absolute for values up to 1, relative above.
    size_before, size_after
        In bytes.
    seconds_before, seconds_after
        For one call on this machine; the original runs with tfkit's kernels. None if not measured.
    unchecked
        Invalid inputs that TensorFlow answers with an error, and the new file does not.
    notes
        Whatever else to know before shipping the file.
    """

    path: Path
    replaced: dict[str, int]
    remaining: list[MissingOp]
    largest_error: float
    size_before: int
    size_after: int
    seconds_before: float | None
    seconds_after: float | None
    unchecked: list[str]
    notes: list[str]
    _means: dict[str, str] = field(default_factory=dict)  # what took each op's place
    _calls: list[str] = field(default_factory=list)  # on which the files were compared

    def _describe(self) -> Card:
        facts = [("size", f"{self.size_before / 1000:,.1f} KB -> {self.size_after / 1000:,.1f} KB")]
        if self.seconds_before and self.seconds_after:
            times = f"{self.seconds_before * 1000:.3g} ms -> {self.seconds_after * 1000:.3g} ms"
            facts.append(("time", f"{times}, on {self._calls[0]}"))
        if self._calls:
            count = f"{len(self._calls)} call{'s' * (len(self._calls) > 1)}"
            facts.append(
                ("largest error", f"{self.largest_error:.2g}, in {count} with XNNPACK on and off")
            )
        rows = [[name, str(nodes), self._means[name]] for name, nodes in self.replaced.items()]
        parts: list[Part] = [
            Table(["replaced", "nodes", "by"], rows)
            if rows
            else Text("No op was replaced.", "muted"),
            Fields(facts),
        ]
        if self.remaining:
            left = [[op.name, str(op.nodes), op.remedy] for op in self.remaining]
            parts.append(Table(["remaining", "nodes", "next step"], left))
        if self.unchecked:
            parts.append(Section("errors that are no longer raised", [*map(Text, self.unchecked)]))
        parts += [Text(note, "warn") for note in self.notes]
        verdict = Text("builtins alone", "good")
        if self.remaining:
            verdict = Text("partly lowered" if self.replaced else "not lowered", "warn")
        return Card(str(self.path), parts, verdict)

    def _data(self) -> dict[str, Any]:
        """As `tfkit lower --json` prints it."""
        names = [each.name for each in dataclasses.fields(self) if not each.name.startswith("_")]
        left = [{"name": op.name, "nodes": op.nodes, "remedy": op.remedy} for op in self.remaining]
        return {name: getattr(self, name) for name in names} | {
            "path": str(self.path),
            "remaining": left,
        }


def combined(
    path: Path, reports: Sequence[LoweringReport], before: int, after: int
) -> LoweringReport:
    """One report for the models of a bundle, whose own sizes are `before` and `after`."""
    return LoweringReport(
        path,
        dict(sum((Counter(each.replaced) for each in reports), Counter[str]())),
        [op for each in reports for op in each.remaining],
        max((each.largest_error for each in reports), default=0.0),
        before,
        after,
        None,
        None,
        list(dict.fromkeys(line for each in reports for line in each.unchecked)),
        list(dict.fromkeys(line for each in reports for line in each.notes)),
        {name: means for each in reports for name, means in each._means.items()},
        [call for each in reports for call in each._calls],
    )
