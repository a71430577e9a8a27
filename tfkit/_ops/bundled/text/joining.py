"""The ops that join strings: across tensors, along axes, and into n-grams."""

import tfkit
from tfkit._ops.bundled._shared import SPLITS

JOINED = """
from libc.string cimport memcpy
from libcpp.vector cimport vector

cdef void join(Out[String] output, int64_t index, vector[String]& parts, String separator):
    cdef int64_t count = parts.size(), size = separator.size * max(count - 1, 0)
    for k in range(count):
        size += parts[k].size
    at = output[index].allocate(size).data
    for k in range(count):
        if k:
            memcpy(at, separator.data, separator.size)
            at += separator.size
        memcpy(at, parts[k].data, parts[k].size)
        at += parts[k].size
"""

JOIN = """
cdef void invoke(InList[String] inputs, Out[String] output, String separator):
    cdef vector[String] parts
    for k in range(inputs.size):
        if inputs[k].ndim and not output.has_shape:
            output.resize(inputs[k].shape)
        for axis in range(inputs[k].ndim):
            if inputs[k].ndim != output.ndim or inputs[k].shape[axis] != output.shape[axis]:
                fail("the inputs must be scalars or have one shape, and input ", k, " differs")
    if not output.has_shape:
        output.resize()
    cdef vector[const String*] columns
    for k in range(inputs.size):
        columns.push_back(inputs[k].data if inputs[k].ndim else NULL)
        parts.push_back(String() if inputs[k].ndim else inputs[k][0])
    for i in range(output.size):
        for k in range(inputs.size):
            if columns[k] != NULL:
                parts[k] = columns[k][i]
        join(output, i, parts, separator)
"""

REDUCE = """
# Each offset is followed, a whole list later, by those one step further along the axis.
cdef void spread(vector[int64_t]& offsets, Shape shape, int64_t axis):
    cdef int64_t stride = 1, count = offsets.size()
    for later in range(axis + 1, shape.ndim):
        stride *= shape[later]
    offsets.resize(count * shape[axis])
    for i in range(count, count * shape[axis]):
        offsets[i] = offsets[i - count] + stride

cdef void invoke(In[String] inputs, In[int32_t] reduction_indices, Out[String] output,
                 bint keep_dims, String separator):
    cdef int64_t[32] dims
    cdef bint[32] is_reduced
    cdef vector[int64_t] starts, offsets
    cdef vector[String] parts
    cdef int64_t rank = 0
    for axis in range(inputs.ndim):
        is_reduced[axis] = False
    for axis in reduction_indices:
        if not -inputs.ndim <= axis < inputs.ndim or is_reduced[axis % inputs.ndim]:
            fail("axis ", axis, " is given twice, or is out of range for rank ", inputs.ndim)
        is_reduced[axis % inputs.ndim] = True
    for axis in range(inputs.ndim):
        if keep_dims or not is_reduced[axis]:
            dims[rank] = 1 if is_reduced[axis] else inputs.shape[axis]
            rank += 1
    output.resize(Shape(dims, rank))
    if inputs.size == 0:
        return
    starts.push_back(0)
    offsets.push_back(0)
    for axis in reduction_indices:  # the first one given varies fastest
        spread(offsets, inputs.shape, axis % inputs.ndim)
    for axis in reversed(range(inputs.ndim)):
        if not is_reduced[axis]:
            spread(starts, inputs.shape, axis)
    parts.resize(offsets.size())
    for i in range(output.size):
        for k in range(parts.size()):
            parts[k] = inputs[starts[i] + offsets[k]]
        join(output, i, parts, separator)
"""

NGRAMS = """
from libc.stdint cimport INT32_MAX

cdef void init(In[int64_t] ngram_widths, int32_t pad_width):
    for width in ngram_widths:
        if not 0 < width <= INT32_MAX:
            fail("ngram_widths must be positive int32s, and one is ", width)

cdef int64_t padding(int64_t width, int64_t pad_width):
    return width - 1 if pad_width < 0 else min(pad_width, width - 1)

cdef int64_t ngram_count(int64_t length, int64_t width, int64_t pad_width):
    return max(length + 2 * padding(width, pad_width) - width + 1, 0)

cdef void window(vector[String]& parts, In[String] row, int64_t start, int64_t width,
                 String left_pad, String right_pad):
    parts.clear()
    for i in range(start, start + width):
        parts.push_back(left_pad if i < 0 else row[i] if i < row.size else right_pad)

cdef void invoke(In[String] data, In[Tsplits] data_splits, Out[String] ngrams,
                 Out[Tsplits] ngrams_splits, String separator, In[int64_t] ngram_widths,
                 String left_pad, String right_pad, int32_t pad_width,
                 bint preserve_short_sequences):
    cdef vector[String] parts
    cdef int64_t total = 0, count
    ngrams_splits.zero()
    if data_splits.size:
        check_splits(data_splits, data.size)
    if data.size == 0 or data_splits.size == 0:
        ngrams.resize(data.size)
        return
    for r in range(data_splits.size - 1):
        length, count = data_splits[r + 1] - data_splits[r], 0
        for width in ngram_widths:
            count += ngram_count(length, width, pad_width)
        total += 1 if preserve_short_sequences and length and not count else count
        if total > INT32_MAX:
            fail("there are too many n-grams")
        ngrams_splits[r + 1] = total
    ngrams.resize(total)
    total = 0
    for r in range(data_splits.size - 1):
        row = data.slice(data_splits[r], data_splits[r + 1])
        for width in ngram_widths:
            for i in range(ngram_count(row.size, width, pad_width)):
                window(parts, row, i - padding(width, pad_width), width, left_pad, right_pad)
                join(ngrams, total, parts, separator)
                total += 1
        if total < ngrams_splits[r + 1]:  # a short row is kept whole
            if pad_width < 0:
                fail("preserve_short_sequences with no ngram_widths needs a pad_width")
            window(parts, row, -pad_width, row.size + 2 * <int64_t>pad_width, left_pad, right_pad)
            join(ngrams, total, parts, separator)
            total += 1
"""

string_join = tfkit.implements("StringJoin", native=JOINED + JOIN)
reduce_join = tfkit.implements("ReduceJoin", native=JOINED + REDUCE)
ngrams = tfkit.implements(
    "StringNGrams",
    shapes="(n), (m) -> (?), (m)",
    native=JOINED + SPLITS.format(index="Tsplits") + NGRAMS,
)
