from libc.stdint cimport int32_t, int64_t


cdef extern from "tfkit/abi.h" nogil:
    enum:
        TK_ABI_VERSION, TK_MAX_RANK
        TK_OK, TK_CANCELLED, TK_FAILED, TK_REFUSED, TK_NO_MEMORY, TK_UNSUPPORTED, TK_BROKEN
        TK_UNAVAILABLE
        TK_STRING, TK_RESOURCE, TK_VARIANT
        TK_ATTR_INT, TK_ATTR_FLOAT, TK_ATTR_BOOL, TK_ATTR_TYPE, TK_ATTR_STRING, TK_ATTR_SHAPE
        TK_ATTR_TENSOR, TK_ATTR_FUNC

    ctypedef struct tk_string:
        const char* data
        size_t size

    ctypedef struct tk_handle:
        void* object
        void (*release)(void*) noexcept nogil

    ctypedef struct tk_tensor:
        void* data
        const int64_t* shape
        int64_t size
        int32_t rank
        int32_t dtype

    ctypedef struct tk_attr:
        int32_t kind
        int32_t is_list
        int64_t count
        const int64_t* ints
        const float* floats
        const tk_string* strings
        const tk_tensor* tensors

    ctypedef struct tk_stop:
        int attention
        const char* (*check)(int) noexcept nogil

    ctypedef struct tk_context:
        int32_t num_inputs
        int32_t num_outputs
        const int32_t* input_starts
        const int32_t* output_starts
        const tk_tensor* inputs
        const tk_tensor* outputs
        tk_string options
        const tk_tensor* (*input)(tk_context*, int32_t) noexcept nogil
        const tk_tensor* (*output)(tk_context*, int32_t, int32_t, const int64_t*) noexcept nogil
        const tk_attr* (*attr)(tk_context*, const char*) noexcept nogil
        int (*fail)(tk_context*, int, const char*) noexcept nogil
        char* (*scratch)(tk_context*, size_t) noexcept nogil
        void* (*retain)(
            tk_context*, const tk_tensor*, void (**)(void*) noexcept nogil
        ) noexcept nogil
        const tk_stop* stop

    ctypedef struct tk_kernel:
        int32_t abi_version
        void* self
        int (*init)(void*, tk_context*, void**) noexcept nogil
        int (*invoke)(void*, tk_context*) noexcept nogil
        void (*destroy)(void*) noexcept nogil
        int (*infer_shapes)(void*, tk_context*) noexcept nogil
