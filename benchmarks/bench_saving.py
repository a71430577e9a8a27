"""A warm, verified save of a .tflite file, against converting it in this process unchecked."""

from __future__ import annotations

import functools
import tempfile
import warnings
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import keras
import numpy as np
import tensorflow as tf
from harness import Result, race, report

import tfkit


@tfkit.op(inputs=["x: float"], outputs=["y: float"], shapes="(..., n) -> (..., n)")
def running_total(x: Any) -> Any:
    return np.cumsum(x, axis=-1)


def unchecked(model: Any, inputs: Any, folder: Path) -> None:
    source = tfkit.save(model, folder / "source", inputs=inputs)
    converter = tf.lite.TFLiteConverter.from_saved_model(str(source))
    converter.allow_custom_ops = True
    sets = tf.lite.OpsSet
    converter.target_spec.supported_ops = [sets.TFLITE_BUILTINS, sets.SELECT_TF_OPS]
    converter._experimental_lower_tensor_list_ops = False
    (folder / "unchecked.tflite").write_bytes(converter.convert())


def models() -> Iterator[tuple[str, Any, Any, int]]:
    layers, rows = keras.layers, {"x": "float32[?, 8]"}
    yield "one builtin", lambda x: 2 * x, rows, 9
    yield "one Python op", running_total, rows, 9
    yield (
        "two dense layers",
        keras.Sequential([keras.Input((8,)), layers.Dense(16), layers.Dense(3)]),
        None,
        7,
    )
    yield "LSTM(64)", keras.Sequential([keras.Input((None, 32)), layers.LSTM(64)]), None, 5
    convolutions = [layers.Conv2D(32, 3), layers.Conv2D(32, 3), layers.GlobalAveragePooling2D()]
    yield (
        "convolutions on 224 x 224",
        keras.Sequential([keras.Input((224, 224, 3)), *convolutions]),
        None,
        5,
    )
    yield "MobileNetV2", keras.applications.MobileNetV2(weights=None), None, 1


def results(folder: Path) -> Iterator[Result]:
    for name, model, inputs, rounds in models():
        ours = functools.partial(tfkit.save, model, folder / "m.tflite", inputs=inputs)
        peer = functools.partial(unchecked, model, inputs, folder)
        case = f"Verified save against an unchecked one: {name}"
        yield race(case, ours, peer, at_most=2, rounds=rounds, warm_up=rounds > 1)


if __name__ == "__main__":
    warnings.simplefilter("ignore", UserWarning)  # of the LSTM's Flex nodes
    with tempfile.TemporaryDirectory() as scratch:
        report(results(Path(scratch)))
