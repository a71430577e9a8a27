"""Runs a NumPy kernel on tensors, and names the line that stands in the way."""

from __future__ import annotations

import functools
import linecache
import math
import traceback
from collections.abc import Callable, Mapping
from types import CellType, FunctionType, ModuleType
from typing import Any

import numpy as np
import tensorflow as tf

from tfkit._checking.outcomes import _was_raised
from tfkit._core.kernels import returned
from tfkit._derived.traced.array import Traced, UntraceableError, has_traced, tensor_of
from tfkit._derived.traced.functions import MAKERS
from tfkit._display.places import source_place
from tfkit._errors import BuildError, KernelError
from tfkit._models.carried.source.origins import nested_code
from tfkit._spec import nodes
from tfkit._spec.op_spec import OpSpec
from tfkit._user_code import is_users

_KINDS = {"b": 0, "i": 1, "u": 1, "f": 2, "c": 3}


def _either(traced: Callable[..., Any], plain: Any) -> Callable[..., Any]:
    return lambda *args, **kwargs: (traced if has_traced(args) else plain)(*args, **kwargs)


class _Type:
    """`int` or `np.float32`, which also converts a traced number. NumPy takes it as a dtype."""

    def __init__(self, kind: type) -> None:
        self._kind, self.dtype = kind, np.dtype(kind)

    def __call__(self, value: Any = 0) -> Any:
        if not isinstance(value, Traced):
            return self._kind(value)
        return Traced(tensor_of(value, self.dtype), is_python=self._kind in (int, float))

    def __instancecheck__(self, value: Any) -> bool:
        return isinstance(value, self._kind)


def _module_with(replacements: Mapping[str, Any], module: ModuleType) -> ModuleType:
    copy = ModuleType(module.__name__)
    vars(copy).update(replacements, __getattr__=functools.partial(getattr, module))
    return copy


def _as_python(ufunc: Any, kind: type = float) -> Callable[..., Any]:
    return lambda *args: _Type(kind)(ufunc(*map(_Type(float), args)))


_NUMPY = {name: _either(make, getattr(np, name)) for name, make in MAKERS.items()}
_NUMPY |= {name: _Type(getattr(np, name)) for name in ("float32", "float64", "int32", "int64")}
_MATH = {
    name: _either(_as_python(getattr(np, name), kind), getattr(math, name))
    for kind, names in ((float, "sqrt exp log sin cos tanh"), (int, "floor ceil"))
    for name in names.split()
}
_BUILTINS = {
    "len": lambda value: value.shape[0] if isinstance(value, Traced) else len(value),
    "max": _either(lambda *xs: functools.reduce(np.maximum, xs if xs[1:] else xs[0]), max),
    "min": _either(lambda *xs: functools.reduce(np.minimum, xs if xs[1:] else xs[0]), min),
    "int": _Type(int),
    "float": _Type(float),
}
# By the id of what each replaces.
_REPLACEMENTS = {
    id(np): _module_with(_NUMPY, np),
    id(math): _module_with(_MATH, math),
    **{id(getattr(np, name)): value for name, value in _NUMPY.items()},
    **{id(getattr(math, name)): value for name, value in _MATH.items()},
}


def traceable(value: Any, done: dict[int, Any] | None = None) -> Any:
    """A copy of the user's function, which sees a NumPy that can make arrays of unknown sizes."""
    done = {} if done is None else done
    if id(value) in _REPLACEMENTS or id(value) in done:
        return _REPLACEMENTS.get(id(value)) or done[id(value)]
    if not isinstance(value, FunctionType) or not is_users(value.__code__.co_filename):
        return value
    names = {**_BUILTINS, **value.__globals__}
    cells = tuple(CellType() for _ in value.__closure__ or ())
    copy = done[id(value)] = FunctionType(value.__code__, names, None, value.__defaults__, cells)
    copy.__kwdefaults__ = value.__kwdefaults__
    for name in {name for code in nested_code(value.__code__) for name in code.co_names}:
        if name in value.__globals__:
            names[name] = traceable(names[name], done)
    for cell, original in zip(cells, value.__closure__ or (), strict=True):
        cell.cell_contents = traceable(original.cell_contents, done)
    return copy


def on_tensors(
    spec: OpSpec, attrs: Mapping[str, Any], function: Callable[..., Any]
) -> Callable[..., Any]:
    """`function` takes the inputs alone, and has been made `traceable`."""

    def decomposition(*inputs: Any) -> Any:
        arrays = tf.nest.map_structure(lambda tensor: Traced(tensor, is_shared=True), inputs)
        try:
            result = function(*arrays)
        except UntraceableError as error:
            raise _at_users_line(spec, error, f"it {error}") from None
        except Exception as error:
            *_, (last, _) = traceback.walk_tb(error.__traceback__)
            if is_users(last.f_code.co_filename) and _was_raised(error):
                raise  # its own refusal of the attrs or the shapes
            if str(error).startswith("setting an array element"):
                raise _at_users_line(spec, error, "it assigns into an array") from None
            text = str(getattr(error, "message", error)).strip().partition("\n")[0]
            raise _at_users_line(spec, error, f"{type(error).__name__}: {text[:300]}") from error
        lengths = [len(nodes.arg_dtypes(arg, attrs)) for arg in spec.outputs]
        values = returned.flatten(result, spec.outputs, lengths)
        dtypes = nodes.flat_dtypes(spec.outputs, attrs)
        grouped = nodes.group(spec.outputs, attrs, map(_declared, values, dtypes))
        return grouped[0] if len(grouped) == 1 else grouped

    return decomposition


def _declared(value: Any, dtype: Any) -> Any:
    """As for a Python kernel, a result is cast within its kind, or up."""
    found = tensor_of(value).dtype.as_numpy_dtype
    if _KINDS.get(np.dtype(found).kind, 2) > _KINDS.get(dtype._kind, 2):
        raise KernelError(f"the kernel gives {np.dtype(found)}, but the op declares {dtype}")
    return tensor_of(value, dtype.numpy)


def _at_users_line(spec: OpSpec, error: BaseException, problem: str) -> BuildError:
    frames = [(f.f_code.co_filename, line) for f, line in traceback.walk_tb(error.__traceback__)]
    where = [
        f"  {source_place(file, line)}: {linecache.getline(file, line).strip()}"
        for file, line in frames
        if is_users(file)
    ]
    advice = (
        "Write it with whole-array operations, such as np.where; or keep it as it is, and call "
        "compile() for a native kernel."
    )
    return BuildError(
        "\n".join([f"{spec.name} can't be decomposed: {problem}", *where[-1:], advice])
    )
