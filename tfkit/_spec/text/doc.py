"""Splits an op's doc text into its summary, its description and the docs of its arguments."""

from __future__ import annotations

import re
from collections.abc import Collection
from typing import NamedTuple

from tfkit._errors import SpecError
from tfkit._spec.text.scanner import brief, nearest, pointing

_ENTRY = re.compile(r"([A-Za-z][A-Za-z0-9_]*)[ \t\v\f\r]*:[ \t\v\f\r]*")


class Doc(NamedTuple):
    summary: str
    description: str
    entries: dict[str, str]  # by the name of an attr, input or output


def parse_doc(text: str, names: Collection[str], *, strict: bool = True) -> Doc:
    """Read doc text. Unless `strict`, a line like ``Note: ...`` is prose and not an error."""
    if not isinstance(text, str):
        raise SpecError(f"an op's doc is a string, not a {type(text).__name__}")
    if bad := re.search("[\ud800-\udfff]", text):
        raise pointing("doc", text, bad.start(), "this character has no UTF-8 form", "remove it")
    stripped = "\n".join(line.rstrip(" \t\v\f\r") for line in text.split("\n"))
    summary, *lines = stripped.lstrip("\n").split("\n")
    description: list[str] = []
    entries: dict[str, list[str]] = {}
    current = description
    for line in lines:
        entry = _ENTRY.match(line)
        if entry and entry[1] in names:
            current = entries[entry[1]] = [line[entry.end() :]]
            continue
        if entry and strict:
            near = nearest(entry[1], names)
            fix = f"did you mean: {brief(near)}" if near else "indent the line to make it prose"
            problem = f"{brief(entry[1])!r} is not an attr, input or output of this op"
            raise pointing("doc", line, 0, problem, fix)
        if entry:
            current = description
        current.append(line)
    docs = {name: _join_entry(*entry_lines) for name, entry_lines in entries.items()}
    return Doc(summary, "\n".join(description).strip("\n"), docs)


def _join_entry(first: str, *rest: str) -> str:
    indent = min((len(line) - len(line.lstrip(" ")) for line in rest if line), default=0)
    return "\n".join([first, *(line[indent:] for line in rest)]).rstrip("\n")
