cimport numpy as cnp

from tfkit._core.kernels.abi cimport tk_attr, tk_tensor


cdef cnp.dtype numpy_dtype(int dtype)
cdef shape_of(const tk_tensor* tensor)
cdef cnp.ndarray borrow(const tk_tensor* tensor, owner, bint writable)
cdef cnp.ndarray copy_of(const tk_tensor* tensor, bint writable)
cdef attr_value(const tk_attr* attr)
