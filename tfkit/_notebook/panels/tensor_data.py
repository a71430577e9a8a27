"""Reads parts of a tensor in place, and its statistics."""

from __future__ import annotations

import collections
import contextlib
import math
import zlib
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np

from tfkit._arrays import dtypes
from tfkit._arrays.casting import Array
from tfkit._arrays.preview import element_text
from tfkit._display import Entry, Table, Text
from tfkit._errors import ArgumentError
from tfkit._notebook.drawing.plots import WHOLE_UP_TO, Reader, special
from tfkit._runtimes.tensorflow.tensors import view_or_copy

_SAMPLE = 250_000
_STRINGS_WHOLE_UP_TO = 50_000  # also the size of a sample of strings
_CHUNK = 1 << 18


def _held(source: Any) -> Any:
    if isinstance(source, np.ndarray):
        return np.asarray(source)
    if isinstance(source, list | tuple | float | int):
        with contextlib.suppress(ValueError):  # it is not rectangular
            if (array := np.asarray(source)).dtype.kind in "biufc":  # with all of their digits
                return array
    return view_or_copy(source)


def fingerprint(source: Any) -> object:
    """Differs once the values of a sample have changed."""
    try:
        data = TensorData(source)
    except ArgumentError:
        return id(source)
    sample = data.sample()
    return data.shape, zlib.crc32(
        repr(sample.tolist()).encode() if data.is_text else sample.tobytes()
    )


class TensorData:
    def __init__(self, source: Any) -> None:
        try:
            held: Any = _held(source)
        except ArgumentError as error:
            raise ArgumentError(
                f"explore takes an op, a tensor, an inference or a model: {error}"
            ) from None
        if not (dtype := dtypes.find(held.dtype)):
            raise ArgumentError(f"no tensor has the dtype {held.dtype}; convert it with astype")
        self.dtype = dtype
        is_masked = isinstance(source, np.ma.MaskedArray) and np.ma.is_masked(source)
        self.mask: Array | None = np.ma.getmaskarray(source) if is_masked else None
        self.shape: tuple[int, ...] = held.shape
        self.size: int = held.size
        self.is_text = dtype is dtypes.STRING
        # A view of strings is read one string at a time, since NumPy would copy them all.
        self.array: Any = held if self.is_text else np.asarray(held)
        most = _STRINGS_WHOLE_UP_TO if self.is_text else WHOLE_UP_TO
        self.is_sampled = self.size > most

    def take(self, positions: Array) -> Array:
        """The elements at these row-major positions."""
        if isinstance(self.array, np.ndarray):
            array = self.array if self.array.ndim else self.array[None]
            return np.asarray(array[np.unravel_index(positions, array.shape)])
        flat = self.array.flat
        return np.array([flat[k] for k in positions.ravel().tolist()], object).reshape(
            positions.shape
        )

    def sample(self) -> Array:
        """Every element, or one from each of many equal stretches. Masked ones are left out."""
        if self.mask is not None and not self.is_sampled:
            return self.take(np.flatnonzero(~self.mask))
        if not self.is_sampled:
            return self.take(np.arange(self.size)) if self.is_text else self.array.reshape(-1)
        count = _STRINGS_WHOLE_UP_TO if self.is_text else _SAMPLE
        edges = np.linspace(0, self.size, count + 1).astype(np.int64)
        positions = np.random.default_rng(0).integers(edges[:-1], edges[1:])
        return self.take(positions if self.mask is None else positions[~self.mask.flat[positions]])

    def offset(self) -> int:
        """What to take from integers before they become floats, which have too few digits."""
        if self.dtype._kind not in "iu" or self.dtype._itemsize < 8 or not self.size:
            return 0
        sample = self.sample()
        low, high = (int(sample.min()), int(sample.max())) if sample.size else (0, 0)
        return low if max(-low, high) > 2**52 and high - low < 2**52 else 0

    def first_not_finite(self) -> tuple[int, ...] | None:
        for start in range(0, self.size, _CHUNK):
            span = slice(start, start + _CHUNK)
            is_flat = self.array.flags.c_contiguous
            is_bad = ~np.isfinite((self.array.reshape(-1) if is_flat else self.array.flat)[span])
            is_bad &= self.mask is None or ~self.mask.flat[span]
            if is_bad.any():
                return tuple(map(int, np.unravel_index(start + is_bad.argmax(), self.shape)))
        return None

    def chunks(self) -> Iterator[Array]:
        """Every element, a bounded number at a time."""
        if self.is_text:
            for start in range(0, self.size, _CHUNK):
                yield self.take(np.arange(start, min(start + _CHUNK, self.size)))
        elif self.mask is not None:
            for start in range(0, self.size, _CHUNK):
                span = slice(start, start + _CHUNK)
                yield self.array.flat[span][~self.mask.flat[span]]
        else:
            flags: Any = ["external_loop", "buffered", "zerosize_ok"]
            for chunk in np.nditer(self.array, flags, buffersize=_CHUNK):
                yield np.asarray(chunk)


def number_statistics(chunks: Iterable[Array], read: Reader, offset: int = 0) -> Table:
    """The extremes, the mean and the deviation are those of the finite elements.

    `read` takes `offset` from the values.
    """
    counts = collections.Counter[str]()
    extremes, moments = [], []
    for chunk in chunks:
        values = read(chunk)
        finite = values[np.isfinite(values)]
        if finite.size < values.size:
            counts.update({k: int(np.count_nonzero(m)) for k, m in special(values).items()})
        counts["zeros"] += finite.size - int(np.count_nonzero(chunk if offset else finite))
        if finite.size:
            exact = chunk if chunk.dtype.kind in "iu" else finite
            extremes += [exact.min().item(), exact.max().item()]
            scale = max(-finite.min(), finite.max()) or 1.0  # so that no square overflows
            finite /= scale
            moments.append((finite.size, finite.mean() * scale, finite.std() * scale))
    entries: dict[str, Entry] = {}
    if moments:
        mean, deviation = _pooled(np.array(moments))
        figures = min(extremes), max(extremes), offset + round(mean) if offset else mean, deviation
        texts = (f"{x:,}" if isinstance(x, int) else f"{x:.6g}" for x in figures)
        entries.update(zip(("min", "max", "mean", "std"), texts, strict=True))
    entries["zeros"] = f"{counts['zeros']:,}"
    for name in ("NaN", "+inf", "-inf"):
        entries[name] = Text(f"{counts[name]:,}", "bad" if counts[name] else "plain")
    return Table(list(entries), [list(entries.values())])


def _pooled(moments: Array) -> tuple[float, float]:
    """The mean and the deviation of groups, from each one's size, mean and deviation."""
    scale = float(np.abs(moments[:, 1:]).max()) or 1.0
    weights, (means, deviations) = moments[:, 0] / moments[:, 0].sum(), moments[:, 1:].T / scale
    mean = float(weights @ means)
    return mean * scale, math.sqrt(weights @ (deviations**2 + (means - mean) ** 2)) * scale


def string_statistics(chunks: Iterable[Array]) -> Table:
    counts = collections.Counter[bytes]()
    for chunk in chunks:
        counts.update(map(_as_bytes, chunk.tolist()))
    if not counts:
        return Table([], [])
    commonest, times = counts.most_common(1)[0]
    entries = {
        "distinct": f"{len(counts):,}",
        "empty": f"{counts[b'']:,}",
        "fewest bytes": f"{min(map(len, counts)):,}",
        "most bytes": f"{max(map(len, counts)):,}",
        "commonest": f"{element_text(commonest)} ({times:,})",
    }
    return Table(list(entries), [list(entries.values())])


def _as_bytes(value: object) -> bytes:
    return value if isinstance(value, bytes) else str(value).encode(errors="backslashreplace")
