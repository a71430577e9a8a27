"""Hue, saturation and contrast."""

from __future__ import annotations

import tensorflow as tf

from tfkit._ops.decompositions import decomposes
from tfkit._ops.decompositions._dtypes import floats
from tfkit._ops.decompositions._floats import clip
from tfkit._ops.decompositions._shapes import Tensor, as_batch, split_last


def _channels(images: Tensor) -> list[Tensor]:
    return split_last(tf.reshape(floats(images), [-1, 3]), 3)


def _like(images: Tensor, channels: list[Tensor]) -> Tensor:
    return tf.cast(tf.reshape(tf.transpose(tf.stack(channels)), tf.shape(images)), images.dtype)


def _extremes(r: Tensor, g: Tensor, b: Tensor) -> tuple[Tensor, Tensor]:
    return tf.minimum(tf.minimum(r, g), b), tf.maximum(tf.maximum(r, g), b)


def _hue(r: Tensor, g: Tensor, b: Tensor) -> Tensor:
    """From 0 to 1, and 0 for gray."""
    low, high = _extremes(r, g, b)
    sixth = 1 / (6 * (high - low))
    from_green_or_blue = tf.where(g >= b, (b - r) * sixth + 2 / 6, (r - g) * sixth + 4 / 6)
    hue = tf.where(high > low, tf.where(r >= high, (g - b) * sixth, from_green_or_blue), 0.0)
    return tf.where(hue < 0, hue + 1, hue)


def _pure_color(hue: Tensor) -> list[Tensor]:
    h = 6 * hue
    return [clip(x, 0.0, 1.0) for x in (tf.abs(h - 3) - 1, 2 - tf.abs(h - 2), 2 - tf.abs(h - 4))]


@decomposes("RGBToHSV")
def rgb_to_hsv(images: Tensor) -> Tensor:
    rgb = _channels(images)
    low, high = _extremes(*rgb)
    return _like(images, [_hue(*rgb), tf.where(high > 0, (high - low) / high, 0.0), high])


@decomposes("HSVToRGB")
def hsv_to_rgb(images: Tensor) -> Tensor:
    hue, saturation, value = _channels(images)
    return _like(images, [(1 - saturation + saturation * x) * value for x in _pure_color(hue)])


@decomposes("AdjustHue")
def adjust_hue(images: Tensor, delta: Tensor) -> Tensor:
    rgb = _channels(images)
    low, high = _extremes(*rgb)
    hue = _hue(*rgb) + delta
    return _like(images, [low + (high - low) * x for x in _pure_color(hue - tf.floor(hue))])


@decomposes("AdjustSaturation")
def adjust_saturation(images: Tensor, scale: Tensor) -> Tensor:
    rgb = _channels(images)
    low, high = _extremes(*rgb)
    saturation = clip((high - low) / high * scale, 0.0, 1.0)
    stretch = tf.where((high > low) & (high > 0), high * saturation / (high - low), 0.0)
    return _like(images, [high - stretch * (high - x) for x in rgb])


@decomposes("AdjustContrastv2")
def adjust_contrast(images: Tensor, contrast_factor: Tensor) -> Tensor:
    x, _ = as_batch(floats(images), 3)
    mean = tf.reduce_mean(x, [1, 2], keepdims=True)
    return tf.cast(tf.reshape((x - mean) * contrast_factor + mean, tf.shape(images)), images.dtype)
