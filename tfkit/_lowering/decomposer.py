"""Finds the decomposition of a custom node, and has the converter turn it into a small model."""

from __future__ import annotations

import re
import traceback
import warnings
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from tfkit._arrays.casting import Array
from tfkit._arrays.dtypes import DType
from tfkit._lowering.editable import OMITTED, Node
from tfkit._lowering.graph import UNKNOWN, Dims, Graph
from tfkit._models.missing_ops import CALLBACK_REMEDY, CALLBACKS
from tfkit._ops import decompositions, registry
from tfkit._ops.bodies import Decomposition
from tfkit._ops.decompositions import Declined
from tfkit._ops.delegate.choice import CustomNode, _fit, _Misfit
from tfkit._ops.op import Op
from tfkit._runtimes.stderr import import_tensorflow
from tfkit._spec.op_spec import OpSpec
from tfkit._user_code import is_users


@dataclass(frozen=True)
class Argument:
    """What is known of a node's input before the model runs."""

    dtype: DType
    dims: Dims | None
    value: Array | None

    @property
    def key(self) -> Hashable:
        if (value := self.value) is None:
            return self.dtype, self.dims
        return self.dtype, self.dims, (*value.flat,) if value.dtype == object else value.tobytes()


@dataclass(frozen=True)
class Call:
    node: CustomNode
    arguments: tuple[Argument, ...]

    @classmethod
    def of(cls, graph: Graph, node: Node) -> Call:
        if OMITTED in node.inputs:
            raise Declined("the node leaves out an input, which a decomposition can't")
        options = b"" if node.customOptions is None else bytes(node.customOptions)
        inputs, outputs = (tuple(map(graph.dtype, side)) for side in (node.inputs, node.outputs))
        arguments = [Argument(graph.dtype(t), graph.dims(t), _value(graph, t)) for t in node.inputs]
        return cls(CustomNode(graph.model.name(node), options, inputs, outputs), tuple(arguments))

    @property
    def key(self) -> Hashable:
        """Equal for calls that convert alike. A Flex node's options also hold its own name."""
        node = self.node
        is_flex = node.custom_name != node.op_name
        with np.printoptions(threshold=1 << 62, floatmode="unique"):
            attrs = repr(node.stored_attrs()) if is_flex else node.options
        return node.custom_name, attrs, node.outputs, *(each.key for each in self.arguments)


def _value(graph: Graph, tensor: int) -> Array | None:
    """A constant's value, also where it is stored in fewer bits, behind a DEQUANTIZE."""
    maker = graph.producer(tensor)
    if maker is None or graph.model.name(maker) != "DEQUANTIZE" or len(maker.inputs) != 1:
        return graph.value(tensor)
    if (stored := graph.value(maker.inputs[0])) is None or graph.dtype(tensor) != "float32":
        return None
    if stored.dtype == np.float16:
        return stored.astype(np.float32)
    scaling = graph.tensors[maker.inputs[0]].quantization
    if scaling is None or scaling.scale is None or scaling.zeroPoint is None:
        return None
    shape = [-1 if axis == scaling.quantizedDimension else 1 for axis in range(stored.ndim)]
    scale, zero = (np.reshape(each, shape) for each in (scaling.scale, scaling.zeroPoint))
    return np.asarray((stored - zero) * scale, np.float32)


@dataclass(frozen=True)
class Recipe:
    """A decomposition, and the op that it is for."""

    body: Decomposition
    spec: OpSpec | None
    title: str
    unchecked: str | None  # errors of the op that the decomposition doesn't raise


def find_recipe(name: str, own: Mapping[str, Op]) -> Recipe:
    """The user's decomposition, else the model's own, else a bundled one; or raises Declined."""
    carried, op = own.get(name), registry.decomposed_op(name)
    if carried and (op is None or op.spec._with_doc("") != carried.spec._with_doc("")):
        op = carried if carried._body("decomposition") else None
    if op:
        whose = "your" if op is registry.decomposed_op(name) else "the model's"
        unchecked = "whatever its kernel or its shape rule refuses gives a result"
        return Recipe(
            op._body("decomposition"), op._kernel_spec, f"{whose} decomposition", unchecked
        )
    users = carried or registry.user_op(name)
    is_users_own = users is not None and users._is_new and not registry.bundled_op(name)
    if not is_users_own and (function := decompositions.bundled_decomposition(name)):
        spec = registry.tensorflow_spec(name) or getattr(registry.bundled_op(name), "spec", None)
        lost = decompositions.UNCHECKED.get(name)
        return Recipe(Decomposition(function), spec, "tfkit's decomposition", lost)
    raise Declined(_next_step(name, users))


def _next_step(name: str, users: Op | None) -> str:
    if name in CALLBACKS:
        return CALLBACK_REMEDY
    if users is not None and users._is_new:
        return "give the op a decomposition, with its decompose() or register_decomposition"
    write = f"write one with tfkit.get_op({name!r}).register_decomposition"
    if registry.bundled_op(name):
        return f"tfkit has no decomposition for it; ship its kernel with `tfkit build`, or {write}"
    if registry.tensorflow_spec(name):
        return f"tfkit has no decomposition for it; {write}, or move the op out of the model"
    return "define it with tfkit.op, and give it a decomposition with register_decomposition"


def convert(call: Call, recipe: Recipe) -> bytes:
    """A model whose inputs are the call's arguments that aren't constant, in order."""
    if handles := {d for d in (*call.node.inputs, *call.node.outputs) if d and d._kind == "h"}:
        raise Declined(f"a decomposition can't take or give a {handles.pop()} tensor")
    try:
        attrs = _fit(recipe.spec, call.node) if recipe.spec else {}
    except _Misfit as misfit:
        raise Declined(f"{recipe.title} does not fit the node: {misfit}") from None
    tf = import_tensorflow()
    from tfkit._runtimes.tensorflow.saved_model_writer import quietly

    def expand(*tensors: Any) -> list[Any]:
        fed = iter(tensors)
        inputs = [
            next(fed) if each.value is None else tf.constant(each.value, each.dtype._enum)
            for each in call.arguments
        ]
        return recipe.body.apply(recipe.spec, inputs, attrs, call.node.options)

    fed = [each for each in call.arguments if each.value is None]
    specs = [tf.TensorSpec(_shape(each.dims), each.dtype._enum) for each in fed]
    try:
        function = tf.function(expand, autograph=False).get_concrete_function(*specs)
    except Declined as declined:
        raise Declined(f"{recipe.title} declines this node: {declined}") from None
    except Exception as error:  # the user's code may raise anything
        raise Declined(f"{recipe.title} {_failure(error)}") from None
    try:
        with quietly(), warnings.catch_warnings(action="ignore"):
            return bytes(_converter(tf, function).convert())
    except Exception as error:  # the converter's own class is private
        found = re.search(r"error: (?:loc\(.*\): )?(.*)", str(error))
        reason = (found[1] if found else str(error))[:300]
        raise Declined(f"the converter refuses {recipe.title}: {reason}") from None


def _shape(dims: Dims | None) -> Sequence[int | None] | None:
    return None if dims is None else [None if size == UNKNOWN else size for size in dims]


def _converter(tf: Any, function: Any) -> Any:
    """What has no builtin, lists too, becomes a Flex node, which is then lowered in turn."""
    graph = function.graph.as_graph_def()
    nodes = [*graph.node, *(node for each in graph.library.function for node in each.node_def)]
    # Without a trackable object the converter keeps the order of inputs and outputs.
    converter = tf.lite.TFLiteConverter([function])
    converter.allow_custom_ops = True
    converter.canonicalizing_inf_as_min_max_float = False
    converter.target_spec.supported_ops = [
        tf.lite.OpsSet.TFLITE_BUILTINS,
        tf.lite.OpsSet.SELECT_TF_OPS,
    ]
    converter.target_spec.experimental_select_user_tf_ops = {node.op for node in nodes}
    converter._experimental_lower_tensor_list_ops = False
    return converter


def _failure(error: Exception) -> str:
    frames = [
        frame for frame in traceback.extract_tb(error.__traceback__) if is_users(frame.filename)
    ]
    where = f" in {frames[-1].name}, line {frames[-1].lineno}" if frames else ""
    return f"raises {type(error).__name__}{where}: {' '.join(str(error).split())[:300]}"
