// Ctrl-C. Loops and recursive functions poll for it, except in an exported library.
#ifndef TFKIT_DIALECT_STOP_H_
#define TFKIT_DIALECT_STOP_H_

#include <type_traits>

#include "tfkit/dialect/failure.h"

namespace tk {

#ifdef TK_EXPORTED

TK_INLINE void watch(const tk_context*) {}
TK_INLINE void poll(bool = false) {}

#define TK_FOR_IN_STRIPS(counter, start, relation, bound, advance, span) \
  for (counter = start; counter relation bound; advance)

#else

static const tk_stop no_stop{};
static const tk_stop* stop_requests = &no_stop;

inline void watch(const tk_context* call) {
  if (call->stop) stop_requests = call->stop;
}

// "Pure", as it changes nothing that a kernel can see: the loop around it keeps its values in
// registers. The argument, read anew each time, keeps two calls from being merged.
TK_COLD __attribute__((pure)) inline const char* stop_reason(int attention, bool is_starting) {
  tk_context* const call = running_call;  // a signal handler may run this kernel again
  const char* reason = attention ? stop_requests->check(is_starting) : nullptr;
  running_call = call;
  return reason;
}

[[noreturn]] TK_COLD inline void stopped(const char* reason) {
  Failure failure{TK_CANCELLED, ""};
  __builtin_snprintf(failure.message, sizeof failure.message, "%s", reason);
  throw failure;
}

TK_INLINE void poll(bool is_starting = false) {
  if (const int attention = stop_requests->attention; TK_UNLIKELY(attention))
    if (const char* reason = stop_reason(attention, is_starting)) stopped(reason);
}

// The counter's value after `span` more, which may be negative, or the bound if that is nearer.
template <class Counter, class Bound>
TK_INLINE auto strip_end(Counter counter, Bound bound, int span, TK_LINE) {
  using Common = decltype(counter + bound);
  const uint64_t from = Common(counter), to = Common(bound);
  if (!TK_UNLIKELY(span > 0 ? to - from > uint64_t(span) : from - to > uint64_t(-span)))
    return Common(bound);
  if (Counter end; __builtin_add_overflow(counter, span, &end))
    broken(line, "the loop's counter overflows; declare it as int64_t");
  return Common(Common(counter) + span);
}

// A poll in a loop would keep it from being vectorized, so this one polls between strips.
#define TK_FOR_IN_STRIPS(counter, start, relation, bound, advance, span)                    \
  for (counter = start; counter relation bound; counter relation bound ? tk::poll() : void()) \
    for (const auto tk_end = tk::strip_end(counter, bound, span); counter relation tk_end; advance)

#endif

// Called by recursive functions, since running off the stack would end the process.
__attribute__((noinline)) inline void check_stack(TK_LINE) {
  static thread_local char* floor = nullptr;
  if (!floor) {
#ifdef __APPLE__
    const size_t size = pthread_get_stacksize_np(pthread_self());
    void* bottom = static_cast<char*>(pthread_get_stackaddr_np(pthread_self())) - size;
#else
    pthread_attr_t attributes;
    if (pthread_getattr_np(pthread_self(), &attributes)) return;
    void* bottom;
    size_t size;
    pthread_attr_getstack(&attributes, &bottom, &size);
    pthread_attr_destroy(&attributes);
#endif
    floor = static_cast<char*>(bottom) + size / 4;
  }
  if (static_cast<char*>(__builtin_frame_address(0)) < floor)
    broken(line, "the recursion is too deep for the thread's stack");
  poll();
}

}  // namespace tk

#endif
