"""Draws a description as static HTML: escaped, with no script, and styled only under `.tfkit`."""

from __future__ import annotations

import re
from collections.abc import Sequence
from html import escape

from tfkit._display.parts import Card, Code, Entry, Fields, Part, Section, Table, Text, printable

# Colours are mixed with the page's own text colour, so they suit light and dark themes.
STYLE = """<style>
.tfkit{font-size:13px;line-height:1.45;overflow-x:auto}
.tfkit .tk-card{border-left:3px solid #e8821e;padding:2px 0 2px 12px;margin:4px 0}
.tfkit .tk-card .tk-card{border-left:2px solid #8886;margin:8px 0}
.tfkit .tk-title{font-weight:600;font-size:14px;margin-right:8px;overflow-wrap:anywhere}
.tfkit .tk-card .tk-card .tk-title{font-size:13px}
.tfkit .tk-text{margin:4px 0;white-space:pre-wrap;max-width:110ch;overflow-wrap:anywhere}
.tfkit summary{font-weight:600;cursor:pointer;margin-top:6px}
.tfkit details>div{margin-left:14px}
.tfkit pre.tk-code{margin:4px 0;padding:6px 10px;background:#8881;color:inherit;white-space:pre;
overflow-x:auto;font:12px/1.4 var(--jp-code-font-family,monospace)}
.tfkit td>pre.tk-code{margin:0;padding:0;background:none;white-space:pre-wrap}
.tfkit table.tk-table{border-collapse:collapse;margin:4px 0;font-size:13px;table-layout:auto;
color:inherit;font-variant-numeric:tabular-nums}
.tfkit table.tk-table tbody tr{background:none}
.tfkit table.tk-table th,.tfkit table.tk-table td{vertical-align:top;line-height:1.45;
padding:2px 18px 2px 0;max-width:72ch;white-space:pre-wrap;overflow-wrap:break-word}
.tfkit table.tk-table th{font-weight:400;opacity:.7}
.tfkit table.tk-table thead{border-bottom:1px solid #8886}
.tfkit .tk-muted{opacity:.7}
.tfkit .tk-good{color:color-mix(in srgb,#1fa34a 70%,currentColor)}
.tfkit .tk-warn{color:color-mix(in srgb,#d98a00 68%,currentColor)}
.tfkit .tk-bad{color:color-mix(in srgb,#f0443a 78%,currentColor);font-weight:500}
</style>"""
# A narrow column would otherwise break a line after a number's minus sign.
_NEGATIVE = re.compile(r"(?<![\w.])(-[\d.]+(e[-+]\d+)?|[\d.]+e-\d+)")


def to_html(part: Part) -> str:
    return f'<div class="tfkit">{STYLE}{markup(part)}</div>'


def markup(part: Part) -> str:
    """The part alone, for a page that has `STYLE` and a `.tfkit` element around it."""
    match part:
        case Text():
            return f'<div class="tk-text">{_entry(part)}</div>'
        case Code():
            return _entry(part)
        case Table():
            head = f"<thead><tr>{_entries('th', part.columns)}</tr></thead>" * any(part.columns)
            return _table([_entries("td", row) for row in part.rows], head)
        case Fields():
            return _table([_entries("th", [k]) + _entries("td", [v]) for k, v in part.pairs])
        case Section():
            return (
                f"<details{'' if part.folded else ' open'}><summary>{_entry(part.title)}</summary>"
                f"<div>{''.join(map(markup, part.parts))}</div></details>"
            )
        case Card():
            note = Text(part.subtitle, "muted") if isinstance(part.subtitle, str) else part.subtitle
            return (
                f'<div class="tk-card"><div><b class="tk-title">{_entry(part.title)}</b> '
                f"{_entry(note)}</div>{''.join(map(markup, part.parts))}</div>"
            )


def _table(rows: Sequence[str], head: str = "") -> str:
    body = "".join(f"<tr>{row}</tr>" for row in rows)
    # A notebook that is not trusted loses the style sheet, but keeps these attributes.
    return f'<table class="tk-table" style="margin-left:0">{head}<tbody>{body}</tbody></table>'


def _entries(tag: str, entries: Sequence[Entry]) -> str:
    return "".join(f'<{tag} style="text-align:left">{_entry(entry)}</{tag}>' for entry in entries)


def _entry(entry: Entry) -> str:
    text = escape(printable(entry))
    if isinstance(entry, Code):
        text = _NEGATIVE.sub(r'<span style="white-space:nowrap">\g<0></span>', text)
        return f'<pre class="tk-code">{text}</pre>'
    # Outside <pre>, Jupyter typesets what stands between $ or \( marks in one run of text.
    text = text.replace("$", "<span>$</span>").replace("\\", "<span>\\</span>")
    if isinstance(entry, Text) and entry.tone != "plain":
        return f'<span class="tk-{entry.tone}">{text}</span>'
    return text
