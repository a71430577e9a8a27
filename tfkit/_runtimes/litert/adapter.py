"""Runs one op in LiteRT, as a model of one node that is built without TensorFlow."""

from __future__ import annotations

import math
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple

import flatbuffers
import numpy as np
from flatbuffers import flexbuffers

from tfkit._arrays.casting import Array
from tfkit._arrays.dtypes import DType
from tfkit._core.kernels.host import Slot
from tfkit._errors import RefusedError
from tfkit._runtimes.interface import Runner, Target
from tfkit._runtimes.litert import interpreter as litert
from tfkit._spec.attr_values import encode_node
from tfkit._spec.nodes import flat_dtypes
from tfkit._spec.op_spec import OpSpec

_CUSTOM, _SCHEMA_VERSION = 32, 3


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
            lambda: litert.make_interpreter(
                _OneKernel(slot), default_delegate=False, model_content=model
            )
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


def one_node_model(spec: OpSpec, attrs: Mapping[str, Any], name: str = "") -> bytes:
    inputs, outputs = flat_dtypes(spec.inputs, attrs), flat_dtypes(spec.outputs, attrs)
    for dtype in (*inputs, *outputs):
        if dtype._lite_schema is None or dtype == "int4":  # its int4 is packed, unlike ours
            raise RefusedError(f"{spec.name}: LiteRT has no {dtype} tensors; use another runtime")
    options = flexbuffers.Dumps({"_tfkit_attrs": encode_node(spec, attrs)})
    return custom_model(name or spec.name, options, [*map(Tensor, inputs)], [*map(Tensor, outputs)])


def custom_model(
    name: str, options: bytes, inputs: Sequence[Tensor], outputs: Sequence[Tensor]
) -> bytes:
    """A model whose only node is a custom one."""
    builder = flatbuffers.Builder(1024)

    # The generated schema would be plainer, but `tfkit show` can't wait for its import.
    def table(offsets: Mapping[int, int], numbers: Mapping[int, int] | None = None) -> int:
        """Fields go by their places in schema.fbs. A narrow number reads its low bytes."""
        builder.StartObject(8)
        for field, offset in offsets.items():
            builder.PrependUOffsetTRelativeSlot(field, offset, 0)
        for field, number in (numbers or {}).items():
            builder.PrependInt32Slot(field, number, 0)
        return int(builder.EndObject())

    def tables(*offsets: int) -> int:
        builder.StartVector(4, len(offsets), 4)
        for offset in reversed(offsets):
            builder.PrependUOffsetTRelative(offset)
        return int(builder.EndVector())

    def ints(values: Iterable[int]) -> int:
        return int(builder.CreateNumpyVector(np.fromiter(values, "<i4")))

    tensors, buffers = [], [table({})]
    for index, (dtype, shape, is_constant) in enumerate((*inputs, *outputs)):
        parts = {0: ints(shape), 3: builder.CreateString(f"t{index}")}
        tensors.append(table(parts, {1: dtype._lite_schema or 0, 2: is_constant * len(buffers)}))
        if is_constant:
            zeros = bytes(math.prod(shape) * dtype._itemsize)
            buffers.append(table({0: builder.CreateByteVector(zeros)}))
    read, written = ints(range(len(inputs))), ints(range(len(inputs), len(tensors)))
    fed = ints(index for index, tensor in enumerate(inputs) if not tensor.is_constant)
    code = table({1: builder.CreateString(name)}, {0: _CUSTOM, 3: _CUSTOM})
    node = table({1: read, 2: written, 5: builder.CreateByteVector(options)})
    graph = table({0: tables(*tensors), 1: fed, 2: written, 3: tables(node)})
    model = table({1: tables(code), 2: tables(graph), 4: tables(*buffers)}, {0: _SCHEMA_VERSION})
    builder.Finish(model, file_identifier=b"TFL3")
    return bytes(builder.Output())
