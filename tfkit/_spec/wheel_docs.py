"""Reads the docs of TensorFlow's ops from the installed wheel, without importing it."""

from __future__ import annotations

import functools
import importlib.util
import re
import textwrap
from pathlib import Path
from typing import Any

# An `Args:` entry opens with sentences that only restate the spec.
_CODE = r"`(?:\"(?:[^\"\\]|\\.)*\"|[^`])*`"
_SENTENCE = rf"(?:{_CODE}|[^`.])*\."
_RESTATED_SPEC = (
    rf"{_SENTENCE}(\s+(Must be one of the following types|Must have the same type as"
    rf"|Has the same type as|Defaults to(?= `)){_SENTENCE})*"
)


def add_docs(op_def: Any, file: str) -> None:
    """Fills in an OpDef from the docstring of its function in `file`, if the wheel has that."""
    prose, _, sections = _docstring(op_def.name, file).rpartition("\n  Args:\n")
    summary, _, description = prose.partition("\n")
    op_def.summary = "" if "add doc" in summary else summary.strip()
    op_def.description = re.sub(r"(?m)^  ", "", description).strip("\n").rstrip()
    entries = re.findall(r"(?m)^    (\w+): (.*(?:\n(?:      .*|(?=\n+      )))*)", sections)
    docs = {name: _entry(text) for name, text in entries if name != "name"}
    for item in (*op_def.input_arg, *op_def.output_arg, *op_def.attr):
        item.description = docs.get(item.name, docs.get(f"{item.name}_", ""))


def _docstring(op: str, file: str) -> str:
    text = _source(file)
    exported = text.find(f'tf_export("raw_ops.{op}")')
    function = re.compile(r"to_raw_op\((\w+)\)").search(text, exported)
    if exported < 0 or function is None:
        return ""
    start = text.index('r"""', text.rindex(f"\ndef {function[1]}(", 0, exported)) + 4
    return text[start : text.index('"""', start)]


@functools.lru_cache(maxsize=8)
def _source(file: str) -> str:
    package = importlib.util.find_spec("tensorflow")
    path = Path(package.origin).parent / file if package and package.origin else None
    return path.read_text(encoding="utf-8") if path and path.is_file() else ""


def _entry(text: str) -> str:
    restated = re.match(_RESTATED_SPEC, text)
    first, _, rest = text[restated.end() if restated else 0 :].partition("\n")
    return f"{first.strip()}\n{textwrap.dedent(rest)}".strip()
