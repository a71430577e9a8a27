"""Each layer's error against its depth, on a logarithmic scale."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence

import numpy as np

from tfkit._introspection.layer_comparison import LayerComparison
from tfkit._notebook.drawing import plots, svg

HEIGHT = 200
_MOST_STRIPS = 160
_DECADES = 6


def _frame(layers: Sequence[LayerComparison]) -> plots.Frame:
    errors = [e for layer in layers for e in (layer.error, layer.own_error) if 0 < e < math.inf]
    top = math.ceil(math.log10(max(errors, default=1)))
    bottom = max(math.floor(math.log10(min(errors, default=1))) - 1, top - _DECADES)
    return plots.Frame(HEIGHT, (-0.5, len(layers) - 0.5), (bottom, top))


def strips(layers: Sequence[LayerComparison]) -> Iterator[tuple[int, float, float]]:
    """Where to click: a layer, a left edge and a width. A strip of several stands for the worst."""
    frame = _frame(layers)
    for depths in np.array_split(np.arange(len(layers)), min(len(layers), _MOST_STRIPS)):
        left, right = frame.x(depths[0] - 0.5), frame.x(depths[-1] + 0.5)
        yield max(depths.tolist(), key=lambda k: layers[k].own_error), left, right - left


def draw(layers: Sequence[LayerComparison], chosen: int) -> str:
    frame = _frame(layers)
    (bottom, top), step = frame.down, frame.x(1) - frame.x(0)

    def y(error: float) -> float:
        power = top if math.isnan(error) else math.log10(error) if error else bottom
        return float(frame.y(min(max(power, bottom), top)))

    band = {"x": frame.x(chosen - 0.5), "y": y(math.inf), "height": frame.bottom - y(math.inf)}
    children = [
        svg.tag("rect", width=max(step, 2.0), fill="#8883", **band),
        *frame.axes(whole_x=True, whole_y=True, y_label=lambda power: f"{10.0**power:g}"),
    ]
    for depth, layer in enumerate(layers):
        width, height = max(min(step * 0.7, 24.0), 1.0), frame.bottom - y(layer.own_error)
        box = {"x": frame.x(depth) - width / 2, "y": y(layer.own_error), "height": height}
        colour = svg.RED if layer.is_bad else "#999"
        children.append(svg.tag("rect", width=width, fill=colour, **box))
    points = " ".join(f"{frame.x(k):.1f},{y(layer.error):.1f}" for k, layer in enumerate(layers))
    children.append(
        svg.tag("polyline", points=points, fill="none", stroke=svg.BLUE, stroke_width=2)
    )
    children += plots.legend({"error so far": svg.BLUE, "own error": "#999", "bad layer": svg.RED})
    return frame.picture("error against depth", children, can_shrink=False)
