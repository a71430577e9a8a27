"""Finds the user's line that made a node of a traced graph."""

from __future__ import annotations

import os
import sys
from typing import Any

from tfkit._user_code import is_users

_FRAMEWORKS = ("tensorflow", "keras", "tf_keras", "tfkit")
_IMPORTER = os.path.join("framework", "importer.py")


def source_line(graph: Any, function: str, node: str) -> tuple[str, int] | None:
    """The innermost frame that is the user's own, for a node of `graph` or of its function."""
    if function:
        graph = getattr(graph._functions.get(function), "_cached_graph", None)
    try:
        frames = list(graph.get_operation_by_name(node).traceback or ()) if graph else []
    except KeyError:
        return None
    if any(frame.filename.endswith(_IMPORTER) for frame in frames):
        return None  # the frames tell where the graph was loaded, not where it was written
    # Frames outside the traced function tell only what set off the trace.
    starts = [i for i, frame in enumerate(frames) if frame.name == "func_graph_from_py_func"]
    frames = frames[max(starts, default=0) :]
    # Failing that, the line of a package that the user's model is made with.
    files = (getattr(sys.modules.get(name), "__file__", None) for name in _FRAMEWORKS)
    frameworks = tuple(os.path.dirname(file) + os.sep for file in files if file)
    outside = [f for f in frames if not f.filename.startswith(frameworks)]
    outside = [f for f in outside if "__autograph_generated_file" not in f.filename]
    found = [f for f in outside if is_users(f.filename)] or outside
    return (found[-1].filename, found[-1].lineno) if found else None
