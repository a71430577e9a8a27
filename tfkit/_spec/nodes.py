"""How an op's arguments map onto a node's flat tensors."""

from __future__ import annotations

import itertools
import keyword
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from tfkit._arrays.dtypes import DType
from tfkit._spec.op_spec import ArgSpec, OpSpec


def python_name(name: str) -> str:
    """An argument's or attr's name as a Python parameter."""
    return f"{name}_" if name == "name" or keyword.iskeyword(name) else name


def inferred_attrs(spec: OpSpec) -> set[str]:
    """The attrs that a call's inputs decide."""
    names = ((arg.type_attr, arg.number_attr, arg.type_list_attr) for arg in spec.inputs)
    return set(itertools.chain(*names)) - {""}


def arg_dtypes(arg: ArgSpec, attrs: Mapping[str, Any]) -> tuple[DType, ...]:
    if arg.type_list_attr:
        return tuple(attrs[arg.type_list_attr])
    count: int = attrs[arg.number_attr] if arg.number_attr else 1
    return (arg.dtype or attrs[arg.type_attr],) * count


def flat_dtypes(args: Sequence[ArgSpec], attrs: Mapping[str, Any]) -> tuple[DType, ...]:
    return tuple(dtype for arg in args for dtype in arg_dtypes(arg, attrs))


def group(args: Sequence[ArgSpec], attrs: Mapping[str, Any], flat: Iterable[Any]) -> list[Any]:
    """One value for each argument, from one for each tensor."""
    rest = iter(flat)
    return [
        [next(rest) for _ in arg_dtypes(arg, attrs)] if arg.is_list else next(rest) for arg in args
    ]
