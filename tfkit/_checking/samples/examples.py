"""Reads the calls that a user gives to `check` and `compare`."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from tfkit._checking.samples.space import GIVEN, Sample, Space
from tfkit._errors import ArgumentError
from tfkit._ops.op import Op
from tfkit._spec import catalogue

Call = tuple[Sequence[Any], Mapping[str, Any]]


def as_calls(given: Any, inputs: int) -> list[Call]:
    """A call is a dict of keywords, a tuple of arguments, or the value of the only input.

    `given` is a list of calls, or one call. A tuple may end with a dict of keywords.
    """
    if isinstance(given, Mapping | str | bytes) or hasattr(given, "shape"):
        return [_call(given, inputs)]
    calls = list(given) if isinstance(given, Iterable) else [given]
    is_tuple = isinstance(given, tuple)
    kinds = (Mapping, tuple) if is_tuple else (Mapping, tuple, list)
    has_keywords = is_tuple and len(calls) > 1 and isinstance(calls[-1], Mapping)
    values = calls[:-1] if has_keywords else calls
    if values and (inputs > 1 or has_keywords) and not any(isinstance(v, kinds) for v in values):
        return [_call(tuple(calls), inputs)]
    return [_call(call, inputs) for call in calls]


def _call(call: Any, inputs: int) -> Call:
    if isinstance(call, Mapping):
        return (), call
    if not isinstance(call, tuple) and not (isinstance(call, list) and inputs > 1):
        return (call,), {}
    if not call or not isinstance(call[-1], Mapping):
        return call, {}
    is_pair = len(call) == 2 and isinstance(call[0], tuple) and len(call[0]) >= inputs
    return (call[0] if is_pair else call[:-1]), call[-1]


def op_examples(op: Op, given: Any, option: str) -> list[Sample]:
    samples = []
    for number, (args, kwargs) in enumerate(as_calls(given, len(op.spec.inputs))):
        try:
            inputs, attrs = op._caller.bind(args, kwargs)
        except ArgumentError as error:
            raise ArgumentError(f"{option}[{number}] is not a call of {error}") from None
        samples.append(Sample(tuple(np.array(x, order="C") for x in inputs), attrs, GIVEN))
    return samples


def space_for(op: Op, given: Sequence[Sample], option: str) -> Space | None:
    """Where to generate inputs from; None if the given ones must do."""
    space = Space.of_op(op)
    if not (reason := obstacle(op, space)):
        return space
    if not given:
        raise ArgumentError(f"cannot generate inputs for {op.name}: {reason}; pass {option}=")
    return None


def obstacle(op: Op, space: Space) -> str:
    if op._is_stock and op.spec.is_stateful and catalogue.has(op.name):
        return "it is stateful, and such ops of TensorFlow's may write files or wait for ever"
    return space.obstacle()


def op_source(op: Op) -> str:
    return f"tfkit.get_op({op.name!r})"
