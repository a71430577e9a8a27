"""Custom nodes that stock LiteRT runs by itself, and the user's kernels for the same names."""

import struct

import numpy as np
import pytest
from ai_edge_litert.interpreter import Interpreter
from flatbuffers import flexbuffers
from support import CORPUS, needs_corpus, run_python

import tfkit
from tfkit._arrays.dtypes import FLOAT32, INT32
from tfkit._runtimes.litert import stock
from tfkit._runtimes.litert.adapter import Tensor, custom_model


def upsampling(padding=1):
    """MediaPipe's transposed convolution, with strides of 2 and weights of zero."""
    inputs = [(1, 2, 2, 1), (1, 2, 2, 1), (1,)]
    return custom_model(
        "Convolution2DTransposeBias",
        struct.pack("<3i", padding, 2, 2),
        [Tensor(FLOAT32, shape, is_constant=k > 0) for k, shape in enumerate(inputs)],
        [Tensor(FLOAT32, (1, 4, 4, 1))],
    )


def in_stock_litert(path, x):
    lite = Interpreter(str(path))
    try:
        lite.allocate_tensors()
    except RuntimeError:
        pytest.skip("this LiteRT's XNNPACK does not run MediaPipe's ops")
    lite.set_tensor(lite.get_input_details()[0]["index"], x)
    lite.invoke()
    return lite.get_tensor(lite.get_output_details()[0]["index"])


def test_the_runtime_is_asked_for_its_kernels():
    names = ["Mfcc", "AudioSpectrogram", "TFLite_Detection_PostProcess", "Erf", "mfcc"]
    assert [stock.has_kernel(name) for name in names] == [True, True, True, False, False]


@needs_corpus
def test_a_model_that_only_xnnpack_runs():
    path = CORPUS / "more" / "selfie_segmentation.tflite"
    model = tfkit.load(path)
    signature = model.signatures["serving_default"]
    x = np.random.default_rng(0).random((1, 256, 256, 3), np.float32)
    expected = in_stock_litert(path, x)
    assert model.missing_ops() == []
    np.testing.assert_array_equal(*signature(x).values(), expected)


def test_a_node_that_xnnpack_declines_is_missing(tmp_path):
    (tmp_path / "m.tflite").write_bytes(upsampling(padding=7))
    assert [op.runs_with for op in tfkit.load(tmp_path / "m.tflite").missing_ops()] == [None]


def test_the_users_kernel_comes_before_xnnpack(tmp_path):
    (tmp_path / "m.tflite").write_bytes(upsampling())
    run_python(
        """
        import numpy as np, tfkit

        @tfkit.op(name="Convolution2DTransposeBias", outputs=["y: float"],
                  inputs=["x: float", "weights: float", "bias: float"],
                  shapes="(n, h, w, c), (o, p, q, c), (o) -> (n, 2 * h, 2 * w, o)")
        def convolution(x, weights, bias):
            return np.full((1, 4, 4, 1), -7, "f")

        model = tfkit.load("m.tflite")
        assert [op.runs_with for op in model.missing_ops()] == ["user"]
        (y,) = model.signatures["serving_default"](np.ones((1, 2, 2, 1), "f")).values()
        assert (y == -7).all()
        """,
        cwd=tmp_path,
    )


def test_the_users_kernel_comes_before_literts_own(tmp_path):
    inputs = [Tensor(FLOAT32, (1, 1, 129)), Tensor(INT32, (), is_constant=True)]
    model = custom_model("Mfcc", flexbuffers.Dumps({}), inputs, [Tensor(FLOAT32, (1, 1, 13))])
    (tmp_path / "m.tflite").write_bytes(model)
    run_python(
        """
        import numpy as np, tfkit

        assert tfkit.load("m.tflite").missing_ops() == []

        @tfkit.implements("Mfcc")
        def mfcc(spectrogram, sample_rate):
            return np.full((1, 1, 13), -7, "f")

        x, model = np.ones((1, 1, 129), "f"), tfkit.load("m.tflite")
        assert [op.runs_with for op in model.missing_ops()] == ["user"]
        (y,) = model.signatures["serving_default"](x).values()
        assert y.tolist() == mfcc.on("litert")(x, 16000).tolist() == [[[-7] * 13]]
        """,
        cwd=tmp_path,
    )
