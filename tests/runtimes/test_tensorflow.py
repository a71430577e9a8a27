"""An op inside TensorFlow, and being defined again there."""

import contextlib
import gc
import itertools
import threading
import time
import warnings
import weakref

import keras
import numpy as np
import pytest
import scipy.signal
import tensorflow as tf
from ops.tools import each_runtime, unary

import tfkit
from tfkit._core.kernels.host import xla_handler

X = tf.constant([1.0, 2.0])


@tfkit.op(
    inputs=["x: T"],
    outputs=["y: T"],
    attrs=["T: {float, double}", "pole: float = 0.5"],
    shapes="(..., n) -> (..., n)",
)
def tf_one_pole(x, *, pole):
    return scipy.signal.lfilter([1], [1, -pole], x).astype(x.dtype)


@tf_one_pole.register_gradient
def _(op, dy):
    return tf_one_pole(dy[..., ::-1], pole=op.get_attr("pole"))[..., ::-1]


def slope(op, x):
    with tf.GradientTape() as tape:
        tape.watch(x)
        y = op(x)
    return tape.gradient(y, x)


def test_it_is_a_registered_op_with_static_shapes():
    graph = tf.function(tf_one_pole).get_concrete_function(tf.TensorSpec([None, 3])).graph
    assert [op.type for op in graph.get_operations()] == ["Placeholder", "TfOnePole", "Identity"]
    assert graph.outputs[0].shape.as_list() == [None, 3]


def test_inputs_of_every_form():
    for x in (X, X, tf.Variable(X), [X[0], 2.0], [1, 2], X.numpy(), keras.Variable(X)):
        assert tf_one_pole(x).numpy().tolist() == [1, 2.5]
    assert tf_one_pole(np.ones(1)).dtype == tf.float64
    with pytest.raises(TypeError, match="is int32, but T must be one of: float32, float64"):
        tf_one_pole(tf.constant([1]))


def test_repeated_calls_tell_attrs_apart():
    poles = [0.5, 0.25, 1, 0.5, 0.25]
    assert [float(tf_one_pole(X, pole=pole)[1]) for pole in poles] == [2 + p for p in poles]


def test_parallel_tf_data():
    data = tf.data.Dataset.range(300).map(lambda i: tf_one_pole(X * float(i))[1], 4)
    assert [float(value) for value in data] == [2.5 * i for i in range(300)]


def test_gradients_match_finite_differences():
    x = tf.constant([1.0, -2.0, 0.5], tf.float64)
    for function in (tf_one_pole, tf_one_pole, tf.function(tf_one_pole)):
        exact, numeric = tf.test.compute_gradient(function, [x])
        np.testing.assert_allclose(exact, numeric, atol=1e-6)
    assert tf.function(slope)(tf_one_pole, X).numpy().tolist() == [1.5, 1]


def test_a_missing_gradient_is_a_lookup_error():
    with pytest.raises(LookupError, match="register_gradient"):
        slope(unary("TfNoGradient", abs), X)


def test_a_gradient_can_be_corrected():
    cube, x = unary("TfCube", lambda x: x**3), tf.constant(2.0)

    def forward():
        with tf.autodiff.ForwardAccumulator(x, tf.ones(())) as accumulator:
            y = cube(x)
        return float(accumulator.jvp(y))

    cube.register_gradient(lambda op, dy: dy * 2 * op.inputs[0] ** 2)
    assert (float(slope(cube, x)), forward(), float(tf.function(slope)(cube, x))) == (8, 8, 8)
    with pytest.warns(UserWarning, match="trace them again"):
        cube.register_gradient(lambda op, dy: dy * 3 * op.inputs[0] ** 2)
    assert (float(slope(cube, x)), forward()) == (12, 12)


def test_keras_layer(tmp_path):
    layer = tfkit.keras.OpLayer(tf_one_pole, pole=0.9, name="smooth")
    model = keras.Sequential([keras.Input((3,)), keras.layers.Dense(2), layer])
    has_xla = bool(xla_handler()) and not tf.config.get_visible_devices("GPU")
    assert (model.output_shape, layer.supports_jit) == ((None, 2), has_xla)
    model.compile("sgd", "mse", jit_compile=layer.supports_jit)
    x = np.random.default_rng(0).normal(size=(32, 3)).astype("f4")
    losses = model.fit(x, x[:, :2], epochs=8, verbose=0).history["loss"]
    assert losses[-1] < losses[0]
    model.save(tmp_path / "m.keras")
    expected = scipy.signal.lfilter([1], [1, -0.9], model.layers[0](x))
    np.testing.assert_allclose(
        keras.saving.load_model(tmp_path / "m.keras")(x), expected, atol=1e-5
    )


def test_keras_layer_with_several_inputs_keeps_dtypes():
    a, b = keras.Input((2,), dtype="float64"), keras.Input((2,), dtype="float64")
    model = keras.Model([a, b], tfkit.keras.OpLayer(tfkit.get_op("Sub"))([a, b]))
    assert model([np.full((1, 2), 0.3), np.full((1, 2), 0.1)]).numpy().tolist() == [[0.3 - 0.1] * 2]


def test_errors_are_tensorflows_with_the_kernels_traceback():
    def refuse(x):
        raise ValueError("not today")

    op = unary("TfRefuses", refuse)
    for call in (op, op, tf.function(op)):
        with pytest.raises(tf.errors.InvalidArgumentError, match="not today") as caught:
            call(X)
        assert 'raise ValueError("not today")' in caught.value.message


def test_a_failing_kernel_runs_once_and_ctrl_c_gets_through():
    calls = []

    def interrupt_later(x):
        calls.append(x.size)
        if len(calls) > 1:
            raise KeyboardInterrupt
        return x

    op = unary("TfInterrupted", interrupt_later)
    op(X)
    with pytest.raises(KeyboardInterrupt):
        op(X)
    assert len(calls) == 2


def test_a_wrong_shape_rule_is_reported():
    def average(x):
        y = tfkit.get_op("TfEveryOther")(x)
        return tf.reduce_sum(y) / tf.cast(tf.size(y), tf.float32)

    x, stale = tf.fill([8], 10.0), tf.function(average)
    unary("TfEveryOther", lambda x: x[::2], shapes="(n) -> (n)")
    for function in (average, stale):
        with pytest.raises(tf.errors.OpError, match=r"has shape \(4,\).*rule gives \(8,\)"):
            function(x)
    unary("TfEveryOther", lambda x: x[::2], shapes="(n) -> ((n + 1) // 2)")
    assert float(average(x)) == float(tf.function(lambda x: average(x))(x)) == 10
    with pytest.raises(tf.errors.OpError, match="trace the function again"):
        stale(x)  # it has the size 8 folded in, and would answer 5


def test_defining_again_reaches_everything_that_holds_the_op():
    old = unary("TfAmplify", lambda x: 2 * x)
    traced = tf.function(old)
    options = tf.data.Options()
    options.experimental_optimization.apply_default_optimizations = False  # they read ahead
    batches = iter(tf.data.Dataset.from_tensors(X).repeat().map(old).with_options(options))
    bound = [old.on(runtime) for runtime in ("numpy", "tensorflow", "litert")]

    def results():
        return {float(y[0]) for y in (old(X), traced(X), next(batches), *(f(X) for f in bound))}

    assert results() == {2}
    unary("TfAmplify", lambda x: 3 * x)
    assert results() == {3}


def test_defining_again_an_op_without_inputs():
    for value in (1, 2):
        assert tfkit.op(lambda v=value: v, name="TfSource", outputs=["y: int32"])() == value


def test_a_changed_spec_gets_its_own_registration():
    old = unary("TfRespecified", lambda x: x + 1)
    traced = tf.function(old)
    traced(X)
    with pytest.warns(UserWarning, match="new spec"):
        new = unary("TfRespecified", lambda x: x - 1, "int32")
    assert (new.name, new([5]).numpy().tolist()) == ("TfRespecified", [4])
    assert tfkit.get_op("TfRespecified") is new
    assert traced(X).numpy().tolist() == [2, 3]
    unary("TfRespecified", lambda x: x + 10)
    assert traced(X).numpy().tolist() == [11, 12]


@each_runtime
def test_defining_again_drops_the_native_kernel_and_the_gradient(runtime):
    op = unary("TfEdited", lambda x: x + 1)
    op.register_native(
        "cdef void invoke(In[float] x, Out[float] y) noexcept nogil:\n"
        "    for i in range(x.size): y[i] = x[i] + 2"
    )
    op.register_gradient(lambda op, dy: dy)
    assert [op.on(runtime, kernel=k)(0.0) for k in (None, "python", "native")] == [2, 1, 2]
    with pytest.warns(UserWarning, match="dropped its native kernel and gradient"):
        unary("TfEdited", lambda x: x + 3)
    assert op.on(runtime)(0.0) == 3
    with pytest.raises(LookupError):
        slope(op, X)


def test_an_edited_native_kernel_runs_with_no_restart():
    op = unary("TfAmplify", lambda x: x)
    calls = [op, tf.function(op), op.on("litert"), op.on("numpy")]
    for gain in (2, 3):
        op.register_native(
            "cdef void invoke(In[float] x, Out[float] y) noexcept nogil:\n"
            f"    for i in range(x.size): y[i] = {gain} * x[i]"
        )
        assert [np.asarray(call(np.float32([1]))).tolist() for call in calls] == [[gain]] * 4


@each_runtime
def test_one_recursive_filter_serves_every_runtime(runtime):
    x = np.random.default_rng(0).normal(size=16_000).astype("float32")
    expected = list(itertools.accumulate(x.tolist(), lambda level, value: 0.9 * level + value))
    np.testing.assert_allclose(tf_one_pole.on(runtime)(x, pole=0.9), expected, atol=1e-5)


def test_a_failed_definition_leaves_the_old_one():
    op = unary("TfKept", lambda x: x + 1)
    with pytest.raises(tfkit.SpecError):
        unary("TfKept", lambda x, extra: x)
    with pytest.raises(tfkit.Error):
        op.register_native("cdef void invoke(")
    assert op(0.0) == 1


def test_a_stateful_node_is_serial_and_never_folded():
    running, overlaps = [], []

    def slow(x):
        running.append(1)
        time.sleep(0.002)
        overlaps.append(len(running))
        running.pop()
        return x

    op = unary("TfSerial", slow, stateful=True)
    constant = tf.function(lambda: op(1.0))
    threads = [threading.Thread(target=constant.get_concrete_function()) for _ in range(20)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert overlaps == [1] * 20


def test_an_op_is_stateless_unless_it_says_so():
    graph = tf.function(tf_one_pole).get_concrete_function(X).graph
    assert not graph.get_operation_by_name("TfOnePole").op_def.is_stateful


def test_autograph_has_nothing_to_say(caplog, capfd):
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        warnings.filterwarnings("ignore", module="gast")  # warns of any function on Python 3.13
        tf.function(lambda x: tf_one_pole(x, pole=0.1))(X)
    assert "AutoGraph" not in caplog.text + "".join(capfd.readouterr())


def test_a_variant_is_refused():
    anything = unary("TfAnything", lambda x: x, "T", attrs=["T: type"])
    with pytest.raises(tf.errors.InvalidArgumentError, match="cannot read"):
        anything(tf.raw_ops.OptionalNone())


@pytest.mark.parametrize("runtime", ["tensorflow", "litert"])
def test_tensorflows_own_ops(runtime):
    a = np.float32([[1, 2], [3, 4]])
    product = tfkit.get_op("MatMul").on(runtime)(a, a, transpose_b=True)
    np.testing.assert_array_equal(product, a @ a.T)
    values, indices = tfkit.get_op("TopKV2").on(runtime)([1.0, 5.0, 3.0], 2)
    assert (values.tolist(), indices.tolist()) == ([5, 3], [1, 2])
    assert tfkit.get_op("Sub").on(runtime)([5], [1]).tolist() == [4]
    parts = tfkit.get_op("Unpack").on(runtime)(a, num=2)
    assert [part.tolist() for part in parts] == a.tolist()


def test_tensorflows_own_ops_in_a_graph():
    concat = tfkit.get_op("ConcatV2")
    joined = tf.function(lambda x: concat([x, [3]], 0))
    assert joined(X).numpy().tolist() == [1, 2, 3]
    assert slope(joined, X).numpy().tolist() == [1, 1]


def test_failed_calls_free_their_arrays():
    made = []

    def picky(x):
        made.append(weakref.ref(work := x * 2))
        raise ValueError("bad batch", work)

    op = unary("TfPicky", picky)
    for call in (tf.function(op), op, op.on("numpy"), op.on("litert")):
        for _ in range(3):
            with contextlib.suppress(ValueError, tf.errors.InvalidArgumentError):
                call(np.ones(2, "f4"))
    gc.collect()
    assert [ref() is None for ref in made] == [True] * 12


def test_a_failed_direct_call_can_be_debugged():
    with pytest.raises(KeyError) as raised:
        unary("TfDebugged", lambda x: {}[float(x)]).on("litert")(3.0)
    assert raised.traceback[-1].locals["x"] == 3
