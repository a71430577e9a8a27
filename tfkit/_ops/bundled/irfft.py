"""IRFFT: a NumPy kernel and a native one, whose output's size is an input's value."""

from typing import Any

import numpy as np

import tfkit
from tfkit._ops.bundled._shared import header


@tfkit.implements("IRFFT", shapes="(..., bins), (1) -> (..., ?)")
def irfft(input: Any, fft_length: Any, *, Treal: Any) -> Any:
    length, bins = int(fft_length[0]), input.shape[-1]
    if input.real.dtype != Treal:
        raise ValueError(f"Treal must be {input.real.dtype} for {input.dtype}, not {Treal}")
    if length < 0:
        raise ValueError(f"fft_length must not be negative, and is {length}")
    if 0 < bins <= length // 2:
        raise ValueError(f"an fft_length of {length} needs {length // 2 + 1} bins, not {bins}")
    if input.size == 0 or length == 0:
        return np.zeros((*input.shape[:-1], length), Treal)
    with np.errstate(all="ignore"):
        return np.fft.irfft(input, length).astype(Treal, copy=False)


NATIVE = """
cdef extern from * namespace "fft":
    cdef cppclass Inverse[Real]:
        void run(const void* input, int64_t rows, int64_t bins, Real* output, int64_t length)

cdef cppclass State:
    Inverse[Treal] inverse

cdef void invoke(State& state, AnyIn input, In[int32_t] fft_length, Out[Treal] output):
    length, bins = fft_length[0], input.shape[-1]
    if input.itemsize != 2 * sizeof(Treal):
        fail("Treal must be float32 for complex64, and float64 for complex128")
    if length < 0:
        fail("fft_length must not be negative, and is ", length)
    if 0 < bins <= length // 2:
        fail("an fft_length of ", length, " needs ", length // 2 + 1, " bins, not ", bins)
    output.resize(input.shape.slice(0, -1), length)
    if input.size == 0 or length == 0:
        output.zero()
        return
    for start in range(0, input.size // bins, 1024):
        state.inverse.run(<const Treal*>input.data + 2 * start * bins,
                          min(input.size // bins - start, 1024), bins,
                          output.data + start * length, length)
"""
irfft.register_native(header("fft.h") + NATIVE)
