"""Keras's text and lookup layers run with no kernel of TensorFlow's."""

import keras
import numpy as np
import pytest
import tensorflow as tf
from keras import layers
from ops.tools import strings

import tfkit

VOCABULARY = ["the", "cat", "sat", "gate", "the cat", "t", "a"]
LINES = strings(b"The cat sat.", b" Gate 42, on the mat! ", "Café cat".encode(), b"")
WORDS = strings(b"cat", b"dog", b"", b"the")[:, None]
IDS = np.int64([[2, 3, 9], [0, 7, -1]])


def vectorization(**options):
    return layers.TextVectorization(vocabulary=VOCABULARY, **options)


def crossing(x):
    return layers.HashedCrossing(16)((x, x))


CASES = {
    "words": (lambda: vectorization(output_sequence_length=5), LINES),
    "characters": (lambda: vectorization(split="character"), LINES),
    "bigrams": (lambda: vectorization(ngrams=2, output_mode="count"), LINES),
    "unknown words": (lambda: layers.StringLookup(vocabulary=VOCABULARY, num_oov_indices=3), WORDS),
    "integers": (lambda: layers.IntegerLookup(vocabulary=[2, 7], output_mode="multi_hot"), IDS),
    "salted": (lambda: layers.Hashing(8, salt=[1, 2], mask_value=0), IDS),
    "crossed": (lambda: crossing, WORDS),
}


@pytest.mark.filterwarnings("ignore:.*Flex nodes")
@pytest.mark.parametrize("name", CASES)
def test_a_layer(name, tmp_path):
    make, x = CASES[name]
    given = keras.Input(x.shape[1:], dtype=tf.as_dtype(x.dtype).name, name="x")
    model = keras.Model(given, make()(given))
    path = tfkit.save(model, tmp_path / "m.tflite", verify=False)
    loaded = tfkit.load(path, tensorflow_fallback=False)
    assert {op.runs_with for op in loaded.missing_ops()} == {"bundled"}
    for batch in (x, x[:1]):
        (actual,) = loaded.signatures["serving_default"](batch).values()
        np.testing.assert_array_equal(actual, model(tf.constant(batch)))


@pytest.mark.filterwarnings("ignore:.*Flex nodes")
def test_a_pattern_that_is_declined_gives_way_to_tensorflow(tmp_path):
    @tf.function(input_signature=[tf.TensorSpec([None], tf.string, "x")])
    def letters(x):
        return tf.strings.regex_replace(x, r"\PL", "")

    path = tfkit.save(letters, tmp_path / "m.tflite", verify=False)
    model = tfkit.load(path)
    assert [op.runs_with for op in model.missing_ops()] == ["tensorflow"]
    (actual,) = model.signatures["serving_default"](["Café 1"]).values()
    assert actual.tolist() == ["Café".encode()]
    with pytest.raises(tfkit.Error, match="syntax that only TensorFlow reads"):
        tfkit.load(path, tensorflow_fallback=False).signatures["serving_default"](["a"])


def test_a_text_model_is_told_the_way_to_a_device_and_gets_there(tmp_path):
    given = keras.Input((), dtype="string", name="x")
    model = keras.Model(given, vectorization()(given))
    with pytest.warns(UserWarning, match="StringSplitV2.*`tfkit show` gives the commands"):
        path = tfkit.save(model, tmp_path / "m.tflite")
    report = tfkit.lower(path, tmp_path / "small.tflite", partial=True)
    assert report.replaced == {"FlexRaggedTensorToTensor": 1}
    assert len(report.remaining) == 3 and all("tfkit build" in op.remedy for op in report.remaining)
    (actual,) = tfkit.load(report.path).signatures["serving_default"](LINES).values()
    np.testing.assert_array_equal(actual, model(tf.constant(LINES)))
