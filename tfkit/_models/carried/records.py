"""From an op to the record that a model carries, and back."""

from __future__ import annotations

import functools
import inspect
from typing import Any, NoReturn

from tfkit._errors import BuildError, Error, ModelError
from tfkit._formats.carried_ops import CarriedOp, NativeCode, PythonCode
from tfkit._models.carried.source.packer import pack, unpack
from tfkit._ops import registry
from tfkit._ops.api import _check_runnable
from tfkit._ops.bodies import NativeBody, PythonBody
from tfkit._ops.definition import Definition
from tfkit._ops.op import Op, by_tensorflow_name, definition_lock
from tfkit._spec.op_spec import OpSpec
from tfkit._spec.shape_rule import ShapeRule
from tfkit._user_code import notice

# TensorFlow can't forget an op, so models that carry the same one share it.
_built: dict[CarriedOp, Op] = {}
_unpacked: dict[int, tuple[Any, PythonCode]] = {}  # by the id of the kernel, which it holds


def record_of(op: Op) -> CarriedOp:
    spec, python, native = op._kernel_spec, None, None
    kind = "bundled" if op._is_bundled else "op" if op._is_new else "implements"
    if kind != "bundled" and (body := op._body("python")):
        known = _unpacked.get(id(body.code))
        python = known[1] if known else pack(spec.name, body.code)
    if kind != "bundled" and (body := op._body("native")):
        native = NativeCode(body.kernel.source, bool(body.kernel.checked))
    return CarriedOp(
        spec.name,
        kind,
        tuple(map(str, spec.attrs)),
        tuple(map(str, spec.inputs)),
        tuple(map(str, spec.outputs)),
        spec.is_stateful,
        op._rule.text if op._rule else None,
        python,
        native,
    )


def kernels_of(op: Op) -> CarriedOp:
    return record_of(op)


def is_record_of(record: CarriedOp, op: Op | None) -> bool:
    try:
        return bool(op and not op._is_stock and record_of(op) == record)
    except Error:
        return False


def is_defined_here(record: CarriedOp) -> bool:
    """Whether saving one of the user's own ops now would write just this record."""
    earlier = [op for op in list(by_tensorflow_name.values()) if op.name == record.name]
    own = [op for op in earlier if op not in _built.values()]
    return any(is_record_of(record, op) for op in {registry.user_op(record.name), *own})


def interface(record: CarriedOp) -> tuple[OpSpec, ShapeRule | None]:
    """The spec and the shape rule, which are data: parsing them runs no carried code."""
    spec = OpSpec.parse(
        record.name,
        attrs=record.attrs,
        inputs=record.inputs,
        outputs=record.outputs,
        stateful=record.stateful,
    )
    _check_runnable(spec)
    return spec, None if record.shapes is None else ShapeRule.parse(record.shapes, spec)


def _build_definition(record: CarriedOp, *, with_python: bool = True) -> Definition:
    """Runs and compiles the record's code, which the caller must trust."""
    (spec, rule), body, native = interface(record), None, None
    if record.python and with_python:
        body = unpack(record.name, record.python)
        _unpacked[id(body)] = body, record.python
        spec = spec._with_doc(inspect.cleandoc(body.__doc__ or ""))
    if record.native:
        native = _native_kernel(spec, record.native, is_optional=body is not None)
    definition = Definition(spec, rule, implements=record.kind == "implements")
    return definition.with_bodies(native, body and PythonBody(body))


def native_op(record: CarriedOp) -> Op:
    """The op without its Python kernel, which is not run, so its imports need not be installed."""
    if record.kind == "bundled":
        return build_op(record)
    definition = _build_definition(record, with_python=False)
    return Op(definition.spec, definition)


def _native_kernel(spec: OpSpec, code: NativeCode, *, is_optional: bool) -> NativeBody | None:
    try:
        return NativeBody.build(spec, code.source, code.checked)
    except BuildError as error:
        if not is_optional:
            raise
        notice(f"{spec.name} runs its Python kernel, since its native one can't be built: {error}")
        return None


@functools.cache
def stand_in(record: CarriedOp) -> Op:
    """An op with the record's spec and shapes and none of its code, so that a graph can load."""

    def refuse(*inputs: Any) -> NoReturn:
        raise ModelError("its code is not trusted; load the model again with trust_code=True")

    spec, rule = interface(record)
    return Op(spec, Definition(spec, rule, (PythonBody(refuse),)))


def build_op(record: CarriedOp) -> Op:
    """A model's own op, which no name finds and no later definition changes."""
    if record.kind == "bundled":
        if op := registry.bundled_op(record.name):
            return op
        raise ModelError(f"{record.name} is bundled with a later tfkit than this; upgrade tfkit")
    with definition_lock:
        if record not in _built:
            definition = _build_definition(record)
            _built[record] = Op(definition.spec, definition)
        return _built[record]


def tensorflow_name(op: Op) -> str:
    """A model's own op leaves the plain name free, for the user and for stock loaders."""
    from tfkit._runtimes.tensorflow.op_registry import register

    return register(op._tensorflow, plain_name=op is registry.find_op(op.name))


def define_by_name(records: list[CarriedOp], *, in_tensorflow: bool) -> dict[str, Op]:
    """Defines ops as `tfkit.op` does, but replaces none: other models may be using it."""
    with definition_lock:
        for record in records:
            _check_name_is_free(record, in_tensorflow)
        ops = {record.name: _define(record) for record in records}
    for op in ops.values() if in_tensorflow else ():
        tensorflow_name(op)
    return ops


def _define(record: CarriedOp) -> Op:
    if record.kind == "bundled":
        return build_op(record)
    if op := registry.user_op(record.name):
        return op
    definition = _build_definition(record)
    theirs = registry.tensorflow_spec(record.name) if definition.implements else None
    return registry.define(definition, theirs or definition.spec)


def _check_name_is_free(record: CarriedOp, in_tensorflow: bool) -> None:
    name = record.name
    present = registry.user_op(name)
    is_taken = present is not None and not is_record_of(record, present)
    if in_tensorflow:
        from tfkit._runtimes.tensorflow.saved_model import is_registered

        present = present or (build_op(record) if record.kind == "bundled" else None)
        is_taken |= is_registered(name) and by_tensorflow_name.get(name, name) is not present
    if is_taken:
        raise ModelError(
            f"this process already has a different op named {name}, and a stock loader would run "
            "that one; call the model through tfkit.load, which gives it its own, or use a new "
            "process"
        )
