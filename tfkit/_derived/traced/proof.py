"""Checks a traced decomposition, with its sizes unknown, before it is used."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

import tensorflow as tf

from tfkit._arrays.casting import Array
from tfkit._checking.findings import remembering
from tfkit._checking.outcomes import Outcome, attempt
from tfkit._checking.samples.space import ORDINARY, Sample
from tfkit._derived.reference import Reference
from tfkit._errors import BuildError
from tfkit._ops.bodies import Decomposition
from tfkit._runtimes.tensorflow.adapter import to_array
from tfkit._spec import nodes
from tfkit._spec.attr_values import encode_node
from tfkit._spec.op_spec import OpSpec
from tfkit._spec.shape_rule import ShapeRule, Symbol

_MOST_GRAPHS = 6  # the other calls run eagerly, which is quicker
_MOST_SAMPLES = 150
_TITLE = "the decomposition"


def checked_decomposition(
    spec: OpSpec, rule: ShapeRule | None, function: Callable[..., Any]
) -> Decomposition:
    body, reference = Decomposition(function, is_derived=True), Reference(spec, rule, function)
    samples = [sample for sample in reference.samples({}) if reference.run(sample).ok]
    if not any(sample.size or not spec.inputs for sample in samples):
        raise BuildError(
            f"{spec.name} can't be decomposed, since the result could not be checked: its kernel "
            "accepts none of the generated inputs. Give the op a shape rule, with shapes=."
        )
    graphs: dict[Any, Any] = {}

    def outputs(sample: Sample) -> list[Array]:
        expand = functools.partial(body.apply, spec, attrs=sample.attrs)
        specs = _specs(spec, rule, sample)
        key = encode_node(spec, sample.attrs), *specs
        if key not in graphs and len(graphs) < _MOST_GRAPHS:
            graphs[key] = tf.compat.v1.wrap_function(lambda *tensors: expand(tensors), specs)
        tensors = [tf.constant(a, each.dtype) for a, each in zip(sample.inputs, specs, strict=True)]
        return [*map(to_array, graphs[key](*tensors) if key in graphs else expand(tensors))]

    @remembering
    def run(sample: Sample) -> Outcome:
        return attempt(sample, lambda: outputs(sample))

    with tf.init_scope():
        first = next(sample for sample in samples if sample.size or not spec.inputs)
        try:
            outputs(first)
        except tf.errors.OpError:
            raise reference.disagreement(first, _TITLE, run(first).message) from None
        ordinary = [sample for sample in samples if sample.label == ORDINARY]
        others = [sample for sample in samples if sample.label != ORDINARY]
        # Where TensorFlow has no kernel for a dtype or a size, using it is an error, which is safe.
        for sample in (*ordinary[:_MOST_SAMPLES], *others[:_MOST_SAMPLES]):
            if run(sample).ok:
                reference.require_agreement(sample, run, _TITLE)
    return body


def _specs(spec: OpSpec, rule: ShapeRule | None, sample: Sample) -> list[Any]:
    """A size is known only where the rule fixes it, by a number or by an attr."""
    specs = []
    for index, arrays in enumerate(nodes.group(spec.inputs, sample.attrs, sample.inputs)):
        items = rule.inputs[index].items if rule else ()
        dtypes = nodes.arg_dtypes(spec.inputs[index], sample.attrs)
        for array, dtype in zip(tf.nest.flatten(arrays), dtypes, strict=True):
            fixed = []
            for item in items:
                is_run = isinstance(item, Symbol) and item.is_run
                is_fixed = isinstance(item, int) or getattr(item, "name", None) in sample.attrs
                fixed += [is_fixed] * (array.ndim - len(items) + 1 if is_run else 1)
            shape = [
                size if fixed[axis : axis + 1] == [True] else None
                for axis, size in enumerate(array.shape)
            ]
            specs.append(tf.TensorSpec(shape, dtype._enum))
    return specs
