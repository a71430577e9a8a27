"""Native source that several bundled kernels start with."""

from pathlib import Path

# What a kernel that moves elements as bytes can take.
ELEMENT_DTYPES = [
    *("bool", "string", "float16", "bfloat16", "float32", "float64", "complex64", "complex128"),
    *("int8", "int16", "int32", "int64", "uint8", "uint16", "uint32", "uint64"),
]


def header(name: str) -> str:
    """A C++ file of this package, as source for a kernel."""
    text = Path(__file__).parent.joinpath(name).read_text(encoding="utf-8")
    return f"cdef extern from *:\n    r'''\n{text}'''\n"


# Called in `init`, this passes the node on to the next kernel in line.
DECLINE = """
cdef extern from *:
    '''
    [[noreturn]] inline void decline(const char* reason) {
      tk::Failure failure{TK_UNSUPPORTED, ""};
      __builtin_strncat(failure.message, reason, sizeof failure.message - 1);
      throw failure;
    }
    '''
    void decline(const char* reason)
"""

# Format it with the type of the indices.
SPLITS = """
cdef void check_splits(In[{index}] splits, int64_t count):
    if splits.size == 0 or splits[0] != 0 or splits[splits.size - 1] != count:
        fail("the row splits must run from 0 to ", count)
    for i in range(splits.size - 1):
        if splits[i] > splits[i + 1]:
            fail("the row splits must not fall, and ", splits[i + 1], " follows ", splits[i])
"""

# Reads int32s and int64s alike, so that a kernel need not be compiled for each.
INTEGERS = """
cdef int64_t integer(AnyIn integers, int64_t i):
    if integers.itemsize == 4:
        return (<const int32_t*>integers.data)[i]
    return (<const int64_t*>integers.data)[i]
"""

SPACES = """
cdef bint is_space(uint8_t byte):
    return byte == 32 or 9 <= byte <= 13

cdef String stripped(String text):
    start, stop = <int64_t>0, text.size
    while start < stop and is_space(text[start]):
        start += 1
    while start < stop and is_space(text[stop - 1]):
        stop -= 1
    return text.slice(start, stop)
"""
