"""Lets a trial use a model that the caller has loaded. Workers load a copy that nobody changes."""

from __future__ import annotations

import hashlib
import shutil
from pathlib import Path
from typing import Any

from tfkit._errors import ModelError
from tfkit._formats.saved_model.reader import stamp_of
from tfkit._models.api import load
from tfkit._models.model import Model
from tfkit._models.signature import Signature
from tfkit._sweeps.opened_files import file_digest


def file_digests(path: Path) -> list[str]:
    """The digest of a file, or of each file under a folder."""
    files = sorted(path.rglob("*")) if path.is_dir() else [path]
    return [file_digest(each) for each in files if each.is_file()]


def _content(backend: Any) -> Any:
    """The bytes of a model that is held in memory, or None."""
    return getattr(backend, "content", None) or getattr(backend.file, "content", None)


def _digests(backend: Any) -> list[str]:
    if content := _content(backend):
        return [hashlib.sha256(content).hexdigest()]
    digests, home = file_digests(backend.stored_at), backend.stored_at
    stamped = home if home.is_file() else backend.file.path
    if not stamped.exists() or stamp_of(stamped) != backend.file.stamp:
        raise ModelError(
            f"{backend.path} has changed since it was loaded, so workers can't run the model that "
            "the trial holds; load it again, and save each model under a name of its own"
        )
    return digests


class Models:
    """The models of one sweep, each read once."""

    def __init__(self) -> None:
        self._digests: dict[Any, list[str]] = {}
        self._copies: dict[Any, Path] = {}

    def describe(self, value: Model | Signature) -> tuple[list[str], list[Any]]:
        """The digests of its files, and how it was loaded."""
        backend = value._backend
        if backend not in self._digests:
            self._digests[backend] = _digests(backend)
        options = [backend.tags, backend.trust_code, backend.tensorflow_fallback, _key(value)]
        # Keeping state is what every model did when stores were first written.
        return self._digests[backend], options + ["reset"] * (backend.options["state"] == "reset")

    def reduce(self, folder: Path, value: Model | Signature) -> tuple[Any, ...]:
        backend, (digests, _) = value._backend, self.describe(value)
        if backend not in self._copies:
            copy = self._copies[backend] = folder / str(len(self._copies)) / backend.path.name
            copy.parent.mkdir(parents=True)
            if content := _content(backend):
                copy.write_bytes(content)
            elif backend.stored_at.is_dir():
                shutil.copytree(backend.stored_at, copy, copy_function=shutil.copyfile)
            else:
                shutil.copyfile(backend.stored_at, copy)
        places = self._copies[backend], backend.path.absolute()
        return _reload, (*places, digests, backend.options, _key(value))


def _key(value: Model | Signature) -> str | None:
    return value.key if isinstance(value, Signature) else None


def _reload(
    copy: Path, original: Path, digests: list[str], options: dict[str, Any], key: str | None
) -> Model | Signature:
    model = load(copy if copy.exists() else original, **options)  # this may be another machine
    if _digests(model._backend) != digests:
        raise ModelError(f"{original} is not the model that the sweep began with")
    model.path = original
    return model if key is None else model.signatures[key]
