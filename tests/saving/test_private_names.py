"""The attributes of Keras and TensorFlow that saving reads with a default, or assigns.

A rename of one of them raises nothing by itself, so each is held here.
"""

import keras
import pytest
import tensorflow as tf

import tfkit
from tfkit._runtimes.litert import converter


def test_a_field_that_the_converter_lacks_is_an_error():
    with pytest.raises(tfkit.Error, match="lacks _experimental_renamed"):
        converter._set(tf.lite.TargetSpec(), _experimental_renamed=True)


def test_keras_keeps_a_models_inputs_and_head_names_where_saving_looks():
    inputs = {"u": keras.Input((3,), name="u")}
    functional = keras.Model(inputs, keras.layers.Dense(1, name="head")(inputs["u"]))
    assert functional._inputs_struct == inputs
    assert list(functional.output_names) == ["head"]
    sequential = keras.Sequential([keras.Input((3,), name="row"), keras.layers.Dense(1)])
    assert sequential._functional._inputs_struct.name == "row"
    assert all(hasattr(sequential, name) for name in ("add", "trainable_weights", "get_config"))


def test_keras_reads_supports_jit():
    layer = keras.layers.Identity()
    layer.supports_jit = False
    model = keras.Sequential([keras.Input((3,)), layer])
    with pytest.warns(UserWarning, match="jit_compile"):
        model.compile(jit_compile=True)
    assert model.jit_compile is False


def test_a_tables_handle_knows_its_table():
    table = tf.lookup.StaticHashTable(tf.lookup.KeyValueTensorInitializer(["a"], [7]), -1)
    assert table.resource_handle._parent_trackable() is table
