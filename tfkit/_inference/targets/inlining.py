"""Turns a GraphDef into a Program, entering function calls, If, Case and While."""

from __future__ import annotations

from collections import deque
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple

from tfkit._errors import InferenceError
from tfkit._inference.program import Program, Role, Scope, Step
from tfkit._inference.shapes.tensor_facts import Fact, Sizes, read_dtype, read_shape
from tfkit._ops.registry import find_op
from tfkit._spec import catalogue
from tfkit._spec.protos import message_class
from tfkit.fulltype._nodes import Edge, located, missing_input, out_of_range, split_tensor_name
from tfkit.fulltype._operations import Operation, Operations
from tfkit.fulltype._ordering import components
from tfkit.fulltype._types import product

MAX_TENSORS = 2_000_000  # nodes, and their outputs, once every call is written out
MAX_NESTING = 200

_CALLS = ("PartitionedCall", "StatefulPartitionedCall")
_IFS, _CASES = ("If", "StatelessIf"), ("Case", "StatelessCase")
_WHILES = ("While", "StatelessWhile")
_ENTERED = frozenset((*_CALLS, *_IFS, *_CASES, *_WHILES))


class _Callee(NamedTuple):
    label: str
    function: str
    attrs: Mapping[str, Any]  # for a function with placeholders among its attrs
    branch: int | None = None


class _Use(NamedTuple):
    """A function to write out, and the steps that wait for its results (None to drop them)."""

    scope: Scope
    attrs: Mapping[str, Any]
    arguments: Sequence[Edge]
    results: Sequence[int] | None


class _Operations(Operations):
    """Knows tfkit's ops too, and notes their definitions in the program."""

    def __init__(self, program: Program, op_defs: Iterable[Any] = ()) -> None:
        super().__init__(op_defs)
        self._program = program

    def __missing__(self, name: str) -> Operation:
        if not catalogue.has(name) and (op := find_op(name)):
            self[name] = self._program.operation(name, op)
            return self[name]
        return super().__missing__(name)


def arg_dtypes(operation: Operation, node: Any, args: Iterable[Any]) -> list[int]:
    """The DataType of each tensor of these arguments."""
    found: list[int] = []
    for arg in args:
        if arg.type_list_attr:
            found += operation.attr(node, arg.type_list_attr).list.type
        else:
            enum = operation.attr(node, arg.type_attr).type if arg.type_attr else arg.type
            found += [enum] * operation.length(node, arg)
    return found


def recorded_shapes(attrs: Any, count: int) -> list[Sizes]:
    """The shapes that were known when the graph was built, `set_shape` included."""
    value = attrs.get("_output_shapes")
    if value is None or len(value.list.shape) < count:
        return [None] * count
    return [read_shape(shape) for shape in value.list.shape[:count]]


def read_graph(title: str, graph_def: Any) -> Program:
    """The graph's steps. The caller names the inputs and outputs."""
    program = Program(title, producer=graph_def.versions.producer)
    _Inliner(program, graph_def).run()
    return program


class _Inliner:
    def __init__(self, program: Program, graph_def: Any) -> None:
        self.steps, self.graph_def = program.steps, graph_def
        self.functions = {f.signature.name: f for f in graph_def.library.function}
        self.operations = _Operations(program, (f.signature for f in self.functions.values()))
        self.uses: deque[_Use] = deque()
        self.names: set[str] = set()
        self.tensors = 0
        self.recursions: dict[str, int] = {}  # functions that call one another share a number

    def run(self) -> None:
        if self.functions:
            self.survey()
        self.write(self.graph_def.node, Scope(), {})
        while self.uses:
            self.enter(self.uses.popleft())

    def callees(self, node: Any) -> list[_Callee]:
        if node.op not in _ENTERED:
            is_function = node.op in self.functions and not catalogue.has(node.op)
            return [_Callee("", node.op, node.attr)] if is_function else []

        def attr(name: str) -> Any:
            return self.operations[node.op].attr(node, name)

        found: list[tuple[str, Any, int | None]]
        if node.op in _CALLS:
            found = [("", attr("f").func, None)]
        elif node.op in _IFS:
            found = [("then/", attr("then_branch").func, 1), ("else/", attr("else_branch").func, 0)]
        elif node.op in _WHILES:
            found = [("cond/", attr("cond").func, None), ("body/", attr("body").func, None)]
        else:
            found = [(f"branch_{i}/", f, i) for i, f in enumerate(attr("branches").list.func)]
        return [_Callee(label, f.name, f.attr, branch) for label, f, branch in found]

    def survey(self) -> None:
        """Find recursion, and refuse a graph whose calls multiply it past the limit."""
        numbers = {name: i for i, name in enumerate(self.functions)}
        bodies = [*(f.node_def for f in self.functions.values()), self.graph_def.node]
        calls: list[list[int]] = [[] for _ in bodies]
        for called, nodes in zip(calls, bodies, strict=True):
            for node in nodes:
                try:
                    callees = self.callees(node)
                except InferenceError:
                    continue  # reported with its place, if the node is reached
                called += [numbers[c.function] for c in callees if c.function in numbers]
        totals, names = [0] * len(bodies), [*self.functions, ""]
        for number, group in enumerate(components(calls)):
            sums = [len(bodies[i]) + 1 + sum(totals[j] for j in calls[i]) for i in group]
            for i, total in zip(group, sums, strict=True):
                totals[i], self.recursions[names[i]] = min(total, MAX_TENSORS + 1), number
        if totals[-1] > MAX_TENSORS:
            raise _too_large()

    def add(self, step: Step) -> int:
        self.tensors += step.count or 1
        if self.tensors > MAX_TENSORS:
            raise _too_large()
        while step.name in self.names:
            step.name += "_"
        self.names.add(step.name)
        self.steps.append(step)
        return len(self.steps) - 1

    def write(self, nodes: Iterable[Any], scope: Scope, arguments: dict[str, list[Edge]]) -> _Names:
        """Add the steps of one graph or function body."""
        names = _Names(self.steps, arguments, is_function=scope.parent is not None)
        calls = []
        for node in nodes:
            try:
                if node.name in names.nodes:
                    raise InferenceError("another node has the same name")
                step = Step(scope.prefix + node.name, self.operations[node.op], node, scope)
                index = self.add(step)
                outputs = [(index, k) for k in range(step.count)]
                own = self.recursions.get(scope.function)
                callees = self.callees(node)
                if callees and not any(self.is_recursive(c.function, own) for c in callees):
                    outputs = self.add_results(index)
                    calls.append((index, callees, [result for result, _ in outputs]))
                names.nodes[node.name] = index, outputs
            except InferenceError as error:
                raise located(scope.prefix + node.name, node.op, error) from None
        for index, _ in names.nodes.values():
            step = self.steps[index]
            try:
                step.inputs = [edge for text in step.proto.input[:] for edge in names.find(text)]
                step.check_input_count(len(step.inputs))
            except InferenceError as error:
                raise located(step.name, step.operation.name, error) from None
        for call in calls:
            self.schedule(*call)
        return names

    def is_recursive(self, function: str, caller: int | None) -> bool:
        if function not in self.functions:
            raise InferenceError(f"it calls {function!r}, which the graph's library lacks")
        return self.recursions[function] == caller

    def add_results(self, index: int) -> list[Edge]:
        """Give each output of a call a step of its own, so that each has its own reasons."""
        call = self.steps[index]
        operation, node = call.operation, call.proto
        if call.scope.depth >= MAX_NESTING:
            raise InferenceError(f"calls are nested beyond the limit of {MAX_NESTING}")
        dtypes = map(read_dtype, arg_dtypes(operation, node, operation.outputs))
        role: Role = "join" if node.op in (*_IFS, *_CASES) else "result"
        edges = []
        for k, fact in enumerate(map(Fact, dtypes, recorded_shapes(node.attr, call.count))):
            step = Step.made(call.label(k), node.op, call.scope, role, [fact])
            step.call, step.labels = index, [step.name]
            if call.start and call.start._arg(k).id != "UNSET":
                step.start = product([call.start.args[k]])
            edges.append((self.add(step), 0))
        call.role, call.count, call.start = "call", 0, None
        return edges

    def schedule(self, index: int, callees: list[_Callee], results: list[int]) -> None:
        call = self.steps[index]
        arguments = call.inputs if callees[0].branch is None else call.inputs[1:]
        if call.operation.name in _WHILES:
            variables = []
            for k, (first, result) in enumerate(zip(call.inputs, results, strict=True)):
                stated = [Fact(self.steps[result].stated[0].dtype)]
                name = f"{call.name}/variable_{k}"
                step = Step.made(name, call.operation.name, call.scope, "loop", stated)
                step.call, step.inputs = index, [first]
                variables.append(self.add(step))
                self.steps[result].inputs = [(variables[-1], 0)]
            arguments, results = [(variable, 0) for variable in variables], variables
        for label, function, attrs, branch in callees:
            outer = call.scope
            scope = Scope(f"{call.name}/{label}", function, outer, index, branch, outer.depth + 1)
            self.uses.append(_Use(scope, attrs, arguments, None if label == "cond/" else results))

    def enter(self, use: _Use) -> None:
        scope, function = use.scope, self.functions[use.scope.function]
        assert scope.call is not None
        call = self.steps[scope.call]

        def fail(error: object) -> InferenceError:
            problem = InferenceError(f"in its function {scope.function!r}, {error}")
            return located(call.name, call.operation.name, problem)

        try:
            arguments = self.add_arguments(use, function)
        except InferenceError as error:
            raise fail(error) from None
        nodes = function.node_def
        if function.signature.attr:
            nodes = [_instantiated(node, use.attrs) for node in nodes]
        names = self.write(nodes, scope, arguments)
        try:
            returned = (function.ret.get(arg.name, "") for arg in function.signature.output_arg)
            edges = [edge for text in returned for edge in names.find(text)]
        except InferenceError as error:
            raise fail(str(error).replace("its input", "the result")) from None
        if use.results is None:
            return
        if len(edges) != len(use.results):
            raise fail(f"there are {len(edges)} results, not {len(use.results)}")
        for result, edge in zip(use.results, edges, strict=True):
            self.steps[result].inputs = [*self.steps[result].inputs, edge]

    def add_arguments(self, use: _Use, function: Any) -> dict[str, list[Edge]]:
        operation = self.operations[use.scope.function]
        node = message_class("NodeDef")()
        for attr in function.signature.attr:
            if attr.name in use.attrs:
                node.attr[attr.name].ParseFromString(use.attrs[attr.name].SerializeToString())
        if (count := operation.count(node, function.signature.input_arg)) != len(use.arguments):
            raise InferenceError(f"there are {count} arguments, not {len(use.arguments)}")
        arguments: dict[str, list[Edge]] = {}
        given = iter(use.arguments)
        for position, arg in enumerate(function.signature.input_arg):
            about = function.arg_attr.get(position)
            shape = recorded_shapes(about.attr, 1)[0] if about else None
            arguments[arg.name] = []
            for enum in arg_dtypes(operation, node, [arg]):
                stated = [Fact(read_dtype(enum), shape)]
                step = Step.made(use.scope.prefix + arg.name, "_Arg", use.scope, "argument", stated)
                step.inputs = [next(given)]
                arguments[arg.name].append((self.add(step), 0))
        return arguments


class _Names:
    """Finds the tensors behind an input: "node:1" in a graph, "node:arg:1" in a function."""

    def __init__(
        self, steps: list[Step], arguments: dict[str, list[Edge]], *, is_function: bool
    ) -> None:
        self.steps, self.arguments, self.is_function = steps, arguments, is_function
        self.nodes: dict[str, tuple[int, list[Edge]]] = {}  # each node's step, and its outputs

    def find(self, text: str) -> list[Edge]:
        if text.startswith("^"):
            if text[1:] not in self.nodes and text[1:] not in self.arguments:
                raise missing_input(text)
            return []
        name, output = split_tensor_name(text)
        if not self.is_function:
            if name not in self.nodes:
                raise missing_input(text)
            edges = self.nodes[name][1]
        else:
            edges = self.arguments[name] if name in self.arguments else self.outputs(name, text)
            if name == text:
                return edges
        if output >= len(edges):
            raise out_of_range(text, len(edges))
        return [edges[output]]

    def outputs(self, name: str, text: str) -> list[Edge]:
        node, _, wanted = name.partition(":")
        if node not in self.nodes:
            raise missing_input(text)
        index, edges = self.nodes[node]
        step, start = self.steps[index], 0
        for arg in step.operation.outputs:
            length = step.operation.length(step.proto, arg)
            if arg.name == wanted:
                return edges if length == len(edges) else edges[start : start + length]
            start += length
        raise InferenceError(f"its input {text!r} names no output of {step.operation.name}")


def _instantiated(node: Any, attrs: Mapping[str, Any]) -> Any:
    """The node of a generic function, with the caller's attrs in place of "$T"."""
    copy = type(node).FromString(node.SerializeToString())
    for value in copy.attr.values():
        if value.placeholder in attrs:
            value.ParseFromString(attrs[value.placeholder].SerializeToString())
    return copy


def _too_large() -> InferenceError:
    return InferenceError(
        f"with its calls written out, the graph has more than {MAX_TENSORS:,} tensors; "
        "infer its functions one at a time"
    )
