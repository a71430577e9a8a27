"""`tfkit run`."""

from __future__ import annotations

import argparse
import contextlib
import io
import sys
from collections.abc import Iterable
from pathlib import Path

from tqdm import tqdm

from tfkit._cli.importing import add_import_option, apply_imports
from tfkit._display.parts import printable
from tfkit._errors import ArgumentError
from tfkit._formats.model_files import KINDS
from tfkit._models.api import load
from tfkit._models.backends.base import listed
from tfkit._models.file_run import FileRun
from tfkit._runtimes.stderr import quiet_later_import
from tfkit._tables.batches import Batch
from tfkit._tables.columns import listing
from tfkit._tables.reader import InputFile
from tfkit._tables.writer import Delimited, Writer, result_file

_BAR = "{percentage:3.0f}%|{bar}| {desc} [{elapsed}<{remaining}]"


def _batch_size(text: str) -> int:
    if text != "all" and not (text.isdecimal() and int(text)):
        raise argparse.ArgumentTypeError("give a positive number, or 'all'")
    return sys.maxsize if text == "all" else int(text)


def _encoding(name: str) -> str:
    try:
        io.TextIOWrapper(io.BytesIO(), name)
    except LookupError:
        raise argparse.ArgumentTypeError(f"{name!r} is not a text encoding") from None
    return name


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("model", help=KINDS)
    add("--input", type=Path, metavar="FILE", help="a .csv, .tsv, .json, .jsonl, .npy or .npz file")
    add("--output", type=Path, metavar="FILE", help="a file of those kinds (default: print CSV)")
    add("--signature", metavar="KEY", help="default: the only one, or serving_default")
    add("--tags", help="the graph of a SavedModel, such as serve,gpu")
    add("--batch-size", type=_batch_size, metavar="N", help="rows for each call, or 'all'")
    add("--decimal", choices=[".", ","], metavar="MARK", help="the input's decimal mark: . or ,")
    add("--encoding", type=_encoding, default="utf-8-sig", help="the input's (default: UTF-8)")
    add("--keep-state", action="store_true", help="let each call go on from the last one's state")
    add("--trust-code", action="store_true", help="run the code that the model carries")
    add(
        "--no-tensorflow-fallback",
        dest="tensorflow_fallback",
        action="store_false",
        help="forbid TensorFlow's kernels in a .tflite model",
    )
    add_import_option(parser)


def _note(text: str) -> None:
    tqdm.write(f"tfkit run: note: {printable(text)}", file=sys.stderr)


def run(arguments: argparse.Namespace) -> int:
    quiet_later_import()
    apply_imports(arguments)
    model = load(
        arguments.model,
        arguments.tags,
        arguments.trust_code,
        tensorflow_fallback=arguments.tensorflow_fallback,
        state="keep" if arguments.keep_state else "reset",
    )
    signature = model.signatures._pick(arguments.signature)
    if any(op.runs_with is None for op in model.missing_ops()):
        signature.make_call_op()  # refuse now, before the user mends an input file in vain
    job = FileRun(signature)
    source = _source(arguments, job, signature.key)
    with contextlib.ExitStack() as stack:
        writer: Writer
        if arguments.output:
            writer = stack.enter_context(result_file(arguments.output, job.output_shapes))
        else:
            if isinstance(sys.stdout, io.TextIOWrapper) and not sys.stdout.isatty():
                sys.stdout.reconfigure(encoding="utf-8")  # as in a result file, whatever the locale
            writer = Delimited(sys.stdout, ",", job.output_shapes, terminal=sys.stdout.isatty())
        # A bar would be torn by results that go to the same terminal.
        shown = sys.stderr.isatty() and (arguments.output or not sys.stdout.isatty())
        bar = stack.enter_context(tqdm(total=1, bar_format=_BAR, disable=not shown, leave=False))
        rows = 0
        batches: Iterable[Batch] = source or [Batch({}, "")]
        state = [] if arguments.keep_state else signature._backend.state_of(signature._info)
        for index, batch in enumerate(job.write(batches, writer)):
            if state and index == 1:
                _note(
                    f"each call starts from fresh state ({listed(state)}); "
                    "if the rows are one stream, use --keep-state"
                )
            rows += batch.rows or 0
            bar.set_description_str(f"{rows} rows", refresh=False)
            bar.update(min(source.progress(), 1) - bar.n if source else 1)
    return 0


def _source(arguments: argparse.Namespace, job: FileRun, key: str) -> InputFile | None:
    fields = job.layouts[-1]
    if arguments.input is None:
        if not all(field.optional for field in job.layouts[0]):
            names = listing([field.name for field in fields])
            raise ArgumentError(f"signature {key!r} takes {names}; give a file with --input")
        return None
    if not fields:
        raise ArgumentError(f"signature {key!r} takes no input; leave out --input")
    if arguments.output and arguments.output.resolve() == arguments.input.resolve():
        raise ArgumentError(f"--output would replace the input, {arguments.input}")
    return InputFile(
        arguments.input,
        job.layouts,
        batch_size=job.fixed_batch_size or arguments.batch_size,
        decimal=arguments.decimal,
        encoding=arguments.encoding,
        note=_note,
    )
