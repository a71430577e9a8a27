"""The hashes of Keras's Hashing, HashedCrossing and lookup layers."""

import tfkit
from tfkit._ops.bundled._shared import DECLINE, header

HASHES = (
    header("text/hashes.h")
    + """
cdef extern from * namespace "hashes":
    uint64_t fingerprint(String)
    uint64_t combine(uint64_t, uint64_t)
    uint64_t keyed(String, uint64_t, uint64_t)
"""
)

FAST = """
cdef void invoke(In[String] input, Out[int64_t] output, uint64_t num_buckets):
    for i in range(input.size):
        output[i] = fingerprint(input[i]) % num_buckets
"""

STRONG = """
cdef void init(In[int64_t] key):
    if key.size != 2:
        fail("key must have 2 elements, not ", key.size)

cdef void invoke(In[String] input, Out[int64_t] output, uint64_t num_buckets, In[int64_t] key):
    for i in range(input.size):
        output[i] = keyed(input[i], key[0], key[1]) % num_buckets
"""

CROSS = """
from libc.stdint cimport INT32_MAX, INT64_MAX

cdef void init(int64_t N, bint hashed_output):
    if N or not hashed_output:
        decline("it only hashes dense columns")

# Each run of `span` crosses has the same features so far, and its first holds their hash. This
# cuts each run into one for each of the column's features, and returns their span.
cdef int64_t extend(Out[int64_t] hashes, int64_t span, AnyIn column, int64_t row):
    cdef uint64_t feature
    width = column.shape[1]
    part = span if width == 1 else span // width
    for j in reversed(range(width)):
        if column.holds[String]():
            feature = fingerprint(column.view[String]()[row * width + j])
        else:
            feature = column.view[int64_t]()[row * width + j]
        for start in range(0, hashes.size, span):
            hashes[start + j * part] = combine(hashes[start], feature)
    return part

cdef void invoke(InList[int64_t] indices, AnyInList values, InList[int64_t] shapes,
                 AnyInList dense_inputs, Out[int64_t] output_indices, Out[int64_t] output_values,
                 Out[int64_t] output_shape, uint64_t num_buckets, int64_t hash_key):
    cdef int64_t rows = 0, crosses = 1, span
    cdef uint64_t buckets = num_buckets if num_buckets else INT64_MAX
    if values.size:
        fail("there are ", values.size, " sparse values, and no indices for them")
    for k in range(dense_inputs.size):
        column = dense_inputs[k]
        if column.ndim != 2 or (k and column.shape[0] != rows):
            fail("the dense inputs must be matrices with the same number of rows")
        if column.shape[1] and crosses > INT32_MAX // column.shape[1]:
            fail("a row has too many crosses")
        rows, crosses = column.shape[0], crosses * column.shape[1]
    output_shape.resize(2)
    output_shape[0], output_shape[1] = rows, crosses if rows else 0
    output_indices.resize(rows * crosses, 2)
    output_values.resize(rows * crosses)
    for row in range(rows if crosses else 0):
        hashes = output_values.slice(row * crosses, (row + 1) * crosses)
        hashes[0], span = hash_key, crosses
        for k in range(dense_inputs.size):
            span = extend(hashes, span, dense_inputs[k], row)
        for i in range(crosses):
            hashes[i] = <uint64_t>hashes[i] % buckets
            output_indices[2 * (row * crosses + i)] = row
            output_indices[2 * (row * crosses + i) + 1] = i
"""

fast = tfkit.implements("StringToHashBucketFast", shapes="(...) -> (...)", native=HASHES + FAST)
strong = tfkit.implements(
    "StringToHashBucketStrong", shapes="(...) -> (...)", native=HASHES + STRONG
)
cross = tfkit.implements(
    "SparseCross", supports={"out_type": ["int64"]}, native=HASHES + DECLINE + CROSS
)
