"""Reads a bare (frozen) GraphDef as a SavedModel with one signature."""

from __future__ import annotations

import re
from dataclasses import dataclass
from pathlib import Path

from tfkit._arrays.tensor_spec import TensorSpec
from tfkit._formats.protobuf import Buffer, Message, delimited
from tfkit._formats.saved_model.graph_def import PLACEHOLDERS, Graph, Node, Scope, node_of
from tfkit._formats.saved_model.reader import MetaGraphInfo, SavedModelFile
from tfkit._formats.saved_model.signature_def import corrected
from tfkit._formats.saved_model.variables import StateFinder
from tfkit._formats.signature_info import DEFAULT_KEY, Port, SignatureInfo, in_natural_order

_FILLS_A_TABLE = re.compile("InitializeTable|LookupTableImport")
_VARIABLES = ("Variable", "VariableV2", "VarHandleOp")


@dataclass(frozen=True)
class FrozenGraphFile(SavedModelFile):
    table_fillers: tuple[str, ...] = ()
    variables: tuple[str, ...] = ()  # those that the outputs need, so that it is not frozen

    def serialized(self, graph: MetaGraphInfo) -> bytes:
        """A MetaGraphDef with the graph, and the collection of what loading must run."""
        nodes = b"".join(delimited(1, name.encode()) for name in self.table_fillers)
        collection = delimited(1, b"table_initializer") + delimited(2, delimited(1, nodes))
        return delimited(2, super().serialized(graph)) + delimited(4, collection)


def read_frozen_graph(
    path: Path, binary: Buffer, stamp: tuple[int, int], from_text: bytes | None = None
) -> FrozenGraphFile:
    graph = Graph(Message(binary))
    main, ops = graph.main, graph.ops()
    placeholders = [node for node in main.nodes.values() if node.op in PLACEHOLDERS]
    outputs = [port for node in _ends(main, placeholders) for port in _ports(node)]
    needed = {node.name: node for node in main.behind(port.tensor for port in outputs)}
    inputs = [port for n in placeholders for port in _ports(n, optional=n.name not in needed)]
    signature = SignatureInfo(DEFAULT_KEY, in_natural_order(inputs), in_natural_order(outputs))
    signature = corrected(signature, main.nodes, graph.producer)
    info = MetaGraphInfo(
        tags=(),
        written_by="",
        has_object_graph=False,
        signatures={DEFAULT_KEY: signature} if outputs else {},
        ops=ops,
        interfaces={},
        state={DEFAULT_KEY: StateFinder(graph, ops).changed_by(signature)},
        span=(0, len(binary)),
    )
    fillers = [node.name for node in main.nodes.values() if _FILLS_A_TABLE.match(node.op)]
    variables = [node.name for node in needed.values() if node.op in _VARIABLES]
    return FrozenGraphFile(path, (info,), stamp, from_text, tuple(fillers), tuple(variables))


def _ports(node: Node, *, optional: bool = False) -> list[Port]:
    dtypes = node.output_dtypes()
    tensors = [f"{node.name}:{index}" for index in range(len(dtypes))]
    return [
        Port(TensorSpec(tensor if tensors[1:] else node.name, dtype, None), tensor, None, optional)
        for tensor, dtype in zip(tensors, dtypes, strict=True)
        if dtype._kind != "h"
    ]


def _ends(main: Scope, placeholders: list[Node]) -> list[Node]:
    """The nodes that nothing reads, without what freezing and TF1's control flow leave over."""
    fed = {node.name for node in placeholders}
    for name in (reached := list(fed)):
        readers = {node.name for node, _ in main.readers.get(name, ())} - fed
        reached += readers
        fed |= readers
    read = {node_of(tensor) for node in main.nodes.values() for tensor in node.sources}
    switches = {node.name for node in main.nodes.values() if node.op == "Switch"}
    ends = [
        node
        for node in main.nodes.values()
        if node.name not in read
        and (node.name in fed or not fed)
        and node.op not in (*PLACEHOLDERS, "Switch")
        and not (node.op == "Identity" and switches.intersection(map(node_of, node.inputs)))
    ]
    return [node for node in ends if node.op != "Exit"] or ends
