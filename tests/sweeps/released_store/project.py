"""tfkit 1.0.0 ran this on Python 3.11 to write `runs`, which must never be written again."""

import json
import sys

import helper

import tfkit
from tfkit import TensorSpec, load

SOURCE = """
cdef extern from "gain.h":
    float GAIN
cdef void invoke(In[float] x, Out[float] y) noexcept nogil:
    y[0] = x[0] * GAIN
"""
gain = tfkit.op(
    name="Gain", native=SOURCE, inputs=["x: float"], outputs=["y: float"], shapes="(n) -> (n)"
)
halve, model, spec = helper.halve, load(sys.argv[1]), TensorSpec("x", "float32", [1])
trials = {
    "plain": lambda n: n + 1,
    "module": lambda n: helper.double(n),
    "op in a module": lambda n: float(halve.on("numpy")(float(n))),
    "header": lambda n: float(gain.on("numpy")([float(n)])[0]),
    "model": lambda n: len(model.signatures),
    "names of tfkit": lambda n: (load.__name__, spec.name),
}
results = {k: tfkit.sweep(f, {"n": [3]}, store="runs", progress=False) for k, f in trials.items()}
print(json.dumps({name: [only.value, only.reused] for name, (only,) in results.items()}))
