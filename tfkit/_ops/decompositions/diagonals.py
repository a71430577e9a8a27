"""Reading and writing any band of diagonals. The builtins know only the main one."""

from __future__ import annotations

import numpy as np
import tensorflow as tf

from tfkit._ops.decompositions import decomposes
from tfkit._ops.decompositions._dtypes import rearranged
from tfkit._ops.decompositions._shapes import (
    Size,
    Tensor,
    as_batch,
    column,
    constant,
    larger,
    sizes,
    smaller,
    unbatch,
)


class _Band:
    """Diagonals `high` down to `low`, each stored as a row that is as long as the longest."""

    def __init__(self, k: Tensor, align: bytes) -> None:
        limits = np.ravel(constant(k, "k")).tolist()
        self.low, self.high = limits[0], limits[-1]
        self.axes = 1 if self.low == self.high else 2  # a single diagonal is stored as a vector
        self._upper_align, self._lower_align = align.split(b"_")

    def longest(self, height: Size, width: Size) -> Size:
        return smaller(height + min(self.high, 0), width - max(self.low, 0))

    def start(self, diagonal: Tensor, height: Size, width: Size) -> Tensor:
        """Where in its row a diagonal begins."""
        length = tf.minimum(height + tf.minimum(diagonal, 0), width - tf.maximum(diagonal, 0))
        upper, lower = int(self._upper_align == b"RIGHT"), int(self._lower_align == b"RIGHT")
        return tf.where(diagonal >= 0, upper, lower) * (self.longest(height, width) - length)

    def write(self, diagonals: Tensor, background: Tensor, height: Size, width: Size) -> Tensor:
        rows, columns = column(tf.range(height)), tf.range(width)
        diagonal = columns - rows
        along = tf.minimum(rows, columns) + self.start(diagonal, height, width)
        places = (self.high - diagonal) * self.longest(height, width) + along
        is_inside = (diagonal >= self.low) & (diagonal <= self.high)
        return _pick(as_batch(diagonals, self.axes)[0], places, is_inside, background)


def _pick(batch: Tensor, places: Tensor, is_inside: Tensor, background: Tensor) -> Tensor:
    """From each item of the batch, the elements at these flat places."""
    count, *inner = sizes(batch)
    length = inner[0] * inner[1] if inner[1:] else inner[0]

    def pick(x: Tensor, background: Tensor) -> Tensor:
        rows = tf.pad(tf.reshape(x, [count, length]), [[0, 0], [0, 1]])  # never empty
        picked = tf.gather(rows, tf.where(is_inside, places, 0), axis=1)
        return tf.where(is_inside, picked, background)

    return rearranged(pick, batch, background)


@decomposes("MatrixDiagPartV3")
def matrix_diag_part(input: Tensor, k: Tensor, padding_value: Tensor, *, align: bytes) -> Tensor:
    band, (matrices, outer) = _Band(k, align), as_batch(input, 2)
    _, height, width = sizes(matrices)
    diagonal = band.high if band.axes == 1 else column(tf.range(band.high, band.low - 1, -1))
    along = tf.range(band.longest(height, width)) - band.start(diagonal, height, width)
    rows, columns = along - tf.minimum(diagonal, 0), along + tf.maximum(diagonal, 0)
    is_inside = (along >= 0) & (rows < height) & (columns < width)
    return unbatch(_pick(matrices, rows * width + columns, is_inside, padding_value), outer)


@decomposes("MatrixSetDiagV3")
def matrix_set_diag(input: Tensor, diagonal: Tensor, k: Tensor, *, align: bytes) -> Tensor:
    matrices, outer = as_batch(input, 2)
    return unbatch(_Band(k, align).write(diagonal, matrices, *sizes(matrices)[1:]), outer)


@decomposes("MatrixDiagV3")
def matrix_diag(
    diagonal: Tensor,
    k: Tensor,
    num_rows: Tensor,
    num_cols: Tensor,
    padding_value: Tensor,
    *,
    align: bytes,
) -> Tensor:
    band, shape = _Band(k, align), sizes(diagonal)
    least_height, least_width = shape[-1] - min(band.high, 0), shape[-1] + max(band.low, 0)
    height, width = constant(num_rows, "num_rows"), constant(num_cols, "num_cols")
    if height < 0 and width < 0:
        height = width = larger(least_height, least_width)
    else:
        height, width = larger(height, least_height), larger(width, least_width)
    return unbatch(band.write(diagonal, padding_value, height, width), shape[: -band.axes])
