"""MatrixSolve: a batch of linear systems, with scratch space that is kept from call to call."""

import tfkit
from tfkit._ops.bundled._elimination import ELIMINATION

SOURCE = """
cdef void solve(Factors& s, In[T] matrix, In[T] rhs, bint adjoint, Out[T] solution):
    decompose(s, matrix, adjoint)
    for start in range(0, rhs.shape[1], STRIP):
        count = min(rhs.shape[1] - start, STRIP)
        clear(s.strip, s.n * STRIP)
        for i in range(s.n):
            for j in range(count):
                s.strip[i * STRIP + j] = rhs[s.order[i], start + j]
        substitute(s, count, 0)
        for i in range(s.n):
            for j in range(count):
                solution[i, start + j] = s.strip[i * STRIP + j]

cdef void invoke(State& state, In[T] matrix, In[T] rhs, Out[T] output, bint adjoint) noexcept nogil:
    if output.size == 0:
        return
    matrices, given, solutions = matrix.batches(2), rhs.batches(2), output.batches(2)
    count, batch = share_out(state, matrices), matrices.shape[0]
    for k in prange(count, use_threads_if=count > 1):
        for b in range(k * batch // count, (k + 1) * batch // count):
            solve(state.parts[k], matrices.row(b), given.row(b), adjoint, solutions.row(b))
"""

matrix_solve = tfkit.implements(
    "MatrixSolve",
    shapes="(..., n, n), (..., n, k) -> (..., n, k)",
    supports={"T": ["float32", "float64"]},
    native=ELIMINATION + SOURCE,
)
