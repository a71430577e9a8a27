"""Reads the tensors of one subgraph, and adds builtins to it."""

from __future__ import annotations

import contextlib
import copy
import itertools
import math
from collections.abc import Iterator, Sequence
from typing import Any, TypeAlias

import numpy as np
from ai_edge_litert import schema_py_generated as schema

from tfkit._arrays import dtypes
from tfkit._arrays.casting import Array
from tfkit._arrays.dtypes import DType
from tfkit._lowering.editable import OMITTED, EditableModel, Node, Tensor, callees, make

Dims: TypeAlias = tuple[int, ...]
Operand: TypeAlias = int | Array | np.generic | list[Any]  # a tensor's number, or a constant

UNKNOWN = -1  # a size that the file leaves open

# The builtins that are added here need at most TensorFlow Lite 1.14, but for these.
_OLDEST_RUNTIME = (1, 14, 0)
_NEWER = {
    ("WHILE", 1): (1, 15, 0),
    ("BITCAST", 1): (2, 13, 0),
    ("SELECT_V2", 1): (2, 2, 0),
    ("DYNAMIC_UPDATE_SLICE", 1): (2, 9, 0),
    ("PAD", 4): (2, 6, 0),
    ("SLICE", 5): (2, 5, 0),
}
_ARITHMETIC: dict[str, np.ufunc] = {
    "ADD": np.add,
    "SUB": np.subtract,
    "MUL": np.multiply,
    "MINIMUM": np.minimum,
    "MAXIMUM": np.maximum,
}
_COMPARISONS = ("LESS", "GREATER_EQUAL", "EQUAL", "LOGICAL_AND")
_SIDE_EFFECTS = ("VARIABLE", "VAR_HANDLE", "HASHTABLE", "RANDOM", "MULTINOMIAL", "RNG")


def is_static(dims: Dims | None) -> bool:
    return dims is not None and UNKNOWN not in dims


def set_dims(tensor: Tensor, dims: Dims) -> None:
    tensor.hasRank, tensor.shape = True, [1 if size == UNKNOWN else size for size in dims]
    tensor.shapeSignature = None if is_static(dims) else list(dims)


class Graph:
    """A tensor is its number. Where a method takes a tensor, a list stands for int32 constants."""

    def __init__(self, model: EditableModel, index: int) -> None:
        self.model, self.index = model, index
        subgraph = model.subgraphs[index]
        self.tensors: list[Tensor] = subgraph.tensors
        self.inputs: list[int] = subgraph.inputs
        self.outputs: list[int] = subgraph.outputs
        self.nodes: list[Node] = subgraph.operators
        self._added = self.nodes

    @classmethod
    def all_of(cls, model: EditableModel) -> list[Graph]:
        return [cls(model, index) for index in range(len(model.subgraphs))]

    def called_by(self, node: Node) -> list[Graph]:
        return [Graph(self.model, index) for index in callees(node)]

    def dtype(self, tensor: int) -> DType:
        return dtypes.BY_LITE_SCHEMA[self.tensors[tensor].type]

    def dims(self, tensor: int) -> Dims | None:
        """None if even the rank is unknown."""
        held = self.tensors[tensor]
        sizes = tuple(max(size, UNKNOWN) for size in held.shapeSignature or held.shape)
        has_rank = sizes or held.hasRank or not self.model.marks_rank or self._data(held)
        return sizes if has_rank else None

    def known_dims(self, tensor: int) -> Dims:
        dims = self.dims(tensor)
        assert dims is not None
        return dims

    def _data(self, tensor: Tensor) -> memoryview | None:
        data = self.model.root.buffers[tensor.buffer].data
        return None if data is None or not len(data) else memoryview(data)

    def value(self, tensor: int) -> Array | None:
        """A constant's value. None for any other tensor, and for a sparse or packed one."""
        held, dtype = self.tensors[tensor], self.dtype(tensor)
        if held.sparsity or held.isVariable or dtype._kind == "h" or tensor in self.inputs:
            return None
        if min(held.shape, default=0) < 0:
            return None
        count = math.prod(held.shape)
        if (data := self._data(held)) is None:
            is_empty = count == 0 and is_static(self.dims(tensor))
            return np.empty(held.shape, dtype.numpy) if is_empty else None
        if dtype == "string":
            ends = np.frombuffer(data, np.int32, min(count + 2, len(data) // 4))[1:]
            texts = [bytes(data[a:b]) for a, b in itertools.pairwise(ends)]
            return np.array(texts, object).reshape(held.shape) if len(texts) == count else None
        if dtype == "int4" or len(data) != count * dtype._itemsize:
            return None
        return np.frombuffer(data, dtype.numpy).reshape(held.shape)

    def is_quantized(self, tensor: int) -> bool:
        scaling = self.tensors[tensor].quantization
        return scaling is not None and scaling.scale is not None

    def producer(self, tensor: int) -> Node | None:
        return next((node for node in self.nodes if tensor in node.outputs), None)

    def readers(self, tensor: int) -> list[Node]:
        return [node for node in self.nodes if tensor in node.inputs]

    def is_pure(self, node: Node) -> bool:
        """Whether the node is known to do nothing but compute its outputs from its inputs."""
        name = self.model.name(node)
        if self.model.is_custom(node) or callees(node) or any(w in name for w in _SIDE_EFFECTS):
            return False
        return not any(t != OMITTED and self.tensors[t].isVariable for t in node.inputs)

    def drop_dead_nodes(self) -> None:
        needed, kept = set(self.outputs), []
        for node in reversed(self.nodes):
            if not needed.isdisjoint(node.outputs) or not self.is_pure(node):
                needed.update(node.inputs)
                kept.append(node)
        self.nodes[:] = reversed(kept)

    @contextlib.contextmanager
    def before(self, node: Node | None) -> Iterator[None]:
        """What is added meanwhile goes before `node`; for None, at the end."""
        outer, self._added = self._added, []
        try:
            yield
            place = len(self.nodes) if node is None else self.nodes.index(node)
            self.nodes[place:place] = self._added
        finally:
            self._added = outer

    @contextlib.contextmanager
    def replacing(self, node: Node) -> Iterator[None]:
        with self.before(node):
            yield
        self.nodes.remove(node)

    def append(self, node: Node) -> None:
        self._added.append(node)

    def adopt(self, tensor: Tensor) -> int:
        self.tensors.append(tensor)
        return len(self.tensors) - 1

    def tensor(self, dtype: str, dims: Sequence[int]) -> int:
        name = b"low/%d/%d" % (self.index, len(self.tensors))
        made = make("Tensor", name=name, type=dtypes.BY_NAME[dtype]._lite_schema)
        set_dims(made, tuple(dims))
        return self.adopt(made)

    def tensor_like(self, tensor: Tensor) -> int:
        made = copy.copy(tensor)
        made.name, made.buffer = b"low/%d/%d" % (self.index, len(self.tensors)), 0
        return self.adopt(made)

    def constant(self, value: Any, dtype: str = "int32") -> int:
        array = np.asarray(value, dtypes.BY_NAME[dtype].numpy)
        key = self.index, dtype, array.shape, array.tobytes()
        if key not in self.model.constants:
            made = self.model.constants[key] = self.tensor(dtype, array.shape)
            self.tensors[made].buffer = self.model.add_buffer(key[-1])
        return self.model.constants[key]

    def _operand(self, operand: Operand) -> int:
        if isinstance(operand, int):
            return operand
        return self.constant(operand, "int32" if isinstance(operand, list) else operand.dtype.name)

    def node(
        self, name: str, inputs: Sequence[Operand], outputs: Sequence[int], **options: Any
    ) -> None:
        """`options` are the fields of the op's options, such as ConcatenationOptions."""
        operands = [self._operand(operand) for operand in inputs]
        version = self._version(name, operands)
        self.model.require_runtime(_NEWER.get((name, version), _OLDEST_RUNTIME))
        code = self.model.opcode(getattr(schema.BuiltinOperator, name), version)
        made = make("Operator", opcodeIndex=code, inputs=operands, outputs=list(outputs))
        kind = "Reducer" if name in ("SUM", "REDUCE_MAX") else name.title().replace("_", "")
        if options or name in ("ADD", "SUB", "MUL", "DIV", "GATHER", "CONCATENATION"):
            made.builtinOptions = make(f"{kind}Options", **options)
            made.builtinOptionsType = getattr(schema.BuiltinOptions, f"{kind}Options")
        self.append(made)

    def _version(self, name: str, inputs: Sequence[int]) -> int:
        is_deep = bool(inputs) and len(self.dims(inputs[0]) or ()) > 4
        return {"SLICE": 5, "PAD": 4}.get(name, 1) if is_deep else 1

    def op(
        self,
        name: str,
        inputs: Sequence[Operand],
        dims: Sequence[int],
        dtype: str | None = None,
        **options: Any,
    ) -> int:
        """A node with one output, whose dtype is by default that of the first input."""
        operands = [self._operand(operand) for operand in inputs]
        dtype = dtype or ("bool" if name in _COMPARISONS else self.dtype(operands[0]))
        output = self.tensor(dtype, dims)
        self.node(name, operands, [output], **options)
        return output

    def deliver(self, result: int, target: int) -> None:
        """Makes `target` hold what `result` does. Nothing may read `result` afterwards."""
        last = self._added[-1] if self._added else None
        if last is not None and last.outputs == [result] and self._added is not self.nodes:
            last.outputs = [target]
        else:
            self.node("RESHAPE", [result, self.shape(result)], [target])
        if self.dims(target) is None and (dims := self.dims(result)) is not None:
            set_dims(self.tensors[target], dims)

    def arithmetic(self, name: str, a: Operand, b: Operand) -> int:
        """One of `_ARITHMETIC` on two int32 scalars. With two constants, it adds no node."""
        a, b = self._operand(a), self._operand(b)
        x, y = self.value(a), self.value(b)
        if x is not None and y is not None:
            return self.constant(_ARITHMETIC[name](x, y))
        return self.op(name, [a, b], ())

    def shape(self, tensor: int) -> int:
        if is_static(dims := self.dims(tensor)):
            return self.constant(dims)
        rank = UNKNOWN if dims is None else len(dims)
        return self.op("SHAPE", [tensor], [rank], "int32", outType=schema.TensorType.INT32)

    def pick(self, vector: int, index: int) -> int:
        if (value := self.value(vector)) is not None:
            return self.constant(value[index], self.dtype(vector))
        return self.op("STRIDED_SLICE", [vector, [index], [index + 1], [1]], (), shrinkAxisMask=1)

    def size(self, tensor: int, axis: int = 0) -> int:
        dims = self.dims(tensor)
        if dims is not None and dims[axis] != UNKNOWN:
            return self.constant(dims[axis])
        return self.pick(self.shape(tensor), axis)

    def vector(self, *scalars: Operand) -> int:
        """An int32 vector."""
        tensors = [self._operand(scalar) for scalar in scalars]
        values = [self.value(tensor) for tensor in tensors]
        if all(value is not None for value in values):
            return self.constant(values)
        return self.op("PACK", tensors, [len(tensors)], valuesCount=len(tensors))

    def static(self, scalar: int) -> int:
        """A size that is computed by the graph, as `dims` would give it."""
        return UNKNOWN if (value := self.value(scalar)) is None else int(value.item())

    def reshaped(self, tensor: int, sizes: Sequence[int]) -> int:
        """`sizes` are scalar tensors."""
        return self.op("RESHAPE", [tensor, self.vector(*sizes)], [*map(self.static, sizes)])

    def cast(self, tensor: int, dtype: str) -> int:
        if self.dtype(tensor) == dtype:
            return tensor
        return self.op("CAST", [tensor], self.known_dims(tensor), dtype)

    def filled(self, sizes: Sequence[int], value: int, dtype: str) -> int:
        """`sizes` are scalar tensors."""
        dims = [self.static(size) for size in sizes]
        return self.op("FILL", [self.vector(*sizes), self.constant(value, dtype)], dims, dtype)
