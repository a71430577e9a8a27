cimport numpy as cnp


cdef extern from "tfkit/abi.h":
    enum:
        TK_MAX_RANK
        TK_STRING

    ctypedef struct tk_string:
        const char* data
        size_t size


cdef extern from "view_strings.h" namespace "tfkit_view" nogil:
    const size_t TSTRING_SIZE "tfkit_view::kTStringSize"
    tk_string string_at "tfkit_view::StringAt"(const char* items, size_t item_size, size_t index)


cdef class Block:
    cdef char* data
    cdef Py_ssize_t item_size  # of a number, a tk_string or a TF_TString
    cdef Py_ssize_t count
    cdef int code  # TensorFlow's DataType
    cdef int rank
    cdef bint writable
    cdef object owner
    cdef str label
    cdef void* tf_tensor
    cdef cnp.npy_intp dims[TK_MAX_RANK]

    cdef int set_shape(self, Py_ssize_t rank, const cnp.npy_intp* dims) except -1
    cdef Block part(self, Py_ssize_t start, shape)
    cdef cnp.ndarray numbers(self)
    cdef cnp.ndarray strings(self, bint decode)
    cdef element(self, Py_ssize_t index)


cdef Block new_strings(Py_ssize_t count, characters)
