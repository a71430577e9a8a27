"""Keeps chosen nodes of a graph from the converter, so that they end as Flex nodes.

The converter has no option for that. So each such node gets a stand-in: an op that the converter
doesn't know, with the same arguments, attrs and output shapes. Its name is put back in the file.
"""

from __future__ import annotations

import functools
from collections.abc import Collection, Iterator
from dataclasses import replace
from typing import Any, NamedTuple

import tensorflow as tf

from tfkit._arrays.tensor_spec import format_shape
from tfkit._core.kernels.host import Slot
from tfkit._runtimes.interface import Target
from tfkit._runtimes.tensorflow.op_registry import register, registered_spec
from tfkit._runtimes.tensorflow.saved_model_graph import Dependencies
from tfkit._spec import catalogue
from tfkit._spec.op_spec import OpSpec
from tfkit._spec.shape_rule import ShapeRule

# These compute nothing.
PLUMBING = frozenset(
    {"Const", "Identity", "IdentityN", "NoOp", "Placeholder", "StopGradient", "ReadVariableOp"}
    | {"PartitionedCall", "StatefulPartitionedCall", "VarHandleOp"}
)


class Node(NamedTuple):
    function: str
    name: str
    op: str


def nodes_in_use(meta_graph: Any, keys: Collection[str]) -> Iterator[tuple[Node, Any]]:
    """Each node, with its NodeDef, of the functions that these signatures call."""
    graph = Dependencies(meta_graph.graph_def)
    fetches = [o.name for key in keys for o in meta_graph.signature_def[key].outputs.values()]
    for name, function in graph.functions(graph.nodes(fetches)).items():
        yield from ((Node(name, each.name, each.op), each) for each in function.node_def)


@functools.cache
def can_keep(op: str) -> bool:
    """Control flow, variables and tensor lists only work as the converter arranges them."""
    spec = None if op in PLUMBING or not catalogue.has(op) else registered_spec(op)
    return (
        spec is not None
        and not spec.is_stateful
        and "TensorList" not in op
        and all(attr.kind != "func" for attr in spec.attrs)
    )


def is_known_to_go_wrong(node_def: Any) -> bool:
    """Whether the converter's form of it fails, or is wrong on inputs that a sample may lack."""
    shape = next(iter(_output_shapes(node_def)), None)
    match node_def.op:
        case "RFFT" | "RFFT2D" if shape:  # the builtin takes only powers of two
            lengths = [shape[-1] and shape[-1] - 1, *shape[-2:-1] * (node_def.op == "RFFT2D")]
            return any(length and length & (length - 1) for length in lengths)
        case "NonMaxSuppressionV2" | "NonMaxSuppressionV3":  # the builtin always pads
            return True
        case "NonMaxSuppressionV4":
            pads = node_def.attr.get("pad_to_max_output_size")
            return not (pads and pads.b)
        case "NonMaxSuppressionV5":  # and its soft suppression picks other boxes
            return True
        case "Lgamma":  # its expansion has constants of the input's shape
            return shape is None or None in shape
    return False


def keep(meta_graph: Any, keys: Collection[str], kept: Collection[Node]) -> dict[str, str]:
    """Gives these nodes their stand-ins. Returns the real op for each stand-in's name."""
    real_ops = {}
    for node, node_def in list(nodes_in_use(meta_graph, keys)):
        if node in kept:
            node_def.op = _stand_in(node.op, _output_shapes(node_def))
            real_ops[node_def.op] = node.op
    return real_ops


def _output_shapes(node_def: Any) -> tuple[tuple[int | None, ...] | None, ...]:
    stored = node_def.attr.get("_output_shapes")
    shapes = map(tf.TensorShape, stored.list.shape if stored else ())
    return tuple(None if shape.rank is None else tuple(shape.as_list()) for shape in shapes)


@functools.cache
def _stand_in(op: str, shapes: tuple[Any, ...]) -> str:
    real = registered_spec(op)
    assert real is not None
    spec = replace(real, name=f"TfkitKept{op}", _other_fields=b"")
    return register(Target(spec, Slot(spec._serialize(), _rule(spec, shapes), [])))


def _rule(spec: OpSpec, shapes: tuple[Any, ...]) -> ShapeRule | None:
    """A rule that takes any inputs, and gives the shapes that were traced."""
    if None in shapes or len(shapes) != len(spec.outputs) or any(a.is_list for a in spec.outputs):
        return None
    inputs = (f"[*in_{k}]" if a.is_list else f"(*in_{k})" for k, a in enumerate(spec.inputs))
    outputs = (f"({format_shape(shape)[1:-1]})" for shape in shapes)
    return ShapeRule.parse(f"{', '.join(inputs)} -> {', '.join(outputs)}", spec)
