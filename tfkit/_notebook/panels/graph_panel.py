"""The widget for an inference: the graph around a node, its reasons, and inputs to edit."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Sequence
from typing import Any

import ipywidgets as widgets

from tfkit._display import Text
from tfkit._display.parts import printable
from tfkit._inference.result import Inference
from tfkit._notebook.drawing.graph_picture import BOX_HEIGHT, BOX_WIDTH, MOST_BOXES, Box, Graph
from tfkit._notebook.panels.panel import Panel, Piece, field, html, row, show

_MOST_LISTED = 100
_MOST_INPUTS = 32
_MOST_EXPLAINED = 3


class GraphPanel(Panel):
    def __init__(self, result: Inference) -> None:
        super().__init__(result._program.title)
        self._original, self._edits = result, dict[str, str]()
        self._specs = {
            spec.name: field(widgets.Text, spec.name, 170, value=str(spec))
            for spec in result.inputs[:_MOST_INPUTS]
        }
        self._search = field(
            widgets.Text, "search", 170, placeholder="name or op", continuous_update=True
        )
        self._nodes = field(widgets.Dropdown, "node", 420)
        self._picture = widgets.HTML()
        # A picture can't call Python without a script, so clear buttons lie over its nodes.
        size = {"width": f"{BOX_WIDTH}px", "height": f"{BOX_HEIGHT}px"}
        self._hits = [widgets.Button(layout=size).add_class("tk-hit") for _ in range(MOST_BOXES)]
        self._boxes: list[Box] = []
        for place, hit in enumerate(self._hits):
            hit.on_click(functools.partial(self._clicked, place))
        overlay = widgets.Box([self._picture, *self._hits]).add_class("tk-overlay")
        rows = row(list(self._specs.values())), row([self._search, self._nodes])
        self.children = [self._head, *rows, overlay, self._result]
        self._centre, self._inference = 0, result
        self._adopt(result, None)
        self._watch(*self._specs.values())
        self._search.observe(lambda _: self._refresh(self._searched), "value")
        self._nodes.observe(lambda _: self._refresh(self._picked), "value")
        self._refresh()

    def _adopt(self, result: Inference, name: str | None) -> None:
        """Goes to the first finding that is new, or else stays at the node of that name."""
        steps, outputs = result._program.steps, result._program.outputs
        known = {f.node for f in self._inference.errors} if name is not None else set()
        self._inference, self._graph = result, Graph(result)
        self._texts = [f"{step.name} {step.operation.name}".lower() for step in steps]
        places = itertools.chain(
            (finding._step for finding in result.errors if finding.node not in known),
            (index for index, step in enumerate(steps) if step.name == name),
            (edge[0] for _, edge in outputs),
        )
        self._centre = next(places, 0)
        self._set_title(f"{result._program.title}, {len(steps):,} nodes", result._summary)

    def _matches(self) -> list[int]:
        """Nodes with findings come first, after one that has exactly the name."""
        wanted = self._search.value.lower().strip()
        name, _, output = wanted.rpartition(":")
        words, findings = wanted.split(), self._inference._findings_by_step
        found = [k for k, text in enumerate(self._texts) if all(word in text for word in words)]
        if not found and output.isdigit():  # a tensor's name
            found = [k for k, text in enumerate(self._texts) if text.startswith(f"{name} ")]
        start = f"{wanted} "
        return sorted(
            found, key=lambda k: (not self._texts[k].startswith(start), k not in findings)
        )

    def _searched(self) -> Sequence[Piece]:
        if self._search.value.strip():
            self._centre = next(iter(self._matches()), self._centre)
        return self._draw()

    def _picked(self) -> Sequence[Piece]:
        self._centre = self._nodes.value
        return self._draw()

    def _clicked(self, place: int, _: Any) -> None:
        if place < len(self._boxes):
            self._centre = self._boxes[place].step
            self._refresh()

    def _draw(self) -> Sequence[Piece]:
        first = {spec.name: str(spec) for spec in self._original.inputs}
        edits = {k: text.value for k, text in self._specs.items() if text.value != first[k]}
        steps = self._inference._program.steps
        if edits != self._edits:
            result = self._original._rerun(edits) if edits else self._original
            self._edits = edits
            self._adopt(result, steps[self._centre].name)
        if not steps:
            self._place([])
            return [Text("The graph has no nodes.", "muted")]
        self._list_nodes()
        picture, boxes = self._graph.draw(self._centre)
        self._picture.value = html([picture])
        self._place(boxes)
        return self._reasons()

    def _list_nodes(self) -> None:
        matches = self._matches()
        listed = matches[:_MOST_LISTED]
        listed = listed if self._centre in listed else [self._centre, *listed]
        steps, findings = self._inference._program.steps, self._inference._findings_by_step
        options = tuple(
            (
                printable(
                    f"{steps[k].name} ({steps[k].operation.name}){': clash' * (k in findings)}"
                ),
                k,
            )
            for k in listed
        )
        count = f"{len(matches):,} found" if matches else "none found"
        more = f", the first {_MOST_LISTED} listed" * (len(matches) > _MOST_LISTED)
        with self._nodes.hold_sync():
            self._nodes.description = f"node ({count}{more})"
            if options != self._nodes.options:
                self._nodes.options = options
            self._nodes.value = self._centre

    def _place(self, boxes: list[Box]) -> None:
        self._boxes = boxes
        for hit, box in itertools.zip_longest(self._hits, boxes):
            with hit.layout.hold_sync(), hit.hold_sync():
                show(hit, box is not None)
                if box is not None:
                    hit.layout.margin = f"{box.y}px 0 0 {box.x}px"
                    name = self._inference._program.steps[box.step].name
                    hit.description = hit.tooltip = printable(name)

    def _reasons(self) -> list[Piece]:
        result, index = self._inference, self._centre
        step = result._program.steps[index]
        findings = result._findings_by_step.get(index, [])[:_MOST_EXPLAINED]
        pieces: list[Piece] = [result._explainer.finding(finding) for finding in findings]
        if not findings:
            outputs = range(min(step.count, _MOST_EXPLAINED))
            pieces = [result._explainer.tensor((index, output)) for output in outputs]
            if (rest := step.count - len(pieces)) > 0:
                pieces.append(Text(f"and {rest:,} more outputs; explain() takes any", "muted"))
        if not pieces:
            ending = "; its results are the nodes under it" * (step.role == "call")
            pieces = [Text(f"{step.name} has no outputs of its own{ending}.", "muted")]
        return pieces
