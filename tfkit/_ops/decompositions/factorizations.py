"""QR, singular values and symmetric eigenvalues of small matrices.

The sign of a singular vector or an eigenvector is arbitrary, and may differ from TensorFlow's.
"""

from __future__ import annotations

import tensorflow as tf

from tfkit._ops.decompositions import decomposes
from tfkit._ops.decompositions._dtypes import floats
from tfkit._ops.decompositions._floats import TINY, with_sign_of
from tfkit._ops.decompositions._shapes import (
    Size,
    Tensor,
    as_batch,
    column,
    loop,
    repeat,
    sizes,
    smaller,
    unbatch,
)
from tfkit._ops.decompositions.elimination import identities

_MOST_SWEEPS = 30


def _flip(a: Tensor) -> Tensor:
    return tf.transpose(a, [0, 2, 1])


def _scaled(a: Tensor) -> tuple[Tensor, Tensor]:
    """Brings each matrix's largest element to 1, so that squares neither overflow nor vanish."""
    scale = tf.maximum(tf.reduce_max(tf.abs(a), [1, 2], keepdims=True), TINY)
    return a / scale, scale


def _reflect(v: Tensor, a: Tensor) -> Tensor:
    return a - column(v) * tf.reduce_sum(column(v) * a, 1, keepdims=True)


def _householder(a: Tensor, columns: Size) -> tuple[Tensor, Tensor]:
    """The first columns of Q, and as many rows of R, with the signs that TensorFlow gives."""
    count, height, width = sizes(a)
    steps, rows = smaller(height, width), tf.range(height)

    def reduce(k: Tensor, a: Tensor, mirrors: Tensor) -> tuple[Tensor, Tensor]:
        part = tf.gather(a, k, axis=2)
        head, tail = tf.gather(part, [k], axis=1), tf.where(rows > k, part, 0.0)
        rest = tf.reduce_sum(tail * tail, 1, keepdims=True)
        norm = with_sign_of(head, tf.sqrt(head * head + rest))
        v = tf.where(tf.equal(rows, k), head + norm, tail) / tf.sqrt(norm * (head + norm))
        v = tf.where(rest <= TINY, 0.0, v)
        return _reflect(v, a), tf.where(tf.equal(tf.range(steps), k), column(v), mirrors)

    r, mirrors = repeat(steps, reduce, a, tf.zeros([count, height, steps]))
    (q,) = repeat(
        steps,
        lambda k, q: [_reflect(tf.gather(mirrors, steps - 1 - k, axis=2), q)],
        identities(count, height, columns),
    )
    r = tf.where(column(rows) <= tf.range(width), r, 0.0)
    return q, tf.slice(r, [0, 0, 0], [count, columns, width])


@decomposes("Qr")
def qr(input: Tensor, *, full_matrices: bool) -> tuple[Tensor, Tensor]:
    a, outer = as_batch(floats(input), 2)
    _, height, width = sizes(a)
    a, scale = _scaled(a)
    q, r = _householder(a, height if full_matrices else smaller(height, width))
    return tf.cast(unbatch(q, outer), input.dtype), tf.cast(unbatch(r * scale, outer), input.dtype)


def _orthogonalize(a: Tensor) -> tuple[Tensor, Tensor]:
    """Jacobi's method: rotates pairs of rows until all are orthogonal.

    Gives the new rows, and the product of the rotations. Step k pairs each row i with row k - i,
    so any n steps in a row meet every pair.
    """
    count, n, _ = sizes(a)
    rows = tf.range(n)

    def rotate(k: Tensor, calm: Tensor, a: Tensor, v: Tensor) -> tuple[Tensor, ...]:
        partners = (k + n - rows) % n
        other = tf.gather(a, partners, axis=1)
        own, shared = tf.reduce_sum(a * a, 2), tf.reduce_sum(a * other, 2)
        theirs = tf.gather(own, partners, axis=1)
        is_due = (tf.abs(shared) > 3e-7 * tf.sqrt(own * theirs) + 1e-18) & (partners != rows)
        gap = own - theirs
        reach = tf.abs(gap) + tf.sqrt(gap * gap + 4 * shared * shared)
        is_longer = (gap > 0) | (tf.equal(gap, 0) & (rows < partners))
        tangent = tf.where(is_due, 2 * shared / tf.where(is_longer, reach, -reach), 0.0)
        cosine = column(1 / tf.sqrt(1 + tangent * tangent))
        a = cosine * (a + column(tangent) * other)
        v = cosine * (v + column(tangent) * tf.gather(v, partners, axis=1))
        return k + 1, tf.where(tf.reduce_any(is_due), 0, calm + 1), a, v

    state = 0, 0, a, identities(count, n, n)
    _, _, a, v = loop(lambda k, calm, *_: (calm < n) & (k < _MOST_SWEEPS * n), rotate, *state)
    length = tf.sqrt(tf.reduce_sum(v * v, 2, keepdims=True))  # rounding lets it drift from 1
    return a / length, v / length


def _descending(keys: Tensor, *matrices: Tensor) -> list[Tensor]:
    keys, order = tf.math.top_k(keys, sizes(keys)[1])
    return [keys, *(_flip(tf.gather(a, order, batch_dims=1)) for a in matrices)]


@decomposes("SelfAdjointEigV2")
def self_adjoint_eig(input: Tensor, *, compute_v: bool) -> tuple[Tensor, Tensor]:
    a, outer = as_batch(floats(input), 2)
    rows = tf.range(sizes(a)[1])
    a, scale = _scaled(tf.where(column(rows) >= rows, a, _flip(a)))
    # Once no eigenvalue is negative, the singular vectors are the eigenvectors.
    shift = 1.5 * tf.sqrt(tf.reduce_sum(a * a, [1, 2], keepdims=True))
    _, v = _orthogonalize(a + shift * identities(*sizes(a)))
    e, v = _descending(-tf.reduce_sum(tf.matmul(v, a) * v * scale, 2), v)
    v = unbatch(v, outer) if compute_v else tf.zeros([0])
    return tf.cast(unbatch(-e, outer), input.dtype), tf.cast(v, input.dtype)


@decomposes("Svd")
def svd(input: Tensor, *, compute_uv: bool, full_matrices: bool) -> tuple[Tensor, ...]:
    a, outer = as_batch(floats(input), 2)
    count, height, width = sizes(a)
    is_wide = isinstance(height, int) and isinstance(width, int) and height < width
    a, scale = _scaled(a if is_wide else _flip(a))
    _, short, long = sizes(a)
    a, v = _orthogonalize(a)
    s, a, v = _descending(tf.sqrt(tf.reduce_sum(a * a, 2)), a, v)
    n = smaller(short, long)
    s = tf.slice(s, [0, 0], [count, n]) * tf.squeeze(scale, 2)
    if not compute_uv:
        return tf.cast(unbatch(s, outer), input.dtype), *[tf.zeros([0], input.dtype)] * 2
    # QR makes unit vectors of the columns, and supplies those that a low rank leaves open.
    u, r = _householder(a, long if full_matrices else n)
    diagonal = tf.reduce_sum(r * identities(*sizes(r)), 2)
    u = with_sign_of(tf.expand_dims(diagonal, 1), u)
    v = v if full_matrices else tf.slice(v, [0, 0, 0], [count, short, n])
    return tuple(
        tf.cast(unbatch(y, outer), input.dtype) for y in ((s, v, u) if is_wide else (s, u, v))
    )
