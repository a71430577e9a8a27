"""Questions about a MetaGraphDef, and the edits that it gets before TensorFlow sees it."""

from __future__ import annotations

import itertools
import os
from collections.abc import Collection, Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

from tfkit._errors import FormatError
from tfkit._formats.saved_model.graph_def import node_of
from tfkit._formats.saved_model.reader import INIT_KEY
from tfkit._formats.saved_model.variables import CHANGES_STATE
from tfkit._runtimes.stderr import import_tensorflow

tf = import_tensorflow()  # a model's first call starts in this module


def parse(serialized: bytes, folder: Path) -> Any:
    from google.protobuf.message import DecodeError

    try:
        return tf.compat.v1.MetaGraphDef.FromString(serialized)
    except DecodeError:
        raise FormatError(f"the graph in {folder} is damaged; copy or export it again") from None


def _collection(meta_graph: Any, name: str) -> Any:
    from tensorflow.core.protobuf.meta_graph_pb2 import CollectionDef

    return meta_graph.collection_def.get(name, CollectionDef())


def init_nodes(meta_graph: Any) -> list[str]:
    """What must run once, after the variables are restored."""
    if INIT_KEY in meta_graph.signature_def:
        return [node_of(i.name) for i in meta_graph.signature_def[INIT_KEY].outputs.values()]
    for name in ("saved_model_main_op", "legacy_init_op", "table_initializer"):
        if nodes := _collection(meta_graph, name).node_list.value:
            return [node_of(node) for node in nodes]
    return []


def start_nodes(meta_graph: Any) -> list[str]:
    """Everything that loading runs."""
    restore = meta_graph.saver_def.restore_op_name
    return [*init_nodes(meta_graph), *([node_of(restore)] if restore else [])]


def _callees(node: Any) -> Iterator[str]:
    yield node.op  # the oldest functions are called as ops
    for value in node.attr.values():
        if value.HasField("func"):
            yield value.func.name
        elif value.HasField("list"):
            yield from (function.name for function in value.list.func)


class Dependencies:
    """Which nodes and functions of a GraphDef a run would use."""

    def __init__(self, graph_def: Any) -> None:
        self._graph_def = graph_def
        self._nodes = {node.name: node for node in graph_def.node}
        self._functions = {f.signature.name: f for f in graph_def.library.function}

    def nodes(self, fetches: Iterable[str], feeds: Collection[str] = ()) -> list[Any]:
        """The main graph's nodes behind `fetches`; a fed tensor needs nothing."""
        found: dict[str, Any] = {}
        pending = list(fetches)
        while pending:
            tensor = pending.pop()
            name = node_of(tensor)
            fed = tensor in feeds or f"{tensor}:0" in feeds
            if not fed and name not in found and name in self._nodes:
                found[name] = self._nodes[name]
                pending.extend(found[name].input)
        return list(found.values())

    def functions(self, nodes: Iterable[Any]) -> dict[str, Any]:
        found: dict[str, Any] = {}
        pending = list(nodes) if self._functions else []
        while pending:
            for name in _callees(pending.pop()):
                if name in self._functions and name not in found:
                    found[name] = self._functions[name]
                    pending.extend(found[name].node_def)
        return found

    def ops(self, fetches: Iterable[str], feeds: Collection[str] = ()) -> set[str]:
        return self._ops_under(self.nodes(fetches, feeds))

    def _ops_under(self, nodes: list[Any]) -> set[str]:
        inner = (node for f in self.functions(nodes).values() for node in f.node_def)
        return {node.op for node in (*nodes, *inner)}

    def subgraph(self, fetches: Iterable[str]) -> Any:
        """A new GraphDef with only what `fetches` need, in the original order."""
        names = {node.name for node in self.nodes(fetches)}
        result = type(self._graph_def)(versions=self._graph_def.versions)
        result.node.extend(node for node in self._graph_def.node if node.name in names)
        result.library.function.extend(self.functions(result.node).values())
        for node in result.node:
            node.attr.pop("_class", None)  # colocation may name a node that is gone
        return result

    def without(self, ops: Collection[str]) -> Any:
        """A new GraphDef without `ops` and whatever depends on them."""
        readers: dict[str, list[str]] = {}
        for node in self._graph_def.node:
            for tensor in node.input:
                readers.setdefault(node_of(tensor), []).append(node.name)
        pending = [n.name for n in self._graph_def.node if not self._ops_under([n]).isdisjoint(ops)]
        lost = set()
        while pending:
            if (name := pending.pop()) not in lost:
                lost.add(name)
                pending += readers.get(name, ())
        return self.subgraph(name for name in self._nodes if name not in lost)


def changes_state(ops: Iterable[str]) -> bool:
    return any(CHANGES_STATE.match(op) for op in ops)


def all_nodes(graph_def: Any) -> Iterator[Any]:
    return itertools.chain(graph_def.node, *(f.node_def for f in graph_def.library.function))


def rename_ops(meta_graph: Any, names: Mapping[str, str]) -> None:
    for node in all_nodes(meta_graph.graph_def):
        node.op = names.get(node.op, node.op)
    op_defs = meta_graph.meta_info_def.stripped_op_list.op
    for op_def in op_defs:
        op_def.name = names.get(op_def.name, op_def.name)
    op_defs.sort(key=lambda op_def: op_def.name)


def point_to_assets(meta_graph: Any, folder: Path) -> None:
    """Make each asset's tensor a constant with the file's present path."""
    from tensorflow.core.protobuf.meta_graph_pb2 import AssetFileDef

    assets = list(meta_graph.asset_file_def) or [
        AssetFileDef.FromString(packed.value)
        for packed in _collection(meta_graph, "saved_model_assets").any_list.value
    ]
    paths = {node_of(a.tensor_info.name): folder / "assets" / a.filename for a in assets}
    for node in meta_graph.graph_def.node if paths else ():
        if node.name in paths:
            node.op = "Const"
            del node.input[:]
            node.attr.clear()
            node.attr["dtype"].type = tf.string.as_datatype_enum
            node.attr["value"].tensor.CopyFrom(tf.make_tensor_proto(os.fsencode(paths[node.name])))
