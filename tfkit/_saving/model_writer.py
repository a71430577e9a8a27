"""Traces a model and writes it as a SavedModel, with the record of the ops that it uses."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

import tensorflow as tf

from tfkit._errors import Error, ModelError
from tfkit._formats import carried_ops
from tfkit._models import missing_ops
from tfkit._models.carried.records import interface, kernels_of, record_of
from tfkit._models.carried.source.packer import unpack
from tfkit._ops.op import Op, by_tensorflow_name
from tfkit._runtimes.tensorflow import saved_model_writer as writer
from tfkit._runtimes.tensorflow.saved_model_graph import all_nodes
from tfkit._saving import paths
from tfkit._saving.signatures import Endpoint, find_endpoints
from tfkit._saving.time_distributed import has_vectorized_map, time_merged_into_batch
from tfkit._user_code import notice


def write_saved_model(source: Any, inputs: Any, target: Path) -> None:
    functions = trace(find_endpoints(source, inputs))
    with writer.quietly(), paths.replacing_folder(target) as new:
        used = write_graph(functions, new)
        ops = {name: by_tensorflow_name[name] for name in sorted(used & by_tensorflow_name.keys())}
        if ops:
            _add_ops(ops, new)


def trace(endpoints: Mapping[str, Endpoint]) -> dict[str, Any]:
    return {key: _trace(endpoint) for key, endpoint in endpoints.items()}


def _trace(endpoint: Endpoint) -> Any:
    specs = [*endpoint.inputs.values()]
    function = writer.trace(endpoint.call, specs)
    if has_vectorized_map(function):
        with time_merged_into_batch() as has_such_layers:
            return writer.trace(endpoint.call, specs) if has_such_layers else function
    return function


def write_graph(functions: Mapping[str, Any], folder: Path) -> set[str]:
    """Saves with TensorFlow's names for the ops, and returns those names."""
    for key, function in functions.items():
        for node in all_nodes(function.graph.as_graph_def()):
            if node.op in missing_ops.CALLBACKS:
                raise ModelError(
                    f"signature {key!r} calls tf.numpy_function or tf.py_function (node "
                    f"{node.name!r}). Its Python body would not be in the file, and no converter "
                    "flag can change that; define that function with tfkit.op"
                )
    try:
        return writer.write(functions, folder)
    except (Error, OSError):
        raise
    except tf.errors.OpError as error:
        raise OSError(error.message) from error
    except Exception as error:  # the saver's refusals are of many classes
        raise ModelError(f"TensorFlow cannot save the model: {error}") from error


def _add_ops(ops: Mapping[str, Op], folder: Path) -> None:
    check_names_differ(ops.values())
    content = record(ops.values())
    try:
        writer.make_plain(folder, {name: op.spec for name, op in ops.items()})
    except tf.errors.OpError as error:
        raise OSError(error.message) from error
    file = folder / carried_ops.SAVED_MODEL_FILE
    file.parent.mkdir()
    file.write_bytes(content)


def check_names_differ(ops: Iterable[Op]) -> None:
    first: dict[str, Op] = {}
    for op in ops:
        if (twin := first.setdefault(op.name, op)) is not op and kernels_of(twin) != kernels_of(op):
            raise ModelError(
                f"the model uses two different ops named {op.name}, probably because a part "
                "of it was traced or built before the op was defined again; build that part again"
            )


def record(ops: Iterable[Op]) -> bytes:
    records = {op.name: record_of(op, on_loss=notice) for op in ops}
    for each in records.values():
        # What would fail at loading should fail now, while the author is at hand.
        interface(each)
        if each.python:
            unpack(each.name, each.python)
    return carried_ops.write_record(records.values())
