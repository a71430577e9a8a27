"""The two things that `compare` holds against each other: ops in a runtime, or signatures."""

from __future__ import annotations

import functools
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any, cast

import numpy as np

from tfkit._arrays import dtypes
from tfkit._arrays.casting import Array, to_array
from tfkit._arrays.tensor_spec import TensorSpec
from tfkit._checking.check.probes import OpProbes
from tfkit._checking.outcomes import PASSED, Outcome, attempt, failure
from tfkit._checking.samples.examples import as_calls, op_examples, op_source, space_for
from tfkit._checking.samples.space import GIVEN, Sample, Space, call_arguments, flat_names
from tfkit._errors import ArgumentError, Error, ModelError
from tfkit._formats.signature_info import Port
from tfkit._formats.tflite.reader import TfliteFile
from tfkit._introspection.api import open_graph
from tfkit._introspection.layer_errors import LayerMeter
from tfkit._introspection.model_graph import ModelGraph
from tfkit._introspection.pairing import Pair
from tfkit._models.api import load
from tfkit._models.backends.tflite import LiteBackend
from tfkit._models.signature import Signature
from tfkit._ops.op import BoundOp
from tfkit._runtimes.interface import LITERT, RUNTIMES, TENSORFLOW
from tfkit._workers import worker

WITH_DELEGATE, WITHOUT_DELEGATE = "with its default delegate", "without its default delegate"


class OpSide:
    inside = ()

    def __init__(self, bound: BoundOp) -> None:
        self.op, self._runtime, self._kernel = bound.op, bound.runtime, bound.kernel
        self.is_converted = self._runtime == "litert" and self.op._is_stock
        self.paths = (WITH_DELEGATE, WITHOUT_DELEGATE) if self.is_converted else ("",)
        self.input_names = [arg.name for arg in self.op.spec.inputs]
        kernel = f", kernel={self._kernel!r}" if self._kernel else ""
        self.source = f"{op_source(self.op)}.on({self._runtime!r}{kernel})"
        self.place = RUNTIMES[self._runtime].title + (f" ({self._kernel} kernel)" if kernel else "")
        self.name = self.op.name
        needs_tensorflow = self.is_converted or self._runtime == "tensorflow"
        self.modules = TENSORFLOW.imports * needs_tensorflow
        self.modules += LITERT.imports * (self._runtime == "litert")

    def examples(self, given: Any) -> list[Sample]:
        return op_examples(self.op, given, "inputs")

    def space(self) -> Space | None:
        return space_for(self.op, (), "inputs")

    def arguments(self, sample: Sample) -> dict[str, Any]:
        return call_arguments(self.op, sample)

    def adopt(self, inputs: Sequence[Any], attrs: Mapping[str, Any], label: str) -> Sample:
        """The other side's call as one of this side's. `inputs` are in this side's order."""
        caller = self.op._caller
        own = {attr.name for attr in caller.free_attrs}
        shared = {
            key: attrs[name] for key, name in caller._names.items() if name in attrs.keys() & own
        }
        arrays, bound = caller.bind(inputs, shared)
        return Sample(tuple(arrays), bound, label)

    def tensor_names(self, sample: Sample) -> tuple[list[str], list[str]]:
        spec = self.op.spec
        return flat_names(spec.inputs, sample.attrs), flat_names(spec.outputs, sample.attrs)

    @functools.cached_property
    def _probes(self) -> OpProbes:
        return OpProbes(self.op, self._kernel)

    def load(self) -> Outcome:
        return PASSED

    def run(self, path: str, sample: Sample) -> Outcome:
        if path == "tensorflow":
            return self._probes.run(path, sample)
        return self._probes.run("plain " * (path == WITHOUT_DELEGATE) + self._runtime, sample)

    def kernels(self, sample: Sample) -> Outcome:
        return self._probes.litert_kernels(sample)


class SignatureSide:
    """With `as_floats`, quantized inputs and outputs are given and taken as float32."""

    is_converted = False

    def __init__(self, signature: Signature, as_floats: bool = False) -> None:
        self._signature, self._as_floats = signature, as_floats
        backend = signature._backend
        self._is_lite = isinstance(backend, LiteBackend)
        self.paths = (WITH_DELEGATE, WITHOUT_DELEGATE) if self._is_lite else ("",)
        self.place = "LiteRT" if self._is_lite else "TensorFlow"
        self.name = backend.path.name
        self.modules = LITERT.imports if self._is_lite else TENSORFLOW.imports
        reader = "lite_graph" if self._is_lite else "tensorflow_graph"
        self.inside = (f"tfkit._introspection.{reader}",)  # to import for its layers
        self.input_names = [port.spec.name for port in signature._info.inputs if not port.optional]
        self.all_input_names = set(signature.inputs)
        options = f", {list(backend.tags)!r}" * (backend.tags not in ((), ("serve",)))
        options += ", trust_code=True" * backend.trust_code
        self.source = f"tfkit.load({str(backend.path)!r}{options}).signatures[{signature.key!r}]"

    def __reduce__(self) -> tuple[Any, ...]:
        backend: Any = self._signature._backend
        # Samples are independent calls, unless the user has said that they are one stream.
        options = backend.options | {"state": backend.options["state"] or "reset"}
        file = bytes(backend.file.content) if self._is_lite else backend.file.stamp
        where = backend.path.absolute(), options, file, self._signature.key
        return _reopen, (*where, self._as_floats, self.input_names)

    @property
    def is_quantized(self) -> bool:
        info = self._signature._info
        return any(map(_is_quantized, (*info.inputs, *info.outputs)))

    def as_floats(self) -> SignatureSide:
        return SignatureSide(self._signature, True)

    def _specs(self) -> list[TensorSpec]:
        ports = {port.spec.name: port for port in self._signature._info.inputs}
        return [
            TensorSpec(name, dtypes.FLOAT32, ports[name].spec.shape)
            if self._as_floats and _is_quantized(ports[name])
            else ports[name].spec
            for name in self.input_names
        ]

    def examples(self, given: Any) -> list[Sample]:
        caller, calls = self._signature._caller, []
        for args, kwargs in as_calls(given, len(self.input_names)):
            if len(args) > len(self.input_names):
                raise ArgumentError(f"inputs= has too many values; {caller._takes()}")
            named = caller._resolve({**dict(zip(self.input_names, args, strict=False)), **kwargs})
            caller._complete(dict(named))
            calls.append(named)
        if any(call.keys() != calls[0].keys() for call in calls):
            raise ArgumentError("each call in inputs= must give the same inputs")
        self.input_names = [name for name in self._signature.inputs if calls and name in calls[0]]
        return [self.adopt([*map(call.get, self.input_names)], {}, GIVEN) for call in calls]

    def space(self) -> Space | None:
        space = Space.of_tensors(self._specs())
        if obstacle := space.obstacle():
            raise ArgumentError(f"cannot generate inputs for {self.name}: {obstacle}")
        return space

    def arguments(self, sample: Sample) -> dict[str, Any]:
        return dict(zip(self.input_names, sample.inputs, strict=True))

    def adopt(self, inputs: Sequence[Any], attrs: Mapping[str, Any], label: str) -> Sample:
        pairs = zip(inputs, self._specs(), strict=True)
        return Sample(tuple(to_array(x, s.dtype, f"input {s.name!r}") for x, s in pairs), {}, label)

    def tensor_names(self, sample: Sample) -> tuple[list[str], list[str]]:
        return self.input_names, list(self._signature.outputs)

    @functools.cached_property
    def _plain(self) -> Signature:
        return self._signature._without_default_delegate()

    def load(self) -> Outcome:
        try:
            with worker.patience():
                self._signature.make_call_op()
        except Error as error:
            return failure("loads", str(error))
        return PASSED

    @functools.cached_property
    def graph(self) -> ModelGraph:
        return open_graph(self._signature._backend, self._signature._info)

    def _scaled(self, ports: Sequence[Port]) -> list[Port]:
        return [port for port in ports if self._as_floats and _is_quantized(port)]

    def stored_inputs(self, sample: Sample) -> dict[str, Array]:
        named = self.arguments(sample)
        for port in self._scaled(self._signature._info.inputs):
            named[port.spec.name] = _quantize(named[port.spec.name], port)
        return self._signature._caller.arrays(named)

    def run(self, path: str, sample: Sample) -> Outcome:
        signature = self._plain if path == WITHOUT_DELEGATE else self._signature

        def call() -> list[Array]:
            with worker.patience():
                signature.make_call_op()
            outputs = dict(signature(self.stored_inputs(sample)))
            for port in self._scaled(signature._info.outputs):
                scale, zero = map(np.float32, port.quantization or (1, 0))
                outputs[port.spec.name] = scale * (outputs[port.spec.name] - zero)
            return [np.asarray(outputs[name]) for name in signature.outputs]

        outcome = attempt(sample, call)
        # A graph's errors don't tell a deliberate refusal from any other.
        return Outcome("refused", outcome.message.partition(": ")[2]) if outcome.failed else outcome


Side = OpSide | SignatureSide


class Sides:
    """What the worker holds."""

    def __init__(self, *sides: Side) -> None:
        self._sides = sides

    def ask(self, index: int, method: str, *arguments: Any) -> Outcome:
        outcome: Outcome = getattr(self._sides[index], method)(*arguments)
        return outcome

    def start_layers(self, outputs: list[Pair]) -> Outcome:
        with worker.patience():
            return _reported(lambda: self._start_layers(outputs))

    def _start_layers(self, outputs: list[Pair]) -> None:
        a, b = cast("Sequence[SignatureSide]", self._sides)
        self._meter = LayerMeter(a.graph, b.graph, outputs)

    def layers(self, method: str, *samples: Sample) -> Outcome:
        sides = zip(cast("Sequence[SignatureSide]", self._sides), samples, strict=False)
        inputs = [side.stored_inputs(sample) for side, sample in sides]
        with worker.patience():  # the plain calls have shown that these samples end
            return _reported(lambda: getattr(self._meter, method)(*inputs))


def _reported(call: Callable[[], Any]) -> Outcome:
    try:
        return Outcome("ok", value=call())
    except Error as error:
        return failure("layers", str(error))


def _is_quantized(port: Port) -> bool:
    return port.quantization is not None and port.spec.dtype._kind in "iu"


def _quantize(array: Array, port: Port) -> Array:
    (scale, zero), limits = port.quantization or (1, 0), np.iinfo(port.spec.dtype.numpy)
    steps = np.nan_to_num(np.round(array.astype(float) / scale)) + zero
    return np.asarray(np.clip(steps, limits.min, limits.max)).astype(port.spec.dtype.numpy)


def _reopen(path: Path, options: dict[str, Any], file: Any, key: str, *state: Any) -> SignatureSide:
    """`file` is the bytes of a .tflite model, or the stamp of one that is read from the disk."""
    backend: Any
    if isinstance(file, bytes):
        del options["tags"]
        backend = LiteBackend(path, TfliteFile(file), **options)
    else:
        backend = load(path, **options)._backend
        if backend.file.stamp != file:
            raise ModelError(f"{path} has changed since it was loaded")
    side = SignatureSide(Signature(backend, backend.signatures[key]), state[0])
    side.input_names = state[1]
    return side
