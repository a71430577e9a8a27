"""Whatever a name, a doc or a string holds, it is drawn as that text."""

import re

import ipywidgets
import numpy as np
import pytest
import tensorflow as tf
from hypothesis import given
from hypothesis import strategies as st
from IPython.core.formatters import DisplayFormatter
from notebook.panels import Page, control, page, visible

import tfkit
from tfkit._display import Card, Code, Fields, Section, Table, Text, to_html, to_text
from tfkit._display.html import STYLE
from tfkit._display.places import source_place

MARKUP = "<img src=x><i>&amp;"
TAGS = {"div", "style", "b", "span", "pre", "details", "summary", "table", "thead", "tbody"}
TAGS |= {"tr", "th", "td", "svg", "g", "rect", "path", "text", "image", "circle"}


def assert_inert(shown):
    drawn = "data:image/svg+xml"  # a browser runs no script in such a picture
    others = [name for name, attrs in shown.tags if not attrs.get("src", "").startswith(drawn)]
    assert set(others) <= TAGS
    assert not [key for _, attrs in shown.tags for key in attrs if key.startswith("on")]


@given(st.text(st.sampled_from("<>&\"'$\\/ab =;#"), min_size=1))
def test_every_part_keeps_its_text(text):
    cells = [text, Text(text, "bad"), Code(text)]
    parts = [*cells[1:], Table([text] * 3, [cells]), Fields([(text, text)])]
    shown = Page(to_html(Card(text, [Section(text, parts)], text)))
    assert_inert(shown)
    assert shown.rows == [[text] * 3, [text] * 3, [text] * 2]
    assert [line.strip() for line in shown.text.split("\n")].count(text.strip()) >= 12


def test_control_characters_are_spelled_out():
    card = Card("a\x1b[2J\nb", [Text("\u202e\x00")])
    assert to_text(card) == "a\\x1b[2J b\n  \\u202e\\x00"
    assert "\x1b" not in to_html(card)


def test_text_tables_align_and_hold_blocks():
    rows = [["x", Code("[[1]\n [2]]"), "end"], ["long", "w" * 70, "far"]]
    assert to_text(Table(["name", "value", "note"], rows)).splitlines() == [
        "name  value  note",
        "x     [[1]   end",
        "       [2]]",
        f"long  {'w' * 70}  far",
    ]


def test_styles_reach_nothing_else_on_the_page():
    panel = tfkit.explore([1, 2])
    sheets = re.findall(r"<style>(.*?)</style>", STYLE + panel.children[0].value, re.DOTALL)
    selectors = [
        s for sheet in sheets for rule in re.findall(r"([^{}]+)\{", sheet) for s in rule.split(",")
    ]
    assert len(selectors) > 30
    assert all(selector.strip().startswith(".tfkit") for selector in selectors)


def test_a_cell_is_named_by_its_number(ipython):
    done = ipython.run_cell("(lambda: 0).__code__.co_filename", store_history=True)
    assert re.fullmatch(r"In\[\d+\]:7", source_place(done.result, 7))
    assert source_place("model.py", 7) == "model.py:7"


@pytest.fixture(scope="module")
def op():
    def display_echo(x, *, note):
        raise ValueError(MARKUP)

    display_echo.__doc__ = f"{MARKUP}\n\n{MARKUP}\n\nx: {MARKUP}"
    attrs = [f"note: string = '{MARKUP}'"]
    return tfkit.op(display_echo, inputs=["x: string"], outputs=["y: string"], attrs=attrs)


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    path = tmp_path_factory.mktemp("models") / MARKUP
    module = tf.Module()
    module.f = tf.function(lambda x: {MARKUP: x + MARKUP}, [tf.TensorSpec([1], tf.string)])
    tf.saved_model.save(module, path, {MARKUP: module.f})
    return tfkit.load(path)


RESULTS = {
    "spec": lambda op, model: op.spec,
    "op": lambda op, model: op,
    "view": lambda op, model: tfkit.view(np.array([MARKUP.encode()])),
    "full type": lambda op, model: tfkit.fulltype.parse(f'NAMED("{MARKUP}")[TENSOR]'),
    "model": lambda op, model: model,
    "signatures": lambda op, model: model.signatures,
    "signature": lambda op, model: model.signatures[MARKUP],
    "inference": lambda op, model: tfkit.infer(model.signatures[MARKUP]),
    "explanation": lambda op, model: tfkit.infer(model.signatures[MARKUP]).explain(),
    "report": lambda op, model: tfkit.check(op, examples=[{"x": MARKUP}], generate=False),
    "sweep": lambda op, model: tfkit.sweep(lambda **k: k, {MARKUP: [MARKUP]}, progress=False),
}


@pytest.mark.parametrize("kind", RESULTS)
def test_every_result_draws_itself_escaped(op, model, kind):
    bundle, _ = DisplayFormatter().format(RESULTS[kind](op, model))
    shown = Page(bundle["text/html"])
    assert_inert(shown)
    assert MARKUP in shown.text
    assert MARKUP in bundle["text/plain"]


@pytest.mark.parametrize("kind", ["op", "view", "model", "inference"])
def test_every_widget_escapes_and_has_a_still(op, model, kind):
    panel = tfkit.explore(RESULTS[kind](op, model))
    if kind == "model":
        control(panel, "Run").click()
    bundle, _ = DisplayFormatter().format(panel)
    for shown in (page(panel), Page(bundle["text/html"])):
        assert_inert(shown)
        assert MARKUP in shown.text
    assert MARKUP in bundle["text/plain"]
    described = [w for w in visible(panel) if isinstance(w, ipywidgets.ValueWidget)]
    assert not any(widget.description_allow_html for widget in described)
