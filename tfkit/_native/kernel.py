"""Native kernels: finding or building a cell's library, and keeping it loaded."""

from __future__ import annotations

import _ctypes
import ctypes
import functools
import json
import os
import re
import shutil
import tempfile
import textwrap
import weakref
from collections.abc import Mapping
from contextvars import ContextVar
from pathlib import Path

from tfkit._arrays import dtypes
from tfkit._errors import ArgumentError, BuildError
from tfkit._files import replacing
from tfkit._native import cache, compilation, toolchain
from tfkit._spec.op_spec import OpSpec
from tfkit.codegen._glue import COVERAGE_SYMBOL, KERNEL_SYMBOL

_PACKAGE = Path(__file__).resolve().parent.parent
PREBUILT = _PACKAGE / "_core" / "prebuilt"
LONGEST_SOURCE = 1_000_000

# Set while the package is built: each kernel loaded is then put in PREBUILT, and listed here.
prebuilding: ContextVar[list[Path] | None] = ContextVar("prebuilding", default=None)


class NativeKernel:
    """A loaded cell. `address` is that of its tk_kernel, and is valid while this object lives."""

    def __init__(self, spec: OpSpec, source: str, checked: bool, path: Path) -> None:
        self.source, self.checked = source, checked
        try:
            library = ctypes.CDLL(os.fspath(path))
        except OSError as error:
            raise BuildError(
                f"the native kernel of {spec.name} was built, but can't be loaded: {error}. "
                "If programs can't run from that folder, set TFKIT_CACHE_DIR to another."
            ) from None
        # At exit a runtime's threads may still be inside the kernel.
        weakref.finalize(self, _ctypes.dlclose, library._handle).atexit = False
        self.address, coverage = (
            ctypes.addressof(ctypes.c_char.in_dll(library, symbol))
            for symbol in (KERNEL_SYMBOL, COVERAGE_SYMBOL)
        )
        self._instances: list[dict[str, str]] = json.loads(ctypes.string_at(coverage))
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


def _normalized(source: object) -> str:
    """The source as Cython reads it. No line moves."""
    if not isinstance(source, str):
        raise ArgumentError(
            f"a native kernel is Cython source in a str, not {type(source).__name__}"
        )
    if len(source) > LONGEST_SOURCE:
        raise BuildError(f"a native kernel has at most {LONGEST_SOURCE:,} characters")
    if found := re.search("[\0\ud800-\udfff]", source):
        line = source.count("\n", 0, found.start()) + 1
        raise BuildError(f"line {line} of the native kernel holds {found[0]!a}; remove it")
    return textwrap.dedent(re.sub(r"\r\n?", "\n", source.removeprefix("\ufeff"))).rstrip() + "\n"


@functools.cache
def _dialect_digest() -> str:
    """Stands for all of tfkit's own that goes into a build."""
    headers = [f"_core/include/tfkit/{name}" for name in ("abi.h", "dialect.*", "dialect/*.h")]
    patterns = (*headers, "codegen/_glue*.py", "_native/**/*.py")
    return cache.digest(p.read_bytes() for each in patterns for p in sorted(_PACKAGE.glob(each)))


def _content_key(spec: OpSpec, source: str, checked: bool) -> str:
    """Leaves out what can't change the code: the op's name, docs, defaults and minimums."""
    attrs = [
        (a.name, a.type, sorted(a.allowed or ()) if a.type == "type" else 0) for a in spec.attrs
    ]
    arguments = [[str(arg) for arg in group] for group in (spec.inputs, spec.outputs)]
    return cache.digest([_dialect_digest(), json.dumps([attrs, arguments, bool(checked)]), source])


def _cache_key(content: str, portable: bool) -> list[str]:
    from importlib import metadata  # slow, and bundled ops never need it

    processor = "" if portable else toolchain.processor_features()
    return [content, metadata.version("cython"), processor]


def _prebuild(spec: OpSpec, source: str, checked: bool, target: Path) -> None:
    target.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory() as scratch, replacing(target) as new:
        library = Path(scratch, "cell.so")
        compilation.compile_cell(spec, source, library, checked=checked, portable=True)
        shutil.copy(library, new)


def load_kernel(spec: OpSpec, source: str, *, checked: bool = True) -> NativeKernel:
    """The cell as a kernel for the op: one built with the package, a cached one, or a new one."""
    text = _normalized(source)
    content = _content_key(spec, text, checked)
    path = PREBUILT / f"{content}.so"
    if (wanted := prebuilding.get()) is not None:
        wanted.append(path)
        if not path.is_file():
            _prebuild(spec, text, checked, path)
    elif not path.is_file():
        build = functools.partial(
            compilation.compile_cell, spec, text, checked=checked, portable=False
        )
        path = cache.cached_library("kernel", _cache_key(content, portable=False), build)
    return NativeKernel(spec, source, checked, path)


def _keep_only_kernel(compiled: Path, target: Path, symbol: str) -> None:
    """Make all else in an object file local, inline functions too, so that cells can't clash."""
    merged = target.with_name("merged.o")
    merge = ["-r", "-nostdlib", "-Wl,--force-group-allocation"]
    toolchain.run_tool([*toolchain.compiler(), *merge, compiled, "-o", merged])
    objcopy = toolchain.run_tool([*toolchain.compiler(), "-print-prog-name=objcopy"]).strip()
    rename = [f"--redefine-sym={KERNEL_SYMBOL}={symbol}", f"--keep-global-symbol={symbol}"]
    toolchain.run_tool([objcopy, *rename, merged, target])


def compile_object(
    spec: OpSpec, source: str, *, checked: bool, symbol: str, portable: bool
) -> Path:
    """A cached object file whose only global is `extern "C" const tk_kernel <symbol>`."""
    text = _normalized(source)

    def build(target: Path) -> list[str]:
        library = target.with_name("cell.so")
        headers = compilation.compile_cell(spec, text, library, checked=checked, portable=portable)
        _keep_only_kernel(target.with_name("cell.o"), target, symbol)
        return headers

    key = [*_cache_key(_content_key(spec, text, checked), portable), symbol]
    return cache.cached_library("object", key, build, suffix=".o")
