"""What `tfkit show` and a notebook say about a model, as parts and as plain data."""

from __future__ import annotations

import dataclasses
import sys
from collections.abc import Sequence
from typing import Any

from tfkit._arrays.tensor_spec import format_shape
from tfkit._display import Card, Code, Entry, Fields, Part, Section, Table, Text
from tfkit._formats.signature_info import Composite, Port, SignatureInfo
from tfkit._models.backends.base import Backend
from tfkit._models.backends.bundle import BundleBackend
from tfkit._models.backends.saved_model import SavedModelBackend
from tfkit._models.backends.tflite import LiteBackend
from tfkit._models.missing_ops import MissingOp
from tfkit._models.shipping import ships_without, shortest_route
from tfkit._spec import catalogue

_CAPTURES_SHOWN = 4
_STATE_SHOWN = 12


def _whole_of(port: Port, wholes: Sequence[Composite]) -> Composite | None:
    return next((whole for whole in wholes if port.spec.name in whole.parts), None)


def _notes(port: Port, wholes: Sequence[Composite]) -> list[str]:
    notes = [port.role] if port.role else []
    if whole := _whole_of(port, wholes):
        role = f"{whole.parts[port.spec.name]} of {whole.kind} {whole.name!r}"
        notes.append(f"probably the {role}" if whole.guessed else role)
    if port.optional:
        notes.append("has a default")
    if port.quantization:
        notes.append("scale {:.6g}, zero point {}".format(*port.quantization))
    return notes


def _ports_table(info: SignatureInfo) -> Table:
    rows: list[list[Entry]] = []
    for side, ports, wholes in (
        ("input", info.inputs, info.composite_inputs),
        ("output", info.outputs, info.composite_outputs),
    ):
        for port in ports:
            notes = _notes(port, wholes)
            if side == "input" and port.spec.name in info.examples:
                notes.append("serialized tf.Example")
            tensor = port.tensor if port.index is None else f"{port.index} ({port.tensor})"
            rows.append([Text(side, "muted"), port.spec.name, str(port.spec), tensor])
            rows[-1].append("; ".join(notes))
    if any(row[-1] for row in rows):
        return Table(["", "name", "type", "tensor", "note"], rows)
    return Table(["", "name", "type", "tensor"], [row[:-1] for row in rows])


def signature_parts(info: SignatureInfo) -> list[Part]:
    parts: list[Part] = [_ports_table(info)]
    for name, features in info.examples.items():
        rows = [
            [
                feature.name,
                f"{feature.dtype}{'[?]' if feature.shape is None else format_shape(feature.shape)}",
                "required" if feature.required else "optional",
            ]
            for feature in features
        ]
        table = Table(["feature", "type", ""], rows)
        parts.append(Section(f"tf.Example features of {name!r}", [table], folded=True))
    facts = []
    if info.function:
        facts.append(("function", f"{info.function.name}({', '.join(info.function.arguments)})"))
        if captures := info.function.captures:
            more = len(captures) - _CAPTURES_SHOWN
            listed = ", ".join(captures[:_CAPTURES_SHOWN])
            facts.append(("captures", f"{listed} and {more} more" if more > 0 else listed))
    if info.method and not info.method.endswith("/predict"):
        facts.append(("method", info.method))
    return [*parts, Fields(facts)] if facts else parts


def _source_of_answers(backend: Backend) -> str:
    if isinstance(backend, SavedModelBackend) and "tensorflow" in sys.modules:
        return f"the op registry of TensorFlow {sys.modules['tensorflow'].__version__}"
    return f"the op catalogue of TensorFlow {catalogue.VERSION}"


def _needs(backend: Backend, ops: Sequence[MissingOp]) -> Section:
    is_lite = isinstance(backend, LiteBackend)
    parts: list[Part] = []
    if ops:
        rows: list[list[Entry]] = [
            [Text(op.name, "warn" if op.runs_with else "bad"), str(op.nodes), op.remedy]
            for op in ops
        ]
        parts.append(Table(["op", "nodes", "remedy"], rows))
        parts += [Section(op.name, [Code(op._details)], folded=True) for op in ops if op._details]
    else:
        parts.append(Text("none", "good"))
    if is_lite and all(op.runs_with or backend.carried.find(op.name) for op in ops):
        without = ships_without(ops, backend.carried)
        labels = {"tensorflow": "ships without TensorFlow", "python": "ships without Python"}
        parts.append(
            Fields([(labels[key], "yes" if can else "no") for key, can in without.items()])
        )
    runtime = "LiteRT" if is_lite else "TensorFlow"
    return Section(f"ops that stock {runtime} lacks, by {_source_of_answers(backend)}", parts)


def _state(backend: Backend) -> list[Part]:
    if not (state := backend.state):
        return []
    rows = [[each.kind, each.name, str(each.spec or "")] for each in state[:_STATE_SHOWN]]
    more = [Text(f"and {len(state) - len(rows)} more", "muted")] * (len(state) > len(rows))
    rule = Text(
        "`tfkit run` resets it for each call, unless given --keep-state; "
        "in Python, choose with state='reset' or state='keep'",
        "muted",
    )
    return [Section("state that a call leaves for the next", [Table([""] * 3, rows), *more, rule])]


def _shipping(backend: Backend, ops: Sequence[MissingOp]) -> Section:
    route = shortest_route(backend, ops)
    summary = Text(route.summary, "plain" if route.way else "bad")
    return Section("to ship it to a device", [summary, *map(Code, route.commands)])


def _bundle_card(bundle: BundleBackend) -> Card:
    facts = [("signatures", ", ".join(bundle.signatures))]
    facts += [("other files", ", ".join(bundle.other_files))] * bool(bundle.other_files)
    members = map(model_card, bundle.members.values())
    return Card(str(bundle.path), [Fields(facts), *members], "MediaPipe bundle")


def model_card(backend: Backend) -> Card:
    if isinstance(backend, BundleBackend):
        return _bundle_card(backend)
    subtitle = {"keras": "Keras model", "GraphDef": "frozen graph", None: ".tflite"}[backend.origin]
    if isinstance(backend, SavedModelBackend) and not backend.origin:
        graph = backend.graph
        subtitle = f"{'TF2' if graph.has_object_graph else 'TF1'} SavedModel"
        subtitle += f", tags: {','.join(graph.tags) or 'none'}"
        subtitle += f", written by TensorFlow {graph.written_by}" if graph.written_by else ""
    parts: list[Part] = [
        Section(f"signature {key}", signature_parts(info))
        for key, info in backend.signatures.items()
    ]
    parts = parts or [Text("no signatures: it was saved without any", "warn")]
    ops = backend.missing_ops()
    parts += [*_state(backend), _needs(backend, ops), _shipping(backend, ops)]
    return Card(str(backend.path), [*parts, *backend.carried.parts()], subtitle)


def _port_data(port: Port, wholes: Sequence[Composite]) -> dict[str, Any]:
    spec = port.spec
    data = {"name": spec.name, "dtype": spec.dtype, "shape": spec.shape, "tensor": port.tensor}
    extra: dict[str, Any] = {}
    if port.index is not None:
        extra["index"] = port.index
    if port.role:
        extra["role"] = port.role
    if port.optional:
        extra["optional"] = True
    if whole := _whole_of(port, wholes):
        role = whole.parts[spec.name]
        extra["part"] = {"of": whole.name, "kind": whole.kind, "role": role}
        extra["part"]["guessed"] = whole.guessed
    if port.quantization:
        extra["quantization"] = dict(zip(("scale", "zero_point"), port.quantization, strict=True))
    return data | extra


def _signature_data(info: SignatureInfo) -> dict[str, Any]:
    return {
        "inputs": {p.spec.name: _port_data(p, info.composite_inputs) for p in info.inputs},
        "outputs": {p.spec.name: _port_data(p, info.composite_outputs) for p in info.outputs},
        "method": info.method,
        "function": info.function and dataclasses.asdict(info.function),
        "example_features": {
            name: [vars(feature) for feature in features]
            for name, features in info.examples.items()
        },
    }


def _graph_data(backend: Backend) -> dict[str, Any]:
    ops = backend.missing_ops()
    data: dict[str, Any] = {
        "tags": backend.tags,
        "signatures": {key: _signature_data(info) for key, info in backend.signatures.items()},
        "missing_ops": [
            {key: getattr(op, key) for key in ("name", "nodes", "runs_with", "remedy", "lowerable")}
            for op in ops
        ],
        "carried_ops": backend.carried.data(),
        "state": [
            {"name": each.name, "kind": each.kind}
            | ({"dtype": each.spec.dtype, "shape": each.spec.shape} if each.spec else {})
            for each in backend.state
        ],
        "shipping": dataclasses.asdict(shortest_route(backend, ops)),
    }
    if isinstance(backend, SavedModelBackend):
        return data | {"written_by": backend.graph.written_by}
    return data | {"ships_without": ships_without(ops, backend.carried)}


def model_data(backends: Sequence[Backend]) -> dict[str, Any]:
    """The document that `tfkit show --json` prints."""
    if isinstance(first := backends[0], BundleBackend):
        graphs = [{"member": name} | _graph_data(each) for name, each in first.members.items()]
    else:
        graphs = [_graph_data(backend) for backend in backends]
    return {
        "version": 1,
        "path": str(first.path),
        "format": first.origin or first.format,
        "catalogue": catalogue.VERSION,
        "graphs": graphs,
    }
