"""Finds the tf.Example features that a graph parses from an input."""

from __future__ import annotations

from collections.abc import Iterator

from tfkit._formats.protobuf import Message
from tfkit._formats.saved_model.graph_def import Graph, Node, Scope, node_of, read_shape
from tfkit._formats.signature_info import Feature, natural

PARSERS = frozenset({"ParseExample", "ParseExampleV2", "ParseSingleExample"})
_CALLS = frozenset({"PartitionedCall", "StatefulPartitionedCall"})
_KEEP_VALUES = frozenset(
    {
        "Identity",
        "Reshape",
        "ExpandDims",
        "Squeeze",
        "EnsureShape",
        "Pack",
        "PlaceholderWithDefault",
    }
)


def find_features(graph: Graph, tensor: str) -> tuple[Feature, ...]:
    """The features parsed from `tensor`, followed through reshapes and function calls."""
    features: dict[str, Feature] = {}
    pending = [(graph.main, node_of(tensor))]
    seen = set(pending)
    while pending:
        scope, name = pending.pop()
        for node, position in scope.readers.get(name, ()):
            if node.op in PARSERS and position == 0:
                for feature in _features(scope, node):
                    if feature.required or feature.name not in features:
                        features[feature.name] = feature
            elif (step := _follow(graph, scope, node, position)) and step not in seen:
                seen.add(step)
                pending.append(step)
    return tuple(features[name] for name in sorted(features, key=natural))


def _follow(graph: Graph, scope: Scope, node: Node, position: int) -> tuple[Scope, str] | None:
    if node.op in _KEEP_VALUES and position == 0:
        return scope, node.name
    callee = graph.functions.get(
        node.attr("f").message(10).text(1) if node.op in _CALLS else node.op
    )
    if callee and position < len(arguments := callee.arguments):
        return callee, arguments[position]
    return None


def _constant(scope: Scope, tensor: str) -> Message | None:
    node = scope.nodes.get(node_of(tensor))
    return node.attr("value").message(8) if node and node.op == "Const" else None


def _keys(scope: Scope, tensors: list[str]) -> list[str]:
    constants = [_constant(scope, tensor) for tensor in tensors]
    return [key for constant in constants if constant for key in constant.texts(8)]


def _is_empty(scope: Scope, tensor: str) -> bool:
    constant = _constant(scope, tensor)
    return constant is not None and 0 in (read_shape(constant.message(2)) or ())


def _features(scope: Scope, node: Node) -> Iterator[Feature]:
    dense_types, sparse_types = node.dtypes("Tdense"), node.dtypes("sparse_types")
    inputs, ragged = node.inputs, []
    if node.op == "ParseExampleV2":
        sparse, dense, ragged = (_keys(scope, inputs[i : i + 1]) for i in (2, 3, 4))
    elif node.op == "ParseExample":
        sparse = _keys(scope, inputs[2:][: len(sparse_types)])
        dense = _keys(scope, inputs[2 + len(sparse_types) :][: len(dense_types)])
    else:
        sparse, dense = node.strings("sparse_keys"), node.strings("dense_keys")
    defaults = inputs[len(inputs) - len(dense_types) :]
    shapes = node.shapes("dense_shapes")
    for key, dtype, shape, default in zip(dense, dense_types, shapes, defaults, strict=False):
        fixed = shape is not None and None not in shape
        yield Feature(key, dtype, shape if fixed else None, fixed and _is_empty(scope, default))
    for keys, types in ((sparse, sparse_types), (ragged, node.dtypes("ragged_value_types"))):
        for key, dtype in zip(keys, types, strict=False):
            yield Feature(key, dtype, None, required=False)
