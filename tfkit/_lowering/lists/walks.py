"""Recognizes a list that a loop goes through in order."""

from __future__ import annotations

from dataclasses import dataclass

from tfkit._lowering.editable import Node
from tfkit._lowering.graph import Graph
from tfkit._lowering.lists.families import list_op, may_grow
from tfkit._lowering.lists.linear import Linear, linear_forms, slope


@dataclass(frozen=True)
class Walk:
    """A list that the loop writes, at indices that move by one on each step."""

    position: int  # among the loop's variables
    tensors: list[int]  # the body's, from its input to its output
    nodes: list[Node]
    lowest: Linear | None  # the lowest index of a step; None where items are pushed
    spread: int  # how much higher the highest is
    is_rising: bool
    grows: bool


def find_walk(body: Graph, position: int) -> Walk | None:
    model, tensors, nodes = body.model, [body.inputs[position]], []
    while True:
        readers = body.readers(tensors[-1])
        nodes += readers
        writers = [node for node in readers if list_op(model, node) != "GetItem"]
        if len(writers) != 1 or list_op(model, writers[0]) not in ("SetItem", "PushBack"):
            break
        tensors.append(writers[0].outputs[0])
    returned = [(k, tensor) for k, tensor in enumerate(body.outputs) if tensor in tensors]
    if writers or len(tensors) == 1 or returned != [(position, tensors[-1])]:
        return None
    ops = {list_op(model, node) for node in nodes}
    if "PushBack" in ops:
        return Walk(position, tensors, nodes, None, 0, True, True) if len(ops) == 1 else None

    linear = linear_forms(body)
    indices = [index for node in nodes if (index := linear(node.inputs[1]))]
    if len(indices) < len(nodes) or any(index.factors != indices[0].factors for index in indices):
        return None
    indices.sort(key=lambda index: index.constant)
    change, spread = slope(body, indices[0]), indices[-1].constant - indices[0].constant
    grows = any(list_op(model, node) == "SetItem" and may_grow(model, node) for node in nodes)
    if change != 1 and (change != -1 or grows):
        return None
    return Walk(position, tensors, nodes, indices[0], spread, change == 1, grows)
