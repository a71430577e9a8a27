"""A GraphDef's nodes and functions, read in place."""

from __future__ import annotations

import functools
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass

from tfkit._arrays import dtypes
from tfkit._arrays.dtypes import DType
from tfkit._errors import FormatError
from tfkit._formats.protobuf import Message
from tfkit._formats.signature_info import Sizes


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
