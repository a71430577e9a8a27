"""Loading the ops that a model carries."""

import json
import shutil
import sys
import textwrap

import numpy as np
import pytest
import tensorflow as tf
from saving.ops import one_pole
from support import DATA, run, run_python, run_tfkit

import tfkit

FORMATS = ("", ".tflite")
AUTHOR = """
import sys
import numpy as np
import tfkit

GAIN = {gain}

@tfkit.op(inputs=["x: float"], outputs=["y: float"], attrs={attrs}, shapes="(n) -> (n)")
def ship_gain(x):
    return GAIN * np.abs(x)
"""
SOURCES = {
    "two": AUTHOR.format(gain=2, attrs=[]),
    "three": AUTHOR.format(gain=3, attrs=[]),
    "other": AUTHOR.format(gain=5, attrs=["k: int = 1"]),
}
VECTOR = {"x": "float32[?]"}


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    """Three different ops of one name, each in a module and in both kinds of file."""
    folder = tmp_path_factory.mktemp("trust")
    for name, source in SOURCES.items():
        (folder / f"{name}_ops.py").write_text(source)
    run_python(
        """
        import importlib, tfkit
        for name in ["two", "three", "other"]:
            op = importlib.import_module(f"{name}_ops").ship_gain
            for suffix in ["", ".tflite"]:
                tfkit.save(op, name + suffix, inputs={"x": "float32[?]"})
        """,
        cwd=folder,
    )
    return folder


def in_fresh_process(code, folder):
    prelude = textwrap.dedent("""
        import sys, pytest, tfkit
        def call(model):
            return model.signatures["serving_default"](x=[-1.0])["y"].item()
        """)
    run_python(prelude + textwrap.dedent(code), cwd=folder)


def test_each_model_gets_its_own_op_and_only_with_trust(folder):
    in_fresh_process(
        """
        for suffix in [".tflite", ""]:
            untrusted = tfkit.load("two" + suffix)
            assert list(untrusted.signatures["serving_default"].inputs) == ["x"]
            assert [op.name for op in untrusted.missing_ops() if not op.runs_with] == ["ShipGain"]
            for attempt in (lambda: call(untrusted), untrusted.register_ops):
                with pytest.raises(tfkit.Error, match="(?s)ShipGain.*tfkit show.*trust_code=True"):
                    attempt()
            models = [tfkit.load(n + suffix, trust_code=True) for n in ["two", "three", "other"]]
            assert [call(model) for model in models * 2] == [2, 3, 5] * 2
            assert ("tensorflow" in sys.modules) == (suffix == "")
            with pytest.raises(tfkit.Error, match="trust_code"):
                call(untrusted)  # trust in one model is not trust in another

        import tensorflow as tf
        flat = models[1].signatures["serving_default"].make_call_op()
        assert tf.function(flat)(tf.constant([1.0]))[0].numpy() == 3
        tfkit.save(lambda x: {"y": flat(x)[0] + 1}, "again.tflite", inputs={"x": "float32[?]"})
        assert call(tfkit.load("again.tflite", trust_code=True)) == 4

        import three_ops
        for suffix in [".tflite", ""]:
            same = tfkit.load("three" + suffix)
            assert call(same) == 3
            assert call(tfkit.load("two" + suffix, trust_code=True)) == 2
            with pytest.raises(tfkit.Error, match="trust_code"):
                call(tfkit.load("two" + suffix))
            with pytest.raises(tfkit.Error, match="already has a different op named ShipGain"):
                tfkit.load("two" + suffix, trust_code=True).register_ops()
            three_ops.GAIN = 30
            assert call(same) == 3
            three_ops.GAIN = 3
        """,
        folder,
    )


def test_register_ops_serves_the_stock_loaders(folder):
    in_fresh_process(
        """
        import numpy as np
        from ai_edge_litert.interpreter import Interpreter
        x = np.array([-1], "float32")
        ops = tfkit.load("other.tflite", trust_code=True).register_ops()
        assert ops["ShipGain"] is tfkit.get_op("ShipGain")
        interpreter = Interpreter("other.tflite", experimental_delegates=[tfkit.delegate()])
        assert interpreter.get_signature_runner()(x=x)["y"] == 5

        model = tfkit.load("other", trust_code=True)
        assert call(model) == 5
        assert model.register_ops() == ops and not model.missing_ops()
        import tensorflow as tf
        # A saved tf.numpy_function would be answered by this one.
        tf.function(lambda v: tf.numpy_function(np.negative, [v], tf.float32))(x)
        assert tf.saved_model.load("other").signatures["serving_default"](x=x)["y"].numpy() == 5
        """,
        folder,
    )


def edit_record(model, change):
    file = model / "assets.extra" / "tfkit_ops.json"
    record = json.loads(file.read_text())
    change(record)
    file.write_text(json.dumps(record))


@pytest.mark.parametrize("kind", ["op", "bundled", "implements"])
def test_no_carried_code_runs_without_trust(kind, folder, tmp_path):
    path, mark = shutil.copytree(folder / "two", tmp_path / "m"), tmp_path / "ran"

    def change(record):
        record["ops"][0]["kind"] = kind
        record["ops"][0]["python"]["source"] += f"open({str(mark)!r}, 'w').close()\n"

    edit_record(path, change)
    model = tfkit.load(path)
    signature = model.signatures["serving_default"]
    assert "ShipGain" in repr(model) and "ShipGain" in model._repr_html_()
    for attempt in (
        lambda: signature([1.0]),
        lambda: signature.make_call_op()(tf.ones(1)),
        lambda: tfkit.build_library(model, tmp_path / "ops.so"),
        model.register_ops,
    ):
        with pytest.raises(tfkit.Error, match=r"trust_code|later tfkit"):
            attempt()
    if kind == "op":
        assert [str(spec) for spec in tfkit.infer(signature, "float32[4]").outputs] == [
            "float32[4]"
        ]
    assert not mark.exists()
    if kind == "op":
        tfkit.load(path, trust_code=True).signatures["serving_default"]([1.0])
        assert mark.exists()


@pytest.mark.parametrize(
    ("change", "words"),
    [
        (lambda record: record.update(version=3), "version 3 .* upgrade tfkit"),
        (lambda record: record["ops"][0].pop("inputs"), "damaged .*'inputs'"),
    ],
)
def test_a_record_that_cannot_be_read_stops_calls_but_not_reading(change, words, folder, tmp_path):
    edit_record(shutil.copytree(folder / "two", tmp_path / "m"), change)
    signature = tfkit.load(tmp_path / "m", trust_code=True).signatures["serving_default"]
    assert list(signature.outputs) == ["y"]
    with pytest.raises(tfkit.Error, match=words):
        signature([1.0])


@pytest.mark.parametrize("suffix", FORMATS)
def test_show_prints_the_code_and_imports_no_runtime(suffix, folder):
    done = run(
        [sys.executable, "-X", "importtime", "-m", "tfkit", "show", f"two{suffix}"], cwd=folder
    )
    assert "GAIN = 2" in done.stdout
    assert "return GAIN * np.abs(x)" in done.stdout
    assert " numpy\n" not in done.stderr
    shown = json.loads(run_tfkit("show", f"two{suffix}", "--json", cwd=folder).stdout)
    assert shown["graphs"][0]["carried_ops"][0]["shapes"] == "(n) -> (n)"


def test_native_bundled_and_implemented_ops_load_elsewhere(tmp_path):
    @tfkit.implements("BesselI0e", shapes="(...) -> (...)")
    def bessel(x):
        return np.full_like(x, 42)  # not TensorFlow's answer, to tell whose kernel runs

    simple = tfkit.get_op("SimpleOperation")
    functions = {
        "native": lambda x: {"y": one_pole(x)},
        "bundled": lambda x: {
            "y": x[:2] + simple(tf.as_string(x[0]), [], output1_size=2, output2_suffix="").out1
        },
        "implemented": lambda x: {"y": tf.math.bessel_i0e(x)},
    }
    tfkit.save(functions, tmp_path / "m.tflite", inputs=VECTOR)
    in_fresh_process(
        """
        def results(trust_code):
            for key, signature in tfkit.load("m.tflite", None, trust_code).signatures.items():
                try:
                    yield key, signature([1, 1])["y"].tolist()
                except tfkit.Error as error:
                    yield key, "trust_code" in str(error)
        assert dict(results(False)) == {"bundled": [1, 1.5], "implemented": True, "native": True}
        trusted = dict(results(True))
        assert trusted == {"bundled": [1, 1.5], "implemented": [42, 42], "native": [1, 1.5]}
        """,
        tmp_path,
    )


def test_without_a_compiler_a_carried_op_runs_its_python_kernel(tmp_path):
    op = tfkit.op(np.negative, name="ShipBoth", inputs=["x: float"], outputs=["y: float"])
    op.register_native("""
        cdef void invoke(In[float] x, Out[float] y) noexcept nogil:
            y.assign(x)
    """)
    tfkit.save(op, tmp_path / "m.tflite", inputs=VECTOR)
    in_fresh_process(
        """
        import os
        os.environ["CXX"] = "no-such-compiler"
        with pytest.warns(UserWarning, match="runs its Python kernel.*no-such-compiler"):
            assert call(tfkit.load("m.tflite", trust_code=True)) == 1
        """,
        tmp_path,
    )


def test_a_stock_saver_writes_the_suffixed_name_and_no_code(tmp_path):
    def define(attrs):
        return tfkit.op(
            np.negative, name="ShipStock", inputs=["x: float"], outputs=["y: float"], attrs=attrs
        )

    define([])
    module = tf.Module()
    module.f = tf.function(define(["k: int = 1"]).__call__).get_concrete_function(tf.ones(1))
    tf.saved_model.save(module, str(tmp_path), signatures=module.f)
    assert b"ShipStock_" in (tmp_path / "saved_model.pb").read_bytes()
    assert "carried op" not in repr(tfkit.load(tmp_path))


@pytest.mark.parametrize("suffix", FORMATS)
def test_files_of_the_first_version_still_run(suffix):
    signature = tfkit.load(DATA / f"carried_v1{suffix}", trust_code=True).signatures[
        "serving_default"
    ]
    # The taper weighs by (1, 2, 3) and repeats by `shape`; the native kernel adds `step`.
    assert signature([1, 1, 2])["y"].tolist() == [[11, 12, 16], [11, 12, 16]]
