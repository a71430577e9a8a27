import base64
import io
import re
import tracemalloc

import numpy as np
import pytest
import tensorflow as tf
from hypothesis import given, settings
from hypothesis.extra import numpy as arrays
from notebook.panels import change, control, labels, page
from PIL import Image

import tfkit


def pixels(shown):
    data = base64.b64decode(shown.all("image")[0]["href"].split(",")[1])
    return np.asarray(Image.open(io.BytesIO(data)))


def test_statistics_leave_out_and_count_what_is_not_finite():
    figures = page(tfkit.explore(tf.constant([0, 2, 4, np.nan, np.inf, np.inf]))).under("min")
    assert figures == {
        "min": "0",
        "max": "4",
        "mean": "2",
        "std": f"{np.std([0, 2, 4]):.6g}",
        "zeros": "1",
        "NaN": "1",
        "+inf": "2",
        "-inf": "0",
    }


def test_extreme_values_stay_exact():
    assert page(tfkit.explore(np.int64([2**63 - 1, 0]))).under("min")["max"] == f"{2**63 - 1:,}"
    figures = page(tfkit.explore(np.array([1.7e308, -1.7e308]))).under("min")
    assert (figures["mean"], figures["std"]) == ("0", "1.7e+308")


def test_a_heat_map_shows_the_chosen_slice_and_marks_nan():
    cube = np.zeros((3, 5, 6), "float32")
    cube[1, 2, 4], cube[1, 0, 1] = np.nan, 9
    panel = tfkit.explore(cube)
    assert [label for label in labels(panel) if label.startswith("axis")] == ["axis 0"]
    assert len(np.unique(pixels(page(panel)).reshape(-1, 3), axis=0)) == 1
    image = pixels(change(panel, axis_0=1))
    assert np.argwhere((image != image[0, 0]).any(-1)).tolist() == [[0, 1], [2, 4]]
    assert image[2, 4].tolist() == [0xF0, 0x44, 0x3A]
    np.testing.assert_array_equal(pixels(change(panel, rows=2)), image.swapaxes(0, 1))


def test_a_lone_nan_survives_shrinking():
    matrix = np.zeros((1000, 1000), "float32")
    matrix[501, 703] = np.nan
    assert (pixels(page(tfkit.explore(matrix))) == [0xF0, 0x44, 0x3A]).all(-1).sum() == 1
    (ring,) = page(tfkit.explore(matrix)).all("circle")
    (image, _) = page(tfkit.explore(matrix)).all("image")
    across = (float(ring["cx"]) - float(image["x"])) / float(image["width"])
    assert across == pytest.approx(0.703, abs=0.005)
    marks = [p for p in page(tfkit.explore(matrix.ravel())).all("path") if "stroke-dasharray" in p]
    assert [mark["d"].count("M") for mark in marks] == [1]


def test_a_line_follows_its_values_and_breaks_at_gaps():
    shown = page(tfkit.explore([0.0, 3.0, np.nan, 1.0]))
    (line,) = (path["d"] for path in shown.all("path") if path.get("fill") == "none")
    steps = re.findall(r"([ML])[\d.]+ ([\d.]+)", line)
    assert [kind for kind, _ in steps] == ["M", "L", "M"]
    zero, three, one = (float(y) for _, y in steps)
    assert (zero - one) / (zero - three) == pytest.approx(1 / 3, abs=0.01)


def test_a_histogram_counts_as_numpy_does():
    data = np.random.default_rng(0).normal(size=5000)
    for array, expected in ((data, np.histogram(data, 64)[0]), (np.int8([1, 1, 4]), [2, 1])):
        bars = change(tfkit.explore(array), show="histogram").all("rect")
        assert [int(bar["data-count"]) for bar in bars] == [n for n in expected if n]


def test_complex_numbers_are_shown_by_part():
    panel = tfkit.explore(np.array([3 + 4j, 0]))
    assert page(panel).under("min")["max"] == "5"
    assert change(panel, part="imaginary").under("min")["max"] == "4"


@pytest.mark.parametrize("make", [np.array, tf.constant, lambda rows: rows])
def test_strings_are_a_table_that_scrolls(make):
    panel = tfkit.explore(make([[f"r{k}", "caf\u00e9"] for k in range(40)]))
    shown = change(panel, axis_0=20)
    assert shown.row("31") == ["'r31'", "'caf\u00e9'"]
    assert "'r19'" not in shown.text
    assert shown.under("distinct")["commonest"] == "'caf\u00e9' (40)"


def test_a_hundred_million_elements_are_sampled_and_never_copied():
    huge = np.zeros((10_000, 10_000), "int8").T
    huge[1234, 4321] = 7
    tracemalloc.start()
    try:
        panel = tfkit.explore(huge)
        for kind in ("line", "histogram", "table", "heat map"):
            assert "a sample of 250,000" in change(panel, show=kind).text
        assert tracemalloc.get_traced_memory()[1] < huge.nbytes / 4
    finally:
        tracemalloc.stop()


def test_scanning_finds_what_a_sample_misses():
    data = np.arange(3_000_000, dtype="float64")[::-1]
    data[17] = np.nan
    panel = tfkit.explore(data)
    assert page(panel).under("min")["NaN"] == "0"
    control(panel, "Scan all").click()
    figures = page(panel).under("min")
    assert (figures["NaN"], figures["zeros"]) == ("1", "1")
    assert (figures["mean"], figures["std"]) == (
        f"{np.nanmean(data):.6g}",
        f"{np.nanstd(data):.6g}",
    )
    assert "Statistics of a sample" not in page(panel).text


ANY_DTYPE = (
    arrays.floating_dtypes() | arrays.integer_dtypes() | arrays.unsigned_integer_dtypes()
    | arrays.boolean_dtypes() | arrays.complex_number_dtypes() | arrays.byte_string_dtypes()
)  # fmt: skip


@settings(max_examples=80)
@given(arrays.arrays(ANY_DTYPE, arrays.array_shapes(min_dims=0, max_dims=4, min_side=0)))
@pytest.mark.filterwarnings("error::RuntimeWarning")
def test_any_array_draws_in_every_way(array):
    panel = tfkit.explore(array)
    kinds = control(panel, "show").options if "show" in labels(panel) else ()
    for shown in [page(panel), *(change(panel, show=kind) for kind in kinds)]:
        assert not re.search("Error|Warning", shown.text)
        numbers = [v for _, tag in shown.tags for k, v in tag.items() if k in ("d", "x", "y")]
        assert not re.search("nan|inf", "".join(numbers))
    panel.close()


def test_bfloat16_and_variables_are_read():
    variable = tf.Variable(tf.constant([1.5, np.nan], tf.bfloat16))
    shown = change(tfkit.explore(variable), show="table")
    assert (shown.under("min")["max"], shown.row("1")) == ("1.5", ["nan"])
