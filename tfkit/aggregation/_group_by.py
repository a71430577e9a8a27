"""Sums by key, over rows that the clients send as columns."""

from __future__ import annotations

from collections.abc import Collection, Mapping
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from tfkit._arrays.dtypes import FLOAT32, FLOAT64, INT32, INT64, STRING, DType
from tfkit._arrays.tensor_spec import format_shape
from tfkit._core.aggregation.aggregate import Reader, add_by_group, read_varints, varint
from tfkit._core.views.view import TensorView, view_array
from tfkit._display import Entry
from tfkit._errors import ArgumentError
from tfkit.aggregation._aggregator import Aggregator, State, client_tensor
from tfkit.aggregation._convert import aggregation_dtype
from tfkit.aggregation._group_index import GroupIndex
from tfkit.aggregation._wire import Pieces, field, parse_tensor, scalar_field, tensor_pieces

_WIDER = {INT32: INT64, FLOAT32: FLOAT64}
_KEYS_FIELD, _SUMS_FIELD, _ROWS_FIELD = 2, 3, 4


class GroupBy(Aggregator):
    """Sums value columns for each distinct tuple of keys. Keys are compared by their bytes.

    Parameters
    ----------
    keys
        ``{column: dtype}``. With no keys, all rows form one group.
    sums
        ``{column: dtype}``, or ``{column: (dtype, dtype of the sum)}`` to widen int32 to int64 or
        float32 to float64. With no sums, the report is the distinct keys.
    hidden
        Keys that group the rows but are left out of the report.
    min_rows
        Groups of fewer rows are left out of the report. It counts rows, not clients, as upstream's
        ``min_contributors_to_group`` does, so it is no privacy guarantee.
    """

    def __init__(
        self,
        *,
        keys: Mapping[str, Any] | None = None,
        sums: Mapping[str, Any] | None = None,
        hidden: Collection[str] = (),
        min_rows: int = 1,
    ) -> None:
        self._keys = {name: aggregation_dtype(d) for name, d in _declared(keys, "keys").items()}
        self._summed = {name: _sum_dtypes(name, d) for name, d in _declared(sums, "sums").items()}
        self._hidden = [hidden] if isinstance(hidden, str) else list(hidden)
        self._dtypes = self._keys | {name: given for name, (given, _) in self._summed.items()}
        if not self._dtypes:
            raise ArgumentError("a GroupBy needs at least one column in keys or sums")
        if both := [name for name in self._keys if name in self._summed]:
            raise ArgumentError(f"{both[0]!r} is both a key and a sum; rename one")
        if strangers := [name for name in self._hidden if name not in self._keys]:
            raise ArgumentError(f"hidden names {strangers[0]!r}, which is not one of the keys")
        if not isinstance(min_rows, int | np.integer) or min_rows < 1:
            raise ArgumentError(f"min_rows must be an integer of at least 1, not {min_rows!r}")
        self._min_rows = int(min_rows)
        self._index = GroupIndex(list(self._keys.values()))
        # The sums, with room to grow; with a threshold, then each group's number of rows.
        self._totals = [np.zeros(0, total.numpy) for _, total in self._summed.values()]
        self._totals += [np.zeros(0, np.int64)] * (min_rows > 1)
        super().__init__(
            keys=self._keys, sums=self._summed, hidden=self._hidden, min_rows=self._min_rows
        )

    def accumulate(self, columns: Any) -> None:
        """Add one client's rows. A refused client changes nothing.

        Parameters
        ----------
        columns
            ``{column: tensor}``, such as a decoded checkpoint or a data frame. The columns have
            one shape, of rank 0 or 1. Others than the declared ones are ignored.
        """
        if not hasattr(columns, "keys"):
            raise ArgumentError(f"give the columns as a dict with the keys {list(self._dtypes)}")
        if missing := [name for name in self._dtypes if name not in columns]:
            raise ArgumentError(f"the client lacks the columns {missing}")
        tensors = [
            client_tensor(columns[name], dtype, f"column {name!r}")
            for name, dtype in self._dtypes.items()
        ]
        if tensors[0].ndim > 1 or any(tensor.shape != tensors[0].shape for tensor in tensors):
            shapes = zip(self._dtypes, (format_shape(t.shape) for t in tensors), strict=True)
            raise ArgumentError(
                "the columns must have one shape, of rank 0 or 1, but "
                + ", ".join(f"{name!r} is {shape}" for name, shape in shapes)
            )
        if self._min_rows > 1:
            tensors.append(view_array(np.ones(tensors[0].size, np.int64)))
        with self._lock:
            self._check_open()
            self._add(tensors)
            self._count += 1

    def report(self) -> dict[str, TensorView]:
        """The keys and then the sums, as `{column: tensor}`. This uses the aggregator up.

        There is one row for each group, in order of first appearance.
        """
        with self._lock:
            self._check_open()
            groups = np.arange(len(self._index), dtype=np.int32)
            if self._min_rows > 1:
                groups = groups[self._totals[-1][groups] >= self._min_rows]
            named = zip(self._dtypes, self._columns(groups), strict=False)
            self._finish()
            return {name: column._frozen("") for name, column in named if name not in self._hidden}

    def _columns(self, groups: NDArray[np.int32] | None = None) -> list[TensorView]:
        """The keys and the totals of `groups`, or of all."""
        if groups is None:
            groups = np.arange(len(self._index), dtype=np.int32)
        return [*self._index.keys(groups), *(view_array(total[groups]) for total in self._totals)]

    def _add(self, columns: list[TensorView]) -> None:
        """Add rows that are laid out as `_columns` gives them."""
        keys, values = columns[: len(self._keys)], columns[len(self._keys) :]
        with self._index.undone_on_failure():
            groups = self._index.number(keys, columns[0].size)
            self._totals = [_with_room(total, len(self._index)) for total in self._totals]
        add_by_group(self._totals, groups, values)

    def _terms(self) -> list[tuple[str, str]]:
        keys = (f"{n!r}: {d}{' (hidden)' * (n in self._hidden)}" for n, d in self._keys.items())
        sums = (f"{n!r}: {d}{f' as {t}' * (t is not d)}" for n, (d, t) in self._summed.items())
        threshold = f"{self._min_rows} rows" if self._min_rows > 1 else ""
        return [("keys", ", ".join(keys)), ("sums", ", ".join(sums)), ("thresholds", threshold)]

    def _progress(self) -> list[tuple[str, Entry]]:
        return [("groups", f"{len(self._index):,}")]

    def _absorb(self, other: Self) -> None:
        self._add(other._columns())

    def _save(self) -> Pieces:
        columns = self._columns()
        pieces = []
        for key in columns[: len(self._keys)]:
            pieces += field(_KEYS_FIELD, tensor_pieces(key))
        for sums in columns[len(self._keys) : len(self._dtypes)]:
            nested = [*scalar_field(1, self._count), *scalar_field(2, bytes(sums))]
            pieces += field(_SUMS_FIELD, nested)
        for rows in columns[len(self._dtypes) :]:
            pieces += scalar_field(_ROWS_FIELD, b"".join(map(varint, rows.tolist())))
        return pieces

    def _load(self, state: State) -> None:
        columns = [parse_tensor(message) for message in state[_KEYS_FIELD]]
        for (_, total), nested in zip(self._summed.values(), state[_SUMS_FIELD], strict=True):
            raw = b"".join(payload for number, _, payload in Reader(nested) if number == 2)
            columns.append(view_array(np.frombuffer(raw, total.numpy).copy()))
        if self._min_rows > 1:
            columns.append(view_array(read_varints(b"".join(state[_ROWS_FIELD]))))
        self._add(columns)


def _declared(columns: Mapping[str, Any] | None, option: str) -> Mapping[str, Any]:
    if columns is None:
        return {}
    if not (isinstance(columns, Mapping) and all(isinstance(name, str) for name in columns)):
        raise ArgumentError(f"{option} must map names to dtypes, like {{'clicks': 'int64'}}")
    return columns


def _sum_dtypes(name: str, declared: Any) -> tuple[DType, DType]:
    is_pair = isinstance(declared, tuple | list) and len(declared) == 2
    given, total = map(aggregation_dtype, declared if is_pair else [declared, declared])
    if given is STRING or total not in (given, _WIDER.get(given)):
        raise ArgumentError(
            f"column {name!r}: {given} can't be summed as {total}; a sum is numeric, and keeps its "
            "dtype or widens int32 to int64 or float32 to float64"
        )
    return given, total


def _with_room(total: NDArray[Any], size: int) -> NDArray[Any]:
    if size <= len(total):
        return total
    grown = np.zeros(max(size, 2 * len(total)), total.dtype)
    grown[: len(total)] = total
    return grown
