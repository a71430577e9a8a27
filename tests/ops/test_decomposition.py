import pickle

import numpy as np
import pytest
import tensorflow as tf
from ops.tools import each_runtime, unary
from support import run_python

import tfkit


@pytest.fixture(scope="module")
def scaled_cube():
    @tfkit.op(
        inputs=["x: T", "y: T"],
        outputs=["z: T"],
        attrs=["T: {float, double}", "gain: float = 2", "mode: {'up', 'down'} = 'up'"],
        shapes="(...), (...) -> (...)",
    )
    def scaled_cube(x, y, *, gain, mode):
        return (gain if mode == "up" else -gain) * x**3 * y

    @scaled_cube.register_decomposition
    def _(x, y, *, gain, mode):
        return (gain if mode == "up" else -gain) * x * x * x * y

    return scaled_cube


@each_runtime
def test_it_runs_in_each_runtime(scaled_cube, runtime):
    run = scaled_cube.on(runtime, kernel="decomposition")
    assert run(np.float32([1, 2]), np.float32([3, 4]), mode="down").tolist() == [-6, -64]


def test_a_node_still_runs_the_kernel(scaled_cube):
    graph = tf.function(scaled_cube).get_concrete_function(*[tf.TensorSpec([None])] * 2).graph
    assert [node.type[:10] for node in graph.get_operations()][2:-1] == ["ScaledCube"]


@pytest.mark.parametrize("wrap", [lambda f: f, tf.function], ids=["eager", "traced"])
def test_it_gives_first_second_and_forward_derivatives(scaled_cube, wrap):
    @wrap
    def derivatives(x):
        with tf.autodiff.ForwardAccumulator(x, tf.ones_like(x)) as forward:
            z = scaled_cube(x, x, gain=0.5)
        with tf.GradientTape() as outer:
            outer.watch(x)
            with tf.GradientTape() as inner:
                inner.watch(x)
                again = scaled_cube(x, x, gain=0.5)
            first = inner.gradient(again, x)
        return first, outer.gradient(first, x), forward.jvp(z)

    for _ in range(2):  # the second eager call takes the fast path
        first, second, tangent = derivatives(tf.constant([1.0, 3.0], tf.float64))
        assert first.numpy().tolist() == tangent.numpy().tolist() == [2, 54]
        assert second.numpy().tolist() == [6, 54]


def test_a_registered_gradient_comes_first():
    op = unary("DoubledWithOwnGradient", lambda x: 2 * x)
    op.register_gradient(lambda node, dy: 7 * dy)
    op.register_decomposition(lambda x: 2 * x)
    x = tf.constant(1.0)
    with tf.GradientTape() as tape:
        tape.watch(x)
        y = op(x)
    assert tape.gradient(y, x) == 7


def test_vectorized_map_needs_no_loop(scaled_cube):
    rows, scales = tf.constant([[1.0, 2], [3, 1]]), [1.0, 10.0]
    mapped = tf.vectorized_map(lambda x: scaled_cube(x, scales), rows, fallback_to_while_loop=False)
    assert mapped.numpy().tolist() == [[2, 160], [54, 20]]


def test_an_op_with_nothing_else_becomes_its_decomposition():
    @tfkit.op(inputs=["x: float"], outputs=["y: float"], shapes="(...) -> (...)")
    def only_decomposed(x):
        """Halves."""

    only_decomposed.register_decomposition(lambda x: x * 0.5)
    graph = tf.function(only_decomposed).get_concrete_function(tf.TensorSpec([2])).graph
    assert "Mul" in {node.type for node in graph.get_operations()}
    for runtime in ("numpy", "tensorflow", "litert"):
        assert only_decomposed.on(runtime)([3.0]).tolist() == [1.5]


def test_defining_the_op_again_drops_it():
    unary("DroppedDecomposition", lambda x: x + 1).register_decomposition(lambda x: x + 1)
    with pytest.warns(UserWarning, match="dropped its decomposition"):
        op = unary("DroppedDecomposition", lambda x: x + 2)
    with pytest.raises(tfkit.NotFoundError, match="has no decomposition"):
        op.on("numpy", kernel="decomposition")
    assert tf.vectorized_map(op, tf.ones([2, 1])).numpy().tolist() == [[3], [3]]


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (lambda x: tf.cast(x, tf.float64), "is float64, but the op declares float32"),
        (lambda x: None, "is a return missing"),
        (lambda x, extra: x, r"decomposition of Misdecomposed does not fit its spec"),
    ],
)
@pytest.mark.filterwarnings("ignore:.*was defined again")
def test_mistakes_are_named(function, message):
    op = unary("Misdecomposed", lambda x: +x)
    with pytest.raises(tfkit.Error, match=message):
        op.register_decomposition(function)
        op.on("tensorflow", kernel="decomposition")([1.0])


def test_check_holds_it_against_the_kernel():
    op = unary("WronglyDecomposed", lambda x: np.abs(x))
    op.register_decomposition(lambda x: x)
    failure = tfkit.check(op, examples=[[-1.0, 2.0]], generate=False).failures[0]
    assert "in the decomposition" in failure.message


def test_tensorflows_op_takes_one_and_keeps_its_kernel():
    code = """
        import pickle, tfkit
        op = tfkit.get_op("Asinh")
        op.register_decomposition(lambda x: x + 100)
        assert op([0.0]).numpy() == 0 and op.on("tensorflow")([0.0]) == 0
        assert op.on("tensorflow", kernel="decomposition")([0.0]) == 100
        assert op.on("litert", kernel="decomposition")([0.0]) == 100
        assert pickle.loads(pickle.dumps(op)) is op
    """
    run_python(code)


def test_it_is_pickled_with_its_op(scaled_cube):
    code = """
        import pickle, sys
        op = pickle.loads(bytes.fromhex(sys.argv[1]))
        print(op.on("numpy", kernel="decomposition")(2.0, 1.0))
    """
    assert run_python(code, pickle.dumps(scaled_cube).hex()).stdout == "16.0\n"
