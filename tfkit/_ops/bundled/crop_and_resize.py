"""CropAndResize: an output sized by an input's values, and an inner loop over channels."""

import tfkit

SOURCE = """
from cython.parallel cimport prange
from libc.math cimport isfinite
from libcpp.vector cimport vector

cdef struct Sample:  # where a row or a column of the crop falls in the image
    bint inside
    int64_t low, high, nearest
    float fraction

cdef void place(vector[Sample]& samples, float start, float stop, int64_t pixels):
    cdef int64_t count = samples.size(), low
    cdef float last = pixels - 1, at, fraction
    cdef float step = (stop - start) * last / <float>(count - 1)
    for i in range(count):
        at = start * last + <float>i * step if count > 1 else 0.5 * (start + stop) * last
        samples[i].inside = 0 <= at <= last
        if samples[i].inside:
            low = min(<int64_t>at, pixels - 1)  # as a float, `last` may have been rounded up
            fraction = at - <float>low
            samples[i].low = low
            samples[i].high = min(low + (fraction > 0), pixels - 1)
            samples[i].nearest = samples[i].high if fraction >= 0.5 else low
            samples[i].fraction = fraction

cdef float blend(float a, float b, float fraction):
    return a + (b - a) * fraction

cdef void resample(In[T] image, Sample y, vector[Sample]& columns, bint bilinear, float outside,
                   Out[float] row):
    upper, lower = image.row(y.low if bilinear else y.nearest), image.row(y.high)
    depth = image.shape[2]
    cdef int64_t to = 0
    for x in columns:
        left, right, nearest = x.low * depth, x.high * depth, x.nearest * depth
        if not x.inside:
            for c in range(depth):
                row[to + c] = outside
        elif bilinear:
            for c in range(depth):
                top = blend(<float>upper[left + c], <float>upper[right + c], x.fraction)
                bottom = blend(<float>lower[left + c], <float>lower[right + c], x.fraction)
                row[to + c] = blend(top, bottom, y.fraction)
        else:
            for c in range(depth):
                row[to + c] = <float>upper[nearest + c]
        to += depth

cdef void cut(In[T] image, In[float] box, bint bilinear, float outside, Out[float] crop):
    cdef vector[Sample] rows, columns
    rows.resize(crop.shape[0])
    columns.resize(crop.shape[1])
    place(rows, box[0], box[2], image.shape[0])
    place(columns, box[1], box[3], image.shape[1])
    for i in range(crop.shape[0]):
        if rows[i].inside:
            resample(image, rows[i], columns, bilinear, outside, crop.row(i))
        else:
            crop.row(i).fill(outside)

cdef void invoke(In[T] image, In[float] boxes, In[int32_t] box_ind, In[int32_t] crop_size,
                 Out[float] crops, String method, float extrapolation_value) noexcept nogil:
    if image.shape[1] == 0 or image.shape[2] == 0:
        fail("the image must have at least one row and one column")
    if crop_size[0] < 1 or crop_size[1] < 1:
        fail("crop_size must be positive, not [", crop_size[0], ", ", crop_size[1], "]")
    for index in box_ind:
        if not 0 <= index < image.shape[0]:
            fail("box_ind holds ", index, ", which is outside a batch of ", image.shape[0])
    for edge in boxes:
        if not isfinite(edge):
            fail("boxes must be finite, but holds ", edge)
    crops.resize(box_ind.size, crop_size, image.shape[3])
    if crops.size == 0:
        return

    cdef bint bilinear = method == "bilinear"
    for b in prange(box_ind.size, use_threads_if=crops.size > 30_000):
        cut(image.row(box_ind[b]), boxes.row(b), bilinear, extrapolation_value, crops.row(b))
"""

crop_and_resize = tfkit.implements(
    "CropAndResize",
    shapes="(batch, height, width, depth), (n, 4), (n), (2) -> (n, ?, ?, depth)",
    supports={"T": ["float32", "float64", "uint8", "int8"]},
    native=SOURCE,
)
