"""`signature.trace`."""

import numpy as np
import pytest
from support import DATA

import tfkit
from tfkit._introspection.layers import Layers

X = np.random.default_rng(1).normal(size=(3, 8, 8, 3)).astype("float32")
CORPUS = DATA.parents[2] / "shared" / "corpus"


def signature_of(function, path, **inputs):
    tfkit.save(function, path, inputs=inputs)
    return tfkit.load(path).signatures["serving_default"]


@pytest.mark.parametrize(("form", "atol"), [("saved", 1e-5), ("float", 1e-5), ("int8", 0.1)])
def test_each_layers_output_is_what_keras_gives(convnet, form, atol):
    import keras

    names = ["relu", "add", "flatten", "hidden", "logits", "probs"]
    outputs = {name: convnet.keras.get_layer(name).output for name in names}
    expected = keras.Model(convnet.keras.input, outputs)(X)
    signature = getattr(convnet, form)
    trace = signature.trace(x=X)
    for name in names:
        np.testing.assert_allclose(trace[name], expected[name], atol=atol, err_msg=name)
    seen = set(trace) - {name for node in trace.nodes for name in node.outputs}
    for node in trace.nodes:
        assert seen.issuperset(node.inputs), "it reads what has not been made yet"
        seen.update(node.outputs)
    assert seen == set(trace) and all(isinstance(trace[name], np.ndarray) for name in trace)
    layers = {layer for node in trace.nodes for layer in node.layers}
    assert layers == {"conv_1", "norm", "mix", "gate", *names}
    assert trace.first_nonfinite is None and "hidden" in repr(trace) and trace._repr_html_()


def test_a_fused_node_has_its_weights_and_a_quantized_tensor_its_range(convnet):
    trace = convnet.int8.trace(X)
    conv = next(node for node in trace.nodes if node.op == "CONV_2D")
    assert (conv.layer, set(conv.layers)) == ("conv_1", {"conv_1", "norm", "relu"})
    held = trace.ranges[conv.outputs[0]]
    assert (held.low, held.dtype) == (0, "int8") and held.high == pytest.approx(255 * held.scale)
    mix = next(node for node in trace.nodes if node.layer == "mix")
    kernel = convnet.keras.get_layer("inner").get_layer("mix").kernel.numpy()
    np.testing.assert_allclose(trace[mix.inputs[1]], kernel.transpose(3, 0, 1, 2), atol=0.01)


@pytest.mark.parametrize("form", ["saved", "float"])
def test_only_chosen_nodes(convnet, form):
    signature = getattr(convnet, form)
    trace = signature.trace(X, only=["gate"])
    assert [node.layer for node in trace.nodes] == ["gate"] and len(trace) == 4
    np.testing.assert_allclose(trace["gate"], signature.trace(X)["gate"], atol=1e-6)
    with pytest.raises(KeyError, match="no tensor 'hidden'"):
        trace["hidden"]
    with pytest.raises(tfkit.ArgumentError, match=r"'gates'.*did you mean 'gate'"):
        signature.trace(X, only="gates")
    with pytest.raises(tfkit.ArgumentError, match="must have shape"):
        signature.trace(X[0, 0])


@pytest.mark.parametrize("name", ["m", "m.tflite"])
def test_flex_and_custom_nodes_loops_and_the_first_nan(tmp_path, name):
    import tensorflow as tf

    triple = tfkit.op(
        lambda x: x * 3,
        name="TraceTriple",
        inputs=["x: float"],
        outputs=["y: float"],
        shapes="(n) -> (n)",
    )

    def model(x):
        y = tf.math.log(triple(tf.math.cosh(x, name="bend")) - 4, name="bad")
        return {"y": tf.while_loop(lambda i, y: i < 3, lambda i, y: (i + 1, y * 2), (0, y))[1]}

    x = np.array([0, 2], "float32")
    signature = signature_of(model, tmp_path / name, x="float32[?]")
    trace = signature.trace(x)
    custom = next(node for node in trace.nodes if node.op.startswith("TraceTriple"))
    np.testing.assert_allclose(trace[custom.inputs[0]], np.cosh(x), rtol=1e-6)
    np.testing.assert_allclose(trace[custom.outputs[0]], 3 * np.cosh(x), rtol=1e-6)
    np.testing.assert_allclose(trace["y"], [np.nan, 8 * np.log(3 * np.cosh(2) - 4)], rtol=1e-5)
    assert trace.first_nonfinite.name == "bad" and "first NaN" in repr(trace)
    assert "nodes inside it are not shown" in trace.notes[0]
    ran_by = {node.op: node.ran_by for node in signature.profile(x + 2).nodes}
    if name.endswith(".tflite"):
        assert (ran_by["FlexCosh"], ran_by["TraceTriple"]) == ("TensorFlow", "your kernel")


@pytest.mark.parametrize("name", ["m", "m.tflite"])
def test_a_trace_starts_from_the_first_state_and_leaves_the_models_alone(tmp_path, name):
    import tensorflow as tf

    module = tf.Module()
    module.total = tf.Variable(10.0)
    module.add = tf.function(lambda x: {"y": module.total.assign_add(x) * 2}, [tf.TensorSpec([])])
    tfkit.save(module, tmp_path / name)
    signature = tfkit.load(tmp_path / name, state="keep").signatures["serving_default"]
    assert signature(1.0)["y"] == 22
    assert [signature.trace(5.0)["y"] for _ in range(2)] == [30, 30]
    signature.profile(1.0)
    assert signature(1.0)["y"] == 24


@pytest.mark.skipif(not CORPUS.is_dir(), reason="the corpus is not here")
@pytest.mark.parametrize(
    "name",
    [
        "more/selfie_segmentation.tflite",
        "more/trained_lstm.tflite",
        "more/frozen.pb",
        "tflite/multi_signatures.tflite",
        "tflite/string_with_signature.tflite",
        "saved_models/litert_control_flow_v1",
        "saved_models/rust_regression_tf1",
        "saved_models/vespa_dropout_pbtxt",
        "saved_models/rust_train_tf2",
        "saved_models/tfjs_multi_output",
    ],
)
def test_public_models_give_the_outputs_of_a_plain_call(name):
    from tfkit._models.sample_inputs import accepted_samples

    for signature in tfkit.load(CORPUS / name, state="reset").signatures.values():
        (sample,) = accepted_samples(signature.inputs, signature, sizes=[(1, 4)])
        trace = signature.trace(sample.inputs)
        for key, expected in sample.outputs.items():
            if expected.dtype == object:
                np.testing.assert_array_equal(trace[key], expected)
            else:
                np.testing.assert_allclose(trace[key], expected, atol=1e-3)
        assert all(trace[tensor] is not None for tensor in trace) and repr(trace)
        assert repr(signature.profile(sample.inputs))


@pytest.mark.parametrize(
    ("names", "layers"),
    [
        (["m/bn/batchnorm/mul_1", "m/d/Tensordot/Reshape", "m/Add"], ["bn", "d", None]),
        (
            ["m/Conv1/convolution", "m/Softmax/Softmax", "m/f/Reshape/shape"],
            ["Conv1", "Softmax", "f"],
        ),
        (["m/mha/query/einsum/Einsum", "m/mha/Mul"], ["mha", "mha"]),
        (["m/enc/d/MatMul", "m/dec/d/MatMul", "m/dec/add/Add"], ["enc/d", "dec/d", "add"]),
        (["StatefulPartitionedCall/m/d/BiasAdd:0", "dense/MatMul", "Exp"], ["d", "dense", None]),
    ],
)
def test_layers_are_read_from_names(names, layers):
    assert [(*Layers(names).of(name), None)[0] for name in names] == layers
