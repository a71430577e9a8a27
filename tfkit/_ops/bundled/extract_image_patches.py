"""ExtractImagePatches: it only moves bytes, so one build takes every dtype."""

import tfkit
from tfkit._ops.bundled._windows import WINDOWS

SOURCE = """
from cython.parallel cimport prange
from libc.stdint cimport INT64_MAX
from libc.string cimport memcpy, memset

cdef void init(In[int64_t] ksizes, In[int64_t] strides, In[int64_t] rates):
    check_window_attr("ksizes", ksizes)
    check_window_attr("strides", strides)
    check_window_attr("rates", rates)
    if ksizes[3] != 1 or strides[3] != 1 or rates[3] != 1:
        fail("the last of ksizes, strides and rates, for the channels, must be 1")

# Copies pixels x, x + rate, ... of one row, with zeros for those outside it.
cdef void copy_pixels(char* to, const char* row, int64_t width, int64_t pixel_bytes,
                      int64_t x, int64_t count, int64_t rate):
    if rate == 1 and 0 <= x <= width - count:
        memcpy(to, row + x * pixel_bytes, count * pixel_bytes)
        return
    for k in range(count):
        if 0 <= x + k * rate < width:
            memcpy(to + k * pixel_bytes, row + (x + k * rate) * pixel_bytes, pixel_bytes)
        else:
            memset(to + k * pixel_bytes, 0, pixel_bytes)

cdef void invoke(AnyIn images, AnyOut patches, In[int64_t] ksizes, In[int64_t] strides,
                 In[int64_t] rates, String padding) noexcept nogil:
    batch, height, width, depth = images.shape[0], images.shape[1], images.shape[2], images.shape[3]
    rows = slide(height, (ksizes[1] - 1) * rates[1] + 1, strides[1], padding)
    columns = slide(width, (ksizes[2] - 1) * rates[2] + 1, strides[2], padding)
    if depth > INT64_MAX // (ksizes[1] * ksizes[2]):
        fail("patches of ", ksizes[1], " by ", ksizes[2], " by ", depth, " are too large")
    patches.resize(batch, rows.count, columns.count, ksizes[1] * ksizes[2] * depth)
    if patches.size == 0:
        return

    pixel_bytes = depth * images.itemsize
    lines = batch * rows.count
    for line in prange(lines, use_threads_if=patches.size > 200_000):
        b, i = line // rows.count, line % rows.count
        to = <char*>patches.data + line * (patches.size // lines) * images.itemsize
        for j in range(columns.count):
            x = j * strides[2] - columns.padding
            for k in range(ksizes[1]):
                y = i * strides[1] - rows.padding + k * rates[1]
                if 0 <= y < height:
                    row = <const char*>images.data + (b * height + y) * width * pixel_bytes
                    copy_pixels(to, row, width, pixel_bytes, x, ksizes[2], rates[2])
                else:
                    memset(to, 0, ksizes[2] * pixel_bytes)
                to = to + ksizes[2] * pixel_bytes
"""

extract_image_patches = tfkit.implements(
    "ExtractImagePatches",
    shapes="(batch, height, width, depth) -> (batch, ?, ?, ?)",
    native=WINDOWS + SOURCE,
)
