"""A class as a definition, rebuilt from its members: a notebook keeps no source for a class."""

from __future__ import annotations

import ast
import dataclasses
import enum
import functools
import inspect
from collections import namedtuple
from types import FunctionType, MemberDescriptorType
from typing import Any, Protocol

from tfkit._models.carried.source.origins import Stuck

_MADE_BY_PYTHON = frozenset(
    {"__module__", "__dict__", "__weakref__", "__doc__", "__annotations__", "__firstlineno__"}
    | {"__static_attributes__", "__abstractmethods__", "_abc_impl", "__orig_bases__"}
    | {"__parameters__", "__dataclass_fields__", "__dataclass_params__", "__match_args__"}
    | {"_fields", "_field_defaults"}
)
_FIELD_OPTIONS = ("default", "default_factory", "init", "compare", "kw_only")


class Writer(Protocol):
    def expression(self, value: Any) -> str: ...
    def definition(self, function: FunctionType, name: str) -> ast.FunctionDef: ...
    def other_name(self, name: str, avoided: set[str]) -> str: ...


def class_node(cls: type, name: str, writer: Writer) -> ast.ClassDef:
    of = writer.expression
    header, lines = f"class {name}({', '.join(map(of, cls.__bases__))}):", []
    skipped = set(_MADE_BY_PYTHON)
    if issubclass(cls, enum.Enum):
        lines += [f"{key} = {of(member.value)}" for key, member in cls.__members__.items()]
        skipped |= {key for key, m in vars(cls).items() if not _is_own_method(m, cls)}
    elif "_fields" in vars(cls) and issubclass(cls, tuple):
        fields, defaults = vars(cls)["_fields"], (*vars(cls)["_field_defaults"].values(),)
        header = f"class {name}({of(namedtuple)}({name!r}, {fields}, defaults={of(defaults)})):"
        skipped |= {key for key, m in vars(cls).items() if not _is_own_method(m, cls)}
    elif "__dataclass_fields__" in vars(cls) and dataclasses.is_dataclass(cls):
        header, lines = _dataclass(cls, header, writer)
        skipped |= {field.name for field in _fields(cls)}
        skipped |= {k for k, m in vars(cls).items() if k[:2] == "__" and not _is_own_method(m, cls)}
    elif type(cls) not in map(type, cls.__bases__):
        raise Stuck(f"has the metaclass {type(cls).__name__}; use a plain class")
    node = ast.parse(f"{header} pass").body[0]
    assert isinstance(node, ast.ClassDef)
    body = ast.parse("\n".join(lines)).body
    if doc := None if lines else vars(cls).get("__doc__"):
        body.insert(0, ast.Expr(ast.Constant(inspect.cleandoc(doc))))
    for key, member in vars(cls).items():
        if key not in skipped and not isinstance(member, MemberDescriptorType):
            try:
                body += _member(cls, key, member, writer)
            except Stuck as stuck:
                stuck.names.append(key)
                raise
    node.body = body or node.body
    _reach_past_members(node, writer)
    return node


def _reach_past_members(node: ast.ClassDef, writer: Writer) -> None:
    """In the body of a class, a member hides the global of its name from later members."""
    members: set[str] = set()
    for statement in node.body:
        parts: list[Any] = [statement]
        if isinstance(statement, ast.FunctionDef):
            defaults = [*statement.args.defaults, *filter(None, statement.args.kw_defaults)]
            parts = [*statement.decorator_list, *defaults]
        names = [each for part in parts for each in ast.walk(part) if isinstance(each, ast.Name)]
        for use in names:
            if isinstance(use.ctx, ast.Load) and use.id in members:
                use.id = writer.other_name(use.id, members)
        members |= {each.id for each in names if isinstance(each.ctx, ast.Store)}
        members.add(getattr(statement, "name", ""))


def _fields(cls: type) -> list[Any]:
    """With each InitVar, which `dataclasses.fields` leaves out."""
    fields = vars(cls)["__dataclass_fields__"].values()
    return [field for field in fields if field._field_type.name != "_FIELD_CLASSVAR"]


def _dataclass(cls: type, header: str, writer: Writer) -> tuple[str, list[str]]:
    of, lines, given = writer.expression, [], vars(cls)["__dataclass_params__"]
    for field in _fields(cls):
        kind = object if field in dataclasses.fields(cls) else dataclasses.InitVar
        options = {key: getattr(field, key) for key in _FIELD_OPTIONS}
        words = [f"{k}={of(v)}" for k, v in options.items() if v is not dataclasses.MISSING]
        lines.append(f"{field.name}: {of(kind)} = {of(dataclasses.field)}({', '.join(words)})")
    words = [f"{k}={getattr(given, k)}" for k in ("init", "eq", "order", "unsafe_hash", "frozen")]
    return f"@{of(dataclasses.dataclass)}({', '.join(words)})\n{header}", lines


def _function_in(member: Any) -> Any:
    if isinstance(member, staticmethod | classmethod):
        return member.__func__
    if isinstance(member, functools.cached_property):
        return member.func
    return member.fget if isinstance(member, property) else member


def _is_own_method(member: Any, cls: type) -> bool:
    """Whether `member` is a `def` in the body of `cls`."""
    function = _function_in(member)
    if not isinstance(function, FunctionType):
        return False
    code = function.__code__
    return code.co_name != "<lambda>" and code.co_qualname.split(".")[-2:-1] == [cls.__name__]


def _member(cls: type, key: str, member: Any, writer: Writer) -> list[ast.stmt]:
    of, function = writer.expression, _function_in(member)
    if isinstance(member, property) and (member.fset or member.fdel):
        parts = ", ".join(map(of, (member.fget, member.fset, member.fdel)))
        return ast.parse(f"{key} = {of(property)}({parts})").body
    if _is_own_method(member, cls):
        method = writer.definition(function, key)
        if function is not member:
            method.decorator_list = [ast.parse(of(type(member)), mode="eval").body]
        return [method]
    text = of(member) if function is member else f"{of(type(member))}({of(function)})"
    return ast.parse(f"{key} = {text}").body
