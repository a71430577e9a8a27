"""The widget for a tensor: statistics, and a plot or a table of any slice."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import ipywidgets as widgets
import numpy as np

from tfkit._arrays.casting import Array
from tfkit._arrays.closeness import epsilon
from tfkit._arrays.preview import element_text, spec_text
from tfkit._display import Code, Entry, Table, Text
from tfkit._notebook.drawing import plots
from tfkit._notebook.panels.panel import Panel, Piece, button, field, row, show
from tfkit._notebook.panels.tensor_data import (
    TensorData,
    fingerprint,
    number_statistics,
    string_statistics,
)

_LINE, _HEAT_MAP, _HISTOGRAM, _TABLE = "line", "heat map", "histogram", "table"
_COLOUR = "colour image"
_TABLE_ROWS, _TABLE_COLUMNS = 12, 8
_PARTS: dict[str, Callable[[Array], Any]] = {
    "magnitude": np.abs,
    "real": np.real,
    "imaginary": np.imag,
    "phase": np.angle,
}


class TensorPanel(Panel):
    def __init__(self, source: Any, title: str = "", view: Sequence[Any] = ()) -> None:
        """`view` is that of an earlier panel, to take up where it fits."""
        self.title, self._source = title, source
        self._data = data = TensorData(source)
        count = f"{data.size:,} element{'s' * (data.size != 1)}"
        spec = spec_text(data)
        super().__init__(title or spec, f"{spec}, {count}" if title else count)
        self._read_again()
        self._make_controls()
        if view and view[0] == (data.shape, data.dtype):
            for control, value in zip(self._choices, view[1:], strict=True):
                control.value = value
        elif view and view[1] in self._kind.options:
            self._kind.value = view[1]
        self._scan = button("Scan all", self._scan_all, tooltip="Exact statistics")
        choices = [self._kind, self._part, self._rows, self._columns]
        self.children = [self._head, row([*choices, self._scan]), row(self._sliders), self._result]
        self._watch(*choices, *self._sliders)
        self._refresh()

    @property
    def _choices(self) -> list[Any]:
        return [self._kind, self._part, self._rows, self._columns, *self._sliders]

    @property
    def view(self) -> list[Any]:
        return [(self._data.shape, self._data.dtype), *(each.value for each in self._choices)]

    def _read_again(self) -> None:
        self._sample, self._offset = self._data.sample(), self._data.offset()
        self._fingerprint, self._is_scanned = fingerprint(self._source), False
        self._statistics: dict[str, list[Piece]] = {}  # by complex part

    def _has_changed(self) -> bool:
        return fingerprint(self._source) != self._fingerprint

    def _after_cell(self) -> None:
        """A sample can't show that a scan is still true."""
        if self._is_scanned or self._has_changed():
            self._fingerprint = None
            self._refresh()

    def _make_controls(self) -> None:
        data = self._data
        long_axes = [axis for axis, size in enumerate(data.shape) if size > 1]
        kinds = [_HEAT_MAP] * (len(long_axes) > 1) + [_LINE, _HISTOGRAM, _TABLE]
        is_image = len(long_axes) > 2 and data.shape[-1] in (3, 4) and data.dtype._kind in "uif"
        kinds += [_COLOUR] * is_image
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
        if self._offset:
            values = (values - values.dtype.type(self._offset)).astype(np.int64)
        return plots.as_floats(values)

    def _axes(self) -> tuple[int | None, int | None]:
        """The axes of rows and columns. Choosing the other's axis swaps them."""
        if self._rows.value is not None and self._rows.value == self._columns.value:
            self._columns.value, self._rows.value = self._last_axes
        self._last_axes = self._rows.value, self._columns.value
        return self._last_axes

    def _draw(self) -> Sequence[Piece]:
        if self._has_changed():
            if (data := TensorData(self._source)).shape != self._data.shape:
                return [Text("Its shape has changed; explore it again.", "warn")]
            self._data = data
            self._read_again()
        data, kind = self._data, self._kind.value
        rows, columns = self._axes()
        spanned = {_LINE: [columns], _HEAT_MAP: [rows, columns]}.get(kind, [])
        if kind == _COLOUR:
            spanned = [rows, columns, len(data.shape) - 1]
        has_axes = rows is not None and data.size > 0
        show(self._rows, has_axes and kind in (_HEAT_MAP, _COLOUR, _TABLE))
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
            return [*self._summary(), drawn, *self._notes(data.is_sampled)]
        index = [slice(None) if k in spanned else s.value for k, s in enumerate(self._sliders)]
        part, hidden = data.array[tuple(index)], None if data.mask is None else data.mask[*index]
        is_sampled = part.size > plots.WHOLE_UP_TO and not self._is_scanned
        if kind == _LINE:
            line = plots.trace(part, self._read, hidden, is_sampled=is_sampled)
            drawn = plots.line_plot({"": line}, precision=self._precision)
        elif kind == _COLOUR:
            assert rows is not None and columns is not None
            if part.ndim != 3:
                return [Text("The last axis holds the colours; choose two others.", "muted")]
            drawn = plots.colour_image(part if rows < columns else part.swapaxes(0, 1))
        else:
            assert rows is not None and columns is not None
            if rows > columns:
                part, hidden = part.T, None if hidden is None else hidden.T
            drawn = plots.heat_map(part, self._read, hidden, self._precision, is_sampled=is_sampled)
        return [*self._summary(), drawn, *self._notes(is_sampled)]

    @property
    def _precision(self) -> float:
        """Differences below this share of a value are the rounding of a computed part."""
        is_computed = self._data.dtype._kind == "c" and self._part.value in ("magnitude", "phase")
        return 4 * epsilon(self._sample) if is_computed else 0.0

    def _summary(self) -> list[Piece]:
        data, part = self._data, self._part.value
        is_whole = not data.is_sampled or self._is_scanned
        if part not in self._statistics:
            chunks = data.chunks() if self._is_scanned else [self._sample]
            if data.is_text:
                self._statistics[part] = [string_statistics(chunks)]
            else:
                self._statistics[part] = [number_statistics(chunks, self._read, self._offset)]
            if is_whole and data.dtype._kind in "fc" and (at := data.first_not_finite()):
                found = f"The first NaN or infinity is at {list(at)}."
                self._statistics[part].append(Text(found, "bad"))
            if data.mask is not None:
                masked = f"{np.count_nonzero(data.mask):,} masked elements are left out."
                self._statistics[part].append(Text(masked, "muted"))
        if is_whole:
            return self._statistics[part]
        note = (
            f"Statistics of a sample of {self._sample.size:,} elements, which can miss rare ones."
        )
        return [*self._statistics[part], Text(note, "muted")]

    def _notes(self, is_sampled: bool) -> list[Piece]:
        notes = ["The plot is of a sample."] * is_sampled
        notes += [f"The plot shows each value less {self._offset:,}."] * bool(self._offset)
        return [Text(note, "muted") for note in notes]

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
        if self._data.mask is not None:
            window = np.ma.masked_array(
                window, self._data.mask.flat[np.broadcast_to(positions, window.shape).ravel()]
            )
        longest = 24 if columns is not None else 100
        body = [
            [Text("" if rows is None else f"{k:,}", "muted"), *(_entry(v, longest) for v in values)]
            for k, values in zip(spans[0], window, strict=True)
        ]
        return Table(["", *("" if columns is None else f"{k:,}" for k in spans[1])], body)


def _entry(value: Any, longest: int) -> Entry:
    if value is np.ma.masked:
        return Text("--", "muted")
    text = element_text(value, longest)
    is_special = isinstance(value, np.generic) and value.dtype.kind in "fcV"
    return Text(text, "bad") if is_special and not np.isfinite(value) else Code(text)
