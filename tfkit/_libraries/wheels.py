"""Adds prebuilt kernels to a package's wheel, so that it works where there is no compiler."""

from __future__ import annotations

import base64
import csv
import gc
import hashlib
import importlib
import io
import re
import sys
import tempfile
import zipfile
from collections.abc import Iterator, Mapping
from pathlib import Path

from tfkit._errors import BuildError, FormatError
from tfkit._files import replacing
from tfkit._libraries import baseline
from tfkit._libraries.linker import LINK_FLAGS, compile_again
from tfkit._native.kernel import PREBUILT, WHEELS_FOLDER, NativeKernel, loaded, name_in_wheel
from tfkit._native.source import Source
from tfkit._native.toolchain import Toolchain
from tfkit._ops import registry
from tfkit.codegen._glue import KERNEL_SYMBOL

_RECORD = re.compile(r"[^/]+\.dist-info/RECORD")


def add_kernels(wheel: Path, output: Path, toolchain: Toolchain) -> list[str]:
    """Writes `wheel` again with its ops' native kernels, and names the ops. It imports them."""
    try:
        archive = zipfile.ZipFile(io.BytesIO(wheel.read_bytes()))
        (record,) = filter(_RECORD.fullmatch, archive.namelist())
    except (zipfile.BadZipFile, ValueError):
        raise FormatError(f"{wheel} is not a wheel; build one with `python -m build`") from None
    folder = f"{WHEELS_FOLDER}/{record.partition('-')[0]}"
    with tempfile.TemporaryDirectory(prefix="tfkit-") as scratch:
        archive.extractall(unpacked := Path(scratch, "wheel"))
        _import_modules(unpacked, wheel)
        if not (kernels := _users_kernels()):
            raise BuildError(f"importing {wheel.name} defines no op that has a native kernel")
        added = {
            f"{folder}/{name}": content
            for kernel in kernels
            for name, content in _kernel_files(kernel, toolchain, Path(scratch, "kernel.so"))
        }
    output.parent.mkdir(parents=True, exist_ok=True)
    with replacing(output) as new:
        _write(archive, added, record, new)
    return sorted({kernel.spec.name for kernel in kernels})


def _users_kernels() -> list[NativeKernel]:
    """An op that is compiled from NumPy has one for each choice of dtypes and ranks."""
    for op in registry.user_ops():
        if native := op._body("native"):
            native.kernel_for([])  # which compiles the likely choices
    gc.collect()
    return [kernel for kernel in loaded if kernel.path.parent != PREBUILT]


def _import_modules(folder: Path, wheel: Path) -> None:
    """Each package at the top, and each module that mentions tfkit."""
    sys.path.insert(0, str(folder))
    for path in sorted(folder.rglob("*.py")):
        parts = path.relative_to(folder).with_suffix("").parts
        is_wanted = parts[1:] == ("__init__",) or b"tfkit" in path.read_bytes()
        is_test = any(part == "tests" or part.startswith(("test_", "conftest")) for part in parts)
        if is_wanted and all(map(str.isidentifier, parts)) and not (is_test or "__main__" in parts):
            name = ".".join(parts).removesuffix(".__init__")
            try:
                importlib.import_module(name)
            except Exception as error:
                reason = f"{type(error).__name__}: {error}".replace(f"{folder}/", "")
                raise BuildError(
                    f"cannot import {name} from {wheel.name}: {reason}\nThe wheel must hold every "
                    "file of its kernels, and its dependencies must be installed."
                ) from error


def _kernel_files(
    kernel: NativeKernel, toolchain: Toolchain, library: Path
) -> Iterator[tuple[str, bytes]]:
    compiled = compile_again(kernel, kernel.spec, KERNEL_SYMBOL, toolchain).path
    (script := library.with_suffix(".map")).write_text(f"{{ global: {KERNEL_SYMBOL}; local: *; }};")
    arguments = [*LINK_FLAGS, "-Xlinker", f"--version-script={script}"]
    if newer := baseline.link(toolchain, [*arguments, compiled], library):
        raise BuildError(
            f"the native kernel of {kernel.spec.name} needs more than {baseline.BASELINE}: "
            f"{', '.join(newer)}. Do without those, or use an older compiler."
        )
    name = name_in_wheel(
        kernel.spec, Source.read(kernel.snapshot), kernel.checked, toolchain.machine
    )
    yield name, library.read_bytes()
    yield str(Path(name).with_suffix(".json")), compiled.with_suffix(".json").read_bytes()


def _write(old: zipfile.ZipFile, added: Mapping[str, bytes], record: str, path: Path) -> None:
    date = old.getinfo(record).date_time  # so that the same input gives the same wheel
    kept = [info for info in old.infolist() if info.filename not in (*added, record)]
    files = [(zipfile.ZipInfo(name, date), content) for name, content in sorted(added.items())]
    for info, _ in files:
        info.external_attr = 0o100644 << 16
    files += [(info, old.read(info)) for info in kept if not info.is_dir()]
    rows = csv.writer(listing := io.StringIO(), lineterminator="\n")
    with zipfile.ZipFile(path, "w") as new:
        for info, content in files:
            new.writestr(info, content, zipfile.ZIP_DEFLATED)
            digest = base64.urlsafe_b64encode(hashlib.sha256(content).digest()).rstrip(b"=")
            rows.writerow([info.filename, f"sha256={digest.decode()}", len(content)])
        rows.writerow([record, "", ""])
        new.writestr(old.getinfo(record), listing.getvalue(), zipfile.ZIP_DEFLATED)
