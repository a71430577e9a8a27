"""Arithmetic on dimensions that may be names: ``2*batch + 1``.

A name stands for one unknown size. None stands for a size that is related to no other.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass
from typing import TypeAlias

_MAX_TEXT = 80  # a longer expression helps nobody, and becomes unknown
_MAX_SIZE = 2**63

_Terms: TypeAlias = dict[tuple[str, ...], int]  # each product of names, and its coefficient


@dataclass(frozen=True)
class Named:
    """A polynomial in names. A quotient that is not exact counts as a name."""

    terms: tuple[tuple[tuple[str, ...], int], ...]

    def __str__(self) -> str:
        text = ""
        for names, factor in self.terms:
            parts = [str(abs(factor))] * (abs(factor) != 1 or not names) + list(names)
            text += (" - " if factor < 0 else " + ") + "*".join(parts)
        if len(self.terms) == 1 and text == f" + {self.terms[0][0][0]}" and text[3] == "(":
            return text[4:-1]
        return text[3:] if text[1] == "+" else f"-{text[3:]}"

    @property
    def may_be_negative(self) -> bool:
        return any(factor < 0 or "-" in "".join(names) for names, factor in self.terms)


Size: TypeAlias = int | Named | None


def named(name: str) -> Named:
    return Named((((name if name.isidentifier() else f"({name})",), 1),))


def _terms(size: int | Named) -> _Terms:
    return dict(size.terms) if isinstance(size, Named) else {(): size}


def _size(terms: _Terms) -> Size:
    kept = sorted((t for t in terms.items() if t[1]), key=lambda t: (t[1] < 0, not t[0], t[0]))
    if any(abs(factor) >= _MAX_SIZE for _, factor in kept):
        return None
    if not any(names for names, _ in kept):
        return terms.get((), 0)
    size = Named(tuple(kept))
    return size if len(str(size)) <= _MAX_TEXT else None


def add(a: Size, b: Size) -> Size:
    if a is None or b is None:
        return None
    terms = _terms(a)
    for names, factor in _terms(b).items():
        terms[names] = terms.get(names, 0) + factor
    return _size(terms)


def multiply(a: Size, b: Size) -> Size:
    if a == 0 or b == 0:
        return 0
    if a is None or b is None:
        return None
    terms: _Terms = {}
    for left, x in _terms(a).items():
        for right, y in _terms(b).items():
            names = tuple(sorted(left + right))
            terms[names] = terms.get(names, 0) + x * y
    return _size(terms)


def subtract(a: Size, b: Size) -> Size:
    return add(a, multiply(-1, b))


def floor_divide(a: Size, b: Size) -> Size:
    if a is None or b is None or b == 0:
        return None
    if isinstance(a, int) and isinstance(b, int):
        return a // b
    if a == b:
        return 1
    if len(divisor := _terms(b)) == 1:
        ((names, factor),) = divisor.items()
        common, terms = Counter(names), _terms(a).items()
        if all(x % factor == 0 and common <= Counter(own) for own, x in terms):
            return _size({tuple((Counter(o) - common).elements()): x // factor for o, x in terms})
    top, bottom = (str(x) if str(x).replace("_", "").isalnum() else f"({x})" for x in (a, b))
    return _size(_terms(named(f"{top} // {bottom}")))


def total(sizes: Iterable[Size]) -> Size:
    result: Size = 0
    for size in sizes:
        result = add(result, size)
    return result


def product(sizes: Iterable[Size]) -> Size:
    result: Size = 1
    for size in sizes:
        result = multiply(result, size)
    return result


def differ(a: Size, b: Size) -> bool:
    """Whether no choice of sizes for the names makes these equal."""
    if a is None or b is None or a == b:
        return False
    return isinstance(subtract(a, b), int)


def better(a: Size, b: Size) -> Size:
    """The more telling of two descriptions of one size."""
    return b if a is None or (isinstance(b, int) and not isinstance(a, int)) else a
