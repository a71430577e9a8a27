"""Native source that the matrix kernels share: row operations, and LU with row pivoting.

In Crout's order, every step subtracts multiples of finished rows from one row. With the lower
factor stored transposed, one vectorized loop therefore does nearly all of the work.
"""

ROWS = """
from cython.parallel cimport prange
from libc.stdint cimport uintptr_t
from libcpp.vector cimport vector

# Vector types keep the sums in registers, which compilers don't manage for a plain array.
cdef extern from *:
    '''
    constexpr int64_t STRIP = 32, ALIGN = 8;

    // row[:width] -= factors[::factor_step][:count] @ rows[:count, :width]
    template <int64_t width, class Real>
    inline void subtract(Real* row, const Real* factors, int64_t factor_step,
                         const Real* rows, int64_t row_step, int64_t count) {
      typedef Real Lanes __attribute__((vector_size(32), aligned(sizeof(Real))));
      constexpr int parts = width * sizeof(Real) / 32;
      Lanes sums[parts];
      _Pragma("GCC unroll 8") for (int j = 0; j < parts; ++j) sums[j] = ((Lanes*)row)[j];
      for (int64_t k = 0; k < count; ++k)
        _Pragma("GCC unroll 8") for (int j = 0; j < parts; ++j)
          sums[j] -= factors[k * factor_step] * ((const Lanes*)(rows + k * row_step))[j];
      _Pragma("GCC unroll 8") for (int j = 0; j < parts; ++j) ((Lanes*)row)[j] = sums[j];
    }
    '''
    const int64_t STRIP
    const int64_t ALIGN  # loads are quickest from a multiple of this many values
    void subtract_strip "subtract<STRIP>"(T*, const T*, int64_t, const T*, int64_t, int64_t)
    void subtract_few "subtract<ALIGN>"(T*, const T*, int64_t, const T*, int64_t, int64_t)

# May run past `width` by less than a strip.
cdef void subtract(T* row, int64_t width, const T* factors, int64_t factor_step,
                   const T* rows, int64_t row_step, int64_t count):
    for j in range(0, width, STRIP):
        if width - j <= ALIGN:
            subtract_few(row + j, factors, factor_step, rows + j, row_step, count)
        else:
            subtract_strip(row + j, factors, factor_step, rows + j, row_step, count)

cdef cppclass Factors:
    vector[T] memory
    T* upper  # U, as n rows that are `step` apart and end in a strip of padding
    T* lower  # L transposed, likewise
    T* strip  # STRIP right-hand sides, as n rows
    vector[int64_t] order  # which row of the matrix each row of the factors came from
    int64_t n, step
    char[64] gap  # so that two threads don't write to one cache line

cdef cppclass State:
    vector[Factors] parts  # scratch space for each part of the batch

# Makes scratch space for each part into which the batch is split, and returns their number.
cdef int64_t share_out(State& state, In[T] matrices):
    count = min(matrices.shape[0], 8) if matrices.size >= 8192 else 1
    state.parts.resize(count)
    return count

cdef void swap(T* a, T* b, int64_t count, int64_t step):
    for i in range(count):
        a[i * step], b[i * step] = b[i * step], a[i * step]

cdef void reserve(Factors& s, int64_t n):
    s.n, s.step = n, n + -n % ALIGN + STRIP
    s.order.resize(n)
    s.memory.resize(n * (2 * s.step + STRIP) + ALIGN)
    s.upper = s.memory.data() + ALIGN - <uintptr_t>s.memory.data() // sizeof(T) % ALIGN
    s.lower = s.upper + n * s.step
    s.strip = s.lower + n * s.step

cdef void clear(T* values, int64_t count):
    for i in range(count):
        values[i] = 0
"""

LU = """
from libc.float cimport DBL_MIN, FLT_MIN

cdef void decompose(Factors& s, In[T] matrix, bint adjoint):
    reserve(s, matrix.shape[0])
    n, step, upper, lower = s.n, s.step, s.upper, s.lower
    values = matrix.data
    for i in range(n):
        s.order[i] = i
        for j in range(n):
            upper[i * step + j] = values[j * n + i] if adjoint else values[i * n + j]
        clear(upper + i * step + n, step - n)

    for k in range(n):
        row, column = upper + k * step, lower + k * step
        first = k - k % ALIGN  # what lies before k is never used, and so may be overwritten
        clear(column + first, step - first)
        for i in range(k, n):
            column[i] = upper[i * step + k]
        subtract(column + first, n - first, upper + k, step, lower + first, step, k)
        best, largest = k, abs(column[k])
        for i in range(k + 1, n):
            if abs(column[i]) > largest:
                best, largest = i, abs(column[i])
        # TensorFlow takes a subnormal pivot for zero, and a NaN too if it is the first.
        if largest < (FLT_MIN if sizeof(T) == 4 else DBL_MIN) or (k == 0 and largest != largest):
            fail("the matrix is not invertible")
        if best != k:
            s.order[k], s.order[best] = s.order[best], s.order[k]
            swap(row + k, upper + best * step + k, n - k, 1)
            swap(lower + k, lower + best, k + 1, step)
        pivot = column[k]
        for i in range(k + 1, n):
            column[i] /= pivot
        subtract(row + first, n - first, lower + k, step, upper + first, step, k)
        row[k] = pivot

# Solves for the `count` right-hand sides in s.strip, whose first `zeros` rows are zero.
cdef void substitute(Factors& s, int64_t count, int64_t zeros):
    for i in range(zeros, s.n):
        subtract(s.strip + i * STRIP, count, s.lower + zeros * s.step + i, s.step,
                 s.strip + zeros * STRIP, STRIP, i - zeros)
    for i in reversed(range(s.n)):
        row, diagonal = s.strip + i * STRIP, s.upper + i * s.step + i
        subtract(row, count, diagonal + 1, 1, row + STRIP, STRIP, s.n - i - 1)
        pivot = diagonal[0]
        for j in range(count):
            row[j] /= pivot
"""
ELIMINATION = ROWS + LU
