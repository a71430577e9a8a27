"""StringSplitV2: outputs whose sizes depend on the data, and strings that are not copied."""

import tfkit
from tfkit._ops.bundled._shared import SPACES

SOURCE = """
from libc.stdint cimport INT32_MAX, INT32_MIN
from libcpp.vector cimport vector

cdef extern from "<string.h>":
    void* memmem(const void* text, size_t size, const void* wanted, size_t wanted_size)

cdef int64_t skip(String text, int64_t at, bint spaces):
    while at < text.size and is_space(text[at]) == spaces:
        at += 1
    return at

cdef void split_at_spaces(String text, int64_t splits, vector[String]& tokens):
    start = skip(text, 0, True)
    while splits != 0 and start < text.size:
        stop = skip(text, start, False)
        tokens.push_back(text.slice(start, stop))
        start = skip(text, stop, True)
        splits -= 1
    if splits == 0:  # unlike Python, TensorFlow keeps the rest even if it is empty
        tokens.push_back(text.slice(start, text.size))

cdef void split_at(String sep, String text, int64_t splits, vector[String]& tokens):
    while splits != 0 and text.size >= sep.size:
        found = <const char*>memmem(text.data, text.size, sep.data, sep.size)
        if found == NULL:
            break
        tokens.push_back(text.slice(0, found - text.data))
        text = text.slice(found - text.data + sep.size, text.size)
        splits -= 1
    tokens.push_back(text)

cdef void init(int64_t maxsplit):
    if not INT32_MIN <= maxsplit <= INT32_MAX:
        fail("maxsplit must fit in an int32, and ", maxsplit, " does not")

cdef void invoke(In[String] input, In[String] sep, Out[int64_t] indices, Out[String] values,
                 Out[int64_t] shape, int64_t maxsplit) noexcept nogil:
    cdef vector[String] tokens
    cdef vector[int64_t] ends
    for text in input:
        if sep[0].size == 0 and maxsplit != 0:
            split_at_spaces(text, maxsplit, tokens)
        else:
            split_at(sep[0], text, maxsplit, tokens)
        ends.push_back(tokens.size())

    indices.resize(tokens.size(), 2)
    values.resize(tokens.size())
    cdef int64_t start = 0, longest = 0
    for row in range(input.size):
        for i in range(start, ends[row]):
            indices[i, 0] = row
            indices[i, 1] = i - start
            values[i] = tokens[i]
        longest = max(longest, ends[row] - start)
        start = ends[row]
    shape[0] = input.size
    shape[1] = longest
"""

string_split_v2 = tfkit.implements(
    "StringSplitV2", shapes="(n), () -> (?, 2), (?), (2)", native=SPACES + SOURCE
)
