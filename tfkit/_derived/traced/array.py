"""A stand-in for a NumPy array, whose operations become TensorFlow's with NumPy's dtypes."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Iterator
from typing import Any, NoReturn

import numpy as np
import tensorflow as tf

# Filled by functions.py, by NumPy's names.
UFUNCS: dict[str, Callable[..., Any]] = {}
FUNCTIONS: dict[str, Callable[..., Any]] = {}

_METHODS = """all any argmax argmin argsort clip conj cumprod cumsum diagonal dot max mean min prod
    ravel repeat round squeeze std sum swapaxes take trace var"""
_REDUCTIONS = {"add": "sum", "multiply": "prod", "maximum": "max", "minimum": "min"}
_PYTHON_TYPES = {"i": int, "f": float, "c": complex}


class UntraceableError(BaseException):
    """The text says what the kernel does. No `except Exception` of its own may hide that."""


class Traced(np.lib.mixins.NDArrayOperatorsMixin):
    """With `is_python`, it stands for a Python number, such as a size, and so yields its dtype."""

    def __init__(self, tensor: Any, *, is_python: bool = False, is_shared: bool = False) -> None:
        self.tensor, self.is_python = tensor, is_python
        self.is_shared = is_shared  # whether NumPy would let another array see its memory

    @property
    def dtype(self) -> np.dtype[Any]:
        dtype: np.dtype[Any] = np.dtype(self.tensor.dtype.as_numpy_dtype)
        return dtype

    @property
    def ndim(self) -> int:
        if self.tensor.shape.rank is None:
            raise UntraceableError("needs a rank that is not known here")
        return int(self.tensor.shape.rank)

    @property
    def shape(self) -> tuple[Any, ...]:
        known = [self.tensor.shape[axis] for axis in range(self.ndim)]
        sizes = tf.shape(self.tensor) if None in known else known
        return tuple(
            Traced(sizes[axis], is_python=True) if size is None else size
            for axis, size in enumerate(known)
        )

    @property
    def size(self) -> Any:
        return math.prod(self.shape)

    T = property(np.transpose)
    real = property(np.real)
    imag = property(np.imag)

    def astype(self, dtype: Any, copy: bool = True) -> Traced:
        return Traced(tensor_of(self, np.dtype(dtype)))

    def copy(self) -> Traced:
        return Traced(self.tensor)

    def flatten(self) -> Any:
        return np.ravel(self.copy())

    def reshape(self, *shape: Any) -> Any:
        return np.reshape(self, shape[0] if len(shape) == 1 else shape)

    def transpose(self, *axes: Any) -> Any:
        return np.transpose(self, axes[0] if len(axes) == 1 else axes or None)

    def __getattr__(self, name: str) -> Any:
        if name in _METHODS.split():
            return functools.partial(getattr(np, name), self)
        if name.startswith("_") or not hasattr(np.ndarray, name):
            raise AttributeError(name)
        raise UntraceableError(f"uses an array's .{name}, which has no translation")

    def __array_ufunc__(self, ufunc: Any, method: str, *inputs: Any, **options: Any) -> Any:
        if method in ("reduce", "accumulate") and ufunc.__name__ in _REDUCTIONS:
            name = "cum" * (method == "accumulate") + _REDUCTIONS[ufunc.__name__]
            if name in FUNCTIONS:
                return FUNCTIONS[name](*inputs, **{"axis": 0, **options})
        (out,) = options.pop("out", [None])
        if method != "__call__" or options or ufunc.__name__ not in UFUNCS:
            use = ufunc.__name__ + (f".{method}" if method != "__call__" else "")
            raise UntraceableError(f"calls {use}{' so' * bool(options)}, which has no translation")
        if all(map(_is_python, inputs)):
            return _python_result(ufunc, inputs)
        *dtypes, result = ufunc.resolve_dtypes((*map(promoted_as, inputs), None))
        found = Traced(UFUNCS[ufunc.__name__](*map(tensor_of, inputs, dtypes))).astype(result)
        return found if out is None else _updated(out, inputs[0], found)

    def __array_function__(self, function: Any, types: Any, args: Any, kwargs: Any) -> Any:
        name = f"{function.__module__}.{function.__name__}".removeprefix("numpy.")
        if name not in FUNCTIONS or kwargs.get("out") is not None:
            raise UntraceableError(f"calls numpy.{name}, which has no translation")
        return FUNCTIONS[name](*args, **kwargs)

    def __getitem__(self, index: Any) -> Traced:
        self.is_shared = True
        return Traced(
            _indexed(self, index if isinstance(index, tuple) else (index,)), is_shared=True
        )

    def __setitem__(self, index: Any, value: Any) -> NoReturn:
        raise UntraceableError("assigns into an array")

    def __len__(self) -> int:
        return range(self.shape[0]).stop

    def __iter__(self) -> Iterator[Traced]:
        return (self[index] for index in range(self.shape[0]))

    def __bool__(self) -> NoReturn:
        raise UntraceableError(f"branches on a {'size' if self.is_python else 'value'}")

    def __index__(self) -> NoReturn:
        what = "size" if self.is_python else "value"
        raise UntraceableError(f"loops over a {what}, or uses one as a Python number")

    def __array__(self, *args: Any, **kwargs: Any) -> NoReturn:
        raise UntraceableError("needs an array's values; to index a constant with it, use np.take")

    __int__ = __float__ = __complex__ = __array__
    __hash__ = None  # type: ignore[assignment]


def _is_python(value: Any) -> bool:
    return type(value) in (bool, int, float, complex) or getattr(value, "is_python", False)


def _python_result(ufunc: Any, inputs: Any) -> Traced:
    """Arithmetic on sizes. It stays in 32 bits, which is what LiteRT's builtins take."""
    result = ufunc.resolve_dtypes((*(np.dtype(promoted_as(each)) for each in inputs), None))
    narrow = [np.dtype({"i": "int32", "f": "float32"}.get(d.kind, d)) for d in result[:-1]]
    if any(dtype.kind == "f" for dtype in narrow):  # a ratio must not lose digits
        narrow = result[:-1]
    return Traced(UFUNCS[ufunc.__name__](*map(tensor_of, inputs, narrow)), is_python=True)


def _updated(out: Any, first: Any, result: Traced) -> Traced:
    """What `out += x` gives."""
    is_shared = out.is_shared if isinstance(out, Traced) else out.base is not None
    if out is not first or (out.ndim and is_shared):
        raise UntraceableError("assigns into an array that shares its memory")
    if not out.ndim:
        return result
    if not np.can_cast(result.dtype, out.dtype, "same_kind"):
        raise UntraceableError(f"adds {result.dtype} into an array of {out.dtype}")
    if not isinstance(out, Traced):
        return result.astype(out.dtype)
    out.tensor = tensor_of(result, out.dtype)
    return out


def promoted_as(value: Any) -> Any:
    """What `np.ufunc.resolve_dtypes` takes for a value."""
    if isinstance(value, Traced):
        return _PYTHON_TYPES.get(value.dtype.kind, value.dtype) if value.is_python else value.dtype
    return type(value) if type(value) in (int, float, complex) else as_array(value).dtype


def common_dtype(*values: Any) -> np.dtype[Any]:
    return np.result_type(*(k() if isinstance(k, type) else k for k in map(promoted_as, values)))


def as_array(value: Any) -> Any:
    """A Traced, or a real array if nothing in `value` is traced."""
    if isinstance(value, Traced):
        return value.astype(np.dtype(promoted_as(value))) if value.is_python else value
    if not has_traced(value):
        return np.asarray(value)
    items = [*map(as_array, value)]
    return Traced(tf.stack([tensor_of(item, common_dtype(*items)) for item in items]))


def has_traced(value: Any) -> bool:
    return any(isinstance(item, Traced) for item in tf.nest.flatten(value))


def tensor_of(value: Any, dtype: Any = None) -> Any:
    if not has_traced(value):
        return tf.constant(np.asarray(value, dtype))
    if dtype is None or not isinstance(value, Traced):
        value = as_array(value)
    return value.tensor if dtype is None else tf.cast(value.tensor, np.dtype(dtype))


def sizes_of(shape: Any) -> Any:
    """A size or a sequence of sizes, as TensorFlow takes a shape."""
    items = shape if isinstance(shape, tuple | list) else [shape]
    return [tensor_of(item, np.int32) if isinstance(item, Traced) else int(item) for item in items]


def _indexed(array: Traced, index: tuple[Any, ...]) -> Any:
    def number(item: Any) -> Any:
        return sizes_of(item)[0] if item is not None else None

    taken = sum(item is not None and item is not ... for item in index)
    if not any(item is ... for item in index):
        index = (*index, ...)
    # New axes and index arrays go on afterwards: a slice with them often has no builtin.
    basic: list[Any] = []
    new_axes, arrays, axis = [], [], 0
    for item in index:
        if item is None:
            new_axes.append(axis)
        elif item is ...:
            basic += [slice(None)] * (array.ndim - taken)
            axis += array.ndim - taken - 1
        elif isinstance(item, slice):
            basic.append(slice(*map(number, (item.start, item.stop, item.step))))
        elif as_array(item).ndim:
            basic.append(slice(None))
            arrays.append((axis, as_array(item)))
        else:
            basic.append(number(item))
            axis -= 1
        axis += 1
    tensor = array.tensor
    if any(
        not isinstance(item, slice)
        or any(p is not None for p in (item.start, item.stop, item.step))
        for item in basic
    ):
        tensor = tensor[tuple(basic)]
    for axis in new_axes:
        tensor = tf.expand_dims(tensor, axis)
    if not arrays:
        return tensor
    if len(arrays) > 1 or not all(isinstance(item, slice) for item in basic):
        raise UntraceableError("indexes with an array and with more than slices; use np.take")
    ((axis, indices),) = arrays
    if indices.dtype == bool:
        return tf.boolean_mask(tensor, tensor_of(indices), axis=axis)
    return gather(tensor, indices, axis)


def gather(tensor: Any, indices: Any, axis: int) -> Any:
    positions = tensor_of(indices)
    positions = positions if positions.dtype == tf.int32 else tf.cast(positions, tf.int64)
    size = tf.cast(tf.shape(tensor)[axis], positions.dtype)
    return tf.gather(tensor, tf.where(positions < 0, positions + size, positions), axis=axis)
