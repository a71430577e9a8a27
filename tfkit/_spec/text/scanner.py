"""A cursor over one spec string, and errors that point into it."""

from __future__ import annotations

import difflib
import re
from collections.abc import Iterable

from tfkit._errors import SpecError

SPACE = re.compile(r"[ \t\n\v\f\r]*")
_WINDOW = 70  # characters shown on each side of the caret


def pointing(what: str, text: str, position: int, problem: str, fix: str = "") -> SpecError:
    """An error that shows `text`, a caret under `position`, and the likely fix."""
    start = max(0, position - _WINDOW)
    before = ("..." if start else "") + _one_line(text[start:position])
    after = _one_line(brief(text[position:], _WINDOW))
    lines = [f"bad {what}: {problem}", f"    {before}{after}", f"    {' ' * len(before)}^"]
    return SpecError("\n".join([*lines, f"  {fix}"] if fix else lines))


def brief(text: str, limit: int = 60) -> str:
    return text if len(text) <= limit else text[:limit] + "..."


def nearest(word: str, choices: Iterable[str], *, cutoff: float = 0.6) -> str | None:
    """The choice that `word` is most likely a slip for."""
    folded = {choice.lower(): choice for choice in choices}
    found = difflib.get_close_matches(word[:60].lower(), folded, n=1, cutoff=cutoff)
    return folded[found[0]] if found else None


def _one_line(text: str) -> str:
    return "".join(c if c.isprintable() else ascii(c)[1:-1] for c in text)


class Scanner:
    """Consumes tokens, each with the blanks that follow it."""

    def __init__(self, what: str, text: str) -> None:
        self.what = what
        self.text = text
        self.position = 0
        self.blanks = SPACE

    @property
    def rest(self) -> str:
        return self.text[self.position :]

    def peek(self) -> str:
        return self.text[self.position : self.position + 1]

    def take(self, literal: str) -> bool:
        found = self.text.startswith(literal, self.position)
        if found:
            self._advance(self.position + len(literal))
        return found

    def match(self, pattern: re.Pattern[str]) -> str:
        """Consume what `pattern` matches here; "" if it doesn't."""
        found = pattern.match(self.text, self.position)
        if not found:
            return ""
        self._advance(found.end())
        return found[0]

    def error(self, problem: str, fix: str = "", *, at: int | None = None) -> SpecError:
        return pointing(self.what, self.text, self.position if at is None else at, problem, fix)

    def rewritten(self, start: int, end: int, replacement: str) -> str:
        """The advice to write this spec with `text[start:end]` replaced."""
        fixed = self.text[:start] + replacement + self.text[end:]
        if len(fixed) > 2 * _WINDOW:
            return f"write {_one_line(brief(replacement))} here" if replacement else "remove it"
        return f"did you mean: {_one_line(fixed.strip())}"

    def _advance(self, end: int) -> None:
        blanks = self.blanks.match(self.text, end)
        self.position = blanks.end() if blanks else end
