"""The program of one op, called as it would be with tensors."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

from tfkit._arrays.casting import to_array
from tfkit._errors import ArgumentError
from tfkit._inference.program import Program, Scope, Step
from tfkit._inference.targets.inputs import as_input, given_fact, is_spec
from tfkit._ops.op import Op
from tfkit._spec import nodes
from tfkit._spec.attr_values import encode_node
from tfkit._spec.op_spec import ArgSpec
from tfkit._spec.protos import message_class


def _label(arg: ArgSpec, index: int) -> str:
    return f"{arg.name}[{index}]" if arg.is_list else arg.name


def _is_spec_text(value: object) -> bool:
    return isinstance(value, str) and value.endswith("]")


def op_program(
    op: Op, args: Sequence[Any], kwargs: Mapping[str, Any], edits: Mapping[str, Any]
) -> Program:
    try:
        inputs, attrs = _bind(op, args, kwargs, edits)
    except ArgumentError as error:
        raise ArgumentError(f"{op.name}: {error}") from None
    program, scope = Program(op.name), Scope()
    for index, (name, value) in enumerate(inputs.items()):
        program.inputs[name] = given = as_input((index, 0), value)
        assert given.given is not None
        step = Step.made(name, "Placeholder", scope, "stated", [given.given])
        step.labels = [name]
        program.steps.append(step)
    operation = program.operation(op.name, op)
    if op._shapes and op._rule:  # a kernel for TensorFlow's op may bring a rule too
        program.own_shapes[op.name] = op._shapes
    node = message_class("NodeDef").FromString(encode_node(op.spec, attrs))
    step = Step(op.name, operation, node, scope)
    step.inputs = [(index, 0) for index in range(len(inputs))]
    lengths = zip(op.spec.outputs, operation.outputs, strict=True)
    names = [_label(arg, i) for arg, own in lengths for i in range(operation.length(node, own))]
    if inputs.keys().isdisjoint(names):
        step.labels = names
    program.outputs = [(name, (len(inputs), k)) for k, name in enumerate(names)]
    program.steps.append(step)
    return program


def _bind(
    op: Op, args: Sequence[Any], kwargs: Mapping[str, Any], edits: Mapping[str, Any]
) -> tuple[dict[str, Any], dict[str, Any]]:
    """Specs or arrays by input name, and every attr. A wrong dtype is left to be a finding."""
    caller = op._caller
    given = caller._by_name(args, kwargs)
    attrs = caller.given_attrs(given)
    positions = [
        (arg, index, edits.get(_label(arg, index), value))
        for arg in op.spec.inputs
        for index, value in enumerate(caller._elements(arg, given[arg.name], attrs))
    ]
    for arg, index, value in positions:
        if isinstance(value, list | tuple) and any(map(_is_spec_text, value)):
            raise ArgumentError(f"input {arg.name!r} takes one spec, not a list; unpack it with *")
        if is_spec(value) and arg.type_attr:
            attrs.setdefault(arg.type_attr, given_fact(value).dtype)
        elif is_spec(value) and arg.type_list_attr:
            listed = list(attrs[arg.type_list_attr])
            listed[index] = listed[index] or given_fact(value).dtype
            attrs[arg.type_list_attr] = tuple(listed)
    caller._infer_dtypes(positions, attrs, is_spec)
    inputs = {}
    wanted = nodes.flat_dtypes(op.spec.inputs, attrs)
    for (arg, index, value), dtype in zip(positions, wanted, strict=True):
        name = _label(arg, index)
        inputs[name] = value if is_spec(value) else to_array(value, dtype, f"input {name!r}")
    return inputs, attrs
