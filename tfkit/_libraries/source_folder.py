"""Writes a library's kernels, its host and its build files as one self-contained folder."""

from __future__ import annotations

import contextlib
import os
import re
import shutil
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from importlib import metadata
from pathlib import Path

from tfkit._errors import ArgumentError, BuildError
from tfkit._files import keep_permissions, scratch_beside
from tfkit._libraries import build_files, linker
from tfkit._libraries.needs import Contents, Export
from tfkit._libraries.readable_cpp import readable
from tfkit._native import compilation
from tfkit._native.source import FinishedCpp, Source
from tfkit._native.toolchain import INCLUDE, Toolchain, users_flags
from tfkit.codegen._cpp_text import RESERVED, comment
from tfkit.codegen._export_table import Row, table_source
from tfkit.codegen._glue import KERNEL_SYMBOL

_OWN_INCLUDE = re.compile(r'^[ \t]*#[ \t]*include "(tfkit/[^"]+)"', re.MULTILINE)
_OWN_C = re.compile(r"\bcdef\s+extern\b")
_OUTERMOST_NAME = re.compile(r"(?<![\w:.])(?!__|_[A-Z]|tk_|std\b)[A-Za-z_]\w*")


def check_replaceable(folder: Path) -> None:
    if folder.exists() and not folder.is_dir():
        raise ArgumentError(f"{folder} is a file, and exported source is a folder; name another")
    is_export = all((folder / name).is_file() for name in (build_files.HEADER, "src/ops.cc"))
    if folder.exists() and any(folder.iterdir()) and not is_export:
        raise ArgumentError(
            f"{folder} has files in it and is not an earlier export; name a new or empty folder"
        )


def write(contents: Contents, folder: Path) -> None:
    """An earlier export's files are replaced only once all of the new ones are written."""
    try:
        (folder := folder.resolve()).parent.mkdir(parents=True, exist_ok=True)
        with scratch_beside(folder) as scratch:
            _write_files(contents, scratch)
            folder.mkdir(exist_ok=True)
            for new in sorted(scratch.iterdir()):
                keep_permissions(old := folder / new.name, new)
                if old.is_dir():
                    old.rename(scratch / "old")
                new.replace(old)
    except OSError as error:
        raise BuildError(f"cannot write {folder}: {error.strerror}") from None


def _write_files(contents: Contents, folder: Path) -> None:
    source, runtime = folder / "src", contents.runtime
    exports = dict(zip(_stems(contents.exports), contents.exports, strict=True))
    kernels = {stem: source / "kernels" / stem / f"{stem}.cc" for stem in exports}
    for stem, export in exports.items():
        _put(kernels[stem], _kernel_text(export, stem))
        given = Source.read(export.kernel.snapshot)
        given.write_headers(kernels[stem].parent)
        _copy_outside_headers(export, source / "third_party")
        if given.finished_cpp:
            _copy_package_headers(given.finished_cpp, kernels[stem], source / "third_party")
    rows = [
        Row(e.name, e.op._kernel_spec, e.op._rule, f"tk_kernel_{s}") for s, e in exports.items()
    ]
    _put(source / "ops.cc", table_source(rows, runtime))
    for name, header in linker.HOST_UNITS[runtime].items():
        _put(source / f"{name}.cc", f'#include "{header}"\n')
    units = sorted(source.rglob("*.cc"), key=lambda path: (len(path.parts), path))
    units = [path for path in units if path.parent == source or path in kernels.values()]
    _copy_own_headers(units, source)
    _keep_names_apart(exports, kernels, source)
    names = [path.relative_to(folder).as_posix() for path in units]
    _put(folder / "CMakeLists.txt", build_files.cmake_lists(names, users_flags()))
    _put(folder / build_files.HEADER, build_files.c_header(runtime))
    _put(folder / "README.md", build_files.readme(contents))


def _put(path: Path, text: str) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text, encoding="utf-8")


def _copy(old: Path, new: Path) -> None:
    new.parent.mkdir(parents=True, exist_ok=True)
    shutil.copyfile(old, new)


def _stems(exports: Iterable[Export]) -> list[str]:
    stems: list[str] = []
    for export in exports:
        words = re.sub(r"(?<=[a-z])(?=[A-Z])|[\W_]+", "_", export.name, flags=re.ASCII)
        stem, count = words.lower(), 1
        while stem in stems:
            stem = f"{words.lower()}_{(count := count + 1)}"
        stems.append(stem)
    return stems


def _kernel_text(export: Export, stem: str) -> str:
    kernel, source = export.kernel, Source.read(export.kernel.snapshot)
    if finished := source.finished_cpp:
        cpp = 'static_assert(sizeof(long) == 8, "compiled NumPy code needs a 64-bit processor");\n'
        cpp += finished.code
    else:
        cpp = compilation.translate_kernel(export.spec, source, kernel.checked, kernel.covers)
        cpp = readable(cpp, source.code)
    lines = [
        *comment(f"The kernel of {export.name}."),
        "#define TK_WRITE_PLACE(text, size, line) \\",
        f'  __builtin_snprintf(text, size, "line %d of {stem[:200]}.cc: ", line)',
        "// Kernels are compiled with settings and helpers of their own, so none shares a name.",
        _renaming("tk", stem),
        cpp.replace(KERNEL_SYMBOL, f"tk_kernel_{stem}"),
    ]
    return "\n".join(lines)


def _renaming(name: str, stem: str) -> str:
    return f"#define {name} {name}_of_{stem}"


def _keep_names_apart(
    exports: Mapping[str, Export], kernels: Mapping[str, Path], source: Path
) -> None:
    """Renames what the C code of several kernels defines, or a linker would keep just one."""
    texts = {stem: export.kernel.snapshot for stem, export in exports.items()}
    texts = {stem: text for stem, text in texts.items() if _OWN_C.search(text)}
    if len(texts) < 2:
        return
    toolchain, compiled, symbols = Toolchain.find(), source / "kernel.o", {}
    flags = ["-std=c++17", "-O0", "-DTK_EXPORTED", f"-I{source}", f"-I{source / 'third_party'}"]
    for stem in texts:
        toolchain.run([*flags, "-c", kernels[stem], "-o", compiled])
        listing = toolchain.run_utility("nm", "-C", "-g", "--defined-only", compiled)
        symbols[stem] = {line.split(maxsplit=2)[2] for line in listing.splitlines()}
    compiled.unlink()
    counts = Counter(symbol for each in symbols.values() for symbol in each)
    for stem, text in texts.items():
        shared = " ".join(symbol for symbol in symbols[stem] if counts[symbol] > 1)
        names = {*_OUTERMOST_NAME.findall(shared)} & {*re.findall(r"\w+", text)} - RESERVED
        lines = "\n".join(_renaming(name, stem) for name in ["tk", *sorted(names)])
        old = kernels[stem].read_text(encoding="utf-8")
        _put(kernels[stem], old.replace(_renaming("tk", stem), lines, 1))


def _copy_own_headers(units: Sequence[Path], source: Path) -> None:
    headers = linker.headers()
    pending = [unit.read_bytes() for unit in units]
    while pending:
        for name in map(Path, _OWN_INCLUDE.findall(pending.pop().decode())):
            with contextlib.suppress(KeyError):  # it has been copied
                pending.append(headers.pop(name))
                _put(source / name, pending[-1].decode())


def _copy_package_headers(cpp: FinishedCpp, unit: Path, destination: Path) -> None:
    """Those that `unit` uses, with the package's licence."""
    folder, rules = cpp.include_folder, unit.with_suffix(".d")
    flags = ["-std=c++17", "-DTK_EXPORTED", f"-I{INCLUDE}", f"-I{folder}"]
    Toolchain.find().run([*flags, "-MM", "-MF", rules, unit])
    paths = (Path(os.path.normpath(path)) for path in compilation.files_in_rule(rules))
    for path in [path for path in paths if path.is_relative_to(folder)]:
        _copy(path, destination / path.relative_to(folder))
    rules.unlink()
    for file in metadata.files(cpp.package) or ():
        if file.parts[0].endswith(".dist-info") and file.name.startswith(("LICENSE", "AUTHORS")):
            _copy(Path(file.locate()), destination / f"{cpp.package}-{file.name}")


def _copy_outside_headers(export: Export, destination: Path) -> None:
    """Those that the compiler found in its search path, which may not exist where this is built."""
    flags = "\0".join(["", *users_flags()])
    roots = re.findall(r"\0-(?:I|iquote)\0?([^\0]+)", flags)
    for variable in ("CPATH", "CPLUS_INCLUDE_PATH"):
        roots += filter(None, os.environ.get(variable, "").split(os.pathsep))
    for path in map(os.path.abspath, export.kernel.outside_headers):
        if path.endswith((".a", ".o")):
            continue
        names = [os.path.relpath(path, root) for root in (*roots, ".")]
        if not (names := [name for name in names if not name.startswith("../")]):
            raise BuildError(
                f"the native kernel of {export.name} reads {path}, which has no place in an "
                "exported folder; include it through a folder that TFKIT_CXXFLAGS names with -I"
            )
        for name in names:
            _copy(Path(path), destination / name)
