"""The ops that measure a string, or take a part of it without copying."""

import tfkit
from tfkit._ops.bundled._shared import SPACES

STRIP = """
cdef void invoke(In[String] input, Out[String] output):
    for i in range(input.size):
        output[i] = stripped(input[i])
"""

CONTINUES = """
cdef bint continues_character(uint8_t byte):
    return byte & 0xC0 == 0x80
"""

LENGTH = """
cdef void invoke(In[String] input, Out[int32_t] output, String unit):
    cdef int32_t length
    in_characters = unit != "BYTE"
    for i in range(input.size):
        text = input[i]
        length = text.size
        if in_characters:
            for byte in text:
                length -= continues_character(byte)
        output[i] = length
"""

SUBSTR = """
# Moves `at` by up to `count` characters, back if `step` is -1. Returns whether it got that far.
cdef bint move(String text, int64_t* at, int64_t count, int64_t step):
    limit = text.size if step > 0 else 0
    while count > 0 and at[0] != limit:
        at[0] += step
        while at[0] != limit and continues_character(text[at[0]]):
            at[0] += step
        count -= 1
    return count == 0

cdef String part(String text, int64_t pos, int64_t length, bint in_characters):
    cdef int64_t start = 0, stop = text.size
    fits = -text.size <= pos <= text.size
    if not in_characters:
        start = pos + text.size if pos < 0 else pos
        stop = start + length if 0 <= length < stop - start else stop
    elif pos >= 0:
        fits = move(text, &start, pos, 1)
        stop = start
        move(text, &stop, length, 1)
    elif fits:
        taken = min(length, -pos)
        fits = length >= 0 and move(text, &stop, -pos - taken, -1)
        start = stop
        fits = fits and move(text, &start, taken, -1)
    if not fits:
        fail("pos ", pos, " is out of range for a string of ", text.size, " bytes")
    return text.slice(start, stop)

# The size of an axis of a shape of rank 2 or less, counted from the last.
cdef int64_t extent(Shape shape, int64_t axis):
    return shape[-1 - axis] if axis < shape.ndim else 1

cdef int64_t broadcast(Shape a, Shape b, int64_t axis):
    if extent(a, axis) != extent(b, axis) and extent(a, axis) != 1 and extent(b, axis) != 1:
        fail("the shapes of input and pos do not broadcast")
    return extent(b, axis) if extent(a, axis) == 1 else extent(a, axis)

cdef int64_t place(Shape shape, int64_t row, int64_t column):
    width = extent(shape, 0)
    return (row * width if extent(shape, 1) > 1 else 0) + (column if width > 1 else 0)

cdef void invoke(In[String] input, In[T] pos, In[T] len, Out[String] output, String unit):
    in_characters = unit != "BYTE"
    if pos.ndim != len.ndim or pos.size != len.size or extent(pos.shape, 0) != extent(len.shape, 0):
        fail("pos and len must have the same shape")
    if pos.ndim == 0:
        output.resize(input.shape)
        for i in range(input.size):
            output[i] = part(input[i], pos[0], len[0], in_characters)
        return
    if input.ndim > 2 or pos.ndim > 2:
        fail("unless pos is a scalar, it and input have at most two dimensions")
    rows, columns = broadcast(input.shape, pos.shape, 1), broadcast(input.shape, pos.shape, 0)
    if max(input.ndim, pos.ndim) == 2:
        output.resize(rows, columns)
    else:
        output.resize(columns)
    for row in range(rows if columns else 0):
        for column in range(columns):
            text, at = input[place(input.shape, row, column)], place(pos.shape, row, column)
            output[row * columns + column] = part(text, pos[at], len[at], in_characters)
"""

strip = tfkit.implements("StringStrip", shapes="(...) -> (...)", native=SPACES + STRIP)
length = tfkit.implements("StringLength", shapes="(...) -> (...)", native=CONTINUES + LENGTH)
substr = tfkit.implements("Substr", native=CONTINUES + SUBSTR)
