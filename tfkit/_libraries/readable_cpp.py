"""Rewrites a kernel's generated C++ for people to read. What it computes stays the same."""

from __future__ import annotations

import re
from collections.abc import Iterator

from tfkit.codegen._cpp_text import comment

_WIDTH = 100
_MARK = re.compile(r'#line (\d+) "(\w+)(@\d+)?"')
_LITERAL = r"""(?:"(?:\\.|[^"\\\n])*"|'(?:\\.|[^'\\\n])+')"""
_NAME = re.compile(rf"{_LITERAL}|\b(__pyx_\w+)")
_PREFIX = re.compile(r"__pyx_(?:[a-z]{1,2}_)?(?:6kernel_)?")
_NOISE = re.compile(rf"({_LITERAL})|\s*/\*.*?\*/|(?<=\S) (?=[ ,)])|^#pragma GCC visibility.*")
_BREAK = re.compile(rf"{_LITERAL}|(?<=[,;{{:])( )|( )(?=\|\| |&& )")


def readable(cpp: str, code: str) -> str:
    """`code` is the Cython that `cpp` came from; each of its lines becomes a comment."""
    return _with_plain_names("\n".join(_lines(cpp, code.split("\n"))) + "\n")


def _lines(cpp: str, code: list[str]) -> Iterator[str]:
    is_users, number, shown = False, 0, 0
    for line in cpp.split("\n"):
        if mark := _MARK.fullmatch(line):
            is_users = not mark[3] and mark[2] != "glue"
            number = int(mark[1]) if mark[3] else 0
        elif is_users or line.endswith("\\"):
            yield line
        elif (line := _NOISE.sub(r"\1", line)).strip():
            indent = line[: len(line) - len(line.lstrip())]
            starts_function = not indent and ") {" in line
            if starts_function:
                yield ""
            is_from_code = indent or (starts_function and "__pyx_f_" in line.partition("(")[0])
            # A function's declarations and its end have the number of its first line.
            if is_from_code and 0 < number <= len(code) and (number > shown or starts_function):
                yield from (indent + text for text in comment(code[number - 1].strip()))
                shown = number
            yield from _wrapped(line, indent)


def _wrapped(line: str, indent: str) -> Iterator[str]:
    while len(line) > _WIDTH and not line.lstrip().startswith("#") and "//" not in line:
        gaps = [gap.start() for gap in _BREAK.finditer(line) if gap[1] or gap[2]]
        fitting = [gap for gap in gaps if gap <= _WIDTH] or gaps[:1]
        if not (fitting := [gap for gap in fitting if line[:gap].strip()]):
            break
        end = next(
            (gap for gap in fitting if line[gap - 3 : gap].endswith((";", ") {"))), fitting[-1]
        )
        yield line[:end]
        line = f"{indent}    {line[end + 1 :]}"
    yield line


def _with_plain_names(text: str) -> str:
    """Cython's `__pyx_v_size` becomes `size_`, which no macro of any platform is called."""
    taken = set(re.findall(r"\w+", text))
    names: dict[str, str] = {}
    for old in dict.fromkeys(filter(None, _NAME.findall(text))):
        stem = _PREFIX.sub("", old, count=1)
        stem = stem if stem[:1].isalpha() else f"t{stem}"
        new, count = f"{stem}_", 1
        while new in taken:
            new = f"{stem}_{(count := count + 1)}"
        taken.add(names.setdefault(old, new))
    return _NAME.sub(lambda found: names.get(found[1], found[0]), text)
