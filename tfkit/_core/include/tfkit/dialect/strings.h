// The element of a string tensor, and the text that `concat` and `fail` make of their arguments.
#ifndef TFKIT_DIALECT_STRINGS_H_
#define TFKIT_DIALECT_STRINGS_H_

#include <type_traits>

#include "tfkit/dialect/failure.h"

extern "C" double strtod(const char*, char**) noexcept;

namespace tk {

inline char* string_memory(size_t size) {
  char* memory = running_call->scratch(running_call, size ? size : 1);
  if (!memory) host_refused();
  return memory;
}

TK_INLINE void check_slice(int64_t start, int64_t stop, int64_t size, const char* name, int line) {
  if (TK_UNLIKELY(start < 0 || start > stop || stop > size))
    broken(line, "slice(%lld, %lld) is out of range for %s, of length %lld", (long long)start,
           (long long)stop, name, (long long)size);
}

template <class T>
struct Out;

// Bytes that last until the end of the call, laid out as a tk_string.
struct String {
  tk_string text = {"", 0};

  String() = default;
  explicit String(tk_string lasting) : text(lasting) {}
  String(int) = delete;  // or <String>0 would read a null pointer
  String(long) = delete;
  String(const char* data) : String(data, __builtin_strlen(data)) {}
  String(const char* data, int64_t size, TK_LINE) {
    char* copy = reserve(size, line);
    if (size) __builtin_memcpy(copy, data, size);
  }

  int64_t size() const { return text.size; }
  const char* data() const { return text.data; }
  const uint8_t* begin() const { return reinterpret_cast<const uint8_t*>(text.data); }
  const uint8_t* end() const { return begin() + text.size; }
  uint8_t operator[](Index i) const { return text.data[i.below(size(), "a string", "byte")]; }

  String slice(int64_t start, int64_t stop, TK_LINE) const {
    check_slice(start, stop, size(), "a string", line);
    return String(tk_string{text.data + start, size_t(stop - start)});
  }

  Out<uint8_t> allocate(int64_t size, TK_LINE) &;

  char* reserve(int64_t size, int line) {
    if (size < 0) broken(line, "a string can't have %lld bytes", (long long)size);
    char* memory = string_memory(size);
    text = {memory, size_t(size)};
    return memory;
  }

  int compare(tk_string other) const {
    size_t shared = text.size < other.size ? text.size : other.size;
    int order = shared ? __builtin_memcmp(text.data, other.data, shared) : 0;
    return order ? order : (text.size > other.size) - (text.size < other.size);
  }
  int compare(const String& other) const { return compare(other.text); }
  int compare(const char* other) const { return compare(tk_string{other, __builtin_strlen(other)}); }
  template <class T> bool operator==(const T& other) const { return compare(other) == 0; }
  template <class T> bool operator!=(const T& other) const { return compare(other) != 0; }
  template <class T> bool operator<(const T& other) const { return compare(other) < 0; }
  template <class T> bool operator<=(const T& other) const { return compare(other) <= 0; }
  template <class T> bool operator>(const T& other) const { return compare(other) > 0; }
  template <class T> bool operator>=(const T& other) const { return compare(other) >= 0; }
};

// One argument as text. Numbers are written as Python writes them.
class Piece {
 public:
  template <class T>
  Piece(const T& value) {
    if constexpr (std::is_same_v<T, bool>) {
      borrow(value ? "True" : "False");
    } else if constexpr (std::is_floating_point_v<T>) {
      write_float(value, sizeof value == sizeof(float));
    } else if constexpr (std::is_integral_v<T> || std::is_enum_v<T>) {
      write_integer(+value < 0 ? -uint64_t(value) : uint64_t(value), +value < 0);
    } else if constexpr (std::is_convertible_v<T, const char*>) {
      borrow(value);
    } else {
      static_assert(std::is_convertible_v<decltype(value.data()), const char*>,
                    "only strings and real numbers can be written as text");
      text = {value.data(), size_t(value.size())};
    }
  }
  Piece(const Piece&) = delete;

  tk_string text;

 private:
  void borrow(const char* data) { text = {data, __builtin_strlen(data)}; }

  void write_integer(uint64_t value, bool negative) {
    char *end = digits_ + sizeof digits_, *start = end;
    do *--start = '0' + value % 10;
    while (value /= 10);
    if (negative) *--start = '-';
    text = {start, size_t(end - start)};
  }

  __attribute__((noinline)) void write_float(double value, bool single) {
    if (!__builtin_isfinite(value)) return borrow(value > 0 ? "inf" : value < 0 ? "-inf" : "nan");
    int decimals = 0;
    for (;; ++decimals) {
      __builtin_snprintf(digits_, sizeof digits_, "%.*e", decimals, value);
      double read = strtod(digits_, nullptr);
      if (single ? float(read) == float(value) : read == value) break;
    }
    int exponent = int(strtod(__builtin_strchr(digits_, 'e') + 1, nullptr));
    if (-4 <= exponent && exponent < 16)
      __builtin_snprintf(digits_, sizeof digits_, "%.*f",
                         decimals > exponent ? decimals - exponent : 1, strtod(digits_, nullptr));
    borrow(digits_);
  }

  char digits_[40];
};

inline size_t copy_pieces(const Piece* pieces, size_t count, char* target, size_t room) {
  size_t used = 0;
  for (const Piece* piece = pieces; piece != pieces + count; ++piece) {
    size_t size = piece->text.size < room - used ? piece->text.size : room - used;
    if (size) __builtin_memcpy(target + used, piece->text.data, size);
    used += size;
  }
  return used;
}

template <class... Parts>
String concat(const Parts&... parts) {
  const Piece pieces[] = {parts..., ""};
  size_t size = 0;
  for (const Piece& piece : pieces) size += piece.text.size;
  String joined;
  copy_pieces(pieces, sizeof...(parts), joined.reserve(size, 0), size);
  return joined;
}

template <class... Parts>
[[noreturn]] TK_COLD void refuse(Parts... parts) {
  const Piece pieces[] = {parts..., ""};
  Failure failure{TK_REFUSED, ""};
  copy_pieces(pieces, sizeof...(parts), failure.message, sizeof failure.message - 1);
  throw failure;
}

// A literal in the kernel, which may hold zero bytes.
TK_INLINE String literal(const char* data, size_t size) { return String(tk_string{data, size}); }

}  // namespace tk

#endif
