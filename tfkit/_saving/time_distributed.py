"""Traces Keras's TimeDistributed layer correctly where the number of steps is unknown.

Keras's own code for that case loops over as many steps as there are rows.
"""

from __future__ import annotations

import contextlib
import functools
import gc
import sys
from collections.abc import Iterator
from typing import Any

import tensorflow as tf

from tfkit._runtimes.tensorflow.saved_model_graph import all_nodes


def has_vectorized_map(function: Any) -> bool:
    """Whether Keras may have taken that path, the only one that uses tf.vectorized_map."""
    nodes = all_nodes(function.graph.as_graph_def()) if "keras" in sys.modules else ()
    return any("/pfor/" in node.name for node in nodes)


@contextlib.contextmanager
def time_merged_into_batch() -> Iterator[bool]:
    """Meanwhile, each such layer calls its inner one once. Yields whether there is any."""
    kind = sys.modules["keras"].layers.TimeDistributed
    # A function may only close over its model, so there is nothing to walk from.
    layers = [each for each in gc.get_objects() if issubclass(type(each), kind)]
    layers = [each for each in layers if type(each).call is kind.call]
    with contextlib.ExitStack() as stack:
        for layer in layers:
            # Keras wraps `call` in an attribute of the layer.
            if "call" in vars(layer):
                stack.callback(vars(layer).update, call=layer.call)
            else:
                stack.callback(vars(layer).pop, "call", None)
            vars(layer)["call"] = functools.partial(_call, layer.call, layer.layer)
        yield bool(layers)


def _call(usual: Any, inner: Any, inputs: Any, training: Any = None, mask: Any = None) -> Any:
    if inputs.shape[1] is not None:
        return usual(inputs, training=training, mask=mask)

    def reshaped(tensor: Any, leading: list[Any], dropped: int) -> Any:
        sizes = tf.shape(tensor)
        rest = [sizes[k] if n is None else n for k, n in enumerate(tensor.shape)][dropped:]
        return tf.reshape(tensor, [*leading, *rest])

    rows, steps = inputs.shape[0] or tf.shape(inputs)[0], tf.shape(inputs)[1]
    options = {"training": training} if inner._call_has_training_arg else {}
    if inner._call_has_mask_arg and mask is not None:
        options["mask"] = reshaped(mask, [rows * steps], 2)
    return reshaped(inner.call(reshaped(inputs, [rows * steps], 2), **options), [rows, steps], 1)
