"""Reads the notation of full types: ``DATASET[PRODUCT[NAMED("x")[TENSOR[FLOAT]]]]``."""

from __future__ import annotations

import json
import re
from collections.abc import Callable
from typing import NoReturn, TypeVar

from tfkit._arrays.dtypes import BY_NAME, DType
from tfkit._errors import InferenceError
from tfkit.fulltype._types import IDS, MAX_DEPTH, UNSET, FullType, is_message, not_an_id

MAX_LENGTH = 2_000_000

_TOKEN = re.compile(r'\s*(->|[A-Za-z_][A-Za-z0-9_]*|-?[0-9]+|"(?:[^"\\]|\\.)*+"|\S|$)')
_CONTEXT = 60  # characters shown on each side of a mistake
_Item = TypeVar("_Item")

# As in TensorFlow, bfloat16 is missing although BFLOAT16 exists.
_DTYPE_IDS = {
    BY_NAME[name]: FullType(name.upper())
    for name in (
        *("bool", "string", "half", "float", "double", "complex64", "complex128"),
        *(f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64)),
    )
} | {BY_NAME["variant"]: FullType("LEGACY_VARIANT")}


def of_dtype(dtype: DType | None) -> FullType:
    """The full type that TensorFlow gives a dtype; UNSET for most of the newer ones."""
    return _DTYPE_IDS.get(dtype, UNSET) if dtype else UNSET


class Scanner:
    """The tokens of a type or a rule, one at a time."""

    def __init__(self, text: str, what: str) -> None:
        if not isinstance(text, str):
            raise InferenceError(f"a {what} is read from text, not from {type(text).__name__}")
        if len(text) > MAX_LENGTH:
            raise InferenceError(f"a {what} is limited to {MAX_LENGTH:,} characters")
        self._text, self._what = text, what
        self.token, self.position, self._end, self._depth = "", 0, 0, 0
        self.take()

    def take(self) -> str:
        token, match = self.token, _TOKEN.match(self._text, self._end)
        assert match
        self.token, self.position, self._end = match[1], match.start(1), match.end()
        return token

    def accept(self, token: str) -> bool:
        if found := self.token == token:
            self.take()
        return found

    def fail(self, problem: str, position: int | None = None) -> NoReturn:
        at = self.position if position is None else position
        start = max(0, at - _CONTEXT)
        shown = "".join(c if c.isprintable() else " " for c in self._text[start : at + _CONTEXT])
        caret = " " * (at - start) + "^"
        raise InferenceError(
            f"bad {self._what} at column {at + 1}: {problem}\n  {shown}\n  {caret}"
        ) from None

    def label(self) -> str | int | None:
        """An optional ``("name")`` or ``(3)``."""
        if not self.accept("("):
            return None
        try:
            label: str | int = json.loads(self.token)
            FullType("ANY", label=label)
        except ValueError:
            self.fail('expected a "quoted name" or a 64-bit integer')
        self.take()
        if not self.accept(")"):
            self.fail("expected ')'")
        return label

    def arguments(self, item: Callable[[], _Item]) -> list[_Item]:
        """An optional ``[item, ...]``."""
        if not self.accept("["):
            return []
        self._depth += 1
        if self._depth >= MAX_DEPTH:
            self.fail(f"a type is limited to {MAX_DEPTH} levels")
        items = []
        while not self.accept("]"):
            items.append(item())
            if not self.accept(",") and self.token != "]":
                self.fail("expected ',' or ']'")
        self._depth -= 1
        return items


def parse(text: str) -> FullType:
    """Read a full type, such as ``"ARRAY[TENSOR[FLOAT]]"``.

    Raises
    ------
    InferenceError
        With a caret under the mistake.
    """
    scanner = Scanner(text, "full type")

    def one() -> FullType:
        if scanner.token not in IDS:
            is_word = scanner.token.isidentifier()
            scanner.fail(not_an_id(scanner.token) if is_word else "expected a type, such as FLOAT")
        name, label = scanner.take(), scanner.label()
        return FullType(name, scanner.arguments(one), label=label)

    result = one()
    if scanner.token:
        scanner.fail("expected the end of the type")
    return result


def as_full_type(value: object) -> FullType:
    """A FullType from one, its text or its proto. None is UNSET."""
    if isinstance(value, FullType):
        return value
    if isinstance(value, str):
        return parse(value)
    if is_message(value, "FullTypeDef"):
        return FullType.from_proto(value)
    if value is None:
        return UNSET
    raise InferenceError(f"expected a FullType or its text, not {type(value).__name__}")
