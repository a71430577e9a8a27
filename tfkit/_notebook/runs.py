"""One call of an op in several runtimes, and its results side by side."""

from __future__ import annotations

import contextlib
import io
import itertools
import re
import statistics
import time
import traceback
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from tfkit._arrays.casting import Array
from tfkit._arrays.closeness import Tolerance, difference
from tfkit._arrays.preview import element_text, preview, spec_text
from tfkit._arrays.tensor_spec import Shape, TensorSpec
from tfkit._checking.samples.space import flat_names
from tfkit._display import Card, Code, Drawn, Entry, Table, Text
from tfkit._errors import Error
from tfkit._models.backends.tflite_nodes import resolve
from tfkit._ops.op import BoundOp, Op
from tfkit._runtimes.interface import MODEL_RUNTIMES, NUMPY, TENSORFLOW
from tfkit._runtimes.stderr import without_chatter
from tfkit._user_code import is_users

_LONGEST_ERROR = 1500
_MOST_OUTPUTS = 20
_MOST_TIMINGS = 2000
_LINE = 112  # characters, shared by the runtimes' columns
_NOT_STOCK = "a device has none"
PYTHON_COLUMN = "numpy, Python kernel"
_NODE_MARK = re.compile(r"\{\{function_node [^}]*\}\} *| *\[Op:\w+\]( name: *)?")


class ReportedError(Error):
    """Another process's error, whose text is ready to show."""


@dataclass(frozen=True)
class Run:
    label: str
    outputs: Sequence[Array] = ()
    error: Exception | None = None
    seconds: float | None = None
    ran: str = ""  # whose kernel did the work


def runtimes_of(op: Op, kernel: str | None = None) -> list[str]:
    """The runtimes that have a kernel for the op, with the reference first."""
    if op._is_stock:
        return [*MODEL_RUNTIMES]
    names = [*MODEL_RUNTIMES, NUMPY.name]
    if kernel and not op._is_new:
        names.remove(TENSORFLOW.name)  # it keeps its own kernel
    return names


def run(
    bound: BoundOp, inputs: Sequence[Array], attrs: Mapping[str, Any], *, seconds: float = 0
) -> Run:
    """Calls the op. With `seconds`, calls it again for that long, and takes the median time.

    A stateful op is called only once, and that call is timed.
    """
    body = bound.op._body_for(bound.runtime, attrs, bound.kernel)
    ran = body.title if body else "TensorFlow's kernel" * (bound.runtime == TENSORFLOW.name)
    try:
        with without_chatter():
            runner = bound._runner(attrs)
            start = time.perf_counter()
            outputs = runner(inputs)
            once = time.perf_counter() - start
        ran = _in_litert(runner.operators) if hasattr(runner, "operators") else ran
        if not seconds or bound.op.spec.is_stateful:
            return Run(bound.runtime, outputs, seconds=once if seconds else None, ran=ran)
        with muted():
            marks = [time.perf_counter()]
            while marks[-1] - marks[0] < seconds and len(marks) <= _MOST_TIMINGS:
                runner(inputs)
                marks.append(time.perf_counter())
    except Exception as error:
        return Run(bound.runtime, error=error, ran=ran)
    times = [end - start for start, end in itertools.pairwise(marks)]
    return Run(bound.runtime, outputs, seconds=statistics.median_low(times), ran=ran)


@contextlib.contextmanager
def muted() -> Iterator[None]:
    """For calls that the user didn't ask for, in which a kernel's prints would flood the page."""
    with contextlib.redirect_stdout(io.StringIO()), contextlib.redirect_stderr(io.StringIO()):
        yield


def _in_litert(operators: Sequence[Any]) -> str:
    """Who ran the nodes that the converter made of an op."""
    if not (custom := [node for node in operators if node.custom_name]):
        names = ", ".join(dict.fromkeys(node.name for node in operators))
        return f"builtin {names}" if names else "no node is left"
    runners = {op.runs_with for op in resolve(custom, tensorflow_fallback=True)}
    whose = "TensorFlow's" if "tensorflow" in runners else "tfkit's"
    return f"{whose} kernel; {_NOT_STOCK}"


def with_python_kernel(op: Op, attrs: Mapping[str, Any]) -> dict[str, BoundOp]:
    """The column to hold the others against, if they would all run a native kernel."""
    has_both = op._body("python") and op._body_for(NUMPY.name, attrs, "native")
    return {PYTHON_COLUMN: op.on(NUMPY.name, kernel="python")} if has_both else {}


def duration(seconds: float) -> str:
    unit, scale = next(
        (pair for pair in (("s", 1.0), ("ms", 1e-3)) if seconds >= pair[1] * 0.9995),
        ("\N{MICRO SIGN}s", 1e-6),
    )
    return f"{seconds / scale:.3g} {unit}"


def is_runtimes(error: BaseException) -> bool:
    """Whether TensorFlow raised it, in which case its traceback says nothing."""
    return type(error).__module__.startswith("tensorflow.")


def error_text(error: BaseException) -> str:
    if isinstance(error, ReportedError):
        return str(error)
    return f"{type(error).__name__}: {_NODE_MARK.sub('', str(error)).strip()}"


def error_in_place(error: BaseException) -> str:
    """A short message, with the user's own line if their code raised it."""
    text = error_text(error)
    text = text if len(text) <= _LONGEST_ERROR else f"{text[:_LONGEST_ERROR]} ..."
    if isinstance(error, Error) or is_runtimes(error):
        return text
    for frame, number in traceback.walk_tb(error.__traceback__):
        if is_users(frame.f_code.co_filename):
            source = traceback.FrameSummary(frame.f_code.co_filename, number, "").line
            return f"{text}\nin {frame.f_code.co_name}, line {number}: {source}".rstrip(": ")
    return text


def timing_table(done: Sequence[Run]) -> Table:
    return Table([each.label for each in done], [[_time(each) for each in done]])


def _time(each: Run) -> str:
    return "" if each.seconds is None else duration(each.seconds)


def side_by_side(
    names: Sequence[str],
    inputs: Sequence[Array],
    done: Sequence[Run],
    inferred: Sequence[TensorSpec] = (),
) -> Table:
    """A column for each run. They are held against the Python kernel's, or else the first."""
    rows: list[list[Entry]] = []
    succeeded = [each for each in done if not each.error]
    reference = min(succeeded, key=lambda each: each.label != PYTHON_COLUMN, default=None)
    if any(each.error for each in done):
        errors = [Text(error_in_place(e.error), "bad") if e.error else "" for e in done]
        rows.append([Text("error", "bad"), "", *errors])
    for position, name in enumerate(names[:_MOST_OUTPUTS] if reference else ()):
        assert reference is not None
        spec, width = inferred[position] if inferred else None, _LINE // max(len(done), 2)
        columns = [_output(each, reference, position, inputs, spec, width) for each in done]
        lines = zip((name, "", ""), (str(spec or ""), "", ""), *columns, strict=True)
        rows += [list(line) for line in lines if any(line)]
    if len(names) > _MOST_OUTPUTS:
        more = Text(f"and {len(names) - _MOST_OUTPUTS:,} more", "muted")
        rows.append([more, "", *[""] * len(done)])
    runners = [Text(e.ran, "warn" if e.ran.endswith(_NOT_STOCK) else "muted") for e in done]
    rows.append([Text("ran", "muted"), "", *runners])
    if any(each.seconds is not None for each in done):
        rows.append([Text("time", "muted"), "", *map(_time, done)])
    first = 1 if inferred and reference else 2
    headings = ["", "inferred", *(each.label for each in done)]
    return Table(["", *headings[first:]], [[row[0], *row[first:]] for row in rows])


def _output(
    own: Run,
    reference: Run,
    position: int,
    inputs: Sequence[Array],
    inferred: TensorSpec | None,
    width: int,
) -> tuple[Entry, Entry, Entry]:
    """An output's type with a verdict, its values, and where they differ."""
    if own.error:
        return "", "", ""
    array = own.outputs[position]
    spec, values = spec_text(array), Code(preview(array, width))
    heading: Entry = spec
    detail: Entry = ""
    if own is not reference:
        found = difference(reference.outputs[position], array, Tolerance(inputs=inputs))
        if found.verdict == "different":
            worst = f"{element_text(found.actual)} against {element_text(found.expected)}"
            where = f"{found.count:,} of {array.size:,} elements\nat {list(found.index)}: {worst}"
            where = " against ".join(found.mismatch[::-1]) if found.mismatch else where
            heading = Text(f"{spec}, differs", "bad")
            detail = Text(f"from {reference.label} in {where}", "bad")
        else:
            closeness = "same" if found.verdict == "same" else f"within {found.absolute:.0e}"
            heading = Text(f"{spec}, {closeness}", "good")
    if inferred and not _fits(array.shape, inferred.shape):
        heading = Text(f"{spec}, not as inferred", "bad")
    return heading, values, detail


def _fits(actual: Sequence[int], inferred: Shape) -> bool:
    return inferred is None or (
        len(inferred) == len(actual)
        and all(a == b for a, b in zip(inferred, actual, strict=True) if isinstance(a, int))
    )


class Results(Drawn, dict[str, Any]):
    """An op's result by runtime. A runtime that failed is left out, and drawn with its error."""

    def __init__(
        self, op: Op, inputs: Sequence[Array], attrs: Mapping[str, Any], done: Sequence[Run]
    ) -> None:
        super().__init__(
            {
                each.label: op._caller.result(each.outputs, attrs)
                for each in done
                if not each.error and each.label != PYTHON_COLUMN
            }
        )
        untimed = [replace(each, seconds=None) for each in done]
        table = side_by_side(flat_names(op.spec.outputs, attrs), inputs, untimed)
        self._card = Card(op.name, [table])

    def _describe(self) -> Card:
        return self._card
