// prange. A loop is cut into parts by its length alone, and their sums are added in order, so
// that the result is the same on any number of threads.
#ifndef TFKIT_DIALECT_PARALLEL_H_
#define TFKIT_DIALECT_PARALLEL_H_

#include "tfkit/dialect/failure.h"

namespace tk {

constexpr int kMostParts = 64;

// The failure of the earliest part that failed. std::exception_ptr would do, but it needs a newer
// libstdc++ than exported libraries may ask for.
struct FirstFailure {
  int part = kMostParts;
  bool is_locked = false;
  Failure failure;

  // For a catch block. Ctrl-C goes straight to the host, so that no other failure can hide it.
  TK_COLD int keep(tk_context* call, int failed_part) {
    const Failure caught = caught_failure();
    if (caught.code == TK_CANCELLED)
      return *caught.message ? call->fail(call, TK_CANCELLED, caught.message) : TK_CANCELLED;
    while (__atomic_test_and_set(&is_locked, __ATOMIC_ACQUIRE)) {}
    if (failed_part < part) part = failed_part, failure = caught;
    __atomic_clear(&is_locked, __ATOMIC_RELEASE);
    return TK_FAILED;
  }
};

template <class Body>
struct Parts {
  const Body& body;
  tk_context* const call;
  const int64_t start;
  const uint64_t length;
  const int count;
  FirstFailure& first;

  int64_t boundary(uint64_t part) const {
    const uint64_t longer = length % count;  // so many parts have one step more
    return start + part * (length / count) + (part < longer ? part : longer);
  }

  // Not always_inline: GCC's `flatten` would stop here, and leave the body without AVX2.
  static int run(void* data, int32_t part) {
    Parts& self = *static_cast<Parts*>(data);
    running_call = self.call;
    try {
      Body own = self.body;  // with its own copy of each variable
      own(part, self.boundary(part), self.boundary(part + 1));
      return TK_OK;
    } catch (...) {
      return self.first.keep(self.call, part);
    }
  }

#if TK_KERNEL_AVX2
  __attribute__((target("avx2"), flatten)) static int run_avx2(void* data, int32_t part) {
    return run(data, part);
  }
#endif
};

// Calls body(part, first, last) for each part of range(start, stop), and returns their number.
// The failure that a plain loop would have met first is thrown.
template <class Body>
int parallel(int64_t start, int64_t stop, int64_t most_threads, bool has_sums, const Body& body) {
  if (start >= stop) return 0;
  const uint64_t length = uint64_t(stop) - start;
  const int threads = most_threads < 1 ? 1 : most_threads < kMostParts ? most_threads : kMostParts;
  const int count = threads == 1 && !has_sums ? 1 : length < kMostParts ? length : kMostParts;
  FirstFailure first;
  Parts<Body> parts{body, running_call, start, length, count, first};
  auto run = Parts<Body>::run;
#if TK_KERNEL_AVX2
  if (__builtin_cpu_supports("avx2")) run = Parts<Body>::run_avx2;
#endif
  if (parts.call->parallel(parts.call, count, threads, run, &parts) == TK_OK) return count;
  if (first.part < kMostParts) throw first.failure;
  throw Failure{TK_CANCELLED, ""};  // the host has the reason, or an outer loop has failed
}

}  // namespace tk

#endif
