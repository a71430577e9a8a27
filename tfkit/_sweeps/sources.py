"""The part of a fingerprint that lies in the user's own modules."""

from __future__ import annotations

import ast
import functools
import importlib.util
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from tfkit._sweeps.snapshot import Snapshot

_REFLECTION = frozenset({"eval", "getattr", "globals", "vars"})  # with these, anything may be used
_DEFINES_OPS = frozenset({"op", "implements"})


def imported_names(module: str, level: int, package: str, names: Iterable[str]) -> list[str]:
    """Every module that an import statement may load."""
    try:
        module = importlib.util.resolve_name("." * level + module, package)
    except ImportError:
        return []
    parts = module.split(".")
    parents = [".".join(parts[: index + 1]) for index in range(len(parts))]
    return [*parents, *(f"{module}.{name}" for name in names)]


class _Statement(NamedTuple):
    text: str  # without comments, docstrings and positions
    binds: frozenset[str]  # empty if it counts whether or not it is used
    mentions: frozenset[str]
    imports: tuple[str, ...]


class Sources(NamedTuple):
    texts: list[str]
    by_name: dict[str, list[str]]  # those of them that only define something, by "module.name"
    files: dict[str, str]  # by module
    mentions: set[str]
    modules: set[str]


def used_sources(modules: Iterable[str], names: Iterable[str], snapshot: Snapshot) -> Sources:
    """The top-level statements that `names` lead to, in `modules` and in those they import."""
    mentions, seen, waiting = set(names), set(), list(modules)
    files: dict[str, str] = {}
    unused: list[tuple[str, int, _Statement]] = []
    used: list[tuple[str, int, _Statement]] = []
    while True:
        while waiting:
            if (module := waiting.pop()) in seen:
                continue
            seen.add(module)
            if file := snapshot.read(module):
                files[module] = file.path
                statements = _statements(module, *file)
                unused += [(module, index, each) for index, each in enumerate(statements)]
        takes_all = not mentions.isdisjoint(_REFLECTION)
        rest, count = [], len(used)
        for entry in unused:
            statement = entry[2]
            if takes_all or not statement.binds or not mentions.isdisjoint(statement.binds):
                used.append(entry)
                mentions |= statement.mentions
                waiting += statement.imports
            else:
                rest.append(entry)
        unused = rest
        if len(used) == count:
            texts = [f"{module}:{each.text}" for module, _, each in sorted(used) if each.text]
            by_name: dict[str, list[str]] = {}
            for module, _, each in sorted(used):
                for name in each.binds:
                    by_name.setdefault(f"{module}.{name}", []).append(each.text)
            return Sources(texts, by_name, files, mentions, seen)


@functools.lru_cache(256)
def _statements(module: str, path: str, source: bytes) -> list[_Statement]:
    try:
        tree = ast.parse(source)
    except (SyntaxError, ValueError):  # compiled, or the worker will report it
        return [_Statement(source.hex(), frozenset(), frozenset(), ())]
    for node in ast.walk(tree):
        has_doc = isinstance(node, ast.Module | ast.ClassDef | ast.FunctionDef)
        if has_doc and ast.get_docstring(node) is not None:  # type: ignore[arg-type]
            del node.body[0]  # type: ignore[attr-defined]
    package = module if path.endswith("__init__.py") else module.rpartition(".")[0]
    statements = []
    for node in tree.body:
        if isinstance(node, ast.If) and ast.unparse(node.test) == "__name__ == '__main__'":
            continue
        imports = tuple(_imports(node, package))
        if isinstance(node, ast.Import | ast.ImportFrom):
            # An import may define ops, so it is followed even if its name is never used.
            statements.append(_Statement("", frozenset(), frozenset(), imports))
            origin = getattr(node, "level", 0), getattr(node, "module", "")
            for alias in node.names:
                bound = {alias.asname or alias.name.partition(".")[0]} - {"*"}
                text = f"{origin} {alias.name} {alias.asname}"
                statements.append(_Statement(text, frozenset(bound), frozenset({alias.name}), ()))
        else:
            mentions = frozenset(_mentions(node))
            statements.append(_Statement(ast.dump(node), _binds(node), mentions, imports))
    return statements


def _binds(node: ast.stmt) -> frozenset[str]:
    match node:
        case ast.FunctionDef(decorator_list=[]) | ast.ClassDef(decorator_list=[]):
            return frozenset({node.name})
        case ast.Assign(targets=[ast.Name(name)]) | ast.AnnAssign(target=ast.Name(name)):
            return frozenset({name} if _DEFINES_OPS.isdisjoint(_mentions(node)) else ())
    return frozenset()


def _mentions(statement: ast.stmt) -> Iterator[str]:
    for node in ast.walk(statement):
        match node:
            case ast.Name(name) | ast.Attribute(attr=name) | ast.alias(name=name):
                yield name
            case ast.Constant(str(text)) if text.isidentifier():
                yield text


def _imports(statement: ast.stmt, package: str) -> Iterator[str]:
    for node in ast.walk(statement):
        if isinstance(node, ast.Import):
            for alias in node.names:
                yield from imported_names(alias.name, 0, package, ())
        elif isinstance(node, ast.ImportFrom):
            names = [alias.name for alias in node.names]
            yield from imported_names(node.module or "", node.level, package, names)
