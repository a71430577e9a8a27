"""The widget for a tensor: statistics, and a plot or a table of any slice."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import ipywidgets as widgets
import numpy as np

from tfkit._arrays.casting import Array
from tfkit._arrays.preview import element_text, spec_text
from tfkit._display import Cell, Code, Table, Text
from tfkit._notebook.drawing import plots
from tfkit._notebook.panels.panel import Panel, Piece, button, field, row, show
from tfkit._notebook.panels.tensor_data import TensorData, number_statistics, string_statistics

_LINE, _HEAT_MAP, _HISTOGRAM, _TABLE = "line", "heat map", "histogram", "table"
_TABLE_ROWS, _TABLE_COLUMNS = 12, 8
_PARTS: dict[str, Callable[[Array], Any]] = {
    "magnitude": np.abs,
    "real": np.real,
    "imaginary": np.imag,
    "phase": np.angle,
}


class TensorPanel(Panel):
    def __init__(self, source: Any, title: str = "") -> None:
        self._data = data = TensorData(source)
        count = f"{data.size:,} element{'s' * (data.size != 1)}"
        spec = spec_text(data)
        super().__init__(title or spec, f"{spec}, {count}" if title else count)
        self._sample, self._is_scanned = data.sample(), False
        self._statistics: dict[str, Table] = {}  # by complex part
        self._make_controls()
        self._scan = button("Scan all", self._scan_all, tooltip="Exact statistics")
        choices = [self._kind, self._part, self._rows, self._columns]
        self.children = [self._head, row([*choices, self._scan]), row(self._sliders), self._result]
        self._watch(*choices, *self._sliders)
        self._refresh()

    def _make_controls(self) -> None:
        data = self._data
        long_axes = [axis for axis, size in enumerate(data.shape) if size > 1]
        kinds = [_HEAT_MAP] * (len(long_axes) > 1) + [_LINE, _HISTOGRAM, _TABLE]
        kinds = [_TABLE] if data.is_text or data.size < 2 else kinds
        self._kind = field(widgets.Dropdown, "show", options=kinds)
        self._part = field(widgets.Dropdown, "part", options=list(_PARTS))
        show(self._kind, len(kinds) > 1)
        show(self._part, data.dtype._kind == "c")
        axes = [(f"axis {axis} ({data.shape[axis]:,})", axis) for axis in long_axes]
        # The last two, unless the last looks like an image's channels.
        has_channels = len(long_axes) > 2 and data.shape[long_axes[-1]] <= 4
        rows, columns = [None, None, *long_axes[: -1 if has_channels else None]][-2:]
        self._rows = field(widgets.Dropdown, "rows", 140, options=axes, value=rows)
        self._columns = field(widgets.Dropdown, "columns", 140, options=axes, value=columns)
        self._last_axes = rows, columns
        self._sliders = [
            widgets.IntSlider(description=f"axis {axis}", max=max(size - 1, 0))
            for axis, size in enumerate(data.shape)
        ]
        for slider in self._sliders:
            slider.style.description_width = "initial"

    def _scan_all(self) -> None:
        self._is_scanned, self._statistics = True, {}
        self._refresh()

    def _read(self, values: Array) -> Array:
        if self._data.dtype._kind == "c":
            # A NaN in either part is one, though its magnitude may be infinite.
            with np.errstate(all="ignore"):
                values = np.where(np.isnan(values), np.nan, _PARTS[self._part.value](values))
        return plots.as_floats(values)

    def _axes(self) -> tuple[int | None, int | None]:
        """The axes of rows and columns. Choosing the other's axis swaps them."""
        if self._rows.value is not None and self._rows.value == self._columns.value:
            self._columns.value, self._rows.value = self._last_axes
        self._last_axes = self._rows.value, self._columns.value
        return self._last_axes

    def _draw(self) -> Sequence[Piece]:
        data, kind = self._data, self._kind.value
        rows, columns = self._axes()
        spanned = {_LINE: [columns], _HEAT_MAP: [rows, columns]}.get(kind, [])
        has_axes = rows is not None and data.size > 0
        show(self._rows, has_axes and kind in (_HEAT_MAP, _TABLE))
        show(self._columns, has_axes and kind != _HISTOGRAM)
        show(self._scan, data.is_sampled and not self._is_scanned)
        if kind == _TABLE and rows is None:
            rows, columns = columns, None
        shown_whole = {rows: _TABLE_ROWS, columns: _TABLE_COLUMNS} if kind == _TABLE else {}
        for axis, slider in enumerate(self._sliders):
            is_needed = data.shape[axis] > shown_whole.get(axis, 1) and axis not in spanned
            show(slider, is_needed and kind != _HISTOGRAM and data.size > 0)
        if not data.size:
            return [Text("It is empty.", "muted")]
        if kind == _TABLE:
            return [*self._summary(), self._table(rows, columns)]
        if kind == _HISTOGRAM:
            values = self._read(self._sample)
            is_whole = data.dtype._kind in "iubq"
            drawn = plots.histogram(values[np.isfinite(values)], is_whole=is_whole)
            return [*self._summary(), drawn, *self._sampling_note(data.size)]
        index = [slice(None) if k in spanned else s.value for k, s in enumerate(self._sliders)]
        part = data.array[tuple(index)]
        if kind == _LINE:
            drawn = plots.line_plot({"": plots.trace(part, self._read)})
        else:
            assert rows is not None and columns is not None
            drawn = plots.heat_map(part if rows < columns else part.T, self._read)
        return [*self._summary(), drawn, *self._sampling_note(part.size)]

    def _summary(self) -> list[Piece]:
        data, part = self._data, self._part.value
        if part not in self._statistics:
            chunks = data.chunks() if self._is_scanned else [self._sample]
            self._statistics[part] = (
                string_statistics(chunks) if data.is_text else number_statistics(chunks, self._read)
            )
        if not data.is_sampled or self._is_scanned:
            return [self._statistics[part]]
        note = (
            f"Statistics of a sample of {self._sample.size:,} elements, which can miss rare ones."
        )
        return [self._statistics[part], Text(note, "muted")]

    def _sampling_note(self, size: int) -> list[Piece]:
        return [Text("The plot is of a sample.", "muted")] if size > plots.WHOLE_UP_TO else []

    def _table(self, rows: int | None, columns: int | None) -> Table:
        """A window that starts at the sliders."""
        shape = self._data.shape
        index: list[Any] = [slider.value for slider in self._sliders]
        spans = []
        for axis, most, upright in ((rows, _TABLE_ROWS, True), (columns, _TABLE_COLUMNS, False)):
            span = np.arange(1)
            if axis is not None:
                start = max(min(index[axis], shape[axis] - most), 0)
                span = np.arange(start, min(start + most, shape[axis]))
                index[axis] = span[:, None] if upright else span
            spans.append(span)
        positions = np.ravel_multi_index(index, shape) if shape else 0
        window = self._data.take(np.broadcast_to(positions, [len(span) for span in spans]))
        longest = 24 if columns is not None else 100
        body = [
            [Text("" if rows is None else f"{k:,}", "muted"), *(_cell(v, longest) for v in values)]
            for k, values in zip(spans[0], window, strict=True)
        ]
        return Table(["", *("" if columns is None else f"{k:,}" for k in spans[1])], body)


def _cell(value: Any, longest: int) -> Cell:
    text = element_text(value, longest)
    is_special = isinstance(value, np.generic) and value.dtype.kind in "fcV"
    return Text(text, "bad") if is_special and not np.isfinite(value) else Code(text)
