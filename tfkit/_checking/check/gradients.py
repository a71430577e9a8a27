"""Holds an op's gradient against finite differences."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import tensorflow as tf

from tfkit._arrays.casting import Array
from tfkit._arrays.closeness import Tolerance, difference, epsilon, is_inexact, widened
from tfkit._checking.agreement import describe, element
from tfkit._checking.check.graphs import open_batch
from tfkit._checking.outcomes import PASSED, Outcome, Run, brief, failure, skipped
from tfkit._checking.samples.space import WIDE, Sample, flat_names
from tfkit._ops.op import Op
from tfkit._runtimes.tensorflow import adapter as tensorflow_ops
from tfkit._workers import worker

_MOST_ELEMENTS = 24  # of each input
_SINGLE = 2.0**-23

Weights = Sequence[Array | None]  # an upstream gradient for each float output


@dataclass(frozen=True)
class _Direction:
    """One real coordinate of an input; in a symmetric matrix, an element and its mirror image."""

    flat_index: int
    indices: tuple[tuple[int, ...], ...]
    unit: complex

    def component(self, gradient: Array | None) -> float:
        if gradient is None:
            return 0.0
        return sum((complex(gradient[i]) * self.unit.conjugate()).real for i in self.indices)


class GradientCheck:
    def __init__(self, op: Op, sample: Sample, forward: Run) -> None:
        self._op, self._sample, self._forward = op, sample, forward
        self._outputs = forward(sample).outputs
        self._input_names = flat_names(op.spec.inputs, sample.attrs)
        floats = [array for array in (*sample.inputs, *self._outputs) if is_inexact(array)]
        self._epsilon = max(map(epsilon, floats), default=0.0)
        is_double = self._epsilon < _SINGLE
        self._rtol = 2e-5 if is_double else 2e-3
        self._steps = [0.02 / 5**k for k in range(6 if is_double else 4)]
        self._rng = np.random.default_rng(0)
        # Where an op saturates, its small result may be what is left of terms as large as these.
        wide = [x for x in sample.inputs if sample.label == WIDE and is_inexact(x)]
        self._cancelled = sum(float(np.linalg.norm(widened(x))) for x in wide)

    def run(self, traced: bool) -> Outcome:
        """With `traced`, the gradient in a graph is held against the eager one instead."""
        sample = self._sample
        if not any(map(is_inexact, self._outputs)) or not any(map(is_inexact, sample.inputs)):
            return skipped("no float output depends on a float input")
        weights = [self._random_weights(y) if is_inexact(y) else None for y in self._outputs]
        try:
            gradients = self._backward(weights)
        except Exception as error:
            is_missing = type(error) is LookupError or "No gradient defined" in str(error)
            if self._op._is_stock and (is_missing or hasattr(error, "error_code")):
                return skipped("it has no gradient" if is_missing else brief(error))
            name = type(error).__name__
            return failure("gradients", f"the gradient raises {name}: {brief(error)}", name)
        for name, x, gradient in zip(self._input_names, sample.inputs, gradients, strict=True):
            if gradient is not None and (gradient.shape, gradient.dtype) != (x.shape, x.dtype):
                found, wanted = (f"{array.dtype}{list(array.shape)}" for array in (gradient, x))
                return failure("gradients", f"the gradient for {name} is {found}, not {wanted}")
        if traced:
            return self._check_traced(weights, gradients)
        if self._epsilon > _SINGLE:
            return skipped("16-bit floats are too coarse for finite differences")
        verdicts = []
        for direction in self._directions(gradients):
            slope, is_wrong = self._judge(direction, weights, gradients)
            if is_wrong:
                return failure("gradients", self._explain(direction, weights, slope), "value")
            verdicts.append(slope is not None)
        return PASSED if any(verdicts) or not verdicts else skipped("it is not smooth there")

    def _random_weights(self, output: Array) -> Array:
        parts = self._rng.choice([-2, -1.5, -0.75, 0.5, 1.25, 3], (2, *output.shape))
        values = parts[0] + 1j * parts[1] if output.dtype.kind == "c" else parts[0]
        return np.asarray(values).astype(output.dtype)

    def _check_traced(self, weights: Weights, eager: Sequence[Array | None]) -> Outcome:
        for shape_of, known in ((np.shape, "known sizes"), (open_batch, "an unknown first size")):
            where = f"in a function traced with {known}"
            try:
                gradients = self._backward(weights, shape_of)
            except Exception as error:
                name = type(error).__name__
                problem = f"{where}, the gradient raises {name}: {brief(error)}"
                if shape_of is open_batch:  # an op may be meant for fixed sizes only
                    return Outcome("skipped", problem, kind="static")
                return failure("gradients", problem, name)
            for name, x, *pair in zip(
                self._input_names, self._sample.inputs, eager, gradients, strict=True
            ):
                if not is_inexact(x):
                    continue
                expected, actual = (np.zeros_like(x) if each is None else each for each in pair)
                # A graph's optimizers reorder sums, so only a gross difference counts.
                largest = float(np.abs(np.nan_to_num(widened(expected))).max(initial=0))
                atol = 0.05 * largest + 100 * self._epsilon
                found = difference(expected, actual, Tolerance(0.05, atol))
                if found.verdict == "different":
                    problem = describe(found, f"the gradient for {name}", "eagerly", where)
                    return failure("gradients", problem, "traced")
        return PASSED

    def _backward(
        self, weights: Weights, shape_of: Callable[[Array], Any] | None = None
    ) -> list[Array | None]:
        """With `shape_of`, it is traced for the shapes that this gives the float inputs."""
        floats = [x for x in self._sample.inputs if is_inexact(x)]
        differentiate: Any = functools.partial(self._differentiate, weights)
        if shape_of is not None:
            specs = [tf.TensorSpec(shape_of(x), x.dtype) for x in floats]
            with worker.patience():
                function = tf.function(differentiate, autograph=False)
                differentiate = function.get_concrete_function(specs)
        gradients = differentiate([tf.constant(x) for x in floats])
        return [None if g is None else tensorflow_ops.to_array(g) for g in gradients]

    def _differentiate(self, weights: Weights, watched: Sequence[Any]) -> list[Any]:
        sample, floats = self._sample, iter(watched)
        inputs = [next(floats) if is_inexact(x) else x for x in sample.inputs]
        with tf.GradientTape() as tape:
            tape.watch(watched)
            outputs = tensorflow_ops.call(self._op._tensorflow, inputs, sample.attrs, None)
        pairs = [
            (y, tf.constant(w)) for y, w in zip(outputs, weights, strict=True) if w is not None
        ]
        if not tf.executing_eagerly():  # an upstream gradient's shape is no better known than y's
            pairs = [(y, tf.compat.v1.placeholder_with_default(w, y.shape)) for y, w in pairs]
        targets, upstream = map(list, zip(*pairs, strict=True))
        found = iter(tape.gradient(targets, watched, upstream))
        gradients = [next(found) if tf.is_tensor(x) else None for x in inputs]
        return [None if g is None else tf.convert_to_tensor(g) for g in gradients]

    def _directions(self, gradients: Sequence[Array | None]) -> Iterator[_Direction]:
        for flat_index, x in enumerate(self._sample.inputs):
            # TensorFlow leaves some inputs of its own ops without a gradient on purpose.
            if not is_inexact(x) or (gradients[flat_index] is None and self._op._is_stock):
                continue
            is_square = x.ndim > 1 and x.shape[-1] == x.shape[-2]
            is_symmetric = is_square and np.array_equal(x, x.swapaxes(-1, -2))
            chosen = self._rng.permutation(x.size)[: _MOST_ELEMENTS - 2].tolist()
            for position in sorted({0, x.size - 1, *chosen}) if x.size else ():
                index = tuple(map(int, np.unravel_index(position, x.shape)))
                mirror = (*index[:-2], *index[:-3:-1]) if is_symmetric else index
                for unit in (1, 1j) if x.dtype.kind == "c" and not is_symmetric else (1,):
                    yield _Direction(flat_index, tuple(dict.fromkeys([index, mirror])), unit)

    def _rise(self, direction: _Direction, step: float, weights: Weights) -> tuple[float, float]:
        """The weighted outputs' change after a step, and the step as the dtype could make it."""
        worker.show_progress()
        x = self._sample.inputs[direction.flat_index]
        moved = x.copy()
        for index in direction.indices:
            moved[index] += direction.unit * step
        outputs = self._forward(self._sample.with_input(direction.flat_index, moved)).outputs
        first = direction.indices[0]
        taken = abs(complex(moved[first]) - complex(x[first]))
        if [y.shape for y in outputs] != [y.shape for y in self._outputs]:
            return np.nan, taken
        terms = (
            np.vdot(widened(w), widened(y) - widened(y0)).real
            for w, y, y0 in zip(weights, outputs, self._outputs, strict=True)
            if w is not None
        )
        return float(sum(terms)), taken

    def _judge(
        self, direction: _Direction, weights: Weights, gradients: Sequence[Array | None]
    ) -> tuple[float | None, bool]:
        """The slope, if it can be trusted, and whether the gradient is surely not that.

        A slope is trusted where two step sizes agree on it and the one-sided slopes close in.
        """
        gradient = gradients[direction.flat_index]
        claimed = direction.component(gradient)
        typical = 0.0 if gradient is None else np.median(np.abs(np.nan_to_num(gradient)))
        terms = [w * y for w, y in zip(weights, self._outputs, strict=True) if w is not None]
        noise = self._epsilon * np.linalg.norm([np.linalg.norm(widened(t)) for t in terms])
        noise += self._epsilon * self._cancelled
        scale = max(
            abs(complex(self._sample.inputs[direction.flat_index][direction.indices[0]])), 0.25
        )
        scale = min(scale, 2.0) if self._sample.label == WIDE else scale  # as fine as near zero
        rungs = []
        for step in self._steps:
            (up, ahead), (down, back) = (
                self._rise(direction, sign * step * scale, weights) for sign in (1, -1)
            )
            if not (np.isfinite([up, down, noise]).all() and ahead and back):
                continue
            slope, blur = (up - down) / (ahead + back), 2 * noise / (ahead + back)
            margin = self._rtol * (abs(slope) + 0.1 * typical)
            if abs(claimed - slope) <= margin + 2 * blur:
                return slope, False
            rungs.append((slope, abs(up / ahead + down / back), blur, margin))
        trusted = [
            (abs(slope - coarse) + blur, slope, margin)
            for (coarse, wide, _, _), (slope, gap, blur, margin) in itertools.pairwise(rungs)
            if gap <= 0.4 * wide + 4 * blur and abs(slope - coarse) <= 0.02 * abs(slope) + 4 * blur
        ]
        if not trusted:
            return None, False
        # Small steps overrule large ones, which may stride over a ripple or a kink.
        is_wrong = all(not abs(claimed - s) <= 8 * error + margin for error, s, margin in trusted)
        if is_wrong and self._sample.label == WIDE:
            is_wrong = self._is_far_off(direction, weights, gradient)
        return min(trusted)[1], is_wrong and _settles(rungs)

    def _is_far_off(self, direction: _Direction, weights: Weights, gradient: Array | None) -> bool:
        """Far out, rounding makes stairs of `log(1 - sigmoid(x))`. A long step spans them."""
        step = 0.1 * abs(complex(self._sample.inputs[direction.flat_index][direction.indices[0]]))
        (up, ahead), (down, back) = (self._rise(direction, s, weights) for s in (step, -step))
        largest = 0.0 if gradient is None else np.abs(np.nan_to_num(gradient)).max()
        span = ahead + back
        return not abs(direction.component(gradient) * span - (up - down)) <= 0.25 * largest * span

    def _explain(self, direction: _Direction, weights: Weights, slope: float | None) -> str:
        """Names one entry of the Jacobian, if the fault shows in one."""
        x = element(self._input_names[direction.flat_index], direction.indices[0])
        x += ".imag" if direction.unit == 1j else ""
        what = f"the gradient for {x}, with an upstream gradient that is not all ones,"
        gradients = self._backward(weights)
        if gradients[direction.flat_index] is None:
            return f"the gradient for {x} is None, but finite differences give {slope:.4g}"
        for name, single in itertools.islice(self._single_outputs(), 64):
            entries = self._backward(single)
            entry, is_wrong = self._judge(direction, single, entries)
            if is_wrong:
                what, gradients, slope = f"d {name} / d {x}", entries, entry
                break
        claimed = direction.component(gradients[direction.flat_index])
        return f"{what} is {claimed:.4g}, but finite differences give {slope:.4g}"

    def _single_outputs(self) -> Iterator[tuple[str, Weights]]:
        names = flat_names(self._op.spec.outputs, self._sample.attrs)
        for flat_index, output in enumerate(self._outputs):
            for index in np.ndindex(output.shape) if is_inexact(output) else ():
                weights: list[Any] = [
                    np.zeros_like(y) if is_inexact(y) else None for y in self._outputs
                ]
                weights[flat_index][index] = 1
                yield element(names[flat_index], index), weights


def _settles(rungs: Sequence[tuple[float, float, float, float]]) -> bool:
    """Whether the two smallest steps agree."""
    (coarse, *_), (fine, _, blur, margin) = rungs[-2:]
    return abs(fine - coarse) <= 0.05 * abs(fine) + 50 * blur + margin
