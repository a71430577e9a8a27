// When a runtime's thread may enter Python, and how objects are released when it may not.
#pragma once

#include <Python.h>
#include <pthread.h>

#include <atomic>
#include <chrono>
#include <thread>

#include "tfkit/host/context.h"

namespace tk::python {

inline std::atomic<bool> closed{false};
inline std::atomic<int> calls_in_flight{0};
inline std::thread::id closing_thread;

// The stock converter folds constants on LLVM's workers while its caller holds the GIL.
inline bool would_deadlock() {
  static thread_local const bool is_converter_worker = [] {
    char name[32] = "";
    pthread_getname_np(pthread_self(), name, sizeof name);
    return !strncmp(name, "llvm-worker", 11);
  }();
  return is_converter_worker || (host::folding_constants && !PyGILState_Check());
}

// Making a thread state costs more than a small kernel, so a runtime's threads keep theirs.
// Nothing can free one safely once its thread has ended, hence the limit.
inline void keep_thread_state() {
  static std::atomic<int> kept{0};
  if (PyGILState_GetThisThreadState() || kept.load() >= 256) return;
  kept++;
  PyGILState_Ensure();
  PyEval_SaveThread();
}

// TK_OK means that the caller may take the GIL, and must call `leave` once it has let go of it.
inline int enter() {
  if (would_deadlock()) return TK_UNAVAILABLE;
  calls_in_flight++;
  if (closed && (std::this_thread::get_id() != closing_thread || !Py_IsInitialized())) {
    calls_in_flight--;
    return TK_CANCELLED;
  }
  keep_thread_state();
  return TK_OK;
}

inline void leave() { calls_in_flight--; }

// At exit, without the GIL: a thread that asks for it during finalization never comes back.
inline void close() {
  closing_thread = std::this_thread::get_id();
  closed = true;
  for (int waited = 0; calls_in_flight > 0 && waited < 30000; waited++)
    std::this_thread::sleep_for(std::chrono::milliseconds(1));
}

struct Garbage {
  PyObject* object;
  Garbage* next;
};
inline std::atomic<Garbage*> garbage{nullptr};

// Needs the GIL.
inline int sweep(void* = nullptr) {
  if (!garbage.load(std::memory_order_relaxed)) return 0;
  while (Garbage* item = garbage.exchange(nullptr)) {
    while (item) {
      Py_DECREF(item->object);
      delete std::exchange(item, item->next);
    }
  }
  return 0;
}

// Runtimes destroy kernels on any thread and under their own locks, where Python must not run.
inline void release_later(void* object) {
  Garbage* item = closed ? nullptr : new (std::nothrow) Garbage{static_cast<PyObject*>(object), nullptr};
  if (!item) return;
  Garbage* head = garbage.load();
  do item->next = head;
  while (!garbage.compare_exchange_weak(head, item));
  if (!head) Py_AddPendingCall(sweep, nullptr);
}

}  // namespace tk::python
