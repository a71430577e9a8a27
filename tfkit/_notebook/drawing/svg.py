"""Static SVG. All text and attributes are escaped, and lines take the page's own text colour."""

from __future__ import annotations

from collections.abc import Iterable
from html import escape

from tfkit._display.parts import printable

BLUE, RED, AMBER = "#3b8ede", "#f0443a", "#d98a00"


def tag(name: str, children: Iterable[str] = (), /, **attributes: object) -> str:
    """`children` are tags. An underscore in an attribute's name stands for a hyphen."""
    pairs = "".join(
        f' {key.strip("_").replace("_", "-")}="{escape(_value(value))}"'
        for key, value in attributes.items()
    )
    return f"<{name}{pairs}>{''.join(children)}</{name}>"


def _value(value: object) -> str:
    return f"{value:.1f}" if isinstance(value, float) else printable(str(value))


def text(x: float, y: float, words: str, anchor: str = "middle", /, **attributes: object) -> str:
    attributes = {"fill": "currentColor", **attributes}
    return tag("text", [escape(printable(words))], x=x, y=y, text_anchor=anchor, **attributes)


def picture(width: int, height: int, label: str, children: Iterable[str], style: str = "") -> str:
    return tag(
        "svg",
        children,
        width=width,
        height=height,
        viewBox=f"0 0 {width} {height}",
        font_size=11,
        role="img",
        aria_label=label,
        style=f"display:block;{style}",
    )
