// A kernel fails by throwing, so that a failure in any helper ends the call. The node catches it.
#ifndef TFKIT_DIALECT_FAILURE_H_
#define TFKIT_DIALECT_FAILURE_H_

#include <pthread.h>
#include <stdarg.h>

#include <exception>
#include <new>

#include "tfkit/abi.h"

#define TK_INLINE inline __attribute__((always_inline))
#define TK_COLD __attribute__((cold, noinline))
#define TK_UNLIKELY(condition) __builtin_expect(!!(condition), 0)
// As a default argument, this is the line of the kernel that makes the call.
#define TK_LINE int line = __builtin_LINE()
// A kernel that comes from files defines its own, which names them.
#ifndef TK_WRITE_PLACE
#define TK_WRITE_PLACE(text, size, line) \
  __builtin_snprintf(text, size, "line %d of the native kernel: ", line)
#endif

namespace tk {

// The call that this thread is in, for the memory of new strings and for prange.
static thread_local tk_context* running_call;

struct Failure {
  int code;
  char message[1000];
};

// For a catch block: whatever was thrown, as a Failure.
TK_COLD inline Failure caught_failure() {
  try {
    throw;
  } catch (const Failure& failure) {
    return failure;
  } catch (const std::bad_alloc&) {
    return {TK_NO_MEMORY, "the native kernel ran out of memory"};
  } catch (const std::exception& error) {
    Failure failure{TK_FAILED, ""};
    __builtin_snprintf(failure.message, sizeof failure.message, "the native kernel threw: %s",
                       error.what());
    return failure;
  } catch (...) {
    return {TK_FAILED, "the native kernel threw a C++ exception"};
  }
}

// A fault of the kernel's own, at a line of the kernel.
[[noreturn]] TK_COLD __attribute__((format(printf, 2, 3))) inline void broken(
    int line, const char* format, ...) {
  Failure failure{TK_BROKEN, ""};
  int used = TK_WRITE_PLACE(failure.message, 300, line);
  va_list values;
  va_start(values, format);
  __builtin_vsnprintf(failure.message + used, sizeof failure.message - used, format, values);
  va_end(values);
  throw failure;
}

[[noreturn]] TK_COLD inline void assertion_failed(TK_LINE) {
  Failure failure{TK_REFUSED, ""};
  char place[300];
  const int length = TK_WRITE_PLACE(place, sizeof place, line) - 2;  // without its ": "
  __builtin_snprintf(failure.message, sizeof failure.message, "the assertion at %.*s failed", length,
                     place);
  throw failure;
}

// The host has recorded why it refused, and the first failure wins.
[[noreturn]] TK_COLD inline void host_refused() { throw Failure{TK_BROKEN, "allocation failed"}; }

[[noreturn]] TK_COLD inline void bad_index(int line, int64_t index, int64_t count,
                                           const char* name, const char* unit) {
  broken(line, "index %lld is out of range for %s, with %lld %s%s%s", (long long)index, name,
         (long long)count, unit, count == 1 ? "" : "s",
         index < 0 ? " (a negative index does not count from the end)" : "");
}

// An index and its line, as operator[] can have no default argument.
struct Index {
  int64_t value;
  int line;
  TK_INLINE Index(int64_t value, TK_LINE) : value(value), line(line) {}

  TK_INLINE int64_t below(int64_t count, const char* name, const char* unit = "element") const {
    if (TK_KERNEL_CHECKED && TK_UNLIKELY(uint64_t(value) >= uint64_t(count)))
      bad_index(line, value, count, name, unit);
    return value;
  }
};

// Checked indexing of a C++ sequence.
template <class Sequence>
TK_INLINE decltype(auto) item(Sequence&& sequence, Index index, const char* name) {
  return sequence[index.below(sequence.size(), name)];
}

// Whether i + offset is an index below `size` for every i in range(start, stop). The limit keeps
// 32-bit index arithmetic from wrapping.
TK_INLINE bool loop_fits(int64_t start, int64_t stop, int64_t offset, int64_t size) {
  constexpr int64_t limit = INT32_MAX;
  return start >= 0 && stop <= limit && offset >= -start && offset <= limit &&
         stop + offset <= (size < limit ? size : limit);
}

}  // namespace tk

#endif
