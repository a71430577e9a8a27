"""Converted models whose nodes fall back to TensorFlow's kernels, against TensorFlow's results."""

import gc

import keras
import numpy as np
import pytest
import tensorflow as tf
from ai_edge_litert.interpreter import Interpreter, InterpreterWithCustomOps
from ai_edge_litert.schema_py_generated import ModelT
from ops.tools import convert, runner, strings
from tensorflow.python.eager import context

import tfkit

RANDOM = np.random.default_rng(0)
VECTOR = np.float32([0.5, -0.25, 0.75, 0.125])
MATRIX = np.float32([[4, 1, 0], [1, 3, 1], [0, 1, 2]])
IMAGE = RANDOM.random((1, 8, 8, 3), np.float32)
INTS = np.int32([3, 1, 3, 0, 2, 1])
WORDS = strings(b"Gate 42", b"", "Stra\u00dfe 7".encode(), b"a\0b")
BOXES = np.float32([[0, 0, 1, 1], [0, 0, 1, 0.9], [2, 2, 3, 3]]).reshape(1, 3, 1, 4)
FEATURES = {"a": tf.train.Feature(float_list={"value": [1, 2]})}
EXAMPLE = tf.train.Example(features={"feature": FEATURES}).SerializeToString()


def tensor_array(x):
    rows = tf.TensorArray(tf.float32, 0, dynamic_size=True)
    for i in tf.range(tf.size(x)):
        rows = rows.write(i, x * x[i])
    return rows.stack()


def loop(x):
    return tf.while_loop(lambda i, y: i < 3, lambda i, y: (i + 1, tf.asinh(y)), (0, x))[1]


def sparse(x):
    values = tf.sparse.from_dense(x)
    return tf.sparse.sparse_dense_matmul(tf.sparse.transpose(values), x)


MODELS = {
    "regex": (lambda s: tf.strings.regex_replace(tf.strings.lower(s), "[0-9]+", "#"), WORDS),
    "join": (lambda s: tf.strings.join([s, s, "!"], "-"), WORDS),
    "hash": (lambda s: tf.strings.to_hash_bucket_fast(s, 97), WORDS),
    "unicode": (lambda s: tf.strings.unicode_decode(s, "UTF-8").flat_values, WORDS),
    "base64": (tf.io.encode_base64, WORDS),
    "format": (lambda x: tf.strings.as_string(x, precision=2), VECTOR),
    "to_number": (tf.strings.to_number, strings(b"1.5", b"-2")),
    "csv": (lambda s: tf.io.decode_csv(s, [0.0, ""]), strings(b"1,a", b"2,b")),
    "example": (
        lambda s: tf.io.parse_example(s, {"a": tf.io.FixedLenFeature([2], tf.float32)})["a"],
        strings(EXAMPLE),
    ),
    "png": (lambda x: tf.io.decode_png(tf.io.encode_png(x)), np.uint8(IMAGE[0] * 255)),
    "determinant": (tf.linalg.det, MATRIX),
    "svd": (lambda x: tf.linalg.svd(x, compute_uv=False), MATRIX),
    "qr": (lambda x: tuple(tf.linalg.qr(x)), MATRIX),
    "triangular": (lambda x: tf.linalg.triangular_solve(x, x), MATRIX),
    "fft": (lambda x: tf.signal.fft(tf.complex(x, x)), VECTOR),
    "special": (lambda x: tf.math.lgamma(tf.math.erfc(x)), VECTOR),
    "cumprod": (lambda x: tf.math.cumprod(x, reverse=True), VECTOR),
    "bits": (lambda x: tf.bitwise.bitwise_and(tf.bitwise.left_shift(x, x), 14), INTS),
    "bincount": (tf.math.bincount, INTS),
    "unique": (lambda x: tuple(tf.unique_with_counts(x)), INTS),
    "partition": (lambda x: tf.dynamic_partition(x, x % 2, 3), INTS),
    "stitch": (
        lambda x: tf.dynamic_stitch([x[:2], x[2:4] - 1], [x[:2], x[4:]]),
        np.int32([0, 1, 3, 4, 8, 9]),
    ),
    "segments": (lambda x: tf.math.segment_max(x, [0, 0, 1, 1]), VECTOR),
    "scatter": (lambda x: tf.tensor_scatter_nd_max(x, [[1]], [9.0]), VECTOR),
    "search": (lambda x: tf.searchsorted(tf.range(4.0) / 4, x), VECTOR),
    "sparse": (sparse, MATRIX),
    "ragged": (lambda x: tf.ragged.range(x).to_tensor(), INTS),
    "random": (lambda x: tf.random.stateless_normal([3], x[:2]), INTS),
    "hsv": (tf.image.rgb_to_hsv, IMAGE),
    "bicubic": (lambda x: tf.image.resize(x, [5, 5], "bicubic"), IMAGE),
    "pool3d": (lambda x: tf.nn.max_pool3d(x[..., None], 2, 2, "SAME"), IMAGE),
    "dilation": (
        lambda x: tf.nn.dilation2d(x, tf.ones([2, 2, 3]), [1] * 4, "SAME", "NHWC", [1] * 4),
        IMAGE,
    ),
    "half": (lambda x: tf.cast(tf.math.erf(tf.cast(x, tf.half)), tf.float32), VECTOR),
    "detection": (
        lambda b: tuple(tf.image.combined_non_max_suppression(b, tf.sigmoid(b[..., 3]), 3, 3)),
        BOXES,
    ),
    "while": (loop, VECTOR),
    "if": (lambda x: tf.cond(x[0] > 0, lambda: tf.acosh(x + 2), lambda: tf.atan(x)), VECTOR),
    "tensor_array": (tensor_array, VECTOR),
    "map_fn": (lambda s: tf.map_fn(tf.strings.upper, s), WORDS),
}


def assert_matches(run, function, value):
    expected = tf.nest.flatten(function(tf.constant(value)))
    for _ in range(2):
        actual = run(x=value)
        assert len(actual) == len(expected)
        for index, tensor in enumerate(expected):
            if tensor.dtype == tf.string:
                assert actual[f"y{index}"].tolist() == tensor.numpy().tolist()
            else:
                np.testing.assert_allclose(actual[f"y{index}"], tensor, 1e-5, 1e-6, strict=True)


def converted(function, value, **options):
    def named(x):
        return {f"y{i}": y for i, y in enumerate(tf.nest.flatten(function(x)))}

    spec = tf.TensorSpec(value.shape, tf.as_dtype(value.dtype), "x")
    return convert(named, spec, **options)


@pytest.mark.parametrize("name", MODELS)
def test_flex_models(name):
    function, value = MODELS[name]
    model = converted(function, value, flex=True)
    codes = ModelT.InitFromPackedBuf(model, 0).operatorCodes
    assert any((code.customCode or b"").startswith(b"Flex") for code in codes)
    assert_matches(runner(model), tf.function(function), value)


@pytest.mark.parametrize("name", ["regex", "join", "csv", "qr", "partition", "dilation", "while"])
def test_plain_custom_nodes(name):
    function, value = MODELS[name]
    assert_matches(runner(converted(function, value)), function, value)


@pytest.mark.parametrize(
    ("function", "value"),
    [
        (tf.signal.irfft, np.complex64([[4, 1j, 2, 0, 1]])),
        (lambda m: tf.linalg.solve(m, m * m), MATRIX),
        (lambda g: tf.image.crop_and_resize(g, [[0.1, 0.1, 0.8, 0.9]], [0], [3, 3]), IMAGE),
        (lambda g: tf.nn.max_pool_with_argmax(g, 2, 2, "SAME").argmax, IMAGE),
        MODELS["detection"],
    ],
)
def test_often_requested_ops_need_no_tensorflow_kernel(function, value):
    assert_matches(runner(converted(function, value), tensorflow_fallback=False), function, value)


def test_beside_tensorflow_texts_registrar():
    text = pytest.importorskip("tensorflow_text")

    def function(s):
        return text.WhitespaceTokenizer().tokenize(text.case_fold_utf8(s)).flat_values

    lite = InterpreterWithCustomOps(
        text.tflite_registrar.SELECT_TFTEXT_OPS,
        model_content=converted(function, WORDS),
        experimental_delegates=[tfkit.delegate()],
    )
    assert_matches(lite.get_signature_runner(), function, WORDS)


def test_a_keras_text_model(tmp_path):
    vectorize = keras.layers.TextVectorization(output_sequence_length=4)
    vectorize.adapt(["the gate is open", "Gate 42!"])
    layers = [vectorize, keras.layers.Embedding(9, 3), keras.layers.GlobalAveragePooling1D()]
    model = keras.Sequential([keras.Input((1,), dtype="string", name="x"), *layers])
    model.export(tmp_path, verbose=False)
    converter = tf.lite.TFLiteConverter.from_saved_model(str(tmp_path), ["serving_default"])
    converter.target_spec.supported_ops.add(tf.lite.OpsSet.SELECT_TF_OPS)
    (actual,) = runner(converter.convert())(x=WORDS[:, None]).values()
    np.testing.assert_allclose(actual, model(tf.constant(WORDS[:, None])), 1e-5, 1e-7)


@pytest.fixture(scope="module")
def counting_model():
    module = tf.Module()
    module.table = tf.lookup.experimental.MutableHashTable(tf.string, tf.int64, 0)

    def count(x):
        module.table.insert(x, module.table.lookup(x) + 1)
        return {"y": module.table.lookup(x)}

    return convert(count, tf.TensorSpec([None], tf.string, "x"), flex=True, module=module)


def test_interpreters_share_no_table(counting_model):
    delegate = tfkit.delegate()
    first, second = (
        Interpreter(model_content=counting_model, experimental_delegates=[delegate]) for _ in "ab"
    )
    calls = [lite.get_signature_runner() for lite in (first, first, second, first)]
    counts = []
    while calls:
        counts.append(calls.pop(0)(x=strings(b"k"))["y"][0])
    assert counts == [1, 2, 1, 3]


def test_interpreters_share_no_random_stream():
    def draw(x):
        return tf.raw_ops.TruncatedNormal(shape=tf.shape(x), dtype=tf.float32, seed=3, seed2=4)

    model, reference = converted(draw, VECTOR, flex=True), tf.function(draw)
    expected = [reference(VECTOR).numpy().tolist() for _ in range(2)]
    assert expected[0] != expected[1]
    for run in (runner(model), runner(model)):
        assert [run(x=VECTOR)["y0"].tolist() for _ in range(2)] == expected


def test_a_tables_kernel_ends_with_its_interpreter(counting_model):
    def functions():
        gc.collect()
        return {name for name in context.context().list_function_names() if "HashTable" in name}

    before, run = functions(), runner(counting_model)
    run(x=strings(b"k"))
    assert functions() - before
    del run
    assert not functions() - before


def live_handles():
    gc.collect()
    eager_tensor = type(tf.constant(0))
    tensors = [item for item in gc.get_objects() if type(item) is eager_tensor]
    return [tensor for tensor in tensors if tensor.dtype in (tf.resource, tf.variant)]


def ragged_totals(x):
    return tf.map_fn(tf.reduce_sum, tf.ragged.range(x), fn_output_signature=tf.int32)


@pytest.fixture(scope="module")
def ragged_model():
    """Its rows travel as a vector of variants, whose length the builtin SHAPE reads."""
    return convert(
        lambda x: {"y": ragged_totals(x)}, tf.TensorSpec([None], tf.int32, "x"), flex=True
    )


def test_a_vector_of_variants_has_its_length(ragged_model):
    run = runner(ragged_model)
    for x in ([3, 1, 4], [5, 2], [5, 3], [1, 2, 3, 4, 5]):
        assert run(x=np.int32(x))["y"].tolist() == [sum(range(n)) for n in x]


def test_tables_and_lists_end_with_their_interpreter(counting_model, ragged_model):
    before = {id(handle): handle for handle in live_handles()}
    tables, loops = runner(counting_model), runner(ragged_model)
    tables(x=strings(b"k")), loops(x=INTS)
    made = [handle for handle in live_handles() if id(handle) not in before]
    assert {handle.dtype for handle in made} == {tf.resource, tf.variant}
    table = tf.identity(next(handle for handle in made if handle.dtype == tf.resource))
    assert tf.raw_ops.LookupTableSizeV2(table_handle=table) == 1
    del tables, loops, made
    assert [h for h in live_handles() if id(h) not in before and h is not table] == []
    with pytest.raises(tf.errors.OpError):
        tf.raw_ops.LookupTableSizeV2(table_handle=table)


def test_no_skeleton_is_offered_where_no_kernel_could_do():
    def total(x):
        return tf.data.Dataset.from_tensor_slices(x).reduce(0.0, tf.add)

    with pytest.raises(RuntimeError, match="calls a TensorFlow function") as raised:
        runner(converted(total, VECTOR, flex=True))(x=VECTOR)
    assert "implements" not in str(raised.value)


def test_tensorflows_error_reaches_the_user():
    run = runner(converted(tf.strings.to_number, strings(b"1"), flex=True))
    with pytest.raises(RuntimeError, match="could not correctly convert string: x"):
        run(x=strings(b"x"))
    assert run(x=strings(b"2"))["y0"].tolist() == [2]
