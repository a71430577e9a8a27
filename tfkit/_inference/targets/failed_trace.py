"""The graph of a trace that a clash of shapes stopped, up to and with the node that clashed.

TensorFlow and Keras throw both away, but the frames of their exception still hold them.
"""

from __future__ import annotations

import contextlib
import sys
import traceback
from collections.abc import Iterator
from typing import Any, NamedTuple

import tensorflow as tf

from tfkit._user_code import is_users


class FailedTrace(NamedTuple):
    graph: Any
    node: Any  # a NodeDef, which is not in the graph
    place: tuple[str, int] | None  # the user's line


@contextlib.contextmanager
def whole_tracebacks() -> Iterator[None]:
    settings = [tf.debugging, *([sys.modules["keras"].config] if "keras" in sys.modules else [])]
    filtering = [each for each in settings if each.is_traceback_filtering_enabled()]
    for each in filtering:
        each.disable_traceback_filtering()
    try:
        yield
    finally:
        for each in filtering:
            each.enable_traceback_filtering()


def recover(error: BaseException) -> FailedTrace | None:
    """From an error that was raised under `whole_tracebacks`."""
    chain: list[BaseException] = [error]
    while (earlier := chain[-1].__cause__ or chain[-1].__context__) and earlier not in chain:
        chain.append(earlier)
    for each in chain:
        for frame, _ in traceback.walk_tb(each.__traceback__):
            names = frame.f_locals
            if frame.f_code.co_name == "_create_c_op":
                node = tf.compat.v1.NodeDef.FromString(names["node_def"].SerializeToString())
                node.input[:] = [tensor.name for tensor in tf.nest.flatten(names["inputs"])]
                return FailedTrace(names["graph"], node, _place(chain))
            if frame.f_code.co_name == "assert_input_compatibility" and (node := _demand(names)):
                return FailedTrace(names["x"].graph, node, _place(chain))
    return None


def _demand(names: dict[str, Any]) -> Any:
    """What a Keras layer asks of its input, as a node."""
    spec, tensor = (names.get(name) for name in ("spec", "x"))
    if spec is None or tensor is None or not tf.is_symbolic_tensor(tensor):
        return None
    rank = spec.ndim or max(spec.min_ndim or 0, tensor.shape.rank or 0)
    shape = [*(spec.shape or [None] * rank)]
    for axis, size in spec.axes.items():
        shape[axis] = size
    name = tensor.graph.unique_name(f"{names['layer_name']}/input")
    node = tf.compat.v1.NodeDef(name=name, op="EnsureShape", input=[tensor.name])
    node.attr["T"].type = tensor.dtype.as_datatype_enum
    node.attr["shape"].shape.CopyFrom(tf.TensorShape(shape).as_proto())
    return node


def _place(chain: list[BaseException]) -> tuple[str, int] | None:
    for error in reversed(chain):
        # AutoGraph runs a rewritten copy, and keeps the lines of the original, innermost first.
        rewritten = getattr(getattr(error, "ag_error_metadata", None), "translated_stack", ())
        for frame in rewritten or reversed(traceback.extract_tb(error.__traceback__)):
            if is_users(frame.filename):
                return frame.filename, frame.lineno or 0
    return None
