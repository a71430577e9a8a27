"""Writes a model's file, with the record of the ops that it uses."""

from __future__ import annotations

import tempfile
from collections.abc import Collection, Iterable, Mapping
from pathlib import Path
from typing import Any

import tensorflow as tf

from tfkit._errors import Error, ModelError
from tfkit._files import replacing
from tfkit._formats import carried_ops
from tfkit._formats.tflite.reader import TfliteFile
from tfkit._models import missing_ops
from tfkit._models.backends.tflite_nodes import custom_node
from tfkit._models.carried.records import interface, record_of
from tfkit._models.carried.source.packer import unpack
from tfkit._ops.delegate.api import ResolvingDelegate
from tfkit._ops.delegate.choice import choose
from tfkit._ops.op import Op, by_tensorflow_name
from tfkit._runtimes.litert import converter
from tfkit._runtimes.tensorflow import saved_model_writer as writer
from tfkit._runtimes.tensorflow.saved_model_graph import all_nodes
from tfkit._saving import paths
from tfkit._saving.calibration import calibration_samples
from tfkit._saving.signatures import Endpoint, find_endpoints


def write_saved_model(source: Any, inputs: Any, target: Path) -> None:
    functions = _trace(find_endpoints(source, inputs))
    with writer.quietly(), paths.replacing_folder(target) as new:
        _write_with_ops(functions, new)


def write_tflite(
    source: Any, inputs: Any, target: Path, quantize: str | None, calibration: Any
) -> None:
    endpoints = find_endpoints(source, inputs)
    samples = None if calibration is None else calibration_samples(calibration, endpoints)
    functions = _trace(endpoints)
    for function in functions.values():
        for name, output in function.structured_outputs.items():
            if isinstance(output, tf.RaggedTensor | tf.SparseTensor):
                raise ModelError(
                    f"output {name!r} is ragged or sparse, which a .tflite file can't hold; "
                    "return its parts"
                )
    with writer.quietly():
        content = _convert(functions, quantize, samples)
    target.parent.mkdir(parents=True, exist_ok=True)
    with replacing(target) as new:
        new.write_bytes(content)


def _trace(endpoints: Mapping[str, Endpoint]) -> dict[str, Any]:
    return {key: writer.trace(e.call, [*e.inputs.values()]) for key, e in endpoints.items()}


def _write_graph(functions: Mapping[str, Any], folder: Path) -> dict[str, Op]:
    """Saves with TensorFlow's names for the ops, and returns tfkit's ops by those names."""
    for key, function in functions.items():
        for node in all_nodes(function.graph.as_graph_def()):
            if node.op in missing_ops.CALLBACKS:
                raise ModelError(
                    f"signature {key!r} calls tf.numpy_function or tf.py_function (node "
                    f"{node.name!r}). Its Python body would not be in the file, and no converter "
                    "flag can change that; define that function with tfkit.op"
                )
    try:
        used = writer.write(functions, folder)
    except (Error, OSError):
        raise
    except tf.errors.OpError as error:
        raise OSError(error.message) from error
    except Exception as error:  # the saver's refusals are of many classes
        raise ModelError(f"TensorFlow cannot save the model: {error}") from error
    return {name: by_tensorflow_name[name] for name in sorted(used & by_tensorflow_name.keys())}


def _write_with_ops(functions: Mapping[str, Any], folder: Path) -> None:
    ops = _write_graph(functions, folder)
    if ops:
        record = _record(ops.values())
        try:
            writer.make_plain(folder, {name: op.spec for name, op in ops.items()})
        except tf.errors.OpError as error:
            raise OSError(error.message) from error
        file = folder / carried_ops.SAVED_MODEL_FILE
        file.parent.mkdir()
        file.write_bytes(record)


def _convert(
    functions: Mapping[str, Any], quantize: str | None, samples: converter.Samples | None
) -> bytes:
    with tempfile.TemporaryDirectory(prefix="tfkit-") as scratch:
        ops = _write_graph(functions, Path(scratch))
        _check_nothing_is_dropped(functions, Path(scratch))
        delegate = ResolvingDelegate(tensorflow_fallback=True, own=ops)
        content = converter.convert(Path(scratch), functions, ops, quantize, samples, delegate)
    file = TfliteFile(content)
    _check_flex_names(file, ops)
    used = _ops_used(file, ops)
    if not used:
        return content
    rewriter = converter.Rewriter(content)
    rewriter.make_plain({name: op.spec for name, op in ops.items()})
    rewriter.add_metadata(carried_ops.TFLITE_METADATA, _record(used))
    return rewriter.content()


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


def _check_flex_names(file: TfliteFile, ops: Mapping[str, Op]) -> None:
    used = {custom_node(operator).op_name for operator in file.custom_operators}
    names = {ops[name].name if name in ops else name for name in used}
    for name in sorted(names):
        if f"Flex{name}" in names:
            raise ModelError(
                f"a .tflite file can't tell the op Flex{name} from a Flex node of {name}; rename it"
            )


def _ops_used(file: TfliteFile, ops: Mapping[str, Op]) -> Collection[Op]:
    """Those of the new ops that were not folded away, and the user's kernels for other ops."""
    used = []
    for node in dict.fromkeys(map(custom_node, file.custom_operators)):
        if op := ops.get(node.op_name):
            used.append(op)
        elif (choice := choose(node)).runner == "user" and choice.op:
            used.append(choice.op)
    return used


def _record(ops: Iterable[Op]) -> bytes:
    records: dict[str, carried_ops.CarriedOp] = {}
    for op in dict.fromkeys(ops):
        record = record_of(op)
        if records.setdefault(record.name, record) != record:
            raise ModelError(
                f"the model uses two different ops named {record.name}, probably because a part "
                "of it was traced or built before the op was defined again; build that part again"
            )
        # What would fail at loading should fail now, while the author is at hand.
        interface(record)
        if record.python:
            unpack(record.name, record.python)
    return carried_ops.write_record(records.values())
