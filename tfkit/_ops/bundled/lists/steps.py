"""The list ops of a recurrent layer: make a list, read and write it by index, and stack it."""

from tfkit._ops.bundled.lists._list import list_op

ROWS = """
cdef Shape row_shape(AnyIn tensor):
    if tensor.ndim == 0:
        fail("the tensor must be at least a vector, not a scalar")
    return tensor.shape.slice(1, tensor.ndim)

cdef void set_row(List* items, int64_t index, AnyIn tensor, int64_t row):
    items.set(index, tensor, row * (tensor.size // tensor.shape[0]), row_shape(tensor))
"""

READING = """
cdef Partial stated(const List* items, AnyIn element_shape):
    shape = Partial(element_shape)
    shape.merge(items.element.shape)
    return shape

cdef void learn(Partial& shape, const Item* item):
    if item != NULL:
        shape.merge(item.shape)

cdef Shape settled(Partial& shape):
    if not shape.is_known:
        fail("the shape of the list's elements is not fully known, and none that is read was set")
    return shape.shape

cdef void give(const Item* item, Partial& shape, AnyOut output):
    if item == NULL:
        output.resize(settled(shape))
    else:
        output.resize(item.shape)
    copy(item, output, 0, output.size)
"""

reserve = list_op(
    "TensorListReserve",
    """
cdef void invoke(AnyIn element_shape, In[int32_t] num_elements, AnyOut handle):
    List.make(handle, element_shape).resize(one(num_elements))
""",
)

from_tensor = list_op(
    "TensorListFromTensor",
    ROWS
    + """
cdef void invoke(AnyIn tensor, AnyIn element_shape, AnyOut output_handle):
    items = List.make(output_handle, element_shape)
    items.element.check(row_shape(tensor))
    items.resize(tensor.shape[0])
    for i in range(items.size):
        set_row(items, i, tensor, i)
""",
)

set_item = list_op(
    "TensorListSetItem",
    """
cdef void invoke(AnyIn input_handle, In[int32_t] index, AnyIn item, AnyOut output_handle,
                 bint resize_if_index_out_of_bounds):
    items = List.read(input_handle).copy_to(output_handle)
    items.element.check(item.shape)
    at = one(index)
    if 0 <= items.limit <= at:
        fail("index ", at, " is out of range for a list of at most ", items.limit, " elements")
    if resize_if_index_out_of_bounds and at >= items.size:
        items.resize(at + 1)
    items.set(at, item, 0, item.shape)
""",
)

get_item = list_op(
    "TensorListGetItem",
    READING
    + """
cdef void invoke(AnyIn input_handle, In[int32_t] index, AnyIn element_shape, AnyOut item):
    cdef Partial shape
    items = List.read(input_handle)
    found = items.at(one(index))
    if found == NULL:
        shape = stated(items, element_shape)
        for i in range(0 if shape.is_known else items.size):
            learn(shape, items.at(i))
    give(found, shape, item)
""",
)

stack = list_op(
    "TensorListStack",
    READING
    + """
cdef void invoke(AnyIn input_handle, AnyIn element_shape, AnyOut tensor, int64_t num_elements):
    items = List.read(input_handle)
    if num_elements != -1 and num_elements != items.size:
        fail("expected a list with ", num_elements, " elements, not ", items.size)
    shape = stated(items, element_shape)
    for i in range(items.size):
        learn(shape, items.at(i))
    tensor.resize(items.size, settled(shape))
    size = tensor.size // max(items.size, 1)
    for i in range(items.size):
        copy(items.at(i), tensor, i * size, size)
""",
)
