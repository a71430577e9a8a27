"""The kernel ABI's tensors and attrs as NumPy arrays and Python values."""

cimport numpy as cnp
from cpython.ref cimport Py_INCREF, PyObject, PyTypeObject
from libc.stdint cimport int64_t, uintptr_t
from libc.string cimport memcpy

from tfkit._core.kernels.abi cimport (
    TK_ATTR_BOOL,
    TK_ATTR_FLOAT,
    TK_ATTR_INT,
    TK_ATTR_SHAPE,
    TK_ATTR_TENSOR,
    TK_ATTR_TYPE,
    TK_STRING,
    tk_attr,
    tk_string,
    tk_tensor,
)

from tfkit._arrays.dtypes import BY_ENUM

cnp.import_array()


cdef extern from "numpy/arrayobject.h":
    cnp.ndarray PyArray_NewFromDescr(
        PyTypeObject*, cnp.dtype, int, const cnp.npy_intp*, void*, void*, int, void*
    )


class AttrString(bytes):
    """A string attr: its exact bytes, which also equal the text that they spell.

    Otherwise ``mode == "same"`` in a kernel would be false without a word.
    """

    __slots__ = ()

    def __eq__(self, other):
        if isinstance(other, str):
            other = other.encode("utf-8", "surrogateescape")
        return bytes.__eq__(self, other)

    def __ne__(self, other):
        return not self == other

    def __hash__(self):
        return bytes.__hash__(self)


cdef list dtypes = [None] * 64


cdef cnp.dtype numpy_dtype(int dtype):
    if dtype < 0 or dtype >= 64 or dtypes[dtype] is None:
        found = BY_ENUM[dtype].numpy
        dtypes[dtype] = found
    return <cnp.dtype>dtypes[dtype]


cdef shape_of(const tk_tensor* tensor):
    if tensor.rank < 0:
        return None
    return tuple([None if size < 0 else size for size in tensor.shape[:tensor.rank]])


cdef cnp.ndarray new_array(const tk_tensor* tensor, void* data, int flags):
    cdef cnp.dtype dtype = numpy_dtype(tensor.dtype)
    Py_INCREF(dtype)  # the array takes this reference
    return PyArray_NewFromDescr(
        <PyTypeObject*>cnp.ndarray, dtype, tensor.rank,
        <const cnp.npy_intp*>tensor.shape, NULL, data, flags, NULL,
    )


cdef cnp.ndarray borrow(const tk_tensor* tensor, owner, bint writable):
    """An array over a numeric tensor's memory, which keeps `owner` alive."""
    if tensor.size == 0:
        return copy_of(tensor, writable)
    cdef cnp.ndarray array = new_array(
        tensor, tensor.data, cnp.NPY_ARRAY_CARRAY if writable else cnp.NPY_ARRAY_CARRAY_RO
    )
    cnp.set_array_base(array, owner)
    return array


cdef cnp.ndarray copy_of(const tk_tensor* tensor, bint writable):
    """An array with its own memory; for strings, an object array of bytes."""
    cdef cnp.ndarray array
    cdef const tk_string* strings = <const tk_string*>tensor.data
    cdef int64_t i
    cdef cnp.npy_intp size
    cdef char* start
    if tensor.dtype != TK_STRING and tensor.size:
        size = tensor.size * numpy_dtype(tensor.dtype).itemsize + 63
        memory = cnp.PyArray_EMPTY(1, &size, cnp.NPY_UINT8, False)
        start = <char*>cnp.PyArray_DATA(memory)
        start += -<uintptr_t>start & 63  # aligned, so that TensorFlow can share it
        array = new_array(tensor, memcpy(start, tensor.data, size - 63), cnp.NPY_ARRAY_CARRAY)
        cnp.set_array_base(array, memory)
    else:
        array = new_array(tensor, NULL, 0)
        for i in range(tensor.size):
            item = strings[i].data[:strings[i].size]
            Py_INCREF(item)
            (<PyObject**>cnp.PyArray_DATA(array))[i] = <PyObject*>item
    if not writable:
        cnp.PyArray_CLEARFLAGS(array, cnp.NPY_ARRAY_WRITEABLE)
    return array


cdef attr_item(const tk_attr* attr, int64_t i):
    if attr.kind == TK_ATTR_INT:
        return attr.ints[i]
    if attr.kind == TK_ATTR_FLOAT:
        return attr.floats[i]
    if attr.kind == TK_ATTR_BOOL:
        return attr.ints[i] != 0
    if attr.kind == TK_ATTR_TYPE:
        return BY_ENUM.get(attr.ints[i])
    if attr.kind == TK_ATTR_SHAPE:
        return shape_of(&attr.tensors[i])
    if attr.kind == TK_ATTR_TENSOR:
        return copy_of(&attr.tensors[i], False)
    return AttrString(attr.strings[i].data[:attr.strings[i].size])


cdef attr_value(const tk_attr* attr):
    if attr.is_list:
        return [attr_item(attr, i) for i in range(attr.count)]
    return attr_item(attr, 0)
