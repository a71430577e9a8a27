"""Works a widget from Python, and reads what it shows."""

from html.parser import HTMLParser

import ipywidgets


class Page(HTMLParser):
    """`tags` has each element's name and attributes, and `rows` each table row's texts."""

    def __init__(self, html):
        super().__init__()
        self.tags, self.rows, self.text, self._open = [], [], "", []
        self.feed(html)

    def handle_starttag(self, tag, attrs):
        self.tags.append((tag, dict(attrs)))
        if tag != "img":  # it has no end tag
            self._open.append(tag)
        if tag == "tr":
            self.rows.append([])
        elif tag in ("td", "th"):
            self.rows[-1].append("")

    def handle_endtag(self, tag):
        assert self._open.pop() == tag
        self.text += "" if tag == "span" else "\n"

    def handle_data(self, data):
        if "style" not in self._open:
            self.text += data
        if {"td", "th"} & set(self._open):
            self.rows[-1][-1] += data

    def row(self, first):
        return next(row[1:] for row in self.rows if row[0] == first)

    def under(self, heading):
        """The table whose first heading this is, as {heading: first value}."""
        at = next(k for k, row in enumerate(self.rows) if row[0] == heading)
        return dict(zip(self.rows[at], self.rows[at + 1], strict=True))

    def all(self, tag):
        return [attributes for name, attributes in self.tags if name == tag]


def visible(widget):
    if widget.layout.display != "none":
        yield widget
        for child in getattr(widget, "children", ()):
            yield from visible(child)


def page(panel):
    return Page("".join(w.value for w in visible(panel) if isinstance(w, ipywidgets.HTML)))


def labels(panel):
    return [w.description for w in visible(panel) if getattr(w, "description", "")]


def control(panel, label):
    assert label in labels(panel)
    return next(w for w in visible(panel) if getattr(w, "description", "") == label)


def change(panel, **values):
    """Sets controls by their labels, in which `_` may stand for a space."""
    for label, value in values.items():
        control(panel, label if label in labels(panel) else label.replace("_", " ")).value = value
    return page(panel)
