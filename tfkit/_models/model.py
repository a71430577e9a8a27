"""A model that has been read, and not yet run."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import TYPE_CHECKING

from tfkit._display import Card, Drawn, Section, Text
from tfkit._errors import Error, NotFoundError
from tfkit._formats.signature_info import DEFAULT_KEY
from tfkit._models.backends.base import Backend
from tfkit._models.card import model_card, signature_parts
from tfkit._models.missing_ops import MissingOp
from tfkit._models.signature import Signature

if TYPE_CHECKING:
    from tfkit._ops.op import Op


class _NoSuchSignature(NotFoundError, KeyError):
    __str__ = Error.__str__  # KeyError's would quote the message


class Signatures(Drawn, Mapping[str, Signature]):
    """A model's signatures by key, in natural order."""

    def __init__(self, backend: Backend) -> None:
        self._path = backend.path
        self._all = {
            key: Signature(backend.owner(info), info) for key, info in backend.signatures.items()
        }

    def __getitem__(self, key: str) -> Signature:
        if key not in self._all:
            raise _NoSuchSignature(f"{self._path} has no signature {key!r}; {self._choices()}")
        return self._all[key]

    def __iter__(self) -> Iterator[str]:
        return iter(self._all)

    def __len__(self) -> int:
        return len(self._all)

    def _choices(self) -> str:
        if not self._all:
            return "it was saved without any, so save it again with signatures="
        return f"choose one of {', '.join(map(repr, self._all))}"

    def _pick(self, key: str | None) -> Signature:
        """The signature with this key; without a key, the only one or the default."""
        if key is None:
            key = next(iter(self._all)) if len(self._all) == 1 else DEFAULT_KEY
        return self[key]

    def _ipython_key_completions_(self) -> list[str]:
        return list(self._all)

    def _describe(self) -> Card:
        sections = [Section(key, signature_parts(each._info)) for key, each in self._all.items()]
        return Card("signatures", sections or [Text("none", "muted")], str(self._path))


class Model(Drawn):
    """What `tfkit.load` returns.

    Attributes
    ----------
    path : pathlib.Path
        The model's own folder or file; for a serving folder, the version that was chosen.
    tags : tuple of str
        The tags of the chosen graph. Only a SavedModel has any.
    signatures : mapping of str to Signature
    """

    def __init__(self, backend: Backend) -> None:
        self._backend = backend
        self.path: Path = backend.path
        self.tags: tuple[str, ...] = backend.tags
        self.signatures = Signatures(backend)

    def missing_ops(self) -> list[MissingOp]:
        """Every op that the model's stock runtime cannot run, each with `name` and `remedy`.

        Once TensorFlow is imported, its own registry answers for a SavedModel, so an op leaves
        the list when its package is imported. Until then, tfkit's catalogue answers.
        """
        return self._backend.missing_ops()

    def reset(self) -> None:
        """Put the model's state back as it was when loaded. `tfkit show` lists that state."""
        self._backend.reset()

    def register_ops(self) -> dict[str, Op]:
        """Define the ops that the model carries, so that a stock loader can run it.

        This runs their code, so it needs ``trust_code=True``. It refuses to replace a different
        op of the same name. Returns the ops by name.
        """
        owners = [each._backend for each in self.signatures.values()] or [self._backend]
        ops: dict[str, Op] = {}
        for backend in dict.fromkeys(owners):  # a bundle has several
            ops |= backend.carried.register(in_tensorflow=backend.format == "SavedModel")
        return ops

    def _describe(self) -> Card:
        return model_card(self._backend)
