"""An exported kernel against the same kernel in the process that defined it, and its size."""

from __future__ import annotations

import functools
import shutil
import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import keras
import numpy as np
import tensorflow as tf
from ai_edge_litert.interpreter import Interpreter, load_delegate
from harness import Result, race, report

import tfkit
from tfkit._libraries.linker import link_library
from tfkit._libraries.needs import Export
from tfkit._native.toolchain import TARGETS, Toolchain
from tfkit._ops.bundled import MODULES

SOURCE = """
cdef void invoke(In[T] x, Out[T] y, float pole) noexcept nogil:
    if not -1 < pole < 1:
        fail("pole must be inside (-1, 1)")
    cdef T level = 0
    for i in range(x.size):
        level = x[i] + pole * level
        y[i] = level
"""
# The kernel's own speed, and then the host's: (nodes in a chain, elements, calls in a round).
CASES = {"a million elements": (1, 1_000_000, 3), "200 nodes of 16 elements": (200, 16, 50)}


def chain(op: Callable[..., Any], nodes: int) -> Callable[[Any], Any]:
    def function(x: Any) -> Any:
        for _ in range(nodes):
            x = op(x, pole=0.01)
        return x

    return function


def in_litert(model: Path, delegate: Any, x: Any) -> Callable[[], None]:
    interpreter = Interpreter(str(model), experimental_delegates=[delegate])
    interpreter.allocate_tensors()
    interpreter.set_tensor(interpreter.get_input_details()[0]["index"], x)
    return interpreter.invoke


def in_tensorflow(function: Callable[[Any], Any], x: Any) -> Callable[[], Any]:
    tensor = tf.constant(x)
    concrete = tf.function(function).get_concrete_function(tensor)
    return lambda: concrete(tensor)


def sizes(op: Any, folder: Path) -> Iterator[Result]:
    def size(case: str, ops: Any, runtime: str = "litert") -> Result:
        library = tfkit.build_library(ops, folder / "size.so", runtime=runtime)
        return Result(f"Library of {case}", library.stat().st_size / 1000, at_most=100, unit=" KB")

    for runtime in ("tensorflow", "litert"):
        yield size(f"a one-pole filter, float32 and float64, for {runtime}", op, runtime)
    native = [each for each in map(tfkit.get_op, MODULES) if each._body("native")]
    yield from (size(f"{each.name}, every dtype", each) for each in native)
    window = {"ksize": [1, 2, 2, 1], "strides": [1, 2, 2, 1], "padding": "VALID"}
    pool = functools.partial(tfkit.get_op("MaxPoolWithArgmax"), **window)
    model = tfkit.save(lambda x: pool(x), folder / "m.tflite", inputs="float32[1,4,4,1]")
    yield size("a float32 model with MaxPoolWithArgmax", model)
    lstm = keras.Sequential([keras.Input((None, 32)), keras.layers.LSTM(64)])
    model = tfkit.save(lstm, folder / "lstm.tflite")
    for target in TARGETS:
        if shutil.which(f"{TARGETS[target].triple}-g++"):
            library = tfkit.build_library(model, folder / "size.so", target=target)
            kilobytes = library.stat().st_size / 1000
            yield Result(f"Library of an LSTM file, {target}", kilobytes, at_most=150, unit=" KB")


def measure() -> Iterator[Result]:
    op = tfkit.op(
        name="ShippedOnePole",
        inputs=["x: T"],
        outputs=["y: T"],
        attrs=["T: {float, double}", "pole: float = 0.5"],
        shapes="(n) -> (n)",
        native=SOURCE,
    )
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        yield from sizes(op, folder)
        lite = tfkit.build_library(op, folder / "lite.so", runtime="litert", portable=False)
        # Under another name, since TensorFlow keeps the kernel that an op already has.
        exports = [Export("Twin", op, op._body("native").kernel, {})]
        link_library(exports, folder / "twin.so", "tensorflow", Toolchain.find(portable=False))
        twin = tf.load_op_library(str(folder / "twin.so")).twin
        for label, (nodes, elements, calls) in CASES.items():
            x = np.random.default_rng(0).normal(size=elements).astype("float32")
            model = tfkit.save(chain(op, nodes), folder / "m.tflite", inputs={"x": x})
            pairs = {
                "LiteRT": [in_litert(model, d, x) for d in (load_delegate(lite), tfkit.delegate())],
                "TensorFlow": [in_tensorflow(chain(each, nodes), x) for each in (twin, op)],
            }
            for runtime, (exported, defined) in pairs.items():
                case = f"exported kernel over the notebook's, {runtime}, {label}"
                yield race(case, exported, defined, at_most=1.05, calls=calls, rounds=101)


if __name__ == "__main__":
    report(measure())
