# The names that every native kernel can use. A C name that ends in "()" makes a C++ method read
# like an attribute, which keeps it read-only and lets it fail for an output with no shape yet.

from libc.stdint cimport (
    int8_t, int16_t, int32_t, int64_t, uint8_t, uint16_t, uint32_t, uint64_t
)

cdef extern from * nogil:
    ctypedef bint bool

    void fail "tk::refuse"(...)

    # Cython's own abs needs Python for some of these types.
    int abs "tk::absolute"(int)
    long abs "tk::absolute"(long)
    long long abs "tk::absolute"(long long)
    unsigned int abs "tk::absolute"(unsigned int)
    unsigned long abs "tk::absolute"(unsigned long)
    float abs "tk::absolute"(float)
    double abs "tk::absolute"(double)
    float abs "tk::absolute"(float complex)
    double abs "tk::absolute"(double complex)

    cdef cppclass Shape "tk::Shape":
        Shape()
        Shape(const int64_t* dims, int ndim)
        int64_t ndim "ndim()"
        int64_t operator[](int64_t)
        Shape slice(int64_t start, int64_t stop)

    cdef cppclass In "tk::In"[T]:
        int64_t size "size()"
        int64_t ndim "ndim()"
        Shape shape "shape()"
        const T* data "data()"
        T operator[](int64_t)
        In[T] row(int64_t)
        In[T] slice(int64_t start, int64_t stop)
        In[T] batches(int64_t kept)
        In[T] _with_rank "with_rank"(int)
        cppclass iterator:
            T operator*()
            iterator operator++()
            bint operator!=(iterator)
        iterator begin()
        iterator end()

    cdef cppclass Out "tk::Out"[T]:
        int64_t size "size()"
        int64_t ndim "ndim()"
        Shape shape "shape()"
        bint has_shape "has_shape()"
        T* data "data()"
        T& operator[](int64_t)
        Out[T] row(int64_t)
        Out[T] slice(int64_t start, int64_t stop)
        Out[T] batches(int64_t kept)
        Out[T] _with_rank "with_rank"(int)
        In[T] readonly()
        void resize "resizing().to"(...)
        void assign(In[T])
        void fill(T)
        void zero()

    cdef cppclass String "tk::String":
        String()
        String(const char*)
        String(const char*, int64_t size)
        int64_t size "size()"
        const char* data "data()"
        uint8_t operator[](int64_t)
        String slice(int64_t start, int64_t stop)
        Out[uint8_t] allocate(int64_t size)
        const uint8_t* begin()
        const uint8_t* end()
        String& operator=(String)
        String& operator=(const char*)
        bint operator==(String)
        bint operator!=(String)
        bint operator==(const char*)
        bint operator!=(const char*)
        bint operator<(String)
        bint operator<=(String)
        bint operator>(String)
        bint operator>=(String)

    String concat "tk::concat"(...)

    cdef cppclass AnyIn "tk::AnyIn":
        int64_t size "size()"
        int64_t ndim "ndim()"
        Shape shape "shape()"
        int64_t dtype "dtype()"
        int64_t itemsize "itemsize()"
        const void* data "data()"
        bint holds[T]()
        In[T] view[T]()

    cdef cppclass AnyOut "tk::AnyOut":
        int64_t size "size()"
        int64_t ndim "ndim()"
        Shape shape "shape()"
        int64_t dtype "dtype()"
        int64_t itemsize "itemsize()"
        bint has_shape "has_shape()"
        void* data "data()"
        bint holds[T]()
        Out[T] view[T]()
        void resize "resizing().to"(...)
        void assign(AnyIn)
        void zero()

    cdef cppclass InList "tk::InList"[T]:
        int64_t size "size()"
        In[T] operator[](int64_t)
        cppclass iterator:
            In[T] operator*()
            iterator operator++()
            bint operator!=(iterator)
        iterator begin()
        iterator end()

    cdef cppclass OutList "tk::OutList"[T]:
        int64_t size "size()"
        Out[T] operator[](int64_t)
        cppclass iterator:
            Out[T] operator*()
            iterator operator++()
            bint operator!=(iterator)
        iterator begin()
        iterator end()

    cdef cppclass AnyInList "tk::AnyInList":
        int64_t size "size()"
        AnyIn operator[](int64_t)
        cppclass iterator:
            AnyIn operator*()
            iterator operator++()
            bint operator!=(iterator)
        iterator begin()
        iterator end()

    cdef cppclass AnyOutList "tk::AnyOutList":
        int64_t size "size()"
        AnyOut operator[](int64_t)
        cppclass iterator:
            AnyOut operator*()
            iterator operator++()
            bint operator!=(iterator)
        iterator begin()
        iterator end()

    cdef cppclass ShapeList "tk::ShapeList":
        int64_t size "size()"
        Shape operator[](int64_t)
        cppclass iterator:
            Shape operator*()
            iterator operator++()
            bint operator!=(iterator)
        iterator begin()
        iterator end()

    # What some of the syntax is rewritten to.
    String _literal "tk::literal"(const char*, size_t)
    int64_t _range_size "tk::range_size"(int64_t, int64_t, int64_t)
    void _assertion_failed "tk::assertion_failed"()
    void _check_stack "tk::check_stack"()
    int64_t _index "int64_t"(int64_t)
    int64_t _int64 "int64_t"(...)
    double _double "double"(...)
