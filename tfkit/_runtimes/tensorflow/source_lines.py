"""Finds the user's line that made a node of a traced graph."""

from __future__ import annotations

import os
import sys
import sysconfig
from typing import Any

_LIBRARIES = ("tensorflow", "keras", "tf_keras", "tfkit")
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
    files = (getattr(sys.modules.get(name), "__file__", None) for name in _LIBRARIES)
    own = [os.path.dirname(file) + os.sep for file in files if file]
    installed = [sysconfig.get_path(name) + os.sep for name in ("purelib", "platlib", "stdlib")]
    for skipped in (own + installed, own):
        for frame in reversed(frames):
            is_generated = "__autograph_generated_file" in frame.filename
            if not frame.filename.startswith(tuple(skipped)) and not is_generated:
                return frame.filename, frame.lineno
    return None
