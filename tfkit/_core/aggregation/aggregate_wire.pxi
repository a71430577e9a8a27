# Protobuf's wire encoding, and the content of a string tensor: all lengths, then all bytes.

from cpython.memoryview cimport PyMemoryView_GET_BUFFER

cdef enum:
    VARINT = 0
    FIXED64 = 1
    DELIMITED = 2
    FIXED32 = 5


@cython.final
cdef class Reader:
    """A position in a byte string. No read passes its end, and none copies."""

    cdef object data
    cdef const uint8_t* bytes
    cdef size_t position, size

    def __cinit__(self, data):
        self.data = memoryview(data).cast("B")
        self.bytes = <uint8_t*>PyMemoryView_GET_BUFFER(self.data).buf
        self.size = len(self.data)

    @property
    def remaining(self):
        return self.size - self.position

    cdef uint64_t next_varint(self) except? 0xdeadbeef:
        cdef uint64_t value = 0
        cdef uint8_t byte
        cdef int shift
        for shift in range(0, 70, 7):
            if self.position == self.size:
                raise FormatError("it is cut short where a number should be")
            byte = self.bytes[self.position]
            self.position += 1
            value |= <uint64_t>(byte & 0x7f) << shift
            if byte < 0x80:
                return value
        raise FormatError("it has a number of more than ten bytes")

    cdef size_t skip(self, uint64_t size) except? 0xdeadbeef:
        """Move past `size` bytes and return where they start."""
        if size > self.size - self.position:
            raise FormatError(
                f"it is cut short: it claims {size:,} more bytes and has {self.remaining:,}"
            )
        self.position += size
        return self.position - size

    def varint(self):
        return self.next_varint()

    def take(self, uint64_t size):
        cdef size_t start = self.skip(size)
        return self.data[start:self.position]

    def __iter__(self):
        return self

    def __next__(self):
        """The next field's number, wire type and payload. A varint's payload is its bytes."""
        if self.position == self.size:
            raise StopIteration
        cdef uint64_t tag = self.next_varint()
        cdef int wire_type = tag & 7
        cdef size_t start = self.position
        if tag < 8 or tag >> 32 or wire_type not in (VARINT, FIXED64, DELIMITED, FIXED32):
            raise FormatError(f"it is not a protobuf message: {tag} is no field's tag")
        if wire_type == VARINT:
            self.next_varint()
        elif wire_type == DELIMITED:
            start = self.skip(self.next_varint())
        else:
            self.skip(8 if wire_type == FIXED64 else 4)
        return tag >> 3, wire_type, self.data[start:self.position]


cdef inline size_t varint_size(uint64_t value) noexcept nogil:
    cdef size_t size = 1
    while value >= 0x80:
        value >>= 7
        size += 1
    return size


cdef inline char* write_varint(char* out, uint64_t value) noexcept nogil:
    while value >= 0x80:
        out[0] = <char>(value & 0x7f | 0x80)
        value >>= 7
        out += 1
    out[0] = <char>value
    return out + 1


def varint(uint64_t value):
    cdef char[10] encoded
    return encoded[:write_varint(encoded, value) - &encoded[0]]


def read_varints(data):
    """A packed list as int64."""
    cdef Reader reader = Reader(data)
    cdef vector[uint64_t] values
    while reader.position < reader.size:
        values.push_back(reader.next_varint())
    return array_of(values.data(), values.size(), np.int64)


cdef cnp.ndarray array_of(const void* data, size_t count, dtype):
    cdef cnp.ndarray result = np.empty(count, dtype)
    if count:
        memcpy(cnp.PyArray_DATA(result), data, cnp.PyArray_NBYTES(result))
    return result


def split_strings(content, size_t count):
    """A flat view of `count` strings, pointing into `content`."""
    cdef Reader reader = Reader(content)
    if count > reader.size:  # each string takes a byte at least
        raise FormatError(f"it claims {count:,} strings and has {reader.size:,} bytes for them")
    cdef Block result = new_strings(count, reader.data)
    cdef tk_string* items = <tk_string*>result.data
    cdef size_t index
    for index in range(count):
        items[index].size = reader.next_varint()
    for index in range(count):
        items[index].data = <char*>reader.bytes + reader.skip(items[index].size)
    return result


def join_strings(Block view not None):
    check_strings(view)
    cdef size_t head = 0, body = 0, size
    cdef Py_ssize_t index
    for index in range(view.count):
        size = string_at(view.data, view.item_size, index).size
        head += varint_size(size)
        body += size
    content = PyBytes_FromStringAndSize(NULL, head + body)
    cdef char* lengths = PyBytes_AS_STRING(content)
    cdef char* characters = lengths + head
    cdef tk_string s
    for index in range(view.count):
        s = string_at(view.data, view.item_size, index)
        lengths = write_varint(lengths, s.size)
        if s.size:
            memcpy(characters, s.data, s.size)
        characters += s.size
    return content
