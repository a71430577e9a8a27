"""One reading of the user's modules, which is both fingerprinted and run."""

from __future__ import annotations

import importlib.machinery
import importlib.util
import linecache
import sys
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from tfkit._user_code import is_users


class ModuleFile(NamedTuple):
    path: str
    content: bytes


class Snapshot:
    """Reads each module once. `earlier` has contents, by path, to take in place of the disk's."""

    def __init__(self, earlier: Mapping[str, bytes] | None = None) -> None:
        self._earlier = earlier or {}
        self._found: dict[str, ModuleFile | None] = {}

    @property
    def modules(self) -> dict[str, ModuleFile]:
        return {name: file for name, file in self._found.items() if file}

    def read(self, module: str) -> ModuleFile | None:
        """The module's file, if it is the user's."""
        if module not in self._found:
            self._found[module] = None
            top = module.partition(".")[0]
            is_installed = top != module and (home := find_file(top)) and not is_users(home)
            if not is_installed and (path := find_file(module)) and is_users(path):
                content = self._earlier[path] if path in self._earlier else Path(path).read_bytes()
                self._found[module] = ModuleFile(path, content)
        return self._found[module]


def find_file(name: str) -> str | None:
    """The file that a new process would import for this name. Nothing is imported."""
    spec, folders = None, None
    for part in name.split("."):
        if spec is None:
            finders = (f for f in sys.meta_path if "pytest" not in type(f).__module__)
            spec = next(filter(None, (finder.find_spec(part, None) for finder in finders)), None)
        else:
            spec = importlib.machinery.PathFinder.find_spec(part, folders)
        if spec is None:
            return None
        folders = list(spec.submodule_search_locations or ())
    return spec.origin if spec and spec.has_location else None


def pin_lines(path: str, lines: list[str]) -> None:
    """Tracebacks show these lines from now on, and AutoGraph, which reads source, runs them."""
    linecache.cache[path] = 0, None, lines, path


class _Loader(importlib.machinery.SourceFileLoader):
    """Never takes a .pyc file, which passes for current after a quick edit of the same length."""

    snapshot: bytes | None = None

    def get_code(self, fullname: str) -> Any:
        if self.snapshot is None:
            self.snapshot = self.get_data(self.path)
        code = self.source_to_code(self.snapshot, self.path)
        pin_lines(self.path, importlib.util.decode_source(self.snapshot).splitlines(keepends=True))
        return code


class Importer:
    """In a worker, imports the user's modules from a snapshot, whatever is on the disk by now."""

    def __init__(self) -> None:
        self.modules: Mapping[str, ModuleFile] = {}
        self._path = list(sys.path)
        sys.meta_path.insert(sys.meta_path.index(importlib.machinery.PathFinder), self)

    def find_spec(self, name: str, folders: Sequence[str] | None, target: Any = None) -> Any:
        file = self.modules.get(name)
        if not file and folders and not is_users(next(iter(folders))):
            return None
        found = importlib.machinery.PathFinder.find_spec(name, folders)
        path = found.origin if found and found.has_location else None
        if file and sys.path != self._path and path not in (None, file.path):
            file = None  # the trial has put another module of that name first
        path = file.path if file else path
        if not (path and path.endswith(".py") and (file or is_users(path))):
            return None
        loader = _Loader(name, path)
        loader.snapshot = file.content if file else None
        return importlib.util.spec_from_file_location(name, path, loader=loader)
