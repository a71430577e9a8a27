"""Reads the text of one value as the dtype that the signature wants."""

from __future__ import annotations

import json
import math
import re
import reprlib
from collections.abc import Callable, Iterable
from decimal import Decimal, InvalidOperation
from typing import Any

from tfkit._arrays.dtypes import DType
from tfkit._tables.columns import Field

_BOOLEANS = {"true": True, "false": False, "yes": True, "no": False, "1": True, "0": False}
_BOOLEANS |= {"t": True, "f": False, "y": True, "n": False, "1.0": True, "0.0": False}
_MARK_NAMES = {".": "point", ",": "comma"}
_MAX_DIGITS = 400
# The full-width digits and signs of East Asian keyboards, and the typographic minus.
_PLAIN_SIGNS = {ord(c) + 0xFEE0: c for c in "0123456789.,+-"} | {ord("\N{MINUS SIGN}"): "-"}


def _written_with(mark: str, other: str) -> re.Pattern[str]:
    gap = f"[{other} '\N{RIGHT SINGLE QUOTATION MARK}\N{NBSP}\N{NNBSP}\N{THIN SPACE}]"
    whole = f"[1-9][0-9]{{0,2}}(?:{gap}[0-9]{{3}})+|[0-9]*"
    return re.compile(f"([+-]?)({whole})(?:[{mark}]([0-9]*))?([eE][+-]?[0-9]+)?")


_NUMBER = {".": _written_with(".", ","), ",": _written_with(",", ".")}
_NOT_FINITE = re.compile(r"[+-]?(nan|inf|infinity)", re.IGNORECASE)


class BadValue(ValueError):
    """What is wrong with a value; the reader adds where it is."""


def _marks_that_fit(text: str) -> list[str]:
    return [mark for mark, pattern in _NUMBER.items() if pattern.fullmatch(text)]


def _tidy(text: str) -> str:
    """A number with plain digits, and its sign in front: accountants write (1.5) and 1.5-."""
    text = text.strip().translate(_PLAIN_SIGNS)
    if text[-1:] == "-" or (text[:1] == "(" and text[-1:] == ")"):
        return f"-{text[:-1] if text[-1] == '-' else text[1:-1]}"
    return text


def is_number(text: str) -> bool:
    if not any(map(str.isdigit, text)):
        return bool(_NOT_FINITE.fullmatch(text.strip()))
    return bool(_marks_that_fit(_tidy(text)))


class Parsers:
    """Parsers for one file, whose numbers all have the same decimal mark."""

    def __init__(self, mark: str | None = None, delimiter: str = ",") -> None:
        self._mark, self._delimiter = mark, delimiter

    def learn(self, numbers: Iterable[str]) -> None:
        """Take the mark from the first number that can be read in only one way."""
        if self._mark is None:
            marked = (text for text in numbers if "." in text or "," in text)
            fits = (_marks_that_fit(_tidy(text)) for text in marked if is_number(text))
            self._mark = next((marks[0] for marks in fits if len(marks) == 1), None)

    def _plain(self, text: str, *, whole: bool) -> str:
        """A number as Python writes it."""
        text = _tidy(text)
        if _NOT_FINITE.fullmatch(text):
            return text
        shown = reprlib.repr(text)
        if not is_number(text) or len(text) > _MAX_DIGITS:
            raise BadValue(f"{shown} is not a number" if text else "it is empty; fill it in")
        self.learn([text])
        mark = self._mark or self._likely_mark(text, whole=whole)
        if not (found := _NUMBER[mark].fullmatch(text)):
            raise BadValue(
                f"{shown} does not have the decimal {_MARK_NAMES[mark]} that the file's other "
                "numbers have, or that --decimal names"
            )
        sign, digits, fraction, exponent = found.groups("")
        if not digits + fraction:
            raise BadValue(f"{shown} is not a number")
        return f"{sign}{re.sub('[^0-9]', '', digits)}.{fraction}{exponent}"

    def _likely_mark(self, text: str, *, whole: bool) -> str:
        """For a number such as 1,234 that nothing else in the file explains."""
        usual, unusual = ",." if self._delimiter == ";" else ".,"
        if unusual in text or (whole and "," in text):
            raise BadValue(
                f"{reprlib.repr(text)} may have a decimal mark or a thousands separator; "
                "say which is the decimal mark with --decimal . or --decimal ,"
            )
        if usual in text:
            self._mark = usual  # so that a later number cannot change what this one meant
        return usual

    def _float(self, text: str) -> float:
        # Most values differ from Python's numbers in the decimal mark at most.
        if "_" not in text and (self._mark == "." or "." not in text):
            try:
                value = float(text.replace(",", ".") if self._mark == "," else text)
                if math.isfinite(value):
                    return value
            except ValueError:
                pass
        plain = self._plain(text, whole=False)
        if math.isinf(value := float(plain)) and not _NOT_FINITE.fullmatch(plain):
            raise BadValue(f"{reprlib.repr(text)} is too large")
        return value

    def _integer(self, text: str) -> int:
        if text.removeprefix("-").isdecimal() and len(text) < _MAX_DIGITS:
            return int(text)
        shown = reprlib.repr(text.strip())
        try:
            number = Decimal(self._plain(text, whole=True))
        except InvalidOperation:
            raise BadValue(f"{shown} is too large") from None
        if not number.is_finite() or number != number.to_integral_value():
            raise BadValue(f"{shown} is not a whole number")
        if number.adjusted() > _MAX_DIGITS:
            raise BadValue(f"{shown} is too large")
        _, digits, exponent = number.as_tuple()
        if int(exponent) > 0 and len(digits) > 3:
            raise BadValue(f"{shown} has lost digits, as spreadsheets do; export it in full")
        return int(number)

    def scalar_parser(self, dtype: DType) -> Callable[[str], Any]:
        parsers: dict[str, Callable[[str], Any]]
        parsers = {"S": str, "b": _boolean, "f": self._float, "c": _complex}
        return parsers.get(dtype._kind, self._integer)

    def parser(self, field: Field) -> Callable[[str], Any]:
        """For a field with one column, which may hold lists. None stands for no value."""
        scalar = self.scalar_parser(field.dtype)
        is_text = field.dtype == "string"
        is_vector = 1 not in field.row_sizes
        if is_text and not field.listed and not is_vector:
            return scalar
        may_be_blank = field.optional or (field.listed and field.shape is None)

        def parse(text: str) -> Any:
            bare = text.strip()
            if not bare and may_be_blank:
                return None
            if bare[:1] == "[" and bare[-1] == "]" and (is_vector or not is_text):
                try:
                    return json.loads(bare)
                except (ValueError, RecursionError):
                    if not is_text:  # as NumPy prints it: [1. 2.]
                        return list(map(scalar, _items(bare[1:-1])))
            if is_vector and not is_text and len(items := _items(bare)) > 1:
                return list(map(scalar, items))
            return scalar(text)

        return parse


def _items(text: str) -> list[str]:
    """The numbers of "1 2" or "1, 2". A comma without a space belongs to a number."""
    return text.replace(", ", " ").split()


def _boolean(text: str) -> bool:
    if (value := _BOOLEANS.get(text.strip().lower())) is None:
        raise BadValue(f"{reprlib.repr(text)} is not true, false, 1 or 0")
    return value


def _complex(text: str) -> complex:
    try:
        return complex(text.replace(" ", ""))
    except ValueError:
        raise BadValue(f"{reprlib.repr(text)} is not a complex number such as 1+2j") from None
