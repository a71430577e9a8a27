# cython: language_level=3, auto_pickle=False
"""Views of dense tensors in other objects' memory. Each `view_*` function names its source."""

cimport cython
cimport numpy as cnp
from cpython.buffer cimport PyBUF_FORMAT, PyBUF_WRITABLE, PyObject_GetBuffer
from cpython.bytes cimport PyBytes_AS_STRING, PyBytes_FromStringAndSize, PyBytes_GET_SIZE
from cpython.number cimport PyIndex_Check
from cpython.ref cimport Py_INCREF, Py_XDECREF, PyObject
from cpython.unicode cimport PyUnicode_AsUTF8AndSize, PyUnicode_DecodeUTF8
from libc.stdint cimport int32_t, int64_t, uint8_t, uint16_t, uint32_t, uint64_t

import numpy as np

from tfkit._core.views.card import describe
from tfkit._display import Drawn
from tfkit._errors import ArgumentError, Error, UnsupportedError
from tfkit._arrays import dtypes
from tfkit._arrays.tensor_spec import format_shape

cnp.import_array()

cdef extern from "numpy/arrayobject.h":
    const int NPY_USERDEF
    object PyArray_NewFromDescr(
        type, cnp.dtype, int, const cnp.npy_intp*, const cnp.npy_intp*, void*, int, PyObject*
    )

cdef extern from *:
    """
    static void clear_exporter(Py_buffer* buffer) { Py_CLEAR(buffer->obj); }
    """
    void clear_exporter(Py_buffer*)

cdef dict DTYPES = dtypes.BY_ENUM
cdef dict ITEM_SIZES = {code: dtype._itemsize for code, dtype in DTYPES.items()}
# These two fill on demand, so that ml_dtypes is imported only for a dtype that needs it.
cdef dict numpy_dtypes = {}
cdef dict codes = {}


class SharingError(ArgumentError, BufferError):
    """Memory can't be shared as asked."""


class BoundsError(Error, IndexError):
    """An index is outside a view."""


@cython.no_gc_clear
cdef class Block:
    """Row-major elements and the object that owns them: the compiled part of `TensorView`."""

    def __init__(self, *args, **kwargs):
        raise ArgumentError("make a TensorView with tfkit.view(source)")

    def __dealloc__(self):
        if self.tf_tensor:
            tf.delete_tensor(self.tf_tensor)

    cdef int set_shape(self, Py_ssize_t rank, const cnp.npy_intp* dims) except -1:
        cdef int axis
        check_rank(rank)
        self.rank, self.count = rank, 1
        for axis in range(rank):
            self.dims[axis] = dims[axis]
            self.count *= dims[axis]
        return 0

    cdef Block part(self, Py_ssize_t start, shape):
        """The elements from `start` on, in a shape that the caller knows to fit."""
        cdef cnp.npy_intp dims[TK_MAX_RANK]
        check_rank(len(shape))
        for axis in range(len(shape)):
            dims[axis] = shape[axis]
        # Holding the first view, not each link, keeps a long chain of slices flat.
        root = self.owner if isinstance(self.owner, Block) else self
        cdef Block result = new_view(self.code, self.data + start * self.item_size, root)
        result.item_size, result.writable = self.item_size, self.writable
        result.set_shape(len(shape), dims)
        return result

    cdef cnp.ndarray numbers(self):
        return array_over(self, self.code, self.rank, self.dims, self.data, self.writable)

    cdef cnp.ndarray strings(self, bint decode):
        cdef cnp.ndarray result = np.empty(self.shape, object)
        cdef PyObject** objects = <PyObject**>cnp.PyArray_DATA(result)
        cdef Py_ssize_t index = 0
        cdef tk_string s
        try:
            for index in range(self.count):
                s = string_at(self.data, self.item_size, index)
                if decode:
                    value = PyUnicode_DecodeUTF8(s.data, s.size, NULL)
                else:
                    value = PyBytes_FromStringAndSize(s.data, s.size)
                Py_INCREF(value)
                Py_XDECREF(objects[index])
                objects[index] = <PyObject*>value
        except UnicodeDecodeError as error:
            raise ArgumentError(
                f"string {index} is not UTF-8 ({error.reason} at byte {error.start}); "
                "astype(bytes) keeps any bytes"
            ) from None
        return result

    cdef element(self, Py_ssize_t index):
        if self.code != TK_STRING:
            return array_over(self, self.code, 0, NULL, self.data + index * self.item_size, 0)[()]
        cdef tk_string s = string_at(self.data, self.item_size, index)
        return PyBytes_FromStringAndSize(s.data, s.size)

    @property
    def dtype(self):
        """The dtype. It equals its name, and the NumPy and TensorFlow dtypes."""
        return DTYPES[self.code]

    @property
    def shape(self):
        """The sizes, outermost first."""
        cdef int axis
        return tuple([self.dims[axis] for axis in range(self.rank)])

    @property
    def ndim(self):
        """The rank."""
        return self.rank

    @property
    def size(self):
        """The number of elements."""
        return self.count

    @property
    def nbytes(self):
        """The size of the numbers in bytes, or the total length of the strings."""
        if self.code != TK_STRING:
            return self.count * self.item_size
        cdef size_t total = 0
        cdef Py_ssize_t index
        for index in range(self.count):
            total += string_at(self.data, self.item_size, index).size
        return total

    @property
    def readonly(self):
        """Whether writing is refused, as it always is over a tensor and for strings."""
        return not self.writable

    @property
    def name(self):
        """The name of an aggregation tensor; otherwise empty."""
        return self.label or ""

    @property
    def flat(self):
        """The same elements as a view of rank 1."""
        return self.part(0, (self.count,))

    def reshape(self, *shape):
        """The same elements in another shape. One size may be -1."""
        try:
            shape = np.broadcast_to(np.False_, self.count).reshape(*shape).shape
        except (TypeError, ValueError) as error:
            raise ArgumentError(f"cannot reshape a view of {spec_of(self)}: {error}") from None
        return self.part(0, shape)

    def item(self):
        """The only element, as a Python number or `bytes`."""
        if self.count != 1:
            raise ArgumentError(f"item() needs one element, not {spec_of(self)}; index the view")
        return self.element(0) if self.code == TK_STRING else self.element(0).item()

    def tolist(self):
        """A copy as nested lists of Python numbers or `bytes`."""
        return self.__array__().tolist()

    def astype(self, dtype):
        """A copy as a NumPy array of `dtype`.

        Strings take `bytes` or `str`, which give object arrays, or `StringDType`. All three keep
        every byte, and the last two refuse a string that is not UTF-8.
        """
        if self.code != TK_STRING:
            return self.numbers().astype(dtype)
        if dtype is bytes or dtype is str:
            return self.strings(dtype is str)
        target = np.dtypes.StringDType() if dtype is np.dtypes.StringDType else np.dtype(dtype)
        if target.kind not in "OT":
            raise ArgumentError(
                f"{target} can't hold every string exactly; ask for bytes, str or StringDType"
            )
        return self.strings(target.kind == "T").astype(target, copy=False)

    def __len__(self):
        if not self.rank:
            raise ArgumentError("a scalar view has no length; use item()")
        return self.dims[0]

    def __bool__(self):
        if self.count != 1:
            raise ArgumentError(f"a view of {spec_of(self)} is neither true nor false; test size")
        return bool(self.element(0))

    # Without these two, int() and float() would parse the buffer as text.
    def __int__(self):
        return int(self.item())

    def __float__(self):
        return float(self.item())

    def __iter__(self):
        return map(self.__getitem__, range(len(self)))

    def __contains__(self, value):
        """Whether any element equals `value`, at any rank, as in NumPy."""
        if self.code == TK_STRING:
            return any(element == value for element in self.flat)
        return value in self.numbers()

    def __getitem__(self, key):
        cdef tuple indices = tuple(key) if isinstance(key, tuple) else (key,)
        cdef Py_ssize_t start = 0, stride = self.count, axis = 0, size
        if indices and indices[-1] is Ellipsis:
            indices = indices[:-1]
        if len(indices) > self.rank:
            raise BoundsError(f"{len(indices)} indices are too many for {spec_of(self)}")
        for index in indices:
            size = self.dims[axis]
            stride = stride // size if size else 0
            axis += 1
            if isinstance(index, slice) and axis == len(indices) and index.step in (None, 1):
                first, stop, _ = index.indices(size)
                shape = (max(stop - first, 0), *self.shape[axis:])
                return self.part(start + first * stride, shape)
            if not PyIndex_Check(index) or isinstance(index, bool) or getattr(index, "ndim", 0):
                raise SharingError(
                    "a view takes integers and one last slice without a step; "
                    "index np.asarray(view) for anything else"
                )
            index = index.__index__()
            if not -size <= index < size:
                raise BoundsError(f"index {index} is outside axis {axis - 1} of {spec_of(self)}")
            start += <Py_ssize_t>index % size * stride
        return self.element(start) if axis == self.rank else self.part(start, self.shape[axis:])

    def __setitem__(self, key, value):
        check_writable(self)
        self.numbers()[key] = value

    def __array__(self, dtype=None, copy=None):
        if self.code != TK_STRING:
            return np.asarray(self.numbers(), dtype, copy=copy)
        if copy is False:
            raise SharingError("NumPy can't share a view's strings; index the view, or let it copy")
        return self.astype(bytes if dtype is None else dtype)

    def __getbuffer__(self, Py_buffer* buffer, int flags):
        if flags & PyBUF_WRITABLE:
            check_writable(self)
        if self.code == TK_STRING or (
            flags & PyBUF_FORMAT and numpy_dtype(self.code).type_num >= NPY_USERDEF
        ):
            raise SharingError(
                f"the buffer protocol has no format for {self.dtype}; use np.asarray(view)"
            )
        array = self.numbers()
        clear_exporter(buffer)  # of Cython's placeholder: the array becomes the exporter
        PyObject_GetBuffer(array, buffer, flags)

    def __dlpack__(self, **options):
        return export_dlpack(self, options)

    def __dlpack_device__(self):
        return DL_CPU, 0

    def __reduce__(self):
        return _unpickle, (self.__array__(), self.dtype, self.name, self.writable)

    def _retyped(self, dtype):
        """The same elements as `dtype`, which NumPy can't tell apart: int8 as qint8, say."""
        if numpy_dtype(dtype._enum) != numpy_dtype(self.code) or dtype._kind == "h":
            raise ArgumentError(f"{self.dtype} is not stored as {dtype} is")
        cdef Block result = self.part(0, self.shape)
        result.code = dtype._enum
        return result

    def _frozen(self, str name):
        """The same elements, read-only and under a name."""
        cdef Block result = self.part(0, self.shape)
        result.writable, result.label = False, name
        return result

    def _is_aligned(self, size_t alignment):
        return not self.count or <size_t>self.data % alignment == 0


class TensorView(Block, Drawn):
    """A dense tensor in another object's memory, made by `tfkit.view`.

    A view keeps that memory alive, and so does each array, buffer, capsule and sub-view that is
    made from it. Indexing gives a sub-view, a NumPy scalar or `bytes`.
    """

    __slots__ = ("__weakref__",)

    def _describe(self):
        return describe(self)


cdef object view_class = TensorView


cdef Block new_view(int code, void* data, owner):
    cdef Block result = Block.__new__(view_class)
    result.code, result.data, result.owner = code, <char*>data, owner
    result.item_size = ITEM_SIZES[code]
    return result


cdef Block new_strings(Py_ssize_t count, characters):
    """A flat view whose tk_strings the caller fills in, pointing into `characters`."""
    cdef cnp.ndarray items = np.empty((count, 2), np.uintp)
    cdef Block result = new_view(TK_STRING, cnp.PyArray_DATA(items), (items, characters))
    result.item_size = sizeof(tk_string)
    result.set_shape(1, cnp.PyArray_DIMS(items))
    return result


cdef str spec_of(Block view):
    return f"{view.dtype}{format_shape(view.shape)}"


cdef int check_rank(Py_ssize_t rank) except -1:
    if not 0 <= rank <= TK_MAX_RANK:
        raise ArgumentError(f"rank {rank} is outside the limit of {TK_MAX_RANK}")
    return 0


cdef int check_writable(Block view) except -1:
    if not view.writable:
        raise SharingError("the view is read-only; np.array(view) makes a copy that can change")
    return 0


cdef cnp.dtype numpy_dtype(int code):
    found = numpy_dtypes.get(code)
    if found is None:
        found = numpy_dtypes[code] = DTYPES[code].numpy
    return found


cdef cnp.ndarray array_over(
    owner,
    int code,
    int rank,
    const cnp.npy_intp* dims,
    void* data,
    bint writable,
    const cnp.npy_intp* strides=NULL,
):
    cdef cnp.dtype dtype = numpy_dtype(code)
    cdef int flags = cnp.NPY_ARRAY_WRITEABLE if writable else 0
    Py_INCREF(dtype)  # the array takes this reference
    # Given NULL, which an empty tensor may have, NumPy would allocate a writable array.
    cdef cnp.ndarray array = PyArray_NewFromDescr(
        np.ndarray, dtype, rank, dims, strides, data if data else <void*>NOTHING, flags, NULL
    )
    cnp.set_array_base(array, owner)
    return array


def _unpickle(array, dtype, str name, bint writable):
    cdef Block result = view_array(array)._retyped(dtype)
    result.label, result.writable = name, writable and result.writable
    return result


include "view_numpy.pxi"
include "view_dlpack.pxi"
include "view_tensorflow.pxi"
