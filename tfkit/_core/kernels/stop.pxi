# The part of stop.h that is easier in Cython.

from cpython.exc cimport PyErr_CheckSignals

import signal
import threading

from tfkit._core.kernels import failures, interrupts


cdef extern from "stop.h" namespace "tk::python::stop":
    const char* (*run_signal_handlers)() noexcept
    cpp_bool (*has_default_handler)() noexcept
    cpp_bool (*claim_interrupt)(const char*) noexcept
    int (*deliver_interrupt)() except -1
    void set_up(unsigned long main_thread)
    void start_watching()
    void stop_begin "tk::python::stop::begin"() except +
    bint stop_end "tk::python::stop::end"()


cdef int begin_kernel() except -1:
    stop_begin()
    return 0


cdef int end_kernel() except -1:
    if stop_end():
        interrupts.receive()
    return 0


cdef tuple record(error, bint is_interrupt):
    """`failures.record`, which is Python and so can be interrupted or run out of stack itself."""
    while True:
        try:
            return failures.record(error, is_interrupt=is_interrupt)
        except KeyboardInterrupt as later:
            error, is_interrupt = later, True
        except BaseException:
            return TK_FAILED, type(error).__name__.encode()


cdef bytes last_reason = b""


cdef const char* on_signal_check() noexcept:
    global last_reason
    try:
        PyErr_CheckSignals()
    except BaseException as error:
        last_reason = record(error, True)[1]
        return last_reason
    return NULL


cdef cpp_bool on_handler_query() noexcept:
    return signal.getsignal(signal.SIGINT) is signal.default_int_handler


cdef cpp_bool on_cancellation(const char* message) noexcept:
    return interrupts.claim(message.decode("utf-8", "backslashreplace"))


cdef int on_answer() except -1:
    interrupts.deliver()
    return 0


run_signal_handlers, has_default_handler = on_signal_check, on_handler_query
claim_interrupt, deliver_interrupt = on_cancellation, on_answer
set_up(threading.main_thread().ident)
