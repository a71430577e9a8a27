"""`tfkit ops`."""

from __future__ import annotations

import argparse
import json
import sys

from tfkit._checking.op_support import DtypeTable, OpList, dtype_table, search_ops
from tfkit._cli.importing import add_import_option
from tfkit._cli.reporting import import_quietly
from tfkit._display import to_text
from tfkit._ops import registry


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("words", nargs="*", metavar="NAME", help="an op's exact name, or words to search for")
    add("--search", action="store_true", help="search, even if an op has that very name")
    add("--no-litert", dest="litert", action="store_false", help="skip the slow LiteRT column")
    add("--json", action="store_true", help="print JSON")
    add_import_option(parser)


def run(arguments: argparse.Namespace) -> int:
    import_quietly(arguments)
    text = " ".join(arguments.words)
    op = None if arguments.search else registry.find_op(text) or registry.tensorflow_op(text)
    result: DtypeTable | OpList
    result = dtype_table(op, litert=arguments.litert) if op else search_ops(text)
    if isinstance(result, OpList) and result.are_near_misses:
        print(to_text(result._describe()), file=sys.stderr)
        return 1
    print(json.dumps(result._data(), indent=2) if arguments.json else to_text(result._describe()))
    return 0
