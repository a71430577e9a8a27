# DLPack, both ways. NumPy's own support stops short of bfloat16 and the 8-bit floats.

from cpython.pycapsule cimport (
    PyCapsule_GetPointer,
    PyCapsule_IsValid,
    PyCapsule_SetName,
)

cdef enum:
    DL_CPU = 1
    DL_CUDA_HOST = 3  # pinned memory, which the CPU reads as its own
    DL_ROCM_HOST = 11
    DL_READ_ONLY = 1
    DL_COPIED = 2


cdef struct DLTensor:
    char* data
    int32_t device_type
    int32_t device_id
    int32_t ndim
    uint8_t code
    uint8_t bits
    uint16_t lanes
    int64_t* shape
    int64_t* strides
    uint64_t byte_offset


cdef struct DLManagedTensor:
    DLTensor tensor
    void* manager
    void (*deleter)(DLManagedTensor*) noexcept


cdef struct DLManagedTensorVersioned:
    uint32_t major
    uint32_t minor
    void* manager
    void (*deleter)(DLManagedTensorVersioned*) noexcept
    uint64_t flags
    DLTensor tensor


cdef dict DL_KINDS = {"i": 0, "u": 1, "f": 2, "c": 5, "b": 6}
cdef dict DL_OWN_CODES = {
    "bfloat16": 4,
    "float8_e4m3b11fnuz": 9,
    "float8_e4m3fn": 10,
    "float8_e4m3fnuz": 11,
    "float8_e5m2": 12,
    "float8_e5m2fnuz": 13,
}
# TensorFlow's DataType -> (code, bits). DLPack packs the types of under a byte; TensorFlow doesn't.
cdef dict DL_TYPES = {
    d._enum: (DL_OWN_CODES.get(d.name, DL_KINDS.get(d._kind)), 8 * d._itemsize)
    for d in dtypes.ALL
    if d.name in DL_OWN_CODES or d._kind in DL_KINDS and hasattr(np, d.name)
}
cdef dict FROM_DL_TYPES = {pair: code for code, pair in DL_TYPES.items()}


@cython.final
@cython.internal
cdef class Consumed:
    """A producer's tensor, which goes back to it when the last view dies."""

    cdef DLManagedTensor* legacy
    cdef DLManagedTensorVersioned* versioned

    def __dealloc__(self):
        if self.legacy and self.legacy.deleter:
            self.legacy.deleter(self.legacy)
        if self.versioned and self.versioned.deleter:
            self.versioned.deleter(self.versioned)


cdef export_dlpack(Block view, dict options):
    if view.code not in DL_TYPES:
        raise SharingError(f"DLPack has no type for {view.dtype}; use np.asarray(view)")
    array = view.numbers()
    if view.dtype.name in DL_OWN_CODES:
        array = array.view(f"u{view.item_size}")
    try:
        capsule = array.__dlpack__(**options)
    except BufferError as error:
        raise SharingError(f"cannot export the view through DLPack: {error}") from None
    cdef DLTensor* tensor
    if PyCapsule_IsValid(capsule, "dltensor"):
        tensor = &(<DLManagedTensor*>PyCapsule_GetPointer(capsule, "dltensor")).tensor
    else:
        tensor = &(
            <DLManagedTensorVersioned*>PyCapsule_GetPointer(capsule, "dltensor_versioned")
        ).tensor
    tensor.code = DL_TYPES[view.code][0]
    return capsule


cdef bint is_host_memory(int device) noexcept:
    return device in (DL_CPU, DL_CUDA_HOST, DL_ROCM_HOST)


cdef request_capsule(producer):
    device = producer.__dlpack_device__()[0] if hasattr(producer, "__dlpack_device__") else DL_CPU
    if not is_host_memory(device):
        raise SharingError(f"the source is on DLPack device type {device}; move it to the CPU")
    try:
        try:
            return producer.__dlpack__(max_version=(1, 1), copy=False)
        except TypeError:  # a producer from before DLPack 1.0
            return producer.__dlpack__()
    except BufferError as error:
        raise SharingError(f"the source refused to share its memory: {error}") from None


def array_from_dlpack(producer):
    """An array over a producer's memory, with its strides; read-only unless it says otherwise."""
    capsule = request_capsule(producer)
    cdef Consumed owner = Consumed()
    cdef DLTensor* tensor
    cdef bint writable = False
    if PyCapsule_IsValid(capsule, "dltensor"):
        owner.legacy = <DLManagedTensor*>PyCapsule_GetPointer(capsule, "dltensor")
        PyCapsule_SetName(capsule, "used_dltensor")
        tensor = &owner.legacy.tensor
    elif PyCapsule_IsValid(capsule, "dltensor_versioned"):
        owner.versioned = <DLManagedTensorVersioned*>PyCapsule_GetPointer(
            capsule, "dltensor_versioned"
        )
        PyCapsule_SetName(capsule, "used_dltensor_versioned")
        if owner.versioned.major != 1:
            raise UnsupportedError(f"DLPack {owner.versioned.major} is unknown; tfkit reads 1")
        if owner.versioned.flags & DL_COPIED:
            raise SharingError("the source made a copy instead of sharing its memory")
        tensor, writable = &owner.versioned.tensor, not owner.versioned.flags & DL_READ_ONLY
    else:
        raise ArgumentError("the source's __dlpack__ did not return an unused DLPack capsule")

    code = FROM_DL_TYPES.get((tensor.code, tensor.bits))
    if not is_host_memory(tensor.device_type) or tensor.lanes != 1 or code is None:
        raise SharingError(
            f"cannot view DLPack type {tensor.code} of {tensor.lanes} x {tensor.bits} bits on "
            f"device type {tensor.device_type}; convert it to a tensor dtype on the CPU"
        )
    check_rank(tensor.ndim)
    cdef cnp.npy_intp strides[TK_MAX_RANK]
    if tensor.strides:
        for axis in range(tensor.ndim):
            strides[axis] = tensor.strides[axis] * (tensor.bits // 8)
    return array_over(
        owner,
        code,
        tensor.ndim,
        <cnp.npy_intp*>tensor.shape,
        tensor.data + tensor.byte_offset,
        writable,
        &strides[0] if tensor.strides else <cnp.npy_intp*>NULL,
    )
