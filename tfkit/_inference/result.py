"""What `tfkit.infer` returns."""

from __future__ import annotations

import difflib
import functools
from collections.abc import Callable, Iterator, Mapping
from typing import Any

from tfkit._arrays.tensor_spec import TensorSpec
from tfkit._display import Card, Drawn, Part, Section, Table, Text
from tfkit._errors import ArgumentError, NotFoundError
from tfkit._inference.analysis import Analysis, Finding, TypedSpec
from tfkit._inference.explanation import Explainer, Explanation
from tfkit._inference.program import Program
from tfkit.fulltype._nodes import Edge
from tfkit.fulltype._types import brief

_MAX_ROWS = 50
_MAX_EXPLAINED = 10


class Specs(list[TypedSpec]):
    """A list of specs that also takes a name as an index."""

    def __getitem__(self, key: Any) -> Any:
        if not isinstance(key, str):
            return super().__getitem__(key)
        for spec in self:
            if spec.name == key:
                return spec
        raise NotFoundError(f"there is no {key!r} among {[spec.name for spec in self[:20]]}")


class UnknownTensorError(NotFoundError, KeyError):
    """A KeyError, so that `get` works on the mapping."""

    __str__ = Exception.__str__


class Tensors(Mapping[str, TypedSpec]):
    """Every tensor by name, each made when it is asked for."""

    def __init__(self, analysis: Analysis) -> None:
        self._analysis, self._program = analysis, analysis.program
        inputs = {name: given.edge for name, given in self._program.inputs.items()}
        self._ports = inputs | dict(self._program.outputs)

    def _find(self, name: str) -> Edge | None:
        return self._program.edges.get(name) or self._ports.get(name) or self._program.find(name)

    def _edge(self, name: str) -> Edge:
        program = self._program
        if not isinstance(name, str):
            raise UnknownTensorError(f"a tensor's name is text, such as 'node:0', not {name!r}")
        if edge := self._find(name):
            return edge
        near = difflib.get_close_matches(name[:100], list(program.edges)[:5000], n=1)
        advice = f"did you mean {near[0]!r}?" if near else "result.tensors has every name"
        raise UnknownTensorError(f"{program.title} has no tensor {name!r}; {advice}")

    def __getitem__(self, name: str) -> TypedSpec:
        return self._analysis.spec(self._edge(name))

    def __contains__(self, name: object) -> bool:
        return isinstance(name, str) and self._find(name) is not None

    def __iter__(self) -> Iterator[str]:
        return iter(self._program.edges)

    def __len__(self) -> int:
        return len(self._program.edges)

    def __repr__(self) -> str:
        return f"<{len(self):,} tensors of {self._program.title}>"


class Inference(Drawn):
    """The dtype, shape and full type of every tensor, and everything that does not fit.

    Attributes
    ----------
    inputs, outputs : list of TensorSpec
        By position or by name. Each also has a `full_type`.
    tensors : mapping of str to TensorSpec
        Every tensor, such as ``"MatMul:0"`` or ``"cond/then/Sin:0"``.
    errors : list of Finding
        Those that can affect results come first; the others have `harmless` set.
    """

    def __init__(self, target: object, build: Callable[[Mapping[str, Any]], Program]) -> None:
        self._target, self._build = target, build
        self._program = program = build({})
        self._analysis = analysis = Analysis(program)
        self.inputs = Specs(analysis.spec(i.edge, name) for name, i in program.inputs.items())
        self.outputs = Specs(analysis.spec(edge, name) for name, edge in program.outputs)
        self.tensors = Tensors(analysis)
        self.errors: list[Finding] = list(analysis.findings)

    def explain(self, what: str | TensorSpec | Finding | None = None) -> Explanation:
        """The chain of reasons, as text that also draws itself in a notebook.

        Parameters
        ----------
        what : str, TensorSpec or Finding, optional
            A tensor, or one of `errors`. The default is the findings, or else the outputs.
        """
        explainer = self._explainer
        if isinstance(what, Finding):
            if not any(what is finding for finding in self._analysis.findings):
                raise ArgumentError("that finding belongs to another result")
            return Explanation(explainer.finding(what))
        for spec, given in zip(self.inputs, self._program.inputs.values(), strict=False):
            if what is spec:  # an output may have the same name
                return Explanation(explainer.tensor(given.edge))
        if what is not None:
            name = what.name if isinstance(what, TensorSpec) else what
            return Explanation(explainer.tensor(self.tensors._edge(name)))
        findings, outputs = self._analysis.findings, self._program.outputs
        parts: list[Part] = [explainer.finding(f) for f in findings[:_MAX_EXPLAINED]]
        parts = parts or [explainer.tensor(edge) for _, edge in outputs[:_MAX_EXPLAINED]]
        if (rest := len(findings or outputs) - len(parts)) > 0:
            parts.append(Text(f"and {rest:,} more; pass one to explain()", "muted"))
        return Explanation(Card(self._program.title, parts, self._summary))

    @functools.cached_property
    def _explainer(self) -> Explainer:
        return Explainer(self._analysis)

    @functools.cached_property
    def _findings_by_step(self) -> dict[int, list[Finding]]:
        found: dict[int, list[Finding]] = {}
        for finding in self._analysis.findings:
            found.setdefault(finding._step, []).append(finding)
        return found

    def _rerun(self, specs: Mapping[str, Any]) -> Inference:
        """The same inference, with other specs for some of `inputs`."""
        build = self._build
        return Inference(self._target, lambda later: build({**specs, **later}))

    @property
    def _summary(self) -> Text:
        harmless = sum(finding.harmless for finding in self._analysis.findings)
        serious = len(self._analysis.findings) - harmless
        counts = [f"{serious:,} that can affect results"] * bool(serious)
        counts += [f"{harmless:,} harmless"] * bool(harmless)
        text = f"findings: {', '.join(counts)}" if counts else "no findings"
        return Text(text, "bad" if serious else "warn" if harmless else "good")

    def _describe(self) -> Card:
        rows = [
            (
                role,
                spec.name,
                str(spec),
                "" if spec.full_type.id == "UNSET" else brief(spec.full_type),
            )
            for role, specs in (("input", self.inputs), ("output", self.outputs))
            for spec in specs[:_MAX_ROWS]
        ]
        parts: list[Part] = [Table(("", "name", "spec", "full type"), rows)]
        if (hidden := len(self.inputs) + len(self.outputs) - len(rows)) > 0:
            parts.append(Text(f"and {hidden:,} more", "muted"))
        if findings := self._analysis.findings:
            shown: list[Part] = [finding._describe() for finding in findings[:_MAX_EXPLAINED]]
            parts.append(Section("Findings; explain() gives their reasons", shown))
        return Card(self._program.title, parts, self._summary)
