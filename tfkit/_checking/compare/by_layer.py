"""The part of `compare` that goes through two models layer by layer, in the worker."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import Any

from tfkit._arrays.casting import Array
from tfkit._checking.compare.subjects import SignatureSide
from tfkit._checking.samples.space import Sample
from tfkit._errors import ArgumentError, ModelError
from tfkit._introspection.layer_comparison import LayerComparison, LayerFindings
from tfkit._introspection.layer_errors import Measurements
from tfkit._introspection.pairing import Pair
from tfkit._workers.worker import Place


def compare_layers(
    place: Place,
    sides: Sequence[SignatureSide],
    samples: Sequence[Sequence[Sample]],
    outputs: list[Pair],
) -> tuple[LayerFindings, list[str]]:
    """The findings and their notes. Each of `samples` is one call, as each side takes it."""

    def ask(method: str, *arguments: Any) -> Any:
        outcome = place.call(method, *arguments)
        if outcome.failed:
            raise ModelError(outcome.message)
        return outcome.value

    ask("start_layers", outputs)
    for sample in samples:
        ask("layers", "add", *sample)
    if ask("layers", "find_unfit_ranges"):
        for sample in samples:
            ask("layers", "apportion", *sample)
    found: Measurements = ask("layers", "result")
    layers = [
        LayerComparison(*each[:6], functools.partial(_tensors, sides, samples, each.pair))
        for each in found.layers
    ]
    remedy = ""
    if found.keep_float:
        calibration = ", calibration=samples" * (found.quantize == "int8")
        remedy = (
            f"tfkit.save(model, 'mended.tflite', quantize={found.quantize!r}"
            f"{calibration}, keep_float={found.keep_float!r})"
        )
    return LayerFindings(layers, found.keep_float, remedy), found.notes


def _tensors(
    sides: Sequence[SignatureSide], samples: Sequence[Sequence[Sample]], pair: Pair, index: int
) -> tuple[Array, Array]:
    if not -len(samples) <= index < len(samples):
        raise ArgumentError(f"there is no sample {index}; {len(samples)} were compared")
    a, b = (
        side.graph.real(name, side.graph.bind([name])(side.stored_inputs(sample), {})[name])
        for side, name, sample in zip(sides, pair, samples[index], strict=True)
    )
    return a, b.reshape(a.shape) if a.size == b.size else b
