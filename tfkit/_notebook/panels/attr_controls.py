"""The control for an attr, by its type."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import ipywidgets as widgets
import numpy as np

from tfkit._display.parts import printable
from tfkit._notebook.panels.input_controls import literal
from tfkit._notebook.panels.panel import checkbox, field
from tfkit._spec.attr_values import check_attr
from tfkit._spec.op_spec import AttrSpec

_EXACT_IN_A_BROWSER = 2**53


def _as_literal(value: Any) -> Any:
    if isinstance(value, tuple | np.ndarray):
        return [*map(_as_literal, value)] if isinstance(value, tuple) else value.tolist()
    if isinstance(value, float):
        return float(str(np.float32(value)))  # 0.1, where the attr holds 0.10000000149
    if isinstance(value, bytes) and value.isascii():
        return value.decode()
    return str(value) if isinstance(value, str) else value


class AttrControl:
    """`choices` are the values on offer, for a type or one of a set of strings."""

    def __init__(self, attr: AttrSpec, value: Any, choices: Sequence[Any]) -> None:
        self._attr, self._first = attr, value
        name, shown = attr.name, _as_literal(value)
        self._is_literal = False
        if attr.type == "type" or (attr.type == "string" and attr.allowed):
            options = [(printable(str(_as_literal(choice))), choice) for choice in choices]
            self.widget = field(widgets.Dropdown, name, 110, options=options, value=value)
        elif attr.type == "bool":
            self.widget = checkbox(name, value)
        elif attr.type == "int" and abs(value) < _EXACT_IN_A_BROWSER:
            self.widget = field(widgets.IntText, name, 80, value=value)
        elif attr.type == "float" and math.isfinite(value):
            self.widget = field(widgets.FloatText, name, 80, value=shown, step=0.1)
        elif attr.type == "string":
            self.widget = field(widgets.Text, name, value=value.decode(errors="replace"))
        else:
            self._is_literal = True
            self.widget = field(widgets.Text, name, 160, value=repr(shown))
        self._first_shown = self.widget.value

    @property
    def value(self) -> Any:
        shown = self.widget.value
        if shown == self._first_shown:
            return self._first
        return check_attr(
            self._attr, literal(shown, self._attr.name) if self._is_literal else shown
        )

    def offer(self, value: Any) -> None:
        """Takes the value, if it is one that the control can show."""
        if isinstance(self.widget, widgets.Dropdown):
            if any(value == option for _, option in self.widget.options):
                self.widget.value = value
        else:
            self.widget.value = repr(_as_literal(value)) if self._is_literal else value
