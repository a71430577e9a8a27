"""Sizes and loops. A size is a Python int if it is known while tracing, and a tensor if not."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

import tensorflow as tf

from tfkit._ops.decompositions import Declined

Tensor: TypeAlias = Any
Size: TypeAlias = Any

_MOST_UNROLLED = 9


def rank(x: Tensor) -> int:
    if x.shape.rank is None:
        raise Declined("the rank of an input is unknown; set it with tf.ensure_shape")
    return int(x.shape.rank)


def sizes(x: Tensor, count: int | None = None) -> list[Size]:
    """The size of each axis. Give `count` if the op allows only one rank."""
    known = x.shape.with_rank(rank(x) if count is None else count)
    shape = tf.shape(x)
    return [shape[axis] if size is None else size for axis, size in enumerate(known)]


def constant(x: Tensor, name: str) -> Any:
    """The value of an input, as a Python number or list."""
    if (value := tf.get_static_value(x)) is None:
        raise Declined(f"its input {name!r} is not a constant")
    return value.tolist()


def as_size(x: Tensor) -> Size:
    value = tf.get_static_value(x)
    return tf.cast(tf.reshape(x, []), tf.int32) if value is None else int(value.item())


def as_sizes(x: Tensor, count: int) -> list[Size]:
    value = tf.get_static_value(x)
    return [tf.cast(x[i], tf.int32) if value is None else int(value[i]) for i in range(count)]


def larger(a: Size, b: Size) -> Size:
    return max(a, b) if isinstance(a, int) and isinstance(b, int) else tf.maximum(a, b)


def smaller(a: Size, b: Size) -> Size:
    return min(a, b) if isinstance(a, int) and isinstance(b, int) else tf.minimum(a, b)


def flat(x: Tensor) -> Tensor:
    return tf.reshape(x, [-1])


def column(x: Tensor) -> Tensor:
    """`x[..., None]`, which the converter may leave as a Flex node."""
    return tf.expand_dims(x, -1)


def transposed(x: Tensor, order: Sequence[int]) -> Tensor:
    """`tf.transpose`. The converter merges two of those wrongly if a dynamic reshape parts them."""
    x = tf.transpose(x, order)
    return x if x.shape.is_fully_defined() else tf.slice(x, [0] * len(order), tf.shape(x))


def split_last(x: Tensor, count: int) -> list[Tensor]:
    """`tf.unstack(x, axis=-1)`, whose builtin refuses an empty tensor."""
    shape = sizes(x)[:-1]
    rows = tf.transpose(tf.reshape(x, [math.prod(shape), count]))
    return [tf.reshape(tf.gather(rows, k), shape) for k in range(count)]


def as_batch(x: Tensor, inner: int) -> tuple[Tensor, list[Size]]:
    """Merges all but the last `inner` axes into one. Also gives the sizes that were merged."""
    shape = sizes(x)
    outer = shape[: len(shape) - inner]
    return tf.reshape(x, [math.prod(outer), *shape[len(outer) :]]), outer


def unbatch(x: Tensor, outer: Sequence[Size]) -> Tensor:
    """Undoes `as_batch`."""
    return tf.reshape(x, [*outer, *sizes(x)[1:]])


def broadcast(*xs: Tensor) -> list[Tensor]:
    if all(x.shape.is_fully_defined() and x.shape == xs[0].shape for x in xs):
        return list(xs)
    shape = tf.shape(xs[0])
    for x in xs[1:]:
        shape = tf.broadcast_dynamic_shape(shape, tf.shape(x))
    return [tf.broadcast_to(x, shape) for x in xs]


def loop(condition: Callable[..., Tensor], step: Callable[..., Any], *state: Any) -> list[Tensor]:
    """`while condition(*state): state = step(*state)`, for tensors that keep their shapes."""

    def body(*before: Tensor) -> list[Tensor]:
        after = list(step(*before))
        for old, new in zip(before, after, strict=True):
            new.set_shape(old.shape)
        return after

    return list(tf.while_loop(condition, body, [tf.convert_to_tensor(x) for x in state]))


def repeat(count: Size, step: Callable[..., Any], *state: Any) -> list[Tensor]:
    """`for k in range(count): state = step(k, *state)`. A short loop is written out."""
    if isinstance(count, int) and count <= _MOST_UNROLLED:
        for k in range(count):
            state = step(tf.constant(k), *state)
        return list(state)
    return loop(lambda k, *_: k < count, lambda k, *xs: (k + 1, *step(k, *xs)), 0, *state)[1:]


def bit_length(n: Size) -> Size:
    if isinstance(n, int):
        return n.bit_length()
    return tf.reduce_sum(tf.cast(n >= tf.constant([2**k for k in range(31)]), tf.int32))


def power_of_two(k: Size) -> Size:
    return 2**k if isinstance(k, int) else tf.gather([2**i for i in range(31)], k)
