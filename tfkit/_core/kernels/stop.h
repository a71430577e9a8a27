// Ends kernels on Ctrl-C.
//
// Python handles a signal only on the main thread, and only between bytecodes. So:
// - A native kernel on the main thread runs Python's handlers itself, a few times a second.
// - A C handler, in front of Python's, counts the signals. A kernel on another thread is stopped
//   if it is still running a moment after one.
// - If the main thread has not got back to Python by then, it is waiting for a runtime. All
//   kernels are stopped, new ones too, until it has.
#pragma once

#include <dlfcn.h>

#include <vector>

#include "gil.h"

namespace tk::python::stop {

inline constexpr auto kTick = std::chrono::milliseconds(50);
inline constexpr int kTicksBetweenChecks = 4, kTicksOfGrace = 3, kTicksOfStopping = 24;
inline constexpr char kReason[] = "the kernel was stopped by Ctrl-C";
enum Attention { kCheckSignals = 1, kInterrupted = 2 };  // and host::kFailedJob

// From stop.pxi. Each needs the GIL.
inline const char* (*run_signal_handlers)();  // gives the message of what one raised
inline bool (*has_default_handler)();
inline bool (*claim_interrupt)(const char* message);  // these two are in interrupts.py
inline int (*deliver_interrupt)();

inline const char* check(int is_starting);
inline tk_stop requests{kCheckSignals, check};
inline unsigned long main_thread;
inline std::atomic<bool> is_watching{false};

inline void (*pythons_handler)(int);
inline std::atomic<bool> handler_is_default{false};
inline std::atomic<int> unanswered{0};  // signals since the main thread last ran Python
inline std::atomic<unsigned> interrupts{0};
inline std::atomic<unsigned> overdue{0};  // calls from before this interrupt are to stop
inline std::atomic<bool> main_is_waiting{false};
inline std::atomic<unsigned> refusals{0};

// Python kernels on other threads than the main one. The GIL guards the list.
struct Running {
  unsigned long thread;
  unsigned began_after, told_of;
};
inline std::vector<Running>& running = *new std::vector<Running>;

inline unsigned long this_thread() { return (unsigned long)pthread_self(); }
inline void call_attention(int why) { __atomic_fetch_or(&requests.attention, why, __ATOMIC_SEQ_CST); }
inline bool end_attention(int why) {
  return requests.attention & why && __atomic_fetch_and(&requests.attention, ~why, __ATOMIC_SEQ_CST) & why;
}

template <class Action>
void with_gil(Action action) {
  if (enter() != TK_OK) return;
  const PyGILState_STATE state = PyGILState_Ensure();
  action();
  PyGILState_Release(state);
  leave();
}

// Runs on the main thread, as soon as that is back in Python.
inline int answer(void*) {
  unanswered = 0;
  if (!main_is_waiting) return 0;
  // tf.data refills its buffers with new calls, for which a dropped iterator would wait.
  Py_BEGIN_ALLOW_THREADS
  for (unsigned tick = 0, seen = refusals - 1; tick < 6 && seen != refusals; tick++) {
    seen = refusals;
    std::this_thread::sleep_for(kTick);
  }
  Py_END_ALLOW_THREADS
  main_is_waiting = false;
  return deliver_interrupt();
}

// A handler of the user's own may want the work to go on, so it takes a second Ctrl-C to overrule.
// Only a pending call queued right here tells whether the main thread has run since. CPython's own
// handler queues one too, when its wakeup descriptor fails.
inline void on_sigint(int number) {
  const int saved_errno = errno, waiting = ++unanswered;
  if (closed || Py_AddPendingCall(answer, nullptr)) unanswered = 0;
  if (handler_is_default || waiting > 1) interrupts++, call_attention(kInterrupted);
  pythons_handler(number);
  call_attention(kCheckSignals);
  errno = saved_errno;
}

inline bool is_pythons(void (*handler)(int)) {
  Dl_info its, pythons;
  return dladdr(reinterpret_cast<void*>(handler), &its) &&
         dladdr(reinterpret_cast<void*>(PyErr_CheckSignals), &pythons) && its.dli_fbase == pythons.dli_fbase;
}

// Each signal.signal(SIGINT, ...) removes on_sigint, and Jupyter makes one before every cell.
inline void install_handler() {
  static void (*foreign)(int) = SIG_DFL;
  struct sigaction action;
  sigaction(SIGINT, nullptr, &action);
  if (action.sa_handler == on_sigint || action.sa_handler == foreign) return;
  with_gil([&] {
    handler_is_default = has_default_handler();
    sigaction(SIGINT, nullptr, &action);
    if (!is_pythons(action.sa_handler)) return void(foreign = action.sa_handler);
    pythons_handler = std::exchange(action.sa_handler, on_sigint);
    sigaction(SIGINT, &action, nullptr);
  });
}

inline void interrupt_python_kernels() {
  const unsigned occasion = interrupts + 1;  // once for each Ctrl-C, so that `finally` can finish
  for (Running& call : running) {
    if (call.told_of == occasion || !(main_is_waiting || call.began_after < overdue)) continue;
    call.told_of = occasion;
    PyThreadState_SetAsyncExc(call.thread, PyExc_KeyboardInterrupt);
  }
}

inline void* watchdog(void*) {
  pthread_setname_np(pthread_self(), "tfkit-stop");
  unsigned seen = interrupts;
  for (uint64_t tick = kTicksOfStopping, seen_at = 0; !closed; tick++) {
    install_handler();
    if (tick % kTicksBetweenChecks == 0) call_attention(kCheckSignals);
    if (tick - seen_at > kTicksOfGrace && seen != interrupts) seen = interrupts, seen_at = tick;
    const uint64_t age = tick - seen_at;
    if (main_is_waiting || (age >= kTicksOfGrace && age < kTicksOfStopping)) {
      with_gil([&] {
        if (age == kTicksOfGrace) overdue = seen;
        if (age == kTicksOfGrace && unanswered) main_is_waiting = true;
        interrupt_python_kernels();
      });
    } else if (age >= kTicksOfStopping) {
      overdue = 0;
      end_attention(kInterrupted);
      if (seen != interrupts || main_is_waiting) call_attention(kInterrupted);
    }
    std::this_thread::sleep_for(kTick);
  }
  return nullptr;
}

inline void start_watching() {
  if (!is_watching && !is_watching.exchange(true)) host::start_thread(watchdog);
}

inline const char* check(int is_starting) {
  // Only a call that starts while attention is called can be newer than a Ctrl-C that matters.
  static thread_local unsigned began_after = 0;
  const host::Job::Part part = host::Job::current;
  if (part.is_abandoned()) return "";
  if (part.is_helper) return nullptr;
  start_watching();
  if (is_starting) began_after = interrupts;
  const bool is_main = this_thread() == main_thread;
  if (main_is_waiting || (!is_main && began_after < overdue)) return refusals++, kReason;
  const char* reason = nullptr;
  if (end_attention(kCheckSignals) && is_main && (!is_starting || unanswered))
    with_gil([&] { reason = run_signal_handlers(); });
  return reason;
}

// TensorFlow makes a CancelledError of the main thread's KeyboardInterrupt. This raises it again.
inline void hand_back(const char* message) {
  if (this_thread() != main_thread || main_is_waiting) return;  // Python would run `answer` early
  with_gil([&] {
    if (!claim_interrupt(message) || Py_AddPendingCall(answer, nullptr)) return;
    main_is_waiting = true;
    call_attention(kInterrupted);
  });
}

// Around a Python kernel, with the GIL. `end` says whether a KeyboardInterrupt may be on its way.
inline void begin() {
  if (this_thread() != main_thread) running.push_back({this_thread(), interrupts, 0});
}

inline bool end() {
  for (auto call = running.end(); call != running.begin();) {
    if ((--call)->thread != this_thread()) continue;
    const bool was_told = call->told_of;
    running.erase(call);
    return was_told;
  }
  return false;
}

inline void set_up(unsigned long pythons_main_thread) {
  main_thread = pythons_main_thread;
  host::stop_requests = &requests;
  host::on_cancelled = hand_back;
  pthread_atfork(nullptr, nullptr, [] {  // the child has only the thread that forked
    main_thread = this_thread();
    is_watching = main_is_waiting = false;
    calls_in_flight = unanswered = 0;
    overdue = 0;
    requests.attention = kCheckSignals;
    running.clear();
  });
}

}  // namespace tk::python::stop
