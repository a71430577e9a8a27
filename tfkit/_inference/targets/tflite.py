"""The program of a .tflite signature.

The file states every dtype, and every shape up to its unknown sizes. What is left to infer is
where the given sizes and names go.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, TypeAlias

from tfkit._arrays.tensor_spec import TensorSpec
from tfkit._formats.tflite.reader import Operator
from tfkit._inference.program import Program, Scope, Step
from tfkit._inference.shapes.tensor_facts import Fact, Sizes, broadcast, fact_of
from tfkit._inference.targets.inputs import as_input
from tfkit._ops.delegate.choice import CustomNode, choose
from tfkit._spec import nodes
from tfkit._spec.attr_values import encode_node
from tfkit._spec.protos import message_class
from tfkit.fulltype._nodes import Edge
from tfkit.fulltype._operations import Operation

if TYPE_CHECKING:
    from tfkit._models.signature import Signature

Shaper: TypeAlias = Callable[[Sequence[Fact]], Sequence[Sizes]]


def _same(inputs: Sequence[Fact]) -> list[Sizes]:
    return [fact.shape for fact in inputs[:1]]


def _broadcast(inputs: Sequence[Fact]) -> list[Sizes]:
    shape: Sizes = ()
    for fact in inputs:
        shape = broadcast(shape, fact.shape)
    return [shape]


def _images(inputs: Sequence[Fact]) -> list[Sizes]:
    return [(fact.shape[0], None, None, None) for fact in inputs[:1] if fact.shape]


def _dense(inputs: Sequence[Fact]) -> list[Sizes]:
    # Where the op flattens the leading sizes instead, this rank conflicts and is ignored.
    x, weights = (*(fact.shape for fact in inputs), None, None)[:2]
    return [(*x[:-1], None)] if x and weights and x[-1] == weights[-1] else []


_BUILTINS: dict[str, Shaper] = {
    name: shaper
    for shaper, names in (
        (
            _same,
            "ABS ADD_N CAST CEIL COMPLEX_ABS COS CUMSUM DEQUANTIZE ELU EXP FLOOR GELU HARD_SWISH "
            "IMAG L2_NORMALIZATION LEAKY_RELU LOG LOGICAL_NOT LOGISTIC LOG_SOFTMAX NEG QUANTIZE "
            "REAL RELU RELU6 RELU_0_TO_1 RELU_N1_TO_1 REVERSE_V2 ROUND RSQRT SIGN SIN SOFTMAX "
            "SQRT SQUARE TANH ZEROS_LIKE",
        ),
        (
            _broadcast,
            "ADD ATAN2 DIV EQUAL FLOOR_DIV FLOOR_MOD GREATER GREATER_EQUAL LESS LESS_EQUAL "
            "LOGICAL_AND LOGICAL_OR MAXIMUM MINIMUM MUL NOT_EQUAL POW PRELU SELECT_V2 "
            "SQUARED_DIFFERENCE SUB",
        ),
        (
            _images,
            "AVERAGE_POOL_2D CONV_2D DEPTHWISE_CONV_2D DEPTH_TO_SPACE L2_POOL_2D MAX_POOL_2D "
            "RESIZE_BILINEAR RESIZE_NEAREST_NEIGHBOR SPACE_TO_DEPTH",
        ),
        (_dense, "FULLY_CONNECTED"),
    )
    for name in names.split()
}


def lite_program(signature: Signature, given: Mapping[str, Any]) -> Program:
    return _Builder(signature).build(given)


class _Builder:
    def __init__(self, signature: Signature) -> None:
        self.signature, self.program = signature, Program(f"signature {signature.key}")
        self.operations: dict[str, Operation] = {}
        self.scope = Scope()
        # These are stand-ins, unless their code is trusted.
        self.carried = signature._backend.carried.ops(kernels_only=True)
        self.edges: dict[tuple[int, int], Edge] = {}  # by subgraph and tensor index
        self.labels: set[str] = set()

    def build(self, given: Mapping[str, Any]) -> Program:
        info, program = self.signature._info, self.program
        for port in info.inputs:
            edge = self.tensor(info.subgraph, port.index or 0, port.spec, "input")
            program.inputs[port.spec.name] = as_input(edge, given.get(port.spec.name))
        for operator in self.signature._operators():
            self.add(operator)
        program.outputs = [
            (port.spec.name, self.tensor(info.subgraph, port.index or 0, port.spec))
            for port in info.outputs
        ]
        return program

    def label(self, spec: TensorSpec, subgraph: int, index: int) -> str:
        """Tensor names may be empty or repeated."""
        label = spec.name if spec.name not in self.labels else ""
        label = label or f"{spec.name}#{subgraph}.{index}"
        self.labels.add(label)
        return label

    def tensor(self, subgraph: int, index: int, spec: TensorSpec, op: str = "a tensor") -> Edge:
        """A tensor; if no node has made it, it is an input, a constant or a variable."""
        if (subgraph, index) not in self.edges:
            label = self.label(spec, subgraph, index)
            step = Step.made(label, op, self.scope, "stated", [fact_of(spec)])
            step.labels = [label]
            self.edges[subgraph, index] = len(self.program.steps), 0
            self.program.steps.append(step)
        return self.edges[subgraph, index]

    def add(self, operator: Operator) -> None:
        graph = operator.subgraph
        reads = zip(operator.input_indices, operator.inputs, strict=True)
        inputs = [self.tensor(graph, index, spec) for index, spec in reads if spec]
        pairs = zip(operator.output_indices, operator.outputs, strict=True)
        writes = [(index, spec) for index, spec in pairs if spec]
        name, stated = f"{operator.name}#{graph}.{operator.index}", [fact_of(s) for _, s in writes]
        step = self.custom(name, operator) or Step.made(
            name, operator.name, self.scope, "stated", stated
        )
        step.stated, step.shaper = stated, _BUILTINS.get(operator.name)
        step.inputs = inputs
        step.labels = [self.label(spec, graph, index) for index, spec in writes]
        for k, (index, _) in enumerate(writes):
            self.edges[graph, index] = len(self.program.steps), k
        self.program.steps.append(step)

    def custom(self, name: str, operator: Operator) -> Step | None:
        """A custom or Flex node as the op that would run it, if there is one."""
        if operator.custom_name is None:
            return None
        sides = [
            tuple(s.dtype if s else None for s in specs)
            for specs in (operator.inputs, operator.outputs)
        ]
        choice = choose(
            CustomNode(operator.custom_name, operator.options, *sides), own=self.carried
        )
        if (op := choice.op) is None:
            return None
        declared = [
            nodes.flat_dtypes(args, choice.attrs) for args in (op.spec.inputs, op.spec.outputs)
        ]
        if list(map(tuple, declared)) != sides:
            return None  # a file has no quantized dtypes of its own
        if op.name not in self.operations:
            self.operations[op.name] = self.program.operation(op.name, op)
        node = message_class("NodeDef").FromString(encode_node(op.spec, choice.attrs))
        return Step(name, self.operations[op.name], node, self.scope)
