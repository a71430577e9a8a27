"""What came of running something on a sample."""

from __future__ import annotations

import dis
import re
import time
import traceback
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import TypeAlias

from tfkit._arrays.casting import Array
from tfkit._checking.samples.space import GIVEN, ORDINARY, Sample
from tfkit._errors import Error, RefusedError, UnsupportedError
from tfkit._user_code import is_users
from tfkit._workers.outcome import CRASH, HANG, Outcome, failure

__all__ = ["CRASH", "HANG", "PASSED", "Outcome", "Run", "attempt", "brief", "failure", "skipped"]

_LARGEST_OUTPUT = 1 << 20
_RESOURCE_EXHAUSTED = 8
_REFUSAL_CODES = (3, 5, 9, 11, 12)  # invalid, not found, precondition, range, unimplemented
_NO_MEMORY = re.compile(r"does not fit in memory|out of memory|bad_alloc")
_READ_ONLY = re.compile(r"read-only|WRITEABLE")
_TOO_WIDE = re.compile(r"does not fit the declared (\w+)")

Run: TypeAlias = Callable[[Sample], Outcome]
PASSED = Outcome("ok")


def skipped(reason: str) -> Outcome:
    return Outcome("skipped", reason)


def attempt(sample: Sample, call: Callable[[], Sequence[Array]]) -> Outcome:
    start = time.process_time()
    try:
        outputs = call()
    except KeyboardInterrupt:
        raise
    except BaseException as error:
        return replace(_from_error(error, sample), seconds=time.process_time() - start)
    limit = max(_LARGEST_OUTPUT, 64 * sample.size)
    if sample.label not in (GIVEN, ORDINARY) and sum(array.size for array in outputs) > limit:
        return skipped("the result is too large")
    return Outcome("ok", outputs=outputs, seconds=time.process_time() - start)


def _from_error(error: BaseException, sample: Sample) -> Outcome:
    text, code = brief(error), getattr(error, "error_code", None)
    if isinstance(error, MemoryError) or code == _RESOURCE_EXHAUSTED or _NO_MEMORY.search(text):
        return skipped("the result is too large")
    if isinstance(error, UnsupportedError):
        return skipped(text)
    if isinstance(error, ValueError) and _READ_ONLY.search(text) and not _was_raised(error):
        return failure("inputs", f"writes to an input: {text}{_place(error)}")
    if code in _REFUSAL_CODES or isinstance(error, RefusedError | ValueError):
        return Outcome("refused", text)
    if isinstance(error, TypeError) and _was_raised(error):
        return Outcome("refused", text)
    # A sum that outgrows its dtype is stopped in every runtime, which is as good as a refusal.
    wide = _TOO_WIDE.search(text)
    if wide and (sample.label not in (ORDINARY, GIVEN) or wide[1].endswith(("8", "16"))):
        return Outcome("refused", text)
    if not isinstance(error, Error) and code is None:
        problem = f"raises {type(error).__name__}: {text}{_place(error)}"
        advice = "to refuse an input, raise ValueError"
        return failure("runs", f"{problem}; {advice}", type(error).__name__)
    if re.search(r"has (shape|dtype)|infer_shapes gives", text):
        return failure("shapes", f"breaks its declaration: {text}")
    return failure("outputs" if "was never set" in text else "runs", f"fails: {text}")


def brief(error: BaseException) -> str:
    """The first line of an error's text, without TensorFlow's wrapping."""
    text = str(getattr(error, "message", error))
    if re.search("Could not find device for node|No (registered )?.*OpKernel", text):
        return "TensorFlow has no kernel for these dtypes"
    text = text.rpartition("\n\nDetected at node")[2] if "Detected at node" in text else text
    lines = [line for line in text.splitlines() if line.strip()]
    if "Detected at node" in str(error):
        lines = [line for line in lines[1:] if not line[0].isspace()] or lines
    line = re.sub(r"\{\{\w+ [^}]*\}\} ?|\s*\[Op:\w+\].*", "", lines[0]) if lines else ""
    return line if len(line) < 300 else f"{line[:300]}..."


def _was_raised(error: BaseException) -> bool:
    """Whether a `raise` statement made the error, and not an operation that went wrong."""
    last = error.__traceback__
    while last and last.tb_next:
        last = last.tb_next
    code = last.tb_frame.f_code.co_code if last else b""
    at = last.tb_lasti if last else 0
    return 0 <= at < len(code) and dis.opname[code[at]] == "RAISE_VARARGS"


def _place(error: BaseException) -> str:
    for frame, line in reversed(list(traceback.walk_tb(error.__traceback__))):
        if is_users(frame.f_code.co_filename):
            return f" (in {frame.f_code.co_name}, line {line})"
    return ""
