"""Ops that read an image at computed coordinates: crops and projective transforms."""

from __future__ import annotations

from collections.abc import Callable

import tensorflow as tf

from tfkit._ops.decompositions import Declined, decomposes
from tfkit._ops.decompositions._dtypes import pixels, widened
from tfkit._ops.decompositions._floats import clip, divide, ones_where
from tfkit._ops.decompositions._shapes import Size, Tensor, as_sizes, column, sizes, split_last


def _reader(images: Tensor, which: Tensor) -> Callable[[Tensor, Tensor], Tensor]:
    """A function from whole-number coordinates, inside the images, to pixels."""
    batch, height, width, depth = sizes(images, 4)
    table = tf.reshape(images, [batch * height * width, depth])
    top = tf.reshape(which * height, [-1, 1, 1])
    return lambda y, x: tf.gather(
        table, (top + tf.cast(y, tf.int32)) * width + tf.cast(x, tf.int32)
    )


def _nearest(x: Tensor) -> Tensor:
    """Rounds halves away from zero, as TensorFlow's kernels do here."""
    low = tf.floor(x)
    return low + ones_where((x - low > 0.5) | ((x - low >= 0.5) & (x > 0)))


def _steps(count: Size) -> Tensor:
    return tf.cast(tf.range(count), tf.float32)


def _crop_axis(start: Tensor, stop: Tensor, n: Size, count: Size) -> tuple[Tensor, Tensor]:
    """For each box, `count` coordinates, and whether each is in the image. If not, it is 0."""
    last, start, stop = tf.cast(n - 1, tf.float32), column(start), column(stop)
    step = divide((stop - start) * last, tf.maximum(count - 1, 1))
    at = tf.where(count > 1, start * last + _steps(count) * step, 0.5 * (start + stop) * last)
    is_inside = (at >= 0) & (at <= last)
    return tf.where(is_inside, at, 0.0), is_inside


@decomposes("CropAndResize")
def crop_and_resize(
    image: Tensor,
    boxes: Tensor,
    box_ind: Tensor,
    crop_size: Tensor,
    *,
    method: bytes,
    extrapolation_value: float,
) -> Tensor:
    _, height, width, _ = sizes(image, 4)
    rows, columns = as_sizes(crop_size, 2)
    top, left, bottom, right = split_last(boxes, 4)
    y, y_inside = (tf.expand_dims(t, 2) for t in _crop_axis(top, bottom, height, rows))
    x, x_inside = (tf.expand_dims(t, 1) for t in _crop_axis(left, right, width, columns))
    read = _reader(pixels(image), box_ind)

    def blend(at: Tensor, value: Callable[[Tensor], Tensor]) -> Tensor:
        low = value(tf.floor(at))
        return low + (value(tf.math.ceil(at)) - low) * column(at - tf.floor(at))

    if method == b"nearest":
        crops = read(_nearest(y), _nearest(x))
    else:
        crops = blend(y, lambda row: blend(x, lambda column: read(row, column)))
    return tf.where(column(y_inside & x_inside), crops, extrapolation_value)


def _brought_inside(at: Tensor, n: Tensor, fill_mode: bytes) -> Tensor:
    """Moves a coordinate that is off an axis of `n` pixels to the one that fills in for it."""
    if fill_mode == b"CONSTANT":
        return at
    distance, period = tf.abs(at), 2 * n
    if fill_mode == b"REFLECT":
        rest = distance - period * tf.floor(divide(distance, period))
        before = tf.where(rest > n, period - rest, rest - 1)
        after = tf.where(rest >= n, period - rest - 1, rest)
    elif fill_mode == b"WRAP":
        laps = tf.floor(divide(distance, tf.maximum(n - 1, 1.0)))
        before, after = at + n * (laps + 1), at - n * laps
    else:
        before = after = at
    return clip(tf.where(at < 0, before, tf.where(at > n - 1, after, at)), 0.0, n - 1)


@decomposes("ImageProjectiveTransformV3")
def image_projective_transform(
    images: Tensor,
    transforms: Tensor,
    output_shape: Tensor,
    fill_value: Tensor,
    *,
    interpolation: bytes,
    fill_mode: bytes,
) -> Tensor:
    if images.dtype in (tf.int32, tf.int64) and interpolation != b"NEAREST":
        raise Declined("float32 can't hold every integer past 2**24")
    batch, *old, _ = sizes(images, 4)
    height, width = (tf.cast(n, tf.float32) for n in old)
    rows, columns = as_sizes(output_shape, 2)
    i, j = column(_steps(rows)), _steps(columns)
    a = split_last(tf.reshape(transforms, [-1, 1, 1, 8]), 8)
    divisor = a[6] * j + a[7] * i + 1
    x = _brought_inside((a[0] * j + a[1] * i + a[2]) / divisor, width, fill_mode)
    y = _brought_inside((a[3] * j + a[4] * i + a[5]) / divisor, height, fill_mode)
    source, fill = widened(images), widened(tf.cast(fill_value, images.dtype))
    read_inside = _reader(source, tf.range(batch))

    def read(y: Tensor, x: Tensor) -> Tensor:
        is_inside = (y >= 0) & (y < height) & (x >= 0) & (x < width)
        found = read_inside(tf.where(is_inside, y, 0.0), tf.where(is_inside, x, 0.0))
        return tf.where(column(is_inside), found, fill)

    def blend(at: Tensor, value: Callable[[Tensor], Tensor]) -> Tensor:
        low = tf.floor(at)
        high = low + 1
        below, above = (tf.cast(value(place), tf.float32) for place in (low, high))
        return column(high - at) * below + column(at - low) * above

    if interpolation == b"NEAREST":
        warped = read(_nearest(y), _nearest(x))
    else:
        warped = tf.cast(
            blend(y, lambda row: blend(x, lambda column: read(row, column))), fill.dtype
        )
    return tf.cast(tf.where(column(tf.equal(divisor, 0)), fill, warped), images.dtype)


@decomposes("ImageProjectiveTransformV2")
def image_projective_transform_with_zeros(
    images: Tensor,
    transforms: Tensor,
    output_shape: Tensor,
    *,
    interpolation: bytes,
    fill_mode: bytes,
) -> Tensor:
    return image_projective_transform(
        images,
        transforms,
        output_shape,
        tf.constant(0.0),
        interpolation=interpolation,
        fill_mode=fill_mode,
    )
