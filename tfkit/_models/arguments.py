"""Matches a call's arguments to a signature's inputs, checks them and runs it."""

from __future__ import annotations

import difflib
import re
import sys
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from tfkit._arrays.casting import Array, to_array
from tfkit._arrays.tensor_spec import format_shape
from tfkit._errors import ArgumentError, ModelError
from tfkit._formats.signature_info import Composite, Port, SignatureInfo
from tfkit._models import composites
from tfkit._models.backends.base import Backend, FlatCall


def _spellings(name: str) -> set[str]:
    """The keywords that TensorFlow makes of a name; before 2.12 it also lowered the case."""
    word = re.sub(r"\W", "_", name)
    word = word if word[:1].isalpha() else f"arg_{word}"
    return {word, word.lower()}


def _aliases(info: SignatureInfo) -> dict[str, str]:
    names = {port.spec.name for port in info.inputs} | {c.name for c in info.composite_inputs}
    pairs = {(spelling, name) for name in names for spelling in _spellings(name)}
    for whole in info.composite_inputs:
        for index, part in enumerate(whole.parts):
            pairs |= {(word, part) for word in _spellings(f"{whole.name}_component_{index}")}
    claims = Counter(spelling for spelling, _ in pairs)
    unique = {spelling: name for spelling, name in pairs if claims[spelling] == 1}
    return unique | {name: name for name in names}


class _Input:
    """One input's checks, worked out ahead."""

    __slots__ = ("name", "numpy", "rank", "sizes", "spec", "what")

    def __init__(self, port: Port) -> None:
        self.spec, self.name, self.what = port.spec, port.spec.name, f"input {port.spec.name!r}"
        # An object array's items have to be looked at, so it never matches as it is.
        self.numpy = None if port.spec.dtype._kind in "Sh" else port.spec.dtype.numpy
        shape = port.spec.shape
        self.rank = None if shape is None else len(shape)
        self.sizes = [(axis, size) for axis, size in enumerate(shape or ()) if size is not None]

    def cast(self, value: Any) -> Array:
        if type(value) is np.ndarray and value.dtype is self.numpy:
            return value
        if type(value).__name__ == "SymbolicTensor":
            raise ArgumentError(
                f"{self.what} is a symbolic tensor; inside tf.function, use make_call_op()"
            )
        return to_array(value, self.spec.dtype, self.what)

    def check(self, value: Any) -> Array:
        array = self.cast(value)
        shape = array.shape
        if self.rank is not None and len(shape) != self.rank:
            if shape == (0,) and self.rank and isinstance(value, list | tuple):
                rest = [size or 0 for size in (self.spec.shape or ())[1:]]
                return self.check(array.reshape(0, *rest))  # [] cannot say what rows it lacks
            raise self._mismatch(shape)
        for axis, size in self.sizes:
            if shape[axis] != size:
                raise self._mismatch(shape)
        return array

    def _mismatch(self, shape: tuple[int, ...]) -> ArgumentError:
        wanted = self.spec.shape or ()
        advice = ""
        if len(shape) + 1 == len(wanted) and shape == wanted[1:]:
            advice = "; add a batch dimension with value[None]"
        elif len(shape) + 1 == len(wanted) and wanted[-1] == 1:
            advice = "; add a last dimension with value[..., None]"
        elif len(shape) == len(wanted) > 1 and [a for a, n in self.sizes if shape[a] != n] == [0]:
            rows = "row, as value[i : i + 1]" if wanted[0] == 1 else f"{wanted[0]} rows"
            advice = (
                f"; the model was saved for a batch of {wanted[0]}, so call it once for each "
                f"{rows}, or give the rows to `tfkit run`, which does that"
            )
        return ArgumentError(
            f"{self.what} must have shape {format_shape(wanted)}, "
            f"but got {format_shape(shape)}{advice}"
        )


class Caller:
    """The calls of one signature."""

    def __init__(self, backend: Backend, info: SignatureInfo) -> None:
        self._backend, self._info = backend, info
        self._inputs = [_Input(port) for port in info.inputs]
        self._names = {each.name for each in self._inputs}
        self._outputs = [port.spec.name for port in info.outputs]
        self._aliases = _aliases(info)
        self._wholes = {whole.name: whole for whole in info.composite_inputs}
        self._defaults: dict[str, Array] = {}
        self._calls: dict[tuple[str, ...], FlatCall] = {}  # by the inputs that are left unfed
        self._tensor_call: FlatCall | None = None

    def _call(self, unfed: tuple[str, ...] = ()) -> FlatCall:
        if unfed not in self._calls:
            fed = [port for port in self._info.inputs if port.spec.name not in unfed]
            self._calls[unfed] = self._backend.bind(self._info, fed)
        return self._calls[unfed]

    def arrays(self, named: Mapping[Any, Any]) -> dict[str, Array]:
        """The checked inputs, in order and with stored defaults. One left unfed is absent."""
        named = self._complete(self._resolve(named))
        return {it.name: it.check(named[it.name]) for it in self._inputs if it.name in named}

    def checked(self, named: Mapping[Any, Any]) -> dict[str, Any]:
        if named.keys() == self._names and not self._wholes:
            arrays = [each.check(named[each.name]) for each in self._inputs]
            results = self._call()(arrays)
        else:
            named = self.arrays(named)
            results = self._call(tuple(sorted(self._names - named.keys())))([*named.values()])
        if not self._info.composite_outputs:
            return dict(zip(self._outputs, results))  # noqa: B905 (a keyword slows zip down)
        outputs = composites.Outputs(zip(self._outputs, results, strict=True))
        outputs._composites = self._info.composite_outputs
        return outputs

    def name_of_only_input(self) -> str:
        parts = {part for whole in self._wholes.values() for part in whole.parts}
        required = [port.spec.name for port in self._info.inputs if not port.optional]
        names = [*self._wholes, *(n for n in required or self._names if n not in parts)]
        if len(names) != 1:
            raise ArgumentError(f"pass inputs by name, or in one dict; {self._takes()}")
        return names[0]

    def _takes(self) -> str:
        listed = ", ".join(f"{each.name!r} ({each.spec})" for each in self._inputs[:20])
        more = f" and {len(self._inputs) - 20} more" if len(self._inputs) > 20 else ""
        return f"signature {self._info.key!r} takes {listed or 'no input'}{more}"

    def _resolve(self, named: Mapping[Any, Any]) -> dict[str, Any]:
        """The values under the inputs' own names, with sparse and ragged ones in parts."""
        resolved: dict[str, Any] = {}
        for given, value in named.items():
            if given not in self._aliases:
                near = difflib.get_close_matches(str(given), self._aliases, n=1)
                advice = f" (did you mean {self._aliases[near[0]]!r}?)" if near else ""
                raise ArgumentError(f"there is no input {given!r}{advice}; {self._takes()}")
            _add(resolved, self._aliases[given], value)
        specs = {each.name: each.spec for each in self._inputs}
        for name, whole in self._wholes.items():
            if name in resolved and _stands_for_whole(whole, resolved):
                for part, value in composites.split(resolved.pop(name), whole, specs).items():
                    _add(resolved, part, value)
        return resolved

    def _complete(self, named: dict[str, Any]) -> dict[str, Any]:
        absent = [port for port in self._info.inputs if port.spec.name not in named]
        if lacking := [repr(port.spec.name) for port in absent if not port.optional]:
            subject = "input {} is" if len(lacking) == 1 else "inputs {} are"
            raise ArgumentError(f"{subject.format(', '.join(lacking))} missing; {self._takes()}")
        for port in absent:
            if port.default is not None:
                if port.spec.name not in self._defaults:
                    from tfkit._runtimes.tensorflow.saved_model import read_tensor

                    self._defaults[port.spec.name] = read_tensor(port.default)
                named[port.spec.name] = self._defaults[port.spec.name]
        return named

    def flat(self) -> Callable[..., list[Any]]:
        inputs, call = self._inputs, self._call()
        runtime: Any = None
        if "tensorflow" in sys.modules:  # otherwise there can be no tensors
            from tfkit._runtimes.tensorflow import saved_model

            runtime = saved_model

        def call_op(*values: Any) -> list[Any]:
            if len(values) == 1 and type(values[0]) in (list, tuple) and self._is_flat(values[0]):
                values = values[0]
            if len(values) != len(inputs):
                raise ArgumentError(f"got {len(values)} inputs, but {self._takes()}")
            if runtime and (results := self._on_tensors(runtime, values)) is not None:
                return results
            return call([each.cast(values[i]) for i, each in enumerate(inputs)])

        call_op.autograph_info__ = None  # type: ignore[attr-defined]  # AutoGraph, leave it be
        return call_op

    def _is_flat(self, values: Sequence[Any]) -> bool:
        """Whether a lone list holds all the inputs, and is not the only input's value."""
        if len(self._inputs) != 1:
            return True
        if len(values) != 1 or not hasattr(values[0], "shape"):
            return False
        rank = self._inputs[0].rank
        return rank is None or getattr(values[0], "ndim", None) != rank - 1

    def _on_tensors(self, runtime: Any, values: Sequence[Any]) -> list[Any] | None:
        """The results as tensors, or None if the call is one for arrays."""
        tracing = runtime.is_tracing()
        if not tracing and not any(
            type(v) is not np.ndarray and runtime.is_tensor(v) for v in values
        ):
            return None
        if self._tensor_call is None:
            try:
                self._tensor_call = self._backend.bind_tensors(self._info)
            except ModelError:
                if tracing:
                    raise
                return None
        tensors = [
            runtime.as_tensor(v if runtime.is_tensor(v) else each.cast(v), each.spec.dtype._enum)
            for each, v in zip(self._inputs, values, strict=True)
        ]
        return self._tensor_call(tensors)


def _stands_for_whole(whole: Composite, named: Mapping[str, Any]) -> bool:
    """In TF2, the name of a sparse or ragged input is also that of its first part."""
    value = named[whole.name]
    if not whole.guessed or composites.is_whole(value):
        return True
    is_nested = isinstance(value, list) and all(map(composites.is_rows, value))
    return is_nested and len(whole.parts.keys() & named.keys()) == 1


def _add(named: dict[str, Any], name: str, value: Any) -> None:
    if name in named:
        raise ArgumentError(f"input {name!r} is given twice")
    named[name] = value
