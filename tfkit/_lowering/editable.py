"""A .tflite file as objects of LiteRT's schema, which can be changed and packed again."""

from __future__ import annotations

import copy
import io
import shutil
import zipfile
from collections.abc import Hashable, Iterable, Iterator
from typing import Any, TypeAlias

import flatbuffers
import numpy as np
from ai_edge_litert import schema_py_generated as schema

from tfkit._arrays import dtypes
from tfkit._errors import FormatError
from tfkit._formats.tflite.reader import IDENTIFIER

Node: TypeAlias = Any  # the schema's OperatorT
Subgraph: TypeAlias = Any  # SubGraphT
Tensor: TypeAlias = Any  # TensorT

OMITTED = -1  # in place of an optional input
_ALIGNMENT = 16
_LARGEST = 1 << 31  # bytes, of a flatbuffer or of the appended files
_MOST_SUBGRAPHS = 10_000
_DEEPEST = 50
_VARIANT = dtypes.VARIANT._lite_schema
_RUNTIME_VERSION = b"min_runtime_version"
_BUILTIN_NAMES = {code: n for n, code in vars(schema.BuiltinOperator).items() if n.isupper()}
# These list nodes and tensors by number, so any edit makes them wrong. Runtimes do without them.
_BY_NUMBER = (b"model_control_dependencies", b"OfflineMemoryAllocation")


def make(kind: str, **fields: Any) -> Any:
    """A schema object, such as `make("Tensor", type=0)`. Old wheels take no keywords."""
    made = getattr(schema, f"{kind}T")()
    vars(made).update(fields)
    return made


def _numbers(values: Iterable[Any] | None) -> list[int]:
    return [] if values is None else [int(value) for value in values]


def _links(node: Node) -> Iterator[tuple[Any, str]]:
    """The fields of a node's options that hold a subgraph's number, or a list of them."""
    for options in filter(None, (node.builtinOptions, node.builtinOptions2)):
        yield from ((options, field) for field in vars(options) if "SubgraphInd" in field)


def callees(node: Node) -> list[int]:
    """The subgraphs that a node calls: a WHILE's condition and body, an IF's then and else."""
    held = (getattr(options, field) for options, field in _links(node))
    return [int(index) for each in held if each is not None for index in np.ravel(each)]


def set_callees(node: Node, indices: Iterable[int]) -> None:
    rest = iter(indices)
    for options, field in _links(node):
        if (old := getattr(options, field)) is not None:
            setattr(options, field, [next(rest) for _ in old] if np.ndim(old) else next(rest))


class _AlignedBuffer(schema.BufferT):  # type: ignore[misc]
    """The generated class ignores the alignment that the schema asks for."""

    def Pack(self, builder: Any) -> Any:
        if self.data is not None:
            builder.Prep(_ALIGNMENT, len(self.data))
        return super().Pack(builder)


class EditableModel:
    """`root` is the schema's ModelT. No WHILE or IF shares a subgraph with another."""

    def __init__(self, content: bytes | None = None) -> None:
        self._content = content or b""
        self._has_data_outside = False
        self.constants: dict[Hashable, int] = {}  # the tensors that were added for a value
        if content is None:
            self.root = make("Model", version=3, buffers=[make("Buffer")])
            self._normalize()
        else:
            try:
                self.root = schema.ModelT.InitFromObj(schema.Model.GetRootAs(content, 0))
                self._normalize()
                self._validate()
            except FormatError:
                raise
            except Exception:  # the generated classes check nothing, so damage shows as any class
                raise FormatError("the model is damaged; copy or export it again") from None
        shaped = (t for subgraph in self.subgraphs for t in subgraph.tensors if t.shape)
        # Old converters didn't write has_rank, which tells a scalar from an unknown rank.
        self.marks_rank: bool = next((bool(tensor.hasRank) for tensor in shaped), True)
        seen: set[int] = set()
        count = len(self.subgraphs)
        for index in self.entries():
            self._unshare(index, seen, 0)
        self.had_shared_subgraphs = len(self.subgraphs) > count

    @property
    def subgraphs(self) -> list[Subgraph]:
        subgraphs: list[Subgraph] = self.root.subgraphs
        return subgraphs

    def entries(self) -> list[int]:
        """The subgraphs that no node calls."""
        called = {index for node in self.nodes() for index in callees(node)}
        return [index for index in range(len(self.subgraphs)) if index not in called]

    def nodes(self) -> list[Node]:
        return [node for subgraph in self.subgraphs for node in subgraph.operators]

    def is_custom(self, node: Node) -> bool:
        return bool(self._code(node.opcodeIndex)[0] == schema.BuiltinOperator.CUSTOM)

    def name(self, node: Node) -> str:
        """Such as "ADD", "FlexErf" or "OnePole"."""
        builtin, _, custom = self._code(node.opcodeIndex)
        if self.is_custom(node):
            return (custom or b"").decode(errors="replace")
        return str(_BUILTIN_NAMES.get(builtin, f"BUILTIN_{builtin}"))

    def _code(self, index: int) -> tuple[int, int, bytes | None]:
        code = self.root.operatorCodes[index]
        return max(code.builtinCode, code.deprecatedBuiltinCode), code.version, code.customCode

    def opcode(self, builtin: int, version: int, custom: bytes | None = None) -> int:
        codes = self.root.operatorCodes
        for index in range(len(codes)):
            if self._code(index) == (builtin, version, custom):
                return index
        fields = {"builtinCode": builtin, "deprecatedBuiltinCode": min(builtin, 127)}
        codes.append(make("OperatorCode", version=version, customCode=custom, **fields))
        return len(codes) - 1

    def opcode_from(self, other: EditableModel, node: Node) -> int:
        return self.opcode(*other._code(node.opcodeIndex))

    def add_buffer(self, data: Any) -> int:
        self.root.buffers.append(make("Buffer", data=np.frombuffer(data, np.uint8)))
        return len(self.root.buffers) - 1

    def add_subgraph(self, name: bytes) -> int:
        if len(self.subgraphs) >= _MOST_SUBGRAPHS:
            raise FormatError(f"the model needs more than {_MOST_SUBGRAPHS} subgraphs")
        empty = make("SubGraph", name=name, tensors=[], inputs=[], outputs=[], operators=[])
        self.subgraphs.append(empty)
        return len(self.subgraphs) - 1

    def copy_subgraph(self, index: int) -> int:
        """The copy shares its constants with the original."""
        new = self.add_subgraph(b"")
        self.subgraphs[new] = copy.deepcopy(self.subgraphs[index])
        return new

    def metadata(self, name: bytes) -> bytes | None:
        held = (self.root.buffers[e.buffer].data for e in self.root.metadata if e.name == name)
        return next((b"" if data is None else bytes(data) for data in held), None)

    def set_metadata(self, name: bytes, data: bytes | None) -> None:
        """None removes the entry."""
        entries = self.root.metadata
        place = next((k for k, entry in enumerate(entries) if entry.name == name), len(entries))
        new = [] if data is None else [make("Metadata", name=name, buffer=self.add_buffer(data))]
        entries[place : place + 1] = new

    @property
    def runtime_version(self) -> tuple[int, ...]:
        """The oldest runtime that has every builtin of the model; empty if it doesn't say."""
        parts = (self.metadata(_RUNTIME_VERSION) or b"").partition(b"\0")[0].split(b".")
        return tuple(int(part) for part in parts[:3] if part.isdigit() and len(part) < 5)

    def require_runtime(self, version: tuple[int, ...]) -> None:
        if version > self.runtime_version:
            text = ".".join(map(str, version)).encode()
            self.set_metadata(_RUNTIME_VERSION, text.ljust(16, b"\0"))

    def _normalize(self) -> None:
        """Turns absent vectors and read-only arrays into lists, and fetches data held by offset."""
        root = self.root
        for field in ("subgraphs", "operatorCodes", "buffers", "metadata", "signatureDefs"):
            setattr(root, field, getattr(root, field) or [])
        root.buffers = root.buffers or [make("Buffer")]
        for buffer in root.buffers:
            if buffer.offset > 1:
                buffer.data = self._outside(buffer.offset, buffer.size)
            buffer.offset = buffer.size = 0
        for signature in root.signatureDefs:
            signature.inputs, signature.outputs = signature.inputs or [], signature.outputs or []
        for subgraph in root.subgraphs:
            subgraph.tensors, subgraph.operators = subgraph.tensors or [], subgraph.operators or []
            for tensor in subgraph.tensors:
                tensor.shape = _numbers(tensor.shape)
                tensor.shapeSignature = _numbers(tensor.shapeSignature) or None
            for each in (subgraph, *subgraph.operators):
                each.inputs, each.outputs = _numbers(each.inputs), _numbers(each.outputs)
            for node in subgraph.operators:
                node.intermediates = _numbers(node.intermediates) or None
                if (offset := node.largeCustomOptionsOffset) > 1:
                    node.customOptions = self._outside(offset, node.largeCustomOptionsSize)
                node.largeCustomOptionsOffset = node.largeCustomOptionsSize = 0

    def _outside(self, offset: int, size: int) -> Any:
        self._has_data_outside = True
        return np.frombuffer(self._content, np.uint8, size, offset)

    def _validate(self) -> None:
        root = self.root

        def check(what: str, indices: Iterable[int], among: list[Any], lowest: int = 0) -> None:
            if bad := [index for index in indices if not lowest <= index < len(among)]:
                raise FormatError(f"the model is damaged: it points to {what} {bad[0]}")

        check("subgraph", [0, *(each.subgraphIndex for each in root.signatureDefs)], root.subgraphs)
        check("buffer", [entry.buffer for entry in root.metadata], root.buffers)
        check("buffer", _numbers(root.metadataBuffer), root.buffers)
        for signature in root.signatureDefs:
            ports = [port.tensorIndex for port in signature.inputs + signature.outputs]
            check("tensor", ports, root.subgraphs[signature.subgraphIndex].tensors)
        for subgraph in root.subgraphs:
            tensors = subgraph.tensors
            check("buffer", [tensor.buffer for tensor in tensors], root.buffers)
            check("tensor", subgraph.inputs + subgraph.outputs, tensors)
            if any(tensor.type not in dtypes.BY_LITE_SCHEMA for tensor in tensors):
                raise FormatError("the model has a tensor of a type that tfkit doesn't know")
            written = subgraph.inputs + [t for node in subgraph.operators for t in node.outputs]
            lists = [t for t in written if 0 <= t < len(tensors) and tensors[t].type == _VARIANT]
            if len(set(lists)) < len(lists):
                raise FormatError("the model is damaged: two nodes write one tensor")
            for node in subgraph.operators:
                check("operator code", [node.opcodeIndex], root.operatorCodes)
                check("subgraph", callees(node), root.subgraphs)
                check("tensor", node.inputs + (node.intermediates or []), tensors, OMITTED)
                check("tensor", node.outputs, tensors)
                self._validate_options(node)

    def _validate_options(self, node: Node) -> None:
        kinds = node.builtinOptionsType, node.builtinOptions2Type
        if max(kinds[0] - _newest("BuiltinOptions"), kinds[1] - _newest("BuiltinOptions2")) > 0:
            raise FormatError(
                f"the options of {self.name(node)} are newer than this LiteRT, and would be lost; "
                "upgrade ai-edge-litert"
            )
        if (name := self.name(node)) in ("WHILE", "IF"):
            called = [self.subgraphs[index] for index in callees(node)]
            given, taken = len(node.inputs) - (name == "IF"), len(node.outputs)
            wanted = [(given, taken)] * 2 if name == "IF" else [(given, 1), (given, given)]
            found = [(len(subgraph.inputs), len(subgraph.outputs)) for subgraph in called]
            if OMITTED in node.inputs or found != wanted or taken != wanted[1][1]:
                raise FormatError(f"the model is damaged: a {name} doesn't fit its subgraphs")

    def _unshare(self, index: int, seen: set[int], depth: int) -> None:
        """A subgraph is rewritten to suit its caller, so each caller needs its own."""
        if depth > _DEEPEST:
            raise FormatError(f"the model's subgraphs call each other over {_DEEPEST} deep")
        for node in self.subgraphs[index].operators:
            if self.name(node) in ("WHILE", "IF"):
                own = []
                for callee in callees(node):
                    own.append(self.copy_subgraph(callee) if callee in seen else callee)
                    seen.add(own[-1])
                    self._unshare(own[-1], seen, depth + 1)
                set_callees(node, own)

    def _drop_unused(self) -> None:
        root = self.root
        for index, subgraph in enumerate(root.subgraphs):
            lists = [subgraph.inputs, subgraph.outputs]
            for node in subgraph.operators:
                lists += [node.inputs, node.outputs, node.intermediates or []]
            signatures = [each for each in root.signatureDefs if each.subgraphIndex == index]
            ports = [port for each in signatures for port in each.inputs + each.outputs]
            used = {t for each in lists for t in each} | {port.tensorIndex for port in ports}
            new = _keep(subgraph.tensors, used - {OMITTED})
            for each in lists:
                each[:] = [new.get(tensor, OMITTED) for tensor in each]
            for port in ports:
                port.tensorIndex = new[port.tensorIndex]
        holders = [t for subgraph in root.subgraphs for t in subgraph.tensors] + root.metadata
        listed = _numbers(root.metadataBuffer)
        new = _keep(root.buffers, {0, *listed, *(holder.buffer for holder in holders)})
        root.metadataBuffer = [new[index] for index in listed] or None
        for holder in holders:
            holder.buffer = new[holder.buffer]
        new = _keep(root.operatorCodes, {node.opcodeIndex for node in self.nodes()})
        for node in self.nodes():
            node.opcodeIndex = new[node.opcodeIndex]

    def pack(self) -> bytes:
        """The file's bytes, without what nothing uses any more. Tensors get new numbers."""
        for name in _BY_NUMBER:
            self.set_metadata(name, None)
        self._drop_unused()
        self.constants.clear()
        root = copy.copy(self.root)
        root.buffers, root.metadata = [], root.metadata or None
        inside = {entry.buffer for entry in self.root.metadata}
        outside = []
        for index, old in enumerate(self.root.buffers):
            root.buffers.append(new := _AlignedBuffer())
            if old.data is None or not len(old.data):
                continue
            if self._has_data_outside and index not in inside:
                new.offset, new.size = 1, len(old.data)  # FlatBuffers would leave out a 0
                outside.append((new, old.data))
            else:
                new.data = old.data
        stream = io.BytesIO()
        stream.write(_flatbuffer(root))
        for buffer, data in outside:
            stream.write(bytes(-stream.tell() % _ALIGNMENT))
            buffer.offset = stream.tell()
            stream.write(data)
        if outside:
            stream.seek(0)
            stream.write(_flatbuffer(root))
        _copy_appended_files(self._content, stream)
        return stream.getvalue()


def _newest(union: str) -> int:
    return max(v for v in vars(getattr(schema, union)).values() if isinstance(v, int))


def _keep(items: list[Any], used: set[int]) -> dict[int, int]:
    """Removes the other items, and maps each old position to the new one."""
    order = sorted(used)
    items[:] = [items[index] for index in order]
    return {old: new for new, old in enumerate(order)}


def _flatbuffer(root: Any) -> Any:
    size = sum(len(buffer.data) for buffer in root.buffers if buffer.data is not None)
    if size > _LARGEST * 0.99:
        raise FormatError("the model would pass the 2 GB that a flatbuffer can hold")
    builder = flatbuffers.Builder(size + (1 << 16))
    builder.Finish(root.Pack(builder), file_identifier=IDENTIFIER)
    return builder.Output()


def _copy_appended_files(content: bytes, stream: io.BytesIO) -> None:
    """Labels and vocabularies follow a model as a zip archive, whose offsets count the model."""
    if not zipfile.is_zipfile(io.BytesIO(content)):
        return
    try:
        with zipfile.ZipFile(io.BytesIO(content)) as old, zipfile.ZipFile(stream, "a") as new:
            if sum(entry.file_size for entry in old.infolist()) > _LARGEST:
                raise ValueError("they take over 2 GB")
            new.comment = old.comment
            for entry in old.infolist():
                with old.open(entry) as source, new.open(copy.copy(entry), "w") as target:
                    shutil.copyfileobj(source, target)
    except Exception as error:  # each decompressor has classes of its own
        raise FormatError(f"the files appended to the model can't be read: {error}") from None
