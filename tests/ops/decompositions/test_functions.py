"""Elementwise functions, in relative error, against TensorFlow in float64."""

import numpy as np
import pytest
import scipy.special
import tensorflow as tf
from ops.decompositions.harness import F, all_styles, declines, draw

SCALES = np.logspace(-30, 38, 400)
NEAR_ONE = 1 + np.outer([-1, 1], np.logspace(-7.2, -0.1, 60)).ravel()
POSITIVE = np.concatenate([SCALES, NEAR_ONE, 2 * NEAR_ONE, np.linspace(0, 100, 1601)])
EVERYWHERE = np.concatenate([POSITIVE, -POSITIVE, all_styles()]).astype(F)


def in_float64(op):
    def reference(**inputs):
        with np.errstate(over="ignore"):
            wide = {name: x.astype(np.float64) for name, x in inputs.items()}
            return getattr(tf.raw_ops, op)(**wide).numpy().astype(inputs["x"].dtype)

    return reference


def shapes(x):
    return [{"x": x}, {"x": x[:1]}, {"x": x[:0]}]


@pytest.mark.parametrize(
    "op",
    [
        "Acos",
        "Acosh",
        "Asin",
        "Asinh",
        "Atan",
        "Atanh",
        "Cosh",
        "Expm1",
        "Log1p",
        "Sinh",
        "Erfc",
        "Ndtri",
        "BesselI0",
        "BesselI0e",
        "BesselI1",
        "BesselI1e",
    ],
)
def test_relative_error_over_all_floats(agrees, op):
    agrees(op, shapes(EVERYWHERE), reference=in_float64(op))


def test_tan(agrees):
    x = EVERYWHERE[~(np.abs(EVERYWHERE) > 1e5)]  # beyond, XNNPACK's SIN and COS lose accuracy
    agrees("Tan", shapes(x), reference=in_float64("Tan"))


def test_erfinv(agrees):
    """TensorFlow's own has a large relative error near zero."""
    agrees("Erfinv", shapes(EVERYWHERE), reference=lambda x: tf.constant(scipy.special.erfinv(x)))


def test_erf(agrees):
    agrees("Erf", shapes(EVERYWHERE), rtol=1e-6)


@pytest.mark.parametrize("op", ["Lgamma", "Digamma"])
def test_gamma_functions(agrees, op):
    # Near a zero that terms cancel to give, only the absolute error is small.
    is_hard = (EVERYWHERE > -9) & ((-2 if op == "Lgamma" else 3) > EVERYWHERE)
    is_hard |= (EVERYWHERE < 0) & (op == "Digamma")
    agrees(op, shapes(EVERYWHERE[~is_hard]), reference=in_float64(op))
    # Adding i makes the tolerance absolute below 1, and relative above.
    hard = [{"x": EVERYWHERE[is_hard]}]
    agrees(op, hard, reference=in_float64(op), view=lambda ys: [ys[0] + 1j])


@pytest.mark.parametrize("op", ["Igamma", "Igammac"])
def test_incomplete_gamma(agrees, op):
    a = F([0.01, 0.3, 1, 2, 3.5, 10, 30, 0, -1, np.nan])
    x = F([0, 1e-6, 0.01, 0.5, 1, 1.01, 2, 3.5, 9, 11, 31, 70, 1e30, np.inf, -1, np.nan])
    samples = [{"a": a[:, None], "x": x[None]}, {"a": a[:0, None], "x": x[None]}]
    agrees(op, samples, rtol=1e-4, reference=in_float64(op))


def test_incomplete_beta(agrees):
    sizes = F([0.05, 0.5, 1, 2, 3.5, 10, 30, 0, -1])
    a, b, x = np.meshgrid(sizes, sizes, F([0, 1e-4, 0.1, 0.4, 0.5, 0.8, 0.999, 1, 1.5, -1]))
    agrees("Betainc", [{"a": a, "b": b, "x": x}], rtol=1e-4, reference=in_float64("Betainc"))
    agrees("Betainc", [{"x": draw(3, 2, style="unit")}], rtol=1e-4, a=F(2), b=F(0.5))


@pytest.mark.parametrize("shape", [(), (2, 1, 3, 1, 2, 2, 1)])
def test_any_rank(agrees, shape):
    agrees("Sinh", [{"x": draw(*shape)}])


def test_float16(agrees):
    agrees("Erf", shapes(all_styles("float16")), rtol=2e-3)


def test_float64_is_declined():
    declines("Erf", "float64", {"x": draw(3, dtype="float64")})
