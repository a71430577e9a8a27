"""From an op to the record that a model carries, and back."""

from __future__ import annotations

import contextlib
import functools
import inspect
from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any, NoReturn

from tfkit._errors import BuildError, Error, ModelError
from tfkit._formats.carried_ops import CarriedOp, NativeCode, PythonCode
from tfkit._models.carried.source.packer import pack, unpack
from tfkit._ops import registry
from tfkit._ops.api import _check_runnable
from tfkit._ops.bodies import Body, Decomposition, NativeBody, PythonBody, compiled
from tfkit._ops.definition import Definition
from tfkit._ops.op import Op, by_tensorflow_name, definition_lock
from tfkit._runtimes.stderr import import_tensorflow
from tfkit._spec.op_spec import OpSpec
from tfkit._spec.shape_rule import ShapeRule
from tfkit._user_code import notice

# TensorFlow can't forget an op, so models that carry the same one share it.
_built: dict[CarriedOp, Op] = {}
_helpers: set[Op] = set()  # the ops that their graph code calls
# By the id of a function that came from a record: the function, its code, and the ops it may call.
_unpacked: dict[int, tuple[Any, PythonCode, Mapping[str, Op]]] = {}


def kernels_of(op: Op) -> CarriedOp:
    """The op's record with only the kernels that were written for it."""
    spec, python, native = op._kernel_spec, None, None
    kind = "bundled" if op._is_bundled else "op" if op._is_new else "implements"
    if kind != "bundled" and (body := op._body("python")):
        known = _unpacked.get(id(body.code))
        python = known[1] if known else pack(spec.name, body.code)
    if kind != "bundled" and (body := op._body("native")) and not body.is_derived:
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


def record_of(op: Op, on_loss: Callable[[str], None] = lambda reason: None) -> CarriedOp:
    """A model runs without a decomposition or a gradient, so one that can't travel is left out."""
    family: dict[Op, CarriedOp] = {}
    _collect(op, family, on_loss)
    record = family.pop(op)
    return replace(record, helpers=tuple(sorted(family.values(), key=lambda each: each.name)))


def _collect(op: Op, family: dict[Op, CarriedOp], on_loss: Callable[[str], None]) -> None:
    """Adds the op to `family`, and then the ops that its graph code calls."""
    if any(other.name == op.name for other in family):
        raise ModelError(f"its code calls two different ops named {op.name}")
    family[op] = kernels_of(op)
    if op._is_bundled:
        return
    derived = [k for k in ("native", "decomposition") if op._body(k) and op._body(k).is_derived]
    family[op] = replace(family[op], derived=tuple(derived))
    body = None if "decomposition" in derived else op._body("decomposition")
    for role, function in (("decomposition", body and body.code), ("gradient", op._gradient)):
        if function is None:
            continue
        larger, called = dict(family), list[Op]()
        try:
            if known := _unpacked.get(id(function)):
                code, called = known[1], [*known[2].values()]
            else:
                code = pack(op.name, function, role, called)
            for other in called:
                if other not in larger:
                    _collect(other, larger, on_loss)
        except ModelError as error:
            if not op._body("python") and not op._body("native") and role == "decomposition":
                raise
            on_loss(f"the file lacks the {role} of {op.name}, since {error}")
        else:
            changes: dict[str, Any] = {role: code}
            family.update(larger)
            family[op] = replace(family[op], **changes)


def is_record_of(record: CarriedOp, op: Op | None) -> bool:
    """Whether the two have the same spec, rule and written kernels."""
    try:
        written = replace(record.kernels_only(), derived=())
        return bool(op and not op._is_stock and kernels_of(op) == written)
    except Error:
        return False


def part_defined_here(record: CarriedOp) -> CarriedOp | None:
    """As much of the record as one of the user's own ops has too, and so needs no trust."""
    earlier = [op for op in list(by_tensorflow_name.values()) if op.name == record.name]
    own = [op for op in earlier if op not in _built.values() and op not in _helpers]
    same = [op for op in {registry.user_op(record.name), *own} if op and is_record_of(record, op)]
    with contextlib.suppress(Error):
        if any(record_of(op) == record for op in same):
            return record
    return record.kernels_only() if same else None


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
    """Runs and compiles the record's kernels, which the caller must trust."""
    (spec, rule), body, native = interface(record), None, None
    if record.python and (with_python or "native" in record.derived):
        body = unpack(record.name, record.python)
        _unpacked[id(body)] = body, record.python, {}
        spec = spec._with_doc(inspect.cleandoc(body.__doc__ or ""))
    if record.has_native:
        native = _native_body(record, spec, rule, body, is_optional=bool(body and with_python))
    definition = Definition(spec, rule, implements=record.kind == "implements")
    return definition.with_bodies(native, body and PythonBody(body))


def native_op(record: CarriedOp) -> Op:
    """The op without its Python kernel, which is not run, so its imports need not be installed."""
    if record.kind == "bundled":
        return build_op(record)
    definition = _build_definition(record, with_python=False)
    return Op(definition.spec, definition)


def _native_body(
    record: CarriedOp, spec: OpSpec, rule: ShapeRule | None, python: Any, *, is_optional: bool
) -> Body | None:
    try:
        if record.native is None:
            return compiled(spec, rule, python)
        return NativeBody.build(spec, record.native.source, record.native.checked)
    except BuildError as error:
        if not is_optional:
            raise
        notice(f"{spec.name} runs its Python kernel, since its native one can't be built: {error}")
        return None


def _private_op(record: CarriedOp) -> Op:
    definition = _build_definition(record)
    return Op(definition.spec, definition)


def _add_graph_code(op: Op, record: CarriedOp) -> Op:
    """The helpers come first, since each op's code may call any other."""
    family = {helper.name: _private_op(helper) for helper in record.helpers} | {record.name: op}
    for helper in (family[each.name] for each in record.helpers):
        _helpers.add(helper)
        if helper._is_new:
            import_tensorflow()
            tensorflow_name(helper)  # before a call does, which would take the plain name

    def function(name: str, code: PythonCode, role: str) -> Any:
        called = {n: each for n, each in family.items() if f"[{n!r}]" in code.source}
        found = unpack(name, code, role, called)
        _unpacked[id(found)] = found, code, called
        return found

    for each in (*record.helpers, record):
        own = family[each.name]
        try:
            if "decomposition" in each.derived:
                own._add_decomposition(Decomposition(own._body("python").code, is_derived=True))
            elif each.decomposition:
                own.register_decomposition(function(each.name, each.decomposition, "decomposition"))
            if each.gradient:
                own.register_gradient(function(each.name, each.gradient, "gradient"))
        except Error as error:
            notice(f"{each.name} has only its kernel, since {error}")
    return op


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
            _built[record] = _add_graph_code(_private_op(record), record)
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
    return _add_graph_code(registry.define(definition, theirs or definition.spec), record)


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
