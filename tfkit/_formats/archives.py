"""Reads zip archives that may be damaged, or may unpack to far more than they hold."""

from __future__ import annotations

import contextlib
import struct
import zipfile
import zlib
from collections.abc import Iterator
from typing import IO

from tfkit._errors import FormatError

_DAMAGE = zipfile.BadZipFile, zlib.error, struct.error, EOFError, OSError, ValueError, RuntimeError


@contextlib.contextmanager
def open_archive(stream: IO[bytes]) -> Iterator[zipfile.ZipFile]:
    try:
        with zipfile.ZipFile(stream) as archive:
            if not all(archive.namelist()):  # zipfile fails on such a member with an IndexError
                raise FormatError("one of its files has no name")
            yield archive
    except FormatError:
        raise
    except (*_DAMAGE, OverflowError) as error:
        raise FormatError(str(error)[:200] or "it ends too soon") from None


class Allowance:
    """How much may be unpacked from a file of this size."""

    def __init__(self, size: int) -> None:
        self._left = 20 * size + (64 << 20)

    def read(self, archive: zipfile.ZipFile, member: zipfile.ZipInfo) -> bytes:
        if member.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
            raise FormatError(f"{member.filename} is neither stored nor deflated")
        self._left -= member.file_size
        if self._left < 0:
            raise FormatError(f"{member.filename} unpacks to far more than a model's file does")
        with archive.open(member) as stream:
            return stream.read(member.file_size + 1)
