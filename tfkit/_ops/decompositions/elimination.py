"""Inverses, solutions and determinants of small matrices, a whole batch at each step."""

from __future__ import annotations

import math

import tensorflow as tf

from tfkit._ops.decompositions import decomposes
from tfkit._ops.decompositions._dtypes import floats, widened
from tfkit._ops.decompositions._floats import is_nan, ones_where, unless
from tfkit._ops.decompositions._shapes import (
    Size,
    Tensor,
    as_batch,
    column,
    repeat,
    sizes,
    unbatch,
)
from tfkit._ops.decompositions.products import aligned_batches


def identities(count: Size, height: Size, width: Size) -> Tensor:
    identity = ones_where(tf.equal(column(tf.range(height)), tf.range(width)))
    return identity * tf.ones([count, 1, 1])


def _matrices(x: Tensor, adjoint: bool = False) -> tuple[Tensor, list[Size]]:
    batch, outer = as_batch(floats(x), 2)
    return tf.transpose(batch, [0, 2, 1]) if adjoint else batch, outer


def _eliminate(a: Tensor) -> tuple[Tensor, Tensor]:
    """Gauss-Jordan elimination with partial pivoting, on the leading square of each matrix.

    Gives the columns beyond the square, and the pivots, each negated if it swapped two rows.
    """
    count, n, width = sizes(a)
    rows = tf.range(n)

    def step(k: Tensor, a: Tensor, pivots: Tensor) -> tuple[Tensor, Tensor]:
        here = tf.equal(rows, k)
        magnitudes = tf.abs(tf.gather(a, k, axis=2))
        candidates = unless(magnitudes, (is_nan(magnitudes), math.inf), (rows < k, -1.0))
        best = column(tf.argmax(candidates, 1, tf.int32))
        a = tf.gather(
            a, tf.where(here, best, tf.where(tf.equal(rows, best), k, rows)), batch_dims=1
        )
        row = tf.gather(a, [k], axis=1)
        pivot = tf.gather(row, k, axis=2)
        row /= column(pivot)
        a = tf.where(column(here), row, a - tf.gather(a, [k], axis=2) * row)
        return a, tf.where(here, tf.where(tf.equal(best, k), pivot, -pivot), pivots)

    a, pivots = repeat(n, step, a, tf.zeros([count, n]))
    return tf.slice(a, [0, 0, n], [count, n, width - n]), pivots


@decomposes("MatrixInverse")
def matrix_inverse(input: Tensor, *, adjoint: bool) -> Tensor:
    a, outer = _matrices(input, adjoint)
    inverse, _ = _eliminate(tf.concat([a, identities(*sizes(a))], 2))
    return tf.cast(unbatch(inverse, outer), input.dtype)


@decomposes("MatrixSolve")
def matrix_solve(matrix: Tensor, rhs: Tensor, *, adjoint: bool) -> Tensor:
    a, outer = _matrices(matrix, adjoint)
    solution, _ = _eliminate(tf.concat([a, _matrices(rhs)[0]], 2))
    return tf.cast(unbatch(solution, outer), matrix.dtype)


@decomposes("LogMatrixDeterminant")
def log_matrix_determinant(input: Tensor) -> tuple[Tensor, Tensor]:
    a, outer = _matrices(input)
    _, pivots = _eliminate(a)
    is_singular = tf.reduce_sum(ones_where(tf.equal(pivots, 0)), 1) > 0
    sign = 1 - 2 * (tf.reduce_sum(ones_where(pivots < 0), 1) % 2)
    total = tf.reduce_sum(tf.math.log(tf.abs(pivots)), 1)
    sign = unless(sign, (is_nan(total), total))
    results = unless(sign, (is_singular, 0.0)), unless(total, (is_singular, -math.inf))
    sign, total = (tf.cast(tf.reshape(y, outer), input.dtype) for y in results)
    return sign, total


@decomposes("MatrixDeterminant")
def matrix_determinant(input: Tensor) -> Tensor:
    sign, total = log_matrix_determinant(floats(input))
    return tf.cast(unless(sign * tf.exp(total), (is_nan(total), total)), input.dtype)


@decomposes("Cholesky")
def cholesky(input: Tensor) -> Tensor:
    """As in TensorFlow, a matrix that is not positive definite gives NaNs."""
    a, outer = _matrices(input)
    rows = tf.range(n := sizes(a)[1])

    def step(k: Tensor, a: Tensor) -> list[Tensor]:
        """Finishes column k, and takes its share out of the columns to its right."""
        part = tf.gather(a, k, axis=2)
        pivot = tf.gather(part, [k], axis=1)
        part /= tf.where(pivot > 0, tf.sqrt(pivot), math.nan)
        share = column(part) * tf.expand_dims(part, 1)
        return [tf.where(rows > k, a - share, tf.where(rows < k, a, column(part)))]

    (a,) = repeat(n, step, a)
    is_lower = column(rows) >= rows
    failed = tf.reduce_sum(ones_where(is_nan(a) & is_lower), [1, 2], keepdims=True) > 0
    lower = unless(a, (failed, math.nan), (~is_lower, 0.0))
    return tf.cast(unbatch(lower, outer), input.dtype)


@decomposes("MatrixTriangularSolve")
def matrix_triangular_solve(matrix: Tensor, rhs: Tensor, *, lower: bool, adjoint: bool) -> Tensor:
    a, b, outer = aligned_batches(floats(matrix), floats(rhs))
    a = tf.transpose(a, [0, 2, 1]) if adjoint else a
    rows = column(tf.range(n := sizes(a)[1]))
    forward = lower != adjoint

    def step(i: Tensor, b: Tensor) -> list[Tensor]:
        k = i if forward else n - 1 - i
        part = tf.gather(a, [k], axis=2)
        solved = tf.gather(b, [k], axis=1) / tf.gather(part, [k], axis=1)
        b = tf.where(rows > k if forward else rows < k, b - part * solved, b)
        return [tf.where(tf.equal(rows, k), solved, b)]

    return tf.cast(unbatch(repeat(n, step, b)[0], outer), matrix.dtype)


@decomposes("Cross")
def cross(a: Tensor, b: Tensor) -> Tensor:
    def turned(x: Tensor, order: list[int]) -> Tensor:
        return tf.gather(tf.reshape(widened(x), [-1, 3]), order, axis=1)

    ahead, behind = [1, 2, 0], [2, 0, 1]
    y = turned(a, ahead) * turned(b, behind) - turned(a, behind) * turned(b, ahead)
    return tf.cast(tf.reshape(y, tf.shape(a)), a.dtype)
