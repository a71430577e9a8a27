"""Type functions written as text: ``ARRAY[E], _, E -> ARRAY[E]``."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import TypeAlias

from tfkit._errors import InferenceError
from tfkit.fulltype._functions import ClashError, TypeFunction, wrong_input
from tfkit.fulltype._notation import Scanner
from tfkit.fulltype._types import (
    ANY,
    IDS,
    UNSET,
    FullType,
    brief,
    nearest_id,
    not_an_id,
    product,
)


@dataclass(frozen=True)
class _Pattern:
    name: str  # a type id, a variable or "_"
    args: tuple[_Pattern, ...] = ()
    label: str | int | None = None
    repeats: bool = False  # *P
    merges: bool = False  # #T
    awaited: bool = False  # P!

    def variables(self) -> Iterator[str]:
        if self.name not in IDS and self.name != "_":
            yield self.name
        for arg in self.args:
            yield from arg.variables()

    def outline(self) -> FullType:
        """The widest type that matches."""
        if self.name not in IDS:
            return ANY
        known = self.args[: _star(self.args)]
        return FullType(self.name, [arg.outline() for arg in known], label=self.label)


def _star(patterns: Sequence[_Pattern]) -> int | None:
    return next((i for i, pattern in enumerate(patterns) if pattern.repeats), None)


class _Parser:
    def __init__(self, text: str) -> None:
        self.scanner = Scanner(text, "type rule")
        self.is_run: dict[str, bool] = {}  # by variable: whether it stands for several types
        self.is_output = self.under_star = False

    def sides(self) -> tuple[tuple[_Pattern, ...], tuple[_Pattern, ...]]:
        inputs = self.side("->")
        if not self.scanner.accept("->"):
            self.scanner.fail("expected ',' or '->'")
        self.is_output = True
        outputs = self.side("")
        if self.scanner.token:
            self.scanner.fail("expected ',' or the end of the rule")
        return inputs, outputs

    def side(self, end: str) -> tuple[_Pattern, ...]:
        patterns: list[_Pattern] = []
        start = self.scanner.position
        more = self.scanner.token != end
        while more:
            pattern = self.item()
            awaited = not self.is_output and self.scanner.accept("!")
            patterns.append(replace(pattern, awaited=awaited))
            more = self.scanner.accept(",")
        return self.checked(patterns, start)

    def checked(self, patterns: list[_Pattern], start: int) -> tuple[_Pattern, ...]:
        if not self.is_output and sum(pattern.repeats for pattern in patterns) > 1:
            self.scanner.fail("a list of patterns can have only one '*'", start)
        return tuple(patterns)

    def item(self) -> _Pattern:
        start = self.scanner.position
        if not self.scanner.accept("*"):
            return self.pattern()
        if self.under_star:
            self.scanner.fail("one '*' cannot be inside another", start)
        self.under_star = True
        pattern = self.pattern()
        self.under_star = False
        if self.is_output and not any(self.is_run[name] for name in pattern.variables()):
            self.scanner.fail("'*' in an output needs a variable that has '*' in an input", start)
        return replace(pattern, repeats=True)

    def pattern(self) -> _Pattern:
        scanner = self.scanner
        start, merges = scanner.position, scanner.accept("#")
        if not scanner.token.isidentifier():
            scanner.fail("expected a type, a variable or '_'")
        name = scanner.take()
        if merges and (self.is_output or name in IDS or name == "_"):
            scanner.fail("'#' goes before a variable in an input", start)
        if name in IDS:
            label, inside = scanner.label(), scanner.position
            return _Pattern(name, self.checked(scanner.arguments(self.item), inside), label)
        # A misspelt id would otherwise be a variable, which matches anything.
        if scanner.token in ("[", "(") or (len(name) > 2 and nearest_id(name, cutoff=0.8)):
            scanner.fail(not_an_id(name), start)
        if name != "_":
            self.use(name, merges, start)
        return _Pattern(name, merges=merges)

    def use(self, name: str, merges: bool, start: int) -> None:
        if self.is_output and name not in self.is_run:
            self.scanner.fail(f"no input gives the variable {name}", start)
        if self.is_run.setdefault(name, self.under_star and not merges) and (
            merges or not self.under_star
        ):
            self.scanner.fail(f"{name} stands for several types; write *{name}", start)


_Key: TypeAlias = tuple[str, int]  # a variable, and its place in a run (0 if it is no run)


class _Match:
    """What the variables stand for in one application of a rule."""

    def __init__(self, runs: frozenset[str]) -> None:
        self.runs = runs
        self.bound: dict[_Key, tuple[FullType, int]] = {}  # the type, and the input that gave it
        self.lengths: dict[str, int] = {}

    def pair(
        self, patterns: Sequence[_Pattern], types: Sequence[FullType], place: int
    ) -> list[tuple[_Pattern, FullType, int]]:
        """Each type with its pattern and its place in a run. A '*' takes what the rest leave."""
        star = _star(patterns)
        if star is None:
            return [(p, t, place) for p, t in zip(patterns, types, strict=False)]
        length = max(0, len(types) - len(patterns) + 1)
        for name in self.runs.intersection(patterns[star].variables()):
            if self.lengths.setdefault(name, length) != length:
                raise InferenceError(f"*{name} stands for {self.lengths[name]} types and {length}")
        spread = [*patterns[:star], *[patterns[star]] * length, *patterns[star + 1 :]]
        pairs = enumerate(zip(spread, types, strict=False))
        return [(p, t, i - star if p.repeats else 0) for i, (p, t) in pairs]

    def fits(self, pattern: _Pattern, t: FullType, place: int, index: int) -> bool:
        if t.id == "UNSET" or pattern.name in ("_", "ANY", "UNSET"):
            return True
        if pattern.name not in IDS:
            self.bind(pattern, t, place, index)
            return True
        if t.id != pattern.name or pattern.label not in (None, t.label):
            return False
        return all(self.fits(*pair, index) for pair in self.pair(pattern.args, t.args, place))

    def bind(self, pattern: _Pattern, t: FullType, place: int, index: int) -> None:
        key = pattern.name, place if pattern.name in self.runs else 0
        if key not in self.bound:
            self.bound[key] = t, index
            return
        first, source = self.bound[key]
        if t.is_subtype_of(first):
            if pattern.merges:
                self.bound[key] = t, index
        elif t != first and not (pattern.merges and first.is_subtype_of(t)):
            relation = "neither a subtype nor a supertype" if pattern.merges else "not a subtype"
            raise ClashError(
                f"input {source} makes {pattern.name} {brief(first)}, and input {index} has "
                f"{brief(t)} there, which is {relation} of it",
                first,
                t,
                (source, index),
            )

    def build(self, pattern: _Pattern, place: int) -> FullType:
        if pattern.name not in IDS:
            key = pattern.name, place if pattern.name in self.runs else 0
            return self.bound[key][0] if key in self.bound else UNSET
        args = self.build_all(pattern.args, place)
        if args is None and pattern.name == "PRODUCT":
            return UNSET
        return FullType(pattern.name, args or (), label=pattern.label)

    def build_all(self, patterns: Sequence[_Pattern], place: int) -> list[FullType] | None:
        """None if the length of some run is unknown."""
        types = []
        for pattern in patterns:
            if not pattern.repeats:
                types.append(self.build(pattern, place))
                continue
            names = sorted(self.runs.intersection(pattern.variables()))
            lengths = {self.lengths[name] for name in names if name in self.lengths}
            if not lengths:
                return None
            if len(lengths) > 1:
                raise InferenceError(f"{' and '.join(names)} stand for different numbers of types")
            types += [self.build(pattern, i) for i in range(lengths.pop())]
        return types


class Rule(TypeFunction):
    def __init__(self, text: str) -> None:
        parser = _Parser(text)
        self._inputs, self._outputs = parser.sides()
        self._runs = frozenset(name for name, is_run in parser.is_run.items() if is_run)
        super().__init__(f"rule({' '.join(text.split())!r})", self._run)
        if _star(self._inputs) is None:
            self._reads = tuple(i for i, p in enumerate(self._inputs) if p.name != "_")

    def _check_count(self, role: str, count: int) -> None:
        patterns = self._inputs if role == "inputs" else self._outputs
        fixed = sum(not pattern.repeats for pattern in patterns)
        if count < fixed or (count > fixed and fixed == len(patterns)):
            more = "" if fixed == len(patterns) else " or more"
            raise InferenceError(
                f"{self} is for {fixed}{more} {role}, not {count}; write one pattern for each, "
                "with '_' for any type"
            )

    def _run(self, inputs: Sequence[FullType], _: object) -> FullType:
        self._check_count("inputs", len(inputs))
        match = _Match(self._runs)
        pairs = match.pair(self._inputs, inputs, 0)
        for index, (pattern, t, place) in enumerate(pairs):
            if not match.fits(pattern, t, place, index):
                raise wrong_input(index, pattern.outline(), t)
        if any(pattern.awaited and t.id == "UNSET" for pattern, t, _ in pairs):
            return UNSET
        outputs = match.build_all(self._outputs, 0)
        if outputs is None or (outputs and all(t.id == "UNSET" for t in outputs)):
            return UNSET
        return product(outputs)


def rule(text: str) -> TypeFunction:
    """A type function from text, with one pattern for each input and one type for each output.

    ``T`` is a variable: its first use binds it, and later uses must be subtypes. ``#T`` takes
    the narrowest of its uses instead. ``_`` is any type. ``*P`` repeats a pattern, and ``P!``
    gives no result until that input has a type.

    Examples
    --------
    >>> optional = tfkit.fulltype.rule("*TENSOR[Ts] -> OPTIONAL[PRODUCT[*Ts]]")
    >>> optional(["TENSOR[FLOAT]", "TENSOR[BOOL]"])
    PRODUCT[OPTIONAL[PRODUCT[FLOAT, BOOL]]]
    """
    return Rule(text)
