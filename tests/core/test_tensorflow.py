"""Views of TensorFlow's tensors, and tensors made from arrays."""

import gc
import pickle
import threading
import weakref

import numpy as np
import pytest
import tensorflow as tf
from support import run_python

import tfkit
from tfkit._runtimes.tensorflow.tensors import release_returned

DTYPES = "bool int8 int16 int32 int64 uint8 uint16 uint32 uint64 float16 bfloat16 float32 float64"
DTYPES = [*DTYPES.split(), "complex64", "complex128", "float8_e5m2", "int4"]
AWKWARD = [b"id\0\0", b"a\0b", "café".encode(), b"", b"s" * 22, b"l" * 23, b"x" * 1000]


def address(value):
    return np.asarray(tfkit.view(value)).ctypes.data


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("shape", [(), (2, 3), (0, 2)])
def test_both_ways(dtype, shape):
    source = np.arange(np.prod(shape, dtype=int)).reshape(shape)
    source = source.astype(tf.as_dtype(dtype).as_numpy_dtype)
    tensor = tfkit.to_tensorflow(source)
    assert (tensor.dtype, tensor.shape) == (tf.as_dtype(dtype), shape)
    assert tensor.numpy().tobytes() == source.tobytes()
    view = tfkit.view(tf.constant(source))
    assert (view.dtype, view.shape, view.readonly) == (dtype, shape, True)
    assert not np.asarray(view).flags.writeable
    np.testing.assert_array_equal(np.asarray(view), source, strict=True)
    assert tf.convert_to_tensor(view).dtype == tensor.dtype


def test_a_view_is_the_tensors_own_buffer_and_keeps_it():
    tensor = tf.range(1000.0) * 2
    view = tfkit.view(tensor)
    assert address(view) == np.frombuffer(memoryview(tensor), np.float32).ctypes.data
    assert tfkit.to_tensorflow(tensor, copy=False) is tensor
    assert address(tfkit.to_tensorflow(view, copy=False)) == address(view)
    assert address(tfkit.to_tensorflow(tensor, copy=True)) != address(view)
    alive = weakref.ref(tensor)
    del tensor
    others = [tf.range(1000.0) + 1 for _ in range(20)]
    assert view.tolist() == list(range(0, 2000, 2))
    del view, others
    release_returned()
    assert alive() is None


def test_quantized_dtypes_are_kept():
    view = tfkit.view(tf.bitcast(tf.constant([1, -2], tf.int8), tf.qint8))
    assert (view.dtype, view.tolist()) == ("qint8", [1, -2])
    assert pickle.loads(pickle.dumps(view)).dtype == "qint8"
    assert tfkit.to_tensorflow(view[1:]).dtype == tf.qint8


def test_tensorflow_reads_bfloat16_through_dlpack():
    source = np.array([1.5, -2], tf.bfloat16.as_numpy_dtype)
    tensor = tf.experimental.dlpack.from_dlpack(tfkit.view(source).__dlpack__())
    assert (tensor.dtype, tensor.numpy().tolist()) == (tf.bfloat16, [1.5, -2])


@pytest.mark.parametrize(
    "change",
    [
        lambda v: v.assign([7.0, 7, 7]),
        lambda v: v.assign_add([1.0, 1, 1]),
        lambda v: v.scatter_update(tf.IndexedSlices([9.0], [0])),
        lambda v: v[1].assign(9.0),
    ],
)
@pytest.mark.parametrize("gathered", [False, True])
def test_a_viewed_variable_keeps_the_value_of_that_moment(change, gathered):
    variable = tf.Variable([1.0, 2, 3])
    if gathered:
        variable.sparse_read([0])
    view = tfkit.view(variable)
    assert address(variable) == address(view)
    change(variable)
    assert view.tolist() == [1, 2, 3]
    assert tfkit.view(variable).tolist() == variable.numpy().tolist() != [1, 2, 3]


def test_keras_variables():
    assert tfkit.view(tf.keras.Variable(np.ones(2, np.float32))).tolist() == [1, 1]


def test_what_has_no_dense_value_is_refused():
    with pytest.raises(tfkit.Error, match="dtype resource"):
        tfkit.view(tf.Variable(1).handle)
    with pytest.raises(tfkit.Error, match=r"outside tf\.function"):
        tf.function(tfkit.view, autograph=False)(tf.ones(2))
    with pytest.raises(tfkit.Error, match="limit of 32"):
        tfkit.view(tf.ones([1] * 40))
    for value in tf.ragged.constant([[1], []]), tf.sparse.eye(2), {"a": 1}, None:
        for function in tfkit.view, tfkit.to_tensorflow:
            with pytest.raises(tfkit.Error, match=type(value).__name__):
                function(value)


def test_string_tensors():
    tensor = tf.reshape(tf.constant([*AWKWARD, b"\xff"]), [2, 4])
    view = tfkit.view(tensor)
    assert view.tolist() == tensor.numpy().tolist()
    assert (view[1, 1], view.nbytes) == (b"l" * 23, sum(map(len, AWKWARD)) + 1)
    assert tfkit.to_tensorflow(view, copy=False) is tensor
    assert tfkit.to_tensorflow(view[1]).numpy().tolist() == [*AWKWARD[4:], b"\xff"]
    assert tfkit.view(tf.constant(b"")).item() == b""
    assert tfkit.view(tf.constant([], tf.string)).tolist() == []


@pytest.mark.parametrize(
    ("source", "expected"),
    [
        (np.array(AWKWARD, object), AWKWARD),
        (AWKWARD, AWKWARD),
        (np.array([s.decode() for s in AWKWARD], object), AWKWARD),
        (np.array([s.decode() for s in AWKWARD], np.dtypes.StringDType()), AWKWARD),
        (np.array([["a", "café"], ["", "a\0b"]]).T, [[b"a", b""], ["café".encode(), b"a\0b"]]),
        (np.array(["é"], ">U1"), ["é".encode()]),
        (np.array([b"a\0b", b"", b"\xff"])[::-1], [b"\xff", b"", b"a\0b"]),
        (np.array([], "U1"), []),
        (np.str_("é"), "é".encode()),
        (b"id\0", b"id\0"),
    ],
)
def test_every_string_dtype(source, expected):
    tensor = tfkit.to_tensorflow(source)
    assert tensor.dtype == tf.string
    assert np.asarray(tensor.numpy(), object).tolist() == expected
    with pytest.raises(ValueError, match="copy=False"):
        tfkit.to_tensorflow(source, copy=False)


def test_strings_that_an_op_passes_on_outlive_their_source():
    gathered = tf.gather(tfkit.to_tensorflow([b"%d" % n * 500 for n in range(9)]), [8, 1])
    gc.collect()
    litter = [b"-" * (500 + n % 2) for n in range(100)]
    assert gathered.numpy().tolist() == [b"8" * 500, b"1" * 500] != litter


@pytest.mark.parametrize(
    "value", [1, 2**40, 1.5, True, 1j, [], [[1, 2]], [1, 2.5], "é", np.float64(1), [np.ones(2)]]
)
def test_python_values_get_tensorflows_dtypes(value):
    ours, theirs = tfkit.to_tensorflow(value), tf.constant(value)
    assert (ours.dtype, ours.shape) == (theirs.dtype, theirs.shape)
    np.testing.assert_array_equal(ours, theirs)


@pytest.mark.parametrize(
    ("value", "words"),
    [
        ([[1], [1, 2]], "don't form a tensor"),
        ([1, 2**70], "at index .1. is outside its range"),
        ([1.5, None], "None at index .1. is no number"),
        ([1, "a"], "element 0 is of type int"),
        (["a", None], "element 1 is of type NoneType"),
        (["\ud800"], "string 0 has no UTF-8 form"),
        (np.array(["a", np.nan], np.dtypes.StringDType(na_object=np.nan)), "missing values"),
    ],
)
def test_bad_values(value, words):
    with pytest.raises(tfkit.Error, match=words):
        tfkit.to_tensorflow(value)


def test_the_copy_option(at_offset):
    aligned = at_offset(0)
    shared = [tfkit.to_tensorflow(aligned), tfkit.to_tensorflow(aligned, copy=False)]
    copied = tfkit.to_tensorflow(aligned, copy=True)
    aligned[0] = 5
    assert [float(tensor[0]) for tensor in [*shared, copied]] == [5, 5, 1]
    for source, words in [
        (at_offset(16), "multiple of 64"),
        (aligned[::2], "not contiguous"),
        (aligned.astype(">f4"), "big-endian"),
        ([1.0], "a list is not an array"),
    ]:
        np.testing.assert_array_equal(tfkit.to_tensorflow(source), source)
        with pytest.raises(ValueError, match=words):
            tfkit.to_tensorflow(source, copy=False)
    with pytest.raises(tfkit.Error, match="None, True or False"):
        tfkit.to_tensorflow(aligned, copy="never")


def test_tensorflow_never_writes_to_a_shared_array(at_offset):
    source = at_offset(0)
    source.flags.writeable = False
    tf.nn.relu(-tfkit.to_tensorflow(source, copy=False))
    tf.Variable(tfkit.to_tensorflow(source, copy=False)).assign_add(source)
    tf.Variable(tfkit.to_tensorflow(source, copy=False)).scatter_add(tf.IndexedSlices([1.0], [0]))
    tf.tensor_scatter_nd_update(tfkit.to_tensorflow(source, copy=False), [[0]], [9.0])
    assert (source == 1).all()


def test_a_shared_array_lives_exactly_as_long_as_the_buffer(at_offset):
    source = at_offset(0)
    alive = weakref.ref(source)
    reshaped = tf.reshape(tfkit.to_tensorflow(source), [2, -1])
    del source
    release_returned()
    assert alive() is not None
    del reshaped
    assert (lambda: alive())() is None  # the interpreter sweeps on entering a function


def test_another_thread_can_release_its_arrays_at_once(at_offset):
    seen = []

    def work():
        source = at_offset(0)
        alive = weakref.ref(source)
        tfkit.to_tensorflow(source)
        del source
        release_returned()
        seen.append(alive())

    thread = threading.Thread(target=work)
    thread.start()
    thread.join()
    assert seen == [None]


def test_nothing_aborts_or_hangs():
    code = """
        import time, weakref
        import numpy as np, tensorflow as tf, tfkit
        from tensorflow.python.eager import context

        raw = np.zeros(4096 + 128, np.uint8)

        def ones(offset=0):
            start = -raw.ctypes.data % 64 + offset
            array = raw[start : start + 4096].view(np.float32)
            array[:] = 1
            return array

        for offset in (0, 1, 4, 16, 32):
            assert tf.reduce_sum(tfkit.to_tensorflow(ones(offset)) * 2.0) == 2048

        @tf.function(autograph=False)
        def slow(x):
            return tf.numpy_function(lambda a: time.sleep(0.05) or a + 1, [x], tf.float32)

        tf.config.experimental.set_synchronous_execution(False)
        source = ones()
        alive = weakref.ref(source)
        result = slow(tfkit.to_tensorflow(source, copy=False)) * 2.0
        del source
        assert tfkit.view(result)[5] == 4  # the view waits for a kernel that needs the GIL
        for _ in range(500):  # TensorFlow's own thread returns the array
            time.sleep(0.01 if alive() is not None else 0)
        assert alive() is None
        try:
            tfkit.view(tf.gather(slow(result), [10**6]))
        except tf.errors.InvalidArgumentError:
            print("raised")
        context.async_clear_error()
        tf.config.experimental.set_synchronous_execution(True)

        # At exit, tensors and views are alive, and a prefetching thread holds loans.
        kept = tfkit.view(tfkit.to_tensorflow(ones()))
        data = tf.data.Dataset.from_tensors(tfkit.to_tensorflow(ones())).repeat().prefetch(64)
        batches = iter(data)
        next(batches)
    """
    assert run_python(code, timeout=120).stdout == "raised\n"
