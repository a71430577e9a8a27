"""`signature.trace`: the tensors of one run."""

from __future__ import annotations

import difflib
from collections.abc import Iterable, Iterator, Mapping

import numpy as np

from tfkit._arrays.casting import Array
from tfkit._arrays.closeness import is_inexact
from tfkit._display import Card, Drawn, Entry, Part, Table, Text
from tfkit._errors import ArgumentError, Error, NotFoundError
from tfkit._introspection.model_graph import Arrays, ModelGraph, Node, Range

_SHOWN_NODES = 200


class _NoSuchTensor(NotFoundError, KeyError):
    __str__ = Error.__str__  # KeyError's would quote the message


class Trace(Drawn, Mapping[str, Array]):
    """The tensors of one run, by name. Quantized ones are given as real values.

    The name of one of the signature's inputs or outputs, or of a layer, works as a key too.

    Attributes
    ----------
    nodes : list
        In the order run. Each has `name`, `op`, `layer`, `layers`, and the tensor names
        `inputs` and `outputs`.
    ranges : dict
        For each quantized tensor: its `low`, `high`, `scale`, `zero_point` and `dtype`.
    first_nonfinite : node or None
        The first node that gives a NaN or an infinity.
    notes : list of str
    """

    __eq__, __hash__ = object.__eq__, object.__hash__  # a mapping's would compare arrays

    def __init__(self, graph: ModelGraph, nodes: list[Node], stored: Arrays) -> None:
        self._graph, self._stored = graph, stored
        self.nodes, self.notes = nodes, list(graph.notes)
        named = (name for node in nodes for name in (*node.inputs, *node.outputs))
        constants = [name for name in (*named, *graph.outputs.values()) if name in graph.constants]
        self._names = dict.fromkeys([*stored, *constants])
        self.ranges: dict[str, Range] = {k: v for k, v in graph.ranges.items() if k in self._names}
        last = {layer: node.outputs[0] for node in nodes for layer in node.layers if node.outputs}
        self._aliases = last | graph.inputs | graph.outputs

    def __getitem__(self, name: str) -> Array:
        tensor = name if name in self._names else self._aliases.get(name, "")
        if tensor not in self._names:
            advice = _nearest(name, [*self._names, *self._aliases]) or "see trace.nodes"
            raise _NoSuchTensor(f"this trace has no tensor {name!r}; {advice}")
        if tensor in self._stored:
            return self._graph.real(tensor, self._stored[tensor])
        return self._graph.constants[tensor]()

    def __iter__(self) -> Iterator[str]:
        return iter(self._names)

    def __len__(self) -> int:
        return len(self._names)

    def _is_finite(self, name: str) -> bool:
        array = self._stored.get(name)
        return array is None or not is_inexact(array) or bool(np.isfinite(array).all())

    @property
    def first_nonfinite(self) -> Node | None:
        return next(
            (node for node in self.nodes if not all(map(self._is_finite, node.outputs))), None
        )

    def _ipython_key_completions_(self) -> list[str]:
        return [*self._aliases, *self._names]

    def _row(self, node: Node, name: str) -> list[Entry]:
        array, held = self[name], self.ranges.get(name)
        values = ""
        if array.size and array.dtype.kind not in "OSc":
            values = f"{float(array.min()):.4g} to {float(array.max()):.4g}"
        dtype = held.dtype if held else "string" if array.dtype == object else array.dtype.name
        return [
            node.layer or "",
            node.op,
            f"{dtype}{list(array.shape)}",
            Text(values, "plain" if self._is_finite(name) else "bad"),
            f"{held.low:.4g} to {held.high:.4g}" if held else "",
            short(name),
        ]

    def _describe(self) -> Card:
        made = [
            (node, name) for node in self.nodes for name in node.outputs if name in self._stored
        ]
        columns = ["layer", "op", "output", "values", "can hold" * bool(self.ranges), "tensor"]
        parts: list[Part] = [Table(columns, [self._row(*each) for each in made[:_SHOWN_NODES]])]
        if len(made) > _SHOWN_NODES:
            parts.append(Text(f"and {len(made) - _SHOWN_NODES:,} more; see trace.nodes", "muted"))
        if node := self.first_nonfinite:
            where = f"{node.op} {short(node.name)!r}" + f", in layer {node.layer!r}" * bool(
                node.layer
            )
            given = [k for k, name in self._graph.inputs.items() if not self._is_finite(name)]
            also = f" Input {given[0]!r} has one already." if given else ""
            parts.insert(0, Text(f"The first NaN or infinity comes from {where}.{also}", "bad"))
        parts += [Text(note, "muted") for note in self.notes]
        return Card("trace", parts, f"{len(self.nodes):,} nodes of {self._graph.title}")


def short(name: str) -> str:
    return name if len(name) <= 60 else f"{name[:57]}..."


def _nearest(name: object, known: Iterable[str]) -> str:
    near = difflib.get_close_matches(str(name), list(known), n=1)
    return f"did you mean {near[0]!r}?" if near else ""


def _chosen(graph: ModelGraph, only: str | Iterable[str]) -> list[Node]:
    names = {node: {node.name, node.op, *node.layers, *node.outputs} for node in graph.nodes}
    wanted = [only] if isinstance(only, str | Node) or not np.iterable(only) else list(only)
    wanted = [each.name if isinstance(each, Node) else each for each in wanted]
    known = set().union(*names.values())
    for name in wanted:
        if not isinstance(name, str) or name not in known:
            advice = _nearest(name, known) or "name layers, nodes, ops or tensors"
            raise ArgumentError(f"only= has {name!r}, which {graph.title} lacks; {advice}")
    return [node for node in graph.nodes if not names[node].isdisjoint(wanted)]


def trace(graph: ModelGraph, inputs: Arrays, only: str | Iterable[str] | None) -> Trace:
    nodes = graph.nodes if only is None else _chosen(graph, only)
    given = {graph.inputs[name]: array.copy() for name, array in inputs.items()}
    named = [name for node in nodes for name in (*node.inputs, *node.outputs)]
    names = dict.fromkeys([*named, *graph.outputs.values()])
    wanted = [name for name in names if name not in given and name not in graph.constants]
    return Trace(graph, list(nodes), given | graph.bind(wanted)(inputs, {}))
