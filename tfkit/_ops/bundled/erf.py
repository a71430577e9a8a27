"""Erf: an elementwise kernel with no branch and no library call, so that it vectorizes.

erf(x) = t / sqrt(1 + t^2), where t = x P(x^2), and P is a minimax fit from scripts/fit_erf.py.
"""

import tfkit

SOURCE = """
from cython.parallel cimport prange
from libc.math cimport copysign, copysignf, sqrt, sqrtf

# Horner's rule on alternate coefficients, as two short chains run side by side.
cdef T polynomial(T z, const T* p, int count):
    cdef T first = p[0], second = p[1]
    for k in range(1, 14):  # a loop of unknown length would poll for Ctrl-C, and not vectorize
        if k < count // 2:
            first = first * (z * z) + p[2 * k]
            second = second * (z * z) + p[2 * k + 1]
    total = first * z + second
    return total * z + p[count - 1] if count % 2 else total

cdef T erf_float(T x):
    cdef T[9] p = [
        2.1879819e-07, -1.5928084e-06, 2.5122743e-05, 9.3347895e-05, 0.001460173, 0.012589818,
        0.080480285, 0.3422197, 1.1283792,
    ]
    t = x * polynomial(x * x, p, 9)
    return copysignf(1, x) if x * x > 16 else t / sqrtf(<T>1 + t * t)

cdef T erf_double(T x):
    cdef T[28] p = [
        4.949786692943823e-31, -1.3428716129925349e-28, 1.694309702645328e-26,
        -1.3224081110966484e-24, 7.163498346669298e-23, -2.863733774035742e-21,
        8.767921474732947e-20, -2.1051165043708742e-18, 4.0227894225602976e-17,
        -6.168523352098385e-16, 7.60338866417005e-15, -7.489329021484633e-14, 5.791724069560808e-13,
        -3.3744788977088654e-12, 1.3370916114986615e-11, -2.3783926190996325e-11,
        -5.314800705259643e-11, 2.71877817193225e-10, 6.4528291632338815e-09,
        1.7192422184987858e-08, 7.193263671197086e-07, 1.2156877793053344e-05,
        0.00013191216270914898, 0.0013987203807438954, 0.01263993522484552, 0.08046170505356015,
        0.342222099468834, 1.1283791670955126,
    ]
    t = x * polynomial(x * x, p, 28)
    return copysign(1, x) if x * x > 36 else t / sqrt(1 + t * t)

cdef void erf_of(const T* x, T* y, int64_t count):
    for i in range(count):
        y[i] = erf_float(x[i]) if sizeof(T) == 4 else erf_double(x[i])

cdef void invoke(In[T] x, Out[T] y) noexcept nogil:
    for start in prange(0, x.size, 4096, use_threads_if=x.size > 50_000):
        erf_of(x.data + start, y.data + start, min(4096, x.size - start))
"""

erf = tfkit.implements(
    "Erf", shapes="(...) -> (...)", supports={"T": ["float32", "float64"]}, native=SOURCE
)
