"""What counts as the user's own code, as against Python's, an installed package's and tfkit's."""

from __future__ import annotations

import functools
import os
import site
import sys
import sysconfig
import warnings

_PACKAGE = os.path.join(os.path.dirname(os.path.realpath(__file__)), "")


@functools.cache
def _library_folders() -> tuple[str, ...]:
    folders = [sysconfig.get_path("stdlib"), *site.getsitepackages(), site.getusersitepackages()]
    return _PACKAGE, *(os.path.join(os.path.realpath(folder), "") for folder in folders)


def is_users(path: str) -> bool:
    """Whether a module's or a frame's file is the user's. A notebook cell is."""
    # The last two are how Cython names tfkit's sources, and how AutoGraph names its rewrites.
    if path.startswith(("<frozen ", "tfkit/_core/")) or "__autograph_generated_file" in path:
        return False
    real = os.path.realpath(path)
    is_installed = {"site-packages", "dist-packages"}.intersection(f"{path}/{real}".split(os.sep))
    return not is_installed and not real.startswith(_library_folders())


def notice(message: str) -> None:
    """Warns at the line that called into tfkit."""
    level, frame = 1, sys._getframe()
    while frame.f_back and frame.f_globals.get("__name__", "").startswith("tfkit."):
        level, frame = level + 1, frame.f_back
    warnings.warn(message, stacklevel=level)
