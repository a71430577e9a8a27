"""One node as a TensorFlow function, for what an eager op can't do.

Eager execution can't be given a tensor attr, and it keeps one kernel for each set of attrs for
good, so that nodes would share a random stream. A function has its own kernel, which ends with it.
"""

from __future__ import annotations

import contextlib
import itertools
from collections.abc import Mapping
from typing import Any

from tensorflow.core.framework import function_pb2
from tensorflow.python.eager import context

from tfkit._spec import nodes
from tfkit._spec.attr_values import encode_node
from tfkit._spec.op_spec import OpSpec

_numbers = itertools.count()


class NodeFunction:
    """Eager execution runs it, like an op, by its `name` and for as long as this object lives."""

    def __init__(self, spec: OpSpec, op_name: str, attrs: Mapping[str, Any]) -> None:
        function = function_pb2.FunctionDef()
        signature = function.signature
        signature.name = self.name = f"tfkit_{op_name}_{next(_numbers)}"
        signature.is_stateful = spec.is_stateful
        node = function.node_def.add()
        node.ParseFromString(encode_node(spec, attrs))
        node.name, node.op = "node", op_name
        for index, dtype in enumerate(nodes.flat_dtypes(spec.inputs, attrs)):
            node.input.append(signature.input_arg.add(name=f"in{index}", type=dtype._enum).name)
        for arg in spec.outputs:
            for index, dtype in enumerate(nodes.arg_dtypes(arg, attrs)):
                output = signature.output_arg.add(name=f"out{len(function.ret)}", type=dtype._enum)
                function.ret[output.name] = f"node:{arg.name}:{index}"
        signature.control_output.append("ran")  # or a node without outputs is pruned
        function.control_ret["ran"] = node.name
        self._context = context.context()
        self._context.add_function_def(function)

    def __del__(self) -> None:
        with contextlib.suppress(Exception):  # at exit, TensorFlow may be gone
            self._context.remove_function(self.name)
