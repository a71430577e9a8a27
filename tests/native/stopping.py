"""Run as a program: interrupts endless kernels in each place, and prints how each ended."""

import json
import os
import signal
import sys
import threading
import time

import numpy as np

import tfkit
from tfkit._core.kernels.host import xla_handler

NATIVE = """
from libc.math cimport sin
from libcpp.vector cimport vector
from posix.unistd cimport usleep

cdef double branching(int64_t depth):
    return branching(depth - 1) + sin(branching(depth - 2)) if depth > 0 else 1

cdef double short_loop(double level, int64_t steps):
    for i in range(steps):
        level = level * 0.5 + 1
    return level

cdef void invoke(In[float] x, Out[float] y):
    cdef double level = 1
    cdef int64_t many = 1 << 60
    cdef vector[double] items
    if x[0] == 1:
        while level != 0:
            level = level * 1.5 + 1
    elif x[0] == 2:
        for i in range(many):
            level = level * 0.5 + i
    elif x[0] == 3:
        for i in range(many, 0, -2):
            level = sin(level)
    elif x[0] == 4:
        level = branching(200)
    elif x[0] == 5:
        for i in range(60000):
            level = short_loop(level, <int64_t>(x[0] * 12000))
    elif x[0] == 6:
        for i in range(1000):
            usleep(50000)
    elif x[0] == 7:
        for i in prange(8):
            own = 1.0
            while own != 0:
                own = own * 1.5 + 1
    elif x[0] == 8:  # the calling thread finishes, and waits for its helper
        for i in prange(2):
            usleep(50000)
            own = i
            while own != 0:
                own = own * 1.5 + 1
    elif x[0] == 9:
        items.resize(1000000, 1)
        for outer in items:
            for inner in items:
                level = level * 0.5 + inner
    elif x[0] < 0:
        for i in range(<int64_t>(-100 * x[0])):
            usleep(10000)
    y[0] = level
"""
SPEC = {"inputs": ["x: float"], "outputs": ["y: float"], "shapes": "() -> ()"}
native = tfkit.op(name="EndlessNative", native=NATIVE, **SPEC)


@tfkit.op(**SPEC)
def python(x):
    while x == 1:
        pass
    while x == 2:
        time.sleep(0.01)
    time.sleep(max(-float(x), 0))
    return np.float32(1)


def interrupted(call, value, *, presses=1):
    """What `call(value)` ends with after Ctrl-C, and how many seconds later."""
    pressed = []

    def press():
        for _ in range(presses):
            time.sleep(0.4)
            pressed.append(time.monotonic())
            os.kill(os.getpid(), signal.SIGINT)

    threading.Thread(target=press).start()
    try:
        call(np.float32(value))
        ending = "finished"
    except BaseException as error:
        ending = type(error).__name__
    return ending, time.monotonic() - pressed[-1]


def stopped(call, value=1):
    call(np.float32(0))
    signal.signal(signal.SIGINT, signal.default_int_handler)  # as Jupyter does before each cell
    ending = interrupted(call, value)
    assert call(np.float32(-0.3)) == 1  # the next call is left alone, even a slow one
    return ending


def without_tensorflow():
    for value in range(1, 10):
        yield f"loop {value}", stopped(native.on("numpy"), value)
    for op in (native, python):
        yield f"{op.name} in LiteRT", stopped(op.on("litert"))

    endings = []

    def in_background():
        try:
            native.on("numpy")(np.float32(1))
        except tfkit.Error as error:
            endings.append(str(error))

    (thread := threading.Thread(target=in_background)).start()
    yield "beside a thread", interrupted(lambda _: time.sleep(60), 0)
    while not endings:
        time.sleep(0.01)
    thread.join()
    assert endings == ["EndlessNative: the kernel was stopped by Ctrl-C"]

    signal.signal(signal.SIGINT, lambda *_: None)
    assert interrupted(native.on("numpy"), -1)[0] == "finished"
    signal.signal(signal.SIGINT, lambda *_: sys.exit())
    assert interrupted(native.on("numpy"), 1)[0] == "SystemExit"


def with_tensorflow():
    import tensorflow as tf

    def in_data(op, **options):
        def call(x):
            data = tf.data.Dataset.from_tensors(x).repeat(50 if x > 0 else 1).map(op, **options)
            return [*(data.prefetch(2) if options else data)][-1]

        return call

    def on_constants(op):
        return lambda x: tf.function(lambda: op(tf.constant(x)), autograph=False)()

    for op in (native, python):
        places = {
            "eager": op,
            "function": tf.function(op),
            "branches": tf.function(lambda x, op=op: op(x) * op(x * abs(x)), autograph=False),
            "constants": on_constants(op),
            "data": in_data(op),
            "parallel data": in_data(op, num_parallel_calls=4),
        }
        for place, call in places.items():
            yield f"{op.name} {place}", stopped(call)
        if xla_handler():
            yield f"{op.name} XLA", stopped(tf.function(op, jit_compile=True))
    yield "prange in a function", stopped(tf.function(native), 7)
    yield "naps in a function", stopped(tf.function(python), 2)

    traced = tf.function(native)
    with tf.GradientTape() as tape:  # TensorFlow's own state must come through too
        tape.watch(x := tf.constant(3.0))
        stopped(traced)
        y = x * x
    assert tape.gradient(y, x) == 6

    signal.signal(signal.SIGINT, lambda *_: None)
    time.sleep(0.3)
    assert interrupted(traced, -1)[0] == "finished"
    assert interrupted(traced, 1, presses=2)[0] == "CancelledError"


if __name__ == "__main__":
    signal.signal(signal.SIGINT, signal.default_int_handler)
    for case, (ending, seconds) in globals()[sys.argv[1]]():
        print(json.dumps([case, ending, round(seconds, 2)]), flush=True)
