// The operators whose C++ forms round differently from Python's, trap, or are undefined.
#ifndef TFKIT_DIALECT_ARITHMETIC_H_
#define TFKIT_DIALECT_ARITHMETIC_H_

#include <type_traits>

#include "tfkit/dialect/failure.h"

namespace tk {

// Holds any signed or unsigned integer, so that the two can be compared by value.
#ifdef __SIZEOF_INT128__
using AnyInteger = __int128;
#else
struct AnyInteger {
  bool is_negative = false;
  uint64_t bits = 0;

  AnyInteger() = default;
  template <class T>
  explicit AnyInteger(T value) : is_negative(+value < 0), bits(+value) {}
  operator double() const { return is_negative ? double(int64_t(bits)) : double(bits); }

  bool operator<(AnyInteger b) const { return is_negative == b.is_negative ? bits < b.bits : is_negative; }
  bool operator>(AnyInteger b) const { return b < *this; }
  bool operator<=(AnyInteger b) const { return !(b < *this); }
  bool operator>=(AnyInteger b) const { return !(*this < b); }
  bool operator!=(AnyInteger b) const { return *this < b || b < *this; }
  bool operator==(AnyInteger b) const { return !(*this != b); }
};
#endif

template <class T>
struct Division {
  T quotient, remainder;
};

TK_INLINE float c_remainder(float a, float b) { return __builtin_fmodf(a, b); }
TK_INLINE double c_remainder(double a, double b) { return __builtin_fmod(a, b); }
TK_INLINE long double c_remainder(long double a, long double b) { return __builtin_fmodl(a, b); }
TK_INLINE float round_down(float a) { return __builtin_floorf(a); }
TK_INLINE double round_down(double a) { return __builtin_floor(a); }
TK_INLINE long double round_down(long double a) { return __builtin_floorl(a); }

// As NumPy does it: floor(a / b) would be wrong where the quotient rounds up, as in 1 // 0.1.
template <class T>
inline Division<T> divide_floats(T a, T b) {
  T remainder = c_remainder(a, b);
  if (b == 0) return {a / b, remainder};
  T exact = (a - remainder) / b;
  if (remainder == 0) {
    remainder = b < 0 ? -T(0) : T(0);
  } else if ((b < 0) != (remainder < 0)) {
    remainder += b;
    exact -= 1;
  }
  if (exact == 0) return {__builtin_signbit(a / b) ? -T(0) : T(0), remainder};
  T quotient = round_down(exact);
  return {exact - quotient > T(0.5) ? quotient + 1 : quotient, remainder};
}

// C++ would turn a negative operand into a huge one when the other is unsigned.
template <class A, class B>
TK_INLINE bool signs_clash(A a, B b) {
  return std::is_unsigned_v<decltype(a + b)> && (a < 0 || b < 0);
}

template <class T>
TK_INLINE uint64_t magnitude(T value) {
  return value < 0 ? -uint64_t(value) : uint64_t(value);
}

template <class Result>
TK_INLINE Result negated(uint64_t value, int line) {
  if (value && std::is_unsigned_v<Result>)
    broken(line, "the result is negative, but an operand is unsigned; cast that with <int64_t>");
  return Result(-value);
}

template <class Result, class A, class B>
TK_INLINE Result floor_divide(A a, B b, TK_LINE) {
  if constexpr (std::is_floating_point_v<Result>) {
    return divide_floats<Result>(a, b).quotient;
  } else {
    using Common = decltype(a + b);
    if (TK_UNLIKELY(b == 0)) broken(line, "integer division by zero");
    if (TK_UNLIKELY(signs_clash(+a, +b))) {
      uint64_t x = magnitude(+a), y = magnitude(+b);
      return negated<Result>(x / y + (x % y != 0), line);
    }
    Common x = a, y = b, opposite;
    if (std::is_signed_v<Common> && TK_UNLIKELY(y == Common(-1))) {
      if (__builtin_sub_overflow(0, x, &opposite))
        broken(line, "integer division overflows: %lld // -1", (long long)x);
      return Result(opposite);
    }
    Common remainder = x % y;
    return Result(x / y - ((remainder != 0) & ((remainder < 0) != (y < 0))));
  }
}

template <class Result, class A, class B>
TK_INLINE Result modulo(A a, B b, TK_LINE) {
  if constexpr (std::is_floating_point_v<Result>) {
    return divide_floats<Result>(a, b).remainder;
  } else {
    using Common = decltype(a + b);
    if (TK_UNLIKELY(b == 0)) broken(line, "integer modulo by zero");
    if (TK_UNLIKELY(signs_clash(+a, +b))) {
      uint64_t y = magnitude(+b), rest = (y - magnitude(+a) % y) % y;
      return +b < 0 ? negated<Result>(rest, line) : Result(rest);
    }
    Common x = a, y = b;
    if (std::is_signed_v<Common> && TK_UNLIKELY(y == Common(-1))) return Result(0);
    Common remainder = x % y;
    return Result((remainder != 0) & ((remainder < 0) != (y < 0)) ? remainder + y : remainder);
  }
}

template <class Result, class A, class B>
TK_INLINE Result power(A a, B b, TK_LINE) {
  if (TK_UNLIKELY(+b < 0))
    broken(line, "an integer can't be raised to a negative power; cast it with <double>");
  uint64_t base = a, result = 1;
  for (uint64_t exponent = b; exponent; exponent >>= 1, base *= base)
    if (exponent & 1) result *= base;
  return Result(result);
}

// As in NumPy, a count past the width, or below zero, shifts every bit out.
template <class A, class B>
TK_INLINE auto shift_left(A a, B count) {
  using Result = decltype(+a);
  bool fits = uint64_t(count) < 8 * sizeof(Result);
  return fits ? Result(std::make_unsigned_t<Result>(a) << count) : Result(0);
}

template <class A, class B>
TK_INLINE auto shift_right(A a, B count) {
  using Result = decltype(+a);
  return uint64_t(count) < 8 * sizeof(Result) ? a >> count : Result(+a < 0 ? -1 : 0);
}

template <class T>
TK_INLINE auto absolute(T value) {
  if constexpr (std::is_same_v<T, float>) {
    return __builtin_fabsf(value);
  } else if constexpr (std::is_floating_point_v<T>) {
    return __builtin_fabs(value);
  } else if constexpr (std::is_class_v<T>) {
    return decltype(value.real)(__builtin_hypot(value.real, value.imag));
  } else {
    return +value < 0 ? -value : +value;
  }
}

// len(range(start, stop, step))
TK_INLINE int64_t range_size(int64_t start, int64_t stop, int64_t step, TK_LINE) {
  if (TK_UNLIKELY(step == 0)) broken(line, "the step of a range is zero");
  if (step > 0 ? start >= stop : start <= stop) return 0;
  uint64_t distance = step > 0 ? uint64_t(stop) - start : uint64_t(start) - stop;
  return (distance - 1) / magnitude(step) + 1;
}

}  // namespace tk

#endif
