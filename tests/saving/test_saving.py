"""What tfkit.save writes, as the stock loaders see it."""

import collections
import functools
import warnings

import keras
import numpy as np
import pytest
import tensorflow as tf
from ai_edge_litert import schema_py_generated as schema
from ai_edge_litert.interpreter import Interpreter
from flatbuffers import flexbuffers
from saving.ops import running_total
from tensorflow.core.protobuf import saved_model_pb2

import tfkit
from tfkit._runtimes.tensorflow import xla
from tfkit.keras import OpLayer

BOTH = pytest.mark.parametrize("name", ["model", "model.tflite"])
X = np.array([[1, 2, 4], [0, -1, 3]], "float32")
ROWS = {"x": "float32[?, 3]"}


def stock(path, key="serving_default"):
    """A signature from a stock loader, as a function from arrays to arrays by name."""
    if path.suffix == ".tflite":
        interpreter = Interpreter(str(path), experimental_delegates=[tfkit.delegate()])
        return interpreter.get_signature_runner(key)
    model = tf.saved_model.load(str(path))

    def call(**inputs):
        outputs = model.signatures[key](**{k: tf.constant(v) for k, v in inputs.items()})
        return {name: tensor.numpy() for name, tensor in outputs.items()}

    return call


def names(path):
    signatures = tfkit.load(path).signatures
    return {key: (list(s.inputs), list(s.outputs)) for key, s in signatures.items()}


def lite_model(path):
    return schema.ModelT.InitFromPackedBuf(path.read_bytes(), 0)


def custom_names(path):
    return [code.customCode.decode() for code in lite_model(path).operatorCodes if code.customCode]


@BOTH
def test_an_op_keeps_its_argument_names_and_saves_without_a_word(name, tmp_path, capfd):
    path = tfkit.save(running_total, tmp_path / "new" / name, inputs=ROWS)
    assert tuple(capfd.readouterr()) == ("", "")
    assert stock(path)(x=X)["y"].tolist() == [[1, 3, 7], [0, -1, 2]]
    assert [file.name for file in path.parent.iterdir()] == [name]


@BOTH
def test_several_signatures_share_variables_and_keep_their_names(name, tmp_path):
    weight = tf.Variable([1.0, 10.0, 100.0])
    result = collections.namedtuple("Result", "zeta alpha")

    def score(b, a):
        return result(running_total(b * weight), b - a)

    functions = {"score": score, "plain": lambda a: {"twice": 2 * a * weight}}
    inputs = {"a": "float32[?, 3]", "b": "float32[?, 3]"}
    path = tfkit.save(functions, tmp_path / name, inputs=inputs)
    assert names(path) == {"plain": (["a"], ["twice"]), "score": (["a", "b"], ["alpha", "zeta"])}
    outputs = stock(path, "score")(a=X * 0, b=X)
    assert outputs["zeta"][0].tolist() == [1, 21, 421]
    assert outputs["alpha"].tolist() == X.tolist()
    assert stock(path, "plain")(a=X)["twice"][0].tolist() == [2, 40, 800]


class Scaler(tf.Module):
    def __init__(self):
        self.gain = tf.Variable(2.0)
        self.table = tf.lookup.StaticHashTable(tf.lookup.KeyValueTensorInitializer(["a"], [7]), -1)

    def __call__(self, x):
        if tf.reduce_sum(x) > 0:
            return running_total(x) * self.gain
        return -x

    @tf.function(input_signature=[tf.TensorSpec([None], tf.string)])
    def look_up(self, Word):
        return {"id": self.table.lookup(Word)}


def test_a_module_saves_its_call_or_its_declared_functions(tmp_path):
    call = stock(tfkit.save(Scaler(), tmp_path / "call", inputs=ROWS))
    assert call(x=X)["output_0"][0].tolist() == [2, 6, 14]
    assert call(x=-X)["output_0"].tolist() == X.tolist()
    path = tfkit.save(Scaler(), tmp_path / "both", inputs={"serving_default": ROWS})
    assert names(path) == {"look_up": (["Word"], ["id"]), "serving_default": (["x"], ["output_0"])}
    assert stock(path, "look_up")(Word=["a", "b"])["id"].tolist() == [7, -1]


def two_heads():
    keras.utils.set_random_seed(0)
    signal, bias = keras.Input((3,), name="signal"), keras.Input((1,), name="bias")
    hidden = keras.layers.Dropout(0.5)(OpLayer(running_total)(keras.layers.Dense(4)(signal)))
    heads = [keras.layers.Dense(k, name=n)(hidden + bias) for k, n in [(2, "zone"), (1, "age")]]
    return keras.Model([signal, bias], heads)


@BOTH
def test_a_keras_model_keeps_its_input_and_head_names(name, tmp_path):
    model = two_heads()
    outputs = stock(tfkit.save(model, tmp_path / name))(signal=X, bias=X[:, :1].copy())
    for head, expected in zip(["zone", "age"], model([X, X[:, :1]]), strict=True):
        np.testing.assert_allclose(outputs[head], expected, rtol=1e-5, atol=1e-5)


class Subclassed(keras.Model):
    def call(self, features):
        return {"sum": features["a"] + features["b"]}


def test_other_kinds_of_keras_model(tmp_path):
    layers = [keras.Input((3,), name="row"), OpLayer(running_total, name="total")]
    path = tfkit.save(keras.Sequential(layers), tmp_path / "a")
    assert names(path) == {"serving_default": (["row"], ["total"])}
    path = tfkit.save(keras.Sequential(layers), tmp_path / "a", inputs={"x": "float32[1, 3]"})
    assert str(tfkit.load(path).signatures["serving_default"].inputs["x"]) == "float32[1, 3]"
    given = {name: keras.Input((3,), name=name) for name in "uv"}
    path = tfkit.save(keras.Model(given, {"d": given["u"] - given["v"]}), tmp_path / "b")
    assert stock(path)(u=X, v=3 * X)["d"].tolist() == (-2 * X).tolist()
    path = tfkit.save(Subclassed(), tmp_path / "c", inputs={"a": "float32[]", "b": "float32[]"})
    assert stock(path)(a=1.0, b=2.0) == {"sum": 3}


def test_nested_and_repeated_keras_heads_are_all_kept(tmp_path):
    x = keras.Input((3,), name="x")
    double, triple = (keras.layers.Rescaling(k, name=n) for k, n in [(2, "double"), (3, "triple")])
    model = keras.Model(x, [double(x), [triple(x), double(-x)]])
    outputs = stock(tfkit.save(model, tmp_path / "model"))(x=X)
    assert {name: y[0, 0] for name, y in outputs.items()} == {
        "double": 2,
        "triple": 3,
        "double_1": -2,
    }


def test_inputs_that_would_be_guessed_or_ignored_are_refused(tmp_path):
    z, a = keras.Input((3,), name="z"), keras.Input((3,), name="a")
    model, row = keras.Model({"z": z, "a": a}, z - a), ROWS["x"]
    for inputs in ({"first": row, "second": row}, [row, row]):
        with pytest.raises(tfkit.Error, match="Keras model"):
            tfkit.save(model, tmp_path / "model", inputs=inputs)
    functions = {"plain": lambda x: x, "scaled": lambda x, gain=1.0: gain * x}
    with pytest.raises(tfkit.Error, match="names 'gian'"):
        tfkit.save(functions, tmp_path / "model", inputs={"x": row, "gian": "float32[]"})


def test_a_list_output_of_one_is_numbered_like_a_longer_one(tmp_path):
    path = tfkit.save(tfkit.get_op("IdentityN"), tmp_path / "model", inputs={"input": [ROWS["x"]]})
    assert names(path) == {"serving_default": (["input_0"], ["output_0"])}


def test_an_asset_travels_in_a_saved_model_and_is_refused_in_a_tflite_file(tmp_path):
    (file := tmp_path / "words.txt").write_text("one two")
    asset = tf.saved_model.Asset(str(file))

    def read(x):
        return {"text": tf.io.read_file(asset)}

    with pytest.raises(tfkit.Error, match=r"can't hold the file words\.txt"):
        tfkit.save(read, tmp_path / "model.tflite", inputs=ROWS)
    path = tfkit.save(read, tmp_path / "model", inputs=ROWS)
    file.unlink()
    assert stock(path)(x=X)["text"] == b"one two"
    assert tfkit.load(path).signatures["serving_default"](x=X)["text"] == b"one two"


def test_a_table_that_the_converter_would_empty_is_refused(tmp_path):
    table = tf.lookup.experimental.MutableHashTable(tf.string, tf.int64, -1)
    table.insert("a", tf.constant(7, tf.int64))
    with pytest.raises(tfkit.Error, match="entries of a mutable hash table"):
        tfkit.save(lambda s: table.lookup(s), tmp_path / "model.tflite", inputs={"s": "string[?]"})


def test_an_op_that_would_be_read_as_a_flex_node_is_refused(tmp_path):
    twin = tfkit.op(name="FlexShipRunningTotal", inputs=["x: float"], outputs=["y: float"])(np.sort)
    with pytest.raises(tfkit.Error, match="from a Flex node of ShipRunningTotal"):
        tfkit.save(lambda x: twin(running_total(x)), tmp_path / "model.tflite", inputs=ROWS)


def test_names_that_are_not_identifiers(tmp_path):
    inputs = {"unit/price": "float32[]", "Count": "float32[]"}
    path = tfkit.save(lambda p, Count: {"Total Due": p - Count}, tmp_path / "m", inputs=inputs)
    signature = tfkit.load(path).signatures["serving_default"]
    assert signature({"unit/price": 5, "Count": 2}) == {"Total Due": 3}
    with pytest.raises(tfkit.Error, match=r"'Unit Price' .* has a space .* 'Unit_Price'"):
        tfkit.save(lambda price: price, tmp_path / "m", inputs={"Unit Price": "float32[]"})


@BOTH
def test_lists_and_attrs_of_a_bundled_op(name, tmp_path):
    op = functools.partial(tfkit.get_op("SimpleOperation"), output1_size=2, output2_suffix="end")
    path = tfkit.save(op, tmp_path / name, inputs={"in0": "string[]", "in1": ["int64[2]"] * 2})
    outputs = tfkit.load(path).signatures["serving_default"](in0="ab", in1_0=[1, 2], in1_1=[5, 6])
    assert {key: value.tolist() for key, value in outputs.items()} == {
        "out0": [0, 1, 2, 3, 4],
        "out1": [0, 0.5],
        "out2": [b"0", b"1", b"end"],
        "out3_0": [2, 3],
        "out3_1": [6, 7],
    }


DROPPED = {
    "size": ("shape", [2, None], None),
    "table": ("tensor", np.array([[1.5, 2]], "float32"), np.array([b"a\xff"], object)),
    "flags": ("list(bool)", [True, False], [False]),
    "kinds": ("list(type)", ["int8", "string"], ["uint16"]),
    "sizes": ("list(shape)", [[1], []], [None]),
    "steps": ("list(int) = [1]", [], [2**40]),
    "kind": ("type", "uint16", "bfloat16"),
    "text": ("string", b"\xff\0z", "é"),
    "words": ("list(string)", ["a", "b" * 300], [b"\0"]),
    "rate": ("float", 0.1, -np.inf),
}


@tfkit.op(
    inputs=["x: float"], outputs=["y: string"], attrs=[f"{k}: {v[0]}" for k, v in DROPPED.items()]
)
def ship_echo(x, **attrs):
    return np.array([repr(attrs[name]).encode() for name in sorted(attrs)], object)


def test_attrs_that_the_converter_drops_survive_and_keep_nodes_apart(tmp_path):
    base = {name: values[1] for name, values in DROPPED.items()}
    cases = {"base": base, **{name: base | {name: DROPPED[name][2]} for name in DROPPED}}

    def function(x):
        return {label: ship_echo(x, **attrs) for label, attrs in cases.items()}

    path = tfkit.save(function, tmp_path / "m.tflite", inputs=ROWS)
    outputs = stock(path)(x=X)
    expected = {label: ship_echo(X, **attrs).numpy().tolist() for label, attrs in cases.items()}
    assert len(set(map(tuple, expected.values()))) == len(cases)
    assert {label: value.tolist() for label, value in outputs.items()} == expected
    assert custom_names(path) == ["ShipEcho"]
    # Someone else's kernel finds the ordinary attrs where the stock converter puts them.
    maps = [
        flexbuffers.Loads(bytes(n.customOptions)) for n in lite_model(path).subgraphs[0].operators
    ]
    assert {options["kind"] for options in maps} == {
        schema.TensorType.UINT16,
        schema.TensorType.BFLOAT16,
    }
    assert ["a", "b" * 300] in [options["words"] for options in maps]


def define_changing(attr):
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        return tfkit.op(
            lambda x, *, k: x * k,
            name="ShipChanging",
            inputs=["x: float"],
            outputs=["y: float"],
            attrs=[attr],
            shapes="(...) -> (...)",
        )


@BOTH
def test_nodes_have_the_plain_name_however_often_the_op_was_defined(name, tmp_path):
    define_changing("k: int = 2")(X)
    op = define_changing("k: float = 3")
    op.register_gradient(lambda node, dy: dy)

    def function(x):
        return tf.while_loop(lambda i, x: i < 2, lambda i, x: (i + 1, op(x)), (0, x))[1]

    path = tfkit.save(function, tmp_path / name, inputs=ROWS)
    content = (path if path.is_file() else path / "saved_model.pb").read_bytes()
    assert op._tensorflow.tensorflow_name != "ShipChanging"
    assert op._tensorflow.tensorflow_name.encode() not in content
    assert b"_tfkit_shapes" not in content
    assert (
        tfkit.load(path).signatures["serving_default"](X)["output_0"].tolist() == (9 * X).tolist()
    )
    if path.is_dir():
        graph = saved_model_pb2.SavedModel.FromString(content).meta_graphs[0].graph_def
        nodes = [n for f in graph.library.function for n in f.node_def if n.op == "ShipChanging"]
        assert {node.attr["k"].f for node in nodes} == {3}
        assert tf.saved_model.experimental.read_fingerprint(str(path)).saved_model_checksum


def test_two_ops_of_one_name_are_refused(tmp_path):
    old, new = define_changing("k: int = 2"), define_changing("k: float = 3")
    with pytest.raises(tfkit.Error, match="two different ops named ShipChanging"):
        tfkit.save(lambda x: old(new(x)), tmp_path / "m", inputs=ROWS)


@pytest.mark.parametrize("stateful", [False, True])
def test_a_node_with_constant_inputs_is_folded_unless_it_is_stateful(stateful, tmp_path):
    op = tfkit.op(
        lambda x: x + 1,
        name=f"ShipFolded{stateful}",
        inputs=["x: float"],
        outputs=["y: float"],
        shapes="(n) -> (n)",
        stateful=stateful,
    )
    path = tfkit.save(lambda x: x + op([1.0, 2.0, 3.0]), tmp_path / "m.tflite", inputs=ROWS)
    assert custom_names(path) == [op.name] * stateful
    assert stock(path)(x=X)["output_0"][0].tolist() == [3, 5, 8]


@BOTH
def test_a_gradient_that_cannot_be_saved_does_not_stop_the_save(name, tmp_path):
    @tf.custom_gradient
    def function(x):
        return running_total(x), lambda dy: tf.numpy_function(np.negative, [dy], tf.float32)

    path = tfkit.save(function, tmp_path / name, inputs=ROWS)
    outputs = tfkit.load(path).signatures["serving_default"](X)
    assert outputs["output_0"][0].tolist() == [1, 3, 7]


def test_a_loop_over_a_growing_list_converts(tmp_path):
    def function(x):
        rows = tf.TensorArray(tf.float32, size=0, dynamic_size=True)
        for row in x:
            rows = rows.write(rows.size(), running_total(row))
        return rows.stack()

    path = tfkit.save(function, tmp_path / "m.tflite", inputs={"x": "float32[?, ?]"})
    assert stock(path)(x=X)["output_0"].tolist() == [[1, 3, 7], [0, -1, 2]]


@BOTH
@pytest.mark.parametrize("callback", [tf.numpy_function, tf.py_function])
def test_a_python_callback_is_refused(name, callback, tmp_path):
    def function(x):
        return tf.cond(x[0, 0] > 0, lambda: callback(np.sort, [x], tf.float32), lambda: x)

    with pytest.raises(tfkit.Error, match=r"numpy_function.*not be in the file.*tfkit\.op"):
        tfkit.save(function, tmp_path / name, inputs=ROWS)
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("function", "name", "options", "words"),
    [
        (running_total, "m", {}, "missing a required argument: 'x'"),
        (lambda x, y: x, "m", {"inputs": {"x": "int32[]", "yy": "int32[]"}}, "does not fit"),
        (running_total, "m", {"inputs": {"x": "float33[2]"}}, "did you mean 'float32'"),
        (running_total, "m", {"inputs": {"x": "int32[2]"}}, "ShipRunningTotal.*int32"),
        (lambda x, X: x, "m", {"inputs": {"x": "int32[]", "X": "int32[]"}}, "differ only in case"),
        (lambda x: tf.RaggedTensor.from_tensor(x), "m.tflite", {"inputs": ROWS}, "is ragged"),
        (lambda x: None, "m", {"inputs": ROWS}, "returns no tensor"),
        (3, "m", {}, "takes an op, a function"),
        ({}, "m", {}, "at least one signature"),
        (tf.Module(), "m", {}, "neither __call__ nor a tf.function"),
        (running_total, "m.keras", {"inputs": ROWS}, "not a .keras file"),
        (running_total, "m", {"inputs": ROWS, "quantize": "dynamic"}, "ends in .tflite"),
        (running_total, "m.tflite", {"inputs": ROWS, "quantize": True}, "must be one of"),
        (running_total, "m.tflite", {"inputs": ROWS, "quantize": "int8"}, "go together"),
    ],
)
def test_bad_arguments_are_explained(function, name, options, words, tmp_path):
    with pytest.raises(tfkit.Error, match=words):
        tfkit.save(function, tmp_path / name, **options)
    assert not list(tmp_path.iterdir())


@BOTH
@pytest.mark.skipif(
    not xla.works(running_total.spec, running_total._rule, {}), reason="no XLA here"
)
def test_an_op_under_jit_compile_is_saved_as_itself(name, tmp_path):
    function = tf.function(lambda x: {"y": 2 * running_total(x)}, jit_compile=True)
    with warnings.catch_warnings(action="error", category=UserWarning):
        path = tfkit.save(function, tmp_path / name, inputs=ROWS)
    assert "np.cumsum" in repr(model := tfkit.load(path))
    assert model.signatures["serving_default"](X)["y"][0].tolist() == [2, 6, 14]


def test_tensorflows_ops_under_jit_compile_convert(tmp_path):
    weight = tf.Variable(2.0)
    function = tf.function(lambda x: {"y": weight * x}, jit_compile=True)
    path = tfkit.save(function, tmp_path / "m.tflite", inputs=ROWS)
    assert stock(path)(x=X)["y"].tolist() == (2 * X).tolist()
