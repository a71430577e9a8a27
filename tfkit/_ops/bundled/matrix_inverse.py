"""MatrixInverse: a batch of matrices, with scratch space that is kept from call to call."""

import tfkit
from tfkit._ops.bundled._elimination import ELIMINATION

SOURCE = """
cdef void invert(Factors& s, In[T] matrix, bint adjoint, Out[T] inverse):
    decompose(s, matrix, adjoint)
    for start in range(0, s.n, STRIP):
        # The identity's columns are taken in pivot order, so that they start with zeros.
        count = min(s.n - start, STRIP)
        clear(s.strip, s.n * STRIP)
        for j in range(count):
            s.strip[(start + j) * STRIP + j] = 1
        substitute(s, count, start)
        for i in range(s.n):
            for j in range(count):
                inverse[i, s.order[start + j]] = s.strip[i * STRIP + j]

cdef void invoke(State& state, In[T] input, Out[T] output, bint adjoint) noexcept nogil:
    if output.size == 0:
        return
    matrices, inverses = input.batches(2), output.batches(2)
    count, batch = share_out(state, matrices), matrices.shape[0]
    for k in prange(count, use_threads_if=count > 1):
        for b in range(k * batch // count, (k + 1) * batch // count):
            invert(state.parts[k], matrices.row(b), adjoint, inverses.row(b))
"""

matrix_inverse = tfkit.implements(
    "MatrixInverse",
    shapes="(..., n, n) -> (..., n, n)",
    supports={"T": ["float32", "float64"]},
    native=ELIMINATION + SOURCE,
)
