"""Native kernel source, up to the C++ that it becomes."""

from tfkit._arrays import dtypes
from tfkit._native.dialect.translator import Translator
from tfkit._spec.op_spec import OpSpec

SPEC = OpSpec.parse(
    "Fuzzed",
    attrs=["T: type", "k: int", "taps: list(float)"],
    inputs=["x: T"],
    outputs=["y: T", "text: string"],
)
SEEDS = [
    b"""
cdef int[3] TABLE = [1, 2, 3]
cdef struct State:
    double gain
cdef void init(State& state, In[float] taps):
    state.gain = taps[0] ** -1
cdef int half(int a) except -1:
    return half(a // 2) if a > 9 else a % TABLE[a] << 1
cdef void invoke(State* state, In[T] x, Out[T] y, Out[String] text, int64_t k) noexcept nogil:
    y.resize(x.shape)
    for i in range(x.size - k):
        y[i] = x[i + k] * half(i)
""",
    b"""
# cython: boundscheck=False
cdef extern from "math.h":
    double sin(double)
cdef void invoke(In[T] x, Out[T] y, Out[String] text, int64_t k) noexcept nogil:
    assert k > 0, f"k is {k}"
    for i in range(0, x.shape[0], k):
        if T in (float, double):
            y[i, 0] += sin(abs(x.row(i)[int(0.5)]))
    text[0] = "a"
    if text[0] != b"\\0":
        fail(concat(text[0].slice(0, 1), 1.5), String("b"))
""",
]


def run(data: bytes) -> None:
    source = data.decode(errors="replace").replace("\0", "")
    Translator(SPEC, source, checked=len(data) % 2 == 0).translate(
        {"T": dtypes.FLOAT32}, "kernel@0"
    )
