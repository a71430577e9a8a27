import numpy as np
import pytest
from ops.decompositions import harness
from ops.decompositions.harness import draw, first_in_ci

CLOSE = {"atol": 3e-6}


def signal(*shape):
    return draw(*shape, dtype="complex64")


@pytest.mark.parametrize(("op", "n"), first_in_ci([("FFT", 400), ("IFFT", 134), ("FFT", 4999)]))
def test_any_length(agrees, op, n):
    shapes = [(2, n), (1, 1), (3, 2), (2, 30), (0, 8), (2, 0), (1, 257)]
    agrees(op, [{"input": signal(*shape)} for shape in shapes], **CLOSE)


@pytest.mark.parametrize("n", first_in_ci([400, 1, 2, 7, 30, 401]))
def test_real_transforms(agrees, n):
    lengths = [n, n + 3]
    agrees(
        "RFFT",
        [{"input": draw(2, k)} for k in lengths] + [{"input": draw(0, n)}],
        fft_length=[n],
        **CLOSE,
    )
    agrees("IRFFT", [{"input": signal(2, k // 2 + 1)} for k in lengths], fft_length=[n], **CLOSE)


@pytest.mark.slow
def test_a_length_that_is_an_input():
    for op, x in ("RFFT", draw(2, 40)), ("IRFFT", signal(2, 40)):
        harness.agrees(
            "fixed",
            op,
            [{"input": x, "fft_length": np.int32([n])} for n in (40, 9, 2)],
            **CLOSE,
        )


@pytest.mark.parametrize("op", first_in_ci(["FFT2D", "IFFT3D"]))
def test_more_axes(agrees, op):
    agrees(op, [{"input": signal(2, 3, 5, 6)}, {"input": signal(1, 1, 4, 1)}], **CLOSE)


@pytest.mark.parametrize(("suffix", "lengths"), first_in_ci([("2D", [5, 6]), ("3D", [2, 6, 5])]))
def test_more_real_axes(agrees, suffix, lengths):
    agrees(f"RFFT{suffix}", [{"input": draw(2, 3, 6, 7)}], fft_length=lengths, **CLOSE)
    agrees(f"IRFFT{suffix}", [{"input": signal(2, 3, 6, 4)}], fft_length=lengths, **CLOSE)
