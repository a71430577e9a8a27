"""`tfkit demo`: one op, with a NumPy and a Cython kernel, in TensorFlow and in LiteRT."""

from __future__ import annotations

import argparse
import functools
import sys
import timeit
from collections.abc import Callable
from typing import Any

import numpy as np

import tfkit
from tfkit._display import Card, Entry, Table, Text, to_text
from tfkit._errors import BuildError
from tfkit._runtimes.interface import MODEL_RUNTIMES, RUNTIMES
from tfkit._runtimes.stderr import import_tensorflow

SAMPLES, POLE, TOLERANCE = 16_000, 0.9, 1e-4

NATIVE = """
cdef void invoke(In[float] x, Out[float] y, float pole) noexcept nogil:
    cdef float level = 0
    for i in range(x.size):
        level = x[i] + pole * level
        y[i] = level
"""


def demo_one_pole(x: Any, *, pole: float) -> Any:
    """A recursive filter: y[i] = x[i] + pole * y[i - 1]."""
    y, reach = x.copy(), 1
    while reach < len(y):  # each pass doubles how far back the sum reaches
        y[reach:] += np.float32(pole**reach) * y[:-reach]
        reach *= 2
    return y


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """The demo has no options."""


def run(arguments: argparse.Namespace) -> int:
    print("Importing TensorFlow and compiling a kernel ...", file=sys.stderr)
    tf = import_tensorflow()
    op = tfkit.op(
        demo_one_pole,
        inputs=["x: float"],
        outputs=["y: float"],
        attrs=["pole: float"],
        shapes="(n) -> (n)",
    )
    kernels = {"python": "NumPy", "native": "Cython"}
    try:
        op.register_native(NATIVE)
    except BuildError as error:
        print(f"The Cython kernel is left out: {error}", file=sys.stderr)
        del kernels["native"]

    x = np.random.default_rng(0).normal(size=SAMPLES).astype(np.float32)
    body = functools.partial(demo_one_pole, pole=POLE)
    calls: dict[tuple[str, str], Callable[[], Any]] = {
        ("tf.numpy_function", "NumPy"): lambda: tf.numpy_function(body, [x], tf.float32).numpy()
    }
    for runtime in MODEL_RUNTIMES:
        title = RUNTIMES[runtime].title
        for kernel, language in kernels.items():
            calls[title, language] = functools.partial(op.on(runtime, kernel=kernel), x, pole=POLE)

    expected = _plain_loop(x)
    errors = {row: float(np.abs(call() - expected).max()) for row, call in calls.items()}
    rounds = [[timeit.timeit(call, number=10) / 10 for call in calls.values()] for _ in range(15)]
    times = np.median(rounds, axis=0)
    rows: list[list[Entry]] = [
        [*row, _verdict(errors[row]), f"{seconds * 1e6:.0f} us", f"{times[0] / seconds:.1f}x"]
        for row, seconds in zip(calls, times, strict=True)
    ]
    table = Table(["runtime", "kernel", "agrees with a plain loop", "time", "speed"], rows)
    print(to_text(Card("One op, written once", [table], f"a one-pole filter on {SAMPLES} samples")))
    return 0 if all(error < TOLERANCE for error in errors.values()) else 1


def _verdict(error: float) -> Text:
    return Text(f"{'yes' if error < TOLERANCE else 'NO'} (error {error:.0e})")


def _plain_loop(x: Any) -> Any:
    y, level = np.empty(len(x)), 0.0
    for i, value in enumerate(x.tolist()):
        y[i] = level = value + POLE * level
    return y
