"""Reads what users give for an input: a spec, an array, or a full type."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from tfkit._arrays import dtypes
from tfkit._arrays.tensor_spec import as_tensor_spec
from tfkit._errors import ArgumentError
from tfkit._inference.program import Input
from tfkit._inference.shapes import values
from tfkit._inference.shapes.tensor_facts import Fact, fact_of
from tfkit.fulltype._nodes import Edge
from tfkit.fulltype._types import FullType


def is_spec(value: object) -> bool:
    return isinstance(value, str | FullType) or (
        hasattr(value, "dtype") and hasattr(value, "shape")
    )


def given_fact(value: Any) -> Fact:
    if not isinstance(value, FullType):
        fact = fact_of(as_tensor_spec(value))
        return (
            values.with_array(fact, value) if isinstance(value, np.ndarray | np.generic) else fact
        )
    if value.id in ("TENSOR", "SHAPE_TENSOR"):
        if (dtype := dtypes.find(value._arg(0).id.lower())) is None:
            raise ArgumentError(f"{value} does not tell a dtype; give a spec such as 'float32[n]'")
        return Fact(dtype)
    by_id = {"ITERATOR": dtypes.RESOURCE, "ENCODED": dtypes.STRING}
    return Fact(by_id.get(value.id, dtypes.VARIANT), ())


def as_input(edge: Edge, value: Any, declared: Fact | None = None) -> Input:
    """An input, with nothing given for it if `value` is None."""
    given = None if value is None else given_fact(value)
    return Input(edge, declared, given, value if isinstance(value, FullType) else None)


def by_name(
    title: str, names: Sequence[str], args: Sequence[Any], kwargs: Mapping[str, Any]
) -> dict[str, Any]:
    """Specs by input name, from positions, keywords, or one mapping."""
    if len(args) == 1 and isinstance(first := args[0], Mapping):
        args, kwargs = [], {**first, **kwargs}
    given = dict(zip(names, args, strict=False))
    problem = ""
    if len(args) > len(names):
        problem = f"{len(args)} specs are too many"
    elif unknown := kwargs.keys() - set(names):
        problem = f"there is no input {min(map(str, unknown))!r}"
    elif twice := given.keys() & kwargs.keys():
        problem = f"{min(twice)!r} is given twice"
    if problem:
        raise ArgumentError(f"{title}: {problem}; its inputs are {list(names[:50])}")
    return {**given, **kwargs}
