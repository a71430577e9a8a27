"""Finding and running the C++ compiler."""

from __future__ import annotations

import contextlib
import functools
import os
import platform
import shlex
import shutil
import signal
import subprocess
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

from tfkit._errors import BuildError

INCLUDE = Path(__file__).resolve().parent.parent / "_core" / "include"

_INSTALL = (
    "Install one (Debian and Ubuntu: `apt install g++`; Fedora: `dnf install gcc-c++`; "
    "conda: `conda install cxx-compiler`), or name it in the CXX environment variable."
)


class CompilerError(BuildError):
    """The compiler or linker ran and failed; `output` is all that it printed."""

    def __init__(self, output: str) -> None:
        super().__init__(output)
        self.output = output

    def __str__(self) -> str:
        return f"the C++ compiler failed:\n{self.output[:4000]}"


def _words(variable: str) -> list[str]:
    try:
        return shlex.split(os.environ.get(variable, ""))
    except ValueError as error:
        raise BuildError(f"{variable} is not a valid command line: {error}") from None


def compiler() -> list[str]:
    """The compiler's command: CXX, or else the first of the usual names on the PATH."""
    if named := _words("CXX"):
        if path := shutil.which(named[0]):
            return [path, *named[1:]]
        raise BuildError(f"CXX names the C++ compiler {named[0]!r}, which is not found. {_INSTALL}")
    for name in ("c++", "g++", "clang++"):
        if path := shutil.which(name):
            return [path]
    raise BuildError(f"native code needs a C++ compiler, and none is on the PATH. {_INSTALL}")


def run_tool(command: Iterable[str | os.PathLike[str]]) -> str:
    """Run one of the toolchain's programs and return what it printed."""
    words = [os.fspath(word) for word in command]
    try:
        process = subprocess.Popen(
            words,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            encoding="utf-8",
            errors="replace",
            env={**os.environ, "LC_ALL": "C"},  # diagnostics are parsed
            process_group=0,
        )
    except OSError as error:
        raise BuildError(f"cannot run {words[0]}: {error.strerror}. {_INSTALL}") from None
    with process:
        try:
            output, _ = process.communicate()
        except BaseException:
            # An interrupt must stop the compiler proper too, which is the driver's child.
            with contextlib.suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGTERM)
            raise
    if process.returncode:
        raise CompilerError(output.strip() or f"{words[0]} ended with status {process.returncode}")
    return output


@dataclass(frozen=True)
class Toolchain:
    """A compiler, and how it is to be used."""

    command: tuple[str, ...]
    flags: tuple[str, ...]  # the user's, which follow all others
    processor: str = ""  # its features, if the code may need them; empty for portable code

    @classmethod
    def find(cls, *, portable: bool = True) -> Toolchain:
        """The one that the environment names."""
        processor = "" if portable else _processor_features()
        return cls(tuple(compiler()), tuple(_words("TFKIT_CXXFLAGS")), processor)

    def run(self, args: Iterable[str | os.PathLike[str]]) -> str:
        """Run the compiler, and return what it printed."""
        return run_tool([*self.command, *args, *self.flags])

    def ask(self, question: str) -> str:
        """The compiler's answer to an option such as --version."""
        return _answer((*self.command, question), os.stat(self.command[0]).st_mtime_ns)

    @property
    def machine(self) -> str:
        """The kind of processor that it builds for, such as x86_64."""
        return self.ask("-dumpmachine").partition("-")[0]

    @property
    def identity(self) -> list[str]:
        """All that a build's result depends on, besides its sources and arguments."""
        system = [self.machine, self.processor, *platform.libc_ver()]
        return [*self.command, self.ask("--version"), *system, *self.flags]


@functools.cache
def _answer(command: tuple[str, ...], modified: int) -> str:
    return run_tool(command).strip()


@functools.cache
def _processor_features() -> str:
    """What `-march=native` depends on, since machines may share a cache; empty if not x86."""
    with contextlib.suppress(OSError), open("/proc/cpuinfo") as lines:
        return next((line for line in lines if line.startswith("flags")), "")
    return ""
