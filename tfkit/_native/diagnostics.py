"""Turning what Cython, the C++ compiler and the linker say into an error at a line of a kernel."""

from __future__ import annotations

import os
import re
from collections.abc import Mapping

from tfkit._arrays.dtypes import DType
from tfkit._errors import BuildError
from tfkit._native.dialect.tree import NO_PYTHON, SourceError
from tfkit._native.source import Source
from tfkit._spec.op_spec import OpSpec
from tfkit.codegen._glue_signature import invoke_signature

_PLACE = re.compile(r"(?:^|from )kernel(?:@(\d+))?:(\d+)", re.MULTILINE)
_ERROR = re.compile(r"^(?:([^:\n]+):(\d+):(?:\d+:)? )?.*?\berror: (.*)", re.MULTILINE)
# The line that ends what is said of one error, and starts the context of the next.
_CONTEXT = re.compile(r"^(?=In file included|[^:\n]+: (?:In|At) )", re.MULTILINE)
_NOT_THE_USERS = re.compile(r"^kernel(?:@\d+)?$|/tfkit/dialect|^/usr/")
_UNDEFINED = re.compile(r"undefined (?:reference to|symbol:) [`']?([\w:]+)")
_INVOKE = re.compile(r"^c?p?def\b[^\n(]*\binvoke\s*\([^)]*\)?", re.MULTILINE)
_GENERATED_NAME = re.compile(
    r"__pyx_(?:v|f|t)_(?:6kernel_)?(?=[A-Za-z_])|(?:\{anonymous\}::)?instance\d+::|tk::"
)
_PLAIN_WORDS = {
    r"non-reference result|read-only location|Assignment to const dereference": (
        "inputs and attrs are read-only; write to an output or to a variable"
    ),
    r"Python\.h|'_*Py\w*' (?:was not declared|does not name)|identifier '_*Py|'__PYX_ERR'": (
        f"this needs Python, and {NO_PYTHON}"
    ),
    r"Cannot convert '(?:In|Out)\[|operand types for .*\b(?:In|Out)\[": (
        "a view is not a NumPy array; loop over its elements, or take row(i) or slice(start, stop)"
    ),
    r"without (?:the )?(?:gil|GIL)|(?:to|from) Python object": (
        f"this needs a Python object, and {NO_PYTHON}; use C types, views and String(...)"
    ),
    r"frame size (?:of |\()\d+": "the local arrays are too large for the stack; use a vector",
    r"Attempting to index non-array type": (
        "this is one number, which can't be indexed; for a view, write x[i, j] or x.row(i)[j]"
    ),
    r"no attribute '_with_rank'": "only a view takes several indices; write a[i][j]",
}


def _reworded(message: str) -> str:
    for pattern, words in _PLAIN_WORDS.items():
        if re.search(pattern, message):
            return words
    return _GENERATED_NAME.sub("", message)


def compiler_faults(output: str) -> dict[int | None, SourceError]:
    """The first error in each instance, by its number; None is the verbatim C that they share."""
    faults: dict[int | None, SourceError] = {}
    context = ""
    for block in _CONTEXT.split(output):
        errors = list(_ERROR.finditer(block))
        ends = [*(error.start() for error in errors[1:]), len(block)]
        for error, end in zip(errors, ends, strict=False):
            # An error in a header has the kernel's line before it (GCC) or in a note (Clang).
            before = context + block[: errors[0].start()]
            place = _PLACE.match(error[0]) or _PLACE.search(before + block[error.start() : end])
            if place:
                in_user_header = error[1] and not _NOT_THE_USERS.search(error[1])
                where = f"{error[1]}:{error[2]}: " if in_user_header else ""
                instance = int(place[1]) if place[1] else None
                faults.setdefault(instance, SourceError(where + error[3], int(place[2])))
        context = "" if errors else context + block
    return faults


def linker_fault(output: str, source: str) -> SourceError | None:
    """The kernel's last mention of a function that the linker did not find."""
    if not (found := _UNDEFINED.search(output)):
        return None
    name = _GENERATED_NAME.sub("", found[1]).split("::")[-1]
    word = re.compile(rf"^[^#]*\b{name}\b")
    lines = [number for number, line in enumerate(source.split("\n"), 1) if word.search(line)]
    advice = (
        NO_PYTHON
        if name.lstrip("_").startswith("Py")
        else "define it in the kernel or a header, or link its library with TFKIT_CXXFLAGS=-lNAME"
    )
    return SourceError(f"{name} is declared but never defined; {advice}", max(lines, default=0))


def concerns_invoke(source: str, line: int) -> bool:
    """Whether a line is part of invoke's signature, or the kernel has none."""
    if not (header := _INVOKE.search(source)):
        return True
    first, last = (source.count("\n", 0, end) + 1 for end in header.span())
    return first <= line <= last


def summary(fault: SourceError, source: Source) -> str:
    """A fault in a line."""
    file, line = source.place(fault.line)
    return f"line {line}{file and f' of {file}'}: {_reworded(fault.message)[:200]}"


def build_error(
    spec: OpSpec, source: Source, fault: SourceError, choice: Mapping[str, DType]
) -> BuildError:
    """The error that the user sees."""
    lines = source.code.split("\n")
    number = min(fault.line, len(lines))
    file, line = source.place(number)
    place = f", in {os.path.normpath(os.path.join(source.folder or '', file))}" if file else ""
    place += f", line {line}" if line else ""
    if choice:
        place += f" (with {', '.join(f'{name}={dtype}' for name, dtype in choice.items())})"
    parts = [f"the native kernel of {spec.name}{place}: {_reworded(fault.message)}"]
    if number and (text := lines[number - 1].expandtabs(1)).strip():
        parts.append(f"    {text.strip()[:300]}")
        indent = len(text) - len(text.lstrip())
        if fault.column is not None and indent <= fault.column < 300:
            parts.append(" " * (4 + fault.column - indent) + "^")
    if fault.in_signature:
        parts += ["The op's invoke, from which attrs may be left out, is:", invoke_signature(spec)]
    return BuildError("\n".join(parts))
