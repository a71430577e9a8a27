"""`tfkit show` against saved_model_cli, and a checked call against `.signatures[key]`."""

import re
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import tensorflow as tf
from harness import Result, race, report

import tfkit

SAVED_MODEL_CLI = "from tensorflow.python.tools.saved_model_cli import main; main()"
# VmHWM, since the peak that getrusage reports starts from the parent's.
SHOW_AND_PEAK = """
from tfkit._cli.main import main
main()
print(open("/proc/self/status").read())
"""


def save(path: Path, module: Any, body: Any, shape: list[int | None]) -> Path:
    function = tf.function(body, input_signature=[tf.TensorSpec(shape, name="x")], autograph=False)
    tf.saved_model.save(module, str(path), signatures=function)
    return path


def tiny(path: Path, *, counts: bool = False) -> Path:
    module = tf.Module()
    module.scale = tf.Variable(2.0)

    def body(x: Any) -> dict[str, Any]:
        return {"y": x * (module.scale.assign_add(1.0) if counts else module.scale) + 1}

    return save(path, module, body, [None])


def resnet(path: Path) -> Path:
    model = tf.keras.applications.ResNet50(weights=None)
    model.export(str(path), verbose=False)
    return path


def constants(path: Path) -> Path:
    blocks = np.random.default_rng(0).random((200, 262_144), np.float32)
    return save(path, tf.Module(), lambda x: {"y": sum(x * block for block in blocks)}, [])


def python(*words: object) -> str:
    command = [sys.executable, *map(str, words)]
    return subprocess.run(command, check=True, capture_output=True, text=True).stdout


def show(case: str, path: Path) -> Result:
    return race(
        f"tfkit show against saved_model_cli show --all, {case}",
        lambda: python("-m", "tfkit", "show", path),
        lambda: python("-c", SAVED_MODEL_CLI, "show", "--all", "--dir", path),
        at_least=50,
        rounds=3,
        warm_up=False,
    )


def call(case: str, path: Path, x: Any, **options: Any) -> Result:
    ours = tfkit.load(path).signatures["serving_default"]
    loaded = tf.saved_model.load(str(path))
    theirs = loaded.signatures["serving_default"]
    inputs = dict.fromkeys(ours.inputs, x)

    def peer() -> dict[str, Any]:
        return {name: value.numpy() for name, value in theirs(**inputs).items()}

    for name, expected in peer().items():
        np.testing.assert_allclose(ours(**inputs)[name], expected, rtol=1e-4)
    return race(
        f"checked call against .signatures, {case}", lambda: ours(**inputs), peer, **options
    )


def measure() -> Iterator[Result]:
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        small, large = tiny(folder / "tiny"), resnet(folder / "resnet")
        yield show("tiny model", small)
        yield show("ResNet50", large)
        heavy = constants(folder / "constants")
        peak = re.search(r"VmHWM:\s*(\d+)", python("-c", SHOW_AND_PEAK, "show", heavy))
        assert peak
        size = (heavy / "saved_model.pb").stat().st_size
        case = f"peak memory of tfkit show, {size / 1e6:.0f} MB saved_model.pb"
        yield Result(case, int(peak[1]) * 1024 / 1e6, at_most=80, unit=" MB")
        four = np.ones(4, np.float32)
        yield call("tiny model", small, four, at_least=5, calls=200)
        counting = tiny(folder / "counting", counts=True)
        yield call("tiny model that changes a variable", counting, four, at_least=5, calls=200)
        image = np.random.default_rng(0).random((1, 224, 224, 3), np.float32)
        yield call("ResNet50", large, image, at_least=1)


if __name__ == "__main__":
    report(measure())
