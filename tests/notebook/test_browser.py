"""Each widget, worked in JupyterLab with a real browser. All share one notebook."""

import re

import numpy as np
import pytest
from nbconvert import HTMLExporter
from notebook.lab import CHROMIUM, choose, enter, open_lab

expect = pytest.importorskip("playwright.sync_api").expect
pytestmark = [
    pytest.mark.browser,
    pytest.mark.skipif(not CHROMIUM, reason="there is no chromium on the PATH"),
]

SET_UP = """%load_ext tfkit
import numpy as np, tensorflow as tf, tfkit

@tfkit.op(inputs=["x: T"], outputs=["y: T"], attrs=["T: {float, int32}", "gain: int = 2"],
          shapes="(n) -> (n)")
def amplify(x, *, gain):
    if gain < 0:
        raise ValueError("gain is <negative>")
    return x * gain
"""


@pytest.fixture(scope="module")
def lab(tmp_path_factory):
    with open_lab(tmp_path_factory.mktemp("lab")) as lab:
        lab.open()
        lab.run(SET_UP)
        yield lab


@pytest.fixture(autouse=True)
def nothing_is_logged(lab):
    yield
    assert lab.page.locator("[data-mime-type$='stderr']").all_inner_texts() == []


def test_the_op_widget(lab):
    panel = lab.explore("tfkit.explore(amplify)")
    choose(panel, "T", "int32")
    choose(panel, "x", "ascending")
    enter(panel, "n", 4)
    enter(panel, "gain", 3)
    expect(panel.get_by_text("[0 3 6 9]")).to_have_count(3)
    expect(panel.get_by_text("int32[4], same")).to_have_count(2)
    enter(panel, "gain", -1)
    expect(panel.get_by_text("ValueError: gain is <negative>")).to_have_count(3)
    enter(panel, "gain", 10)
    panel.get_by_label("tensorflow").uncheck()
    expect(panel.get_by_text("[ 0 10 20 30]")).to_have_count(2)
    lab.run("mine = np.float32([1.5, 2.5])")
    choose(panel, "x", "variable mine")
    expect(panel.get_by_text("[15. 25.]")).to_have_count(2)
    expect(panel.get_by_label("n", exact=True)).to_be_disabled()


def test_an_empty_kernel_cell_is_filled_in(lab):
    cell = lab.run("%%kernel amplify")
    expect(cell.locator(".cm-content")).to_contain_text("cdef void invoke(In[T] x, Out[T] y")


def test_tab_completes_an_op_name(lab):
    editor = lab.new_cell("%op choleskygr").locator(".cm-content")
    editor.click()
    editor.press("End")
    editor.press("Tab")
    offer = lab.page.locator(".jp-Completer-item", has_text="CholeskyGrad")
    expect(offer.or_(editor.get_by_text("CholeskyGrad")).first).to_be_visible()
    editor.press("Escape")


def test_the_tensor_widget(lab):
    panel = lab.explore(
        "cube = np.arange(240.0).reshape(4, 6, 10)\ncube[1, 2, 3] = np.nan\ntfkit.explore(cube)"
    )
    picture = panel.get_by_role("img", name="heat map")
    expect(picture).to_contain_text("59")
    expect(picture).not_to_contain_text("NaN")
    panel.get_by_role("slider").press("ArrowRight")
    expect(picture).to_contain_text("NaN")
    expect(picture).to_contain_text("119")
    for kind, name in (("line", "line plot"), ("histogram", "histogram")):
        choose(panel, "show", kind)
        expect(panel.get_by_role("img", name=name)).to_be_visible()
    choose(panel, "show", "table")
    expect(panel.get_by_role("row", name="2 80.0 81.0 82.0 nan 84.0")).to_be_visible()


def test_a_large_tensor_is_sampled_until_it_is_scanned(lab):
    panel = lab.explore("big = np.ones(100_000_000, 'int8')\nbig[5] = 77\ntfkit.explore(big)")
    expect(panel).to_contain_text("a sample of 250,000 elements")
    panel.get_by_role("button", name="Scan all").click()
    expect(panel.get_by_role("cell", name="77", exact=True)).to_be_visible()


def test_the_inference_widget(lab):
    panel = lab.explore(
        "def layer(x, w): return tf.matmul(tf.sin(x, name='wave'), w, name='product')\n"
        "tfkit.explore(tfkit.infer(layer, 'float32[batch, 3]', 'float32[3, 5]'))"
    )
    picture = panel.get_by_role("img", name="graph")
    expect(picture).to_contain_text("float32[batch, 5]")
    enter(panel, "w", "float32[4, 5]")
    expect(picture).to_contain_text("MatMul: clash")
    expect(panel).to_contain_text("Dimensions must be equal, but are 3 and 4")
    # The click goes to where the node is drawn, so its button must lie over it.
    picture.get_by_text("wave").click(force=True)
    expect(panel.locator(".tk-title", has_text="wave:0")).to_be_visible()
    panel.get_by_label("search").fill("matmul")
    expect(panel.get_by_label("node (1 found)")).to_have_value(re.compile("product"))


def test_the_model_widget(lab):
    (lab.root / "rows.csv").write_text("x\n1\n2\n4\n")
    panel = lab.explore(
        "both = {'loud': lambda x: {'y': amplify(x, gain=5)}, 'soft': lambda x: {'y': x / 2}}\n"
        "tfkit.explore(tfkit.save(both, 'm.tflite', inputs={'x': 'float32[?]'}))"
    )
    expect(panel.get_by_role("cell", name="Amplify", exact=True)).to_be_visible()
    choose(panel, "x", "ones")
    enter(panel, "x shape", 2)
    panel.get_by_role("button", name="Run").click()
    expect(panel).to_contain_text("[5. 5.]")
    choose(panel, "signature", "soft")
    enter(panel, "or load inputs from", "rows.csv")
    panel.get_by_role("button", name="Run").click()
    expect(panel).to_contain_text("[0.5 1.  2. ]")
    expect(panel.get_by_role("img", name="line plot")).to_be_visible()


def test_columns_name_the_body_that_ran(lab):
    cell = lab.run("%run_op Erfc [0.5] --on all")
    expect(cell).to_contain_text("TensorFlow's kernel; a device has none")


CHATTY = """
@tfkit.op(inputs=["x: float"], outputs=["y: float"], attrs=["spins: bool = false"],
          shapes="(n) -> (n)")
def chatty(x, *, spins):
    calls.append(1)
    while spins:
        pass
    return x + {}
"""


def test_a_widget_that_is_gone_does_not_run(lab):
    lab.run("calls = []" + CHATTY.format(1))
    lab.explore("tfkit.explore(chatty)")
    lab.page.evaluate("() => jupyterapp.commands.execute('notebook:delete-cell')")
    lab.run("import time; time.sleep(1); calls.clear()")
    lab.run(CHATTY.format(2))
    expect(lab.run("f'{len(calls)} calls'").locator(".jp-OutputArea")).to_contain_text("'0 calls'")


def test_stop_ends_a_widgets_kernel_and_leaves_no_old_result(lab):
    lab.run("calls = []" + CHATTY.format(3))
    panel = lab.explore("tfkit.explore(chatty)")
    for runtime in ("tensorflow", "litert"):
        panel.get_by_label(runtime).uncheck()
    expect(panel.get_by_text("float32[3]").first).to_be_visible()
    expect(panel.get_by_role("columnheader", name="litert")).to_have_count(0)
    panel.get_by_label("spins").check()
    expect(panel.locator(".tk-busy")).to_have_css("opacity", "0.35")
    lab.page.evaluate("() => jupyterapp.commands.execute('notebook:interrupt-kernel')")
    expect(panel).to_contain_text("Stopped.")
    expect(panel.get_by_text("float32[3]")).to_have_count(0)
    panel.get_by_label("live").uncheck()


def test_statistics_follow_a_change_in_place(lab):
    panel = lab.explore("grown = np.arange(4.0)\ntfkit.explore(grown)")
    lab.run("grown *= 100")
    expect(panel.get_by_role("cell", name="300", exact=True)).to_be_visible()


def test_markup_and_tex_stay_text(lab):
    text = r"<i>a</i> $x_1$ \(y\)"
    cell = lab.run(f"tfkit.OpSpec.parse('Odd', doc={text!r})")
    # Typesetting is queued, so once a later formula is set, the card has had its turn.
    later = lab.run("from IPython.display import Latex\nLatex('$z$')")
    expect(later.locator("mjx-container")).to_have_count(1)
    expect(cell.locator(".tk-card")).to_have_text(f"Odd {text}")
    expect(cell.locator(".tk-card i, mjx-container")).to_have_count(0)


_COLOURS = """card => [...card.querySelectorAll("*")].filter(e => e.textContent).map(element => {
    const canvas = new OffscreenCanvas(2, 1).getContext("2d"), style = getComputedStyle(element);
    canvas.fillStyle = getComputedStyle(card.closest(".jp-Notebook")).backgroundColor;
    canvas.fillRect(0, 0, 2, 1);
    canvas.globalAlpha = style.opacity;
    canvas.fillStyle = style.color;
    canvas.fillRect(0, 0, 1, 1);
    return [...canvas.getImageData(0, 0, 2, 1).data];
})"""


@pytest.mark.parametrize("theme", ["dark", "light"])
def test_every_tone_has_the_contrast_that_wcag_asks_for(lab, theme):
    lab.set_theme(theme)
    cell = lab.run(
        "from IPython.display import HTML\nfrom tfkit._display import *\n"
        "tones = [Text(tone, tone) for tone in ('plain', 'muted', 'good', 'warn', 'bad')]\n"
        "HTML(to_html(Card('title', [Code('code'), Table(list('abcde'), [tones])], 'note')))"
    )
    rgb = np.reshape(cell.locator(".tk-card").evaluate(_COLOURS), (-1, 2, 4))[..., :3] / 255
    linear = np.where(rgb <= 0.04045, rgb / 12.92, ((rgb + 0.055) / 1.055) ** 2.4)
    luminance = linear @ [0.2126, 0.7152, 0.0722] + 0.05
    assert (luminance[:, 1] < 0.5).all() == (theme == "dark")
    assert (luminance.max(1) / luminance.min(1)).min() >= 4.5


def test_a_reopened_notebook_shows_stills_of_the_last_results(lab):
    """It ends the shared kernel, so it comes last."""
    lab.open("saved.ipynb")
    panel = lab.explore("import numpy as np, tfkit\ntfkit.explore(np.arange(50.0))")
    choose(panel, "show", "histogram")
    expect(lab.page.locator(".tk-still img[alt=histogram]")).to_be_hidden()
    lab.page.locator(".tk-still img[alt=histogram]").wait_for(state="attached")
    lab.page.evaluate(
        """async () => {
            const notebook = jupyterapp.shell.currentWidget;
            await notebook.context.save();
            await notebook.sessionContext.shutdown();
        }"""
    )
    lab.open("saved.ipynb")
    expect(lab.page.get_by_role("img", name="histogram")).to_be_visible()
    expect(lab.page.locator(".tk-still")).to_contain_text("show: histogram")
    assert not re.search("model not found|Loading widget", lab.page.inner_text(".jp-Notebook"))
    exported, _ = HTMLExporter().from_filename(lab.root / "saved.ipynb")
    assert '<img alt="histogram"' in exported
