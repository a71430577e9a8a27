"""The widget for a trace: walk its nodes, and open any of their tensors."""

from __future__ import annotations

from collections.abc import Sequence

import ipywidgets as widgets

from tfkit._display import Text
from tfkit._display.parts import printable
from tfkit._introspection.trace import Trace, short
from tfkit._notebook.panels.panel import Panel, Piece, button, field, replace_children, row, show
from tfkit._notebook.panels.tensor_panel import TensorPanel

_MOST_LISTED = 300


class TracePanel(Panel):
    """It opens at the first NaN or infinity, if there is one."""

    def __init__(self, trace: Trace) -> None:
        super().__init__("trace", f"{len(trace.nodes):,} nodes")
        self._trace, self._spoilt = trace, trace.first_nonfinite
        self._at = trace.nodes.index(self._spoilt) if self._spoilt else 0
        self._shown: int | None = None
        self._search = field(widgets.Text, "find a layer or an op", 160)
        self._nodes = field(widgets.Dropdown, "node", 300)
        self._tensors = field(widgets.Dropdown, "tensor", 300)
        self._inspector = widgets.VBox()
        steps = [button("Previous", lambda: self._step(-1)), button("Next", lambda: self._step(1))]
        controls = row([self._search, self._nodes, *steps, self._tensors])
        show(controls, bool(trace.nodes))
        self.children = [self._head, controls, self._result, self._inspector]
        self._watch(self._nodes, self._tensors)
        self._search.observe(lambda _: self._go_to(next(iter(self._matches()), self._at)), "value")
        self._refresh()

    def _label(self, index: int) -> str:
        node = self._trace.nodes[index]
        return printable(f"{index}: {node.op}, {short(node.layer or node.name)}")

    def _matches(self) -> list[int]:
        words = self._search.value.lower().strip()
        return [
            index
            for index, node in enumerate(self._trace.nodes)
            if any(words in text.lower() for text in (node.op, node.name, *node.layers))
        ]

    def _step(self, by: int) -> None:
        self._go_to(min(max(self._at + by, 0), len(self._trace.nodes) - 1))

    def _go_to(self, index: int) -> None:
        with self._paused():
            self._at, self._nodes.value = index, None
        self._refresh()

    def _draw(self) -> Sequence[Piece]:
        trace = self._trace
        notes = [Text(note, "muted") for note in trace.notes]
        if not trace.nodes:
            return [Text("No node ran.", "muted"), *notes]
        self._at = self._at if self._nodes.value is None else self._nodes.value
        matches = self._matches()
        nearest = sorted(matches, key=lambda index: abs(index - self._at))[:_MOST_LISTED]
        self._nodes.options = [(self._label(k), k) for k in sorted({self._at, *nearest})]
        self._nodes.value = self._at
        node = trace.nodes[self._at]
        if self._shown != self._at:
            self._shown = self._at
            sides = ("output", node.outputs), ("input", node.inputs)
            self._tensors.options = [
                (printable(f"{side} {short(name)}"), name)
                for side, names in sides
                for name in names
                if name in trace
            ]
            self._tensors.index = 0 if self._tensors.options else None
        name = self._tensors.value
        replace_children(self._inspector, [TensorPanel(trace[name], short(name))] if name else [])
        pieces: list[Piece] = [] if matches else [Text("No node matches.", "warn")]
        if node is self._spoilt:
            pieces.append(Text("The first NaN or infinity comes from this node.", "bad"))
        if held := trace.ranges.get(name):
            pieces.append(Text(f"As {held.dtype}, it can hold {held.low:.4g} to {held.high:.4g}."))
        if name is None:
            pieces.append(Text("None of this node's tensors is an array.", "muted"))
        return [*pieces, *notes]
