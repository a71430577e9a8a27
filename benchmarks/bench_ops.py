"""The cost of an op in each runtime, beside TensorFlow's and LiteRT's own."""

import functools
import gc
import os
from collections.abc import Iterator

import numpy as np
import scipy.signal
import tensorflow as tf
from ai_edge_litert.interpreter import Interpreter, OpResolverType
from harness import Result, race, report

import tfkit

NODES = 200
ADD_ONE = """
cdef void invoke(In[float] x, Out[float] y) noexcept nogil:
    for i in range(x.size):
        y[i] = x[i] + 1
"""


def define(name, body=None, source=None, checked=True):
    spec = {"inputs": ["x: float"], "outputs": ["y: float"], "shapes": "(n) -> (n)"}
    op = tfkit.op(body or increment, name=name, **spec)
    if source:
        op.register_native(source, checked=checked)
    return op


def increment(x):
    return x + 1


def chain(op, x):
    def body(value):
        for _ in range(NODES):
            value = op(value)
        return value

    function = tf.function(body, autograph=False).get_concrete_function(x)
    assert function(x)[0] == NODES
    return lambda: function(x)


def convert(function, *specs):
    module = tf.Module()
    module.f = tf.function(function, autograph=False)
    concrete = module.f.get_concrete_function(*specs)
    converter = tf.lite.TFLiteConverter.from_concrete_functions([concrete], module)
    converter.allow_custom_ops = True
    return converter.convert()


def lite_chain(step, start, size=16):
    """`step(value, one)`, repeated. The addend is an input, so that the converter fuses nothing."""

    def body(value, one):
        for _ in range(NODES):
            value = step(value, one)
        return value

    lite = Interpreter(
        model_content=convert(body, tf.TensorSpec([size]), tf.TensorSpec([size])),
        experimental_delegates=[tfkit.delegate()],
        experimental_op_resolver_type=OpResolverType.BUILTIN_WITHOUT_DEFAULT_DELEGATES,
    )
    lite.allocate_tensors()
    assert len(lite._get_ops_details()) == NODES
    for detail in lite.get_input_details():
        lite.set_tensor(detail["index"], np.full(size, start, np.float32))
    return lite.invoke


def resident_megabytes():
    gc.collect()
    with open("/proc/self/statm") as statm:
        return int(statm.read().split()[1]) * os.sysconf("SC_PAGE_SIZE") / 1e6


def growth(case, action, count):
    for index in range(count // 10):
        action(-1 - index)
    before = resident_megabytes()
    for index in range(count):
        action(index)
    return Result(case, resident_megabytes() - before, at_most=2, unit=" MB")


def memory(native, python, x):
    calls = [native, python, python.on("numpy"), python.on("litert")]
    yield growth("Memory growth over 200,000 calls", lambda i: calls[i % 4](x), 200_000)

    def redefine(index):
        table = np.full(100_000, index, np.float32)  # a leaked body would show
        op = define("BenchRedefined", lambda x: x + table[0])
        op(x), op.on("litert")(x)

    yield growth("Memory growth over 300 redefinitions", redefine, 300)


def recursive_filter():
    @tfkit.op(inputs=["x: float"], outputs=["y: float"], shapes="(n) -> (n)")
    def bench_smooth(x):
        return scipy.signal.lfilter([0.1], [1, -0.9], x)

    x = np.random.default_rng(0).normal(size=16_000).astype("float32")
    scan = tf.function(lambda x: tf.scan(lambda level, value: 0.9 * level + 0.1 * value, x, 0.0))
    for runtime in ("tensorflow", "litert"):
        ours = functools.partial(bench_smooth.on(runtime), x)
        case = f"A SciPy filter on 16,000 samples as an op in {runtime}, over tf.scan"
        yield race(case, ours, functools.partial(scan, x), rounds=7)


def copies_in_litert():
    """LiteRT only lends its buffers, so a Python kernel gets copies, which it may keep."""
    op = define("BenchCopied")
    for size, calls in ((16, 20), (1 << 14, 3), (1 << 20, 1)):
        x = np.zeros(size, "float32")

        def plain(value=x):
            for _ in range(NODES):
                value = increment(value)

        case = f"Python x + 1 in LiteRT, with its copies, over NumPy alone ({size:,} floats)"
        yield race(case, lite_chain(lambda x, _: op(x), 0, size), plain, rounds=7, calls=calls)


def measure() -> Iterator[Result]:
    tf.config.threading.set_intra_op_parallelism_threads(1)
    tf.config.optimizer.set_experimental_options({"disable_meta_optimizer": True})  # it merges adds
    native, python = define("BenchNative", source=ADD_ONE), define("BenchPython")
    unchecked = define("BenchUnchecked", source=ADD_ONE, checked=False)
    small, large, one = tf.zeros(16), tf.zeros(1 << 20), tf.constant(1.0)
    yield from memory(native, python, small)

    def add(x):
        return tf.raw_ops.AddV2(x=x, y=one)

    def callback(x):
        return tf.numpy_function(increment, [x], tf.float32)

    case = "Native kernel in a 200-node graph, 16 floats, over AddV2"
    yield race(case, chain(native, small), chain(add, small), at_most=1.05, rounds=101, calls=20)
    case = "Native eager call, 16 floats, over tf.raw_ops.AddV2"
    yield race(case, lambda: native(small), lambda: add(small), at_most=1, rounds=101, calls=200)
    ours, builtin = lite_chain(lambda x, _: native(x), 1), lite_chain(tf.add, 1)
    yield race("Native node in LiteRT, over the builtin ADD", ours, builtin, at_most=1.5, calls=200)
    case = "Native x + 1 on 1M floats, {}, over AddV2 on one thread"
    for op, label, bound in ((unchecked, "unchecked", 1.1), (native, "checked", None)):
        ours, peer = (lambda op=op: op(large)), lambda: add(large)
        yield race(case.format(label), ours, peer, at_most=bound, rounds=61, calls=10)
    case = "Python node in a graph, speed-up over tf.numpy_function"
    yield race(case, chain(python, small), chain(callback, small), at_least=6, rounds=61, calls=3)
    yield from recursive_filter()
    yield from copies_in_litert()
    fallen = lite_chain(lambda x, _: tf.asinh(x), 0.5)

    def eager():
        for _ in range(NODES):
            tf.raw_ops.Asinh(x=small)

    case = "LiteRT node that falls back to TensorFlow, over the eager call (Asinh, 16 floats)"
    yield race(case, fallen, eager, at_most=1.3, calls=3)


if __name__ == "__main__":
    report(measure())
