"""Runs a signature in TensorFlow, and holds a .tflite file's against it."""

from __future__ import annotations

import contextlib
import functools
import math
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from tfkit._arrays.casting import Array
from tfkit._errors import ModelError
from tfkit._formats.tflite.reader import TfliteFile
from tfkit._models.sample_inputs import Arrays, NoValidInput, Sample, accepted_samples
from tfkit._models.signature import Signature
from tfkit._runtimes.litert.converter import BadConversion
from tfkit._runtimes.litert.interpreter import Delegate
from tfkit._runtimes.litert.subgraph_runner import LiteFailure, SignatureRunner
from tfkit._saving.lite import judgement
from tfkit._saving.lite.effects import Effects
from tfkit._workers.worker import show_progress

_SHAKES = 3
_NO_TIME = 0.02  # seconds; a run this short is never worth skipping


class Unverifiable(ModelError):
    """The file may be right or wrong. The message says why nothing can tell."""


@dataclass(frozen=True)
class Candidate:
    """A file, and a function that makes the delegate with its kernels."""

    file: TfliteFile
    delegate: Callable[[], Delegate]

    def runner(self, **options: bool) -> SignatureRunner:
        content = bytes(self.file.content)
        try:
            return SignatureRunner("the file", self.delegate(), model_content=content, **options)
        except LiteFailure as error:
            raise BadConversion(str(error)) from None

    def run(self, key: str, inputs: Sequence[Arrays], runner: SignatureRunner) -> Iterator[Arrays]:
        info = self.file.signatures[key]
        call = runner.bind("it", info)
        for each in inputs:
            show_progress()
            try:
                outputs = call([each[port.spec.name] for port in info.inputs])
            except Exception as error:  # a kernel's own may be of any class
                reason = str(error).removeprefix("it failed: ")
                raise BadConversion(f"{_place(key, each)}, LiteRT fails: {reason}") from None
            yield {port.spec.name: array for port, array in zip(info.outputs, outputs, strict=True)}


class Reference:
    def __init__(
        self,
        load: Callable[[], Signature],
        load_strict: Callable[[], Signature | None],
        effects: Effects,
    ) -> None:
        """`load` gives the signature in its first state, and `load_strict` with domain checks."""
        self._load, self._load_strict, self._effects = load, load_strict, effects
        self._rtol = judgement.COARSE if effects.is_coarse else judgement.FINE

    def samples(self, given: Sequence[Arrays], seconds: float) -> list[Sample]:
        """Generated inputs and then the `given` ones, with their outputs.

        A model that is slow beside the `seconds` that converting it took gets fewer samples.
        """
        signature, found = self._load(), []

        def run(inputs: Arrays) -> Arrays:
            show_progress()
            return signature(inputs)

        with contextlib.suppress(*[NoValidInput] * bool(given)):
            found = accepted_samples(signature.inputs, run, enough_seconds=seconds / 16)
        found += [Sample(inputs, run(inputs)) for inputs in given]
        return self._run([each.inputs for each in found]) if self._effects.has_state else found

    def _run(self, inputs: Sequence[Arrays]) -> list[Sample]:
        signature, found = self._load(), []
        for each in inputs:
            show_progress()
            found.append(Sample(each, signature(each)))
        return found

    def verify(self, key: str, candidate: Candidate, samples: list[Sample]) -> None:
        """Raises BadConversion unless the file matches, with XNNPACK and without."""
        problem = self._problem(key, candidate, samples)
        if problem and (defined := self._defined(samples)) is not samples:
            problem = self._problem(key, candidate, defined)
        if problem:
            raise BadConversion(problem)

    def _defined(self, samples: list[Sample]) -> list[Sample]:
        """The samples themselves, unless one makes a NaN on the way. Then others, which don't."""
        strict, kept, more = self._load_strict(), [], []
        if strict is None:
            return samples
        for each in samples:
            with contextlib.suppress(Exception):
                kept.append(Sample(each.inputs, strict(each.inputs)))
        if len(kept) == len(samples):
            return samples
        with contextlib.suppress(NoValidInput):
            more = accepted_samples(strict.inputs, strict, seconds=5)
        if not kept and not more:
            raise Unverifiable("every generated input gives a NaN or an infinity inside it")
        return self._run([each.inputs for each in kept + more])

    def _problem(self, key: str, candidate: Candidate, samples: list[Sample]) -> str:
        inputs, rng = [each.inputs for each in samples], np.random.default_rng(0)

        @functools.cache
        def shaken_runs() -> list[list[Sample]]:
            pairs = zip(samples, self._run(inputs), strict=True)
            if any(self._first_mismatch(a.outputs, b.outputs, list) for a, b in pairs):
                raise Unverifiable("TensorFlow gives different results for one input")
            runs = []
            for _ in range(_SHAKES):
                with contextlib.suppress(Exception):  # it may refuse even so small a change
                    runs.append(self._run([judgement.shake(x, self._rtol, rng) for x in inputs]))
            return runs

        def shaken(index: int) -> list[Arrays]:
            return [run[index].outputs for run in shaken_runs()]

        # LiteRT's own kernels can be twenty times slower, so they start with the smallest sample.
        order, limit = list(range(len(samples))), math.inf
        for has_xnnpack in (True, False):
            runner, start = candidate.runner(default_delegate=has_xnnpack), time.process_time()
            results = candidate.run(key, [inputs[k] for k in order], runner)
            for k, outputs in zip(order, results, strict=True):
                others = functools.partial(shaken, k)
                if how := self._first_mismatch(samples[k].outputs, outputs, others):
                    without = "" if has_xnnpack else " and without XNNPACK"
                    return f"{_place(key, inputs[k])}{without}, {how}"
                if time.process_time() - start > limit:
                    break
            limit = max((time.process_time() - start) / 2, _NO_TIME)
            if not self._effects.has_state:
                order.sort(key=lambda k: sum(array.size for array in inputs[k].values()))
        return ""

    def _first_mismatch(
        self, expected: Arrays, actual: Arrays, shaken: Callable[[], list[Arrays]]
    ) -> str:
        def others(name: str) -> list[Array]:
            return [outputs[name] for outputs in shaken()]

        for name, array in expected.items():
            same_output = functools.partial(others, name)
            if how := judgement.mismatch(array, actual[name], self._rtol, same_output):
                return f"output {name!r} {how}"
        return ""


def losses(key: str, candidate: Candidate, samples: Sequence[Sample]) -> list[dict[str, float]]:
    """For each sample, how far each output of a quantized file is from the source's."""
    results = candidate.run(key, [each.inputs for each in samples], candidate.runner())
    return [
        {name: judgement.loss(array, outputs[name]) for name, array in sample.outputs.items()}
        for sample, outputs in zip(samples, results, strict=True)
    ]


def _place(key: str, inputs: Arrays) -> str:
    shapes = ", ".join(f"{name!r} of shape {array.shape}" for name, array in inputs.items())
    return f"for signature {key!r}{f' with {shapes}' if shapes else ''}"
