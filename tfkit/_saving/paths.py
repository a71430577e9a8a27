"""Puts a saved model in place in one step, so that a failure or a kill leaves the old one."""

from __future__ import annotations

import contextlib
import ctypes
import os
import shutil
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from tfkit._errors import ArgumentError
from tfkit._files import keep_permissions, scratch_beside
from tfkit._formats.carried_ops import SAVED_MODEL_FILE

_GRAPHS = ("saved_model.pb", "saved_model.pbtxt")
_MODELS_OWN = (
    *_GRAPHS,
    *("variables", "assets", "debug", "fingerprint.pb", "keras_metadata.pb", SAVED_MODEL_FILE),
)
_AT_FDCWD, _RENAME_EXCHANGE = -100, 2


def as_path(path: Any, what: str) -> Path:
    text = os.fspath(path) if isinstance(path, str | os.PathLike) else None
    if not isinstance(text, str) or not text or "\0" in text or "://" in text:
        raise ArgumentError(f"{what} must be a path on this machine, not {path!r:.80}")
    return Path(os.path.expanduser(text)).absolute()


def check_replaceable(folder: Path) -> None:
    if not folder.exists():
        return
    if not folder.is_dir():
        raise ArgumentError(
            f"{folder} is a file, and a SavedModel is a folder; remove it, or end the path in "
            ".tflite"
        )
    if Path.cwd().is_relative_to(folder.resolve()):
        raise ArgumentError(f"{folder} holds the working directory; save to a folder inside it")
    if any(folder.iterdir()) and not any((folder / name).is_file() for name in _GRAPHS):
        raise ArgumentError(
            f"{folder} has files in it and is not a SavedModel; save to a new or empty folder"
        )


@contextlib.contextmanager
def replacing_folder(path: Path) -> Iterator[Path]:
    """Yields a scratch folder beside `path`, which takes its place if the block succeeds.

    Files that were put beside the old model, such as warm-up requests, stay.
    """
    target = path.resolve()
    target.parent.mkdir(parents=True, exist_ok=True)
    with scratch_beside(target) as scratch:
        scratch.mkdir()
        yield scratch
        if not target.exists():
            scratch.rename(target)
            return
        written = [scratch, *scratch.rglob("*")]
        _keep_foreign_files(target, scratch)
        for new in written:
            keep_permissions(target / new.relative_to(scratch), new)
        _exchange(scratch, target)


def _keep_foreign_files(old: Path, new: Path) -> None:
    replaced = {old / name for name in _MODELS_OWN}

    def ignore(folder: str, names: list[str]) -> list[str]:
        return [name for name in names if Path(folder, name) in replaced]

    shutil.copytree(old, new, symlinks=True, ignore=ignore, dirs_exist_ok=True)


def _exchange(new: Path, old: Path) -> None:
    swap = ctypes.CDLL(None).renameat2
    if swap(_AT_FDCWD, os.fsencode(new), _AT_FDCWD, os.fsencode(old), _RENAME_EXCHANGE) == 0:
        return
    # Some file systems can't swap. A kill between these leaves the old model under `aside`.
    aside = old.with_name(f"{new.parent.name}.old")
    old.rename(aside)
    try:
        new.rename(old)
    except BaseException:
        aside.rename(old)
        raise
    aside.rename(new)
