"""The `tfkit` command: picks a subcommand, and turns errors into one message and an exit code."""

from __future__ import annotations

import argparse
import gc
import importlib
import io
import os
import sys
from collections.abc import Container, Sequence

import tfkit
from tfkit._runtimes.stderr import quiet_later_import

COMMANDS = {
    "show": "show a model's signatures and what it needs",
    "run": "call a model on an input file",
    "ops": "search ops by name, or show one op's dtypes in each runtime",
    "check": "check an op on generated inputs",
    "compare": "compare two models, or two runtimes of an op",
    "gen": "write C++ wrappers or a kernel skeleton",
    "lower": "rewrite a model so that it holds LiteRT's builtins alone",
    "profile": "time a model by node, op and layer",
    "build": "link native kernels into a standalone library",
    "sweep": "run an experiment from a TOML file",
    "demo": "run one op in both runtimes, and lower a model that LiteRT can't run",
}


def make_parser(chosen: Container[str] = COMMANDS) -> argparse.ArgumentParser:
    """Only the chosen commands are imported and given their options, to start quickly."""
    parser = argparse.ArgumentParser(prog="tfkit", description=tfkit.__doc__)
    parser.add_argument("--version", action="version", version=f"tfkit {tfkit.__version__}")
    commands = parser.add_subparsers(metavar="COMMAND", required=True)
    for name, summary in COMMANDS.items():
        command = commands.add_parser(name, help=summary, description=summary)
        if name in chosen:
            module = importlib.import_module(f"tfkit._cli.{name}")
            module.add_arguments(command)
            command.set_defaults(run=module.run)
    return parser


def main(argv: Sequence[str] | None = None) -> int:
    words = list(sys.argv[1:] if argv is None else argv)
    os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
    quiet_later_import()
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    # Collecting garbage among these imports, now and at exit, would be a sixth of a `show`.
    gc.disable()
    parser = make_parser(words[:1])
    gc.freeze()
    gc.enable()
    arguments = parser.parse_args(words)
    try:
        status: int = arguments.run(arguments)
        sys.stdout.flush()
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 141
    except (tfkit.Error, OSError) as error:
        print(f"tfkit {words[0]}: {error}", file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        return 130
    return status
