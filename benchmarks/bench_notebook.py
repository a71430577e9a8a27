"""What `%load_ext tfkit` costs, and how soon a widget answers a change in its kernel."""

from __future__ import annotations

import itertools
import statistics
import subprocess
import sys
import time
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np
from harness import Result, duration, report

import tfkit
from tfkit._runtimes.stderr import import_tensorflow

_IN_A_SHELL = """
import sys, time
from IPython.core.interactiveshell import InteractiveShell

shell = InteractiveShell.instance()
for cell in ("%load_ext tfkit", "import tensorflow"):
    assert "tensorflow" not in sys.modules
    start = time.perf_counter()
    shell.run_cell(cell).raise_error()
    print(time.perf_counter() - start)
"""


def _loading() -> Result:
    command = [sys.executable, "-c", _IN_A_SHELL]
    outputs = (subprocess.run(command, capture_output=True, check=True).stdout for _ in range(3))
    pairs = [tuple(map(float, output.split())) for output in outputs]
    ratio = statistics.median(ours / peer for ours, peer in pairs)
    detail = " against ".join(duration(statistics.median(t)) for t in zip(*pairs, strict=True))
    return Result("`%load_ext tfkit` against importing TensorFlow", ratio, 0.1, detail=detail)


def _descendants(widget: Any) -> Iterator[Any]:
    for child in getattr(widget, "children", ()):
        yield child
        yield from _descendants(child)


def _answer(case: str, panel: Any, label: str, values: Iterable[Any], **target: Any) -> Result:
    """From setting a control to the new page being ready to send."""
    control = next(w for w in _descendants(panel) if getattr(w, "description", "") == label)
    times = []
    for value in itertools.islice(values, 21):
        before, start = panel._result.value, time.perf_counter()
        control.value = value
        times.append(time.perf_counter() - start)
        assert panel._result.value != before and "Error" not in repr(panel), repr(panel)
    detail = f"slowest {duration(max(times))}"
    return Result(case, statistics.median(times) * 1e3, unit=" ms", detail=detail, **target)


def _chain(length: int) -> Any:
    tf = import_tensorflow()
    graph = tf.compat.v1.GraphDef()
    graph.node.add(name="n0", op="Placeholder").attr["dtype"].type = tf.float32.as_datatype_enum
    for k in range(1, length):
        node = graph.node.add(name=f"n{k}", op="Neg", input=[f"n{k - 1}"])
        node.attr["T"].type = tf.float32.as_datatype_enum
    return graph


def measure() -> Iterator[Result]:
    yield _loading()

    @tfkit.op(inputs=["x: float"], outputs=["y: float"], attrs=["gain: int"], shapes="(n) -> (n)")
    def bench_widget_gain(x: Any, *, gain: int) -> Any:
        return x * gain

    # No value comes twice, so each change makes a new node in every runtime.
    panel = tfkit.explore(bench_widget_gain)
    yield _answer("Op widget, a new attr", panel, "gain", itertools.count(10), at_most=200)
    yield _answer("Op widget, a new size", panel, "n", itertools.count(10), at_most=200)
    shapes = (f"{n}, 3" for n in itertools.count(10))
    case = "Op widget, a new shape for TensorFlow's Tanh (a conversion for LiteRT)"
    yield _answer(case, tfkit.explore("Tanh"), "x shape", shapes, at_most=200)

    huge = np.random.default_rng(0).random((25, 2000, 2000), np.float32)
    start = time.perf_counter()
    panel = tfkit.explore(huge)
    yield Result(
        "Tensor widget, opening 100M floats", (time.perf_counter() - start) * 1e3, unit=" ms"
    )
    yield _answer("Tensor widget, another slice of them", panel, "axis 0", itertools.count(1))

    panel = tfkit.explore(tfkit.infer(_chain(10_000), "float32[n]"))
    names = (f"n{k}" for k in itertools.count(9000, 7))
    yield _answer("Inference widget, a search in a chain of 10,000 nodes", panel, "search", names)


if __name__ == "__main__":
    report(measure())
