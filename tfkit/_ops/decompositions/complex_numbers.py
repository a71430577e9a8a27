"""Making complex numbers, and the functions that only they need."""

from __future__ import annotations

import tensorflow as tf

from tfkit._ops.decompositions import decomposes
from tfkit._ops.decompositions._dtypes import floats, from_parts, parts
from tfkit._ops.decompositions._shapes import Tensor, broadcast
from tfkit._ops.decompositions.slicing import transpose


@decomposes("Complex")
def make_complex(real: Tensor, imag: Tensor) -> Tensor:
    return from_parts(*broadcast(floats(real), floats(imag)))


@decomposes("Conj")
def conj(input: Tensor) -> Tensor:
    real, imag = parts(input)
    return from_parts(real, -imag)


@decomposes("Angle")
def angle(input: Tensor) -> Tensor:
    real, imag = parts(input)
    return tf.atan2(imag, real)


@decomposes("Exp")
def exp(x: Tensor) -> Tensor:
    if not x.dtype.is_complex:
        return tf.cast(tf.exp(floats(x)), x.dtype)
    real, imag = parts(x)
    return from_parts(tf.exp(real) * tf.cos(imag), tf.exp(real) * tf.sin(imag))


@decomposes("ConjugateTranspose")
def conjugate_transpose(x: Tensor, perm: Tensor) -> Tensor:
    return transpose(conj(x) if x.dtype.is_complex else x, perm)
