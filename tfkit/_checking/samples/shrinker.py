"""Makes a failing sample as small and as plain as it can be while it still fails."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from tfkit._arrays.casting import Array
from tfkit._arrays.closeness import is_inexact, widened
from tfkit._checking.outcomes import CRASH, HANG, Outcome, Run
from tfkit._checking.samples.space import GIVEN, Sample

_SMALL = 16


def shrink(
    sample: Sample, outcome: Outcome, probe: Run, defaults: Mapping[str, Any]
) -> tuple[Sample, Outcome]:
    """`defaults` are values to put attrs back to. A small sample of the user's stays as it is."""
    if sample.label == GIVEN and sample.size <= _SMALL:
        return sample, outcome
    budget = 120
    costs = {CRASH: 8, HANG: 40}
    for simpler in (_cut, lambda s: _with_defaults(s, defaults), _cut, _plainer):
        progress = True
        while progress:
            progress = False
            for candidate in simpler(sample):
                if budget <= 0:
                    return sample, outcome
                result = probe(candidate)
                budget -= costs.get(result.kind, 1)
                if result.failed and (result.check, result.kind) == (outcome.check, outcome.kind):
                    sample, outcome, progress = candidate, result, True
                    break
    return sample, outcome


def _cut(sample: Sample) -> Iterator[Sample]:
    """Axes of one size are first cut together, since a shape rule may tie them."""
    axes = [(position, axis) for position, a in enumerate(sample.inputs) for axis in range(a.ndim)]
    sizes = {(position, axis): sample.inputs[position].shape[axis] for position, axis in axes}
    by_size = [
        [place for place in axes if sizes[place] == size]
        for size in sorted(set(sizes.values()), reverse=True)
    ]
    alone = [[place] for tie in by_size if tie[1:] for place in tie]
    for tie in (*by_size, *alone):
        size = sizes[tie[0]]
        spans = [(0, 1), (0, size // 2), (size // 2, size)]
        spans += [(0, size - 1), (1, size)] if size <= _SMALL else [(0, size - size // 8)]
        for start, stop in dict.fromkeys(spans) if size > 1 else ():
            inputs = list(sample.inputs)
            for position, axis in tie:
                inputs[position] = inputs[position].take(range(start, stop), axis)
            yield replace(sample, inputs=tuple(inputs))


def _with_defaults(sample: Sample, defaults: Mapping[str, Any]) -> Iterator[Sample]:
    for name, default in defaults.items():
        if repr(sample.attrs[name]) != repr(default):
            yield replace(sample, attrs={**sample.attrs, name: default})


def _plainer(sample: Sample) -> Iterator[Sample]:
    for position, array in enumerate(sample.inputs):
        for values in _rounder(array) if is_inexact(array) else ():
            plain = np.asarray(values).astype(array.dtype)
            if plain.tobytes() == array.tobytes():
                break
            yield sample.with_input(position, plain)


def _rounder(array: Array) -> Iterator[Any]:
    values = widened(array)
    # Twos, because zeros and ones hide a wrong power or factor.
    yield np.where(np.isfinite(values), 2, values)
    is_modest = np.abs(values) < 1e6
    for decimals in (0, 1, 2):
        yield np.where(is_modest, np.round(np.where(is_modest, values, 0), decimals), values)
