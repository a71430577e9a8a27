"""Traces functions into a SavedModel, and edits the ops of its graph."""

from __future__ import annotations

import contextlib
import gc
import logging
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import tensorflow as tf
from tensorflow.core.protobuf import saved_model_pb2
from tensorflow.python.saved_model import fingerprinting_utils

from tfkit._runtimes.stderr import without_chatter
from tfkit._runtimes.tensorflow import xla
from tfkit._runtimes.tensorflow.saved_model_graph import all_nodes, rename_ops
from tfkit._spec.op_spec import OpSpec

_TRACED_SHAPES = "_tfkit_shapes"


@contextlib.contextmanager
def quietly() -> Iterator[None]:
    """The saver and the converter log notes about their own workings."""
    loggers = {logger: logger.level for logger in (tf.get_logger(), logging.getLogger("absl"))}
    for logger in loggers:
        logger.setLevel(logging.ERROR)
    try:
        with without_chatter():
            yield
    finally:
        for logger, level in loggers.items():
            logger.setLevel(level)


def trace(call: Callable[[Sequence[Any]], dict[str, Any]], specs: Sequence[Any]) -> Any:
    def signature(*tensors: Any) -> dict[str, Any]:
        return call(tensors)

    return tf.function(signature, autograph=False).get_concrete_function(*specs)


def write(functions: Mapping[str, Any], folder: Path) -> set[str]:
    """Saves the functions with the variables, tables and assets they use. Returns the ops."""
    root = tf.__internal__.tracking.AutoTrackable()
    variables = {id(v): v for function in functions.values() for v in function.variables}
    root.variables = list(variables.values())
    root.trainable_variables = [v for v in root.variables if v.trainable]
    root.resources = _resources(functions)
    root.files = _assets(functions)
    tf.saved_model.save(root, str(folder), signatures=dict(functions))
    model = read(folder)
    graph_def = model.meta_graphs[0].graph_def
    if xla.restore_nodes(graph_def):  # a file holds the op, not its XLA call
        for holder in (*graph_def.library.function, *all_nodes(graph_def)):
            holder.attr.pop("_noinline", None)  # set for XLA; the converter must inline
        rewrite(folder, model)
        fingerprinting_utils.write_fingerprint(str(folder))
    return {node.op for node in all_nodes(graph_def)}


def _captured(functions: Mapping[str, Any]) -> list[Any]:
    return [tensor for function in functions.values() for tensor in function.captured_inputs]


def _resources(functions: Mapping[str, Any]) -> list[Any]:
    """A table's handle knows its table, so one that a function only closes over is found too."""
    owners = [
        h._parent_trackable() for h in _captured(functions) if hasattr(h, "_parent_trackable")
    ]
    return [owner for owner in owners if owner is not None]


def _assets(functions: Mapping[str, Any]) -> list[Any]:
    """A path does not know its asset, and without that it is saved as text, with no file."""
    texts = {id(tensor) for tensor in _captured(functions) if tensor.dtype == tf.string}
    everything, kind = gc.get_objects() if texts else [], tf.saved_model.Asset
    assets = [each for each in everything if issubclass(type(each), kind)]
    return [asset for asset in assets if id(getattr(asset, "asset_path", None)) in texts]


def has_filled_mutable_table(functions: Mapping[str, Any]) -> bool:
    kinds = tf.lookup.experimental.MutableHashTable, tf.lookup.experimental.DenseHashTable
    return any(isinstance(each, kinds) and each.size() > 0 for each in _resources(functions))


def read(folder: Path) -> Any:
    return saved_model_pb2.SavedModel.FromString((folder / "saved_model.pb").read_bytes())


def rewrite(folder: Path, model: Any) -> None:
    (folder / "saved_model.pb").write_bytes(model.SerializeToString(deterministic=True))


def make_plain(folder: Path, specs: Mapping[str, OpSpec]) -> None:
    """Gives the nodes of these ops their plain names, and every attr, whatever its default."""
    model = read(folder)
    for node in all_nodes(model.meta_graphs[0].graph_def):
        if node.op in specs:
            node.attr.pop(_TRACED_SHAPES, None)
            for attr in specs[node.op].attrs:
                if attr.name not in node.attr and attr._encoded_default is not None:
                    node.attr[attr.name].ParseFromString(attr._encoded_default)
    rename_ops(model.meta_graphs[0], {name: spec.name for name, spec in specs.items()})
    rewrite(folder, model)
    fingerprinting_utils.write_fingerprint(str(folder))
