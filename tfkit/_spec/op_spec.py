"""An op's interface: its name, attrs, inputs, outputs and doc."""

from __future__ import annotations

import functools
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Any, TypeVar

from tfkit._arrays.dtypes import RESOURCE
from tfkit._display import Drawn
from tfkit._display.parts import Card, Code, Part, Section, Table
from tfkit._errors import ArgumentError, SpecError
from tfkit._spec import op_def as op_defs
from tfkit._spec.arguments import ArgSpec, AttrSpec, TypeTemplate
from tfkit._spec.protos import message_class
from tfkit._spec.text.doc import parse_doc
from tfkit._spec.text.parser import parse_arg, parse_attr
from tfkit._spec.text.validator import validate

__all__ = ["ArgSpec", "AttrSpec", "OpSpec", "TypeTemplate"]

_MAX_REPORTED = 10
_PLAIN_FIELDS = ("name", "summary", "description", "is_stateful")
_Item = TypeVar("_Item", AttrSpec, ArgSpec)


@dataclass(frozen=True, repr=False)
class OpSpec(Drawn):
    """An op's interface. Every instance is one that TensorFlow would register.

    Make one with `parse` or `from_op_def`.

    Attributes
    ----------
    name : str
    attrs : tuple of AttrSpec
    inputs, outputs : tuple of ArgSpec
    summary, description : str
    is_stateful : bool
    """

    name: str
    attrs: tuple[AttrSpec, ...] = ()
    inputs: tuple[ArgSpec, ...] = ()
    outputs: tuple[ArgSpec, ...] = ()
    summary: str = ""
    description: str = ""
    is_stateful: bool = False
    _other_fields: bytes = b""  # the rest of the OpDef: deprecation, is_commutative and so on

    def __post_init__(self) -> None:
        validate(self.name, self.attrs, self.inputs, self.outputs)

    @classmethod
    def parse(
        cls,
        name: str,
        *,
        attrs: Iterable[str] = (),
        inputs: Iterable[str] = (),
        outputs: Iterable[str] = (),
        doc: str = "",
        stateful: bool = False,
    ) -> OpSpec:
        """Read an op from spec strings in the grammar of TensorFlow's ``REGISTER_OP``.

        Parameters
        ----------
        name : str
            The op's name, such as "OnePole".
        attrs, inputs, outputs : list of str
            Such as ``["N: int >= 0"]`` and ``["xs: N*int64"]``.
        doc : str
            A summary line, a description, and ``name: text`` entries for the arguments.
        stateful : bool
            An op with a ``resource`` input or output is stateful in any case.

        Raises
        ------
        SpecError
            With the text at fault, a caret and the likely fix.
        """
        texts = _strings("attrs", attrs), _strings("inputs", inputs), _strings("outputs", outputs)
        parsed_attrs, ins, outs = _parse_all(*texts)
        args = (*ins, *outs)
        lengths = {name for arg in args for name in (arg.number_attr, arg.type_list_attr)}
        parsed_attrs = tuple(
            replace(attr, minimum=1) if _gets_implied_minimum(attr, lengths) else attr
            for attr in parsed_attrs
        )
        validate(name, parsed_attrs, ins, outs, [text for group in texts for text in group])
        stateful = bool(stateful) or any(arg.dtype is RESOURCE for arg in args)
        return cls(name, parsed_attrs, ins, outs, is_stateful=stateful)._with_doc(doc, strict=True)

    @classmethod
    def from_op_def(cls, op_def: Any) -> OpSpec:
        """The spec of a ``tensorflow.OpDef`` message. `to_op_def` gives all of it back."""
        if getattr(getattr(op_def, "DESCRIPTOR", None), "full_name", "") != "tensorflow.OpDef":
            raise ArgumentError(f"expected an OpDef message, not a {type(op_def).__name__}")
        return cls._deserialize(op_def.SerializeToString())

    def to_op_def(self) -> Any:
        """This spec as TensorFlow's own ``OpDef`` message. Imports TensorFlow."""
        from tensorflow.core.framework import op_def_pb2

        return op_def_pb2.OpDef.FromString(self._serialize())

    @classmethod
    def _deserialize(cls, data: bytes) -> OpSpec:
        from google.protobuf.message import DecodeError

        try:
            message = message_class("OpDef").FromString(data)
        except DecodeError as error:
            raise SpecError(f"these bytes are not an OpDef: {error}") from None
        return cls(
            **{name: getattr(message, name) for name in _PLAIN_FIELDS},
            attrs=tuple(map(op_defs.read_attr, message.attr)),
            inputs=tuple(map(op_defs.read_arg, message.input_arg)),
            outputs=tuple(map(op_defs.read_arg, message.output_arg)),
            _other_fields=op_defs.other_fields(
                message, *_PLAIN_FIELDS, "attr", "input_arg", "output_arg"
            ),
        )

    def _serialize(self) -> bytes:
        message = message_class("OpDef").FromString(self._other_fields)
        for name in _PLAIN_FIELDS:
            setattr(message, name, getattr(self, name))
        for attr in self.attrs:
            op_defs.write_attr(attr, message.attr.add())
        for arg in self.inputs:
            op_defs.write_arg(arg, message.input_arg.add())
        for arg in self.outputs:
            op_defs.write_arg(arg, message.output_arg.add())
        data: bytes = message.SerializeToString(deterministic=True)
        return data

    def _attr(self, name: str) -> AttrSpec | None:
        return self._attrs_by_name.get(name)

    @functools.cached_property
    def _attrs_by_name(self) -> dict[str, AttrSpec]:
        return {attr.name: attr for attr in self.attrs}

    def _with_doc(self, text: str, *, strict: bool = False) -> OpSpec:
        """This spec with `text` as all of its doc. Unless `strict`, any docstring will do."""
        names = {item.name for group in (self.attrs, self.inputs, self.outputs) for item in group}
        doc = parse_doc(text, names, strict=strict)

        def described(items: Sequence[_Item]) -> tuple[_Item, ...]:
            return tuple(replace(i, description=doc.entries.get(i.name, "")) for i in items)

        return replace(
            self,
            attrs=described(self.attrs),
            inputs=described(self.inputs),
            outputs=described(self.outputs),
            summary=doc.summary,
            description=doc.description,
        )

    def _describe(self) -> Card:
        groups: dict[str, Sequence[AttrSpec | ArgSpec]] = {
            "input": self.inputs,
            "output": self.outputs,
            "attr": self.attrs,
        }
        rows = [
            (role, *str(item).split(": ", 1), " ".join(item.description.split()))
            for role, group in groups.items()
            for item in group
        ]
        width = 4 if any(row[3] for row in rows) else 3
        parts: list[Part] = []
        if rows:
            parts.append(Table(("", "name", "type", "doc")[:width], [row[:width] for row in rows]))
        if self.description:
            parts.append(Section("Description", [Code(self.description)], folded=True))
        return Card(
            f"{self.name} (stateful)" if self.is_stateful else self.name, parts, self.summary
        )


def _strings(label: str, texts: Iterable[str]) -> tuple[str, ...]:
    if isinstance(texts, str):
        raise SpecError(f"{label} is a list of spec strings; write {label}=[{texts[:200]!r}]")
    if isinstance(texts, dict | set | frozenset | bytes) or not isinstance(texts, Iterable):
        raise SpecError(f"{label} is a list like ['x: float'], not a {type(texts).__name__}")
    return tuple(texts)


def _gets_implied_minimum(attr: AttrSpec, lengths: set[str]) -> bool:
    return attr.name in lengths and attr.minimum is None and attr.type in ("int", "list(type)")


def _parse_all(
    attrs: Sequence[str], inputs: Sequence[str], outputs: Sequence[str]
) -> tuple[tuple[AttrSpec, ...], tuple[ArgSpec, ...], tuple[ArgSpec, ...]]:
    """Parse every string, so that one error can list several mistakes."""
    errors: list[str] = []

    def each(parse: Any, texts: Sequence[str]) -> tuple[Any, ...]:
        items = []
        for text in texts:
            if len(errors) == _MAX_REPORTED:
                break
            try:
                items.append(parse(text))
            except SpecError as error:
                errors.append(str(error))
        return tuple(items)

    parsed = each(parse_attr, attrs)
    by_name = {attr.name: attr for attr in reversed(parsed)}
    if errors:  # an arg that uses a broken attr is not a mistake of its own
        for text in attrs:
            name = str(text).partition(":")[0].strip()
            by_name.setdefault(name, AttrSpec(name, "type"))
    ins = each(lambda text: parse_arg("input", text, by_name), inputs)
    outs = each(lambda text: parse_arg("output", text, by_name), outputs)
    if errors:
        raise SpecError("\n".join(errors))
    return parsed, ins, outs
