"""Sizes that could overflow, exhaust memory or loop for ever, in a process of their own."""

from support import run_python

import tfkit
from tfkit._ops.bundled import MODULES


def test_huge_sizes_end_at_once():
    for name in MODULES:
        tfkit.get_op(name)  # any compiling happens here, outside the time limit
    run_python(
        """
        import numpy as np, pytest, tfkit

        def call(name, *inputs, **attrs):
            return tfkit.get_op(name).on("numpy")(*inputs, **attrs)

        def zeros(*shape, dtype="float32"):
            return np.zeros(shape, dtype)

        many, most, one = 2**40, 2**31 - 1, [1, 1, 1, 1]
        wide = [1, most, most, 1]
        nothing, pixel, box = zeros(many, 0, 0), zeros(1, 1, 1, 4), zeros(1, 4)

        def patches(images, ksizes, rates=one):
            attrs = {"ksizes": ksizes, "strides": one, "rates": rates, "padding": "SAME"}
            return call("ExtractImagePatches", images, **attrs)

        def suppress(boxes, scores, total):
            inputs = boxes, scores, most, total, 0.5, 0.0
            return call("CombinedNonMaxSuppression", *inputs, pad_per_class=True)[0]

        assert call("MatrixInverse", nothing).shape == nothing.shape
        assert call("MatrixSolve", nothing, nothing).shape == nothing.shape
        assert call("Cholesky", nothing).shape == nothing.shape
        assert call("MatrixInverse", zeros(0, 2**20, 2**20)).size == 0
        assert call("LinearFilter", [1.0], [1.0], nothing).shape == nothing.shape
        assert call("IRFFT", zeros(0, 2**30, dtype="complex64"), [most]).shape == (0, most)
        assert call("CropAndResize", zeros(1, 1, 1, 0), box, [0], [2**25, 2**25]).size == 0
        assert patches(zeros(many, 9, 9, 0), one).size == 0
        assert patches(pixel + 1, [1, 3, 3, 1], wide).sum() == 4
        assert suppress(zeros(1, 0, 1, 4), zeros(1, 0, many), 5).shape == (1, 5, 4)
        assert suppress(pixel, zeros(1, 1, 3), 5).shape == (1, 5, 4)
        assert suppress(zeros(0, many, 1, 4), zeros(0, many, 9), most).shape == (0, most, 4)
        pooled = call("MaxPoolWithArgmax", pixel, ksize=wide, strides=wide, padding="SAME")
        assert pooled[1].ravel().tolist() == [0, 1, 2, 3]

        for too_large in (
            lambda: call("CropAndResize", pixel, box, [0], [most, most]),
            lambda: patches(pixel, wide),
            lambda: patches(zeros(1, 1, 1, 1), wide),
        ):
            with pytest.raises((tfkit.Error, MemoryError)):
                too_large()
        """,
        timeout=120,
    )
