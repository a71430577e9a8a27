"""Standalone libraries."""

import ctypes
import re
import sys
from pathlib import Path

import keras
import numpy as np
import pytest
import scipy.special
import tensorflow as tf
from ai_edge_litert.interpreter import Interpreter, load_delegate
from libraries import standalone
from saving.ops import one_pole, running_total
from support import run, run_python, run_tfkit

import tfkit
from tfkit._cli.main import main
from tfkit._runtimes.litert.adapter import one_node_model

RUNTIMES = pytest.mark.parametrize("runtime", ["tensorflow", "litert"])
VECTOR = {"x": "float32[?]"}


@RUNTIMES
def test_a_model_runs_where_tfkit_cannot_be_imported(runtime, shipped):
    standalone.check(sys.executable, runtime, shipped)


@RUNTIMES
def test_a_one_op_library_is_small_and_needs_only_the_system(runtime, tmp_path):
    library = tfkit.build_library([one_pole], tmp_path / "ops.so", runtime=runtime)
    assert library.stat().st_size < 100_000
    needed = re.findall(r"NEEDED.*\[(.*?)\.so", run(["readelf", "-d", library]).stdout)
    assert "libc" in needed
    assert all(re.fullmatch(r"lib(c|m|dl|pthread|gcc_s|stdc\+\+)|ld-.*", name) for name in needed)
    exported = run(["nm", "-D", "--defined-only", "--format=just-symbols", library]).stdout.split()
    plugin = [
        "TF_AcquireFlexDelegate",
        "tflite_plugin_create_delegate",
        "tflite_plugin_destroy_delegate",
    ]
    assert exported == (plugin if runtime == "litert" else [])


def test_a_c_program_runs_the_saved_model(shipped, tmp_path):
    wheel, program = tf.sysconfig.get_lib(), tmp_path / "program"
    source = Path(__file__).with_name("run_saved_model.c")
    run(["cc", source, f"-I{tf.sysconfig.get_include()}", "-ldl", "-o", program])
    info = tfkit.load(shipped / "model").signatures["filter"]._info
    nodes = [ports[0].tensor.removesuffix(":0") for ports in (info.inputs, info.outputs)]
    done = run(
        [
            program,
            f"{wheel}/libtensorflow_cc.so.2",
            shipped / "tensorflow.so",
            shipped / "model",
            *nodes,
        ]
    )
    assert done.stdout.split() == ["1", "1.5", "1.75"]


def test_loading_a_library_where_its_op_is_defined_breaks_nothing(shipped, tmp_path):
    assert one_pole([1.0, 1.0]).numpy().tolist() == [1, 1.5]
    tf.load_op_library(str(shipped / "tensorflow.so"))
    # Outside TF_LoadLibrary, a second definition would end the process.
    ctypes.CDLL(tfkit.build_library(one_pole, tmp_path / "again.so", runtime="tensorflow"))
    assert tf.function(one_pole)(tf.ones(2), pole=0.25).numpy().tolist() == [1, 1.25]


def test_a_tensorflow_library_says_so_where_there_is_no_tensorflow(shipped):
    done = run_python("import ctypes, sys; ctypes.CDLL(sys.argv[1])", shipped / "tensorflow.so")
    assert "Load TensorFlow first" in done.stderr


def test_flex_nodes_get_the_users_kernel_where_it_fits_and_else_the_bundled_one(tmp_path):
    source = tmp_path / "mine.py"
    source.write_text(
        "import tfkit\n"
        "tfkit.implements('Erf', shapes='(...) -> (...)', supports={'T': ['float64']}, native='''\n"
        "cdef void invoke(In[T] x, Out[T] y) noexcept nogil:\n"
        "    y.fill(42)\n''')\n"
    )
    model = tfkit.save(
        lambda a, b: {"a": tf.math.erf(a), "b": tf.math.erf(b)},
        tmp_path / "m.tflite",
        inputs={"a": "float32[1]", "b": "float64[1]"},
    )
    assert b"FlexErf" in model.read_bytes()
    done = run_tfkit("build", model, "--import", source, "-o", tmp_path / "ops.so")
    assert done.stdout.startswith(str(tmp_path / "ops.so"))
    delegate = load_delegate(tmp_path / "ops.so")
    runner = Interpreter(str(model), experimental_delegates=[delegate]).get_signature_runner()
    outputs = runner(a=np.array([0.5], "float32"), b=np.array([0.5]))
    assert outputs["a"] == pytest.approx(scipy.special.erf(0.5))
    assert outputs["b"] == 42


@pytest.mark.parametrize("name", ["m", "m.tflite"])
def test_a_model_lists_all_that_has_no_native_kernel(name, tmp_path):
    def function(x):
        return running_total(x), one_pole(tf.cast(x, tf.half)), tf.math.bessel_i1e(x)

    model = tfkit.save(function, tmp_path / name, inputs=VECTOR)
    with pytest.raises(tfkit.Error) as caught:
        tfkit.build_library(model, tmp_path / "ops.so")
    assert "ShipRunningTotal: it has no native kernel" in str(caught.value)
    assert re.search("ShipOnePole: .* does not take", str(caught.value))
    assert ("BesselI1e: only TensorFlow" in str(caught.value)) == (name == "m.tflite")
    assert not (tmp_path / "ops.so").exists()


def test_the_command_needs_trust_for_carried_source(shipped, tmp_path):
    words = ["build", shipped / "model.tflite", "-o", tmp_path / "ops.so"]
    refused = run_tfkit(*words, check=False)
    assert refused.returncode == 1
    assert "--trust-code" in refused.stderr
    run_tfkit(*words, "--trust-code")
    assert (tmp_path / "ops.so").read_bytes() == (shipped / "litert.so").read_bytes()


def test_damaged_options_are_an_error_and_never_a_crash(shipped, tmp_path):
    attrs = {"T": one_pole.spec.attrs[0].allowed[0], "pole": 0.25}
    (tmp_path / "node.tflite").write_bytes(one_node_model(one_pole.spec, attrs))
    done = run_python(
        """
        import sys
        import numpy as np
        from ai_edge_litert.interpreter import Interpreter, load_delegate
        from ai_edge_litert.schema_py_generated import Model
        content, delegate = open(sys.argv[1], "rb").read(), load_delegate(sys.argv[2])
        options = bytes(Model.GetRootAs(content).Subgraphs(0).Operators(0).CustomOptionsAsNumpy())
        start, outcomes = content.index(options), set()
        for at in range(start, start + len(options)):
            for value in (0, 0x7F, 0xFF):
                damaged = content[:at] + bytes([value]) + content[at + 1 :]
                interpreter = Interpreter(model_content=damaged, experimental_delegates=[delegate])
                try:
                    interpreter.resize_tensor_input(0, [2])
                    interpreter.allocate_tensors()
                    interpreter.invoke()
                    outcomes.add("ran")
                except RuntimeError as error:
                    outcomes.add("malformed" if "malformed" in str(error) else "refused")
        print(*outcomes)
        """,
        tmp_path / "node.tflite",
        shipped / "litert.so",
    )
    assert {"ran", "malformed"} <= set(done.stdout.split())


@pytest.mark.filterwarnings("ignore:.*defined again")
def test_one_library_serves_several_models(flex_model, shipped, tmp_path):
    models = [flex_model, shipped / "model.tflite"]
    delegate = load_delegate(tfkit.build_library(models, tmp_path / "ops.so"))
    for model in models:
        Interpreter(str(model), experimental_delegates=[delegate]).allocate_tensors()
    spec = {"inputs": ["x: float"], "outputs": ["y: float"], "shapes": "(n) -> (n)"}
    for k in (0, 1):
        source = f"cdef void invoke(In[float] x, Out[float] y):\n    y.fill({k})"
        op = tfkit.op(name="Differs", native=source, **spec)
        models[k] = tfkit.save(op, tmp_path / f"{k}.tflite", inputs=VECTOR)
    with pytest.raises(tfkit.Error, match="different ops named Differs"):
        tfkit.build_library(models, tmp_path / "ops.so", trust_code=True)


def test_the_library_for_an_unchanged_lstm_is_small_and_right(tmp_path):
    model = keras.Sequential([keras.Input((None, 3)), keras.layers.LSTM(4)])
    path = tfkit.save(lambda x: {"y": model(x)}, tmp_path / "m.tflite", inputs="float32[?, ?, 3]")
    assert b"FlexTensorList" in path.read_bytes()
    library = tfkit.build_library(path, tmp_path / "ops.so")
    assert library.stat().st_size < 150_000
    x = np.random.default_rng(0).normal(size=(2, 5, 3)).astype("float32")
    runner = Interpreter(str(path), experimental_delegates=[load_delegate(library)])
    np.testing.assert_allclose(runner.get_signature_runner()(x=x)["y"], model(x), atol=1e-5)


def test_build_says_what_lowering_would_do(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    source = "cdef void invoke(In[float] x, Out[float] y):\n    y.fill(0)"
    spec = {"inputs": ["x: float"], "outputs": ["y: float"], "shapes": "(n) -> (n)"}
    zero = tfkit.op(name="Zero", native=source, **spec)
    zero.register_decomposition(lambda x: 0 * x)
    functions = {
        "my sinh.tflite": lambda x: tf.sinh(x),
        "both.tflite": lambda x: one_pole(zero(x)),
        "pole.tflite": one_pole,
    }
    said = {}
    for name, function in functions.items():
        tfkit.save(function, name, inputs=VECTOR)
        said[name] = main(["build", name, "-o", "ops.so"]), capsys.readouterr().err
    assert said["pole.tflite"] == (0, "")
    assert said["both.tflite"][0] == 0
    assert re.search(
        "--partial` can replace Zero .* needs only ShipOnePole", said["both.tflite"][1]
    )
    assert re.search(
        "(?s)Sinh: .*`tfkit lower 'my sinh.tflite' -o .* no library is needed",
        said["my sinh.tflite"][1],
    )


def test_a_library_does_not_replace_a_model(tmp_path):
    (model := tmp_path / "model.tflite").write_bytes(b"old")
    with pytest.raises(tfkit.Error, match="name the library"):
        tfkit.build_library([one_pole], model, runtime="litert")
    assert model.read_bytes() == b"old"


@pytest.mark.parametrize(
    ("ops", "runtime", "words"),
    [
        ([one_pole], None, "runtime must be 'tensorflow' or 'litert'"),
        ([], "litert", "at least one op"),
        ([np.sort], "litert", "takes ops, their names or a model"),
        ([running_total, "MatMul"], "litert", "(?s)ShipRunningTotal: .*MatMul: "),
        (["Erf"], "tensorflow", "keeps its own kernel"),
        ("absent.tflite", None, "does not exist"),
        ("absent", None, "neither a model's path nor the name of an op"),
    ],
)
def test_bad_arguments_are_explained(ops, runtime, words, tmp_path):
    with pytest.raises(tfkit.Error, match=words):
        tfkit.build_library(ops, tmp_path / "ops.so", runtime=runtime)
