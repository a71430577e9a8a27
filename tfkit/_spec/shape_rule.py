"""Shape rules such as ``(..., m, k), (k, n) -> (..., m, n)``: their parts and their parser.

The hosts evaluate a rule (shape_rule.h) from the program that `ShapeRule.compile` gives.
"""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, NoReturn, TypeAlias

from tfkit._arrays.tensor_spec import MAX_RANK
from tfkit._errors import SpecError

if TYPE_CHECKING:
    from tfkit._spec.op_spec import ArgSpec, OpSpec

MAX_LENGTH = 10_000
MAX_OPERATORS = 64  # in one dimension; bounds the nesting too


@dataclass(frozen=True)
class Symbol:
    """A named dimension, or a run of them (``*batch``; ``...`` is the run named "...")."""

    name: str
    is_run: bool = False
    broadcasts: bool = False


@dataclass(frozen=True)
class Arithmetic:
    operator: str
    left: Item
    right: Item


Item: TypeAlias = int | Symbol | Arithmetic | None  # None is "?"


@dataclass(frozen=True)
class Group:
    """One argument's dimensions. With `each_own`, a list's elements bind names separately."""

    items: tuple[Item, ...]
    each_own: bool
    text: str


@dataclass(frozen=True)
class ShapeRule:
    text: str
    inputs: tuple[Group, ...]
    outputs: tuple[Group, ...]
    attr_names: frozenset[str]  # symbols that stand for an attr
    per_element: frozenset[str]  # symbols bound once for each element of a list

    @classmethod
    def parse(cls, text: str, spec: OpSpec) -> ShapeRule:
        if not isinstance(text, str) or len(text) > MAX_LENGTH:
            raise SpecError(
                f"the shape rule of {spec.name} must be text of at most {MAX_LENGTH} characters, "
                "such as '(n) -> (n)'; for shapes computed in code, use Kernel.infer_shapes"
            )
        return _Parser(text, spec).rule()

    def compile(self) -> tuple[list[int], list[str]]:
        """The rule as numbers and texts, in the layout that shape_rule.h documents."""
        groups = (*self.inputs, *self.outputs)
        names = list(dict.fromkeys(s.name for group in groups for s in symbols(group.items)))
        program = [len(names)]
        program += [2 if n in self.attr_names else int(n in self.per_element) for n in names]
        for group in groups:
            steps = [step for item in group.items for step in _postfix(item, names)]
            program += [len(steps), *(number for step in steps for number in step)]
        return program, [*names, *(group.text for group in groups)]


def symbols(items: Sequence[Item]) -> Iterator[Symbol]:
    for item in items:
        if isinstance(item, Symbol):
            yield item
        elif isinstance(item, Arithmetic):
            yield from symbols([item.left, item.right])


def _postfix(item: Item, names: list[str]) -> list[tuple[int, int]]:
    match item:
        case None:
            return [(0, 0)]
        case int():
            return [(1, item)]
        case Symbol():
            return [(2 + item.is_run + item.broadcasts, names.index(item.name))]
        case Arithmetic():
            operands = _postfix(item.left, names) + _postfix(item.right, names)
            return [*operands, (5, ord(item.operator[0]))]


_TOKEN = re.compile(r"->|\.\.\.|//|[A-Za-z_][A-Za-z0-9_]*|[0-9]+|\S")
_NAME = re.compile(r"[A-Za-z_][A-Za-z0-9_]*")


class _Parser:
    def __init__(self, text: str, spec: OpSpec) -> None:
        self.text, self.spec = text, spec
        self.tokens = [(m[0], m.start()) for m in _TOKEN.finditer(text)] + [("", len(text))]
        self.index = 0
        self.operators = 0
        self.attrs = {attr.name: attr for attr in spec.attrs}
        self.attr_names: set[str] = set()
        self.is_run: dict[str, bool] = {}
        self.shared: set[str] = set()
        self.lengths: dict[str, set[str]] = {}  # name -> length attrs of the lists that bind it

    @property
    def token(self) -> str:
        return self.tokens[self.index][0]

    def accept(self, *options: str) -> str:
        token = self.token
        if token not in options:
            return ""
        self.index += 1
        return token

    def fail(self, problem: str, back: int = 0) -> NoReturn:
        caret = " " * self.tokens[self.index - back][1] + "^"
        text = re.sub(r"\s", " ", self.text)
        raise SpecError(f"bad shape rule for {self.spec.name}:\n  {text}\n  {caret}\n{problem}")

    def rule(self) -> ShapeRule:
        inputs = self.side(self.spec.inputs, "input")
        if not self.accept("->"):
            self.fail("expected '->' between the inputs and the outputs")
        outputs = self.side(self.spec.outputs, "output")
        if self.token:
            self.fail("expected the end of the rule")
        own = frozenset(self.lengths.keys() - self.shared)
        return ShapeRule(self.text, inputs, outputs, frozenset(self.attr_names), own)

    def side(self, args: Sequence[ArgSpec], role: str) -> tuple[Group, ...]:
        names = ", ".join(arg.name for arg in args) or "there are none"
        advice = f"write one group for each {role} ({names}); '()' is a scalar"
        groups: list[Group] = []
        for arg in args:
            if (groups and not self.accept(",")) or self.token not in ("(", "["):
                self.fail(f"expected a group such as '(n)' for {role} '{arg.name}': {advice}")
            groups.append(self.group(arg, role == "output"))
        if self.token in (",", "(", "["):
            self.fail(f"too many groups: {advice}")
        return tuple(groups)

    def group(self, arg: ArgSpec, is_output: bool) -> Group:
        start = self.tokens[self.index][1]
        self.arg, self.is_output = arg, is_output
        self.each_own = self.accept("(", "[") == "["
        if self.each_own and not arg.is_list:
            self.fail(f"'[...]' is for list arguments; use '(...)' for '{arg.name}'", 1)
        close = "]" if self.each_own else ")"
        items: list[Item] = []
        while not self.accept(close):
            items.append(self.item())
            if len(items) > MAX_RANK:
                self.fail(f"the rank is above the limit of {MAX_RANK}", 1)
            if not is_output and sum(s.is_run for s in symbols(items)) > 1:
                self.fail("an input can have only one run of dimensions", 1)
            if not self.accept(",") and self.token != close:
                arithmetic = self.token in ("+", "-", "*", "//", "/")
                hint = "; arithmetic is + - * //, in outputs only" if arithmetic else ""
                self.fail(f"expected ',' or '{close}'{hint}")
        end = self.tokens[self.index - 1][1] + 1
        return Group(tuple(items), self.each_own, self.text[start:end])

    def item(self) -> Item:
        if self.accept("?"):
            return None
        if self.accept("..."):
            return self.use(Symbol("...", is_run=True))
        if self.accept("*"):
            broadcasts = bool(self.accept("#"))
            if not _NAME.fullmatch(self.token):
                self.fail("expected the name of a run, as in '*batch' or '*#batch'")
            return self.use(Symbol(self.accept(self.token), True, broadcasts))
        self.operators = 0
        return self.sum() if self.is_output else self.atom()

    def sum(self) -> Item:
        value = self.product()
        while operator := self.accept("+", "-"):
            value = Arithmetic(operator, value, self.product())
        return value

    def product(self) -> Item:
        value = self.atom()
        while operator := self.accept("*", "//"):
            value = Arithmetic(operator, value, self.atom())
            if operator == "//" and value.right == 0:
                self.fail("this divides by zero", 1)
        return value

    def atom(self) -> Item:
        self.operators += 1
        if self.operators > MAX_OPERATORS:
            self.fail(f"one dimension is limited to {MAX_OPERATORS} terms")
        if self.is_output and self.accept("("):
            value = self.sum()
            if not self.accept(")"):
                self.fail("expected ')'")
            return value
        if re.fullmatch("[0-9]{1,18}", self.token):
            return int(self.accept(self.token))
        if not _NAME.fullmatch(self.token):
            self.fail("expected a dimension: a name, a size, '?', '...' or '*name'")
        return self.use(Symbol(self.accept(self.token)))

    def use(self, symbol: Symbol) -> Symbol:
        """Check the symbol just read against the op's attrs and the names bound so far."""
        name = symbol.name
        if attr := self.attrs.get(name):
            if attr.type not in (("list(int)", "shape") if symbol.is_run else ("int",)):
                self.fail(
                    f"'{name}' is an attr of type {attr.type}; a dimension can be an int attr, and "
                    "'*name' a shape or list(int) attr. Pick another name",
                    1,
                )
            self.attr_names.add(name)
            return symbol
        if self.is_output and name not in self.is_run:
            self.fail(f"no input or attr gives '{name}'; write '?' if only the kernel knows it", 1)
        if self.is_run.setdefault(name, symbol.is_run) != symbol.is_run:
            self.fail(f"'{name}' names both one dimension and a run; rename one of them", 1)
        length = self.arg.number_attr or self.arg.type_list_attr
        if not self.is_output:
            if self.each_own:
                self.lengths.setdefault(name, set()).add(length)
            else:
                self.shared.add(name)
        elif name not in self.shared and not (self.each_own and length in self.lengths[name]):
            self.fail(
                f"'{name}' differs for each element of a list, so it fits only in the '[...]' of "
                "a list of the same length; write '?' here, or '(...)' around the input",
                1,
            )
        return symbol
