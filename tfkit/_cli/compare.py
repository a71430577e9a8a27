"""`tfkit compare`."""

from __future__ import annotations

import argparse
import os
from pathlib import Path
from typing import Any

from tfkit._checking.compare.api import TIMEOUT, compare
from tfkit._cli.check import read_calls
from tfkit._cli.reporting import add_report_options, import_quietly, print_reports
from tfkit._cli.run import add_input_options, open_input
from tfkit._errors import ArgumentError
from tfkit._models.api import load
from tfkit._models.file_run import FileRun
from tfkit._models.signature import Signature
from tfkit._ops.registry import get_op
from tfkit._runtimes.interface import MODEL_RUNTIMES, RUNTIMES


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("subjects", nargs="+", metavar="MODEL MODEL | OP", help="two models, or an op's name")
    add(
        "--runtimes",
        nargs=2,
        choices=RUNTIMES,
        default=MODEL_RUNTIMES,
        help="for an op (default: tensorflow litert)",
    )
    add("--signature", metavar="KEY", help="default: each one that both models have")
    add("--input", type=Path, metavar="FILE", help="as for `tfkit run`; for an op, JSON calls")
    add("--rtol", type=float, help="the relative tolerance (default: by dtype)")
    add("--atol", type=float, help="the absolute tolerance (default: by dtype)")
    add(
        "--no-edge-values",
        dest="edge_values",
        action="store_false",
        help="generate no NaN, infinities, huge values, ties or empty tensors",
    )
    add("--layers", action="store_true", help="compare two models layer by layer too")
    add("--trust-code", action="store_true", help="run the kernel source that the models carry")
    add_report_options(parser, TIMEOUT)
    add_input_options(parser)


def run(arguments: argparse.Namespace) -> int:
    import_quietly(arguments)
    subjects, path = arguments.subjects, arguments.input
    jobs: list[tuple[Any, Any, Any]]
    if len(subjects) == 2:
        jobs = [(a, b, path and _read_inputs(arguments, a)) for a, b in _signatures(arguments)]
    elif len(subjects) == 1 and subjects[0].isidentifier() and not os.path.isdir(subjects[0]):
        first, second = map(get_op(subjects[0]).on, arguments.runtimes)
        jobs = [(first, second, path and read_calls(path))]
    else:
        raise ArgumentError("give two models, or one op's name")
    keys = ("rtol", "atol", "edge_values", "seed", "timeout", "layers")
    options = {key: getattr(arguments, key) for key in keys}
    return print_reports([compare(*job, **options) for job in jobs], arguments.json)


def _signatures(arguments: argparse.Namespace) -> list[tuple[Signature, Signature]]:
    a, b = (load(path, trust_code=arguments.trust_code).signatures for path in arguments.subjects)
    shared = [key for key in a if key in b]
    if arguments.signature is None and arguments.input is None and shared:
        return [(a[key], b[key]) for key in shared]
    key = arguments.signature or (shared[0] if len(shared) == 1 else None)
    # A .tflite file that was converted from one signature may not have kept its key.
    is_known = key in a or key in b
    first, second = (each._pick(None if is_known and len(each) == 1 else key) for each in (a, b))
    return [(first, second)]


def _read_inputs(arguments: argparse.Namespace, signature: Signature) -> list[dict[str, Any]]:
    job = FileRun(signature)
    return [job.inputs(batch) for batch in open_input(arguments, job, "compare")]
