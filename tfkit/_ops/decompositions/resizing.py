"""Resizing with the filters that builtins lack. Each is a weighted sum of rows, then of columns."""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import partial

import tensorflow as tf

from tfkit._ops.decompositions import Declined, decomposes
from tfkit._ops.decompositions._dtypes import pixels, rearranged
from tfkit._ops.decompositions._floats import TINY, clip, divide, ones_where
from tfkit._ops.decompositions._shapes import Size, Tensor, as_sizes, column, sizes

# From an axis (0 or 1), its old size and its new size: for each new pixel, a row of the old
# pixels that it is made of, and a row of their weights.
Taps = Callable[[int, Size, Size], tuple[Tensor, Tensor]]


def _resize(images: Tensor, size: Tensor, taps: Taps) -> Tensor:
    x = pixels(images)
    batch, *old, depth = sizes(x, 4)
    for axis, new in enumerate(as_sizes(size, 2)):
        places, weights = taps(axis, old[axis], new)
        others = sizes(x, 4)[2]
        rows = tf.reshape(x, [batch, old[axis], others * depth])
        rows = tf.gather(rows, clip(tf.cast(places, tf.int32), 0, old[axis] - 1), axis=1)
        rows = tf.reduce_sum(rows * column(weights), 2)
        x = tf.transpose(tf.reshape(rows, [batch, new, others, depth]), [0, 2, 1, 3])
    return x


def _steps(count: Size) -> Tensor:
    return tf.cast(tf.range(tf.cast(count, tf.int32)), tf.float32)


def _scale(old: Size, new: Size, align_corners: bool) -> Tensor:
    ends = tf.cast(align_corners & (new > 1) & (old > 1), tf.int32)
    return divide(old - ends, new - ends)


def _normalized(weights: Tensor) -> Tensor:
    total = tf.reduce_sum(weights, 1, keepdims=True)
    return tf.where(tf.abs(total) >= 1000 * TINY, weights / total, 0.0)


def _cubic(x: Tensor, a: float = -0.5) -> Tensor:
    near, far = ((a + 2) * x - (a + 3)) * x * x + 1, ((a * x - 5 * a) * x + 8 * a) * x - 4 * a
    return tf.where(x < 1, near, tf.where(x < 2, far, 0.0))


def _mitchell(x: Tensor) -> Tensor:
    near, far = (7 / 6 * x - 2) * x * x + 8 / 9, ((2 - 7 / 18 * x) * x - 10 / 3) * x + 16 / 9
    return tf.where(x < 1, near, tf.where(x < 2, far, 0.0))


def _lanczos(x: Tensor, radius: int) -> Tensor:
    angle = math.pi * x
    y = radius * tf.sin(angle) * tf.sin(angle / radius) / (angle * angle)
    return tf.where(x <= 1e-3, 1.0, tf.where(x <= radius, y, 0.0))


# Each filter's radius, and its weight at a distance.
_FILTERS: dict[bytes, tuple[float, Callable[[Tensor], Tensor]]] = {
    b"box": (1, lambda x: 0.5 * (ones_where(x < 0.5) + ones_where(x <= 0.5))),
    b"triangle": (1, lambda x: tf.maximum(1 - x, 0.0)),
    b"gaussian": (1.5, lambda x: tf.where(x < 1.5, tf.exp(-2 * x * x), 0.0)),
    b"keyscubic": (2, _cubic),
    b"mitchellcubic": (2, _mitchell),
    **{b"lanczos%d" % radius: (radius, partial(_lanczos, radius=radius)) for radius in (1, 3, 5)},
}


@decomposes("ResizeNearestNeighbor")
def resize_nearest(
    images: Tensor, size: Tensor, *, align_corners: bool, half_pixel_centers: bool
) -> Tensor:
    def pick(x: Tensor) -> Tensor:
        for axis, new in enumerate(as_sizes(size, 2), 1):
            old = sizes(x, 4)[axis]
            at = (_steps(new) + 0.5 * half_pixel_centers) * _scale(old, new, align_corners)
            at = tf.floor(at) + ones_where(align_corners & (at - tf.floor(at) >= 0.5))
            x = tf.gather(x, tf.minimum(tf.cast(at, tf.int32), old - 1), axis=axis)
        return x

    return rearranged(pick, images)


@decomposes("ResizeBilinear")
def resize_bilinear(
    images: Tensor, size: Tensor, *, align_corners: bool, half_pixel_centers: bool
) -> Tensor:
    options = {"align_corners": align_corners, "half_pixel_centers": half_pixel_centers}
    return tf.raw_ops.ResizeBilinear(images=pixels(images), size=size, **options)


@decomposes("ResizeBicubic")
def resize_bicubic(
    images: Tensor, size: Tensor, *, align_corners: bool, half_pixel_centers: bool
) -> Tensor:
    def taps(axis: int, old: Size, new: Size) -> tuple[Tensor, Tensor]:
        half = 0.5 if half_pixel_centers else 0.0
        at = column((_steps(new) + half) * _scale(old, new, align_corners) - half)
        start, offsets = tf.floor(at), tf.constant([-1.0, 0, 1, 2])
        fraction = tf.round((at - start) * 1024) / 1024  # TensorFlow looks weights up in a table
        places, distance = start + offsets, tf.abs(offsets - fraction)
        if not half_pixel_centers:
            return places, _cubic(distance, a=-0.75)
        is_inside = (places >= 0) & (places < tf.cast(old, tf.float32))
        return places, _normalized(tf.where(is_inside, _cubic(distance), 0.0))

    return _resize(images, size, taps)


@decomposes("ResizeArea")
def resize_area(images: Tensor, size: Tensor, *, align_corners: bool) -> Tensor:
    def taps(axis: int, old: Size, new: Size) -> tuple[Tensor, Tensor]:
        scale = _scale(old, new, align_corners)
        edges = _steps(new + 1) * scale
        start, stop = column(edges[:-1]), column(edges[1:])
        places = tf.floor(start) + _steps(tf.math.ceil(scale) + 1)
        overlap = tf.minimum(places + 1, stop) - tf.maximum(places, start)
        overlap = tf.where((places < start) & (places + 1 > stop), scale, tf.maximum(overlap, 0.0))
        return tf.minimum(places, tf.math.ceil(stop) - 1), overlap / scale

    return _resize(images, size, taps)


@decomposes("ScaleAndTranslate")
def scale_and_translate(
    images: Tensor,
    size: Tensor,
    scale: Tensor,
    translation: Tensor,
    *,
    kernel_type: bytes,
    antialias: bool,
) -> Tensor:
    if kernel_type.lower() not in _FILTERS:
        raise Declined(f"it has the unknown kernel_type {kernel_type!r}")
    radius, weigh = _FILTERS[kernel_type.lower()]

    def taps(axis: int, old: Size, new: Size) -> tuple[Tensor, Tensor]:
        step, limit = 1 / scale[axis], tf.cast(old, tf.float32)
        spread = tf.maximum(step, 1.0) if antialias else tf.constant(1.0)
        at = column((_steps(new) + 0.5) * step - step * translation[axis])
        first = clip(tf.math.ceil(at - radius * spread - 0.5), 0.0, limit - 1)
        places = first + _steps(tf.minimum(2 * tf.math.ceil(radius * spread) + 1, limit))
        weights = weigh(tf.abs((places + 0.5 - at) * (1 / spread)))
        is_inside = (places < limit) & (at >= 0) & (at <= limit)
        return places, _normalized(tf.where(is_inside, weights, 0.0))

    return _resize(images, size, taps)
