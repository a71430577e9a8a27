"""`tfkit.check`."""

from __future__ import annotations

import functools
from typing import Any

from tfkit._checking.check.plan import OpChecks
from tfkit._checking.check.probes import OpProbes
from tfkit._checking.reports import Report
from tfkit._checking.samples.examples import op_examples, op_source, space_for
from tfkit._errors import ArgumentError
from tfkit._ops.op import BoundOp, Op
from tfkit._ops.registry import get_op, tensorflow_op
from tfkit._runtimes.interface import LITERT, TENSORFLOW
from tfkit._workers import jobs

TIMEOUT = 15.0


def check(
    op: Op | str,
    *,
    examples: Any = None,
    generate: bool = True,
    seed: int = 0,
    timeout: float = TIMEOUT,
) -> Report:
    """Looks for faults in an op: its kernels, shapes and gradient, in every runtime.

    The op runs in a worker process, so a crash or a hang is a failure like any other.

    Parameters
    ----------
    op : Op or str
    examples : list, optional
        Calls to try as well. Each is a dict of inputs and attrs, a tuple of arguments, or the
        value of the only input.
    generate : bool
        Whether to make inputs from the spec and the shape rule.
    seed : int
    timeout : float
        The seconds after which one call counts as a hang.

    Returns
    -------
    Report
        With `ok`, `failures`, `refusals`, `notes` and `raise_on_failure()`.

    Examples
    --------
    >>> tfkit.check("Erf", examples=[{"x": [0.0, 0.5]}], generate=False).ok
    True
    """
    op = get_op(op) if isinstance(op, str) else op
    if not isinstance(op, Op):
        advice = "; pass the op without .on()" if isinstance(op, BoundOp) else ""
        raise ArgumentError(f"check takes an op or its name, not a {type(op).__name__}{advice}")
    if op._is_bundled and any(a.dtype and a.dtype._kind == "h" for a in op.spec.outputs):
        op = tensorflow_op(op.name) or op  # its bundled kernel runs only as a node of a model
    jobs.check_options(seed, timeout)
    given = [] if examples is None else op_examples(op, examples, "examples")
    if not generate and not given:
        raise ArgumentError("generate=False leaves nothing to check; pass examples= too")
    space = space_for(op, given, "examples") if generate else None
    limit = "" if timeout == TIMEOUT else f", timeout={timeout!r}"

    def line(source: str) -> str:
        if source == "[]":
            return f"tfkit.check({op_source(op)}, seed={seed}{limit})"
        return f"tfkit.check({op_source(op)}, examples={source}, generate=False{limit})"

    modules = (*LITERT.imports, *TENSORFLOW.imports, "tfkit._saving.api")
    make = functools.partial(OpProbes, op)
    with jobs.worker_for(make, ops=[op], modules=modules, timeout=timeout) as place:
        return OpChecks(op, place, line).report(given, space, seed)
