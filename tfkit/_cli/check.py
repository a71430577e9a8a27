"""`tfkit check`."""

from __future__ import annotations

import argparse
import json
from pathlib import Path
from typing import Any

from tfkit._checking.check.api import TIMEOUT, check
from tfkit._cli.reporting import add_report_options, import_quietly, print_reports
from tfkit._errors import ArgumentError, FormatError
from tfkit._ops import registry


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("ops", nargs="*", metavar="OP", help="an op's name, or a .py file (default: all imported)")
    add("--examples", type=Path, metavar="FILE", help="a JSON list of calls, each an object")
    add("--no-generate", dest="generate", action="store_false", help="use only the examples")
    add_report_options(parser, TIMEOUT)


def run(arguments: argparse.Namespace) -> int:
    arguments.imports += [name for name in arguments.ops if name.endswith(".py")]
    import_quietly(arguments)
    names = [name for name in arguments.ops if not name.endswith(".py")]
    ops = [*map(registry.get_op, names)] or registry.user_ops()
    if not ops:
        raise ArgumentError("there is no op to check; name one, or a .py file that defines some")
    if arguments.examples and len(ops) > 1:
        raise ArgumentError("--examples is for one op; name it")
    options = {key: getattr(arguments, key) for key in ("generate", "seed", "timeout")}
    examples = arguments.examples and read_calls(arguments.examples)
    return print_reports([check(op, examples=examples, **options) for op in ops], arguments.json)


def read_calls(path: Path) -> Any:
    try:
        calls = json.loads(path.read_bytes())
    except (ValueError, RecursionError) as error:
        raise FormatError(f"{path} is not JSON: {error}") from None
    if not all(isinstance(call, dict) for call in (calls if isinstance(calls, list) else [calls])):
        raise FormatError(f'{path} must hold calls by name, such as [{{"x": [1, 2], "k": 3}}]')
    return calls
