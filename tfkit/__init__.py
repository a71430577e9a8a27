"""Write an op once; run it in TensorFlow and LiteRT. Open, call, explain and ship models."""

from __future__ import annotations

import importlib
from typing import TYPE_CHECKING, Any

from tfkit._errors import (
    ArgumentError,
    BuildError,
    Error,
    FormatError,
    InferenceError,
    KernelError,
    ModelError,
    NotFoundError,
    RefusedError,
    SpecError,
    UnsupportedError,
)
from tfkit._keras_registration import register_with_keras as _register_with_keras

if TYPE_CHECKING:
    from tfkit import aggregation as aggregation
    from tfkit import codegen as codegen
    from tfkit import fulltype as fulltype
    from tfkit import keras as keras
    from tfkit._arrays.tensor_spec import TensorSpec
    from tfkit._checking.check.api import check
    from tfkit._checking.compare.api import compare
    from tfkit._checking.reports import CheckFailed, Report
    from tfkit._core.views.view import BoundsError, SharingError, TensorView
    from tfkit._inference.api import infer
    from tfkit._inference.result import Inference
    from tfkit._introspection.layer_comparison import LayerComparison
    from tfkit._introspection.profile import Profile
    from tfkit._introspection.trace import Trace
    from tfkit._libraries.api import build_library, export_source
    from tfkit._lowering.api import lower
    from tfkit._lowering.report import LoweringReport
    from tfkit._models.api import load
    from tfkit._models.model import Model
    from tfkit._models.signature import Signature
    from tfkit._notebook.api import explore
    from tfkit._ops.api import implements, op
    from tfkit._ops.delegate.api import delegate
    from tfkit._ops.kernel import Kernel
    from tfkit._ops.op import BoundOp, Op
    from tfkit._ops.registry import get_op
    from tfkit._runtimes.tensorflow.tensors import to_tensorflow, view
    from tfkit._saving.api import save
    from tfkit._spec.op_spec import OpSpec
    from tfkit._sweeps.api import sweep
    from tfkit._sweeps.results import SweepResults

__version__ = "1.1.0"

# Names are imported on first use, so that `import tfkit` and the commands start quickly.
_HOMES = {
    "BoundOp": "_ops.op",
    "BoundsError": "_core.views.view",
    "CheckFailed": "_checking.reports",
    "Inference": "_inference.result",
    "Kernel": "_ops.kernel",
    "LayerComparison": "_introspection.layer_comparison",
    "LoweringReport": "_lowering.report",
    "Model": "_models.model",
    "Op": "_ops.op",
    "OpSpec": "_spec.op_spec",
    "Profile": "_introspection.profile",
    "Report": "_checking.reports",
    "SharingError": "_core.views.view",
    "Signature": "_models.signature",
    "SweepResults": "_sweeps.results",
    "TensorSpec": "_arrays.tensor_spec",
    "TensorView": "_core.views.view",
    "Trace": "_introspection.trace",
    "build_library": "_libraries.api",
    "check": "_checking.check.api",
    "compare": "_checking.compare.api",
    "delegate": "_ops.delegate.api",
    "explore": "_notebook.api",
    "export_source": "_libraries.api",
    "get_op": "_ops.api",
    "implements": "_ops.api",
    "infer": "_inference.api",
    "load": "_models.api",
    "lower": "_lowering.api",
    "op": "_ops.api",
    "save": "_saving.api",
    "sweep": "_sweeps.api",
    "to_tensorflow": "_runtimes.tensorflow.tensors",
    "view": "_runtimes.tensorflow.tensors",
}
_SUBMODULES = ("aggregation", "codegen", "fulltype", "keras")

__all__ = [
    "ArgumentError",
    "BoundOp",
    "BoundsError",
    "BuildError",
    "CheckFailed",
    "Error",
    "FormatError",
    "Inference",
    "InferenceError",
    "Kernel",
    "KernelError",
    "LayerComparison",
    "LoweringReport",
    "Model",
    "ModelError",
    "NotFoundError",
    "Op",
    "OpSpec",
    "Profile",
    "RefusedError",
    "Report",
    "SharingError",
    "Signature",
    "SpecError",
    "SweepResults",
    "TensorSpec",
    "TensorView",
    "Trace",
    "UnsupportedError",
    "build_library",
    "check",
    "compare",
    "delegate",
    "explore",
    "export_source",
    "get_op",
    "implements",
    "infer",
    "load",
    "lower",
    "op",
    "save",
    "sweep",
    "to_tensorflow",
    "view",
]


def _import_on_first_use(name: str) -> Any:
    if name in _SUBMODULES:
        return importlib.import_module(f"tfkit.{name}")
    if name not in _HOMES:
        raise AttributeError(f"module 'tfkit' has no attribute {name!r}")
    value = globals()[name] = getattr(importlib.import_module(f"tfkit.{_HOMES[name]}"), name)
    return value


# A type checker would take any misspelt name for one of these.
if not TYPE_CHECKING:
    __getattr__ = _import_on_first_use


def __dir__() -> list[str]:
    return sorted([*__all__, *_SUBMODULES])


def load_ipython_extension(shell: Any) -> None:
    """The hook behind ``%load_ext tfkit``."""
    importlib.import_module("tfkit._notebook.magics.definitions").register(shell)


_register_with_keras()
