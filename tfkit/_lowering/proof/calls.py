"""Chooses the calls on which two models are compared."""

from __future__ import annotations

import re
import time
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass

import numpy as np

from tfkit._arrays.casting import Array
from tfkit._arrays.closeness import is_inexact, widened
from tfkit._arrays.tensor_spec import TensorSpec, format_shape
from tfkit._models.sample_inputs import SIZES, Arrays, accepted_samples

# Long enough, on the batch axis or the next, to cross from one window of a loop to another.
_LONG_SIZES = tuple((*pair, 3, 4, 2, 3) for pair in ((2, 300), (300, 2), (1, 2100)))
_LONGEST_CALL = 3.0  # seconds
_HUGE = 1e30  # kernels differ in how they overflow
_MOST_ELEMENTS = 1 << 24


@dataclass(frozen=True)
class Call:
    key: str  # which signature to call
    inputs: Arrays
    kind: str  # such as "generated" or "large"
    refusal: str | None = None  # the original's, if it raises

    def __str__(self) -> str:
        shapes = ", ".join(f"{n} {format_shape(a.shape)}" for n, a in self.inputs.items())
        return f"{self.kind} inputs ({shapes or 'none'})"


def generate(
    key: str, specs: Mapping[str, TensorSpec], run: Callable[[Arrays], Arrays], *, has_lists: bool
) -> list[Call]:
    """Calls that `run` accepts, at several sizes and scales, and a few that it refuses."""
    first: list[tuple[int, float]] = []  # the elements and the seconds of the first good call

    def affordable(inputs: Arrays) -> Arrays:
        elements, start = sum(array.size for array in inputs.values()), time.process_time()
        if first and elements > 8 * first[0][0]:
            expected = first[0][1] * elements / max(first[0][0], 1)
            if elements > _MOST_ELEMENTS or (expected > _LONGEST_CALL and first[0][1] > 0.05):
                raise TimeoutError
        outputs = run(inputs)
        if not first and all(array.size for array in outputs.values()):
            start = time.process_time()  # the first call also prepared the model
            run(inputs)
            first.append((elements, time.process_time() - start))
        return outputs

    is_dynamic = any(spec.shape is None or None in spec.shape for spec in specs.values())
    sizes = SIZES + _LONG_SIZES * (has_lists and is_dynamic)
    samples = accepted_samples(specs, affordable, sizes=sizes)
    calls = [Call(key, sample.inputs, "generated") for sample in samples]
    for kind, inputs, must_match in _variants(samples[0].inputs, has_lists):
        try:
            outputs = run(inputs)
        except Exception as error:  # a kernel may refuse with any class
            calls.append(Call(key, inputs, kind, summary(error)))
            continue
        floats = [widened(array) for array in outputs.values() if is_inexact(array)]
        if must_match and all((np.abs(array) < _HUGE).all() for array in floats):
            calls.append(Call(key, inputs, kind))
    return calls


def summary(error: Exception) -> str:
    """On one line, and without the names that TensorFlow gives to its eager nodes."""
    text = re.sub(r"\{\{function_node .*?\}\}|\[Op:\w+\]( name: *)?", "", str(error))
    return " ".join(text.split())[:500] or type(error).__name__


def _variants(inputs: Arrays, has_lists: bool) -> Iterator[tuple[str, Arrays, bool]]:
    """Other values in the same shapes. Some only serve to find errors that are no longer raised."""

    def changed(kinds: str, change: Callable[[Array], Array]) -> Arrays | None:
        chosen = {n: a for n, a in inputs.items() if a.dtype.kind in kinds and a.size}
        new = {name: np.asarray(change(array), array.dtype) for name, array in chosen.items()}
        return inputs | new if new else None

    candidates = (
        ("large", changed("fc", lambda array: array * 10), True),
        ("small", changed("fc", lambda array: array / 100), True),
        ("masked", changed("fiu", _with_masked_steps) if has_lists else None, True),
        ("all-zero", changed("fciu", np.zeros_like), False),
        ("NaN", changed("fc", lambda array: array * np.nan), False),
        ("negative integer", changed("i", lambda array: -1 - abs(array)), False),
    )
    return ((kind, arrays, must_match) for kind, arrays, must_match in candidates if arrays)


def _with_masked_steps(array: Array) -> Array:
    """Keras takes a step of zeros for padding. The first row gets some, at each end."""
    array = array.copy()
    if array.ndim >= 2 and array.shape[1] > 2:
        array[0, 0] = array[0, -(array.shape[1] // 3) :] = 0
    return array
