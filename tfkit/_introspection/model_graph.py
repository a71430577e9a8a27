"""A signature's nodes, in the same terms for LiteRT and TensorFlow, and ways to run them."""

from __future__ import annotations

import abc
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from tfkit._arrays.casting import Array
from tfkit._formats.signature_info import SignatureInfo

Arrays: TypeAlias = Mapping[str, Array]
# From the signature's inputs, and the values for the cuts, to tensors as they are stored.
Run: TypeAlias = Callable[[Arrays, Arrays], dict[str, Array]]


@dataclass(frozen=True)
class Node:
    """One step of a model.

    Attributes
    ----------
    name, op : str
    layer : str or None
        The Keras layer. Of several that the converter fused, the one with the weights.
    inputs, outputs : tuple of str
        The names of its tensors.
    layers : tuple of str
        All the layers that were fused in it.
    """

    name: str
    op: str
    layer: str | None
    inputs: tuple[str, ...]
    outputs: tuple[str, ...]
    layers: tuple[str, ...] = ()


@dataclass(frozen=True)
class Range:
    """The real values that a quantized tensor can hold: `low` to `high`, in steps of `scale`."""

    low: float
    high: float
    scale: float
    zero_point: int
    dtype: str

    @classmethod
    def of(cls, scale: float, zero_point: int, dtype: Any) -> Range:
        limits = np.iinfo(dtype)
        low, high = (scale * (end - zero_point) for end in (limits.min, limits.max))
        return cls(low, high, scale, zero_point, limits.dtype.name)

    def _real(self, stored: Array) -> Array:
        real = stored.astype(np.float32)
        real -= self.zero_point
        real *= self.scale
        return real

    def _stored(self, real: Array) -> Array:
        with np.errstate(all="ignore"):
            steps = np.asarray(real * np.float32(1 / self.scale))
            np.rint(steps, out=steps)
            steps += self.zero_point
            limits = np.iinfo(self.dtype)
            return np.clip(steps, limits.min, limits.max, out=steps).astype(self.dtype)


class Timing(NamedTuple):
    """Ways to time a model, which are called in turn."""

    call: Callable[[], object]  # runs the model without timing its nodes
    nodes: Callable[[], Mapping[Node, float]]  # a call that gives each node's seconds
    ran_by: Callable[[Node], tuple[str, int | None]]  # and in which of XNNPACK's pieces
    notes: list[str]


class ModelGraph(abc.ABC):
    """Every run starts from the model's first state, and leaves the caller's runtime alone."""

    is_converted: bool
    nodes: list[Node]  # in the order run
    inputs: dict[str, str]  # the tensor for each of the signature's names
    outputs: dict[str, str]

    def __init__(self, backend: Any, info: SignatureInfo) -> None:
        self._backend, self._info = backend, info
        self.title: str = backend.title(info)
        self.ranges: dict[str, Range] = {}
        self.constants: dict[str, Callable[[], Array]] = {}  # with ways to read their real values
        self.notes: list[str] = []
        self.precision = "float32"  # or the coarsest of "float16" and "integer" in it
        self._last: tuple[Any, Run] | None = None

    @abc.abstractmethod
    def _bind(self, wanted: Sequence[str], cuts: Sequence[str]) -> Run: ...

    @abc.abstractmethod
    def timing(self, inputs: Arrays) -> Timing: ...

    def bind(self, wanted: Sequence[str], cuts: Sequence[str] = ()) -> Run:
        """A run that gives `wanted`. Nodes that read one of `cuts` get the caller's value."""
        if self._backend.state:
            return lambda inputs, fed: self._bind(wanted, cuts)(inputs, fed)
        last = self._last
        if last is None or last[0] != (wanted, cuts):
            last = self._last = (wanted, cuts), self._bind(wanted, cuts)
        return last[1]

    @property
    def takes_batches(self) -> bool:
        """Whether a call can be made on fewer rows."""
        shapes = [port.spec.shape for port in self._info.inputs]
        return not self._backend.state and all(s and not isinstance(s[0], int) for s in shapes)

    def real(self, name: str, stored: Array) -> Array:
        return self.ranges[name]._real(stored) if name in self.ranges else stored


def unique(name: str, taken: Any) -> str:
    spare, number = name, 1
    while spare in taken:
        spare, number = f"{name}_{number}", number + 1
    return spare
