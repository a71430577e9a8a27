"""The programs of a tf.function and of a concrete function."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import tensorflow as tf

from tfkit._errors import ArgumentError, InferenceError
from tfkit._inference.program import Program
from tfkit._inference.targets import failed_trace
from tfkit._inference.targets.graph import tensor_of
from tfkit._inference.targets.inlining import read_graph
from tfkit._inference.targets.inputs import as_input, by_name, given_fact, is_spec
from tfkit._runtimes.tensorflow.source_lines import source_line

_COMPOSITES = (
    tf.RaggedTensor,
    tf.RaggedTensorSpec,
    tf.SparseTensor,
    tf.SparseTensorSpec,
    tf.Variable,
)

# How much of a spec's shape a trace is told. Tracing stops at the first clash of shapes, so after
# one it is told less, and the clashes are left for the passes, which find them all.
_TOLD: tuple[Callable[[Any], Any], ...] = (
    lambda shape: shape and [size if isinstance(size, int) else None for size in shape],
    lambda shape: shape and [None] * len(shape),
    lambda shape: None,
)


def function_program(
    function: Any, args: Sequence[Any], kwargs: Mapping[str, Any], edits: Mapping[str, Any]
) -> Program:
    concrete = function if isinstance(function, tf.types.experimental.ConcreteFunction) else None
    if concrete is None and not hasattr(function, "get_concrete_function"):
        if not args and not kwargs and hasattr(function, "layers"):
            args = [_keras_inputs(function)]
        function = tf.function(function)
    if concrete is None and getattr(function, "input_signature", None) is not None:
        try:
            concrete = function.get_concrete_function()
        except ValueError:
            specs = (*args, *function.input_signature[len(args) :]) if not kwargs else args
            return _traced_program(tf.function(function.python_function), specs, kwargs, edits)
    if concrete is None and not args and not kwargs:
        saved = list(getattr(function, "concrete_functions", ()))  # of a function that was loaded
        concrete = saved[0] if len(saved) == 1 else None
    if concrete is None:
        return _traced_program(function, args, kwargs, edits)
    given = by_name(_title(concrete), list(_placeholders(concrete)), args, kwargs)
    return _program(concrete, {**given, **edits})


def _keras_inputs(model: Any) -> Any:
    if not (inputs := getattr(model, "inputs", None)):
        raise ArgumentError(f"{model.name} declares no inputs; give a spec such as 'float32[n, 3]'")
    return inputs[0] if len(inputs) == 1 and not hasattr(model, "input") else model.input


def _title(concrete: Any) -> str:
    return str(concrete.graph.name)


def _placeholders(concrete: Any) -> dict[str, Any]:
    """The graph's own inputs by name, without those that it captures."""
    graph = concrete.graph
    captured = {id(tensor) for tensor in graph.internal_captures}
    tensors = [tensor for tensor in graph.inputs if id(tensor) not in captured]
    signature = graph.structured_input_signature
    # A loaded signature takes the keyword Age for the spec that it names age.
    keywords = {id(spec): key for key, spec in signature[1].items()} if signature else {}
    flat = tf.nest.flatten(signature, expand_composites=True)
    names = [keywords.get(id(spec), spec.name) for spec in flat if isinstance(spec, tf.TensorSpec)]
    if len(names) != len(tensors):
        names = [None] * len(tensors)
    found: dict[str, Any] = {}
    for name, tensor in zip(names, tensors, strict=True):
        found[name if name and name not in found else tensor.op.name] = tensor
    return found


def _program(concrete: Any, given: Mapping[str, Any]) -> Program:
    graph = concrete.graph
    program = read_graph(_title(concrete), graph.as_graph_def(add_shapes=True))
    program.trace = functools.partial(source_line, graph)
    program.inputs = {
        name: as_input(tensor_of(program, tensor.name), given.get(name))
        for name, tensor in _placeholders(concrete).items()
    }
    structure = graph.structured_outputs
    flat = tf.nest.flatten(structure, expand_composites=True)
    count = sum(leaf is not None for leaf in flat) if structure is not None else len(graph.outputs)
    tensors = graph.outputs[:count]  # a gradient may have appended its intermediates
    keys = (
        sorted(structure) if isinstance(structure, Mapping) else getattr(structure, "_fields", ())
    )
    names = map(str, keys) if len(keys) == len(tensors) == len(flat) else None
    program.outputs = [
        (next(names) if names else f"output_{k}", tensor_of(program, tensor.name))
        for k, tensor in enumerate(tensors)
    ]
    return program


def _traced_program(
    function: Any, args: Sequence[Any], kwargs: Mapping[str, Any], edits: Mapping[str, Any]
) -> Program:
    python = getattr(function, "python_function", function)
    title = getattr(python, "__name__", None) or getattr(python, "name", "the function")
    signature = inspect.signature(python)
    parameters = signature.parameters.values()
    try:
        signature.bind(*args, **kwargs)
    except TypeError as error:
        raise ArgumentError(
            f"{title}: {error}; give a spec such as 'float32[n]' for each"
        ) from None
    named = [p.name for p in parameters if p.kind in (p.POSITIONAL_ONLY, p.POSITIONAL_OR_KEYWORD)]
    stems = [*named, *(f"args_{i}" for i in range(len(args)))]
    given: dict[str, Any] = {}

    def as_specs(value: Any, stem: str, told: Callable[[Any], Any]) -> Any:
        leaves = tf.nest.flatten(value)
        keys = sorted(value) if isinstance(value, Mapping) and len(value) == len(leaves) else None
        for k, leaf in enumerate(leaves):
            if is_spec(leaf) and not isinstance(leaf, _COMPOSITES):
                name = f"{stem}_{keys[k] if keys else k}" if tf.nest.is_nested(value) else stem
                given[name] = edits.get(name, leaf)
                fact = given_fact(given[name])
                leaves[k] = tf.TensorSpec(told(fact.shape), fact.dtype.name, name)
        return tf.nest.pack_sequence_as(value, leaves)

    refusal = None
    for told in _TOLD:
        positional = [as_specs(value, stem, told) for value, stem in zip(args, stems, strict=False)]
        keywords = {stem: as_specs(value, stem, told) for stem, value in kwargs.items()}
        try:
            with failed_trace.whole_tracebacks():
                concrete = function.get_concrete_function(*positional, **keywords)
        except (ValueError, TypeError, tf.errors.OpError) as error:
            if refusal is None:
                refusal = InferenceError(f"{title} cannot be traced with these specs: {error}")
                refusal.__cause__ = error
        else:
            program = _program(concrete, given)
            program.refusal = refusal
            return program
    assert refusal is not None and refusal.__cause__ is not None
    if (failed := failed_trace.recover(refusal.__cause__)) is None:
        raise refusal
    program = _failed_program(title, failed, given)
    program.refusal = refusal
    return program


def _failed_program(
    title: str, failed: failed_trace.FailedTrace, given: Mapping[str, Any]
) -> Program:
    graph = failed.graph.as_graph_def(add_shapes=True)
    graph.node.append(failed.node)
    program = read_graph(title, graph)
    program.trace = lambda function, node: (
        failed.place if node == failed.node.name else source_line(failed.graph, function, node)
    )
    is_outermost = not failed.graph.outer_graph.building_function
    for node in graph.node if is_outermost else ():
        name = node.attr["_user_specified_name"].s.decode() if node.op == "Placeholder" else ""
        if name in given:
            program.inputs[name] = as_input(tensor_of(program, f"{node.name}:0"), given[name])
    return program
