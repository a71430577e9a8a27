"""Links a library so that it loads on systems older than the compiler's.

A linker binds each symbol to the newest version that its system has, though the older ones are
still there. So the library is linked against stubs of the system's libraries, which list only the
versions that glibc 2.28 and GCC 8 had.
"""

from __future__ import annotations

import contextlib
import os
import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from tfkit._native import cache
from tfkit._native.toolchain import CompilerError, Toolchain

BASELINE = "glibc 2.28 and GCC 8's libstdc++"

_NEWEST = {"GLIBC": (2, 28), "GLIBCXX": (3, 4, 25), "CXXABI": (1, 3, 11), "GCC": (7, 0, 0)}
_LIBC, _LIBSTDCXX, _THREADS = "libc.so.6", "libstdc++.so.6", "libpthread.so.0"
# By glibc 2.34, the functions of these libraries had moved into libc and been given new versions.
_FORMER_HOMES = {
    _THREADS: r"_*(pthread|sem|thrd|mtx|cnd|tss)_|call_once",
    "libdl.so.2": r"dl",
    "librt.so.1": r"(timer|shm|aio|lio|mq)_",
}
_MOVES = ((2, 32), (2, 34))
_LIBRARIES = (_LIBSTDCXX, "libm.so.6", "libgcc_s.so.1", *_FORMER_HOMES, _LIBC)
_SYMBOL = re.compile(
    r"^ *\d+: \w+ +\w+ (?P<kind>\w+) +\w+ +\w+(?: \[.*?\])? +(?P<section>\w+) "
    r"(?P<name>[^@\s]+)@@?(?P<version>\S+)",
    re.MULTILINE,
)
# What newer standard headers call in almost any program.
_STAND_INS = """
#include <exception>
#include <new>
#include <string>
#include <typeinfo>
#pragma GCC visibility push(hidden)
extern "C" {
__attribute__((weak)) char __libc_single_threaded = 0;
__attribute__((weak)) void _ZSt28__throw_bad_array_new_lengthv() {
  throw std::bad_array_new_length();
}
__attribute__((weak)) bool _ZNSt19_Sp_make_shared_tag5_S_eqERKSt9type_info(std::type_info* type) {
  return !__builtin_strcmp(type->name(), "St19_Sp_make_shared_tag");
}
__attribute__((weak)) void __cxa_call_terminate(void*) { std::terminate(); }
}
#pragma GCC visibility pop
#if _GLIBCXX_RELEASE >= 13 && _GLIBCXX_USE_CXX11_ABI
template void std::string::_M_replace_cold(char*, size_t, const char*, size_t, size_t);
#endif
"""


class _Symbol(NamedTuple):
    name: str
    version: str
    kind: str  # FUNC, IFUNC, OBJECT or TLS
    is_defined: bool

    @property
    def number(self) -> tuple[int, ...]:
        return tuple(map(int, re.findall(r"\d+", self.version.rpartition("_")[2])))

    @property
    def is_too_new(self) -> bool:
        newest = _NEWEST.get(self.version.rpartition("_")[0])
        return newest is not None and (self.number > newest or not self.number)


def link(toolchain: Toolchain, arguments: Sequence[str | Path], library: Path) -> list[str]:
    """Links `library`, and lists the symbols that it still needs from a newer system."""
    toolchain.run([*arguments, "-o", library])
    if not _newer_symbols(toolchain, library):
        return []
    needed = {
        *_FORMER_HOMES,
        *re.findall(r"\[(.+)\]", toolchain.run_utility("readelf", "-d", library)),
    }
    stubs = {name: _stub(toolchain, name) for name in _LIBRARIES if name in needed}
    # A linker passes over a library whose name it has seen, and so over the system's own.
    # std::thread needs libpthread to be loaded, though it may call nothing in it.
    start = (*arguments, _stand_ins(toolchain), "-Wl,--no-as-needed", stubs[_THREADS])
    relinked = library.with_name(f"older-{library.name}")
    for copies_libstdcxx in (False, True):
        rest = [stub for name, stub in stubs.items() if name != _LIBSTDCXX or not copies_libstdcxx]
        options = ["-Wl,--as-needed", *["-static-libstdc++"] * copies_libstdcxx]
        with contextlib.suppress(CompilerError):  # a symbol has no older version
            toolchain.run([*start, *options, *rest, "-o", relinked])
            return _newer_symbols(toolchain, relinked.replace(library))
    older = {symbol.name for stub in stubs.values() for symbol in _symbols(toolchain, stub)}
    newer = [s for s in _newer_symbols(toolchain, library) if s.partition("@")[0] not in older]
    return [s for s in newer if s.partition("@")[0] not in _STAND_INS] or newer


def _symbols(toolchain: Toolchain, library: str | Path) -> Iterator[_Symbol]:
    for row in _SYMBOL.finditer(toolchain.run_utility("readelf", "-W", "--dyn-syms", library)):
        if row["section"] != "ABS":
            yield _Symbol(row["name"], row["version"], row["kind"], row["section"] != "UND")


def _newer_symbols(toolchain: Toolchain, library: Path) -> list[str]:
    return sorted(f"{s.name}@{s.version}" for s in _symbols(toolchain, library) if s.is_too_new)


def _older_symbols(toolchain: Toolchain, library: str) -> list[_Symbol]:
    """What one of the system's libraries had at the baseline, each in its newest version then."""
    found: dict[str, _Symbol] = {}
    for holder in {library, _LIBC if library in _FORMER_HOMES else library}:
        if not os.path.isfile(path := toolchain.ask(f"-print-file-name={holder}")):
            continue
        defined = [symbol for symbol in _symbols(toolchain, path) if symbol.is_defined]
        moved = {s.name for s in defined if holder == _LIBC and s.number in _MOVES}
        for symbol in sorted(defined, key=lambda symbol: symbol.number):
            home = _former_home(symbol.name) if symbol.name in moved else holder
            if home == library and not symbol.is_too_new:
                found[symbol.name] = symbol
    return sorted(found.values())


def _former_home(name: str) -> str | None:
    return next((home for home, start in _FORMER_HOMES.items() if re.match(start, name)), None)


def _stub(toolchain: Toolchain, library: str) -> Path:
    def build(path: Path) -> None:
        forms = {"OBJECT": (".data", "object"), "TLS": ('.section .tdata,"awT"', "tls_object")}
        lines, versions = ['.section .note.GNU-stack,""'], {"NONE": ["local: *"]}
        for name, version, kind, _ in _older_symbols(toolchain, library):
            section, type_ = forms.get(kind, (".text", "function"))
            lines += [section, f".globl {name}", f".type {name}, %{type_}", f"{name}: .long 0"]
            versions.setdefault(version, []).append(name)
        code, script = path.with_suffix(".s"), path.with_suffix(".map")
        code.write_text("\n".join(lines) + "\n")
        script.write_text("".join(f"{v} {{ {'; '.join(n)}; }};\n" for v, n in versions.items()))
        options = [f"-Wl,-soname,{library}", "-Xlinker", f"--version-script={script}"]
        Toolchain(toolchain.command, ()).run(["-shared", "-nostdlib", *options, code, "-o", path])

    return cache.cached_library("stub", [library, *_key(toolchain)], build)


def _stand_ins(toolchain: Toolchain) -> Path:
    def build(path: Path) -> None:
        (code := path.with_suffix(".cc")).write_text(_STAND_INS)
        flags = ["-std=c++17", "-Os", "-fPIC", "-ffunction-sections", "-fdata-sections"]
        toolchain.run([*flags, "-c", code, "-o", path])

    return cache.cached_library("stand_ins", _key(toolchain), build, suffix=".o")


def _key(toolchain: Toolchain) -> list[str | bytes]:
    return [Path(__file__).read_bytes(), *toolchain.identity]
