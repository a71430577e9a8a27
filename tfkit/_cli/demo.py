"""`tfkit demo`: one op that runs in both runtimes, and a stuck model that is made to run."""

from __future__ import annotations

import argparse
import functools
import sys
import tempfile
import timeit
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

import tfkit
from tfkit._display import Card, Entry, Table, Text, to_text
from tfkit._errors import BuildError, NotFoundError
from tfkit._runtimes.interface import MODEL_RUNTIMES, RUNTIMES
from tfkit._runtimes.stderr import import_tensorflow, without_chatter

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
    _progress("Importing TensorFlow and compiling a kernel ...")
    tf = import_tensorflow()
    op_agrees = _show_one_op(tf)
    _progress("\nConverting an LSTM, and lowering it ...")
    model_agrees = _show_a_stuck_model()
    return 0 if op_agrees and model_agrees else 1


def _show_one_op(tf: Any) -> bool:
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
        op.on("numpy", kernel="native")  # with no compiler, the line above only warns
    except (BuildError, NotFoundError) as error:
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
    return all(error < TOLERANCE for error in errors.values())


def _show_a_stuck_model() -> bool:
    import keras

    lstm = keras.Sequential([keras.Input((None, 8), name="x"), keras.layers.LSTM(16)])
    x = np.random.default_rng(0).normal(size=(3, 20, 8)).astype(np.float32)
    with tempfile.TemporaryDirectory() as folder:
        stuck, lowered = Path(folder, "lstm.tflite"), Path(folder, "plain.tflite")
        with warnings.catch_warnings(action="ignore"):  # it would advise lowering the file
            tfkit.save(lstm, stuck)
        tfkit.lower(stuck, lowered)
        files = {"as converted": stuck, "after `tfkit lower`": lowered}
        errors = {path: _error_in_litert(path, x, lstm(x).numpy()) for path in files.values()}
        rows: list[list[Entry]] = [
            [
                label,
                str(sum(op.nodes for op in tfkit.load(path).missing_ops())),
                "it can't run" if errors[path] == np.inf else _verdict(errors[path]),
            ]
            for label, path in files.items()
        ]
    table = Table(["file", "nodes that LiteRT lacks", "stock LiteRT agrees with Keras"], rows)
    print(to_text(Card("A stuck model, made to run", [table], "an LSTM of any batch and length")))
    return errors[lowered] < TOLERANCE


def _error_in_litert(path: Path, x: Any, expected: Any) -> float:
    """Infinity if the stock interpreter can't run the file."""
    from ai_edge_litert.interpreter import Interpreter

    try:
        with without_chatter():
            (y,) = Interpreter(str(path)).get_signature_runner()(x=x).values()
    except RuntimeError:
        return np.inf
    return float(np.abs(y - expected).max())


def _progress(message: str) -> None:
    if sys.stderr.isatty():
        print(message, file=sys.stderr)


def _verdict(error: float) -> Text:
    return Text(f"{'yes' if error < TOLERANCE else 'NO'} (error {error:.0e})")


def _plain_loop(x: Any) -> Any:
    y, level = np.empty(len(x)), 0.0
    for i, value in enumerate(x.tolist()):
        y[i] = level = value + POLE * level
    return y
