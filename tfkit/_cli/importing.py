"""The options that bring a user's ops into a command's process."""

from __future__ import annotations

import argparse
import importlib
import importlib.util
import os
import sys
import traceback
from pathlib import Path
from types import ModuleType

from tfkit._errors import Error, NotFoundError


def add_import_option(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--import",
        dest="imports",
        action="append",
        default=[],
        metavar="MODULE",
        help="first import a module or a .py file that defines ops (repeatable)",
    )
    parser.add_argument(
        "--op-library",
        dest="op_libraries",
        action="append",
        default=[],
        metavar="FILE",
        help="first load a TensorFlow op library (repeatable)",
    )


def apply_imports(arguments: argparse.Namespace) -> list[ModuleType]:
    """Load the op libraries, then import the modules, and return the modules."""
    for path in arguments.op_libraries:
        from tfkit._runtimes.tensorflow.op_library import load_op_library

        load_op_library(path)
    return [import_module_or_file(name) for name in arguments.imports]


def import_module_or_file(name: str) -> ModuleType:
    is_file = name.endswith(".py")
    if is_file and not os.path.isfile(name):
        raise NotFoundError(f"cannot import {name}: there is no such file")
    try:
        return _import_file(Path(name).resolve()) if is_file else _import_module(name)
    except Exception as error:
        raise Error(f"cannot import {name}: {_reason(error)}") from error


def _search_also(folder: str) -> None:
    # Last, so that a stray file in the folder cannot stand in for an installed package.
    if folder not in sys.path:
        sys.path.append(folder)


def _import_module(name: str) -> ModuleType:
    _search_also(os.getcwd())
    return importlib.import_module(name)


def _import_file(path: Path) -> ModuleType:
    _search_also(str(path.parent))
    name = path.stem.replace(".", "_")
    while _means_another_module(name, path):
        name += "_"
    if name in sys.modules:
        return sys.modules[name]
    spec = importlib.util.spec_from_file_location(name, path)
    assert spec and spec.loader  # true of every .py path
    module = sys.modules[name] = importlib.util.module_from_spec(spec)
    try:
        spec.loader.exec_module(module)
    except BaseException:
        del sys.modules[name]
        raise
    return module


def _means_another_module(name: str, path: Path) -> bool:
    if name in sys.modules:
        origin = getattr(sys.modules[name], "__file__", None)
    elif spec := importlib.util.find_spec(name):
        origin = spec.origin
    else:
        return False
    return origin is None or Path(origin).resolve() != path


def _reason(error: Exception) -> str:
    from tfkit._runtimes.tensorflow.op_library import explain_undefined_symbol

    if explained := explain_undefined_symbol(str(error)):
        return explained
    frames = traceback.extract_tb(error.__traceback__)
    theirs = [f for f in frames if f.name == "<module>"]
    place = f" ({theirs[-1].filename}, line {theirs[-1].lineno})" if theirs else ""
    return f"{type(error).__name__}: {error}{place}"
