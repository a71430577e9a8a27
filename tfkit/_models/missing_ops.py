"""Ops that a model's stock runtime cannot run, and what to do about each."""

from __future__ import annotations

import re
from collections.abc import Sequence
from dataclasses import dataclass

from tfkit._display import Card, Code, Drawn, Fields, Part
from tfkit._errors import ModelError
from tfkit._spec import catalogue
from tfkit._spec.foreign_ops import known_remedy

CALLBACKS = frozenset({"PyFunc", "PyFuncStateless", "EagerPyFunc"})


@dataclass(frozen=True, repr=False)
class MissingOp(Drawn):
    """An op that a model uses and its stock runtime cannot run.

    Attributes
    ----------
    name
        The op's name in the file.
    remedy
        What to do about it, or who will run it.
    runs_with
        Whose kernel tfkit will use: "user", "bundled", "tensorflow", "tensorflow_text", or
        "model" for one that the model carries. None if nobody has one, or it is not trusted.
    nodes
        How many nodes have this op.
    lowerable
        Whether `tfkit.lower` knows how to replace the op with LiteRT's builtins. It may still
        decline a node for which the replacement would not be exact.
    """

    name: str
    remedy: str
    runs_with: str | None = None
    nodes: int = 1
    _needs_python: bool = True
    _details: str = ""  # its tensors, attrs and a skeleton, where nobody has a kernel
    lowerable: bool = False

    def __repr__(self) -> str:
        return f"<{self.name}: {self.remedy}>"

    def _describe(self) -> Card:
        parts: list[Part] = [Fields([("nodes", str(self.nodes)), ("remedy", self.remedy)])]
        return Card(self.name, [*parts, Code(self._details)] if self._details else parts)


CALLBACK_REMEDY = (
    "it calls a Python callback (tf.numpy_function or tf.py_function) whose body is not in the "
    "file; define that function with tfkit.op and save the model again"
)


def unknown_op_remedy(op: str) -> str:
    return known_remedy(op) or "define it with tfkit.op, or load the op library that has it"


def no_kernel_remedy(op: str) -> str:
    if re.search("TPU|Tpu|feed|SparseCore|^XlaSparse", op):
        return "its only kernel is for TPUs; export the model for the CPU"
    return (
        f"its kernel was removed from TensorFlow, or never written: {catalogue.VERSION} has none; "
        "use the release that wrote the model, or export the model without this op"
    )


def refusal(what: str, ops: Sequence[MissingOp]) -> ModelError:
    """The error that lists every op in the way."""
    count = "an op that is" if len(ops) == 1 else f"{len(ops)} ops that are"
    lines = [f"{what} needs {count} missing:", *(f"  {op.name}: {op.remedy}" for op in ops)]
    return ModelError("\n\n".join(["\n".join(lines), *(op._details for op in ops if op._details)]))
