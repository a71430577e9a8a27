"""Keras files, frozen graphs and MediaPipe bundles, against their own tools."""

import io
import json
import zipfile

import h5py
import keras
import numpy as np
import pytest
import tensorflow as tf
from models.commands import tfkit_command
from models.lite_files import fused_lstm, one_node, stock
from numpy.testing import assert_allclose
from support import CORPUS, needs_corpus, run_python, run_tfkit

import tfkit
from tfkit._formats.bundle import with_members

v1 = tf.compat.v1
X = np.float32([[1, -2, 3], [0.5, 0, -1]])


def only(path, **options):
    (signature,) = tfkit.load(path, **options).signatures.values()
    return signature


@pytest.mark.parametrize("name", ["m.keras", "m.h5", "hdf5.keras"])
def test_a_keras_file_gives_what_keras_gives(tmp_path, name):
    a, b = keras.Input((3,), name="a"), keras.Input((3,), name="b")
    hidden = keras.layers.Dropout(0.5)(
        keras.layers.Dense(4, "relu")(a - b if "h" not in name else a)
    )
    heads = keras.layers.Dense(1, name="price")(hidden), keras.layers.Add(name="both")([a, b])
    model = keras.Model([a, b], heads)
    model.compile("adam", "mse")
    model.save(written := tmp_path / name.replace("hdf5.keras", "m.h5"))
    signature = only(written.rename(tmp_path / name))
    assert [str(spec) for spec in signature.inputs.values()] == ["float32[?, 3]"] * 2
    results = signature(a=X, b=2 * X)
    for key, expected in zip(("price", "both"), model([X, 2 * X]), strict=True):
        assert_allclose(results[key], expected, rtol=1e-5)


def test_a_time_distributed_layer_keeps_its_length(tmp_path):
    layer = keras.layers.TimeDistributed(keras.layers.Dense(2))
    (model := keras.Sequential([keras.Input((None, 3)), layer])).save(tmp_path / "m.keras")
    x = np.random.default_rng(0).random((2, 5, 3), "f4")
    assert_allclose(*only(tmp_path / "m.keras")(x).values(), model(x), atol=1e-6)


def test_options_as_keras_2_wrote_them(tmp_path):
    layers = [keras.layers.DepthwiseConv1D(2), keras.layers.LSTM(2)]
    (model := keras.Sequential([keras.Input((2, 3)), *layers])).save(path := tmp_path / "m.h5")

    def rewrite(**of_lstm):
        with h5py.File(path, "r+") as file:
            config = json.loads(file.attrs["model_config"])
            first, convolution, lstm = (layer["config"] for layer in config["config"]["layers"])
            first.pop("batch_shape", None)
            first["batch_input_shape"], convolution["groups"] = [None, 2, 3], 1
            lstm |= of_lstm
            file.attrs["model_config"] = json.dumps(config)

    rewrite(time_major=False)
    assert_allclose(*only(path)(X[None]).values(), model(X[None]), atol=1e-6)
    for options in ({"time_major": True}, {"time_major": False, "activation": "hard_sigmoid"}):
        rewrite(**options)
        with pytest.raises(tfkit.Error, match="tf_keras"):
            tfkit.load(path)


def test_the_commands_take_a_keras_file(tmp_path):
    model = keras.Sequential([keras.Input((3,), name="x"), keras.layers.Dense(1, name="y")])
    model.save(path := tmp_path / "m.keras")
    assert json.loads(tfkit_command("show", path, "--json").out)["format"] == "keras"
    np.save(tmp_path / "x.npy", X)
    out = tfkit_command("run", path, "--input", tmp_path / "x.npy").out.split()
    assert_allclose(np.float32(out[1:]), np.ravel(model(X)), rtol=1e-5)
    assert [each.name for each in tmp_path.iterdir() if each.suffix != ".npy"] == ["m.keras"]


@pytest.mark.parametrize("name", ["m.keras", "m.h5"])
def test_code_in_a_keras_file_needs_trust(tmp_path, monkeypatch, name):
    monkeypatch.chdir(tmp_path)
    twice = keras.layers.Lambda(lambda x: (open("ran", "w").close(), 2 * x)[1], name="twice")
    inner = keras.Sequential([keras.Input((3,)), twice])
    keras.Sequential([keras.Input((3,)), inner]).save(name)
    (tmp_path / "ran").unlink()
    for command in ("show", "run"):
        assert "in 'twice'" in (error := tfkit_command(command, name).err)
        assert "--trust-code" in error
    assert not (tmp_path / "ran").exists()
    assert_allclose(*only(name, trust_code=True)(X).values(), 2 * X)


@pytest.mark.parametrize(
    "layer",
    [
        {"module": "os", "class_name": "system", "config": {}},
        {"module": "keras", "class_name": "utils.get_file", "config": {}},
        {"module": "builtins", "class_name": "exec", "config": {}},
        {"module": "keras.utils", "class_name": "get_file", "config": {}},
        {"module": "keras.layers", "class_name": "TFSMLayer", "config": {"filepath": "other"}},
        {"class_name": "Lambda", "config": {"function": ["AAAA", None, None]}},
    ],
)
def test_a_config_that_reaches_beyond_keras_layers_needs_trust(tmp_path, layer):
    config = json.dumps({"class_name": "Sequential", "config": {"layers": [layer]}})
    with zipfile.ZipFile(tmp_path / "m.keras", "w") as archive:
        archive.writestr("config.json", config)
    with h5py.File(tmp_path / "m.h5", "w") as file:
        file.attrs["model_config"] = config
    for name in ("m.keras", "m.h5"):
        with pytest.raises(tfkit.Error, match="trust_code=True"):
            tfkit.load(tmp_path / name)


def test_an_hdf5_file_on_which_its_library_never_returns(tmp_path):
    with h5py.File(path := tmp_path / "m.h5", "w") as file:
        file.attrs["model_config"] = "{}"
    content = bytearray(path.read_bytes())
    heap = content.index(b"GCOL")
    content[heap + 16 : heap + 32] = bytes(16)  # a free block of no size
    path.write_bytes(content)
    done = run_tfkit("show", path, check=False, timeout=120)
    assert (done.returncode, "damaged" in done.stderr) == (1, True)


CARRIER = """
import keras, tfkit
op = tfkit.op(lambda x: 3 * x, name="Thrice", inputs=["x: float"], outputs=["y: float"],
              shapes="(...) -> (...)")
keras.Sequential([keras.Input((3,)), tfkit.keras.OpLayer(op)]).save("m.keras")
"""


def test_an_op_that_a_keras_file_carries_is_shown_but_not_run_without_trust(tmp_path):
    (tmp_path / "carrier.py").write_text(CARRIER)
    run_python("import carrier", cwd=tmp_path)
    path = tmp_path / "m.keras"
    assert "3 * x" in tfkit_command("show", path).out
    assert [(op.name, op.runs_with) for op in tfkit.load(path).missing_ops()] == [("Thrice", None)]
    with pytest.raises(tfkit.Error, match="trust_code=True"):
        only(path)(X)
    assert_allclose(*only(path, trust_code=True)(X).values(), 3 * X)


def test_a_registered_class_needs_no_trust(tmp_path):
    @keras.saving.register_keras_serializable("models")
    class Shift(keras.Model):
        def call(self, x):
            return x + 1

    (model := Shift())(X)
    model.save(tmp_path / "m.keras")
    assert_allclose(*only(tmp_path / "m.keras")(X[:1]).values(), X[:1] + 1)
    del keras.saving.get_custom_objects()["models>Shift"]
    with pytest.raises(tfkit.Error, match=r"models>Shift.*--import"):
        tfkit.load(tmp_path / "m.keras")


@pytest.mark.parametrize("name", ["frozen.pb", "frozen.pbtxt"])
def test_a_frozen_graph(tmp_path, name):
    with tf.Graph().as_default() as graph:
        x = v1.placeholder(tf.float32, [None, 3], "in/x")
        gain = v1.placeholder_with_default(2.0, [], "gain")
        v1.placeholder(tf.int64, [None], "labels")
        tf.constant(7, name="left_over")
        best = tf.math.top_k(x, name="top").indices[:, 0]
        names = tf.lookup.KeyValueTensorInitializer([0, 2], ["a", "c"])
        tf.identity(tf.lookup.StaticHashTable(names, "?").lookup(best), "name")
        tf.unique(best, name="unique")
        with tf.control_dependencies([tf.Assert(gain > 0, [gain])]):
            tf.multiply(x, gain, "y")
    tf.io.write_graph(graph, str(tmp_path), name, as_text=name.endswith("txt"))
    signature = only(tmp_path / name)
    assert list(signature.inputs) == ["gain", "in/x", "labels"]
    dtypes = {name: spec.dtype for name, spec in signature.outputs.items()}
    assert dtypes == {"name": "string", "unique:0": "int32", "unique:1": "int32", "y": "float32"}
    results = signature(X)
    assert (results["name"].tolist(), results["y"].tolist()) == ([b"c", b"a"], (2 * X).tolist())
    (function,) = signature._backend.functions().values()
    assert function(tf.constant(3.0), X, tf.constant([0], tf.int64))["name"][0] == b"c"
    assert "frozen graph" in tfkit_command("show", tmp_path / name).out


def test_a_graph_that_is_not_frozen(tmp_path):
    with tf.Graph().as_default() as graph:
        v1.placeholder(tf.float32, []) * tf.Variable(2.0, name="weight")
    tf.io.write_graph(graph, str(tmp_path), "graph.pb", as_text=False)
    with pytest.raises(tfkit.Error, match=r"not frozen.*'weight'"):
        tfkit.load(tmp_path / "graph.pb")


def zipped(files):
    with zipfile.ZipFile(stream := io.BytesIO(), "w") as archive:
        for name, content in files.items():
            archive.writestr(name, content)
    return b"\0\0" + stream.getvalue()


def test_a_bundle_with_a_bundle_in_it(tmp_path):
    absolute, negative = (one_node(tmp_path / op, op).read_bytes() for op in ("ABS", "NEG"))
    lstm = fused_lstm(tmp_path / "lstm")
    inner = zipped({"b.tflite": lstm.read_bytes(), "c.tflite": absolute})
    content = zipped({"a.tflite": absolute, "inner.task": inner, "notes.txt": b"hi"})
    (path := tmp_path / "m.task").write_bytes(content)
    model, x = tfkit.load(path), np.float32([[1, -2, 3, -4]])
    assert list(model.signatures) == ["a", "inner/b", "inner/c"]
    for _ in range(2):
        steps = x.reshape(1, 2, 2)
        assert_allclose(model.signatures["inner/b"](steps)["y"], stock(lstm, steps)[0])
        model.reset()
    assert only(path / "inner.task/c.tflite")(x)["y"].tolist() == [[1, 2, 3, 4]]
    with pytest.raises(tfkit.Error, match=r"has no model 'z'; it has a\.tflite"):
        tfkit.load(path / "z")
    assert "notes.txt" in tfkit_command("show", path).out
    graphs = json.loads(tfkit_command("show", path, "--json").out)["graphs"]
    assert [graph["member"] for graph in graphs][:2] == ["a.tflite", "inner.task/b.tflite"]
    assert "choose one of 'a'" in tfkit_command("run", path).err

    path.write_bytes(changed := with_members(content, {"inner.task/c.tflite": negative}))
    assert tfkit.load(path).signatures["inner/c"](x)["y"].tolist() == (-x).tolist()
    assert [changed.index(each) % 16 for each in (absolute, negative)] == [0, 0]


def test_a_bundle_with_a_nameless_file_is_refused(tmp_path):
    (tmp_path / "m.task").write_bytes(zipped({"@@@": b"hi"}).replace(b"@@@", b"\0@@"))
    with pytest.raises(tfkit.Error, match="has no name"):
        tfkit.load(tmp_path / "m.task")


def test_a_bundle_that_unpacks_to_far_more_is_refused(tmp_path):
    with zipfile.ZipFile(
        tmp_path / "m.task", "w", zipfile.ZIP_DEFLATED, compresslevel=1
    ) as archive:
        archive.writestr("a.tflite", bytes(90 << 20))
    with pytest.raises(tfkit.Error, match="unpacks to far more"):
        tfkit.load(tmp_path / "m.task")


@needs_corpus
def test_public_files(tmp_path):
    bundle = CORPUS / "more/face_landmarker_v2.task"
    signatures = tfkit.load(bundle).signatures
    assert list(signatures) == ["face_detector", "face_landmarks_detector"]
    image = np.random.default_rng(0).random((1, 128, 128, 3), "f4")
    expected = stock(zipfile.ZipFile(bundle).extract("face_detector.tflite", tmp_path), image)
    assert_allclose(signatures["face_detector"](image)["regressors"], expected[0])

    frozen = CORPUS / "more/frozen.pb"
    with tf.Graph().as_default(), v1.Session() as session:
        tf.import_graph_def(v1.GraphDef.FromString(frozen.read_bytes()), name="")
        expected = session.run("output:0", {"X:0": (x := image.ravel()[None, :784])})
    assert_allclose(only(frozen)(x)["output"], expected, rtol=1e-5)
