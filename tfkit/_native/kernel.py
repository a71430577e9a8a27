"""Native kernels: finding or building a kernel's library, and keeping it loaded."""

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
from tfkit._native import cache, compilation
from tfkit._native.toolchain import Toolchain, run_tool
from tfkit._spec.op_spec import OpSpec
from tfkit.codegen._glue import KERNEL_SYMBOL

_PACKAGE = Path(__file__).resolve().parent.parent
PREBUILT = _PACKAGE / "_core" / "prebuilt"
LONGEST_SOURCE = 1_000_000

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
    """A loaded kernel. `address` is that of its tk_kernel, and is valid while this object lives."""

    def __init__(self, spec: OpSpec, source: str, checked: bool, path: Path) -> None:
        super().__init__(spec, path)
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
        self.address = ctypes.addressof(ctypes.c_char.in_dll(library, KERNEL_SYMBOL))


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
    writers = [f"_native/{name}.py" for name in ("compilation", "diagnostics", "dialect/**/*")]
    patterns = (*headers, "codegen/_glue*.py", *writers)
    return cache.digest(p.read_bytes() for each in patterns for p in sorted(_PACKAGE.glob(each)))


def _content_key(spec: OpSpec, source: str, checked: bool) -> str:
    """Leaves out what can't change the code: the op's name, docs, defaults and minimums."""
    attrs = [
        (a.name, a.type, sorted(a.allowed or ()) if a.type == "type" else 0) for a in spec.attrs
    ]
    arguments = [[str(arg) for arg in group] for group in (spec.inputs, spec.outputs)]
    return cache.digest([_dialect_digest(), json.dumps([attrs, arguments, bool(checked)]), source])


def _cache_key(content: str, toolchain: Toolchain) -> list[str]:
    from importlib import metadata  # slow, and bundled ops never need it

    return [content, metadata.version("cython"), *toolchain.identity]


def _prebuild(spec: OpSpec, source: str, checked: bool, target: Path) -> None:
    target.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory() as scratch:
        library = Path(scratch, "kernel.so")
        compilation.compile_kernel(spec, source, checked, Toolchain.find(), library)
        for suffix in (".json", ".so"):
            with replacing(target.with_suffix(suffix)) as new:
                shutil.copy(library.with_suffix(suffix), new)


def load_kernel(spec: OpSpec, source: str, *, checked: bool = True) -> NativeKernel:
    """The kernel for the op: one built with the package, a cached one, or a new one."""
    text = _normalized(source)
    content = _content_key(spec, text, checked)
    path = PREBUILT / f"{content}.so"
    if (wanted := prebuilding.get()) is not None:
        wanted.append(path)
        if not path.is_file():
            _prebuild(spec, text, checked, path)
    elif not path.is_file():
        toolchain = Toolchain.find(portable=False)
        build = functools.partial(compilation.compile_kernel, spec, text, checked, toolchain)
        path = cache.cached_library("kernel", _cache_key(content, toolchain), build)
    return NativeKernel(spec, source, checked, path)


def _keep_only_kernel(compiled: Path, symbol: str, toolchain: Toolchain) -> None:
    """Make all else in an object file local, inline functions too, so that kernels can't clash."""
    merged = compiled.with_name("merged.o")
    merge = ["-r", "-nostdlib", "-Wl,--force-group-allocation"]
    run_tool([*toolchain.command, *merge, compiled, "-o", merged])
    rename = [f"--redefine-sym={KERNEL_SYMBOL}={symbol}", f"--keep-global-symbol={symbol}"]
    run_tool([toolchain.ask("-print-prog-name=objcopy"), *rename, merged, compiled])


def compile_object(
    spec: OpSpec, source: str, *, checked: bool, symbol: str, toolchain: Toolchain
) -> Binary:
    """A cached object file whose only global is `extern "C" const tk_kernel <symbol>`."""
    text = _normalized(source)

    def build(path: Path) -> list[str]:
        read = compilation.compile_kernel(spec, text, checked, toolchain, path.with_suffix(".so"))
        _keep_only_kernel(path, symbol, toolchain)
        return read

    key = [*_cache_key(_content_key(spec, text, checked), toolchain), symbol]
    return Binary(spec, cache.cached_library("object", key, build, suffix=".o"))
