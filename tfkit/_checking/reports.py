"""What `check` and `compare` return."""

from __future__ import annotations

import math
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from tfkit._arrays.dtypes import DType
from tfkit._display import Card, Code, Drawn, Entry, Part, Section, Table, Text, to_text
from tfkit._errors import Error
from tfkit._introspection.layer_comparison import LayerComparison, LayerFindings

_LONGEST_LITERAL = 5000  # elements
_TONES: dict[str, Any] = {
    "passed": "good",
    "same": "good",
    "rounding": "good",
    "failed": "bad",
    "different": "bad",
}


class CheckFailed(Error, AssertionError):
    """A report has failures."""


@dataclass(frozen=True, repr=False, eq=False)
class Failure(Drawn):
    """One fault.

    Attributes
    ----------
    check : str
        Which check found it.
    message : str
    inputs : dict
        The keywords of a small call that shows it.
    reproduce : str
        A line of Python that finds it again. It needs ``tfkit`` and ``np``.
    """

    check: str
    message: str
    inputs: dict[str, Any]
    reproduce: str

    def _describe(self) -> Card:
        return Card(self.check, [Text(self.message, "bad"), Code(self.reproduce)])


@dataclass(frozen=True, repr=False, eq=False)
class Refusal(Drawn):
    """Inputs that were refused on purpose, in much the same words.

    Attributes
    ----------
    message : str
    count : int
    inputs : dict
        The keywords of the smallest such call.
    """

    message: str
    count: int
    inputs: dict[str, Any]

    def _describe(self) -> Card:
        return Card("refused", [Text(self.message), Code(summary(self.inputs))])


@dataclass(frozen=True)
class Row:
    """One check's result: "passed", "failed" or "skipped"; for `compare`, a verdict."""

    check: str
    status: str
    samples: int
    detail: str = ""


class Report(Drawn):
    """The result of `tfkit.check` or `tfkit.compare`. It is true if it is `ok`.

    Attributes
    ----------
    ok : bool
    failures : list of Failure
    refusals : list of Refusal
    notes : list of str
        What is worth knowing, but is no fault.
    layers : list of LayerComparison
        After ``compare(layers=True)``, in the order run.
    culprit : str or None
        The layer with the largest own error; None if no layer is to blame.
    keep_float : list of str
        The layers to spare when the model is quantized again, as `tfkit.save` takes them.
    """

    _by_layer: LayerFindings | None = None

    def __init__(
        self,
        title: str,
        rows: Sequence[Row],
        failures: Sequence[Failure],
        refusals: Sequence[Refusal],
        notes: Sequence[str],
    ) -> None:
        self._title, self._rows = title, list(rows)
        self.failures, self.refusals, self.notes = list(failures), list(refusals), list(notes)

    @property
    def ok(self) -> bool:
        return not self.failures

    @property
    def layers(self) -> list[LayerComparison]:
        return list(self._by_layer.layers) if self._by_layer else []

    @property
    def culprit(self) -> str | None:
        return self._by_layer.culprit(self.ok) if self._by_layer else None

    @property
    def keep_float(self) -> list[str]:
        return list(self._by_layer.keep_float) if self._by_layer else []

    def __bool__(self) -> bool:
        return self.ok

    def raise_on_failure(self) -> None:
        """Raises an AssertionError that lists the failures, if there are any."""
        __tracebackhide__ = True  # pytest then points at the caller
        if self.failures:
            failures: list[Part] = [failure._describe() for failure in self.failures]
            if self._by_layer and self.layers:
                failures += self._by_layer.verdict(self.ok)
            raise CheckFailed(to_text(Card(self._title, failures, self._verdict())))

    def _verdict(self) -> Text:
        count = len(self.failures)
        return Text(f"{count} failure{'s' * (count > 1)}", "bad") if count else Text("ok", "good")

    def _describe(self) -> Card:
        rows: list[list[Entry]] = [
            [r.check, Text(r.status, _TONES.get(r.status, "muted")), str(r.samples or ""), r.detail]
            for r in self._rows
        ]
        parts: list[Part] = [Table(["check", "result", "inputs", ""], rows)]
        if self._by_layer and self.layers:
            parts.append(self._by_layer.section(self.ok))
        if self.failures:
            parts.append(Section("Failures", [failure._describe() for failure in self.failures]))
        if self.notes:
            parts.append(Section("Notes", [Text(note, "warn") for note in self.notes]))
        if self.refusals:
            refused = [[str(r.count), summary(r.inputs), r.message] for r in self.refusals[:12]]
            if more := len(self.refusals) - len(refused):
                refused.append(["", "", f"and {more} more kinds in report.refusals"])
            parts.append(Section("Refused", [Table(["times", "such as", "why"], refused)]))
        return Card(self._title, parts, self._verdict())

    def _data(self) -> dict[str, Any]:
        def plain(items: Sequence[Failure | Refusal]) -> list[Any]:
            return [{key: _json(value) for key, value in vars(item).items()} for item in items]

        by_layer = self._by_layer and {
            "layers": _json(self._by_layer.data()),
            "culprit": self.culprit,
            "keep_float": self.keep_float,
        }
        return {
            "subject": self._title,
            "ok": self.ok,
            "checks": [vars(row) for row in self._rows],
            "failures": plain(self.failures),
            "refusals": plain(self.refusals),
            "notes": self.notes,
            **(by_layer or {}),
        }


def literal(value: Any) -> str:
    """Python source for a call's argument."""
    if isinstance(value, Mapping):
        return f"{{{', '.join(f'{key!r}: {literal(item)}' for key, item in value.items())}}}"
    if isinstance(value, list | tuple):
        return f"[{', '.join(map(literal, value))}]"
    if isinstance(value, np.ndarray):
        return _array_literal(value)
    if isinstance(value, complex | np.complexfloating):
        return f"complex({literal(value.real)}, {literal(value.imag)})"
    if isinstance(value, float | np.floating):
        return re.sub("nan|inf", r"np.\g<0>", str(value))
    return repr(str(value) if isinstance(value, DType) else value)


def _array_literal(array: Any) -> str:
    if array.dtype.isbuiltin != 1:  # the call names the dtype, and NumPy alone does not know it
        array = array.astype(np.float32)
    dtype = "object" if array.dtype == object else repr(array.dtype.name)
    if not array.size:
        return f"np.zeros({array.shape}, {dtype})"
    return f"np.array({_nested(array)}, {dtype})"


def _nested(array: Any) -> str:
    if isinstance(array, np.ndarray):
        return f"[{', '.join(map(_nested, array))}]" if array.ndim else _nested(array[()])
    return literal(array.item() if isinstance(array, np.integer | np.bool_) else array)


def example_source(inputs: Mapping[str, Any], position: int) -> str:
    """The inputs as source; those too long for a line are left in the report."""
    arrays = [a for v in inputs.values() for a in (v if isinstance(v, list) else [v])]
    if sum(array.size for array in arrays if isinstance(array, np.ndarray)) > _LONGEST_LITERAL:
        return f"report.failures[{position}].inputs"
    return literal(inputs)


def summary(inputs: Mapping[str, Any]) -> str:
    """A few words for a call."""

    def brief(value: Any) -> str:
        if isinstance(value, list) and any(isinstance(item, np.ndarray) for item in value):
            return f"[{', '.join(map(brief, value))}]"
        if not isinstance(value, np.ndarray):
            return f"{value:.6g}" if isinstance(value, float) else literal(value)
        if 0 < value.size <= 4 and len(text := _nested(value).replace("np.", "")) < 30:
            return text
        return f"{'string' if value.dtype == object else value.dtype}{list(value.shape)}"

    text = ", ".join(f"{name}={brief(value)}" for name, value in inputs.items())
    return text if len(text) < 70 else f"{text[:67]}..."


def _json(value: Any) -> Any:
    if isinstance(value, Mapping):
        return {key: _json(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return list(map(_json, value))
    if isinstance(value, np.ndarray):
        dtype = "string" if value.dtype == object else value.dtype.name
        return {"dtype": dtype, "shape": list(value.shape), "values": _json(value.ravel().tolist())}
    if isinstance(value, bytes):
        return value.decode("utf-8", "backslashreplace")
    if isinstance(value, complex):
        return [_json(value.real), _json(value.imag)]
    return str(value) if isinstance(value, float) and not math.isfinite(value) else value
