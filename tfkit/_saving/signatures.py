"""Works out a model's signatures, with their names, from whatever `tfkit.save` was given."""

from __future__ import annotations

import functools
import inspect
import itertools
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import tensorflow as tf

from tfkit._arrays.tensor_spec import as_tensor_spec
from tfkit._errors import ArgumentError
from tfkit._formats.signature_info import DEFAULT_KEY
from tfkit._ops.op import BoundOp, Op
from tfkit._runtimes.tensorflow.adapter import to_array
from tfkit._spec.nodes import python_name

_EXAMPLE = "inputs={'x': 'float32[?, 3]'}"
_NAME = re.compile(r"[A-Za-z0-9.][A-Za-z0-9_.\-/>]*")  # what TensorFlow allows for a node


@dataclass(frozen=True)
class Endpoint:
    """A signature: `call` takes a tensor for each of `inputs`, and returns tensors by name."""

    inputs: dict[str, tf.TensorSpec]
    call: Callable[[Sequence[Any]], dict[str, Any]]
    run_eagerly: Callable[[Sequence[Any]], dict[str, Any]] | None = None  # for Keras models


def find_endpoints(source: Any, inputs: Any) -> dict[str, Endpoint]:
    functions = _functions(source, inputs)
    if not functions or not all(isinstance(key, str) and key for key in functions):
        raise ArgumentError("give at least one signature, as in {'serving_default': function}")
    if _is_by_key(inputs, functions):
        given = {key: inputs.get(key) for key in functions}
    elif len(functions) > 1 and isinstance(inputs, Mapping):
        given = {key: _those_named(function, inputs) for key, function in functions.items()}
        if unused := [n for n in inputs if not any(n in (own or ()) for own in given.values())]:
            raise ArgumentError(f"inputs= names {unused[0]!r}, which none of {[*functions]} takes")
    else:
        given = dict.fromkeys(functions, inputs)
    return {key: _endpoint(key, function, given[key]) for key, function in functions.items()}


def _is_keras(source: Any) -> bool:
    return hasattr(source, "trainable_weights") and hasattr(source, "get_config")


def _is_by_key(inputs: Any, keys: Any) -> bool:
    return (
        isinstance(inputs, Mapping)
        and bool(inputs)
        and all(key in keys and isinstance(v, Mapping | list | tuple) for key, v in inputs.items())
    )


def _functions(source: Any, inputs: Any) -> Mapping[str, Any]:
    if isinstance(source, Mapping):
        return source
    if _is_keras(source) or not isinstance(source, tf.__internal__.tracking.AutoTrackable):
        return {DEFAULT_KEY: source}
    if isinstance(source, tf.types.experimental.Callable):
        return {DEFAULT_KEY: source}
    if inputs is None and isinstance(signatures := getattr(source, "signatures", None), Mapping):
        return signatures
    members = {name: inspect.getattr_static(source, name) for name in dir(source)}
    methods = {
        DEFAULT_KEY if name == "__call__" else name: getattr(source, name)
        for name, member in members.items()
        if isinstance(member, tf.types.experimental.PolymorphicFunction)
        and (name == "__call__" or not name.startswith("_"))
    }
    declared = {key: f for key, f in methods.items() if f.input_signature is not None}
    if _is_by_key(inputs, [DEFAULT_KEY, *members]):
        return declared | {
            key: source if key == DEFAULT_KEY else getattr(source, key) for key in inputs
        }
    if callable(source) and (inputs is not None or not declared):
        return {DEFAULT_KEY: methods.get(DEFAULT_KEY, source)}
    found = declared if inputs is None and declared else methods
    if not found:
        raise ArgumentError(
            f"this {type(source).__name__} has neither __call__ nor a tf.function; say what to "
            "save, as in {'serving_default': module.method}"
        )
    return {DEFAULT_KEY: next(iter(found.values()))} if len(found) == 1 else found


def _parameters(function: Any) -> dict[str, inspect.Parameter]:
    try:
        return dict(inspect.signature(function).parameters)
    except (TypeError, ValueError):
        return {}


def _those_named(function: Any, inputs: Mapping[str, Any]) -> Any:
    """Signatures that share one mapping each take the inputs that they name."""
    named = {name: spec for name, spec in inputs.items() if name in _parameters(function)}
    return named or (None if _declared(function) else inputs)


def _endpoint(key: str, function: Any, inputs: Any) -> Endpoint:
    if isinstance(function, BoundOp):
        function = function.op
    if not callable(function):
        raise ArgumentError(
            f"signature {key!r} is a {type(function).__name__}; tfkit.save takes an op, a "
            "function, a tf.Module, a Keras model or a dict of them"
        )
    if is_keras := _is_keras(function):
        arguments, names = _keras_arguments(function, inputs), getattr(function, "output_names", ())
        if not names and (layers := getattr(function, "layers", ())) and hasattr(function, "add"):
            names = [layers[-1].name]  # a Sequential
        function = _with_named_heads(function, names)
    else:
        arguments, names = _arguments(key, function, inputs), _output_names(function)
    specs = tf.nest.flatten(arguments)
    _check_names(key, [spec.name for spec in specs])

    def call(tensors: Sequence[Any]) -> dict[str, Any]:
        args, kwargs = tf.nest.pack_sequence_as(arguments, tensors)
        result = tf.function(lambda: function(*args, **kwargs))()
        return _named_outputs(key, result, names)

    def run_eagerly(arrays: Sequence[Any]) -> dict[str, Any]:
        args, kwargs = tf.nest.pack_sequence_as(arguments, [*map(tf.constant, arrays)])
        outputs = _named_outputs(key, function(*args, **kwargs), names)
        return {name: to_array(tensor) for name, tensor in outputs.items()}

    return Endpoint({spec.name: spec for spec in specs}, call, run_eagerly if is_keras else None)


def _with_named_heads(model: Any, names: Sequence[str]) -> Callable[..., Any]:
    def flattened(value: Any) -> list[Any]:
        is_listed = isinstance(value, list | tuple) and not hasattr(value, "_asdict")
        return [leaf for item in value for leaf in flattened(item)] if is_listed else [value]

    def name_heads(result: Any) -> Any:
        heads = flattened(result)
        if len(heads) != len(names) or any(map(tf.nest.is_nested, heads)):
            return result
        named: dict[str, Any] = {}
        for name, head in zip(names, heads, strict=True):
            # A layer may give several heads.
            spare = (n for k in itertools.count(1) if (n := f"{name}_{k}") not in (*named, *names))
            named[next(spare) if name in named else name] = head
        return named

    def call(*args: Any, **kwargs: Any) -> Any:
        result = model(*args, training=False, **kwargs)
        return tf.autograph.experimental.do_not_convert(name_heads)(result)

    return call


def _leaves(name: str, value: Any) -> Iterator[tuple[str, Any]]:
    """The leaves of a structure, each named by the way to it."""
    if hasattr(value, "_asdict"):
        value = value._asdict()
    if isinstance(value, Mapping | list | tuple):
        for key, item in value.items() if isinstance(value, Mapping) else enumerate(value):
            yield from _leaves(f"{name}_{key}" if name else str(key), item)
    elif value is not None:
        yield name, value


def _specs(name: str, value: Any, *, own_names: bool = False) -> Any:
    """`value` with a named tf.TensorSpec at each leaf. A dict's keys name its items."""
    if isinstance(value, Mapping):
        return {key: _specs(key, item, own_names=own_names) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_specs(f"{name}_{k}", item, own_names=own_names) for k, item in enumerate(value)]
    if isinstance(value, tf.RaggedTensorSpec | tf.SparseTensorSpec):
        raise ArgumentError(f"input {name!r} is ragged or sparse; take its parts as dense inputs")
    if own_names and not isinstance(value, tf.Tensor):
        name = getattr(value, "name", None) or name
    if not isinstance(name, str):
        raise ArgumentError(f"an input's name must be text, not {name!r}; write {_EXAMPLE}")
    spec = as_tensor_spec(value, name)
    shape = spec.shape and [size if isinstance(size, int) else None for size in spec.shape]
    return tf.TensorSpec(shape, spec.dtype._enum, name)


def _declared(function: Any) -> Any:
    if isinstance(function, tf.types.experimental.ConcreteFunction):
        # One that was cut from a GraphDef has only its placeholders.
        fed = function.inputs[: len(function.inputs) - len(function.captured_inputs)]
        return function.structured_input_signature or (
            [tf.TensorSpec(x.shape, x.dtype, x.op.name) for x in fed],
            {},
        )
    specs = getattr(function, "input_signature", None)
    return None if specs is None else (specs, {})


def _arguments(key: str, function: Any, inputs: Any) -> tuple[list[Any], dict[str, Any]]:
    parameters = _parameters(function)
    positional = [n for n, p in parameters.items() if p.kind <= p.POSITIONAL_OR_KEYWORD]
    named: Mapping[str, Any] = {}
    if inputs is None and (declared := _declared(function)):
        inputs, named = declared
    if isinstance(inputs, Mapping):
        args, kwargs = _by_name(_specs("", inputs), parameters, positional)
    else:
        listed = inputs if isinstance(inputs, list | tuple) else [inputs] * (inputs is not None)
        names = [*positional, *(f"input_{k}" for k in range(len(positional), len(listed)))]
        args = [_specs(n, value, own_names=True) for n, value in zip(names, listed, strict=False)]
        kwargs = _specs("", named, own_names=True)
    if not parameters:
        return args, kwargs
    try:
        bound = inspect.Signature(list(parameters.values())).bind(*args, **kwargs)
    except TypeError as error:
        raise ArgumentError(
            f"inputs= does not fit signature {key!r} ({error}); give the dtype and shape of each "
            f"input, as in {_EXAMPLE}, and fix attrs with functools.partial"
        ) from None
    return list(bound.args), bound.kwargs  # by position where possible, as tf.custom_gradient needs


def _by_name(
    specs: dict[str, Any], parameters: Mapping[str, inspect.Parameter], positional: list[str]
) -> tuple[list[Any], dict[str, Any]]:
    """By keyword where names match. Otherwise in order, or as one dict for a lone parameter."""
    keywords = {python_name(n) if python_name(n) in parameters else n: s for n, s in specs.items()}
    takes_any = any(p.kind is p.VAR_KEYWORD for p in parameters.values())
    if keywords.keys().isdisjoint(parameters) and (positional or not takes_any):
        return [specs] if len(positional) == 1 < len(specs) else list(specs.values()), {}
    if not keywords.keys() <= parameters.keys() and len(keywords) == len(positional):
        # Some names can't be parameters, such as "unit/price". They take the places left over.
        others = iter([spec for name, spec in keywords.items() if name not in parameters])
        if not any(name.isidentifier() for name in keywords.keys() - parameters.keys()):
            return [keywords[n] if n in keywords else next(others) for n in positional], {}
    leading = [n for n in positional if parameters[n].kind is inspect.Parameter.POSITIONAL_ONLY]
    return [keywords.pop(name) for name in leading if name in keywords], keywords


def _keras_arguments(model: Any, inputs: Any) -> tuple[list[Any], dict[str, Any]]:
    built = getattr(model, "_functional", None) or model  # a Sequential holds the graph in this
    structure = getattr(built, "_inputs_struct", None)
    if structure is None:
        if inputs is None:
            raise ArgumentError(f"this Keras model does not declare its inputs; pass {_EXAMPLE}")
        specs = _specs("input", inputs, own_names=not isinstance(inputs, Mapping))
        if isinstance(specs, dict) and specs.keys() <= _parameters(model.call).keys():
            first = next(iter(_parameters(model.call)))
            return [specs.pop(first)] if first in specs else [], specs
        return [
            next(iter(specs.values())) if isinstance(specs, dict) and len(specs) == 1 else specs
        ], {}
    own = _specs("input", structure, own_names=not isinstance(structure, Mapping))
    if inputs is None:
        return [own], {}
    declared = {spec.name: spec for spec in tf.nest.flatten(own)}
    # A dict has no order that the user and Keras would agree on.
    is_ordered = len(declared) == 1 or not isinstance(structure, Mapping)
    if not isinstance(inputs, Mapping):
        if not is_ordered:
            raise ArgumentError(f"this Keras model takes a dict; give inputs= by name: {[*own]}")
        inputs = dict(zip(declared, tf.nest.flatten(inputs), strict=False))
    given = _specs("", inputs)
    if given.keys() <= declared.keys():
        flat = list((declared | given).values())
    elif is_ordered and len(given) == len(declared) and given.keys().isdisjoint(declared):
        flat = list(given.values())
    else:
        raise ArgumentError(f"inputs= names {[*given]}, and the Keras model has {[*declared]}")
    return [tf.nest.pack_sequence_as(own, flat)], {}


def _output_names(function: Any) -> Sequence[str]:
    while isinstance(function, functools.partial):
        function = function.func
    return [arg.name for arg in function.spec.outputs] if isinstance(function, Op) else ()


def _named_outputs(key: str, result: Any, names: Sequence[str]) -> dict[str, Any]:
    if not isinstance(result, Mapping) and not hasattr(result, "_asdict"):
        items = list(result) if isinstance(result, list | tuple) and len(names) != 1 else [result]
        names = names if len(names) == len(items) else [f"output_{k}" for k in range(len(items))]
        result = dict(zip(names, items, strict=True))
    leaves = list(_leaves("", result))
    if not leaves:
        raise ArgumentError(f"signature {key!r} returns no tensor, so there is nothing to save")
    _check_distinct(key, "outputs", [name for name, _ in leaves])
    return dict(leaves)


def _check_names(key: str, names: list[str]) -> None:
    _check_distinct(key, "inputs", names)
    keywords: dict[str, str] = {}
    for name in names:
        if not _NAME.fullmatch(name):
            bad = name[len(found[0]) if (found := _NAME.match(name)) else 0 :][:1]
            what = "a space" if bad == " " else repr(bad)
            better = re.sub(r"[^A-Za-z0-9]+", "_", name).strip("_") or "x"
            raise ArgumentError(
                f"input {name!r} of signature {key!r} has {what} in its name, which TensorFlow "
                f"can't save there; call it {better!r}"
            )
        if (twin := keywords.setdefault(re.sub(r"\W", "_", name).lower(), name)) != name:
            raise ArgumentError(
                f"inputs {twin!r} and {name!r} of signature {key!r} differ only in case or "
                "punctuation, which TensorFlow can't save; rename one"
            )


def _check_distinct(key: str, side: str, names: list[str]) -> None:
    if len(set(names)) < len(names):
        twice = next(name for name in names if names.count(name) > 1)
        raise ArgumentError(f"signature {key!r} has two {side} named {twice!r}; rename one")
