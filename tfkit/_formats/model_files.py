"""Finds the model that a path means, reads it, or says what the path is instead."""

from __future__ import annotations

import mmap
import os
import re
from dataclasses import replace
from pathlib import Path
from typing import IO, TYPE_CHECKING, TypeAlias

from tfkit._errors import FormatError
from tfkit._formats.saved_model.frozen_graph import FrozenGraphFile, read_frozen_graph
from tfkit._formats.saved_model.reader import SavedModelFile, read_graphs, stamp_of, text_to_binary
from tfkit._formats.tflite.reader import IDENTIFIER, TfliteFile

if TYPE_CHECKING:  # zipfile is imported only for the files that need it
    from tfkit._formats.bundle import Bundle
    from tfkit._formats.keras_file import KerasFile

ModelFile: TypeAlias = "SavedModelFile | TfliteFile | Bundle | KerasFile"

KINDS = "a SavedModel folder, or a .tflite, .keras, .h5, .pb or .task file"
_PROTO_NAMES = ("saved_model.pb", "saved_model.pbtxt")
_LFS, _ZIP, _HDF5 = b"version https://git-lfs", b"PK\x03\x04", b"\x89HDF"
_BY_START = {
    _LFS: "is a Git LFS pointer, not the file itself; fetch it with `git lfs pull`",
    b"\x1f\x8b": "is a gzip archive; unpack it first",
    b"<!doctype html": "is a web page; download the model itself",
    b"<!DOCTYPE html": "is a web page; download the model itself",
}
_BY_SUFFIX = {".onnx": "an ONNX model", ".pt": "a PyTorch file", ".pth": "a PyTorch file"}
_TEXT_GRAPH = re.compile(rb"(\xef\xbb\xbf)?(\s|#[^\n]*\n)*(node|library|versions)\s*[:{]")


class _Unusable(FormatError):
    """The file is whole, but is not a model. The message follows the file's name."""


def read_model_file(path: Path, *, mapped: bool = False) -> tuple[Path, ModelFile]:
    """The model's own folder or file, and its contents.

    A .tflite file is copied to memory, where nothing can change it, unless `mapped` is set.
    For a path into a bundle, the result is that bundle with only the one model.
    """
    try:
        file = _find_proto(path) if path.is_dir() else path
        if not file.exists():
            if bundle := next(
                (p for p in path.parents if p.suffix == ".task" and p.is_file()), None
            ):
                return bundle, _only_member(bundle, path.relative_to(bundle).as_posix())
            raise FormatError(f"{path} does not exist; give {KINDS}")
        if not file.is_file():
            raise FormatError(f"{path} is not a regular file or a folder")
        model = _read(file, mapped)
    except OSError as error:
        raise FormatError(f"cannot read {error.filename or path}: {error.strerror}") from None
    return (file.parent if type(model) is SavedModelFile else file), model


def _only_member(file: Path, name: str) -> Bundle:
    from tfkit._formats.bundle import Bundle

    bundle = _read(file, False)
    if not isinstance(bundle, Bundle):
        raise FormatError(f"{file} is a single model, not a bundle of them")
    if name not in bundle.models:
        raise FormatError(f"{file} has no model {name!r}; it has {', '.join(bundle.models)}")
    return replace(bundle, models={name: bundle.models[name]})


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
        if child.suffix in (".tflite", ".keras", ".h5", ".pb", ".task")
        or (os.access(child, os.X_OK) and _proto_in(child))
    ]
    advice = f"did you mean {inside[0]}?" if inside else "it is not a SavedModel"
    if (folder / "checkpoint").is_file():
        advice = "it is a training checkpoint, which has weights and no graph"
    raise FormatError(f"{folder} has no saved_model.pb and no numbered version with one; {advice}")


def _read(file: Path, mapped: bool) -> ModelFile:
    with file.open("rb") as stream:
        try:
            return _read_stream(file, stream, mapped)
        except _Unusable as error:
            raise FormatError(f"{file} {error}") from None
        except FormatError as error:
            raise FormatError(
                f"{file} is cut short or damaged ({error}); copy or export it again"
            ) from None


def _read_stream(file: Path, stream: IO[bytes], mapped: bool) -> ModelFile:
    start, suffix, stamp = stream.read(4096), file.suffix.lower(), stamp_of(stream.fileno())
    stream.seek(0)
    if start[4:8] == IDENTIFIER:
        return TfliteFile(_map(stream) if mapped else stream.read())
    if reason := _foreign(suffix, start):
        raise _Unusable(reason)
    if suffix == ".task":
        from tfkit._formats.bundle import read_bundle

        if not (bundle := read_bundle(stream.read())).models:
            raise _Unusable("is a bundle without a .tflite model in it")
        return bundle
    if suffix == ".keras" or start.startswith(_HDF5):
        from tfkit._formats.keras_file import read_archive, read_hdf5

        keras = (read_hdf5 if start.startswith(_HDF5) else read_archive)(stream, stamp)
        if keras.config is None:
            raise _Unusable(
                f"is {'an HDF5 file' if keras.suffix == '.h5' else 'an archive'} without a Keras "
                "model in it. If it holds weights, build the model in Keras, call "
                "model.load_weights on it, and save the whole with model.save('model.keras')"
            )
        return keras
    if suffix == ".pbtxt":
        is_graph = _TEXT_GRAPH.match(start)
        binary = text_to_binary(stream.read(), "GraphDef" if is_graph else "SavedModel")
        if is_graph:
            return _frozen(read_frozen_graph(file.absolute(), binary, stamp, binary))
        return SavedModelFile(file.absolute(), read_graphs(binary), stamp, binary)
    if suffix != ".pb":
        raise _Unusable(f"is neither a model nor a folder of one; give {KINDS}")
    with _map(stream) as view:
        if start[0] in b"\x0a\x22":  # a GraphDef's nodes or versions; a SavedModel has neither
            return _frozen(read_frozen_graph(file.absolute(), view, stamp))
        return SavedModelFile(file.absolute(), read_graphs(view), stamp)


def _map(stream: IO[bytes]) -> mmap.mmap:
    return mmap.mmap(stream.fileno(), 0, access=mmap.ACCESS_READ)


def _frozen(graph: FrozenGraphFile) -> FrozenGraphFile:
    if graph.variables:
        raise _Unusable(
            f"is a GraphDef that is not frozen: it has no values for its variables, such as "
            f"{graph.variables[0]!r}. Freeze it with its checkpoint, or export a SavedModel"
        )
    if not graph.graphs[0].signatures:
        raise _Unusable("is a GraphDef with no output: no node computes a result from its inputs")
    return graph


def _foreign(suffix: str, start: bytes) -> str | None:
    if not start:
        return "is empty; copy or export it again"
    for magic, reason in _BY_START.items():
        if start.startswith(magic):
            return reason
    if suffix in _BY_SUFFIX:
        return f"is {_BY_SUFFIX[suffix]}; give {KINDS}"
    if start.startswith(_ZIP) and suffix not in (".keras", ".task"):
        return "is a zip archive; unpack it first, or if Keras wrote it, name it .keras"
    return None


def check_fetched(folder: Path) -> None:
    """Refuse variables and assets that are still Git LFS pointers."""
    for file in (*folder.glob("variables/*"), *folder.glob("assets/*")):
        if file.is_file() and file.stat().st_size < 1024 and file.read_bytes().startswith(_LFS):
            raise FormatError(f"{file} {_BY_START[_LFS]}")
