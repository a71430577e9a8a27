"""`tfkit.explore`: picks the widget for each kind of object."""

from __future__ import annotations

import os
from typing import Any

from tfkit._errors import ArgumentError
from tfkit._inference.result import Inference
from tfkit._models.api import load
from tfkit._models.model import Model
from tfkit._models.signature import Signature
from tfkit._notebook.panels.graph_panel import GraphPanel
from tfkit._notebook.panels.model_panel import ModelPanel
from tfkit._notebook.panels.op_panel import OpPanel
from tfkit._notebook.panels.tensor_panel import TensorPanel
from tfkit._ops import registry
from tfkit._ops.op import BoundOp, Op


def explore(target: Any, /) -> Any:
    """A widget for an op, a tensor, an inference or a model.

    Parameters
    ----------
    target
        An op or its name; an array, a tensor or a view; a result of `tfkit.infer`; or a model,
        one of its signatures or its path.

    Returns
    -------
    ipywidgets.Widget
        It shows as the last value of a cell, or through ``display``.
    """
    if isinstance(target, str | os.PathLike):
        is_name = isinstance(target, str) and target.replace(">", "").isidentifier()
        is_op = is_name and (target in registry.op_names() or not os.path.exists(target))
        target = registry.get_op(str(target)) if is_op else load(target)
    if isinstance(target, Op | BoundOp):
        return OpPanel(target if isinstance(target, Op) else target.op)
    if isinstance(target, Inference):
        return GraphPanel(target)
    if isinstance(target, Model):
        return ModelPanel(target)
    if isinstance(target, Signature):
        return ModelPanel(Model(target._backend), target.key)
    if callable(target) or type(target).__name__ == "GraphDef":
        raise ArgumentError(
            f"explore can't open a {type(target).__name__}; for its graph, pass it "
            "tfkit.infer(target, ...), or make it an op with tfkit.op"
        )
    return TensorPanel(target)
