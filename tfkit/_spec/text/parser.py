"""Reads the spec strings of attrs, inputs and outputs."""

from __future__ import annotations

import re
from collections.abc import Mapping
from typing import Any

from tfkit._arrays.dtypes import BY_NAME, DType
from tfkit._errors import SpecError
from tfkit._spec.arguments import ArgSpec, AttrSpec
from tfkit._spec.text.defaults import FIELDS, read_default, read_string
from tfkit._spec.text.scanner import Scanner, brief, nearest

ATTR_NAME = re.compile(r"[A-Za-z][A-Za-z0-9_]*")
ARG_NAME = re.compile(r"[a-z][a-z0-9_]*")
MAX_SPEC_LENGTH = 1_000_000

_WORD = re.compile(r"[\w.]+")
_NAME_LIKE = re.compile(r"[^\s:]+")
_LIST_OPEN = re.compile(r"list[ \t\n\v\f\r]*\(")
_REF_OPEN = re.compile(r"Ref[ \t\n\v\f\r]*\(")
_GREATER = re.compile(r">\s*(-?[0-9]{1,18})")
_MINIMUM = re.compile(r"-?[0-9]{1,30}")


def _dtypes(names: str) -> tuple[DType, ...]:
    return tuple(BY_NAME[name] for name in names.split())


_NUMBERS = _dtypes(
    "float double int32 uint8 int16 int8 complex64 int64 qint8 quint8 qint32 bfloat16 "
    "qint16 quint16 uint16 complex128 half uint32 uint64"
)
_REALS = tuple(dtype for dtype in _NUMBERS if dtype._kind not in "cq")
_CLASSES = {
    "numbertype": _NUMBERS,
    "numerictype": _NUMBERS,
    "realnumbertype": _REALS,
    "quantizedtype": tuple(dtype for dtype in _NUMBERS if dtype._kind == "q"),
}
_SET_ITEMS = {
    **{name: (dtype,) for name, dtype in BY_NAME.items() if "_" not in name},
    **_CLASSES,
    "realnumerictype": _REALS,
}
_KIND_SLIPS = {"str": "string", "bytes": "string", "dtype": "type", "any": "type"}
_KIND_OF_DTYPE = {"i": "int", "u": "int", "f": "float"}
_DTYPE_SLIPS = {"int": "int32", "long": "int64", "str": "string", "bytes": "string"}


def parse_attr(text: str) -> AttrSpec:
    """Read ``name: type [>= minimum] [= default]``."""
    scanner = _start("attr", text)
    name = _read_name(scanner, ATTR_NAME)
    is_list = bool(scanner.match(_LIST_OPEN))
    kind, allowed = _read_kind(scanner, is_list)
    if is_list and not scanner.take(")"):
        raise scanner.error("expected ')'", "a list has one element type, as in 'list(int) >= 1'")
    minimum = _read_minimum(scanner, is_list or kind == "int")
    default = read_default(scanner, kind, is_list) if scanner.take("=") else None
    if scanner.rest:
        fix = "only '>= minimum' and '= default' may follow the type"
        raise scanner.error("unexpected text after the type", fix)
    return AttrSpec(name, f"list({kind})" if is_list else kind, minimum, allowed, "", default)


def parse_arg(what: str, text: str, attrs: Mapping[str, AttrSpec]) -> ArgSpec:
    """Read ``name: T``, ``name: N*T``, or either in ``Ref(...)``."""
    scanner = _start(what, text)
    name = _read_name(scanner, ARG_NAME)
    is_ref = bool(scanner.match(_REF_OPEN))
    start, word = _read_type_word(scanner)
    count = ""
    if scanner.take("*"):
        if not ATTR_NAME.fullmatch(word) or word in BY_NAME:
            fix = "write 'N*T', and declare N: int in attrs"
            raise scanner.error("a list's length is the name of an int attr", fix, at=start)
        count = word
        start, word = _read_type_word(scanner)
    source = _resolve_type(scanner, start, word, attrs)
    if is_ref and not scanner.take(")"):
        raise scanner.error("expected ')'", "write it like 'Ref(float)'")
    if scanner.rest:
        fix = {
            "=": f"an {what} has no default; only an attr can",
            ",": f"give each {what} a string of its own",
            "[": "shapes go in the op's shape rule, not in its spec",
        }.get(scanner.peek(), scanner.rewritten(scanner.position, len(text), ""))
        raise scanner.error("unexpected text after the type", fix)
    return ArgSpec(name, number_attr=count, is_ref=is_ref, **source)


def _start(what: str, text: str) -> Scanner:
    if not isinstance(text, str):
        raise SpecError(f"an {what} spec is a string like 'x: float', not a {type(text).__name__}")
    scanner = Scanner(what, text)
    if len(text) > MAX_SPEC_LENGTH:
        raise scanner.error(f"it is longer than the limit of {MAX_SPEC_LENGTH:,} characters")
    if bad := re.search("[\0\ud800-\udfff]", text):
        fix = r"in a string, write an escape such as \000"
        raise scanner.error("a spec can't hold this character", fix, at=bad.start())
    return scanner


def _read_name(scanner: Scanner, pattern: re.Pattern[str]) -> str:
    if scanner.peek().isspace():
        raise scanner.error(
            "a spec can't begin with a space",
            scanner.rewritten(0, len(scanner.text) - len(scanner.text.lstrip()), ""),
        )
    name = scanner.match(_NAME_LIKE)
    if not pattern.fullmatch(name):
        good = pattern.match(name)
        guess = re.sub(r"[^A-Za-z0-9]+", "_", name).lstrip("_0123456789")
        letters = "letters"
        if pattern is ARG_NAME:
            guess = re.sub(r"(?<=[a-z0-9])(?=[A-Z])", "_", guess).lower()
            letters = "lower-case letters"
        raise scanner.error(
            f"an {scanner.what}'s name has {letters}, digits and '_', and begins with a letter",
            scanner.rewritten(0, len(name), guess or "name"),
            at=good.end() if good else 0,
        )
    if not scanner.take(":"):
        fix = scanner.rewritten(len(name), scanner.position, ": " if scanner.rest else ": float")
        raise scanner.error("expected ':' and a type after the name", fix, at=len(name))
    return name


def _read_kind(scanner: Scanner, in_list: bool) -> tuple[str, tuple[Any, ...] | None]:
    start = scanner.position
    if scanner.take("{"):
        return _read_set(scanner, start)
    word = scanner.match(_WORD)
    if word in FIELDS:
        return word, None
    if word in _CLASSES:
        return "type", _CLASSES[word]
    if word.lower() == "list":
        problem = "lists don't nest" if in_list else "a list's element type goes in parentheses"
        raise scanner.error(problem, "write it like 'list(int)'", at=start)
    if dtype := BY_NAME.get(word):
        guess = _KIND_OF_DTYPE.get(dtype._kind, f"{{{word}}}")
    else:
        guess = _KIND_SLIPS.get(word) or nearest(word, [*FIELDS, *_CLASSES]) or ""
    fix = f"use one of {', '.join(FIELDS)}, a {{set}} or a list(...)"
    raise scanner.error(
        f"{brief(word)!r} is not an attr type" if word else "expected the attr's type",
        scanner.rewritten(start, start + len(word), guess) if guess else fix,
        at=start,
    )


def _read_set(scanner: Scanner, opening: int) -> tuple[str, tuple[Any, ...]]:
    of_strings = scanner.peek() in ("'", '"')
    items: list[Any] = []
    while not (items and scanner.take("}")):
        items += [read_string(scanner)] if of_strings else _read_set_item(scanner, opening, items)
        if not scanner.take(",") and scanner.peek() != "}":
            end = len(scanner.text[: scanner.position].rstrip())
            missing = "}" if scanner.peek() in ("", ")", "=") else ","
            raise scanner.error("expected ',' or '}'", scanner.rewritten(end, end, missing))
    return "string" if of_strings else "type", tuple(items)


def _read_set_item(scanner: Scanner, opening: int, earlier: list[Any]) -> tuple[DType, ...]:
    start = scanner.position
    word = scanner.match(_WORD)
    if word in _SET_ITEMS:
        return _SET_ITEMS[word]
    problem = f"{brief(word)!r} is not a dtype"
    fix = "a set holds either dtypes, as {float, int32}, or quoted strings, as {'a', 'b'}"
    if not word:
        problem = "expected a dtype"
    elif word in BY_NAME:
        problem, fix = (
            f"TensorFlow can't read {word} in a set",
            "use 'type', which allows any dtype",
        )
    elif word[0].isdigit():
        fix = "a set can't hold numbers; use 'int', with '>= minimum' if that helps"
    elif guess := _guess_dtype(word, list(_SET_ITEMS)):
        fix = scanner.rewritten(start, start + len(word), guess)
    elif not earlier and (end := scanner.text.find("}", opening)) > 0:
        words = (item.strip().strip("'\"") for item in scanner.text[opening + 1 : end].split(","))
        problem += "; strings in a set go in quotes"
        fix = scanner.rewritten(opening + 1, end, ", ".join(f"'{w}'" for w in words if w))
    raise scanner.error(problem, fix, at=start)


def _guess_dtype(word: str, choices: list[str]) -> str | None:
    bare = re.sub(r"^(dt_|tf\.|np\.)|(_ref)+$", "", word.lower())
    return _DTYPE_SLIPS.get(bare) or nearest(bare, choices, cutoff=0.75)


def _read_minimum(scanner: Scanner, may_have_one: bool) -> int | None:
    start = scanner.position
    if strict := _GREATER.match(scanner.text, start):
        fix = scanner.rewritten(start, strict.end(), f">= {int(strict[1]) + 1}")
        raise scanner.error("a minimum is written with '>='", fix)
    if not scanner.take(">="):
        return None
    if not may_have_one:
        fix = "check the range in the kernel instead"
        raise scanner.error("only an int or a list can have a minimum", fix, at=start)
    start = scanner.position
    digits = scanner.match(_MINIMUM)
    if not digits or not -(2**63) <= int(digits) < 2**63:
        raise scanner.error("a minimum is a 64-bit integer", "write it like '>= 1'", at=start)
    return int(digits)


def _read_type_word(scanner: Scanner) -> tuple[int, str]:
    start = scanner.position
    if word := scanner.match(_WORD):
        return start, word
    fix = "write it like 'x: float', 'x: T' or 'x: N*T'"
    if scanner.peek() == "{":
        fix = f"write 'T' here, and declare T: {brief(scanner.rest)!s} in attrs"
    raise scanner.error("expected a dtype or the name of a type attr", fix)


def _resolve_type(
    scanner: Scanner, start: int, word: str, attrs: Mapping[str, AttrSpec]
) -> dict[str, Any]:
    if word in BY_NAME:
        return {"dtype": BY_NAME[word]}
    if attr := attrs.get(word):
        if attr.kind == "type":
            return {"type_list_attr" if attr.is_list else "type_attr": word}
        problem, fix = f"attr {word!r} is of type {attr.type}", f"declare {word}: type in attrs"
        raise scanner.error(f"{problem}, so it can't give a dtype", fix, at=start)
    fix = f"declare {brief(word)}: type in attrs"
    type_attrs = [name for name, attr in attrs.items() if attr.kind == "type"]
    if word == "list":
        fix = "for a list write 'N*float', and declare N: int in attrs"
    elif word.lower() == "ref":
        fix = "a reference is written 'Ref(float)' or 'Ref(N*T)'"
    elif word in _CLASSES:
        fix = f"write 'T' here, and declare T: {word} in attrs"
    elif guess := _guess_dtype(word, [*BY_NAME, *type_attrs]):
        fix = scanner.rewritten(start, start + len(word), guess)
    raise scanner.error(f"{brief(word)!r} is neither a dtype nor a type attr", fix, at=start)
