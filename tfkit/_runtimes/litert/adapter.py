"""Runs one op in LiteRT, as a model of one node that is built without TensorFlow."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import flatbuffers
from ai_edge_litert import schema_py_generated as schema
from flatbuffers import flexbuffers

from tfkit._core.kernels.host import Slot
from tfkit._errors import RefusedError
from tfkit._runtimes.interface import Runner, Target
from tfkit._runtimes.litert import interpreter as litert
from tfkit._spec.attr_values import encode_node
from tfkit._spec.nodes import slot_dtypes
from tfkit._spec.op_spec import OpSpec


class _OneKernel(litert.Delegate):
    def __init__(self, slot: Slot) -> None:
        self._slot = slot

    def _resolve(self, name: str, options: bytes, inputs: list[int], outputs: list[int]) -> Slot:
        return self._slot


def prepare(target: Target, attrs: Mapping[str, Any]) -> Runner:
    assert target.slot is not None
    interpreter = litert.make_interpreter(
        _OneKernel(target.slot),
        default_delegate=False,
        model_content=one_node_model(target.spec, attrs),
    )
    return litert.FlatRunner(interpreter)


def _table(kind: Any, **fields: Any) -> Any:
    table = kind()
    vars(table).update(fields)
    return table


def one_node_model(spec: OpSpec, attrs: Mapping[str, Any]) -> bytes:
    inputs, outputs = slot_dtypes(spec.inputs, attrs), slot_dtypes(spec.outputs, attrs)
    for dtype in (*inputs, *outputs):
        if dtype._lite_schema is None or dtype == "int4":  # its int4 is packed, unlike ours
            raise RefusedError(f"{spec.name}: LiteRT has no {dtype} tensors; use another runtime")
    tensors = [
        _table(schema.TensorT, name=f"t{index}", type=dtype._lite_schema, shape=[])
        for index, dtype in enumerate((*inputs, *outputs))
    ]
    ends = {"inputs": [*range(len(inputs))], "outputs": [*range(len(inputs), len(tensors))]}
    options = flexbuffers.Dumps({"_tfkit_attrs": encode_node(spec, attrs)})
    custom = schema.BuiltinOperator.CUSTOM
    code = _table(
        schema.OperatorCodeT, builtinCode=custom, deprecatedBuiltinCode=custom, customCode=spec.name
    )
    node = _table(schema.OperatorT, customOptions=options, **ends)
    graph = _table(schema.SubGraphT, tensors=tensors, operators=[node], **ends)
    model = _table(
        schema.ModelT,
        version=3,
        buffers=[schema.BufferT()],
        operatorCodes=[code],
        subgraphs=[graph],
    )
    builder = flatbuffers.Builder(1024)
    builder.Finish(model.Pack(builder), file_identifier=b"TFL3")
    return bytes(builder.Output())
