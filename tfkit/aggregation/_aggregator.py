"""What all aggregators share: their life cycle, pickling, and checks of a client's values."""

from __future__ import annotations

import threading
from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import Any, Self

import numpy as np

from tfkit._arrays.casting import to_array
from tfkit._arrays.dtypes import DType
from tfkit._core.aggregation.aggregate import Reader
from tfkit._core.views.view import TensorView
from tfkit._display import Card, Drawn, Entry, Fields, Text
from tfkit._errors import ArgumentError, Error, FormatError
from tfkit._runtimes.tensorflow.tensors import is_plain
from tfkit.aggregation._convert import aggregation_view
from tfkit.aggregation._wire import Pieces, scalar_field

_PICKLE_VERSION = 1

State = Mapping[int, Sequence[memoryview]]  # the payloads of a saved state's fields, by number


class Aggregator(Drawn):
    """A subclass changes its state only under `_lock`, and only after every check has passed."""

    def __init__(self, **settings: Any) -> None:
        self._settings = settings  # the constructor's arguments, in a canonical form
        self._count = 0
        self._spent_by = ""
        self._lock = threading.Lock()

    @property
    def num_inputs(self) -> int:
        """How many clients have been accumulated, here or in a merged aggregator."""
        return self._count

    def merge(self, other: Self) -> None:
        """Absorb an aggregator with the same settings, and use it up. A refusal changes neither."""
        if other is self:
            raise ArgumentError("an aggregator can't be merged into itself")
        if type(other) is not type(self):
            raise ArgumentError(
                f"a {type(self).__name__} can only merge another, not {type(other).__name__}"
            )
        for (label, ours), (_, theirs) in zip(self._terms(), other._terms(), strict=True):
            if ours != theirs:
                both = f"{ours or 'none'}; {theirs or 'none'}"
                raise ArgumentError(f"cannot merge: their {label} differ ({both})")
        first, second = sorted([self, other], key=id)  # one order, so that two merges can't hang
        with first._lock, second._lock:
            self._check_open()
            other._check_open()
            self._absorb(other)
            self._count += other._count
            other._spent_by = "a merge into another"

    def _check_open(self) -> None:
        if self._spent_by:
            raise Error(
                f"this {type(self).__name__} was used up by {self._spent_by}; make a new one, or "
                "use a copy.copy() of it next time"
            )

    def _finish(self) -> None:
        self._check_open()
        self._spent_by = "its report"

    def _terms(self) -> list[tuple[str, str]]:
        """The settings that a merged aggregator must share, as they are shown."""
        raise NotImplementedError

    def _absorb(self, other: Self) -> None:
        raise NotImplementedError

    def _save(self) -> Pieces:
        raise NotImplementedError

    def _load(self, state: State) -> None:
        raise NotImplementedError

    def _progress(self) -> list[tuple[str, Entry]]:
        return []

    def _describe(self) -> Card:
        status = f"{self._count:,} {'client' if self._count == 1 else 'clients'}"
        if self._spent_by:
            status += f", used up by {self._spent_by}"
        pairs = [*((label, text) for label, text in self._terms() if text), *self._progress()]
        return Card(type(self).__name__, [Fields(pairs)], Text(status, "muted"))

    def __getstate__(self) -> tuple[int, dict[str, Any], bytes]:
        """The bytes are the saved state of upstream's aggregator."""
        with self._lock:
            self._check_open()
            state = b"".join([*scalar_field(1, self._count), *self._save()])
        return _PICKLE_VERSION, self._settings, state

    def __setstate__(self, pickled: tuple[int, dict[str, Any], bytes]) -> None:
        version, settings, message = pickled
        if version != _PICKLE_VERSION:
            raise FormatError("the aggregator was pickled by another tfkit; use one on all workers")
        type(self).__init__(self, **settings)
        state = defaultdict(list)
        for number, _, payload in Reader(message):
            state[number].append(payload)
        self._count = sum(Reader(payload).varint() for payload in state[1])
        self._load(state)


def client_tensor(value: Any, dtype: DType, what: str) -> TensorView:
    """A client's tensor, which must have `dtype`. Python values take it if it can hold them."""
    if not isinstance(value, np.ndarray) and is_plain(value):
        value = to_array(value, dtype, what)
    try:
        tensor = aggregation_view(value)
    except ArgumentError as error:
        raise ArgumentError(f"{what} must be {dtype}: {error}") from None
    if tensor.dtype is not dtype:
        raise ArgumentError(f"{what} must be {dtype}, not {tensor.dtype}; cast it first")
    return tensor
