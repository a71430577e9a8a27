"""`tfkit.explore`: picks the widget for each kind of object."""

from __future__ import annotations

import os
from typing import Any

import ipywidgets as widgets

from tfkit._checking.reports import Report
from tfkit._errors import ArgumentError
from tfkit._inference.result import Inference
from tfkit._introspection.profile import Profile
from tfkit._introspection.trace import Trace
from tfkit._models.api import load
from tfkit._models.model import Model
from tfkit._models.signature import Signature
from tfkit._notebook.panels.graph_panel import GraphPanel
from tfkit._notebook.panels.layers_panel import LayersPanel
from tfkit._notebook.panels.model_panel import ModelPanel
from tfkit._notebook.panels.op_panel import OpPanel
from tfkit._notebook.panels.tensor_panel import TensorPanel
from tfkit._notebook.panels.trace_panel import TracePanel
from tfkit._ops import registry
from tfkit._ops.op import BoundOp, Op


def explore(target: Any, /, *, trust_code: bool = False) -> Any:
    """A widget for an op, a tensor, an inference, a model, a trace or a comparison.

    Parameters
    ----------
    target
        An op or its name; an array, a tensor or a view; a result of `tfkit.infer`; a model,
        one of its signatures or its path; a trace; or the report of ``compare(layers=True)``.
    trust_code : bool
        For a path: whether the code that the model carries may run.

    Returns
    -------
    ipywidgets.Widget
        It shows as the last value of a cell, or through ``display``.
    """
    if isinstance(target, str | os.PathLike):
        is_name = isinstance(target, str) and target.replace(">", "").isidentifier()
        is_op = is_name and (target in registry.op_names() or not os.path.exists(target))
        if is_op and target not in registry.op_names() and not str(target)[0].isupper():
            is_op = False  # more likely a folder, which load will say is not there
        target = (
            registry.get_op(str(target))
            if is_op
            else load(target, trust_code=trust_code, state="reset")
        )
    if isinstance(target, Op | BoundOp):
        return OpPanel(target if isinstance(target, Op) else target.op)
    if isinstance(target, Inference):
        return GraphPanel(target)
    if isinstance(target, Trace):
        return TracePanel(target)
    if isinstance(target, Report):
        return LayersPanel(target)
    if isinstance(target, Profile):
        return widgets.HTML(target._repr_html_())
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
