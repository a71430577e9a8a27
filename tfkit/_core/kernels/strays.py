"""Finds the arrays that a kernel may have kept. It is slow, and runs once for such a kernel."""

from __future__ import annotations

import gc
from collections.abc import Iterable
from typing import Any

import numpy as np

from tfkit._arrays.casting import Array


def live_arrays(known: Iterable[Array]) -> list[Array]:
    """`known`, and every array that an object in this process refers to.

    The collector tracks neither arrays nor the tuples and dicts that hold only arrays, so those
    are reached through the objects that it does track.
    """
    found: dict[int, Any] = {}
    pending = [*known, *gc.get_referents(*gc.get_objects())]
    while pending:
        item = pending.pop()
        kind = type(item)
        if issubclass(kind, np.ndarray):
            if id(item) not in found:
                found[id(item)] = item
                pending.append(item.base)
                if item.dtype == object:
                    pending.extend(np.asarray(item).flat)
        elif (kind is tuple or kind is dict) and not gc.is_tracked(item):
            pending.extend(gc.get_referents(item))
    return list(found.values())
