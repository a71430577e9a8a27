"""What can hang, crash or leak, and what is imported: each in a process of its own."""

import re

from support import run_python, run_tfkit

PRELUDE = """
import sys, threading, numpy as np, tfkit
def define(gain, name="Scale", **options):
    return tfkit.op(lambda x: x * gain, name=name, inputs=["x: float"], outputs=["y: float"],
                    shapes="(...) -> (...)", **options)
"""


def run(code, **options):
    return run_python(PRELUDE + code, timeout=200, **options)


def test_each_runtime_imports_only_its_own():
    run_python("""
        import sys, tfkit
        heavy = {"tensorflow", "ai_edge_litert", "IPython", "Cython", "pandas", "matplotlib",
                 "ml_dtypes"}
        loaded = lambda: heavy & sys.modules.keys()
        assert not loaded(), loaded()
        op = tfkit.op(lambda x: x + 1, name="Next", inputs=["x: float"], outputs=["y: float"])
        assert op.on("numpy")(1) == 2 and not loaded(), loaded()
        assert op.on("litert")(1) == 2 and loaded() == {"ai_edge_litert"}, loaded()
        assert op(1) == 2 and "tensorflow" in loaded()
    """)


def test_the_python_kernel_of_a_native_op_leaves_it_the_plain_name():
    run("""
op = tfkit.get_op("TemplatizedOperation")
op.on("tensorflow", kernel="python")(1.0, 2.0)
import tensorflow as tf
graph = tf.function(lambda x: op(x, x)).get_concrete_function(tf.TensorSpec([])).graph
assert "TemplatizedOperation" in [node.type for node in graph.get_operations()]
""")


def test_the_converter_folds_a_python_op_without_hanging():
    run("""
import tensorflow as tf
from ai_edge_litert.interpreter import Interpreter
folded, kept = define(2), define(3, "Kept", stateful=True)
module = tf.Module()
def f(x): return {"y": x + folded(tf.constant([1.])) + kept(tf.constant([1.]))}
def g(x): return {"y": x + folded(folded(tf.constant([1.])))}
module.f, module.g = tf.function(f), tf.function(g)
spec = tf.TensorSpec([1], name="x")
converter = tf.lite.TFLiteConverter.from_concrete_functions(
    [module.f.get_concrete_function(spec), module.g.get_concrete_function(spec)], module)
converter.allow_custom_ops = True
model = converter.convert()
assert b"Kept" in model
lite = Interpreter(model_content=model, experimental_delegates=[tfkit.delegate()])
answers = [lite.get_signature_runner(key)(x=np.float32([0]))["y"][0] for key in "fg"]
assert answers == [5, 4], answers
""")


def test_exit_with_live_iterators(tmp_path):
    (tmp_path / "slow_op.py").write_text(
        "import time, tfkit\n"
        "@tfkit.op(inputs=['x: int64'], outputs=['y: int64'])\n"
        "def slow(x):\n    time.sleep(0.001)\n    return x\n"
    )
    code = """
import tensorflow as tf
from slow_op import slow
data = tf.data.Dataset.range(10**9).map(slow, 4).prefetch(10**5)
for _ in range(20):
    next(iter(data))  # dropped while its threads want the GIL
batches = iter(data)
print(int(next(batches)), int(next(batches)))
"""
    assert run(code, cwd=tmp_path).stdout.split() == ["0", "1"]


def test_threads_call_while_another_redefines():
    run("""
import tensorflow as tf
op, x, done, wrong = define(0), tf.ones([4]), threading.Event(), []
traced = tf.function(op).get_concrete_function(x)
calls = [op, traced, op.on("numpy"), op.on("litert")]
latest = 0
def hammer(call):
    while not done.is_set():
        floor = latest
        try:
            y = np.asarray(call(x))
        except Exception as error:
            return wrong.append(error)
        if y.min() != y.max() or y[0] < floor:
            wrong.append((call, floor, y))
threads = [threading.Thread(target=hammer, args=[call]) for call in calls]
for thread in threads: thread.start()
for gain in range(1, 150):
    define(gain)
    latest = gain
done.set()
for thread in threads: thread.join()
assert not wrong, wrong[:3]
with tf.experimental.async_scope():
    for gain in range(5):
        define(gain)
        assert op(x).numpy()[0] == gain
""")


def test_a_real_ctrl_c_in_a_kernel():
    run("""
import os, signal, time
def wait(x):
    if x:
        os.kill(os.getpid(), signal.SIGINT)
        time.sleep(60)
    return x
op = tfkit.op(wait, inputs=["x: float"], outputs=["y: float"])
for call in (op.on("numpy"), op.on("litert"), op):
    try:
        call(1.0)
    except KeyboardInterrupt:
        assert call(0.0) == 0
    else:
        sys.exit("not interrupted")
""")


def test_old_kernels_are_released():
    run("""
import gc, weakref, tensorflow as tf
bodies = []
for gain in range(30):
    body = lambda x: x
    bodies.append(weakref.ref(body))
    op = tfkit.op(body, name="Released", inputs=["x: float"], outputs=["y: float"])
    op(1.0), op.on("numpy")(1.0), op.on("litert")(1.0)
op(1.0), gc.collect()
assert [ref() for ref in bodies if ref()] == [body]
""")


def test_without_a_compiler(tmp_path):
    environment = {"CXX": "no-such-compiler", "TFKIT_CACHE_DIR": str(tmp_path)}
    done = run(
        """
import tensorflow as tf
pad = tfkit.op(lambda x, k: np.pad(x, (0, k)), name="PadBy", inputs=["x: float"],
               outputs=["y: float"], attrs=["k: int"], shapes="(n) -> (n + k)")
traced = tf.function(lambda x: pad(x, k=2)).get_concrete_function(tf.TensorSpec([3]))
assert traced.outputs[0].shape.as_list() == [None]
assert traced(tf.ones([3])).shape == [5]
bundled = tfkit.get_op("TemplatizedOperation").on("litert", kernel="native")
assert bundled(1.5, 2) == 3.5
skeleton = tfkit.codegen.kernel_skeleton(pad)
pad.register_native(skeleton)
assert pad([1.0], k=1).numpy().tolist() == [1, 0]
try:
    tfkit.op(name="NativePad", inputs=["x: float"], outputs=["y: float"], attrs=["k: int"],
             native=skeleton)
except tfkit.Error as error:
    print(error)
""",
        env=environment,
    )
    assert "install" in done.stdout.lower()
    assert "unknown while tracing" in done.stderr and "PadBy runs its Python kernel" in done.stderr


def test_tensorflow_refusing_a_definition_is_an_error_not_an_exit():
    run("""
import tensorflow as tf
from tfkit._runtimes.tensorflow import op_registry
op = define(1)
try:
    op_registry._load_stub("not a name", op._tensorflow)
except tfkit.SpecError as error:
    assert "refuses" in str(error)
else:
    sys.exit("accepted")
assert define(2, "Later")(1.0) == 2
""")


def test_demo():
    done = run_tfkit("demo")
    one_op, stuck_model = done.stdout.split("A stuck model")
    assert re.search(r"converted +[1-9].*\n.*lower` +0 +yes", stuck_model)
    rows = [line.split() for line in one_op.splitlines()[2:]]
    assert [row[:3] for row in rows] == [
        ["tf.numpy_function", "NumPy", "yes"],
        *([runtime, kernel, "yes"] for runtime in ("TensorFlow", "LiteRT")
          for kernel in ("NumPy", "Cython")),
    ]  # fmt: skip
    assert done.stderr == ""
