"""Carries named dimensions through a shape function that knows only numbers.

The function is run with every name unknown, which gives the verdict and the fixed sizes. Then
each name in turn takes several values. An unknown output size that follows one straight line
through all of them is that function of the name.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from typing import TypeAlias

from tfkit._inference.shapes import sizes
from tfkit._inference.shapes.sizes import Named, Size
from tfkit._inference.shapes.tensor_facts import Fact, MismatchError, Sizes

ShapeFunction: TypeAlias = Callable[[Sequence[Fact]], list[Fact]]

# 1 exposes broadcasting, and the last exposes clipping, as in x[:1000]. 5040 and the last have
# many divisors, for ops that refuse other sizes; the prime exposes rounding.
_PROBES = (5040, 1009, 1, 2_095_133_040)  # each fits in an int32
_MAX_NAMES = 32


def with_names(function: ShapeFunction, inputs: Sequence[Fact]) -> list[Fact]:
    names = list(dict.fromkeys(_names(inputs)))
    if not names:
        return function(inputs)
    outputs = function([_substituted(fact, None, 0) for fact in inputs])
    found = _flat(outputs)
    # An unknown rank may come from a name, and a huge rank would exhaust memory.
    if any(fact.shape is None for fact in outputs):
        return outputs
    is_safe = all(held.shape is not None for fact in outputs for held in fact.held)
    for name in names[:_MAX_NAMES] if is_safe else ():
        if None not in found:
            break
        trials = dict(_trials(function, inputs, name, found))
        for place, size in enumerate(found):
            if size is None:
                found[place] = _line({at: flat[place] for at, flat in trials.items()}, name)
    rest = iter(found)
    return [_rebuilt(fact, lambda _: next(rest)) for fact in outputs]


def _trials(
    function: ShapeFunction, inputs: Sequence[Fact], name: Named, found: list[Size]
) -> Iterator[tuple[int, list[Size]]]:
    for at in _PROBES:
        try:
            flat = _flat(function([_substituted(fact, name, at) for fact in inputs]))
        except MismatchError:
            continue  # the op cannot run at this size, so the size says nothing
        if len(flat) != len(found):
            flat = [None] * len(found)
        yield at, flat
        if all(old is not None or new is None for old, new in zip(found, flat, strict=True)):
            return


def _line(points: dict[int, Size], name: Named) -> Size:
    fixed = {at: size for at, size in points.items() if isinstance(size, int)}
    if len(fixed) < max(2, len(points)):
        return None
    low, high = min(fixed), max(fixed)
    slope = (fixed[high] - fixed[low]) // (high - low)
    offset = fixed[low] - slope * low
    if slope < 1 or any(size != slope * at + offset for at, size in fixed.items()):
        return None
    if (slope, offset) != (1, 0) and (len(fixed) < 3 or (offset < 0 and 1 in fixed)):
        return None  # x[1:] has n - 1 elements at every probe, but not at n = 0
    return sizes.add(sizes.multiply(slope, name), offset)


def _shapes(fact: Fact) -> list[Sizes]:
    return [fact.shape, *(held.shape for held in fact.held)]


def _flat(facts: Sequence[Fact]) -> list[Size]:
    return [size for fact in facts for shape in _shapes(fact) for size in shape or ()]


def _names(facts: Sequence[Fact]) -> Iterator[Named]:
    values = (element for fact in facts for element in fact.value or ())
    return (size for size in (*_flat(facts), *values) if isinstance(size, Named))


def _rebuilt(fact: Fact, change: Callable[[Size], Size]) -> Fact:
    shape, *inner = (None if s is None else tuple(map(change, s)) for s in _shapes(fact))
    held = tuple(h._replace(shape=s) for h, s in zip(fact.held, inner, strict=True))
    return fact._replace(shape=shape, held=held)


def _substituted(fact: Fact, name: Named | None, at: int) -> Fact:
    """The fact with `name` as `at`, and every other name unknown."""

    def change(size: Size) -> Size:
        return size if not isinstance(size, Named) else at if size == name else None

    if fact.value is not None:
        # A negative index or size means something else, and no probe is negative.
        kept = (None if isinstance(v, Named) and v.may_be_negative else v for v in fact.value)
        fact = fact._replace(value=tuple(map(change, kept)))
    return _rebuilt(fact, change)
