"""Finds the model that a path means, reads it, or says what the path is instead."""

from __future__ import annotations

import mmap
import os
from pathlib import Path

from tfkit._errors import FormatError
from tfkit._formats.saved_model.reader import SavedModelFile, read_graphs, stamp_of, text_to_binary
from tfkit._formats.tflite.reader import IDENTIFIER, TfliteFile

_PROTO_NAMES = ("saved_model.pb", "saved_model.pbtxt")
_EXPORT = "export it with keras.saving.load_model(path).export(folder)"
_LFS = b"version https://git-lfs"
_BY_START = {
    _LFS: "is a Git LFS pointer, not the file itself; fetch it with `git lfs pull`",
    b"\x89HDF": f"is an HDF5 (.h5) file, such as Keras writes; {_EXPORT}",
    b"\x1f\x8b": "is a gzip archive; unpack it first",
    b"PK\x03\x04": "is a zip archive, not a SavedModel or a .tflite file; unpack it first",
    b"<!doctype html": "is a web page; download the model itself",
    b"<!DOCTYPE html": "is a web page; download the model itself",
}
_BY_SUFFIX = {
    ".keras": f"is a Keras (.keras) archive, not a SavedModel or a .tflite file; {_EXPORT}",
    ".onnx": "is an ONNX model, not a SavedModel or a .tflite file",
    ".pt": "is a PyTorch file, not a SavedModel or a .tflite file",
    ".pth": "is a PyTorch file, not a SavedModel or a .tflite file",
}


def read_model_file(
    path: Path, *, mapped: bool = False
) -> tuple[Path, SavedModelFile | TfliteFile]:
    """The model's own folder or file, and its contents.

    A .tflite file is copied to memory, where nothing can change it, unless `mapped` is set.
    """
    try:
        file = _find_proto(path) if path.is_dir() else path
        if not file.exists():
            raise FormatError(f"{path} does not exist; give a SavedModel folder or a .tflite file")
        if not file.is_file():
            raise FormatError(f"{path} is not a regular file or a folder")
        model = _read(file, mapped)
    except OSError as error:
        raise FormatError(f"cannot read {error.filename or path}: {error.strerror}") from None
    return (file if isinstance(model, TfliteFile) else file.parent), model


def _proto_in(folder: Path) -> Path | None:
    return next((folder / name for name in _PROTO_NAMES if (folder / name).is_file()), None)


def _find_proto(folder: Path) -> Path:
    if proto := _proto_in(folder):
        return proto
    children = sorted(folder.iterdir())
    versions = [child for child in children if child.name.isdecimal() and child.is_dir()]
    for version in sorted(versions, key=lambda child: int(child.name), reverse=True):
        if proto := _proto_in(version):
            return proto
        if (version / "model.tflite").is_file():
            return version / "model.tflite"
    inside = [
        child
        for child in children[:1000]
        if child.suffix == ".tflite" or (os.access(child, os.X_OK) and _proto_in(child))
    ]
    advice = f"did you mean {inside[0]}?" if inside else "it is not a SavedModel"
    if (folder / "checkpoint").is_file():
        advice = "it is a training checkpoint, which has weights and no graph"
    raise FormatError(f"{folder} has no saved_model.pb and no numbered version with one; {advice}")


def _read(file: Path, mapped: bool) -> SavedModelFile | TfliteFile:
    with file.open("rb") as stream:
        start = stream.read(64)
        is_tflite = start[4:8] == IDENTIFIER
        if not is_tflite and (reason := _foreign(file, start)):
            raise FormatError(f"{file} {reason}")
        stream.seek(0)
        stamp = stamp_of(stream.fileno())
        try:
            if file.suffix == ".pbtxt":
                binary = text_to_binary(stream.read())
                return SavedModelFile(file.absolute(), read_graphs(binary), stamp, binary)
            if is_tflite and not mapped:
                return TfliteFile(stream.read())
            view = mmap.mmap(stream.fileno(), 0, access=mmap.ACCESS_READ)
            if is_tflite:
                return TfliteFile(view)
            with view:
                return SavedModelFile(file.absolute(), read_graphs(view), stamp)
        except FormatError as error:
            raise FormatError(
                f"{file} is cut short or damaged ({error}); copy or export it again"
            ) from None


def _foreign(file: Path, start: bytes) -> str | None:
    if not start:
        return "is empty; copy or export it again"
    if file.suffix in _BY_SUFFIX and not start.startswith(_LFS):
        return _BY_SUFFIX[file.suffix]
    for magic, reason in _BY_START.items():
        if start.startswith(magic):
            return reason
    if file.suffix not in (".pb", ".pbtxt"):
        return "is neither a .tflite file nor a SavedModel folder"
    if start.startswith(b"node {" if file.suffix == ".pbtxt" else b"\n"):
        return "looks like a bare (frozen) GraphDef, which has no signatures; export a SavedModel"
    return None


def check_fetched(folder: Path) -> None:
    """Refuse variables and assets that are still Git LFS pointers."""
    for file in (*folder.glob("variables/*"), *folder.glob("assets/*")):
        if file.is_file() and file.stat().st_size < 1024 and file.read_bytes().startswith(_LFS):
            raise FormatError(f"{file} {_BY_START[_LFS]}")
