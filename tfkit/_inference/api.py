"""`tfkit.infer`: picks the reader for each kind of target."""

from __future__ import annotations

import functools
import re
from collections.abc import Mapping, Sequence
from typing import Any

from tfkit._errors import ArgumentError, InferenceError
from tfkit._inference.program import Program
from tfkit._inference.result import Inference
from tfkit._inference.targets.graph import graph_program, saved_model_program
from tfkit._inference.targets.inputs import by_name
from tfkit._inference.targets.op import op_program
from tfkit._inference.targets.tflite import lite_program
from tfkit._models.signature import Signature
from tfkit._ops.op import BoundOp, Op
from tfkit._runtimes.stderr import import_tensorflow
from tfkit._spec.foreign_ops import known_remedy
from tfkit.fulltype._types import is_message


def infer(target: Any, /, *specs: Any, **named: Any) -> Inference:
    """Find the dtype, shape and full type of every tensor, with reasons. No kernel runs.

    Parameters
    ----------
    target : Op, tf.function, concrete function, GraphDef or signature
        A plain Python function is traced like a ``tf.function``.
    *specs, **named
        The target's arguments, with specs such as ``"float32[batch, 3]"`` in place of tensors.
        An op takes its attrs too. A concrete function, a GraphDef and a signature need none:
        there, a spec narrows an input or names its sizes.

    Returns
    -------
    Inference
        With `outputs`, `tensors`, `errors` and `explain`. Clashes are findings, not exceptions.

    Raises
    ------
    InferenceError
        If the graph is malformed or has an unknown op. It names the node.

    Examples
    --------
    >>> str(tfkit.infer(tfkit.get_op("MatMul"), "float32[batch, 3]", "float32[3, 5]").outputs[0])
    'float32[batch, 5]'
    """
    try:
        return Inference(target, functools.partial(_program, target, specs, named))
    except InferenceError as error:
        found = re.match(r"(?s)(.*unknown op '([^']+)'); ", str(error))
        if found and (remedy := known_remedy(found[2])):
            raise InferenceError(f"{found[1]}; {remedy}") from None
        raise


def _program(
    target: Any, args: Sequence[Any], kwargs: Mapping[str, Any], edits: Mapping[str, Any]
) -> Program:
    """`edits` replaces the specs of some inputs, by their names in an earlier result."""
    if isinstance(target, Op | BoundOp):
        return op_program(target if isinstance(target, Op) else target.op, args, kwargs, edits)
    if is_message(target, "GraphDef"):
        return graph_program(target, args, kwargs, edits)
    if isinstance(target, Signature):
        given = {**by_name(f"signature {target.key}", list(target.inputs), args, kwargs), **edits}
        is_saved_model = target._backend.format == "SavedModel"
        return (saved_model_program if is_saved_model else lite_program)(target, given)
    if hasattr(target, "signatures"):
        raise ArgumentError(f"pass one of the model's signatures: {list(target.signatures)}")
    if not callable(target) or isinstance(target, type):
        hint = "; tfkit.get_op and tfkit.load take names" if isinstance(target, str) else ""
        raise ArgumentError(
            "infer takes an op, a tf.function, a concrete function, a GraphDef or a signature, "
            f"not {type(target).__name__}{hint}"
        )
    import_tensorflow()
    from tfkit._inference.targets.function import function_program

    return function_program(target, args, kwargs, edits)
