"""`signature.profile`: where the time of a call goes."""

from __future__ import annotations

import collections
import statistics
import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

from tfkit._display import Card, Drawn, Fields, Part, Section, Table, Text
from tfkit._introspection.model_graph import Arrays, ModelGraph, Node
from tfkit._introspection.trace import short

_SECONDS = 0.5  # it measures for about this long
_FEWEST_ROUNDS, _MOST_ROUNDS = 11, 300
_SHOWN_ROWS = 15
_BAR = 24


@dataclass(frozen=True)
class NodeTime:
    """One node's share of a call.

    Attributes
    ----------
    name, op : str
    layer : str or None
    seconds : float
    ran_by : str
        "XNNPACK", "LiteRT", "TensorFlow", "your kernel" and so on.
    piece : int or None
        In a plain call, XNNPACK runs the nodes that have the same number as one.
    """

    name: str
    op: str
    layer: str | None
    seconds: float
    ran_by: str
    piece: int | None


class Profile(Drawn):
    """The time of a warm call, by node.

    Attributes
    ----------
    nodes : list
        In the order run. Each has `name`, `op`, `layer`, `seconds`, `ran_by` and `piece`.
    seconds : float
        The median time of a plain call, measured apart from the nodes.
    by_op, by_layer : dict of str to float
        Seconds, the most first. Nodes outside any layer are under None.
    notes : list of str
    """

    def __init__(self, title: str, nodes: list[NodeTime], seconds: float, notes: list[str]) -> None:
        self._title, self.nodes, self.seconds, self.notes = title, nodes, seconds, notes
        self.by_op = self._totals(lambda node: node.op)
        self.by_layer = self._totals(lambda node: node.layer)

    def _totals(self, key: Callable[[NodeTime], Any]) -> dict[Any, float]:
        totals: dict[Any, float] = collections.defaultdict(float)
        for node in self.nodes:
            totals[key(node)] += node.seconds
        return dict(sorted(totals.items(), key=lambda item: -item[1]))

    def _section(self, title: str, columns: list[str], totals: Mapping[Any, float]) -> Section:
        """The keys of `totals` are the texts for `columns`."""
        whole, most = sum(totals.values()) or 1, max(totals.values(), default=0) or 1
        rows = [
            [*map(short, key), duration(seconds), f"{seconds / whole:.0%}", bar(seconds / most)]
            for key, seconds in list(totals.items())[:_SHOWN_ROWS]
        ]
        parts: list[Part] = [Table([*columns, "time", "share", ""], rows)]
        if rest := list(totals.values())[_SHOWN_ROWS:]:
            parts.append(Text(f"and {len(rest):,} more, in {duration(sum(rest))}", "muted"))
        return Section(title, parts)

    def _describe(self) -> Card:
        def runner(node: NodeTime) -> str:
            return f"{node.ran_by}, piece {node.piece}" if node.piece else node.ran_by

        total = sum(node.seconds for node in self.nodes)
        parts: list[Part] = [
            Fields([("a plain call", duration(self.seconds)), ("its nodes", duration(total))]),
            self._section("By op", ["op"], self._totals(lambda n: (n.op,))),
        ]
        if any(self.by_layer):
            by_layer = self._totals(lambda n: (n.layer or "(none)",))
            parts.append(self._section("By layer", ["layer"], by_layer))
        by_node = self._totals(lambda n: (n.name, n.op, runner(n)))
        parts += [
            self._section("By node", ["node", "op", "ran by"], by_node),
            self._section("Who ran them", ["ran by"], self._totals(lambda n: (runner(n),))),
        ]
        return Card("profile", [*parts, *(Text(n, "muted") for n in self.notes)], self._title)

    def _data(self) -> dict[str, Any]:
        return {
            "subject": self._title,
            "seconds": self.seconds,
            "nodes": [vars(node) for node in self.nodes],
            "by_op": self.by_op,
            "by_layer": {name: seconds for name, seconds in self.by_layer.items() if name},
            "notes": self.notes,
        }


def bar(share: float) -> str:
    return "█" * round(_BAR * share) or "▏" * (share > 0)


def duration(seconds: float) -> str:
    scale, unit = (1, "s") if seconds >= 1 else (1e3, "ms") if seconds >= 1e-3 else (1e6, "us")
    return f"{seconds * scale:.1f} {unit}" if seconds else "0"


def profile(graph: ModelGraph, inputs: Arrays) -> Profile:
    timing = graph.timing(inputs)
    timing.call(), timing.nodes()
    calls: list[float] = []
    rounds: list[Mapping[Node, float]] = []
    end = time.perf_counter() + _SECONDS
    while len(calls) < _FEWEST_ROUNDS or (len(calls) < _MOST_ROUNDS and time.perf_counter() < end):
        start = time.perf_counter()
        timing.call()
        calls.append(time.perf_counter() - start)
        rounds.append(timing.nodes())
    # Other programs interrupt a few nodes in each round, so a node's share comes from its quicker
    # rounds. The nodes' total is measured against the plain call of the same round.
    every = dict.fromkeys([*graph.nodes, *(node for each in rounds for node in each)])
    shares = {n: sorted(each.get(n, 0.0) for each in rounds)[len(rounds) // 4] for n in every}
    ratio = statistics.median(sum(r.values()) / call for r, call in zip(rounds, calls, strict=True))
    seconds, notes = statistics.median(calls), [*timing.notes, *graph.notes]
    scale = seconds * ratio / (sum(shares.values()) or 1)
    nodes = [
        NodeTime(node.name, node.op, node.layer, share * scale, *timing.ran_by(node))
        for node, share in shares.items()
    ]
    if (outside := seconds - sum(node.seconds for node in nodes)) > 0.15 * seconds:
        notes.append(f"{duration(outside)} of a call is outside its nodes, as in copying tensors.")
    elif -outside > 0.15 * seconds:
        notes.append("Run apart, the nodes take longer than a plain call; go by their shares.")
    return Profile(graph.title, nodes, seconds, notes)
