"""Holds a decomposition against TensorFlow's kernel: as traced, and as converted to builtins."""

from functools import partial

import numpy as np
import pytest
import tensorflow as tf
from ai_edge_litert import schema_py_generated as schema
from ai_edge_litert.interpreter import Interpreter, OpResolverType

import tfkit
from tfkit._arrays.dtypes import as_dtype
from tfkit._checking.samples.values import AWKWARD_STYLES, STYLES, edge_values, fill
from tfkit._lowering.rewriting import rewrite
from tfkit._ops.bodies import Decomposition
from tfkit._ops.decompositions import Declined, bundled_decomposition
from tfkit._spec.stored_attrs import decode_attr

F = np.float32
RESOLVERS = {
    "XNNPACK": OpResolverType.AUTO,
    "no XNNPACK": OpResolverType.BUILTIN_WITHOUT_DEFAULT_DELEGATES,
}


def first_in_ci(values):
    """Parameters of which CI runs only the first: each costs a conversion or several."""
    rows = [value if isinstance(value, tuple) else (value,) for value in values]
    return [pytest.param(*row, marks=[pytest.mark.slow] if k else []) for k, row in enumerate(rows)]


def draw(*shape, dtype="float32", style="mixed", seed=0):
    """Values as `tfkit.check` generates them."""
    return fill(as_dtype(dtype), shape, style, np.random.default_rng([seed, *shape]))


def all_styles(dtype="float32", *, edges=True, seed=0):
    """A vector with values in each of `check`'s styles, and its edge values."""
    parts = [draw(24, dtype=dtype, style=style, seed=seed) for style in STYLES + AWKWARD_STYLES]
    if edges:
        parts.append(np.array([v for _, v in edge_values(as_dtype(dtype), overflow=True)], dtype))
    return np.random.default_rng(seed).permutation(np.concatenate(parts))


def kernel(op, **arguments):
    """TensorFlow's own result. Given arrays, it would cast them to an attr's default dtype."""
    tensors = {k: tf.constant(x) for k, x in arguments.items() if isinstance(x, np.ndarray)}
    return getattr(tf.raw_ops, op)(**arguments | tensors)


def decomposed(op, **arguments):
    """Like `tf.raw_ops`, but through the decomposition. It needs a graph to build the node in."""
    result = getattr(tf.raw_ops, op)(**arguments)
    node = tf.nest.flatten(result)[0].op
    spec = tfkit.get_op(op).spec
    attrs = {
        name: decode_attr(value.SerializeToString()) for name, value in node.node_def.attr.items()
    }
    return Decomposition(bundled_decomposition(op)).apply(spec, list(node.inputs), attrs)


def traced(function, sample, sizes):
    """A function of the sample's arrays. `sizes` says which of their sizes it does not know."""

    def spec(x):
        hidden = {"dynamic": x.ndim, "batch": min(x.ndim, 1), "fixed": 0}[sizes]
        return tf.TensorSpec([None] * hidden + list(x.shape[hidden:]), tf.constant(x).dtype)

    def flattened(*inputs):
        return tf.nest.flatten(function(**tf.nest.pack_sequence_as(sample, inputs)))

    specs = map(spec, tf.nest.flatten(sample))
    return tf.function(flattened, autograph=False).get_concrete_function(*specs)


def converted(function):
    converter = tf.lite.TFLiteConverter([function])
    converter.allow_custom_ops = True
    converter.canonicalizing_inf_as_min_max_float = False
    content = converter.convert()
    codes = schema.ModelT.InitFromPackedBuf(content).operatorCodes or []
    custom = {code.customCode for code in codes} - {None}
    assert custom <= {b"Bitcast"}, custom  # which is a builtin, though the converter may not agree
    return rewrite(content).content if custom else content


def _array(tensor):
    return np.asarray(tensor, object if tensor.dtype == tf.string else None)


def runners(function):
    """Pairs of a name, and a function from a sample to a list of arrays."""
    yield (
        "TensorFlow",
        lambda xs: list(map(_array, function(*map(tf.constant, tf.nest.flatten(xs))))),
    )
    content = converted(function)
    for label, resolver in RESOLVERS.items():
        interpreter = Interpreter(model_content=content, experimental_op_resolver_type=resolver)
        yield label, partial(in_litert, interpreter)


def in_litert(interpreter, sample):
    inputs = list(zip(interpreter.get_input_details(), tf.nest.flatten(sample), strict=True))
    for details, x in inputs:
        interpreter.resize_tensor_input(details["index"], x.shape)
    interpreter.allocate_tensors()
    for details, x in inputs:
        interpreter.set_tensor(details["index"], x)
    interpreter.invoke()
    return [  # get_tensor refuses some empty tensors
        interpreter.get_tensor(y["index"]) if y["shape"].all() else np.empty(y["shape"], y["dtype"])
        for y in interpreter.get_output_details()
    ]


def assert_close(actual, expected, rtol, atol, where):
    """`atol` is a share of the largest expected element."""
    assert (actual.shape, actual.dtype) == (expected.shape, expected.dtype), where
    if expected.dtype.kind not in "fc":
        np.testing.assert_array_equal(actual, expected, where)
        return
    floor = np.abs(expected[np.isfinite(expected)]).max(initial=0) * atol + 2e-38
    np.testing.assert_allclose(actual, expected, rtol, floor, err_msg=where)


def _arrays(value):
    """An input as an array, or a list input as a list of them."""
    is_list = isinstance(value, list) and isinstance(value[0], np.ndarray | np.generic)
    return [np.asarray(x) for x in value] if is_list else np.asarray(value)


def agrees(sizes, op, samples, *, rtol=1e-5, atol=0.0, reference=None, view=None, **fixed):
    """Each sample is a dict of inputs; `fixed` has the attrs and the constant inputs.

    The model is made for the first sample, and is given all that its `sizes` allow.
    `view(outputs)` leaves what is to be compared.
    """
    samples = [{name: _arrays(x) for name, x in sample.items()} for sample in samples]
    reference, view = reference or partial(kernel, op), view or list
    function = traced(partial(decomposed, op, **fixed), samples[0], sizes)

    def fits(sample):
        pairs = zip(function.structured_input_signature[0], tf.nest.flatten(sample), strict=True)
        return all(spec.shape.is_compatible_with(x.shape) for spec, x in pairs)

    expected = {
        k: view([_array(y) for y in tf.nest.flatten(reference(**sample, **fixed))])
        for k, sample in enumerate(samples)
        if sizes == "dynamic" or fits(sample)
    }
    for label, run in runners(function):
        for k, outputs in expected.items():
            for actual, wanted in zip(view(run(samples[k])), outputs, strict=True):
                assert_close(actual, wanted, rtol, atol, f"{op}, sample {k}, {label}")


def declines(op, reason, sample, **fixed):
    with pytest.raises(Declined, match=reason):
        traced(partial(decomposed, op, **fixed), sample, "dynamic")
