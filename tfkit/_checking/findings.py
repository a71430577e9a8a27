"""Runs probes over samples, and keeps what they find for a report."""

from __future__ import annotations

import collections
import math
import weakref
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

from tfkit._checking.outcomes import HANG, Outcome, Run
from tfkit._checking.reports import Failure, Refusal, Report, Row, example_source
from tfkit._checking.samples.shrinker import shrink
from tfkit._checking.samples.space import Sample
from tfkit._workers.worker import Place

_TIMEOUT_WHILE_SHRINKING = 1.0


class Hung(Exception):
    """Ends the work, since each further hang would take the whole time limit."""


def remembering(run: Run) -> Run:
    known: weakref.WeakKeyDictionary[Sample, Outcome] = weakref.WeakKeyDictionary()

    def remembered(sample: Sample) -> Outcome:
        if sample not in known:
            known[sample] = run(sample)
        return known[sample]

    return remembered


def located(outcome: Outcome, subject: str) -> Outcome:
    """A failure's message starts with a verb, and this puts who did it in front."""
    if not outcome.failed:
        return outcome
    return Outcome("failed", f"{subject} {outcome.message}", (), outcome.check, outcome.kind)


def few_nodes(samples: Iterable[Sample], key: Callable[[Sample], Any], most: int) -> list[Sample]:
    """The samples that have one of the first `most` keys, each of which is dear to prepare."""
    by_key: dict[Any, list[Sample]] = {}
    for sample in samples:
        by_key.setdefault(key(sample), []).append(sample)
    return [sample for alike in list(by_key.values())[:most] for sample in alike]


class Findings:
    """`line` makes the line that reproduces a failure, from the source of a list of inputs."""

    def __init__(
        self,
        place: Place,
        arguments: Callable[[Sample], dict[str, Any]],
        line: Callable[[str], str],
        defaults: Mapping[str, Any],
    ) -> None:
        self.failures: list[Failure] = []
        self.notes: dict[str, str] = {}  # by topic, so that each is said once
        self.rows: dict[str, Row] = {}
        self.places = [place]
        self._arguments, self._line, self._defaults = arguments, line, defaults

    def examine(self, name: str, probe: Run, samples: Iterable[Sample]) -> bool:
        """Fills the row `name`, stopping at the first failure. Says whether there was none."""
        passed, reasons = 0, collections.Counter[str]()
        for sample in samples:
            outcome = probe(sample)
            if outcome.failed:
                self.rows[name] = Row(name, "failed", 0)
                self.record(sample, outcome, probe)
                return False
            passed += outcome.ok
            reasons.update([outcome.message] if outcome.status == "skipped" else [])
        reason = reasons.most_common(1)[0][0] if reasons else ""
        if passed:
            detail = reason and f"{reasons.total()} skipped: {reason[:100]}"
            self.rows[name] = Row(name, "passed", passed, detail)
        else:
            self.skip(name, reason or "no input suits it")
        return True

    def skip(self, name: str, reason: str) -> None:
        self.rows[name] = Row(name, "skipped", 0, reason)

    def record(self, sample: Sample, outcome: Outcome, probe: Run) -> None:
        if outcome.check == "threads":  # a smaller input would make the race harder to repeat
            self.add(sample, outcome)
            return
        if outcome.kind != HANG:
            self.add(*shrink(sample, outcome, probe, self._defaults))
            return
        for place in self.places:
            place.timeout = min(place.timeout, _TIMEOUT_WHILE_SHRINKING)
        self.add(shrink(sample, outcome, probe, self._defaults)[0], outcome)
        raise Hung

    def add(self, sample: Sample, outcome: Outcome, after: Sequence[Sample] | None = ()) -> None:
        """`after` are the calls that must come first; None stands for all that were made."""
        calls = [self._arguments(each) for each in (*(after or ()), sample)]
        source = ", ".join(example_source(call, len(self.failures)) for call in calls)
        line = self._line("[]" if after is None else f"[{source}]")
        self.failures.append(Failure(outcome.check, outcome.message, calls[-1], line))

    def report(self, title: str, attempts: Iterable[tuple[Sample, Outcome]]) -> Report:
        refusals = [
            Refusal(outcome.message, len(alike), self._arguments(sample))
            for alike in by_wording(attempts)
            # The smallest, but not an empty one, which would suggest that emptiness is why.
            for sample, outcome in [min(alike, key=lambda attempt: attempt[0].size or math.inf)]
        ]
        notes = [*self.notes.values(), *filter(None, [self.places[0].warning])]
        return Report(title, list(self.rows.values()), self.failures, refusals, notes)


def by_wording(attempts: Iterable[tuple[Sample, Outcome]]) -> list[list[tuple[Sample, Outcome]]]:
    """The refused attempts, in groups whose messages differ only in their numbers."""
    groups = collections.defaultdict(list)
    for sample, outcome in attempts:
        if outcome.status == "refused":
            groups[outcome.wording].append((sample, outcome))
    return list(groups.values())
