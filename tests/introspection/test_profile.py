"""`signature.profile` and `tfkit profile`."""

import json
import time

import numpy as np
import pytest
from support import run_tfkit

import tfkit


@pytest.mark.parametrize("name", ["m", "m.tflite"])
def test_the_time_goes_to_the_node_that_takes_it(tmp_path, name):
    import tensorflow as tf

    def dawdle(x):
        time.sleep(0.05)
        return x

    spec = {"inputs": ["x: float"], "outputs": ["y: float"], "shapes": "(n) -> (n)"}
    op = tfkit.op(dawdle, name="ProfileDawdle", **spec)
    tfkit.save(lambda x: tf.sigmoid(op(tf.abs(x) + 1)), tmp_path / name, inputs={"x": "float32[4]"})
    profile = tfkit.load(tmp_path / name).signatures["serving_default"].profile(np.ones(4, "f4"))
    slowest, *rest = sorted(profile.nodes, key=lambda node: -node.seconds)
    assert slowest.op == next(iter(profile.by_op)) == "ProfileDawdle"
    assert min(slowest.seconds, profile.seconds) > 0.045 > sum(node.seconds for node in rest)
    if name.endswith(".tflite"):
        assert [(node.op, node.ran_by, node.piece) for node in profile.nodes] == [
            ("ABS", "XNNPACK", 1),
            ("ADD", "XNNPACK", 1),
            ("ProfileDawdle", "your kernel", None),
            ("LOGISTIC", "XNNPACK", 2),
        ]
        assert "3 of these 4 nodes as 2 pieces" in profile.notes[0]
    assert "█" in repr(profile) and "█" in profile._repr_html_()


def test_the_command(convnet, tmp_path):
    data = json.loads(run_tfkit("profile", convnet.paths["int8"], "--json").stdout)
    assert {"conv_1", "hidden", "probs"} <= data["by_layer"].keys()
    assert data["notes"][-1] == "The inputs were generated: x[1, 8, 8, 3]."
    np.save(tmp_path / "x.npy", np.ones((2, 8, 8, 3), "f4"))
    text = run_tfkit("profile", convnet.paths["float"], "--input", tmp_path / "x.npy").stdout
    assert "By layer" in text and "XNNPACK" in text and "x[2, 8, 8, 3]" in text
