"""Measures, sample by sample, how far each layer of a model is from that of a reference."""

from __future__ import annotations

import collections
import contextlib
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from tfkit._arrays.casting import Array
from tfkit._errors import Error
from tfkit._introspection.error_sums import RangeFit, RelativeError
from tfkit._introspection.model_graph import Arrays, ModelGraph
from tfkit._introspection.pairing import Pair, PairedLayer, pair_layers

# A layer whose own error is above this is bad, by the coarsest numbers in either model.
_LIMITS = {"float32": 1e-3, "float16": 1e-2, "integer": 5e-2}
_MOST_VALUES = 1 << 22  # in the tensors of one run, unless one row has more


class Measured(NamedTuple):
    name: str
    ops: tuple[str, ...]
    error: float
    own_error: float
    is_bad: bool
    reason: str
    pair: Pair  # its output with the largest error


class Measurements(NamedTuple):
    layers: list[Measured]
    keep_float: list[str]
    quantize: str | None  # as tfkit.save takes it
    notes: list[str]


@dataclass
class _Errors:
    total: RelativeError = field(default_factory=RelativeError)
    own: RelativeError = field(default_factory=RelativeError)
    # If a layer reads a tensor with an unfit range: what that range does to the reference's layer,
    # and what the layer adds beyond it.
    inherited: RelativeError = field(default_factory=RelativeError)
    added: RelativeError = field(default_factory=RelativeError)


class LayerMeter:
    """Give it each sample with `add`. If `find_unfit_ranges`, give them again with `apportion`."""

    def __init__(self, a: ModelGraph, b: ModelGraph, outputs: list[Pair]) -> None:
        self._a, self._b = a, b
        self._layers, self._unpaired = pair_layers(a, b, outputs)
        self._limit = max(_LIMITS[a.precision], _LIMITS[b.precision])
        self._errors: dict[Pair, _Errors] = collections.defaultdict(_Errors)
        # Which of the two has ranges to explain. The other has the values that they should hold.
        self._narrow = int(_LIMITS[b.precision] >= _LIMITS[a.precision])
        self._fits: dict[Pair, RangeFit] = {}
        self._unfit: set[Pair] = set()
        narrow, wide = (a, b)[self._narrow], (b, a)[self._narrow]
        self._is_int8 = any(name not in narrow.constants for name in narrow.ranges)
        pairs = [pair for layer in self._layers for pair in (*layer.outputs, *layer.inner)]
        # A float tensor may be quantized by a node of its own, as an input is.
        ranges = narrow.ranges | {
            node.inputs[0]: narrow.ranges[node.outputs[0]]
            for node in narrow.nodes
            if node.op == "QUANTIZE" and node.inputs[0] not in narrow.ranges
            if node.outputs[0] in narrow.ranges
        }
        self._given: dict[Pair, str] = {  # the signature's inputs, and their names
            (a.inputs[x], b.inputs[y]): (x, y)[1 - self._narrow]
            for x in a.inputs
            for y in b.inputs
            if x == y or len(a.inputs) == len(b.inputs) == 1
        }
        for pair in (*pairs, *self._given):
            if pair[self._narrow] in ranges and pair[1 - self._narrow] not in wide.ranges:
                self._fits[pair] = RangeFit(ranges[pair[self._narrow]])
        ends = [pair for layer in self._layers for pair in layer.outputs]
        watched = [pair for pair in self._fits if pair not in self._given]
        self._wanted = [
            [*dict.fromkeys(pair[k] for pair in ends + watched * (k != self._narrow))]
            for k in (0, 1)
        ]
        self._whole = a.bind(self._wanted[0]), b.bind(self._wanted[1])
        self._is_settled = False

    @property
    def _pairs(self) -> list[Pair]:
        return [pair for layer in self._layers for pair in layer.outputs]

    def _settle(self, first: Arrays, second: Arrays) -> None:
        """The first sample shows which tensors are alike in name only."""
        finals = {pair for layer in self._layers[-1:] for pair in layer.outputs}
        for layer in self._layers:
            layer.outputs = [
                (x, y)
                for x, y in layer.outputs
                if first[x].dtype != object and second[y].dtype != object
                if first[x].size == second[y].size or (x, y) in finals
            ]
        self._unpaired += [layer.name for layer in self._layers if not layer.outputs]
        self._layers = [layer for layer in self._layers if layer.outputs]
        read = {name for node in self._b.nodes for name in node.inputs}
        self._cuts = [
            (x, y) for x, y in self._pairs if y in read and first[x].size == second[y].size
        ]
        self._apart = self._b.bind([y for _, y in self._pairs], [y for _, y in self._cuts])
        self._is_settled = True

    def _for_b(self, reference: Array, name: str, like: Array) -> Array:
        """The reference's tensor as b stores it."""
        if reference.size != like.size:
            return like
        held = self._b.ranges.get(name)
        return (
            held._stored(reference) if held else reference.astype(like.dtype, copy=False)
        ).reshape(like.shape)

    def _run(self, *inputs: Arrays) -> tuple[Arrays, Arrays, Arrays]:
        """a's real values; and as b stores them, its values in a whole run and layer by layer."""
        first, second = (run(given, {}) for run, given in zip(self._whole, inputs, strict=True))
        if not self._is_settled:
            self._settle(first, second)
        first = {name: self._a.real(name, stored) for name, stored in first.items()}
        fed = {y: self._for_b(first[x], y, second[y]) for x, y in self._cuts}
        return first, second, self._apart(inputs[1], fed)

    def _parts(self, *inputs: Arrays) -> Iterator[Sequence[Arrays]]:
        """A large batch in parts, since all the tensors of a run are held at once."""

        def rows(start: int, count: int) -> list[Arrays]:
            return [{k: x[start : start + count] for k, x in each.items()} for each in inputs]

        lengths = {len(x) if x.ndim else 0 for each in inputs for x in each.values()}
        step = total = lengths.pop() if len(lengths) == 1 else 0
        if total > 1 and self._a.takes_batches and self._b.takes_batches:
            with contextlib.suppress(Error):  # then the first axis is no batch
                size = sum(x.size for x in self._whole[0](rows(0, 1)[0], {}).values())
                step = max(_MOST_VALUES // max(size, 1), 1)
        if step >= total:
            yield inputs
        else:
            yield from (rows(start, step) for start in range(0, total, step))

    def add(self, *inputs: Arrays) -> None:
        for part in self._parts(*inputs):
            self._add(*part)

    def _add(self, *inputs: Arrays) -> None:
        first, second, apart = self._run(*inputs)
        for x, y in self._pairs:
            self._errors[x, y].total.add(first[x], self._b.real(y, second[y]))
            self._errors[x, y].own.add(first[x], self._b.real(y, apart[y]))
        wide = 1 - self._narrow
        for pair, fit in self._fits.items():
            values = inputs[wide] if pair in self._given else (first, second)[wide]
            if (name := self._given.get(pair, pair[wide])) in values:
                fit.add(values[name])

    def _is_unfit(self, pair: Pair) -> bool:
        return pair in self._fits and self._fits[pair].loss > self._limit / 2

    def _own(self, layer: PairedLayer) -> float:
        return max(self._errors[pair].own.value for pair in layer.outputs)

    def find_unfit_ranges(self) -> bool:
        """Whether some layer may look bad only because its input's range can't hold the input."""
        suspects = [layer for layer in self._layers if self._own(layer) > self._limit]
        read = {pair for layer in suspects for pair in layer.inputs}
        if self._narrow and self._is_settled:
            self._unfit = {
                (x, y) for x, y in self._cuts if (x, y) in read and self._is_unfit((x, y))
            }
        if self._unfit:
            self._rounded = self._a.bind([x for x, _ in self._pairs], [x for x, _ in self._cuts])
        return bool(self._unfit)

    def apportion(self, *inputs: Arrays) -> None:
        for part in self._parts(*inputs):
            self._apportion(*part)

    def _apportion(self, *inputs: Arrays) -> None:
        """Gives the reference's layers, too, only what the unfit ranges leave of their inputs."""
        first, _, apart = self._run(*inputs)
        values = {}
        for x, y in self._cuts:
            value = self._fits[x, y].kept(first[x]) if (x, y) in self._unfit else first[x]
            values[x] = self._a.ranges[x]._stored(value) if x in self._a.ranges else value
        rounded = self._rounded(inputs[0], values)
        for layer in self._layers:
            for x, y in layer.outputs if self._unfit.intersection(layer.inputs) else ():
                fair, errors = self._a.real(x, rounded[x]), self._errors[x, y]
                errors.inherited.add(first[x], fair)
                if fair.size == apart[y].size == first[x].size:
                    fair = first[x] + self._b.real(y, apart[y]).reshape(fair.shape) - fair
                errors.added.add(first[x], fair)

    def _own_errors(self) -> dict[str, float]:
        """What an unfit range does to the next layer counts for the layer that has the range."""
        makers = {pair: layer.name for layer in self._layers for pair in layer.outputs}
        own: dict[str, list[float]] = collections.defaultdict(list)
        for layer in self._layers:
            errors = [self._errors[pair] for pair in layer.outputs]
            if unfit := self._unfit.intersection(layer.inputs):
                blamed = makers[max(sorted(unfit), key=lambda pair: self._fits[pair].loss)]
                own[blamed] += [each.inherited.value for each in errors]
            own[layer.name] += [(each.added if unfit else each.own).value for each in errors]
        return {name: max(values) for name, values in own.items()}

    def _reason(self, layer: PairedLayer, own_error: float) -> str:
        if math.isinf(own_error):
            return "only one of the two gives a NaN or an infinity, or their shapes differ"
        narrow = (self._a, self._b)[self._narrow]
        nodes = [n for n in narrow.nodes if layer.name in (n.layer, n.name)]
        read = {name for node in nodes for name in node.inputs}
        read |= {
            name for n in narrow.nodes if n.op == "QUANTIZE" and n.name in read for name in n.inputs
        }
        roles = dict.fromkeys((p for p in self._given if p[self._narrow] in read), "input")
        roles |= dict.fromkeys(layer.inner, "inner tensor") | dict.fromkeys(layer.outputs, "output")
        if unfit := [pair for pair in roles if self._is_unfit(pair)]:
            most = max(self._fits[pair].loss for pair in unfit)
            # Later tensors often take over the range, and the loss, of the first.
            first = next(pair for pair in unfit if self._fits[pair].loss >= 0.8 * most)
            return self._fits[first].explain(roles[first])
        if narrow.precision != "float32" and not read.isdisjoint(narrow.constants):
            return "no range is at fault; its weights differ, or lose too much when rounded"
        return ""

    def _keep_float(self, bad: set[str]) -> list[str]:
        """The bad layers, those that would take over an unfit range, and those float already."""
        narrow, kept, unfit = (self._a, self._b)[self._narrow], [], set[Pair]()
        for layer in self._layers:
            is_float = self._is_int8 and all(
                p[self._narrow] not in narrow.ranges for p in layer.outputs
            )
            if layer.name in bad or is_float or not unfit.isdisjoint(layer.inputs):
                kept.append(layer.name)
                unfit.update(filter(self._is_unfit, layer.outputs))
        return kept

    def result(self) -> Measurements:
        own, layers = self._own_errors(), []
        for layer in self._layers:
            pair = max(layer.outputs, key=lambda pair: self._errors[pair].total.value)
            errors = self._errors[pair].total.value, own[layer.name]
            is_bad = own[layer.name] > self._limit
            reason = self._reason(layer, own[layer.name]) if is_bad else ""
            if not is_bad and (fit := self._fits.get(pair)) and fit.saturates:
                reason = fit.explain("output")
            layers.append(Measured(layer.name, (*layer.ops,), *errors, is_bad, reason, pair))
        notes = [*dict.fromkeys(self._a.notes + self._b.notes)]
        if self._unpaired:
            more = f" and {len(self._unpaired) - 5} more" * (len(self._unpaired) > 5)
            notes.append(
                f"No counterpart was found for {', '.join(self._unpaired[:5])}{more}. What such a "
                "layer adds counts for the next one."
            )
        narrow = (self._a, self._b)[self._narrow]
        modes = {"integer": "int8" if self._is_int8 else "dynamic", "float16": "float16"}
        quantize, bad = modes.get(narrow.precision), {each.name for each in layers if each.is_bad}
        keep_float = self._keep_float(bad) if quantize and bad else []
        return Measurements(layers, keep_float, quantize, notes)
