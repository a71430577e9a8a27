"""Non-max suppression: take the best box that is left, and drop those that overlap it.

The builtins for this pad their result, and their soft suppression differs from TensorFlow's.
"""

from __future__ import annotations

import math

import tensorflow as tf

from tfkit._ops.decompositions import decomposes
from tfkit._ops.decompositions._dtypes import floats
from tfkit._ops.decompositions._floats import clip
from tfkit._ops.decompositions._shapes import (
    Tensor,
    as_size,
    column,
    flat,
    loop,
    sizes,
    smaller,
    split_last,
)

_GONE = -math.inf  # the score of a box that was taken or dropped


def _upright(boxes: Tensor) -> list[Tensor]:
    """Top, left, bottom and right, whichever corners were given."""
    y1, x1, y2, x2 = split_last(boxes, 4)
    return [tf.minimum(y1, y2), tf.minimum(x1, x2), tf.maximum(y1, y2), tf.maximum(x1, x2)]


def _overlap(a: list[Tensor], b: list[Tensor]) -> Tensor:
    """Intersection over union. It is NaN for two boxes without area, which is above nothing."""
    height = tf.maximum(tf.minimum(a[2], b[2]) - tf.maximum(a[0], b[0]), 0.0)
    width = tf.maximum(tf.minimum(a[3], b[3]) - tf.maximum(a[1], b[1]), 0.0)
    area_a, area_b = ((bottom - top) * (right - left) for top, left, bottom, right in (a, b))
    return height * width / (area_a + area_b - height * width)


def _candidates(scores: Tensor, threshold: Tensor) -> Tensor:
    """The scores above the threshold, and then a spare one, so that no row is empty."""
    ends = [[0, 0]] * (len(scores.shape) - 1) + [[0, 1]]
    return tf.pad(tf.where(scores > threshold, scores, _GONE), ends, constant_values=_GONE)


@decomposes("NonMaxSuppressionV5")
def soft_non_max_suppression(
    boxes: Tensor,
    scores: Tensor,
    max_output_size: Tensor,
    iou_threshold: Tensor,
    score_threshold: Tensor,
    soft_nms_sigma: Tensor,
    *,
    pad_to_max_output_size: bool,
) -> tuple[Tensor, Tensor, Tensor]:
    iou_threshold, score_threshold, sigma = map(
        floats, (iou_threshold, score_threshold, soft_nms_sigma)
    )
    n, most = sizes(scores, 1)[0], as_size(max_output_size)
    edges = _upright(tf.pad(floats(boxes), [[0, 1], [0, 0]]))
    first_scores = _candidates(tf.reshape(floats(scores), [n]), score_threshold)
    is_soft = tf.get_static_value(sigma) != 0
    places = tf.range(most if pad_to_max_output_size else smaller(most, n))

    def take(
        count: Tensor, left: Tensor, taken: Tensor, taken_scores: Tensor
    ) -> tuple[Tensor, ...]:
        # Softening raises a negative score, but TensorFlow still ranks it by the first one.
        best = tf.argmax(tf.minimum(left, first_scores) if is_soft else left, 0, tf.int32)
        here = tf.equal(places, count)
        taken, taken_scores = tf.where(here, best, taken), tf.where(here, left[best], taken_scores)
        overlap = _overlap(edges, [tf.gather(edge, best) for edge in edges])
        is_dropped = overlap > iou_threshold
        if is_soft:
            softened = left * tf.exp(-0.5 / sigma * overlap * overlap)
            left = tf.where((sigma > 0) & (overlap > 0) & (left > _GONE), softened, left)
            is_dropped = (is_dropped & (sigma <= 0)) | (left <= score_threshold)
        left = tf.where(is_dropped | tf.equal(tf.range(n + 1), best), _GONE, left)
        return count + 1, left, taken, taken_scores

    def is_busy(count: Tensor, left: Tensor, *_: Tensor) -> Tensor:
        return (count < most) & tf.reduce_any(left > _GONE)

    state = 0, first_scores, tf.zeros_like(places), tf.zeros_like(places, tf.float32)
    count, _, taken, taken_scores = loop(is_busy, take, *state)
    if not pad_to_max_output_size:
        taken, taken_scores = (tf.gather(x, tf.range(count)) for x in (taken, taken_scores))
    return taken, tf.cast(taken_scores, scores.dtype), count


@decomposes("NonMaxSuppressionV4")
def padded_non_max_suppression(
    boxes: Tensor,
    scores: Tensor,
    max_output_size: Tensor,
    iou_threshold: Tensor,
    score_threshold: Tensor,
    *,
    pad_to_max_output_size: bool,
) -> tuple[Tensor, Tensor]:
    inputs = boxes, scores, max_output_size, iou_threshold, score_threshold, tf.constant(0.0)
    taken, _, count = soft_non_max_suppression(
        *inputs, pad_to_max_output_size=pad_to_max_output_size
    )
    return taken, count


@decomposes("NonMaxSuppressionV3")
def non_max_suppression(
    boxes: Tensor,
    scores: Tensor,
    max_output_size: Tensor,
    iou_threshold: Tensor,
    score_threshold: Tensor,
) -> Tensor:
    inputs = boxes, scores, max_output_size, iou_threshold, score_threshold
    return padded_non_max_suppression(*inputs, pad_to_max_output_size=False)[0]


@decomposes("NonMaxSuppressionV2")
def non_max_suppression_of_all(
    boxes: Tensor, scores: Tensor, max_output_size: Tensor, iou_threshold: Tensor
) -> Tensor:
    lowest = tf.constant(tf.float32.min)
    return non_max_suppression(boxes, scores, max_output_size, iou_threshold, lowest)


@decomposes("CombinedNonMaxSuppression")
def combined_non_max_suppression(
    boxes: Tensor,
    scores: Tensor,
    max_output_size_per_class: Tensor,
    max_total_size: Tensor,
    iou_threshold: Tensor,
    score_threshold: Tensor,
    *,
    pad_per_class: bool,
    clip_boxes: bool,
) -> tuple[Tensor, ...]:
    """Each step takes every image's best box of any class, and updates that class alone.

    Equal scores come in order of class and then of box. TensorFlow's order for them is arbitrary.
    """
    batch, n, classes = sizes(scores, 3)
    kinds = sizes(boxes, 4)[2]  # of boxes: one for all classes, or one for each
    per_class, most = as_size(max_output_size_per_class), as_size(max_total_size)
    if pad_per_class:
        most = smaller(most, smaller(per_class, most) * classes)
    places, images, rows = tf.range(most), tf.range(batch), tf.range(batch * classes)
    # A row for each image and class.
    boxes = tf.pad(tf.transpose(boxes, [0, 2, 1, 3]), [[0, 0], [0, 0], [0, 1], [0, 0]])
    boxes = tf.reshape(boxes, [batch * kinds, n + 1, 4])
    edges = _upright(boxes)
    left = tf.reshape(tf.transpose(scores, [0, 2, 1]), [batch * classes, n])
    left = _candidates(left, score_threshold)

    def box_rows(images: Tensor, labels: Tensor) -> Tensor:
        return images * kinds + tf.minimum(labels, kinds - 1)

    def take(
        k: Tensor, tops: Tensor, left: Tensor, counts: Tensor, *taken: Tensor
    ) -> tuple[Tensor, ...]:
        label = tf.argmax(tf.reshape(tops, [batch, classes]), 1, tf.int32)
        row = images * classes + label
        score, own = tf.gather(tops, row), tf.gather(left, row)
        best = column(tf.argmax(own, 1, tf.int32))
        others = [tf.gather(edge, box_rows(images, label)) for edge in edges]
        overlap = _overlap(others, [tf.gather(edge, best, batch_dims=1) for edge in others])
        is_changed = tf.equal(rows, tf.gather(row, rows // classes))
        counts += tf.cast(is_changed & (tops > _GONE), tf.int32)
        is_full = column(tf.gather(counts, row) >= per_class)
        own = tf.where(
            (overlap > iou_threshold) | tf.equal(tf.range(n + 1), best) | is_full, _GONE, own
        )
        sources = tf.where(is_changed, batch * classes + rows // classes, rows)
        tops = tf.gather(tf.concat([tops, tf.reduce_max(own, 1)], 0), sources)
        left = tf.gather(tf.concat([left, own], 0), sources)
        found = zip((column(score), column(label), best), taken, strict=True)
        return k + 1, tops, left, counts, *(tf.where(tf.equal(places, k), *pair) for pair in found)

    def is_busy(
        k: Tensor, tops: Tensor, _: Tensor, __: Tensor, best: Tensor, *___: Tensor
    ) -> Tensor:
        # With a score below -1 among the results, all boxes must be counted: see below.
        must_count = tf.reduce_any((best < -1) & (best > _GONE))
        return ((k < most) | must_count) & tf.reduce_any(tops > _GONE)

    nothing = tf.zeros([batch, most], tf.int32)
    taken = tf.fill([batch, most], _GONE), nothing, nothing
    state = 0, tf.reduce_max(left, 1), left, tf.zeros_like(rows), *taken
    _, _, _, counts, best_scores, labels, indices = loop(is_busy, take, *state)

    # TensorFlow sorts each class's unused places in with the boxes, at a score and class of -1.
    total = tf.reduce_sum(tf.reshape(counts, [batch, classes]), 1, keepdims=True)
    unused = smaller(per_class, n) * classes - total
    ahead = tf.reduce_sum(tf.cast(best_scores >= -1, tf.int32), 1, keepdims=True)
    is_unused, is_valid = (places >= ahead) & (places < ahead + unused), places < total
    sources = tf.where(places < ahead + unused, places, places - unused)
    best_scores, labels, indices = (
        tf.gather(x, sources, batch_dims=1) for x in (best_scores, labels, indices)
    )
    found = tf.gather(
        tf.reshape(boxes, [-1, 4]), box_rows(column(images), labels) * (n + 1) + indices
    )
    return (
        tf.where(
            column(is_valid & ~is_unused), clip(found, 0.0, 1.0) if clip_boxes else found, 0.0
        ),
        tf.where(is_valid, tf.where(is_unused, -1.0, best_scores), 0.0),
        tf.where(is_valid, tf.where(is_unused, -1.0, tf.cast(labels, tf.float32)), 0.0),
        tf.minimum(flat(total), most),
    )
