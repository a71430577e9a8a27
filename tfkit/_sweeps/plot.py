"""Draws a sweep with matplotlib."""

from __future__ import annotations

import collections
import math
import numbers
from collections.abc import Sequence
from typing import Any

import numpy as np

from tfkit._errors import ArgumentError, UnsupportedError
from tfkit._sweeps.plan import label

Columns = dict[Any, list[Any]]
_LEGEND_LINES = 50  # no more can be told apart, by ten colours and five markers
_LEGEND_ROWS = 20
_AXIS_CHARACTERS = 40  # about as many fit side by side
_MARKERS = "os^Dv"
_LOG_SPAN = 50  # an axis is logarithmic when its largest value is this many times its smallest


def _are_numbers(column: Sequence[Any]) -> bool:
    given = [v[()] if isinstance(v, np.ndarray) else v for v in column if v is not None]
    return bool(given) and all(isinstance(value, numbers.Real) for value in given)


def _is_wide(values: Sequence[float]) -> bool:
    finite = sorted({value for value in values if np.isfinite(value)})
    if not finite or finite[0] <= 0 or finite[-1] < _LOG_SPAN * finite[0]:
        return False
    return len(finite) < 3 or bool(np.median(finite) < finite[-1] / 4)  # not evenly spaced


def _plain(text: object) -> str:
    return str(text).replace("$", r"\$")  # matplotlib typesets what stands between dollar signs


def plot(name: str, params: Columns, measures: Columns, x: Any, y: Any, ax: Any) -> Any:
    if not params:
        raise ArgumentError("there is nothing to plot: no trial with parameters has succeeded")
    numeric = [key for key, column in measures.items() if _are_numbers(column)]
    texts = {key: [str(label(value)) for value in column] for key, column in params.items()}
    counts = {key: len(set(column)) for key, column in texts.items()}
    x = x or max(params, key=lambda k: (counts[k] > 1, _are_numbers(params[k]), counts[k]))
    y = y or next(iter(numeric), "")
    for axis, choice, choices in (("x", x, list(params)), ("y", y, numeric)):
        if choice not in choices:
            raise ArgumentError(f"{axis} must be one of {choices}, not {choice!r}")

    is_numeric = _are_numbers(params[x])
    places = {text: place for place, text in enumerate(dict.fromkeys(texts[x]))}
    others = [key for key in params if key != x and counts[key] > 1]
    lines = collections.defaultdict(list)
    for row, height in enumerate(measures[y]):
        place = params[x][row] if is_numeric else places[texts[x][row]]
        if height is not None and place is not None:
            title = ", ".join(f"{key}={texts[key][row]}" for key in others)
            lines[title].append((float(place), float(height)))

    legend_columns = math.ceil(len(lines) / _LEGEND_ROWS)
    if ax is None:
        try:
            from matplotlib import pyplot
        except ImportError:
            raise UnsupportedError("plot needs matplotlib: pip install matplotlib") from None
        width, height = pyplot.rcParams["figure.figsize"]
        if 1 < len(lines) <= _LEGEND_LINES:  # room for the legend, in inches
            width += legend_columns * (0.6 + 0.07 * max(map(len, lines)))
        ax = pyplot.subplots(figsize=(width, height), layout="constrained")[1]
    for index, (title, points) in enumerate(lines.items()):
        style = _MARKERS[index // 10 % len(_MARKERS)] + ("-" if is_numeric else ":")
        ax.plot(*zip(*sorted(points), strict=True), style, label=_plain(title))
    across, up = ([point[k] for points in lines.values() for point in points] for k in (0, 1))
    if not is_numeric:
        is_crowded = len(places) * max(map(len, places)) > _AXIS_CHARACTERS
        slant = {"rotation": 35, "ha": "right", "rotation_mode": "anchor"} if is_crowded else {}
        ax.set_xticks(range(len(places)), [_plain(text) for text in places], **slant)
    elif _is_wide(across):
        ax.set_xscale("log")
    if _is_wide(up):
        ax.set_yscale("log")
    ax.set(xlabel=_plain(x), ylabel=_plain(y), title=_plain(name))
    if 1 < len(lines) <= _LEGEND_LINES:
        ax.legend(fontsize="small", loc="upper left", bbox_to_anchor=(1, 1), ncols=legend_columns)
    return ax
