"""The work of `compare`: every pair of kernel paths, on every kind of input."""

from __future__ import annotations

import collections
import contextlib
import functools
import itertools
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any, NamedTuple, cast

import numpy as np

from tfkit._arrays.closeness import Difference, Tolerance
from tfkit._checking.agreement import change, describe, differences, element, number
from tfkit._checking.compare.by_layer import compare_layers
from tfkit._checking.compare.subjects import OpSide, Side, SignatureSide
from tfkit._checking.findings import Findings, Hung, located, remembering
from tfkit._checking.outcomes import CRASH, HANG, Outcome, Run, failure, skipped
from tfkit._checking.reports import Report, Row, summary
from tfkit._checking.samples.search import Search
from tfkit._checking.samples.space import GIVEN, ORDINARY, Sample, Space
from tfkit._errors import ArgumentError, ModelError
from tfkit._introspection.layer_comparison import LayerFindings
from tfkit._spec import nodes
from tfkit._workers.worker import Place

_MOST_CONVERSIONS = 24
_MOST_FAILURES = 16
_MOST_CRASHES = 4


class _Path(NamedTuple):
    """One way through a side's kernels."""

    variant: str
    name: str
    run: Run


class _Result(NamedTuple):
    sample: Sample
    outcome: Outcome
    worst: Difference = Difference("same")


class Comparison:
    """Samples are calls of `sides[leader]`, and outputs come in its order."""

    def __init__(
        self,
        sides: Sequence[Side],
        leader: int,
        place: Place,
        tolerance: Tolerance,
        line: Callable[[str], str],
    ) -> None:
        self._sides, self._leader, self._place, self._tolerance = sides, leader, place, tolerance
        self._lead, self._other = sides[leader], sides[1 - leader]
        self._found = Findings(place, self._lead.arguments, line, {})
        self._input_order = self._match(self._other.input_names, self._lead.input_names, "inputs")
        places = [side.place for side in sides]
        is_same_op = isinstance(self._lead, OpSide) and sides[0].name == sides[1].name
        if places[0] == places[1] or (isinstance(self._lead, OpSide) and not is_same_op):
            alike = sides[0].name == sides[1].name
            names = ("first", "second") if alike else [side.name for side in sides]
            places = [f"{place} ({name})" for place, name in zip(places, names, strict=True)]
        self._paths = [
            [self._path(index, variant, places[index]) for variant in side.paths]
            for index, side in enumerate(sides)
        ]
        self._usual_attrs: Any = None
        self._crashes = 0

    def _path(self, index: int, variant: str, place: str) -> _Path:
        name = f"{place} {variant}".strip()
        return _Path(variant, name, remembering(functools.partial(self._run, index, variant, name)))

    def _match(self, wanted: Sequence[str], present: Sequence[str], what: str) -> list[int]:
        """Where in `present` each of `wanted` is: by name, or else by position."""
        if set(wanted) <= set(present) and (what == "outputs" or len(wanted) == len(present)):
            if extra := [name for name in present if name not in wanted]:
                self._found.notes[what] = f"Only one side has the outputs {', '.join(extra)}."
            return [present.index(name) for name in wanted]
        if len(wanted) != len(present):
            raise ArgumentError(
                f"cannot compare: one side has the {what} {[*present]}, and the other {[*wanted]}"
            )
        if len(wanted) > 1:
            pairs = ", ".join(f"{a} with {b}" for a, b in zip(present, wanted, strict=True))
            self._found.notes[what] = f"The {what} are paired by position: {pairs}."
        return list(range(len(wanted)))

    def _adopted(self, sample: Sample) -> Sample:
        values: Sequence[Any] = sample.inputs
        if isinstance(self._lead, OpSide):
            if isinstance(self._other, OpSide) and self._other.op is self._lead.op:
                return sample
            values = nodes.group(self._lead.op.spec.inputs, sample.attrs, values)
        return self._other.adopt([values[k] for k in self._input_order], sample.attrs, sample.label)

    def _tensor_names(self, sample: Sample) -> tuple[list[str], list[str]]:
        """The leader's inputs and outputs, without outputs that the other side simply lacks."""
        inputs, outputs = self._lead.tensor_names(sample)
        if isinstance(self._other, SignatureSide):
            theirs = set(self._other.tensor_names(sample)[1])
            if theirs and theirs < set(outputs):
                return inputs, [name for name in outputs if name in theirs]
        return inputs, outputs

    def _run(self, index: int, variant: str, name: str, sample: Sample) -> Outcome:
        try:
            theirs = sample if index == self._leader else self._adopted(sample)
        except ArgumentError as error:
            return skipped(str(error))
        outcome = located(self._place.call("ask", index, "run", variant, theirs), name)
        if not outcome.ok:
            return outcome
        names = self._sides[index].tensor_names(theirs)[1]
        order = self._match(self._tensor_names(sample)[1], names, "outputs")
        calls = range(0, len(outcome.outputs), len(names) or 1)  # a stateful op makes two
        return replace(outcome, outputs=[outcome.outputs[at + k] for at in calls for k in order])

    def report(
        self, given: Sequence[Sample], space: Space | None, seed: int, edges: bool, layers: bool
    ) -> Report:
        for index in range(len(self._sides)):
            if (loading := self._place.call("ask", index, "load")).failed:
                is_fatal = loading.kind in (CRASH, HANG)
                raise ModelError(f"loading {self._sides[index].name} " * is_fatal + loading.message)
        attempts, by_layer = [], None
        with contextlib.suppress(Hung):
            attempts = self._attempts(given, space, seed, edges)
            samples = self._worth_comparing(attempts)
            self._usual_attrs = next((repr(s.attrs) for s, outcome in attempts if outcome.ok), None)
            first, second = self._paths
            is_paired = len(first) == len(second)
            for pair in (
                zip(first, second, strict=True) if is_paired else itertools.product(first, second)
            ):
                self._compare(pair, samples)
            self._conclude(attempts)
            by_layer = self._layers(samples) if layers else None
        a, b = self._sides
        places = " and ".join(side.place for side in self._sides)
        title = f"{a.name} in {places}" if a.name == b.name else f"{a.name} and {b.name}"
        report = self._found.report(f"comparison of {title}", attempts)
        report._by_layer = by_layer
        return report

    def _layers(self, samples: Sequence[Sample]) -> LayerFindings:
        """Edge values are left out: no range is calibrated for them, so every layer looks bad."""
        usual = [
            (sample, self._adopted(sample))
            for sample in samples
            if sample.label in (GIVEN, ORDINARY)
            if all(paths[0].run(sample).ok for paths in self._paths)
        ]
        try:
            if not usual:
                raise ModelError("no ordinary sample ran in both models")
            ours, theirs = (
                self._tensor_names(usual[0][0])[1],
                self._other.tensor_names(usual[0][1])[1],
            )
            order = self._match(ours, theirs, "outputs")
            outputs = [(name, theirs[k]) for name, k in zip(ours, order, strict=True)]
            sides = cast("Sequence[SignatureSide]", self._sides)
            findings, notes = compare_layers(self._place, sides, usual, outputs)
        except ModelError as error:
            findings, notes = LayerFindings(), [f"The layers could not be compared: {error}"]
        if usual and usual[0][0].label != GIVEN:
            notes.append(
                "The layers were compared on generated inputs; pass typical ones in inputs=."
            )
        self._found.notes |= {note: note for note in notes}
        return findings

    def _attempts(
        self, given: Sequence[Sample], space: Space | None, seed: int, edges: bool
    ) -> list[tuple[Sample, Outcome]]:
        run = self._paths[self._leader][0].run
        if space is None:
            return [(sample, run(sample)) for sample in given]
        if self._lead.is_converted:  # a search would take a conversion at every step
            run = functools.partial(self._run, self._leader, "tensorflow", "TensorFlow")
        left_out = skipped("it is an edge value")

        def try_sample(sample: Sample) -> Outcome:
            return run(sample) if edges or sample.label in (ORDINARY, "size 1") else left_out

        search = Search(space, try_sample, seed, overflow=True)
        search.cover()
        return [
            attempt for attempt in search.attempts if attempt[1].status != "skipped"
        ] or search.attempts

    def _worth_comparing(self, attempts: Sequence[tuple[Sample, Outcome]]) -> list[Sample]:
        by_model = collections.defaultdict(list)
        refusals = set()
        for sample, outcome in attempts:
            if outcome.ok or sample.label == GIVEN or outcome.wording not in refusals:
                by_model[repr(sample.attrs), *map(np.shape, sample.inputs)].append(sample)
            refusals |= set() if outcome.ok else {outcome.wording}
        groups = list(by_model.values())
        if any(side.is_converted for side in self._sides) and attempts[0][0].label != GIVEN:
            groups = sorted(groups, key=len, reverse=True)[:_MOST_CONVERSIONS]
        chosen = {sample for group in groups for sample in group}
        return [sample for sample, _ in attempts if sample in chosen]

    def _compare(self, pair: Sequence[_Path], samples: Sequence[Sample]) -> None:
        by_label = collections.defaultdict(list)
        for sample in samples:
            result = self._judge(pair, sample)
            by_label[sample.label].append(result)
            self._crashes += result.outcome.kind == CRASH
            if result.outcome.kind == HANG or self._crashes > _MOST_CRASHES:
                break
        variant = next((f", {path.variant}" for path in pair if path.variant), "")
        for label, results in by_label.items():
            name = label + variant.replace("its default delegate", "XNNPACK")
            self._found.rows[name] = _row(name, results)
        for _, outcome, _ in itertools.chain(*by_label.values()):
            if (
                outcome.status == "skipped"
                and outcome.kind != "noted"
                and len(self._found.notes) < 8
            ):
                self._found.notes.setdefault(outcome.wording[:50], f"Skipped: {outcome.message}")
        by_fault = collections.defaultdict(list)
        for result in itertools.chain(*by_label.values()):
            if result.outcome.failed:
                dtypes = [array.dtype for array in result.sample.inputs]
                by_fault[result.sample.label, result.outcome.kind, *dtypes].append(result)
        for alike in by_fault.values():
            self._report(pair, max(alike, key=lambda r: (r.worst.absolute, -r.sample.size)))

    def _report(self, pair: Sequence[_Path], result: _Result) -> None:
        found, (sample, outcome, _) = self._found, result
        if outcome.kind in (CRASH, HANG):
            if all(failure.message != outcome.message for failure in found.failures):
                found.record(sample, outcome, lambda each: self._judge(pair, each).outcome)
        elif len(found.failures) < _MOST_FAILURES:
            small = self._judge(pair, _only_element(sample, result.worst.index))
            is_enough = small.outcome.failed and small.worst.absolute >= result.worst.absolute
            found.add(*(small if is_enough else result)[:2])
        else:
            found.notes["more"] = f"Only the first {_MOST_FAILURES} differences are listed."

    def _judge(self, pair: Sequence[_Path], sample: Sample) -> _Result:
        outcomes = []
        for path in pair:
            outcomes.append(outcome := path.run(sample))
            if outcome.status == "skipped" or outcome.kind in (CRASH, HANG):
                return _Result(sample, outcome)
        if not any(outcome.ok for outcome in outcomes):
            return _Result(sample, Outcome("refused"))
        if not all(outcome.ok for outcome in outcomes):
            return _Result(sample, self._one_refuses(pair, sample, outcomes))
        found = differences(sample, [path.run for path in pair], self._tolerance)
        ranks = [
            (each.verdict == "different", each.verdict != "same", each.absolute) for each in found
        ]
        if not found:
            return _Result(sample, Outcome("ok"))
        worst = found[at := ranks.index(max(ranks))]
        if worst.verdict != "different":
            return _Result(sample, Outcome("ok"), worst)
        inputs, outputs = self._tensor_names(sample)
        text = describe(worst, outputs[at % len(outputs)], *(f"in {path.name}" for path in pair))
        shape = outcomes[0].outputs[at].shape
        sources = [
            f"{element(name, index)} = {number(array[index])}"
            for name, array in zip(inputs, sample.inputs, strict=True)
            for index in [worst.index if array.ndim else ()]
            if array.shape in (shape, ()) and not worst.mismatch
        ]
        is_elementwise = len(sources) == len(inputs)
        call = ", ".join(sources) if is_elementwise else summary(self._lead.arguments(sample))
        return _Result(sample, failure("values", f"{text}, for {call}" if call else text), worst)

    def _one_refuses(
        self, pair: Sequence[_Path], sample: Sample, outcomes: Sequence[Outcome]
    ) -> Outcome:
        """Runtimes draw the line of validity in different places, which matters for sane inputs."""
        taker, refuser = pair if outcomes[0].ok else pair[::-1]
        reason = outcomes[outcomes[0].ok].message
        text = f"{taker.name} accepts what {refuser.name} refuses ({reason})"
        is_sane = sample.label == ORDINARY and repr(sample.attrs) == self._usual_attrs
        if sample.label == GIVEN or (is_sane and outcomes[self._leader].ok):
            return failure("refusals", text, "refusal")
        call = summary(self._lead.arguments(sample))
        self._found.notes.setdefault(f"refuses {refuser.name}", f"With {call}: {text}.")
        return Outcome("skipped", "only one side accepts them", kind="noted")

    def _conclude(self, attempts: Sequence[tuple[Sample, Outcome]]) -> None:
        found = self._found
        sample, outcome = next((attempt for attempt in attempts if attempt[1].ok), attempts[0])
        if not found.failures and not any(row.samples for row in found.rows.values()):
            reason = outcome.message or next(iter(found.rows.values())).detail
            problem = f"nothing could be compared: {reason}. Pass a valid call in inputs="
            found.add(sample, failure("accepts", problem))
        if not outcome.ok:
            return
        for index, side in enumerate(self._sides):
            if side.is_converted:
                own = sample if index == self._leader else self._adopted(sample)
                if (kernels := self._place.call("ask", index, "kernels", own)).ok:
                    found.notes["kernels"] = f"In LiteRT, {side.name} is: {kernels.message}."
        if found.failures and not self._lead.is_converted:
            path = self._paths[self._leader][0]
            again = self._run(self._leader, path.variant, path.name, sample)
            if change(self._tensor_names(sample)[1], outcome, again, ""):
                found.notes["varies"] = f"{path.name} itself gives other results from call to call."


def _only_element(sample: Sample, index: tuple[int, ...]) -> Sample:
    """What would give that element of the output, if the op works element by element."""
    window = tuple(slice(k, k + 1) for k in index)
    if sample.label == GIVEN or not index or {x.ndim for x in sample.inputs} - {0, len(index)}:
        return sample
    return replace(sample, inputs=tuple(x[window].copy() if x.ndim else x for x in sample.inputs))


def _row(name: str, results: Sequence[_Result]) -> Row:
    counts = collections.Counter(result.outcome.status for result in results)
    compared = counts["ok"] + counts["failed"]
    if counts["failed"]:
        return Row(name, "different", compared, f"{counts['failed']} of them")
    reason = next((r.outcome.message for r in results if r.outcome.status == "skipped"), "")
    if not compared:
        return Row(name, "skipped", 0, reason[:100] or "both refuse them")
    rounded = [result.worst.absolute for result in results if result.worst.verdict == "rounding"]
    details = [f"errors up to {max(rounded):.2g}"] if rounded else []
    details += [f"{counts['skipped']} skipped"] if reason else []
    return Row(name, "rounding" if rounded else "same", compared, "; ".join(details))
