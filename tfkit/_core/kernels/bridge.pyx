"""Python kernels behind the kernel ABI."""

cimport cython
cimport numpy as cnp
from cpython.ref cimport Py_INCREF, PyObject
from cpython.tuple cimport PyTuple_New, PyTuple_SET_ITEM
from libc.stdint cimport int32_t, int64_t, uintptr_t
from libc.string cimport memcpy, memmove
from libcpp.vector cimport vector

from tfkit._core.kernels.abi cimport (
    TK_ABI_VERSION,
    TK_BROKEN,
    TK_CANCELLED,
    TK_MAX_RANK,
    TK_OK,
    TK_RESOURCE,
    TK_STRING,
    TK_VARIANT,
    tk_attr,
    tk_context,
    tk_handle,
    tk_kernel,
    tk_string,
    tk_tensor,
)
from tfkit._core.kernels.arrays cimport attr_value, borrow, copy_of, numpy_dtype, shape_of
from tfkit._core.kernels.host cimport (
    begin_kernel,
    end_kernel,
    enter_python,
    leave_python,
    record,
    release_later,
    sweep,
)

import operator

import numpy as np

from tfkit._core.kernels import returned
from tfkit._errors import KernelError
from tfkit._arrays.dtypes import BY_ENUM

cnp.import_array()


cdef extern from *:
    Py_ssize_t Py_REFCNT(PyObject*)
    PyObject* PyList_GET_ITEM(list, Py_ssize_t)


cdef struct Share:
    void* handle
    void (*release)(void*) noexcept nogil


class Recorded(KernelError):
    """Unwinds a kernel after the host has recorded the real failure."""


class Unknowable(BaseException):
    """Ends infer_shapes where an attr can't be read; the outputs stay unknown."""


cdef class PythonKernel:
    """A tk_kernel that runs Python.

    `start(ctx)` is the node's init. It returns a function of the context or, unless
    `takes_context`, a function from the inputs to the outputs.
    """

    cdef tk_kernel table
    cdef object spec, start, infer_shapes
    cdef tuple input_is_list, output_is_list
    cdef bint takes_context

    def __init__(self, spec, start, *, bint takes_context=False, infer_shapes=None):
        self.spec, self.start, self.infer_shapes = spec, start, infer_shapes
        self.takes_context = takes_context
        self.input_is_list = tuple([bool(arg.is_list) for arg in spec.inputs])
        self.output_is_list = tuple([bool(arg.is_list) for arg in spec.outputs])
        self.table = tk_kernel(TK_ABI_VERSION, <void*>self, on_init, on_invoke, release_later, NULL)
        if infer_shapes is not None:
            self.table.infer_shapes = on_infer_shapes

    @property
    def address(self):
        return <uintptr_t>&self.table


cdef class Context:
    cdef tk_context* c
    cdef PythonKernel kernel

    cdef tk_context* live(self) except NULL:
        if not self.c:
            raise KernelError("a kernel's ctx is valid only during the call that it was given to")
        return self.c

    cdef int valid(self, index, bint is_output) except -1:
        count = self.live().num_outputs if is_output else self.live().num_inputs
        if not 0 <= operator.index(index) < count:
            role = "output" if is_output else "input"
            raise IndexError(f"there is no {role} {index}; the node has {count}")
        return index

    cdef const tk_tensor* size_output(self, int index, shape, bint partial) except NULL:
        cdef int64_t dims[TK_MAX_RANK]
        sizes = [shape] if isinstance(shape, (int, np.integer)) else list(shape)
        for k, size in enumerate(sizes[:TK_MAX_RANK]):
            dims[k] = -1 if size is None and partial else operator.index(size)
        return checked(self.c.output(self.c, index, len(sizes), dims))

    @property
    def num_inputs(self):
        """The number of input tensors. Each tensor of a list counts."""
        return self.live().num_inputs

    @property
    def num_outputs(self):
        """The number of output tensors. Each tensor of a list counts."""
        return self.live().num_outputs

    @property
    def options(self):
        """The raw bytes of a LiteRT node's custom options."""
        return self.live().options.data[:self.c.options.size]

    def attr(self, str name):
        """An attr's value. A dtype is NumPy's, a string is bytes and a shape is a tuple."""
        return returned.for_kernel(self._attr(name))

    def _attr(self, str name):
        names = [declared.name for declared in self.kernel.spec.attrs]
        if name not in names:
            raise KernelError(f"there is no attr {name!r}; the op declares {names}")
        cdef const tk_attr* attr = self.live().attr(self.c, name.encode())
        if not attr:
            raise Unknowable
        return attr_value(attr)


cdef const tk_tensor* checked(const tk_tensor* output) except NULL:
    if not output:
        raise Recorded("the runtime refused this output")
    return output


cdef class ShapeContext(Context):
    """What `Kernel.infer_shapes` is given. An unknown size or rank is None."""

    def input_shape(self, index):
        """An input's shape, with None for what is unknown."""
        return shape_of(&self.live().inputs[self.valid(index, False)])

    def input_value(self, index):
        """The input as an array if it is a constant, or else None."""
        index = self.valid(index, False)
        cdef const tk_tensor* value = self.c.input(self.c, index)
        return copy_of(value, False) if value else None

    def set_output_shape(self, index, shape):
        """States an output's shape, with None for what is unknown."""
        index = self.valid(index, True)
        if shape is not None:
            self.size_output(index, shape, True)


@cython.final
cdef class KernelContext(Context):
    """What `Kernel.init` and `Kernel.invoke` are given. It owns the arrays that it lends."""

    cdef list arrays  # by position: the inputs, then the outputs; None outside invoke
    cdef vector[Share] shares

    def __dealloc__(self):
        for share in self.shares:
            share.release(share.handle)

    def input(self, index):
        """A read-only array, which the kernel may keep."""
        return self.lend(self.invoking(self.valid(index, False)))

    def output(self, index, shape):
        """A writable array for the kernel to fill. Its contents are not zeroed."""
        index = self.invoking(self.valid(index, True))
        self.size_output(index, shape, False)
        return self.lend(self.c.num_inputs + index)

    cdef int invoking(self, int index) except -1:
        if self.arrays is None:
            raise KernelError("init has only attrs; inputs and outputs are for invoke")
        return index

    cdef const tk_tensor* tensor(self, int position) noexcept:
        cdef int index = position - self.c.num_inputs
        return &self.c.inputs[position] if index < 0 else &self.c.outputs[index]

    cdef lend(self, int position):
        """A kernel may keep any array, so it gets a copy of memory that the runtime can't share."""
        cdef const tk_tensor* tensor = self.tensor(position)
        cdef bint is_output = position >= self.c.num_inputs
        if not is_output and (tensor.dtype == TK_RESOURCE or tensor.dtype == TK_VARIANT):
            if (<tk_handle*>tensor.data).release != release_later:
                raise KernelError("a Python kernel can't read a native kernel's list or table")
            return <object>(<tk_handle*>tensor.data).object
        if self.arrays[position] is None:
            if tensor.dtype == TK_STRING or not self.c.retain:
                self.arrays[position] = copy_of(tensor, is_output)
            else:
                self.arrays[position] = borrow(tensor, self, is_output)
        return self.arrays[position]

    cdef call_with_context(self, body):
        body(self)
        for index in range(self.c.num_outputs):
            array = self.arrays[self.c.num_inputs + index]
            if array is None:
                self.reject(index, f"was never set; call ctx.output({index}, shape) and fill it")
            if array.base is not self:
                self.write(index, array)

    cdef call_with_arrays(self, body):
        cdef const int32_t* starts = self.c.input_starts
        cdef Py_ssize_t k, count = len(self.kernel.input_is_list)
        cdef int index
        arguments = PyTuple_New(count)
        for k in range(count):
            if self.kernel.input_is_list[k] is True:
                argument = [self.lend(index) for index in range(starts[k], starts[k + 1])]
            else:
                argument = self.lend(starts[k])
            Py_INCREF(argument)
            PyTuple_SET_ITEM(arguments, k, argument)
        values = body(*arguments)
        starts = self.c.output_starts
        count = len(self.kernel.output_is_list)
        if count == 1 and self.kernel.output_is_list[0] is False:
            return self.write(0, values)
        lengths = [starts[k + 1] - starts[k] for k in range(count)]
        for index, value in enumerate(returned.flatten(values, self.kernel.spec.outputs, lengths)):
            self.write(index, value)

    cdef reject(self, int index, problem):
        outputs = self.kernel.spec.outputs
        starts = [self.c.output_starts[k] for k in range(len(outputs))]
        raise returned.BadResult(f"{returned.output_name(outputs, starts, index)} {problem}")

    cdef write(self, int index, value):
        cdef int dtype = self.c.outputs[index].dtype
        cdef const tk_tensor* output
        cdef vector[int64_t] dims
        if dtype == TK_RESOURCE or dtype == TK_VARIANT:
            if dtype == TK_VARIANT:  # TensorFlow's have a shape
                dims = tuple(getattr(value, "shape", ()))
            output = checked(self.c.output(self.c, index, dims.size(), dims.data()))
            Py_INCREF(value)
            (<tk_handle*>output.data)[0] = tk_handle(<void*>value, release_later)
            return
        if not (
            dtype != TK_STRING
            and cnp.PyArray_CheckExact(value)
            and (<cnp.ndarray>value).descr is numpy_dtype(dtype)
            and cnp.PyArray_IS_C_CONTIGUOUS(value)
        ):
            try:
                value = returned.cast(value, BY_ENUM[dtype])
            except returned.BadResult as problem:
                self.reject(index, problem)
        cdef cnp.ndarray array = <cnp.ndarray>value
        output = checked(self.c.output(
            self.c, index, cnp.PyArray_NDIM(array), <const int64_t*>cnp.PyArray_DIMS(array)
        ))
        if dtype == TK_STRING:
            self.write_strings(<tk_string*>output.data, array)
        elif output.size:
            memmove(output.data, cnp.PyArray_DATA(array), cnp.PyArray_NBYTES(array))

    cdef write_strings(self, tk_string* strings, cnp.ndarray array):
        cdef bytes item
        cdef char* characters
        for item in array.flat:
            characters = self.c.scratch(self.c, len(item))
            if not characters:
                raise MemoryError
            memcpy(characters, <const char*>item, len(item))
            strings[0] = tk_string(characters, len(item))
            strings += 1

    cdef bint is_kept(self, int position):
        cdef PyObject* array = PyList_GET_ITEM(self.arrays, position)
        return (
            array != <PyObject*>None
            and Py_REFCNT(array) > 1
            and cnp.PyArray_BASE(<cnp.ndarray>array) == <PyObject*>self
        )

    cdef settle(self):
        """Takes a share in the runtime's buffer under each array that outlives the call."""
        cdef Share share
        cdef int position
        for position in range(len(self.arrays)):
            if self.is_kept(position):
                share.handle = self.c.retain(self.c, self.tensor(position), &share.release)
                if not share.handle:
                    raise MemoryError
                self.shares.push_back(share)
                self.arrays[position].flags.writeable = False


@cython.final
cdef class NodeState:
    cdef PythonKernel kernel
    cdef object body


cdef int report(tk_context* c, error) noexcept:
    if isinstance(error, Recorded):
        return TK_BROKEN
    code, message = record(error, isinstance(error, KeyboardInterrupt))
    return c.fail(c, code, message)


cdef int run_init(void* kernel, tk_context* c, void** state) noexcept with gil:
    cdef KernelContext context = KernelContext.__new__(KernelContext)
    cdef NodeState node = NodeState.__new__(NodeState)
    context.c = c
    context.kernel = node.kernel = <PythonKernel>kernel
    try:
        begin_kernel()
        try:
            node.body = node.kernel.start(context)
        finally:
            end_kernel()
    except BaseException as error:
        return report(c, error)
    finally:
        context.c = NULL
    Py_INCREF(node)
    state[0] = <void*>node
    return TK_OK


cdef int run_invoke(void* state, tk_context* c) noexcept with gil:
    cdef NodeState node = <NodeState>state
    cdef KernelContext context = KernelContext.__new__(KernelContext)
    cdef int code = TK_OK
    sweep()
    context.c, context.kernel = c, node.kernel
    context.arrays = [None] * (c.num_inputs + c.num_outputs)
    try:
        begin_kernel()
        try:
            if node.kernel.takes_context:
                context.call_with_context(node.body)
            else:
                context.call_with_arrays(node.body)
        finally:
            end_kernel()
    except BaseException as error:
        code = report(c, error)
    try:
        context.settle()
    except BaseException as error:
        code = report(c, error)
    context.c = NULL
    context.arrays = None
    return code


cdef int run_infer_shapes(void* kernel, tk_context* c) noexcept with gil:
    cdef ShapeContext context = ShapeContext.__new__(ShapeContext)
    context.c, context.kernel = c, <PythonKernel>kernel
    try:
        context.kernel.infer_shapes(context)
    except Unknowable:
        pass
    except BaseException as error:
        return report(c, error)
    finally:
        context.c = NULL
    return TK_OK


cdef int admit(tk_context* c) noexcept nogil:
    cdef int code = enter_python()
    if code == TK_CANCELLED:
        c.fail(c, code, "Python is exiting")
    elif code:
        c.fail(c, code, "a Python kernel cannot run on the converter's threads")
    return code


cdef int admit_call(tk_context* c) noexcept nogil:
    cdef const char* reason = c.stop.check(True) if c.stop.attention else NULL
    return c.fail(c, TK_CANCELLED, reason) if reason else admit(c)


cdef int on_init(void* kernel, tk_context* c, void** state) noexcept nogil:
    cdef int code = admit_call(c)
    if code == TK_OK:
        code = run_init(kernel, c, state)
        leave_python()
    return code


cdef int on_invoke(void* state, tk_context* c) noexcept nogil:
    cdef int code = admit_call(c)
    if code == TK_OK:
        code = run_invoke(state, c)
        leave_python()
    return code


cdef int on_infer_shapes(void* kernel, tk_context* c) noexcept nogil:
    cdef int code = admit(c)
    if code == TK_OK:
        code = run_infer_shapes(kernel, c)
        leave_python()
    return code
