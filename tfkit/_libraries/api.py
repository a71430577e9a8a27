"""`tfkit.build_library` and `tfkit.export_source`."""

from __future__ import annotations

import os
from pathlib import Path

from tfkit._errors import ArgumentError
from tfkit._libraries import source_folder
from tfkit._libraries.linker import link_library
from tfkit._libraries.needs import Contents, Ops, contents
from tfkit._native.toolchain import Toolchain
from tfkit._saving.paths import as_path


def build_library(
    ops: Ops,
    path: str | os.PathLike[str],
    *,
    runtime: str | None = None,
    target: str | None = None,
    compiler: str | os.PathLike[str] | None = None,
    portable: bool = True,
    trust_code: bool = False,
) -> Path:
    """Links native kernels into one library that needs no Python, tfkit or TensorFlow to load.

    Parameters
    ----------
    ops : ops or their names; or a model, its path or a list of those, for the ops that they need
    path
        The library to write. If the build fails, whatever was there stays as it was.
    runtime : {"tensorflow", "litert"}
        For ``tf.load_op_library``, or for LiteRT's ``load_delegate``. A model implies its own.
    target : {"linux-aarch64", "linux-armv7", "linux-x86_64"}, optional
        The kind of machine that will load it. The default is this machine.
    compiler : str or path, optional
        The C++ compiler's command. The default for another machine is Debian's cross compiler.
    portable : bool
        False tunes the kernels to this machine's processor, as they are in a notebook.
    trust_code : bool
        Whether the source that a model's path carries may be compiled and loaded.

    Returns
    -------
    pathlib.Path
        The absolute path.

    Examples
    --------
    >>> tfkit.build_library(["Erf"], "ops.so", runtime="litert").name
    'ops.so'
    """
    output = as_path(path, "the second argument of tfkit.build_library")
    write_library(ops, output, runtime, target, compiler, portable, trust_code)
    return output


def export_source(
    ops: Ops,
    path: str | os.PathLike[str],
    *,
    runtime: str | None = None,
    trust_code: bool = False,
) -> Path:
    """Writes what `build_library` would link as a folder of C++, with a CMakeLists.txt.

    Any C++17 compiler builds it into a shared or a static library, with no Python or tfkit.

    Parameters
    ----------
    ops : ops or their names; or a model, its path or a list of those, for the ops that they need
    path
        A folder that is new, empty, or an earlier export.
    runtime : {"tensorflow", "litert"}
        A model implies its own.
    trust_code : bool
        Whether the source that a model's path carries may be compiled and loaded.

    Returns
    -------
    pathlib.Path
        The absolute path.

    Examples
    --------
    >>> folder = tfkit.export_source(["Erf"], "ops_src", runtime="litert")
    >>> sorted(path.name for path in folder.iterdir())
    ['CMakeLists.txt', 'README.md', 'src', 'tfkit_ops.h']
    """
    output = as_path(path, "the second argument of tfkit.export_source")
    write_source(ops, output, runtime, trust_code)
    return output


def write_library(
    ops: Ops,
    output: Path,
    runtime: str | None,
    target: str | None,
    compiler: str | os.PathLike[str] | None,
    portable: bool,
    trust_code: bool,
) -> Contents:
    if output.suffix.lower() == ".tflite":
        raise ArgumentError(f"{output} is a model's name; name the library, such as ops.so")
    found = contents(ops, runtime, output, trust_code=trust_code)
    toolchain = Toolchain.find(target, compiler=compiler, portable=portable)
    if found.runtime == "tensorflow" and toolchain.target == "linux-armv7":
        raise ArgumentError("TensorFlow doesn't run on linux-armv7; save a .tflite file for LiteRT")
    link_library(found.exports, output, found.runtime, toolchain, must_be_portable=bool(target))
    return found


def write_source(ops: Ops, output: Path, runtime: str | None, trust_code: bool) -> Contents:
    source_folder.check_replaceable(output)
    found = contents(ops, runtime, output, trust_code=trust_code)
    source_folder.write(found, output)
    return found
