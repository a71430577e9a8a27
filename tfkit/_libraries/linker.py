"""Links native kernels and one runtime's host into a library that needs nothing else."""

from __future__ import annotations

import shutil
import tempfile
from collections.abc import Mapping, Sequence, Set
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from tfkit._arrays.dtypes import DType
from tfkit._errors import BuildError
from tfkit._files import replacing
from tfkit._native import cache
from tfkit._native.kernel import compile_object
from tfkit._native.toolchain import INCLUDE, Toolchain
from tfkit._ops.op import Op
from tfkit._runtimes.interface import RUNTIMES
from tfkit._spec.op_spec import OpSpec
from tfkit.codegen._export_table import Row, table_source

# For the host, whose code is mostly cold. Kernels keep the flags that they have in a notebook.
_FLAGS = (
    *("-std=c++17", "-Os", "-fPIC", "-fvisibility=hidden", "-fvisibility-inlines-hidden"),
    *("-ffunction-sections", "-fdata-sections", "-fno-rtti", f"-I{INCLUDE}"),
)
_LINK_FLAGS = (
    *("-shared", "-pthread", "-s", "-Wl,--gc-sections,--as-needed,-z,noseparate-code"),
    "-Wl,-z,defs",  # proves that no symbol of Python or of a runtime is needed
    "-Wl,-z,nodelete",  # nodes call into the library, and may outlive whatever loaded it
)


class Export(NamedTuple):
    name: str  # as nodes have it
    op: Op  # with a native kernel
    dtypes: Mapping[str, Set[DType]]  # those to compile for; a type attr left out gets all


def link_library(exports: Sequence[Export], path: Path, runtime: str, toolchain: Toolchain) -> None:
    rows, objects = [], {}
    for name, op, dtypes in exports:
        spec, native = _narrowed(op._kernel_spec, dtypes), op._body("native").kernel
        key = cache.digest([spec._serialize(), native.snapshot, str(native.checked)])
        symbol = f"tk_kernel_{key}"
        objects[symbol] = compile_object(
            spec, native.snapshot, checked=native.checked, symbol=symbol, toolchain=toolchain
        ).path
        rows.append(Row(name, op._kernel_spec, op._rule, symbol))
    inputs = [_host_object(runtime, toolchain), *objects.values()]
    try:
        with tempfile.TemporaryDirectory(prefix="tfkit-") as scratch:
            table, symbols, library = (Path(scratch, n) for n in ("ops.cc", "ops.map", "ops.so"))
            table.write_text(table_source(rows, runtime), encoding="ascii")
            symbols.write_text(RUNTIMES[runtime].library_symbols or "")
            script = ["-Xlinker", f"--version-script={symbols}"]
            toolchain.run([*_FLAGS, *_LINK_FLAGS, *script, table, *inputs, "-ldl", "-o", library])
            path.parent.mkdir(parents=True, exist_ok=True)
            with replacing(path) as new:
                shutil.copy(library, new)
    except OSError as error:
        raise BuildError(f"cannot write {path}: {error.strerror}") from None


def _narrowed(spec: OpSpec, dtypes: Mapping[str, Set[DType]]) -> OpSpec:
    attrs = (
        replace(attr, allowed=tuple(sorted(dtypes[attr.name])), _encoded_default=None)
        if attr.name in dtypes
        else attr
        for attr in spec.attrs
    )
    return replace(spec, attrs=tuple(attrs))


def _host_object(runtime: str, toolchain: Toolchain) -> Path:
    def build(target: Path) -> None:
        source = INCLUDE / "tfkit" / "host" / runtime / "export.h"
        toolchain.run([*_FLAGS, "-c", "-x", "c++", source, "-o", target])

    headers = [header.read_bytes() for header in sorted(INCLUDE.rglob("*.h"))]
    key = [runtime, *_FLAGS[:-1], *toolchain.identity]
    return cache.cached_library("host", [*key, *headers], build, suffix=".o")
