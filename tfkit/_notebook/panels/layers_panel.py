"""The widget for a comparison by layers: error against depth, and any layer's two tensors."""

from __future__ import annotations

import functools
from collections.abc import Sequence

import ipywidgets as widgets

from tfkit._checking.reports import Report
from tfkit._display import Text
from tfkit._display.parts import printable
from tfkit._errors import ArgumentError
from tfkit._notebook.drawing import depth_plot, plots
from tfkit._notebook.panels.panel import Panel, Piece, field, html, replace_children, row
from tfkit._notebook.panels.tensor_panel import TensorPanel
from tfkit._runtimes.stderr import without_chatter


class LayersPanel(Panel):
    """It opens at the culprit."""

    def __init__(self, report: Report) -> None:
        if not report.layers or report._by_layer is None:
            raise ArgumentError("this report has no layers to explore; use compare(layers=True)")
        super().__init__(report._describe().title, f"{len(report.layers):,} layers")
        self._layers, self._verdict = report.layers, report._by_layer.verdict(report.ok)
        names = [layer.name for layer in self._layers]
        self._layer = field(
            widgets.Dropdown,
            "layer",
            300,
            options=[(printable(name), depth) for depth, name in enumerate(names)],
            value=names.index(report.culprit or names[-1]),
        )
        self._sample = field(widgets.BoundedIntText, "sample", 80, min=0, max=10**6)
        self._picture, self._inspector = widgets.HTML(), widgets.VBox()
        hits = [self._hit(*strip) for strip in depth_plot.strips(self._layers)]
        plot = widgets.Box([self._picture, *hits]).add_class("tk-overlay")
        controls = row([self._layer, self._sample])
        self.children = [self._head, plot, controls, self._result, self._inspector]
        self._watch(self._layer, self._sample)
        self._refresh()

    def _hit(self, depth: int, left: float, width: float) -> widgets.Button:
        name = printable(self._layers[depth].name)
        size = {"width": f"{width:.1f}px", "height": f"{depth_plot.HEIGHT}px", "padding": "0"}
        layout = {**size, "margin": f"0 0 0 {left:.1f}px"}
        hit = widgets.Button(description=name, tooltip=name, layout=layout)
        hit.on_click(functools.partial(lambda k, _: self._layer.set_trait("value", k), depth))
        return hit.add_class("tk-hit")

    def _draw(self) -> Sequence[Piece]:
        layer = self._layers[self._layer.value]
        self._picture.value = html([depth_plot.draw(self._layers, self._layer.value)])
        replace_children(self._inspector, [])
        with without_chatter():
            first, second = layer.tensors(self._sample.value)
        tensors = {"in the first model": first, "in the second model": second}
        if first.dtype.kind in "biuf":
            tensors["difference"] = plots.as_floats(second) - plots.as_floats(first)
        replace_children(self._inspector, [TensorPanel(v, k) for k, v in tensors.items()])
        errors = f"{layer.name}: error {layer.error:.2g}, of which its own {layer.own_error:.2g}"
        return [*self._verdict, Text(errors, "bad" if layer.is_bad else "plain")]
