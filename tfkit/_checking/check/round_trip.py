"""Saves and reloads an op in a worker that has never seen it, apart from its source."""

from __future__ import annotations

import functools
from collections.abc import Callable
from pathlib import Path
from typing import Any

from tfkit._arrays.casting import Array
from tfkit._arrays.tensor_spec import TensorSpec
from tfkit._checking.outcomes import Outcome, attempt, brief, skipped
from tfkit._checking.samples.space import Sample
from tfkit._errors import Error
from tfkit._formats.carried_ops import CarriedOp
from tfkit._models.api import load
from tfkit._models.carried.records import define_by_name
from tfkit._ops.op import Op
from tfkit._spec import nodes
from tfkit._spec.attr_values import encode_node
from tfkit._workers import worker


class Reloader:
    def __init__(self, record: CarriedOp, folder: str) -> None:
        self._record, self._folder = record, Path(folder)
        self._paths: dict[Any, Path | str] = {}  # a model, or why there is none
        self._calls: dict[Path, Callable[..., list[Array]]] = {}

    @functools.cached_property
    def _op(self) -> Op:
        return define_by_name([self._record], in_tensorflow=False)[self._record.name]

    def run(self, suffix: str, sample: Sample) -> Outcome:
        """`suffix` is ".tflite", or "" for a SavedModel."""
        with worker.patience():
            try:
                ranks = [array.ndim for array in sample.inputs]
                key = suffix, encode_node(self._op.spec, sample.attrs), *ranks
            except Error as error:
                return skipped(brief(error))
            if key not in self._paths:
                self._paths[key] = self._save(suffix, sample)
        if isinstance(path := self._paths[key], str):
            return skipped(path)
        return attempt(sample, lambda: self._call(path)(list(sample.inputs)))

    def _call(self, path: Path) -> Callable[..., list[Array]]:
        if path not in self._calls:
            with worker.patience():
                signature = load(path, trust_code=True).signatures._pick(None)
                signature.make_call_op()

            def call(arrays: list[Array]) -> list[Array]:
                outputs = signature(
                    {f"x{position}": array for position, array in enumerate(arrays)}
                )
                return [outputs[f"y{position}"] for position in range(len(outputs))]

            self._calls[path] = call
        return self._calls[path]

    def _save(self, suffix: str, sample: Sample) -> Path | str:
        from tfkit._runtimes.tensorflow import adapter as tensorflow_ops
        from tfkit._saving.api import save

        op, attrs = self._op, sample.attrs
        dtypes = nodes.flat_dtypes(op.spec.inputs, attrs)
        inputs = {
            f"x{position}": TensorSpec("", dtype, (None,) * array.ndim)
            for position, (array, dtype) in enumerate(zip(sample.inputs, dtypes, strict=True))
        }

        def function(**tensors: Any) -> dict[str, Any]:
            outputs = tensorflow_ops.call(op._tensorflow, [*map(tensors.get, inputs)], attrs, None)
            return {f"y{position}": output for position, output in enumerate(outputs)}

        function.autograph_info__ = None  # type: ignore[attr-defined]
        try:
            return save(
                function,
                self._folder / f"model{len(self._paths)}{suffix}",
                inputs=inputs,
                verify=False,
            )
        except (Error, ValueError) as error:
            return f"it can't be saved: {brief(error)}"
