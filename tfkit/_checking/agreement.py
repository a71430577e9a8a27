"""Whether two ways of running a sample agree, allowing for how well conditioned it is."""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from tfkit._arrays.casting import Array
from tfkit._arrays.closeness import (
    Difference,
    Tolerance,
    difference,
    epsilon,
    is_inexact,
    widened,
)
from tfkit._checking.outcomes import Outcome, Run
from tfkit._checking.samples.space import Sample

_NUDGES = (False,) * 4 + (True,) * 3  # whether each is large
_MOST_NOISE = 1e-3


def differences(sample: Sample, runs: Sequence[Run], tolerance: Tolerance) -> list[Difference]:
    """One for each output. Both runs accept the sample, and remember what they gave."""
    pairs = list(zip(*(run(sample).outputs for run in runs), strict=False))
    tolerance = replace(tolerance, inputs=sample.inputs)
    found = [difference(expected, actual, tolerance) for expected, actual in pairs]
    suspects = [
        position
        for position, each in enumerate(found)
        if each.verdict == "different" and not each.mismatch and is_inexact(pairs[position][0])
    ]
    if suspects and tolerance.rtol is None and tolerance.atol is None:
        responses = [_response(sample, run, tolerance) for run in runs]
        for position in suspects:
            with np.errstate(over="ignore"):
                slack = 4 * np.maximum(*(response[position] for response in responses))
            expected, actual = pairs[position]
            found[position] = difference(expected, actual, tolerance, slack)
    return found


def is_nearly_singular(sample: Sample, run: Run) -> bool:
    """Whether rounding the inputs changes a result beyond recognition."""
    pairs = zip(run(sample).outputs, _response(sample, run, Tolerance()), strict=True)
    return any(
        response.max() > 0.2 * np.abs(widened(output)).max() > 1e3
        for output, response in pairs
        if output.size and is_inexact(output)
    )


def _response(sample: Sample, run: Run, tolerance: Tolerance) -> list[Array]:
    """How far each output element may be off through rounding alone.

    Nudging the inputs by their last bits shows how well conditioned it is. Larger nudges, less
    their linear effect, show the noise of the computation. Of two opposite nudges the lesser
    effect counts, so that a step is taken for neither.
    """
    outputs = run(sample).outputs
    largest = [np.zeros(output.shape) for output in outputs]
    least = 2.0**-23 if tolerance.coarsest else 0.0
    with np.errstate(all="ignore"):
        for is_large, opposites in _nudged(sample, least):
            results = [run(each).outputs for each in opposites]
            for position, (output, *moved) in enumerate(zip(outputs, *results, strict=False)):
                if not is_inexact(output) or any(each.shape != output.shape for each in moved):
                    continue
                up, down = (widened(each) - widened(output) for each in moved)
                shift = np.nan_to_num(np.minimum(np.abs(up), np.abs(down)), posinf=0)
                if is_large:
                    shift = np.minimum(np.fmin(shift, np.abs(up + down)), _MOST_NOISE)
                else:  # at the rim of a domain, rounding decides whether there is a number at all
                    flips = [np.isnan(widened(m)) != np.isnan(widened(output)) for m in moved]
                    shift = np.where(np.logical_or(*flips), np.inf, shift)
                largest[position] = np.maximum(largest[position], shift)
    return largest


def _nudged(sample: Sample, least: float) -> Iterator[tuple[bool, list[Sample]]]:
    rng = np.random.default_rng(0)
    for is_large in _NUDGES if any(map(is_inexact, sample.inputs)) else ():
        steps = [rng.choice([-2, -1, 1, 2], array.shape) for array in sample.inputs]
        opposites = [
            [
                _moved(x, sign * k, least, is_large)
                for x, k in zip(sample.inputs, steps, strict=True)
            ]
            for sign in (1, -1)
        ]
        yield is_large, [replace(sample, inputs=tuple(inputs)) for inputs in opposites]


def _moved(array: Array, steps: Any, least: float, is_large: bool) -> Array:
    if not is_inexact(array):
        return array
    spacing = max(epsilon(array), least)
    step = spacing**0.6 if is_large else spacing
    return np.asarray(widened(array) * (1 + steps * step)).astype(array.dtype)


def element(name: str, index: Sequence[int]) -> str:
    return f"{name}[{', '.join(map(str, index))}]" if index else name


def number(value: Any) -> str:
    return repr(value) if isinstance(value, bytes) else str(value).removesuffix(".0")


def describe(found: Difference, output: str, first: str, second: str) -> str:
    """`first` and `second` are places, such as "in LiteRT"."""
    if found.mismatch:
        return f"{output} has {found.mismatch[1]} {second}, but {found.mismatch[0]} {first}"
    more = f" ({found.count} elements differ)" if found.count > 1 else ""
    return (
        f"{element(output, found.index)} is {number(found.actual)} {second}, "
        f"but {number(found.expected)} {first}{more}"
    )


def change(names: Sequence[str], first: Outcome, later: Outcome, when: str) -> str:
    """How a later call differs from the first, beyond the last bits; "" if it doesn't."""
    if not later.ok:
        return f"it accepts an input at first, but not {when}: {later.message}"
    for name, expected, actual in zip(itertools.cycle(names), first.outputs, later.outputs):
        found = difference(expected, actual, Tolerance(2 * epsilon(expected), 0.0))
        if found.verdict == "different":
            return describe(found, name, "at first", when)
    return ""


def both_give_nan(ours: Outcome, tensorflows: Outcome) -> bool:
    """Some of TensorFlow's kernels mark a failure with NaN, and leave the rest unwritten."""
    is_marked = False
    for own, theirs in zip(ours.outputs, tensorflows.outputs, strict=True):
        if is_inexact(own) and own.shape == theirs.shape:
            marks = widened(theirs)[np.isnan(widened(own))]
            # C++ has no quiet_NaN for complex numbers, and gives zero for it.
            if not (np.isnan(marks) | (marks == 0) & np.iscomplexobj(marks)).all():
                return False
            is_marked |= marks.size > 0
    return is_marked
