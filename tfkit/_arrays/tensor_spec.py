"""Shapes and tensor specs, and their text form: ``float32[batch, ?, 3]``."""

from __future__ import annotations

import re
from dataclasses import dataclass, replace
from typing import Any, TypeAlias

from tfkit._arrays.dtypes import DType, as_dtype
from tfkit._errors import ArgumentError, SpecError

Dim: TypeAlias = int | str | None  # a size, a name, or unknown
Shape: TypeAlias = tuple[Dim, ...] | None  # None is an unknown rank

MAX_RANK = 32  # TK_MAX_RANK in the kernel ABI

_TEXT = re.compile(r"(\w+)\s*(?:\[([^\[\]]*)\])?")
_EXAMPLE = "write it like 'float32[?, 3]', 'bool[]' for a scalar or 'int64[...]' for any rank"


def format_shape(shape: Shape) -> str:
    if shape is None:
        return "[...]"
    return f"[{', '.join('?' if dim is None else str(dim) for dim in shape)}]"


@dataclass(frozen=True)
class TensorSpec:
    """A tensor's name, dtype and shape.

    Attributes
    ----------
    name : str
    dtype : DType
    shape : tuple or None
        Sizes, names and None (unknown); or None when the rank is unknown.
    """

    name: str
    dtype: DType
    shape: Shape

    def __str__(self) -> str:
        return f"{self.dtype}{format_shape(self.shape)}"


def as_tensor_spec(value: Any, name: str = "") -> TensorSpec:
    """A spec from its text, or from anything with a dtype and a shape."""
    if isinstance(value, TensorSpec):
        return replace(value, name=name or value.name)
    if isinstance(value, str):
        return _parse(value, name)
    if not (hasattr(value, "dtype") and hasattr(value, "shape")):
        raise ArgumentError(f"a {type(value).__name__} is not a tensor spec; {_EXAMPLE}")
    unknown_rank = value.shape is None or getattr(value.shape, "rank", 0) is None
    shape = None if unknown_rank else tuple(value.shape)
    return TensorSpec(name or getattr(value, "name", None) or "", as_dtype(value.dtype), shape)


def _parse(text: str, name: str) -> TensorSpec:
    try:
        match = _TEXT.fullmatch(text.strip())
        if not match:
            raise ValueError(_EXAMPLE)
        return TensorSpec(name, as_dtype(match[1]), _parse_shape(match[2]))
    except ValueError as error:
        raise SpecError(f"bad tensor spec {text[:200]!r}: {error}") from None


def _parse_shape(text: str | None) -> Shape:
    if text is None or text.strip() == "...":
        return None
    words = text.strip().removesuffix(",").split(",") if text.strip() else []
    if len(words) > MAX_RANK:
        raise ValueError(f"its rank is above the limit of {MAX_RANK}")
    return tuple(_parse_dim(word.strip()) for word in words)


def _parse_dim(word: str) -> Dim:
    if word in ("?", "None", "-1"):
        return None
    if re.fullmatch(r"[0-9]{1,18}", word):
        return int(word)
    if word.isidentifier():
        return word
    raise ValueError(f"{word!r} is not a size, a name or '?'; {_EXAMPLE}")
