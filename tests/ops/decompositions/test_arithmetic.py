import numpy as np
import pytest
from ops.decompositions.harness import F, all_styles, declines, draw, first_in_ci


def integers(dtype, seed=0):
    """Values of every magnitude, and the extremes."""
    rng, limits = np.random.default_rng(seed), np.iinfo(dtype)
    x = rng.integers(limits.min, limits.max, 600, dtype) >> rng.integers(0, limits.bits, 600, dtype)
    return np.concatenate([x, all_styles(dtype, seed=seed)])


def pairs(x, y):
    return [
        {"x": x[None], "y": y[None]},
        {"x": x[:9, None], "y": y[None, :7]},
        {"x": x[:0, None], "y": y[None, :2]},
    ]


def cases(text):
    return [pytest.param(*item.split(":"), id=item) for item in text.split()]


@pytest.mark.parametrize(
    ("op", "dtype"),
    cases(
        "AddV2:uint8 AddV2:uint32 Sub:int8 Mul:uint16 Maximum:uint8 Minimum:int16 Less:uint8 "
        "LessEqual:uint32 Greater:int16 GreaterEqual:uint16 Equal:uint16 NotEqual:int8 "
        "BitwiseAnd:int32 BitwiseAnd:uint8 BitwiseAnd:uint64 BitwiseOr:int32 BitwiseOr:uint32 "
        "BitwiseOr:int64 BitwiseXor:int64 LeftShift:int32 LeftShift:int64 LeftShift:uint8 "
        "RightShift:int64 RightShift:uint32 RightShift:int8"
    ),
)
def test_integers_are_exact(agrees, op, dtype):
    agrees(op, pairs(integers(dtype), integers(dtype, 1)))


@pytest.mark.parametrize(
    ("op", "dtype"), cases("FloorDiv:int64 FloorDiv:uint32 FloorDiv:uint8 FloorMod:uint16")
)
def test_division_is_exact(agrees, op, dtype):
    x, y = integers(dtype), integers(dtype, 1)
    y[(y == 0) | ((y == -1) & (x == np.iinfo(dtype).min))] = 3
    agrees(op, [*pairs(x, y), {"x": (x // y * y)[None], "y": y[None]}])


def test_division_by_a_constant(agrees):
    agrees("FloorDiv", [{"x": integers("int64")}], y=np.int64(7))


@pytest.mark.parametrize(
    ("op", "dtype"), cases("Abs:int64 Neg:int8 Sign:int64 Square:int16 Invert:uint8 Invert:int64")
)
def test_functions_of_one_integer(agrees, op, dtype):
    agrees(op, [{"x": integers(dtype)}])


@pytest.mark.parametrize("op", ["ArgMax", "ArgMin"])
def test_arg_max_tells_large_integers_apart(agrees, op):
    x = 2**60 + draw(4, 9, 3, dtype="int64") // 4
    agrees(op, [{"input": x}, {"input": x[:0]}], dimension=-2)


@pytest.mark.parametrize(("op", "dtype"), cases("Sum:uint8 Sum:complex64 Max:uint16 Min:int16"))
def test_reductions(agrees, op, dtype):
    x = draw(3, 40, 2, dtype=dtype, style="large")
    agrees(op, [{"input": x}, {"input": x[:, :0]}], axis=[1], keep_dims=True)


@pytest.mark.parametrize("dtype", first_in_ci(["int64", "int32", "complex64"]))
def test_matrix_products(agrees, dtype):
    def sample(k):
        return {"a": draw(k, 3, dtype=dtype) * 12345, "b": draw(4, k, dtype=dtype)}

    agrees("MatMul", map(sample, (20, 1)), transpose_a=True, transpose_b=True, atol=1e-6)
    batches = {"x": draw(2, 1, 5, 3, dtype=dtype), "y": draw(3, 5, 4, dtype=dtype)}
    agrees("BatchMatMulV2", [batches], adj_x=True, atol=1e-6)


@pytest.mark.parametrize("op", ["AddV2", "Sub", "Mul", "RealDiv", "Equal"])
def test_complex_arithmetic(agrees, op):
    agrees(op, pairs(draw(20, dtype="complex64"), draw(20, dtype="complex64", seed=1)))


def test_complex_functions(agrees):
    z = all_styles("complex64")
    agrees("Conj", [{"input": z}, {"input": z[:0]}])
    agrees("Angle", [{"input": z}])
    agrees("Exp", [{"x": draw(2, 9, dtype="complex64")}])
    agrees("Complex", [{"real": all_styles(), "imag": all_styles(seed=1)}])
    agrees("Complex", [{"real": draw(2, 3)}], imag=F(2))


@pytest.mark.parametrize("dtype", ["float64", "complex128", "uint64"])
def test_dtypes_that_no_builtin_can_hold_are_declined(dtype):
    declines("AddV2", dtype, {"x": draw(3, dtype=dtype), "y": draw(3, dtype=dtype)})


@pytest.mark.parametrize(
    ("exclusive", "reverse"), first_in_ci([(False, False), (True, True), (True, False)])
)
def test_scans(agrees, exclusive, reverse):
    options = {"axis": 1, "exclusive": exclusive, "reverse": reverse}
    shapes = [(2, 13, 3), (1, 1, 1), (2, 0, 3), (0, 4, 1), (1, 64, 2)]
    samples = [{"x": draw(*shape)} for shape in shapes]
    zero_first = F([0, *[1e9] * 12, 0]).reshape(1, -1, 1)[:, :: -1 if reverse else 1]
    agrees("Cumprod", [*samples, {"x": zero_first}], **options)
    special = F([[-np.inf, -np.inf, 1, 2], [1, np.inf, np.inf, 0]])[..., None]
    far = [{"x": special}, {"x": draw(2, 9, 1, style="large")}]
    agrees("CumulativeLogsumexp", samples + far, atol=1e-7, **options)


def test_integer_running_products_wrap(agrees):
    agrees("Cumprod", [{"x": draw(700, 2, dtype="int64") | 1}], axis=-2)


def test_remainders_toward_zero(agrees):
    x, y = integers("int64"), integers("int64", 1)
    agrees("TruncateMod", pairs(x, np.where(np.abs(y) < 2, 3, y)))
    agrees("TruncateMod", pairs(draw(50, style="large"), draw(50)))


def test_powers_and_limits(agrees):
    agrees("Pow", [{"x": integers("int64")}], y=np.int64(5))
    agrees("Pow", [{"x": draw(9, dtype="complex64")}], y=np.complex64(2))
    declines("Pow", "positive integer", {"x": draw(9, dtype="complex64")}, y=np.complex64(0.5))
    agrees("Relu6", [{"features": integers("int64")}])
    agrees("ClipByValue", [{"t": all_styles()}], clip_value_min=F(0), clip_value_max=F(6))


def test_other_reductions(agrees):
    agrees("Mean", [{"input": draw(3, 5, dtype="complex64")}], axis=1, atol=1e-7)
    agrees("EuclideanNorm", [{"input": draw(3, 5)}], axis=[0], keep_dims=True)
    agrees("Cumsum", [{"x": integers("uint8")}], axis=0, reverse=True)


def test_a_product_of_rank_7(agrees):
    sample = {"x": draw(2, 1, 2, 3, 1, 2, 4), "y": draw(3, 1, 1, 2, 5, 4)}
    agrees("BatchMatMulV2", [sample], adj_y=True, atol=1e-6)


@pytest.mark.parametrize(
    ("equation", "shapes"),
    first_in_ci(
        [
            ("bii->b", [(2, 3, 3)]),
            ("...ij,...jk->k...i", [(2, 1, 3, 4), (5, 4, 2)]),
            ("abca,dbe->ec", [(2, 3, 4, 2), (5, 3, 2)]),
            ("bi,bj->jbi", [(2, 3), (2, 4)]),
        ]
    ),
)
def test_einsum(agrees, equation, shapes):
    agrees("Einsum", [{"inputs": [draw(*shape) for shape in shapes]}], equation=equation, atol=1e-6)
