"""RaggedTensorToTensor: one build for every dtype, which moves elements as bytes."""

import tfkit
from tfkit._ops.bundled._shared import DECLINE, ELEMENT_DTYPES, INTEGERS, SPLITS

SOURCE = """
from libc.string cimport memcpy
from libcpp.vector cimport vector

cdef void init(In[String] row_partition_types, int64_t num_row_partition_tensors):
    cdef int64_t count = row_partition_types.size
    first = <int64_t>(count > 1 and row_partition_types[0] == "FIRST_DIM_SIZE")
    for k in range(first, count):
        kind = row_partition_types[k]
        if not (kind == "ROW_SPLITS" or (k and kind == "VALUE_ROWIDS")):
            decline("it does not take these row_partition_types")
    if count != num_row_partition_tensors:
        fail("there must be one row_partition_type for each tensor")

cdef void splits_of_ids(In[Tindex] ids, int64_t rows, vector[int64_t]& splits):
    splits.assign(rows + 1, 0)
    for i in range(ids.size):
        if not (ids[i - 1] if i else 0) <= ids[i] < rows:
            fail("value_rowids must not fall, and must lie between 0 and ", rows)
        splits[ids[i] + 1] += 1
    for row in range(rows):
        splits[row + 1] += splits[row]

cdef void read_splits(In[Tindex] given, int64_t rows, vector[int64_t]& splits):
    check_splits(given, given[given.size - 1] if given.size else 0)
    if given.size > rows + 1:
        fail("the row splits are for ", given.size - 1, " rows, and there are ", rows)
    splits.assign(rows + 1, given[given.size - 1])
    for i in range(given.size):
        splits[i] = given[i]

# Lets the sizes in `shape` replace those that the rows need.
cdef void apply_shape(AnyIn shape, int64_t* dims, int64_t rank, int64_t ragged):
    for k in range(shape.size):
        size = integer(shape, k)
        if shape.ndim == 0 and size == -1:
            return
        if shape.ndim != 1 or shape.size != rank or size < -1:
            fail("shape must be -1, or a vector of ", rank, " sizes")
        if k > ragged and size != -1 and size != dims[k]:
            fail("shape[", k, "] is ", size, ", and the values have ", dims[k], " there")
        dims[k] = dims[k] if size == -1 else size
    if shape.size == 0:
        fail("shape must be -1, or a vector of ", rank, " sizes")

cdef void check_default(Shape default, Shape values):
    for k in range(1, default.ndim + 1):
        if k >= values.ndim or (default[-k] != 1 and default[-k] != values[-k]):
            fail("default_value does not broadcast to the shape of one value")

cdef void fill(AnyOut result, AnyIn default, int64_t value_size):
    cdef int64_t source, stride, rest, size = result.itemsize
    target = <char*>result.data
    for i in range(value_size):
        source, stride, rest = 0, 1, i
        for k in range(1, default.ndim + 1):
            source += rest % result.shape[-k] % default.shape[-k] * stride
            stride, rest = stride * default.shape[-k], rest // result.shape[-k]
        memcpy(target + i * size, <const char*>default.data + source * size, size)
    done, total = value_size * size, result.size * size
    while done < total:
        memcpy(target + done, target, min(done, total - done))
        done *= 2

# Copies a row at depth `level` to the place of that number in the result's first dimensions.
cdef void put(AnyOut result, AnyIn values, vector[vector[int64_t]]& splits, int64_t level,
              int64_t row, int64_t place, int64_t value_bytes):
    start, width = splits[level][row], result.shape[level + 1]
    count = min(splits[level][row + 1] - start, width)
    if level + 1 < splits.size():
        for i in range(count):
            put(result, values, splits, level + 1, start + i, place * width + i, value_bytes)
    elif count:
        memcpy(<char*>result.data + place * width * value_bytes,
               <const char*>values.data + start * value_bytes, count * value_bytes)

cdef void invoke(AnyIn shape, AnyIn values, AnyIn default_value, AnyOut result,
                 InList[Tindex] row_partition_tensors, In[String] row_partition_types):
    cdef int64_t[64] dims
    cdef vector[vector[int64_t]] splits
    cdef int64_t first = row_partition_types[0] == "FIRST_DIM_SIZE", value_size = 1
    outer, ragged = row_partition_tensors[0], row_partition_tensors.size - first
    if values.ndim == 0 or ragged + values.ndim > 32:
        fail("the values must be at least a vector, and the result of rank 32 at most")
    if outer.size == 0 or (first and (outer.ndim or outer[0] < 0)):
        fail("the first partition tensor does not give a number of rows")
    cdef int64_t rows = outer[0] if first else outer.size - 1, count = rows
    dims[0] = rows
    splits.resize(ragged)
    for level in range(ragged):
        if row_partition_tensors[first + level].ndim != 1:
            fail("row splits and value_rowids must be vectors")
        if row_partition_types[first + level] == "ROW_SPLITS":
            read_splits(row_partition_tensors[first + level], count, splits[level])
        else:
            splits_of_ids(row_partition_tensors[first + level], count, splits[level])
        dims[level + 1] = 0
        for row in range(count):
            dims[level + 1] = max(dims[level + 1], splits[level][row + 1] - splits[level][row])
        count = splits[level][count]
    for k in range(1, values.ndim):
        dims[ragged + k] = values.shape[k]
        value_size *= values.shape[k]
    check_default(default_value.shape, values.shape)
    apply_shape(shape, dims, ragged + values.ndim, ragged)
    cdef double extent = 1
    for k in range(ragged + values.ndim):
        extent *= max(dims[k], 1)
    if extent > 1e15:
        fail("the result would be too large")
    result.resize(Shape(dims, ragged + values.ndim))
    if result.size == 0:
        return
    if count > values.shape[0]:
        fail("the rows hold ", count, " values, and there are ", values.shape[0])
    fill(result, default_value, value_size)
    for row in range(min(rows, dims[0])):
        put(result, values, splits, 0, row, row, value_size * values.itemsize)
"""

ragged_tensor_to_tensor = tfkit.implements(
    "RaggedTensorToTensor",
    supports={"T": ELEMENT_DTYPES},
    native=DECLINE + INTEGERS + SPLITS.format(index="Tindex") + SOURCE,
)
