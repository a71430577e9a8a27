"""Makes a graph refuse the inputs for which it computes something undefined on the way.

A NaN need not reach an output: TensorFlow's fused relu makes it 0, and an argmax passes over it.
LiteRT may do otherwise without being wrong, so such inputs prove nothing.
"""

from __future__ import annotations

from typing import Any

import tensorflow as tf

from tfkit._runtimes.tensorflow.op_registry import registered_spec

_PARTIAL_FUNCTIONS = frozenset(
    [
        "Log",
        "Log1p",
        "Sqrt",
        "Rsqrt",
        "Pow",
        "RealDiv",
        "Div",
        "Reciprocal",
        "Inv",
        "Asin",
        "Acos",
        "Acosh",
        "Atanh",
        "Erfinv",
        "Ndtri",
        "Exp",
        "Xlogy",
        "Xlog1py",
        "Igamma",
        "Igammac",
        "Betainc",
        "Zeta",
        "Polygamma",
        "Cholesky",
    ]
)


def add_domain_checks(graph_def: Any, own_ops: set[str]) -> bool:
    """Returns whether there was anything to check. The user's ops may be partial too."""
    added = 0
    for function in graph_def.library.function:
        checked, size = {}, len(function.node_def)
        for node in list(function.node_def):
            if node.op == "Cast" and _dtype(node, "SrcT").is_floating:
                if _dtype(node, "DstT").is_unsigned:  # of -1 or less, as for log1p
                    probe = _add(function, node, "Log1p", node.input[0], _dtype(node, "SrcT"))
                    check = _check(function, node, f"{probe}:y:0", _dtype(node, "SrcT"))
                    node.input.append(f"^{check}")
            elif node.op in _PARTIAL_FUNCTIONS or node.op in own_ops:
                spec = registered_spec(node.op)
                for arg in (each for each in (spec.outputs if spec else ()) if not each.is_list):
                    dtype = (
                        tf.as_dtype(arg.dtype._enum) if arg.dtype else _dtype(node, arg.type_attr)
                    )
                    if dtype.is_floating:
                        tensor = f"{node.name}:{arg.name}:0"
                        checked[tensor] = f"{_check(function, node, tensor, dtype)}:output:0"
        for node in function.node_def[:size]:
            node.input[:] = [checked.get(tensor, tensor) for tensor in node.input]
        function.ret.update({name: checked.get(y, y) for name, y in function.ret.items()})
        added += len(function.node_def) - size
    return added > 0


def _dtype(node: Any, attr: str) -> Any:
    """A graph leaves out an attr that has its default."""
    return tf.as_dtype(node.attr[attr].type if attr in node.attr else tf.float32)


def _check(function: Any, beside: Any, tensor: str, dtype: Any) -> str:
    name = _add(function, beside, "CheckNumerics", tensor, dtype)
    function.node_def[-1].attr["message"].s = beside.op.encode()
    return name


def _add(function: Any, beside: Any, op: str, tensor: str, dtype: Any) -> str:
    name = f"{beside.name}/tfkit_{len(function.node_def)}"
    function.node_def.add(name=name, op=op, input=[tensor]).attr["T"].type = dtype.as_datatype_enum
    return name
