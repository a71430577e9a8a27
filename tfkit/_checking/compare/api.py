"""`tfkit.compare`."""

from __future__ import annotations

import functools
import numbers
import os
from typing import Any, TypeAlias

from tfkit._arrays import dtypes
from tfkit._arrays.closeness import Tolerance
from tfkit._checking.compare.comparison import Comparison
from tfkit._checking.compare.subjects import OpSide, Side, Sides, SignatureSide
from tfkit._checking.reports import Report
from tfkit._errors import ArgumentError
from tfkit._models.api import load
from tfkit._models.model import Model
from tfkit._models.signature import Signature
from tfkit._ops.op import BoundOp, Op
from tfkit._workers import jobs

TIMEOUT = 60.0
Subject: TypeAlias = Signature | Model | str | os.PathLike[str] | BoundOp


def compare(
    a: Subject,
    b: Subject,
    inputs: Any = None,
    *,
    rtol: float | None = None,
    atol: float | None = None,
    edge_values: bool = True,
    seed: int = 0,
    timeout: float = TIMEOUT,
    layers: bool = False,
) -> Report:
    """Runs two signatures, or ops in two runtimes, on the same inputs, and reports what differs.

    LiteRT's builtins run both with and without its default delegate. Everything runs in a worker
    process, so a crash or a hang is a failure like any other.

    Parameters
    ----------
    a, b : a model's signature, or ``op.on(runtime)``
        A model, or its path, stands for its only or its default signature.
    inputs : dict or list of dict, optional
        The calls to make. By default they are generated.
    rtol, atol : float, optional
        Floats may differ by ``atol + rtol * size``. The defaults go by dtype.
    edge_values : bool
        Whether generated inputs include NaN, infinities, huge values, ties and empty tensors.
    seed : int
    timeout : float
        The seconds after which one call counts as a hang.
    layers : bool
        Whether to compare two models layer by layer too, with `a` as the reference.

    Returns
    -------
    Report
        With `ok`, `failures`, `refusals`, `notes` and `raise_on_failure()`; and with `layers`,
        `layers`, `culprit` and `keep_float`.

    Examples
    --------
    >>> exp = tfkit.get_op("Exp")
    >>> tfkit.compare(exp.on("tensorflow"), exp.on("litert"), [{"x": [0.0, 1.0]}]).ok
    True
    """
    sides = _sides(a, b)
    jobs.check_options(seed, timeout)
    if layers and any(isinstance(side, OpSide) for side in sides):
        raise ArgumentError("layers=True is for two models; an op has no layers")
    for name, value in (("rtol", rtol), ("atol", atol)):
        if value is not None and not (isinstance(value, numbers.Real) and value >= 0):
            raise ArgumentError(f"{name} must be a number of 0 or more, not {value!r}")
    # A signature says more about its inputs than an op does.
    leader = int(isinstance(sides[0], OpSide) and isinstance(sides[1], SignatureSide))
    given = [] if inputs is None else sides[leader].examples(inputs)
    if inputs is not None and not given:
        raise ArgumentError("inputs= is empty; leave it out to have inputs generated")
    space = None if given else sides[leader].space()
    other = sides[1 - leader]
    if isinstance(other, SignatureSide) and {*sides[leader].input_names} <= other.all_input_names:
        other.input_names = sorted({*other.input_names, *sides[leader].input_names})
    ops = [side.op for side in sides if isinstance(side, OpSide)]
    has_float_attr = any(attr.kind == "float" for op in ops for attr in op.spec.attrs)
    tolerance = Tolerance(rtol, atol, coarsest=dtypes.FLOAT32 if has_float_attr else None)
    options = {"rtol": rtol, "atol": atol, "timeout": None if timeout == TIMEOUT else timeout}
    rest = "".join(f", {name}={float(v)!r}" for name, v in options.items() if v is not None)

    def line(source: str) -> str:
        return f"tfkit.compare({sides[0].source}, {sides[1].source}, inputs={source}{rest})"

    with jobs.worker_for(
        functools.partial(Sides, *sides),
        ops=ops if len(ops) == len(sides) else None,
        modules=[module for side in sides for module in (*side.modules, *side.inside * layers)],
        timeout=timeout,
    ) as place:
        return Comparison(sides, leader, place, tolerance, line).report(
            given, space, seed, edge_values, layers
        )


def _sides(*given: Any) -> list[Side]:
    sides: list[Side] = []
    for value in given:
        if isinstance(value, str | os.PathLike):
            value = load(value)
        if isinstance(value, BoundOp):
            sides.append(OpSide(value))
        elif isinstance(value, Signature):
            sides.append(SignatureSide(value))
        elif isinstance(value, Model):
            sides.append(SignatureSide(value.signatures._pick(None)))
        else:
            advice = (
                "op.on('litert')" if isinstance(value, Op) else "tfkit.load(path).signatures[key]"
            )
            raise ArgumentError(
                f"compare takes signatures, or ops in a runtime, not a {type(value).__name__}; "
                f"pass something like {advice}"
            )
    quantized = [side for side in sides if isinstance(side, SignatureSide) and side.is_quantized]
    if len(quantized) == 1:
        sides[sides.index(quantized[0])] = quantized[0].as_floats()
    return sides
