"""Says who will run each custom op of a .tflite file."""

from __future__ import annotations

import sys
from collections.abc import Mapping, Sequence

from tfkit._formats.tflite.reader import Operator
from tfkit._models import missing_ops
from tfkit._models.missing_ops import MissingOp
from tfkit._ops import registry
from tfkit._ops.delegate import advice
from tfkit._ops.delegate.choice import Choice, CustomNode, choose_together
from tfkit._ops.op import Op
from tfkit._spec import catalogue
from tfkit._spec.foreign_ops import known_remedy

# An op's nodes may go different ways; the op is reported by the one that asks most of the user.
_DEMANDS = ("user", "bundled", "tensorflow", "nobody")


def custom_node(node: Operator) -> CustomNode:
    inputs, outputs = (
        tuple(spec.dtype if spec else None for spec in side) for side in (node.inputs, node.outputs)
    )
    return CustomNode(node.name, node.options, inputs, outputs)


def choose_kernels(
    nodes: Sequence[Operator],
    *,
    tensorflow_fallback: bool = True,
    own: Mapping[str, Op] | None = None,
) -> dict[CustomNode, Choice]:
    """Who will run each of a file's custom nodes, leaving out those that stock LiteRT will."""
    operators = {custom_node(node): node for node in nodes}
    choices = choose_together(operators, tensorflow_fallback=tensorflow_fallback, own=own)
    return {n: choice for n, choice in choices.items() if not _is_stock(operators[n], choice)}


def _is_stock(node: Operator, choice: Choice) -> bool:
    if choice.runner == "user" or node.name.startswith("Flex"):
        return False
    from tfkit._runtimes.litert import stock  # which imports LiteRT

    return stock.has_kernel(node.name) or (choice.runner == "nobody" and stock.xnnpack_takes(node))


def resolve(nodes: Sequence[Operator], *, tensorflow_fallback: bool) -> list[MissingOp]:
    chosen = choose_kernels(nodes, tensorflow_fallback=tensorflow_fallback)
    by_name: dict[str, list[CustomNode]] = {}
    for node in map(custom_node, nodes):
        if node in chosen:
            by_name.setdefault(node.custom_name, []).append(node)
    found = []
    for _, alike in sorted(by_name.items()):
        choices = {node: chosen[node] for node in alike}
        worst = max(
            choices, key=lambda n: (_DEMANDS.index(choices[n].runner), not choices[n].is_native)
        )
        needs_python = not all(choice.is_native for choice in choices.values())
        found.append(_report(worst, choices[worst], len(alike), needs_python))
    return found


def _report(node: CustomNode, choice: Choice, count: int, needs_python: bool) -> MissingOp:
    name = node.custom_name
    is_shim = catalogue.is_text_op(name) and choice.runner in ("tensorflow", "nobody")
    if is_shim and "tensorflow_text" in sys.modules:
        return MissingOp(name, "runs with tensorflow-text's kernel", "tensorflow_text", count)
    if choice.runner == "nobody":
        details = advice.explain([(node, choice)]).partition("\n\n")[2]
        return MissingOp(name, _remedy(node, choice), None, count, _details=details)
    kind = "Python" if needs_python else "native"
    kernel = {
        "user": f"your {kind} kernel",
        "bundled": f"tfkit's bundled {kind} kernel",
        "tensorflow": "TensorFlow's kernel, which imports TensorFlow",
    }[choice.runner]
    return MissingOp(name, f"runs with {kernel}", choice.runner, count, needs_python)


def _remedy(node: CustomNode, choice: Choice) -> str:
    name = node.op_name
    if name in missing_ops.CALLBACKS:
        return missing_ops.CALLBACK_REMEDY
    if registry.user_op(name):
        return choice.reasons[0]
    if registry.tensorflow_spec(name):
        return f"give it a kernel with tfkit.implements ({choice.reasons[-1]})"
    return known_remedy(name) or "define it with tfkit.op"
