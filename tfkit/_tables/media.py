"""Reads JPEG, PNG and WAV files, or a folder of them, as the rows of one input."""

from __future__ import annotations

import functools
import os
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from tfkit._arrays.casting import Array
from tfkit._errors import FormatError
from tfkit._formats.signature_info import natural
from tfkit._tables.batches import Batch, Places, Row, stack_rows
from tfkit._tables.columns import Field, Note, listing
from tfkit._tables.decoders import Conversion, Decoded, read_image, read_sound

IMAGES, SOUNDS = (".jpg", ".jpeg", ".png"), (".wav",)


@dataclass(frozen=True)
class _FilePlaces(Places):
    """Each row is a file."""

    paths: Sequence[Path] = ()

    def rows(self, first: int, last: int) -> str:
        return " to ".join(str(self.paths[row]) for row in dict.fromkeys((first, last)))

    def value(self, row: int, name: str) -> str:
        return self.rows(row, row)


class MediaFiles:
    """Iterating gives batches that have their files' names."""

    def __init__(self, path: Path, field: Field, conversion: Conversion, note: Note) -> None:
        self._field, self._conversion = field, conversion
        self._note = functools.cache(note)  # each is said once
        self._folder = path if path.is_dir() else path.parent
        self._names = _names_in(path, note) if path.is_dir() else [path.name]
        self._done = 0

    def progress(self) -> float:
        return self._done / len(self._names)

    def batches(self, size: int | None) -> Iterator[Batch]:
        paths = [self._folder / name for name in self._names]
        rows = (Row(number, {self._field: self._read(path)}) for number, path in enumerate(paths))
        self._done = 0
        for batch in stack_rows(rows, _FilePlaces(str(self._folder), paths=paths), size or 1):
            start, self._done = self._done, self._done + (batch.rows or 0)
            yield replace(batch, files=self._names[start : self._done])

    def _read(self, path: Path) -> Any:
        content = path.read_bytes()
        if not content:
            raise FormatError(f"{path} is empty")
        if self._field.dtype == "string":  # the model decodes it
            if self._conversion != Conversion():
                raise FormatError(f"{path} can't be converted: the model takes the file's bytes")
            return content
        read = read_sound if path.suffix.lower() in SOUNDS else read_image
        try:
            return self._scaled(read(content, self._field, self._conversion, self._note))
        except FormatError as error:
            raise FormatError(f"{path} {error}") from None

    def _scaled(self, decoded: Decoded) -> Array:
        values, (low, high), dtype = decoded.values, decoded.range, self._field.dtype
        limits = np.iinfo(dtype.numpy) if dtype._kind in "iu" and hasattr(np, dtype) else None
        if scale := self._conversion.scale:
            values = (values.astype(float) - low) / (high - low) * (scale[1] - scale[0]) + scale[0]
        elif limits and (high == 1 or low < limits.min or high > limits.max + 1):
            raise FormatError(
                f"has {decoded.noun} from {low} to {high}, and input {self._field.name!r} is "
                f"{dtype}; map them with --scale {limits.min} {limits.max}"
            )
        elif not limits and high > 1:
            usual = "0 1" if decoded.noun == "pixels" else "-1 1"
            self._note(
                f"{decoded.noun} go in as they are, from {low} to {high}; "
                f"if the model wants another range, give it, as in --scale {usual}"
            )
        if limits and values.dtype.kind == "f":  # resampling may overshoot the range
            least, most = sorted(scale or (low, limits.max))
            return np.asarray(np.clip(np.rint(values), least, most))
        return values


def _names_in(folder: Path, note: Note) -> list[str]:
    """The images or the sounds under a folder, without hidden files."""
    names = []

    def refuse(error: OSError) -> None:
        raise error

    for parent, folders, files in os.walk(folder, onerror=refuse):
        folders[:] = [name for name in folders if not name.startswith((".", "__MACOSX"))]
        links = [name for name in folders if Path(parent, name).is_symlink()]  # not followed
        shown = (name for name in files + links if not name.startswith("."))
        names += [Path(parent, name).relative_to(folder).as_posix() for name in shown]
    names.sort(key=natural)
    images, sounds = ([n for n in names if n.lower().endswith(kind)] for kind in (IMAGES, SOUNDS))
    if images and sounds:
        raise FormatError(f"{folder} has both {images[0]} and {sounds[0]}; keep one kind in it")
    if not images + sounds:
        raise FormatError(f"{folder} has no {', '.join(IMAGES)} or {SOUNDS[0]} file in it")
    if others := [name for name in names if not name.lower().endswith(IMAGES + SOUNDS)]:
        note(f"ignoring {listing(others)} in {folder}")
    return images + sounds
