cdef int enter_python() noexcept nogil
cdef void leave_python() noexcept nogil
cdef void release_later(void* python_object) noexcept nogil
cdef void sweep() noexcept
