"""The list ops that read or write many items at once."""

from tfkit._ops.bundled.lists._list import list_op
from tfkit._ops.bundled.lists.steps import READING, ROWS

_SCATTER = """
cdef void scatter(List* items, AnyIn tensor, In[int32_t] indices, int64_t limit):
    row_shape(tensor)
    if indices.size != tensor.shape[0]:
        fail("there are ", indices.size, " indices for ", tensor.shape[0], " rows")
    for row in range(indices.size):
        index = <int64_t>indices[row]
        if index >= items.size and (limit == -1 or index < limit):
            items.resize(index + 1)
        set_row(items, index, tensor, row)
"""

gather = list_op(
    "TensorListGather",
    READING
    + """
cdef void invoke(AnyIn input_handle, In[int32_t] indices, AnyIn element_shape, AnyOut values):
    items = List.read(input_handle)
    shape = stated(items, element_shape)
    if items.element.is_known:
        values.resize(indices.size, shape.shape)
        if values.size == 0:  # TensorFlow does not look at the indices then
            return
    for index in indices:
        learn(shape, items.at(index))
    values.resize(indices.size, settled(shape))
    size = values.size // max(indices.size, 1)
    for i in range(indices.size):
        copy(items.at(indices[i]), values, i * size, size)
""",
)

scatter = list_op(
    "TensorListScatterV2",
    ROWS
    + _SCATTER
    + """
cdef void invoke(AnyIn tensor, In[int32_t] indices, AnyIn element_shape, In[int32_t] num_elements,
                 AnyOut output_handle):
    items, size = List.make(output_handle, element_shape), one(num_elements)
    items.element.check(row_shape(tensor))
    items.resize(0 if size == -1 else size)
    scatter(items, tensor, indices, size)
""",
)

scatter_into = list_op(
    "TensorListScatterIntoExistingList",
    ROWS
    + _SCATTER
    + """
cdef void invoke(AnyIn input_handle, AnyIn tensor, In[int32_t] indices, AnyOut output_handle):
    items = List.read(input_handle).copy_to(output_handle)
    if indices.ndim != 1:
        fail("indices must be a vector, not of rank ", indices.ndim)
    scatter(items, tensor, indices, items.limit)
""",
)

split = list_op(
    "TensorListSplit",
    ROWS
    + """
cdef void invoke(AnyIn tensor, AnyIn element_shape, In[int64_t] lengths, AnyOut output_handle):
    cdef int64_t[32] dims
    cdef int64_t start = 0
    items, row = List.make(output_handle, element_shape), row_shape(tensor)
    for k in range(row.ndim):
        dims[k + 1] = row[k]
    dims[0] = -1
    items.element.check(Shape(dims, tensor.ndim))
    if lengths.ndim != 1:
        fail("lengths must be a vector, not of rank ", lengths.ndim)
    items.resize(lengths.size)
    rows = tensor.shape[0]
    for i in range(lengths.size):
        dims[0] = lengths[i]
        if not 0 <= dims[0] <= rows - start:
            fail("can't take ", dims[0], " rows from the ", rows - start, " that are left")
        items.set(i, tensor, start * (tensor.size // max(rows, 1)), Shape(dims, tensor.ndim))
        start += dims[0]
    if start != rows:
        fail("the lengths add up to ", start, ", and the tensor has ", rows, " rows")
""",
)

concat = list_op(
    "TensorListConcatV2",
    READING
    + """
cdef Shape without_first(Shape shape):
    if shape.ndim == 0:
        fail("the list's elements must be at least vectors, not scalars")
    return shape if shape.ndim < 0 else shape.slice(1, shape.ndim)

cdef void invoke(AnyIn input_handle, AnyIn element_shape, In[int64_t] leading_dims, AnyOut tensor,
                 Out[int64_t] lengths):
    cdef Partial row
    cdef int64_t total = 0, start = 0
    items = List.read(input_handle)
    shape = stated(items, element_shape)
    row.merge(without_first(shape.shape))
    fixed = shape.shape[0] if shape.shape.ndim > 0 else -1
    usual, is_varied = fixed, False  # the length of all the items that are set
    for i in range(items.size):
        item = items.at(i)
        if item != NULL:
            row.merge(without_first(item.shape))
            if not items.element.is_known:
                shape.check(item.shape)
                is_varied = is_varied or (usual != -1 and usual != item.shape[0])
                usual = item.shape[0]
    lengths.resize(items.size)
    for i in range(items.size):
        item = items.at(i)
        if item != NULL:
            lengths[i] = item.shape[0]
        elif i < leading_dims.size:
            lengths[i] = leading_dims[i]
        else:
            lengths[i] = -1 if is_varied else usual
        if not 0 <= lengths[i] < 1 << 31:
            fail("item ", i, " was never set, and leading_dims does not give its length")
        total += lengths[i]
    tensor.resize(total, settled(row))
    for i in range(items.size):
        size = lengths[i] * (tensor.size // max(total, 1))
        copy(items.at(i), tensor, start, size)
        start += size
""",
)
