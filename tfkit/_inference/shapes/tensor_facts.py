"""What is known of one tensor: its dtype, its shape, and its elements if they are few."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple, TypeAlias

from tfkit._arrays.dtypes import BY_ENUM, REF_OFFSET, DType, as_dtype
from tfkit._arrays.tensor_spec import Shape, TensorSpec, format_shape
from tfkit._errors import ArgumentError, InferenceError
from tfkit._inference.shapes import sizes
from tfkit._inference.shapes.sizes import Named, Size

MAX_VALUES = 64  # elements of a tensor whose values are followed
MAX_RANK = 254  # TensorFlow's own limit

Sizes: TypeAlias = tuple[Size, ...] | None

# A tensor's state is the worst of those that it is computed from.
LIVE, AFTER_FAILURE, NEVER_RUNS = range(3)


class Held(NamedTuple):
    """A tensor inside a resource or a variant: TensorFlow's handle data."""

    dtype: int
    shape: Sizes
    full_type: bytes


class Items(NamedTuple):
    """What a tensor list holds, in more detail than its handle data."""

    length: Size
    shape: Sizes = None  # of the elements that have been written
    is_blank: bool = False  # none has been


class Fact(NamedTuple):
    dtype: DType
    shape: Sizes = None
    value: tuple[Any, ...] | None = None  # flat; an element may be a name, or None
    held: tuple[Held, ...] = ()
    state: int = LIVE
    items: Items | None = None

    def __str__(self) -> str:
        return f"{self.dtype}{format_sizes(self.shape)}"


class MismatchError(InferenceError):
    """A node's inputs do not fit. `inputs` are those at fault; all of them if it is empty."""

    def __init__(self, message: str, kind: str = "shape", inputs: Sequence[int] = ()) -> None:
        super().__init__(message)
        self.kind, self.inputs = kind, tuple(inputs)


def fact_of(spec: TensorSpec) -> Fact:
    return Fact(as_dtype(spec.dtype), None if spec.shape is None else tuple(map(_size, spec.shape)))


def _size(dim: Any) -> Size:
    if isinstance(dim, str) and dim:
        return sizes.named(dim)
    if dim is None or dim == -1:
        return None
    if not hasattr(dim, "__index__") or not 0 <= dim < 2**63:
        raise ArgumentError(f"a spec's dimension is a size, a name or None, not {dim!r}")
    return int(dim)


def public_shape(shape: Sizes) -> Shape:
    return None if shape is None else tuple(str(d) if isinstance(d, Named) else d for d in shape)


def format_sizes(shape: Sizes) -> str:
    return format_shape(public_shape(shape))


def read_dtype(enum: int) -> DType:
    if dtype := BY_ENUM.get(enum % REF_OFFSET):
        return dtype
    raise InferenceError(f"it has the dtype number {enum}, which is not a tensor's dtype")


def read_shape(proto: Any) -> Sizes:
    if proto.unknown_rank:
        return None
    if len(proto.dim) > MAX_RANK:
        raise InferenceError(f"it has a shape whose rank is above the limit of {MAX_RANK}")
    return tuple([dim.size if dim.size >= 0 else None for dim in proto.dim])


def is_fixed(shape: Sizes) -> bool:
    return shape is not None and all(type(size) is int for size in shape)


def conflict(a: Sizes, b: Sizes) -> bool:
    if a is None or b is None:
        return False
    return len(a) != len(b) or any(map(sizes.differ, a, b))


def refined(shape: Sizes, hint: Sizes) -> Sizes:
    """`shape` with what `hint` adds to it. A hint that conflicts is ignored."""
    if shape is None:
        return hint
    return shape if hint is None or conflict(shape, hint) else tuple(map(sizes.better, shape, hint))


def broadcast(a: Sizes, b: Sizes) -> Sizes:
    if a is None or b is None:
        return None
    result: list[Size] = []
    for x, y in zip((1,) * (len(b) - len(a)) + a, (1,) * (len(a) - len(b)) + b, strict=True):
        fixed = {size for size in (x, y) if isinstance(size, int) and size != 1}
        if len(fixed) == 2:
            raise MismatchError(f"{format_sizes(a)} and {format_sizes(b)} do not broadcast")
        # Of two different names, either may be the one that is 1.
        result.append(fixed.pop() if fixed else y if x == 1 else x if y in (1, x) else None)
    return tuple(result)


def _common(a: tuple[Any, ...] | None, b: tuple[Any, ...] | None) -> tuple[Any, ...] | None:
    if a is None or b is None or len(a) != len(b):
        return None
    return tuple(x if x == y else None for x, y in zip(a, b, strict=True))


def either_items(a: Items, b: Items) -> Items:
    shape = b.shape if a.is_blank else a.shape if b.is_blank else _common(a.shape, b.shape)
    return Items(a.length if a.length == b.length else None, shape, a.is_blank and b.is_blank)


def either(a: Fact, b: Fact) -> Fact:
    """What holds of a tensor that is one of these two.

    One that follows a failure is left out: it would widen a loop's shapes until the failure hid.
    """
    if a == b or a.state != b.state:
        return a if a.state <= b.state else b
    held: tuple[Held, ...] = ()
    if [h.dtype for h in a.held] == [h.dtype for h in b.held]:
        pairs = zip(a.held, b.held, strict=True)
        held = tuple(x._replace(shape=_common(x.shape, y.shape)) for x, y in pairs)
    value = _common(a.value, b.value) if a.shape == b.shape else None
    items = either_items(a.items, b.items) if a.items and b.items else None
    return Fact(a.dtype, _common(a.shape, b.shape), value, held, a.state, items)
