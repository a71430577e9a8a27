"""The trial behind an experiment file: times an op in one runtime, and measures its error."""

from __future__ import annotations

import dataclasses
import statistics
import time
from collections.abc import Callable, Sequence
from importlib import metadata
from pathlib import Path
from typing import Any

import numpy as np

import tfkit
from tfkit._arrays import dtypes
from tfkit._arrays.casting import Array, to_array
from tfkit._arrays.closeness import Tolerance, difference, is_inexact, widened
from tfkit._checking.samples.space import Sample, flat_names, make_sample
from tfkit._ops.op import BoundOp, Op
from tfkit._runtimes.tensorflow.op_library import load_op_library
from tfkit._spec import nodes
from tfkit._sweeps.models import file_digests

_ROUND_SECONDS = 0.002  # a round has enough calls to last this long
_VERDICTS = ("same", "rounding", "different")


class Measurement:
    """Its attributes are part of the fingerprint, so an upgrade measures everything again."""

    def __init__(self, name: str, repeats: int, seed: int, op_libraries: Sequence[Path]) -> None:
        self.__name__, self.repeats, self.seed = name, repeats, seed
        self.op_libraries = {str(path): file_digests(path) for path in op_libraries}
        self.versions = [tfkit.__version__, *map(_version, ("tensorflow", "ai-edge-litert"))]

    def __getstate__(self) -> dict[str, Any]:
        return {key: value for key, value in vars(self).items() if key != "__name__"}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        for path in self.op_libraries:
            load_op_library(path)

    def __call__(self, op: Op, runtime: str, kernel: str | None = None, **axes: Any) -> Any:
        sample = _sample(op, axes, self.seed)
        run = BoundOp(op, runtime, kernel)._runner(sample.attrs)
        outputs = [np.array(output) for output in run(sample.inputs)]
        rounds = _time(lambda: run(sample.inputs), self.repeats)
        return {
            "seconds": statistics.median(rounds),
            **_errors(op, sample, outputs),
            "ran": _kernel_that_ran(op, runtime, kernel, sample),
            "fastest": min(rounds),
        }


def _version(package: str) -> list[str]:
    return [each.version for each in metadata.distributions(name=package)]


def _sample(op: Op, axes: dict[str, Any], seed: int) -> Sample:
    def table(prefix: str) -> dict[str, Any]:
        return {k.removeprefix(prefix): v for k, v in axes.items() if k.startswith(prefix)}

    given, shapes = table("inputs."), axes.get("shape")
    if isinstance(shapes, list):
        shapes = {arg.name: shapes for arg in op.spec.inputs if arg.name not in given}
    sample = make_sample(
        op,
        dtype=axes.get("dtype"),
        attrs=table("attrs."),
        sizes=table("sizes."),
        shapes=shapes,
        style=axes.get("style", "mixed"),
        seed=seed,
    )
    names = flat_names(op.spec.inputs, sample.attrs)
    for index, dtype in enumerate(nodes.flat_dtypes(op.spec.inputs, sample.attrs)):
        if (name := names[index].partition("[")[0]) in given:
            sample = sample.with_input(index, to_array(given[name], dtype, f"input {name!r}"))
    return sample


def _time(call: Callable[[], object], repeats: int) -> list[float]:
    def seconds(calls: int) -> float:
        start = time.perf_counter()
        for _ in range(calls):
            call()
        return (time.perf_counter() - start) / calls

    calls = 1 + int(_ROUND_SECONDS / min(seconds(1), seconds(1)))
    return [seconds(calls) for _ in range(repeats)]


def _in_double_precision(op: Op, sample: Sample) -> Sample | None:
    """The same numbers, with each narrower float type attr widened."""
    wider = {"f": dtypes.FLOAT64, "c": dtypes.COMPLEX128}
    attrs = dict(sample.attrs)
    for attr in op.spec.attrs:
        wide = wider.get(attrs[attr.name]._kind) if attr.type == "type" else None
        if wide and wide in (attr.allowed or [wide]):
            attrs[attr.name] = wide
    if all(attrs[name] is value for name, value in sample.attrs.items()):
        return None
    pairs = zip(sample.inputs, nodes.flat_dtypes(op.spec.inputs, attrs), strict=True)
    inputs = tuple(array.astype(dtype.numpy) for array, dtype in pairs)
    return dataclasses.replace(sample, inputs=inputs, attrs=attrs)


def _reference(op: Op, sample: Sample) -> tuple[str, list[Array]] | None:
    if not op._is_new:
        name, bound = "tensorflow", BoundOp(op, "tensorflow", None)
        if op.spec.is_stateful:  # random, most likely
            return None
    else:
        name = "python" if op._body("python") else "native"
        bound = BoundOp(op, "numpy", name)
    for title, each in ((f"{name}, 64-bit", _in_double_precision(op, sample)), (name, sample)):
        try:
            if each is not None:
                return title, bound._runner(each.attrs)(each.inputs)
        except Exception:  # it has no kernel for that dtype
            continue
    return None


def _errors(op: Op, sample: Sample, outputs: list[Array]) -> dict[str, Any]:
    reference = _reference(op, sample)
    if reference is None:
        return dict.fromkeys(("abs_error", "rel_error", "verdict", "reference"))
    title, wanted = reference
    absolute, relative, verdicts = [0.0], [0.0], ["same"]
    for expected, actual in zip(map(np.asarray, wanted), outputs, strict=True):
        rounded = expected
        if is_inexact(expected) and is_inexact(actual):
            with np.errstate(all="ignore"):
                rounded = expected.astype(actual.dtype)
            found = difference(widened(expected), widened(actual))
        else:
            found = difference(expected, actual)
        # Against the largest element: an element's own relative error is huge near a zero.
        magnitudes = np.abs(widened(expected)) if expected.dtype != object else np.ones(1)
        scale = float(magnitudes[np.isfinite(magnitudes)].max(initial=0)) or 1.0
        verdict = difference(rounded, actual, Tolerance(inputs=sample.inputs)).verdict
        absolute.append(found.absolute)
        relative.append(found.absolute / scale)
        verdicts.append("rounding" if found.absolute and verdict == "same" else verdict)
    return {
        "abs_error": max(absolute),
        "rel_error": max(relative),
        "verdict": max(verdicts, key=_VERDICTS.index),
        "reference": title,
    }


def _kernel_that_ran(op: Op, runtime: str, kernel: str | None, sample: Sample) -> str:
    if body := op._body_for(runtime, sample.attrs, kernel):
        return body.kind
    if runtime == "litert":
        converted: Any = op.on("litert")._runner(sample.attrs)
        converted(sample.inputs)
        if any(node.custom_name for node in converted.operators):
            return "fallback"
    return "builtin"
