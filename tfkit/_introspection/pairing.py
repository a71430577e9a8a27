"""Finds the tensors of two models that stand for the same values, and groups them by layer."""

from __future__ import annotations

import collections
import re
from dataclasses import dataclass, field

from tfkit._introspection.layers import op_paths
from tfkit._introspection.model_graph import ModelGraph, Node

Pair = tuple[str, str]  # a tensor of the first model, and its counterpart in the second


@dataclass
class PairedLayer:
    name: str
    ops: list[str] = field(default_factory=list)
    outputs: list[Pair] = field(default_factory=list)  # those that other layers, or the user, get
    inner: list[Pair] = field(default_factory=list)
    inputs: list[Pair] = field(default_factory=list)


class _Side:
    """A graph without the nodes that only quantize and dequantize."""

    def __init__(self, graph: ModelGraph) -> None:
        self.graph = graph
        self.nodes: list[Node] = []
        self._sources: dict[str, str] = {}
        for node in graph.nodes:
            if node.op in ("QUANTIZE", "DEQUANTIZE") and node.inputs and node.outputs:
                self._sources[node.outputs[0]] = self.source(node.inputs[0])
            elif node.outputs:
                self.nodes.append(node)
        self.made = {name for node in self.nodes for name in node.outputs}
        self.outputs = {key: self.source(name) for key, name in graph.outputs.items()}

    def source(self, tensor: str) -> str:
        return self._sources.get(tensor, tensor)


def _paths(name: str) -> list[str]:
    """Without the model's own name, which differs between two builds of one model."""
    return [path.partition("/")[2] if path.count("/") > 1 else path for path in op_paths(name)]


def _by_name(first: _Side, second: _Side) -> list[tuple[Node, Node]]:
    """For two graphs of one kind. The converter numbers equal names, each time in its own way."""
    groups: dict[tuple[str, ...], tuple[list[Node], list[Node]]] = {}
    for index, side in enumerate((first, second)):
        for node in side.nodes:
            name = ";".join(_paths(node.name))
            key = node.op, name.rstrip("0123456789") if side.graph.is_converted else name
            groups.setdefault(key, ([], []))[index].append(node)
    pairs = {
        a: b
        for xs, ys in groups.values()
        if len(xs) == len(ys)
        for a, b in zip(xs, ys, strict=True)
    }
    taken = set(pairs.values())
    rest = {node.name: node for node in second.nodes if node not in taken}
    pairs |= {n: rest[n.name] for n in first.nodes if n not in pairs and n.name in rest}
    is_alike = [node.op for node in first.nodes] == [node.op for node in second.nodes]
    if is_alike and len(pairs) < len(first.nodes):  # the layers were given other names
        return list(zip(first.nodes, second.nodes, strict=True))
    return list(pairs.items())


def _by_last_op(converted: _Side, source: _Side) -> list[tuple[Node, Node]]:
    """A fused node gives what the last of the ops in its name gave."""
    places = {_paths(node.name)[0]: place for place, node in enumerate(source.nodes)}
    pairs = {}
    for node in converted.nodes:
        *paths, last = _paths(node.name)
        digits = len(re.search(r"\d*$", last)[0])  # type: ignore[index]
        spellings = (last[: len(last) - cut] for cut in range(digits + 1))
        paths.append(next((path for path in spellings if path in places), ""))
        if found := [places[path] for path in paths if path in places]:
            pairs[source.nodes[max(found)]] = node
    return [(node, other) for other, node in pairs.items()]


def pair_layers(
    a: ModelGraph, b: ModelGraph, outputs: list[Pair]
) -> tuple[list[PairedLayer], list[str]]:
    """The layers that both have, in the order run, and the names of those that only one has.

    `outputs` pairs the names of the signatures' outputs.
    """
    # The converted model leads, since it has fewer tensors, and keep_float takes its names.
    step = -1 if b.is_converted and not a.is_converted else 1
    lead, other = [_Side(a), _Side(b)][::step]
    match = _by_name if a.is_converted == b.is_converted else _by_last_op
    partner: dict[str, str] = {}
    for node, twin in match(lead, other):
        if len(node.outputs) == len(twin.outputs):
            partner |= zip(node.outputs, twin.outputs, strict=True)
    for ours, theirs in (pair[::step] for pair in outputs):
        if lead.outputs.get(ours) in lead.made and other.outputs.get(theirs) in other.made:
            partner = {k: v for k, v in partner.items() if v != other.outputs[theirs]}
            partner[lead.outputs[ours]] = other.outputs[theirs]

    def paired(tensor: str) -> Pair:
        return (tensor, partner[tensor]) if step == 1 else (partner[tensor], tensor)

    readers: dict[str, set[str]] = collections.defaultdict(set)
    for node in lead.nodes:
        for tensor in node.inputs:
            readers[lead.source(tensor)].add(node.layer or node.name)
    layers: dict[str, PairedLayer] = {}
    for node in lead.nodes:
        name = node.layer or node.name
        layer = layers[name] = layers.pop(name, PairedLayer(name))  # it goes where its last node is
        layer.ops.append(node.op)
        for tensor in filter(partner.__contains__, map(lead.source, node.inputs)):
            if paired(tensor) not in (*layer.inputs, *layer.inner, *layer.outputs):
                layer.inputs.append(paired(tensor))
        for tensor in filter(partner.__contains__, node.outputs):
            if readers[tensor] - {name} or tensor in lead.outputs.values():
                layer.outputs.append(paired(tensor))
            elif readers[tensor]:
                layer.inner.append(paired(tensor))
    unpaired = [layer.name for layer in layers.values() if not layer.outputs]
    return [layer for layer in layers.values() if layer.outputs], unpaired
