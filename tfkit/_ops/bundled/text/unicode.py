"""Between UTF-8 and code points. Other encodings are left to TensorFlow."""

import tfkit
from tfkit._ops.bundled._shared import DECLINE, SPLITS

REPLACEMENT = """
cdef bint is_character(int64_t point):
    return 0 <= point <= 0x10FFFF and not 0xD800 <= point <= 0xDFFF

cdef void init(int64_t replacement_char):
    if not is_character(replacement_char):
        decline("replacement_char is not a character")
"""

DECODE = """
from libc.string cimport memcpy
from libcpp.vector cimport vector

# Reads a character of several bytes. If it is malformed, gives -1 and skips its valid start.
cdef int32_t read(String text, int64_t* at):
    lead = text[at[0]]
    at[0] += 1
    if not 0xC2 <= lead <= 0xF4:
        return -1
    cdef int32_t more = 1 + (lead >= 0xE0) + (lead >= 0xF0), point = lead & (0x3F >> more)
    cdef int32_t low = 0xA0 if lead == 0xE0 else 0x90 if lead == 0xF0 else 0x80
    cdef int32_t high = 0x9F if lead == 0xED else 0x8F if lead == 0xF4 else 0xBF
    for _ in range(more):
        if at[0] == text.size or not low <= text[at[0]] <= high:
            return -1
        point = point << 6 | text[at[0]] & 0x3F
        at[0], low, high = at[0] + 1, 0x80, 0xBF
    return point

cdef void invoke(In[String] input, Out[Tsplits] row_splits, Out[int32_t] char_values, String errors,
                 int32_t replacement_char, bint replace_control_characters):
    cdef vector[int32_t] points
    cdef int64_t count = 0, at
    cdef int32_t point, least = 32 if replace_control_characters else 0
    for text in input:
        count += text.size
    points.resize(count)
    row_splits.resize(input.size + 1)
    row_splits[0] = count = 0
    for i in range(input.size):
        text, at = input[i], 0
        while at < text.size:
            point = text[at]
            if point < 0x80:
                at += 1
            else:
                point = read(text, &at)
            if point < least:
                if point < 0 and errors == "strict":
                    fail("string ", i, " is not valid UTF-8")
                if errors == "ignore":
                    continue
                point = replacement_char
            points[count] = point
            count += 1
        row_splits[i + 1] = count
    char_values.resize(count)
    if count:
        memcpy(char_values.data, points.data(), 4 * count)
"""

ENCODE = """
cdef int32_t further_bytes(int32_t point):
    return (point >= 0x80) + (point >= 0x800) + (point >= 0x10000)

cdef void invoke(In[int32_t] input_values, In[Tsplits] input_splits, Out[String] output,
                 String errors, int32_t replacement_char):
    cdef int64_t size
    check_splits(input_splits, input_values.size)
    output.resize(input_splits.size - 1)
    for i in range(output.size):
        row, size = input_values.slice(input_splits[i], input_splits[i + 1]), 0
        for point in row:
            if not is_character(point) and errors == "strict":
                fail(point, " is not a Unicode character")
            size += 1 + further_bytes(point if is_character(point) else replacement_char)
        at = output[i].allocate(size).data
        for given in row:
            point = given if is_character(given) else replacement_char
            more = further_bytes(point)
            at[0] = (0xFF80 >> more | point >> 6 * more) if more else point
            for k in range(more):
                at[more - k] = 0x80 | point >> 6 * k & 0x3F
            at += more + 1
"""

decode = tfkit.implements(
    "UnicodeDecode",
    supports={"input_encoding": ["UTF-8", "utf-8", "UTF8", "utf8"]},
    native=DECLINE + REPLACEMENT + DECODE,
)
encode = tfkit.implements(
    "UnicodeEncode",
    shapes="(n), (m) -> (?)",
    supports={"output_encoding": ["UTF-8"], "errors": ["replace", "strict"]},
    native=DECLINE + REPLACEMENT + SPLITS.format(index="Tsplits") + ENCODE,
)
