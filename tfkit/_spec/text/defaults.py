"""Defaults as text: the reduced text-proto dialect that TensorFlow's spec parser reads."""

from __future__ import annotations

import math
import re
import struct
from collections.abc import Iterator
from typing import Any

from tfkit._arrays import dtypes
from tfkit._spec.protos import message_class
from tfkit._spec.text.scanner import Scanner, brief, nearest

# The field of AttrValue, and of its ListValue, that holds each kind of attr.
FIELDS = {
    "string": "s",
    "int": "i",
    "float": "f",
    "bool": "b",
    "type": "type",
    "shape": "shape",
    "tensor": "tensor",
    "func": "func",
}
MAX_NESTING = 32

_BLANKS = re.compile(r"(?:[ \t\n\v\f\r]+|#[^\n]*)*+")
_WORD = re.compile(r"[A-Za-z0-9_]+")
_TOKEN = re.compile(r"[A-Za-z0-9_.+-]+")
_INTEGER = re.compile(r"(?!-?00)[+-]?[0-9]{1,30}")
_DECIMAL = re.compile(r"(?!-?00)[+-]?(([0-9]+(\.[0-9]*)?|\.[0-9]+)(e[+-]?[0-9]+)?|inf(inity)?|nan)")
_HEX = re.compile(r"[+-]?0x[0-9a-f]{1,16}")
_QUOTED = re.compile(r"""'(?:[^'\\]|\\.)*+'|"(?:[^"\\]|\\.)*+\"""", re.DOTALL)
_ESCAPE = re.compile(rb"\\([0-7]{1,3}|[xX][0-9a-fA-F]+|u[0-9a-fA-F]{4}|U[0-9a-fA-F]{8}|.)", re.S)
_LETTER_ESCAPES = dict(zip(b"abfnrtv\\?'\"", b"\a\b\f\n\r\t\v\\?'\"", strict=True))
_SPELLED = {"\n": r"\n", "\t": r"\t", "\r": r"\r", "\\": r"\\", "'": r"\'"}
_BOOLS = {"true": True, "True": True, "1": True, "false": False, "False": False, "0": False}
_BOOL_SLIPS = {
    **dict.fromkeys(("true", "t", "yes", "y", "on"), "true"),
    **dict.fromkeys(("false", "f", "no", "n", "off"), "false"),
}
_CLOSERS = {"{": "}", "<": ">"}
_MESSAGE_EXAMPLES = {
    "TensorShapeProto": "{ dim { size: 2 } dim { size: -1 } }, or { unknown_rank: true }",
    "TensorProto": "{ dtype: DT_INT32 tensor_shape { dim { size: 2 } } int_val: [1, 2] }",
    "NameAttrList": "{ name: 'f' }",
}


def to_float32(value: float) -> float:
    """Round to the nearest 32-bit float; past its range, to infinity."""
    try:
        rounded: float = struct.unpack("<f", struct.pack("<f", value))[0]
    except OverflowError:
        return math.copysign(math.inf, value)
    return rounded


def read_default(scanner: Scanner, kind: str, is_list: bool) -> bytes:
    """Read the rest of an attr's spec as its default, and return the AttrValue's bytes."""
    value = message_class("AttrValue")()
    scanner.blanks = _BLANKS
    scanner.take("")
    start = scanner.position
    if is_list:
        if scanner.peek() != "[":
            inside = scanner.rest.strip().removeprefix("(").removesuffix(")")
            fix = scanner.rewritten(start, len(scanner.text), f"[{inside}]")
            raise scanner.error("a list's default goes in brackets", fix)
        value.list.SetInParent()
        end = _read_list(scanner, value.list, FIELDS[kind], 0)
        if scanner.text[end:].strip():  # not even a comment may follow a list
            scanner.position = end
    else:
        _read_value(scanner, value, FIELDS[kind], 0)
    if scanner.rest:
        fix = scanner.rewritten(scanner.position, len(scanner.text), "")
        if ">=" in scanner.rest:
            fix = "the minimum comes first, as in 'n: int >= 1 = 4'"
        raise scanner.error("unexpected text after the default", fix)
    encoded: bytes = value.SerializeToString(deterministic=True)
    return encoded


def read_string(scanner: Scanner) -> bytes:
    """Read one quoted literal with C escapes."""
    start = scanner.position
    if literal := scanner.match(_QUOTED):
        try:
            return _ESCAPE.sub(_unescape, literal[1:-1].encode())
        except ValueError as error:
            raise scanner.error(str(error), r"write \\ for a backslash", at=start) from None
    if scanner.peek() in ("'", '"'):
        raise scanner.error("this quote is never closed", f"end the string with {scanner.peek()}")
    word = scanner.match(_TOKEN)
    fix = scanner.rewritten(start, start + len(word), f"'{word}'")
    raise scanner.error("a string goes in quotes", fix, at=start)


def _unescape(match: re.Match[bytes]) -> bytes:
    body = match[1]
    try:
        if body[0] in b"01234567":
            return bytes([int(body, 8)])
        if body[0] in b"xX":
            return bytes([int(body[1:], 16)])
        if body[0] in b"uU":
            return chr(int(body[1:], 16)).encode()
        return bytes([_LETTER_ESCAPES[body[0]]])
    except (KeyError, ValueError, OverflowError):
        escape = brief(match[0].decode(errors="replace"), 12)
        raise ValueError(f"{escape!r} is not a valid escape") from None


def _is_repeated(message: Any, name: str) -> bool:
    value = getattr(message, name)
    return hasattr(value, "append") or hasattr(value, "GetEntryClass")


def _read_list(scanner: Scanner, message: Any, name: str, depth: int) -> int:
    """Read `[a, b]` into a repeated field; return the position just past the bracket."""
    scanner.take("[")
    if scanner.peek() != "]" or depth:
        _read_value(scanner, message, name, depth)
        while scanner.peek() == ",":
            comma = scanner.position
            scanner.take(",")
            if scanner.peek() == "]":
                fix = scanner.rewritten(comma, scanner.position, "")
                raise scanner.error("a list can't end with a comma", fix, at=comma)
            _read_value(scanner, message, name, depth)
    end = scanner.position
    if not scanner.take("]"):
        fix = scanner.rewritten(
            len(scanner.text[:end].rstrip()), end, ", " if scanner.rest else "]"
        )
        raise scanner.error("expected ',' or ']'", fix)
    return end + 1


def _read_value(scanner: Scanner, message: Any, name: str, depth: int) -> None:
    field = message.DESCRIPTOR.fields_by_name[name]
    target = getattr(message, name)
    if hasattr(target, "GetEntryClass"):
        entry = target.GetEntryClass()()
        _read_message(scanner, entry, depth + 1)
        target[entry.key].CopyFrom(entry.value)
    elif field.message_type:
        _read_message(scanner, target.add() if hasattr(target, "add") else target, depth + 1)
    else:
        start = scanner.position
        value = _read_scalar(scanner, field)
        try:
            target.append(value) if hasattr(target, "append") else setattr(message, name, value)
        except ValueError:
            problem = "isn't UTF-8" if isinstance(value, bytes) else "is out of range"
            raise scanner.error(f"this value {problem}", at=start) from None


def _read_message(scanner: Scanner, message: Any, depth: int) -> None:
    descriptor = message.DESCRIPTOR
    if depth > MAX_NESTING:
        raise scanner.error(f"the default is nested deeper than the limit of {MAX_NESTING}")
    closer = _CLOSERS.get(scanner.peek())
    if closer is None:
        example = _MESSAGE_EXAMPLES.get(descriptor.name, "{ field: value }")
        raise scanner.error("this value is a message in braces", f"write it like {example}")
    scanner.take(scanner.peek())
    message.SetInParent()
    seen = set()
    while not scanner.take(closer):
        start = scanner.position
        name = scanner.match(_WORD)
        if not name:
            fix = "only spaces go between fields" if scanner.peek() in (",", ";") else ""
            raise scanner.error(f"expected a field or '{closer}'", fix)
        field = descriptor.fields_by_name.get(name)
        if field is None:
            fix = f"its fields are {', '.join(descriptor.fields_by_name)}"
            raise scanner.error(f"{descriptor.name} has no field {brief(name)!r}", fix, at=start)
        if not scanner.take(":") and not field.message_type:
            raise scanner.error(f"expected ':' after {name}")
        if not _is_repeated(message, name):
            key = field.containing_oneof.name if field.containing_oneof else name
            if key in seen:
                raise scanner.error(f"{key!r} is set twice", "keep one of them", at=start)
            seen.add(key)
        elif scanner.peek() == "[":
            _read_list(scanner, message, name, depth)
            continue
        _read_value(scanner, message, name, depth)


def _read_scalar(scanner: Scanner, field: Any) -> Any:
    if field.cpp_type == field.CPPTYPE_STRING:
        return read_string(scanner)
    start = scanner.position
    token = scanner.match(_TOKEN)
    word = token.lower()
    guess = None
    if field.cpp_type == field.CPPTYPE_BOOL:
        if token in _BOOLS:
            return _BOOLS[token]
        expected = "true or false"
        guess = _BOOL_SLIPS.get(word)
    elif field.cpp_type in (field.CPPTYPE_FLOAT, field.CPPTYPE_DOUBLE):
        if _DECIMAL.fullmatch(word) or _HEX.fullmatch(word):
            number = float.fromhex(word) if "x" in word else float(word)
            number = math.nan if math.isnan(number) else number
            return to_float32(number) if field.cpp_type == field.CPPTYPE_FLOAT else number
        expected = "a number such as 0.5, 1e-3 or inf"
        guess = token[:-1] if word.endswith("f") and _DECIMAL.fullmatch(word[:-1]) else None
    elif _INTEGER.fullmatch(token):
        return int(token)
    elif enum := field.enum_type:
        if token in enum.values_by_name:
            return enum.values_by_name[token].number
        expected = "a dtype such as DT_FLOAT"
        dtype = dtypes.BY_NAME.get(word.removeprefix("dt_").removeprefix("tf."))
        guess = enum_name(dtype) if dtype else nearest(token, enum.values_by_name)
    else:
        expected = "a decimal integer"
        guess = _as_decimal_integer(word)
    fix = scanner.rewritten(start, start + len(token), guess) if guess else f"write {expected}"
    problem = f"{brief(token)!r} is not a value of this type" if token else "expected a value"
    raise scanner.error(problem, fix, at=start)


def _as_decimal_integer(word: str) -> str | None:
    try:
        number = float.fromhex(word) if "x" in word else float(word)
    except (ValueError, OverflowError):
        return None
    return str(int(number)) if number.is_integer() and abs(number) < 2**53 else None


def enum_name(dtype: dtypes.DType) -> str:
    """The name in TensorFlow's DataType enum: DT_FLOAT."""
    return f"DT_{dtype._spec_name.upper()}"


def format_default(encoded: bytes, kind: str, is_list: bool) -> str:
    """The text that `read_default`, and TensorFlow, read back as this AttrValue."""
    value = message_class("AttrValue").FromString(encoded)
    holder = value.list if is_list else value
    field = holder.DESCRIPTOR.fields_by_name[FIELDS[kind]]
    content = getattr(holder, field.name)
    return _format_list(field, content) if is_list else _format_value(field, content)


def format_string(value: bytes) -> str:
    return f"'{''.join(map(_spell, value.decode(errors='surrogateescape')))}'"


def _spell(character: str) -> str:
    if character in _SPELLED or character.isprintable():
        return _SPELLED.get(character, character)
    return "".join(f"\\{byte:03o}" for byte in character.encode(errors="surrogateescape"))


def format_float32(value: float) -> str:
    """The fewest digits that read back as `value`, whether or not through a double."""
    for digits in range(1, 10):
        near = float(f"{value:.{digits}g}")
        if all(to_float32(math.nextafter(near, side)) == value for side in (-math.inf, math.inf)):
            return repr(near)
    return repr(value)


def _format_list(field: Any, values: Any) -> str:
    return f"[{', '.join(_format_value(field, value) for value in values)}]"


def _format_value(field: Any, value: Any) -> str:
    if field.message_type:
        body = " ".join(_format_fields(value))
        return f"{{ {body} }}" if body else "{}"
    if field.enum_type and value in field.enum_type.values_by_number:
        return str(field.enum_type.values_by_number[value].name)
    if isinstance(value, str | bytes):
        return format_string(value.encode() if isinstance(value, str) else value)
    if field.cpp_type == field.CPPTYPE_FLOAT:
        return format_float32(value)
    return repr(value).lower()


def _format_fields(message: Any) -> Iterator[str]:
    for field, value in message.ListFields():
        if hasattr(value, "GetEntryClass"):
            value = [value.GetEntryClass()(key=key, value=value[key]) for key in sorted(value)]
        repeated = _is_repeated(message, field.name)
        if field.message_type:
            for item in value if repeated else [value]:
                yield f"{field.name} {_format_value(field, item)}"
        else:
            yield f"{field.name}: {(_format_list if repeated else _format_value)(field, value)}"
