"""Each bundled native kernel, as built for the package, against TensorFlow's on one thread.

Ours is a LiteRT invoke of a one-node model, and TensorFlow's an eager call. Both have their inputs
in place, so neither converts an array. Arguments select cases by name.
"""

from __future__ import annotations

import functools
import os
import subprocess
import sys
from collections.abc import Callable, Iterator
from typing import Any

os.environ["TF_NUM_INTRAOP_THREADS"] = os.environ["OPENBLAS_NUM_THREADS"] = "1"

import numpy as np
import scipy.signal
import tensorflow as tf
from ai_edge_litert.interpreter import Interpreter
from harness import Result, race, report

import tfkit
from tfkit._runtimes.litert.interpreter import feedable

Case = tuple[str, str, dict[str, Any], dict[str, Any]]  # op, size, inputs, attrs
rng = np.random.default_rng(0)


def normal(*shape: int, dtype: str = "float32") -> Any:
    return rng.standard_normal(shape).astype(dtype)


def boxes(*shape: int) -> Any:
    corner = rng.uniform(0, 0.7, (*shape, 2))
    return np.concatenate([corner, corner + rng.uniform(0.05, 0.3, corner.shape)], -1).astype("f")


def image_cases() -> Iterator[Case]:
    for threshold in (0.3, -np.inf):
        inputs = {
            "boxes": boxes(1, 1917, 1),
            "scores": 1 / (1 + np.exp(4 - 1.5 * normal(1, 1917, 90))),
            "max_output_size_per_class": np.int32(100),
            "max_total_size": np.int32(100),
            "iou_threshold": np.float32(0.5),
            "score_threshold": np.float32(threshold),
        }
        size = f"1917 anchors, 90 classes, scores above {threshold}"
        yield "CombinedNonMaxSuppression", size, inputs, {}
    for side, depth, count, crop in ((38, 256, 100, 14), (640, 3, 8, 112)):
        inputs = {
            "image": normal(1, side, side, depth),
            "boxes": boxes(count),
            "box_ind": np.zeros(count, "int32"),
            "crop_size": np.int32([crop, crop]),
        }
        yield "CropAndResize", f"{count} crops of {crop}x{crop}x{depth}", inputs, {}
    two, three, one = [1, 2, 2, 1], [1, 3, 3, 1], [1, 1, 1, 1]
    for shape, window, stride in (((112, 112, 64), two, two), ((128, 128, 17), three, one)):
        size = f"{window[1]}x{window[1]} windows on {'x'.join(map(str, shape))}"
        attrs = {"ksize": window, "strides": stride, "padding": "SAME"}
        yield "MaxPoolWithArgmax", size, {"input": normal(1, *shape)}, attrs
    sixteen = [1, 16, 16, 1]
    for shape, window, stride in (((224, 224, 3), sixteen, sixteen), ((56, 56, 64), three, one)):
        size = f"{window[1]}x{window[1]} patches of {'x'.join(map(str, shape))}"
        attrs = {"ksizes": window, "strides": stride, "rates": one, "padding": "SAME"}
        yield "ExtractImagePatches", size, {"images": normal(1, *shape)}, attrs


def other_cases() -> Iterator[Case]:
    for dtype in ("float32", "float64"):
        yield "Erf", f"128x3072 {dtype}", {"x": normal(128, 3072, dtype=dtype)}, {}
    words = ["The", "quick", "brown", "Fox", "jumps", "over", "a", "sleeping", "DOG,", "again."]
    lines = np.array([" ".join(rng.choice(words, 20)).encode() for _ in range(1000)], object)
    yield "StringLower", "1000 lines of 20 words", {"input": lines}, {}
    for sep, label in ((b"", "whitespace"), (b" ", "a separator")):
        inputs = {"input": lines, "sep": np.array(sep, object)}
        yield "StringSplitV2", f"1000 lines of 20 words, at {label}", inputs, {}
    for count, n, dtype in ((1000, 4, "float32"), (16, 64, "float32"), (1, 256, "float64")):
        matrix = normal(count, n, n, dtype=dtype) + 2 * n**0.5 * np.eye(n, dtype=dtype)
        size = f"{count} of {n}x{n} {dtype}"
        yield "MatrixInverse", size, {"input": matrix}, {}
        inputs = {"matrix": matrix, "rhs": normal(count, n, 4, dtype=dtype)}
        yield "MatrixSolve", f"{size}, 4 right-hand sides", inputs, {}


def in_litert(op: Callable[..., Any], inputs: dict[str, Any], expected: Any) -> Callable[[], None]:
    """A function that runs the op's node once, with its results checked."""
    module = tf.Module()
    module.traced = tf.function(lambda **given: dict(enumerated(op(**given))), autograph=False)
    specs = {name: tf.TensorSpec(x.shape, tf.constant(x).dtype, name) for name, x in inputs.items()}
    concrete = module.traced.get_concrete_function(**specs)
    converter = tf.lite.TFLiteConverter.from_concrete_functions([concrete], module)
    converter.allow_custom_ops = True
    delegate = tfkit.delegate(tensorflow_fallback=False)
    interpreter = Interpreter(model_content=converter.convert(), experimental_delegates=[delegate])
    fed = {name: feedable(np.asarray(x)) for name, x in inputs.items()}
    results = interpreter.get_signature_runner()(**fed)
    for name, wanted in enumerated(expected):
        if results[name].dtype.kind == "f":
            np.testing.assert_allclose(results[name], wanted, rtol=1e-3, atol=1e-3)
        else:
            np.testing.assert_array_equal(results[name], wanted)
    return interpreter.invoke  # type: ignore[no-any-return]


def enumerated(outputs: Any) -> list[tuple[str, Any]]:
    return [(f"y{k}", y) for k, y in enumerate(tf.nest.flatten(outputs))]


def measure(*names: str) -> Iterator[Result]:
    prebuild = "import tfkit._ops.bundled._prebuild as p; p.main()"  # a no-op unless they are stale
    subprocess.run([sys.executable, "-c", prebuild], check=True)
    for name, size, inputs, attrs in (*image_cases(), *other_cases()):
        if name in (names or [name]):
            op = functools.partial(getattr(tf.raw_ops, name), **attrs)
            peer = functools.partial(op, **{key: tf.constant(x) for key, x in inputs.items()})
            ours = in_litert(op, inputs, peer())
            yield race(f"{name} against TensorFlow, {size}", ours, peer, at_least=1, calls=3)
    if "LinearFilter" not in (names or ["LinearFilter"]):
        return
    filters = {
        "a biquad": (*scipy.signal.butter(2, 0.2), "float32"),
        "order 8": (*scipy.signal.butter(8, 0.2), "float64"),
        "a 64-tap FIR": (scipy.signal.firwin(64, 0.2), np.ones(1), "float32"),
    }
    for label, (b, a, dtype) in filters.items():
        inputs = {"b": b.astype(dtype), "a": a.astype(dtype), "x": normal(2, 48000, dtype=dtype)}
        peer = functools.partial(scipy.signal.lfilter, **inputs)
        ours = in_litert(tfkit.get_op("LinearFilter"), inputs, peer())
        case = f"LinearFilter against SciPy, {label} on 2x48000 {dtype}"
        yield race(case, ours, peer, at_least=1, calls=3)


if __name__ == "__main__":
    report(measure(*sys.argv[1:]))
