"""What `tfkit check` and `tfkit compare` share: their options and their output."""

from __future__ import annotations

import argparse
import contextlib
import json
import sys
from collections.abc import Sequence
from types import ModuleType

from tfkit._checking.reports import Report
from tfkit._cli.importing import add_import_option, apply_imports
from tfkit._display import to_text


def add_report_options(parser: argparse.ArgumentParser, timeout: float) -> None:
    add = parser.add_argument
    add("--json", action="store_true", help="print JSON")
    add("--seed", type=int, default=0, metavar="N", help="for the generated inputs")
    add(
        "--timeout",
        type=float,
        default=timeout,
        metavar="SECONDS",
        help=f"when a call counts as a hang (default: {timeout:g})",
    )
    add_import_option(parser)


def import_quietly(arguments: argparse.Namespace) -> list[ModuleType]:
    """What a module prints must not end up in the JSON."""
    with contextlib.redirect_stdout(sys.stderr):
        return apply_imports(arguments)


def print_reports(reports: Sequence[Report], as_json: bool) -> int:
    is_ok = all(reports)
    if as_json:
        print(json.dumps({"ok": is_ok, "reports": [each._data() for each in reports]}, indent=2))
    else:
        print("\n\n".join(to_text(report._describe()) for report in reports))
    return 0 if is_ok else 1
