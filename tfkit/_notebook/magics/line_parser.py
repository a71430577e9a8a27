"""Splits a magic's line into Python expressions, NAME=VALUE pairs and options."""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field

from tfkit._errors import ArgumentError

_TOKEN = re.compile(
    r"""(?P<string>"{3}.*?"{3}|'{3}.*?'{3}|"(?:\\.|[^"\\])*"|'(?:\\.|[^'\\])*')"""
    r"|(?P<space>\s+)|[^\s\"'#()\[\]{}]+|.",
    re.DOTALL,
)
_OPERATOR = re.compile(r"[-+*/%@&|^<>=!]+")
_PAIR = re.compile(r"([^\W\d]\w*)\s*=(?!=)\s*(.*)", re.DOTALL)
_OPTION = re.compile(r"(--[a-z][\w-]*)(?:=(.*))?", re.DOTALL)


@dataclass
class Line:
    """The source text of each argument."""

    positional: list[str] = field(default_factory=list)
    named: dict[str, str] = field(default_factory=dict)
    options: dict[str, str] = field(default_factory=dict)


def parse_line(text: str, options: Mapping[str, bool]) -> Line:
    """`options` says, for each option that there is, whether it takes a value."""
    line, words = Line(), iter(_join_operators(_words(text)))
    for word in words:
        if option := _OPTION.fullmatch(word):
            name, value = option.groups()
            if name not in options:
                raise ArgumentError(f"there is no option {name}")
            if options[name] and not (value := value or next(words, "")):
                raise ArgumentError(f"{name} needs a value")
            if not options[name] and value is not None:
                raise ArgumentError(f"{name} takes no value")
            line.options[name] = ",".join(filter(None, [line.options.get(name), value]))
        elif pair := _PAIR.fullmatch(word):
            if pair[1] in line.named:
                raise ArgumentError(f"{pair[1]!r} is given twice")
            line.named[pair[1]] = pair[2]
        else:
            line.positional.append(word)
    return line


def _words(text: str) -> Iterator[str]:
    """Spaces separate words, except in brackets and strings. A comma after a word is dropped."""
    pieces: list[str] = []
    depth = 0
    for token in _TOKEN.finditer(f"{text} "):
        piece = token[0]
        if piece in ("'", '"'):
            raise ArgumentError(f"the quote in {text[token.start() :][:40]!r} is never closed")
        if depth == 0 and (token["space"] or piece == "#"):
            if word := "".join(pieces).removesuffix(","):
                yield word
            if piece == "#":
                return
            pieces = []
            continue
        pieces.append(piece)
        depth += (piece in ("(", "[", "{")) - (piece in (")", "]", "}"))
        if depth < 0:
            raise ArgumentError(f"the {piece!r} in {''.join(pieces)[-40:]!r} closes nothing")
    if depth:
        raise ArgumentError(f"a bracket in {''.join(pieces).strip()[:40]!r} is never closed")


def _join_operators(words: Iterator[str]) -> list[str]:
    """Makes one word of `x + 1` and of `pole = 0.5`, but two of `x -1`."""
    groups: list[list[str]] = []
    is_open = False
    for word in words:
        is_operator = bool(_OPERATOR.fullmatch(word))
        if groups and (is_open or is_operator):
            groups[-1].append(word)
        else:
            groups.append([word])
        is_open = is_operator or word.endswith("=")
    return [" ".join(group) for group in groups]
