"""Ops that the shipping tests share."""

import numpy as np

import tfkit

ONE_POLE = """
cdef void invoke(In[T] x, Out[T] y, float pole) noexcept nogil:
    if not -1 < pole < 1:
        fail("pole must be inside (-1, 1)")
    cdef T level = 0
    for i in range(x.size):
        level = x[i] + pole * level
        y[i] = level
"""

one_pole = tfkit.op(
    name="ShipOnePole",
    inputs=["x: T"],
    outputs=["y: T"],
    attrs=["T: {float, double, half}", "pole: float = 0.5"],
    shapes="(n) -> (n)",
    native=ONE_POLE,
)


@tfkit.op(inputs=["x: float"], outputs=["y: float"], shapes="(..., n) -> (..., n)")
def ship_running_total(x):
    """Adds along the last axis."""
    return np.cumsum(x, axis=-1)


running_total = ship_running_total
