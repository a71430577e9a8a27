"""Numbering the distinct tuples of some key columns, in order of first appearance."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import contextmanager

import numpy as np
from numpy.typing import NDArray

from tfkit._arrays.dtypes import INT32, STRING, DType
from tfkit._core.aggregation.aggregate import StringTable, WordTable
from tfkit._core.views.view import TensorView, view_array


class GroupIndex:
    """Each column numbers its own keys. Each column after the first also numbers the pairs of
    (group so far, own key), so the last table's numbers are the groups.
    """

    def __init__(self, dtypes: Sequence[DType]) -> None:
        self._dtypes = dtypes
        # With no keys, all rows share one constant key.
        self._columns = [StringTable() if d is STRING else WordTable() for d in dtypes or [INT32]]
        self._pairs = [WordTable() for _ in dtypes[1:]]

    def __len__(self) -> int:
        return len((self._pairs or self._columns)[-1])

    def number(self, columns: Sequence[TensorView], rows: int) -> NDArray[np.int32]:
        """The group of each row."""
        columns = columns or [view_array(np.zeros(rows, np.int32))]
        groups = self._columns[0].number(columns[0])
        for table, pairs, column in zip(self._columns[1:], self._pairs, columns[1:], strict=True):
            both = np.column_stack([groups, table.number(column)])
            groups = pairs.number(view_array(both.view(np.uint64)))
        return groups

    def keys(self, groups: NDArray[np.int32]) -> list[TensorView]:
        """The key columns of `groups`."""
        numbers = [groups]
        for pairs in reversed(self._pairs):
            both = pairs.keys()[numbers[0]].view(np.int32)
            numbers[:1] = both[0::2].copy(), both[1::2].copy()
        return [
            table.take(wanted)
            if isinstance(table, StringTable)
            else view_array(table.keys()[wanted].astype(f"u{dtype._itemsize}").view(dtype.numpy))
            for dtype, table, wanted in zip(self._dtypes, self._columns, numbers, strict=False)
        ]

    @contextmanager
    def undone_on_failure(self) -> Iterator[None]:
        """Forget the block's new keys if it runs out of memory or is interrupted."""
        sizes = [(table, len(table)) for table in [*self._columns, *self._pairs]]
        try:
            yield
        except BaseException:
            for table, size in sizes:
                table.truncate(size)
            raise
