"""Finding and running a C++ compiler, for this machine or another."""

from __future__ import annotations

import contextlib
import functools
import os
import platform
import re
import shlex
import shutil
import subprocess
from collections.abc import Iterable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import NamedTuple

from tfkit._errors import ArgumentError, BuildError

INCLUDE = Path(__file__).resolve().parent.parent / "_core" / "include"


class Target(NamedTuple):
    triple: str  # Debian's name, which starts the names of its cross compilers
    pattern: str  # for the triples that other compilers give
    machine: str  # as platform.machine() has it


TARGETS = {
    "linux-x86_64": Target("x86_64-linux-gnu", r"x86_64-.*linux(-gnu)?", "x86_64"),
    "linux-aarch64": Target("aarch64-linux-gnu", r"aarch64-.*linux(-gnu)?", "aarch64"),
    "linux-armv7": Target("arm-linux-gnueabihf", r"arm(v[67]\w*)?-.*linux-gnueabi(hf)?", "armv7l"),
}
_INSTALL = (
    "Install one (Debian and Ubuntu: `apt install g++`; Fedora: `dnf install gcc-c++`; "
    "conda: `conda install cxx-compiler`), or name it in the CXX environment variable."
)
_SEARCH_PATHS = ("CPATH", "CPLUS_INCLUDE_PATH", "LIBRARY_PATH")
# Runs its arguments. When its input closes, it ends them and their children, and that input closes
# however the process that holds the other end stops waiting: Ctrl-C, an exit or a kill.
_WATCHDOG = """
exec 3<&0
{ read -r _ <&3; kill 0; } >/dev/null 2>&1 &
"$@" </dev/null 3<&-
status=$?
{ kill -9 $!; wait $!; } 2>/dev/null
exit $status
"""


class NoCompilerError(BuildError):
    """There is no compiler that works."""


class CompilerError(BuildError):
    """The compiler or linker ran and failed; `output` is all that it printed."""

    def __init__(self, output: str) -> None:
        super().__init__(output)
        self.output = output

    def __str__(self) -> str:
        return f"the C++ compiler failed:\n{self.output[:4000]}"


def run_tool(command: Iterable[str | os.PathLike[str]]) -> str:
    """Run one of the toolchain's programs and return what it printed."""
    words = [os.fspath(word) for word in command]
    with subprocess.Popen(
        ["/bin/sh", "-c", _WATCHDOG, "tfkit", *words],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        encoding="utf-8",
        errors="replace",
        env={**os.environ, "LC_ALL": "C"},  # diagnostics are parsed
        process_group=0,
    ) as process:
        assert process.stdout
        output = process.stdout.read()
        process.wait()
    if process.returncode:
        raise CompilerError(output.strip() or f"{words[0]} ended with status {process.returncode}")
    return output


@dataclass(frozen=True)
class Toolchain:
    """A compiler, and how it is to be used."""

    command: tuple[str, ...]
    flags: tuple[str, ...]  # these follow all others
    processor: str = ""  # its features, if the code may need them; empty for portable code

    @classmethod
    def find(
        cls,
        target: str | None = None,
        *,
        compiler: str | os.PathLike[str] | None = None,
        portable: bool = True,
    ) -> Toolchain:
        """The named compiler, or else the one that the environment has for a target."""
        if target not in (None, *TARGETS):
            raise ArgumentError(f"there is no target {target!r}; use one of {', '.join(TARGETS)}")
        if compiler is None:
            toolchain = _default(target)
        else:
            line = compiler if isinstance(compiler, str) else shlex.quote(os.fspath(compiler))
            toolchain = _named(line, "compiler", "Give its path, or its name on the PATH.")
            if target not in (None, toolchain.target):
                built_for = toolchain.ask("-dumpmachine")
                raise BuildError(f"{compiler} builds for {built_for}, not for {target}")
        if portable:
            return toolchain
        if toolchain.target not in (None, _own_target()):
            raise ArgumentError(
                f"code for {toolchain.target} can't be tuned to this machine's processor; keep it "
                "portable, or name the processor in TFKIT_CXXFLAGS, as in -mcpu=cortex-a72"
            )
        return replace(toolchain, processor=_processor_features())

    def with_flags(self, *flags: str) -> Toolchain:
        return replace(self, flags=(*self.flags, *flags))

    def run(self, args: Iterable[str | os.PathLike[str]]) -> str:
        """Run the compiler, and return what it printed."""
        return run_tool([*self.command, *args, *self.flags])

    def ask(self, question: str) -> str:
        """The compiler's answer to an option such as --version."""
        return _answer((*self.command, question), os.stat(self.command[0]).st_mtime_ns)

    def run_utility(self, name: str, *args: str | os.PathLike[str]) -> str:
        """Run the toolchain's own copy of a program from binutils."""
        return run_tool([self.ask(f"-print-prog-name={name}"), *args])

    @property
    def target(self) -> str | None:
        """What it builds for, if that is one of TARGETS."""
        triple = self.ask("-dumpmachine")
        return next((name for name, t in TARGETS.items() if re.fullmatch(t.pattern, triple)), None)

    @property
    def machine(self) -> str:
        """The kind of processor that it builds for, as `platform.machine` has it there."""
        return TARGETS[self.target].machine if self.target else platform.machine()

    @property
    def identity(self) -> list[str]:
        """All that a build's result depends on, besides its sources and arguments."""
        program = [*self.command, self.ask("--version"), str(os.stat(self.command[0]).st_mtime_ns)]
        system = [self.ask("-dumpmachine"), self.processor, *platform.libc_ver()]
        return [*program, *system, *(os.environ.get(n, "") for n in _SEARCH_PATHS), *self.flags]


def users_flags() -> tuple[str, ...]:
    return tuple(_words(os.environ.get("TFKIT_CXXFLAGS", ""), "TFKIT_CXXFLAGS"))


def _words(line: str, origin: str) -> list[str]:
    try:
        return shlex.split(line)
    except ValueError as error:
        raise BuildError(f"{origin} is not a valid command line: {error}") from None


def _named(line: str, origin: str, advice: str) -> Toolchain:
    name, *options = _words(line, origin) or [""]
    if not (path := shutil.which(name)):
        raise NoCompilerError(
            f"{origin} names the C++ compiler {name!r}, which is not found. {advice}"
        )
    toolchain = Toolchain((os.path.abspath(path), *options), users_flags())
    try:
        toolchain.ask("-dumpmachine")
    except CompilerError as error:
        reason = error.output.partition("\n")[0]
        raise NoCompilerError(
            f"the C++ compiler {line} does not run ({reason}). {advice}"
        ) from None
    return toolchain


def _own_target() -> str | None:
    return next((name for name, t in TARGETS.items() if t.machine == platform.machine()), None)


def _default(target: str | None) -> Toolchain:
    """CXX, unless it builds for another target; or else the usual one on the PATH."""
    is_own = target in (None, _own_target())
    if line := os.environ.get("CXX", "").strip():
        named = _named(line, "CXX", _INSTALL)
        if named.target == (target or _own_target()) or (is_own and named.target is None):
            return named
    if target is None or is_own:
        names = ["c++", "g++", "clang++"]
        problem = f"native code needs a C++ compiler, and none is on the PATH. {_INSTALL}"
    else:
        triple = TARGETS[target].triple
        names = [f"{triple}-g++"]
        problem = (
            f"building for {target} needs {names[0]}, which is not on the PATH. Install it (Debian "
            f"and Ubuntu: `sudo apt install g++-{triple.replace('_', '-')}`), or name another "
            "with compiler= or --compiler."
        )
    for name in filter(shutil.which, names):
        return _named(name, "PATH", _INSTALL)
    raise NoCompilerError(problem)


@functools.cache
def _answer(command: tuple[str, ...], modified: int) -> str:
    # Any warning, such as one about an unused option, comes before an answer of one line.
    output = run_tool(command).strip()
    return output if command[-1] == "--version" else output.rpartition("\n")[2]


@functools.cache
def _processor_features() -> str:
    """What `-march=native` depends on, since machines may share a cache; empty if not x86."""
    with contextlib.suppress(OSError), open("/proc/cpuinfo") as lines:
        return next((line for line in lines if line.startswith("flags")), "")
    return ""
