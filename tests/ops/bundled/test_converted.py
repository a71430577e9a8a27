"""The bundled kernels in models from the stock converter, and the nodes that they leave alone."""

import pickle

import numpy as np
import pytest
import scipy.signal
import tensorflow as tf
from ai_edge_litert.interpreter import Interpreter
from ops.bundled.comparing import assert_same
from support import run_python

import tfkit
from tfkit._ops.bundled import MODULES

rng = np.random.default_rng(0)
IMAGE = rng.random((2, 7, 6, 3), "float32")
MATRICES = rng.random((2, 3, 3), "float32") + 3 * np.eye(3, dtype="float32")
TEXT = np.array([b"Gate 42,B", b"", "CAFÉ,,x".encode()], object)
raw = tf.raw_ops

# Each with attrs that are not the defaults, which must reach the kernel from either kind of node.
CASES = {
    "Cholesky": (lambda x: raw.Cholesky(input=x), MATRICES),
    "CombinedNonMaxSuppression": (
        lambda x: tf.image.combined_non_max_suppression(
            x, IMAGE[:, :, 0], 2, 9, pad_per_class=True, clip_boxes=False
        ),
        2 * rng.random((2, 7, 1, 4), "float32"),
    ),
    "CropAndResize": (
        lambda x: tf.image.crop_and_resize(x, [[0.1, 0.2, 1.3, 0.9]], [1], [4, 3], "nearest", -1.0),
        IMAGE,
    ),
    "Erf": (lambda x: raw.Erf(x=x), IMAGE),
    "ExtractImagePatches": (
        lambda x: tf.image.extract_patches(x, [1, 2, 3, 1], [1, 2, 1, 1], [1, 1, 2, 1], "SAME"),
        IMAGE,
    ),
    "IRFFT": (tf.signal.irfft, np.complex64([[4, 1j, 2, 0, 1]])),
    "LinearFilter": (lambda x: tfkit.get_op("LinearFilter")([1.0, 2.0], [2.0, 0.5], x), IMAGE),
    "MatrixInverse": (lambda x: tf.linalg.inv(x, adjoint=True), MATRICES),
    "MatrixSolve": (lambda x: tf.linalg.solve(x, x * x, adjoint=True), MATRICES),
    "MaxPoolWithArgmax": (
        lambda x: tf.nn.max_pool_with_argmax(x, 3, 2, "SAME", include_batch_in_index=True),
        IMAGE,
    ),
    "StringLower": (tf.strings.lower, TEXT),
    "StringSplitV2": (lambda x: raw.StringSplitV2(input=x, sep=",", maxsplit=1), TEXT),
}
# The converter makes Flex nodes only of TensorFlow's own ops.
NODES = [(name, flex) for name in CASES for flex in (False, True) if hasattr(raw, name) or not flex]


def named(outputs):
    return {f"y{k}": y for k, y in enumerate(tf.nest.flatten(outputs))}


def convert(function, x, flex):
    module = tf.Module()
    module.traced = tf.function(lambda x: named(function(x)), autograph=False)
    spec = tf.TensorSpec([None, *x.shape[1:]], tf.constant(x).dtype, "x")
    converter = tf.lite.TFLiteConverter.from_concrete_functions(
        [module.traced.get_concrete_function(spec)], module
    )
    converter.allow_custom_ops = not flex
    if flex:
        converter.target_spec.supported_ops = [
            tf.lite.OpsSet.TFLITE_BUILTINS,
            tf.lite.OpsSet.SELECT_TF_OPS,
        ]
        converter.target_spec.experimental_select_user_tf_ops = list(CASES)
    return converter.convert()


def run(model, x, tensorflow_fallback=False):
    delegate = tfkit.delegate(tensorflow_fallback=tensorflow_fallback)
    interpreter = Interpreter(model_content=model, experimental_delegates=[delegate])
    return interpreter.get_signature_runner()(x=x)


def check(name, results):
    function, x = CASES[name]
    if name == "LinearFilter":
        expected = scipy.signal.lfilter(np.float32([1, 2]), np.float32([2, 0.5]), x)
    else:
        expected = function(tf.constant(x))
    assert results.keys() == named(expected).keys()
    for key, y in named(expected).items():
        assert_same(results[key], y, atol=1e-5 if results[key].dtype.kind == "f" else 0)


@pytest.fixture(scope="module")
def models():
    return {(name, flex): convert(*CASES[name], flex) for name, flex in NODES}


@pytest.mark.parametrize(("name", "flex"), NODES)
def test_in_a_converted_model(models, name, flex):
    model = models[name, flex]
    nodes = [node["op_name"] for node in Interpreter(model_content=model)._get_ops_details()]
    assert "Flex" * flex + name in nodes
    check(name, run(model, CASES[name][1]))


def test_without_tensorflow_or_scipy(models, tmp_path):
    path = tmp_path / "exchange"
    path.write_bytes(pickle.dumps([(models[node], CASES[node[0]][1]) for node in NODES]))
    run_python(
        """
        import pathlib, pickle, sys
        import tfkit
        from ai_edge_litert.interpreter import Interpreter

        path, results = pathlib.Path(sys.argv[1]), []
        for model, x in pickle.loads(path.read_bytes()):
            lite = Interpreter(model_content=model, experimental_delegates=[tfkit.delegate()])
            results.append(lite.get_signature_runner()(x=x))
        assert not {"tensorflow", "scipy"} & sys.modules.keys()
        path.write_bytes(pickle.dumps(results))
        """,
        path,
    )
    for (name, _), results in zip(NODES, pickle.loads(path.read_bytes()), strict=True):
        check(name, results)


@pytest.mark.parametrize("flex", [False, True])
@pytest.mark.parametrize(
    ("function", "x"),
    [
        (lambda x: tf.strings.lower(x, encoding="utf-8"), TEXT),
        (tf.linalg.inv, (MATRICES + 1j).astype("complex64")),
        (lambda x: tf.nn.max_pool_with_argmax(x, 2, 2, "SAME"), (IMAGE * 99).astype("int32")),
    ],
)
def test_a_node_that_is_not_covered_gives_way_to_tensorflow(function, x, flex):
    model = convert(function, x, flex)
    results = run(model, x, tensorflow_fallback=True)
    for key, y in named(function(tf.constant(x))).items():
        assert_same(results[key], y)
    with pytest.raises((RuntimeError, tfkit.Error), match="bundled kernel does not"):
        run(model, x)


@pytest.mark.parametrize("name", sorted(CASES.keys() - {"Cholesky"}))
def test_every_declared_dtype_was_compiled(name):
    op = tfkit.get_op(name)
    assert name in MODULES
    assert op._is_bundled
    assert op._body("native").covers({})
    for attr in op._kernel_spec.attrs:
        if attr.type == "type":
            assert [d for d in attr.allowed if not op._body("native").covers({attr.name: d})] == []
