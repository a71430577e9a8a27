"""Looks inside a .tflite model by running edited copies of it, with XNNPACK as in a plain call.

LiteRT's own way to keep every tensor turns XNNPACK off, and its Python API has no profiler.
"""

from __future__ import annotations

import copy
import dataclasses
import functools
import itertools
import time
from collections.abc import Callable, Sequence
from typing import Any

import flatbuffers
import numpy as np
from ai_edge_litert import schema_py_generated as schema

from tfkit._arrays.casting import Array
from tfkit._arrays.tensor_spec import TensorSpec
from tfkit._core.kernels.host import Slot
from tfkit._formats.signature_info import Port, SignatureInfo
from tfkit._formats.tflite.reader import IDENTIFIER
from tfkit._introspection.layers import lite_layers
from tfkit._introspection.model_graph import Arrays, ModelGraph, Node, Range, Run, Timing, unique
from tfkit._ops import registry
from tfkit._ops.delegate.api import ResolvingDelegate
from tfkit._ops.kernel import python_kernel
from tfkit._spec.op_spec import OpSpec

_CLOCK = "TfkitProfileClock"
_IDLE_READINGS = 4  # with no node between them, to learn what the clock itself takes
_RUNNERS = {
    "user": "your kernel",
    "model": "the model's kernel",
    "bundled": "tfkit's kernel",
    "tensorflow": "TensorFlow",
    "tensorflow_text": "TensorFlow Text",
}


class LiteGraph(ModelGraph):
    is_converted = True

    def __init__(self, backend: Any, info: SignatureInfo) -> None:
        super().__init__(backend, info)
        self._model = _unpacked(bytes(backend.file.content))
        self._subgraph = self._model.subgraphs[info.subgraph]
        self._operators = operators = backend.file.operators(info.subgraph)
        specs: dict[Any, TensorSpec] = {
            port.index: port.spec for port in (*info.inputs, *info.outputs)
        }
        for each in operators:
            indices = each.input_indices + each.output_indices
            specs |= {i: s for i, s in zip(indices, each.inputs + each.outputs, strict=True) if s}
        self._ports: dict[str, Port] = {}
        names: dict[int | None, str] = {}
        given = {port.index for port in info.inputs}
        made = {index for each in operators for index in each.output_indices}
        for index, spec in sorted(specs.items()):
            name = (self._subgraph.tensors[index].name or b"").decode(errors="replace")
            name = unique(name or f"tensor_{index}", self._ports)
            if spec.dtype._kind != "h" and self._add(name, index, spec, index in made | given):
                names[index], self._ports[name] = name, Port(spec, name, index)
        self.inputs, self.outputs = (
            {port.spec.name: names[port.index] for port in ports if port.index in names}
            for ports in (info.inputs, info.outputs)
        )
        self.nodes = []
        for each, layers in zip(operators, lite_layers(backend.file, info.subgraph), strict=True):
            reads, writes = (
                tuple(names[i] for i in indices if i in names)
                for indices in (each.input_indices, each.output_indices)
            )
            name = writes[0] if writes else f"{each.name}_{each.index}"
            self.nodes.append(Node(name, each.name, (*layers, None)[0], reads, writes, layers))
            if each.name == "DEQUANTIZE" and reads and reads[0] in self.constants:
                # XNNPACK takes these for weights only while they are not outputs.
                self.constants[name] = functools.partial(_as_float32, self.constants[reads[0]])
        if whole := sorted({each.name for each in operators if each.calls} - {"CALL_ONCE"}):
            self.notes.append(
                f"Each {' or '.join(whole)} counts as one node, with its inputs and its final "
                "outputs. The nodes inside it are not shown."
            )

    def _add(self, name: str, index: int, spec: TensorSpec, is_computed: bool) -> bool:
        """Says whether the tensor can be read. State and packed or sparse weights can't."""
        tensor, dtype = self._subgraph.tensors[index], np.dtype(spec.dtype.numpy)
        scales: Any = getattr(tensor.quantization, "scale", None)
        is_quantized = scales is not None and len(scales) > 0 and spec.dtype._kind in "iu"
        if is_quantized:
            self.precision = "integer"
        elif dtype == np.float16 and self.precision == "float32":
            self.precision = "float16"
        if is_quantized and dtype.kind in "iu" and len(scales) == 1 and scales[0] > 0:
            self.ranges[name] = Range.of(float(scales[0]), int(_zero_points(tensor)[0]), dtype)
        if is_computed:
            return True
        data = self._model.buffers[tensor.buffer].data
        shape = () if tensor.shape is None else tuple(tensor.shape)
        if (
            data is None
            or dtype.kind not in "biufc"
            or len(data) != np.prod(shape) * dtype.itemsize
        ):
            return False
        stored = data.view(dtype).reshape(shape)
        self.constants[name] = functools.partial(_weights, stored, tensor if is_quantized else None)
        return True

    def _start(self, subgraph: Any, codes: Sequence[Any] = (), **options: Any) -> Any:
        """An interpreter for the model with this as its first subgraph."""
        model = copy.copy(self._model)
        model.subgraphs = [*model.subgraphs]
        # No node calls a signature's subgraph, so it can move. LiteRT describes only the first.
        model.subgraphs[self._info.subgraph], model.subgraphs[0] = model.subgraphs[0], subgraph
        model.operatorCodes = [*(model.operatorCodes or ()), *codes]
        model.signatureDefs = model.metadata = None
        builder = flatbuffers.Builder(len(self._backend.file.content) + (1 << 18))
        builder.Finish(model.Pack(builder), IDENTIFIER)
        return self._backend.runner_for_copy(self._info, bytes(builder.Output()), **options)

    def _call(self, runner: Any, **ports: Any) -> Callable[[Sequence[Array]], list[Array]]:
        return runner.bind(self.title, dataclasses.replace(self._info, subgraph=0, **ports))  # type: ignore[no-any-return]

    def _bind(self, wanted: Sequence[str], cuts: Sequence[str]) -> Run:
        subgraph, fed = copy.copy(self._subgraph), [self._ports[name] for name in cuts]
        twins = {port.index: len(subgraph.tensors) + k for k, port in enumerate(fed)}
        subgraph.tensors = [*subgraph.tensors, *(subgraph.tensors[index] for index in twins)]
        subgraph.inputs = [*_listed(subgraph.inputs), *twins.values()]
        subgraph.operators = [copy.copy(each) for each in subgraph.operators or ()]
        for each in subgraph.operators:
            each.inputs = [twins.get(index, index) for index in _listed(each.inputs)]
        outputs = [self._ports[name] for name in wanted]
        subgraph.outputs = [
            *dict.fromkeys([*_listed(subgraph.outputs), *(p.index for p in outputs)])
        ]
        inputs = [*self._info.inputs, *(dataclasses.replace(p, index=twins[p.index]) for p in fed)]
        call = self._call(self._start(subgraph), inputs=tuple(inputs), outputs=tuple(outputs))

        def run(given: Arrays, values: Arrays) -> dict[str, Array]:
            arrays = [*self._in_order(given), *(values[name] for name in cuts)]
            return dict(zip(wanted, call(arrays), strict=True))

        return run

    def _in_order(self, inputs: Arrays) -> list[Array]:
        return [inputs[port.spec.name] for port in self._info.inputs]

    def timing(self, inputs: Arrays) -> Timing:
        arrays, runner = self._in_order(inputs), self._start(self._subgraph)
        plain = functools.partial(self._call(runner), arrays)
        plain()
        pieces = self._pieces(runner._interpreter._interpreter)
        runs_with = {op.name: op.runs_with for op in self._backend.missing_ops()}

        def ran_by(node: Node) -> tuple[str, int | None]:
            if node in pieces:
                return "XNNPACK", pieces[node]
            runner = runs_with.get(node.op, "")
            # Without trust, a carried op runs only as the user has defined it.
            is_users = not runner or (runner == "model" and not self._backend.trust_code)
            if is_users and registry.user_op(node.op.removeprefix("Flex")):
                runner = "user"
            return _RUNNERS.get(runner, "LiteRT"), None

        notes = []
        if count := len(set(pieces.values())):
            notes.append(
                f"In a plain call XNNPACK runs {len(pieces)} of these {len(self.nodes)} nodes as "
                f"{'one piece' if count == 1 else f'{count} pieces'}, where a node has no time of "
                "its own. So here it ran each node apart, and could not fuse any."
            )
        return Timing(plain, self._clocked(arrays), ran_by, notes)

    def _pieces(self, wrapper: Any) -> dict[Node, int]:
        """LiteRT adds a node for each piece, and tells only its inputs and outputs."""
        makers = {i: each for each in self._operators for i in each.output_indices}
        added = range(len(self.nodes), wrapper.NumNodes())
        pieces: dict[Node, int] = {}
        for number, index in enumerate(added, 1):
            waiting, seen = [*wrapper.NodeOutputs(index)], {*wrapper.NodeInputs(index)}
            while waiting:
                if (tensor := waiting.pop()) in makers and tensor not in seen:
                    seen.add(tensor)
                    pieces[self.nodes[makers[tensor].index]] = number
                    waiting += makers[tensor].input_indices
        return pieces

    def _clocked(self, arrays: list[Array]) -> Callable[[], dict[Node, float]]:
        """Runs a copy that has a node to read the clock between any two others."""
        readings: list[float] = []
        spec = OpSpec.parse(_CLOCK)
        kernel = python_kernel(spec, lambda: readings.append(time.perf_counter()))

        class WithClock(ResolvingDelegate):
            def _resolve(self, name: str, *node: Any) -> Slot:
                if name == _CLOCK:
                    return Slot(spec._serialize(), None, [kernel])
                return super()._resolve(name, *node)

        code, clock = schema.OperatorCodeT(), schema.OperatorT()
        code.builtinCode = code.deprecatedBuiltinCode = schema.BuiltinOperator.CUSTOM
        code.customCode, clock.opcodeIndex = _CLOCK, len(self._model.operatorCodes or ())
        clock.inputs = clock.outputs = []
        subgraph = copy.copy(self._subgraph)
        timed = [node for node in self.nodes if node.name not in self.constants]
        originals = zip(self.nodes, subgraph.operators or (), strict=True)
        steps = ([op] if node.name in self.constants else [op, clock] for node, op in originals)
        subgraph.operators = [clock] * (_IDLE_READINGS + 1) + [*itertools.chain(*steps)]
        # Without clustering, nodes keep their order, and each clock ends a piece.
        options = {"delegate": WithClock, "experimental_disable_delegate_clustering": True}
        call = self._call(self._start(subgraph, [code], **options))

        def run() -> dict[Node, float]:
            readings.clear()
            call(arrays)
            idle, gaps = np.split(np.diff(readings), [_IDLE_READINGS])
            return {
                node: max(float(gap - idle.min()), 0.0)
                for node, gap in zip(timed, gaps, strict=True)
            }

        return run


def _unpacked(content: bytes) -> Any:
    """The model as objects. Data that a file keeps after the flatbuffer is moved into them."""
    model = schema.ModelT.InitFromPackedBuf(content, 0)
    for buffer in model.buffers or ():
        if buffer.offset > 1:
            buffer.data = np.frombuffer(content, np.uint8, buffer.size, buffer.offset)
            buffer.offset = buffer.size = 0
    for node in (node for subgraph in model.subgraphs for node in subgraph.operators or ()):
        if (start := node.largeCustomOptionsOffset) > 1:
            node.customOptions = np.frombuffer(
                content, np.uint8, node.largeCustomOptionsSize, start
            )
            node.largeCustomOptionsOffset = node.largeCustomOptionsSize = 0
    return model


def _listed(indices: Any) -> list[int]:
    return [] if indices is None else [int(index) for index in indices]


def _zero_points(tensor: Any) -> Array:
    return np.array(_listed(tensor.quantization.zeroPoint) or [0])


def _weights(stored: Array, quantized: Any) -> Array:
    if quantized is None:
        return stored
    shape = [1] * stored.ndim
    if shape:
        shape[min(quantized.quantization.quantizedDimension, stored.ndim - 1)] = -1
    scale, zero = (
        quantized.quantization.scale.reshape(shape),
        _zero_points(quantized).reshape(shape),
    )
    return np.asarray((stored - zero) * scale, np.float32)


def _as_float32(read: Callable[[], Array]) -> Array:
    return read().astype(np.float32)
