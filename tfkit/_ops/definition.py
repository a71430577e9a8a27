"""Everything that an op is, as one immutable value."""

from __future__ import annotations

import contextvars
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

from tfkit._ops.bodies import KERNEL_KINDS, KINDS, Body
from tfkit._spec.op_spec import OpSpec
from tfkit._spec.shape_rule import ShapeRule

# Set while a bundled module runs, since it is written with the same decorators as a user's.
loading_bundled = contextvars.ContextVar("loading_bundled", default=False)


@dataclass(frozen=True)
class Definition:
    spec: OpSpec  # for a kernel of TensorFlow's op, narrowed to what the kernel supports
    rule: ShapeRule | None = None
    bodies: tuple[Body, ...] = ()  # in the order of KINDS
    gradient: Callable[..., Any] | None = None
    types: Any = None  # a full-type function
    implements: bool = False  # TensorFlow has this op, and keeps its own kernel
    is_bundled: bool = False

    def body(self, kind: str) -> Any:
        return next((body for body in self.bodies if body.kind == kind), None)

    @property
    def kernels(self) -> tuple[Body, ...]:
        return tuple(body for body in self.bodies if body.kind in KERNEL_KINDS)

    @property
    def runnable(self) -> tuple[Body, ...]:
        """What a node may run. For TensorFlow's op, its own kernel comes before a decomposition."""
        return self.kernels if self.implements or self.body("python") else self.bodies

    def without(self, kind: str) -> Definition:
        return replace(self, bodies=tuple(body for body in self.bodies if body.kind != kind))

    def with_bodies(self, *bodies: Body | None) -> Definition:
        """Each one takes the place of any of its kind."""
        by_kind = {body.kind: body for body in (*self.bodies, *bodies) if body}
        return replace(self, bodies=tuple(by_kind[kind] for kind in KINDS if kind in by_kind))
