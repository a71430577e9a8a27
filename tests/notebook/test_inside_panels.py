import keras
import numpy as np
import pytest
from notebook.panels import change, control, labels, page

import tfkit

SAMPLES = [{"x": x} for x in np.random.default_rng(0).random((8, 1, 4), "f4")]


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    """The middle layer has one huge unit, which leaves int8 no steps for the others."""
    x = keras.Input((4,), name="x")
    layers = [keras.layers.Dense(4, "relu", name=name) for name in ("first", "blowup", "last")]
    model = keras.Model(x, layers[2](layers[1](layers[0](x))))
    for layer, gains in zip(layers, ([2, 2, 2, 2], [1e4, 1, 1, 1], [0, 1, 1, 1]), strict=True):
        layer.set_weights([np.diag(gains), np.zeros(4)])
    folder = tmp_path_factory.mktemp("inside")
    plain = tfkit.save(model, folder / "plain.tflite")
    options = {"quantize": "int8", "calibration": SAMPLES, "verify": False}
    return plain, tfkit.save(model, folder / "int8.tflite", **options)


def ran(path):
    panel = tfkit.explore(path)
    assert "Walk the nodes" not in labels(panel)
    change(panel, x="ones")
    control(panel, "Run").click()
    return panel


def test_after_run_the_nodes_can_be_walked(files):
    panel = ran(files[0])
    control(panel, "Walk the nodes").click()
    assert page(panel).under("min")["max"] == "2"
    control(panel, "Next").click()
    assert "blowup" in control(panel, "node").label
    assert page(panel).under("min")["max"] == "20000"
    shown = change(panel, find_a_layer_or_an_op="last")
    assert (shown.under("min")["min"], shown.under("min")["max"]) == ("0", "2")


def test_a_changed_input_takes_the_old_outputs_away(files):
    panel = ran(files[0])
    shown = change(panel, x="zeros")
    assert "press Run" in shown.text and "It took" not in shown.text
    assert "Profile" not in labels(panel)


def test_a_profile_has_a_bar_for_each_layer(files):
    panel = ran(files[0])
    control(panel, "Profile").click()
    assert "blowup" in page(panel).text and "\N{FULL BLOCK}" in page(panel).text


def test_a_trace_opens_at_the_first_infinity(files):
    signature = tfkit.load(files[0]).signatures["serving_default"]
    panel = tfkit.explore(signature.trace(x=np.full((1, 4), 1e36, "f4")))
    assert "blowup" in control(panel, "node").label
    assert "first NaN or infinity" in page(panel).text


def test_a_click_on_the_error_plot_shows_that_layers_tensors(files):
    signatures = [tfkit.load(file).signatures["serving_default"] for file in files]
    panel = tfkit.explore(tfkit.compare(*signatures, SAMPLES, layers=True))
    assert "The culprit is blowup" in page(panel).text
    assert len(page(panel).all("polyline")[0]["points"].split()) >= 3
    control(panel, "first").click()
    shown = page(panel)
    highest = [float(shown.rows[k + 1][1]) for k, row in enumerate(shown.rows) if row[0] == "min"]
    assert highest[0] == pytest.approx(2 * SAMPLES[0]["x"].max(), abs=1e-5)
    assert highest[1] == pytest.approx(highest[0], abs=0.03) and abs(highest[2]) < 0.03


def test_the_model_widget_compares_with_another_file(files):
    panel = ran(files[0])
    control(panel, "Compare layers").click()
    assert "type the other model's path" in page(panel).text
    change(panel, compare_with=str(files[1]))
    control(panel, "Compare layers").click()
    assert "difference" in page(panel).text and page(panel).all("polyline")
