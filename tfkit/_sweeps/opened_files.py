"""Code and models that a worker finds for itself, such as a module imported by a computed name.

No snapshot can hold these. So a worker notes each as it opens it, and the store keeps a result only
while those files are unchanged.
"""

from __future__ import annotations

import contextlib
import functools
import hashlib
import importlib.util
import os
import sys
import time
from collections.abc import Mapping
from typing import Any

from tfkit._user_code import is_users

_CODE = (".py", ".pyc", ".pyx", ".pxd", ".pxi", ".h", ".hh", ".hpp")
_MODELS = (".tflite", ".task", ".keras", ".h5", ".pb", ".pbtxt")


def file_digest(path: str | os.PathLike[str]) -> str:
    with open(path, "rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def changed(digests: Mapping[str, Any]) -> list[str]:
    """A file that is not here may have been a trial's own, or on another machine."""
    return [p for p, then in digests.items() if os.path.isfile(p) and _digest_now(p) != then]


def _digest_now(path: str) -> str:
    status = os.stat(path)
    # File times are coarse, so a file that was just written can change and keep its time.
    is_settled = time.time() - status.st_ctime > 2
    stamp = status.st_ino, status.st_size, status.st_ctime_ns
    return _remembered_digest(path, stamp) if is_settled else file_digest(path)


@functools.lru_cache(4096)
def _remembered_digest(path: str, stamp: tuple[int, ...]) -> str:
    return file_digest(path)


class Watcher:
    """Notes what this process opens through Python, except what it has written itself."""

    def __init__(self) -> None:
        self.ignored_folder = "\0"
        self._own: set[str] = set()
        self._opened: dict[str, str] = {}
        self._since, self._is_busy = time.time(), False
        sys.addaudithook(self._hear)

    def begin(self) -> None:
        self._since = time.time()

    def take(self) -> dict[str, str]:
        opened, self._opened = self._opened, {}
        return opened

    def _hear(self, event: str, arguments: tuple[Any, ...]) -> None:
        if event not in ("open", "import") or self._is_busy:
            return
        # An import names its file only if that is compiled.
        file, flags = (arguments[0], arguments[2]) if event == "open" else (arguments[1], 0)
        if isinstance(file, str | bytes | os.PathLike):
            path = os.fsdecode(file)
            if (event == "import" or path.endswith(_CODE + _MODELS)) and is_users(path):
                self._is_busy = True
                try:
                    with contextlib.suppress(OSError, ValueError):
                        self._note(os.path.abspath(path), flags)
                finally:
                    self._is_busy = False

    def _note(self, path: str, flags: int) -> None:
        if path.endswith(".pyc"):
            path = importlib.util.source_from_cache(path)
        if flags & (os.O_WRONLY | os.O_RDWR) or os.stat(path).st_ctime > self._since:
            self._own.add(path)
        if path not in self._own and not path.startswith(self.ignored_folder):
            self._opened.setdefault(path, _digest_now(path))
            if path.endswith("saved_model.pb"):  # the index has the checksums of the weights
                self._note(os.path.join(os.path.dirname(path), "variables", "variables.index"), 0)
