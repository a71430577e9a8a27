"""Reads a .tflite file without LiteRT. Field ids are those of LiteRT's schema.fbs."""

from __future__ import annotations

import functools
from collections.abc import Iterator
from dataclasses import dataclass, replace

from tfkit._arrays import dtypes
from tfkit._arrays.tensor_spec import TensorSpec
from tfkit._errors import FormatError
from tfkit._formats.protobuf import Buffer, Message
from tfkit._formats.saved_model.signature_def import read_signature
from tfkit._formats.signature_info import (
    DEFAULT_KEY,
    Port,
    SignatureInfo,
    Sizes,
    in_natural_order,
    natural,
)
from tfkit._formats.tflite.detection import DETECTOR, detection_outputs
from tfkit._formats.tflite.flatbuffer import Reader, Table

IDENTIFIER = b"TFL3"
_CUSTOM = 32
_SIGNATURES_METADATA = "signature_defs_metadata"
# For each builtin that has subgraphs: its options' field, and the fields there that name them.
_CALLS = {
    31: (4, (0,)),  # CALL
    118: (4, (0, 1)),  # IF
    119: (4, (0, 1)),  # WHILE
    129: (4, (0,)),  # CALL_ONCE
    173: (12, (4,)),  # STABLEHLO_CUSTOM_CALL
    174: (12, (1,)),  # STABLEHLO_REDUCE
    190: (12, (6,)),  # STABLEHLO_SCATTER
    198: (12, (5,)),  # STABLEHLO_REDUCE_WINDOW
    199: (12, (2,)),  # STABLEHLO_SORT
    200: (12, (0, 1)),  # STABLEHLO_WHILE
    206: (12, (1,)),  # STABLEHLO_COMPOSITE
    209: (12, (0,)),  # STABLEHLO_CASE
}
_CALLS_A_LIST = (173, 209)


@dataclass(frozen=True)
class Operator:
    """One node. A spec's name is its tensor's, and an omitted optional input is None."""

    subgraph: int
    index: int
    builtin_code: int
    custom_name: str | None  # "FlexErf" or "OnePole"; None for a builtin
    options: bytes  # a custom node's raw options
    inputs: tuple[TensorSpec | None, ...]
    outputs: tuple[TensorSpec | None, ...]
    input_indices: tuple[int, ...]
    output_indices: tuple[int, ...]
    calls: tuple[int, ...]  # subgraphs

    @property
    def name(self) -> str:
        if self.custom_name is not None:
            return self.custom_name
        return _builtin_names().get(self.builtin_code, f"BUILTIN_{self.builtin_code}")


@functools.cache
def _builtin_names() -> dict[int, str]:
    from ai_edge_litert.schema_py_generated import BuiltinOperator

    return {code: name for name, code in vars(BuiltinOperator).items() if name.isupper()}


class TfliteFile:
    """A model's signatures, custom nodes and metadata; other nodes are read on request."""

    def __init__(self, content: Buffer) -> None:
        if content[4:8] != IDENTIFIER:
            raise FormatError("it does not start as a .tflite file does")
        self.content = content
        self._reader = Reader(content)
        root = self._reader.root()
        self._codes = [_operator_code(table) for table in root.tables(1)]
        self.builtin_codes = {code for code, _ in self._codes}
        self._subgraphs = root.tables(2)
        if not self._subgraphs:
            raise FormatError("it holds no subgraph")
        self._operators: dict[int, tuple[Operator, ...]] = {}
        self.description = root.text(3)
        buffers = [self._buffer_span(table) for table in root.tables(4)]
        self.metadata = {
            entry.text(0): self._reader.slice(*buffers[index])
            for entry in root.tables(6)
            if (index := entry.number(1, "I")) < len(buffers)
        }
        self._roles: dict[tuple[int, int], tuple[str, Sizes]] = {}
        if (_CUSTOM, DETECTOR) in self._codes:
            subgraphs = range(self.subgraph_count)
            self._roles = detection_outputs(node for i in subgraphs for node in self.operators(i))
            self._operators.clear()  # they have the shapes that the file states
        found = [self._listed(table) for table in root.tables(7)]
        found = found or list(self._from_metadata()) or [self._implied()]
        self.signatures = {s.key: s for s in sorted(found, key=lambda s: natural(s.key))}
        self.custom_operators = tuple(self._custom_operators())

    @property
    def subgraph_count(self) -> int:
        return len(self._subgraphs)

    def operators(self, subgraph: int) -> tuple[Operator, ...]:
        if subgraph not in self._operators:
            tables = enumerate(self._subgraph(subgraph).tables(3))
            self._operators[subgraph] = tuple(self._operator(subgraph, i, t) for i, t in tables)
        return self._operators[subgraph]

    def operators_from(self, subgraph: int) -> list[Operator]:
        """A subgraph's nodes, then those of the subgraphs that it calls."""
        order, seen = [subgraph], {subgraph}
        for caller in order:
            called = {callee for node in self.operators(caller) for callee in node.calls}
            order += sorted(called - seen)
            seen |= called
        return [node for index in order for node in self.operators(index)]

    def _subgraph(self, index: int) -> Table:
        if not 0 <= index < len(self._subgraphs):
            raise FormatError(f"it points to subgraph {index} of {len(self._subgraphs)}")
        return self._subgraphs[index]

    def _buffer_span(self, table: Table) -> tuple[int, int]:
        # Past 2 GB, data follows the flatbuffer, and a buffer holds its offset.
        span = table.number(1, "Q"), table.number(2, "Q")
        span = span if span[0] > 1 else table.span(0)
        self._reader.check(*span)
        return span

    def _code(self, operator: Table) -> tuple[int, str | None]:
        if (index := operator.number(0, "I")) >= len(self._codes):
            raise FormatError(f"it points to operator code {index} of {len(self._codes)}")
        return self._codes[index]

    def _custom_operators(self) -> Iterator[Operator]:
        if _CUSTOM in self.builtin_codes:
            for subgraph, table in enumerate(self._subgraphs):
                for index, operator in enumerate(table.tables(3)):
                    if self._code(operator)[0] == _CUSTOM:
                        yield self._operator(subgraph, index, operator)

    def _operator(self, subgraph: int, index: int, table: Table) -> Operator:
        code, custom_name = self._code(table)
        options = table.data(5)
        if (offset := table.number(9, "Q")) > 1:
            options = self._reader.slice(offset, table.number(10, "Q"))
        calls = tuple(_calls(code, table))
        reads, writes = table.numbers(1, "i"), table.numbers(2, "i")
        inputs, outputs = (
            tuple(self._port(subgraph, i).spec if i >= 0 else None for i in indices)
            for indices in (reads, writes)
        )
        return Operator(
            subgraph, index, code, custom_name, options, inputs, outputs, reads, writes, calls
        )

    @functools.cached_property
    def _marks_rank(self) -> bool:
        """Whether the writer knew `has_rank`, which tells a scalar from an unknown rank."""
        shaped = (t for t in self._subgraphs[0].tables(0) if t.span(0)[1])
        return next((bool(tensor.number(8, "B")) for tensor in shaped), True)

    def _port(self, subgraph: int, index: int, name: str | None = None) -> Port:
        tensor = self._subgraph(subgraph).item(0, index)
        if (dtype := dtypes.BY_LITE_SCHEMA.get(code := tensor.number(1, "b"))) is None:
            raise FormatError(f"tensor {index} has type number {code}, which LiteRT 2.4 lacks")
        sizes = tensor.numbers(7, "i") or tensor.numbers(0, "i")
        known = sizes or tensor.number(8, "B") or not self._marks_rank
        shape = tuple(size if size >= 0 else None for size in sizes) if known else None
        role, shape = self._roles.get((subgraph, index), ("", shape))
        quantization = None
        if (table := tensor.table(4)) and len(scales := table.numbers(2, "f")) == 1:
            quantization = scales[0], (*table.numbers(3, "q"), 0)[0]
        own_name = tensor.text(3)
        spec = TensorSpec(own_name if name is None else name, dtype, shape)
        return Port(spec, own_name, index, quantization=quantization, role=role)

    def _listed(self, table: Table) -> SignatureInfo:
        subgraph = table.number(4, "I")
        self._subgraph(subgraph)
        inputs, outputs = (
            in_natural_order(
                self._port(subgraph, entry.number(1, "I"), entry.text(0))
                for entry in table.tables(field)
            )
            for field in (0, 1)
        )
        return SignatureInfo(table.text(2), inputs, outputs, subgraph=subgraph)

    def _main_ports(self, field: int) -> list[Port]:
        return [self._port(0, index) for index in self._subgraphs[0].numbers(field, "i")]

    def _implied(self) -> SignatureInfo:
        inputs, outputs = self._main_ports(1), self._main_ports(2)
        return SignatureInfo(DEFAULT_KEY, _named(inputs, "input"), _named(outputs, "output"))

    def _from_metadata(self) -> Iterator[SignatureInfo]:
        """The SignatureDefs that TensorFlow Serving keeps in a buffer, where they fit the model."""
        if _SIGNATURES_METADATA not in self.metadata:
            return
        given = [{p.tensor.removesuffix(":0"): p for p in self._main_ports(f)} for f in (1, 2)]
        for key, serialized in _signature_defs(self.metadata[_SIGNATURES_METADATA]):
            stated = read_signature(key, Message(serialized), lambda tensor: dtypes.FLOAT32)
            try:
                inputs, outputs = (
                    tuple(_renamed(own[p.tensor.removesuffix(":0")], p.spec.name) for p in ports)
                    for own, ports in zip(given, (stated.inputs, stated.outputs), strict=True)
                )
            except KeyError:
                continue
            yield SignatureInfo(key, inputs, outputs, method=stated.method)


def _operator_code(table: Table) -> tuple[int, str | None]:
    code = max(table.number(0, "b"), table.number(3, "i"))
    return code, table.text(1) if code == _CUSTOM else None


def _calls(code: int, operator: Table) -> Iterator[int]:
    if code in _CALLS and (options := operator.table(_CALLS[code][0])):
        for field in _CALLS[code][1]:
            if code in _CALLS_A_LIST:
                yield from options.numbers(field, "i")
            else:
                yield options.number(field, "i")


def _renamed(port: Port, name: str) -> Port:
    return replace(port, spec=replace(port.spec, name=name))


def _named(ports: list[Port], stem: str) -> tuple[Port, ...]:
    """Tensor names may be empty or repeated."""
    named: dict[str, Port] = {}
    for position, port in enumerate(ports):
        name = port.tensor or f"{stem}_{position}"
        while name in named:
            name = f"{name}_{position}"
        named[name] = _renamed(port, name)
    return in_natural_order(named.values())


def _signature_defs(metadata: bytes) -> list[tuple[str, bytes]]:
    from flatbuffers import flexbuffers

    try:
        held = flexbuffers.GetRoot(metadata).AsMap
        keys, values = held.Keys, held.Values
        count = min(len(held), len(metadata))
        return [(keys[i].AsKey, bytes(values[i].AsStringBytes)) for i in range(count)]
    except Exception:  # flexbuffers checks nothing, so damage shows as any exception
        raise FormatError(f"its {_SIGNATURES_METADATA} buffer is malformed") from None
