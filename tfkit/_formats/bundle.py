"""MediaPipe's .task files: zip archives of .tflite models, other files, and further bundles."""

from __future__ import annotations

import io
import struct
import zipfile
from collections.abc import Iterator, Mapping
from dataclasses import dataclass

from tfkit._errors import FormatError
from tfkit._formats.archives import Allowance, open_archive
from tfkit._formats.tflite.reader import IDENTIFIER, TfliteFile

_DEEPEST = 4
_ALIGNMENT = 16  # MediaPipe runs a model where it lies in the bundle
_LOCAL_HEADER, _PADDING_FIELD = 30, 0xD935


@dataclass(frozen=True)
class Bundle:
    """A file in an inner bundle has a name such as "hands.task/detector.tflite"."""

    content: bytes
    models: dict[str, TfliteFile]
    other_files: list[str]


def read_bundle(content: bytes) -> Bundle:
    models, others = {}, []
    for name, data in _files(content, "", Allowance(len(content))):
        try:
            if data[4:8] == IDENTIFIER or name.endswith(".tflite"):
                models[name] = TfliteFile(data)
            else:
                others.append(name)
        except FormatError as error:
            raise FormatError(f"in {name}, {error}") from None
    return Bundle(content, models, others)


def _files(content: bytes, prefix: str, allowance: Allowance) -> Iterator[tuple[str, bytes]]:
    if prefix.count(".task/") > _DEEPEST:
        raise FormatError(f"its bundles are nested more than {_DEEPEST} deep")
    with open_archive(io.BytesIO(content)) as archive:
        for member in archive.infolist():
            # An archive that was made again on a Mac has a twin of each file.
            if member.is_dir() or member.filename.startswith("__MACOSX/"):
                continue
            name, data = prefix + member.filename, allowance.read(archive, member)
            if name.endswith(".task") and data[4:8] != IDENTIFIER:
                yield from _files(data, f"{name}/", allowance)
            else:
                yield name, data


def with_members(content: bytes, replacements: Mapping[str, bytes]) -> bytes:
    """The bundle with some of its files replaced. MediaPipe reads only uncompressed ones."""
    result = io.BytesIO()
    with open_archive(io.BytesIO(content)) as old:
        result.write(content[: min(member.header_offset for member in old.infolist())])
        with zipfile.ZipFile(result, "w") as new:
            for member in old.infolist():
                name, inside = member.filename, f"{member.filename}/"
                data = replacements[name] if name in replacements else old.read(member)
                if inner := [key for key in replacements if key.startswith(inside)]:
                    data = with_members(data, {k[len(inside) :]: replacements[k] for k in inner})
                entry = zipfile.ZipInfo(name, member.date_time)
                padding = -(result.tell() + _LOCAL_HEADER + len(name.encode()) + 4) % _ALIGNMENT
                entry.extra = struct.pack("<HH", _PADDING_FIELD, padding) + bytes(padding)
                new.writestr(entry, data)
    return result.getvalue()
