"""Wrote tests/data/carried_v1*. They stand for files in users' hands: add new ones beside them."""

import sys

import numpy as np

import tfkit

WEIGHTS = np.array([1, 2, 3], "float32")


@tfkit.op(inputs=["x: float"], outputs=["y: float"], attrs=["shape: shape"], shapes="(3) -> (?, 3)")
def fixture_taper(x, *, shape):
    return np.broadcast_to(x * WEIGHTS, shape)


fixture_add = tfkit.op(
    name="FixtureAdd",
    inputs=["x: float"],
    outputs=["y: float"],
    attrs=["step: float = 10"],
    shapes="(...) -> (...)",
    native="""
cdef void invoke(In[float] x, Out[float] y, float step) noexcept nogil:
    for i in range(x.size):
        y[i] = x[i] + step
""",
)

for path in sys.argv[1:]:
    tfkit.save(
        lambda x: {"y": fixture_add(fixture_taper(x, shape=[2, 3]))},
        path,
        inputs={"x": "float32[3]"},
    )
