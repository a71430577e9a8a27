"""What the widgets share: a title, rows of controls, and a result that is drawn again."""

from __future__ import annotations

import contextlib
import threading
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import ipywidgets as widgets
from IPython.core.getipython import get_ipython
from IPython.display import display

from tfkit._display import Card, Entry, Part, Text, to_text
from tfkit._display.html import STYLE, markup
from tfkit._display.parts import printable
from tfkit._errors import Error
from tfkit._notebook.panels.still import still
from tfkit._notebook.runs import error_in_place

_STYLE = """<style>
.tfkit-panel{border-left:3px solid #e8821e;padding:2px 0 4px 10px;margin:4px 0}
.tfkit-panel .tfkit-panel{border:none;padding:0}
.tfkit-panel .widget-html-content{min-width:0}
.tfkit-panel .tk-head .tk-card{border:none;padding:0;margin:0}
.tfkit-panel .tk-row{flex-flow:row wrap;align-items:flex-end;column-gap:8px;overflow:visible}
.tfkit-panel .tk-row>*{flex:0 0 auto}
.tfkit-panel .tk-field{flex-direction:column;align-items:stretch;height:auto}
.tfkit-panel .tk-field>label.widget-label{width:auto;height:auto;margin:0;text-align:left;
font-size:12px;line-height:20px;opacity:.75}
.tfkit-panel .tk-field>input,.tfkit-panel .tk-field>select{width:100%;height:28px;
flex:none}
.tfkit-panel .tk-field>select{appearance:auto;background-image:none;padding-right:0}
.tfkit-panel .widget-hslider .widget-readout{text-align:left}
.tfkit-panel .tk-busy{filter:grayscale(1);opacity:.35;transition:0s .15s}
.tfkit-panel .tk-busy::before{content:"Running ...";position:absolute;right:8px;font-weight:600}
.tfkit-panel .tk-overlay{display:grid;overflow-x:auto}
.tfkit-panel .tk-overlay>*{grid-area:1/1;margin:0}
.tfkit-panel button.tk-hit.jupyter-button{background:none;color:transparent;border-radius:6px}
.tfkit-panel button.tk-hit.jupyter-button:hover{background:#8882}
</style>"""

Piece = Part | str  # a description, or the SVG of a picture


class NothingTypedError(Error):
    """The user has a step left to take, and has made no mistake."""


def variables() -> dict[str, Any]:
    """The notebook's own variables."""
    shell = get_ipython()
    names = dict(shell.user_ns) if shell else {}
    return {k: v for k, v in names.items() if k[:1] != "_" and k not in shell.user_ns_hidden}


def field(kind: Any, label: str, width: int = 120, **options: Any) -> Any:
    """A control under its label. Typed text counts once Enter is pressed or the field is left."""
    if "continuous_update" in kind.class_trait_names():
        options.setdefault("continuous_update", False)
    width = max(width, min(7 * len(label), 260))
    control = kind(description=plain(label), layout={"width": f"{width}px"}, **options)
    return control.add_class("tk-field")


def checkbox(label: str, value: bool) -> Any:
    return widgets.Checkbox(value, description=plain(label), indent=False, layout={"width": "auto"})


def button(label: str, on_click: Callable[[], object], **options: Any) -> Any:
    made = widgets.Button(description=label, layout={"width": "auto"}, **options)
    made.on_click(lambda _: on_click())
    return made


def plain(label: str) -> str:
    """A label is never HTML, but it is typeset, so the marks of TeX give way to their likes."""
    return printable(label).translate({ord("$"): 0xFF04, ord("\\"): 0xFF3C})


def row(children: Sequence[Any] = ()) -> Any:
    return widgets.HBox(list(children)).add_class("tk-row")


def show(control: Any, is_shown: bool) -> None:
    control.layout.display = None if is_shown else "none"


def html(pieces: Sequence[Piece]) -> str:
    drawn = (piece if isinstance(piece, str) else markup(piece) for piece in pieces)
    return f'<div class="tfkit">{"".join(drawn)}</div>'


def close_all(widget: Any) -> None:
    """ipywidgets keeps every widget, and all that it refers to, until it is closed."""
    for child in getattr(widget, "children", ()):
        close_all(child)
    for part in (getattr(widget, "layout", None), getattr(widget, "style", None)):
        if isinstance(part, widgets.Widget):
            part.close()
    widget.close()


def replace_children(box: Any, children: Sequence[Any]) -> None:
    old, box.children = box.children, children
    for widget in old:
        close_all(widget)


class Panel(widgets.VBox):  # type: ignore[misc]
    """A subclass lays out `children`, and gives `_draw`, which runs when a control changes."""

    _shell: Any = None  # the one whose cells it follows

    def __init__(self, title: str, subtitle: Entry = "") -> None:
        super().__init__(_view_count=0)  # the browser then counts the places that show it
        self.add_class("tfkit-panel")
        self._head = widgets.HTML().add_class("tk-head")
        self._result = widgets.HTML()
        self._pieces: Sequence[Piece] = ()
        self._is_paused = False
        self._stills: list[Any] = []
        self._showing_cell: str | None = None
        self._is_gone = False
        self.observe(lambda change: setattr(self, "_is_gone", change.new < 1), "_view_count")
        self._lock = threading.RLock()  # JupyterLab sends changes on a thread of their own
        self._set_title(title, subtitle)

    def _set_title(self, title: str, subtitle: Entry) -> None:
        self._title = Card(title, (), subtitle)
        self._head.value = f"{STYLE}{_STYLE}{html([self._title])}"

    def _draw(self) -> Sequence[Piece]:
        raise NotImplementedError

    def _refresh(self, draw: Callable[[], Sequence[Piece]] | None = None) -> None:
        """An exception in a widget's callback would go to a log that nobody sees."""
        with self._paused() as was_paused:
            if was_paused:
                return
            self._result.add_class("tk-busy")
            try:
                self._pieces = (draw or self._draw)()
            except KeyboardInterrupt:
                self._pieces = [Text("Stopped.", "warn")]
            except NothingTypedError as error:
                self._pieces = [Text(str(error), "muted")]
            except Exception as error:
                self._pieces = [Text(error_in_place(error), "bad")]
            with self._result.hold_sync():
                self._result.value = html(self._pieces)
                self._result.remove_class("tk-busy")
            self._update_stills()

    def _update_stills(self) -> None:
        for handle in self._stills:
            handle.update(self._still_bundle(), raw=True)

    def _still_bundle(self) -> dict[str, str]:
        return {"text/plain": repr(self), "text/html": still(self, follows_widget=True)}

    def _watch(self, *controls: Any) -> None:
        for control in controls:
            control.observe(lambda _: self._refresh(), "value")

    @contextlib.contextmanager
    def _paused(self) -> Iterator[bool]:
        """Lets the panel set its own controls, and says whether it already was doing so."""
        with self._lock:
            was_paused, self._is_paused = self._is_paused, True
            try:
                yield was_paused
            finally:
                self._is_paused = was_paused

    def _follow_cells(self) -> None:
        """Has `_after_cell` called whenever the notebook has run a cell, while it is on show."""
        if self._shell is None and (shell := get_ipython()):
            self._shell = shell
            shell.events.register("post_run_cell", self._cell_has_run)

    def _cell_has_run(self, result: Any = None) -> None:
        info = getattr(result, "info", None)
        cell = info and (info.cell_id or info.raw_cell)
        if self._showing_cell == "":  # this cell has just shown it
            self._showing_cell = cell
        elif cell and cell == self._showing_cell:
            self._is_gone = True  # running a cell again takes its old outputs away
        if not self._is_gone:
            self._after_cell()

    def _after_cell(self) -> None:
        """Catches up with the notebook's variables."""

    def close(self) -> None:
        if self._shell:
            self._shell.events.unregister("post_run_cell", self._cell_has_run)
            self._shell = None
        if self.comm is not None:
            for child in self.children:
                close_all(child)
        super().close()

    def __repr__(self) -> str:
        parts = [piece for piece in self._pieces if not isinstance(piece, str)]
        return to_text(Card(self._title.title, parts, self._title.subtitle))

    def _repr_mimebundle_(self, **options: Any) -> dict[str, Any]:
        self._showing_cell, self._is_gone = "", False
        self._follow_cells()
        bundle = super()._repr_mimebundle_(**options) or {}
        return {**bundle, "text/plain": repr(self), "text/html": still(self)}

    @property
    def _ipython_display_(self) -> Callable[[], None] | None:
        """In Jupyter it is followed by a still, which is kept up to date and saved."""
        return self._display_with_still if hasattr(get_ipython(), "kernel") else None

    def _display_with_still(self) -> None:
        display({**self._repr_mimebundle_(), "text/html": "<span></span>"}, raw=True)
        self._stills.append(display(self._still_bundle(), raw=True, display_id=True))
