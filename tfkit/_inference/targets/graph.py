"""The programs of a GraphDef and of a SavedModel's signature."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

from tfkit._errors import InferenceError
from tfkit._inference.program import Program
from tfkit._inference.shapes.tensor_facts import fact_of
from tfkit._inference.targets.inlining import read_graph
from tfkit._inference.targets.inputs import as_input, by_name
from tfkit.fulltype._nodes import Edge

if TYPE_CHECKING:
    from tfkit._models.signature import Signature

_PLACEHOLDERS = ("Placeholder", "PlaceholderV2", "PlaceholderWithDefault")


def tensor_of(program: Program, name: str) -> Edge:
    if edge := program.find(name):
        return edge
    raise InferenceError(f"{program.title} names the tensor {name!r}, which its graph lacks")


def graph_program(
    graph_def: Any, args: Sequence[Any], kwargs: Mapping[str, Any], edits: Mapping[str, Any]
) -> Program:
    """Its inputs are its placeholders, and its outputs are those of the nodes that none reads."""
    program = read_graph("graph", graph_def)
    program.has_caller = False
    main = [(i, step) for i, step in enumerate(program.steps) if step.scope.parent is None]
    edges = {step.name: (i, 0) for i, step in main if step.operation.name in _PLACEHOLDERS}
    given = {**by_name("the graph", list(edges), args, kwargs), **edits}
    program.inputs = {name: as_input(edge, given.get(name)) for name, edge in edges.items()}
    read = {p for _, step in main if step.call is None for p, _ in step.inputs}
    read |= {call for p in read if (call := program.steps[p].call) is not None}
    program.outputs = [
        (step.label(k), (i, k))
        for i, step in main
        if step.role != "loop" and i not in read and step.call not in read
        for k in range(step.count)
    ]
    return program


def saved_model_program(signature: Signature, given: Mapping[str, Any]) -> Program:
    graph_def, inputs, outputs = signature._graph()
    program = read_graph(f"signature {signature.key}", graph_def)
    program.inputs = {
        name: as_input(tensor_of(program, tensor), given.get(name), fact_of(signature.inputs[name]))
        for name, tensor in inputs.items()
    }
    program.outputs = [(name, tensor_of(program, tensor)) for name, tensor in outputs.items()]
    return program
