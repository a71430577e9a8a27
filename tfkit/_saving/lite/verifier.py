"""Holds converted files against their source, and remembers what could not be verified."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

from tfkit._errors import ModelError
from tfkit._models.sample_inputs import Sample
from tfkit._saving.lite import judgement
from tfkit._saving.lite.isolation import Crashed, Isolated
from tfkit._saving.lite.reference import Unverifiable
from tfkit._saving.signatures import Endpoint

LARGE_LOSS = 0.25
_PATIENCE = 20  # seconds for one call, beyond what the model's size accounts for


@dataclass(frozen=True)
class Loss:
    share: float = 0.0
    output: str = ""


class Verifier:
    """With no endpoints, every file passes."""

    def __init__(self, conversion: Isolated, endpoints: Mapping[str, Endpoint]) -> None:
        self._conversion, self._endpoints = conversion, endpoints
        self.conversion_seconds = 0.0  # a measure of the model's size, and of the machine's load
        self._samples: dict[str, tuple[list[Sample], int]] = {}
        self._source_doubts: dict[str, str] = {}
        self._file_doubts: dict[str, str] = {}  # of the file that was looked at last

    @property
    def doubts(self) -> dict[str, str]:
        """For each signature that is not fully verified, the end of a sentence that says so."""
        return self._source_doubts | self._file_doubts

    def _call(self, doing: str, step: str, *arguments: Any) -> Any:
        seconds = _PATIENCE + 5 * self.conversion_seconds
        return self._conversion.call(doing, seconds, step, *arguments)

    def _runnable(self) -> Iterator[tuple[str, list[Sample], int]]:
        for key in self._endpoints:
            if key not in self._samples:
                self._samples[key] = self._sample(key)
            if self._samples[key][0]:
                yield key, *self._samples[key]

    def _sample(self, key: str) -> tuple[list[Sample], int]:
        try:
            effects = self._call("reading it", "effects", key)
            if effects.obstacle:
                raise Unverifiable(effects.obstacle)
            doing = "on a generated input, TensorFlow"
            samples, given = self._call(doing, "samples", key, self.conversion_seconds)
        except (Unverifiable, Crashed) as reason:
            self._source_doubts[key] = f": {reason}"
            return [], 0
        if effects.has_state:
            self._source_doubts[key] = " beyond its first calls: running it changes its variables"
        else:
            _check_tracing(key, self._endpoints[key], samples[0])
        return samples, given

    @contextlib.contextmanager
    def _noting_doubt(self, key: str) -> Iterator[None]:
        self._file_doubts.pop(key, None)
        try:
            yield
        except Unverifiable as reason:
            self._file_doubts[key] = f": {reason}"

    def verify(self, content: bytes, *, users_kernels: bool = False) -> None:
        """Raises BadConversion if a float file differs from the source."""
        for key, samples, _ in self._runnable():
            with self._noting_doubt(key):
                self._call(_running(key), "verify", key, content, samples, users_kernels)

    def loss(self, content: bytes) -> Loss:
        """A quantized file's worst output. It must run on every sample, or BadConversion is raised.

        Generated inputs lie outside the ranges of calibration samples, so only those then count.
        """
        worst = Loss()
        for key, samples, given in self._runnable():
            with self._noting_doubt(key):
                losses = self._call(_running(key), "losses", key, content, samples)[-given:]
                found = [Loss(share, name) for each in losses for name, share in each.items()]
                worst = max([worst, *found], key=lambda each: each.share)
        return worst


def _running(key: str) -> str:
    return f"running signature {key!r} in LiteRT"


def _check_tracing(key: str, endpoint: Endpoint, sample: Sample) -> None:
    """A Keras layer may take another path where a size is unknown, and go wrong on it."""
    if endpoint.run_eagerly is None or all(
        spec.shape.is_fully_defined() for spec in endpoint.inputs.values()
    ):
        return
    try:
        eager = endpoint.run_eagerly([sample.inputs[name] for name in endpoint.inputs])
    except Exception:  # some layers work only in a graph
        return
    for name in eager.keys() & sample.outputs.keys():
        wanted, traced = eager[name], sample.outputs[name]
        if judgement.loss(wanted, traced) > 2 * judgement.COARSE:
            how = "other values" if wanted.shape == traced.shape else f"the shape {traced.shape}"
            raise ModelError(
                f"output {name!r} of signature {key!r} has the shape {wanted.shape} when Keras "
                f"runs the model, and {how} when it is traced with unknown sizes; mend the layer "
                "that reads a size or draws numbers in Python, or give every input a fixed shape"
            )
