"""One node's output facts from its inputs: dtypes from its OpDef, shapes from its op."""

from __future__ import annotations

import functools
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from tfkit._arrays.dtypes import BY_ENUM, REF_OFFSET
from tfkit._errors import ArgumentError, InferenceError
from tfkit._inference.shapes import values
from tfkit._inference.shapes.probing import with_names
from tfkit._inference.shapes.rule_shapes import apply_rule
from tfkit._inference.shapes.tensor_facts import (
    LIVE,
    Fact,
    Held,
    MismatchError,
    conflict,
    read_dtype,
    refined,
)
from tfkit._inference.shapes.tensor_lists import with_items
from tfkit._inference.targets.inlining import arg_dtypes
from tfkit._ops.infer_shapes import kernel_shapes
from tfkit._runtimes.stderr import import_tensorflow
from tfkit._spec.attr_values import check_attr
from tfkit._spec.protos import message_class
from tfkit._spec.stored_attrs import decode_attr
from tfkit.fulltype._operations import Operation

if TYPE_CHECKING:
    from tfkit._ops.infer_shapes import OwnShapes
    from tfkit._runtimes.tensorflow.shape_functions import ShapeFunctions

_READS_FLOATS = ("Range", "LinSpace")
# These shape functions end the process when an input has the wrong rank.
_UNSAFE_FAMILY = "BoostedTrees"
_NEEDS_SCALAR_VALUES = ("QueueDequeueManyV2",)


class Forms:
    """Makes one `Form` for all the nodes that have the same op and attrs."""

    def __init__(self, own_shapes: Mapping[str, OwnShapes]) -> None:
        self._own_shapes = own_shapes
        self._forms: dict[tuple[Any, ...], Form] = {}
        self._attr_names: dict[Operation, list[str]] = {}

    def of(self, operation: Operation, node: Any) -> Form:
        if (names := self._attr_names.get(operation)) is None:
            # A constant's value is read apart, so that its bytes are never copied.
            declared = (attr.name for attr in operation.op_def.attr)
            names = ["dtype"] if operation.name == "Const" else list(declared)
            self._attr_names[operation] = names
        given = map(node.attr.get, names)
        key = (
            operation,
            *[None if value is None else value.SerializeToString() for value in given],
        )
        if (form := self._forms.get(key)) is None:
            bare = message_class("NodeDef")(op=operation.name)
            for name, encoded in zip(names, key[1:], strict=True):
                if encoded is not None:
                    bare.attr[name].ParseFromString(encoded)
            own = self._own_shapes.get(operation.name)
            form = self._forms[key] = Form(operation, bare, own, self)
        return form

    @functools.cached_property
    def tensorflow(self) -> ShapeFunctions:
        import_tensorflow()
        from tfkit._runtimes.tensorflow.shape_functions import ShapeFunctions

        return ShapeFunctions()


class Form:
    """An op with its attrs. It remembers the outputs for each set of inputs."""

    def __init__(
        self, operation: Operation, node: Any, own: OwnShapes | None, forms: Forms
    ) -> None:
        self.operation, self.node, self.own, self._forms = operation, node, own, forms
        self._args = [arg for arg in operation.inputs for _ in range(operation.length(node, arg))]
        self.input_dtypes = list(map(read_dtype, arg_dtypes(operation, node, operation.inputs)))
        outputs = arg_dtypes(operation, node, operation.outputs)
        self.unknown = [Fact(read_dtype(enum)) for enum in outputs]
        self._refusal = self._check_type_attrs()
        self._known: dict[tuple[Fact, ...], list[Fact] | MismatchError] = {}

    def attr(self, name: str) -> Any:
        return self.operation.attr(self.node, name)

    @functools.cached_property
    def attrs(self) -> dict[str, Any]:
        """The attrs of one of tfkit's ops, as checked Python values."""
        assert self.own is not None
        try:
            return {
                attr.name: check_attr(attr, decode_attr(self.attr(attr.name).SerializeToString()))
                for attr in self.own.spec.attrs
            }
        except ArgumentError as error:
            raise InferenceError(str(error)) from None

    def _check_type_attrs(self) -> MismatchError | None:
        for attr in self.operation.op_def.attr:
            if allowed := attr.allowed_values.list.type:
                value = self.attr(attr.name)
                for enum in [value.type] if attr.type == "type" else value.list.type:
                    if enum % REF_OFFSET not in allowed:
                        names = ", ".join(BY_ENUM[e] for e in allowed if e in BY_ENUM)
                        message = f"{attr.name} is {read_dtype(enum)}, but must be one of: {names}"
                        return MismatchError(message, "dtype")
        return None

    def check_dtypes(self, inputs: Sequence[Fact]) -> list[MismatchError]:
        problems = [self._refusal] if self._refusal else []
        wrong = [i for i, fact in enumerate(inputs) if fact.dtype is not self.input_dtypes[i]]
        if not wrong:
            return problems
        right = sorted(set(range(len(inputs))).difference(wrong), reverse=True)
        models = {self._args[i].type_attr: i for i in right if self._args[i].type_attr}
        for i in wrong:
            arg, dtype = self._args[i], self.input_dtypes[i]
            message = f"input {i} ({arg.name}) is {inputs[i].dtype}, but must be {dtype}"
            if (model := models.get(arg.type_attr)) is None:
                problems.append(MismatchError(message, "dtype", [i]))
            else:
                problems.append(MismatchError(f"{message} like input {model}", "dtype", [model, i]))
        return problems

    def outputs(self, inputs: Sequence[Fact]) -> list[Fact] | MismatchError:
        if self._refusal:
            return self.unknown
        key = tuple(map(self._relevant, inputs, self.input_dtypes))
        if (known := self._known.get(key)) is None:
            try:
                known = self._compute(key)
            except MismatchError as error:
                known = MismatchError(str(error), error.kind, error.inputs)  # without its frames
            self._known[key] = known
        return known

    def _relevant(self, fact: Fact, dtype: Any) -> Fact:
        """The part of an input that can change the outputs, as if it had the right dtype."""
        if fact.dtype is not dtype:
            return Fact(dtype, fact.shape)
        if fact.value is not None and dtype._kind == "f" and not self._reads_floats:
            return Fact(dtype, fact.shape)
        return fact._replace(state=LIVE) if fact.state else fact

    @property
    def _reads_floats(self) -> bool:
        return self.own is not None or self.operation.name in _READS_FLOATS

    def _compute(self, inputs: Sequence[Fact]) -> list[Fact]:
        if self.own is None:
            op = self.operation.name
            outputs = with_names(self._by_tensorflow, inputs)
            outputs = values.with_combined_names(op, inputs, outputs)
            outputs = with_items(op, self.attr, inputs, outputs)
            return values.with_values(op, self.attr, inputs, outputs)
        outputs = self.unknown
        if self.own.rule is not None:
            shapes = iter(fact.shape for fact in inputs)
            counts, lengths = (
                [self.operation.length(self.node, arg) for arg in args]
                for args in (self.operation.inputs, self.operation.outputs)
            )
            grouped = [[next(shapes) for _ in range(count)] for count in counts]
            ruled = apply_rule(self.own.rule, self.attrs, grouped, lengths)
            outputs = [Fact(f.dtype, shape) for f, shape in zip(outputs, ruled, strict=True)]
        if self.own.function:
            pairs = list(zip(outputs, with_names(self._by_kernel, inputs), strict=True))
            for a, b in pairs:
                if conflict(a.shape, b.shape):
                    raise MismatchError(f"the shape rule gives {a}, but infer_shapes gives {b}")
            outputs = [Fact(a.dtype, refined(a.shape, b.shape)) for a, b in pairs]
        return outputs

    def _by_tensorflow(self, inputs: Sequence[Any]) -> list[Fact]:
        tensorflow = self._forms.tensorflow
        from tfkit._runtimes.tensorflow.shape_functions import StandIn

        op, stand_ins = self.operation.name, []
        if op.startswith(_UNSAFE_FAMILY):
            return self.unknown
        for (dtype, shape, value, held, *_), arg in zip(inputs, self._args, strict=True):
            if shape != () and op in _NEEDS_SCALAR_VALUES:
                value = None
            stand_ins.append(StandIn(dtype._enum, shape, value, held, arg.is_ref))
        try:
            found = tensorflow.run(self.node.SerializeToString(), stand_ins)
        except InferenceError as error:
            raise MismatchError(str(error).rstrip(".")) from None
        if found is None or len(found) != len(self.unknown):
            return self.unknown
        return [
            Fact(fact.dtype, shape, None, tuple(Held(*entry) for entry in held))
            for fact, (shape, held) in zip(self.unknown, found, strict=True)
        ]

    def _by_kernel(self, inputs: Sequence[Any]) -> list[Fact]:
        assert self.own is not None
        attrs = self.attrs
        arrays = [
            np.array(fact.value, fact.dtype.numpy).reshape(fact.shape)
            if fact.value is not None and None not in fact.value
            else None
            for fact in inputs
        ]
        try:
            shapes = kernel_shapes(self.own, attrs, [f.shape for f in inputs], arrays) or []
        except Exception as error:
            raise MismatchError(f"infer_shapes raised {type(error).__name__}: {error}") from None
        if any(size is not None and size < 0 for shape in shapes for size in shape or ()):
            raise MismatchError(f"infer_shapes gives a negative size: {shapes}")
        return [Fact(fact.dtype, shape) for fact, shape in zip(self.unknown, shapes, strict=True)]
