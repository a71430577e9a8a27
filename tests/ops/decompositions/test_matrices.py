import numpy as np
import pytest
from ops.decompositions.harness import F, draw, first_in_ci

SQUARES = [(2, 3, 3), (1, 1, 1), (3, 12, 12), (0, 3, 3), (2, 2, 2)]
NEEDS_SWAPS = F([[[0, 2, 1], [0, 0, -3], [5, 1, 1]]])


def squares(style="mixed"):
    return [draw(*shape, style=style) for shape in SQUARES]


@pytest.mark.parametrize("adjoint", first_in_ci([False, True]))
def test_inverses_and_solutions(agrees, adjoint):
    matrices = [*squares(), NEEDS_SWAPS]
    agrees("MatrixInverse", [{"input": a} for a in matrices], adjoint=adjoint, atol=3e-5)
    samples = [{"matrix": a, "rhs": draw(*a.shape[:2], 2)} for a in matrices]
    agrees("MatrixSolve", samples, adjoint=adjoint, atol=3e-5)


@pytest.mark.parametrize("op", ["MatrixDeterminant", "LogMatrixDeterminant"])
def test_determinants(agrees, op):
    singular = F([[[1, 2, 3], [2, 4, 6], [0, 0, 1]], np.zeros((3, 3)), np.eye(3) * 1e-10])
    agrees(op, [{"input": a} for a in [*squares(), NEEDS_SWAPS, singular]], rtol=1e-4)


def test_cholesky_reads_the_lower_triangle(agrees):
    samples = [{"input": a + np.triu(a, 1)} for a in squares("definite")]
    agrees("Cholesky", samples, atol=1e-6)


def test_cholesky_spoils_only_the_matrix_that_is_not_definite(agrees):
    a = F([[[4, 1], [1, 3]], [[1, 2], [2, 1]]])
    agrees("Cholesky", [{"input": a}], view=lambda ys: [np.tril(ys[0])])


@pytest.mark.parametrize(
    ("lower", "adjoint"), first_in_ci([(True, False), (True, True), (False, False)])
)
def test_triangular_solutions(agrees, lower, adjoint):
    samples = [{"matrix": a[:, None], "rhs": draw(2, a.shape[1], 3)} for a in squares("definite")]
    agrees("MatrixTriangularSolve", samples, lower=lower, adjoint=adjoint, atol=1e-6)


def test_cross(agrees):
    agrees("Cross", [{"a": draw(n, 2, 3), "b": draw(n, 2, 3, seed=1)} for n in (4, 0)], atol=1e-7)


RECTANGLES = [draw(2, 3, 5), draw(2, 5, 3), draw(1, 1, 1), draw(1, 14, 14), draw(0, 3, 5)]
DEGENERATE = [
    F([np.zeros((3, 3)), np.ones((3, 3)), np.eye(3), np.diag([1, -1, 0]), np.eye(3)[::-1]]),
    draw(1, 4, 4) * F(1e25),
    draw(1, 4, 4) * F(1e-25),
]


def flipped(a):
    return a.swapaxes(-1, -2)


@pytest.mark.parametrize("full", first_in_ci([False, True]))
def test_qr_has_tensorflows_signs(agrees, full):
    samples = [{"input": a} for a in [*RECTANGLES, DEGENERATE[0][[0, 2, 3, 4]]]]
    agrees("Qr", samples, full_matrices=full, atol=1e-5)


@pytest.mark.parametrize("full", first_in_ci([False, True]))
def test_svd(agrees, full):
    def up_to_signs(outputs):
        s, u, v = outputs
        n = s.shape[-1]
        return [s, u[..., :n] * s[:, None] @ flipped(v[..., :n]), flipped(u) @ u, flipped(v) @ v]

    samples = [{"input": a} for a in RECTANGLES[full:] + DEGENERATE]
    agrees("Svd", samples, full_matrices=full, atol=1e-5, view=up_to_signs)


def test_eigenvectors(agrees):
    def up_to_signs(outputs):
        e, v = outputs
        return [e, v * e[:, None] @ flipped(v), flipped(v) @ v]

    samples = [{"input": a} for a in squares() + DEGENERATE]
    agrees("SelfAdjointEigV2", samples, atol=1e-5, view=up_to_signs)


def test_values_without_vectors(agrees):
    agrees("Svd", [{"input": draw(4, 3)}], compute_uv=False, view=lambda ys: ys[:1])
    agrees("SelfAdjointEigV2", [{"input": draw(4, 4)}], compute_v=False, view=lambda ys: ys[:1])
