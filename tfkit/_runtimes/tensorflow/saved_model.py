"""Runs a SavedModel's graph in TensorFlow.

Arrays go through a session, which loads whatever TensorFlow Serving can and costs least per call.
Tensors need the model as TensorFlow functions, which are loaded only when asked for.
"""

from __future__ import annotations

import contextlib
import functools
import logging
import re
import time
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any, NoReturn, TypeAlias

import numpy as np
import tensorflow as tf
from tensorflow.core.protobuf import config_pb2, saved_model_pb2
from tensorflow.python.eager import context
from tensorflow.python.framework import kernels, op_def_registry
from tensorflow.python.saved_model import load, load_v1_in_v2

from tfkit._arrays.dtypes import BY_ENUM
from tfkit._core.kernels import failures
from tfkit._errors import Error, FormatError, ModelError
from tfkit._formats.saved_model.reader import INIT_KEY
from tfkit._runtimes.stderr import without_chatter
from tfkit._runtimes.tensorflow.saved_model_graph import init_nodes
from tfkit._runtimes.tensorflow.tensors import array_copier

FlatCall: TypeAlias = Callable[[Sequence[Any]], list[Any]]

_SHORT_CALL = 1e-3  # seconds; below this, waking the thread pool costs more than it gains
_VOTES_TO_SWITCH = 3
_AFTER_REASON = re.compile(r"\n\t \[\[|\nTraceback of the kernel")
_SMALL_GRAPH = 256 << 10  # bytes


def is_registered(op: str) -> bool:
    return op_def_registry.get(op) is not None


def has_kernel(op: str) -> bool:
    return bool(kernels.get_registered_kernels_for_op(op).kernel)


def read_tensor(serialized: bytes) -> Any:
    tensor = tf.make_tensor_proto(0)
    tensor.ParseFromString(serialized)
    return tf.make_ndarray(tensor)


@functools.cache
def _error_class(theirs: type) -> Any:
    """A ModelError that is also TensorFlow's error, so that either handler catches it."""
    members = {
        "__module__": ModelError.__module__,
        "__str__": lambda self: self.message,
        "__reduce__": lambda self: (ModelError, (self.message,)),
    }
    return type(theirs.__name__, (ModelError, theirs), members)


def _reason(error: Exception) -> str:
    message = str(getattr(error, "message", error))
    lines = [line.strip() for line in _AFTER_REASON.split(message)[0].splitlines() if line.strip()]
    # Python puts a graph's traceback before the reason.
    return lines[-1] if lines[:1] == ["Graph execution error:"] else " ".join(lines)


def _raise_failure(what: str, error: Any) -> NoReturn:
    cause = failures.original(error.message)  # a Python kernel's own exception
    if cause is not None and not isinstance(cause, Exception):
        raise cause  # Ctrl-C
    raise _error_class(error.__class__)(None, None, f"{what} failed: {_reason(error)}") from cause


@contextlib.contextmanager
def _loading(problem: str) -> Iterator[None]:
    logger = tf.get_logger()
    level = logger.level
    logger.setLevel(logging.ERROR)  # its loaders warn about the TF1 calls that they make
    try:
        with without_chatter():
            yield
    except Error:
        raise
    except Exception as error:  # a bad graph comes out as any of a dozen classes
        raise ModelError(f"{problem}: {_reason(error)}") from error
    finally:
        logger.setLevel(level)


class Session:
    """The graph in a session of its own, with variables restored and tables filled."""

    def __init__(self, meta_graph: Any, folder: Path) -> None:
        self._small = meta_graph.graph_def.ByteSize() < _SMALL_GRAPH
        with _loading(f"TensorFlow cannot load {folder}"), tf.Graph().as_default():
            initializers = init_nodes(meta_graph)
            saver = _import(meta_graph)
            config = context.context().config
            config.allow_soft_placement = True
            self._session = tf.compat.v1.Session(config=config)
            checkpoint = folder / "variables" / "variables"
            if checkpoint.with_suffix(".index").exists() and saver:
                if not tf.io.gfile.glob(f"{checkpoint}.index"):
                    raise ModelError(f"TensorFlow takes the [ in {folder} for a pattern; rename it")
                names = saver.saver_def
                feed = {names.filename_tensor_name: str(checkpoint)}
                self._session.run(names.restore_op_name, feed)
            elif saver and any("Var" in node.op for node in meta_graph.graph_def.node):
                raise FormatError(f"{checkpoint}.index is missing; copy the model's whole folder")
            self._session.run(initializers)

    def bind(
        self, what: str, feeds: Sequence[str], fetches: Sequence[str], targets: Sequence[str] = ()
    ) -> FlatCall:
        """A call from arrays for `feeds`, which are distinct, to arrays for `fetches`."""
        with _loading(f"TensorFlow cannot run {what}"), self._session.graph.as_default() as graph:
            dtypes = [graph.get_tensor_by_name(name).dtype for name in (*feeds, *fetches)]
            # A session will not fetch a tensor that it feeds.
            fetches = [
                tf.identity(graph.get_tensor_by_name(name)).name if name in feeds else name
                for name in fetches
            ]
        options = config_pb2.CallableOptions(feed=feeds, fetch=fetches, target=targets)
        call = _Call(self._session, options, what, inline=self._small).run
        return _with_quantized(call, dtypes) if any(d.is_quantized for d in dtypes) else call


def _with_quantized(call: FlatCall, dtypes: Sequence[Any]) -> FlatCall:
    """To a session, qint8 and its kin are NumPy records of one field; to users, plain integers."""

    def call_with_records(arrays: Sequence[Any]) -> list[Any]:
        pairs = zip(arrays, dtypes, strict=False)
        results = call([a.view(d.as_numpy_dtype) if d.is_quantized else a for a, d in pairs])
        return [
            result.view(result.dtype[0]) if result.dtype.names else result for result in results
        ]

    return call_with_records


def _import(meta_graph: Any) -> Any:
    """Import into the default graph, and return the saver, if there is anything to restore."""
    # Collections may hold Python classes that are gone. Only a model without a saver needs one.
    needed = () if meta_graph.HasField("saver_def") else ("variables",)
    for name in set(meta_graph.collection_def) - set(needed):
        del meta_graph.collection_def[name]
    return tf.compat.v1.train.import_meta_graph(meta_graph, clear_devices=True)


class _Call:
    """Runs short calls in the caller's thread and long ones in the pool, by what it measures."""

    def __init__(self, session: Any, options: Any, what: str, *, inline: bool) -> None:
        self._session, self._options, self._what = session, options, what
        self._callables: dict[bool, Any] = {}
        self._switch(inline)

    def _switch(self, inline: bool) -> None:
        if inline not in self._callables:
            options = config_pb2.CallableOptions()
            options.CopyFrom(self._options)
            options.run_options.inter_op_thread_pool = -1 if inline else 0
            with _loading(f"TensorFlow cannot run {self._what}"):
                made = self._session._make_callable_from_options(options)
            self._callables.setdefault(inline, made)
        self._inline, self._callable, self._votes = inline, self._callables[inline], 0

    def run(self, arrays: Sequence[Any]) -> list[Any]:
        start = time.perf_counter()
        try:
            results = self._callable(*arrays)
        except tf.errors.OpError as error:
            _raise_failure(self._what, error)
        if (time.perf_counter() - start < _SHORT_CALL) == self._inline:
            self._votes = 0
        else:
            self._votes += 1
            if self._votes >= _VOTES_TO_SWITCH:
                self._switch(not self._inline)
        # A session hands out its own memory, which may be a variable, a constant or an input.
        return [r.copy() if type(r) is np.ndarray else _as_array(r) for r in results]


def _as_array(scalar: Any) -> Any:
    return np.array(scalar, object if isinstance(scalar, bytes) else None)


class _GraphLoader(load_v1_in_v2._EagerSavedModelLoader):  # type: ignore[misc]
    def __init__(self, meta_graph: Any, folder: Path) -> None:
        super().__init__(str(folder))
        self._meta_graph = meta_graph

    def get_meta_graph_def_from_tags(self, tags: Any) -> Any:
        return self._meta_graph


def _wrap_frozen(meta_graph: Any) -> Any:
    graph = tf.compat.v1.wrap_function(
        lambda: tf.graph_util.import_graph_def(meta_graph.graph_def, name=""), []
    )
    if fillers := init_nodes(meta_graph):
        graph.prune([], [graph.graph.get_operation_by_name(name) for name in fillers])()
    return graph


class Functions:
    """The model as `tf.saved_model.load` builds it, from a MetaGraphDef that may be edited."""

    def __init__(self, meta_graph: Any, folder: Path) -> None:
        problem = f"{folder} runs on NumPy arrays only, since tf.saved_model.load fails on it"
        with _loading(problem), tf.init_scope():
            if meta_graph.HasField("object_graph_def"):
                self._root = load.Loader(
                    meta_graph.object_graph_def,
                    saved_model_pb2.SavedModel(meta_graphs=[meta_graph]),
                    str(folder),
                    tf.train.CheckpointOptions(),
                    tf.saved_model.LoadOptions(),
                    None,
                ).get(0)
            elif folder.is_file():
                self._root = _wrap_frozen(meta_graph)
            else:
                for key in set(meta_graph.signature_def) - {INIT_KEY}:
                    del meta_graph.signature_def[key]
                self._root = _GraphLoader(meta_graph, folder).load(None)

    def snapshot(self) -> Callable[[], None]:
        """A function that gives a TF2 model's variables the values that they have now."""
        variables = {id(v): v for f in self._root.signatures.values() for v in f.variables}
        with tf.init_scope():  # a value shares its variable's memory until that is changed
            values = [(variable, variable.read_value()) for variable in variables.values()]

        def restore() -> None:
            with tf.init_scope():
                for variable, value in values:
                    variable.assign(value, read_value=False)

        return restore

    def bind_tensors(self, what: str, feeds: Sequence[str], fetches: Sequence[str]) -> FlatCall:
        """A call between the tensors of a TF1 graph."""
        with _loading(f"{what} runs on NumPy arrays only"), tf.init_scope():
            function = self._root.prune(list(feeds), list(fetches))
        return lambda tensors: list(function(*tensors))

    def bind_signature(self, key: str, inputs: Sequence[str], outputs: Sequence[str]) -> FlatCall:
        """A call to a TF2 signature. A sparse or ragged output gives all of its parts."""
        function = self._root.signatures[key]
        order = [inputs.index(name) for name in function._arg_keywords]

        def call(tensors: Sequence[Any]) -> list[Any]:
            named = function._call_flat([tensors[i] for i in order], function.captured_inputs)
            parts: list[Any] = tf.nest.flatten([named[n] for n in outputs], expand_composites=True)
            return parts

        return call

    def bind_arrays(
        self, what: str, key: str, inputs: Sequence[str], outputs: Sequence[str]
    ) -> FlatCall:
        """As `bind_signature`, on arrays. The raw op skips most of Python's work per call."""
        function = self._root.signatures[key]
        order = [inputs.index(name) for name in function._arg_keywords]
        copiers = [array_copier(BY_ENUM[t.dtype.as_datatype_enum]) for t in function.inputs]
        captured, name = function.captured_inputs, tf.compat.v1.NameAttrList(name=function.name)
        result_types = [tensor.dtype for tensor in function.outputs]
        structured = function.structured_outputs
        owners = [k for k in sorted(structured) for _ in tf.nest.flatten(structured[k], True)]
        picks = [i for wanted in outputs for i, owner in enumerate(owners) if owner == wanted]

        def call(arrays: Sequence[Any]) -> list[Any]:
            if not context.executing_eagerly():
                with context.eager_mode():
                    return call(arrays)
            tensors = [copiers[n](arrays[i]) for n, i in enumerate(order)]
            try:
                results = tf.raw_ops.StatefulPartitionedCall(
                    args=tensors + captured, Tout=result_types, f=name
                )
                arrays = [results[i].numpy() for i in picks]
            except tf.errors.OpError as error:
                _raise_failure(what, error)
            return [r if type(r) is np.ndarray else _as_array(r) for r in arrays]

        return call


def is_tracing() -> bool:
    return not context.executing_eagerly() and bool(tf.inside_function())


def is_tensor(value: Any) -> bool:
    return bool(tf.is_tensor(value))


def as_tensor(value: Any, dtype_enum: int) -> Any:
    return tf.convert_to_tensor(value, tf.as_dtype(dtype_enum))
