"""Tracing, profiling and comparing MobileNetV2 by layers, against plain calls of it."""

from __future__ import annotations

import statistics
import tempfile
import tracemalloc
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
from harness import Result, duration, race, report

import tfkit
from tfkit._introspection.layer_errors import LayerMeter


def images(count: int) -> list[dict[str, Any]]:
    rng = np.random.default_rng(count)
    return [{"x": rng.uniform(-1, 1, (1, 224, 224, 3)).astype("float32")} for _ in range(count)]


def mobilenet() -> Any:
    """With random weights, and statistics measured so that its activations don't die away."""
    import keras

    keras.utils.set_random_seed(0)
    model = keras.applications.MobileNetV2(
        input_tensor=keras.Input((224, 224, 3), name="x"), weights=None
    )
    for layer in model.layers:
        if isinstance(layer, keras.layers.BatchNormalization):
            layer.momentum = 0.0
    model([np.concatenate([each["x"] for each in images(4)])], training=True)
    return model


def peak_bytes(a: Any, b: Any, count: int) -> int:
    """Of the measuring, which `compare` does in a worker. The samples themselves are the user's."""
    samples = images(count)
    meter = LayerMeter(a._model_graph, b._model_graph, [(name, name) for name in a.outputs])
    meter.add(samples[0], samples[0])
    tracemalloc.start()
    try:
        for sample in samples:
            meter.add(sample, sample)
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


def measure_files(paths: dict[str, Path]) -> Iterator[Result]:
    signatures = {k: tfkit.load(path).signatures["serving_default"] for k, path in paths.items()}
    samples = images(10)
    for form, signature in signatures.items():
        yield race(
            f"MobileNetV2, {form}: a trace against a plain call",
            lambda s=signature: s.trace(samples[0]),
            lambda s=signature: s(samples[0]),
            at_most=3,
            rounds=15,
        )
        profiles = [signature.profile(samples[0]) for _ in range(3)]
        totals = [sum(node.seconds for node in profile.nodes) for profile in profiles]
        ratio = statistics.median(t / p.seconds for t, p in zip(totals, profiles, strict=True))
        yield Result(
            f"MobileNetV2, {form}: a profile's sum, off from the measured call by",
            100 * abs(ratio - 1),
            at_most=15,
            unit="%",
            detail=f"{duration(totals[-1])} against {duration(profiles[-1].seconds)}",
        )
    a, b = signatures["float .tflite"], signatures["int8 .tflite"]
    yield race(
        "MobileNetV2, float and int8: 10 samples by layers, against their plain calls in both",
        lambda: tfkit.compare(a, b, samples, atol=0.1, layers=True),
        lambda: [(a(sample), b(sample)) for sample in samples],
        at_most=30,
        rounds=3,
    )
    large, small = peak_bytes(a, b, 50), peak_bytes(a, b, 5)
    yield Result(
        "MobileNetV2: peak memory of a comparison by layers, 50 samples against 5",
        large / small,
        at_most=1.25,
        detail=f"{large / 1e6:.0f} MB against {small / 1e6:.0f} MB",
    )


def save_files(folder: Path) -> dict[str, Path]:
    model = mobilenet()
    int8 = {"quantize": "int8", "calibration": images(8)}
    return {
        "float .tflite": tfkit.save(model, folder / "float.tflite"),
        "int8 .tflite": tfkit.save(model, folder / "int8.tflite", **int8),
        "SavedModel": tfkit.save(model, folder / "saved"),
    }


def measure() -> Iterator[Result]:
    with tempfile.TemporaryDirectory() as folder:
        yield from measure_files(save_files(Path(folder)))


if __name__ == "__main__":
    report(measure())
