"""`tfkit build`."""

from __future__ import annotations

import argparse
import sys
from pathlib import Path

from tfkit._cli.importing import add_import_option, apply_imports
from tfkit._errors import ArgumentError
from tfkit._native.toolchain import TARGETS, Toolchain
from tfkit._runtimes.interface import LIBRARY_RUNTIMES


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "ops",
        nargs="*",
        metavar="OP_OR_MODEL",
        help="op names, models, or a wheel to add prebuilt kernels to; the default is every op "
        "that --import defines",
    )
    parser.add_argument(
        "-o",
        "--output",
        required=True,
        help="the library, such as ops.so; or a folder, for --source or a wheel",
    )
    parser.add_argument("--runtime", choices=LIBRARY_RUNTIMES, help="a model implies its own")
    parser.add_argument("--target", choices=TARGETS, help="the default is this machine")
    parser.add_argument("--compiler", metavar="COMMAND", help="the C++ compiler for the target")
    parser.add_argument(
        "--source", action="store_true", help="write C++ and a CMakeLists.txt, not a library"
    )
    parser.add_argument(
        "--no-portable",
        dest="portable",
        action="store_false",
        help="tune the kernels to this machine's processor",
    )
    parser.add_argument(
        "--trust-code", action="store_true", help="compile the source that the model carries"
    )
    add_import_option(parser)


def run(arguments: argparse.Namespace) -> int:
    from tfkit._libraries.api import write_library, write_source
    from tfkit._ops.registry import user_ops
    from tfkit._saving.paths import as_path

    output = as_path(arguments.output, "--output")
    if arguments.source and (arguments.target or arguments.compiler or not arguments.portable):
        raise ArgumentError("exported source suits every machine; choose the compiler in CMake")
    apply_imports(arguments)
    if any(name.endswith(".whl") for name in arguments.ops):
        return _add_to_wheel(arguments, output)
    if not (ops := arguments.ops or user_ops()):
        raise ArgumentError("name a model or some ops, or --import a file that defines ops")
    ops = arguments.ops[0] if len(arguments.ops) == 1 else ops
    if arguments.source:
        contents = write_source(ops, output, arguments.runtime, arguments.trust_code)
        print(f"{output} (see its README.md)")
    else:
        how = arguments.target, arguments.compiler, arguments.portable, arguments.trust_code
        contents = write_library(ops, output, arguments.runtime, *how)
        print(f"{output} ({output.stat().st_size / 1000:.0f} KB)")
    if contents.advice:
        print(contents.advice, file=sys.stderr)
    return 0


def _add_to_wheel(arguments: argparse.Namespace, output: Path) -> int:
    from tfkit._libraries.wheels import add_kernels

    if len(arguments.ops) > 1 or arguments.source or arguments.runtime or not arguments.portable:
        raise ArgumentError("name one wheel, with no --source, --runtime or --no-portable")
    wheel = Path(arguments.ops[0])
    output = output if output.suffix == ".whl" else output / wheel.name
    toolchain = Toolchain.find(arguments.target, compiler=arguments.compiler)
    names = add_kernels(wheel, output, toolchain)
    print(f"{output} (with {', '.join(names)} for {toolchain.machine})")
    return 0
