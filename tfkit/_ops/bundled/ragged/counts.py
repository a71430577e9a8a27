"""The bincount ops, behind the "count", "multi_hot" and "tf_idf" outputs of Keras's layers."""

import tfkit
from tfkit._ops.bundled._shared import INTEGERS, SPLITS

COUNTING = (
    INTEGERS
    + """
cdef int64_t bin_count(AnyIn size, AnyIn values, In[T] weights):
    if size.ndim or not 0 <= integer(size, 0) < 1 << 31:
        fail("size must be a scalar from 0 to 2**31 - 1")
    if weights.size and weights.size != values.size:
        fail("there are ", weights.size, " weights for ", values.size, " values")
    return integer(size, 0)

cdef void count(T* bins, int64_t size, AnyIn values, In[T] weights, int64_t start, int64_t stop,
                bint binary):
    for i in range(start, stop):
        value = integer(values, i)
        if value < 0:
            fail("the values must not be negative, and one is ", value)
        if value < size:
            bins[value] = 1 if binary else bins[value] + (weights.data[i] if weights.size else 1)
"""
)

FLAT = """
cdef void invoke(AnyIn arr, AnyIn size, In[T] weights, Out[T] bins):
    bins.resize(bin_count(size, arr, weights))
    bins.zero()
    count(bins.data, bins.size, arr, weights, 0, arr.size, False)
"""

DENSE = """
cdef void invoke(AnyIn input, AnyIn size, In[T] weights, Out[T] output, bint binary_output):
    bins = bin_count(size, input, weights)
    if input.ndim > 2:
        fail("the input has at most two dimensions, not ", input.ndim)
    if weights.size and (weights.ndim != input.ndim or input.ndim == 2
                         and weights.shape[0] != input.shape[0]):
        fail("the weights must be empty, or have the input's shape")
    output.resize(input.shape.slice(0, input.ndim == 2), bins)
    output.zero()
    width = input.shape[1] if input.ndim == 2 else input.size
    for row in range(input.size // max(width, 1)):
        count(output.data + row * bins, bins, input, weights, row * width, (row + 1) * width,
              binary_output)
"""

RAGGED = """
cdef void invoke(In[int64_t] splits, AnyIn values, AnyIn size, In[T] weights, Out[T] output,
                 bint binary_output):
    bins = bin_count(size, values, weights)
    check_splits(splits, values.size)
    output.resize(splits.size - 1, bins)
    output.zero()
    for row in range(splits.size - 1):
        count(output.data + row * bins, bins, values, weights, splits[row], splits[row + 1],
              binary_output)
"""

bincount = tfkit.implements("Bincount", native=COUNTING + FLAT)
dense_bincount = tfkit.implements("DenseBincount", native=COUNTING + DENSE)
ragged_bincount = tfkit.implements(
    "RaggedBincount", native=COUNTING + SPLITS.format(index="int64_t") + RAGGED
)
