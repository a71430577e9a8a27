"""The controls that fill one input: a pattern, typed values or a notebook variable."""

from __future__ import annotations

import ast
import math
import re
from collections.abc import Sequence
from typing import Any

import ipywidgets as widgets
import numpy as np

from tfkit._arrays.casting import Array
from tfkit._arrays.dtypes import DType
from tfkit._arrays.tensor_spec import MAX_RANK
from tfkit._checking.samples.values import edge_values, fill
from tfkit._core.views.view import TensorView
from tfkit._errors import ArgumentError
from tfkit._notebook.panels.panel import NothingTypedError, field, show, variables
from tfkit._runtimes.tensorflow.tensors import is_tensorflow

MOST_ELEMENTS = 10_000_000  # in one generated input
TYPED, DEFAULT = "typed values", "its default"
# By their labels; the values are styles of `fill`.
PATTERNS = {
    "random": "mixed",
    "positive": "positive",
    "0 to 1": "unit",
    "positive definite": "definite",
    "ascending": "ascending",
    "ones": "ones",
    "zeros": "zeros",
    "impulse": "zeros",
    "edge values": "mixed",
}
_VARIABLE = "variable "
_NAMED_NUMBERS = {"nan": math.nan, "inf": math.inf}


class _Numbers(ast.NodeTransformer):
    def visit_Name(self, node: ast.Name) -> ast.AST:
        return ast.Constant(_NAMED_NUMBERS[node.id]) if node.id in _NAMED_NUMBERS else node


def literal(text: str, what: str) -> Any:
    """A Python literal, in which nan and inf are numbers. Nothing typed in a widget is run."""
    try:
        return ast.literal_eval(_Numbers().visit(ast.parse(text.strip(), mode="eval")))
    except (SyntaxError, ValueError, TypeError, OverflowError, RecursionError, MemoryError):
        raise ArgumentError(
            f"{what} must be a Python literal, such as 2, [1.5, nan] or 'text', not {text[:80]!r}"
        ) from None


def shape_text(shape: Sequence[int]) -> str:
    return ", ".join(map(str, shape))


def parse_shape(text: str, what: str) -> tuple[int, ...]:
    words = re.findall(r"[^\s,x]+", text.strip("[]() "))
    if len(words) > MAX_RANK or not all(re.fullmatch("[0-9]{1,12}", word) for word in words):
        raise ArgumentError(
            f"{what} must be at most {MAX_RANK} sizes, such as 2, 3, or nothing for a scalar, "
            f"not {text[:80]!r}"
        )
    return tuple(map(int, words))


def check_size(elements: int, what: str) -> None:
    if elements > MOST_ELEMENTS:
        raise ArgumentError(
            f"{what} would have {elements:,} elements, and a pattern fills at most "
            f"{MOST_ELEMENTS:,}; make it in a cell, and choose its variable"
        )


def _is_tensor(value: object) -> bool:
    return isinstance(value, np.ndarray | TensorView) or is_tensorflow(value)


def tensor_variables() -> list[str]:
    """The names of the notebook's arrays and tensors, and of its lists of them or of values."""
    return sorted(
        name
        for name, value in variables().items()
        if _is_tensor(value) or (isinstance(value, list | tuple) and _could_be_tensor(value))
    )


def _could_be_tensor(items: Sequence[Any]) -> bool:
    plain = int, float, complex, str, bytes, list, np.generic
    return bool(items) and (isinstance(items[0], plain) or _is_tensor(items[0]))


class InputControls:
    """`others` are further sources, which the owner fills. Without `shape` it has no such field."""

    def __init__(self, name: str, shape: Sequence[int] | None, others: Sequence[str] = ()) -> None:
        self.name, self._fixed = name, [*others, *PATTERNS, TYPED]
        self.source = field(widgets.Dropdown, name, 140, options=self._fixed)
        self.typed = field(widgets.Text, f"{name} values", 180, placeholder="[1, 2, 3]")
        self.shape = field(
            widgets.Text, f"{name} shape", 100, value=shape_text(shape or ()), placeholder="scalar"
        )
        self._has_shape = shape is not None
        self.all = [self.source, self.shape, self.typed]
        self.source.observe(lambda _: self._arrange(), "value")
        self._arrange()
        self.list_variables(tensor_variables())

    def _arrange(self) -> None:
        show(self.shape, self._has_shape and not self.is_given and self.source.value != DEFAULT)
        show(self.typed, self.source.value == TYPED)

    def list_variables(self, names: Sequence[str]) -> None:
        """A chosen variable stays in the list when it is deleted, so that the panel can say so."""
        chosen = self.source.value
        options = tuple(dict.fromkeys([*self._fixed, *(_VARIABLE + n for n in names), chosen]))
        if options != self.source.options:
            with self.source.hold_sync():
                self.source.options = options
                self.source.value = chosen

    def type_in(self, values: Any) -> None:
        self.typed.value, self.source.value = repr(values), TYPED

    @property
    def variable(self) -> str:
        source: str = self.source.value
        return source.removeprefix(_VARIABLE) if source.startswith(_VARIABLE) else ""

    @property
    def is_given(self) -> bool:
        return self.source.value == TYPED or bool(self.variable)

    def given(self) -> Any:
        if not self.variable and not self.typed.value.strip():
            raise NothingTypedError(f"Type the values of {self.name}, and press Enter.")
        if not self.variable:
            return literal(self.typed.value, f"the values of {self.name}")
        if self.variable not in (known := variables()):
            raise ArgumentError(f"the variable {self.variable} no longer exists")
        return known[self.variable]

    def sizes(self) -> tuple[int, ...]:
        return parse_shape(self.shape.value, f"the shape of {self.name}")

    def pattern(self, dtype: DType, shape: tuple[int, ...], seed: Sequence[int]) -> Array:
        check_size(math.prod(shape), self.name)
        source = self.source.value
        array = fill(dtype, shape, PATTERNS[source], np.random.default_rng(seed))
        first: list[Any] = []
        if source == "impulse":
            first = [b"1" if dtype._kind == "S" else 1]
        elif source == "edge values":
            first = [value for _, value in edge_values(dtype, overflow=True)]
        for position, value in enumerate(first[: array.size]):
            array.flat[position] = value
        return array
