"""What a widget shows must be true of the data and the settings as they are now."""

import base64
import io

import numpy as np
import pytest
import tensorflow as tf
from IPython.core.error import UsageError
from notebook.panels import Page, change, control, page
from PIL import Image

import tfkit

NOISY = """
@tfkit.op(inputs=["x: float"], outputs=["y: float"], shapes="(n) -> (n)")
def noisy(x):
    print("called")
    return x + {}
"""


def pixels(shown):
    image = shown.all("image")[0]
    return np.asarray(Image.open(io.BytesIO(base64.b64decode(image["href"].split(",")[1])))), image


def test_only_the_widget_on_show_runs_and_each_runtime_prints_once(ipython, capsys):
    ipython.run_cell(NOISY.format(1)).raise_error()
    for _ in range(3):
        ipython.run_cell("w = tfkit.explore(noisy); display(w)").raise_error()
    capsys.readouterr()
    ipython.run_cell(NOISY.format(2))
    assert capsys.readouterr().out.count("called\n") == 3
    change(ipython.user_ns["w"], live=False)
    ipython.run_cell(NOISY.format(3))
    ipython.run_cell("%run_op noisy [1.0] --time")
    assert capsys.readouterr().out.count("called\n") == 1


def test_a_tensor_changed_in_place_gets_new_statistics(ipython):
    ipython.run_cell("a = np.arange(4.0); w = tfkit.explore(a); display(w)").raise_error()
    ipython.run_cell("a *= 100")
    assert page(ipython.user_ns["w"]).under("min")["max"] == "300"


def test_columns_say_who_ran(ipython):
    def ran(line):
        return Page(ipython.run_line_magic("run_op", line)._repr_html_()).row("ran")

    assert ran("Erfc [0.5] --on all")[1] == "TensorFlow's kernel; a device has none"
    assert ran("Abs [0.5] --on tensorflow, litert") == ["TensorFlow's kernel", "builtin ABS"]


def test_a_wrong_native_kernel_is_the_one_that_differs():
    op = tfkit.op(lambda x: x + 1, name="Miscopied", inputs=["x: float"], outputs=["y: float"])
    op.register_native("cdef void invoke(In[float] x, Out[float] y):\n    y.assign(x)")
    shown = page(tfkit.explore(op))
    assert shown.row("ran")[-2:] == ["native kernel", "Python kernel"]
    assert ["differs" in cell for cell in shown.row("y")[-4:]] == [True, True, True, False]


def test_one_bright_row_survives_and_cells_are_square():
    image = np.zeros((512, 512))
    image[101] = 5
    drawn, box = pixels(page(tfkit.explore(image)))
    assert np.flatnonzero(drawn[:, 0, 0] > 200).tolist() == [50]
    assert box["width"] == box["height"]


def test_rgb_has_a_colour_view():
    image = np.zeros((8, 8, 3), np.uint8)
    image[..., 0] = 200
    drawn, _ = pixels(change(tfkit.explore(image), show="colour image"))
    assert drawn[0, 0].tolist() == [200, 0, 0]


def test_a_scan_marks_a_lone_nan_and_gives_its_index():
    audio = np.zeros(60 * 48_000, np.float32)
    audio[1_234_567] = np.nan
    panel = tfkit.explore(audio)
    control(panel, "Scan all").click()
    assert "[1234567]" in page(panel).text
    assert any(path.get("stroke-dasharray") for path in page(panel).all("path"))


def test_digits_and_masks_are_kept():
    shown = page(tfkit.explore(1_700_000_000_000_000_000 + np.arange(100)))
    assert float(shown.under("min")["std"]) == pytest.approx(np.arange(100).std(), 1e-5)
    masked = tfkit.explore(np.ma.masked_greater([1.0, 1e9, 3.0], 10))
    assert page(masked).under("min")["max"] == "3"
    assert "--" in change(masked, show="table").text
    assert "0.123456789" in change(tfkit.explore([0.123456789, 1e300]), show="table").text


def test_a_constant_magnitude_is_a_flat_line():
    wave = np.exp(1j * np.arange(200)).astype(np.complex64)
    line = next(p for p in page(tfkit.explore(wave)).all("path") if p.get("fill") == "none")
    assert len({step.split("V")[1] for step in line["d"].split("L")}) == 1


class Odd(tf.Module):
    @tf.function(input_signature=[])
    def tariff(self):
        return {"rate": tf.constant(2.0)}

    @tf.function(input_signature=[tf.TensorSpec(None)])
    def count(self, n):
        return {"steps": tf.range(n)}


def test_the_model_widget_keeps_what_was_typed_and_chosen(tmp_path):
    module = Odd()
    tf.saved_model.save(module, tmp_path, {"count": module.count, "tariff": module.tariff})
    panel = tfkit.explore(tmp_path)
    change(panel, n="ones")
    control(panel, "Run").click()
    assert page(panel).row("n") == ["float32[]", "1."]
    change(panel, n="typed values")
    control(panel, "Run").click()
    assert "Type the values of n" in page(panel).text and "Error" not in page(panel).text
    change(panel, n_values="5")
    control(panel, "Run").click()
    change(panel, show="table")
    control(panel, "Run").click()
    assert control(panel, "show").value == "table"
    (tmp_path / "rows.csv").write_text("n\n1\n")
    change(panel, signature="tariff", or_load_inputs_from=str(tmp_path / "rows.csv"))
    control(panel, "Run").click()
    assert page(panel).row("rate")[1] == "2."
    change(panel, signature="count", or_load_inputs_from="")
    assert control(panel, "n values").value == "5"


def test_messages_name_the_real_mistake(ipython, capsys):
    assert "must be 0 or more" in change(tfkit.explore("LinearFilter"), n=-1).text
    with pytest.raises(UsageError, match="put it in quotes: 'SAME'"):
        ipython.run_line_magic("run_op", "Abs [1.0] padding=SAME")
    ipython.run_line_magic("run_op", "Abs x --help")
    assert "Usage: %run_op" in capsys.readouterr().out
    with pytest.raises(tfkit.Error, match="my_modle") as caught:
        tfkit.explore("my_modle")
    assert "no op named" not in str(caught.value)
