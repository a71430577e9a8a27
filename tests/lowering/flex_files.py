"""Makes Flex files with the stock converter, and runs files in the stock interpreter."""

import tempfile

import keras
import numpy as np
import tensorflow as tf
from ai_edge_litert import schema_py_generated as schema
from ai_edge_litert.interpreter import Interpreter, OpResolverType

ANY = (None, None, 4)


def convert(path, function, shape=ANY, *, model=None, dtype="float32", **settings):
    """`function` takes `x` and gives a dict. `model` is a Keras model that it calls."""
    traced = tf.function(function, input_signature=[tf.TensorSpec(shape, dtype, "x")])
    with tempfile.TemporaryDirectory() as folder:
        if model is None:
            owner = tf.Module()
            functions = [traced.get_concrete_function()]
            converter = tf.lite.TFLiteConverter.from_concrete_functions(functions, owner)
        else:
            archive = keras.export.ExportArchive()
            archive.track(model)
            archive.add_endpoint("serving_default", traced)
            archive.write_out(folder, verbose=False)
            converter = tf.lite.TFLiteConverter.from_saved_model(folder)
        path.write_bytes(with_flex(converter, **settings))
    return traced


def with_flex(converter, **settings):
    sets = tf.lite.OpsSet
    converter.target_spec.supported_ops = [sets.TFLITE_BUILTINS, sets.SELECT_TF_OPS]
    for name, value in {"_experimental_lower_tensor_list_ops": False, **settings}.items():
        setattr(converter, name, value)
    return converter.convert()


def convert_layers(path, *layers, shape=ANY, **settings):
    keras.utils.set_random_seed(0)
    model = keras.Sequential([keras.Input(batch_shape=shape), *layers])
    return convert(path, lambda x: {"y": model(x)}, shape, model=model, **settings)


def runner(path, *, xnnpack=True, key=None):
    kinds = OpResolverType
    kind = kinds.AUTO if xnnpack else kinds.BUILTIN_WITHOUT_DEFAULT_DELEGATES
    interpreter = Interpreter(model_content=path.read_bytes(), experimental_op_resolver_type=kind)
    return interpreter.get_signature_runner(key)


def normal(*shape):
    return np.random.default_rng(sum(shape)).normal(size=shape).astype("float32")


def assert_matches(path, function, inputs, *, atol=1e-5, key=None):
    """One interpreter takes all the inputs in turn, so a size that sticks would show."""
    expected = [function(tf.constant(x)) for x in inputs]
    for xnnpack in (False, True):
        run = runner(path, xnnpack=xnnpack, key=key)
        for x, wanted in zip(inputs, expected, strict=True):
            given = run(x=x)
            assert given.keys() == wanted.keys()
            for name, value in wanted.items():
                assert (given[name].shape, given[name].dtype) == (value.shape, value.numpy().dtype)
                np.testing.assert_allclose(given[name], value.numpy(), rtol=1e-4, atol=atol)


def unpack(path):
    return schema.ModelT.InitFromObj(schema.Model.GetRootAs(path.read_bytes(), 0))


def custom_ops(path):
    return sorted(
        code.customCode.decode() for code in unpack(path).operatorCodes if code.customCode
    )


def time_major(x):
    return tf.transpose(x, [1, 0, 2])
