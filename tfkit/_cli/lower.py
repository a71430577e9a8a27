"""`tfkit lower`."""

from __future__ import annotations

import argparse
import contextlib
import itertools
import json
import tempfile
import warnings
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from tfkit._cli.importing import add_import_option
from tfkit._cli.reporting import import_quietly
from tfkit._cli.run import add_input_options, open_input
from tfkit._display import to_text
from tfkit._errors import ArgumentError, ModelError
from tfkit._lowering.api import lower
from tfkit._models.api import load
from tfkit._models.backends.saved_model import SavedModelBackend
from tfkit._models.file_run import FileRun
from tfkit._models.model import Model

_MOST_BATCHES = 20


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("model", type=Path, metavar="MODEL", help="a .tflite file, or any model that `run` takes")
    add("-o", "--output", type=Path, required=True, metavar="FILE", help="the file to write")
    add(
        "--shape",
        action="append",
        type=_named_shape,
        metavar="NAME=1,50,132",
        help="fix an input's shape, and with it every size in the file; may be repeated",
    )
    add("--input", type=Path, metavar="FILE", help="compare on these inputs, as for `tfkit run`")
    add("--signature", metavar="KEY", help="the one that --input is for")
    add("--partial", action="store_true", help="write the file even if some ops remain")
    add("--trust-code", action="store_true", help="run the source that the model carries")
    add("--json", action="store_true", help="print JSON")
    add_import_option(parser)
    add_input_options(parser)


def _named_shape(text: str) -> tuple[str, tuple[int, ...]]:
    name, _, sizes = text.rpartition("=")
    parts = [part.strip() for part in sizes.strip("()[] ").split(",") if part.strip()]
    if not name or not all(part.isdecimal() for part in parts):
        raise argparse.ArgumentTypeError(f"write a shape as NAME=1,50,132, not {text!r}")
    return name, tuple(map(int, parts))


def run(arguments: argparse.Namespace) -> int:
    import_quietly(arguments)
    shapes = None if arguments.shape is None else dict(arguments.shape)
    if shapes is not None and len(shapes) < len(arguments.shape):
        raise ArgumentError("--shape names an input twice")
    model = load(arguments.model, trust_code=arguments.trust_code)
    with _as_tflite(model, arguments.model) as path:
        report = lower(
            path,
            arguments.output,
            shapes=shapes,
            inputs=arguments.input and _read_inputs(model, arguments, shapes or {}),
            partial=arguments.partial,
            trust_code=arguments.trust_code,
        )
    print(json.dumps(report._data(), indent=2) if arguments.json else to_text(report._describe()))
    return 0


@contextlib.contextmanager
def _as_tflite(model: Model, path: Path) -> Iterator[Path]:
    """A SavedModel, a Keras file or a frozen graph is converted first, with Flex nodes."""
    if not isinstance(model._backend, SavedModelBackend):
        yield path
        return
    from tfkit._saving.api import save

    with tempfile.TemporaryDirectory() as folder:
        with warnings.catch_warnings(action="ignore"):  # they would advise lowering it
            converted = save(model._backend.functions(), Path(folder, "model.tflite"))
        try:
            yield converted
        except ModelError as error:
            raise ModelError(str(error).replace(str(converted), str(path))) from error


def _read_inputs(
    model: Model, arguments: argparse.Namespace, shapes: dict[str, tuple[int, ...]]
) -> list[dict[str, Any]]:
    signature = model.signatures._pick(arguments.signature)
    job = FileRun(signature)
    fixed = [shapes[name][0] for name in signature.inputs if shapes.get(name)]
    arguments.batch_size = arguments.batch_size or next(iter(fixed), None)
    batches = open_input(arguments, job, "lower")
    return [job.inputs(batch) for batch in itertools.islice(batches, _MOST_BATCHES)]
