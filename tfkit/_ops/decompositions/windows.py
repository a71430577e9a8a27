"""Ops that slide a window over an image or a volume."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import tensorflow as tf

from tfkit._ops.decompositions import Declined, decomposes
from tfkit._ops.decompositions._dtypes import floats, rearranged, widened
from tfkit._ops.decompositions._floats import LARGEST, clip
from tfkit._ops.decompositions._shapes import Size, Tensor, column, flat, larger, repeat, sizes


@dataclass(frozen=True)
class Slide:
    """How a window of `size` taps, `rate` apart, moves along an axis of `n` pixels."""

    n: Size
    size: Size
    stride: int
    rate: int
    count: Size  # of windows
    padding: tuple[Size, Size]

    @classmethod
    def of(cls, n: Size, size: Size, stride: int, rate: int, padding: Any) -> Slide:
        """`padding` is b"SAME", b"VALID", or the amounts before and after."""
        span = (size - 1) * rate + 1
        if padding == b"SAME":
            total = larger((n - 1) // stride * stride + span - n, 0)
            padding = total // 2, total - total // 2
        before, after = (0, 0) if padding == b"VALID" else padding
        count = larger((n + before + after - span) // stride + 1, 0)
        return cls(n, size, stride, rate, count, (before, after))

    def taps(self) -> Tensor:
        """A row for each window: its places along the padded axis."""
        return column(tf.range(self.count) * self.stride) + tf.range(self.size) * self.rate


def _slides(
    image: Tensor, size: Sequence[Size], strides: Sequence[int], rates: Sequence[int], padding: Any
) -> tuple[Slide, Slide]:
    _, height, width, _ = sizes(image, 4)
    paddings = [padding] * 2 if isinstance(padding, bytes) else [padding[2:4], padding[4:6]]
    return (
        Slide.of(height, size[0], strides[1], rates[1], paddings[0]),
        Slide.of(width, size[1], strides[2], rates[2], paddings[1]),
    )


def _padded(image: Tensor, rows: Slide, columns: Slide, value: Any = 0) -> Tensor:
    return tf.pad(image, [[0, 0], rows.padding, columns.padding, [0, 0]], constant_values=value)


def _patches(image: Tensor, rows: Tensor, columns: Tensor) -> Tensor:
    """From the places of the taps on each axis, a tensor of (windows, taps, channels)."""
    batch, _, _, depth = sizes(image, 4)
    (height, tall), (width, wide) = sizes(rows), sizes(columns)
    picked = tf.gather(tf.gather(image, flat(columns), axis=2), flat(rows), axis=1)
    picked = tf.transpose(
        tf.reshape(picked, [batch * height, tall, width, wide * depth]), [0, 2, 1, 3]
    )
    return tf.reshape(picked, [batch * height * width, tall * wide, depth])


@decomposes("ExtractImagePatches")
def extract_image_patches(
    images: Tensor,
    *,
    ksizes: Sequence[int],
    strides: Sequence[int],
    rates: Sequence[int],
    padding: bytes,
) -> Tensor:
    batch, _, _, depth = sizes(images, 4)
    rows, columns = _slides(images, ksizes[1:3], strides, rates, padding)

    def extract(x: Tensor) -> Tensor:
        patches = _patches(_padded(x, rows, columns), rows.taps(), columns.taps())
        return tf.reshape(patches, [batch, rows.count, columns.count, math.prod(ksizes) * depth])

    return rearranged(extract, images)


@decomposes("ExtractVolumePatches")
def extract_volume_patches(
    input: Tensor, *, ksizes: Sequence[int], strides: Sequence[int], padding: bytes
) -> Tensor:
    """Takes patches of each frame, and then patches of those across frames."""
    batch, frames, *frame = sizes(input, 5)
    extract = partial(extract_image_patches, rates=[1] * 4, padding=padding)
    x = extract(
        tf.reshape(input, [batch * frames, *frame]), ksizes=[1, *ksizes[2:]], strides=strides[1:]
    )
    _, height, width, depth = sizes(x)
    x = tf.reshape(x, [batch, frames, height * width, depth])
    x = extract(x, ksizes=[1, ksizes[1], 1, 1], strides=[1, strides[1], 1, 1])
    return tf.reshape(x, [batch, sizes(x)[1], height, width, ksizes[1] * depth])


def window_maxima(image: Tensor, rows: Slide, columns: Slide) -> tuple[Tensor, Tensor, Tensor]:
    """The first largest element of each window, and its row and column in the image."""
    batch, height, width, depth = sizes(image, 4)
    shape = [batch, rows.count, columns.count, depth]
    # A tap in the padding repeats the nearest pixel, which changes no maximum.
    ys, xs = (clip(s.taps() - s.padding[0], 0, s.n - 1) for s in (rows, columns))
    tap = tf.reshape(tf.argmax(_patches(image, ys, xs), 1, tf.int32), shape)
    tops = tf.reshape(tf.range(rows.count) * rows.stride - rows.padding[0], [rows.count, 1, 1])
    lefts = column(tf.range(columns.count) * columns.stride - columns.padding[0])
    y = clip(tops + tap // columns.size, 0, height - 1)
    x = clip(lefts + tap % columns.size, 0, width - 1)
    places = (y * width + x) * depth + tf.range(depth)
    images = tf.reshape(image, [batch, height * width * depth])
    return tf.gather(images, places, batch_dims=1), y, x


@decomposes("MaxPoolWithArgmax")
def max_pool_with_argmax(
    input: Tensor,
    *,
    ksize: Sequence[int],
    strides: Sequence[int],
    Targmax: Any,
    padding: bytes,
    include_batch_in_index: bool,
) -> tuple[Tensor, Tensor]:
    batch, height, width, depth = sizes(input, 4)
    slides = _slides(input, ksize[1:3], strides, [1] * 4, padding)
    maxima, y, x = window_maxima(widened(input, tf.float32, tf.int32), *slides)
    if include_batch_in_index:
        y += tf.reshape(tf.range(batch) * height, [batch, 1, 1, 1])
    return tf.cast(maxima, input.dtype), tf.cast((y * width + x) * depth + tf.range(depth), Targmax)


def _fold_taps(
    combine: Callable[[Tensor, Tensor, Tensor], Tensor],
    start: float,
    image: Tensor,
    filter: Tensor,
    rows: Slide,
    columns: Slide,
) -> Tensor:
    """`total = combine(total, pixels, weights)` for each tap. Totals and padding hold `start`."""
    batch, _, _, depth = sizes(image, 4)
    image = _padded(image, rows, columns, start)
    filter = tf.reshape(filter, [rows.size * columns.size, depth])

    def step(k: Tensor, total: Tensor) -> list[Tensor]:
        ys = tf.range(rows.count) * rows.stride + k // columns.size * rows.rate
        xs = tf.range(columns.count) * columns.stride + k % columns.size * columns.rate
        pixels = tf.gather(tf.gather(image, ys, axis=1), xs, axis=2)
        return [combine(total, pixels, tf.gather(filter, k))]

    total = tf.fill([batch, rows.count, columns.count, depth], start)
    return repeat(rows.size * columns.size, step, total)[0]


@decomposes("Dilation2D")
def dilation_2d(
    input: Tensor, filter: Tensor, *, strides: Sequence[int], rates: Sequence[int], padding: bytes
) -> Tensor:
    def keep_larger(best: Tensor, pixels: Tensor, weights: Tensor) -> Tensor:
        return tf.where(pixels + weights > best, pixels + weights, best)

    slides = _slides(input, sizes(filter, 3), strides, rates, padding)
    y = _fold_taps(keep_larger, -LARGEST, floats(input), floats(filter), *slides)
    return tf.cast(y, input.dtype)


@decomposes("DepthwiseConv2dNative")
def depthwise_conv_2d(
    input: Tensor,
    filter: Tensor,
    *,
    strides: Sequence[int],
    padding: bytes,
    explicit_paddings: Sequence[int],
    data_format: bytes,
    dilations: Sequence[int],
) -> Tensor:
    """For a filter whose shape is known only when the model runs."""
    if data_format != b"NHWC" or set(dilations) != {1}:
        raise Declined("TensorFlow's own kernel takes only NHWC and no dilation")
    *size, depth, copies = sizes(filter, 4)
    image = floats(input)
    if tf.is_tensor(copies) or copies > 1:
        image = tf.gather(image, tf.range(depth * copies) // copies, axis=3)
    amounts = explicit_paddings if padding == b"EXPLICIT" else padding
    slides = _slides(input, size, strides, dilations, amounts)
    y = _fold_taps(
        lambda total, x, weights: total + x * weights, 0.0, image, floats(filter), *slides
    )
    return tf.cast(y, input.dtype)


def _pool_3d(
    pool_2d: Callable[..., Tensor],
    input: Tensor,
    ksize: Sequence[int],
    strides: Sequence[int],
    padding: bytes,
    data_format: bytes,
) -> Tensor:
    """Pools each frame, and then across frames."""
    x = floats(input)
    if channels_first := data_format == b"NCDHW":
        x, ksize, strides = tf.transpose(x, [0, 2, 3, 4, 1]), ksize[1:], strides[1:]
    batch, frames, height, width, depth = sizes(x, 5)
    x = tf.reshape(x, [batch * frames, height, width, depth])
    x = pool_2d(x, ksize[2:4], strides[2:4], padding.decode())
    _, height, width, _ = sizes(x)
    x = tf.reshape(x, [batch, frames, height * width, depth])
    x = pool_2d(x, [ksize[1], 1], [strides[1], 1], padding.decode())
    x = tf.reshape(x, [batch, sizes(x)[1], height, width, depth])
    return tf.cast(tf.transpose(x, [0, 4, 1, 2, 3]) if channels_first else x, input.dtype)


@decomposes("MaxPool3D")
def max_pool_3d(
    input: Tensor,
    *,
    ksize: Sequence[int],
    strides: Sequence[int],
    padding: bytes,
    data_format: bytes,
) -> Tensor:
    return _pool_3d(tf.nn.max_pool2d, input, ksize, strides, padding, data_format)


@decomposes("AvgPool3D")
def avg_pool_3d(
    input: Tensor,
    *,
    ksize: Sequence[int],
    strides: Sequence[int],
    padding: bytes,
    data_format: bytes,
) -> Tensor:
    return _pool_3d(tf.nn.avg_pool2d, input, ksize, strides, padding, data_format)
