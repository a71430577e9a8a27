"""NumPy's functions in terms of TensorFlow's ops."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable
from typing import Any

import numpy as np
import tensorflow as tf

from tfkit._derived.traced.array import (
    FUNCTIONS,
    UFUNCS,
    Traced,
    UntraceableError,
    as_array,
    common_dtype,
    gather,
    sizes_of,
    tensor_of,
)

_SAME_NAME = """exp expm1 log log1p sqrt square sin cos tan sinh cosh tanh negative subtract equal
    not_equal less less_equal greater greater_equal divide reciprocal rint"""
_RENAMED = """absolute=abs fabs=abs arcsin=asin arccos=acos arctan=atan arctan2=atan2 arcsinh=asinh
    arccosh=acosh arctanh=atanh floor_divide=floordiv remainder=floormod power=pow conjugate=conj"""
# They only move elements about, so TensorFlow's NumPy API needs no help with their dtypes.
_FROM_TENSORFLOW = """swapaxes moveaxis tile repeat roll flip diff tril triu diagonal split
    take_along_axis"""


def _or_bool(numeric: Any, logical: Any) -> Callable[..., Any]:
    return lambda *xs: (logical if xs[0].dtype == tf.bool else numeric)(*xs)


def _or_whole(inexact: Any, whole: Any) -> Callable[..., Any]:
    return lambda x: inexact(x) if x.dtype.is_floating else whole(x)


def _logical(function: Any) -> Callable[..., Any]:
    return lambda *xs: function(*(tf.cast(x, tf.bool) for x in xs))


def _logaddexp(x: Any, y: Any) -> Any:
    same = x == y  # the difference of two infinities is NaN
    gap = tf.abs(tf.where(same, tf.zeros_like(x), x) - tf.where(same, tf.zeros_like(y), y))
    return tf.where(same, (x + y) / 2, tf.maximum(x, y)) + tf.math.log1p(tf.exp(-gap))


def _matmul(a: Any, b: Any) -> Any:
    if b.shape.rank == 1:
        return tf.reduce_sum(a * b, -1)
    return tf.squeeze(tf.expand_dims(a, 0) @ b, -2) if a.shape.rank == 1 else a @ b


UFUNCS |= {name: getattr(tf.math, name) for name in _SAME_NAME.split()}
UFUNCS |= {k: getattr(tf.math, v) for k, v in (pair.split("=") for pair in _RENAMED.split())}
UFUNCS |= {
    "add": _or_bool(tf.add, tf.logical_or),
    "multiply": _or_bool(tf.multiply, tf.logical_and),
    "maximum": _or_bool(tf.maximum, tf.logical_or),
    "minimum": _or_bool(tf.minimum, tf.logical_and),
    "bitwise_and": _or_bool(tf.bitwise.bitwise_and, tf.logical_and),
    "bitwise_or": _or_bool(tf.bitwise.bitwise_or, tf.logical_or),
    "bitwise_xor": _or_bool(tf.bitwise.bitwise_xor, tf.not_equal),
    "invert": _or_bool(tf.bitwise.invert, tf.logical_not),
    "logical_and": _logical(tf.logical_and),
    "logical_or": _logical(tf.logical_or),
    "logical_xor": _logical(tf.not_equal),
    "logical_not": _logical(tf.logical_not),
    "floor": _or_whole(tf.floor, tf.identity),
    "ceil": _or_whole(tf.math.ceil, tf.identity),
    "trunc": _or_whole(lambda x: tf.where(x < 0, tf.math.ceil(x), tf.floor(x)), tf.identity),
    "isnan": lambda x: x != x,
    "isinf": _or_whole(lambda x: tf.abs(x) == math.inf, lambda x: x != x),
    "isfinite": _or_whole(lambda x: tf.abs(x) < math.inf, lambda x: x == x),
    "sign": tf.sign,
    "positive": tf.identity,
    "exp2": lambda x: tf.exp(x * math.log(2)),
    "log2": lambda x: tf.math.log(x) / math.log(2),
    "log10": lambda x: tf.math.log(x) / math.log(10),
    "hypot": lambda x, y: tf.sqrt(x * x + y * y),
    "deg2rad": lambda x: x * (math.pi / 180),
    "rad2deg": lambda x: x * (180 / math.pi),
    "logaddexp": _logaddexp,
    "matmul": _matmul,
}


def _translates(*names: str, is_view: bool = False) -> Callable[[Any], Any]:
    """The function gives tensors. With `is_view`, NumPy's result shares its argument's memory."""

    def register(function: Any) -> Any:
        def traced(*args: Any, **kwargs: Any) -> Any:
            if is_view and isinstance(args[0], Traced):
                args[0].is_shared = True
            return tf.nest.map_structure(
                lambda tensor: Traced(tensor, is_shared=is_view), function(*args, **kwargs)
            )

        FUNCTIONS.update(dict.fromkeys(names, traced))
        return function

    return register


def _result_dtype(name: str, a: Any, dtype: Any = None) -> Any:
    return dtype or getattr(np, name)(np.ones(1, as_array(a).dtype)).dtype


def _reduction(
    name: str, reduce: Any, a: Any, axis: Any = None, dtype: Any = None, *, keepdims: bool = False
) -> Any:
    return reduce(tensor_of(a, _result_dtype(name, a, dtype)), axis, keepdims)


def _scan(name: str, scan: Any, a: Any, axis: Any = None, dtype: Any = None) -> Any:
    x = tensor_of(a, _result_dtype(name, a, dtype))
    return scan(tf.reshape(x, [-1]), 0) if axis is None else scan(x, axis)


def _position(find: Any, a: Any, axis: Any = None, *, keepdims: bool = False) -> Any:
    x = tensor_of(a, np.int32 if a.dtype == bool else None)
    x, along = (tf.reshape(x, [-1]), 0) if axis is None else (x, axis)
    found = find(x, along)
    if x.dtype.is_floating:  # NumPy gives the first NaN
        found = tf.where(
            tf.reduce_any(x != x, along), tf.argmax(tf.cast(x != x, tf.int32), along), found
        )
    return tf.expand_dims(found, axis) if keepdims else found


def _of_one(function: Any, a: Any) -> Any:
    return function(tensor_of(a))


def _from_tensorflow(name: str, *args: Any, **kwargs: Any) -> Any:
    def plain(value: Any) -> Any:
        return value.tensor if isinstance(value, Traced) else value

    args, kwargs = tf.nest.map_structure(plain, (args, kwargs))
    return getattr(tf.experimental.numpy, name)(*args, **kwargs)


for _name in ("sum", "prod", "mean", "max", "min", "any", "all"):
    _reduce = functools.partial(_reduction, _name, getattr(tf, f"reduce_{_name}"))
    _translates(_name, f"a{_name}")(_reduce)
for _name, _function in (("cumsum", tf.cumsum), ("cumprod", tf.math.cumprod)):
    _translates(_name)(functools.partial(_scan, _name, _function))
for _name in ("argmax", "argmin"):
    _translates(_name)(functools.partial(_position, getattr(tf, _name)))
for _name in _FROM_TENSORFLOW.split():
    _translates(_name, is_view=True)(functools.partial(_from_tensorflow, _name))
for _name in ("inv", "det", "cholesky"):
    _translates(f"linalg.{_name}")(functools.partial(_of_one, getattr(tf.linalg, _name)))
_translates("real", is_view=True)(lambda a: tf.math.real(tensor_of(a)))
_translates("imag", is_view=True)(lambda a: tf.math.imag(tensor_of(a)))
_translates("copy")(tensor_of)
_translates("ravel", is_view=True)(lambda a: tf.reshape(tensor_of(a), [-1]))
_translates("reshape", is_view=True)(lambda a, shape: tf.reshape(tensor_of(a), sizes_of(shape)))
_translates("transpose", is_view=True)(
    lambda a, axes=None: tf.transpose(tensor_of(a), axes and [axis % a.ndim for axis in axes])
)
_translates("expand_dims", is_view=True)(lambda a, axis: tf.expand_dims(tensor_of(a), axis))
_translates("squeeze", is_view=True)(lambda a, axis=None: tf.squeeze(tensor_of(a), axis))
_translates("broadcast_to", is_view=True)(
    lambda a, shape: tf.broadcast_to(tensor_of(a), sizes_of(shape))
)
_translates("round", "around")(
    lambda a, decimals=0: (
        tf.round(tensor_of(a) * 10**decimals) / 10**decimals
        if a.dtype.kind == "f"
        else tensor_of(a)
    )
)
FUNCTIONS |= {
    "shape": lambda a: a.shape,
    "ndim": lambda a: a.ndim,
    "size": lambda a: a.size,
    "outer": lambda a, b: np.ravel(a)[:, None] * np.ravel(b),
    "trace": lambda a, **options: np.diagonal(a, **options).sum(-1),
    "count_nonzero": lambda a, axis=None: np.sum(a != 0, axis),
    "std": lambda *args, **options: np.sqrt(np.var(*args, **options)),
    "zeros_like": lambda a, dtype=None: full(a.shape, 0, dtype or a.dtype),
    "ones_like": lambda a, dtype=None: full(a.shape, 1, dtype or a.dtype),
    "empty_like": lambda a, dtype=None: full(a.shape, 0, dtype or a.dtype),
    "full_like": lambda a, fill_value, dtype=None: full(a.shape, fill_value, dtype or a.dtype),
}


def _common(*values: Any) -> list[Any]:
    return [tensor_of(value, common_dtype(*values)) for value in values]


@_translates("var")
def _var(
    a: Any, axis: Any = None, dtype: Any = None, *, ddof: int = 0, keepdims: bool = False
) -> Any:
    deviations = abs(a - np.mean(a, axis, dtype, keepdims=True))
    axes = range(a.ndim) if axis is None else np.atleast_1d(axis)
    count = math.prod(a.shape[each] for each in axes)
    return (np.sum(deviations * deviations, axis, keepdims=keepdims) / (count - ddof)).tensor


@_translates("linalg.norm")
def _norm(x: Any, ord: Any = None, axis: Any = None, keepdims: bool = False) -> Any:
    is_of_vectors = x.ndim == 1 or isinstance(axis, int)
    if ord is not None and not (is_of_vectors and ord in (1, 2, math.inf)):
        raise UntraceableError(f"asks for a norm of order {ord!r}, which has no translation")
    sizes = abs(x if x.dtype.kind in "fc" else x.astype(float))
    if ord in (1, math.inf):
        return (np.sum if ord == 1 else np.max)(sizes, axis, keepdims=keepdims).tensor
    return np.sqrt(np.sum(sizes * sizes, axis, keepdims=keepdims)).tensor


@_translates("linalg.solve")
def _solve(a: Any, b: Any) -> Any:
    matrix, sides = _common(a, b)
    if sides.shape.rank == 1:
        return tf.squeeze(tf.linalg.solve(matrix, tf.expand_dims(sides, -1)), -1)
    return tf.linalg.solve(matrix, sides)


@_translates("where")
def _where(condition: Any, x: Any, y: Any) -> Any:
    return tf.where(tensor_of(condition, bool), *_common(x, y))


@_translates("clip")
def _clip(a: Any, a_min: Any = None, a_max: Any = None, *, min: Any = None, max: Any = None) -> Any:
    for bound, limit in (
        (a_min, np.maximum),
        (min, np.maximum),
        (a_max, np.minimum),
        (max, np.minimum),
    ):
        a = a if bound is None else limit(a, bound)
    return tensor_of(a)


@_translates("concatenate")
def _concatenate(arrays: Any, axis: int = 0) -> Any:
    return tf.concat(_common(*map(as_array, arrays)), axis)


@_translates("stack")
def _stack(arrays: Any, axis: int = 0) -> Any:
    return tf.stack(_common(*map(as_array, arrays)), axis)


@_translates("pad")
def _pad(array: Any, pad_width: Any, mode: str = "constant", constant_values: Any = 0) -> Any:
    if mode not in ("constant", "reflect", "symmetric"):
        raise UntraceableError(f"pads with mode {mode!r}, which has no translation")
    widths = tf.broadcast_to(tensor_of(pad_width, np.int32), [array.ndim, 2])
    value = tensor_of(constant_values, array.dtype)
    return tf.pad(
        array.tensor, widths, mode, **({"constant_values": value} if mode == "constant" else {})
    )


@_translates("take")
def _take(a: Any, indices: Any, axis: int | None = None) -> Any:
    return gather(tensor_of(np.ravel(a) if axis is None else a), indices, axis or 0)


@_translates("dot")
def _dot(a: Any, b: Any) -> Any:
    a, b = as_array(a), as_array(b)
    if b.ndim > 2 and a.ndim:
        return _tensordot(a, b, ([-1], [-2]))
    return (a @ b if a.ndim and b.ndim else a * b).tensor


@_translates("tensordot")
def _tensordot(a: Any, b: Any, axes: Any = 2) -> Any:
    return tf.tensordot(*_common(a, b), axes)


@_translates("einsum")
def _einsum(subscripts: str, *operands: Any, optimize: Any = False) -> Any:
    return tf.einsum(subscripts, *_common(*operands))


@_translates("argsort")
def _argsort(a: Any, axis: int = -1, kind: str | None = None) -> Any:
    keys: Any = np.where(a != a, np.inf, a) if a.dtype.kind == "f" else a  # NaN goes last
    return tf.cast(tf.argsort(keys.tensor, axis, stable=True), tf.int64)


@_translates("sort")
def _sort(a: Any, axis: int = -1, kind: str | None = None) -> Any:
    last = np.swapaxes(a.copy(), axis, -1)
    ordered = tf.gather(last.tensor, _argsort(last), axis=-1, batch_dims=a.ndim - 1)
    return Traced(ordered).swapaxes(axis, -1).tensor


# NumPy doesn't offer these to an argument, so tracing.py puts them in its place.


def full(shape: Any, fill_value: Any, dtype: Any = None) -> Traced:
    return Traced(tf.broadcast_to(tensor_of(fill_value, dtype), sizes_of(shape)))


def _arange(*bounds: Any, dtype: Any = None) -> Traced:
    is_whole = common_dtype(*bounds).kind == "i"
    values = tf.range(*(tensor_of(each, np.int32 if is_whole else float) for each in bounds))
    return Traced(values).astype(dtype or (int if is_whole else float))


def _linspace(
    start: Any, stop: Any, num: Any = 50, endpoint: bool = True, *, dtype: Any = None
) -> Traced:
    steps = np.maximum(num - endpoint, 1)
    values: Traced = start + _arange(num) * ((stop - start) / steps)
    return values.astype(dtype or common_dtype(start, stop, 1.0))


def _array(value: Any, dtype: Any = None) -> Traced:
    return Traced(tensor_of(value, dtype), is_shared=isinstance(value, Traced))


MAKERS: dict[str, Callable[..., Any]] = {
    "full": full,
    "arange": _arange,
    "linspace": _linspace,
    "zeros": lambda shape, dtype=float: full(shape, 0, dtype),
    "empty": lambda shape, dtype=float: full(shape, 0, dtype),
    "ones": lambda shape, dtype=float: full(shape, 1, dtype),
    "eye": lambda n, *, dtype=float: (_arange(n)[:, None] == _arange(n)).astype(dtype),
    "array": lambda value, dtype=None: _array(value, dtype).copy(),
    **dict.fromkeys(("asarray", "asanyarray", "ascontiguousarray"), _array),
}
