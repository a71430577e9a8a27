"""Lets a trial use a model that the caller has loaded: a worker loads it again from its path."""

from __future__ import annotations

import hashlib
from collections.abc import Callable
from pathlib import Path
from typing import Any

from tfkit._models.api import load
from tfkit._models.model import Model
from tfkit._models.signature import Signature


def file_digests(path: Path) -> list[str]:
    """The digest of a file, or of each file under a folder."""
    digests = []
    for each in sorted(path.rglob("*")) if path.is_dir() else [path]:
        if each.is_file():
            with each.open("rb") as file:
                digests.append(hashlib.file_digest(file, "sha256").hexdigest())
    return digests


def _reduce(value: Model | Signature) -> tuple[Any, ...]:
    backend = value._backend
    fallback = getattr(backend, "tensorflow_fallback", True)
    key = value.key if isinstance(value, Signature) else None
    return _reload, (backend.path.absolute(), backend.tags, backend.trust_code, fallback, key)


def _reload(
    path: Path, tags: tuple[str, ...], trust_code: bool, fallback: bool, key: str | None
) -> Model | Signature:
    model = load(path, tags, trust_code, tensorflow_fallback=fallback)
    return model if key is None else model.signatures[key]


REDUCERS: dict[type, Callable[[Any], tuple[Any, ...]]] = {Model: _reduce, Signature: _reduce}
