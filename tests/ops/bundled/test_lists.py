"""The tensor-list kernels, against TensorFlow's."""

import keras
import numpy as np
import pytest
import tensorflow as tf
from ops.bundled.comparing import generators, pick
from ops.bundled.programs import Program
from ops.tools import convert, runner
from packaging.version import Version
from support import is_catalogues_release, run_python

import tfkit

VARIANT, UNKNOWN = tf.variant, np.int32(-1)
# Older releases let a write by index pass max_num_elements.
LIMIT = 2 if Version(tf.__version__).release >= (2, 22) else -1


class RandomList:
    """Applies random ops to old and new values of a list, until TensorFlow refuses one."""

    def __init__(self, rng):
        self.rng, self.program, self.lists = rng, Program(), []
        self.dtype = pick(rng, "float32", "float16", "int64", "bool", "complex128", "string")
        self.shape = pick(rng, (), (2,), (2,), (2, 3), (0,))
        self.span = pick(rng, 3, 3, 40, 600)

    def rarely(self):
        return self.rng.random() < 0.03

    def tensor(self, *shape):
        values = self.rng.integers(0, 99, shape)
        if self.dtype == "string":
            return np.array([b"x" * n for n in values.flat], object).reshape(shape)
        return np.asarray(values).astype(self.dtype)

    def item(self):
        return self.tensor(*((5,) if self.rarely() else self.shape))

    def stated(self):
        if self.rarely():
            return pick(self.rng, np.int32([7]), np.int32(3), np.int32([-2]))
        partial = [pick(self.rng, size, -1) for size in self.shape]
        return pick(self.rng, UNKNOWN, np.int32(partial), *[np.int32(self.shape)] * 2)

    def index(self, size, *shape):
        low, high = (-1, size + 2) if self.rarely() else (0, max(size, 1))
        return self.rng.integers(low, high, shape, "int32")

    def add(self, name, inputs, outputs=(VARIANT,), **attrs):
        if "element_dtype" in {attr.name for attr in tfkit.get_op(name).spec.attrs}:
            attrs = {"element_dtype": self.dtype} | attrs
        if (handle := self.program.add(name, inputs, outputs, **attrs)) is not None:
            self.lists.append(handle)

    def start(self):
        rows, size, stated = self.tensor(3, *self.shape), self.index(self.span), self.stated()
        ways = [
            ("TensorListReserve", [stated, size]),
            ("EmptyTensorList", [stated, np.int32(pick(self.rng, -1, -1, LIMIT))]),
            ("TensorListFromTensor", [rows, stated]),
            (
                "TensorListScatterV2",
                [rows, self.index(size, 3), stated, pick(self.rng, size, UNKNOWN)],
            ),
        ]
        if self.shape:
            lengths = np.int64(pick(self.rng, [1, 3, 0], [2, 2], [2, 2], [4, 1], [5, -1]))
            loose = np.int32([-1, *self.shape[1:]])
            ways.append(("TensorListSplit", [self.tensor(4, *self.shape[1:]), loose, lengths]))
        self.add(*pick(self.rng, *ways))

    def step(self):
        rng, dtype = self.rng, self.dtype
        old = pick(rng, self.lists[-1], self.lists[-1], pick(rng, *self.lists))
        size = int(tf.raw_ops.TensorListLength(input_handle=old))
        at, several, stated = self.index(size), self.index(size, 2), self.stated()
        gapless = np.minimum(several, size)  # TensorFlow fills a gap with empty float vectors
        grown = {"resize_if_index_out_of_bounds": True}
        leading = np.int64(rng.integers(0, 3, pick(rng, 0, 0, size)))
        name, inputs, outputs, attrs = pick(
            rng,
            *[("SetItem", [at, self.item()], [VARIANT], {})] * 3,
            ("SetItem", [rng.integers(self.span, dtype="int32"), self.item()], [VARIANT], grown),
            ("PushBack", [self.item()], [VARIANT], {}),
            ("PopBack", [stated], [VARIANT, dtype], {}),
            ("Resize", [self.index(self.span)], [VARIANT], {}),
            ("ScatterIntoExistingList", [self.tensor(2, *self.shape), gapless], [VARIANT], {}),
            ("GetItem", [at, stated], [dtype], {}),
            ("Gather", [several, stated], [dtype], {}),
            ("Stack", [stated], [dtype], {"num_elements": pick(rng, -1, size + self.rarely())}),
            ("ConcatV2", [stated, leading], [dtype, "int64"], {}),
            ("Length", [], ["int32"], {}),
            ("ElementShape", [], ["int64"], {"shape_type": "int64"}),
        )
        self.add(f"TensorList{name}", [old, *map(np.asarray, inputs)], outputs, **attrs)


@pytest.mark.skipif(not is_catalogues_release(), reason="TensorFlow's own scatter may crash here")
def test_random_programs():
    finished = 0
    for rng in generators(400):
        case = RandomList(rng)
        case.start()
        for _ in range(10):
            if not case.program.refusal:
                case.step()
        if not case.program.refusal:
            finished += 1
            case.add("TensorListStack", [case.lists[-1], np.int32(case.shape)], [case.dtype])
        case.program.check()
    assert 50 < finished < 350


def test_a_list_of_another_dtype_is_refused():
    program = Program()
    made = program.add("TensorListReserve", [UNKNOWN, np.int32(1)], [VARIANT], element_dtype="int8")
    program.add("TensorListSetItem", [made, np.int32(0), np.float64(1)], [VARIANT])
    assert program.refusal
    program.check()


def test_one_list_op_that_is_not_bundled_gives_all_of_them_to_tensorflow():
    program, rows = Program(), np.float32([[1, 2], [3, 4]])
    made = program.add("TensorListFromTensor", [rows, UNKNOWN], [VARIANT])
    both = program.add("TensorListConcatLists", [made, made], [VARIANT], element_dtype="float32")
    program.add("TensorListStack", [both, UNKNOWN], ["float32"], element_dtype="float32")
    program.check(tensorflow_fallback=True)
    with pytest.raises(tfkit.Error, match="no kernel can run FlexTensorListConcatLists\\."):
        program.runner()()


@pytest.fixture(scope="module")
def lstm(tmp_path_factory):
    keras.utils.set_random_seed(0)
    layers = [keras.layers.LSTM(4, return_sequences=True), keras.layers.GRU(3)]
    model = keras.Sequential([keras.Input((None, 2), name="x"), *layers])
    folder = tmp_path_factory.mktemp("lstm")
    model.export(folder / "saved", verbose=False)
    converter = tf.lite.TFLiteConverter.from_saved_model(str(folder / "saved"), ["serving_default"])
    converter.target_spec.supported_ops.add(tf.lite.OpsSet.SELECT_TF_OPS)
    converter._experimental_lower_tensor_list_ops = False
    (folder / "m.tflite").write_bytes(converter.convert())
    x = np.random.default_rng(0).random((3, 20, 2), np.float32)
    np.savez(folder / "case.npz", x=x, y=model(x), short=model(x[:1, :5]))
    return folder


def test_an_unchanged_lstm_file_needs_no_tensorflow_and_leaks_nothing(lstm):
    run_python(
        """
        import resource, sys, numpy as np, tfkit

        model, case = tfkit.load("m.tflite"), np.load("case.npz")
        assert {op.runs_with for op in model.missing_ops()} == {"bundled"}
        call = model.signatures["serving_default"]
        for x, y in ((case["x"], case["y"]), (case["x"][:1, :5], case["short"])) * 2:
            np.testing.assert_allclose(*call(x=x).values(), y, atol=1e-5)
        assert "tensorflow" not in sys.modules

        def peak(calls):
            for _ in range(calls):
                call(x=np.zeros((256, 64, 2), "f"))  # its lists hold 450 KB
            return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss

        before = peak(5)
        assert peak(100) - before < 8000
        """,
        cwd=lstm,
    )


def test_the_users_python_kernel_gets_tensorflows_lists(lstm):
    run_python(
        """
        import numpy as np, tensorflow as tf, tfkit

        @tfkit.implements("TensorListStack")
        def stack(input_handle, element_shape, *, element_dtype, num_elements):
            return tf.raw_ops.TensorListStack(
                input_handle=input_handle, element_shape=element_shape, element_dtype=tf.float32
            ).numpy()

        model, case = tfkit.load("m.tflite"), np.load("case.npz")
        assert {op.runs_with for op in model.missing_ops()} == {"user", "tensorflow"}
        (y,) = model.signatures["serving_default"](x=case["x"]).values()
        np.testing.assert_allclose(y, case["y"], atol=1e-5)
        """,
        cwd=lstm,
    )


def test_a_long_loop_of_writes():
    def squares(x):
        def write(i, rows):
            return i + 1, rows.write(i, i * i)

        rows = tf.TensorArray(tf.int32, 0, dynamic_size=True, element_shape=())
        return {"y": tf.while_loop(lambda i, _: i < x, write, (0, rows))[1].stack()}

    model = convert(squares, tf.TensorSpec([], tf.int32, "x"), flex=True)
    run = runner(model, tensorflow_fallback=False)
    for count in (40_000, 0, 17):
        np.testing.assert_array_equal(run(x=np.array(count, "int32"))["y"], np.arange(count) ** 2)
