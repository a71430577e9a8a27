"""Wrote tests/data/carried*_v2*, given that folder. They stand for files in users' hands."""

import json
import sys
from pathlib import Path

import numpy as np
import tensorflow as tf

import tfkit

VECTOR = {"inputs": ["x: float"], "outputs": ["y: float"], "shapes": "(n) -> (n)"}


@tfkit.op(**VECTOR)
def fixture_total(x):
    return np.cumsum(x)


@tfkit.op(**VECTOR)
def fixture_rest(x):
    return np.cumsum(x[::-1])[::-1]


@tfkit.op(**VECTOR)
def fixture_square(x):
    return 3 * x * x


fixture_total.register_decomposition(lambda x: tf.cumsum(x))
fixture_total.register_gradient(lambda node, dy: fixture_rest(dy))
fixture_square.decompose()

folder = Path(sys.argv[1])
for name in ("carried_v2", "carried_v2.tflite"):
    tfkit.save(
        lambda x: {"y": fixture_square(fixture_total(x))}, folder / name, inputs={"x": "float32[?]"}
    )
config = tfkit.keras.OpLayer(fixture_total).get_config()
(folder / "carried_layer_v2.json").write_text(json.dumps(config) + "\n")
