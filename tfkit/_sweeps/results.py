"""What a sweep returns."""

from __future__ import annotations

import collections
import json
import numbers
import reprlib
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, overload

import numpy as np

from tfkit._display import Card, Code, Drawn, Entry, Fields, Part, Table, Text
from tfkit._errors import UnsupportedError
from tfkit._sweeps import codec
from tfkit._sweeps.plan import label
from tfkit._sweeps.plot import Columns, plot
from tfkit._sweeps.store import STATUSES, Record

_SHOWN_ROWS = 40
_SHOWN_VALUES = 8
_UNREAD: Any = ...


class Trial(Drawn):
    """One call of a sweep's function.

    Attributes
    ----------
    params : dict
    status : {"ok", "error", "crashed", "timeout"}
    value
        What the function returned; None unless the status is "ok".
    error, traceback : str or None
        What went wrong, and where.
    seconds : float
        How long the call took.
    versions : dict
        The versions of Python and of the packages, in the worker.
    reused : bool
        Whether it came from the store.
    """

    __slots__ = ("_record", "_value", "params", "reused")

    def __init__(self, params: dict[str, Any], record: Record, *, reused: bool) -> None:
        self.params, self.reused, self._record, self._value = params, reused, record, _UNREAD

    @property
    def status(self) -> str:
        return self._record.status

    @property
    def value(self) -> Any:
        if self._value is _UNREAD:
            data = self._record.data
            content = data if isinstance(data, bytes) else data.read()
            self._value = codec.decode(json.loads(self._record.value), content)
        return self._value

    @property
    def error(self) -> str | None:
        return self._record.error

    @property
    def traceback(self) -> str | None:
        return self._record.traceback

    @property
    def seconds(self) -> float:
        return self._record.seconds

    @property
    def versions(self) -> dict[str, str]:
        return dict(self._record.versions)

    def _measures(self) -> Mapping[Any, Any]:
        """The value by column."""
        if self.status != "ok":
            return {}
        if hasattr(self.value, "_asdict"):
            return dict(self.value._asdict())
        return self.value if isinstance(self.value, dict) else {"value": self.value}

    def __repr__(self) -> str:
        params = ", ".join(f"{name}={brief(value)}" for name, value in self.params.items())
        return f"<Trial {params}: {self.status}, {brief(self.error or self.value)}>"

    def _describe(self) -> Card:
        pairs = [*self.params.items(), *self._measures().items(), ("seconds", self.seconds)]
        parts: list[Part] = [Fields([(str(name), brief(value)) for name, value in pairs])]
        if self.error:
            parts += [Text(self.error, "bad"), Code(self.traceback or "")]
        return Card("Trial", parts, _status(self))


class SweepResults(Drawn, Sequence[Trial]):
    """A sweep's trials, in the order of its parameter sets.

    Attributes
    ----------
    ok : bool
        Whether every trial returned.
    failures : list of Trial
    fingerprint : str
        The name of the store's folder for this version of the function.
    """

    def __init__(self, name: str, fingerprint: str, trials: list[Trial]) -> None:
        self._name, self.fingerprint, self._trials = name, fingerprint, trials

    def __len__(self) -> int:
        return len(self._trials)

    def __iter__(self) -> Iterator[Trial]:
        return iter(self._trials)

    @overload
    def __getitem__(self, index: int) -> Trial: ...
    @overload
    def __getitem__(self, index: slice) -> SweepResults: ...
    def __getitem__(self, index: int | slice) -> Trial | SweepResults:
        if isinstance(index, slice):
            return SweepResults(self._name, self.fingerprint, self._trials[index])
        return self._trials[index]

    @property
    def failures(self) -> list[Trial]:
        return [trial for trial in self if trial.status != "ok"]

    @property
    def ok(self) -> bool:
        return not self.failures

    def to_pandas(self) -> Any:
        """A data frame: the parameters, `status`, the value, `seconds` and `error`.

        A value that is a dict or a named tuple gets a column for each key. A name that is taken
        already gets a trailing underscore.
        """
        try:
            import pandas
        except ImportError:
            raise UnsupportedError("to_pandas needs pandas: pip install pandas") from None
        params, measures = columns(self._trials)
        frame = dict(params)
        own = {key: [getattr(t, key) for t in self] for key in ("status", "seconds", "error")}
        status = [("status", own.pop("status"))]
        for name, column in (*status, *measures.items(), *own.items()):
            while name in frame:
                name = f"{name}_"
            frame[name] = column
        return pandas.DataFrame({name: pandas.Series(column) for name, column in frame.items()})

    def plot(self, x: str | None = None, y: str | None = None, *, ax: Any = None) -> Any:
        """Plots a number against a parameter, for each setting of the other parameters.

        Parameters
        ----------
        x : str, optional
            A parameter. The default is the one with most values, and a numeric one if possible.
        y : str, optional
            "value", a key of the value, or "seconds". The default is the first that is a number.
        ax : matplotlib.axes.Axes, optional

        Returns
        -------
        matplotlib.axes.Axes
        """
        finished = [trial for trial in self if trial.status == "ok"]
        params, measures = columns(finished)
        measures.setdefault("seconds", [trial.seconds for trial in finished])
        note = f" ({len(self.failures)} failed, not shown)" if self.failures else ""
        return plot(self._name + note, params, measures, x, y, ax)

    def _summary(self) -> Text:
        counts = collections.Counter(trial.status for trial in self)
        text = ", ".join(f"{counts[status]:,} {status}" for status in STATUSES if counts[status])
        if reused := sum(trial.reused for trial in self):
            text += f" ({reused:,} from the store)"
        return Text(text or "no trials", "good" if self.ok else "bad")

    def _describe(self, most: int = _SHOWN_ROWS) -> Card:
        # Failures get up to half of the rows, wherever they are.
        failed = [index for index, trial in enumerate(self) if trial.status != "ok"]
        chosen = list(dict.fromkeys([*failed[: most // 2], *range(min(most, len(self)))]))[:most]
        shown = [self._trials[index] for index in sorted(chosen)]
        params, measures = columns(shown)
        measured = list(measures.items())[:_SHOWN_VALUES]
        table: list[tuple[Any, Sequence[Entry]]] = [
            *((name, column_texts(column)) for name, column in params.items()),
            ("status", [_status(trial) for trial in shown]),
            *((name, column_texts(column, none="")) for name, column in measured),
        ]
        if "seconds" not in measures:
            table.append(("seconds", [f"{trial.seconds:.3g}" for trial in shown]))
        if failed:
            table.append(("error", [(t.error or "").partition("\n")[0][:160] for t in shown]))
        rows = list(zip(*(column for _, column in table), strict=True))
        parts: list[Part] = [Table([str(name) for name, _ in table], rows)] if rows else []
        if len(shown) < len(self):
            parts.append(Text(f"and {len(self) - len(shown):,} more; see to_pandas()", "muted"))
        return Card(f"Sweep of {self._name}", parts, self._summary())


def columns(trials: Sequence[Trial]) -> tuple[Columns, Columns]:
    """The parameters and the values by column, with None where a trial has none."""

    def transposed(rows: Sequence[Mapping[Any, Any]]) -> Columns:
        names = dict.fromkeys(name for row in rows for name in row)
        return {name: [row.get(name) for row in rows] for name in names}

    return transposed([t.params for t in trials]), transposed([t._measures() for t in trials])


def column_texts(values: Sequence[Any], none: str = "None") -> list[str]:
    """With enough digits that numbers which differ look different."""
    exact = {brief(value, 17) for value in values}
    digits = next(n for n in (4, 8, 12, 17) if len({brief(v, n) for v in values}) >= len(exact))
    return [none if value is None else brief(value, digits) for value in values]


def brief(value: Any, digits: int = 4) -> str:
    if isinstance(value, np.ndarray) and value.ndim == 0:
        value = value[()]
    if isinstance(value, numbers.Real) and not isinstance(value, numbers.Integral):
        return f"{float(value):.{digits}g}"
    text = reprlib.repr(value) if isinstance(value, bytes) else str(label(value))
    return text if len(text) <= 80 else f"{text[:77]}..."


def _status(trial: Trial) -> Text:
    return Text(trial.status, "good" if trial.status == "ok" else "bad")
