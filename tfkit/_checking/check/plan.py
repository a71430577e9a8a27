"""The caller's half of `check`: which samples go through which probe, and what that means."""

from __future__ import annotations

import contextlib
import functools
import tempfile
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from tfkit._arrays import dtypes
from tfkit._arrays.closeness import Tolerance, is_inexact, widened
from tfkit._checking.agreement import (
    both_give_nan,
    change,
    describe,
    differences,
    is_nearly_singular,
)
from tfkit._checking.check.round_trip import Reloader
from tfkit._checking.findings import Findings, Hung, by_wording, few_nodes, located, remembering
from tfkit._checking.outcomes import HANG, PASSED, Outcome, Run, brief, failure, skipped
from tfkit._checking.reports import Report, Row, summary
from tfkit._checking.samples.search import Search
from tfkit._checking.samples.space import (
    GIVEN,
    ORDINARY,
    WIDE,
    Sample,
    Space,
    call_arguments,
    flat_names,
)
from tfkit._errors import Error
from tfkit._models.carried.records import record_of
from tfkit._ops.bodies import KERNEL_KINDS
from tfkit._ops.op import Op
from tfkit._spec import nodes
from tfkit._spec.attr_values import encode_node
from tfkit._workers import jobs
from tfkit._workers.worker import Place, Worker

_SUBJECTS = {
    "python": "the Python kernel",
    "native": "the native kernel",
    "decomposition": "the decomposition",
    "numpy": "NumPy",
    "tensorflow": "eager TensorFlow",
    "traced": "a traced function",
    "litert": "LiteRT",
    "": "a reloaded SavedModel",
    ".tflite": "a reloaded .tflite",
}
_PROBE_SUBJECTS = {"has_right_gradient": "the gradient", "infers_shapes": "shape inference"}
_MOST_TRACES = 24
_MOST_GRADIENT_TRACES = 3
_SLOW_SECONDS = 0.25
# For an empty input, TensorFlow's kernels allocate fft_length's worth of output and write none.
_UNWRITTEN_IF_EMPTY = {f"{op}{rank}" for op in ("RFFT", "IRFFT") for rank in ("", "2D", "3D")}


class OpChecks:
    def __init__(self, op: Op, place: Place, line: Callable[[str], str]) -> None:
        self._op, self._place = op, place
        free = op._caller.free_attrs
        defaults = {a.name: a.default for a in free if a.has_default and a.kind != "type"}
        self._found = Findings(place, functools.partial(call_arguments, op), line, defaults)
        self._runs = {
            name: remembering(functools.partial(self._ask, "run", name)) for name in _SUBJECTS
        }
        has_float_attr = any(attr.kind == "float" for attr in op.spec.attrs)
        self._tolerance = Tolerance(coarsest=dtypes.FLOAT32 if has_float_attr else None)
        self._attempts: list[tuple[Sample, Outcome]] = []
        self._accepted: list[Sample] = []
        self._refused: list[Sample] = []
        self._is_steady = True  # whether one call's values tell those of another

    def report(self, given: Sequence[Sample], space: Space | None, seed: int) -> Report:
        try:
            self._screen(given, space, seed)
            if self._accepted:
                self._check_kernels()
                self._check_decomposition()
                self._check_runtimes()
                self._check_gradient()
                self._check_history()
                self._check_reloading()
        except Hung:
            self._found.notes["hang"] = "The checks after the hang were not run."
        return self._found.report(f"check of {self._op.name}", self._attempts)

    def _ask(self, method: str, place: str, sample: Sample, *more: Any) -> Outcome:
        outcome = self._place.call(method, place, sample, *more)
        if outcome.check in ("runs", "inputs") or method == "run":
            return located(outcome, _PROBE_SUBJECTS.get(method, _SUBJECTS[place]))
        return outcome

    def _home(self, sample: Sample) -> str:
        """Where the op's own answer comes from."""
        if self._op._is_stock:
            return "tensorflow"
        return (self._op._body_for("numpy", sample.attrs) or self._op._bodies[0]).kind

    def _base(self, sample: Sample) -> Outcome:
        return self._runs[self._home(sample)](sample)

    def _node(self, sample: Sample) -> Any:
        return encode_node(self._op.spec, sample.attrs), *(array.ndim for array in sample.inputs)

    def _spread(self, samples: Sequence[Sample], key: Callable[[Sample], Any]) -> list[Sample]:
        """The user's samples, and the first of the others for each key."""
        keyed = {(id(s) if s.label == GIVEN else key(s)): s for s in reversed(samples)}
        chosen = set(keyed.values())
        return [sample for sample in samples if sample in chosen]

    def _screen(self, given: Sequence[Sample], space: Space | None, seed: int) -> None:
        found, attempts = self._found, self._attempts
        for sample in given:
            attempts.append((sample, self._base(sample)))
            if attempts[-1][1].kind == HANG:
                space = None
                break
        if refused := [outcome for _, outcome in attempts if outcome.status == "refused"]:
            found.notes["given"] = f"It refuses {len(refused)} of your examples."
        if space is not None:
            search = Search(space, self._base, seed)
            search.cover([sample for sample, outcome in attempts if outcome.ok])
            attempts += search.attempts
        ok = [(sample, outcome) for sample, outcome in attempts if outcome.ok]
        slow = max(_SLOW_SECONDS, 20 * float(np.median([o.seconds for _, o in ok] or [0])))
        self._accepted = [s for s, o in ok if o.seconds < slow or s.label in (GIVEN, ORDINARY)]
        self._refused = [alike[0][0] for alike in by_wording(attempts)][:12]
        faults: dict[Any, tuple[Sample, Outcome]] = {}
        for sample, outcome in attempts:
            if outcome.failed:
                faults.setdefault((outcome.check, outcome.kind), (sample, outcome))
        found.rows["runs"] = Row("runs", "failed" if faults else "passed", len(attempts))
        for sample, outcome in faults.values():  # a hang comes last
            found.record(sample, outcome, self._base)
        # An op that takes only empty inputs has not shown anything either.
        is_useful = any(s.size or s.label == GIVEN for s in self._accepted)
        if is_useful or (self._accepted and not any(s.size for s, _ in attempts)):
            self._note_refused_dtypes()
            found.rows["accepts"] = Row("accepts", "passed", len(self._accepted))
            return
        found.rows["accepts"], self._accepted = Row("accepts", "failed", 0), []
        if not faults:
            sample, outcome = attempts[0]
            problem = (
                f"nothing was accepted, of {len(attempts)} inputs; the first: {outcome.message}"
            )
            found.add(sample, failure("accepts", f"{problem}. Pass a valid call in examples="))

    def _note_refused_dtypes(self) -> None:
        """NumPy raises ValueError for slips too, which would leave a dtype unchecked unnoticed."""
        for attr in () if self._op._is_stock else self._op.spec.attrs:
            if attr.type != "type":
                continue
            tried = [(s.attrs[attr.name], o) for s, o in self._attempts if s.size or not s.inputs]
            refused = {dtype for dtype, outcome in tried if outcome.status == "refused"}
            refused -= {dtype for dtype, outcome in tried if outcome.status != "refused"}
            if names := [str(dtype) for dtype in attr.allowed or () if dtype in refused]:
                self._found.notes[f"refused {attr.name}"] = (
                    f"{attr.name} allows {', '.join(names)}, but every such input was refused."
                )

    def _kernels(self) -> dict[str, list[Sample]]:
        """The accepted samples that each kernel takes the dtypes of."""
        if self._op._is_stock:
            return {"tensorflow": self._accepted}
        bodies = [b for b in self._op._bodies if b.kind in KERNEL_KINDS] or self._op._bodies
        taken = {b.kind: [s for s in self._accepted if b.covers(s.attrs)] for b in bodies}
        return {kind: samples for kind, samples in taken.items() if samples}

    def _check_kernels(self) -> None:
        found, kernels, is_stateful = self._found, self._kernels(), self._op.spec.is_stateful
        for kernel, samples in kernels.items():
            which = f", {kernel}" if len(kernels) > 1 else ""
            repeats = self._only(("repeats",), "repeats", kernel)
            if is_stateful:
                is_steady = not self._op._is_stock and not any(
                    repeats(sample).failed for sample in samples
                )
                found.skip(f"repeats{which}", "it is stateful")
            else:
                is_steady = found.examine(f"repeats{which}", repeats, samples)
            if not self._op._is_stock:
                writes = self._only(("outputs",), "writes_outputs", kernel, is_steady)
                is_steady &= found.examine(f"outputs{which}", writes, samples)
            self._is_steady &= is_steady
            if is_steady and not is_stateful:
                busy = sorted(samples, key=lambda s: (s.label != ORDINARY, abs(s.size - 50)))
                threads = self._only(("threads",), "survives_threads", kernel)
                found.examine(f"threads{which}", threads, dict.fromkeys([busy[0], samples[0]]))
            else:
                found.skip(
                    f"threads{which}", "it is stateful" if is_stateful else "its results vary"
                )
        if len(kernels) > 1:
            samples = [s for s in (*self._accepted, *self._refused) if self._home(s) == "native"]
            found.examine("Python = native", self._kernels_agree, samples)
        if not self._op._is_stock:
            is_clean = all(each.check != "inputs" for each in found.failures)
            count = len(self._accepted) * is_clean
            found.rows["inputs"] = Row("inputs", "passed" if is_clean else "failed", count)

    def _only(self, checks: Sequence[str], method: str, place: str, *more: Any) -> Run:
        """A probe that leaves what the plain call finds to the checks that report that."""

        def probe(sample: Sample) -> Outcome:
            if not (plain := self._runs[place](sample)).ok:
                return Outcome("refused", plain.message)
            outcome = self._ask(method, place, sample, *more)
            if outcome.check in checks and not self._op._is_stock:
                return replace(outcome, message=f"in {_SUBJECTS[place]}, {outcome.message}")
            return outcome

        return probe

    def _agree(self, check: str, other: str, sample: Sample, run: Run | None = None) -> Outcome:
        """Whether the place `other` gives the op's own answer, or its own refusal."""
        runs, home = (self._base, run or self._runs[other]), self._home(sample)
        if (ours := runs[0](sample)).status in ("failed", "skipped"):
            return skipped(ours.message)
        if (theirs := runs[1](sample)).status in ("failed", "skipped"):
            return theirs
        places = [_SUBJECTS[home if check == "kernels" or self._op._is_stock else "numpy"]]
        places.append(_SUBJECTS[other])
        is_comparable = self._is_steady and (
            not self._op.spec.is_stateful or other in ("python", "numpy", "litert")
        )
        if ours.ok != theirs.ok:
            if not is_comparable or is_nearly_singular(sample, runs[theirs.ok]):
                return skipped("it is refused in one place, by its state or by rounding")
            refuser, taker = places if theirs.ok else places[::-1]
            problem = f"{taker} accepts what {refuser} refuses ({ours.message or theirs.message})"
            return failure(check, problem, "refuses" if theirs.ok else "accepts")
        if not ours.ok or not is_comparable:
            return PASSED
        names = flat_names(self._op.spec.outputs, sample.attrs)
        for position, each in enumerate(differences(sample, runs, self._tolerance)):
            if each.verdict == "different":
                problem = describe(each, names[position % len(names)], *(f"in {p}" for p in places))
                later = "on the second call, " if position >= len(names) else ""
                return failure(check, f"{later}{problem}", "value")
        return PASSED

    def _kernels_agree(self, sample: Sample) -> Outcome:
        outcome = self._agree("kernels", "python", sample)
        if outcome.kind == "refuses":
            # A native kernel often guards an attr's range where the prototype did not bother.
            free = [attr.name for attr in self._op._caller.free_attrs if attr.kind != "type"]
            usual = {name: self._accepted[0].attrs[name] for name in free}
            if self._base(replace(sample, attrs={**sample.attrs, **usual})).ok:
                self._note("attrs", sample, outcome.message)
                return skipped("only the native kernel refuses these attrs")
        return outcome

    def _check_decomposition(self) -> None:
        if self._op._body("decomposition"):
            samples = [s for s in self._accepted if self._home(s) != "decomposition"]
            self._found.examine("decomposition", self._decomposition_agrees, samples)

    def _decomposition_agrees(self, sample: Sample) -> Outcome:
        """A graph has no `raise`, so only what the op accepts is tried. It may lack edge cases."""
        outcome = self._agree("kernels", "decomposition", sample)
        if outcome.kind == "accepts" and sample.label not in (GIVEN, ORDINARY):
            self._note("decomposition refuses", sample, outcome.message)
            return skipped("the decomposition refuses them")
        return outcome

    def _note(self, topic: str, sample: Sample, text: str) -> None:
        call = summary(call_arguments(self._op, sample))
        self._found.notes.setdefault(topic, f"With {call}: {text}.")

    def _check_runtimes(self) -> None:
        found, op = self._found, self._op
        samples = [*self._accepted, *self._refused]

        def agree(name: str, other: str, chosen: Sequence[Sample]) -> None:
            found.examine(name, functools.partial(self._agree, "runtimes", other), chosen)

        if op._is_stock:
            tame = [s for s in self._accepted if s.label in (GIVEN, ORDINARY)]
            converted = few_nodes(tame, lambda s: (self._node(s), *map(np.shape, s.inputs)), 3)
            agree("LiteRT", "litert", converted)
        else:
            found.examine("LiteRT", self._litert_agrees, samples)
        if not op._is_stock and not op._is_new:
            found.examine("TensorFlow's kernel", self._reference_agrees, samples)
            return
        if op._is_new:
            agree("eager", "tensorflow", samples)
        shapes = self._only((), "infers_shapes", "tensorflow" if op._is_stock else "numpy")
        distinct = self._spread(self._accepted, lambda s: (self._node(s), s.size < 2 and s.size))
        if found.examine("shapes", shapes, few_nodes(distinct, self._node, _MOST_TRACES)):
            traces = few_nodes(self._accepted, self._node, _MOST_TRACES)
            agree("traced", "traced", [*traces, *(self._refused[:4] if op._is_new else ())])
        else:
            found.skip("traced", "its shapes are wrong")

    def _lacked_by_litert(self, sample: Sample) -> str:
        spec = self._op.spec
        used = nodes.flat_dtypes((*spec.inputs, *spec.outputs), sample.attrs)
        return next((f"LiteRT has no {d} tensors" for d in used if d._lite_schema is None), "")

    def _litert_agrees(self, sample: Sample) -> Outcome:
        lack = self._lacked_by_litert(sample)
        return skipped(lack) if lack else self._agree("runtimes", "litert", sample)

    def _reference_agrees(self, sample: Sample) -> Outcome:
        """TensorFlow's kernel sets the values, but is no guide to what is invalid."""
        outcome = self._agree("kernels", "tensorflow", sample)
        if outcome.failed and (outcome.check != "kernels" or outcome.kind == "accepts"):
            self._note(f"reference {outcome.kind}", sample, outcome.message)
            return skipped("TensorFlow's kernel fails on them")
        is_unwritten = self._op.name in _UNWRITTEN_IF_EMPTY and not sample.inputs[0].size
        if outcome.kind == "value" and is_unwritten:
            return skipped("TensorFlow's kernel leaves their output unwritten")
        if (
            outcome.kind == "value"
            and sample.label == "infinities"
            and " is nan " in outcome.message
        ):
            self._note("reference NaN", sample, outcome.message)
            return skipped("TensorFlow's kernel makes NaN of an infinity")
        if outcome.kind == "value" and both_give_nan(
            self._base(sample), self._runs["tensorflow"](sample)
        ):
            return skipped("both give NaN, and what is beside it differs")
        if outcome.kind == "refuses" and sample.label != GIVEN:
            self._note("reference refuses", sample, outcome.message)
            return skipped("only TensorFlow's kernel accepts them")
        return outcome

    def _check_gradient(self) -> None:
        found, op = self._found, self._op
        if not op._is_stock and not (op._is_new and op._tensorflow.gradient):
            reason = "it has no gradient" if op._is_new else "TensorFlow keeps its own"
            return found.skip("gradients", reason)
        if self._op.spec.is_stateful or not self._is_steady:
            return found.skip("gradients", "its results vary from call to call")
        labels = (GIVEN, ORDINARY, "size 0", "size 1") if op._is_new else (GIVEN, ORDINARY)
        samples = [
            sample
            for sample in self._accepted
            if sample.label in labels and (sample.size <= 400 or sample.label == GIVEN)
            if all(
                np.isfinite(widened(array)).all() for array in sample.inputs if is_inexact(array)
            )
        ]

        def kind(sample: Sample) -> Any:
            shapes = [tuple(min(size, 2) for size in array.shape) for array in sample.inputs]
            signs = [is_inexact(array) and bool((array.real < 0).any()) for array in sample.inputs]
            return self._node(sample), *shapes, *signs

        place = "numpy" if op._is_new else "tensorflow"
        chosen = self._spread(samples, kind)
        chosen = [*chosen[:40], *(s for s in samples[:12] if s not in chosen)]
        generated = [s for s in samples if op._is_new and s.label == ORDINARY]
        chosen += map(_spread_out, sorted(generated, key=lambda s: abs(s.size - 24))[:3])
        probe = self._only((), "has_right_gradient", place, False)
        if found.examine("gradients", probe, chosen) and op._is_new:
            traces = self._spread(samples, self._node)[:_MOST_GRADIENT_TRACES]
            found.examine("gradients, traced", self._traced_gradient_agrees, traces)
        return None

    def _traced_gradient_agrees(self, sample: Sample) -> Outcome:
        outcome = self._only((), "has_right_gradient", "numpy", True)(sample)
        if outcome.kind != "static":
            return outcome
        advice = "to train on batches of any size, use tf.shape(x) for x.shape"
        self._note("static gradient", sample, f"{outcome.message.rstrip('.')}; {advice}")
        return skipped("it needs known sizes")

    def _check_history(self) -> None:
        """A new process, given the samples in reverse, shows what calls leave behind them."""
        if not self._is_steady or self._op.spec.is_stateful or not isinstance(self._place, Worker):
            return
        for kernel, samples in self._kernels().items():
            samples = [sample for sample in samples if self._runs[kernel](sample).ok]
            self._place.close()
            for sample in reversed(samples):
                if self._changes(kernel, sample, self._runs[kernel](sample)):
                    name = next(
                        n for n in (f"repeats, {kernel}", "repeats") if n in self._found.rows
                    )
                    self._found.rows[name], self._is_steady = Row(name, "failed", 0), False
                    return self._blame_history(kernel, sample, samples)

    def _changes(self, kernel: str, sample: Sample, first: Outcome) -> str:
        later = self._ask("run", kernel, sample)
        names = flat_names(self._op.spec.outputs, sample.attrs)
        return change(names, first, later, "after other calls")

    def _blame_history(self, kernel: str, sample: Sample, samples: Sequence[Sample]) -> None:
        self._place.close()
        alone = self._ask("run", kernel, sample)
        shapes = [*map(np.shape, sample.inputs)]
        suspects = sorted(samples, key=lambda s: (shapes != [*map(np.shape, s.inputs)], s.size))
        for before in (*([s] for s in suspects[:12]), samples):
            self._place.close()
            for earlier in before:
                self._ask("run", kernel, earlier)
            if problem := self._changes(kernel, sample, alone):
                break
        problem = problem or "its results depend on earlier calls, or on the process"
        outcome = failure("repeats", f"in {_SUBJECTS[kernel]}, {problem}")
        self._found.add(sample, outcome, before if len(before) == 1 else None)

    def _check_reloading(self) -> None:
        found, op = self._found, self._op
        if op._is_stock:
            return found.skip("reloaded", "a model does not carry TensorFlow's own op")
        if found.failures:
            return found.skip("reloaded", "other checks failed")
        try:
            record = record_of(op)
        except Error as error:
            return found.skip("reloaded", f"its source can't travel: {brief(error)}")
        samples = self._samples_to_reload()
        with contextlib.ExitStack() as stack:
            folder = stack.enter_context(tempfile.TemporaryDirectory(prefix="tfkit-"))
            make, timeout = functools.partial(Reloader, record, folder), self._place.timeout
            place = stack.enter_context(
                jobs.worker_for(make, ops=[self._op], modules=(), timeout=timeout)
            )
            found.places.append(place)
            for suffix in ("", ".tflite") if op._is_new else (".tflite",):
                run = remembering(functools.partial(self._reloaded, place, suffix))
                probe = functools.partial(self._agree, "reloaded", suffix, run=run)
                found.examine(_SUBJECTS[suffix].removeprefix("a "), probe, samples)
        return None

    def _reloaded(self, place: Place, suffix: str, sample: Sample) -> Outcome:
        if suffix and (lack := self._lacked_by_litert(sample)):
            return skipped(lack)
        return located(place.call("run", suffix, sample), _SUBJECTS[suffix])

    def _samples_to_reload(self) -> list[Sample]:
        """Those of the first node, and of the node whose attrs are least like it."""
        first = self._accepted[0]
        portable = [sample for sample in self._accepted if not self._lacked_by_litert(sample)]
        other = max(
            portable or [first],
            key=lambda s: sum(repr(v) != repr(first.attrs[k]) for k, v in s.attrs.items()),
        )
        wanted = {self._node(first), self._node(other)}
        # The converter may swap in a builtin for TensorFlow's op, with edge cases of its own.
        is_ours = self._op._is_new
        return [
            sample
            for sample in self._accepted
            if self._node(sample) in wanted and (is_ours or sample.label in (GIVEN, ORDINARY))
        ]


def _spread_out(sample: Sample) -> Sample:
    """With floats past the points where activations and clipping usually bend."""
    inputs = [np.asarray(x * 8).astype(x.dtype) if is_inexact(x) else x for x in sample.inputs]
    return replace(sample, inputs=tuple(inputs), label=WIDE)
