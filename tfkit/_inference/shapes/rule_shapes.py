"""Carries named dimensions through a shape rule."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any, NoReturn, TypeAlias

from tfkit._inference.shapes import sizes
from tfkit._inference.shapes.sizes import Size
from tfkit._inference.shapes.tensor_facts import (
    MismatchError,
    Sizes,
    broadcast,
    conflict,
    format_sizes,
    refined,
)
from tfkit._spec.shape_rule import Arithmetic, Group, Item, ShapeRule, Symbol, symbols

_OPERATORS = {"+": sizes.add, "-": sizes.subtract, "*": sizes.multiply, "//": sizes.floor_divide}
_Key: TypeAlias = tuple[str, int]  # a symbol, and the list element that it is bound for


def apply_rule(
    rule: ShapeRule,
    attrs: Mapping[str, Any],
    inputs: Sequence[Sequence[Sizes]],
    output_lengths: Sequence[int],
) -> list[Sizes]:
    """The flat outputs' shapes. `inputs` has the shapes of each argument's tensors."""
    bindings = _Bindings(rule, attrs)
    position = 0
    for group, shapes in zip(rule.inputs, inputs, strict=True):
        for element, shape in enumerate(shapes):
            bindings.match(group, shape, element, position)
            position += 1
    bindings.settle_broadcasts()
    return [
        bindings.build(group, element)
        for group, length in zip(rule.outputs, output_lengths, strict=True)
        for element in range(length)
    ]


class _Bindings:
    """Each symbol's sizes (one size, unless it is a run), and the input that gave them."""

    def __init__(self, rule: ShapeRule, attrs: Mapping[str, Any]) -> None:
        self.rule = rule
        self.bound: dict[_Key, tuple[Sizes, int | None]] = {}
        self.broadcasts: dict[_Key, list[tuple[Sizes, int]]] = {}
        for name in rule.attr_names:
            value = attrs[name]
            self.bound[name, 0] = (value,) if isinstance(value, int) else value, None

    def key(self, symbol: Symbol, element: int) -> _Key:
        return symbol.name, element if symbol.name in self.rule.per_element else 0

    def refuse(self, problem: str, *inputs: int | None) -> NoReturn:
        at_fault = [index for index in dict.fromkeys(inputs) if index is not None]
        raise MismatchError(f"{problem}, by the shape rule {self.rule.text}", inputs=at_fault)

    def match(self, group: Group, shape: Sizes, element: int, position: int) -> None:
        run = next((symbol for symbol in symbols(group.items) if symbol.is_run), None)
        if shape is None:
            if run and run.broadcasts:
                self.broadcasts.setdefault(self.key(run, element), []).append((None, position))
            return
        spare = len(shape) - len(group.items) + bool(run)
        misfit = f"input {position} has the shape {format_sizes(shape)}, which is not {group.text}"
        if spare < 0 or (spare and not run):
            self.refuse(misfit, position)
        start = 0
        for item in group.items:
            part = shape[start : start + (spare if run and item is run else 1)]
            start += len(part)
            if isinstance(item, int) and sizes.differ(item, part[0]):
                self.refuse(misfit, position)
            elif isinstance(item, Symbol) and item.broadcasts:
                self.broadcasts.setdefault(self.key(item, element), []).append((part, position))
            elif isinstance(item, Symbol):
                self.bind(self.key(item, element), part, position, is_run=item.is_run)

    def bind(self, key: _Key, part: Sizes, position: int, *, is_run: bool) -> None:
        old, source = self.bound.get(key, (None, position))
        if source is None and old == (-1,):  # as in the hosts, an attr of -1 fits any size
            old = None
        if conflict(old, part):
            was, now = (format_sizes(s) if is_run else format_sizes(s)[1:-1] for s in (old, part))
            giver = "the attr" if source is None else f"input {source}"
            self.refuse(
                f"{key[0]} is {was} in {giver} but {now} in input {position}", source, position
            )
        new = refined(old, part)
        self.bound[key] = new, source if new == old else position

    def settle_broadcasts(self) -> None:
        for key, uses in self.broadcasts.items():
            merged: Sizes = ()
            for part, position in uses:
                try:
                    merged = merged if part is None else broadcast(merged, part)
                except MismatchError as error:
                    self.refuse(str(error), uses[0][1], position)
            exact, source = self.bound.get(key, (None, None))
            if exact is None:
                is_known = all(part is not None for part, _ in uses)
                self.bound[key] = merged if is_known else None, None
            elif merged and (
                len(merged) > len(exact)
                or any(
                    isinstance(size, int) and size != 1 and sizes.differ(size, target)
                    for size, target in zip(merged[::-1], exact[::-1], strict=False)
                )
            ):
                problem = f"{format_sizes(merged)} does not broadcast to {format_sizes(exact)}"
                self.refuse(problem, source, *(position for _, position in uses))

    def build(self, group: Group, element: int) -> Sizes:
        shape: list[Size] = []
        for item in group.items:
            if isinstance(item, Symbol) and item.is_run:
                run, _ = self.bound.get(self.key(item, element), (None, None))
                if run is None:
                    return None
                shape += run
            else:
                shape.append(self.evaluate(item, element))
        if any(isinstance(size, int) and size < 0 for size in shape):
            self.refuse(f"an output would have the shape {format_sizes(tuple(shape))}")
        return tuple(shape)

    def evaluate(self, item: Item, element: int) -> Size:
        if isinstance(item, Symbol):
            part, _ = self.bound.get(self.key(item, element), (None, None))
            return part[0] if part else None
        if isinstance(item, Arithmetic):
            left, right = self.evaluate(item.left, element), self.evaluate(item.right, element)
            if item.operator == "//" and right == 0:
                self.refuse("an output's size divides by zero")
            return _OPERATORS[item.operator](left, right)
        return item
