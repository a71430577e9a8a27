"""A shape rule on sizes that are tensors, which XLA folds as it compiles.

Nothing is checked here: at each call the host applies the rule itself, and compares.
"""

from __future__ import annotations

import itertools
import operator
from collections.abc import Mapping, Sequence
from typing import Any, TypeAlias

import tensorflow as tf

from tfkit._spec.shape_rule import Arithmetic, Group, Item, ShapeRule, Symbol

Sizes: TypeAlias = list[Any]  # each an int or a scalar tensor
_OPERATORS = {"+": operator.add, "-": operator.sub, "*": operator.mul, "//": operator.floordiv}


class _OpenError(Exception):
    """The rule does not fix this size."""


def _broadcast(a: Sizes, b: Sizes) -> Sizes:
    def merged(x: Any, y: Any) -> Any:
        if isinstance(x, int) and x != 1:
            return x
        return y if isinstance(x, int) else tf.where(tf.equal(x, 1), y, x)

    return [merged(*pair) for pair in itertools.zip_longest(a[::-1], b[::-1], fillvalue=1)][::-1]


def output_sizes(
    rule: ShapeRule, attrs: Mapping[str, Any], inputs: Sequence[Any], lengths: Sequence[int]
) -> list[Sizes | None]:
    """For each flat output. `inputs` has a tensor, or a list of them, for each argument."""
    exact: dict[tuple[str, int], Sizes] = {}
    broadcast: dict[tuple[str, int], Sizes] = {}

    def key(symbol: Symbol, element: int) -> tuple[str, int]:
        return symbol.name, element if symbol.name in rule.per_element else 0

    def bind(group: Group, tensor: Any, element: int) -> None:
        sizes = [tf.shape(tensor)[k] if n is None else n for k, n in enumerate(tensor.shape)]
        run_length = len(sizes) - len(group.items) + 1
        for item in group.items:
            count = run_length if isinstance(item, Symbol) and item.is_run else 1
            part, sizes = sizes[:count], sizes[count:]
            if isinstance(item, Symbol) and item.broadcasts:
                broadcast[key(item, element)] = _broadcast(
                    broadcast.get(key(item, element), []), part
                )
            elif isinstance(item, Symbol):
                known = exact.get(key(item, element), part)
                pairs = zip(known, part, strict=False)
                exact[key(item, element)] = [x if isinstance(x, int) else y for x, y in pairs]

    def evaluate(item: Item, element: int) -> Sizes:
        if isinstance(item, Arithmetic):
            (left,), (right,) = evaluate(item.left, element), evaluate(item.right, element)
            return [_OPERATORS[item.operator](left, right)]
        if isinstance(item, int):
            return [item]
        sizes = (broadcast | exact).get(key(item, element)) if item else None
        if sizes is None or any(size is None for size in sizes):
            raise _OpenError
        return sizes

    def build(group: Group, element: int) -> Sizes | None:
        try:
            sizes = [size for item in group.items for size in evaluate(item, element)]
        except _OpenError:
            return None
        # The host refuses a negative size, with its own words.
        return [max(n, 0) if isinstance(n, int) else tf.maximum(n, 0) for n in sizes]

    for name in rule.attr_names:
        if attrs[name] is not None:
            exact[name, 0] = [attrs[name]] if isinstance(attrs[name], int) else [*attrs[name]]
    for group, value in zip(rule.inputs, inputs, strict=True):
        for element, tensor in enumerate(value if isinstance(value, list | tuple) else [value]):
            bind(group, tensor, element)
    return [
        build(group, element)
        for group, length in zip(rule.outputs, lengths, strict=True)
        for element in range(length)
    ]
