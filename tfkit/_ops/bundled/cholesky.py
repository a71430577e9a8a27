"""Cholesky: a NumPy kernel for a batch of matrices, and a native one for real numbers."""

import contextlib
from typing import Any

import numpy as np

import tfkit
from tfkit._ops.bundled._elimination import ROWS


@tfkit.implements(
    "Cholesky",
    shapes="(..., n, n) -> (..., n, n)",
    supports={"T": ["float32", "float64", "complex64", "complex128"]},
)
def cholesky(input: Any) -> Any:
    if input.size == 0:
        return np.empty_like(input)
    with contextlib.suppress(np.linalg.LinAlgError):
        return np.linalg.cholesky(input)
    # As in TensorFlow, a matrix that is not positive definite gives NaNs, and spoils no other.
    output = np.tril(np.full_like(input, np.nan))
    for index in np.ndindex(input.shape[:-2]):
        with contextlib.suppress(np.linalg.LinAlgError):
            output[index] = np.linalg.cholesky(input[index])
    return output


NATIVE = """
from libc.math cimport NAN, sqrt

# Leaves the transposed factor in s.upper. Returns whether the matrix is positive definite.
cdef bint factor(Factors& s, const T* matrix):
    n, step, upper = s.n, s.step, s.upper
    for k in range(n):
        row, first = upper + k * step, k - k % ALIGN
        clear(row + first, step - first)
        for j in range(k, n):
            row[j] = matrix[j * n + k]
        subtract(row + first, n - first, upper + k, step, upper + first, step, k)
        if row[k] <= 0:
            return False
        pivot = row[k] = <T>sqrt(row[k])
        for j in range(k + 1, n):
            row[j] /= pivot
    return True

cdef void lower_factor(Factors& s, In[T] matrix, Out[T] output):
    n, lower = matrix.shape[0], output.data
    reserve(s, n)
    is_definite = factor(s, matrix.data)
    output.zero()
    for i in range(n):
        for j in range(i + 1):
            lower[i * n + j] = s.upper[j * s.step + i] if is_definite else <T>NAN

cdef void invoke(State& state, In[T] input, Out[T] output):
    if output.size == 0:
        return
    matrices, factors = input.batches(2), output.batches(2)
    count, batch = share_out(state, matrices), matrices.shape[0]
    for k in prange(count, use_threads_if=count > 1):
        for b in range(k * batch // count, (k + 1) * batch // count):
            lower_factor(state.parts[k], matrices.row(b), factors.row(b))
"""
cholesky.register_native(ROWS + NATIVE)
