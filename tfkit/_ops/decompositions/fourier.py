"""Fourier transforms of any length, in n log n steps. The one builtin takes only powers of two.

A signal here is a pair of float32 tensors, its real and imaginary parts.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import TypeAlias

import numpy as np
import tensorflow as tf

from tfkit._ops.decompositions import decomposes
from tfkit._ops.decompositions._dtypes import floats, from_parts, parts
from tfkit._ops.decompositions._shapes import (
    Size,
    Tensor,
    as_batch,
    as_sizes,
    bit_length,
    column,
    larger,
    power_of_two,
    repeat,
    sizes,
    smaller,
    transposed,
    unbatch,
)

Signal: TypeAlias = Sequence[Tensor]

_LONGEST_TABLE = 64  # up to this length, a transform is a product with a matrix


def _times(z: Signal, w: Signal) -> Signal:
    return z[0] * w[0] - z[1] * w[1], z[0] * w[1] + z[1] * w[0]


def _phases(height: int, width: int, n: int) -> Signal:
    """exp(-2 pi i j k / n), for each row j and column k."""
    table = np.exp(-2j * np.pi * np.outer(np.arange(height), np.arange(width)) / n).round(12)
    return table.real.astype(np.float32), table.imag.astype(np.float32)


def _dft(z: Signal) -> Signal:
    """Transforms each row of a matrix."""
    count, n = sizes(z[0])
    if not isinstance(n, int):
        return _by_convolution(z, _radix_2)
    if n <= _LONGEST_TABLE:
        cos, sin = _phases(n, n, n)
        return (z[0] @ cos - z[1] @ sin, z[0] @ sin + z[1] @ cos) if n > 1 else z
    p = max(k for k in range(1, math.isqrt(n) + 1) if n % k == 0)
    if p == 1:
        return _by_convolution(z, _dft)

    def turned(z: Signal, height: int, width: int) -> Signal:
        flipped = (transposed(tf.reshape(x, [count, height, width]), [0, 2, 1]) for x in z)
        return [tf.reshape(x, [count * width, height]) for x in flipped]

    # Cooley and Tukey: lay a row out as p by q, and transform its columns and then its rows.
    q = n // p
    columns = [tf.reshape(x, [count, q, p]) for x in _dft(turned(z, p, q))]
    rows = _dft(turned(_times(columns, _phases(q, p, n)), q, p))
    return [tf.reshape(x, [count, n]) for x in turned(rows, p, q)]


def _radix_2(z: Signal) -> Signal:
    """Transforms rows whose length is a power of two, and is known only when the model runs."""
    count, n = sizes(z[0])

    def double(k: Tensor, *z: Tensor) -> Signal:
        done = power_of_two(k)
        halves = [tf.reshape(x, [count, done, 2, n // (2 * done)]) for x in z]
        angle = column(tf.cast(tf.range(done), tf.float32)) * -math.pi / tf.cast(done, tf.float32)
        even, odd = ([tf.gather(x, half, axis=2) for x in halves] for half in (0, 1))
        pairs = zip(even, _times(odd, (tf.cos(angle), tf.sin(angle))), strict=True)
        return [tf.reshape(tf.concat([a + b, a - b], 1), [count, n]) for a, b in pairs]

    return repeat(bit_length(n) - 1, double, *z)


def _by_convolution(z: Signal, transform: Callable[[Signal], Signal]) -> Signal:
    """Bluestein's method: any length, through transforms whose length is a power of two."""
    count, n = sizes(z[0])
    padded = power_of_two(bit_length(larger(2 * n - 2, 1)))

    def chirp(k: Tensor) -> Signal:
        k, period = tf.cast(k, tf.int64), tf.cast(larger(2 * n, 1), tf.int64)
        turns = tf.cast(k * k % period, tf.float32) / tf.cast(period, tf.float32)
        angle = -2 * math.pi * (turns - tf.round(turns))
        return tf.cos(angle), tf.sin(angle)

    places = tf.range(padded)
    cos, sin = chirp(tf.expand_dims(tf.minimum(places, padded - places), 0))
    kernel = [x / tf.cast(padded, tf.float32) for x in transform((cos, -sin))]
    window = chirp(tf.range(n))
    z = transform([tf.pad(x, [[0, 0], [0, padded - n]]) for x in _times(z, window)])
    z = transform(_times(z, kernel)[::-1])[::-1]  # swapping the parts runs a transform backward
    return _times([tf.slice(x, [0, 0], [count, n]) for x in z], window)


def _along(function: Callable[[Signal], Signal], z: Signal, axis: int) -> Signal:
    """Applies a function of a matrix's rows along an axis, counted from the end."""
    shape = sizes(z[0])
    outer, n, inner = shape[:axis], shape[axis], shape[len(shape) + axis + 1 :]
    if not inner:
        return [unbatch(x, outer) for x in function([as_batch(x, 1)[0] for x in z])]
    before, after = math.prod(outer), math.prod(inner)
    z = [transposed(tf.reshape(x, [before * n, after]), [1, 0]) for x in z]
    z = function([tf.reshape(x, [after * before, n]) for x in z])
    n = sizes(z[0])[1]
    z = [transposed(tf.reshape(x, [after, before * n]), [1, 0]) for x in z]
    return [tf.reshape(x, [*outer, n, *inner]) for x in z]


def _fit(z: Signal, length: Size) -> Signal:
    """Cuts each row to this length, or pads it with zeros."""
    count, n = sizes(z[0])
    kept = smaller(n, length)
    return [tf.pad(tf.slice(x, [0, 0], [count, kept]), [[0, 0], [0, length - kept]]) for x in z]


def _inverse_dft(z: Signal) -> Signal:
    n = tf.cast(sizes(z[0])[1], tf.float32)
    return [x / n for x in _dft(z[::-1])[::-1]]


def _real_dft(z: Signal, n: Size) -> Signal:
    (x,) = _fit(z, n)
    bins = smaller(n // 2 + 1, n)
    if isinstance(n, int) and 1 < n <= 2 * _LONGEST_TABLE:
        return [x @ table for table in _phases(n, bins, n)]
    return _fit(_dft((x, tf.zeros_like(x))), bins)


def _inverse_real_dft(z: Signal, n: Size) -> Signal:
    """Each bin but the first and the middle stands for its mirror image too, so counts twice."""
    bins = tf.range(n // 2 + 1)
    weights = tf.where(tf.equal(2 * bins % larger(n, 1), 0), 1.0, 2.0) / tf.cast(n, tf.float32)
    real, imag = (x * weights for x in _fit(z, n // 2 + 1))
    if isinstance(n, int) and 1 < n <= 2 * _LONGEST_TABLE:
        cos, sin = _phases(n // 2 + 1, n, n)
        return [real @ cos + imag @ sin]
    return _dft(_fit((real, -imag), n))[:1]


def _register(suffix: str, axes: int) -> None:
    @decomposes(f"FFT{suffix}")
    def fft(input: Tensor) -> Tensor:
        z: Signal = parts(input)
        for axis in range(-axes, 0):
            z = _along(_dft, z, axis)
        return from_parts(*z)

    @decomposes(f"IFFT{suffix}")
    def ifft(input: Tensor) -> Tensor:
        z: Signal = parts(input)
        for axis in range(-axes, 0):
            z = _along(_inverse_dft, z, axis)
        return from_parts(*z)

    @decomposes(f"RFFT{suffix}")
    def rfft(input: Tensor, fft_length: Tensor) -> Tensor:
        *lengths, last = as_sizes(fft_length, axes)
        z = _along(partial(_real_dft, n=last), [floats(input)], -1)
        for axis, n in enumerate(lengths, -axes):
            z = _along(_dft, _along(partial(_fit, length=n), z, axis), axis)
        return from_parts(*z)

    @decomposes(f"IRFFT{suffix}")
    def irfft(input: Tensor, fft_length: Tensor) -> Tensor:
        *lengths, last = as_sizes(fft_length, axes)
        z: Signal = parts(input)
        for axis, n in enumerate(lengths, -axes):
            z = _along(_inverse_dft, _along(partial(_fit, length=n), z, axis), axis)
        return _along(partial(_inverse_real_dft, n=last), z, -1)[0]


_register("", 1)
_register("2D", 2)
_register("3D", 3)
