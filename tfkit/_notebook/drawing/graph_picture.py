"""A picture of the few nodes around one node of an inference, however large its graph."""

from __future__ import annotations

import collections
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from tfkit._inference.result import Inference
from tfkit._notebook.drawing import svg
from tfkit.fulltype._nodes import Edge
from tfkit.fulltype._types import brief

_REACH, _PER_ROW = 2, 4  # rows on either side of the node, and nodes in a row
MOST_BOXES = 2 * _REACH * _PER_ROW + 1
BOX_WIDTH, BOX_HEIGHT = 184, 36
_SLOT, _ROW, _MARGIN = 216, 84, 18
_NAME, _LABEL = 26, 35  # characters that fit in a box, and under it


class Link(NamedTuple):
    source: int
    target: int
    edge: Edge | None  # None ties a call to one of its results


class Box(NamedTuple):
    step: int
    x: int
    y: int


class Graph:
    def __init__(self, result: Inference) -> None:
        self._result, self._program = result, result._program
        self._findings = result._findings_by_step
        self._results_of = collections.defaultdict(list)
        for index, step in enumerate(self._program.steps):
            if step.call is not None:
                self._results_of[step.call].append(index)

    def _links(self, index: int, is_upward: bool) -> list[Link]:
        step = self._program.steps[index]
        if is_upward:
            links = [Link(edge[0], index, edge) for edge in step.inputs]
            return links if step.call is None else [*links, Link(step.call, index, None)]
        edges = [(index, output) for output in range(step.count)]
        links = [Link(index, k, e) for e in edges for k, _ in self._program.readers.get(e, ())]
        return links + [Link(index, k, None) for k in self._results_of.get(index, ())]

    def _clash(self, link: Link) -> str | None:
        """The colour of a link whose tensor is a side of a finding."""
        for finding in self._findings.get(link.target, ()):
            if link.edge and any(side.edge == link.edge for side in finding._sides):
                return svg.AMBER if finding.harmless else svg.RED
        return None

    def _rows(self, centre: int, is_upward: bool) -> Iterator[tuple[list[int], list[Link], int]]:
        """Outwards: each row's nodes, their links to the last row, and how many are left out."""
        last = [centre]
        for _ in range(_REACH):
            links = [link for index in last for link in self._links(index, is_upward)]
            ends = [link.source if is_upward else link.target for link in links]
            marked = {e for e, k in zip(ends, links, strict=True) if self._clash(k)}
            found = list(dict.fromkeys(ends))
            by_interest = sorted(found, key=lambda k: k not in marked and k not in self._findings)
            kept = set(by_interest[:_PER_ROW])
            if not kept:
                return
            last = [index for index in found if index in kept]
            shown = [link for end, link in zip(ends, links, strict=True) if end in kept]
            yield last, list(dict.fromkeys(shown)), len(found) - len(last)

    def draw(self, centre: int) -> tuple[str, list[Box]]:
        above, below = list(self._rows(centre, True))[::-1], list(self._rows(centre, False))
        rows = [*((r, n) for r, _, n in above), ([centre], 0), *((r, n) for r, _, n in below)]
        gaps = [links for _, links, _ in (*above, *below)]
        width = _SLOT * max(2, *(len(steps) for steps, _ in rows)) + 2 * _MARGIN
        placed = [
            {
                index: Box(index, _left(k, len(steps), width), _MARGIN + _ROW * number)
                for k, index in enumerate(steps)
            }
            for number, (steps, _) in enumerate(rows)
        ]
        children = []
        for number, (boxes, links) in enumerate(zip(placed, [*gaps, []], strict=True)):
            for box in boxes.values():
                own = [link for link in links if link.source == box.step]
                children += [self._curve(box, placed[number + 1][k.target], k) for k in own]
                children += self._labels(box, own)
                children.append(self._box(box, number == len(above)))
            if left_out := rows[number][1]:
                y = _MARGIN + _ROW * number - 5
                children.append(svg.text(width, y, f"and {left_out:,} more", "end", opacity="0.7"))
        height = _ROW * len(rows) + _MARGIN - 24
        picture = svg.picture(width, height, "graph", children, "font-family:monospace")
        return picture, [box for boxes in placed for box in boxes.values()]

    def _box(self, box: Box, is_centre: bool) -> str:
        step, findings = self._program.steps[box.step], self._findings.get(box.step, ())
        colour, kind = (svg.BLUE if is_centre else "#888"), step.operation.name
        if findings:
            is_harmless = all(finding.harmless for finding in findings)
            colour = svg.AMBER if is_harmless else svg.RED
            kind = f"{_head(kind, _NAME - 7)}: clash"
        shape = {"x": box.x, "y": box.y, "width": BOX_WIDTH, "height": BOX_HEIGHT, "rx": 6}
        look = {"fill_opacity": "0.12", "stroke_width": "2.5" if is_centre else "1"}
        middle = box.x + BOX_WIDTH // 2
        children = [
            svg.tag("rect", fill=colour, stroke=colour, **shape, **look),
            svg.text(middle, box.y + 15, _tail(step.name, _NAME), font_weight=600),
            svg.text(middle, box.y + 29, _head(kind, _NAME), opacity="0.75"),
        ]
        return svg.tag("g", children)

    def _curve(self, source: Box, target: Box, link: Link) -> str:
        """From under the source's label to the target, leaning towards where it comes from."""
        x0, y0 = source.x + BOX_WIDTH // 2, source.y + BOX_HEIGHT + (17 if link.edge else 0)
        x1 = target.x + BOX_WIDTH // 2 + (source.x - target.x) // 9
        y1, colour = target.y - 5, self._clash(link)
        path = f"M{x0} {y0}C{x0} {y1 - 6} {x1} {y0 + 6} {x1} {y1}"
        look = {"stroke": colour or "#888", "stroke_width": "2" if colour else "1"}
        dashes = {} if link.edge else {"stroke_dasharray": "3 3"}
        curve = svg.tag("path", d=path, fill="none", **look, **dashes)
        return curve + svg.tag("path", d=f"M{x1 - 3} {y1 - 1}h6l-3 6z", fill=colour or "#888")

    def _labels(self, box: Box, links: Sequence[Link]) -> list[str]:
        """The types of the tensors that leave a node."""
        count = self._program.steps[box.step].count
        by_interest = sorted(links, key=lambda link: not self._clash(link))
        edges = [link.edge for link in by_interest if link.edge]
        edges = edges or [(box.step, output) for output in range(min(count, 4))]
        words = "; ".join(dict.fromkeys(map(self._type, edges)))
        colour = self._clash(by_interest[0]) if links else None
        x, y = box.x + BOX_WIDTH // 2, box.y + BOX_HEIGHT + 13
        look = {"fill": colour or "currentColor", "font_size": 10}
        return [svg.text(x, y, _head(words, _LABEL), **look)] if words else []

    def _type(self, edge: Edge) -> str:
        spec = self._result._analysis.spec(edge)
        return str(spec) if spec.full_type.id in ("UNSET", "TENSOR") else brief(spec.full_type)


def _left(place: int, count: int, width: int) -> int:
    return (width - _SLOT * count) // 2 + _SLOT * place + (_SLOT - BOX_WIDTH) // 2


def _head(text: str, most: int) -> str:
    return text if len(text) <= most else f"{text[: most - 1]}\N{HORIZONTAL ELLIPSIS}"


def _tail(text: str, most: int) -> str:
    return _head(text[::-1], most)[::-1]
