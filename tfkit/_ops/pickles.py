"""Sends ops, and whatever refers to them, to another process.

A compiled kernel can't be pickled, so an op travels as its spec and its source. A parcel is a run
of pickles with one memo: ops appear in them as references, and each op's definition is a pickle
of its own. So a kernel or a gradient may refer to its op, and shares its globals with the rest.
"""

from __future__ import annotations

import collections
import contextlib
import dataclasses
import functools
import hashlib
import io
import marshal
import pickle
import sys
import threading
import types
from collections.abc import Callable, Iterable, Mapping
from typing import Any, NamedTuple, cast

import cloudpickle

from tfkit._errors import ArgumentError, BuildError, NotFoundError
from tfkit._ops import registry
from tfkit._ops.bodies import Body
from tfkit._ops.definition import Definition
from tfkit._ops.op import Op, definition_lock
from tfkit._spec.op_spec import OpSpec

Reducers = Mapping[type, Callable[[Any], tuple[Any, ...] | None]]

_NO_REDUCERS: Reducers = types.MappingProxyType({})
_REMEMBERED = 64
# These mean something only within one process, so the other gets new ones.
_FRESH: dict[type, Any] = {
    type(make()): make for make in (threading.Lock, threading.RLock, threading.local)
}
# It pickles by name, which a worker can't look up in a notebook.
_CACHE = type(functools.cache(len))


class _Source(NamedTuple):
    op: Op
    definition: Definition  # without its bodies
    bodies: Mapping[str, Callable[[OpSpec, Any], Body]]
    is_needed: bool


# What each op that left or arrived alone became, and the definitions that it then had.
_known: collections.OrderedDict[bytes, dict[Op, Definition | None]] = collections.OrderedDict()


class _Packer(cloudpickle.Pickler):  # type: ignore[misc]
    def __init__(self, reducers: Reducers) -> None:
        self.file = io.BytesIO()
        super().__init__(self.file)
        self.ops: dict[Op, Definition | None] = {}
        self._reducers = reducers
        self._waiting: list[Op] = []

    def reducer_override(self, value: Any) -> Any:
        if (reducer := self._reducers.get(type(value))) and (reduced := reducer(value)):
            return reduced
        if make := _FRESH.get(type(value)):
            return make, ()
        if isinstance(value, types.CodeType):  # cloudpickle drops the file's name from tracebacks
            return marshal.loads, (marshal.dumps(value, 2),)  # 2 doesn't vary with refcounts
        if isinstance(value, _CACHE) and not _is_importable(value):
            return _cached, (value.__wrapped__, value.cache_parameters())
        if not isinstance(value, Op):
            return super().reducer_override(value)
        definition = self.ops[value] = value._definition
        if definition is not None:
            self._waiting.append(value)
        if definition is None or value._is_stock:
            return _tensorflow_op, (value.name,)
        if definition.is_bundled:
            return registry.bundled_op, (value.name,)
        return _handle, (value.spec, registry.user_op(value.name) is value)

    def add(self, value: Any, *, is_needed: bool = True) -> None:
        self.dump([value])
        while self._waiting:
            self.dump(_source(self._waiting.pop(), is_needed))


def _is_importable(function: Any) -> bool:
    module = function.__module__
    if module == "__main__" or module in cloudpickle.list_registry_pickle_by_value():
        return False
    return "<locals>" not in function.__qualname__


def _cached(function: Callable[..., Any], parameters: Mapping[str, Any]) -> Any:
    return functools.lru_cache(**parameters)(function)


def _source(op: Op, is_needed: bool) -> _Source:
    definition = op._definition
    assert definition is not None
    at_hand = definition.kernels if definition.is_bundled else ()
    bodies = {body.kind: body.sendable() for body in definition.bodies if body not in at_hand}
    definition = dataclasses.replace(definition, bodies=())
    if definition.is_bundled:  # the other side has it; only what the user registered must travel
        is_own = getattr(definition.gradient, "__module__", "").startswith("tfkit.")
        gradient = None if is_own else definition.gradient
        definition = Definition(definition.spec, gradient=gradient, is_bundled=True)
    return _Source(op, definition, bodies, is_needed)


def _tensorflow_op(name: str) -> Op:
    if op := registry.tensorflow_op(name):
        return op
    raise NotFoundError(f"TensorFlow has no op {name} in this process; load its library here too")


def _handle(spec: OpSpec, has_its_name: bool) -> Op:
    """The op that a definition further on in the parcel will fill."""
    if not has_its_name:  # a model's own, or one that a new spec has replaced
        return Op(spec)
    return registry._by_interface.setdefault((spec._with_doc(""), False), Op(spec))


def _install(source: _Source) -> None:
    op, definition, here = source.op, source.definition, source.op._definition
    if here and definition.is_bundled:
        definition = dataclasses.replace(here, gradient=definition.gradient or here.gradient)
    for kind, make in source.bodies.items():
        old = here.body(kind) if here and here.spec == definition.spec else None
        definition = definition.with_bodies(make(definition.spec, old))
    if registry._by_interface.get((op.spec._with_doc(""), False)) is op:
        registry._user.pop(op.name, None)  # nothing is dropped here, so there is nothing to warn of
        registry.define(definition, op.spec)
    elif definition != here:
        op._define(definition)


def _pack(value: Any, reducers: Reducers = _NO_REDUCERS) -> _Packer:
    packer = _Packer(reducers)
    packer.add(value)
    return packer


def _can_travel(op: Op, reducers: Reducers) -> bool:
    try:
        _pack(op, reducers)
    except Exception:
        return False
    return True


def pack(
    value: Any, *, with_user_ops: bool = False, name: str = "", reducers: Reducers = _NO_REDUCERS
) -> bytes:
    """`value` and the ops that it refers to, for `unpack`.

    `with_user_ops` adds every op that has been defined here and can be pickled, for code that
    finds ops by name. `reducers` pickles further types, and `name` is for the error message.
    """
    try:
        packer = _pack(value, reducers)
        candidates = registry.changed_ops() if with_user_ops else []
        if also := [op for op in candidates if _can_travel(op, reducers)]:
            needed, packer = packer.ops, _Packer(reducers)
            # Ops go first, since unpickling a model may call them.
            for op in sorted(also, key=lambda op: op not in needed):
                packer.add(op, is_needed=op in needed)
            packer.add(value)
    except Exception as error:
        name = name or getattr(value, "__name__", type(value).__name__)
        raise ArgumentError(
            f"{name} can't be sent to another process, since something that it uses can't be "
            f"pickled ({error}); create that object inside the function"
        ) from error
    return packer.file.getvalue()


def _unpack(parcel: bytes) -> tuple[Any, list[Op]]:
    file = io.BytesIO(parcel)
    unpickler = pickle.Unpickler(file)
    value, ops = None, []
    while file.tell() < len(parcel):
        item = unpickler.load()
        if not isinstance(item, _Source):
            (value,) = item
            continue
        ops.append(item.op)
        with definition_lock, contextlib.suppress(*([] if item.is_needed else [BuildError])):
            _install(item)
    return value, ops


def unpack(parcel: bytes) -> Any:
    """The value that was packed. Its ops are defined here, in place of any of the same name."""
    value, _ = _unpack(parcel)
    if "tensorflow" in sys.modules:  # perhaps only since the ops arrived
        from tfkit._runtimes.tensorflow.op_registry import register

        for op in registry.user_ops():
            if op._tensorflow.slot is not None:
                register(op._tensorflow)
    return value


def reduce_op(op: Op) -> tuple[Any, ...]:
    """How `pickle` takes an op."""
    packer = _pack(op)
    parcel = packer.file.getvalue()
    _remember(parcel, packer.ops)
    return _arrive, (parcel, registry.user_op(op.name) is op)


def _remember(parcel: bytes, ops: Iterable[Op]) -> None:
    with definition_lock:
        _known[hashlib.sha256(parcel).digest()] = {op: op._definition for op in ops}
        if len(_known) > _REMEMBERED:
            _known.popitem(last=False)


def _arrive(parcel: bytes, has_its_name: bool) -> Op:
    known = _known.get(hashlib.sha256(parcel).digest())
    if known and all(op._definition is definition for op, definition in known.items()):
        op = next(iter(known))
        if not has_its_name or registry.user_op(op.name) is op:
            return op
    arrived, others = _unpack(parcel)
    _remember(parcel, [arrived, *others])
    return cast(Op, arrived)
