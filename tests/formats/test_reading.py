"""`tfkit.load` and `tfkit show`, up to the first call."""

import json
import os
import shutil
import subprocess
import zipfile

import h5py
import numpy as np
import pytest
import tensorflow as tf
from ai_edge_litert.interpreter import Interpreter
from models.builders import function, save, spec
from models.commands import tfkit_command
from support import run_python

import tfkit
from tfkit._runtimes.tensorflow.op_library import explain_undefined_symbol

LFS = "version https://git-lfs.github.com/spec/v1\noid sha256:00\nsize 12\n"


def shown(path, *options):
    return json.loads(tfkit_command("show", path, "--json", *options).out)


def test_reading_imports_nothing_heavy(saved):
    code = """
        import sys
        from tfkit._cli.main import main
        for path in sys.argv[1:]:
            assert main(["show", path]) == 0
            print("heavy:", *sorted({"numpy", "tensorflow", "google.protobuf"} & set(sys.modules)))
    """
    paths = map(saved, ["examples", "unknown_ops", "plain.tflite", "graph_mode"])
    out = run_python(code, *paths).stdout
    heavy = [line for line in out.splitlines() if line.startswith("heavy:")]
    assert heavy[:3] == ["heavy:"] * 3
    assert "google.protobuf" in heavy[3]  # for the .pbtxt
    assert "tensorflow" not in heavy[3]
    assert "op catalogue of TensorFlow 2." in out
    assert "Sinq" in out


def test_tags(saved):
    path = saved("graph_mode")
    assert tfkit.load(path).tags == ("serve",)
    for tags in ("gpu, serve", ["serve", "gpu"], {"gpu", "serve"}):
        assert list(tfkit.load(path, tags).signatures) == ["other"]
    for tags in ("", []):
        assert tfkit.load(path, tags).signatures["bare"]([[0, 1]])["y"].tolist() == [[100, 103]]
    with pytest.raises(
        tfkit.Error, match=r"\['train'\].*\['serve'\] or \['serve', 'gpu'\] or \[\]"
    ):
        tfkit.load(path, "train")
    assert [graph["tags"] for graph in shown(path)["graphs"]] == [["serve"], ["serve", "gpu"], []]
    assert len(shown(path, "--tags", "")["graphs"]) == 1


def test_a_serving_folder_gives_its_highest_whole_version(saved, tmp_path):
    shutil.copytree(saved("bill"), tmp_path / "9")
    shutil.copytree(saved("fees"), tmp_path / "10")
    (tmp_path / "11").mkdir()
    model = tfkit.load(tmp_path)
    assert (model.path, list(model.signatures)) == (tmp_path / "10", ["fee"])
    assert tfkit.load(tmp_path / "9" / "saved_model.pb").path == tmp_path / "9"


def test_signatures_are_a_mapping(saved):
    signatures = tfkit.load(saved("fees")).signatures
    assert "serving_default" not in signatures
    with pytest.raises(KeyError, match="choose one of 'fee'") as caught:
        signatures["serving_default"]
    assert isinstance(caught.value, tfkit.Error)
    assert signatures["fee"].inputs["BasketValue"] == tfkit.TensorSpec(
        "BasketValue", "float32", (None, 1)
    )


def test_the_function_in_the_object_graph(saved):
    ours = tfkit.load(saved("plain")).signatures
    theirs = tf.saved_model.load(saved("plain")).signatures
    assert ours["odd"].function.arguments == tuple(theirs["odd"]._arg_keywords)
    assert ours["serving_default"].function.captures == ("weights",)
    assert "signature_wrapper" in ours["odd"].function.name


def test_parts_are_labelled(saved):
    text = tfkit_command("show", saved("composite")).out
    for label in ("probably the row_splits of ragged 'r'", "dense_shape of sparse 'twice'"):
        assert label in text


def test_tflite_names_have_their_tensor_indices(saved):
    path = saved("bill.tflite")
    theirs = Interpreter(str(path))._get_full_signature_list()["serving_default"]
    (graph,) = shown(path)["graphs"]
    for side in ("inputs", "outputs"):
        ours = graph["signatures"]["serving_default"][side]
        assert {name: port["index"] for name, port in ours.items()} == theirs[side]
    lines = tfkit_command("show", path).out.splitlines()
    (line,) = [line for line in lines if " output_9 " in line]
    assert line.split()[3] == str(theirs["outputs"]["output_9"])
    assert graph["ships_without"] == {"tensorflow": True, "python": True}


def test_names_are_escaped_in_html(tmp_path):
    save(str(tmp_path), key=function(lambda x: {"<b>": x}, spec("x", [])))
    model = tfkit.load(tmp_path)
    for drawn in (model, model.signatures, model.signatures["key"]):
        assert "&lt;b&gt;" in drawn._repr_html_()


def foreign_files(folder, saved):
    def written(name, content):
        path = folder / name
        path.parent.mkdir(exist_ok=True)
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return path

    with zipfile.ZipFile(folder / "m.keras", "w") as archive:
        archive.writestr("config.json", "{}")
    h5py.File(folder / "m.h5", "w").close()
    os.mkfifo(folder / "pipe")
    proto = (saved("fees") / "saved_model.pb").read_bytes()
    text = (saved("graph_mode") / "saved_model.pbtxt").read_bytes()
    graph = tf.function(lambda: tf.ones(1)).get_concrete_function().graph.as_graph_def()
    yield folder / "absent", "does not exist"
    yield folder / "pipe", "not a regular file"
    yield folder / "m.keras", "Keras"
    yield folder / "m.h5", "HDF5"
    yield written("lfs.tflite", LFS), "git lfs pull"
    yield written("lfs/saved_model.pb", LFS).parent, "git lfs pull"
    yield written("empty/saved_model.pb", b"").parent, "is empty"
    yield written("cut/saved_model.pb", proto[:-100]).parent, "cut short"
    yield written("text/saved_model.pbtxt", text[:5000]).parent, "cut short"
    yield written("cut.tflite", saved("plain.tflite").read_bytes()[:-100]), "cut short"
    yield written("cut.pb", graph.SerializeToString()[:-9]), "cut short"
    yield written("cut.task", (folder / "m.keras").read_bytes()[:-9]), "cut short"
    yield written("cut.keras", (folder / "m.keras").read_bytes()[:-9]), "cut short"
    yield written("cut.h5", (folder / "m.h5").read_bytes()[:50]), "cut short"
    yield written("none.task", (folder / "m.keras").read_bytes()), "without a .tflite"
    yield written("m.zip", (folder / "m.keras").read_bytes()), "unpack it"
    yield written("notes.txt", "hello"), "neither"
    yield written("weights/checkpoint", "").parent, "training checkpoint"
    yield folder, "did you mean"


def test_a_missing_cut_or_foreign_file_gets_one_line(saved, tmp_path):
    for path, words in foreign_files(tmp_path, saved):
        for command in ("show", "run"):
            status, out, err = tfkit_command(command, path)
            assert (status, out, err.count("\n")) == (1, "", 1)
            assert str(path) in err
            assert words in err


@pytest.mark.parametrize(
    ("content", "words"), [(None, "is missing"), (LFS, "git lfs pull"), ("cut", "cannot load")]
)
def test_damaged_variables(saved, tmp_path, content, words):
    path = shutil.copytree(saved("plain"), tmp_path / "model")
    index = path / "variables" / "variables.index"
    index.write_text(content) if content else index.unlink()
    with pytest.raises(tfkit.Error, match=words):
        tfkit.load(path).signatures["serving_default"]([[1, 2, 3]])


def test_a_model_that_is_replaced_after_loading(saved, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    shutil.copytree(saved("plain"), "model")
    shutil.copy(saved("plain.tflite"), "m.tflite")
    model, moved, lite = tfkit.load("model"), tfkit.load("model"), tfkit.load("m.tflite")
    monkeypatch.chdir("/")
    assert moved.signatures["double"]([2])["m"] == [4]
    shutil.copytree(saved("bill"), tmp_path / "model", dirs_exist_ok=True)
    (tmp_path / "m.tflite").write_bytes(b"")
    assert lite.signatures["double"]([2])["m"] == [4]
    assert moved.signatures["serving_default"]([[1, 2, 3]])["y"] == [[321]]
    with pytest.raises(tfkit.Error, match="load it again"):
        model.signatures["double"]([2])


def test_memory_stays_flat_on_a_graph_of_many_constants(saved, tmp_path):
    model = tf.compat.v1.MetaGraphDef()
    value = tf.make_tensor_proto(np.ones(2000, np.float32))
    for number in range(12_000):
        model.graph_def.node.add(name=f"c{number}", op="Const").attr["value"].tensor.CopyFrom(value)
    body = model.SerializeToString()
    size = bytes(len(body) >> shift & 127 | 128 * (shift < 21) for shift in (0, 7, 14, 21))
    (tmp_path / "saved_model.pb").write_bytes(b"\x08\x01\x12" + size + body)
    code = """
        import re, sys, tfkit
        tfkit.load(sys.argv[1])
        print(re.search(r"VmHWM:\\s*(\\d+)", open("/proc/self/status").read())[1])
    """
    assert len(body) > 90e6
    assert int(run_python(code, tmp_path).stdout) < 50e3


OLD_ABI = """
#include <string>
namespace tensorflow { struct OpDefBuilder { OpDefBuilder &Output(std::string); }; }
static auto &used = tensorflow::OpDefBuilder().Output("y: float");
"""


@pytest.mark.skipif(not shutil.which("g++"), reason="needs g++")
@pytest.mark.parametrize(
    ("source", "flag", "words"),
    [
        (OLD_ABI, "0", ["OpDefBuilder::Output(std::string)", "_GLIBCXX_USE_CXX11_ABI=0"]),
        (OLD_ABI, "1", ["OpDefBuilder::Output(std::__cxx11", "-l:libtensorflow_framework.so.2"]),
        ("int helper(int); static int used = helper(1);", "1", ["helper(int)", "left out"]),
    ],
    ids=["old ABI", "not linked", "own symbol"],
)
def test_an_op_library_with_an_undefined_symbol(saved, tmp_path, source, flag, words):
    library = tmp_path / "ops.so"
    command = ["g++", "-shared", "-fPIC", f"-D_GLIBCXX_USE_CXX11_ABI={flag}", "-xc++", "-"]
    subprocess.run([*command, "-o", library], input=source, text=True, check=True)
    done = tfkit_command("show", saved("fees"), "--op-library", library)
    assert done.status == 1
    assert [word for word in words if word not in done.err] == []


def test_a_symbol_of_another_release():
    message = "x.so: undefined symbol: _ZN4absl12lts_202106116StatusC1Ev"
    assert "absl::lts_20210611::Status::Status()" in explain_undefined_symbol(message)
    assert "another release" in explain_undefined_symbol(message)


def test_a_failing_import_names_its_line(saved, tmp_path):
    (tmp_path / "json.py").write_text("x = 1\n1 / 0\n")
    done = tfkit_command("show", saved("fees"), "--import", tmp_path / "json.py")
    assert "ZeroDivisionError" in done.err
    assert "json.py, line 2" in done.err
    assert "No module named" in tfkit_command("show", saved("fees"), "--import", "no_such").err
