import re

import pytest
from support import run_tfkit

from tfkit._spec import catalogue
from tfkit.codegen import cpp_wrappers, kernel_skeleton

USER_OPS = '''
import tfkit

@tfkit.op(inputs=["x: float"], outputs=["y: float"], attrs=["gain: float = 2"])
def gen_amplify(x, *, gain):
    """Makes it louder."""
    return gain * x
'''


def test_writes_the_named_ops(tmp_path):
    done = run_tfkit("gen", "MatMul", "Pack", "--category", "Math", "--output", "a/b", cwd=tmp_path)
    assert done.stdout.split() == ["a/b/math_ops.h", "a/b/math_ops.cc"]
    written = tuple((tmp_path / name).read_text("utf-8") for name in done.stdout.split())
    assert written == cpp_wrappers(map(catalogue.find, ["MatMul", "Pack"]), category="math")


def test_all_is_every_public_op(tmp_path):
    run_tfkit("gen", "--all", "--namespace", "mine", cwd=tmp_path)
    header = (tmp_path / "generated_ops.h").read_text("utf-8")
    assert len(re.findall(r"(?m)^absl::Status ", header)) == 1464
    assert "namespace mine {" in header


@pytest.mark.parametrize("names", [[], ["GenAmplify"]])
def test_imported_ops_are_wrapped(tmp_path, names):
    (tmp_path / "mine.py").write_text(USER_OPS)
    run_tfkit("gen", *names, "--import", "mine.py", cwd=tmp_path)
    header = (tmp_path / "generated_ops.h").read_text("utf-8")
    assert re.findall(r"// (.*)\nabsl::Status (\w+)", header) == [
        ("Makes it louder.", "GenAmplify")
    ]
    assert "float gain = 2.0f" in header


@pytest.mark.parametrize(
    ("options", "language"), [([], "cython"), (["--language=python"], "python")]
)
def test_prints_a_skeleton(tmp_path, options, language):
    done = run_tfkit("gen", "--skeleton", "LeakyRelu", *options, cwd=tmp_path)
    assert done.stdout == kernel_skeleton(catalogue.find("LeakyRelu"), language=language)
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ([], "no ops to write"),
        (["Neg", "MatMull"], "did you mean MatMul"),
        (["Neg", "--category", "../x"], "a category is"),
        (["Neg", "Abs", "--skeleton"], "for one op"),
        (["Neg", "--skeleton", "--output", "x"], "--output is for wrappers"),
        (["Neg", "--language", "python"], "goes with --skeleton"),
    ],
)
def test_a_mistake_is_one_message_and_no_files(tmp_path, words, message):
    done = run_tfkit("gen", *words, cwd=tmp_path, check=False)
    assert (done.returncode, done.stdout) == (1, "")
    assert message in done.stderr
    assert "Traceback" not in done.stderr
    assert not list(tmp_path.iterdir())
