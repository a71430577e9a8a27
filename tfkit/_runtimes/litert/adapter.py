"""Runs one op in LiteRT, as a model of one node that is built without TensorFlow."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import flatbuffers
import numpy as np
from ai_edge_litert import schema_py_generated as schema
from flatbuffers import flexbuffers

from tfkit._arrays.casting import Array
from tfkit._arrays.dtypes import DType
from tfkit._core.kernels.host import Slot
from tfkit._errors import RefusedError
from tfkit._runtimes.interface import Runner, Target
from tfkit._runtimes.litert import interpreter as litert
from tfkit._spec.attr_values import encode_node
from tfkit._spec.nodes import slot_dtypes
from tfkit._spec.op_spec import OpSpec


class Tensor(NamedTuple):
    dtype: DType
    shape: Sequence[int] = ()
    is_constant: bool = False  # and then it holds zeros


class _OneKernel(litert.Delegate):
    def __init__(self, slot: Slot) -> None:
        self._slot = slot

    def _resolve(self, name: str, options: bytes, inputs: list[int], outputs: list[int]) -> Slot:
        return self._slot


def prepare(target: Target, attrs: Mapping[str, Any]) -> Runner:
    spec, slot = target.spec, target.slot
    assert slot is not None
    model = one_node_model(spec, attrs, name="Op")  # LiteRT may have a kernel of the op's own name

    def start() -> Runner:
        return litert.FlatRunner(
            litert.make_interpreter(_OneKernel(slot), default_delegate=False, model_content=model)
        )

    runner = start()
    if spec.is_stateful:
        return runner
    idle = [runner]

    def run(arrays: Sequence[Array]) -> list[Array]:
        """Calls that overlap, as when a kernel calls its own op, each get an interpreter."""
        try:
            taken = idle.pop()
        except IndexError:
            taken = start()
        try:
            return taken(arrays)
        finally:
            idle.append(taken)

    return run


def _table(kind: Any, **fields: Any) -> Any:
    table = kind()
    vars(table).update(fields)
    return table


def one_node_model(spec: OpSpec, attrs: Mapping[str, Any], name: str = "") -> bytes:
    inputs, outputs = slot_dtypes(spec.inputs, attrs), slot_dtypes(spec.outputs, attrs)
    for dtype in (*inputs, *outputs):
        if dtype._lite_schema is None or dtype == "int4":  # its int4 is packed, unlike ours
            raise RefusedError(f"{spec.name}: LiteRT has no {dtype} tensors; use another runtime")
    options = flexbuffers.Dumps({"_tfkit_attrs": encode_node(spec, attrs)})
    return custom_model(name or spec.name, options, [*map(Tensor, inputs)], [*map(Tensor, outputs)])


def custom_model(
    name: str, options: bytes, inputs: Sequence[Tensor], outputs: Sequence[Tensor]
) -> bytes:
    """A model whose only node is a custom one."""
    tensors, buffers = [], [schema.BufferT()]
    for index, (dtype, shape, is_constant) in enumerate((*inputs, *outputs)):
        tensors.append(
            _table(schema.TensorT, name=f"t{index}", type=dtype._lite_schema, shape=[*shape])
        )
        if is_constant:
            tensors[-1].buffer = len(buffers)
            zeros = np.zeros(math.prod(shape) * dtype._itemsize, np.uint8)
            buffers.append(_table(schema.BufferT, data=zeros))
    read, written = [*range(len(inputs))], [*range(len(inputs), len(tensors))]
    fed = [index for index in read if not inputs[index].is_constant]
    custom = schema.BuiltinOperator.CUSTOM
    code = _table(
        schema.OperatorCodeT, builtinCode=custom, deprecatedBuiltinCode=custom, customCode=name
    )
    stored = np.frombuffer(options, np.uint8)
    node = _table(schema.OperatorT, customOptions=stored, inputs=read, outputs=written)
    graph = _table(schema.SubGraphT, tensors=tensors, operators=[node], inputs=fed, outputs=written)
    model = _table(
        schema.ModelT, version=3, buffers=buffers, operatorCodes=[code], subgraphs=[graph]
    )
    builder = flatbuffers.Builder(1024)
    builder.Finish(model.Pack(builder), file_identifier=b"TFL3")
    return bytes(builder.Output())
