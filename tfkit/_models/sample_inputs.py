"""Generates inputs that a model accepts, knowing only their dtypes and shapes.

A signature doesn't say which of its dynamic axes must agree, or that an integer is an index. So
recipes are tried in turn, from the one that reveals most to the one that most models accept.
"""

from __future__ import annotations

import itertools
import math
import time
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import TypeAlias

import numpy as np

from tfkit._arrays.casting import Array
from tfkit._arrays.closeness import is_inexact, widened
from tfkit._arrays.dtypes import DType
from tfkit._arrays.tensor_spec import TensorSpec
from tfkit._errors import ModelError

Arrays: TypeAlias = dict[str, Array]

# A row for each sample: the sizes that the dynamic axes take, in order. The first is the batch.
SIZES = ((2, 5, 3, 7, 4, 6), (1, 6, 9, 4, 7, 3), (4, 3, 2, 5, 6, 7))

_MAX_ELEMENTS = 1 << 24
_RANKS = (2, 1, 3, 4, 0)  # for an input of unknown rank
_STRETCHES = (1, 16, 32, 512)  # strided convolutions and audio frames need long axes
_WORDS = (b"the cat sat", b"a", b"Gate 42, on the mat!", "café au lait".encode(), b"the", b"cat")

# Axes with the same key get the same size. The arguments are an input's name, an axis and the rank.
_AGREEMENTS: tuple[Callable[[str, int, int], Hashable], ...] = (
    lambda name, axis, rank: (name, axis),
    lambda name, axis, rank: (name, axis) if axis else 0,
    lambda name, axis, rank: axis,
    lambda name, axis, rank: rank - axis,
    lambda name, axis, rank: axis > 0,
    lambda name, axis, rank: 0,
)


@dataclass(frozen=True)
class _Values:
    floats: tuple[float, float]
    integers: tuple[int, int]  # both ends included
    texts: tuple[bytes, ...]
    is_sorted: bool = False


_VALUES = (
    _Values((-2, 2), (0, 7), _WORDS),
    _Values((0.05, 0.95), (1, 3), (b"1", b"25", b"3")),  # for logarithms, divisors and sizes
    _Values((0.05, 0.95), (0, 1), _WORDS, is_sorted=True),  # for indices and segment ids
    _Values((1, 2), (1, 1), (b"",)),  # an empty string is a valid tf.Example
    _Values((1, 2), (0, 0), _WORDS),
)


@dataclass(frozen=True)
class Sample:
    """A model's inputs, and what it gave for them."""

    inputs: Arrays
    outputs: Arrays


class NoValidInput(ModelError):
    """The model refused every input. The message holds its first refusal."""


def accepted_samples(
    specs: Mapping[str, TensorSpec],
    run: Callable[[Arrays], Arrays],
    *,
    sizes: Sequence[Sequence[int]] = SIZES,
    seconds: float = 20.0,
    enough_seconds: float = math.inf,
) -> list[Sample]:
    """At least one sample, and at most one for each row of `sizes`. The values are seeded.

    `run` refuses an input by raising. The search for a first sample ends after `seconds`. Inputs
    that give empty or non-finite outputs show little, so the search goes on past those. Rows after
    the second are left out once the later rows have taken `enough_seconds` of processor time.
    """
    rng, deadline = np.random.default_rng(0), time.monotonic() + seconds
    refusals: list[Exception] = []

    def attempt(recipe: _Recipe, row: Sequence[int]) -> list[Sample]:
        try:
            inputs = recipe.draw(specs, row, rng)
            return [Sample(inputs, run(inputs))]
        except Exception as error:  # a model may refuse with any class
            refusals.append(error)
            return []

    best: tuple[float, _Recipe, Sample] | None = None
    for recipe in _recipes(specs, sizes[0]):
        for sample in attempt(recipe, sizes[0]):
            if (share := _informative_share(sample)) > (best[0] if best else -1):
                best = share, recipe, sample
        if (best and best[0] == 1) or time.monotonic() > deadline:
            break
        if best and best[0] > 0 and recipe.stretch > best[1].stretch:
            break  # longer axes cure emptiness, and nothing else
    if best is None:
        raise NoValidInput(" ".join(str(refusals[0]).split())[-300:]) from refusals[0]
    _, recipe, first = best
    found, start = [first], time.process_time()
    for row in sizes[1:]:
        found += attempt(recipe, row)
        if time.process_time() - start > enough_seconds:
            break
    return found


def _informative_share(sample: Sample) -> float:
    """The share of finite values in the output that has least; none in an empty one."""
    shares = (
        float(np.isfinite(widened(array)).mean()) if is_inexact(array) and array.size else 1.0
        for array in sample.outputs.values()
    )
    return min(shares, default=1.0) if all(a.size for a in sample.outputs.values()) else 0.0


@dataclass(frozen=True)
class _Recipe:
    stretch: int
    rank: int
    agreement: Callable[[str, int, int], Hashable]
    values: _Values

    def shapes(self, specs: Mapping[str, TensorSpec], row: Sequence[int]) -> list[tuple[int, ...]]:
        unused = (size + lap * max(row) for lap in itertools.count() for size in row)
        given: dict[Hashable, int] = {}

        def size(name: str, axis: int, rank: int, declared: str | None) -> int:
            key = declared or self.agreement(name, axis, rank)
            if key not in given:
                is_batch = axis == 0 and rank > 1
                given[key] = next(unused) * (1 if is_batch else self.stretch)
            return given[key]

        declared = {
            n: (None,) * self.rank if s.shape is None else s.shape for n, s in specs.items()
        }
        return [
            tuple(d if isinstance(d, int) else size(n, k, len(dims), d) for k, d in enumerate(dims))
            for n, dims in declared.items()
        ]

    def draw(
        self, specs: Mapping[str, TensorSpec], row: Sequence[int], rng: np.random.Generator
    ) -> Arrays:
        return {
            name: _draw(spec.dtype, shape, self.values, rng)
            for (name, spec), shape in zip(specs.items(), self.shapes(specs, row), strict=True)
        }


def _recipes(specs: Mapping[str, TensorSpec], row: Sequence[int]) -> Iterator[_Recipe]:
    """Each way to make inputs, without those that repeat an earlier one's shapes."""
    seen = set()
    for stretch, rank, agreement in itertools.product(_STRETCHES, _RANKS, _AGREEMENTS):
        shapes = tuple(_Recipe(stretch, rank, agreement, _VALUES[0]).shapes(specs, row))
        if shapes not in seen and (stretch == 1 or sum(map(math.prod, shapes)) <= _MAX_ELEMENTS):
            seen.add(shapes)
            yield from (_Recipe(stretch, rank, agreement, values) for values in _VALUES)


def _draw(dtype: DType, shape: tuple[int, ...], values: _Values, rng: np.random.Generator) -> Array:
    if math.prod(shape) > 16 * _MAX_ELEMENTS:
        raise ValueError(f"an input of shape {shape} is too large to generate")
    drawn: Array
    if dtype._kind == "h":
        raise ValueError(f"a {dtype} tensor can't be generated")
    if dtype._kind == "S":
        drawn = rng.choice(np.array(values.texts, object), math.prod(shape))
    elif dtype._kind == "b":
        drawn = rng.random(shape) < 0.7  # mostly true, as masks are
    elif dtype._kind == "f":
        drawn = rng.uniform(*values.floats, shape)
    elif dtype._kind == "c":
        drawn = rng.uniform(*values.floats, shape) + 1j * rng.uniform(*values.floats, shape)
    elif dtype.numpy.name in ("int8", "uint8") and values is _VALUES[0]:
        drawn = rng.integers(0, 256, shape)  # pixels and quantized values use the whole range
    else:
        drawn = rng.integers(*values.integers, shape, endpoint=True)
        drawn = np.sort(drawn) if values.is_sorted and shape else drawn
    return np.asarray(drawn).astype(dtype.numpy).reshape(shape)
