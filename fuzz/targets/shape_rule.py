"""Shape rules: the parser, and the hosts' evaluation of whatever it accepts."""

import numpy as np

import tfkit
from tfkit._ops.bodies import PythonBody
from tfkit._ops.definition import Definition
from tfkit._spec.shape_rule import ShapeRule

SPEC = tfkit.OpSpec.parse(
    "FuzzedRule",
    attrs=["N: int", "k: int = 2", "grid: list(int) = [1, 2]"],
    inputs=["x: float", "xs: N*float"],
    outputs=["y: float", "ys: N*float"],
)
SEEDS = [
    b"(..., n), [*s] -> (..., (n + k) // 2, ?), [*s]",
    b"(*#b), (*#b) -> (*b, *grid), (N)",
    b"(m, 3), [n] -> (m * k - 1), [n, m]",
]


def _refuse(x, xs):
    raise tfkit.SpecError("only the rule is under test")


def run(data: bytes) -> None:
    rule = ShapeRule.parse(data.decode("utf-8", "replace"), SPEC)
    op = tfkit.Op(SPEC, Definition(SPEC, rule, (PythonBody(_refuse),)))
    op.on("numpy")(np.zeros((2, 3)), [np.zeros(3), np.zeros(1)])
