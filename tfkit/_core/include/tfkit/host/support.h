// What every part of a host uses: failures, an arena, and the dtype table.
#pragma once

#include <algorithm>
#include <cstdarg>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <new>
#include <string>
#include <string_view>
#include <utility>

#include "tfkit/abi.h"

#define TK_COLD __attribute__((cold, noinline))
// Stays quick in an exported library, whose host is optimized for size.
#if defined(__OPTIMIZE_SIZE__) && !defined(__clang__)
#define TK_HOT __attribute__((hot, flatten, optimize("O2")))
#else
#define TK_HOT __attribute__((hot, flatten))
#endif
#define TK_APART __attribute__((noinline))  // not copied into a TK_HOT caller

namespace tk::host {

using Bytes = std::string_view;

// Thrown inside a host, and caught before control returns to a runtime or a kernel.
struct Failure {
  int code = TK_OK;
  std::string message;
};

[[noreturn]] TK_COLD __attribute__((format(printf, 2, 3))) inline void raise(int code,
                                                                             const char* format, ...) {
  char text[2000];
  va_list arguments;
  va_start(arguments, format);
  vsnprintf(text, sizeof text, format, arguments);
  va_end(arguments);
  throw Failure{code, text};
}

// Runs the statements, and stores in `failure` whatever they throw.
#define TK_GUARD(failure, ...)                                      \
  try {                                                             \
    __VA_ARGS__;                                                    \
  } catch (const ::tk::host::Failure& caught) {                     \
    failure = caught;                                               \
  } catch (const std::exception&) {                                 \
    failure = ::tk::host::Failure{TK_NO_MEMORY, "out of memory"};   \
  }

// Memory that is freed all at once. An ordinary call fits in the inline block.
class Arena {
 public:
  Arena() {}
  Arena(const Arena&) = delete;
  ~Arena() { reset(); }

  template <class T>
  T* make(uint64_t count) {
    if (count > std::min<uint64_t>(uint64_t{1} << 46, SIZE_MAX / 2) / sizeof(T)) throw std::bad_alloc();
    size_t size = (count * sizeof(T) + 15) & ~size_t{15};
    if (size > left_) grow(size);
    char* start = next_;
    next_ += size;
    left_ -= size;
    return reinterpret_cast<T*>(start);
  }

  template <class T>
  T* copy(const T* values, size_t count) {
    T* result = make<T>(count);
    for (size_t i = 0; i < count; i++) result[i] = values[i];
    return result;
  }

  const void* mark() const { return next_; }

  void reset() {
    while (blocks_) free(std::exchange(blocks_, *static_cast<void**>(blocks_)));
    next_ = first_;
    left_ = sizeof first_;
  }

 private:
  TK_COLD void grow(size_t size) {
    size = std::max(size, size_t{16384});
    void* block = malloc(size + 16);
    if (!block) throw std::bad_alloc();
    *static_cast<void**>(block) = std::exchange(blocks_, block);
    next_ = static_cast<char*>(block) + 16;
    left_ = size;
  }

  char* next_ = first_;
  size_t left_ = sizeof first_;
  void* blocks_ = nullptr;
  alignas(16) char first_[512];
};

// Indexed by TensorFlow's DataType. A test holds it equal to tfkit/_spec/dtypes.py.
struct DType {
  char name[11];
  int8_t size, lite_runtime, lite_schema;
};
inline constexpr DType kDTypes[] = {
    {"invalid", 0, -1, -1},  {"float32", 4, 1, 0},    {"float64", 8, 11, 10}, {"int32", 4, 2, 2},
    {"uint8", 1, 3, 3},      {"int16", 2, 7, 7},      {"int8", 1, 9, 9},      {"string", 0, 5, 5},
    {"complex64", 8, 8, 8},  {"int64", 8, 4, 4},      {"bool", 1, 6, 6},      {"qint8", 1, -1, -1},
    {"quint8", 1, -1, -1},   {"qint32", 4, -1, -1},   {"bfloat16", 2, 19, 18}, {"qint16", 2, -1, -1},
    {"quint16", 2, -1, -1},  {"uint16", 2, 17, 16},   {"complex128", 16, 12, 11},
    {"float16", 2, 10, 1},   {"resource", 0, 14, 13}, {"variant", 0, 15, 14}, {"uint32", 4, 16, 15},
    {"uint64", 8, 13, 12}};
inline constexpr int kDTypeCount = sizeof kDTypes / sizeof *kDTypes;

inline const DType& dtype_info(int64_t dtype) {
  return kDTypes[dtype > 0 && dtype < kDTypeCount ? dtype : 0];
}

inline int dtype_where(int8_t DType::*numbering, int64_t number) {
  for (int dtype = 1; dtype < kDTypeCount; dtype++)
    if (number >= 0 && kDTypes[dtype].*numbering == number) return dtype;
  return 0;
}

inline bool is_handle(int dtype) { return dtype == TK_RESOURCE || dtype == TK_VARIANT; }

// The element count; -1 if the shape is not fully known, or so large that its bytes overflow.
inline int64_t element_count(int rank, const int64_t* shape) {
  int64_t count = 1, bound = 32;
  for (int k = 0; k < rank; k++) {
    if (shape[k] < 0 || __builtin_mul_overflow(bound, shape[k] ? shape[k] : 1, &bound)) return -1;
    count *= shape[k];
  }
  return rank < 0 || uint64_t(count) > SIZE_MAX / 16 ? -1 : count;
}

// As NumPy prints a shape, with "?" for an unknown size.
TK_COLD inline std::string shape_text(int rank, const int64_t* shape) {
  if (rank < 0) return "(...)";
  std::string text = "(";
  for (int k = 0; k < rank; k++) {
    char size[24] = "?";
    if (shape[k] != -1) snprintf(size, sizeof size, "%lld", static_cast<long long>(shape[k]));
    text.append(k ? ", " : "").append(size);
  }
  return text.append(rank == 1 ? ",)" : ")");
}

inline bool compatible(const tk_tensor& partial, int rank, const int64_t* shape) {
  if (partial.rank < 0 || rank < 0) return true;
  if (partial.rank != rank) return false;
  for (int k = 0; k < rank; k++)
    if (partial.shape[k] != shape[k] && partial.shape[k] != -1 && shape[k] != -1) return false;
  return true;
}

}  // namespace tk::host
