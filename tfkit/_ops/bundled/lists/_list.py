"""What the list kernels share: list.h, as Cython sees it."""

import tfkit
from tfkit._ops.bundled._shared import ELEMENT_DTYPES, header

_DECLARATIONS = """
cdef extern from * namespace "lists":
    cdef cppclass Partial:
        Partial()
        Partial(AnyIn sizes)
        Shape shape "shape()"
        bint is_known "is_known()"
        void merge(Shape)
        void check(Shape) const

    cdef cppclass Item:
        int64_t size
        Shape shape "shape()"

    void copy(const Item*, AnyOut, int64_t start, int64_t size)

    cdef cppclass List:
        int64_t size, limit
        Partial element
        @staticmethod
        List* make(AnyOut handle, AnyIn element_shape)
        @staticmethod
        const List* read(AnyIn handle)
        List* copy_to(AnyOut handle) const
        const Item* at(int64_t index) const
        void resize(int64_t size)
        void set(int64_t index, AnyIn tensor, int64_t start, Shape)

cdef int64_t one(In[int32_t] number):
    if number.size != 1:
        fail("an index or a size must be one number, not ", number.size)
    return number[0]
"""


def list_op(name: str, source: str, *, is_typed: bool = True) -> tfkit.Op:
    shared = header("handles.h") + header("lists/list.h") + _DECLARATIONS
    supports = {"element_dtype": ELEMENT_DTYPES} if is_typed else {}
    return tfkit.implements(name, supports=supports, native=shared + source)
