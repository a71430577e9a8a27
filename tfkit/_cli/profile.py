"""`tfkit profile`."""

from __future__ import annotations

import argparse
import json
from pathlib import Path
from typing import Any

from tfkit._cli.importing import add_import_option
from tfkit._cli.reporting import import_quietly
from tfkit._cli.run import add_input_options, open_input
from tfkit._display import to_text
from tfkit._errors import ArgumentError
from tfkit._formats.model_files import KINDS
from tfkit._models.api import load
from tfkit._models.file_run import FileRun
from tfkit._models.sample_inputs import NoValidInput, accepted_samples
from tfkit._models.signature import Signature


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("model", help=KINDS)
    add("--input", type=Path, metavar="FILE", help="as for `tfkit run` (default: generated)")
    add("--signature", metavar="KEY", help="default: the only one, or serving_default")
    add("--tags", help="the graph of a SavedModel, such as serve,gpu")
    add("--trust-code", action="store_true", help="run the code that the model carries")
    add("--json", action="store_true", help="print JSON, with every node")
    add_import_option(parser)
    add_input_options(parser)


def run(arguments: argparse.Namespace) -> int:
    import_quietly(arguments)
    model = load(arguments.model, arguments.tags, arguments.trust_code, state="keep")
    signature = model.signatures._pick(arguments.signature)
    inputs = _first_batch(arguments, signature) if arguments.input else _generated(signature)
    profile = signature.profile(inputs)
    shapes = ", ".join(
        f"{name}{list(x.shape)}" for name, x in signature._caller.arrays(inputs).items()
    )
    if shapes:
        profile.notes.append(f"The inputs were {'' if arguments.input else 'generated: '}{shapes}.")
    print(json.dumps(profile._data(), indent=2) if arguments.json else to_text(profile._describe()))
    return 0


def _first_batch(arguments: argparse.Namespace, signature: Signature) -> dict[str, Any]:
    job = FileRun(signature)
    for batch in open_input(arguments, job, "profile"):
        return job.inputs(batch)
    raise ArgumentError(f"{arguments.input} has no row to run the model on")


def _generated(signature: Signature) -> dict[str, Any]:
    """A batch of one."""
    specs = {port.spec.name: port.spec for port in signature._info.inputs if not port.optional}
    signature.make_call_op()  # a model that can't run is no fault of the inputs
    try:
        return accepted_samples(specs, signature, sizes=[(1, 16, 17, 18)])[0].inputs
    except NoValidInput as error:
        raise ArgumentError(f"the model refuses generated inputs ({error}); give --input") from None
