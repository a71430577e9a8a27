"""From a kernel's source to an object file or a library, for every dtype that it can take."""

from __future__ import annotations

import itertools
import json
import math
import os
import re
import threading
from collections.abc import Iterator
from pathlib import Path

from tfkit._arrays.dtypes import DType
from tfkit._errors import BuildError
from tfkit._native import diagnostics
from tfkit._native.dialect.tree import CellError
from tfkit._native.toolchain import INCLUDE, CompilerError, Toolchain
from tfkit._spec.op_spec import OpSpec
from tfkit.codegen import _glue
from tfkit.codegen._glue_signature import CELL_TYPES, cell_name, type_attrs

# Any two type attrs are compiled in full. Past that, build time would multiply with each attr.
MOST_COMBINATIONS = 200
COMBINATIONS_PAST_THE_LIMIT = 64

_FLAGS = (
    *("-std=c++17", "-O3", "-fPIC", "-pipe", "-fmessage-length=0"),
    *("-fvisibility=hidden", "-ffunction-sections", "-fdata-sections"),
    # The same results on every machine, and NumPy's: no fused multiply-add, and integers wrap.
    *("-ffp-contract=off", "-fwrapv", "-funsigned-char"),
    "-fno-strict-aliasing",  # Cython code casts pointers freely
    *("-fno-math-errno", "-fno-trapping-math"),  # these change no value, and let sqrt vectorize
)
_LARGEST_FRAME = 1 << 20
_CLANG_FLAGS = (f"-Wframe-larger-than={_LARGEST_FRAME}", "-Werror=frame-larger-than")
_GCC_FLAGS = (
    f"-Werror=frame-larger-than={_LARGEST_FRAME}",
    "-fno-gnu-unique",  # such symbols would keep a library from being unloaded
    "--param=max-unswitch-insns=400",  # see loops.py
    "-fno-diagnostics-show-caret",
)
_cython_lock = threading.Lock()  # Cython's compiler has global caches


def _ranked(sizes: list[int], total: int) -> Iterator[tuple[int, ...]]:
    """The tuples of indices below `sizes` that add up to `total`."""
    if not sizes:
        yield from [()] if total == 0 else []
        return
    most_from_rest = sum(sizes[1:]) - len(sizes[1:])
    for first in range(max(0, total - most_from_rest), min(total + 1, sizes[0])):
        for rest in _ranked(sizes[1:], total - first):
            yield (first, *rest)


def dtype_choices(spec: OpSpec, source: str) -> list[dict[str, DType]]:
    """The dtypes to compile for, the most used first. Attrs that it never names are free."""
    options = {
        attr.name: [d for d in CELL_TYPES if attr.allowed is None or d in attr.allowed]
        for attr in type_attrs(spec)
        if re.search(rf"(?<![\w.]){cell_name(attr.name)}\b", source)
    }
    for name, allowed in options.items():
        if not allowed:
            raise BuildError(
                f"the native kernel of {spec.name}: {name} allows no dtype that it can take, "
                f"which are {', '.join(CELL_TYPES)}; use AnyIn and AnyOut for raw bytes"
            )
    lists = list(options.values())
    sizes = [len(allowed) for allowed in lists]
    alike = (tuple(ds.index(d) if d in ds else 0 for ds in lists) for d in CELL_TYPES)
    by_use = (ranks for total in range(sum(sizes) + 1) for ranks in _ranked(sizes, total))
    chosen: dict[tuple[int, ...], None] = {}
    for ranks in itertools.chain(alike, by_use):
        chosen[ranks] = None
        if len(chosen) == COMBINATIONS_PAST_THE_LIMIT and math.prod(sizes) > MOST_COMBINATIONS:
            break
    return [{n: options[n][r] for n, r in zip(options, ranks, strict=True)} for ranks in chosen]


class _Build:
    """The instances of a kernel, from which those that fail to compile are dropped."""

    def __init__(self, spec: OpSpec, source: str, checked: bool) -> None:
        from tfkit._native.dialect.translator import Translator

        self.spec, self.source = spec, source
        self.choices = {f"cell@{k}": c for k, c in enumerate(dtype_choices(spec, source))}
        self.instances: dict[str, _glue.Instance] = {}
        self.faults: dict[str, CellError] = {}
        with _cython_lock:
            translator = Translator(spec, source, checked=checked)
            for file, choice in self.choices.items():
                try:
                    self.instances[file] = translator.translate(choice, file)
                except CellError as fault:
                    fault.in_signature |= diagnostics.concerns_invoke(source, fault.line)
                    self.faults[file] = fault.with_traceback(None)
        self._require_instance(next(iter(self.choices)))

    def _require_instance(self, likeliest: str) -> None:
        if self.instances:
            return
        # The dtype that the author had in mind got furthest.
        file = max(self.faults, key=lambda f: (not self.faults[f].in_signature, f == likeliest))
        is_general = len({fault.message for fault in self.faults.values()}) == 1
        choice = {} if is_general else self.choices[file]
        raise diagnostics.build_error(self.spec, self.source, self.faults[file], choice)

    def refusals(self) -> list[_glue.Refusal]:
        return [
            _glue.Refusal(self.choices[file], diagnostics.summary(fault))
            for file, fault in self.faults.items()
        ]

    def drop_failed(self, error: CompilerError) -> None:
        faults = diagnostics.compiler_faults(error.output)
        if fatal := faults.get("cell") or diagnostics.linker_fault(error.output, self.source):
            raise diagnostics.build_error(self.spec, self.source, fatal, {}) from None
        failed = [file for file in self.instances if file in faults]
        if not failed:
            raise BuildError(f"the native kernel of {self.spec.name}: {error}") from None
        for file in failed:
            del self.instances[file]
            self.faults[file] = faults[file]
        self._require_instance(failed[0])


def _headers_read(rules: Path) -> list[str]:
    """The user's own headers, from the make rule that the compiler wrote."""
    words = re.findall(r"(?:\\.|[^\s\\])+", rules.read_text(errors="surrogateescape"))
    paths = [re.sub(r"\\(.)", r"\1", word).replace("$$", "$") for word in words]
    ours = (str(INCLUDE), str(rules.parent))
    return [path for path in paths if not path.startswith(ours) and os.path.isfile(path)]


def compile_kernel(
    spec: OpSpec, source: str, checked: bool, toolchain: Toolchain, library: Path
) -> list[str]:
    """Build `library` and list the headers it read. Beside it go a .o, and its dtypes as .json.

    The link allows no undefined symbol, which proves that the kernel needs no Python.
    """
    flags = [*_FLAGS, *(_CLANG_FLAGS if "clang" in toolchain.ask("--version") else _GCC_FLAGS)]
    flags += ["-march=native"] if toolchain.processor else []
    build = _Build(spec, source, checked)
    code, compiled, rules, exports = map(library.with_suffix, (".cpp", ".o", ".d", ".map"))
    exports.write_text(f"{{ global: {_glue.KERNEL_SYMBOL}; local: *; }};")
    while True:
        text = _glue.glue(
            spec,
            list(build.instances.values()),
            build.refusals(),
            checked=checked,
            avx2_copies=not toolchain.processor and toolchain.machine == "x86_64",
        )
        code.write_text(text, encoding="utf-8")
        try:
            paths: list[str | Path] = ["-I", INCLUDE, "-iquote", ".", "-MMD", "-MF", rules]
            toolchain.run([*flags, *paths, "-c", code, "-o", compiled])
            script = ["-Xlinker", f"--version-script={exports}"]
            link = ["-shared", "-pthread", "-Wl,--gc-sections,-z,defs", *script]
            toolchain.run([*link, compiled, "-o", library])
            dtypes = [instance.binding.dtypes for instance in build.instances.values()]
            library.with_suffix(".json").write_text(json.dumps(dtypes))
            return _headers_read(rules)
        except CompilerError as error:
            build.drop_failed(error)
