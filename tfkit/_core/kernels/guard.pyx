"""Poisoned and fenced memory for a kernel under test."""

cimport numpy as cnp
from cpython.pycapsule cimport PyCapsule_New
from libc.stdint cimport uintptr_t

from tfkit._core.kernels.abi cimport tk_kernel

cnp.import_array()


cdef extern from "guard.h" namespace "tk::guard":
    int poison

    cppclass Kernel:
        tk_kernel table
        void wrap(const tk_kernel*, double)


cdef extern from *:
    """
    static PyDataMem_Handler poisoning_allocator = {"tfkit_poison", 1, {
      nullptr,
      [](void*, size_t size) {
        void* block = malloc(size);
        return block ? memset(block, tk::guard::poison, size) : block;
      },
      [](void*, size_t count, size_t size) { return calloc(count, size); },
      [](void*, void* block, size_t size) { return realloc(block, size); },
      [](void*, void* block, size_t) { free(block); },
    }};
    """
    int poisoning_allocator
    object PyDataMem_SetHandler(object)


cdef object allocator = PyCapsule_New(&poisoning_allocator, "mem_handler", NULL)


cdef class GuardedKernel:
    """A kernel that fails with "guard input|output|unsteady INDEX" when `kernel` misbehaves.

    It has then changed an input, written outside an output, or given another result while
    being invoked over and over for `seconds`.
    """

    cdef Kernel guard
    cdef object kernel

    def __cinit__(self, kernel, *, double seconds=0):
        self.kernel = kernel
        self.guard.wrap(<const tk_kernel*><uintptr_t>kernel.address, seconds)

    @property
    def address(self):
        return <uintptr_t>&self.guard.table


def call_poisoned(int byte, function, *arguments):
    """Calls `function` while guarded outputs, and what `np.empty` gives, start full of `byte`."""
    global poison
    poison = byte
    previous = PyDataMem_SetHandler(allocator)
    try:
        return function(*arguments)
    finally:
        PyDataMem_SetHandler(previous)
