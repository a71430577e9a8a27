# Eager tensors, both ways, through functions that are looked up in the loaded TensorFlow.

from cpython.pycapsule cimport PyCapsule_GetName
from libc.stdlib cimport free
from libc.string cimport memset, strstr
from posix.dlfcn cimport RTLD_NOW, dlopen, dlsym

import atexit

ctypedef void (*Deallocator)(void*, size_t, void*) noexcept nogil
ctypedef object (*WrapHandle)(void*, bint)

cdef extern from "<dlfcn.h>":
    const int RTLD_NOLOAD

cdef extern from "<stdlib.h>":
    void* aligned_alloc(size_t alignment, size_t size)

cdef extern from "view_loans.h" namespace "tfkit_view":
    void* Lend(object) except +
    void ReturnLoan(void*, size_t, void*) noexcept nogil
    void SweepLoans()
    void CloseLoans()


cdef struct TensorFlow:
    void* (*handle_of)(PyObject*) noexcept
    WrapHandle wrap_handle
    void* (*new_status)() noexcept nogil
    void (*delete_status)(void*) noexcept nogil
    int (*status_code)(void*) noexcept nogil
    const char* (*status_message)(void*) noexcept nogil
    int (*handle_dtype)(void*) noexcept nogil
    const char* (*handle_device)(void*, void*) noexcept nogil
    void* (*resolve)(void*, void*) noexcept nogil
    void* (*new_handle)(void*, void*, void*) noexcept nogil
    void* (*new_tensor)(int, const int64_t*, int, void*, size_t, Deallocator, void*) noexcept nogil
    void (*delete_tensor)(void*) noexcept nogil
    void* (*data)(void*) noexcept nogil
    int (*rank)(void*) noexcept nogil
    int64_t (*dim)(void*, int) noexcept nogil
    void (*copy_string)(void*, const char*, size_t) noexcept nogil
    void (*free_string)(void*) noexcept nogil


cdef TensorFlow tf
cdef object eager_class = None


cdef int bind(void* library, void* function, str name) except -1:
    (<void**>function)[0] = dlsym(library, name.encode())
    if not (<void**>function)[0]:
        raise UnsupportedError(f"this TensorFlow does not export {name}; use 2.19 to 2.22")
    return 0


def bind_tensorflow(bytes path not None, type eager_tensor_class not None):
    """Look up TensorFlow's functions in the loaded library at `path` and its dependencies."""
    global eager_class
    cdef void* library = dlopen(path, RTLD_NOW | RTLD_NOLOAD)
    if not library:
        raise UnsupportedError(f"TensorFlow's library {path!r} is not loaded; use 2.19 to 2.22")
    # The first two are C++ functions: the C API doesn't reach Python's tensors.
    bind(library, &tf.handle_of, "_Z18EagerTensor_HandlePK7_object")
    bind(library, &tf.wrap_handle, "_Z21EagerTensorFromHandleP16TFE_TensorHandleb")
    bind(library, &tf.new_status, "TF_NewStatus")
    bind(library, &tf.delete_status, "TF_DeleteStatus")
    bind(library, &tf.status_code, "TF_GetCode")
    bind(library, &tf.status_message, "TF_Message")
    bind(library, &tf.handle_dtype, "TFE_TensorHandleDataType")
    bind(library, &tf.handle_device, "TFE_TensorHandleBackingDeviceName")
    bind(library, &tf.resolve, "TFE_TensorHandleResolve")
    bind(library, &tf.new_handle, "TFE_NewTensorHandleFromTensor")
    bind(library, &tf.new_tensor, "TF_NewTensor")
    bind(library, &tf.delete_tensor, "TF_DeleteTensor")
    bind(library, &tf.data, "TF_TensorData")
    bind(library, &tf.rank, "TF_NumDims")
    bind(library, &tf.dim, "TF_Dim")
    bind(library, &tf.copy_string, "TF_StringCopy")
    bind(library, &tf.free_string, "TF_StringDealloc")
    eager_class = eager_tensor_class
    atexit.register(_close_loans)


def _close_loans():
    CloseLoans()


def release_returned():
    """Drop, now, the arrays that TensorFlow has finished with."""
    SweepLoans()


def view_eager(tensor):
    """A view of an eager tensor's buffer."""
    if type(tensor) is not eager_class:
        raise ArgumentError(f"a {type(tensor).__name__} is not an eager tensor")
    cdef void* handle = tf.handle_of(<PyObject*>tensor)
    cdef int code = tf.handle_dtype(handle)
    if code != TK_STRING and not ITEM_SIZES.get(code):
        raise ArgumentError(f"a tensor of dtype {tensor.dtype.name} has no elements to view")

    cdef Block result = new_view(code, NULL, tensor)
    cdef void* status = tf.new_status()
    cdef const char* device
    cdef bint failed
    # In async mode these wait for the op, whose kernel may need the GIL.
    with nogil:
        device = tf.handle_device(handle, status)
        if device and strstr(device, "/device:CPU:"):
            # A second reference to the buffer stops TensorFlow from reusing it in place.
            result.tf_tensor = tf.resolve(handle, status)
        failed = tf.status_code(status)
        tf.delete_status(status)
    if failed:
        tensor.numpy()  # raises the error of the op that was to make the tensor
    if not result.tf_tensor:
        raise SharingError(
            f"the tensor on {tensor.backing_device} is not in this process's main memory; "
            "copy it with tf.identity under tf.device('CPU')"
        )

    cdef cnp.npy_intp dims[TK_MAX_RANK]
    cdef int axis, rank = tf.rank(result.tf_tensor)
    check_rank(rank)
    for axis in range(rank):
        dims[axis] = tf.dim(result.tf_tensor, axis)
    result.set_shape(rank, dims)
    result.data = <char*>tf.data(result.tf_tensor)
    if code == TK_STRING:
        result.item_size = TSTRING_SIZE
    return result


def viewed_tensor(Block view not None):
    """The eager tensor of which `view` is the whole, or None."""
    cdef Block root = view.owner if isinstance(view.owner, Block) else view
    return root.owner if root.tf_tensor != NULL and root.shape == view.shape else None


cdef void free_tstrings(void* items, size_t size, void* _) noexcept nogil:
    cdef size_t index
    for index in range(size // TSTRING_SIZE):
        tf.free_string(<char*>items + index * TSTRING_SIZE)
    free(items)


cdef void* copy_tstrings(Block view) except NULL:
    # TensorFlow can't borrow characters: its ops copy a borrowed string as a bare pointer, which
    # would outlive the loan.
    cdef size_t size = view.count * TSTRING_SIZE
    cdef char* items = <char*>aligned_alloc(ALIGNMENT, (size // ALIGNMENT + 1) * ALIGNMENT)
    cdef tk_string s
    cdef Py_ssize_t index
    if not items:
        raise MemoryError(f"no memory for {view.count} strings")
    with nogil:
        memset(items, 0, size)  # an empty TF_TString is all zeros
        for index in range(view.count):
            s = string_at(view.data, view.item_size, index)
            if s.size:
                tf.copy_string(items + index * TSTRING_SIZE, s.data, s.size)
    return items


def make_eager(Block view not None, context):
    """An eager tensor that shares the view's numbers, or has a copy of its strings.

    TensorFlow never writes to a buffer that it doesn't own, so the view may be read-only.
    """
    if eager_class is None:
        raise UnsupportedError("TensorFlow is not bound yet; use tfkit.to_tensorflow")
    SweepLoans()
    cdef void* eager_context = PyCapsule_GetPointer(context, PyCapsule_GetName(context))
    cdef const int64_t* dims = <int64_t*>view.dims
    cdef char* data = view.data if view.count else NOTHING
    cdef size_t size
    cdef void* tensor
    if view.code == TK_STRING:
        data, size = <char*>copy_tstrings(view), view.count * TSTRING_SIZE
        tensor = tf.new_tensor(view.code, dims, view.rank, data, size, free_tstrings, NULL)
    elif <size_t>data % ALIGNMENT:
        raise SharingError(f"its address is not a multiple of {ALIGNMENT}, as TensorFlow needs")
    else:
        size = view.count * view.item_size
        tensor = tf.new_tensor(view.code, dims, view.rank, data, size, ReturnLoan, Lend(view))
    if not tensor:
        raise UnsupportedError(f"TensorFlow refused to make a tensor of {spec_of(view)}")

    cdef void* status = tf.new_status()
    cdef void* handle = tf.new_handle(eager_context, tensor, status)
    try:
        if tf.status_code(status):
            raise UnsupportedError(tf.status_message(status).decode(errors="replace"))
        return tf.wrap_handle(handle, False)
    finally:
        tf.delete_tensor(tensor)
        tf.delete_status(status)
