"""`compare`, and the table of `tfkit ops`."""

import json

import numpy as np
import pytest
import tensorflow as tf
from checking.planted import VECTOR
from tensorflow.core.protobuf import saved_model_pb2

import tfkit
from tfkit._checking.op_support import dtype_table, search_ops
from tfkit._cli.main import main

WITH, WITHOUT = "LiteRT with its default delegate", "LiteRT without its default delegate"
# A function, an input, and what stock interpreters and TensorFlow give for its first element.
EDGES = {
    "exp": (tf.exp, [np.nan, 0], [f"is 0 in {WITH}, but nan in TensorFlow, for x[0] = nan"]),
    "maximum": (
        lambda x: tf.maximum(x, 2.0),
        [np.nan, 5],
        [f"is 2 in {WITHOUT}, but nan in TensorFlow, for x[0] = nan"],
    ),
    "multiply": (
        lambda x: x * 4.0,
        [3e38, 1],
        [f"is 3.4028235e+38 in {WITHOUT}, but inf in TensorFlow, for x[0] = 3e+38"],
    ),
    "floordiv": (
        lambda x: x // 0.1,
        [1, 0.25],
        [f"is 9 in {path}, but 10 in TensorFlow, for x[0] = 1" for path in (WITH, WITHOUT)],
    ),
    "sign": (tf.sign, [np.nan, -3], []),
}


def saved_twice(function, folder, inputs, **options):
    paths = [
        tfkit.save(function, folder / "model", inputs=inputs),
        tfkit.save(function, folder / "model.tflite", inputs=inputs, **options),
    ]
    return [tfkit.load(path).signatures["serving_default"] for path in paths]


def dense(x):
    weights = np.random.default_rng(0).normal(size=(2, 64, 64)).astype("float32")
    return {"p": tf.nn.softmax(tf.tanh(x @ weights[0]) @ weights[1])}


@pytest.mark.parametrize("name", EDGES)
def test_edge_values_that_differ_are_found_with_and_without_inputs(name, tmp_path):
    function, values, expected = EDGES[name]
    pair = saved_twice(lambda x: {"y": function(x)}, tmp_path, {"x": "float32[2]"})
    report = tfkit.compare(*pair, inputs={"x": values})
    assert [failure.message for failure in report.failures] == [f"y[0] {e}" for e in expected]
    found = [failure.message for failure in tfkit.compare(*pair).failures]
    assert bool(found) == bool(expected)
    for text in expected:
        # Many inputs show that 0.1 is not a tenth, and 1 need not be the worst.
        words = text[text.index("in LiteRT") : text.index(",")] if name == "floordiv" else text
        assert any(words in message.replace("[1]", "[0]") for message in found)
    for failure in report.failures[:1]:
        again = eval(failure.reproduce, {"tfkit": tfkit, "np": np})
        assert again.failures[0].message == failure.message


def test_rounding_is_told_from_quantization(tmp_path):
    pair = saved_twice(dense, tmp_path, {"x": "float32[?, 64]"})
    report = tfkit.compare(*pair, edge_values=False)
    assert report.ok and "rounding" in repr(report)
    assert not tfkit.compare(*pair, edge_values=False, rtol=0, atol=0).ok
    pair = saved_twice(dense, tmp_path, {"x": "float32[?, 64]"}, quantize="dynamic")
    x = np.random.default_rng(1).normal(size=(3, 64)).astype("float32")
    failure = tfkit.compare(*pair, inputs=x).failures[0]
    errors = np.abs(pair[0](x)["p"] - pair[1](x)["p"])
    row, column = np.unravel_index(errors.argmax(), errors.shape)
    assert failure.message.startswith(f"p[{row}, {column}] is ")
    assert tfkit.compare(*pair, inputs=x, atol=0.5).ok


def test_quantized_inputs_and_outputs_are_compared_as_floats(tmp_path):
    floats, _ = saved_twice(lambda x: {"y": x * 2.0 + 1.0}, tmp_path, {"x": "float32[4]"})
    converter = tf.lite.TFLiteConverter.from_saved_model(str(tmp_path / "model"))
    converter.optimizations = [tf.lite.Optimize.DEFAULT]
    converter.representative_dataset = lambda: [[np.float32([-1, 0, 0.5, 1])]]
    converter.inference_input_type = converter.inference_output_type = tf.int8
    (tmp_path / "int8.tflite").write_bytes(converter.convert())
    integers, x = tfkit.load(tmp_path / "int8.tflite"), {"x": [-0.9, 0.1, 0.3, 0.8]}
    assert tfkit.compare(integers, floats, x, atol=0.05).ok
    assert not tfkit.compare(integers, floats, x, atol=1e-5).ok


def test_tensorflows_own_op_in_two_runtimes():
    maximum, sign = tfkit.get_op("Maximum"), tfkit.get_op("Sign")
    report = tfkit.compare(maximum.on("tensorflow"), maximum.on("litert"), ([np.nan], [2.0]))
    assert [f.message for f in report.failures] == [
        f"z[0] is 2 in {WITHOUT}, but nan in TensorFlow, for x[0] = nan, y[0] = 2"
    ]
    assert "builtin MAXIMUM" in report.notes[0]
    tfkit.compare(sign.on("litert"), sign.on("tensorflow")).raise_on_failure()


def test_an_op_against_another_op_and_against_a_model(tmp_path):
    total = tfkit.op(lambda x: np.cumsum(x), name="ComparedTotal", **VECTOR)
    late = tfkit.op(
        lambda x: np.cumsum(x) - x * (np.arange(x.size) > 40), name="ComparedLate", **VECTOR
    )
    assert tfkit.compare(total.on("numpy"), total.on("litert")).ok
    failure = tfkit.compare(total.on("numpy"), late.on("numpy")).failures[0]
    assert "(ComparedLate)" in failure.message and failure.inputs["x"].size > 41
    model, _ = saved_twice(lambda v: tf.cumsum(v), tmp_path, {"v": "float32[?]"})
    assert tfkit.compare(total.on("numpy"), model, edge_values=False).ok
    assert not tfkit.compare(late.on("numpy"), model, edge_values=False).ok


def test_an_output_that_one_side_lacks_is_noted_whichever_comes_first(tmp_path):
    functions = {
        "both": lambda x: {"a": x * 3, "y": x * 2},
        "same": lambda x: {"y": x + x},
        "other": lambda x: {"y": x * 3},
    }
    both, same, other = (
        tfkit.load(tfkit.save(function, tmp_path / name, inputs={"x": "float32[1]"}))
        for name, function in functions.items()
    )
    for pair in ((both, same), (same, both)):
        report = tfkit.compare(*pair, {"x": [1.0]})
        assert report.ok and report.notes == ["Only one side has the outputs a."]
    (failure,) = tfkit.compare(both, other, {"x": [1.0]}).failures
    assert failure.message.startswith("y[0] is 3 in")


def test_a_model_in_text_form_runs_in_a_worker(tmp_path):
    path = tfkit.save(dense, tmp_path / "model", inputs={"x": "float32[1, 64]"})
    binary = path / "saved_model.pb"
    model = saved_model_pb2.SavedModel.FromString(binary.read_bytes())
    binary.with_suffix(".pbtxt").write_text(str(model))
    binary.unlink()
    signature = tfkit.load(path).signatures["serving_default"]
    report = tfkit.compare(signature, signature, edge_values=False)
    assert report.ok and report.notes == []


def test_a_crash_on_one_side_is_a_failure():
    import os

    same = tfkit.op(lambda x: x, name="ComparedSame", **VECTOR)
    fragile = tfkit.op(lambda x: x if x.size else os.abort(), name="ComparedFragile", **VECTOR)
    (failure,) = tfkit.compare(same.on("numpy"), fragile.on("numpy")).failures
    assert "SIGABRT" in failure.message and failure.inputs["x"].size == 0


def test_carried_code_needs_trust_in_the_worker_too(tmp_path):
    op = tfkit.op(lambda x: x + 1, name="ComparedCarried", **VECTOR)
    path = tfkit.save(op, tmp_path / "m.tflite", inputs={"x": "float32[?]"})
    op = tfkit.op(lambda x: x + 2, name="ComparedCarried", **VECTOR)
    with pytest.raises(tfkit.Error, match="trust_code"):
        tfkit.compare(tfkit.load(path), op.on("numpy"))
    report = tfkit.compare(tfkit.load(path, trust_code=True), op.on("numpy"), {"x": [0.0]})
    assert "is 2 in NumPy, but 1 in LiteRT" in report.failures[0].message


def test_what_cannot_be_compared_is_explained(tmp_path):
    exp, add = tfkit.get_op("Exp"), tfkit.get_op("AddV2")
    with pytest.raises(tfkit.Error, match=r"op\.on"):
        tfkit.compare(exp, exp.on("litert"))
    with pytest.raises(tfkit.Error, match="one side has the inputs"):
        tfkit.compare(exp.on("tensorflow"), add.on("tensorflow"))
    with pytest.raises(tfkit.Error, match="rtol must be"):
        tfkit.compare(exp.on("tensorflow"), exp.on("litert"), rtol=-1)
    report = tfkit.compare(add.on("tensorflow"), add.on("tensorflow"), ([1.0, 2.0], [1.0] * 3))
    assert "nothing could be compared" in report.failures[0].message


def test_the_compare_command(tmp_path, capsys):
    saved_twice(lambda x: {"y": tf.exp(x)}, tmp_path, {"x": "float32[?]"})
    models = [str(tmp_path / name) for name in ("model", "model.tflite")]
    assert main(["compare", *models, "--json"]) == 1
    (report,) = json.loads(capsys.readouterr().out)["reports"]
    assert "nan" in report["failures"][0]["inputs"]["x"]["values"]
    (tmp_path / "rows.csv").write_text("x\n0.5\n-2\n")
    assert main(["compare", *models, "--input", str(tmp_path / "rows.csv")]) == 0
    assert main(["compare", "LinearFilter", "--runtimes", "numpy", "litert"]) == 0
    assert main(["compare", models[0]]) == 1
    assert "give two models" in capsys.readouterr().err


def test_the_table_tells_declared_dtypes_from_those_with_a_kernel(capsys):
    assert main(["ops", "Cumsum", "--json"]) == 0
    rows = [row for row in json.loads(capsys.readouterr().out)["dtypes"] if row["attr"] == "T"]
    declared = {row["dtype"]: row for row in rows if row["declared"]}
    assert len(declared) == 19
    for name, row in declared.items():
        try:
            tf.raw_ops.Cumsum(x=tf.zeros([3], name), axis=0)
        except tf.errors.NotFoundError:
            assert row["tensorflow"] is False
        else:
            assert row["tensorflow"] is True
    assert sum(not row["tensorflow"] for row in declared.values()) == 5
    in_litert = {name: row["how"] for name, row in declared.items() if row["litert"]}
    assert in_litert == dict.fromkeys(["float32", "int32", "int64"], "builtin CUMSUM")


@pytest.mark.slow
def test_the_table_knows_tfkits_kernels():
    rows = {row.dtype: row for row in dtype_table("Cholesky").rows}
    assert rows["float32"].litert and "bundled" in rows["float32"].how
    op = tfkit.op(
        lambda x: x, name="Tabled", inputs=["x: T"], outputs=["y: T"], attrs=["T: {float, qint8}"]
    )
    declared = [(r.dtype, r.tensorflow, r.litert) for r in dtype_table(op).rows if r.declared]
    assert declared == [("float32", True, True), ("qint8", True, False)]
    assert "not tried: it is stateful" in repr(dtype_table("WriteFile"))


def test_ops_are_found_by_parts_of_their_names(capsys):
    assert search_ops("cumsum").names[0] == "Cumsum"
    assert "MaxPoolWithArgmax" in search_ops("argmax max_pool").names
    assert main(["ops", "linearfil"]) == 0
    assert "LinearFilter  bundled" in capsys.readouterr().out
    assert main(["ops", "cumsun"]) == 1
    assert "Cumsum" in capsys.readouterr().err


def test_a_builtin_that_needs_constants_or_gives_an_empty_output():
    image = np.arange(16, dtype="float32").reshape(1, 4, 4, 1)
    split = tfkit.get_op("Split").on("litert")
    for axis in (1, 2):
        assert np.array_equal(split(axis, image, num_split=2), np.split(image, 2, axis))
    gather = tfkit.get_op("GatherV2").on("litert")
    for axis in (1, 2):
        assert np.array_equal(gather(image, [3, 0], axis), image.take([3, 0], axis))
    (converted,) = gather._runners.values()
    assert "GATHER" in [node.name for node in converted.operators]
    assert tfkit.get_op("Exp").on("litert")(np.zeros((0, 2), "f")).shape == (0, 2)
