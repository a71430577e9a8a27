"""`tfkit run`."""

from __future__ import annotations

import argparse
import contextlib
import io
import math
import re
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
from tfkit._tables.decoders import RATES, Conversion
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


def _size(text: str) -> tuple[int, int]:
    if not (found := re.fullmatch(r"([1-9][0-9]{0,3})[xX,]([1-9][0-9]{0,3})", text)):
        raise argparse.ArgumentTypeError(f"write a size like 320x240, not {text!r}")
    return int(found[1]), int(found[2])


def _finite(text: str) -> float:
    with contextlib.suppress(ValueError):
        if math.isfinite(float(text)):
            return float(text)
    raise argparse.ArgumentTypeError(f"{text!r} is not a finite number")


def _rate(text: str) -> int:
    if not (text.isdecimal() and int(text) in RATES):
        raise argparse.ArgumentTypeError("give a rate in hertz, such as 16000")
    return int(text)


def add_input_options(parser: argparse.ArgumentParser) -> None:
    """The options that say how --input is read."""
    add = parser.add_argument_group("reading --input").add_argument
    add("--batch-size", type=_batch_size, metavar="N", help="rows for each call, or 'all'")
    add("--decimal", choices=[".", ","], metavar="MARK", help="the input's decimal mark: . or ,")
    add("--encoding", type=_encoding, default="utf-8-sig", help="the input's (default: UTF-8)")
    add(
        "--resize",
        nargs="?",
        const=True,
        type=_size,
        metavar="WIDTHxHEIGHT",
        help="stretch images to the model's size, or to this one; cut or pad sounds to its length",
    )
    add(
        "--scale",
        nargs=2,
        type=_finite,
        metavar=("LOW", "HIGH"),
        help="map the full range of pixels or samples to this one, such as 0 1 or -1 1",
    )
    add("--sample-rate", type=_rate, metavar="HZ", help="resample sounds to this rate")


def open_input(arguments: argparse.Namespace, job: FileRun, command: str = "run") -> InputFile:
    """The file or folder of --input, read as `add_input_options` says."""
    size = arguments.resize if isinstance(arguments.resize, tuple) else None
    scale = arguments.scale and tuple(arguments.scale)
    return InputFile(
        arguments.input,
        job.layouts,
        batch_size=job.fixed_batch_size or arguments.batch_size,
        decimal=arguments.decimal,
        encoding=arguments.encoding,
        conversion=Conversion(bool(arguments.resize), size, scale, arguments.sample_rate),
        note=lambda text: _note(text, command),
    )


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("model", help=KINDS)
    add(
        "--input",
        type=Path,
        metavar="FILE",
        help="a .csv, .tsv, .json, .jsonl, .npy or .npz file; or .jpg, .png, .wav, or their folder",
    )
    add(
        "--output",
        type=Path,
        metavar="FILE",
        help="a .csv, .tsv, .json, .jsonl, .npy or .npz file (default: print CSV)",
    )
    add("--signature", metavar="KEY", help="default: the only one, or serving_default")
    add("--tags", help="the graph of a SavedModel, such as serve,gpu")
    add("--keep-state", action="store_true", help="let each call go on from the last one's state")
    add("--trust-code", action="store_true", help="run the code that the model carries")
    add(
        "--no-tensorflow-fallback",
        dest="tensorflow_fallback",
        action="store_false",
        help="forbid TensorFlow's kernels in a .tflite model",
    )
    add_import_option(parser)
    add_input_options(parser)


def _note(text: str, command: str = "run") -> None:
    tqdm.write(f"tfkit {command}: note: {printable(text)}", file=sys.stderr)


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
        is_bare = arguments.output and arguments.output.suffix.lower() == ".npy"
        state = [] if arguments.keep_state else signature._backend.state_of(signature._info)
        for index, batch in enumerate(job.write(batches, writer, name_files=not is_bare)):
            if is_bare and batch.files and index == 1:
                _note("a .npy file can't hold the files' names; write .npz to keep them")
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
    return open_input(arguments, job)
