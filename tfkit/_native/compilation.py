"""From a kernel's source to an object file or a library, for every dtype that it can take."""

from __future__ import annotations

import itertools
import json
import math
import os
import re
import threading
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path

from tfkit._arrays.dtypes import DType
from tfkit._errors import BuildError
from tfkit._native import diagnostics
from tfkit._native.dialect.tree import SourceError
from tfkit._native.source import Source
from tfkit._native.toolchain import INCLUDE, CompilerError, Toolchain
from tfkit._spec.op_spec import OpSpec
from tfkit.codegen import _glue
from tfkit.codegen._cpp_text import quoted
from tfkit.codegen._glue_signature import ELEMENT_TYPES, dialect_name, type_attrs

# Any two type attrs are compiled in full. Past that, build time would multiply with each attr.
MOST_COMBINATIONS = 200
COMBINATIONS_PAST_THE_LIMIT = 64

# What a kernel's results depend on, so an exported source folder asks for these too.
ARITHMETIC_FLAGS = (
    # The same results on every machine, and NumPy's: no fused multiply-add, and integers wrap.
    *("-ffp-contract=off", "-fwrapv", "-funsigned-char"),
    "-fno-strict-aliasing",  # Cython code casts pointers freely
    *("-fno-math-errno", "-fno-trapping-math"),  # these change no value, and let sqrt vectorize
)
_FLAGS = (
    *("-std=c++17", "-O3", "-fPIC", "-pipe", "-fmessage-length=0", *ARITHMETIC_FLAGS),
    *("-fvisibility=hidden", "-ffunction-sections", "-fdata-sections"),
)
_LARGEST_FRAME = 1 << 20
_CLANG_FLAGS = (f"-Wframe-larger-than={_LARGEST_FRAME}", "-Werror=frame-larger-than")
_GCC_FLAGS = (
    f"-Werror=frame-larger-than={_LARGEST_FRAME}",
    "-fno-gnu-unique",  # such symbols would keep a library from being unloaded
    "--param=max-unswitch-insns=400",  # see dialect/loops.py
    *("-fno-diagnostics-show-caret", "-Wno-psabi"),
)
_INSTANCE_LINE = re.compile(r'^#line \d+ "kernel@\d+"\n.*', re.MULTILINE)
_LONG = re.compile(
    r""" "(?:\\.|[^"\\])*" | '(?:\\.|[^'\\])+' | \blong\ +(?:long|double)\b
    | (?P<type>\b(?:unsigned\ +|signed\ +)?long\b(?!\ +(?:long|double)\b)(?:\ +int\b)?)
    | (?<![\w.])(?<![eE][-+])(?P<digits>0[xX][\da-fA-F]+|\d+)(?P<sign>U?)L\b""",
    re.VERBOSE,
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
        attr.name: [d for d in ELEMENT_TYPES if attr.allowed is None or d in attr.allowed]
        for attr in type_attrs(spec)
        if re.search(rf"(?<![\w.]){dialect_name(attr.name)}\b", source)
    }
    for name, allowed in options.items():
        if not allowed:
            raise BuildError(
                f"the native kernel of {spec.name}: {name} allows no dtype that it can take, "
                f"which are {', '.join(ELEMENT_TYPES)}; use AnyIn and AnyOut for raw bytes"
            )
    lists = list(options.values())
    sizes = [len(allowed) for allowed in lists]
    alike = (tuple(ds.index(d) if d in ds else 0 for ds in lists) for d in ELEMENT_TYPES)
    by_use = (ranks for total in range(sum(sizes) + 1) for ranks in _ranked(sizes, total))
    chosen: dict[tuple[int, ...], None] = {}
    for ranks in itertools.chain(alike, by_use):
        chosen[ranks] = None
        if len(chosen) == COMBINATIONS_PAST_THE_LIMIT and math.prod(sizes) > MOST_COMBINATIONS:
            break
    return [{n: options[n][r] for n, r in zip(options, ranks, strict=True)} for ranks in chosen]


class _Build:
    """The instances of a kernel, by number, from which those that fail to compile are dropped."""

    def __init__(self, spec: OpSpec, source: Source, checked: bool) -> None:
        from tfkit._native.dialect.translator import Translator

        self.spec, self.source, self.checked = spec, source, checked
        self.choices = dtype_choices(spec, source.code)
        self.instances: dict[int, _glue.Instance] = {}
        self.faults: dict[int, SourceError] = {}
        with _cython_lock:
            translator = Translator(spec, source.code, checked=checked)
            for number, choice in enumerate(self.choices):
                try:
                    self.instances[number] = translator.translate(choice, f"kernel@{number}")
                except SourceError as fault:
                    fault.in_signature |= diagnostics.concerns_invoke(source.code, fault.line)
                    self.faults[number] = fault.with_traceback(None)
        self._require_instance(0)

    def _require_instance(self, likeliest: int) -> None:
        if self.instances:
            return
        # The dtype that the author had in mind got furthest.
        number = max(self.faults, key=lambda n: (not self.faults[n].in_signature, n == likeliest))
        is_general = len({fault.message for fault in self.faults.values()}) == 1
        choice = {} if is_general else self.choices[number]
        raise diagnostics.build_error(self.spec, self.source, self.faults[number], choice)

    def cpp(self, *, avx2_copies: bool) -> str:
        refusals = [
            _glue.Refusal(self.choices[number], diagnostics.summary(fault, self.source))
            for number, fault in self.faults.items()
        ]
        instances = list(self.instances.values())
        text = _glue.glue(
            self.spec, instances, refusals, checked=self.checked, avx2_copies=avx2_copies
        )
        return _INSTANCE_LINE.sub(_with_64_bit_longs, text)

    def drop_failed(self, output: str) -> None:
        faults = diagnostics.compiler_faults(output)
        if fatal := faults.get(None) or diagnostics.linker_fault(output, self.source.code):
            raise diagnostics.build_error(self.spec, self.source, fatal, {}) from None
        failed = [number for number in self.instances if number in faults]
        if not failed:
            error = CompilerError(output)
            raise BuildError(f"the native kernel of {self.spec.name}: {error}") from None
        for number in failed:
            del self.instances[number]
            self.faults[number] = faults[number]
        self._require_instance(failed[0])


def translate_kernel(
    spec: OpSpec, source: Source, checked: bool, covers: Callable[[Mapping[str, DType]], bool]
) -> str:
    """The C++ for any processor, with no compiler run: `covers` tells which instances compile."""
    build = _Build(spec, source, checked)
    for number, instance in list(build.instances.items()):
        if not covers(instance.binding.dtypes):
            del build.instances[number]
    return build.cpp(avx2_copies=False)


def _with_64_bit_longs(line: re.Match[str]) -> str:
    """Cython infers `long` for whole numbers, which would overflow sooner on a 32-bit machine."""

    def widened(found: re.Match[str]) -> str:
        if found["type"]:
            return "uint64_t" if found["type"].startswith("unsigned") else "int64_t"
        if found["digits"]:
            return f"{found['sign'].lower()}int64_t({found['digits']})"
        return found[0]

    return _LONG.sub(widened, line[0])


def _place_writer(source: Source) -> str:
    """C++ that words a line for a failure's message, if the kernel was read from files."""
    if not source.stretches:
        return ""
    steps = (
        f"  if (line >= {start}) file = {quoted(file[-200:].encode())}, shift = {first - start};\n"
        for start, file, first in source.stretches
    )
    return f"""\
#define TK_WRITE_PLACE tk_write_place
static int tk_write_place(char* text, int size, int line) {{
  const char* file = "the native kernel";
  int shift = 0;
{"".join(steps)}\
  return __builtin_snprintf(text, size, "line %d of %.200s: ", line + shift, file);
}}
"""


def files_in_rule(rules: Path) -> list[str]:
    """From the make rule that a compiler wrote."""
    words = re.findall(r"(?:\\.|[^\s\\])+", rules.read_text(errors="surrogateescape"))
    return [re.sub(r"\\(.)", r"\1", word).replace("$$", "$") for word in words]


def _files_read(rules: Path, link_trace: str) -> list[str]:
    """Those that are not in the source's text, nor tfkit's or the system's."""
    paths = files_in_rule(rules)
    paths += re.findall(r"^(?!/usr/lib|/lib)\(?(.+?\.[ao])(?:$|[()])", link_trace, re.MULTILINE)
    ours = (str(INCLUDE), str(rules.parent))
    return [path for path in paths if not path.startswith(ours) and os.path.isfile(path)]


def compile_kernel(
    spec: OpSpec, source: Source, checked: bool, toolchain: Toolchain, library: Path
) -> list[str]:
    """Build `library`, and list the further files that went into it.

    Beside it go its .cpp and .o files, and its dtypes as .json. The link allows no undefined
    symbol, which proves that the kernel needs no Python.
    """
    code, compiled, rules, exports = map(library.with_suffix, (".cpp", ".o", ".d", ".map"))
    source.write_headers(headers := library.with_name("headers"))
    exports.write_text(f"{{ global: {_glue.KERNEL_SYMBOL}; local: *; }};")
    flags = [*_FLAGS, *(_CLANG_FLAGS if "clang" in toolchain.ask("--version") else _GCC_FLAGS)]
    flags += ["-march=native"] if toolchain.processor else []
    flags += [f"-I{INCLUDE}", f"-iquote{headers}", f"-fmacro-prefix-map={headers}/=", "-iquote."]
    link = ["-shared", "-pthread", "-Wl,--gc-sections,-z,defs"]
    link += ["-Xlinker", f"--version-script={exports}"]
    if any(flag.startswith("-l") or flag.endswith((".a", ".o")) for flag in toolchain.flags):
        link.append("-Wl,--trace")

    def make(cpp: str, dtypes: Sequence[Mapping[str, str]], *more_flags: str) -> list[str]:
        code.write_text(cpp, encoding="utf-8")
        library.with_suffix(".json").write_text(json.dumps(dtypes))
        toolchain.run([*flags, *more_flags, "-MMD", "-MF", rules, "-c", code, "-o", compiled])
        return _files_read(rules, toolchain.run([*link, compiled, "-o", library]))

    if finished := source.finished_cpp:
        # As a system folder, it gives no warnings and its headers are not listed.
        return make(finished.code, finished.dtypes, f"-isystem{finished.include_folder}")
    build = _Build(spec, source, checked)
    avx2_copies = toolchain.target == "linux-x86_64" and not toolchain.processor
    while True:
        cpp = _place_writer(source) + build.cpp(avx2_copies=avx2_copies)
        try:
            return make(cpp, [instance.binding.dtypes for instance in build.instances.values()])
        except CompilerError as error:
            build.drop_failed(error.output.replace(f"{headers}/", ""))
