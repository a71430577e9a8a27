// Python objects whose memory is on loan to TensorFlow.
//
// TensorFlow returns a buffer on any thread, perhaps inside one of its own locks or after Python
// has gone, so waiting for the GIL there could hang. Without the GIL the object joins a list,
// which the interpreter is asked to empty.
#ifndef TFKIT_VIEW_LOANS_H_
#define TFKIT_VIEW_LOANS_H_

#include <Python.h>

#include <atomic>
#include <thread>

namespace tfkit_view {

struct Loan {
  PyObject* owner;
  Loan* next;
};

static std::atomic<Loan*> returned{nullptr};
static std::atomic<bool> sweep_requested{false};
static std::atomic<bool> closed{false};
static std::atomic<int> requests_in_flight{0};

// Not PyGILState_Check, which always says yes once a subinterpreter has existed.
inline bool HoldsGil() {
#if PY_VERSION_HEX >= 0x030D0000
  PyThreadState* running = PyThreadState_GetUnchecked();
#else
  PyThreadState* running = _PyThreadState_UncheckedGet();
#endif
  return running && running == PyGILState_GetThisThreadState();
}

inline void EndLoan(Loan* loan) {
  Py_DECREF(loan->owner);
  delete loan;
}

inline void SweepLoans() {
  for (Loan* loan = returned.exchange(nullptr); loan;) {
    Loan* next = loan->next;
    EndLoan(loan);
    loan = next;
  }
}

inline int SweepWhenPending(void*) {
  sweep_requested = false;
  SweepLoans();
  return 0;
}

inline void* Lend(PyObject* owner) {
  Loan* loan = new Loan{owner, nullptr};
  Py_INCREF(owner);
  return loan;
}

// TF_NewTensor's deallocator.
inline void ReturnLoan(void*, size_t, void* argument) {
  Loan* loan = static_cast<Loan*>(argument);
  if (!closed && HoldsGil()) return EndLoan(loan);
  loan->next = returned.load();
  while (!returned.compare_exchange_weak(loan->next, loan)) {
  }
  ++requests_in_flight;
  if (!closed && !sweep_requested.exchange(true) && Py_AddPendingCall(SweepWhenPending, nullptr)) {
    sweep_requested = false;
  }
  --requests_in_flight;
}

// After this, no thread of TensorFlow's touches the interpreter. The wait is bounded because a
// forked child may inherit a count that no thread will lower.
inline void CloseLoans() {
  closed = true;
  for (int turn = 0; requests_in_flight && turn < 100000; ++turn) std::this_thread::yield();
  SweepLoans();
}

}  // namespace tfkit_view

#endif
