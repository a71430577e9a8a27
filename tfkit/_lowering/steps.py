"""Has a worker rewrite one file and run both versions, and decides whether the result stands."""

from __future__ import annotations

import contextlib
import dataclasses
import functools
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from tfkit._errors import Error, ModelError
from tfkit._formats.tflite.reader import TfliteFile
from tfkit._lowering.job import Job, Replay
from tfkit._lowering.lists.families import LIST_OPS
from tfkit._lowering.progress import Progress, showing_progress
from tfkit._lowering.proof.calls import Call
from tfkit._lowering.proof.comparing import Comparison, Mismatch, Proof
from tfkit._lowering.report import LoweringReport
from tfkit._lowering.rewriting import CONVERTING, Rewritten, op_name
from tfkit._lowering.sizes.fixing import InputShapes
from tfkit._models.backends.tflite import LiteBackend
from tfkit._models.sample_inputs import NoValidInput
from tfkit._runtimes.interface import LITERT, TENSORFLOW
from tfkit._workers import jobs
from tfkit._workers.worker import Place

_TIMEOUT = 300.0  # seconds, for one run of a model
_GIVE_INPUTS = "pass inputs= (--input FILE) with a call that it accepts"


class _WorkerDied(ModelError):
    pass


def lower_file(
    backend: LiteBackend,
    target: Path,
    shapes: InputShapes | None,
    given: Sequence[Call],
    partial: bool,
) -> tuple[bytes, LoweringReport]:
    backend.carried.check_readable()
    missing = {op.name: op for op in backend.missing_ops()}
    needs_tensorflow = any(
        op.runs_with == "tensorflow" or (op.lowerable and op_name(name) not in LIST_OPS)
        for name, op in missing.items()
    )
    modules = LITERT.imports + TENSORFLOW.imports * needs_tensorflow
    original = bytes(backend.file.content)
    with contextlib.ExitStack() as stack:
        progress = stack.enter_context(showing_progress(f"lowering {backend.path.name}"))
        progress("starting")
        job = functools.partial(Job, backend.path, backend.carried._trusted, progress)
        place = stack.enter_context(
            jobs.worker_for(job, ops=None, modules=modules, timeout=_TIMEOUT)
        )
        steps = _Steps(backend, place, progress)
        new = steps.rewrite(original, shapes)
        if not partial:
            _require_complete(backend.path, new)
        proof = Proof([], 0.0, (None, None), [], [])
        if new.content != original:
            left = [missing[op.name] for op in new.remaining if op.name in missing]
            stuck = [op.name for op in left if op.runs_with is None]
            proof = steps.prove(original, new, given, stuck)
    ledger = new.ledger
    notes = [f"Not every size is fixed: {source}." for source in ledger.open_sizes]
    report = LoweringReport(
        target,
        new.replaced,
        [
            dataclasses.replace(missing.get(op.name, op), remedy=op.remedy, nodes=op.nodes)
            for op in new.remaining
        ],
        proof.largest_error,
        len(original),
        len(new.content),
        *proof.seconds,
        [f"{name}: {error}" for name, error in sorted(ledger.unchecked.items())] + proof.unchecked,
        notes + ledger.notes + proof.notes,
        ledger.means,
        [*map(str, proof.calls)],
    )
    return new.content, report


def _require_complete(path: Path, new: Rewritten) -> None:
    if new.remaining:
        rest = "\nTo lower the rest, pass partial=True (--partial)." * bool(new.replaced)
        raise ModelError(f"{new.refusal(str(path))}{rest}")
    if sources := new.ledger.open_sizes:
        lines = [f"not every size of {path} can be fixed:", *(f"  {each}" for each in sources[:10])]
        advice = "To fix the rest, pass partial=True (--partial); no microcontroller runs that."
        raise ModelError("\n".join([*lines, advice]))


class _Steps:
    def __init__(self, backend: LiteBackend, place: Place, progress: Progress) -> None:
        self._backend, self._place, self._progress = backend, place, progress

    def _ask(self, step: str, method: str, *arguments: Any) -> Any:
        self._progress(step)
        outcome = self._place.call("attempt", method, *arguments)
        if not outcome.ok:
            raise _WorkerDied(f"{self._progress.step} {outcome.message}")
        if isinstance(outcome.value, Error):
            raise outcome.value
        return outcome.value

    def rewrite(self, content: bytes, shapes: InputShapes | None) -> Rewritten:
        barred: dict[str, str] = {}
        while True:
            try:
                new: Rewritten = self._ask(
                    "rewriting the model", "rewrite", content, shapes, barred
                )
                return new
            except _WorkerDied as died:
                step = self._progress.step
                name = op_name(step.removeprefix(CONVERTING))
                if not step.startswith(CONVERTING) or name in barred:
                    raise ModelError(f"{self._backend.path}: {died}") from None
                barred[name] = f"{died}; give it another decomposition"

    def prove(
        self, original: bytes, new: Rewritten, given: Sequence[Call], stuck: Sequence[str]
    ) -> Proof:
        """`stuck` are the remaining ops that have no kernel."""
        path, content, notes = self._backend.path, new.content, []
        original = self._ask("reading the original", "runnable", original)
        if stuck:
            original, content = (self._ask("cutting", "cut", c, stuck) for c in (original, content))
            given = []
            notes.append(
                f"Nothing here can run {', '.join(stuck)}, so the parts around it were compared, "
                "on generated inputs."
            )
        has_lists = any(op_name(name) in LIST_OPS for name in new.replaced)
        calls = list(given)
        for key in self._backend.signatures.keys() - {call.key for call in given}:
            calls += self._generate(original, key, content, has_lists)
        calls.sort(key=lambda call: list(self._backend.signatures).index(call.key))

        def replay(model: bytes, series: Sequence[Call], xnnpack: bool, is_timed: bool) -> Replay:
            step = f"running the {'original' if model is original else 'new model'}"
            try:
                done: Replay = self._ask(step, "replay", model, series, xnnpack, is_timed)
                return done
            except _WorkerDied as died:
                return Replay([str(died)] * len(series))

        try:
            proof = Comparison(
                original, content, calls, replay, _is_quantized(self._backend.file)
            ).prove()
        except Mismatch as mismatch:
            means = new.ledger.means
            suspects = [name for name in sorted(means) if "decomposition" in means[name]]
            advice = (
                f"; tfkit.check shows which is wrong of the decompositions of {', '.join(suspects)}"
            )
            raise ModelError(
                f"the lowered model does not match {path}, so nothing was written: {mismatch}"
                f"{advice * bool(suspects)}"
            ) from None
        notes += _one_size_notes(TfliteFile(content), proof.calls)
        return dataclasses.replace(proof, notes=notes + proof.notes)

    def _generate(self, original: bytes, key: str, new: bytes, has_lists: bool) -> list[Call]:
        try:
            step = f"trying inputs on {key!r}"
            calls: list[Call] = self._ask(step, "generate", original, key, new, has_lists)
            return calls
        except (NoValidInput, _WorkerDied) as error:
            raise ModelError(
                f"no generated input suits signature {key!r} of {self._backend.path}, so nothing "
                f"can be proved ({error}); {_GIVE_INPUTS}"
            ) from None
        except ModelError as error:
            raise ModelError(
                f"the original can't run here, so nothing can be proved: {error}"
            ) from None


def _is_quantized(file: TfliteFile) -> bool:
    """Whether some node rounds its inputs: a QUANTIZE, or any that multiplies by 8-bit weights."""
    return any(
        node.name == "QUANTIZE"
        or any(spec and spec.dtype in ("int8", "int4") for spec in node.inputs[1:2])
        for index in range(file.subgraph_count)
        for node in file.operators(index)
    )


def _one_size_notes(file: TfliteFile, calls: Sequence[Call]) -> list[str]:
    notes = []
    for key, info in file.signatures.items():
        sizes = {tuple(a.shape for a in call.inputs.values()) for call in calls if call.key == key}
        shapes = [port.spec.shape for port in info.inputs]
        if len(sizes) == 1 and any(shape is None or None in shape for shape in shapes):
            notes.append(
                f"{key!r} has dynamic sizes, but was compared at only one; give more inputs."
            )
    return notes
