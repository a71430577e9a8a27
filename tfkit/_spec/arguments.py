"""The attrs, inputs and outputs of an op spec."""

from __future__ import annotations

import functools
from dataclasses import dataclass
from typing import Any, NamedTuple

from tfkit._arrays.dtypes import DType
from tfkit._errors import FormatError, SpecError
from tfkit._spec.stored_attrs import decode_attr
from tfkit._spec.text.defaults import format_default, format_string


class TypeTemplate(NamedTuple):
    """A FullTypeDef as plain data."""

    type_id: int
    args: tuple[TypeTemplate, ...] = ()
    attr: str | int | None = None  # the message's `s` or `i`


@dataclass(frozen=True, repr=False)
class AttrSpec:
    """One attr of an op. `str` gives its spec string.

    Attributes
    ----------
    name, description : str
    type : str
        As an OpDef spells it: "int", "list(type)".
    minimum : int or None
        The least value of an int, or the least length of a list.
    allowed : tuple or None
        The dtypes or byte strings that the attr is limited to.
    has_default, is_list : bool
    """

    name: str
    type: str
    minimum: int | None = None
    allowed: tuple[Any, ...] | None = None
    description: str = ""
    # AttrValue bytes: unlike arrays and NaN they hash and compare, and they lose nothing.
    _encoded_default: bytes | None = None

    @property
    def is_list(self) -> bool:
        return self.type.startswith("list(")

    @property
    def kind(self) -> str:
        """The type without its ``list(...)``."""
        return self.type[5:-1] if self.is_list else self.type

    @property
    def has_default(self) -> bool:
        return self._encoded_default is not None

    @functools.cached_property
    def default(self) -> Any:
        """The default as a Python value; None also when there is no default."""
        if self._encoded_default is None:
            return None
        try:
            return decode_attr(self._encoded_default)
        except FormatError as error:  # TensorFlow registers shapes and tensors unchecked
            raise SpecError(f"the default of attr {self.name!r} can't be used: {error}") from None

    def __str__(self) -> str:
        text = self.kind
        if self.allowed is not None:
            names = (
                v._spec_name if isinstance(v, DType) else format_string(v) for v in self.allowed
            )
            text = f"{{{', '.join(names)}}}"
        if self.is_list:
            text = f"list({text})"
        if self.minimum is not None:
            text += f" >= {self.minimum}"
        if self._encoded_default is not None:
            text += f" = {format_default(self._encoded_default, self.kind, self.is_list)}"
        return f"{self.name}: {text}"

    def __repr__(self) -> str:
        return f"<AttrSpec {self}>"


@dataclass(frozen=True, repr=False)
class ArgSpec:
    """One input or output of an op. `str` gives its spec string.

    Attributes
    ----------
    name, description : str
    dtype : DType or None
        None where an attr gives the dtype.
    type_attr, number_attr, type_list_attr : str
        The attrs that give its dtype, its length, or the dtypes of a mixed list; "" if unused.
    is_list, is_ref : bool
    full_type : TypeTemplate or None
    """

    name: str
    dtype: DType | None = None
    type_attr: str = ""
    number_attr: str = ""
    type_list_attr: str = ""
    is_ref: bool = False
    description: str = ""
    full_type: TypeTemplate | None = None
    _other_fields: bytes = b""  # the rest of the ArgDef

    @property
    def is_list(self) -> bool:
        return bool(self.number_attr or self.type_list_attr)

    def __str__(self) -> str:
        text = self.dtype._spec_name if self.dtype else self.type_attr or self.type_list_attr
        if self.number_attr:
            text = f"{self.number_attr}*{text}"
        return f"{self.name}: Ref({text})" if self.is_ref else f"{self.name}: {text}"

    def __repr__(self) -> str:
        return f"<ArgSpec {self}>"
