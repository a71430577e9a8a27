# Views of NumPy arrays, and the one deliberate copy for arrays that can't be viewed.

cdef extern from *:
    """
    constexpr size_t kAlignment = 64;  // EIGEN_MAX_ALIGN_BYTES in TensorFlow's wheels
    alignas(kAlignment) static char nothing[kAlignment];
    """
    const size_t ALIGNMENT "kAlignment"
    char* NOTHING "nothing"


cdef int code_of(cnp.ndarray array) except -1:
    if not cnp.PyArray_CheckExact(array) and np.ma.is_masked(array):
        raise ArgumentError("the array has masked values; fill them first, with .filled(value)")
    code = codes.get(array.descr)
    if code is None:
        dtype = dtypes.find(array.descr)
        if dtype is None:
            raise ArgumentError(f"no tensor has the dtype {array.descr}; convert it with astype")
        code = dtype._enum
        if code != TK_STRING:  # there is a string dtype for every width
            codes[array.descr] = code
    return code


def view_array(cnp.ndarray array not None):
    """A view of the array's own memory."""
    cdef int code = code_of(array)
    if cnp.PyArray_TYPE(array) == cnp.NPY_OBJECT:
        return view_objects(array, False)
    if code == TK_STRING and cnp.PyArray_TYPE(array) != cnp.NPY_STRING:
        raise SharingError(
            f"text of dtype {array.descr} can't be shared as bytes; "
            "tfkit.to_tensorflow(array) encodes a copy"
        )
    if not cnp.PyArray_IS_C_CONTIGUOUS(array):
        raise SharingError(
            "the source is not contiguous in row-major order, so it can't be shared; "
            "np.ascontiguousarray makes a copy that can"
        )
    if code == TK_STRING:
        return view_padded(array)
    if cnp.PyArray_ISBYTESWAPPED(array):
        raise SharingError(
            f"the source is big-endian, so it can't be shared; astype('{DTYPES[code]}') makes a "
            "copy that can"
        )
    cdef Block result = new_view(code, cnp.PyArray_DATA(array), array)
    result.set_shape(cnp.PyArray_NDIM(array), cnp.PyArray_DIMS(array))
    result.writable = cnp.PyArray_ISWRITEABLE(array)
    return result


def view_copy(cnp.ndarray array not None):
    """A view of a dense copy that is aligned for TensorFlow, with text as UTF-8."""
    cdef int code = code_of(array)
    if code == TK_STRING:
        if cnp.PyArray_TYPE(array) == cnp.NPY_STRING:
            return view_padded(np.array(array, order="C"))
        return view_objects(array, True)
    cdef cnp.ndarray memory = np.empty(array.nbytes + ALIGNMENT, np.uint8)
    cdef char* data = cnp.PyArray_BYTES(memory)
    cdef Block result = new_view(code, data + -<size_t>data % ALIGNMENT, memory)
    result.set_shape(cnp.PyArray_NDIM(array), cnp.PyArray_DIMS(array))
    result.writable = True
    cnp.PyArray_CopyInto(result.numbers(), array)
    return result


cdef Block view_padded(cnp.ndarray array):
    """Strings of dtype S end before their trailing NULs, as NumPy itself reads them."""
    cdef Block result = new_strings(cnp.PyArray_SIZE(array), array)
    cdef tk_string* items = <tk_string*>result.data
    cdef const char* start = cnp.PyArray_BYTES(array)
    cdef size_t width = cnp.PyArray_ITEMSIZE(array), size
    cdef Py_ssize_t index
    for index in range(result.count):
        size = width
        while size and not start[size - 1]:
            size -= 1
        items[index] = tk_string(start, size)
        start += width
    result.set_shape(cnp.PyArray_NDIM(array), cnp.PyArray_DIMS(array))
    return result


cdef Block view_objects(cnp.ndarray array, bint encode):
    # The list keeps each string alive even if the array's elements are replaced.
    cdef list values = np.asarray(array).ravel().tolist()
    cdef Block result = new_strings(len(values), values)
    cdef tk_string* items = <tk_string*>result.data
    cdef Py_ssize_t index, size = 0
    for index in range(result.count):
        value = values[index]
        if isinstance(value, bytes):
            items[index] = tk_string(PyBytes_AS_STRING(value), PyBytes_GET_SIZE(value))
        elif not isinstance(value, str):
            raise ArgumentError(
                f"element {index} is of type {type(value).__name__}, but a tensor of objects "
                "holds only strings; fill in missing values, or give numbers a numeric dtype"
            )
        elif not encode:
            raise SharingError(
                f"element {index} is text, which can't be shared as bytes; "
                "tfkit.to_tensorflow(array) encodes a copy"
            )
        else:
            try:
                items[index].data = PyUnicode_AsUTF8AndSize(value, &size)
            except UnicodeEncodeError as error:
                raise ArgumentError(
                    f"string {index} has no UTF-8 form ({error.reason}); pass it as bytes"
                ) from None
            items[index].size = size
    result.set_shape(cnp.PyArray_NDIM(array), cnp.PyArray_DIMS(array))
    return result
