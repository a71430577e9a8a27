"""Ops under jit_compile=True, through XLA's C interface."""

import itertools
from pathlib import Path

import numpy as np
import pytest
import tensorflow as tf
from ops.tools import unary
from support import run

import tfkit
from tfkit._core.kernels import host
from tfkit._native.toolchain import Toolchain
from tfkit._runtimes.tensorflow import xla, xla_module

pytestmark = pytest.mark.skipif(not host.xla_handler(), reason="no XLA_FFI_GetApi in TensorFlow")
X = np.arange(6, dtype="f4").reshape(2, 3)


def compiled(function, *shapes):
    signature = [tf.TensorSpec(shape) for shape in shapes] or None
    return tf.function(function, jit_compile=True, input_signature=signature, autograph=False)


@pytest.fixture(scope="module")
def running():
    spec = {"attrs": ["gain: float = 1"], "shapes": "(..., n) -> (..., n)"}
    op = unary("XlaRunning", lambda x, gain: gain * np.cumsum(x, -1), **spec)
    back = unary("XlaBack", lambda x, gain: gain * np.cumsum(x[..., ::-1], -1)[..., ::-1], **spec)
    op.register_gradient(lambda node, dy: back(dy, gain=node.get_attr("gain")))
    back.register_gradient(lambda node, dy: op(dy, gain=node.get_attr("gain")))
    return op


@pytest.mark.parametrize("shapes", [(), ([None, None],)])
def test_a_python_kernel_between_fused_ops(running, shapes):
    function = compiled(lambda x: running(tf.transpose(2 * x), gain=3) + 1, *shapes)
    for x in (X, np.ones((5, 1), "f4"), np.ones((0, 2), "f4")):
        np.testing.assert_array_equal(function(x), 3 * np.cumsum(2 * x.T, -1) + 1)
    assert "custom-call" in function.experimental_get_compiler_ir(X)("optimized_hlo")


def test_a_native_kernel_and_its_errors():
    source = """
cdef void invoke(In[float] x, Out[float] y):
    for i in prange(x.size):
        if x[i] < 0:
            fail("no root of ", x[i])
        y[i] = x[i] ** <float>0.5
"""
    root = tf.function(unary("XlaRoot", None, native=source), jit_compile=True)
    np.testing.assert_allclose(root(X), X**0.5)
    with pytest.raises(tf.errors.InvalidArgumentError, match=r"XlaRoot: no root of -1\.0"):
        root(X - 1)


def test_a_python_error_keeps_its_text():
    function = compiled(unary("XlaPicky", lambda x: {}["naïve"]))
    with pytest.raises(tf.errors.UnknownError, match="XlaPicky: KeyError: 'naïve'"):
        function(X)


@pytest.mark.parametrize("dtype", xla_module.ELEMENT_TYPES)
def test_every_dtype(dtype):
    op = unary("XlaFlip", lambda x: x[::-1], "T", attrs=["T: type"])
    x = tf.constant(X.astype(tf.as_dtype(dtype).as_numpy_dtype))
    np.testing.assert_array_equal(compiled(op)(x), x.numpy()[::-1])


@pytest.mark.parametrize("is_dynamic", [False, True])
def test_rules_with_lists_attrs_and_broadcasting(is_dynamic):
    @tfkit.op(
        inputs=["a: float", "b: float", "xs: N * float"],
        outputs=["total: float", "count: int64", "halves: N * float"],
        attrs=["N: int", "extra: int"],
        shapes="(*#s), (*#s), [n] -> (*s), (), [n // 2 + extra]",
    )
    def xla_many(a, b, xs, *, extra):
        return a + b, len(xs), [np.pad(x[: len(x) // 2], (0, extra)) for x in xs]

    arrays = X[:, :1], X[0], X.ravel(), X[1]
    shapes = [[None] * x.ndim for x in arrays] if is_dynamic else []
    total, count, halves = compiled(lambda a, b, c, d: xla_many(a, b, [c, d], extra=1), *shapes)(
        *arrays
    )
    np.testing.assert_array_equal(total, X[:, :1] + X[0])
    assert (count, [half.numpy().tolist() for half in halves]) == (2, [[0, 1, 2, 0], [3, 0]])


def test_inputs_are_held_to_the_rule():
    spec = {"inputs": ["a: float", "b: float"], "outputs": ["y: float"]}
    op = tfkit.op(lambda a, b: a[len(b) :], name="XlaRest", shapes="(n), (m) -> (n - m)", **spec)
    with pytest.raises(ValueError, match="negative size"):
        compiled(op)(X[0], X.ravel())
    with pytest.raises(tf.errors.InvalidArgumentError, match="negative size"):
        compiled(op, [None], [None])(X[0], X.ravel())


@pytest.mark.parametrize("shapes", [(), ([None, 3],)])
def test_gradients_inside_and_outside(running, shapes):
    def loss(x):
        return tf.reduce_sum(running(x, gain=2) ** 2)

    def slope(function, x):
        with tf.GradientTape() as tape:
            tape.watch(x)
            y = function(x)
        return tape.gradient(y, x)

    def curvature(function, x):
        return slope(lambda x: slope(function, x)[0, 0], x)

    x, sums = tf.constant(X), 2 * np.triu(np.ones((3, 3)))
    for derive, expected in (
        (slope, 2 * X @ sums @ sums.T),
        (curvature, [2 * (sums @ sums.T)[0], [0, 0, 0]]),
    ):
        inside = compiled(lambda x, derive=derive: derive(loss, x), *shapes)
        np.testing.assert_allclose(inside(x), expected)
        np.testing.assert_allclose(derive(compiled(loss, *shapes), x), expected)


def test_control_flow_and_state():
    counter = itertools.count(1)
    tick = unary("XlaTick", lambda x: x + next(counter), stateful=True)

    def loop(x):
        return tf.while_loop(lambda x: x < 9, lambda x: [tick(x)], [x])[0]

    assert compiled(loop)(tf.zeros(())) == 1 + 2 + 3 + 4

    @tfkit.op(inputs=["x: float"], outputs=["y: float"], shapes="() -> ()", stateful=True)
    class XlaTotal(tfkit.Kernel):
        total = 0

        def invoke(self, ctx):
            self.total += ctx.input(0)
            ctx.output(0, ())[...] = self.total

    two = compiled(lambda x: (XlaTotal(x), XlaTotal(10 * x)))
    assert np.array([two(tf.ones(())) for _ in range(2)]).tolist() == [[1, 10], [2, 20]]


def test_no_inputs_and_no_outputs():
    seen = []
    note = tfkit.op(lambda x: seen.append(x), name="XlaNote", inputs=["x: float"], stateful=True)
    seven = tfkit.op(lambda: 7, name="XlaSeven", outputs=["y: float"], shapes="-> ()")
    assert compiled(lambda x: (note(seven() + x), x)[1])(tf.ones(())) == 1
    assert seen == [8]


def test_a_new_kernel_runs_in_a_compiled_function():
    function = compiled(unary("XlaEdited", lambda x: x + 1))
    assert function(X)[0, 0] == 1
    unary("XlaEdited", lambda x: x + 2)
    assert function(X)[0, 0] == 2
    unary("XlaEdited", lambda x: x[0], shapes="(m, n) -> (n)")
    with pytest.raises(tf.errors.OpError, match="trace the function again"):
        function(X)


def test_a_size_that_depends_on_data_is_an_error():
    mean = unary("XlaMean", lambda x: x.mean(), shapes="(n) -> ()")
    function = compiled(lambda x: mean(tf.boolean_mask(x, x > 2)))
    with pytest.raises(tf.errors.OpError, match="dynamic dimension"):
        function(X.ravel())


@pytest.mark.parametrize(
    ("options", "value", "reason"),
    [
        ({"shapes": None}, X, "shape of output 'y', and it has no shape rule"),
        ({"shapes": "(...) -> (?)"}, X, "its shape rule leaves that open"),
        ({"dtype": "string"}, ["a"], "XLA has no string tensors"),
    ],
)
def test_any_other_op_gets_one_message(options, value, reason):
    op = unary("XlaOther", lambda x: x, **options)
    assert not xla.works(op.spec, op._rule, {})
    with pytest.raises(tfkit.UnsupportedError, match=f"XlaOther can't run under jit.*{reason}"):
        compiled(op)(tf.constant(value))


def test_a_tensorflow_without_the_interface_gets_it_too(running, monkeypatch):
    assert xla.works(running.spec, running._rule, {}) or tf.config.get_visible_devices("GPU")
    monkeypatch.setattr(xla, "xla_handler", lambda: None)
    assert not xla.works(running.spec, running._rule, {})
    with pytest.raises(tfkit.UnsupportedError, match="lacks XLA's C interface"):
        compiled(running)(X)


@pytest.mark.parametrize("shape", [[2, 3], [None, 3]])
def test_a_compiled_graph_can_be_made_plain_again(running, shape):
    inner = compiled(lambda x: running(running(x, gain=2)) + 1, shape)
    concrete = tf.function(lambda x: inner(x)).get_concrete_function(tf.TensorSpec(shape))
    graph_def = concrete.graph.as_graph_def()
    assert xla.restore_nodes(graph_def)
    assert "XlaCallModule" not in str(graph_def)
    assert not xla.restore_nodes(graph_def)
    with tf.Graph().as_default(), tf.compat.v1.Session() as session:
        tf.import_graph_def(graph_def, name="")
        y = session.run(concrete.outputs[0].name, {concrete.inputs[0].name: X})
    np.testing.assert_array_equal(y, 2 * X.cumsum(-1).cumsum(-1) + 1)


def test_tensorflows_saver_gets_plain_nodes(running, tmp_path):
    module = tf.Module()
    module.f = compiled(lambda x: running(x), [2, 3])
    module.f(X)
    tf.saved_model.save(module, str(tmp_path))
    content = (tmp_path / "saved_model.pb").read_bytes()
    assert b"XlaRunning" in content
    assert b"XlaCallModule" not in content


def test_the_structs_are_those_of_the_installed_header(tmp_path):
    same = {
        "Version, minor": "Api_Version, minor_version",
        "Metadata, traits": "Metadata, traits",
        "Extension, metadata": "Metadata_Extension, metadata",
        "Buffer, data": "Buffer, data",
        "Buffer, dims": "Buffer, dims",
        "Buffers, items": "Args, args",
        "Attrs, values": "Attrs, attrs",
        "Frame, context": "CallFrame, ctx",
        "Frame, inputs": "CallFrame, args",
        "Frame, outputs": "CallFrame, rets",
        "Frame, attrs": "CallFrame, attrs",
        "NewError, code": "Error_Create_Args, errc",
        "DeleteError, error": "Error_Destroy_Args, error",
        "NewHandler, execute": "Handler_Register_Args, bundle.execute",
        "ThreadQuery, threads": "ThreadPool_NumThreads_Args, num_threads",
        "Api, new_error": "Api, XLA_FFI_Error_Create",
        "Api, delete_error": "Api, XLA_FFI_Error_Destroy",
        "Api, register_handler": "Api, XLA_FFI_Handler_Register",
        "Api, count_threads": "Api, XLA_FFI_ThreadPool_NumThreads",
    }
    header = Path(tf.sysconfig.get_include(), "tensorflow/compiler/xla/ffi/api/c_api.h")
    lines = [
        f'#include "{header}"\n#include "{Path(host.__file__).with_name("xla_abi.h")}"',
        "using namespace tk::host::xla;",
        *(f"static_assert(offsetof({a}) == offsetof(XLA_FFI_{b}));" for a, b in same.items()),
        "static_assert(sizeof(NewHandler) >= sizeof(XLA_FFI_Handler_Register_Args));",
    ]
    (tmp_path / "same.cc").write_text("\n".join(lines))
    options = ["-std=c++17", "-fsyntax-only", "-fpermissive", "-w"]
    run([*Toolchain.find().command, *options, tmp_path / "same.cc"])
