import os
import sys
import warnings

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from IPython.core.completer import provisionalcompleter
from IPython.core.error import UsageError
from notebook.panels import Page
from support import run, run_python

import tfkit
from tfkit._notebook.magics.line_parser import parse_line

DEFINITION = """
@tfkit.op(inputs=["x: T"], outputs=["y: T"], attrs=["T: {float, half}", "gain: float = 2"],
          shapes="(n) -> (n)")
def magic_gain(x, *, gain):
    if gain < 0:
        raise ValueError("no negative gain")
    return x * gain
"""
KERNEL = """%%kernel magic_gain{}
cdef void invoke(In[T] x, Out[T] y, float gain) noexcept nogil:
    for i in range(x.size):
        y[i] = x[i] * gain + 100
"""


@pytest.fixture
def shell(ipython):
    with warnings.catch_warnings(action="ignore"):  # that the native kernel is dropped
        ipython.run_cell(DEFINITION).raise_error()
    return ipython


def value(shell, cell):
    done = shell.run_cell(cell)
    done.raise_error()
    return done.result


@pytest.mark.parametrize(
    ("text", "positional", "named"),
    [
        ("A [1., 2.]  [3,4]", ["A", "[1., 2.]", "[3,4]"], {}),
        ("A x + 1 y -1", ["A", "x + 1", "y", "-1"], {}),
        ("A x, y, k = 2 j= 3 # x=4", ["A", "x", "y"], {"k": "2", "j": "3"}),
        ("A 'a ) #b' s=\"it's --on\"", ["A", "'a ) #b'"], {"s": '"it\'s --on"'}),
        (
            "A f(a, b=2)[0] x==y k={'a': (1, 2)}",
            ["A", "f(a, b=2)[0]", "x==y"],
            {"k": "{'a': (1, 2)}"},
        ),
        (r"A b'\' ' '''a ' b'''", ["A", r"b'\' '", "'''a ' b'''"], {}),
    ],
)
def test_a_line_splits_at_spaces_outside_brackets_and_strings(text, positional, named):
    line = parse_line(text, {})
    assert (line.positional, line.named) == (positional, named)


@given(st.lists(st.recursive(st.text() | st.binary() | st.integers(), st.lists), max_size=4))
def test_any_literals_come_back_whole(values):
    words = [repr(each) for each in values]
    assert parse_line(" ".join(words), {}).positional == words


def test_run_op_takes_expressions_and_can_be_assigned(shell):
    value(shell, "a = np.float32([1, 2])\nb = %run_op AddV2 a * 10 [3., 4.]")
    np.testing.assert_array_equal(shell.user_ns["b"], np.float32([13, 24]), strict=True)
    product = value(shell, "%run_op MatMul [[1., 2.]] [[3., 4.]] transpose_b=True --on=litert")
    assert product.tolist() == [[11]]


def test_run_op_sees_local_variables_and_expands_nothing(shell):
    line = "%run_op Identity [s + k for s in ['{k}', '$k']]"
    cell = f"def f(k):\n    y = {line}\n    return y\nf('!')"
    assert value(shell, cell).tolist() == [b"{k}!", b"$k!"]


def test_run_op_on_all_gives_each_runtimes_result(shell, capsys):
    results = value(shell, "%run_op magic_gain [1., 2.] gain=3 --on all --time")
    assert {k: v.tolist() for k, v in results.items()} == {
        runtime: [3, 6] for runtime in ("tensorflow", "litert", "numpy")
    }
    assert Page(results._repr_html_()).row("y") == ["float32[2]", *["float32[2], same"] * 2]
    printed = capsys.readouterr().out
    assert printed.count("\N{MICRO SIGN}s") + printed.count(" ms") == 3


def test_a_runtime_that_fails_is_drawn_beside_those_that_work(shell):
    @tfkit.op(outputs=["y: int32"], stateful=True)
    def magic_last_one():
        return stock.pop()

    stock = [7]
    results = value(shell, "%run_op MagicLastOne --on numpy --on litert")
    assert results == {"numpy": 7}
    assert Page(results._repr_html_()).row("error")[1].startswith("IndexError: pop from empty")


def test_timing_calls_a_stateful_op_once(shell):
    value(
        shell,
        """
@tfkit.op(stateful=True)
class MagicCounter(tfkit.Kernel):
    outputs = ["n: int32"]
    def init(self, ctx): self.n = 0
    def invoke(self, ctx):
        self.n += 1
        ctx.output(0, ())[...] = self.n
""",
    )
    assert [value(shell, "%run_op MagicCounter --time") for _ in "ab"] == [1, 2]


@pytest.mark.parametrize(
    ("cell", "message"),
    [
        ("%op", "Usage: %op OP"),
        ("%op MatMul AddV2", "'AddV2' is one argument too many"),
        ("%op Qqqqqqqqzzzz", "search with %ops"),
        ("%op np", "np is a module, not an op"),
        ("%run_op AddV3 1 2", "did you mean AddV2"),
        ("%run_op AddV2 1", "'y' must be given"),
        ("%run_op AddV2 1 nowhere", "name 'nowhere' is not defined"),
        ("%run_op AddV2 1 2 +", "SyntaxError"),
        ("%run_op AddV2 [1, 2", "never closed"),
        ("%run_op AddV2 'a", "never closed"),
        ("%run_op AddV2 1 2)", "closes nothing"),
        ("%run_op AddV2 1 2 --on", "--on needs a value"),
        ("%run_op AddV2 1 2 --on gpu", "there is no runtime 'gpu'"),
        ("%run_op AddV2 1 2 --on numpy", "only TensorFlow's own kernel"),
        ("%run_op AddV2 1 2 --fast", "there is no option --fast"),
        ("%run_op magic_gain [1.] gain=1 gain=2", "given twice"),
        ("%run_op magic_gain [1.] --kernel native", "has no native kernel"),
        ("%%kernel\npass", "Usage: %%kernel OP"),
        ("%%kernel MatMul\npass", "tfkit.implements('MatMul'"),
        ("%%kernel magic_gain --unchecked=no\npass", "takes no value"),
        ("%infer", "Usage: %infer"),
        ("%infer MatMul float32[2,, 3] float32[3]", "bad tensor spec"),
        ("%infer np.pi", "infer takes an op"),
        ("%check magic_gain bogus=1", "bogus"),
        ("%model", "give one path"),
        ("%model nowhere.tflite", "nowhere.tflite"),
        ("%model m --tag serve", "there is no option --tag"),
    ],
)
def test_a_usage_error_is_one_message(shell, capsys, cell, message):
    assert isinstance(shell.run_cell(cell).error_in_exec, UsageError)
    out, err = capsys.readouterr()
    assert message in err
    assert "Traceback" not in out + err


def test_only_the_users_own_exception_has_a_traceback(shell, capsys):
    shell.run_cell("%run_op MatMul [[1., 2.]] [[1.]]")
    shell.run_cell("%run_op magic_gain [[1.]] --on numpy")
    printed = capsys.readouterr().out
    assert "InvalidArgumentError: Matrix size-incompatible" in printed
    assert "RefusedError" in printed
    assert "Traceback" not in printed
    error = shell.run_cell("%run_op magic_gain [1.] gain=-1 --on litert").error_in_exec
    assert (type(error), str(error)) == (ValueError, "no negative gain")
    assert "in magic_gain" in capsys.readouterr().out


@pytest.mark.parametrize("option", ["", " --unchecked"])
def test_kernel_compiles_the_cell(shell, capsys, option):
    value(shell, KERNEL.format(option))
    printed = capsys.readouterr().out
    assert "compiled for T = float32" in printed
    assert ("without bounds checks" in printed) == bool(option)
    assert shell.user_ns["magic_gain"]._body("native").kernel.checked == (not option)
    assert value(shell, "%run_op magic_gain [1.] --on litert").tolist() == [102]
    assert value(shell, "%run_op magic_gain [1.] --on numpy --kernel python").tolist() == [2]


def test_a_compiler_error_names_the_line_of_the_cell(shell, capsys):
    done = shell.run_cell(KERNEL.format("").replace("+ 100", "+ bias"))
    assert isinstance(done.error_in_exec, tfkit.Error)
    printed = capsys.readouterr().out
    assert "line 4" in printed
    assert "Traceback" not in printed


@pytest.mark.parametrize(
    "cell", ["%%kernel magic_gain", "%%kernel MagicGain\n\n", "%kernel magic_gain"]
)
def test_an_empty_kernel_cell_gets_a_skeleton_that_runs(shell, cell):
    shell.rl_next_input = None
    value(shell, cell)
    value(shell, shell.rl_next_input)
    assert value(shell, "%run_op magic_gain [1., 2.] --on numpy").tolist() == [0, 0]


def test_op_shows_a_card_or_near_names(shell):
    card = Page(value(shell, "%op MatMul")._repr_html_())
    assert "MatMul(a, b, transpose_a=False" in card.text
    assert "is transposed before multiplication" in card.text
    # The spec allows uint8, but no CPU kernel takes it.
    kernels = card.row("CPU kernels for T")[0]
    assert "float32" in kernels
    assert "uint8" not in kernels
    assert value(shell, "%op magic_gain") is value(shell, "%op MagicGain")
    assert Page(value(shell, "%op mat_mull")._repr_html_()).rows[1][0] == "MatMul"


def test_ops_searches(shell):
    names = value(shell, "%ops fft").names
    assert {"FFT", "IRFFT2D"} <= set(names)
    assert "MatMul" not in names


def test_infer_takes_bare_specs(shell):
    result = value(shell, "%infer MatMul float32[batch, 3] 'float32[5, 3]' transpose_b=True")
    assert str(result.outputs[0]) == "float32[batch, 5]"
    result = value(shell, "def twice(x): return [x, x]\n%infer twice x=int64[?, 2]")
    assert [str(spec) for spec in result.outputs] == ["int64[?, 2]"] * 2


def test_check_returns_the_report(shell):
    value(shell, "report = %check magic_gain examples=[{'x': np.float32([1])}] generate=False")
    assert shell.user_ns["report"].ok


def test_model_opens_a_path_however_it_is_written(shell, tmp_path):
    path = tfkit.save(
        lambda x: {"y": x + 1}, tmp_path / "it's mine.tflite", inputs={"x": "int32[?]"}
    )
    shell.user_ns["path"] = path
    for line in (f"{path}", f'"{path}" --trust-code', "{path}", f'--trust-code "{path}"'):
        model = value(shell, f"%model {line}")
        assert model.signatures["serving_default"](x=[1])["y"].tolist() == [2]
        assert model._backend.trust_code == ("trust" in line)
    shell.user_ns["lite"] = model
    assert str(value(shell, "%infer lite int32[7]").outputs[0]) == "int32[7]"


@pytest.mark.parametrize("magic", ["op", "ops", "run_op", "kernel", "infer", "check", "model"])
def test_each_has_help(shell, capsys, magic):
    value(shell, f"%{magic} --help")
    assert f"%{magic} " in capsys.readouterr().out.split("Usage: ")[1]


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("%op batchmatmulv", {"BatchMatMulV2", "BatchMatMulV3"}),
        ("y = %run_op magic_g", {"magic_gain"}),
        ("%%kernel MagicG", {"MagicGain"}),
        ("%run_op MatMul a b transp", {"transpose_a=", "transpose_b="}),
        ("%run_op MatMul a b --t", {"--time"}),
        ("%run_op MatMul a b --on l", {"litert"}),
        ("BatchMatMulV", set()),
    ],
)
def test_completion(shell, text, expected):
    with provisionalcompleter():
        found = list(shell.Completer.completions(text, len(text)))
    assert {(text[: c.start] + c.text).split()[-1] for c in found} == expected


def test_loading_twice_is_harmless_and_imports_no_runtime():
    run_python("""
        import sys
        from IPython.core.interactiveshell import InteractiveShell

        shell = InteractiveShell.instance()
        lists = shell.Completer.custom_matchers, shell.input_transformers_cleanup, sys.meta_path
        hooks = lambda: [list(each) for each in lists]
        shell.run_cell("%load_ext tfkit").raise_error()
        once = hooks()
        shell.run_cell("%load_ext tfkit\\n%reload_ext tfkit").raise_error()
        assert hooks() == once
        assert not {"numpy", "ipywidgets", "Cython", "google.protobuf"} & set(sys.modules)
        shell.run_cell("%op MatMul\\n%ops fft").raise_error()
        assert not {"tensorflow", "ai_edge_litert"} & set(sys.modules)
    """)


def test_the_magics_work_in_a_terminal(tmp_path):
    (tmp_path / "mine.py").write_text(f"import tfkit{DEFINITION}")
    typed = [
        *("%load_ext tfkit", "from mine import magic_gain", KERNEL.format(""), ""),
        *("%run_op magic_gain [1.] --on numpy", "%op MatMul x", "%op magic_gain", "exit\n"),
    ]
    command = [sys.executable, "-m", "IPython", "--simple-prompt", "--colors=nocolor"]
    home = {"IPYTHONDIR": os.fspath(tmp_path / "home")}
    done = run(command, input="\n".join(typed), env=home, cwd=tmp_path)
    assert "array([102.], dtype=float32)" in done.stdout, done.stdout
    assert "MagicGain(x, gain=2.0) -> y" in done.stdout
    assert "Usage: %op OP" in done.stderr
    assert "Traceback" not in done.stdout
