"""A kernel's source as one text, which holds every file of the user's that it is made from.

That text is hashed, compiled, sent to workers and saved in models, so an edit on disk can't come
between them. What is added to the Cython is in comments:

    #@ line 1 of "kernel.pyx"       the next line is that one
    #@ header "gain.h"              a C header, whose lines follow
    #| const float GAIN = 2;

`Op.compile` gives finished C++ instead, which defines the tk_kernel itself. Its first line has its
instances, and the Python package whose folder holds its headers:

    #@ c++ {"dtypes": [{"T": "float32"}], "include": "pythran"}
"""

from __future__ import annotations

import functools
import importlib.util
import json
import os
import re
import sys
import textwrap
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from tfkit._errors import ArgumentError, BuildError

LONGEST_CODE = 1_000_000

_CPP_MARK = "#@ c++ "
_STRING = r'"(?:[^"\\\n]|\\.)*"'
_LINE_MARK = re.compile(rf"^#@ line (\d+) of ({_STRING})$", re.MULTILINE)
_HEADER_MARK = re.compile(rf"^#@ header ({_STRING})\n", re.MULTILINE)
# Comments and strings are matched too, so that nothing inside them is taken for an include.
_INCLUDE = re.compile(
    r"""^(?P<indent>[ \t]*)include[ \t]*(?P<quote>["'])(?P<name>[^\n]+?)(?P=quote)[^\n]*\n"""
    r"""|\#[^\n]*|(?P<opening>\"\"\"|'''|"|')(?:\\.|.)*?(?P=opening)""",
    re.MULTILINE | re.DOTALL,
)
_HEADER_USE = re.compile(r"""(\bextern\s+from\s+["']|#[ \t]*include[ \t]*\\?")([^"'\\\n<]+)""")
_COMPUTED_USE = re.compile(r'^[ \t]*#[ \t]*include[ \t]+\w|__has_include\s*\(\s*"', re.MULTILINE)


class FinishedCpp(NamedTuple):
    code: str
    dtypes: list[dict[str, str]]
    package: str

    @property
    def include_folder(self) -> Path:
        if not (spec := importlib.util.find_spec(self.package)) or not spec.origin:
            raise BuildError(f"this kernel needs the headers of {self.package}; install that")
        return Path(spec.origin).parent


@dataclass(frozen=True)
class Source:
    text: str
    folder: Path | None = None  # of the .pyx file, if it was read from one

    @classmethod
    def read(cls, given: object) -> Source:
        """From Cython in a str, the path of a .pyx file, or the `text` of an earlier Source."""
        if isinstance(given, os.PathLike) or (
            isinstance(given, str) and given.endswith(".pyx") and "\n" not in given
        ):
            path = _located(Path(given))
            headers = _Headers(path.parent)
            code = _limited(_flattened(path, headers, ()))
            return cls(code + headers.text(), path.parent)
        if not isinstance(given, str):
            raise ArgumentError(
                "a native kernel is Cython source in a str, or the path of a .pyx file, "
                f"not {type(given).__name__}"
            )
        if given.startswith(_CPP_MARK):
            return cls(given)
        if _LINE_MARK.match(given) or _HEADER_MARK.search(given):
            _limited(cls(given).code)
            return cls(given)
        code, headers = _normalized(_limited(given), "the native kernel"), _Headers(Path())
        renamed = headers.gather(code, Path(), "")
        # Only the compiler can tell which file a macro names, so it gets them all from the disk.
        is_computed = any(map(_COMPUTED_USE.search, headers.texts.values()))
        return cls(code if is_computed else renamed + headers.text())

    @functools.cached_property
    def code(self) -> str:
        """The Cython alone."""
        return _HEADER_MARK.split(self.text, maxsplit=1)[0]

    @property
    def finished_cpp(self) -> FinishedCpp | None:
        if not self.text.startswith(_CPP_MARK):
            return None
        first, _, code = self.text.removeprefix(_CPP_MARK).partition("\n")
        facts = json.loads(first)
        return FinishedCpp(code, facts["dtypes"], os.path.basename(facts["include"]))

    @property
    def stretches(self) -> list[tuple[int, str, int]]:
        """Where each run of a file's lines starts: (line of `code`, file, line of that file)."""
        return [
            (self.code.count("\n", 0, mark.start()) + 2, json.loads(mark[2]), int(mark[1]))
            for mark in _LINE_MARK.finditer(self.code)
        ]

    def place(self, line: int) -> tuple[str, int]:
        """The file and the line where the user wrote a line of `code`. A str has the file ""."""
        stretches = self.stretches or [(1, "", 1)]
        start, file, first = max((s for s in stretches if s[0] <= line), default=stretches[0])
        return file, max(first + line - start, 1) if line else 0

    def write_headers(self, folder: Path) -> None:
        parts = _HEADER_MARK.split(self.text)
        for name, lines in zip(map(json.loads, parts[1::2]), parts[2::2], strict=True):
            if Path(name).is_absolute() or ".." in Path(name).parts:
                raise BuildError(f"the native kernel's header {name!r} lies outside its folder")
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            (folder / name).write_text(re.sub(r"(?m)^#\| ?", "", lines), encoding="utf-8")


def _located(path: Path) -> Path:
    """A relative path is looked for beside the module that gave it, then in the working folder."""
    frame = sys._getframe()
    while frame.f_back and frame.f_globals.get("__name__", "").startswith("tfkit."):
        frame = frame.f_back
    beside = Path(frame.f_globals.get("__file__") or "").parent / path
    return (beside if beside.is_file() else path).absolute()


def _limited(code: str) -> str:
    if len(code) > LONGEST_CODE:
        raise BuildError(f"a native kernel has at most {LONGEST_CODE:,} characters")
    return code


def _plain_lines(text: str) -> str:
    return re.sub(r"\r\n?", "\n", text.removeprefix("\ufeff"))


def _normalized(code: str, name: str) -> str:
    """The code as Cython reads it. No line moves."""
    if found := re.search("[\0\ud800-\udfff]", code):
        line = code.count("\n", 0, found.start()) + 1
        raise BuildError(f"line {line} of {name} holds {found[0]!a}; remove it")
    return textwrap.dedent(_plain_lines(code)).rstrip() + "\n"


def _flattened(path: Path, headers: _Headers, includers: tuple[Path, ...], where: str = "") -> str:
    """A file's code, with each file that it includes in place."""
    if path.resolve() in includers:
        raise BuildError(f"{where}{path} includes itself")
    try:
        with path.open(encoding="utf-8") as file:
            code = _normalized(_limited(file.read(LONGEST_CODE + 1)), str(path))
    except OSError as error:
        raise BuildError(f"{where}cannot read the native kernel {path}: {error.strerror}") from None
    except UnicodeDecodeError:
        raise BuildError(f"{where}{path} is not UTF-8 text; save it as that") from None
    code = headers.gather(code, path.parent, "")
    label = json.dumps(os.path.relpath(path, headers.base))
    text, done = f"#@ line 1 of {label}\n", 0
    for found in _INCLUDE.finditer(code):
        if name := found["name"]:
            line = code.count("\n", 0, found.end())
            inner = headers.find(name, path.parent) or path.parent / name
            included = _flattened(
                inner, headers, (*includers, path.resolve()), f"{path}, line {line}: "
            )
            text += code[done : found.start()]
            text += textwrap.indent(included, found["indent"], lambda s: not s.startswith("#@"))
            text, done = _limited(f"{text}#@ line {line + 1} of {label}\n"), found.end()
    return text + code[done:]


class _Headers:
    """The C headers that a kernel names by their path, directly or through one another."""

    def __init__(self, base: Path) -> None:
        self.base = base
        self.texts: dict[str, str] = {}
        self._folders_outside: dict[Path, int] = {}

    def find(self, name: str, folder: Path) -> Path | None:
        return next((p for p in (folder / name, self.base / name) if os.path.isfile(p)), None)

    def gather(self, text: str, folder: Path, new_folder: str) -> str:
        """Takes the headers that a text uses, and gives the text with their new paths."""

        def renamed(use: re.Match[str]) -> str:
            path = self.find(use[2], folder)
            return use[1] + os.path.relpath(self._take(path), new_folder or ".") if path else use[0]

        return _HEADER_USE.sub(renamed, text)

    def _take(self, path: Path) -> str:
        real = path.parent.resolve()
        name = os.path.relpath(real / path.name, self.base.resolve())
        if name.startswith("../"):
            number = self._folders_outside.setdefault(real, len(self._folders_outside) + 1)
            name = f"outside{number}/{path.name}"
        if name not in self.texts:
            self.texts[name] = ""  # it may use itself
            try:
                text = path.read_text(encoding="utf-8", errors="surrogateescape")
            except OSError as error:
                raise BuildError(f"cannot read the header {path}: {error.strerror}") from None
            # A byte that is not UTF-8 can only be in a comment or a literal.
            text = re.sub("[\0\udc80-\udcff]", lambda c: f"\\{ord(c[0]) & 255:03o}", text)
            self.texts[name] = self.gather(_plain_lines(text), path.parent, os.path.dirname(name))
        return name

    def text(self) -> str:
        return "".join(self._lines())

    def _lines(self) -> Iterator[str]:
        for name, text in self.texts.items():
            yield f"#@ header {json.dumps(name)}\n"
            yield from (f"#| {line}\n" for line in text.removesuffix("\n").split("\n"))
