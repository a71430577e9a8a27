"""Each family of decompositions, lowered and run in LiteRT, against TensorFlow's kernel.

Both use one thread and have their inputs in place. The first axis is dynamic, like a batch.
The last rows show how the time for an element grows with the size. Arguments select ops by name.
"""

from __future__ import annotations

import functools
import os
import sys
from collections.abc import Callable, Iterator
from typing import Any

os.environ["TF_NUM_INTRAOP_THREADS"] = os.environ["OPENBLAS_NUM_THREADS"] = "1"

import numpy as np
import tensorflow as tf
from ai_edge_litert.interpreter import Interpreter
from harness import Result, race, report

from tfkit._lowering.rewriting import rewrite

Case = tuple[str, str, dict[str, Any], dict[str, Any]]  # op, size, inputs, constants and attrs
rng = np.random.default_rng(0)


def normal(*shape: int) -> Any:
    return rng.standard_normal(shape).astype("float32")


def signal(*shape: int) -> Any:
    return normal(*shape) + 1j * normal(*shape)


def boxes(*shape: int) -> Any:
    corner = rng.uniform(0, 0.7, (*shape, 2))
    return np.concatenate([corner, corner + rng.uniform(0.05, 0.3, corner.shape)], -1).astype("f")


def image_cases() -> Iterator[Case]:
    photo, features = np.abs(normal(1, 480, 640, 3)), normal(1, 64, 64, 64)
    window = {"ksize": [1, 2, 2, 2, 1], "strides": [1, 2, 2, 2, 1], "padding": "VALID"}
    yield "MaxPool3D", "16x56x56x32", {"input": normal(1, 16, 56, 56, 32)}, window
    window = {"ksize": [1, 2, 2, 1], "strides": [1, 2, 2, 1], "padding": "VALID"}
    yield "MaxPoolWithArgmax", "64x64x64", {"input": features}, window
    grid = {"ksizes": [1, 16, 16, 1], "strides": [1, 16, 16, 1], "rates": [1] * 4}
    images = {"images": normal(1, 224, 224, 3)}
    yield "ExtractImagePatches", "224x224x3 by 16", images, grid | {"padding": "VALID"}
    size = {"size": [224, 224]}
    yield "ResizeBicubic", "480x640x3 to 224x224", {"images": photo}, size
    yield "ResizeArea", "480x640x3 to 224x224", {"images": photo}, size
    scaling = size | {"scale": [224 / 480, 224 / 640], "translation": [0.0, 0.0]}
    yield "ScaleAndTranslate", "lanczos3, 480x640x3 to 224x224", {"images": photo}, scaling
    inputs = {"image": features, "boxes": boxes(100), "box_ind": np.zeros(100, "i")}
    yield "CropAndResize", "100 boxes of 14x14x64", inputs, {"crop_size": [14, 14]}
    inputs = images | {"transforms": np.float32([[0.9, 0.2, 3, -0.2, 0.9, 9, 0, 0]])}
    options = {"output_shape": [224, 224], "fill_value": 0.0, "interpolation": "BILINEAR"}
    yield "ImageProjectiveTransformV3", "224x224x3", inputs, options
    yield "AdjustHue", "224x224x3", images, {"delta": 0.1}
    limits = {"iou_threshold": 0.5, "score_threshold": 0.3}
    inputs = {"boxes": boxes(1917), "scores": rng.random(1917, "f")}
    yield "NonMaxSuppressionV3", "100 of 1917", inputs, limits | {"max_output_size": 100}
    inputs = {"boxes": boxes(1, 1917, 1), "scores": 1 / (1 + np.exp(4 - 1.5 * normal(1, 1917, 90)))}
    limits |= {"max_output_size_per_class": 100, "max_total_size": 100}
    yield "CombinedNonMaxSuppression", "100 of 1917 in 90 classes", inputs, limits


def other_cases() -> Iterator[Case]:
    for op in ("Erf", "Sinh", "Atan", "Lgamma"):
        yield op, "197x768", {"x": normal(1, 197, 768)}, {}
    yield "RFFT", "98 frames of 400", {"input": normal(1, 98, 400)}, {"fft_length": [400]}
    yield "IRFFT", "98 frames of 512", {"input": signal(1, 98, 257)}, {"fft_length": [512]}
    yield "FFT2D", "256x256", {"input": signal(1, 256, 256)}, {}
    yield "MatrixInverse", "64 of 4x4", {"input": normal(64, 4, 4)}, {}
    a = normal(1, 32, 32)
    yield "Cholesky", "32x32", {"input": a @ a.mT + np.eye(32, dtype="f")}, {}
    yield "Svd", "64 of 3x3", {"input": normal(64, 3, 3)}, {"compute_uv": False}
    yield "Cumprod", "64x1000", {"x": 1 + normal(64, 1000) / 100}, {"axis": 1}
    inputs = {"data": normal(10000, 64), "segment_ids": np.sort(rng.integers(0, 500, 10000, "i"))}
    yield "SegmentMean", "10000x64", inputs, {}
    options = {"size": 1000, "weights": np.float32([])}
    yield "DenseBincount", "32x200", {"input": rng.integers(0, 1000, (32, 200), "i")}, options
    inputs = {"inputs": normal(200, 1, 80), "sequence_length": np.int32([200])}
    yield "CTCGreedyDecoder", "200 steps of 80", inputs, {}
    masks = {"begin": [0, 1], "end": [0, 60], "strides": [1, 2], "ellipsis_mask": 1}
    yield "StridedSlice", "rank 7", {"input": normal(1, 4, 4, 4, 4, 8, 64)}, masks


GROWING: dict[str, Callable[[int], tuple[dict[str, Any], dict[str, Any]]]] = {
    "FFT": lambda n: ({"input": signal(1, n + 3)}, {}),  # a prime, at both sizes
    "Cumprod": lambda n: ({"x": np.ones(n, "f")}, {"axis": 0}),
    "SegmentMax": lambda n: ({"data": normal(n), "segment_ids": np.arange(n, dtype="i") // 4}, {}),
    "LowerBound": lambda n: ({"sorted_inputs": np.sort(normal(1, n)), "values": normal(1, n)}, {}),
    "UniqueWithCounts": lambda n: ({"x": rng.integers(0, n, n, "i")}, {}),
    "NonMaxSuppressionV2": lambda n: (
        {"boxes": boxes(n), "scores": normal(n)},
        {"max_output_size": 20, "iou_threshold": 0.5},
    ),
}


def lowered(name: str, inputs: dict[str, Any], fixed: dict[str, Any]) -> Callable[[], None]:
    """Invokes the op as a lowered model, once that has given TensorFlow's first output."""
    op = functools.partial(getattr(tf.raw_ops, name), **fixed)
    specs = [tf.TensorSpec([None, *x.shape[1:]], x.dtype) for x in inputs.values()]
    function = tf.function(lambda *xs: op(**dict(zip(inputs, xs, strict=True))), autograph=False)
    converter = tf.lite.TFLiteConverter([function.get_concrete_function(*specs)])
    converter.target_spec.supported_ops = [tf.lite.OpsSet.SELECT_TF_OPS]
    converter.target_spec.experimental_select_user_tf_ops = {name}
    converter.allow_custom_ops = True
    rewritten = rewrite(converter.convert())
    assert rewritten.replaced and not rewritten.remaining, rewritten.remaining
    interpreter = Interpreter(model_content=rewritten.content, num_threads=1)
    fed = list(zip(interpreter.get_input_details(), inputs.values(), strict=True))
    for details, x in fed:
        interpreter.resize_tensor_input(details["index"], x.shape)
    interpreter.allocate_tensors()
    for details, x in fed:
        interpreter.set_tensor(details["index"], x)
    interpreter.invoke()
    result = interpreter.get_tensor(interpreter.get_output_details()[0]["index"])
    expected = tf.nest.flatten(op(**inputs))[0].numpy()
    np.testing.assert_allclose(result, expected, rtol=1e-2, atol=1e-4 * np.abs(expected).max())
    return interpreter.invoke


def measure(*names: str) -> Iterator[Result]:
    for name, size, inputs, fixed in (*image_cases(), *other_cases()):
        if name in (names or [name]):
            tensors = {key: tf.constant(x) for key, x in inputs.items()}
            peer = functools.partial(getattr(tf.raw_ops, name), **tensors, **fixed)
            ours = lowered(name, inputs, fixed)
            yield race(f"{name} lowered, against TensorFlow, {size}", ours, peer, rounds=11)
    for name, make in GROWING.items():
        if name in (names or [name]):
            small, large = (lowered(name, *make(n)) for n in (4096, 65536))

            def sixteen_small(small: Callable[[], None] = small) -> None:
                for _ in range(16):
                    small()

            case = f"{name} lowered, an element of 65,536 against one of 4,096 (quadratic: 16)"
            yield race(case, large, sixteen_small, at_most=4, rounds=5)


if __name__ == "__main__":
    report(measure(*sys.argv[1:]))
