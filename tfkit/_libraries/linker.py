"""Links native kernels and one runtime's host into a library that needs nothing else."""

from __future__ import annotations

import shutil
import tempfile
from collections.abc import Sequence
from pathlib import Path

from tfkit._errors import BuildError
from tfkit._files import replacing
from tfkit._libraries import baseline
from tfkit._libraries.needs import Export
from tfkit._native import cache
from tfkit._native.kernel import Binary, NativeKernel, compile_object
from tfkit._native.source import Source
from tfkit._native.toolchain import INCLUDE, Toolchain
from tfkit._spec.op_spec import OpSpec
from tfkit._user_code import notice
from tfkit.codegen._export_table import Row, table_source

# The headers that are compiled as source files. A static library links only those that are used.
HOST_UNITS = {
    "tensorflow": {"host": "tfkit/host/tensorflow/export.h"},
    "litert": {
        "host": "tfkit/host/litert/export.h",
        "flex_stand_in": "tfkit/host/litert/export_as_flex.h",
    },
}
_SYMBOLS = {
    "tensorflow": "{ local: *; };",
    "litert": "{ global: tflite_plugin_*; TF_AcquireFlexDelegate; local: *; };",
}
# For the host, whose code is mostly cold. Kernels keep the flags that they have in a notebook.
_FLAGS = (
    *("-std=c++17", "-Os", "-fPIC", "-fvisibility=hidden", "-fvisibility-inlines-hidden"),
    *("-ffunction-sections", "-fdata-sections", "-fno-rtti", "-funsigned-char", "-Wno-psabi"),
)
LINK_FLAGS = (
    *("-shared", "-pthread", "-s", "-Wl,--gc-sections,--as-needed,-z,noseparate-code"),
    "-Wl,-z,defs",  # proves that no symbol of Python or of a runtime is needed
    "-Wl,-z,max-page-size=16384,-z,common-page-size=16384",  # as on a Raspberry Pi 5
    "-Wl,-z,norelro",  # which would pad the file by up to a page; TFKIT_CXXFLAGS can turn it on
)


def link_library(
    exports: Sequence[Export],
    path: Path,
    runtime: str,
    toolchain: Toolchain,
    *,
    must_be_portable: bool = False,
) -> None:
    toolchain = toolchain.with_flags("-DTK_EXPORTED")
    rows, objects = [], {}
    for export in exports:
        native = export.kernel
        key = cache.digest([export.spec._serialize(), native.snapshot, str(native.checked)])
        symbol = f"tk_kernel_{key}"
        objects[symbol] = compile_again(native, export.spec, symbol, toolchain).path
        rows.append(Row(export.name, export.op._kernel_spec, export.op._rule, symbol))
    hosts = [_host_object(unit, toolchain) for unit in HOST_UNITS[runtime].values()]
    try:
        with tempfile.TemporaryDirectory(prefix="tfkit-") as scratch:
            table, symbols, library = (Path(scratch, n) for n in ("ops.cc", "ops.map", "ops.so"))
            table.write_text(table_source(rows, runtime), encoding="ascii")
            symbols.write_text(_SYMBOLS[runtime])
            toolchain.run([*_FLAGS, f"-I{INCLUDE}", "-c", table, "-o", table.with_suffix(".o")])
            # Nodes call into the library, and may outlive whatever loaded it.
            flags = [*LINK_FLAGS, "-Wl,-z,nodelete", "-Xlinker", f"--version-script={symbols}"]
            inputs = [table.with_suffix(".o"), *hosts, *objects.values()]
            if newer := baseline.link(toolchain, [*flags, *inputs, "-ldl"], library):
                problem = f"{path.name} needs more than {baseline.BASELINE}: {', '.join(newer)}"
                if must_be_portable:
                    raise BuildError(f"{problem}. Do without those, or use an older compiler.")
                notice(f"{problem}. It won't load on a system that lacks those.")
            path.parent.mkdir(parents=True, exist_ok=True)
            with replacing(path) as new:
                shutil.copy(library, new)
    except OSError as error:
        raise BuildError(f"cannot write {path}: {error.strerror}") from None


def compile_again(kernel: NativeKernel, spec: OpSpec, symbol: str, toolchain: Toolchain) -> Binary:
    """A loaded kernel as an object file, for all of its dtypes that `spec` allows."""
    if toolchain.target == "linux-armv7" and Source(kernel.snapshot).finished_cpp:
        raise BuildError(
            f"{spec.name} is compiled from NumPy, and its integers would have only 32 bits on "
            "linux-armv7; use a 64-bit system, decompose() and `tfkit lower`, or register_native"
        )
    compiled = compile_object(
        spec, kernel.snapshot, checked=kernel.checked, symbol=symbol, toolchain=toolchain
    )
    allowed = {attr.name: attr.allowed for attr in spec.attrs}
    for choice in kernel._instances:
        is_needed = all(dtype in (allowed[attr] or [dtype]) for attr, dtype in choice.items())
        if is_needed and not compiled.covers(choice):
            dtypes = ", ".join(f"{attr} = {dtype}" for attr, dtype in choice.items())
            raise BuildError(
                f"the native kernel of {spec.name} compiles with {dtypes} for this machine, but "
                f"not with {toolchain.command[0]}; look for C code that suits only this processor"
            )
    return compiled


def headers() -> dict[Path, bytes]:
    """All of tfkit's, by the names that include them."""
    return {path.relative_to(INCLUDE): path.read_bytes() for path in sorted(INCLUDE.rglob("*.h"))}


def _host_object(unit: str, toolchain: Toolchain) -> Path:
    texts = headers()

    def build(path: Path) -> None:
        for name, text in texts.items():  # the very bytes that are in the key
            (path.parent / name).parent.mkdir(parents=True, exist_ok=True)
            (path.parent / name).write_bytes(text)
        toolchain.run([*_FLAGS, f"-I{path.parent}", "-c", "-xc++", path.parent / unit, "-o", path])

    key = [unit, *_FLAGS, *toolchain.identity]
    return cache.cached_library("host", [*key, *texts.values()], build, suffix=".o")
