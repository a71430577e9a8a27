"""Reads saved_model.pb and saved_model.pbtxt without TensorFlow."""

from __future__ import annotations

import os
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path

from tfkit._errors import FormatError
from tfkit._formats.protobuf import Buffer, Message
from tfkit._formats.saved_model.example_features import PARSERS, find_features
from tfkit._formats.saved_model.graph_def import Graph, OpUse, node_of, read_dtype
from tfkit._formats.saved_model.signature_def import corrected, read_functions, read_signature
from tfkit._formats.saved_model.variables import StateFinder
from tfkit._formats.signature_info import SignatureInfo, State, guess_composites, natural
from tfkit._spec import catalogue, protos

INIT_KEY = "__saved_model_init_op"
_NOT_CALLABLE = (INIT_KEY, "__saved_model_train_op")


@dataclass(frozen=True)
class MetaGraphInfo:
    """One graph of a SavedModel."""

    tags: tuple[str, ...]
    written_by: str  # a TensorFlow version
    has_object_graph: bool
    signatures: Mapping[str, SignatureInfo]
    ops: Mapping[str, OpUse]
    interfaces: Mapping[str, str]  # as text, of the listed ops that TensorFlow lacks
    state: Mapping[str, tuple[State, ...]]  # what each signature changes
    span: tuple[int, int]  # where its MetaGraphDef lies in the binary form


@dataclass(frozen=True)
class SavedModelFile:
    path: Path  # saved_model.pb or saved_model.pbtxt
    graphs: tuple[MetaGraphInfo, ...]
    stamp: tuple[int, int]
    from_text: bytes | None = field(default=None, repr=False)

    def serialized(self, graph: MetaGraphInfo) -> bytes:
        """The MetaGraphDef that `graph` describes, unless the model has changed since."""
        try:
            with self.path.open("rb") as file:
                if stamp_of(file.fileno()) == self.stamp:
                    start, end = graph.span
                    file.seek(start)
                    return self.from_text[start:end] if self.from_text else file.read(end - start)
        except OSError as error:
            raise FormatError(f"{self.path} can no longer be read: {error.strerror}") from None
        raise FormatError(f"{self.path} has changed since tfkit.load read it; load it again")


def stamp_of(file: int | Path) -> tuple[int, int]:
    status = os.stat(file)
    return status.st_size, status.st_mtime_ns


def text_to_binary(text: bytes, message: str = "SavedModel") -> bytes:
    from google.protobuf import text_format

    model = protos.message_class(message)()
    pool = model.DESCRIPTOR.file.pool
    try:
        text_format.Parse(
            text.decode("utf-8-sig"), model, descriptor_pool=pool, allow_unknown_field=True
        )
    except (text_format.Error, ValueError, TypeError, RecursionError) as error:
        raise FormatError(str(error).partition("\n")[0][:200]) from None
    binary: bytes = model.SerializeToString()
    return binary


def read_graphs(binary: Buffer) -> tuple[MetaGraphInfo, ...]:
    graphs = tuple(map(_read_graph, list(Message(binary).messages(2))))
    if not graphs:
        raise FormatError("it holds no graph")
    return graphs


def _read_graph(message: Message) -> MetaGraphInfo:
    if (graph_def := message.find(2)) is None:
        raise FormatError("one of its graphs has no GraphDef")
    graph = Graph(graph_def)
    ops = graph.ops()
    stated = message.mapping(5)
    keys = sorted((key for key in stated if key not in _NOT_CALLABLE), key=natural)
    signatures = [read_signature(key, stated[key], graph.main.output_dtype) for key in keys]
    if object_graph := message.find(7):
        functions = read_functions(object_graph)
        signatures = [
            replace(s, function=functions.get(s.key), composite_inputs=guess_composites(s.inputs))
            for s in signatures
        ]
    else:
        nodes = graph.main.pick(
            {node_of(p.tensor) for s in signatures for p in s.inputs + s.outputs}
        )
        signatures = [corrected(signature, nodes, graph.producer) for signature in signatures]
    if not PARSERS.isdisjoint(ops):
        signatures = [_with_examples(signature, graph) for signature in signatures]
    about, finder = message.message(1), StateFinder(graph, ops)
    return MetaGraphInfo(
        tags=tuple(about.texts(4)),
        written_by=about.text(5),
        has_object_graph=object_graph is not None,
        signatures={signature.key: signature for signature in signatures},
        ops=ops,
        interfaces=_interfaces(about.message(2)),
        state={signature.key: finder.changed_by(signature) for signature in signatures},
        span=(message.start, message.end),
    )


def _interfaces(op_list: Message) -> dict[str, str]:
    def argument(arg: Message) -> str:
        kind = arg.text(4) or arg.text(6) or read_dtype(arg.integer(3))
        return f"{arg.text(1)}: {arg.text(5)} * {kind}" if arg.text(5) else f"{arg.text(1)}: {kind}"

    found = {}
    for op in op_list.messages(1):
        if not catalogue.has(name := op.text(1)):
            inputs, outputs = (", ".join(map(argument, op.messages(side))) for side in (2, 3))
            attrs = ", ".join(f"{attr.text(1)}: {attr.text(2)}" for attr in op.messages(4))
            found[name] = f"{name}({inputs}) -> ({outputs})" + f"\n  attrs: {attrs}" * bool(attrs)
    return found


def _with_examples(signature: SignatureInfo, graph: Graph) -> SignatureInfo:
    examples = {
        port.spec.name: features
        for port in signature.inputs
        if port.spec.dtype == "string" and (features := find_features(graph, port.tensor))
    }
    return replace(signature, examples=examples)
