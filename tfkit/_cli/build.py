"""`tfkit build`."""

from __future__ import annotations

import argparse

from tfkit._cli.importing import add_import_option, apply_imports
from tfkit._errors import ArgumentError
from tfkit._runtimes.interface import LIBRARY_RUNTIMES


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "ops",
        nargs="*",
        metavar="OP_OR_MODEL",
        help="op names, or one model; the default is every op that --import defines",
    )
    parser.add_argument("-o", "--output", required=True, help="the library, such as ops.so")
    parser.add_argument("--runtime", choices=LIBRARY_RUNTIMES, help="a model implies its own")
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
    from tfkit._libraries.api import build_library
    from tfkit._ops.registry import user_ops

    apply_imports(arguments)
    if not (ops := arguments.ops or user_ops()):
        raise ArgumentError("name a model or some ops, or --import a file that defines ops")
    path = build_library(
        arguments.ops[0] if len(arguments.ops) == 1 else ops,
        arguments.output,
        runtime=arguments.runtime,
        portable=arguments.portable,
        trust_code=arguments.trust_code,
    )
    print(f"{path} ({path.stat().st_size / 1000:.0f} KB)")
    return 0
