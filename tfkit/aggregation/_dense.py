"""Sums and means of tensors that have one shape for all clients."""

from __future__ import annotations

import math
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from tfkit._arrays.dtypes import FLOAT64, INT32, STRING
from tfkit._arrays.tensor_spec import format_shape
from tfkit._core.views.view import TensorView, view_array, view_copy
from tfkit._errors import ArgumentError
from tfkit.aggregation._aggregator import Aggregator, State, client_tensor
from tfkit.aggregation._convert import aggregation_dtype, aggregation_spec, known_sizes
from tfkit.aggregation._wire import Pieces, scalar_field


class _Dense(Aggregator):
    _SUMS_FIELD = 2

    def __init__(self, spec: Any, **settings: Any) -> None:
        self._spec = aggregation_spec(spec)
        self._shape = known_sizes(self._spec.shape)
        if self._spec.dtype is STRING:
            raise ArgumentError(f"a {type(self).__name__} takes numbers, not strings")
        try:
            zeros = np.broadcast_to(np.zeros((), self._spec.dtype.numpy), self._shape)
            self._sums = view_copy(zeros).__array__()  # aligned, so TensorFlow can share the report
        except (ValueError, MemoryError):
            raise ArgumentError(f"{self._spec} does not fit in memory") from None
        super().__init__(spec=self._spec, **settings)

    def _values(self, value: Any) -> NDArray[Any]:
        tensor = client_tensor(value, self._spec.dtype, "the value")
        if tensor.shape != self._shape:
            raise ArgumentError(
                f"the value must have the shape {format_shape(self._shape)}, "
                f"not {format_shape(tensor.shape)}"
            )
        return tensor.__array__()

    # A floating-point warning that is raised as an error would interrupt a change of state.
    @np.errstate(all="ignore")
    def _add(self, values: NDArray[Any]) -> None:
        np.add(self._sums, values, out=self._sums)

    def _accumulate(self, value: Any) -> None:
        values = self._values(value)
        with self._lock:
            self._check_open()
            self._count += 1  # first, because a Ctrl-C during the addition is raised after it
            self._add(values)

    def _terms(self) -> list[tuple[str, str]]:
        return [("values", str(self._spec))]

    def _absorb(self, other: Self) -> None:
        self._add(other._sums)

    def _save(self) -> Pieces:
        return scalar_field(self._SUMS_FIELD, self._sums.reshape(-1).view(np.uint8).data)

    def _load(self, state: State) -> None:
        for raw in state[self._SUMS_FIELD]:
            self._sums[...] = np.frombuffer(raw, self._sums.dtype).reshape(self._shape)


class Sum(_Dense):
    """Adds the clients' tensors, in their own dtype and in order of arrival. Integers wrap.

    Parameters
    ----------
    spec
        A numeric dtype and a fully defined shape: "float32[3]", a `tf.TensorSpec`, or an example.
    """

    def __init__(self, spec: Any) -> None:
        super().__init__(spec)

    def accumulate(self, value: Any) -> None:
        """Add one client's tensor. A refused client changes nothing."""
        self._accumulate(value)

    def report(self) -> TensorView:
        """The sum, which is zeros if there were no clients. This uses the aggregator up."""
        with self._lock:
            self._finish()
            return view_array(self._sums)._frozen("")


class _Average(_Dense):
    _SUMS_FIELD = 3

    def __init__(self, spec: Any, **settings: Any) -> None:
        super().__init__(spec, **settings)
        if self._spec.dtype._kind != "f":
            raise ArgumentError(f"a mean takes float32 or float64, not {self._spec.dtype}")
        self._weight_dtype = settings.get("weight_dtype", INT32)
        self._total_weight = np.zeros((), self._weight_dtype.numpy)  # stays zero if unweighted
        # C++'s arithmetic, which upstream's results come from: NumPy would widen float * int.
        wide = self._weight_dtype is FLOAT64
        self._working_dtype = FLOAT64.numpy if wide else self._spec.dtype.numpy

    def report(self) -> TensorView:
        """The mean, which is NaN if there were no clients. This uses the aggregator up."""
        with self._lock, np.errstate(all="ignore"):
            self._finish()
            divisor = np.array(self._total_weight or self._count).astype(self._working_dtype)
            np.divide(self._sums, divisor, out=self._sums)
            return view_array(self._sums)._frozen("")

    def _save(self) -> Pieces:
        return [*scalar_field(2, self._total_weight.tobytes()), *super()._save()]

    def _load(self, state: State) -> None:
        self._total_weight[...] = np.frombuffer(state[2][0], self._total_weight.dtype)[0]
        super()._load(state)


class Mean(_Average):
    """Averages the clients' tensors.

    Parameters
    ----------
    spec
        As for `Sum`, with the dtype float32 or float64.
    """

    def __init__(self, spec: Any) -> None:
        super().__init__(spec)

    def accumulate(self, value: Any) -> None:
        """Add one client's tensor. A refused client changes nothing."""
        self._accumulate(value)


class WeightedMean(_Average):
    """Averages the clients' tensors, each by its weight.

    Parameters
    ----------
    spec
        As for `Sum`, with the dtype float32 or float64.
    weight_dtype
        The numeric dtype of the weights and of their sum.
    """

    def __init__(self, spec: Any, *, weight_dtype: Any = "float32") -> None:
        dtype = aggregation_dtype(weight_dtype)
        if dtype is STRING:
            raise ArgumentError("weights are numbers, not strings")
        super().__init__(spec, weight_dtype=dtype)

    def accumulate(self, value: Any, weight: Any) -> None:
        """Add one client's tensor, with a finite weight above zero. A refusal changes nothing."""
        values = self._values(value)
        tensor = client_tensor(weight, self._weight_dtype, "the weight")
        if tensor.size != 1:
            raise ArgumentError(f"the weight must be one number, not {format_shape(tensor.shape)}")
        if not 0 < tensor.item() < math.inf:
            raise ArgumentError(f"the weight must be finite and above zero, not {tensor.item()}")
        number = tensor.flat[0]
        with np.errstate(all="ignore"):
            weighted = values * number.astype(self._working_dtype)
        with self._lock:
            self._check_open()
            self._add_weighted(weighted, number)
            self._count += 1

    def _add_weighted(self, weighted: NDArray[Any], weight: Any) -> None:
        with np.errstate(all="ignore"):
            total = np.add(self._total_weight, weight)
        if not self._total_weight <= total < math.inf:
            raise ArgumentError(
                f"the sum of the weights would overflow {self._weight_dtype}; scale them down, or "
                "choose a wider weight_dtype"
            )
        self._total_weight[...] = total
        self._add(weighted)

    def _terms(self) -> list[tuple[str, str]]:
        return [*super()._terms(), ("weights", self._weight_dtype.name)]

    def _absorb(self, other: Self) -> None:
        self._add_weighted(other._sums, other._total_weight)
