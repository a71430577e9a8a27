"""Native kernels: finding or building a kernel's library, and keeping it loaded."""

from __future__ import annotations

import _ctypes
import ctypes
import functools
import json
import os
import platform
import shutil
import sys
import tempfile
import weakref
from collections.abc import Mapping
from contextvars import ContextVar
from pathlib import Path

from tfkit._arrays import dtypes
from tfkit._errors import BuildError
from tfkit._files import replacing
from tfkit._native import cache, compilation
from tfkit._native.source import Source
from tfkit._native.toolchain import INCLUDE, Toolchain
from tfkit._spec.op_spec import OpSpec
from tfkit.codegen._glue import KERNEL_SYMBOL

_PACKAGE = Path(__file__).resolve().parent.parent
PREBUILT = _PACKAGE / "_core" / "prebuilt"
WHEELS_FOLDER = "tfkit_kernels"  # on sys.path; it has a folder of kernels for each distribution

# Set while the package is built: each kernel loaded is then put in PREBUILT, and listed here.
prebuilding: ContextVar[list[Path] | None] = ContextVar("prebuilding", default=None)


class Binary:
    """A compiled kernel, for any machine. Its dtypes are read from the .json file beside it."""

    def __init__(self, spec: OpSpec, path: Path) -> None:
        self.path = path
        self._instances: list[dict[str, str]] = json.loads(path.with_suffix(".json").read_bytes())
        self._defaults = {
            a.name: a.default for a in spec.attrs if a.type == "type" and a.has_default
        }

    def covers(self, attrs: Mapping[str, object]) -> bool:
        """Whether the kernel takes these values of the op's type attrs."""
        given = {**self._defaults, **attrs}
        return any(
            all(name not in given or dtypes.find(given[name]) == d for name, d in choice.items())
            for choice in self._instances
        )


class NativeKernel(Binary):
    """A loaded kernel. `address` is that of its tk_kernel, and is valid while this object lives.

    `snapshot` is the text that was compiled, with the user's headers in it. `source` is the str
    that the user gave, or for a .pyx file the snapshot. `outside_headers` has the digests of any
    other files that went into it, such as those that -I found.
    """

    def __init__(self, spec: OpSpec, source: str, snapshot: str, checked: bool, path: Path) -> None:
        super().__init__(spec, path)
        self.spec, self.source, self.checked = spec, source, checked
        self.snapshot = snapshot if "\n#@ header " in snapshot else source
        self.outside_headers = cache.sources_of(path)
        try:
            library = ctypes.CDLL(os.fspath(path))
        except OSError as error:
            raise BuildError(
                f"the native kernel of {spec.name} was built, but can't be loaded: {error}. "
                "If programs can't run from that folder, set TFKIT_CACHE_DIR to another."
            ) from None
        # At exit a runtime's threads may still be inside the kernel.
        weakref.finalize(self, _ctypes.dlclose, library._handle).atexit = False
        self.address = ctypes.addressof(ctypes.c_char.in_dll(library, KERNEL_SYMBOL))
        loaded.add(self)


loaded: weakref.WeakSet[NativeKernel] = weakref.WeakSet()


def _read_dialect() -> str:
    """Stands for all of tfkit's own that goes into a build."""
    headers = [f"_core/include/tfkit/{name}" for name in ("abi.h", "dialect.*", "dialect/*.h")]
    writers = [f"_native/{name}.py" for name in ("compilation", "diagnostics", "dialect/**/*")]
    patterns = (*headers, "codegen/_glue*.py", *writers)
    return cache.digest(p.read_bytes() for each in patterns for p in sorted(_PACKAGE.glob(each)))


_dialect_digest = functools.cache(_read_dialect)


def _content(spec: OpSpec, source: Source, checked: bool) -> list[str]:
    """Leaves out what can't change the code: the op's name, docs, defaults and minimums."""
    attrs = [
        (a.name, a.type, sorted(a.allowed or ()) if a.type == "type" else 0) for a in spec.attrs
    ]
    arguments = [[str(arg) for arg in group] for group in (spec.inputs, spec.outputs)]
    return [json.dumps([attrs, arguments, bool(checked)]), source.text]


def name_in_wheel(spec: OpSpec, source: Source, checked: bool, machine: str) -> str:
    """A package's prebuilt kernel serves every version of tfkit that has the same kernel ABI."""
    abi = (INCLUDE / "tfkit" / "abi.h").read_bytes()
    return f"{machine}-{cache.digest([abi, *_content(spec, source, checked)])}.so"


def _from_wheel(spec: OpSpec, source: Source, checked: bool) -> Path | None:
    name = name_in_wheel(spec, source, checked, platform.machine())
    folders = filter(os.path.isdir, (Path(entry, WHEELS_FOLDER) for entry in sys.path))
    return next((p.absolute() for folder in folders for p in folder.glob(f"*/{name}")), None)


def _compile(
    spec: OpSpec, source: Source, checked: bool, toolchain: Toolchain, library: Path
) -> list[str]:
    files_read = compilation.compile_kernel(spec, source, checked, toolchain, library)
    if _read_dialect() != _dialect_digest():
        raise BuildError("tfkit's own files have changed since it was imported; restart Python")
    return files_read


def _cache_key(spec: OpSpec, source: Source, checked: bool, toolchain: Toolchain) -> list[str]:
    from importlib import metadata  # slow, and bundled ops never need it

    tools = [_dialect_digest(), metadata.version("cython"), *toolchain.identity]
    return [*tools, *_content(spec, source, checked)]


def _prebuild(spec: OpSpec, source: Source, checked: bool, target: Path) -> None:
    target.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory() as scratch:
        library = Path(scratch, "kernel.so")
        _compile(spec, source, checked, Toolchain.find(), library)
        for suffix in (".json", ".so"):
            with replacing(target.with_suffix(suffix)) as new:
                shutil.copy(library.with_suffix(suffix), new)


def _library(spec: OpSpec, source: Source, checked: bool) -> Path:
    bundled = PREBUILT / f"{cache.digest([_dialect_digest(), *_content(spec, source, checked)])}.so"
    if (wanted := prebuilding.get()) is not None:
        wanted.append(bundled)
        if not bundled.is_file():
            _prebuild(spec, source, checked, bundled)
    if prebuilt := bundled if bundled.is_file() else _from_wheel(spec, source, checked):
        return prebuilt
    job = spec, source, checked, Toolchain.find(portable=False)
    return cache.cached_library("kernel", _cache_key(*job), functools.partial(_compile, *job))


def load_kernel(
    spec: OpSpec, source: str | os.PathLike[str], *, checked: bool = True
) -> NativeKernel:
    """The op's kernel, from Cython or a .pyx file: a prebuilt one, a cached one, or a new one."""
    read = Source.read(source)
    given = read.text if read.folder else os.fspath(source)
    return NativeKernel(spec, given, read.text, checked, _library(spec, read, checked))


def compile_object(
    spec: OpSpec, source: str, *, checked: bool, symbol: str, toolchain: Toolchain
) -> Binary:
    """A cached object file whose only global is `extern "C" const tk_kernel <symbol>`."""
    job = spec, Source.read(source), checked, toolchain

    def build(path: Path) -> list[str]:
        files_read = _compile(*job, path.with_suffix(".so"))
        # All else is made local, inline functions too, so that kernels can't clash.
        merged = path.with_name("merged.o")
        merge = ["-r", "-nostdlib", "-Wl,--force-group-allocation"]
        Toolchain(toolchain.command, ()).run([*merge, path, "-o", merged])
        rename = [f"--redefine-sym={KERNEL_SYMBOL}={symbol}", f"--keep-global-symbol={symbol}"]
        toolchain.run_utility("objcopy", *rename, merged, path)
        return files_read

    key = [*_cache_key(*job), symbol]
    return Binary(spec, cache.cached_library("object", key, build, suffix=".o"))
