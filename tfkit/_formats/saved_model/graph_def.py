"""A GraphDef's nodes and functions, read in place."""

from __future__ import annotations

import functools
import re
from collections import Counter
from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass

from tfkit._arrays import dtypes
from tfkit._arrays.dtypes import DType
from tfkit._errors import FormatError
from tfkit._formats.protobuf import Message
from tfkit._formats.signature_info import Sizes
from tfkit._spec import catalogue

PLACEHOLDERS = ("Placeholder", "PlaceholderV2", "PlaceholderWithDefault")
_MAY_CALL = re.compile("Call$|If$|While$|Case$|^For$|BatchFunction")


def read_dtype(enum: int) -> DType:
    if dtype := dtypes.BY_ENUM.get(enum % dtypes.REF_OFFSET):
        return dtype
    raise FormatError(f"dtype number {enum} is unknown")


def read_shape(shape: Message) -> Sizes:
    """A TensorShapeProto."""
    if shape.integer(3):
        return None
    return tuple(size if (size := dim.integer(1)) >= 0 else None for dim in shape.messages(2))


def node_of(tensor: str) -> str:
    """The node in "node", "node:1", "node:output:1" or "^node"."""
    return tensor.partition(":")[0].removeprefix("^")


class Node:
    """A NodeDef."""

    def __init__(self, message: Message) -> None:
        self._message = message
        self.name = message.text(1)
        self.op = message.text(2)

    @functools.cached_property
    def inputs(self) -> list[str]:
        return [name for name in self._message.texts(3) if not name.startswith("^")]

    @functools.cached_property
    def attrs(self) -> dict[str, Message]:
        """Each attr's AttrValue."""
        return self._message.mapping(5)

    def attr(self, name: str) -> Message:
        return self.attrs.get(name) or Message()

    def dtypes(self, attr: str) -> list[DType]:
        return [read_dtype(enum) for enum in self.attr(attr).message(1).integers(6)]

    def shapes(self, attr: str) -> list[Sizes]:
        return [read_shape(shape) for shape in self.attr(attr).message(1).messages(7)]

    def strings(self, attr: str) -> list[str]:
        return self.attr(attr).message(1).texts(2)

    @property
    def sources(self) -> list[str]:
        """Its inputs, and the nodes that it only waits for."""
        return self._message.texts(3)

    def callees(self) -> set[str]:
        """What may name a function: its attrs, and its op, as the oldest graphs have it."""
        if not _MAY_CALL.search(self.op):
            return {self.op}
        values = self.attrs.values()
        functions = (f for v in values for f in (*v.messages(10), *v.message(1).messages(9)))
        return {self.op, *(function.text(1) for function in functions)}

    def output_dtypes(self) -> list[DType]:
        """By the op's spec. Of an op that TensorFlow lacks, the best guess is one output of T."""
        held = {attr: enum for attr, value in self.attrs.items() if (enum := value.integer(6))}
        spec = None if self.op in ("Identity", *PLACEHOLDERS) else catalogue.find(self.op)
        if spec is None:
            return [read_dtype(held.get("dtype") or held.get("T") or dtypes.FLOAT32._enum)]
        types = {attr.name: attr.default for attr in spec.attrs if attr.type == "type"}
        types |= {attr: read_dtype(enum) for attr, enum in held.items()}
        found = []
        for arg in spec.outputs:
            count = self.attr(arg.number_attr).integer(3) if arg.number_attr else 1
            if arg.type_list_attr:
                found += self.dtypes(arg.type_list_attr)
            elif isinstance(dtype := arg.dtype or types[arg.type_attr], DType) and count < 1 << 16:
                found += [dtype] * count
            else:
                raise FormatError(f"node {self.name!r} does not say what its outputs are")
        return found


class Scope:
    """The nodes of the main graph, or of one function."""

    def __init__(self, message: Message, *, is_function: bool) -> None:
        self._message, self._field = message, 3 if is_function else 1
        self.name = message.message(1).text(1) if is_function else ""

    def _messages(self) -> Iterator[Message]:
        return self._message.messages(self._field)

    @property
    def arguments(self) -> list[str]:
        """A function's argument names."""
        return [argument.text(1) for argument in self._message.message(1).messages(2)]

    @functools.cached_property
    def nodes(self) -> dict[str, Node]:
        return {node.name: node for node in map(Node, self._messages())}

    @functools.cached_property
    def readers(self) -> dict[str, list[tuple[Node, int]]]:
        """For each node or argument, the nodes that read it, and at which input."""
        found: dict[str, list[tuple[Node, int]]] = {}
        for node in self.nodes.values():
            for position, tensor in enumerate(node.inputs):
                found.setdefault(node_of(tensor), []).append((node, position))
        return found

    def behind(self, fetches: Iterable[str], feeds: Collection[str] = ()) -> list[Node]:
        """The nodes that run for `fetches`; a fed tensor needs none."""
        found: dict[str, Node] = {}
        pending = list(fetches)
        while pending:
            name = node_of(tensor := pending.pop())
            is_fed = tensor in feeds or f"{tensor}:0" in feeds
            if not is_fed and name not in found and name in self.nodes:
                found[name] = self.nodes[name]
                pending += found[name].sources
        return list(found.values())

    def output_dtype(self, tensor: str) -> DType | None:
        """None if `tensor` names a node that has no output."""
        if (node := self.nodes.get(node_of(tensor))) is None:
            raise FormatError(f"a signature names {tensor!r}, which is not in the graph")
        outputs = {str(index): dtype for index, dtype in enumerate(node.output_dtypes())}
        return outputs.get(tensor.partition(":")[2] or "0")

    def pick(self, names: set[str]) -> dict[str, Node]:
        """A few nodes, without keeping all the others."""
        return {name: Node(m) for m in self._messages() if (name := m.text(1)) in names}

    def count_ops(self) -> Counter[str]:
        counts = Counter(map(_op_of, self._messages()))
        return Counter({op.decode(errors="replace"): count for op, count in counts.items()})


def _op_of(node: Message) -> bytes:
    # Writers put the name first and the op second, which spares a scan of the node.
    buffer, start = node.buffer, node.start
    if start + 2 < node.end and buffer[start] == 0x0A and buffer[start + 1] < 0x80:
        start += 2 + buffer[start + 1]
        if start + 2 < node.end and buffer[start] == 0x12 and buffer[start + 1] < 0x80:
            return buffer[start + 2 : min(start + 2 + buffer[start + 1], node.end)]
    return bytes(node.message(2))


@dataclass
class OpUse:
    """How many nodes have an op, and in which functions ("" is the main graph)."""

    count: int
    places: list[str]


class Graph:
    """A GraphDef."""

    def __init__(self, message: Message) -> None:
        self.main = Scope(message, is_function=False)
        # Not find(): a library may come in several pieces, and a full scan notices a cut.
        functions = (f for library in message.messages(2) for f in library.messages(1))
        self.functions = {s.name: s for s in (Scope(f, is_function=True) for f in functions)}
        self.producer = message.message(4).integer(1)

    def ops(self) -> dict[str, OpUse]:
        """Every op in use. The file's own list leaves out the bodies of loops and branches."""
        found: dict[str, OpUse] = {}
        for scope in (self.main, *self.functions.values()):
            for op, count in scope.count_ops().items():
                if op not in self.functions:
                    use = found.setdefault(op, OpUse(0, []))
                    use.count += count
                    use.places.append(scope.name)
        return found
