"""Checks the sample inputs with which int8 quantization measures its ranges."""

from __future__ import annotations

import pickle
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from tfkit._arrays.casting import Array, to_array
from tfkit._arrays.dtypes import as_dtype
from tfkit._errors import ArgumentError
from tfkit._runtimes.litert.interpreter import feedable
from tfkit._saving.signatures import Endpoint


def write_samples(calibration: Any, endpoints: Mapping[str, Endpoint], path: Path) -> None:
    """They go to the worker by way of a file, since they may not fit in memory together."""
    if isinstance(calibration, Mapping) and calibration.keys() == endpoints.keys():
        sources = dict(calibration)
    elif len(endpoints) == 1:
        sources = dict.fromkeys(endpoints, calibration)
    else:
        raise ArgumentError(f"give calibration= as a dict of samples for each of {[*endpoints]}")

    with path.open("wb") as file:
        for key, source in sources.items():
            count = 0
            for count, sample in enumerate(_each(source), 1):
                inputs = _inputs(sample, endpoints[key].inputs, f"calibration sample {count}")
                pickle.dump((key, inputs), file)
            if not count:
                raise ArgumentError(f"calibration= has no sample for signature {key!r}")


def _each(source: Any) -> Iterable[Any]:
    if callable(source):
        source = source()
    if isinstance(source, Mapping):  # columns
        if len({len(column) for column in source.values()}) > 1:
            raise ArgumentError("the arrays in calibration= differ in length")
        return (dict(zip(source, row, strict=True)) for row in zip(*source.values(), strict=True))
    if isinstance(source, str | bytes) or not isinstance(source, Iterable):
        raise ArgumentError(
            f"calibration= takes samples, as in [{{'x': array}}, ...], not {source!r:.80}"
        )
    return source


def _inputs(sample: Any, specs: Mapping[str, Any], what: str) -> dict[str, Array]:
    if not isinstance(sample, Mapping):
        is_listed = isinstance(sample, list | tuple) and len(sample) == len(specs)
        if not is_listed or (len(specs) == 1 and not hasattr(sample[0], "shape")):
            sample = [sample]
        sample = dict(zip(specs, sample, strict=False))
    if sample.keys() != specs.keys():
        raise ArgumentError(f"{what} has the inputs {[*sample]}, and the signature {[*specs]}")
    return {name: _array(sample[name], specs[name], f"{name!r} of {what}") for name in specs}


def _array(value: Any, spec: Any, what: str) -> Array:
    array = to_array(value, as_dtype(spec.dtype), what)
    if array.ndim + 1 == spec.shape.rank:
        array = array[np.newaxis]  # one row of a batch
    if not spec.shape.is_compatible_with(array.shape):
        raise ArgumentError(f"{what} has the shape {np.shape(value)}, not {spec.shape}")
    return feedable(np.asarray(array, order="C"))
