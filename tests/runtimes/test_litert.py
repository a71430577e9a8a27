"""An op inside the stock LiteRT interpreter, and who runs each node that LiteRT lacks."""

import gc
import re
import struct

import numpy as np
import pytest
import tensorflow as tf
from ai_edge_litert import schema_py_generated as schema
from ai_edge_litert.interpreter import Interpreter
from flatbuffers import Builder, flexbuffers
from ops.tools import convert, interpreter, runner, unary
from support import CORPUS, ROOT, needs_corpus, run_python

import tfkit
from tfkit._arrays import dtypes

VECTOR = tf.TensorSpec([None], name="x")
X = np.float32([1, 2, 4])


def edited(model, *, name=None, options=None):
    """The model, with its first custom node renamed or given other options."""
    tree = schema.ModelT.InitFromPackedBuf(model, 0)
    node = next(
        op for op in tree.subgraphs[0].operators if tree.operatorCodes[op.opcodeIndex].customCode
    )
    if name is not None:
        tree.operatorCodes[node.opcodeIndex].customCode = name
    if options is not None:
        node.customOptions = list(options)
    builder = Builder()
    builder.Finish(tree.Pack(builder), file_identifier=b"TFL3")
    return bytes(builder.Output())


@pytest.fixture(scope="module")
def one_node():
    op = unary("LiteTemplate", lambda x: x)
    return convert(lambda x: {"y": op(x)}, VECTOR)


def test_between_builtin_ops_and_beside_xnnpack():
    op = unary("LiteTotal", lambda x, gain: np.cumsum(x) * gain, attrs=["gain: float"])
    model = convert(lambda x: {"y": tf.nn.relu(op(x + 1, gain=2.0)) - 1}, VECTOR)
    lite = interpreter(model)
    for x in (X, X, X[:2], X[:0], X):
        assert lite.get_signature_runner()(x=x)["y"].tolist() == (np.cumsum(x + 1) * 2 - 1).tolist()
    assert "DELEGATE" in [detail["op_name"] for detail in lite._get_ops_details()]


def test_static_shapes_are_known_before_invoking():
    op = unary("LiteHalf", lambda x: x[::2], shapes="(n) -> ((n + 1) // 2)")
    lite = interpreter(convert(op, VECTOR))
    lite.resize_tensor_input(lite.get_input_details()[0]["index"], [9])
    lite.allocate_tensors()
    assert lite.get_output_details()[0]["shape"].tolist() == [5]


def test_placeholder_sizes_need_not_fit_the_rule():
    op = unary("LiteTrim", lambda x: x[2:], shapes="(n) -> (n - 2)")
    lite = interpreter(convert(lambda x: {"y": op(x)}, VECTOR))
    lite.allocate_tensors()
    assert lite.get_signature_runner()(x=X)["y"].tolist() == [4]


def test_a_statically_empty_output():
    op = unary("LiteNothing", lambda x: x[:0], shapes="(n) -> (0)")
    assert runner(convert(lambda x: {"y": op(x)}, VECTOR))(x=X)["y"].shape == (0,)


def test_a_live_interpreter_sees_a_new_definition(one_node):
    run = None
    for gain in (2, 3):
        unary("LiteLive", lambda x, gain=gain: x * gain)
        run = run or runner(edited(one_node, name="LiteLive"))
        assert [run(x=X)["y"][0] for _ in range(3)] == [gain] * 3


def test_a_suffixed_name_resolves():
    unary("LiteRenamed", lambda x: x, "int32")(1)
    op = unary("LiteRenamed", lambda x: -x)
    model = convert(lambda x: {"y": op(x)}, VECTOR)
    assert b"LiteRenamed_" in model
    assert runner(model)(x=X)["y"].tolist() == [-1, -2, -4]


def test_attrs_through_the_stock_converter():
    seen = {}
    given = {"i": -3, "f": 0.5, "b": True, "s": b"\xff\0", "li": [1, 2**40], "lf": [0.25]}
    given |= {"ls": [b"a\0b", b"\xfe", b"x" * 300], "out": np.float32}
    op = tfkit.op(
        lambda x, **attrs: seen.update(attrs) or x,
        name="LiteAttrs",
        inputs=["x: T"],
        outputs=["y: T"],
        attrs=[
            *("T: type", "i: int", "f: float", "b: bool", "s: string", "out: type"),
            *("li: list(int)", "lf: list(float)", "ls: list(string)"),
            "dropped: list(bool) = [true]",
        ],
    )
    runner(convert(lambda x: op(x, **given), tf.TensorSpec([1], tf.uint16, "x")))(x=np.uint16([1]))
    assert seen == {**given, "T": np.uint16, "dropped": [True]}


def test_a_dropped_attr_without_a_default_is_named():
    op = unary("LiteDropped", lambda x: x, attrs=["window: shape"])
    with pytest.raises(RuntimeError, match=r"no value for attr 'window'.*tfkit\.save"):
        runner(convert(lambda x: op(x, window=[2]), VECTOR))(x=X)


def test_raw_options(one_node):
    @tfkit.op(inputs=["x: float"], outputs=["y: float"])
    class LiteRaw(tfkit.Kernel):
        def init(self, ctx):
            self.gain, self.offset = struct.unpack("<fi", ctx.options)

        def invoke(self, ctx):
            ctx.output(0, ctx.input(0).shape)[...] = ctx.input(0) * self.gain + self.offset

    model = edited(one_node, name="LiteRaw", options=struct.pack("<fi", 2, 1))
    assert runner(model)(x=X)["y"].tolist() == [3, 5, 9]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (flexbuffers.Dumps({"k": "text"}), "not of the declared kind"),
        (flexbuffers.Dumps({"k": -1}), "at least 0"),
        (flexbuffers.Dumps({"k": 1})[3:], "malformed"),
    ],
)
def test_bad_options(one_node, options, message):
    unary("LiteOptions", lambda x: x, attrs=["k: int >= 0"])
    with pytest.raises(RuntimeError, match=message):
        runner(edited(one_node, name="LiteOptions", options=options))(x=X)


@pytest.mark.parametrize(
    ("method", "kind", "value"),
    [
        ("IndirectInt", "int", -70000),
        ("IndirectUInt", "int", 200),
        ("IndirectFloat", "float", 1.5),
        ("FixedTypedVectorFromElements", "list(int)", [1, -300]),
        ("FixedTypedVectorFromElements", "list(int)", [1, 2, 2**40]),
        ("FixedTypedVectorFromElements", "list(float)", [0.5, 1.0, -2.0, 8.0]),
    ],
)
def test_fixed_and_indirect_options(one_node, method, kind, value):
    seen, options = [], flexbuffers.Builder()
    with options.Map():
        getattr(options, method)("k", value)
    unary("LiteForms", lambda x, k: seen.append(k) or x, attrs=[f"k: {kind}"])
    runner(edited(one_node, name="LiteForms", options=options.Finish()))(x=X)
    assert seen == [value]


def test_a_kernel_may_call_its_own_op():
    run_python(
        """
        import numpy as np, pytest, tfkit

        def define(**options):
            @tfkit.op(inputs=["x: float"], outputs=["y: float"], shapes="(n) -> ()", **options)
            def total(x):
                half, call = len(x) // 2, total.on("litert")
                return x[0] if len(x) == 1 else call(x[:half]) + call(x[half:])

            return total.on("litert")

        assert define()(np.arange(8, dtype="f")) == 28
        with pytest.raises(tfkit.Error, match="can't be entered twice"):
            define(stateful=True)(np.ones(2, "f"))
        """,
        timeout=120,
    )


def test_an_axis_too_long_for_litert_is_refused():
    last = unary("LiteLast", lambda x: x[-1], "uint8", "(n) -> ()").on("litert")
    with pytest.raises(tfkit.Error, match="too large for LiteRT"):
        last(np.zeros(2**31 + 8, "uint8"))  # the pages are never touched
    assert last(np.uint8([1, 2])) == 2


def test_a_failed_init_stops_the_interpreter_and_long_errors_arrive_whole(one_node):
    @tfkit.op(inputs=["x: float"], outputs=["y: float"])
    class LiteBadInit(tfkit.Kernel):
        def init(self, ctx):
            raise ValueError("é" + "a" * 3000 + "END")

        def invoke(self, ctx):
            raise AssertionError

    with pytest.raises(RuntimeError, match=r"a{3000}END"):
        interpreter(edited(one_node, name="LiteBadInit")).allocate_tensors()


def test_an_unset_string_input_is_an_error():
    op = unary("LiteText", lambda x: x, "string")
    lite = interpreter(convert(op, tf.TensorSpec([2], tf.string)))
    lite.allocate_tensors()
    with pytest.raises(RuntimeError):
        lite.invoke()


def test_what_nobody_can_run_is_listed_at_once_with_working_skeletons(one_node):
    first = unary("LiteFirst", lambda x: x, attrs=["gain: float", "mode: string"])
    second = unary("LiteSecond", lambda x: x)
    model = convert(lambda x: {"y": second(first(x, gain=1.5, mode="up"))}, VECTOR)
    model = model.replace(b"LiteFirst", b"LiteAlpha").replace(b"LiteSecond", b"LiteUnseen")
    with pytest.raises(RuntimeError, match="no kernel can run LiteAlpha, LiteUnseen") as caught:
        runner(model)(x=X)
    message = str(caught.value)
    assert "LiteAlpha(float32) -> (float32)\n  attrs: gain=1.5, mode=b'up'" in message
    code = "\n".join(re.findall(r"^    (.*)", message, re.MULTILINE))
    exec(code.replace("...  # return y", "return x * 2"), {"tfkit": tfkit})
    assert runner(model)(x=X)["y"].tolist() == [4, 8, 16]


def test_a_python_callback_is_refused():
    model = convert(lambda x: tf.numpy_function(np.sort, [x], tf.float32), VECTOR)
    with pytest.raises(RuntimeError, match="body is not in the file, and no converter flag"):
        runner(model)(x=X)


@pytest.mark.parametrize("flex", [False, True])
def test_the_order_of_kernels(flex, tmp_path):
    for dtype in ("float32", "float64"):
        spec = tf.TensorSpec([2, 2], dtype, "x")
        model = convert(lambda x: {"y": tf.linalg.cholesky(x)}, spec, flex=flex)
        (tmp_path / dtype).write_bytes(model)
    run_python(
        """
        import sys, numpy as np, tfkit
        from ai_edge_litert.interpreter import Interpreter
        def corner(dtype):
            lite = Interpreter(dtype, experimental_delegates=[tfkit.delegate()])
            return lite.get_signature_runner()(x=np.eye(2, dtype=dtype) * 9)["y"][0, 0]
        assert corner("float32") == 3  # bundled
        tfkit.implements("Cholesky", supports={"T": ["float32"]})(lambda input: input)
        assert (corner("float32"), corner("float64")) == (9, 3)
        assert "tensorflow" not in sys.modules
        """,
        cwd=tmp_path,
    )


def test_a_kernel_gives_way_to_tensorflow_unless_that_is_forbidden():
    op = tfkit.implements("Atanh", supports={"T": ["float64"]})(lambda x: x + 100)
    model = convert(lambda x: {"y": tf.atanh(x)}, VECTOR, flex=True)
    np.testing.assert_allclose(runner(model)(x=X / 8)["y"], np.arctanh(X / 8), 1e-6)
    with pytest.raises(RuntimeError, match=r"(?s)'float32'.*tensorflow_fallback is False"):
        runner(model, tensorflow_fallback=False)(x=X)
    zero = np.float64(0)
    assert (op.on("litert")(zero), op.on("numpy")(zero), op(zero)) == (100, 100, 0)


def test_a_delegate_outlives_its_name_and_serves_several_interpreters(one_node):
    delegate = tfkit.delegate()
    lites = [Interpreter(model_content=one_node, experimental_delegates=[delegate]) for _ in "ab"]
    del delegate
    gc.collect()
    assert [lite.get_signature_runner()(x=X)["y"].tolist() for lite in lites] == [[1, 2, 4]] * 2


@needs_corpus
def test_custom_sinh():
    @tfkit.implements("Sinh")
    def sinh(x):
        return np.sinh(x)

    lite = interpreter(
        (CORPUS / "tflite" / "custom_sinh.tflite").read_bytes(), tensorflow_fallback=False
    )
    lite.allocate_tensors()
    given = lite.get_input_details()[0]
    x = np.full(given["shape"], 0.5, given["dtype"])
    lite.set_tensor(given["index"], x)
    lite.invoke()
    np.testing.assert_allclose(lite.get_tensor(lite.get_output_details()[0]["index"]), np.sinh(x))


def test_the_hosts_dtype_table_is_the_packages():
    header = (ROOT / "tfkit/_core/include/tfkit/host/support.h").read_text()
    rows = re.findall(r'\{"(\w+)", (\d+), (-?\d+), (-?\d+)\}', header)[1:]
    assert len(rows) == 23
    for enum, (name, *numbers) in enumerate(rows, 1):
        dtype = dtypes.BY_ENUM[enum]
        expected = [dtype._itemsize, dtype._lite_runtime, dtype._lite_schema]
        assert [int(n) for n in numbers] == [-1 if n is None else n for n in expected]
        assert name == dtype == tf.as_dtype(enum).name
        assert dtype._lite_schema == getattr(schema.TensorType, name.upper(), None)
