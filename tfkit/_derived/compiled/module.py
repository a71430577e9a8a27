"""Gathers a NumPy kernel, its helpers and its constants into one module that Pythran can read."""

from __future__ import annotations

import ast
import builtins
import inspect
import linecache
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from types import FunctionType, ModuleType
from typing import Any, NamedTuple

import numpy as np

from tfkit._display.places import source_place
from tfkit._errors import BuildError
from tfkit._models.carried.source.origins import Stuck, function_node, is_installed, nested_code

ENTRY = "tk_entry"
_MODULES = {"numpy": np, "math": math}
_MOST_ELEMENTS = 100_000
_WRITE_CYTHON = "or write the kernel in Cython, with register_native"
_STATEMENTS = {
    ast.With: "a `with` block",
    ast.Global: "`global`",
    ast.Nonlocal: "`nonlocal`",
    ast.ClassDef: "a class",
    ast.Delete: "`del`",
    ast.Match: "`match`",
    ast.Yield: "a generator",
    ast.YieldFrom: "a generator",
    ast.NamedExpr: "`:=`",
}


class Place(NamedTuple):
    function: Any
    line: int

    def error(self, op_name: str, problem: str, advice: str = "") -> BuildError:
        file = self.function.__code__.co_filename
        return BuildError(
            f"{op_name} can't be compiled: {problem}\n"
            f"  {source_place(file, self.line)}: {linecache.getline(file, self.line).strip()}\n"
            f"{advice or 'Write this with plain loops and array arithmetic'}, {_WRITE_CYTHON}."
        )

    def __str__(self) -> str:
        """The same wherever the function's text stands, so that builds are found in the cache."""
        line = self.line - self.function.__code__.co_firstlineno + 1
        return f"line {line} of {self.function.__name__}"


@dataclass(frozen=True)
class Module:
    text: str
    places: Sequence[Place]  # for each line of the text
    may_write_inputs: bool

    def place(self, line: int | None) -> Place:
        return self.places[line - 1 if line and line <= len(self.places) else -1]


def gather(op_name: str, kernel: Any, inputs: Sequence[str], attrs: Sequence[str]) -> Module:
    """`ENTRY` takes the inputs and then the attrs, which are named as the kernel names them."""
    if not isinstance(kernel, FunctionType):
        raise BuildError(f"{op_name} can't be compiled: its kernel must be a plain function")
    gatherer = _Gatherer(op_name)
    here = Place(kernel, kernel.__code__.co_firstlineno)
    name = gatherer.function(kernel, here)
    parameters = inspect.signature(kernel).parameters
    by_name = set(inputs) <= set(parameters)
    arguments = [f"{each}={each}" if by_name else each for each in inputs]
    arguments += [f"{each}={each}" for each in attrs]
    entry = f"def {ENTRY}({', '.join([*inputs, *attrs])}): return {name}({', '.join(arguments)})"
    parts = [(ast.parse(f"import {name} as tk_{name}").body[0], here) for name in _MODULES]
    lines, places = [], []
    for statement, home in (*parts, *gatherer.statements, (ast.parse(entry).body[0], here)):
        text = ast.unparse(ast.fix_missing_locations(statement))
        lines += text.splitlines()
        places += _places(statement, text, home)
    writes = any(_may_write_arguments(statement) for statement, _ in gatherer.statements)
    return Module("\n".join(lines) + "\n", places, writes)


def _places(statement: ast.stmt, text: str, home: Place) -> list[Place]:
    places = [home] * len(text.splitlines())
    if isinstance(statement, ast.FunctionDef) and statement.name != ENTRY:
        pairs = zip(_statements(statement), _statements(ast.parse(text).body[0]), strict=True)
        for old, new in pairs:
            places[new.lineno - 1] = Place(home.function, old.lineno)
    return places


def _statements(node: ast.AST) -> Iterator[ast.stmt]:
    return (each for each in ast.walk(node) if isinstance(each, ast.stmt))


def _may_write_arguments(function: ast.stmt) -> bool:
    """False only if each name that is written through holds a number or an array made here."""
    fresh = {"zeros", "empty", "ones", "full", "copy", "arange", "eye", "astype"}

    def is_fresh(value: ast.expr) -> bool:
        maker = getattr(getattr(value, "func", None), "attr", "").removesuffix("_like")
        if isinstance(value, ast.Tuple):
            return all(map(is_fresh, value.elts))
        return maker in fresh or isinstance(value, ast.Constant | ast.BinOp | ast.List)

    shared, written = set(), set()
    for node in ast.walk(function):
        if isinstance(node, ast.arg):
            shared.add(node.arg)
        elif isinstance(node, ast.For) or (
            isinstance(node, ast.Assign) and not is_fresh(node.value)
        ):
            targets = node.targets if isinstance(node, ast.Assign) else [node.target]
            names = (each for target in targets for each in ast.walk(target))
            shared |= {n.id for n in names if isinstance(n, ast.Name) and _is_stored(n)}
        base: Any = node.target if isinstance(node, ast.AugAssign) else None
        if isinstance(node, ast.Subscript) and _is_stored(node):
            base = node
        elif isinstance(node, ast.Attribute) and node.attr in ("fill", "sort"):
            base = node.value
        while isinstance(base, ast.Subscript | ast.Attribute):
            base = base.value
        if base is not None:
            written.add(getattr(base, "id", ""))
    return bool(written & {*shared, ""})


def _is_stored(node: ast.Name | ast.Subscript) -> bool:
    return isinstance(node.ctx, ast.Store)


class _Gatherer:
    def __init__(self, op_name: str) -> None:
        self.op_name = op_name
        self.statements: list[tuple[ast.stmt, Place]] = []
        self._names: dict[int, tuple[Any, str]] = {}  # holding each value keeps its id unique
        self._unfinished: set[int] = set()

    def _new_name(self, value: Any, stem: str) -> str:
        name = f"tk{len(self._names)}_{stem if stem.isidentifier() and stem.isascii() else ''}"
        self._names[id(value)] = value, name
        return name

    def function(self, function: FunctionType, use: Place) -> str:
        if id(function) in self._unfinished:
            raise use.error(self.op_name, "it is recursive", "Turn the recursion into a loop")
        if id(function) in self._names:
            return self._names[id(function)][1]
        name = self._new_name(function, function.__name__)
        try:
            found = function_node(function)
        except Stuck as stuck:
            problem = f"{function.__name__} {stuck.reason}"
            raise BuildError(f"{self.op_name} can't be compiled: {problem}") from None
        home = Place(function, found.lineno)
        if found.args.vararg or found.args.kwarg:
            raise home.error(self.op_name, "it takes * or ** arguments", "Name each argument")
        body = found.body if isinstance(found.body, list) else [ast.Return(found.body)]
        body = [each for each in body if not _is_docstring(each)] or [ast.Pass()]
        self._unfinished.add(id(function))
        block = ast.Module(body, [])
        _Rewriter(self, function).generic_visit(block)
        self._unfinished.remove(id(function))
        node: Any = ast.parse(f"def {name}({self._parameters(function, home)}): pass").body[0]
        node.body, node.lineno = block.body, found.lineno
        self.statements.append((node, home))
        return name

    def _parameters(self, function: FunctionType, home: Place) -> str:
        """Pythran has no keyword-only parameters, so those without a default move forward."""
        parameters = inspect.signature(function, follow_wrapped=False).parameters.values()
        return ", ".join(
            p.name if p.default is p.empty else f"{p.name}={self._literal(p.default, p.name, home)}"
            for p in sorted(parameters, key=lambda p: p.default is not p.empty)
        )

    def expression(self, value: Any, name: str, use: Place) -> str:
        """What stands in the module for something that a function uses from outside."""
        if isinstance(value, FunctionType) and not is_installed(value.__module__):
            return self.function(value, use)
        for module_name, module in _MODULES.items():
            if value is module:
                return f"tk_{module_name}"
            member = getattr(value, "__name__", "")
            if callable(value) and getattr(module, member, None) is value:
                return f"tk_{module_name}.{member}"
        if not isinstance(value, np.ndarray | list):
            return self._literal(value, name, use)
        if id(value) not in self._names:
            text = f"{self._new_name(value, name)} = {self._literal(value, name, use)}"
            self.statements.append((ast.parse(text).body[0], use))
        return self._names[id(value)][1]

    def _literal(self, value: Any, name: str, use: Place) -> str:
        if isinstance(value, np.ndarray | np.generic) and value.dtype.kind in "biufc":
            if value.size > _MOST_ELEMENTS:
                problem = f"{name} has more than {_MOST_ELEMENTS:,} elements"
                raise use.error(self.op_name, problem, "Make it an input of the op")
            items, dtype = self._literal(value.tolist(), name, use), f"tk_numpy.{value.dtype.name}"
            return f"tk_numpy.array({items}, {dtype})" if value.ndim else f"{dtype}({items})"
        if isinstance(value, float) and not math.isfinite(value):
            return f"({'-' * (value < 0)}tk_numpy.{abs(value)})"
        if value is None or type(value) in (bool, int, float, complex, str):
            return f"({value!r})"
        if type(value) in (list, tuple):
            items = "".join(f"{self._literal(item, name, use)}, " for item in value)
            return f"[{items}]" if isinstance(value, list) else f"({items})"
        what = "the module" if isinstance(value, ModuleType) else f"a {type(value).__name__},"
        advice = "Use only numpy, math, your own functions, numbers and arrays"
        raise use.error(self.op_name, f"it uses {what} {name}", advice)


def _is_docstring(node: ast.AST) -> bool:
    return isinstance(node, ast.Expr) and isinstance(node.value, ast.Constant)


class _Rewriter(ast.NodeTransformer):
    def __init__(self, gatherer: _Gatherer, function: FunctionType) -> None:
        self._gatherer, self._function = gatherer, function
        code = function.__code__
        self._locals = {n for c in nested_code(code) for n in (*c.co_varnames, *c.co_cellvars)}
        cells = zip(code.co_freevars, function.__closure__ or (), strict=True)
        self._outside = function.__globals__ | {name: cell.cell_contents for name, cell in cells}
        self._line = code.co_firstlineno

    def visit(self, node: Any) -> Any:
        self._line = node.lineno = getattr(node, "lineno", self._line)
        if what := _STATEMENTS.get(type(node)):
            raise self._place.error(self._gatherer.op_name, f"it has {what}")
        new = super().visit(node)
        return new if isinstance(new, list) else ast.copy_location(new, node)

    @property
    def _place(self) -> Place:
        return Place(self._function, self._line)

    def visit_Name(self, node: ast.Name) -> ast.expr:
        if node.id in self._locals or (node.id not in self._outside and hasattr(builtins, node.id)):
            return node
        if node.id not in self._outside:
            problem = f"{node.id} is not defined"
            raise self._place.error(self._gatherer.op_name, problem, "Define it first")
        return _parsed(self._gatherer.expression(self._outside[node.id], node.id, self._place))

    def visit_Attribute(self, node: ast.Attribute) -> ast.AST:
        """A member of one of the user's modules, or of an object of settings."""
        name = getattr(node.value, "id", "")
        owner = None if name in self._locals else self._outside.get(name)
        is_known = isinstance(owner, np.ndarray | list) or any(
            owner is m for m in _MODULES.values()
        )
        if is_known or not hasattr(owner, "__dict__") or not hasattr(owner, node.attr):
            return self.generic_visit(node)
        value, label = getattr(owner, node.attr), f"{name}.{node.attr}"
        return _parsed(self._gatherer.expression(value, label, self._place))

    def visit_Raise(self, node: ast.Raise) -> ast.Raise:
        """The NumPy kernel words the message where it is at hand, so only its text is kept."""
        error: Any = getattr(node.exc, "func", node.exc)
        kind = self._outside.get(name := getattr(error, "id", ""), getattr(builtins, name, None))
        bases = getattr(kind, "__mro__", (RuntimeError,))
        builtin = next(base.__name__ for base in bases if base.__module__ == "builtins")
        words = [
            part.value if isinstance(part, ast.Constant) else f"{{{ast.unparse(part.value)}}}"
            for argument in getattr(node.exc, "args", ())[:1]
            for part in getattr(argument, "values", [argument])
            if isinstance(part, ast.Constant | ast.FormattedValue)
        ]
        return ast.Raise(_parsed(f"{builtin}({''.join(map(str, words)) or builtin!a})"))

    def visit_Assign(self, node: ast.Assign) -> list[ast.stmt]:
        """``a[i] = b = value`` becomes one assignment after another."""
        self.generic_visit(node)
        if len(node.targets) == 1:
            return [node]
        name = f"tk_value{node.lineno}"
        steps = [ast.Assign([ast.Name(name, ast.Store())], node.value)]
        steps += [ast.Assign([target], _parsed(name)) for target in node.targets]
        return [ast.copy_location(step, node) for step in steps]

    def visit_Assert(self, node: ast.Assert) -> ast.Assert:
        return ast.Assert(self.visit(node.test))

    def visit_Call(self, node: ast.Call) -> ast.expr:
        """Pythran's reductions can't keep their axis."""
        self.generic_visit(node)
        keywords = {each.arg: each.value for each in node.keywords}
        keeps = keywords.get("keepdims")
        if not isinstance(keeps, ast.Constant):
            return node
        node.keywords = [each for each in node.keywords if each.arg != "keepdims"]
        is_function = ast.unparse(node.func).startswith("tk_numpy.") and isinstance(
            getattr(node.func, "value", None), ast.Name
        )
        axis = keywords.get("axis") or next(iter(node.args[int(is_function) :]), None)
        if not keeps.value:
            return node
        if axis is None:
            raise self._place.error(self._gatherer.op_name, "keepdims has no axis", "Give it one")
        return _parsed(f"tk_numpy.expand_dims({ast.unparse(node)}, {ast.unparse(axis)})")


def _parsed(text: str) -> ast.expr:
    return ast.parse(text, mode="eval").body
