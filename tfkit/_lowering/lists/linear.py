"""Writes a subgraph's indices as sums of its inputs, to see how they relate."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field

from tfkit._lowering.graph import Graph


@dataclass(frozen=True)
class Linear:
    """A constant, plus each input times its factor."""

    factors: Mapping[int, int] = field(default_factory=dict)  # by the input's position; never 0
    constant: int = 0

    def __add__(self, other: Linear) -> Linear:
        sums = {
            k: self.factors.get(k, 0) + other.factors.get(k, 0)
            for k in {*self.factors, *other.factors}
        }
        return Linear({k: n for k, n in sorted(sums.items()) if n}, self.constant + other.constant)

    def __neg__(self) -> Linear:
        return Linear({k: -n for k, n in self.factors.items()}, -self.constant)


def linear_forms(graph: Graph) -> Callable[[int], Linear | None]:
    """A function from a tensor to its form; to None unless it is an int32 scalar that has one."""

    def is_scalar(tensor: int) -> bool:
        return graph.dtype(tensor) == "int32" and graph.dims(tensor) == ()

    def linear(tensor: int) -> Linear | None:
        value = graph.value(tensor) if is_scalar(tensor) else None
        return forms.get(tensor) if value is None else Linear(constant=int(value))

    forms = {t: Linear({position: 1}) for position, t in enumerate(graph.inputs) if is_scalar(t)}
    for node in graph.nodes:
        name = graph.model.name(node)
        if name in ("ADD", "SUB") and len(node.inputs) == 2 and len(node.outputs) == 1:
            a, b = map(linear, node.inputs)
            if a and b and not getattr(node.builtinOptions, "fusedActivationFunction", 0):
                forms[node.outputs[0]] = a + b if name == "ADD" else a + -b
    return linear


def slope(body: Graph, form: Linear) -> int | None:
    """How much a form of a loop's variables changes on each step, if that is constant."""
    linear, total = linear_forms(body), 0
    for position, factor in form.factors.items():
        after = linear(body.outputs[position])
        if after is None or after.factors != {position: 1}:
            return None
        total += factor * after.constant
    return total
