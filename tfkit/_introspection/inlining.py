"""Puts the bodies of called functions into a GraphDef, so that their tensors can be fetched."""

from __future__ import annotations

import posixpath
from collections.abc import Iterable
from typing import Any

from tfkit._introspection.model_graph import unique
from tfkit._runtimes.stderr import import_tensorflow

tf = import_tensorflow()

_CALLS = ("PartitionedCall", "StatefulPartitionedCall")


def output_counts(graph: Any, node: Any) -> dict[str, int]:
    """How many tensors each of a node's outputs has."""
    op_def = graph.op_def_for_type(node.op)
    attrs = {attr.name: attr.default_value for attr in op_def.attr} | dict(node.attr)
    counts = {}
    for arg in op_def.output_arg:
        if arg.type_list_attr:
            counts[arg.name] = len(attrs[arg.type_list_attr].list.type)
        else:
            counts[arg.name] = attrs[arg.number_attr].i if arg.number_attr else 1
    return counts


def inline_calls(graph_def: Any, names: Iterable[str]) -> None:
    """Inlines the calls among these nodes, and in turn those in their bodies.

    A call becomes an IdentityN of its results. A body's nodes get the call's scope, so that
    "dense/StatefulPartitionedCall" gives "dense/MatMul".
    """
    functions = {function.signature.name: function for function in graph_def.library.function}
    nodes = {node.name: node for node in graph_def.node}
    waiting, graph = [(nodes[name], frozenset[str]()) for name in names], tf.Graph()
    while waiting:
        call, callers = waiting.pop()
        function = functions.get(call.attr["f"].func.name) if call.op in _CALLS else None
        if function is None or function.signature.name in callers or _must_stay(call, function):
            continue
        if any(node.op in functions for node in function.node_def):  # TensorFlow 1's Defun
            continue
        arguments = [name for name in call.input if not name.startswith("^")]
        after = call.input[len(arguments) :]
        renamed = {a.name: x for a, x in zip(function.signature.input_arg, arguments, strict=True)}
        renamed |= {f"^{name}": f"^{x.partition(':')[0]}" for name, x in renamed.items()}
        body = []
        for original in function.node_def:
            node = graph_def.node.add()
            node.CopyFrom(original)
            node.name = unique(posixpath.join(posixpath.dirname(call.name), original.name), nodes)
            node.attr.pop("_class", None)  # colocation, by names that have changed
            nodes[node.name], renamed[f"^{original.name}"] = node, f"^{node.name}"
            counts = output_counts(graph, node)
            flat = [f"{original.name}:{arg}:{k}" for arg in counts for k in range(counts[arg])]
            renamed |= {name: f"{node.name}:{index}" for index, name in enumerate(flat)}
            body.append(node)
        for node in body:
            node.input[:] = [*(renamed[name] for name in node.input), *after]
            waiting.append((node, callers | {function.signature.name}))
        results = [renamed[function.ret[arg.name]] for arg in function.signature.output_arg]
        effects = [renamed[f"^{name}"] for name in function.control_ret.values()]
        call.op, call.input[:] = "IdentityN" if results else "NoOp", [*results, *effects, *after]
        call.attr.clear()
        if results:
            call.attr["T"].list.type[:] = [arg.type for arg in function.signature.output_arg]


def _must_stay(call: Any, function: Any) -> bool:
    """XLA compiles such a function as a whole, and its nodes may have no other kernel."""
    return any(
        "_XlaMustCompile" in a and a["_XlaMustCompile"].b for a in (call.attr, function.attr)
    )
