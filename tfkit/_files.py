"""Writing files so that a failure leaves the old contents in place."""

from __future__ import annotations

import contextlib
import os
import stat
import tempfile
from collections.abc import Iterator
from pathlib import Path

_ACCESS_LIST = "system.posix_acl_access"


@contextlib.contextmanager
def scratch_beside(target: Path) -> Iterator[Path]:
    """Yield an unused path on the file system of `target`, where no other user can look."""
    with tempfile.TemporaryDirectory(f".{target.name[-50:]}", ".", target.parent, True) as folder:
        yield Path(folder, target.name)


@contextlib.contextmanager
def replacing(path: str | os.PathLike[str]) -> Iterator[Path]:
    """Yield a scratch path, and move it over `path` if the block succeeds."""
    target = Path(os.path.realpath(path))
    with scratch_beside(target) as scratch:
        yield scratch
        keep_permissions(target, scratch)
        os.replace(scratch, target)


def keep_permissions(old: Path, new: Path) -> None:
    """Opens `new` to those who can open `old`, if that exists, and to nobody else."""
    try:
        status = old.stat()
    except FileNotFoundError:
        return
    mode = status.st_mode & (0o7777 if stat.S_ISDIR(status.st_mode) else 0o777)
    for owner in (-1, status.st_uid):  # only root may give a file away
        with contextlib.suppress(OSError):
            os.chown(new, owner, status.st_gid)
    if new.stat().st_gid != status.st_gid:  # another group gets only what everyone had
        mode &= ~0o070 | (mode & 0o007) << 3
    with contextlib.suppress(OSError):  # one that it inherited from its folder
        os.removexattr(new, _ACCESS_LIST)
    with contextlib.suppress(OSError):  # few files have one
        os.setxattr(new, _ACCESS_LIST, os.getxattr(old, _ACCESS_LIST))
    with contextlib.suppress(PermissionError):  # a file system without modes, such as FAT
        new.chmod(mode)
