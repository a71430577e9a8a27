import numpy as np
import pytest
import tensorflow as tf
from lowering import list_programs
from lowering.flex_files import assert_matches, convert, normal, unpack

import tfkit

VARYING = ("ragged", "pushed_and_popped", "scattered", "widening_state")


def assert_fixed(path, x):
    """Microcontrollers trust each stored shape, so each must be the one that a run gives."""
    from ai_edge_litert.interpreter import Interpreter, OpResolverType

    kind = OpResolverType.BUILTIN_WITHOUT_DEFAULT_DELEGATES
    interpreter = Interpreter(str(path), experimental_op_resolver_type=kind)
    interpreter.get_signature_runner()(x=x)
    for index, subgraph in enumerate(unpack(path).subgraphs):
        read = {int(t) for node in subgraph.operators or () for t in node.inputs} - {-1}
        for place, tensor in enumerate(subgraph.tensors):
            assert tensor.shapeSignature is None or -1 not in tensor.shapeSignature
            if place in read:
                actual = interpreter._interpreter.TensorSize(place, index)
                assert list(actual) == list(tensor.shape), tensor.name


@pytest.mark.parametrize(
    "name", ["lstm", "masked", *(n for n in list_programs.ALL if n not in VARYING)]
)
def test_every_size_is_fixed(name, flex, out):
    path, function = flex(name)
    x = normal(2, 600 if name == "scan_backwards" else 70, 4)
    x[0, 2::3] = 0
    tfkit.lower(path, out, shapes={"x": x.shape})
    assert_matches(out, function, [x, -x])
    assert_fixed(out, x)


def test_a_loop_that_the_converter_lowered_itself(tmp_path, out):
    def function(x):
        return {"y": tf.scan(lambda a, row: 0.5 * a + row, x)}

    path = tmp_path / "m.tflite"
    traced = convert(path, function, (None, 4), _experimental_lower_tensor_list_ops=True)
    assert tfkit.lower(path, out, shapes={"x": (9, 4)}).replaced == {}
    assert_matches(out, traced, [normal(9, 4)])
    assert_fixed(out, normal(9, 4))


def test_a_decomposition_sees_the_fixed_sizes(tmp_path, out):
    @tfkit.op(inputs=["x: float"], outputs=["y: float"], shapes="(n) -> (n)")
    def ramped(x):
        return x * np.arange(len(x))

    def function(x):
        return {"y": ramped(tf.reshape(ramped(tf.concat([x, x], 0)), [-1, 2])[:, 0])}

    traced = tf.function(function, input_signature=[tf.TensorSpec([None], name="x")])
    tfkit.save(traced, tmp_path / "m.tflite")
    ramped.register_decomposition(lambda x: x * np.arange(int(x.shape[0]), dtype="float32"))
    tfkit.lower(tmp_path / "m.tflite", out, shapes={"x": [5]}, trust_code=True)
    assert_matches(out, traced, [normal(5)])
    assert_fixed(out, normal(5))


def test_a_size_that_depends_on_values_is_refused_by_name(tmp_path, out):
    path = tmp_path / "m.tflite"
    function = convert(path, lambda x: {"y": tf.sinh(x[x > 0])}, (None,))
    with pytest.raises(tfkit.ModelError, match=r"WHERE .* depends on the inputs' values"):
        tfkit.lower(path, out, shapes={"x": (6,)})
    report = tfkit.lower(path, out, shapes={"x": (6,)}, partial=True)
    assert "Not every size is fixed: WHERE" in report.notes[0]
    assert_matches(out, function, [normal(6), -np.ones(6, "float32")])
