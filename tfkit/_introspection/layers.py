"""Which Keras layer each node came from, as far as the names in a model tell.

Keras names an op by its path, as in "model/dense/MatMul". The converter gives that name to the
op's output, joins the names of fused ops with ";", may append a number, and renames the outputs.
"""

from __future__ import annotations

import collections
import re
from collections.abc import Collection, Iterable, Mapping

from tfkit._formats.tflite.reader import Operator, TfliteFile
from tfkit._spec import catalogue

Scope = tuple[str, ...]

_CALL = re.compile(r"(Stateful)?PartitionedCall(_\d+)?")
_CONVERTERS_OWN = re.compile(r"((Stateful)?PartitionedCall|Identity)[_:\d]*|(tfl|arith)\..*|")
_DEFAULT_OUTPUT = re.compile(r"output(_\d+)?")
_HAS_WEIGHTS = re.compile(r"(convolution|depthwise|MatMul|Conv\dD|conv\dd(_transpose)?)[_\d]*")
# Scopes that TensorFlow's own functions open inside a layer, beside those named after an op.
_OP_SCOPES = frozenset(
    {"batchnorm", "moments", "Tensordot", "einsum", "while", "cond", "map", "Gelu", "zeros", "ones"}
    | {
        "strided_slice",
        "concat",
        "stack",
        "clip_by_value",
        "truediv",
        "transpose",
        "range",
        "resize",
    }
    | {"convolution", "depthwise", "separable_conv2d", "conv2d_transpose", "conv1d_transpose"}
    | {"embedding_lookup", "l2_normalize", "norm", "ragged", "stft", "frame", "rfft", "split"}
)
# A scope with ops of its own and few layers in it, such as attention, counts as one layer.
_MOST_SUBLAYERS = 10


def op_paths(name: str) -> list[str]:
    """The names of the ops that a tensor's name lists."""
    parts = (part.partition(":")[0].split("/") for part in name.split(";"))
    return ["/".join(word for word in part if not _CALL.fullmatch(word)) for part in parts]


def _scope(path: str) -> Scope:
    words = path.split("/")
    words = words[: -2 if words[-1] in ("x", "y") else -1]  # an operand is named after its op
    # The first two are the model and a layer, whatever they are called.
    for depth, word in enumerate(words[2:], 2):
        if (stem := re.sub(r"_\d+$", "", word)) in _OP_SCOPES or catalogue.has(stem):
            return tuple(words[:depth])
    return tuple(words)


class Layers:
    """The layers among the names of a model's nodes."""

    def __init__(self, names: Iterable[str]) -> None:
        scopes = {_scope(path) for name in names for path in op_paths(name)} - {()}
        inner: dict[Scope, set[str]] = collections.defaultdict(set)
        for scope in scopes:
            for depth in range(1, len(scope)):
                inner[scope[:depth]].add(scope[depth])
        whole = {s for s in scopes if len(inner[s]) <= (_MOST_SUBLAYERS if len(s) > 1 else 0)}
        layer_of = {
            scope: next((scope[:n] for n in range(len(scope) + 1) if scope[:n] in whole), None)
            for scope in scopes
        }
        counts = collections.Counter(layer[-1] for layer in set(layer_of.values()) if layer)
        # Layers of one name, in two inner models, are told apart by their paths.
        self._names = {
            scope: layer[-1] if counts[layer[-1]] == 1 else "/".join(layer[len(layer) > 2 :])
            for scope, layer in layer_of.items()
            if layer
        }

    def __bool__(self) -> bool:
        return bool(self._names)

    def of(self, name: str) -> tuple[str, ...]:
        """The layers behind a name. Of fused ones, that with the weights comes first."""
        paths = sorted(op_paths(name), key=lambda p: not _HAS_WEIGHTS.fullmatch(p.split("/")[-1]))
        return tuple(dict.fromkeys(filter(None, (self._names.get(_scope(p)) for p in paths))))


def node_name(node: Operator) -> str:
    """That of its first output."""
    return next((spec.name for spec in node.outputs if spec and spec.name), f"node_{node.index}")


def is_conversion(node: Operator) -> bool:
    return node.name in ("QUANTIZE", "DEQUANTIZE")


def _weights(node: Operator, made: Collection[int]) -> list[str]:
    has_weights = "CONV" in node.name or node.name in ("FULLY_CONNECTED", "BATCH_MATMUL")
    pairs = zip(node.inputs[1:], node.input_indices[1:], strict=True)
    return [spec.name for spec, index in pairs if has_weights and spec and index not in made]


def lite_layers(file: TfliteFile, subgraph: int) -> list[tuple[str, ...]]:
    """For each node of a subgraph, its layers: none, one, or those that were fused in it."""
    nodes = file.operators(subgraph)
    makers = {i: node for node in nodes if not is_conversion(node) for i in node.output_indices}
    # A float16 file converts its weights when it runs.
    weights = [_weights(node, makers) for node in nodes]
    layers = Layers([*map(node_name, nodes), *(name for names in weights for name in names)])
    found = [layers.of(node_name(node)) for node in nodes]
    if not layers:
        return found
    sources = {n.output_indices[0]: n.input_indices[0] for n in nodes if is_conversion(n)}

    def maker(tensor: int | None) -> Operator | None:
        for _ in sources:
            if tensor not in sources:
                break
            tensor = sources[tensor]
        return None if tensor is None else makers.get(tensor)

    # tfkit.save names each output after its layer.
    keys: Mapping[int, str] = {
        node.index: port.spec.name
        for signature in file.signatures.values()
        for port in (signature.outputs if signature.subgraph == subgraph else ())
        if (node := maker(port.index)) and port.spec.name != port.tensor
    }
    for node in nodes:
        if found[node.index] or is_conversion(node):
            continue
        if not _CONVERTERS_OWN.fullmatch(node_name(node)):
            continue
        key = keys.get(node.index, "output")
        before = maker(node.input_indices[0]) if node.input_indices else None
        found[node.index] = (
            layers.of(";".join(weights[node.index]))
            or ((key,) if not _DEFAULT_OUTPUT.fullmatch(key) else ())
            or (found[before.index][:1] if before and node.index in keys else ())
        )
    return found


def layer_names(file: TfliteFile) -> dict[tuple[int, int], tuple[str, ...]]:
    """By subgraph and index, every name by which a user may call a node.

    The first is the one that a comparison reports: its layer, or without one its own name.
    """
    names = {}
    for subgraph in range(file.subgraph_count):
        for node, layers in zip(file.operators(subgraph), lite_layers(file, subgraph), strict=True):
            scopes = [_scope(path)[1:] for path in op_paths(node_name(node))]
            around = [part for scope in scopes for part in (*scope, "/".join(scope)) if part]
            names[subgraph, node.index] = tuple(dict.fromkeys([*layers, node_name(node), *around]))
    return names
