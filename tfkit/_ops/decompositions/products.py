"""Matrix products in any dtype and rank, and Einstein sums."""

from __future__ import annotations

import math
import string
from collections.abc import Sequence

import tensorflow as tf

from tfkit._ops.decompositions import Declined, decomposes
from tfkit._ops.decompositions._dtypes import from_parts, parts, rearranged, widened
from tfkit._ops.decompositions._shapes import (
    Tensor,
    as_batch,
    rank,
    repeat,
    sizes,
    transposed,
    unbatch,
)
from tfkit._ops.decompositions.arithmetic import reduce_sum


def aligned_batches(a: Tensor, b: Tensor) -> tuple[Tensor, Tensor, list[Tensor]]:
    """Two stacks of matrices, broadcast to one batch axis, and the sizes that it stands for."""
    outer = tf.unstack(tf.broadcast_dynamic_shape(tf.shape(a)[:-2], tf.shape(b)[:-2]))

    def spread(x: Tensor) -> Tensor:
        batch, own = as_batch(x, 2)
        places = tf.reshape(tf.range(sizes(batch)[0]), own) + tf.zeros(outer, tf.int32)
        return tf.gather(batch, tf.reshape(places, [-1]))

    return spread(a), spread(b), outer


def _real_product(a: Tensor, b: Tensor, transpose_a: bool, transpose_b: bool) -> Tensor:
    if max(rank(a), rank(b)) > 4:
        a, b, outer = aligned_batches(a, b)
        return unbatch(_real_product(a, b, transpose_a, transpose_b), outer)
    if a.dtype.is_floating:
        return tf.matmul(a, b, transpose_a, transpose_b)
    # No builtin multiplies integer matrices, so this adds up columns times rows.
    a = tf.linalg.matrix_transpose(a) if transpose_a else a
    b = tf.linalg.matrix_transpose(b) if transpose_b else b

    def add_term(k: Tensor, total: Tensor) -> list[Tensor]:
        return [total + tf.gather(a, [k], axis=-1) * tf.gather(b, [k], axis=-2)]

    zeros = tf.zeros([*sizes(a)[:-1], 1], a.dtype) + tf.zeros(
        [*sizes(b)[:-2], 1, sizes(b)[-1]], a.dtype
    )
    return repeat(sizes(a)[-1], add_term, zeros)[0]


def _product(x: Tensor, y: Tensor, flip_x: bool, flip_y: bool, *, conjugate: bool) -> Tensor:
    def times(a: Tensor, b: Tensor) -> Tensor:
        return _real_product(a, b, flip_x, flip_y)

    if not x.dtype.is_complex:
        return tf.cast(times(widened(x), widened(y)), x.dtype)
    (a, b), (c, d) = parts(x), parts(y)
    b, d = -b if conjugate and flip_x else b, -d if conjugate and flip_y else d
    return from_parts(times(a, c) - times(b, d), times(a, d) + times(b, c))


@decomposes("MatMul")
def mat_mul(a: Tensor, b: Tensor, *, transpose_a: bool, transpose_b: bool) -> Tensor:
    return _product(a, b, transpose_a, transpose_b, conjugate=False)


@decomposes("BatchMatMulV2")
def batch_mat_mul(x: Tensor, y: Tensor, *, adj_x: bool, adj_y: bool) -> Tensor:
    return _product(x, y, adj_x, adj_y, conjugate=True)


def _diagonal(x: Tensor, labels: str, label: str) -> tuple[Tensor, str]:
    """Where a label is repeated, its axes become one, at the end."""
    same = [axis for axis, name in enumerate(labels) if name == label]
    others = [axis for axis, name in enumerate(labels) if name != label]
    shape = sizes(x)
    n, outer = shape[same[0]], [shape[axis] for axis in others]

    def pick(x: Tensor) -> Tensor:
        rows = tf.reshape(
            transposed(x, others + same), [math.prod(outer), math.prod([n] * len(same))]
        )
        step = sum(math.prod([n] * k) for k in range(len(same)))
        return tf.reshape(tf.gather(rows, tf.range(n) * step, axis=1), [*outer, n])

    return rearranged(pick, x), labels.replace(label, "") + label


def _arranged(x: Tensor, labels: str, groups: Sequence[str]) -> Tensor:
    """Orders the axes as the groups list them, and merges the last two groups into an axis each."""
    size = dict(zip(labels, sizes(x), strict=True))
    shape = [size[name] for group in groups[:-2] for name in group]
    shape += [math.prod(size[name] for name in group) for group in groups[-2:]]
    order = [labels.index(name) for name in "".join(groups)]
    return rearranged(lambda x: tf.reshape(transposed(x, order), shape), x)


@decomposes("Einsum")
def einsum(inputs: Sequence[Tensor], *, equation: bytes) -> Tensor:
    """Takes diagonals, sums what only one side has, and leaves the rest to a matrix product."""
    sides, result = equation.decode().split("->")
    spare = "".join(name for name in string.ascii_letters if name not in equation.decode())
    terms = list(zip(inputs, sides.split(","), strict=True))
    hidden = [rank(x) - len(labels) + 3 if "..." in labels else 0 for x, labels in terms]
    ellipsis = spare[: max(hidden)]
    result = result.replace("...", ellipsis)
    if len(set(result)) < len(result):
        raise Declined("its result repeats a label")
    for k, (x, labels) in enumerate(terms):
        terms[k] = x, labels.replace("...", ellipsis[len(ellipsis) - hidden[k] :])
    for k, (x, labels) in enumerate(terms):
        for name in sorted(set(labels)):
            if labels.count(name) > 1:
                x, labels = _diagonal(x, labels, name)
        needed = result + "".join(other for j, (_, other) in enumerate(terms) if j != k)
        if alone := [axis for axis, name in enumerate(labels) if name not in needed]:
            x = reduce_sum(x, alone, keep_dims=False)
        terms[k] = x, "".join(name for name in labels if name in needed)

    y, labels = terms[0]
    if len(terms) == 2:
        (a, left), (b, right) = terms
        batch = "".join(name for name in left if name in right and name in result)
        inner = "".join(name for name in left if name in right and name not in result)
        rows = "".join(name for name in left if name not in right)
        columns = "".join(name for name in right if name not in left)
        size = dict(zip(left + right, sizes(a) + sizes(b), strict=True))
        a, b = (
            _arranged(a, left, [batch, rows, inner]),
            _arranged(b, right, [batch, inner, columns]),
        )
        y, labels = _product(a, b, False, False, conjugate=False), batch + rows + columns
        y = tf.reshape(y, [*sizes(y)[:-2], *(size[name] for name in rows + columns)])
    return rearranged(lambda y: tf.transpose(y, [labels.index(name) for name in result]), y)
