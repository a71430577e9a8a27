"""The three hosts, as Python objects: slots, in-process calls, TensorFlow ops, the delegate."""

cimport numpy as cnp
from cpython.ref cimport PyObject
from libc.stdint cimport int64_t, uintptr_t
from libcpp cimport bool as cpp_bool
from libcpp.memory cimport make_shared, shared_ptr, unique_ptr
from libcpp.string cimport string
from libcpp.vector cimport vector

from tfkit._core.kernels.abi cimport (
    TK_ABI_VERSION,
    TK_FAILED,
    TK_OK,
    TK_STRING,
    tk_attr,
    tk_kernel,
    tk_string,
    tk_tensor,
)
from tfkit._core.kernels.arrays cimport attr_value, borrow, copy_of

import atexit

from tfkit._errors import BuildError, UnsupportedError

cnp.import_array()

ctypedef cpp_bool (*GraphReader)(void*, const char*, int, tk_string*) noexcept nogil


cdef extern from "host_support.h" namespace "tk::python" nogil:
    int python_enter "tk::python::enter"()
    void python_leave "tk::python::leave"()
    void python_close "tk::python::close"()
    int python_sweep "tk::python::sweep"()
    void python_release_later "tk::python::release_later"(void*)


cdef extern from "host_support.h" namespace "tk::host" nogil:
    PyObject* failure_class
    void translate()
    shared_ptr[void] own(PyObject*, bint release_has_gil) except +

    cppclass Failure:
        int code
        string message

    cppclass ShapeRule:
        vector[int64_t] program
        vector[string] texts

    cppclass Definition:
        ShapeRule rule
        vector[const tk_kernel*] kernels
        bint checks_traced_shapes
        shared_ptr[void] owner

    shared_ptr[Definition] make_definition "std::make_shared<tk::host::Definition>"(
        string
    ) except +translate

    cppclass CSlot "tk::host::Slot":
        void store(shared_ptr[Definition])

    cppclass Node:
        Node(shared_ptr[CSlot], string) except +

    cppclass MemoryCall:
        vector[tk_tensor] arguments
        vector[shared_ptr[void]] buffers
        Failure failure
        int num_inputs
        int num_outputs
        const tk_tensor* outputs
        void run(Node&)

    cppclass StubbedOp:
        string name
        vector[string] attrs
        vector[string] inputs
        vector[string] outputs
        shared_ptr[CSlot] slot
        size_t link_address()
        void register_kernel()

    cppclass Attrs:
        const tk_attr* find(const char*)

    cppclass NodeAttrs:
        NodeAttrs(string, string, vector[int64_t], vector[int64_t]) except +translate
        Attrs attrs

    cppclass GuessedAttrs:
        GuessedAttrs(string) except +translate
        string node_def
        vector[string] names
        vector[tk_attr] values


cdef extern from "host_support.h" namespace "tk::host::tf" nogil:
    const char* load_api()
    GraphReader read_from_graph


cdef extern from "host_support.h" namespace "tk::host::xla" nogil:
    const char* kHandlerName
    bint register_handler()


cdef extern from "host_support.h" namespace "tk::host::lite" nogil:
    Failure last_failure

    cppclass Runtime:
        pass

    cppclass Ints:
        pass

    cppclass Operation:
        Ints* inputs
        Ints* outputs
        const char* options
        int options_size

    cppclass Binder:
        int delegate
        void* user
        shared_ptr[CSlot] (*resolve)(void*, Runtime*, Operation*, const char*) noexcept nogil
        shared_ptr[CSlot] (*replace)(void*, Runtime*, Operation*, const char*) noexcept nogil

    vector[int64_t] dtypes_of(Runtime*, Ints*) except +
    const void* flex_registration(const Binder&)
    void take_over_flex_nodes(Binder&)


class HostFailure(Exception):
    """A status code and a message, as a host reports them."""

    @property
    def code(self):
        return self.args[0]

    @property
    def message(self):
        return self.args[1].decode("utf-8", "backslashreplace")


failure_class = <PyObject*>HostFailure

include "stop.pxi"


cdef int enter_python() noexcept nogil:
    return python_enter()


cdef void leave_python() noexcept nogil:
    python_leave()


cdef void release_later(void* python_object) noexcept nogil:
    python_release_later(python_object)


cdef void sweep() noexcept:
    python_sweep()


@atexit.register
def _close():
    with nogil:
        python_close()


cdef class Slot:
    """Holds an op's current definition. Nodes in every runtime see it being replaced."""

    cdef shared_ptr[CSlot] slot

    def __cinit__(self):
        self.slot = make_shared[CSlot]()

    def __init__(self, *arguments, **options):
        self.store(*arguments, **options)

    def store(self, bytes op_def, rule, kernels, *, bint checks_traced_shapes=False):
        cdef shared_ptr[Definition] definition = make_definition(op_def)
        cdef const tk_kernel* table
        kernels = tuple(kernels)
        for kernel in kernels:
            table = <const tk_kernel*><uintptr_t>kernel.address
            if table.abi_version != TK_ABI_VERSION:
                raise BuildError("this kernel was built for another tfkit; build it again")
            definition.get().kernels.push_back(table)
        if rule is not None:
            program, texts = rule.compile()
            definition.get().rule.program = program
            definition.get().rule.texts = [text.encode() for text in texts]
        definition.get().checks_traced_shapes = checks_traced_shapes
        definition.get().owner = own(<PyObject*>kernels, False)
        self.slot.get().store(definition)
        python_sweep()


cdef class Buffer:
    """Owns the memory of a result."""

    cdef shared_ptr[void] memory


cdef class MemoryNode:
    """A node that runs on NumPy arrays, in this process and without the GIL."""

    cdef unique_ptr[Node] node

    def __cinit__(self, Slot slot not None, bytes node_def):
        self.node.reset(new Node(slot.slot, node_def))

    def __call__(self, arrays, dtypes):
        cdef MemoryCall call
        cdef vector[vector[tk_string]] strings
        cdef cnp.ndarray array
        cdef tk_tensor tensor
        cdef bytes item
        strings.resize(len(arrays))
        for i, (value, dtype) in enumerate(zip(arrays, dtypes)):
            array = cnp.PyArray_FROM_OF(value, cnp.NPY_ARRAY_CARRAY_RO)
            tensor.dtype = dtype._enum
            if array.dtype != dtype.numpy:
                raise TypeError(f"input {i} is {array.dtype}, not {dtype}")
            # Another thread could change the caller's array object while the kernel runs.
            array = array.copy() if tensor.dtype == TK_STRING else array.view()
            tensor.data = cnp.PyArray_DATA(array)
            if tensor.dtype == TK_STRING:
                for item in array.flat:
                    strings[i].push_back(tk_string(item, len(item)))
                tensor.data = strings[i].data()
            tensor.shape = <const int64_t*>cnp.PyArray_DIMS(array)
            tensor.size = cnp.PyArray_SIZE(array)
            tensor.rank = cnp.PyArray_NDIM(array)
            call.arguments.push_back(tensor)
            call.buffers.push_back(own(<PyObject*>array, True))
        with nogil:
            call.run(self.node.get()[0])
        if call.failure.code:
            raise HostFailure(call.failure.code, call.failure.message)
        return [take_output(call, index) for index in range(call.num_outputs)]


cdef take_output(MemoryCall& call, int index):
    if call.outputs[index].dtype == TK_STRING:
        return copy_of(&call.outputs[index], True)
    cdef Buffer owner = Buffer.__new__(Buffer)
    owner.memory = call.buffers[call.num_inputs + index]
    return borrow(&call.outputs[index], owner, True)


cdef class TensorFlowOp:
    """An op on its way into TensorFlow: load a stub named `stub_name`, then add the kernel."""

    cdef StubbedOp* op

    def __cinit__(self, str name, spec, Slot slot not None):
        cdef const char* missing = load_api()
        if missing:
            raise UnsupportedError(
                f"this TensorFlow lacks {missing.decode()}, which tfkit needs to register an op; "
                "install a version that tfkit supports, on Linux"
            )
        self.op = new StubbedOp()
        self.op.name = name.encode()
        self.op.attrs = [str(attr).encode() for attr in spec.attrs]
        self.op.inputs = [str(arg).encode() for arg in spec.inputs]
        self.op.outputs = [str(arg).encode() for arg in spec.outputs]
        self.op.slot = slot.slot

    @property
    def stub_name(self):
        return f"{self.op.link_address():#x}.so"

    def add_kernel(self):
        start_watching()  # Ctrl-C may come before a graph gets to its first kernel
        with nogil:
            self.op.register_kernel()


def xla_handler():
    """The custom call that runs a node under XLA; None if TensorFlow has no interface for one."""
    return kHandlerName.decode() if register_handler() else None


cdef object load_graph_reader = None
cdef GraphReader graph_reader = NULL


cdef void fetch_graph_reader() noexcept with gil:
    global graph_reader
    graph_reader = <GraphReader><uintptr_t>load_graph_reader()


cdef cpp_bool read_lazily(
    void* context, const char* attr, int index, tk_string* found
) noexcept nogil:
    if not graph_reader and python_enter() == TK_OK:
        fetch_graph_reader()
        python_leave()
    return graph_reader != NULL and graph_reader(context, attr, index, found)


def set_graph_reader(load):
    """`load` gives the address of the reader, or 0; it is called when a shape first needs it."""
    global load_graph_reader, read_from_graph
    load_graph_reader = load
    read_from_graph = read_lazily


cdef class LiteBinder:
    """A LiteRT delegate. A subclass finds the Slot for each node in `_resolve`."""

    cdef Binder binder

    def __cinit__(self, *arguments, **options):
        self.binder.user = <void*>self
        self.binder.resolve = resolve_node
        self.binder.replace = replace_node
        take_over_flex_nodes(self.binder)

    def _address(self):
        return <uintptr_t>&self.binder.delegate

    def _flex_registration(self):
        """The address of a TfLiteRegistration through which this thread's Flex nodes come here."""
        return <uintptr_t>flex_registration(self.binder)


cdef shared_ptr[CSlot] resolve_node(
    void* user, Runtime* runtime, Operation* node, const char* name
) noexcept with gil:
    return ask((<LiteBinder>user)._resolve, runtime, node, name)


cdef shared_ptr[CSlot] replace_node(
    void* user, Runtime* runtime, Operation* node, const char* name
) noexcept with gil:
    return ask((<LiteBinder>user)._replace, runtime, node, name)


cdef shared_ptr[CSlot] ask(find, Runtime* runtime, Operation* node, const char* name):
    cdef Slot found = find(
        name.decode("utf-8", "backslashreplace"),
        node.options[:node.options_size] if node.options else b"",
        dtypes_of(runtime, node.inputs),
        dtypes_of(runtime, node.outputs),
    )
    return shared_ptr[CSlot]() if found is None else found.slot


def take_lite_failure():
    """The last failure of a LiteRT node on this thread, once; or None."""
    code, last_failure.code = last_failure.code, TK_OK
    return HostFailure(code, last_failure.message) if code else None


def read_lite_attrs(spec, bytes options, input_dtypes, output_dtypes):
    cdef unique_ptr[NodeAttrs] node
    node.reset(new NodeAttrs(spec._serialize(), options, input_dtypes, output_dtypes))
    return {a.name: attr_value(node.get().attrs.find(a.name.encode())) for a in spec.attrs}


def guess_lite_attrs(bytes options):
    cdef unique_ptr[GuessedAttrs] guess
    guess.reset(new GuessedAttrs(options))
    return guess.get().node_def, {
        guess.get().names[i].decode("utf-8", "replace"): attr_value(&guess.get().values[i])
        for i in range(guess.get().names.size())
    }
