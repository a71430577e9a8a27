# Hash tables that number keys in order of first appearance, and sums by those numbers.

cdef extern from * nogil:
    """
    static inline uint64_t fold_multiply(uint64_t a, uint64_t b) {
      const __uint128_t product = static_cast<__uint128_t>(a) * b;
      return static_cast<uint64_t>(product) ^ static_cast<uint64_t>(product >> 64);
    }
    """
    uint64_t fold_multiply(uint64_t, uint64_t)

cdef enum:
    EMPTY = -1
    FIRST_CAPACITY = 64
    CACHED_KEYS = 16384
    INLINE_BYTES = 16
    MAX_KEYS = 0x7fffffff

# Clients choose the keys, so they must not be able to choose keys that collide.
cdef uint64_t[3] SEEDS = np.frombuffer(os.urandom(24), np.uint64).tolist()


cdef inline uint64_t load(const char* data, size_t size) noexcept nogil:
    cdef uint64_t word = 0
    memcpy(&word, data, size)
    return word


cdef inline uint64_t hash_word(uint64_t word) noexcept nogil:
    # With fewer steps, keys that differ only in their high bits form clusters for some seeds.
    word = (word ^ word >> 33) * (SEEDS[0] | 1)
    word = (word ^ word >> 32) * 0x9e3779b97f4a7c15ULL
    return word ^ word >> 32


cdef struct Print:
    # These identify a string of up to INLINE_BYTES; a longer one is also compared in full.
    uint64_t low
    uint64_t high
    size_t size


cdef inline Print fingerprint(tk_string s) noexcept nogil:
    cdef Print result
    cdef size_t at = 0
    result.low, result.high, result.size = 0, 0, s.size
    if s.size >= 8:
        if s.size > INLINE_BYTES:
            while s.size - at > INLINE_BYTES:
                result.low ^= load(s.data + at + 8, 8) ^ SEEDS[2]
                result.low = fold_multiply(load(s.data + at, 8) ^ SEEDS[1], result.low)
                at += INLINE_BYTES
            at = s.size - INLINE_BYTES
        result.low ^= load(s.data + at, 8)
        result.high = load(s.data + s.size - 8, 8)
    elif s.size >= 4:
        result.low, result.high = load(s.data, 4), load(s.data + s.size - 4, 4)
    elif s.size:
        result.low = load(s.data, 1) << 8 | load(s.data + s.size // 2, 1)
        result.high = load(s.data + s.size - 1, 1)
    return result


cdef inline uint64_t hash_print(Print p) noexcept nogil:
    cdef uint64_t mixed = fold_multiply(p.low ^ SEEDS[0], p.high ^ SEEDS[2])
    return fold_multiply(mixed + p.size, 0x9e3779b97f4a7c15ULL)


cdef class KeyTable:
    """Open addressing over the keys' numbers. Its user must not call it from two threads."""

    cdef vector[int32_t] table
    cdef size_t count

    def __cinit__(self):
        self.table.assign(<size_t>FIRST_CAPACITY, <int32_t>EMPTY)

    def __len__(self):
        return self.count

    cdef uint64_t hash_of(self, size_t number) noexcept nogil:
        return 0

    cdef void place(self, size_t number) noexcept nogil:
        cdef size_t mask = self.table.size() - 1, at = self.hash_of(number) & mask
        while self.table[at] != EMPTY:
            at = (at + 1) & mask
        self.table[at] = <int32_t>number

    cdef void place_all(self) noexcept nogil:
        cdef size_t index
        for index in range(self.table.size()):
            self.table[index] = EMPTY
        for index in range(self.count):
            self.place(index)

    cdef int32_t admit(self) except -1 nogil:
        """Give the next number to the key that has just been stored."""
        if self.count == MAX_KEYS:
            raise ArgumentError(f"there are more than {<int>MAX_KEYS:,} distinct keys")
        # A sparse table keeps the probe's branch predictable, which pays while it fits in cache.
        if (self.count + 1) * (8 if self.count < CACHED_KEYS else 3) > self.table.size():
            self.table.resize(2 * self.table.size())
            self.place_all()
        self.place(self.count)
        self.count += 1
        return <int32_t>(self.count - 1)

    def truncate(self, size_t count):
        """Forget the newest keys, as if only `count` had been seen. This allocates nothing."""
        self.count = min(count, self.count)
        self.place_all()


@cython.final
cdef class WordTable(KeyTable):
    """Keys of four or eight bytes, compared by their bits."""

    cdef vector[uint64_t] words

    cdef uint64_t hash_of(self, size_t number) noexcept nogil:
        return hash_word(self.words[number])

    cdef int32_t insert(self, uint64_t word) except -1 nogil:
        self.words.resize(self.count + 1)
        self.words[self.count] = word
        return self.admit()

    def number(self, Block column not None):
        """The number of each row's key, as int32."""
        if column.item_size != 4 and column.item_size != 8:
            raise ArgumentError(f"{column.dtype} keys are not of four or eight bytes")
        cdef cnp.ndarray result = np.empty(column.count, np.int32)
        cdef int32_t* numbers = <int32_t*>cnp.PyArray_DATA(result)
        cdef const char* data = column.data
        cdef bint wide = column.item_size == 8
        cdef size_t row, at, rows = column.count, mask = self.table.size() - 1
        cdef uint64_t word
        cdef int32_t found
        with nogil:
            for row in range(rows):
                word = load(data + 8 * row, 8) if wide else load(data + 4 * row, 4)
                at = hash_word(word) & mask
                found = self.table[at]
                while found != EMPTY and self.words[found] != word:
                    at = (at + 1) & mask
                    found = self.table[at]
                if found == EMPTY:
                    found = self.insert(word)
                    mask = self.table.size() - 1
                numbers[row] = found
        return result

    def keys(self):
        """A copy of the keys' bits, as uint64."""
        return array_of(self.words.data(), self.count, np.uint64)


@cython.final
cdef class StringTable(KeyTable):
    """String keys, read where they lie. Only a new key's characters are copied."""

    cdef vector[Print] prints
    cdef vector[size_t] starts
    cdef vector[char] characters

    cdef uint64_t hash_of(self, size_t number) noexcept nogil:
        return hash_print(self.prints[number])

    cdef size_t used(self) noexcept nogil:
        return self.starts[self.count - 1] + self.prints[self.count - 1].size if self.count else 0

    cdef inline bint matches(self, size_t number, tk_string s, Print p) noexcept nogil:
        cdef const Print* known = &self.prints[number]
        if (known.low ^ p.low) | (known.high ^ p.high) | (known.size ^ p.size):
            return False
        return s.size <= INLINE_BYTES or not memcmp(
            &self.characters[self.starts[number]], s.data, s.size
        )

    cdef int32_t insert(self, tk_string s, Print p) except -1 nogil:
        cdef size_t start = self.used()
        self.characters.resize(start + s.size)
        self.starts.resize(self.count + 1)
        self.prints.resize(self.count + 1)
        if s.size:
            memcpy(&self.characters[start], s.data, s.size)
        self.starts[self.count], self.prints[self.count] = start, p
        return self.admit()

    def number(self, Block column not None):
        """The number of each row's key, as int32."""
        check_strings(column)
        cdef cnp.ndarray result = np.empty(column.count, np.int32)
        cdef int32_t* numbers = <int32_t*>cnp.PyArray_DATA(result)
        cdef size_t row, at, rows = column.count, mask = self.table.size() - 1
        cdef tk_string s
        cdef Print p
        cdef int32_t found
        with nogil:
            for row in range(rows):
                s = string_at(column.data, column.item_size, row)
                p = fingerprint(s)
                at = hash_print(p) & mask
                found = self.table[at]
                while found != EMPTY and not self.matches(found, s, p):
                    at = (at + 1) & mask
                    found = self.table[at]
                if found == EMPTY:
                    found = self.insert(s, p)
                    mask = self.table.size() - 1
                numbers[row] = found
        return result

    def take(self, cnp.ndarray wanted not None):
        """A view of the keys with the `wanted` numbers, over a copy of the characters."""
        cdef const int32_t* numbers = check_numbers(wanted, self.count)
        copied = PyBytes_FromStringAndSize(self.characters.data(), self.used())
        cdef Block result = new_strings(cnp.PyArray_SIZE(wanted), copied)
        cdef tk_string* items = <tk_string*>result.data
        cdef Py_ssize_t row
        for row in range(result.count):
            items[row].data = PyBytes_AS_STRING(copied) + self.starts[numbers[row]]
            items[row].size = self.prints[numbers[row]].size
        return result


cdef const int32_t* check_numbers(cnp.ndarray numbers, size_t limit) except NULL:
    if cnp.PyArray_TYPE(numbers) != cnp.NPY_INT32 or not cnp.PyArray_ISCARRAY_RO(numbers):
        raise ArgumentError("group numbers must be a dense int32 array")
    if cnp.PyArray_SIZE(numbers) and numbers.view(np.uint32).max() >= limit:
        raise ArgumentError(f"a group number is not below {limit}")
    return <int32_t*>cnp.PyArray_DATA(numbers)


ctypedef fused Sum:
    uint32_t
    uint64_t
    float
    double

ctypedef fused Value:
    int32_t
    uint64_t
    float
    double


cdef void scatter_add(
    Sum* sums, const int32_t* groups, const Value* values, size_t rows
) noexcept nogil:
    cdef size_t row
    for row in range(rows):
        sums[groups[row]] += <Sum>values[row]


def add_by_group(list totals not None, cnp.ndarray groups not None, list columns not None):
    """Add each row of each column to its group's sum in `totals`, in order. Integers wrap.

    One call takes all the columns, so that Ctrl-C can't fall between two of them.
    """
    cdef size_t rows = cnp.PyArray_SIZE(groups)
    cdef const int32_t* numbers = check_numbers(groups, min(map(len, totals), default=MAX_KEYS))
    cdef cnp.ndarray sums
    cdef Block column
    cdef void* out
    for sums, column in zip(totals, columns, strict=True):
        if not cnp.PyArray_ISCARRAY(sums) or <size_t>column.count != rows:
            raise ArgumentError("the sums, the groups and the column don't fit together")
        out = cnp.PyArray_DATA(sums)
        pair = column.dtype + " " + sums.dtype.kind + str(cnp.PyArray_ITEMSIZE(sums))
        if pair == "int32 i4":
            scatter_add(<uint32_t*>out, numbers, <int32_t*>column.data, rows)
        elif pair == "int32 i8":
            scatter_add(<uint64_t*>out, numbers, <int32_t*>column.data, rows)
        elif pair in ("int64 i8", "uint64 u8"):
            scatter_add(<uint64_t*>out, numbers, <uint64_t*>column.data, rows)
        elif pair == "float32 f4":
            scatter_add(<float*>out, numbers, <float*>column.data, rows)
        elif pair == "float32 f8":
            scatter_add(<double*>out, numbers, <float*>column.data, rows)
        elif pair == "float64 f8":
            scatter_add(<double*>out, numbers, <double*>column.data, rows)
        else:
            raise ArgumentError(f"{column.dtype} can't be summed as {sums.dtype}")
