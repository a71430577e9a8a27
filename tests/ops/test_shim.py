"""What a kernel is given and what it may return, in every runtime."""

import traceback

import ml_dtypes
import numpy as np
import pytest
import tensorflow as tf
from ops.tools import each_runtime, strings, unary

import tfkit

NUMERIC = ["bool", "float16", "float32", "float64", "complex64", "complex128"] + [
    f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64)
]


@tfkit.op(inputs=["x: T"], outputs=["y: T"], attrs=["T: type"], shapes="(...) -> (...)")
def shim_reverse(x):
    """Reverses the elements."""
    assert not x.flags.writeable
    return x.ravel()[::-1].reshape(x.shape)


@tfkit.op
class ShimRepeat(tfkit.Kernel):
    attrs, inputs, outputs = ["times: int >= 1"], ["x: float"], ["y: float"]

    def init(self, ctx):
        self.times = ctx.attr("times")

    def invoke(self, ctx):
        x = ctx.input(0)
        y = ctx.output(0, (self.times, *x.shape))
        assert not x.size or not (x.flags.owndata or y.flags.owndata)
        y[...] = x

    @staticmethod
    def infer_shapes(ctx):
        if (shape := ctx.input_shape(0)) is not None:
            ctx.set_output_shape(0, (ctx.attr("times"), *shape))


@each_runtime
@pytest.mark.parametrize("dtype", NUMERIC)
@pytest.mark.parametrize("shape", [(), (0,), (2, 0), (2, 3)])
def test_every_dtype_and_shape(runtime, dtype, shape):
    x = np.arange(int(np.prod(shape))).astype(dtype).reshape(shape)
    y = shim_reverse.on(runtime)(x)
    np.testing.assert_array_equal(y, np.flip(x), strict=True)


@each_runtime
def test_bfloat16(runtime):
    x = np.array([1.5, -2], ml_dtypes.bfloat16)
    np.testing.assert_array_equal(shim_reverse.on(runtime)(x), x[::-1], strict=True)


@each_runtime
@pytest.mark.parametrize("value", [b"", b"a\0", b"\0\xff\0", "é".encode() * 100])
def test_strings_are_byte_exact(runtime, value):
    run = shim_reverse.on(runtime)
    assert run(strings(value, b"x")).tolist() == [b"x", value]
    scalar = run(value)
    assert (scalar.shape, scalar.dtype, scalar.item()) == ((), object, value)
    assert run(np.empty((0, 2), object)).shape == (0, 2)


@each_runtime
def test_strided_and_swapped_inputs(runtime):
    x = np.arange(12, dtype=">f4").reshape(3, 4).T[::2]
    assert shim_reverse.on(runtime)(x).tolist() == np.flip(x).tolist()


@each_runtime
def test_python_values_take_tensorflows_dtypes(runtime):
    run = shim_reverse.on(runtime)
    for value in (1.5, [1, 2], [1, 2.5], 2**40, True, 1j, [np.float64(1)]):
        assert run(value).dtype == tf.constant(value).dtype.as_numpy_dtype
    wide = tfkit.op(lambda x: x, name="ShimWide", inputs=["x: T"], outputs=["y: T"],
                    attrs=["T: {double, int64}"])  # fmt: skip
    assert wide.on(runtime)([1]).dtype == np.int64
    assert wide.on(runtime)([0.1]).tolist() == [0.1]


@each_runtime
def test_attrs_of_every_kind(runtime):
    seen = {}
    given = {
        "i": ("int", -(2**40), -(2**40)),
        "f": ("float", 0.1, float(np.float32(0.1))),
        "b": ("bool", True, True),
        "s": ("string", b"\xff\0z", b"\xff\0z"),
        "mode": ("{'same', 'valid'}", "same", "same"),
        "t": ("type", np.uint16, np.dtype("uint16")),
        "sh": ("shape", [2, None], (2, None)),
        "unranked": ("shape", None, None),
        "li": ("list(int)", [1, -2], [1, -2]),
        "lf": ("list(float)", [0.5], [0.5]),
        "lb": ("list(bool)", [True, False], [True, False]),
        "ls": ("list(string)", ["a", b"\0"], [b"a", b"\0"]),
        "lt": ("list(type)", ["float32", tf.int8], [np.float32, np.int8]),
        "lsh": ("list(shape)", [[], [3]], [(), (3,)]),
        "empty": ("list(int)", [], []),
    }
    probe = tfkit.op(
        lambda **attrs: seen.update(attrs),
        name="ShimAttrs",
        attrs=[f"{name}: {kind}" for name, (kind, _, _) in given.items()],
        stateful=True,
    )
    assert probe.on(runtime)(**{name: value for name, (_, value, _) in given.items()}) is None
    assert seen == {name: expected for name, (_, _, expected) in given.items()}


@each_runtime
def test_tensor_attrs(runtime):
    @tfkit.op(
        inputs=["i: int32"],
        outputs=["y: double", "word: string", "fill: half"],
        attrs=[
            "table: tensor",
            "words: list(tensor)",
            "filled: tensor = { dtype: DT_HALF tensor_shape { dim { size: 3 } } half_val: 15360 }",
        ],
    )
    def shim_lookup(i, *, table, words, filled):
        return table[i], words[0][i], filled

    y, word, fill = shim_lookup.on(runtime)(1, table=np.eye(2), words=[strings(b"a", b"b\0")])
    assert (y.tolist(), word.item(), fill.tolist()) == ([0, 1], b"b\0", [1, 1, 1])


@each_runtime
def test_lists(runtime):
    @tfkit.op(
        inputs=["xs: N*T", "mixed: Ts"],
        outputs=["total: T", "doubled: Ts"],
        attrs=["N: int", "T: {float, int32}", "Ts: list(type) >= 0"],
        shapes="(n), [*s] -> (n), [*s]",
    )
    def shim_lists(xs, mixed):
        return sum(xs), [value + value for value in mixed]

    result = shim_lists.on(runtime)([[1, 2], [3, 4]], [1.5, [[2]], strings(b"ab")])
    assert result.total.tolist() == [4, 6]
    assert [value.tolist() for value in result.doubled] == [3, [[4]], [b"abab"]]
    assert shim_lists.on(runtime)([[1.0]], []).doubled == []


@each_runtime
def test_class_form_writes_the_runtimes_buffer(runtime):
    assert ShimRepeat.on(runtime)([1, 2], times=2).tolist() == [[1, 2], [1, 2]]
    assert ShimRepeat.on(runtime)(np.zeros(0), 3).shape == (3, 0)


@each_runtime
def test_shapes_known_only_at_run_time(runtime):
    positives = unary("ShimPositives", lambda x: x[x > 0], shapes="(...) -> (?)").on(runtime)
    for x, expected in ([1, -1, 2], [1, 2]), ([-1, -1, -1], []), ([3, 4, 5], [3, 4, 5]):
        assert positives(x).tolist() == expected


@each_runtime
def test_reserved_names_get_an_underscore(runtime):
    @tfkit.op(inputs=["in: float", "name: float"], outputs=["a: float", "is: float"],
              attrs=["lambda: float"])  # fmt: skip
    def shim_names(name_, in_, *, lambda_):
        return in_ * lambda_, name_

    result = shim_names.on(runtime)(in_=2, name_=5, lambda_=3, name="node")
    assert (result.a, result.is_) == (6, 5)
    traced = tf.function(lambda: shim_names(2, 5, lambda_=3, name="mine")).get_concrete_function()
    assert traced.graph.get_operation_by_name("mine").type == "ShimNames"


@each_runtime
@pytest.mark.parametrize(
    ("dtype", "result", "message"),
    [
        ("int32", np.array([1.0]), "output 'y' has dtype float64, but the op declares int32"),
        ("int32", [2**40], "holds 1099511627776, which does not fit the declared int32"),
        ("uint8", [-1], "holds -1"),
        ("float", [1j], "complex128"),
        ("bool", [1], "has dtype int64"),
        ("float", None, "is a return missing"),
        ("float", ["a"], "output 'y' has dtype"),
        ("string", [1], "output 'y' is not an array of string"),
        ("float", [1, 2], r"output 'y' has shape \(2,\), but its shape rule gives \(1,\)"),
    ],
)
def test_a_result_that_breaks_the_spec(runtime, dtype, result, message):
    name = f"ShimBad{dtype}"
    bad = tfkit.op(lambda: result, name=name, outputs=[f"y: {dtype}"], shapes="-> (1)")
    with pytest.raises(tfkit.Error, match=f"{name}: .*{message}"):
        bad.on(runtime)()


@each_runtime
def test_results_are_cast_within_their_kind(runtime):
    cast = tfkit.op(lambda: ([0.1], [255], "é"), name="ShimCast",
                    outputs=["a: float", "b: uint8", "c: string"])  # fmt: skip
    a, b, c = cast.on(runtime)()
    assert (a.dtype, b.dtype, c.item()) == (np.float32, np.uint8, "é".encode())


@each_runtime
def test_the_wrong_number_of_results(runtime):
    two = tfkit.op(lambda: np.zeros(2), name="ShimTwo", outputs=["a: double", "b: double"])
    with pytest.raises(tfkit.Error, match=r"returned one ndarray.*2 outputs \(a, b\)"):
        two.on(runtime)()


@each_runtime
@pytest.mark.parametrize(
    ("invoke", "message"),
    [
        (lambda ctx: None, "output 'y' was never set"),
        (lambda ctx: ctx.output(0, (-1,)), "cannot have the shape"),
        (lambda ctx: ctx.output(0, (2**40, 2**40)), "cannot have the shape"),
        (lambda ctx: ctx.output(0, (1,) * 40), "the limit is 32"),
        (lambda ctx: (ctx.output(0, 1), ctx.output(0, 2)), "already sized"),
        (lambda ctx: ctx.output(1, ()), "there is no output 1"),
        (lambda ctx: ctx.input(-1), "there is no input -1"),
        (lambda ctx: ctx.attr("nope"), "there is no attr 'nope'"),
    ],
)
def test_misusing_the_context(runtime, invoke, message):
    cls = type("ShimMisuse", (tfkit.Kernel,), {"invoke": lambda self, ctx: invoke(ctx)})
    with pytest.raises((tfkit.Error, IndexError), match=message):
        tfkit.op(cls, outputs=["y: float"]).on(runtime)()


@each_runtime
def test_a_kernels_exception_keeps_its_traceback(runtime):
    def deep_inside(x):
        raise ZeroDivisionError("x" * 5000)

    with pytest.raises(ZeroDivisionError) as caught:
        unary("ShimRaises", lambda x: deep_inside(x)).on(runtime)(1.0)
    assert str(caught.value) == "x" * 5000
    assert traceback.extract_tb(caught.tb)[-1].name == "deep_inside"


@each_runtime
def test_ctrl_c_stays_a_keyboard_interrupt(runtime):
    def interrupted(x):
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        unary("ShimInterrupted", interrupted).on(runtime)(1.0)


@each_runtime
@pytest.mark.parametrize(
    "keep",
    [
        lambda x: x,
        lambda x: x[1:],
        lambda x: np.lib.stride_tricks.sliding_window_view(x, 2),
        memoryview,
        lambda x: x.flat,
    ],
)
def test_a_kept_input_stays_valid(runtime, keep):
    kept = []
    run = unary("ShimKeeper", lambda x: kept.append({"view": keep(x)}) or x).on(runtime)
    sizes = [100_000, 100_000, 500_000, 3]
    for value, size in enumerate(sizes):
        run(np.full(size, value, np.float32))
    assert [np.unique(item["view"]).tolist() for item in kept] == [[0], [1], [2], [3]]


@each_runtime
def test_a_kept_context_and_output_are_harmless(runtime):
    kept = []

    @tfkit.op(outputs=["y: float"])
    class ShimHoarder(tfkit.Kernel):
        def invoke(self, ctx):
            kept.append((ctx, ctx.output(0, 100_000 * (len(kept) + 1))))
            kept[-1][1][...] = len(kept)

    assert [ShimHoarder.on(runtime)().max() for _ in range(3)] == [1, 2, 3]
    assert [np.unique(y).tolist() for _, y in kept] == [[1], [2], [3]]
    with pytest.raises(tfkit.Error, match="only during the call"):
        kept[0][0].input(0)


@each_runtime
def test_a_stateful_node_keeps_its_state(runtime):
    @tfkit.op(outputs=["n: int32"], stateful=True)
    class ShimCounter(tfkit.Kernel):
        def init(self, ctx):
            self.count = 0

        def invoke(self, ctx):
            self.count += 1
            ctx.output(0, ())[...] = self.count

    assert [ShimCounter.on(runtime)() for _ in range(3)] == [1, 2, 3]


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda run: run(), "'x', 'times' must be given"),
        (lambda run: run(1.0, 2, 3), "too many"),
        (lambda run: run(1.0, time=2), "no argument 'time'"),
        (lambda run: run(1.0, x=1.0, times=1), "given twice"),
        (lambda run: run(1.0, times=0), "times.*at least 1"),
        (lambda run: run("a", times=1), "input 'x'"),
        (lambda run: run([[1], [2, 3]], times=1), "input 'x'"),
    ],
)
def test_bad_arguments(call, message):
    for run in (ShimRepeat, ShimRepeat.on("numpy")):
        with pytest.raises(tfkit.Error, match=f"ShimRepeat: .*{message}"):
            call(run)


@pytest.mark.parametrize(
    ("define", "message"),
    [
        (lambda: unary("ShimNo", lambda x, gain: x), "does not fit its spec.*gain"),
        (lambda: unary("AddV2", abs), "tfkit.implements"),
        (lambda: unary("Simple", abs), "already has an op"),
        (lambda: unary("ShimNo", abs, "Ref(float)"), "works on values"),
        (lambda: unary("ShimNo", abs, attrs=["f: func"]), "func"),
        (lambda: tfkit.op(lambda: 0), "pass name="),
        (lambda: tfkit.op(type("ShimNo", (), {})), "derive from tfkit.Kernel"),
        (lambda: tfkit.op(type("ShimNo", (tfkit.Kernel,), {})), "needs a method invoke"),
        (lambda: tfkit.implements("Choleski"), "did you mean Cholesky"),
        (lambda: shim_reverse.on("jax"), "no runtime 'jax'"),
        (lambda: shim_reverse.on("numpy", kernel="native"), "no native kernel"),
        (lambda: tfkit.get_op("MatMul").on("numpy"), "only TensorFlow's own kernel"),
    ],
)
def test_bad_definitions(define, message):
    with pytest.raises(tfkit.Error, match=message):
        define()


def test_the_docstring_is_the_doc():
    assert shim_reverse.spec.summary == "Reverses the elements."
    assert tfkit.get_op("ShimReverse") is shim_reverse
