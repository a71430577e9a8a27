"""Reads SignatureDefs, and their functions in a TF2 object graph."""

from __future__ import annotations

from collections import deque
from collections.abc import Callable, Mapping
from dataclasses import replace

from tfkit._arrays.dtypes import INT64, DType
from tfkit._arrays.tensor_spec import TensorSpec
from tfkit._errors import FormatError
from tfkit._formats.protobuf import Message
from tfkit._formats.saved_model.graph_def import PLACEHOLDERS, Node, node_of, read_dtype, read_shape
from tfkit._formats.signature_info import (
    SPARSE_PARTS,
    Composite,
    Port,
    SavedFunction,
    SignatureInfo,
    Sizes,
    natural,
    ragged_parts,
)
from tfkit._spec import catalogue

_SPARSE_SPEC, _RAGGED_SPEC = 1, 3  # TypeSpecProto.TypeSpecClass
_FIRST_WITH_SCALAR_PLACEHOLDERS = 22  # before this GraphDef version, [] also meant any shape
_MAX_PATH = 200


def read_signature(
    key: str, message: Message, dtype_of: Callable[[str], DType | None]
) -> SignatureInfo:
    """`dtype_of` is asked about a tensor whose dtype is not stated. None means that it is an op."""
    inputs, composite_inputs, _ = _ports(message.mapping(1), dtype_of)
    outputs, composite_outputs, targets = _ports(message.mapping(2), dtype_of)
    defaults = {name: bytes(tensor) for name, tensor in message.mapping(4).items()}
    inputs = tuple(
        replace(port, optional=True, default=defaults[port.spec.name])
        if port.spec.name in defaults
        else port
        for port in inputs
    )
    wholes = composite_inputs, composite_outputs
    return SignatureInfo(key, inputs, outputs, *wholes, message.text(3), targets=targets)


def _port(name: str, dtype: DType, shape: Sizes, tensor: str) -> Port:
    return Port(TensorSpec(name, dtype, shape), tensor if ":" in tensor else f"{tensor}:0")


def _dense(name: str, info: Message, dtype: DType | None = None) -> Port:
    shape = read_shape(stated) if (stated := info.find(3)) else None
    return _port(name, dtype or read_dtype(info.integer(2)), shape, info.text(1))


def _ports(
    infos: Mapping[str, Message], dtype_of: Callable[[str], DType | None]
) -> tuple[tuple[Port, ...], tuple[Composite, ...], tuple[str, ...]]:
    ports: list[Port] = []
    composites, ops = [], []
    taken = set(infos)
    for name in sorted(infos, key=natural):
        kind, parts = _parts(info := infos[name])
        if not kind:
            if dtype := read_dtype(enum) if (enum := info.integer(2)) else dtype_of(info.text(1)):
                ports.append(_dense(name, info, dtype))
            else:
                ops.append(node_of(info.text(1)))
            continue
        roles = {}
        for part in parts:
            part_name = f"{name}.{part.spec.name}"
            while part_name in taken:
                part_name += "_"
            taken.add(part_name)
            roles[part_name] = part.spec.name
            ports.append(replace(part, spec=replace(part.spec, name=part_name)))
        composites.append(Composite(name, kind, roles))
    return tuple(ports), tuple(composites), tuple(ops)


def _parts(info: Message) -> tuple[str, list[Port]]:
    """A TensorInfo's kind, and its parts named by role; a dense one has neither."""
    if coo := info.find(4):
        shape = read_shape(info.message(3))
        rank = len(shape) if shape else None
        return "sparse", [
            _port("indices", INT64, (None, rank), coo.text(2)),
            _port("values", read_dtype(info.integer(2)), (None,), coo.text(1)),
            _port("dense_shape", INT64, (rank,), coo.text(3)),
        ]
    if not (composite := info.find(5)):
        return "", []
    components = list(composite.messages(2))
    spec_class = composite.message(1).integer(1)
    kind, roles = "composite", tuple(f"component_{i}" for i in range(len(components)))
    if spec_class == _SPARSE_SPEC and len(components) == 3:
        kind, roles = "sparse", SPARSE_PARTS
    elif spec_class == _RAGGED_SPEC and len(components) > 1:
        kind, roles = "ragged", ragged_parts(len(components))
    return kind, [_dense(role, part) for role, part in zip(roles, components, strict=True)]


def corrected(info: SignatureInfo, nodes: Mapping[str, Node], producer: int) -> SignatureInfo:
    """The signature with what the graph says, since a TF1 SignatureDef was written by hand."""

    def correct(port: Port, *, is_input: bool) -> Port:
        node = nodes.get(node_of(port.tensor))
        if node is None:
            return port
        output = port.tensor.rpartition(":")[2]
        shapes = {str(i): shape for i, shape in enumerate(node.shapes("_output_shapes"))}
        if node.op in PLACEHOLDERS and "shape" in node.attrs and output not in shapes:
            shape = read_shape(node.attr("shape").message(7))
            is_vague = shape == () and producer < _FIRST_WITH_SCALAR_PLACEHOLDERS
            shapes[output] = None if is_vague else shape
        spec, shape = port.spec, shapes.get(output)
        if _contradicts(spec.shape, shape) or (spec.shape == () and shapes.get(output, ()) is None):
            spec = replace(spec, shape=shape)
        spec = replace(spec, dtype=_dtype_of(node, output, spec.dtype))
        optional = port.optional or (is_input and node.op == "PlaceholderWithDefault")
        return replace(port, spec=spec, optional=optional)

    return replace(
        info,
        inputs=tuple(correct(port, is_input=True) for port in info.inputs),
        outputs=tuple(correct(port, is_input=False) for port in info.outputs),
    )


def _contradicts(stated: tuple[object, ...] | None, actual: Sizes) -> bool:
    if actual is None or stated is None:
        return actual is not None
    pairs = zip(stated, actual, strict=False)
    return len(stated) != len(actual) or any(None not in (a, b) and a != b for a, b in pairs)


def _dtype_of(node: Node, output: str, stated: DType) -> DType:
    held = [enum for value in node.attrs.values() if (enum := value.integer(6))]
    # Asking the catalogue takes time, so a dtype that is among the node's own is believed.
    if output != "0" or not held or stated in map(read_dtype, held) or not catalogue.has(node.op):
        return stated
    return (*node.output_dtypes(), stated)[0]


def read_functions(object_graph: Message) -> dict[str, SavedFunction]:
    """The function of each signature: the children of the root's child "signatures"."""
    nodes = list(object_graph.messages(1))

    def children(node_id: int) -> dict[str, int]:
        if not 0 <= node_id < len(nodes):
            raise FormatError(f"the object graph has no node {node_id}")
        return {child.text(2): child.integer(1) for child in nodes[node_id].messages(1)}

    if not nodes or (holder := children(0).get("signatures")) is None:
        return {}
    concrete = object_graph.mapping(2)
    found = {}
    for key, node_id in children(holder).items():
        if 0 <= node_id < len(nodes) and (bare := nodes[node_id].find(8)):
            found[key] = node_id, bare, concrete.get(bare.text(1), Message()).integers(2)

    unnamed = {node_id for _, _, bound in found.values() for node_id in bound}
    paths, pending = {0: ""}, deque([0])
    while pending and unnamed:
        parent = pending.popleft()
        for name, child in children(parent).items():
            if child not in paths:
                paths[child] = f"{paths[parent]}/{name}".removeprefix("/")[-_MAX_PATH:]
                unnamed.discard(child)
                pending.append(child)
    return {
        key: SavedFunction(
            bare.text(1),
            node_id,
            arguments=tuple(bare.texts(2)),
            positional=bare.integer(3),
            captures=tuple(paths.get(node, f"node {node}") for node in bound),
        )
        for key, (node_id, bare, bound) in found.items()
    }
