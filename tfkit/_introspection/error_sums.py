"""Running totals of how far tensors are from a reference. They hold no tensor."""

from __future__ import annotations

import array
import functools
import math

import numpy as np

from tfkit._arrays.casting import Array
from tfkit._introspection.model_graph import Range

_MOST_EXAMPLES = 256  # a longer first axis is hardly a batch
_VALUES_LOOKED_AT = 2048
_RUINED = 0.2


class RelativeError:
    """The root mean square, over the examples, of the difference's size over the reference's.

    So one example with huge values can't hide the others. And lest one with tiny values dominate,
    no reference counts as smaller than the median one.
    """

    def __init__(self) -> None:
        self._differences, self._references = array.array("d"), array.array("d")

    def add(self, reference: Array, actual: Array) -> None:
        if reference.size != actual.size:
            self._differences.append(math.inf)
            self._references.append(1)
        elif reference.size:
            rows = len(reference) if reference.ndim > 1 and len(reference) <= _MOST_EXAMPLES else 1
            differences, references = _squares(
                reference.reshape(rows, -1), actual.reshape(rows, -1)
            )
            self._differences.extend(differences)
            self._references.extend(references)

    @property
    def value(self) -> float:
        differences, references = np.array(self._differences), np.array(self._references)
        if not references.any():
            return math.inf if np.isinf(differences).any() else float(differences.any())
        floor = np.median(references[references > 0])
        return float(np.sqrt(np.mean(differences / np.maximum(references, floor))))


def _squares(reference: Array, actual: Array) -> tuple[list[float], list[float]]:
    with np.errstate(all="ignore"):
        if reference.dtype == actual.dtype == np.float32:
            difference = actual - reference
            sums = np.vecdot(difference, difference), np.vecdot(reference, reference)
            if np.isfinite(sums).all() and (sums[1] > 1e-20).all():
                return sums[0].tolist(), sums[1].tolist()
        wide = complex if "c" in (reference.dtype.kind, actual.dtype.kind) else float
        reference, actual = reference.astype(wide), actual.astype(wide)
        is_same = (reference == actual) | (np.isnan(reference) & np.isnan(actual))
        difference = np.where(
            is_same, 0, np.nan_to_num(abs(actual - reference), nan=np.inf, posinf=np.inf)
        )
        size = np.nan_to_num(abs(reference), posinf=0)
        return (difference**2).sum(1).tolist(), (size**2).sum(1).tolist()


@functools.lru_cache(256)
def _scattered(size: int) -> Array:
    return np.sort(np.random.default_rng(0).integers(size, size=_VALUES_LOOKED_AT))


class RangeFit:
    """How well a quantized tensor's range suits the values that it should hold."""

    def __init__(self, held: Range) -> None:
        self._held, self._error = held, RelativeError()
        self._low, self._high = math.inf, -math.inf
        self._count = self._nonzero = self._zeroed = self._clipped = 0
        self._clipping = self._rounding = 0.0

    def kept(self, values: Array) -> Array:
        """What the range leaves of them."""
        return self._held._real(self._held._stored(values)).astype(values.dtype, copy=False)

    def add(self, reference: Array) -> None:
        values = reference.reshape(-1)
        if values.size > _VALUES_LOOKED_AT:  # not by a stride, which could miss whole channels
            values = values[_scattered(values.size)]
        if not (values := values[np.isfinite(values)].astype(np.float32)).size:
            return
        held, kept = self._held, self.kept(values)
        is_clipped = (values < held.low - held.scale) | (values > held.high + held.scale)
        # Against each value's own size, or a typical one's, so that no outlier decides alone.
        sizes = np.abs(values, dtype=float)
        typical = np.median(sizes[sizes > 0]) if sizes.any() else 1.0
        squares = ((kept - values) / np.maximum(sizes, typical)) ** 2
        self._error.add(values, kept)
        self._low, self._high = min(self._low, values.min()), max(self._high, values.max())
        self._count += values.size
        self._nonzero += int(np.count_nonzero(values))
        self._zeroed += int(np.count_nonzero(values) - np.count_nonzero(kept))
        self._clipped += int(is_clipped.sum())
        self._clipping += squares[is_clipped].sum()
        self._rounding += squares[~is_clipped].sum()

    @property
    def loss(self) -> float:
        """The relative error of holding the values; or of typical ones, if they are ruined."""
        typical = math.sqrt((self._clipping + self._rounding) / max(self._nonzero, 1))
        return max(self._error.value, typical if typical > _RUINED else 0)

    @property
    def saturates(self) -> bool:
        return self._clipping > self._rounding

    def explain(self, what: str) -> str:
        held = self._held
        span = f"{held.low:.3g} to {held.high:.3g}"
        if self.saturates:
            return (
                f"saturation: its {what} can hold {span}, and {self._clipped / self._count:.1%} of "
                f"the values lie outside that ({self._low:.3g} to {self._high:.3g}); calibrate on "
                "inputs like these"
            )
        zeroed = self._zeroed / max(self._nonzero, 1)
        return (
            f"the range of its {what} ({span}) is too wide for {held.dtype}: a step is "
            f"{held.scale:.3g}, and {zeroed:.0%} of the values round to 0"
        )
