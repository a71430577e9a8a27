"""Writes a .tflite file, and tells the user what there is to know about it."""

from __future__ import annotations

import tempfile
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import tensorflow as tf

from tfkit._errors import ModelError
from tfkit._files import replacing
from tfkit._formats import carried_ops
from tfkit._formats.tflite.reader import TfliteFile
from tfkit._lowering.rewriting import can_try
from tfkit._models.backends.tflite_nodes import custom_node
from tfkit._ops import registry
from tfkit._ops.delegate.choice import choose
from tfkit._ops.op import Op, by_tensorflow_name
from tfkit._runtimes.litert.converter import BadConversion
from tfkit._runtimes.tensorflow import saved_model_writer as writer
from tfkit._saving import model_writer
from tfkit._saving.lite.builder import Builder, Built
from tfkit._saving.lite.calibration import write_samples
from tfkit._saving.lite.conversion import Job
from tfkit._saving.lite.isolation import isolated
from tfkit._saving.lite.rewriter import Rewriter
from tfkit._saving.lite.verifier import LARGE_LOSS, Verifier
from tfkit._saving.signatures import find_endpoints
from tfkit._spec import catalogue
from tfkit._user_code import notice


@dataclass(frozen=True)
class Options:
    quantize: str | None
    calibration: Any
    keep_float: Collection[str]
    builtins_only: bool
    verify: bool


def write_tflite(source: Any, inputs: Any, target: Path, options: Options) -> None:
    endpoints = find_endpoints(source, inputs)
    functions = model_writer.trace(endpoints)
    _check_outputs_are_dense(functions)
    with tempfile.TemporaryDirectory(prefix="tfkit-") as scratch:
        ops: dict[str, Op] = {}
        job = Job(Path(scratch), tuple(functions), ops)
        with writer.quietly():
            names = model_writer.write_graph(functions, job.source)
            _check_nothing_is_dropped(functions, job.source)
        ops |= {n: op for n in sorted(names) if (op := by_tensorflow_name.get(n) or _kernel_for(n))}
        model_writer.check_names_differ(ops.values())
        if options.calibration is not None:
            write_samples(options.calibration, endpoints, job.calibration)
        has_library_op = any(name not in ops and _is_from_a_library(name) for name in names)
        decomposed = any(op._body("decomposition") for op in registry.changed_ops())
        needs_more = has_library_op or (options.builtins_only and decomposed)
        with isolated(job, needs_this_process=needs_more) as conversion:
            verifier = Verifier(conversion, endpoints if options.verify else {})
            builder = Builder(conversion, verifier, options.quantize, options.keep_float)
            built = builder.of_builtins() if options.builtins_only else builder.with_flex_nodes()
            file, own = TfliteFile(built.content), {op.name: op for op in ops.values()}
            used = _ops_used(file, own)
            content = _with_record(built.content, used)
            remarks = [*_on_verifying(verifier, built, used), *_on_lowering(file, built, own)]
    for remark in remarks:
        notice(f"{target.name}: {remark}")
    target.parent.mkdir(parents=True, exist_ok=True)
    with replacing(target) as new:
        new.write_bytes(content)


def _kernel_for(name: str) -> Op | None:
    op = registry.user_op(name)
    return op if op and not op._is_new and not op._is_stock else None


def _is_from_a_library(name: str) -> bool:
    return not catalogue.has(name) and registry.tensorflow_spec(name) is not None


def _check_outputs_are_dense(functions: Mapping[str, Any]) -> None:
    for function in functions.values():
        for name, output in function.structured_outputs.items():
            if isinstance(output, tf.RaggedTensor | tf.SparseTensor):
                raise ModelError(
                    f"output {name!r} is ragged or sparse, which a .tflite file can't hold; "
                    "return its parts"
                )


def _check_nothing_is_dropped(functions: Mapping[str, Any], folder: Path) -> None:
    """The converter leaves these out without a word."""
    if files := sorted(file.name for file in folder.glob("assets/*")):
        what = f"the file {files[0]}"
    elif writer.has_filled_mutable_table(functions):
        what = "the entries of a mutable hash table"
    else:
        return
    raise ModelError(
        f"a .tflite file can't hold {what}; give the model its contents as constants, as in a "
        "StaticHashTable with a KeyValueTensorInitializer, or save a SavedModel"
    )


def _ops_used(file: TfliteFile, own: Mapping[str, Op]) -> list[Op]:
    """The new ops that were neither folded nor lowered, and the user's kernels for other ops."""
    used = []
    for node in dict.fromkeys(map(custom_node, file.custom_operators)):
        if (op := own.get(node.custom_name)) and op._is_new:
            used.append(op)
        elif (choice := choose(node)).runner == "user" and choice.op:
            used.append(choice.op)
    return list(dict.fromkeys(used))


def _with_record(content: bytes, used: list[Op]) -> bytes:
    if not used:
        return content
    rewriter = Rewriter(content)
    rewriter.add_metadata(carried_ops.TFLITE_METADATA, model_writer.record(used))
    return rewriter.content()


def _on_verifying(verifier: Verifier, built: Built, used: list[Op]) -> Iterator[str]:
    for key, doubt in verifier.doubts.items():
        yield (
            f"signature {key!r} is unverified{doubt}. Try the file on inputs of your own with "
            "tfkit.compare; verify=False silences this"
        )
    if built.also_float:
        yield (
            f"{list(built.also_float)} stay float too, since they read what keep_float names, "
            "and int8 can't hold that"
        )
    if built.loss.share > LARGE_LOSS:
        size = f"by {built.loss.share:.0%}" if built.loss.share < 100 else "beyond recognition"
        yield (
            f"quantization changes output {built.loss.output!r} {size}; to find the layer, use "
            "tfkit.compare(float_file, this_file, inputs, layers=True)"
        )
    if (kernels := [op.name for op in used if not op._is_new]) and built.exact:
        try:
            verifier.verify(built.exact, users_kernels=True)
        except BadConversion as problem:
            yield (
                f"your kernel for {' or '.join(kernels)} differs from TensorFlow's, and the file "
                f"carries yours: {problem}. tfkit.check finds where"
            )


def _on_lowering(file: TfliteFile, built: Built, own: Mapping[str, Op]) -> Iterator[str]:
    if built.lowering and (unchecked := built.lowering.ledger.unchecked):
        lost = "; ".join(dict.fromkeys(unchecked.values()))
        yield f"as builtins, the model no longer raises TensorFlow's error for: {lost}"
    names = sorted({node.name for node in file.custom_operators})
    flex = [name[4:] for name in names if name.startswith("Flex") and name not in own]
    if kept := sorted({node.op for node in built.route.kept}.intersection(flex)):
        yield f"the converter's own form of {', '.join(kept)} is wrong here, so it has Flex nodes"
    if any(can_try(name, own) for name in flex):
        rest = [name.removeprefix("Flex") for name in names if not can_try(name, own)]
        advice = "to replace them, save it with builtins_only=True"
        if any(name not in own or own[name]._is_bundled for name in rest):
            advice = "`tfkit show` gives the commands that get it onto one"
        elif rest:
            advice += f", after giving {', '.join(rest)} a decomposition (register_decomposition)"
        yield f"it has Flex nodes, which most devices can't run ({', '.join(flex)}); {advice}"
