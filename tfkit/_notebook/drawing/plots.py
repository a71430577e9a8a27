"""Line plots, heat maps and histograms, whose cost hardly depends on the size of the data."""

from __future__ import annotations

import base64
import math
import struct
import zlib
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np

from tfkit._arrays.casting import Array
from tfkit._notebook.drawing import svg

Reader: TypeAlias = Callable[[Array], Array]  # from any dtype to float64

WHOLE_UP_TO = 2_000_000  # elements; more are sampled
_WIDTH, _LEFT, _RIGHT, _TOP, _BOTTOM = 720, 64, 16, 24, 22
_COLUMNS = _WIDTH - _LEFT - _RIGHT
_ROWS = 256
_NARROWEST = 620  # pixels; in less room a picture scrolls, since its labels would be too small
_LONGEST_SIDE = 8  # times the other; the cells of a longer matrix are not drawn square
_RUN = 512  # neighbours that are read for one column of a sampled line
_BINS = 64
_MOST_RINGS = 8
_MARKS = {"NaN": "#f0443a", "+inf": "#ff5ce1", "-inf": "#ff9d2e"}  # none is in the ramp
_RAMP = np.array([(68, 1, 84), (59, 82, 139), (33, 145, 140), (94, 201, 98), (253, 231, 37)])


def as_floats(values: Array) -> Array:
    with np.errstate(all="ignore"):
        return values.astype(np.float64)


def special(values: Array) -> dict[str, Array]:
    return {"NaN": np.isnan(values), "+inf": values == np.inf, "-inf": values == -np.inf}


def _range(arrays: Sequence[Array], precision: float = 0) -> tuple[float, float]:
    """It is a single value if the values differ by no more than `precision` of their size."""
    finite = np.concatenate([array[np.isfinite(array)] for array in arrays])
    low, high = (float(finite.min()), float(finite.max())) if finite.size else (0.0, 0.0)
    return (high, high) if high / 2 - low / 2 <= precision * abs(high) else (low, high)


def _fraction(values: Any, low: float, high: float) -> Any:
    """Where values lie from low (0) to high (1). Halving first keeps the span from overflowing."""
    span = high / 2 - low / 2
    return (values / 2 - low / 2) / span if span else values * 0 + 0.5


def _ticks(low: float, high: float, *, is_whole: bool = False) -> dict[float, str]:
    rough = high / 5 - low / 5
    if rough < 1e-300 or rough < abs(high) * 1e-14:
        return {low: f"{low:.6g}"}
    unit = 10.0 ** math.floor(math.log10(rough))
    step = max(next(k * unit for k in (1, 2, 5, 10) if k * unit >= rough * 0.8), int(is_whole))
    values = [k * step for k in range(math.ceil(low / step), math.floor(high / step) + 1)]
    if is_whole:
        return {value: f"{value:,.0f}" for value in values}
    digits = max(4, math.ceil(math.log10(max(abs(low), abs(high)) / step)) + 1)
    return {value: f"{value:.{digits}g}" for value in values}


@dataclass(frozen=True)
class Frame:
    """The axes. `down` is the value at the bottom and that at the top."""

    height: int
    across: tuple[float, float]
    down: tuple[float, float]
    width: int = _COLUMNS  # between the axes

    def x(self, values: Any) -> Any:
        return _LEFT + self.width * _fraction(values, *self.across)

    def y(self, values: Any) -> Any:
        return self.bottom - (self.bottom - _TOP) * _fraction(values, *self.down)

    @property
    def bottom(self) -> int:
        return self.height - _BOTTOM

    def axes(
        self,
        *,
        whole_x: bool,
        whole_y: bool,
        grid: bool = True,
        y_label: Callable[[float], str] | None = None,
    ) -> Iterator[str]:
        ticks = [*_ticks(*self.across, is_whole=whole_x).items()]
        for value, words in ticks[:: 1 + 200 // self.width]:
            x = self.x(value)
            anchor = "end" if x + 3.3 * len(words) > _WIDTH else "middle"
            yield svg.text(x, self.height - 6, words, anchor, opacity="0.7")
        for value, words in _ticks(*sorted(self.down), is_whole=whole_y).items():
            y, words = self.y(value), y_label(value) if y_label else words
            squeezed = {"textLength": _LEFT - 8} if len(words) > 9 else {}
            yield svg.text(_LEFT - 6, y + 4, words, "end", opacity="0.7", **squeezed)
            if grid:
                yield svg.tag("path", d=f"M{_LEFT} {y:.1f}h{_COLUMNS}", stroke="#8883")

    def picture(self, label: str, children: Sequence[str], *, can_shrink: bool = True) -> str:
        style = f"max-width:100%;min-width:{_NARROWEST}px;height:auto" if can_shrink else ""
        return svg.picture(_WIDTH, self.height, label, children, style)


def legend(colours: Mapping[str, str], x: int = _LEFT) -> Iterator[str]:
    for name, colour in colours.items():
        yield svg.tag("rect", x=x, y=5, width=10, height=10, rx=2, fill=colour)
        yield svg.text(x + 14, 14, name[:24], "start")
        x += 30 + 7 * len(name[:24])


@dataclass(frozen=True)
class Trace:
    """A vector cut down to the plot's columns: each one's extremes, and what else it holds."""

    size: int
    starts: Array
    low: Array
    high: Array
    marks: Mapping[str, Array]


def _extremes(values: Array, hidden: Array | None, edges: Sequence[Array]) -> dict[str, Array]:
    """For each block: its least and its greatest finite value, and what else it holds."""
    marks = special(values)
    is_shown = np.isfinite(values)
    if hidden is not None:
        marks, is_shown = {k: mask & ~hidden for k, mask in marks.items()}, is_shown & ~hidden
    finite = values if is_shown.all() else np.where(is_shown, values, np.nan)
    found = {"low": (np.fmin, finite), "high": (np.fmax, finite)}
    found |= {name: (np.logical_or, mask) for name, mask in marks.items() if mask.any()}  # type: ignore[misc]
    reduced = {}
    for name, (ufunc, array) in found.items():
        for axis in reversed(range(len(edges))):
            array = ufunc.reduceat(array, edges[axis], axis)
        reduced[name] = array
    return reduced


def _blocks(
    array: Array, read: Reader, hidden: Array | None, edges: Sequence[Array]
) -> dict[str, Array]:
    """`_extremes` of an array of any size, read a band of blocks at a time."""
    count = min(math.ceil(array.size / WHOLE_UP_TO), len(edges[0]))
    bounds = [*edges[0], len(array)]
    bands = []
    for band in np.array_split(np.arange(len(edges[0])), count):
        span = slice(bounds[band[0]], bounds[band[-1] + 1])
        starts = [edges[0][band] - span.start, *edges[1:]]
        bands.append(_extremes(read(array[span]), None if hidden is None else hidden[span], starts))
    return {
        name: np.concatenate([b.get(name, np.zeros(b["low"].shape, bool)) for b in bands])
        for name in dict.fromkeys(name for band in bands for name in band)
    }


def _starts(size: int, most: int) -> Array:
    return np.arange(min(size, most)) * size // min(size, most)


def trace(
    vector: Array,
    read: Reader = as_floats,
    hidden: Array | None = None,
    *,
    is_sampled: bool | None = None,
) -> Trace:
    size = len(vector)
    starts = edges = _starts(size, _COLUMNS)
    if size > WHOLE_UP_TO and is_sampled is not False:
        taken = (starts[:, None] + np.arange(_RUN)).ravel()
        vector, hidden = vector[taken], None if hidden is None else hidden[taken]
        edges = np.arange(_COLUMNS) * _RUN
    found = _blocks(vector, read, hidden, [edges])
    return Trace(size, starts, found.pop("low"), found.pop("high"), found)


def line_plot(traces: Mapping[str, Trace], height: int = 240, *, precision: float = 0) -> str:
    """The last trace stands out. A legend is drawn for those with names."""
    last = list(traces.values())[-1]
    down = _range([a for each in traces.values() for a in (each.low, each.high)], precision)
    frame = Frame(height, (0, last.size - 1), down)
    children = list(frame.axes(whole_x=True, whole_y=False))
    colours = {name: svg.BLUE if each is last else "#999" for name, each in traces.items()}
    for name, each in traces.items():
        path = _path(frame, each)
        children.append(
            svg.tag("path", d=path, fill="none", stroke=colours[name], stroke_width="1.5",
                    stroke_linecap="round", stroke_linejoin="round")
        )  # fmt: skip
    for name, mask in last.marks.items():
        strokes = "".join(f"M{x:.1f} {_TOP}V{frame.bottom}" for x in frame.x(last.starts[mask]))
        children.append(svg.tag("path", d=strokes, stroke=_MARKS[name], stroke_dasharray="4 3"))
    named = {name: colour for name, colour in colours.items() if name}
    children += legend(named | {name: _MARKS[name] for name in last.marks})
    return frame.picture("line plot", children)


def _path(frame: Frame, line: Trace) -> str:
    """The line breaks where a column has no finite value."""
    steps, is_drawing = [], False
    for x, low, high in zip(
        frame.x(line.starts), frame.y(line.low), frame.y(line.high), strict=True
    ):
        if not math.isnan(low):
            steps.append(f"{'L' if is_drawing else 'M'}{x:.1f} {low:.1f}V{high:.1f}")
        is_drawing = not math.isnan(low)
    return "".join(steps)


def histogram(values: Array, *, is_whole: bool) -> str:
    """Of finite float64 values. Whole numbers get a bar each, or the same number to each bar."""
    low, high = _range([values])
    bins = _BINS
    if is_whole and max(-low, high) < 2**52:
        each = math.ceil((high - low + 1) / _BINS)
        bins = math.ceil((high - low + 1) / each)
        low, high = low - 0.5, low - 0.5 + bins * each
    places = np.minimum(_fraction(values, low, high) * bins, bins - 1).astype(np.intp)
    counts = np.bincount(places, minlength=bins)
    frame = Frame(240, (low, high), (0, max(int(counts.max()), 1)))
    width = _COLUMNS / bins
    children = list(frame.axes(whole_x=is_whole and max(-low, high) < 1e9, whole_y=True))
    for k in np.flatnonzero(counts):
        top = min(float(frame.y(counts[k])), frame.bottom - 1.0)  # a lone outlier stays visible
        box = {"x": _LEFT + k * width + 0.5, "width": width - 1, "height": frame.bottom - top}
        children.append(svg.tag("rect", y=top, fill=svg.BLUE, data_count=counts[k], **box))
    return frame.picture("histogram", children)


def _matrix_frame(shape: Sequence[int]) -> Frame:
    """Its cells are square, unless that would leave a sliver."""
    rows, columns = shape[:2]
    side = min(_ROWS / rows, _COLUMNS / columns, 32)
    height, width = round(rows * side), round(columns * side)
    if max(rows, columns) > _LONGEST_SIDE * min(rows, columns):
        height, width = min(_ROWS, 32 * rows), min(_COLUMNS, 32 * columns)
    return Frame(height + _TOP + _BOTTOM, (-0.5, columns - 0.5), (rows - 0.5, -0.5), width)


def heat_map(
    matrix: Array,
    read: Reader = as_floats,
    hidden: Array | None = None,
    precision: float = 0,
    *,
    is_sampled: bool = False,
) -> str:
    """A pixel shows the value in its block that is furthest from the usual, so none is lost."""
    frame = _matrix_frame(matrix.shape)
    inner = frame.bottom - _TOP
    if is_sampled:
        taken = np.ix_(*(_starts(size, 1024) for size in matrix.shape))
        matrix, hidden = matrix[taken], None if hidden is None else hidden[taken]
    edges = [*map(_starts, matrix.shape, (inner, min(frame.width, _COLUMNS // 2)))]
    marks = _blocks(matrix, read, hidden, edges)
    least, greatest = marks.pop("low"), marks.pop("high")
    low, high = _range([least, greatest], precision)
    is_empty = np.isnan(least)
    usual = 0 if is_empty.all() else np.median((least / 2 + greatest / 2)[~is_empty])
    values = np.where(greatest / 2 - usual / 2 >= usual / 2 - least / 2, greatest, least)
    pixels = _colours(_fraction(np.where(is_empty, low, values), low, high))
    pixels[is_empty] = 153  # grey, for masked elements
    for name, mask in marks.items():
        pixels[mask] = tuple(bytes.fromhex(_MARKS[name][1:]))
    ramp_at = 300
    children = [
        *frame.axes(whole_x=True, whole_y=True, grid=False),
        _image(pixels, _LEFT, _TOP, frame.width, inner),
        *_rings(marks, frame.width, inner),
        *legend({name: _MARKS[name] for name in marks}),
        svg.text(ramp_at - 6, 14, f"{low:.4g}", "end"),
        _image(_colours(np.linspace(0, 1, 60)[None]), ramp_at, 5, 120, 10),
        svg.text(ramp_at + 126, 14, f"{high:.4g}", "start"),
    ]
    return frame.picture("heat map", children)


def colour_image(image: Array) -> str:
    """Rows, columns, and red, green and blue. White is 1, 255 or the greatest value."""
    frame = _matrix_frame(image.shape)
    size = frame.width, frame.bottom - _TOP
    rows, columns = map(_starts, image.shape[:2], (2 * size[1], 2 * size[0]))
    values = as_floats(image[np.ix_(rows, columns)][..., :3])
    low, high = _range([values])
    black = min(low, 0)
    white = high if low < 0 or high > 255 else 1 if high <= 1 and image.dtype.kind == "f" else 255
    pixels = np.nan_to_num(255 * _fraction(values, black, white)).clip(0, 255).astype(np.uint8)
    children = [
        *frame.axes(whole_x=True, whole_y=True, grid=False),
        _image(pixels, _LEFT, _TOP, *size),
        svg.text(_LEFT, 14, f"black is {black:.4g}, white is {white:.4g}", "start"),
    ]
    return frame.picture("colour image", children)


def _rings(marks: Mapping[str, Array], width: int, height: int) -> Iterator[str]:
    """A few marked pixels would be overlooked."""
    for name, mask in marks.items():
        if mask.sum() <= _MOST_RINGS:
            for down, across in (np.argwhere(mask) + 0.5) / mask.shape:
                place = {"cx": _LEFT + across * width, "cy": _TOP + down * height, "r": 7}
                yield svg.tag("circle", fill="none", stroke=_MARKS[name], stroke_width=2, **place)


def _colours(fractions: Array) -> Array:
    stops = np.linspace(0, 1, len(_RAMP))
    return np.stack([np.interp(fractions, stops, c) for c in _RAMP.T], -1).astype(np.uint8)


def _image(pixels: Array, x: int, y: int, width: int, height: int) -> str:
    return svg.tag(
        "image",
        href=f"data:image/png;base64,{base64.b64encode(_png(pixels)).decode()}",
        x=x,
        y=y,
        width=width,
        height=height,
        preserveAspectRatio="none",
        style="image-rendering:pixelated",
    )


def _png(pixels: Array) -> bytes:
    height, width, _ = pixels.shape
    lines = np.pad(pixels.reshape(height, -1), ((0, 0), (1, 0)))  # each starts with filter 0
    chunks = (
        b"IHDR" + struct.pack(">2I5B", width, height, 8, 2, 0, 0, 0),
        b"IDAT" + zlib.compress(lines.tobytes(), 1),
        b"IEND",
    )
    framed = (struct.pack(f">I{len(c)}sI", len(c) - 4, c, zlib.crc32(c)) for c in chunks)
    return b"\x89PNG\r\n\x1a\n" + b"".join(framed)
