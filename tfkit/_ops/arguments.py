"""Turns a call's arguments into a node's inputs and attrs, the same way for every runtime."""

from __future__ import annotations

import collections
import contextlib
import inspect
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from tfkit._arrays import dtypes
from tfkit._arrays.casting import to_array
from tfkit._arrays.dtypes import DType
from tfkit._errors import ArgumentError
from tfkit._spec import nodes
from tfkit._spec.attr_values import check_attr
from tfkit._spec.op_spec import ArgSpec, AttrSpec, OpSpec

_PYTHON_DTYPES = {
    "b": dtypes.BOOL,
    "i": dtypes.INT32,
    "u": dtypes.INT32,
    "f": dtypes.FLOAT32,
    "c": dtypes.COMPLEX128,
}


class Caller:
    """An op's Python signature: its inputs, then the attrs that the inputs don't decide."""

    def __init__(self, spec: OpSpec) -> None:
        self.spec = spec
        inferred = nodes.inferred_attrs(spec)
        free = [attr for attr in spec.attrs if attr.name not in inferred]
        self.free_attrs = sorted(free, key=lambda attr: attr.has_default)
        inputs = [arg.name for arg in spec.inputs]
        self._positional = [*map(nodes.python_name, inputs + [a.name for a in self.free_attrs])]
        self._names = {nodes.python_name(n): n for n in inputs + [a.name for a in spec.attrs]}
        fields = [nodes.python_name(arg.name) for arg in spec.outputs]
        self._tuple: Any = collections.namedtuple("Outputs", fields, rename=True)  # type: ignore[misc]

    def signature(self) -> inspect.Signature:
        kind = inspect.Parameter.POSITIONAL_OR_KEYWORD
        defaults = {nodes.python_name(a.name): a.default for a in self.free_attrs if a.has_default}
        return inspect.Signature(
            [
                inspect.Parameter(name, kind, default=defaults.get(name, inspect.Parameter.empty))
                for name in self._positional
            ]
        )

    def bind(
        self,
        args: Sequence[Any],
        kwargs: Mapping[str, Any],
        as_operand: Callable[[Any], Any] = lambda value: value,
        is_tensor: Callable[[Any], bool] = lambda value: False,
    ) -> tuple[list[Any], dict[str, Any]]:
        """Flat inputs and every attr. What `is_tensor` accepts is kept; the rest become arrays."""
        try:
            given = self._by_name(args, kwargs)
            attrs = self.given_attrs(given)
            positions = []
            for arg in self.spec.inputs:
                values = self._elements(arg, given[arg.name], attrs)
                positions += [(arg, index, as_operand(value)) for index, value in enumerate(values)]
            self._infer_dtypes(positions, attrs, is_tensor)
            wanted = nodes.flat_dtypes(self.spec.inputs, attrs)
            inputs = [
                _convert(value, dtype, _label(arg, index), is_tensor(value))
                for (arg, index, value), dtype in zip(positions, wanted, strict=True)
            ]
        except ArgumentError as error:
            raise ArgumentError(f"{self.spec.name}: {error}") from None
        return inputs, attrs

    def given_attrs(self, given: Mapping[str, Any]) -> dict[str, Any]:
        """The checked values of the attrs in `given`, and the defaults of the other free ones."""
        attrs = {a.name: a.default for a in self.free_attrs if a.has_default}
        for attr in self.spec.attrs:
            # None asks for the default, as in TensorFlow; for a shape, it is an unknown rank.
            if attr.name in given and (given[attr.name] is not None or attr.name not in attrs):
                attrs[attr.name] = check_attr(attr, given[attr.name])
        return attrs

    def result(self, flat: Sequence[Any], attrs: Mapping[str, Any]) -> Any:
        return self.pack(nodes.group(self.spec.outputs, attrs, flat))

    def pack(self, outputs: Sequence[Any]) -> Any:
        if len(outputs) > 1:
            return self._tuple(*outputs)
        return outputs[0] if outputs else None

    def _by_name(self, args: Sequence[Any], kwargs: Mapping[str, Any]) -> dict[str, Any]:
        given = dict(zip(self._positional, args, strict=False))
        problem = ""
        if len(args) > len(given):
            problem = f"{len(args)} positional arguments are too many"
        elif repeated := given.keys() & kwargs.keys():
            problem = f"{min(repeated)!r} is given twice"
        elif unknown := kwargs.keys() - self._names.keys():
            problem = f"there is no argument {min(unknown)!r}"
        else:
            given.update(kwargs)
            optional = sum(attr.has_default for attr in self.free_attrs)
            required = self._positional[: len(self._positional) - optional]
            if missing := [name for name in required if name not in given]:
                problem = f"{', '.join(map(repr, missing))} must be given"
        if problem:
            raise ArgumentError(f"{problem}; it takes {self.signature()}")
        return {self._names[key]: value for key, value in given.items()}

    def _elements(self, arg: ArgSpec, value: Any, attrs: dict[str, Any]) -> Sequence[Any]:
        if value is None:
            raise ArgumentError(f"input '{arg.name}' is None; every input needs a value")
        if not arg.is_list:
            return [value]
        if not isinstance(value, list | tuple):
            raise ArgumentError(
                f"input '{arg.name}' takes a list of tensors, not one {type(value).__name__}"
            )
        name = arg.number_attr or arg.type_list_attr
        attr = self._attr(name)
        if len(value) < (attr.minimum or 0):
            raise ArgumentError(f"input '{arg.name}' needs at least {attr.minimum} tensors")
        known = attrs.setdefault(name, len(value) if arg.number_attr else (None,) * len(value))
        if len(value) != (length := known if arg.number_attr else len(known)):
            raise ArgumentError(
                f"input '{arg.name}' has {len(value)} tensors, but {name} makes that {length}"
            )
        return value

    def _infer_dtypes(
        self,
        positions: Sequence[tuple[ArgSpec, int, Any]],
        attrs: dict[str, Any],
        is_tensor: Callable[[Any], bool],
    ) -> None:
        voters = collections.defaultdict(list)
        for arg, index, value in positions:
            if arg.type_attr and arg.type_attr not in attrs:
                voters[arg.type_attr, -1].append((_label(arg, index), value))
            elif arg.type_list_attr and attrs[arg.type_list_attr][index] is None:
                voters[arg.type_list_attr, index].append((_label(arg, index), value))
        for (name, index), values in voters.items():
            dtype = _choose_dtype(self._attr(name), values, is_tensor)
            known = attrs.get(name, ())
            attrs[name] = dtype if index < 0 else (*known[:index], dtype, *known[index + 1 :])
        for attr in self.spec.attrs:
            if attr.name not in attrs:  # the type of an empty list
                if not attr.has_default:
                    raise ArgumentError(f"an empty list doesn't tell its dtype; pass {attr.name}=")
                attrs[attr.name] = attr.default

    def _attr(self, name: str) -> AttrSpec:
        return next(attr for attr in self.spec.attrs if attr.name == name)


def _label(arg: ArgSpec, index: int) -> str:
    return f"input '{arg.name}[{index}]'" if arg.is_list else f"input '{arg.name}'"


def _choose_dtype(
    attr: AttrSpec, values: Sequence[tuple[str, Any]], is_tensor: Callable[[Any], bool]
) -> DType:
    """A tensor decides, then an array; Python values take the first dtype that holds them."""
    allowed: Sequence[DType] = attr.allowed or ()
    if typed := [pair for pair in values if hasattr(pair[1], "dtype")]:
        label, value = max(typed, key=lambda pair: is_tensor(pair[1]))
        found = value.dtype
        field = "".join(getattr(found, "names", None) or ())  # TensorFlow's qint8 is a record
        dtype = dtypes.find(field if field.startswith("q") else found)
    else:
        label = values[0][0]
        dtype = found = natural = max(
            (_python_dtype(value, what) for what, value in values),
            key=lambda dtype: ("bifcS".find(dtype._kind), dtype._itemsize),
        )
        default = [attr.default] if attr.has_default and not attr.is_list else []
        others = sorted(allowed, key=lambda other: other._kind != natural._kind)
        for candidate in [natural, *default, *others] if allowed else default:
            with contextlib.suppress(ArgumentError):
                if not allowed or candidate in allowed:
                    [to_array(value, candidate, what) for what, value in values]
                    return candidate
    if dtype is None or (allowed and dtype not in allowed):
        choices = ", ".join(allowed or ["a tensor dtype"])
        raise ArgumentError(
            f"{label} is {dtype or found}, but {attr.name} must be one of: {choices}"
        )
    return dtype


def _python_dtype(value: Any, what: str) -> DType:
    try:
        array = np.asarray(value)
    except ValueError as error:
        raise ArgumentError(f"{what} is not a rectangular array: {error}") from None
    dtype = _PYTHON_DTYPES.get(array.dtype.kind, dtypes.STRING)
    first = value
    while isinstance(first, list | tuple) and first:
        first = first[0]
    if isinstance(first, np.ndarray | np.generic):
        return dtypes.find(array.dtype) or dtype
    if dtype is dtypes.INT32 and array.size and (array.min() < -(2**31) or array.max() >= 2**31):
        return dtypes.INT64
    return dtype


def _convert(value: Any, dtype: DType, what: str, is_tensor: bool) -> Any:
    if not is_tensor:
        if type(value).__name__ == "SymbolicTensor":
            raise ArgumentError(
                f"{what} has no value while a function is traced; call the op itself there, "
                "without .on()"
            )
        return to_array(value, dtype, what)
    if dtype != value.dtype:
        raise ArgumentError(f"{what} is {value.dtype.name}, but must be {dtype}; use tf.cast")
    return value
