// Views of a runtime's own buffers. They are small values whose address is never taken, so the
// compiler keeps them in registers and drops the fields that a kernel doesn't use.
#ifndef TFKIT_DIALECT_VIEWS_H_
#define TFKIT_DIALECT_VIEWS_H_

#include <type_traits>

#include "tfkit/dialect/failure.h"
#include "tfkit/dialect/strings.h"

namespace tk {

// The glue defines these from the table of dtypes.
static const char* dtype_name(int32_t dtype);
static size_t dtype_size(int32_t dtype);
static constexpr int32_t dtype_with(char kind, size_t size);

template <class T, class = void>
constexpr bool is_complex = false;
template <class T>
constexpr bool is_complex<T, std::void_t<decltype(T::imag)>> = true;

template <class T>
TK_INLINE int32_t dtype_of() {
  if (std::is_same_v<T, String>) return TK_STRING;
  char kind = std::is_same_v<T, bool>       ? 'b'
              : is_complex<T>               ? 'c'
              : std::is_floating_point_v<T> ? 'f'
              : std::is_signed_v<T>         ? 'i'
              : std::is_unsigned_v<T>       ? 'u'
                                            : '?';
  return dtype_with(kind, sizeof(T));
}

// Shapes don't change during a call. Saying so lets the compiler drop the strides never used.
__attribute__((const, noinline)) inline int64_t multiply(const int64_t* dim, const int64_t* end) {
  int64_t product = 1;
  while (dim < end) product *= *dim++;
  return product;
}

// The first dimension is held apart, so that a sub-view can change it.
struct Shape {
  int64_t first = 0;
  const int64_t* dims = nullptr;
  int32_t rank = 1;

  Shape() = default;
  TK_INLINE Shape(int64_t first, const int64_t* dims, int32_t rank)
      : first(first), dims(dims), rank(rank) {}
  TK_INLINE Shape(const int64_t* dims, int32_t rank) : Shape(rank > 0 ? *dims : 1, dims, rank) {}

  TK_INLINE int64_t ndim() const { return rank; }
  TK_INLINE int64_t get(int64_t axis) const { return axis ? dims[axis] : first; }
  TK_INLINE int64_t size_from(int axis) const {  // for any axis but the first
    return axis < rank ? multiply(dims + axis, dims + rank) : 1;
  }

  TK_INLINE int64_t operator[](Index index) const {
    int64_t axis = index.value < 0 ? index.value + rank : index.value;
    if (TK_UNLIKELY(axis < 0 || axis >= rank))
      broken(index.line, "shape[%lld] is out of range for rank %d", (long long)index.value, rank);
    return get(axis);
  }

  TK_INLINE Shape slice(int64_t start, int64_t stop, TK_LINE) const {
    if (start < 0) start += rank;
    if (stop < 0) stop += rank;
    check_slice(start, stop, rank, "a shape", line);
    return {start < stop ? get(start) : 1, dims + start, int32_t(stop - start)};
  }
};

// What all views have. An output also remembers its tensor: a copy of it may be sized elsewhere.
template <bool kOutput>
struct View {
  void* start = nullptr;
  int64_t count = 0;
  Shape extent;
  int64_t row_size = 1, row_row_size = 1;  // known beforehand, so that loops need not ask
  int32_t element = 0;
  const char* name = "an unassigned view";
  tk_context* call = nullptr;
  const tk_tensor* origin = nullptr;

  TK_INLINE void point_at(const tk_tensor* tensor) {
    start = tensor->data;
    count = kOutput && tensor->rank < 0 ? 0 : tensor->size;
    element = tensor->dtype;
    take({tensor->shape, tensor->rank});
  }

  TK_INLINE void take(Shape shape) {
    extent = shape, row_size = shape.size_from(1), row_row_size = shape.size_from(2);
  }

  TK_INLINE View sized(int line) const {
    View view = *this;
    if (kOutput && TK_UNLIKELY(extent.rank < 0)) {
      if (!TK_KERNEL_RESIZES || origin->rank < 0)
        broken(line, "output %s is used before it has a shape; call its resize(...) first, or "
               "give the op a shape rule that fixes it", name);
      view.point_at(origin);
    }
    return view;
  }

  TK_INLINE int64_t size(TK_LINE) const { return sized(line).count; }
  TK_INLINE int64_t ndim(TK_LINE) const { return sized(line).extent.rank; }
  TK_INLINE Shape shape(TK_LINE) const { return sized(line).extent; }
  TK_INLINE bool has_shape() const { return extent.rank >= 0 || origin->rank >= 0; }
  TK_INLINE int64_t dtype() const { return element; }

  // The size of what up to two calls of row() give. It never fails.
  TK_INLINE int64_t size_at(int depth) const {
    return extent.rank < depth ? 0 : depth == 0 ? count : depth == 1 ? row_size : row_row_size;
  }

  TK_INLINE void zero(TK_LINE) const {
    View view = sized(line);
    if (element == TK_STRING) {
      for (int64_t i = 0; i < view.count; ++i) static_cast<String*>(view.start)[i] = String();
    } else if (view.count) {
      __builtin_memset(view.start, 0, view.count * dtype_size(element));
    }
  }

  TK_INLINE void require(int32_t dtype, int line) const {
    if (TK_UNLIKELY(dtype != element))
      broken(line, "%s holds %s, not %s", name, dtype_name(element), dtype_name(dtype));
  }
};

// The view of an argument's tensor.
template <class V>
TK_INLINE V view_at(tk_context* call, const tk_tensor* tensor, const char* name) {
  if constexpr (std::is_same_v<V, Shape>) {
    return {tensor->shape, tensor->rank};
  } else {
    V view;
    view.name = name, view.call = call, view.origin = tensor;
    view.point_at(tensor);
    return view;
  }
}

template <class Self, class T, bool kOutput>
struct Typed : View<kOutput> {
  using Base = View<kOutput>;
  using Element = T;
  using iterator = T*;

  TK_INLINE T* data(TK_LINE) const { return static_cast<T*>(this->sized(line).start); }
  TK_INLINE T* begin(TK_LINE) const { return data(line); }
  TK_INLINE T* end(TK_LINE) const { return data(line) + this->size(line); }

  // `proven` is true throughout a loop whose indices were all checked before it.
  TK_INLINE T& item(Index i, bool proven) const {
    if (proven || !(TK_KERNEL_CHECKED || TK_KERNEL_RESIZES))
      return static_cast<T*>(this->start)[i.value];
    Base view = this->sized(i.line);
    return static_cast<T*>(view.start)[i.below(view.count, view.name)];
  }
  TK_INLINE T& operator[](Index i) const { return item(i, false); }

  TK_INLINE Self row(Index i) const {
    Shape whole = with_rank_from(1, i.line);
    Base sizes = this->sized(i.line);
    Self view = part(i.below(whole.first, this->name, "row") * sizes.row_size, sizes.row_size,
                     {whole.dims + 1, whole.rank - 1}, i.line);
    view.row_size = sizes.row_row_size;
    return view;
  }

  TK_INLINE Self slice(int64_t start, int64_t stop, TK_LINE) const {
    Shape whole = with_rank_from(1, line);
    check_slice(start, stop, whole.first, this->name, line);
    int64_t size = this->sized(line).row_size;
    return part(start * size, (stop - start) * size, {stop - start, whole.dims, whole.rank}, line);
  }

  // Like NumPy's x.reshape(-1, *x.shape[-kept:]).
  TK_INLINE Self batches(int64_t kept, TK_LINE) const {
    Shape whole = with_rank_from(kept, line);
    int64_t merged = whole.rank - kept;
    if (TK_UNLIKELY(!merged && kept && whole.first != whole.dims[0]))
      broken(line, "call batches() on %s before slice(), not after it", this->name);
    const int64_t* dims = whole.dims ? whole.dims + merged - 1 : nullptr;  // [0] is never read
    int64_t count = merged ? whole.first * multiply(whole.dims + 1, whole.dims + merged) : 1;
    return part(0, this->size(line), {count, dims, int32_t(kept + 1)}, line);
  }

  // x[i, j] is x.with_rank(2).row(i)[j].
  TK_INLINE Self with_rank(int rank, TK_LINE) const {
    Self view;
    static_cast<Base&>(view) = this->sized(line);
    if (TK_UNLIKELY(view.extent.rank != rank))
      broken(line, "%s has rank %d, but is given %d indices", view.name, view.extent.rank, rank);
    return view;
  }

 private:
  TK_INLINE Shape with_rank_from(int64_t least, int line) const {
    Shape whole = this->shape(line);
    if (TK_UNLIKELY(least < 0 || whole.rank < least))
      broken(line, "%s has rank %d, so it has no %lld dimension%s to take", this->name, whole.rank,
             (long long)least, least == 1 ? "" : "s");
    return whole;
  }

  TK_INLINE Self part(int64_t offset, int64_t size, Shape shape, int line) const {
    if (shape.rank < 0) __builtin_unreachable();
    Self view;
    view.start = const_cast<std::remove_const_t<T>*>(data(line)) + offset;
    view.count = size, view.element = this->element, view.name = this->name;
    view.take(shape);
    return view;
  }
};

template <class T>
struct In : Typed<In<T>, const T, false> {};

// Gathers the arguments of resize: sizes, shapes and views of sizes.
class Resize {
 public:
  TK_INLINE Resize(View<true>& view, int line) : view_(view), line_(line) {}

  template <class... Parts>
  TK_INLINE void to(const Parts&... parts) {
    int64_t dims[TK_MAX_RANK] = {};
    (add(dims, parts), ...);
    view_.point_at(allocate(view_.call, view_.origin, dims, rank_, view_.name, line_));
    if (view_.extent.rank < 0) __builtin_unreachable();
  }

 private:
  template <class T>
  TK_INLINE void add(int64_t* dims, const T& size) {
    static_assert(std::is_integral_v<T> || std::is_enum_v<T>,
                  "resize takes integers, shapes and views of integers");
    if (rank_ == TK_MAX_RANK) broken(line_, "resize is given over %d dimensions", TK_MAX_RANK);
    dims[rank_++] = size;
  }
  TK_INLINE void add(int64_t* dims, const Shape& shape) {
    if (shape.rank < 0) broken(line_, "resize is given a shape of unknown rank");
    for (int axis = 0; axis < shape.rank; ++axis) add(dims, shape.get(axis));
  }
  template <class T>
  TK_INLINE void add(int64_t* dims, const In<T>& sizes) {
    for (T size : sizes) add(dims, size);
  }

  __attribute__((noinline)) static const tk_tensor* allocate(
      tk_context* call, const tk_tensor* origin, const int64_t* dims, int rank, const char* name,
      int line) {
    if (!origin) broken(line, "only a whole output can be resized, and this is a part of %s", name);
    const tk_tensor* tensor = call->output(call, int32_t(origin - call->outputs), rank, dims);
    if (!tensor) host_refused();
    return tensor;
  }

  View<true>& view_;
  int line_, rank_ = 0;
};

TK_INLINE void assign(View<true>& target, View<false> source, int line) {
  target.require(source.element, line);
  if (source.element == TK_RESOURCE || source.element == TK_VARIANT)
    broken(line, "%s holds a handle, which a native kernel can't copy", source.name);
  if (target.origin) Resize(target, line).to(source.extent);
  if (target.count != source.count)
    broken(line, "a part of %s with %lld elements is assigned %lld", target.name,
           (long long)target.count, (long long)source.count);
  size_t bytes = source.count * dtype_size(source.element);
  if (bytes) __builtin_memmove(target.start, source.start, bytes);
}

template <class T>
struct Out : Typed<Out<T>, T, true> {
  TK_INLINE Resize resizing(TK_LINE) { return {*this, line}; }
  TK_INLINE void assign(In<T> source, TK_LINE) { tk::assign(*this, source, line); }

  TK_INLINE void fill(T value, TK_LINE) const {
    for (T *item = this->begin(line), *end = this->end(line); item != end; ++item) *item = value;
  }

  TK_INLINE In<T> readonly(TK_LINE) const {
    View<true> whole = this->sized(line);
    In<T> view;
    view.start = whole.start, view.count = whole.count;
    view.element = whole.element, view.name = whole.name;
    view.take(whole.extent);
    return view;
  }
};

inline Out<uint8_t> String::allocate(int64_t size, int line) & {
  Out<uint8_t> bytes;
  bytes.start = reserve(size, line);
  bytes.count = bytes.extent.first = size, bytes.name = "a string";
  bytes.element = dtype_of<uint8_t>();
  return bytes;
}

// A tensor whose dtype is known only when the kernel runs.
template <template <class> class As, bool kOutput>
struct Untyped : View<kOutput> {
  using Element = void;

  TK_INLINE int64_t itemsize() const { return dtype_size(this->element); }
  TK_INLINE void* data(TK_LINE) const { return this->sized(line).start; }

  template <class T>
  TK_INLINE bool holds() const {
    return this->element == dtype_of<T>();
  }

  template <class T>
  TK_INLINE As<T> view(TK_LINE) const {
    this->require(dtype_of<T>(), line);
    As<T> typed;
    static_cast<View<kOutput>&>(typed) = *this;
    return typed;
  }
};

struct AnyIn : Untyped<In, false> {};

struct AnyOut : Untyped<Out, true> {
  TK_INLINE Resize resizing(TK_LINE) { return {*this, line}; }
  TK_INLINE void assign(AnyIn source, TK_LINE) { tk::assign(*this, source, line); }
};

template <class V>
struct List {
  using Item = V;
  tk_context* call = nullptr;
  const tk_tensor* tensors = nullptr;
  int64_t count = 0;
  const char* name = "an unassigned list";

  struct iterator {
    tk_context* call;
    const tk_tensor* tensor;
    const char* name;
    TK_INLINE V operator*() const { return view_at<V>(call, tensor, name); }
    TK_INLINE iterator& operator++() { return ++tensor, *this; }
    TK_INLINE bool operator!=(const iterator& other) const { return tensor != other.tensor; }
  };

  TK_INLINE int64_t size() const { return count; }
  TK_INLINE iterator begin() const { return {call, tensors, name}; }
  TK_INLINE iterator end() const { return {call, tensors + count, name}; }
  TK_INLINE V operator[](Index i) const {
    return view_at<V>(call, tensors + i.below(count, name, "tensor"), name);
  }
};

template <class T>
using InList = List<In<T>>;
template <class T>
using OutList = List<Out<T>>;
using AnyInList = List<AnyIn>;
using AnyOutList = List<AnyOut>;
using ShapeList = List<Shape>;

}  // namespace tk

#endif
