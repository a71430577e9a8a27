"""Runs the original and the rewritten model on the same calls, and judges what they give."""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from tfkit._arrays.casting import Array
from tfkit._arrays.closeness import Difference, Tolerance, difference, epsilon, is_inexact, widened
from tfkit._errors import ModelError
from tfkit._formats.tflite.reader import TfliteFile
from tfkit._lowering.job import Replay
from tfkit._lowering.proof.calls import Call
from tfkit._models.sample_inputs import Arrays

# From a model's bytes, the calls, whether XNNPACK is on, and whether to time the first call.
Replayer = Callable[[bytes, Sequence[Call], bool, bool], Replay]

_NUDGES = 3
_NUDGE = 16  # in units of the last place
_COARSE_NUDGE = 2e-3  # enough to move some values of a quantized model by one step
_OTHER_KERNELS = 0.01  # of an output's range, where the original runs in only one setting
_QUANTIZED = ("int8", "uint8", "int16")


class Mismatch(ModelError):
    """The rewritten model is wrong."""


@dataclass(frozen=True)
class Proof:
    calls: list[Call]
    largest_error: float
    seconds: tuple[float | None, float | None]  # of the first call, before and after
    unchecked: list[str]  # errors that the original raised, and the new model did not
    notes: list[str]


class Comparison:
    """`is_quantized` says that values are rounded to a few bits on the way."""

    def __init__(
        self,
        original: bytes,
        new: bytes,
        calls: Sequence[Call],
        replay: Replayer,
        is_quantized: bool,
    ) -> None:
        self._original, self._new, self._replay = original, new, replay
        self._calls = [call for call in calls if call.refusal is None]
        self._refused = [call for call in calls if call.refusal is not None]
        self._is_quantized = is_quantized
        self._is_whole = not TfliteFile(new).custom_operators
        self._notes: dict[str, None] = {}

    def prove(self) -> Proof:
        """Raises Mismatch, or ModelError if the original itself doesn't run."""
        before = {on: self._replay(self._original, self._calls, on, on) for on in (False, True)}
        self._plain, self._accelerated = before[False].results, before[True].results
        for call, plain, other in zip(self._calls, self._plain, self._accelerated, strict=True):
            if isinstance(plain, str) and isinstance(other, str):
                raise ModelError(f"the original fails on {call}, so nothing can be proved: {plain}")
        after = {on: self._replay(self._new, self._calls, on, on) for on in (False, True)}
        errors = [
            self._judge(place, result, xnnpack)
            for xnnpack, replay in after.items()
            for place, result in enumerate(replay.results)
        ]
        seconds = before[True].seconds, after[True].seconds
        return Proof(self._calls, max(errors), seconds, self._unchecked(), list(self._notes))

    def _judge(self, place: int, result: Arrays | str, xnnpack: bool) -> float:
        """The largest error of one call."""
        call, setting = self._calls[place], f"XNNPACK {'on' if xnnpack else 'off'}"
        references = [self._plain[place], self._accelerated[place]][:: -1 if xnnpack else 1]
        if isinstance(result, str):
            if not isinstance(references[0], str) or (self._is_whole and not xnnpack):
                raise Mismatch(f"it fails on {call}, with {setting}: {result}")
            self._notes[f"Neither file runs with {setting}: {result}"] = None
            return 0.0
        # XNNPACK may take other nodes in the two files, so either way of rounding is right.
        answers = [each for each in references if not isinstance(each, str)]
        tolerance, largest = Tolerance(inputs=list(call.inputs.values())), 0.0
        for name in answers[0].keys() & result.keys():
            found = [
                difference(_unclamped(answer[name]), _unclamped(result[name]), tolerance)
                for answer in answers
            ]
            best = min(found, key=lambda each: (each.verdict == "different", each.absolute))
            if best.verdict == "different" and not best.mismatch:
                if self._is_random(place, name):
                    self._notes[f"Output {name!r} is random, so only its shape was compared."] = (
                        None
                    )
                    continue
                slack = self._slack(place, name, answers)
                if isinstance(references[0], str) and is_inexact(result[name]):
                    slack += _OTHER_KERNELS * np.abs(widened(answers[0][name])).max()
                pair = _unclamped(answers[0][name]), _unclamped(result[name])
                if self._is_quantized and pair[0].dtype.name in _QUANTIZED:
                    pair, slack = (widened(pair[0]), widened(pair[1])), slack + 1
                best = difference(*pair, tolerance, slack)
            if best.verdict == "different":
                raise Mismatch(
                    f"output {name!r} of {call.key!r} {_how(best)}, on {call}, with {setting}"
                )
            largest = max(largest, min(_error(each[name], result[name]) for each in answers))
        return largest

    @property
    def _needs_xnnpack(self) -> bool:
        return all(isinstance(result, str) for result in self._plain)

    def _replay_original(self, calls: Sequence[Call]) -> list[Arrays | str]:
        return self._replay(self._original, calls, self._needs_xnnpack, False).results

    @functools.cached_property
    def _again(self) -> list[Arrays | str]:
        return self._replay_original(self._calls)

    def _is_random(self, place: int, name: str) -> bool:
        first, second = (
            (self._accelerated if self._needs_xnnpack else self._plain)[place],
            self._again[place],
        )
        if isinstance(first, str) or isinstance(second, str):
            return False
        return difference(first[name], second[name]).verdict == "different"

    @functools.cached_property
    def _nudged(self) -> list[list[Arrays | str]]:
        rng = np.random.default_rng(0)

        def nudge(array: Array) -> Array:
            if self._is_quantized and array.dtype.name in _QUANTIZED:
                return np.asarray(array ^ (rng.random(array.shape) < 0.25), array.dtype)
            if not is_inexact(array):
                return array
            size = _COARSE_NUDGE if self._is_quantized else _NUDGE * epsilon(array)
            return np.asarray(array * (1 + rng.uniform(-size, size, array.shape)), array.dtype)

        def nudged(call: Call) -> Call:
            return dataclasses.replace(call, inputs={n: nudge(a) for n, a in call.inputs.items()})

        series = ([*map(nudged, self._calls)] for _ in range(_NUDGES))
        return [*map(self._replay_original, series)]

    def _slack(self, place: int, name: str, answers: Sequence[Arrays]) -> Array | float:
        """A model magnifies rounding inside it about as much as it does rounding of its inputs."""
        base = answers[0][name]
        others = [
            each[name]
            for each in (*answers, *(r[place] for r in self._nudged))
            if not isinstance(each, str)
        ]
        if base.dtype == object or not base.size:
            return 0.0
        with np.errstate(invalid="ignore"):
            moves = [np.abs(widened(a) - widened(base)) for a in others if a.shape == base.shape]
        moved = np.nan_to_num(np.max(moves, axis=0), posinf=0)
        if self._is_quantized:  # a rounding that goes the other way may show in any element
            return np.asarray(moved + np.quantile(moved, 0.99))
        return np.asarray(4 * (moved + np.median(moved)))

    def _unchecked(self) -> list[str]:
        if not self._refused:
            return []
        results = self._replay(self._new, self._refused, False, False).results
        return [
            f"{call} now give a result, where the original raised: {call.refusal}"
            for call, result in zip(self._refused, results, strict=True)
            if not isinstance(result, str)
        ]


def _unclamped(array: Array) -> Array:
    """Without XNNPACK, LiteRT's arithmetic turns an infinity into the largest float."""
    if array.dtype != np.float32:
        return array
    return np.where(np.abs(array) == np.finfo(np.float32).max, np.copysign(np.inf, array), array)


def _error(expected: Array, actual: Array) -> float:
    """Absolute for values up to 1, and relative above."""
    if expected.dtype == object or expected.shape != actual.shape:
        return 0.0 if expected.shape == actual.shape else np.inf
    a, b = widened(expected), widened(actual)
    with np.errstate(invalid="ignore"):
        errors = np.asarray(np.abs(a - b) / np.maximum(np.abs(a), 1))
    return float(errors[np.isfinite(errors)].max(initial=0))


def _how(found: Difference) -> str:
    if found.mismatch:
        return f"has {found.mismatch[1]}, and the original's has {found.mismatch[0]}"
    values = f"is {found.actual!s} at {list(found.index)}, and the original's is {found.expected!s}"
    return f"{values} ({found.count} of its elements differ)"
