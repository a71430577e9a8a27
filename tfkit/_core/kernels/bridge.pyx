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
from tfkit._core.kernels.host cimport enter_python, leave_python, release_later, sweep

import operator
import traceback

import numpy as np

from tfkit._core.kernels import failures
from tfkit._core.kernels import returned
from tfkit._core.kernels.strays import live_arrays
from tfkit._core.views.view import release_returned
from tfkit._errors import KernelError
from tfkit._arrays.dtypes import BY_ENUM

cnp.import_array()


cdef extern from *:
    """
    static void move_array(PyObject* array, char* data) {
      ((PyArrayObject_fields*)array)->data = data;
    }
    """
    void move_array(PyObject* array, char* data)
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
    cdef bint keeps_arrays  # it once kept memory that was only lent, so now it gets copies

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

    cdef int slot(self, index, bint is_output) except -1:
        count = self.live().num_outputs if is_output else self.live().num_inputs
        if not 0 <= operator.index(index) < count:
            role = "output" if is_output else "input"
            raise IndexError(f"there is no {role} {index}; the node has {count}")
        return index

    cdef const tk_tensor* size_output(self, int slot, shape, bint partial) except NULL:
        cdef int64_t dims[TK_MAX_RANK]
        sizes = [shape] if isinstance(shape, (int, np.integer)) else list(shape)
        for k, size in enumerate(sizes[:TK_MAX_RANK]):
            dims[k] = -1 if size is None and partial else operator.index(size)
        return checked(self.c.output(self.c, slot, len(sizes), dims))

    @property
    def num_inputs(self):
        return self.live().num_inputs

    @property
    def num_outputs(self):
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
        cdef int slot = self.slot(index, False)
        return shape_of(&self.c.inputs[slot])

    def input_value(self, index):
        """The input as an array if it is a constant, or else None."""
        cdef int slot = self.slot(index, False)
        cdef const tk_tensor* value = self.c.input(self.c, slot)
        return copy_of(value, False) if value else None

    def set_output_shape(self, index, shape):
        cdef int slot = self.slot(index, True)
        if shape is not None:
            self.size_output(slot, shape, True)


@cython.final
cdef class KernelContext(Context):
    """What `Kernel.init` and `Kernel.invoke` are given. It owns the arrays that it lends."""

    cdef list arrays  # by slot, the inputs and then the outputs; None outside invoke
    cdef list rescued
    cdef vector[Share] shares

    def __dealloc__(self):
        for share in self.shares:
            share.release(share.handle)

    def input(self, index):
        """A read-only array over the runtime's own buffer."""
        return self.lend_input(self.invoking(self.slot(index, False)))

    def output(self, index, shape):
        """A writable array over the runtime's own buffer. Its contents are not zeroed."""
        cdef int slot = self.invoking(self.slot(index, True))
        cdef const tk_tensor* tensor = self.size_output(slot, shape, False)
        slot += self.c.num_inputs
        if self.arrays[slot] is None:
            if tensor.dtype == TK_STRING or self.kernel.keeps_arrays:
                self.arrays[slot] = copy_of(tensor, True)
            else:
                self.arrays[slot] = borrow(tensor, self, True)
        return self.arrays[slot]

    cdef int invoking(self, int slot) except -1:
        if self.arrays is None:
            raise KernelError("init has only attrs; inputs and outputs are for invoke")
        return slot

    cdef lend_input(self, int slot):
        cdef const tk_tensor* tensor = &self.c.inputs[slot]
        if tensor.dtype == TK_RESOURCE or tensor.dtype == TK_VARIANT:
            return <object>(<tk_handle*>tensor.data).object
        if self.arrays[slot] is None:
            if tensor.dtype == TK_STRING or self.kernel.keeps_arrays:
                self.arrays[slot] = copy_of(tensor, False)
            else:
                self.arrays[slot] = borrow(tensor, self, False)
        return self.arrays[slot]

    cdef call_with_context(self, body):
        body(self)
        for slot in range(self.c.num_outputs):
            array = self.arrays[self.c.num_inputs + slot]
            if array is None:
                self.reject(slot, f"was never set; call ctx.output({slot}, shape) and fill it")
            if array.base is not self:
                self.write(slot, array)

    cdef call_with_arrays(self, body):
        cdef const int32_t* starts = self.c.input_starts
        cdef Py_ssize_t k, count = len(self.kernel.input_is_list)
        cdef int slot
        arguments = PyTuple_New(count)
        for k in range(count):
            if self.kernel.input_is_list[k] is True:
                argument = [self.lend_input(slot) for slot in range(starts[k], starts[k + 1])]
            else:
                argument = self.lend_input(starts[k])
            Py_INCREF(argument)
            PyTuple_SET_ITEM(arguments, k, argument)
        values = body(*arguments)
        starts = self.c.output_starts
        count = len(self.kernel.output_is_list)
        if count == 1 and self.kernel.output_is_list[0] is False:
            return self.write(0, values)
        lengths = [starts[k + 1] - starts[k] for k in range(count)]
        for slot, value in enumerate(returned.flatten(values, self.kernel.spec.outputs, lengths)):
            self.write(slot, value)

    cdef reject(self, int slot, problem):
        outputs = self.kernel.spec.outputs
        starts = [self.c.output_starts[k] for k in range(len(outputs))]
        raise returned.BadResult(f"{returned.output_name(outputs, starts, slot)} {problem}")

    cdef write(self, int slot, value):
        cdef int dtype = self.c.outputs[slot].dtype
        cdef const tk_tensor* output
        if dtype == TK_RESOURCE or dtype == TK_VARIANT:
            output = checked(self.c.output(self.c, slot, 0, NULL))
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
                self.reject(slot, problem)
        cdef cnp.ndarray array = <cnp.ndarray>value
        output = checked(self.c.output(
            self.c, slot, cnp.PyArray_NDIM(array), <const int64_t*>cnp.PyArray_DIMS(array)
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

    cdef bint is_kept(self, int slot):
        cdef PyObject* array = PyList_GET_ITEM(self.arrays, slot)
        return (
            array != <PyObject*>None
            and Py_REFCNT(array) > 1
            and cnp.PyArray_BASE(<cnp.ndarray>array) == <PyObject*>self
        )

    cdef settle(self, error):
        """Makes safe any lent array that outlives the call."""
        cdef Share share
        cdef int slot, inputs = self.c.num_inputs
        only_lent = None
        for slot in range(len(self.arrays)):
            if not self.is_kept(slot):
                continue
            share.handle = self.c.retain(
                self.c,
                &self.c.inputs[slot] if slot < inputs else &self.c.outputs[slot - inputs],
                &share.release,
            )
            if share.handle:
                self.shares.push_back(share)
                self.arrays[slot].flags.writeable = False
            else:
                only_lent = [*(only_lent or ()), slot]
        if only_lent:
            release_returned()  # arrays that TensorFlow has finished with
            if error is not None:
                traceback.clear_frames(error.__traceback__)
            self.rescue([self.arrays[slot] for slot in only_lent if self.is_kept(slot)])

    cdef rescue(self, list kept):
        """Points the kept arrays, and every view of them, at copies that this context owns."""
        cdef cnp.ndarray original, copy, array
        cdef char* start
        cdef Py_ssize_t offset, size
        if not kept:
            return
        self.kernel.keeps_arrays = True
        self.rescued = []
        candidates = live_arrays(kept)
        for original in kept:
            copy = original.copy()
            self.rescued.append(copy)
            start, size = cnp.PyArray_BYTES(original), cnp.PyArray_NBYTES(original)
            for array in candidates:
                offset = cnp.PyArray_BYTES(array) - start
                if 0 <= offset < size and descends_from(array, self):
                    move_array(<PyObject*>array, cnp.PyArray_BYTES(copy) + offset)


cdef bint descends_from(array, owner) except -1:
    while array is not None and array is not owner:
        array = array.obj if isinstance(array, memoryview) else getattr(array, "base", None)
    return array is owner


@cython.final
cdef class NodeState:
    cdef PythonKernel kernel
    cdef object body


cdef int report(tk_context* c, error) noexcept:
    if isinstance(error, Recorded):
        return TK_BROKEN
    code, message = failures.record(error)
    return c.fail(c, code, message)


cdef int run_init(void* kernel, tk_context* c, void** state) noexcept with gil:
    cdef KernelContext context = KernelContext.__new__(KernelContext)
    cdef NodeState node = NodeState.__new__(NodeState)
    context.c = c
    context.kernel = node.kernel = <PythonKernel>kernel
    try:
        node.body = node.kernel.start(context)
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
    failure = None
    try:
        if node.kernel.takes_context:
            context.call_with_context(node.body)
        else:
            context.call_with_arrays(node.body)
    except BaseException as error:
        code, failure = report(c, error), error
    try:
        context.settle(failure)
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


cdef int on_init(void* kernel, tk_context* c, void** state) noexcept nogil:
    cdef int code = admit(c)
    if code == TK_OK:
        code = run_init(kernel, c, state)
        leave_python()
    return code


cdef int on_invoke(void* state, tk_context* c) noexcept nogil:
    cdef int code = admit(c)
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
