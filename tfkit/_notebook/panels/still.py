"""A picture of a widget as plain HTML, which a saved notebook shows in the widget's place."""

from __future__ import annotations

import base64
import re
from collections.abc import Iterator
from typing import Any

import ipywidgets as widgets

from tfkit._display import Text
from tfkit._display.html import STYLE, markup

# The widget is one output and its still the next. JupyterLab shows an error for a widget whose
# kernel has gone, so these rules show just one of the two.
_EITHER_OR = """<style>
.jp-OutputArea-child:has(.tfkit-panel)+.jp-OutputArea-child:has(.tk-still),
.jp-OutputArea-child:not(:has(.tfkit-panel)):has(+.jp-OutputArea-child .tk-still){display:none}
</style>"""
_SVG = re.compile(r'<svg\b[^>]*?aria-label="([^"]*)".*?</svg>', re.DOTALL)
_STYLES = re.compile(r"<style>.*?</style>", re.DOTALL)


def still(widget: Any, *, follows_widget: bool = False) -> str:
    body = _SVG.sub(_as_image, _STYLES.sub("", "".join(_parts(widget))))
    if not follows_widget:
        return STYLE + body
    return f'{STYLE}{_EITHER_OR}<div class="tk-still">{body}</div>'


def _parts(widget: Any) -> Iterator[str]:
    if widget.comm is None or widget.layout.display == "none":
        return
    if isinstance(widget, widgets.HTML):
        yield widget.value
    settings = [*filter(None, map(_setting, getattr(widget, "children", ())))]
    if settings:
        yield f'<div class="tfkit">{markup(Text(";  ".join(settings), "muted"))}</div>'
    for child in getattr(widget, "children", ()):
        yield from _parts(child)


def _setting(control: Any) -> str:
    is_control = isinstance(control, widgets.ValueWidget) and not isinstance(control, widgets.HTML)
    if not is_control or control.layout.display == "none" or control.value in ("", None):
        return ""
    return f"{control.description}: {getattr(control, 'label', control.value)}"


def _as_image(svg: re.Match[str]) -> str:
    """A notebook that is not trusted loses inline SVG, but keeps an image. Grey suits any theme."""
    start = '<svg xmlns="http://www.w3.org/2000/svg" color="#858585" font-family="sans-serif"'
    encoded = base64.b64encode(svg[0].replace("<svg", start, 1).encode()).decode()
    return f'<img alt="{svg[1]}" src="data:image/svg+xml;base64,{encoded}">'
