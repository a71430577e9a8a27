"""How a view draws itself."""

from __future__ import annotations

from typing import Any

import numpy as np

from tfkit._arrays.dtypes import STRING
from tfkit._arrays.tensor_spec import format_shape
from tfkit._display import Card, Code, Part, Text

_MOST_ELEMENTS = 200
_EDGE = 3
_LONGEST_STRING = 40


def describe(view: Any) -> Card:
    title = f"TensorView {view.name!r}" if view.name else "TensorView"
    access = "read-only" if view.readonly else "writable"
    subtitle = f"{view.dtype}{format_shape(view.shape)}, {view.nbytes:,} bytes, {access}"
    return Card(title, [_preview(view)], Text(subtitle, "muted"))


def _preview(view: Any) -> Part:
    shown = np.prod([min(size, 2 * _EDGE) for size in view.shape], dtype=float)
    if shown > 2 * _MOST_ELEMENTS:  # NumPy shortens long axes, but not a long list of axes
        view = view.flat
    shortened = view.size > _MOST_ELEMENTS
    threshold = 0 if shortened else _MOST_ELEMENTS
    options: dict[str, Any] = {"threshold": threshold, "edgeitems": _EDGE, "separator": ", "}
    if view.dtype is not STRING or not (view.size and view.ndim):
        options["formatter"] = {"object": _quote}
        return Code(np.array2string(np.asarray(view), **options))
    flat = view.flat
    # Only the strings at the edges are read. One more index on an axis makes NumPy write "...".
    edges = [*range(_EDGE + 1), *range(-_EDGE, 0)]
    axes = [edges if shortened and size > 2 * _EDGE else range(size) for size in view.shape]
    positions = np.asarray(np.ravel_multi_index(np.ix_(*axes), view.shape, mode="wrap"))
    return Code(np.array2string(positions, formatter={"int": lambda i: _quote(flat[i])}, **options))


def _quote(string: bytes) -> str:
    return repr(string[:_LONGEST_STRING]) + ("..." if len(string) > _LONGEST_STRING else "")
