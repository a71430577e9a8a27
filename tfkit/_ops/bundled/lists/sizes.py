"""The list ops that grow, shrink and measure a list."""

from tfkit._ops.bundled.lists._list import list_op
from tfkit._ops.bundled.lists.steps import READING

empty = list_op(
    "EmptyTensorList",
    """
cdef void invoke(AnyIn element_shape, In[int32_t] max_num_elements, AnyOut handle):
    List.make(handle, element_shape).limit = one(max_num_elements)
""",
)

push_back = list_op(
    "TensorListPushBack",
    """
cdef void invoke(AnyIn input_handle, AnyIn tensor, AnyOut output_handle):
    items = List.read(input_handle).copy_to(output_handle)
    items.element.check(tensor.shape)
    if 0 <= items.limit <= items.size:
        fail("the list is full, with ", items.size, " elements")
    items.resize(items.size + 1)
    items.set(items.size - 1, tensor, 0, tensor.shape)
""",
)

pop_back = list_op(
    "TensorListPopBack",
    READING
    + """
cdef void invoke(AnyIn input_handle, AnyIn element_shape, AnyOut output_handle, AnyOut tensor):
    cdef Partial shape
    items = List.read(input_handle)
    if items.size == 0:
        fail("can't pop from an empty list")
    last = items.at(items.size - 1)
    if last == NULL:
        shape = stated(items, element_shape)
    give(last, shape, tensor)
    items.copy_to(output_handle).resize(items.size - 1)
""",
)

resize = list_op(
    "TensorListResize",
    """
cdef void invoke(AnyIn input_handle, In[int32_t] size, AnyOut output_handle):
    List.read(input_handle).copy_to(output_handle).resize(one(size))
""",
    is_typed=False,
)

length = list_op(
    "TensorListLength",
    """
cdef void invoke(AnyIn input_handle, Out[int32_t] length):
    length.resize()
    length[0] = List.read(input_handle).size
""",
    is_typed=False,
)

element_shape = list_op(
    "TensorListElementShape",
    """
cdef void invoke(AnyIn input_handle, Out[shape_type] element_shape):
    shape = List.read(input_handle).element.shape
    if shape.ndim < 0:
        element_shape.resize()
        element_shape[0] = -1
        return
    element_shape.resize(shape.ndim)
    for k in range(shape.ndim):
        element_shape[k] = shape[k]
""",
    is_typed=False,
)
