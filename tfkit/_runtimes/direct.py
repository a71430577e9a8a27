"""Runs an op in this process, with neither TensorFlow nor LiteRT."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

from tfkit._arrays.casting import Array
from tfkit._core.kernels import failures
from tfkit._core.kernels.host import HostFailure, MemoryNode
from tfkit._runtimes.interface import Runner, Target
from tfkit._spec.attr_values import encode_node
from tfkit._spec.nodes import flat_dtypes


def prepare(target: Target, attrs: Mapping[str, Any]) -> Runner:
    assert target.slot is not None
    node = MemoryNode(target.slot, encode_node(target.spec, attrs))
    dtypes = flat_dtypes(target.spec.inputs, attrs)

    def run(arrays: Sequence[Array]) -> list[Array]:
        try:
            return node(arrays, dtypes)
        except HostFailure as failure:
            error = failures.to_exception(failure.code, failure.message)
        raise error

    def run_on_copies(arrays: Sequence[Array]) -> list[Array]:
        """The caller may write to its arrays later, which must not change the node's state."""
        return [output.copy() for output in run([array.copy() for array in arrays])]

    return run_on_copies if target.may_keep_arrays else run
