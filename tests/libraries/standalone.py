"""Builds models and their libraries, and runs them where tfkit can't be imported."""

import functools
import json
import textwrap

import tensorflow as tf
from saving.ops import one_pole
from support import run

import tfkit

_WITHOUT_TFKIT = """
import json, sys
import numpy as np
sys.modules["tfkit"] = None  # so that importing it fails

def outcome(call, **inputs):
    try:
        return {name: np.asarray(value).tolist() for name, value in call(**inputs).items()}
    except Exception as error:
        return str(error)

def report(signature, **more):
    x, counts = np.array([1, 1, 1], "float32"), np.array([1, 2], "int64")
    results = {
        "filter": outcome(signature("filter"), x=x),
        "longer": outcome(signature("filter"), x=np.ones(4, "float32")),
        "unstable": outcome(signature("unstable"), x=x),
        "simple": outcome(signature("simple"), text=np.array([b"abc"]), counts=counts),
    }
    print(json.dumps(results | more, default=bytes.decode))
"""
_RUNNERS = {
    "tensorflow": """
        import tensorflow as tf
        library = tf.load_op_library(f"{sys.argv[1]}/tensorflow.so")
        model = tf.saved_model.load(f"{sys.argv[1]}/model")
        def traced(function, *specs):
            outputs = tf.function(function).get_concrete_function(*specs).outputs
            return [str(tensor.shape) for tensor in outputs]
        def simple(text, x):
            return library.simple_operation(text, [x], output1_size=2, output2_suffix="")
        report(
            lambda key: lambda **inputs: {
                name: value.numpy() for name, value in model.signatures[key](**inputs).items()
            },
            shapes=traced(simple, tf.TensorSpec([], tf.string), tf.TensorSpec([None, 7], tf.int64)),
            rank=outcome(library.ship_one_pole, x=[[1.0]]),
            double=outcome(library.ship_one_pole, x=np.ones(1)),
            version=tf.__version__,
        )
    """,
    "litert": """
        from importlib.metadata import version
        from ai_edge_litert.interpreter import Interpreter, load_delegate
        delegate = load_delegate(f"{sys.argv[1]}/litert.so")
        interpreter = Interpreter(f"{sys.argv[1]}/model.tflite", experimental_delegates=[delegate])
        report(interpreter.get_signature_runner, version=version("ai-edge-litert"))
        assert "tensorflow" not in sys.modules
    """,
}


def _simple(text, counts):
    op = tfkit.get_op("SimpleOperation")
    return op(tf.reshape(text, []), [counts, 2 * counts], output1_size=2, output2_suffix="end")


def build(folder):
    functions = {
        "filter": one_pole,
        "unstable": functools.partial(one_pole, pole=2),
        "simple": _simple,
    }
    inputs = {"x": "float32[?]", "text": "string[1]", "counts": "int64[?]"}
    for name, runtime in [("model", "tensorflow"), ("model.tflite", "litert")]:
        tfkit.build_library(
            tfkit.save(functions, folder / name, inputs=inputs), folder / f"{runtime}.so"
        )


def check(python, runtime, folder):
    """Runs what `build` wrote, asserts its results, and returns the runtime's version."""
    code = _WITHOUT_TFKIT + textwrap.dedent(_RUNNERS[runtime])
    results = json.loads(run([python, "-I", "-c", code, folder]).stdout)
    assert results["filter"] == {"y": [1, 1.5, 1.75]}
    assert results["longer"] == {"y": [1, 1.5, 1.75, 1.875]}
    assert "ShipOnePole: pole must be inside (-1, 1)" in results["unstable"]
    assert results["simple"] == {
        "out0": [0, 1, 2, 3, 4],
        "out1": [0, 0.5],
        "out2": ["0", "1", "2", "end"],
        "out3_0": [2, 3],
        "out3_1": [3, 5],
    }
    if runtime == "tensorflow":  # its C API can't read output1_size
        assert results["shapes"] == ["(5,)", "(None,)", "(None,)", "(None, 7)"]
        assert "ShipOnePole: input 'x'" in results["rank"]
        assert "float64" in results["double"]  # the model has no such node
    return results["version"]
