"""`tfkit run` on images, sounds and folders of them."""

import csv
import io
import json
import wave

import numpy as np
import pytest
import tensorflow as tf
from models.commands import tfkit_command
from models.lite_files import LiteFile
from numpy.testing import assert_allclose
from PIL import Image
from support import CORPUS, needs_corpus

PIXELS = np.random.default_rng(0).integers(0, 256, (5, 6, 3), np.uint8)
PNG = tf.io.encode_png(PIXELS).numpy()
SAMPLES = np.int16([0, 1000, -32768, 32767, 5, -5])


def encoded(image, kind="PNG", **options):
    image.save(stream := io.BytesIO(), kind, **options)
    return stream.getvalue()


def wav(samples, rate=8000):
    with wave.open(stream := io.BytesIO(), "wb") as file:
        file.setparams(
            (samples.shape[1] if samples.ndim > 1 else 1, samples.itemsize, rate, 0, "NONE", "")
        )
        file.writeframes(samples.tobytes())
    return stream.getvalue()


@pytest.fixture
def fed(tmp_path):
    """What a model with an input of this shape is given; or the error."""

    def run(shape, name, content, *options, dtype="FLOAT32"):
        file = LiteFile()
        file.graph.outputs.append(file.input("x", shape, dtype))
        (tmp_path / name).write_bytes(content)
        words = "--input", tmp_path / name, "--output", tmp_path / "out.npz", *options
        done = tfkit_command("run", file.write(tmp_path / "m.tflite"), *words)
        run.notes = done.err
        if done.status:
            assert name in done.err
            return done.err
        with np.load(tmp_path / "out.npz") as results:
            assert results["file"].tolist() == [name.encode()]
            return results["x"][0]

    return run


@pytest.mark.parametrize(
    ("shape", "expected"),
    [
        ([1, 5, 6, 3], PIXELS),
        ([-1, -1, -1, 3], PIXELS),
        ([5, 6, 3], PIXELS),
        ([1, 3, 5, 6], PIXELS.transpose(2, 0, 1)),
        ([-1, 90], PIXELS.ravel()),
    ],
)
def test_pixels_go_in_unchanged_on_the_models_axes(fed, shape, expected):
    assert fed(shape, "a.png", PNG).tolist() == expected.tolist()
    assert "--scale 0 1" in fed.notes


def test_images_as_people_save_them(fed):
    image, shape, grey = Image.fromarray(PIXELS), [1, 5, 6, 3], PIXELS[..., 0]
    exif = Image.Exif()
    exif[0x0112] = 6  # to be turned clockwise
    sideways = encoded(Image.fromarray(np.rot90(PIXELS)), exif=exif)
    for content in (encoded(image.convert("RGBA")), encoded(image.quantize(64)), sideways):
        assert fed(shape, "a.PNG", content, dtype="UINT8").tolist() == PIXELS.tolist()
        assert fed.notes == ""
    deep = encoded(Image.fromarray(grey.astype(np.uint16) * 257))
    for content in (encoded(Image.fromarray(grey)), deep):
        assert_allclose(fed(shape, "a.png", content, "--scale", 0, 255), np.dstack([grey] * 3))
        assert_allclose(fed([1, 5, 6], "a.png", content, "--scale", 0, 1), grey / 255, 1e-6)
    assert_allclose(fed([1, 5, 6], "a.png", PNG), PIXELS @ [0.299, 0.587, 0.114], atol=1)
    assert "turned to grey" in fed.notes
    jpeg = tf.io.encode_jpeg(PIXELS, chroma_downsampling=False).numpy()
    expected = tf.io.decode_jpeg(jpeg, dct_method="INTEGER_ACCURATE")
    assert_allclose(fed(shape, "a.jpg", jpeg), expected, atol=1)
    assert fed([-1], "a.jpg", jpeg, dtype="STRING") == jpeg


def test_resizing_and_scaling_only_when_asked(fed):
    assert "is 6 by 5 pixels" in (error := fed([1, 10, 12, 3], "a.png", PNG))
    assert "--resize" in error
    expected = tf.image.resize(PIXELS, (10, 12))
    assert_allclose(fed([1, 10, 12, 3], "a.png", PNG, "--resize"), expected, atol=1)
    assert_allclose(fed([1, -1, -1, 3], "a.png", PNG, "--resize", "12x10"), expected, atol=1)
    assert "give one" in fed([1, -1, -1, 3], "a.png", PNG, "--resize")
    shape = [1, 5, 6, 3]
    assert_allclose(fed(shape, "a.png", PNG, "--scale", -1, 1), PIXELS / 127.5 - 1, atol=1e-6)
    assert "--scale -128 127" in fed(shape, "a.png", PNG, dtype="INT8")
    shifted = fed(shape, "a.png", PNG, "--scale", -128, 127, dtype="INT8")
    assert shifted.tolist() == (PIXELS.astype(int) - 128).tolist()
    assert "neither an image" in fed([1, 1], "a.csv", b"x\n1\n", "--scale", 0, 1)


def test_sounds(fed):
    mono, stereo = wav(SAMPLES), wav(np.stack([SAMPLES, SAMPLES // 2], 1))
    for shape in ([-1], [6], [1, 6], [-1, -1], [6, 1], [1, -1, 1]):
        assert fed(shape, "a.wav", mono).ravel().tolist() == SAMPLES.tolist()
    assert "8000 Hz" in fed.notes
    assert fed([1, 6], "a.wav", mono, dtype="INT16").tolist() == SAMPLES.tolist()
    assert_allclose(fed([-1, 2], "a.wav", stereo, "--scale", -1, 1), tf.audio.decode_wav(stereo)[0])
    assert_allclose(fed([-1], "a.wav", stereo), SAMPLES * 0.75, atol=0.5)
    assert "averaged" in fed.notes
    assert fed([-1], "a.wav", wav(np.uint8([0, 128, 192])), "--scale", -1, 1).tolist() == [
        -1,
        0,
        0.5,
    ]
    assert "has 6 samples" in fed([1, 8], "a.wav", mono)
    assert fed([1, 8], "a.wav", mono, "--resize").tolist() == [*SAMPLES, 0, 0]
    tone = np.sin(np.arange(800) / 10) * 10000
    doubled = fed([-1], "a.wav", wav(tone[::2].astype("i2")), "--sample-rate", 16000)
    assert_allclose(doubled[50:-50], tone[50:-50], atol=20)


@pytest.mark.parametrize(
    ("name", "content", "words"),
    [
        ("a.png", PNG[:60], "cut short"),
        ("a.png", b"", "is empty"),
        ("a.jpg", b"<html>", "not a JPEG or PNG"),
        ("a.wav", wav(SAMPLES)[:-4], "not a whole WAV"),
        ("a.wav", b"ID3" + bytes(50), "not a whole WAV"),
    ],
    ids=range(5),
)
def test_a_bad_file_is_named(fed, name, content, words):
    assert words in fed([-1, -1, -1], name, content)


def test_a_folder(tmp_path):
    file = LiteFile()
    file.node("NEG", [file.input("x", [-1, 1, 1, 1])], [file.output("file", [-1, 1, 1, 1])])
    words = "run", file.write(tmp_path / "m.tflite"), "--input", (folder := tmp_path / "in")
    (folder / "sub").mkdir(parents=True)
    assert "has no .jpg" in tfkit_command(*words).err
    names = ["=1.png", "b2.png", "b10.png", "sub/é, x.png"]
    for value, name in enumerate(names):
        Image.new("L", (1, 1), value).save(folder / name)
    for name in ("._b2.png", "notes.txt"):
        (folder / name).write_text("x")
    for size in ("1", "3"):
        done = tfkit_command(*words, "--batch-size", size, "--output", tmp_path / "out.jsonl")
        assert "ignoring 'notes.txt' in" in done.err
        rows = map(json.loads, (tmp_path / "out.jsonl").read_text().splitlines())
        assert [(row["input_file"], row["file"]) for row in rows] == [
            (name, [[[-value]]]) for value, name in enumerate(names)
        ]
    assert tfkit_command(*words).out.splitlines()[1].startswith("'=1.png,")
    (folder / "c.png").write_text("x")
    done = tfkit_command(*words, "--output", tmp_path / "out.csv")
    assert (done.status, (tmp_path / "out.csv").exists()) == (1, False)
    assert "c.png is not a JPEG or PNG" in done.err


@needs_corpus
def test_a_public_lstm_reads_every_digit():
    words = "--input", CORPUS / "more/digits", "--scale", 0, 1
    out = tfkit_command("run", CORPUS / "more/trained_lstm.tflite", *words).out
    _, *rows = csv.reader(io.StringIO(out))
    read = {name: np.argmax(np.float32(scores)) for name, *scores in rows}
    assert read == {f"sample{digit}.png": digit for digit in range(10)}
