"""The ops that a Keras file carries: each OpLayer's config holds the record of its own."""

from __future__ import annotations

import contextlib
import contextvars
from collections.abc import Iterator, Mapping
from typing import TYPE_CHECKING, Any

from tfkit._formats import carried_ops

if TYPE_CHECKING:
    from tfkit._ops.op import Op

CONFIG_KEY = "tfkit_ops"

provided: contextvars.ContextVar[Mapping[str, Op] | None] = contextvars.ContextVar(
    "provided", default=None
)


def record_in(config: Any) -> bytes | None:
    """One record for all the layers in a model's config. `Carried` reports any damage to it."""
    texts: dict[bytes, None] = {}
    pending = [config]
    while pending:
        if isinstance(part := pending.pop(), list):
            pending += part
        elif isinstance(part, dict):
            pending += part.values()
            if isinstance(text := part.get(CONFIG_KEY), str):
                texts[text.encode(errors="replace")] = None
    ops: list[carried_ops.CarriedOp] = []
    for content in texts:
        try:
            ops += carried_ops.read_record(content).values()
        except ValueError:
            return content
    return carried_ops.write_record(dict.fromkeys(ops)) if ops else None


@contextlib.contextmanager
def providing(ops: Mapping[str, Op]) -> Iterator[None]:
    """Meanwhile, an OpLayer that Keras loads takes its op from these, if it is among them."""
    token = provided.set(ops)
    try:
        yield
    finally:
        provided.reset(token)
