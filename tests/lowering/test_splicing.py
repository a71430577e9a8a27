import numpy as np
import pytest
import tensorflow as tf
from lowering.flex_files import assert_matches, convert, custom_ops, normal, unpack, with_flex
from support import CORPUS, needs_corpus

import tfkit

ROWS = [normal(3, 5), normal(1, 70), normal(4, 2)]


def save(function, path, shape=(None, None), **options):
    traced = tf.function(function, input_signature=[tf.TensorSpec(shape, name="x")])
    tfkit.save(traced, path, **options)
    return traced


def test_nodes_in_loops_branches_and_several_signatures(tmp_path, out):
    def looped(x):
        for _ in tf.range(3):
            x = tf.cond(x[0, 0] > 0, lambda: tf.sinh(x), lambda: tf.cosh(x)) / 9  # noqa: B023
        return {"y": x}

    spec = [tf.TensorSpec([None, None], name="x")]
    functions = {"a": looped, "b": lambda x: {"z": tf.sinh(x)}}
    traced = {key: tf.function(f, input_signature=spec) for key, f in functions.items()}
    tf.saved_model.save(tf.Module(), str(tmp_path / "saved"), traced)
    path = tmp_path / "m.tflite"
    path.write_bytes(with_flex(tf.lite.TFLiteConverter.from_saved_model(str(tmp_path / "saved"))))

    assert tfkit.lower(path, out).replaced == {"FlexCosh": 1, "FlexSinh": 2}
    for key, function in traced.items():
        assert_matches(out, function, ROWS, key=key)
    old, new = (tfkit.load(each).signatures for each in (path, out))
    assert [(s.key, s.inputs, s.outputs) for s in old.values()] == [
        (s.key, s.inputs, s.outputs) for s in new.values()
    ]


def test_a_users_decomposition_sees_constants_and_is_lowered_in_turn(tmp_path, out):
    @tfkit.op(
        inputs=["x: float", "scale: float"],
        outputs=["total: float", "same: float", "again: float"],
        attrs=["gain: float = 1"],
        shapes="(b, n), () -> (b, n), (b, n), (b, n)",
    )
    def sinh_total(x, scale, *, gain):
        total = gain * scale * np.cumsum(np.sinh(x), 1)
        return total, x, total

    def function(x):
        total, same, again = sinh_total(x, 2.0, gain=0.5)
        return {"total": total, "sum": same + again}

    traced = save(function, tmp_path / "m.tflite", (None, 5))

    @sinh_total.register_decomposition
    def _(x, scale, *, gain):
        assert x.shape[1] == 5
        rows = tf.scan(tf.add, tf.transpose(tf.sinh(x)))
        total = gain * float(tf.get_static_value(scale)) * tf.transpose(rows)
        return total, x, total

    report = tfkit.lower(tmp_path / "m.tflite", out, trust_code=True)
    assert report.replaced == {"SinhTotal": 1}
    assert_matches(out, traced, [normal(3, 5), normal(1, 5)])
    assert b"tfkit_ops" not in out.read_bytes()


def test_all_that_remains_is_listed_and_partial_lowers_the_rest(tmp_path, out):
    @tfkit.op(inputs=["x: float"], outputs=["y: float"], shapes="(...) -> (...)")
    def opaque(x):
        return x + 1

    def function(x):
        text = tf.strings.as_string(x)
        return {"y": opaque(tf.sinh(x)), "text": text}

    path = tmp_path / "m.tflite"
    save(function, path)
    with pytest.raises(tfkit.ModelError) as caught:
        tfkit.lower(path, out)
    for words in (
        "FlexAsString: ",
        "get_op('AsString').register_dec",
        "Opaque: give",
        "partial=True",
    ):
        assert words in str(caught.value)
    assert not out.exists()

    report = tfkit.lower(path, out, partial=True)
    assert report.replaced == {"FlexSinh": 1}
    assert [op.name for op in report.remaining] == custom_ops(out) == ["FlexAsString", "Opaque"]
    y = tfkit.load(out, trust_code=True).signatures["serving_default"](x=ROWS[0])["y"]
    np.testing.assert_allclose(y, np.sinh(ROWS[0]) + 1, rtol=1e-5, atol=1e-6)


def test_partial_proves_the_parts_around_an_op_without_a_kernel(tmp_path, out):
    path = tmp_path / "m.tflite"
    convert(path, lambda x: {"y": tf.sinh(tf.cosh(tf.sinh(x)) / 9)}, (None, 3))
    path.write_bytes(path.read_bytes().replace(b"FlexCosh", b"Mystery1"))
    report = tfkit.lower(path, out, partial=True)
    assert (report.replaced, custom_ops(out)) == ({"FlexSinh": 2}, ["Mystery1"])
    assert "Nothing here can run Mystery1" in report.notes[0]


@pytest.mark.parametrize(
    ("decomposition", "words"),
    [
        (lambda x: 1 / 0, r"raises ZeroDivisionError in <lambda>, line \d+"),
        (lambda x: tf.strings.to_number(tf.strings.as_string(x)), "no builtin here: AsString"),
        (lambda x: x[:, :2], r"gives the shape \(-1, 2\), and the node \(-1, 3\)"),
        (lambda x: tfkit.get_op("Faulty")(x), "the op which it stands for"),
        (lambda x: __import__("os").abort(), "crashes with SIGABRT"),
    ],
)
def test_a_faulty_decomposition_is_explained(decomposition, words, tmp_path, out):
    @tfkit.op(name="Faulty", inputs=["x: float"], outputs=["y: float"], shapes="(...) -> (...)")
    def faulty(x):
        return x

    save(lambda x: {"y": faulty(x)}, tmp_path / "m.tflite", (None, 3))
    faulty.register_decomposition(decomposition)
    with pytest.raises(tfkit.ModelError, match=f"Faulty: .*{words}"):
        tfkit.lower(tmp_path / "m.tflite", out, trust_code=True)


@pytest.mark.parametrize("quantize", ["dynamic", "float16", "int8"])
def test_a_quantized_file_stays_quantized(quantize, tmp_path, out):
    first, second = normal(64, 64) / 8, normal(64, 32) / 8
    calibration = {"calibration": [{"x": normal(50, 64)}]} if quantize == "int8" else {}
    path = tmp_path / "m.tflite"
    save(
        lambda x: {"y": tf.sinh(x @ first) @ second},
        path,
        (None, 64),
        quantize=quantize,
        **calibration,
    )
    assert tfkit.lower(path, out).replaced == {"FlexSinh": 1}

    def weights(file):
        return {
            bytes(b.data) for b in unpack(file).buffers if b.data is not None and len(b.data) > 2000
        }

    assert weights(out) == weights(path) != set()
    x = normal(9, 64)
    old, new = (tfkit.load(each).signatures["serving_default"](x=x)["y"] for each in (path, out))
    assert np.abs(new - old).max() < 0.02 * np.abs(old).max()


def test_an_fft_that_the_builtin_cannot_run(tmp_path, out):
    path = tmp_path / "m.tflite"
    function = convert(path, lambda x: {"y": tf.abs(tf.signal.rfft(x))}, (None, 400))
    assert tfkit.lower(path, out).replaced == {"RFFT2D": 1}
    assert_matches(out, function, [normal(3, 400)], atol=1e-4)


@needs_corpus
def test_mediapipes_segmenter(out):
    path = CORPUS / "more" / "selfie_segmentation.tflite"
    report = tfkit.lower(path, out)
    assert (report.replaced, custom_ops(out)) == ({"Convolution2DTransposeBias": 1}, [])
    image = np.random.default_rng(0).random((1, 256, 256, 3), "float32")
    old, new = (tfkit.load(each).signatures["serving_default"](image) for each in (path, out))
    np.testing.assert_allclose(*old.values(), *new.values(), atol=2e-4)
