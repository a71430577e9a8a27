"""Remembers which of the user's modules defined an op, and how they read at the time.

A sweep runs modules as they are on disk. So once a module has been edited, its op must come from
the worker's own import, with only what the notebook has added to it since.
"""

from __future__ import annotations

import contextlib
import dataclasses
import functools
import importlib
import sys
import types
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any, NamedTuple, Protocol

from tfkit._ops.definition import Definition
from tfkit._user_code import is_users


class Op(Protocol):
    """What is used here of an op, whose own module imports this one."""

    name: str
    _definition: Definition | None

    def _define(self, definition: Definition) -> None: ...


class Origin(NamedTuple):
    modules: tuple[str, ...]
    files: Mapping[str, bytes]  # of all the user's modules
    definition: Definition


_origins: dict[Op, Origin] = {}
_is_users = functools.cache(is_users)


def note(op: Op) -> None:
    """Call it whenever an op's definition has changed."""
    definition = op._definition
    if definition is None or definition.is_bundled or not (module := next(_importing(), None)):
        return
    earlier = _origins[op].modules if _is_extension(op) else ()
    _origins[op] = Origin(tuple(dict.fromkeys([*earlier, module])), dict(_files()), definition)


def _importing() -> Iterator[str]:
    """The user's modules that this thread is importing, innermost first."""
    frame: types.FrameType = sys._getframe()
    while frame.f_back:
        code, caller = frame.f_code, frame.f_back.f_code
        is_import = code.co_name == "<module>" and "importlib" in caller.co_filename
        if is_import and _is_users(code.co_filename):
            yield frame.f_globals["__name__"]
        frame = frame.f_back


def _files() -> Iterator[tuple[str, bytes]]:
    for module in list(sys.modules.values()):
        path = getattr(module, "__dict__", {}).get("__file__")
        if not isinstance(path, str) or "site-packages" in path or not _is_users(path):
            continue
        if content := getattr(
            vars(module).get("__loader__"), "snapshot", None
        ):  # in a sweep's worker
            yield path, content
        else:
            with contextlib.suppress(OSError):
                status = Path(path).stat()
                yield path, _content(path, status.st_ctime_ns, status.st_size)


@functools.lru_cache(1024)
def _content(path: str, *stamp: int) -> bytes:
    return Path(path).read_bytes()  # and many ops share one copy


def _is_extension(op: Op) -> bool:
    """Whether the op is still as its modules made it, but for added bodies and a gradient."""
    then, now = _origins[op].definition if op in _origins else None, op._definition
    if not (then and now and then.spec is now.spec and then.rule is now.rule):
        return False
    return then.body("python") is now.body("python")


def of(op: Op) -> Origin | None:
    is_imported = _is_extension(op) and {*_importing()}.isdisjoint(_origins[op].modules)
    return _origins[op] if is_imported else None


def additions(op: Op) -> tuple[list[Any], Any]:
    """The bodies, and the gradient or None, that the op has got since it was imported."""
    then, now = _origins[op].definition, op._definition
    assert now is not None
    bodies = [body for body in now.bodies if body is not then.body(body.kind)]
    return bodies, None if now.gradient is then.gradient else now.gradient


def reduce_by_import(op: Op) -> tuple[Any, ...]:
    bodies, gradient = additions(op)
    added = [body.sendable() for body in bodies], gradient
    return _import, (_origins[op].modules, op.name), added, None, None, _add


def _import(modules: tuple[str, ...], name: str) -> Op:
    for module in modules:
        importlib.import_module(module)
    for op, origin in reversed(_origins.items()):
        if op.name == name and modules[0] in origin.modules:
            return op
    raise ImportError(f"{modules[0]} no longer defines the op {name}; reload the module")


def _add(op: Op, added: tuple[list[Any], Any]) -> None:
    (makers, gradient), imported = added, _origins[op].definition
    definition = imported.with_bodies(*(make(imported.spec, None) for make in makers))
    op._define(dataclasses.replace(definition, gradient=gradient or imported.gradient))
