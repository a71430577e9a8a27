cdef int enter_python() noexcept nogil
cdef void leave_python() noexcept nogil
cdef void release_later(void* python_object) noexcept nogil
cdef void sweep() noexcept
cdef int begin_kernel() except -1
cdef int end_kernel() except -1
cdef tuple record(error, bint is_interrupt)
