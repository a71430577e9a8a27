import itertools
import os
import signal

import numpy as np
import pytest
from notebook.panels import change, control, page

import tfkit
from tfkit._notebook import op_worker


@pytest.fixture(scope="module")
def scale():
    @tfkit.op(
        inputs=["x: T", "offset: T"],
        outputs=["y: T"],
        attrs=["T: {float, double, int32}", "gain: int = 2"],
        shapes="(..., n), (n) -> (..., n)",
    )
    def panel_scale(x, offset, *, gain):
        if gain == 13:
            raise ValueError("unlucky <gain>")
        return x * gain + offset

    return panel_scale


def values(shown):
    """The first output's values in each runtime."""
    return [cell for cell in shown.rows[2] if cell]


def test_outputs_follow_the_controls(scale):
    panel = tfkit.explore(scale)
    shown = change(
        panel, T="int32", gain=5, n=3, x="ascending", offset="ones", **{"sizes of ...": ""}
    )
    assert shown.rows[0] == ["", "inferred", "tensorflow", "litert", "numpy"]
    assert shown.row("y") == ["int32[3]", "int32[3]", "int32[3], same", "int32[3], same"]
    assert values(shown) == ["[ 1  6 11]"] * 3
    assert all(cell.endswith("s") for cell in shown.row("time")[1:])
    assert change(panel, tensorflow=False).rows[0][2:] == ["litert", "numpy"]


def test_a_kernels_error_is_shown_in_place_and_goes_away(scale):
    panel = tfkit.explore(scale)
    errors = change(panel, gain=13).row("error")
    assert len(errors) == 3
    assert all("ValueError: unlucky <gain>\nin panel_scale, line" in e for e in errors)
    assert "unlucky" not in change(panel, gain=1).text


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"n": -1}, "the size n must be"),
        ({"sizes of ...": "2, two"}, "such as 2, 3"),
        ({"n": 10**11}, "a pattern fills at most 10,000,000"),
        ({"x": "typed values", "x values": "print('ran')"}, "must be a Python literal"),
        ({"x": "typed values", "x values": "['a']"}, "input 'x'"),
    ],
)
def test_a_bad_entry_is_explained(scale, changes, message):
    assert message in change(tfkit.explore(scale), **changes).text


def test_a_variable_sets_dtype_and_sizes_and_is_followed(ipython, scale):
    panel = tfkit.explore(scale)
    ipython.run_cell("table = np.full((1, 2), 4.0)")
    shown = change(panel, offset="zeros", x="variable table")
    assert shown.row("y")[0] == "float64[1, 2]"
    assert (control(panel, "n").value, control(panel, "n").disabled) == (2, True)
    ipython.run_cell("table = np.full(3, 5.0)")
    assert values(page(panel)) == ["[10. 10. 10.]"] * 3
    ipython.run_cell("del table")
    assert "the variable table no longer exists" in page(panel).text
    hooks = len(ipython.events.callbacks["post_run_cell"])
    panel.close()
    assert len(ipython.events.callbacks["post_run_cell"]) == hooks - 1


def test_a_new_native_kernel_is_held_against_the_python_one(ipython):
    @tfkit.op(inputs=["x: float"], outputs=["y: float"], shapes="(n) -> (n)")
    def panel_copy(x):
        return x

    panel = tfkit.explore(panel_copy)
    change(panel, x="ones")
    ipython.run_cell(
        "%%kernel PanelCopy\ncdef void invoke(In[float] x, Out[float] y) noexcept nogil:\n"
        "    y.assign(x)\n    y[2] = 7"
    ).raise_error()
    shown = page(panel)
    assert shown.rows[0][-1] == "numpy, Python kernel"
    assert shown.row("y")[-2:] == ["float32[3], differs", "float32[3]"]
    assert "in 1 of 3 elements\nat [2]: 7.0 against 1.0" in shown.text


def test_each_kind_of_attr_reaches_the_kernel():
    @tfkit.op(
        outputs=["text: string"],
        attrs=[
            "flag: bool = true", "mode: {'a', 'b'} = 'b'", "word: string = 'hi'", "axes: list(int)",
            "top: float = inf", "big: int = 9223372036854775807", "form: shape",
            "kinds: list(type)",
        ],
    )  # fmt: skip
    def panel_attrs(*, flag, mode, word, axes, top, big, form, kinds):
        seen.append((flag, mode, word, axes, top, big, tuple(form), kinds))
        return b""

    seen = []
    panel = tfkit.explore(panel_attrs)
    assert seen[-1][:3] + seen[-1][4:6] == (True, b"b", b"hi", np.inf, 2**63 - 1)
    typed = {"axes": "[4, 5]", "top": "-inf", "big": "7", "form": "[1, 2]", "kinds": "['int8']"}
    change(panel, flag=False, mode=b"a", word="\u00e9", **typed)
    assert seen[-1] == (False, b"a", "\u00e9".encode(), [4, 5], -np.inf, 7, (1, 2), [np.int8])


def test_a_list_grows_with_its_length_attr():
    shown = change(tfkit.explore("SimpleOperation"), N=3)
    assert [row[0] for row in shown.rows if row[0].startswith("out3")] == [
        f"out3[{k}]" for k in range(3)
    ]
    assert shown.row("out2")[0] == "string[?]"


@pytest.mark.parametrize(
    "name", ["MatMul", "Cholesky", "Transpose", "ConcatV2", "Log", "Conv2D", "RFFT"]
)
def test_tensorflows_ops_open_on_inputs_that_they_take(name):
    shown = page(tfkit.explore(name))
    assert shown.rows[0][:3] == ["", "inferred", "tensorflow"]
    assert not any(row[0] == "error" and row[2] for row in shown.rows)
    assert "nan" not in shown.text


def test_shapes_are_typed_where_there_is_no_rule():
    panel = tfkit.explore(tfkit.get_op("MatMul").on("litert"))
    shown = change(panel, a="ones", b="ones", a_shape="1, 4", b_shape="4x2")
    assert values(shown) == ["[[4. 4.]]"] * 2
    assert "Matrix size-incompatible" in change(panel, transpose_b=True).row("error")[0]


def test_the_widget_outlives_the_process_that_runs_tensorflows_kernels():
    panel = tfkit.explore("Neg")
    os.kill(op_worker._worker._pid, signal.SIGKILL)
    assert "the runtime crashes with SIGKILL" in change(panel, x="zeros").text
    assert values(change(panel, x="ones", x_shape="1")) == ["[-1.]"] * 2


def test_an_op_with_side_effects_waits_for_run(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    panel = tfkit.explore("WriteFile")
    typed = {"filename values": "'out.txt'", "contents values": "'hello'"}
    change(panel, litert=False, filename="typed values", contents="typed values", **typed)
    assert not list(tmp_path.iterdir())
    control(panel, "Run").click()
    assert (tmp_path / "out.txt").read_text() == "hello"


def test_results_that_differ_in_shape_are_marked():
    sizes = itertools.count(1)

    @tfkit.op(outputs=["y: float"], stateful=True)
    def panel_growing():
        return np.zeros(next(sizes), "float32")

    panel = tfkit.explore(panel_growing)
    control(panel, "Run").click()
    assert "from tensorflow in shape (2,) against shape (1,)" in page(panel).text


@pytest.mark.parametrize(
    ("target", "message"),
    [
        ("MatMull", "did you mean MatMul"),
        ("ReadVariableOp", "can't be explored"),
        ("nowhere/m.tflite", "nowhere/m.tflite"),
        (len, "tfkit.infer"),
        ({"a": 1}, "an op, a tensor, an inference or a model"),
        (None, "an op, a tensor, an inference or a model"),
        (np.zeros(2, "datetime64[s]"), "no tensor has the dtype"),
    ],
)
def test_what_cannot_be_explored_is_refused(target, message):
    with pytest.raises(tfkit.Error, match=message):
        tfkit.explore(target)
