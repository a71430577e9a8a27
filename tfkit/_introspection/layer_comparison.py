"""What `compare(layers=True)` adds to a report."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

from tfkit._arrays.casting import Array
from tfkit._display import Card, Code, Drawn, Entry, Fields, Part, Section, Table, Text
from tfkit._introspection.profile import bar
from tfkit._introspection.trace import short

_ROUNDING = 1e-5  # an own error below this is nobody's fault
_DECADES = 4  # the bars of errors span this many powers of ten
_SHOWN_LAYERS = 200


@dataclass(frozen=True, repr=False, eq=False)
class LayerComparison(Drawn):
    """One layer of two models. Errors are relative to the first model's values: 0.01 is 1%.

    Attributes
    ----------
    name : str
        The Keras layer's name; for a node outside any layer, the node's.
    ops : tuple of str
    error : float
        How far its output is from the first model's, with all that earlier layers have added.
    own_error : float
        What it adds itself, when it is given the first model's inputs to it.
    is_bad : bool
        Whether that is more than the model's precision explains.
    reason : str
        Why it is bad, where that can be told. Saturation is named for any layer.
    """

    name: str
    ops: tuple[str, ...]
    error: float
    own_error: float
    is_bad: bool
    reason: str
    _tensors: Callable[[int], tuple[Array, Array]] = field(repr=False)

    def tensors(self, sample: int = 0) -> tuple[Array, Array]:
        """Its output in each model, as real values, for one of the compared samples.

        This runs both models again, in this process.
        """
        return self._tensors(sample)

    def __repr__(self) -> str:
        return f"<Layer {self.name}: error {self.error:.2g}, own error {self.own_error:.2g}>"

    def _describe(self) -> Card:
        pairs = [("error", f"{self.error:.2g}"), ("own error", f"{self.own_error:.2g}")]
        reason = [Text(self.reason, "bad")] if self.reason else []
        return Card(self.name, [Fields(pairs), *reason], ", ".join(self.ops))


def _because(layer: LayerComparison) -> str:
    return f": {layer.reason}" if layer.reason else ""


@dataclass(frozen=True)
class LayerFindings:
    layers: Sequence[LayerComparison] = ()
    keep_float: Sequence[str] = ()
    remedy: str = ""  # the call that saves the model again

    def culprit(self, outputs_agree: bool) -> str | None:
        worst = max(self.layers, key=lambda layer: layer.own_error, default=None)
        if worst and (worst.is_bad or (not outputs_agree and worst.own_error > _ROUNDING)):
            return worst.name
        return None

    def verdict(self, outputs_agree: bool) -> list[Part]:
        bad = sorted((each for each in self.layers if each.is_bad), key=lambda e: -e.own_error)
        if not (culprit := self.culprit(outputs_agree)):
            return [Text("No layer is to blame.", "good" if outputs_agree else "warn")]
        if not bad:
            reason = _because(next(each for each in self.layers if each.name == culprit))
            return [Text(f"No layer stands out; {culprit} adds the most error{reason}.", "warn")]
        parts: list[Part] = [Text(f"The culprit is {culprit}.", "bad")]
        for each in bad:
            parts.append(
                Text(f"{each.name} adds an error of {each.own_error:.2g}{_because(each)}.")
            )
        if self.remedy:
            parts += [Text("To keep them in float, save the model again:"), Code(self.remedy)]
        return parts

    def section(self, outputs_agree: bool) -> Section:
        errors = [e for each in self.layers for e in (each.error, each.own_error) if e < math.inf]
        top = max([*errors, 1])

        def drawn(error: float, is_bad: bool = False) -> list[Entry]:
            share = min(1 + math.log10(error / top) / _DECADES, 1) if error else 0
            tone: Any = "bad" if is_bad else "plain"
            return [Text(f"{error:.2g}", tone), Text(bar(max(share, 0)), tone)]

        rows = [
            [short(each.name), *drawn(each.error), *drawn(each.own_error, each.is_bad)]
            for depth, each in enumerate(self.layers)
            if depth < _SHOWN_LAYERS or each.is_bad
        ]
        parts = [*self.verdict(outputs_agree), Table(["layer", "error", "", "own error", ""], rows)]
        if more := len(self.layers) - len(rows):
            parts.append(Text(f"and {more:,} more in report.layers", "muted"))
        scale = f"Errors are relative. The bars are logarithmic, and span {10**_DECADES:,} to 1."
        return Section("Layers", [*parts, Text(scale, "muted")])

    def data(self) -> list[dict[str, Any]]:
        return [{k: v for k, v in vars(each).items() if k != "_tensors"} for each in self.layers]
