"""Seeded inputs for an op, from its spec and its shape rule."""

from __future__ import annotations

import math
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, TypeAlias

import numpy as np

from tfkit._arrays.casting import Array
from tfkit._arrays.dtypes import as_dtype
from tfkit._arrays.tensor_spec import TensorSpec
from tfkit._checking.samples.attrs import attr_candidates
from tfkit._checking.samples.values import edge_values, fill
from tfkit._errors import ArgumentError
from tfkit._ops.op import Op
from tfkit._spec import nodes
from tfkit._spec.attr_values import check_attr
from tfkit._spec.op_spec import ArgSpec, AttrSpec
from tfkit._spec.shape_rule import Group, Item, Symbol

Sizes: TypeAlias = tuple[int, ...]

ORDINARY, GIVEN = "ordinary values", "your inputs"
WIDE = "wide values"
_DISTINCT_SIZES = (3, 4, 5, 2, 6)


@dataclass(frozen=True, eq=False)
class Sample:
    """One call: an array for each input tensor, every attr, and what is special about it."""

    inputs: tuple[Array, ...]
    attrs: Mapping[str, Any]
    label: str = ORDINARY

    @property
    def size(self) -> int:
        return sum(array.size for array in self.inputs)

    def with_input(self, flat_index: int, array: Array) -> Sample:
        return replace(
            self, inputs=(*self.inputs[:flat_index], array, *self.inputs[flat_index + 1 :])
        )


@dataclass(frozen=True)
class Plan:
    """How to make a sample."""

    attrs: Mapping[str, Any]
    sizes: Mapping[str, Sizes]  # by symbol; a single dimension is a run of one
    styles: Mapping[str, str]  # by input
    shapes: Mapping[str, Sizes] = field(default_factory=dict)  # by input, in place of the rule
    label: str = ORDINARY


class Space:
    """All the calls that an op or a signature declares."""

    def __init__(
        self, inputs: Sequence[ArgSpec], attrs: Sequence[AttrSpec], groups: Sequence[Group] | None
    ) -> None:
        self.inputs, self.attrs = inputs, attrs
        self.has_rule = groups is not None
        if groups is None:
            groups = [Group((Symbol(f"*{arg.name}", is_run=True),), False, "") for arg in inputs]
        self.groups = {
            arg.name: replace(group, items=tuple(_named(arg.name, group.items)))
            for arg, group in zip(inputs, groups, strict=True)
        }
        self.symbols = {
            item.name: item
            for group in self.groups.values()
            for item in group.items
            if isinstance(item, Symbol) and all(item.name != attr.name for attr in attrs)
        }
        lengths = {arg.number_attr for arg in inputs}
        self.candidates = {a.name: attr_candidates(a, is_length=a.name in lengths) for a in attrs}

    @classmethod
    def of_op(cls, op: Op) -> Space:
        spec, rule = op._kernel_spec, op._rule
        return cls(spec.inputs, spec.attrs, rule.inputs if rule else None)

    @classmethod
    def of_tensors(cls, specs: Sequence[TensorSpec]) -> Space:
        """Unknown sizes on the same axis are taken to be equal, as batch sizes are."""

        def items(shape: Any) -> tuple[Item, ...]:
            if shape is None:
                return (Symbol("...", is_run=True),)
            return tuple(n if isinstance(n, int) else Symbol(str(k)) for k, n in enumerate(shape))

        inputs = [ArgSpec(spec.name, spec.dtype) for spec in specs]
        return cls(inputs, (), [Group(items(spec.shape), False, "") for spec in specs])

    def obstacle(self) -> str:
        """Why no sample can be made, if so."""
        for arg in self.inputs:
            if arg.is_ref or (arg.dtype and arg.dtype._kind == "h"):
                return f"no array can stand for the input '{arg}'"
        return next(
            (f"no value can be made for '{a}'" for a in self.attrs if not self.candidates[a.name]),
            "",
        )

    def first_plan(self) -> Plan:
        """Sizes differ wherever they may, so that a mixed-up axis shows."""
        sizes = {
            name: (2, 3) if symbol.is_run else (_DISTINCT_SIZES[k % len(_DISTINCT_SIZES)],)
            for k, (name, symbol) in enumerate(self.symbols.items())
        }
        attrs = {name: values[0] for name, values in self.candidates.items() if values}
        return Plan(attrs, sizes, {arg.name: "mixed" for arg in self.inputs})

    def shape(self, plan: Plan, name: str, element: int = 0) -> Sizes:
        if name in plan.shapes:
            return plan.shapes[name]
        group, shape = self.groups[name], []
        for item in group.items:
            if not isinstance(item, Symbol):
                sizes: Any = (item,)
            elif item.name in self.symbols:
                sizes = plan.sizes[item.name]
                if group.each_own and self._is_own(item):
                    sizes = [size + element * (size > 1) for size in sizes]
            else:
                sizes = plan.attrs[item.name] if item.is_run else (plan.attrs[item.name],)
            shape += [2 if size is None else max(size, 0) for size in sizes or ()]
        return tuple(shape)

    def _is_own(self, symbol: Symbol) -> bool:
        return all(group.each_own for group in self.groups.values() if symbol in group.items)

    def size(self, plan: Plan) -> int:
        return sum(math.prod(self.shape(plan, arg.name)) for arg in self.inputs)

    def sample(self, plan: Plan, rng: np.random.Generator) -> Sample:
        inputs = [
            fill(dtype, self.shape(plan, arg.name, element), plan.styles[arg.name], rng)
            for arg in self.inputs
            for element, dtype in enumerate(nodes.arg_dtypes(arg, plan.attrs))
        ]
        return Sample(tuple(inputs), plan.attrs, plan.label)

    def edge_samples(
        self,
        sample: Sample,
        rng: np.random.Generator,
        *,
        overflow: bool,
        done: Collection[Any] = (),
    ) -> Iterator[Sample]:
        """The sample with an edge value in one input: first, then further in, then in all.

        Inputs whose dtype is in `done` are left alone.
        """
        flat_dtypes = nodes.flat_dtypes(self.inputs, sample.attrs)
        for dtype in dict.fromkeys(d for d in flat_dtypes if d not in done):
            positions = [
                k for k, d in enumerate(flat_dtypes) if d == dtype and sample.inputs[k].size
            ]
            for label, value in edge_values(dtype, overflow=overflow):
                labelled = everywhere = replace(sample, label=label)
                for flat_index in positions:
                    array = sample.inputs[flat_index]
                    later = [int(rng.integers(1, array.size))] if array.size > 1 else []
                    for position in (0, *later):
                        yield labelled.with_input(flat_index, _with_element(array, position, value))
                    everywhere = everywhere.with_input(flat_index, _with_element(array, 0, value))
                if len(positions) > 1:
                    yield everywhere


def _named(name: str, items: Sequence[Item]) -> Iterator[Item]:
    return (Symbol(f"{name}?{k}") if item is None else item for k, item in enumerate(items))


def _with_element(array: Array, position: int, value: Any) -> Array:
    changed = array.copy()
    changed.reshape(-1)[position] = value
    return changed


def flat_names(args: Sequence[ArgSpec], attrs: Mapping[str, Any]) -> list[str]:
    return [
        f"{arg.name}[{element}]" if arg.is_list else arg.name
        for arg in args
        for element in range(len(nodes.arg_dtypes(arg, attrs)))
    ]


def call_arguments(op: Op, sample: Sample) -> dict[str, Any]:
    """The keywords that call `op` on the sample, leaving out what goes without saying."""
    spec, attrs = op.spec, sample.attrs
    values = nodes.group(spec.inputs, attrs, sample.inputs)
    arguments = {arg.name: value for arg, value in zip(spec.inputs, values, strict=True)}
    shown = {
        name
        for arg in spec.inputs
        if (dtypes := nodes.arg_dtypes(arg, attrs)) and all(d.numpy.isbuiltin == 1 for d in dtypes)
        if all(d._kind != "q" for d in dtypes)
        for name in (arg.type_attr, arg.type_list_attr)
    } | {arg.number_attr for arg in spec.inputs}
    inferred = nodes.inferred_attrs(spec)
    for attr in spec.attrs:
        is_default = attr.has_default and repr(attr.default) == repr(attrs[attr.name])
        if attr.name not in shown and (attr.name in inferred or not is_default):
            arguments[attr.name] = attrs[attr.name]
    return {nodes.python_name(name): value for name, value in arguments.items()}


def make_sample(
    op: Op,
    *,
    dtype: Any = None,
    attrs: Mapping[str, Any] | None = None,
    sizes: Mapping[str, int | Sequence[int]] | None = None,
    shapes: Mapping[str, Sequence[int]] | None = None,
    style: str | Mapping[str, str] = "mixed",
    seed: int = 0,
) -> Sample:
    """One sample. It runs nothing, so the op may refuse it.

    `dtype` sets the first type attr that an input uses. `sizes` binds the shape rule's
    names, and `shapes` gives whole inputs. `style` is one of `STYLES`, or one for each input.
    """
    space = Space.of_op(op)
    if obstacle := space.obstacle():
        raise ArgumentError(f"cannot make inputs for {op.name}: {obstacle}")
    plan, declared = space.first_plan(), {attr.name: attr for attr in space.attrs}
    styles = dict.fromkeys(plan.styles, style) if isinstance(style, str) else style
    for what, given, known in (
        ("attr", attrs, declared),
        ("size", sizes, space.symbols),
        ("input", {**(shapes or {}), **styles}, space.groups),
    ):
        if unknown := [name for name in given or () if name not in known]:
            raise ArgumentError(f"{op.name} has no {what} {unknown[0]!r}; it has {list(known)}")
    chosen = _dtype_attrs(op.name, space, dtype) | dict(attrs or {})
    plan = Plan(
        {**plan.attrs, **{k: check_attr(declared[k], value) for k, value in chosen.items()}},
        {**plan.sizes, **{name: _sizes(name, value) for name, value in (sizes or {}).items()}},
        {**plan.styles, **styles},
        {name: _sizes(name, shape) for name, shape in (shapes or {}).items()},
    )
    return space.sample(plan, np.random.default_rng(seed))


def _dtype_attrs(op_name: str, space: Space, wanted: Any) -> dict[str, Any]:
    if wanted is None:
        return {}
    dtype, of_inputs = as_dtype(wanted), [arg.type_attr for arg in space.inputs if arg.type_attr]
    types = [attr for attr in space.attrs if attr.type == "type"]
    main = of_inputs[:1] or [attr.name for attr in types[:1]]
    if not main and all(arg.dtype != dtype for arg in space.inputs):
        raise ArgumentError(f"{op_name} has no type attr, and no input of dtype {dtype}")
    return dict.fromkeys(main, dtype)


def _sizes(name: str, value: Any) -> Sizes:
    sizes = tuple(value) if isinstance(value, Sequence) else (value,)
    if not all(isinstance(size, int | np.integer) and size >= 0 for size in sizes):
        raise ArgumentError(f"the sizes of {name!r} must be integers of 0 or more, not {value!r}")
    return tuple(map(int, sizes))
