"""One description of a result, drawn as text or as escaped HTML."""

from tfkit._display.drawn import Drawn
from tfkit._display.html import to_html
from tfkit._display.parts import Card, Code, Entry, Fields, Part, Section, Table, Text
from tfkit._display.text import to_text

__all__ = [
    "Card",
    "Code",
    "Drawn",
    "Entry",
    "Fields",
    "Part",
    "Section",
    "Table",
    "Text",
    "to_html",
    "to_text",
]
