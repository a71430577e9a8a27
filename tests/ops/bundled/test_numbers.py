import numpy as np
import pytest
import scipy.special
import tensorflow as tf
from ops.bundled.comparing import agrees, assert_same, bundled, generators, pick, size, spoil
from support import is_catalogues_release

import tfkit

each_float = pytest.mark.parametrize("dtype", ["float32", "float64"])


def normal(rng, shape, dtype):
    real = rng.standard_normal(shape)
    return (real + 1j * rng.standard_normal(shape) if "complex" in dtype else real).astype(dtype)


def batch_shape(rng):
    return tuple(size(rng, 3) for _ in range(rng.integers(3)))


def tolerance(dtype):
    return dict.fromkeys(["rtol", "atol"], 200 * np.finfo(dtype).eps)


@each_float
def test_erf_is_as_accurate_as_tensorflows(dtype):
    x = np.concatenate([np.linspace(-7, 7, 1_000_001), np.logspace(-30, 30, 100_000)]).astype(dtype)
    exact = scipy.special.erf(x.astype("float64"))
    ours, theirs = bundled("Erf")(x), tf.raw_ops.Erf(x=x).numpy()
    unit = np.spacing(abs(exact).astype(dtype))
    assert np.max(abs(ours - exact) / unit) <= 4
    if is_catalogues_release():  # 2.19 is one unit closer for doubles
        assert np.max(abs(ours - exact) / unit) <= np.max(abs(theirs - exact) / unit)
    assert abs(ours).max() == 1
    assert_same(bundled("Erf")(-x), -ours)


@each_float
def test_erf_at_the_edges(dtype):
    largest = np.finfo(dtype).max
    x = np.array([np.nan, np.inf, -np.inf, largest, -largest, 6, 0, -0.0] * 5, dtype)
    assert_same(bundled("Erf")(x), scipy.special.erf(x))  # for huge doubles, TensorFlow gives NaN
    assert np.signbit(bundled("Erf")(x)[-1])
    for rng in generators(30):
        x = spoil(rng, normal(rng, (*batch_shape(rng), size(rng, 40)), dtype))
        x = np.clip(x, -1e30, 1e30)
        assert agrees("Erf", x=x, rtol=8 * np.finfo(dtype).eps)


def invertible(rng, dtype):
    """Well conditioned, but with rows in an order that needs pivoting."""
    n = pick(rng, size(rng, 6), size(rng, 100), 32, 33)
    matrix = normal(rng, (*batch_shape(rng), n, n), dtype) + 4 * n**0.5 * np.eye(n, dtype=dtype)
    return matrix[..., rng.permutation(n), :]


@each_float
def test_inverse_and_solve(dtype):
    for rng in generators(80):
        matrix = invertible(rng, dtype)
        rhs = normal(rng, (*matrix.shape[:-1], pick(rng, 0, 1, 5, 32, 70)), dtype)
        options = {"adjoint": pick(rng, False, True), **tolerance(dtype)}
        assert agrees("MatrixInverse", input=matrix, **options)
        assert agrees("MatrixSolve", matrix=matrix, rhs=rhs, **options)


def test_a_batch_that_is_shared_among_threads():
    rng = np.random.default_rng(0)
    matrix = normal(rng, (101, 10, 10), "float64") + 12 * np.eye(10)
    definite, rhs = matrix @ matrix.swapaxes(1, 2), normal(rng, (101, 10, 3), "float64")
    for name, inputs, expected in (
        ("MatrixInverse", [matrix], np.linalg.inv(matrix)),
        ("MatrixSolve", [matrix, rhs], np.linalg.solve(matrix, rhs)),
        ("Cholesky", [definite], np.linalg.cholesky(definite)),
    ):
        np.testing.assert_allclose(tfkit.get_op(name).on("numpy")(*inputs), expected, atol=1e-12)
    matrix[77] = 0
    with pytest.raises(tfkit.RefusedError, match="not invertible"):
        tfkit.get_op("MatrixInverse").on("numpy")(matrix)


@each_float
def test_the_same_small_matrices_are_singular(dtype):
    results = []
    for rng in generators(300):
        n = rng.integers(1, 6)
        matrix = rng.integers(-1, 2, (n, n)).astype(dtype)
        options = {"adjoint": pick(rng, False, True), **tolerance(dtype)}
        results.append(agrees("MatrixInverse", input=matrix, **options))
        agrees("MatrixSolve", matrix=matrix, rhs=np.ones((n, size(rng, 2)), dtype), **options)
    assert 100 < sum(results) < 250


@pytest.mark.parametrize("special", [np.nan, np.inf, -np.inf, 1e-40])
@pytest.mark.parametrize("where", range(4))
def test_matrices_with_special_values(special, where):
    if np.isnan(special) and where == 2 and not is_catalogues_release():
        pytest.skip("TensorFlow 2.19 refuses this matrix, and 2.22 does not")
    matrix = np.float32([[2, 0], [1, 3]])
    matrix.flat[where] = special
    if special == 1e-40 and where == 0:
        matrix[1, 0] = 0
    agrees("MatrixInverse", input=matrix, **tolerance("float32"))
    agrees("MatrixSolve", matrix=matrix, rhs=np.float32([[1], [2]]), **tolerance("float32"))


@pytest.mark.parametrize("shape", [(), (3,), (2, 3), (0, 2, 3)])
def test_a_matrix_must_be_square(shape):
    x = np.ones(shape, "float32")
    assert not agrees("MatrixInverse", input=x)
    assert not agrees("MatrixSolve", matrix=x, rhs=x)
    assert not agrees("Cholesky", input=x)


@pytest.mark.parametrize("shape", [(2,), (2, 1), (1, 3, 1), (2, 2, 1)])
def test_right_hand_sides_must_fit_and_do_not_broadcast(shape):
    assert not agrees("MatrixSolve", matrix=np.eye(2)[None], rhs=np.ones(shape))


@pytest.mark.parametrize("dtype", ["float32", "float64", "complex64", "complex128"])
def test_cholesky_reads_only_the_lower_triangle(dtype):
    for rng in generators(30):
        root = invertible(rng, dtype)
        matrix = root @ root.conj().swapaxes(-1, -2)
        matrix += np.triu(spoil(rng, np.ones_like(matrix)), 1)
        assert agrees("Cholesky", input=matrix, **tolerance(dtype))


@pytest.mark.parametrize("bad", [[[1, 2], [2, 1]], [[0, 0], [0, 1]], [[np.nan, 1], [1, 2]]])
def test_cholesky_gives_nans_for_a_matrix_that_is_not_definite(bad):
    matrices = np.float32([[[4, 2], [2, 5]], bad])
    # Above the diagonal, TensorFlow leaves such a result uninitialized.
    assert_same(bundled("Cholesky")(matrices), np.tril(tf.raw_ops.Cholesky(input=matrices)))


@pytest.mark.parametrize(("dtype", "real"), [("complex64", "float32"), ("complex128", "float64")])
def test_irfft(dtype, real):
    results = []
    for rng in generators(100):
        x = normal(rng, (*batch_shape(rng), rng.integers(1, 40)), dtype)
        length = np.int32([pick(rng, -1, *rng.integers(1, 60, 9))])
        results.append(agrees("IRFFT", input=x, fft_length=length, Treal=real, **tolerance(real)))
    assert 30 < sum(results) < 90


@pytest.mark.parametrize("special", [np.nan, np.inf])
def test_irfft_keeps_a_special_value_to_its_own_row(special):
    x = np.complex64([[1, 2j, 3], [1, special, 3]])
    clean, spoiled = bundled("IRFFT")(x, [4])
    np.testing.assert_allclose(clean, tf.signal.irfft(x[0], [4]), atol=1e-6)
    assert not np.isfinite(spoiled[~np.isfinite(tf.signal.irfft(x[1], [4]))]).any()


@pytest.mark.parametrize("dtype", ["complex64", "complex128"])
def test_irfft_of_every_kind_of_length(dtype):
    rng, irfft = np.random.default_rng(0), bundled("IRFFT")
    for length in (*range(1, 140), 400, 1000, 1024, 2 * 1009, 3**7, 40_009):
        shape = pick(rng, 1, 3, 16, 35) if length < 2000 else 2, length // 2 + 1
        x = (rng.normal(size=shape) + 1j * rng.normal(size=shape)).astype(dtype)
        actual = irfft(x, [length], Treal=x.real.dtype)
        expected = np.fft.irfft(x.astype("complex128"), length)
        np.testing.assert_allclose(actual, expected, atol=20 * np.finfo(dtype).eps)


@pytest.mark.parametrize(
    "change", [{"Treal": "float64"}, {"fft_length": [2, 2]}, {"fft_length": 2}]
)
def test_irfft_refuses(change):
    assert not agrees("IRFFT", **{"input": np.ones(3, "complex64"), "fft_length": [4]} | change)


def test_irfft_where_tensorflow_has_no_answer():
    # It aborts on the first, and leaves the second uninitialized.
    assert_same(bundled("IRFFT")(np.ones((2, 3), "complex64"), [0]), np.zeros((2, 0), "float32"))
    assert_same(bundled("IRFFT")(np.ones((2, 0), "complex64"), [4]), np.zeros((2, 4), "float32"))
