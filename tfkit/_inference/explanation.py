"""The chain of reasons behind a tensor or a finding."""

from __future__ import annotations

import linecache
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

from tfkit._display import Card, Code, Drawn, Part, Section, Text, to_text
from tfkit._errors import InferenceError
from tfkit._inference.analysis import Analysis, Finding, Side
from tfkit._inference.program import Location
from tfkit._inference.shapes.shape_pass import COPIES, MERGES, SWITCHES
from tfkit._inference.verdicts import construct
from tfkit.fulltype._nodes import Edge
from tfkit.fulltype._solver import START
from tfkit.fulltype._types import brief

_FIRST_SHOWN, _LAST_SHOWN = 24, 8  # reasons of one chain
_MAX_NAMED = 4  # sources in one reason


class Explanation(Drawn, str):
    """Text that draws itself in a notebook."""

    _card: Card

    def __new__(cls, card: Card) -> Explanation:
        self = super().__new__(cls, to_text(card))
        self._card = card
        return self

    def __reduce__(self) -> tuple[Any, ...]:
        return Explanation, (self._card,)

    def _describe(self) -> Card:
        return self._card


class Reason(NamedTuple):
    """Why a tensor is what it is: the rule, and the tensors that it read."""

    edge: Edge
    rule: str
    sources: Sequence[Edge]


class Explainer:
    def __init__(self, analysis: Analysis) -> None:
        self.analysis, self.program = analysis, analysis.program
        self._inputs = {given.edge: (name, given) for name, given in self.program.inputs.items()}

    def tensor(self, edge: Edge) -> Card:
        is_typed = self.analysis.types.type_of(edge).id != "UNSET"
        parts: list[Part] = [Section("Dtype and shape", [self._draw(self.chain([edge], False))])]
        if is_typed:
            parts.insert(0, Section("Full type", [self._draw(self.chain([edge], True))]))
        return Card(self.program.label(edge), parts, self._facts(edge, True))

    def finding(self, finding: Finding) -> Card:
        parts: list[Part] = []
        if finding.location and (line := _source(finding.location)):
            parts.append(Code(f"  {line}"))
        parts.append(Text(f"{finding.message}."))
        parts.append(Text(finding.verdict, "good" if finding.harmless else "bad"))
        parts += [self._side(side, finding.kind == "full type") for side in finding._sides]
        return Card(finding._title, parts)

    def _side(self, side: Side, of_types: bool) -> Section:
        title = f"Where {side.title} comes from"
        if side.edge is not None:
            return Section(title, [self._draw(self.chain([side.edge], of_types))])
        assert side.step is not None and side.giver is not None
        rule, sources = self._type_rule(side.step, side.giver)
        parts: list[Part] = [Text(self._sentence(rule, sources))]
        return Section(title, [*parts, self._draw(self.chain(sources, True))] if sources else parts)

    def chain(self, edges: Iterable[Edge], of_types: bool) -> list[Reason]:
        """Depth first from these tensors to their origins, each tensor once."""
        reasons: list[Reason] = []
        pending, seen = list(edges)[::-1], set()
        while pending:
            if (edge := pending.pop()) not in seen:
                seen.add(edge)
                is_typed = of_types and self.analysis.types.type_of(edge).id != "UNSET"
                if is_typed:
                    giver = self.analysis.types.givers[edge[0]]
                    reason = Reason(edge, *self._type_rule(edge[0], giver))
                elif of_types:
                    op = self.program.steps[edge[0]].operation.name
                    rule = self._passage(edge[0]) or f"an output of {op}"
                    reason = Reason(edge, f"{rule}; no rule gives it a full type", ())
                else:
                    reason = Reason(edge, *self._shape_rule(edge))
                reasons.append(reason)
                pending += reason.sources[::-1]
        return reasons

    def _type_rule(self, index: int, giver: int) -> tuple[str, Sequence[Edge]]:
        if giver == START:
            return self._start(index)
        owner, function = self.program.steps[giver], self.analysis.types.function(giver, index)
        sources = owner.inputs
        if function._reads is not None:
            sources = [sources[i] for i in function._reads if i < len(sources)]
        if giver != index:
            return f"{function} of {owner.name!r} ({owner.operation.name}), in reverse", sources
        return self._passage(index) or f"{owner.operation.name} has {function}", sources

    def _start(self, index: int) -> tuple[str, Sequence[Edge]]:
        step = self.program.steps[index]
        operation, node = step.operation, step.proto
        if (index, 0) in self._inputs and self._inputs[index, 0][1].full_type:
            return "given as an input", ()
        try:
            is_constructed = operation.has_constructor and operation.constructed(node) == step.start
        except InferenceError:
            is_constructed = False
        if not is_constructed:
            return f"stored on the {operation.name} node", ()
        # The inputs whose dtypes filled in the template.
        args = (arg for arg in operation.inputs for _ in range(operation.length(node, arg)))
        pairs = zip(step.inputs, args, strict=True)
        sources = [e for e, a in pairs if (a.type_attr or a.type_list_attr) in operation.variables]
        attrs = f", with its {' and '.join(operation.variables)}" * bool(operation.variables)
        return f"the type constructor of {operation.name}{attrs}", sources

    def _passage(self, index: int) -> str:
        """How a value crosses a function's border."""
        step, call = self.program.steps[index], self.program.own(index)
        return {
            "argument": f"an argument of the function {step.scope.function}",
            "result": f"a result of the {construct(call)} {call.name!r}",
            "join": f"whichever branch of the {construct(call)} {call.name!r} runs",
            "loop": f"a variable of the {construct(call)} {call.name!r}, in any turn",
        }.get(step.role, "")

    def _shape_rule(self, edge: Edge) -> tuple[str, Sequence[Edge]]:
        step = self.program.steps[edge[0]]
        op, sources = step.operation.name, step.inputs
        if edge in self._inputs:
            name, given = self._inputs[edge]
            return f"the input {name!r}, as {'given' if given.given else 'declared'}", ()
        if own := self.program.own_shapes.get(op):
            ways = [f"the shape rule {own.rule.text}"] if own.rule else []
            ways += ["infer_shapes"] if own.function else []
            rule = f"{op} has {' and '.join(ways) or 'no shape rule'}"
        elif step.role == "stated":
            rule = f"the file states it, for {op}"
            sources = sources if step.shaper else ()
        elif op in COPIES or op in SWITCHES:
            rule, sources = f"{op} hands on its input", [sources[0 if op in SWITCHES else edge[1]]]
        elif op in MERGES:
            rule = f"{op} hands on any one input"
        elif op in ("Const", "Placeholder"):
            rule = f"a {op} node"
        else:
            rule = self._passage(edge[0]) or f"TensorFlow's shape function for {op}"
        if edge in self.analysis.shapes.recorded:
            rule += ", with the shape that the graph records"
        if any(p.kind == "shape" for p in self.analysis.shapes.mismatches.get(edge[0], ())):
            rule += ", which failed"
        return rule, sources

    def _facts(self, edge: Edge, with_type: bool) -> str:
        spec = self.analysis.spec(edge)
        is_shown = with_type and spec.full_type.id != "UNSET"
        return f"{spec}  {brief(spec.full_type)}" if is_shown else str(spec)

    def _sentence(self, rule: str, sources: Sequence[Edge]) -> str:
        names = [self.program.label(edge) for edge in sources[:_MAX_NAMED]]
        if len(sources) > _MAX_NAMED:
            names.append(f"and {len(sources) - _MAX_NAMED} more")
        return f"{rule}; from {', '.join(names)}" if names else rule

    def _draw(self, reasons: list[Reason]) -> Code:
        skipped = len(reasons) - _FIRST_SHOWN - _LAST_SHOWN
        if skipped > 0:
            reasons = reasons[:_FIRST_SHOWN] + reasons[-_LAST_SHOWN:]
        lines, last = [], None
        for number, (edge, rule, sources) in enumerate(reasons):
            if skipped > 0 and number == _FIRST_SHOWN:
                lines.append(f"... {skipped:,} more tensors; explain one of them to go on ...")
            is_typed = self.analysis.types.type_of(edge).id != "UNSET"
            lines.append(f"{self.program.label(edge)}  {self._facts(edge, is_typed)}")
            lines.append(f"    {self._sentence(rule, sources)}")
            location = None if edge in self._inputs else self.program.location(edge[0])
            if location and location != last:
                lines.append(f"    at {location}  {_source(location)}")
            last = location
        return Code("\n".join(lines))


def _source(location: Location) -> str:
    return linecache.getline(*location).strip()[:200]
