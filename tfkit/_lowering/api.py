"""`tfkit.lower`."""

from __future__ import annotations

import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from tfkit._errors import ArgumentError, ModelError
from tfkit._files import replacing
from tfkit._formats.bundle import with_members
from tfkit._lowering import arguments
from tfkit._lowering.report import LoweringReport, combined
from tfkit._lowering.steps import lower_file
from tfkit._models.api import load
from tfkit._models.backends.bundle import BundleBackend
from tfkit._models.backends.tflite import LiteBackend


def lower(
    model: str | os.PathLike[str],
    output: str | os.PathLike[str],
    *,
    shapes: Mapping[str, Sequence[int]] | None = None,
    inputs: Any = None,
    partial: bool = False,
    trust_code: bool = False,
) -> LoweringReport:
    """Rewrite a .tflite file so that it holds builtins alone, and needs no Flex library.

    Tensor lists become dense tensors, and other Flex and custom nodes their decompositions.
    Nothing is written until the result has matched the original, with XNNPACK on and off.

    Parameters
    ----------
    model, output
        The file to read, and the one to write. A .task bundle has each of its models lowered.
    shapes
        A shape for each input that has an unknown size. Every size in the file is then fixed, as
        LiteRT.js, ``CompiledModel`` and microcontrollers need. By default sizes stay dynamic.
    inputs : dict or list of dict, optional
        The calls on which to compare the two files. By default they are generated.
    partial
        Whether to write the file even if some ops can't be lowered, or some sizes can't be fixed.
    trust_code
        Whether the kernels and decompositions that the model carries may run.

    Raises
    ------
    ModelError
        If ops remain, all of which it lists, or if the result differs from the original.

    Examples
    --------
    >>> sinh = tf.function(tf.sinh, input_signature=[tf.TensorSpec([None], name="x")])
    >>> _ = tfkit.save(sinh, "flex.tflite")
    >>> tfkit.lower("flex.tflite", "plain.tflite").replaced
    {'FlexSinh': 1}
    """
    for name, path in (("model", model), ("output", output)):
        if not isinstance(path, str | os.PathLike):
            advice = "; for a model in memory, use tfkit.save(model, path, builtins_only=True)"
            raise ArgumentError(
                f"{name} must be a path, not a {type(path).__name__}{advice * (name == 'model')}"
            )
    if not isinstance(partial, bool):
        raise ArgumentError(f"partial must be True or False, not {partial!r}")
    target = Path(os.path.expanduser(output))
    if target.is_dir() or not target.absolute().parent.is_dir():
        problem = "is a folder" if target.is_dir() else "is in a folder that does not exist"
        raise ArgumentError(f"{target} {problem}; name the .tflite file to write")
    backend = load(model, trust_code=trust_code)._backend
    if isinstance(backend, BundleBackend):
        if shapes is not None or inputs is not None:
            raise ArgumentError(
                f"shapes= and inputs= are for one model; name it, as in "
                f"{backend.path}/{next(iter(backend.members), 'model.tflite')}"
            )
        content, report = _lower_bundle(backend, target, partial)
    elif isinstance(backend, LiteBackend):
        fixed = None if shapes is None else arguments.input_shapes(backend, shapes)
        calls = [] if inputs is None else arguments.given_calls(backend, inputs, fixed)
        content, report = lower_file(backend, target, fixed, calls, partial)
    else:
        raise ArgumentError(
            f"{backend.path} is not a .tflite file; convert it with the command `tfkit lower`, or "
            "with tfkit.save(model, path, builtins_only=True)"
        )
    try:
        with replacing(target) as scratch:
            scratch.write_bytes(content)
    except OSError as error:
        raise ModelError(f"cannot write {target}: {error.strerror or error}") from error
    return report


def _lower_bundle(
    bundle: BundleBackend, target: Path, partial: bool
) -> tuple[bytes, LoweringReport]:
    contents, reports, refusals = {}, [], []
    for name, member in bundle.members.items():
        try:
            contents[name], report = lower_file(member, target, None, [], partial)
            reports.append(report)
        except ModelError as error:
            refusals.append(str(error))
    if refusals:
        raise ModelError("\n\n".join(refusals))
    is_changed = any(report.replaced for report in reports)
    content = with_members(bundle.content, contents) if is_changed else bundle.content
    return content, combined(target, reports, len(bundle.content), len(content))
