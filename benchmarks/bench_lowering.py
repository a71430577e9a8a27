"""A lowered LSTM against its Flex nodes, against the stock fixed-batch file, and as it grows."""

from __future__ import annotations

import tempfile
from collections.abc import Callable, Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any
from unittest import mock

import keras
import numpy as np
import tensorflow as tf
from ai_edge_litert.interpreter import Interpreter
from harness import Result, race, report

import tfkit

UNITS, FEATURES = 64, 32


def convert(model: Any, shape: tuple[int | None, ...], folder: Path, *, flex: bool) -> bytes:
    """As the stock converter writes it."""
    archive = keras.export.ExportArchive()
    archive.track(model)
    spec = tf.TensorSpec(shape, name="x")
    archive.add_endpoint("serving_default", lambda x: {"y": model(x)}, [spec])
    archive.write_out(str(folder), verbose=False)
    converter = tf.lite.TFLiteConverter.from_saved_model(str(folder))
    if flex:
        converter.target_spec.supported_ops.add(tf.lite.OpsSet.SELECT_TF_OPS)
        converter._experimental_lower_tensor_list_ops = False
    return converter.convert()


def caller(run: Callable[..., Any], batch: int, steps: int) -> Callable[[], Any]:
    x = np.random.default_rng(0).normal(size=(batch, steps, FEATURES)).astype("float32")
    return lambda: run(x=x)["y"]


def stock(content: bytes) -> Callable[..., Any]:
    return Interpreter(model_content=content, num_threads=1).get_signature_runner()


def measure() -> Iterator[Result]:
    layers = [keras.Input((None, FEATURES)), keras.layers.LSTM(UNITS, return_sequences=True)]
    model = keras.Sequential(layers)
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        flex, plain = folder / "flex.tflite", folder / "plain.tflite"
        flex.write_bytes(convert(model, (None, None, FEATURES), folder / "any", flex=True))
        fixed_batch = convert(model, (1, 100, FEATURES), folder / "one", flex=False)
        tfkit.lower(flex, plain)
        lowered = plain.read_bytes()
        tfkit.lower(flex, plain, shapes={"x": (1, 100, FEATURES)})
        all_fixed = plain.read_bytes()
        native, through_tensorflow = (tfkit.load(flex).signatures["serving_default"] for _ in "12")
        with mock.patch("tfkit._ops.registry.bundled_op", return_value=None):
            assert {op.runs_with for op in tfkit.load(flex).missing_ops()} == {"tensorflow"}
            caller(through_tensorflow, 1, 100)()  # the first call chooses the kernels

    ours = caller(stock(lowered), 1, 100)
    peers = {
        "its Flex nodes through TensorFlow": (caller(through_tensorflow, 1, 100), {"at_least": 5}),
        "its Flex nodes with tfkit's native lists": (caller(native, 1, 100), {}),
        "the stock converter's fixed-batch file": (
            caller(stock(fixed_batch), 1, 100),
            {"at_most": 1.25},
        ),
    }
    for title, (peer, target) in peers.items():
        np.testing.assert_allclose(ours(), peer(), atol=1e-5)
        yield race(f"lower: LSTM(64), 100 steps, against {title}", ours, peer, calls=3, **target)
    yield race(
        "lower: the same with shapes=, against the stock converter's fixed-batch file",
        caller(stock(all_fixed), 1, 100),
        caller(stock(fixed_batch), 1, 100),
        at_most=1.25,
        calls=3,
    )
    for batch in (1, 8):
        short = caller(stock(lowered), batch, 400)
        growth = race(
            f"lower: time for a step of LSTM(64), batch {batch}, 4,000 steps against 400",
            caller(stock(lowered), batch, 4000),
            lambda short=short: [short() for _ in range(10)],
            at_most=1.5,
            rounds=7,
        )
        yield replace(growth, detail=f"{growth.detail} for 4,000")


if __name__ == "__main__":
    report(measure())
