"""Decompositions that come with tfkit: ops that LiteRT lacks, written in ops that it has.

Each is a function like those that `Op.register_decomposition` takes, named after its op. Importing
this module imports none of them, and so neither TensorFlow nor NumPy.
"""

from __future__ import annotations

import importlib
import re
from collections.abc import Callable
from typing import Any

_OPS = {
    "elementary": "Sinh Cosh Tan",
}
MODULES = {op: module for module, ops in _OPS.items() for op in ops.split()}


class Declined(Exception):
    """A decomposition can't be exact for this node. The message says why."""


def bundled_decomposition(name: str) -> Callable[..., Any] | None:
    """The function for an op: `max_pool3d` for "MaxPool3D", as in TensorFlow's own wrappers."""
    if name not in MODULES:
        return None
    module = importlib.import_module(f"{__name__}.{MODULES[name]}")
    words = re.sub(r"(?<=[a-z])(?=[A-Z])|(?<=[A-Z0-9])(?=[A-Z][a-z])", "_", name)
    function: Callable[..., Any] = getattr(module, words.lower())
    return function
