"""Where an object comes from: an installed package, or source text that can be read back."""

from __future__ import annotations
import __future__

import ast
import copy
import dis
import functools
import linecache
import sys
import warnings
from collections.abc import Iterator
from types import CodeType, FunctionType
from typing import Any, TypeAlias

from tfkit._user_code import is_users

FunctionNode: TypeAlias = ast.FunctionDef | ast.Lambda

# Python picks among these by what else is in the file, and IPython compiles statements singly.
_NOISE = frozenset({"PUSH_NULL", "EXTENDED_ARG", "NOP"})
_JUMPS = frozenset(dis.hasjrel)

_NO_SOURCE = (
    "has no source to read, like all code from exec, `python -c`, a plain prompt or a "
    "%%time cell; define it in a file or an ordinary notebook cell"
)


class Stuck(Exception):
    """Something can't travel. The text completes "it uses X, which ..."."""

    def __init__(self, reason: str) -> None:
        self.reason = reason
        self.names: list[str] = []  # the way to it, innermost first


def is_installed(module_name: Any) -> bool:
    """Whether the loaded module of this name can be expected wherever its package is installed."""
    if not isinstance(module_name, str) or module_name == "__main__":
        return False
    top = module_name.partition(".")[0]
    members = getattr(sys.modules.get(top), "__dict__", {})
    places = [members["__file__"]] if members.get("__file__") else [*members.get("__path__", ())]
    return not any(map(is_users, places)) if places else top in sys.stdlib_module_names


def find_import(value: Any) -> tuple[str, str] | None:
    """The module and the name under which an installed package offers `value`."""
    home = getattr(value, "__module__", None)
    if is_installed(home):
        parts = str(home).split(".")
        modules = [".".join(parts[: k + 1]) for k in range(len(parts))]
    elif home is None and callable(value):  # some ufuncs and other compiled functions
        public = (name for name in list(sys.modules) if "._" not in f".{name}")
        modules = sorted(public, key=lambda name: (name.count("."), name))
    else:
        return None
    own_name = getattr(value, "__name__", None)
    for module in modules:
        loaded = sys.modules.get(module)
        members = getattr(loaded, "__dict__", {})
        if isinstance(own_name, str):
            # In its own package a name may be lazy; elsewhere, asking could import anything.
            member = getattr(loaded, own_name, None) if home else members.get(own_name)
            if member is value and is_installed(module):
                return module, own_name
        if home and (names := sorted(name for name in members if members[name] is value)):
            return module, names[0]
    return None


def function_node(function: FunctionType) -> FunctionNode:
    """The definition that `function` was compiled from."""
    code = function.__code__
    lines = linecache.getlines(code.co_filename, function.__globals__)
    if not lines:
        raise Stuck(_NO_SOURCE)
    flags = code.co_flags & __future__.annotations.compiler_flag
    try:
        tree, module = _compiled("".join(lines), flags)
    except (SyntaxError, ValueError):
        raise _unmatched(code) from None
    candidates = [found for found in nested_code(module) if found.co_name == code.co_name]
    for found in sorted(candidates, key=lambda c: abs(c.co_firstlineno - code.co_firstlineno)):
        # pytest rewrites assertions, so there the line must do.
        is_rewritten = found.co_firstlineno == code.co_firstlineno and any(
            "@pytest_ar" in each.co_names for each in nested_code(code)
        )
        if (is_rewritten or _steps(found) == _steps(code)) and (node := _node_of(found, tree)):
            return copy.deepcopy(node)
    raise _unmatched(code)


def _unmatched(code: CodeType) -> Stuck:
    if code.co_filename == "<string>":  # exec's code; Python 3.13 keeps that of -c under this name
        return Stuck(_NO_SOURCE)
    return Stuck(
        f"no longer matches its source in {code.co_filename}; if that was edited, run or "
        "import it again"
    )


@functools.lru_cache(maxsize=16)
def _compiled(text: str, flags: int) -> tuple[ast.Module, CodeType]:
    flags |= ast.PyCF_ALLOW_TOP_LEVEL_AWAIT
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # the user saw them when the code first ran
        tree = ast.parse(text)
        return tree, compile(tree, "<source>", "exec", flags, dont_inherit=True)


def nested_code(code: CodeType) -> Iterator[CodeType]:
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from nested_code(constant)


def _steps(code: CodeType) -> list[Any]:
    steps: list[Any] = [code.co_varnames]
    for step in dis.get_instructions(code):
        if step.opname not in _NOISE and step.opcode not in _JUMPS:
            value = step.argval
            value = _steps(value) if isinstance(value, CodeType) else value
            value = value if isinstance(value, list | frozenset) else repr(value)
            steps.append((step.opname.replace("LOAD_METHOD", "LOAD_ATTR"), value))
        elif step.opcode in _JUMPS:
            steps.append(step.opname)
    return steps


def _node_of(code: CodeType, tree: ast.Module) -> FunctionNode | None:
    if code.co_name != "<lambda>":
        for node in ast.walk(tree):
            if isinstance(node, ast.FunctionDef) and node.name == code.co_name:
                first = min([node.lineno, *(each.lineno for each in node.decorator_list)])
                if first == code.co_firstlineno:
                    return node
        return None
    # A line may hold several lambdas: take the innermost whose body spans all the instructions.
    spans = [
        ((line, column), (end_line, end_column))
        for line, end_line, column, end_column in code.co_positions()
        if line and end_line and column is not None and end_column
    ]
    found = None
    for node in ast.walk(tree):
        if isinstance(node, ast.Lambda) and node.lineno == code.co_firstlineno:
            start = node.body.lineno, node.body.col_offset
            end = node.body.end_lineno, node.body.end_col_offset
            if all(start <= first and last <= end for first, last in spans):
                found = node
    return found
