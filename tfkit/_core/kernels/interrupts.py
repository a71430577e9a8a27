"""Gets a KeyboardInterrupt out through TensorFlow, once stop.h has ended the kernels.

TensorFlow fails the call with a CancelledError. An exception that interrupts the making of that
one comes out as a RuntimeError, and one that interrupts the unwinding can leave every gradient
tape paused. So the interrupt takes the error's place only where that leaves TensorFlow.
"""

from __future__ import annotations

import itertools
import sys
import traceback
from types import FrameType
from typing import Any

from tfkit._core.kernels import failures

_owed: list[BaseException] = []  # what a kernel on the main thread was interrupted with


def receive() -> None:
    """Does nothing. An exception that was sent to a thread arrives when that next runs Python."""


def hides_interrupt(error: BaseException) -> bool:
    return isinstance(error, RuntimeError) and "REPLACED BY KeyboardInterrupt" in str(error)


def claim(message: str) -> bool:
    """Whether an interrupt is behind this failure. If so, `deliver` will raise it."""
    error = failures.original(message, only_interrupt=True)
    if error is not None:
        _owed[:] = [error]
    return error is not None


def deliver() -> None:
    """Called between two bytecodes of the main thread, as soon as a runtime has let go of it."""
    owed = _owed.pop() if _owed else None
    top = sys._getframe(1)
    if owed is not None and _package(top) != "tensorflow":
        raise owed from None
    if (caller := _caller_of_tensorflow(top)) is None:
        return
    tracer, frame_tracer = sys.gettrace(), caller.f_trace

    def on_return(frame: FrameType, event: str, argument: Any) -> Any:
        sys.settrace(tracer)
        frame.f_trace = frame_tracer
        if owed is not None:
            raise owed from None
        if event == "exception" and hides_interrupt(argument[1]):
            raise KeyboardInterrupt from None
        return frame_tracer

    caller.f_trace = on_return
    sys.settrace(lambda *_: None)  # a frame's own trace function works only while there is one


def _package(frame: FrameType) -> str:
    return str(frame.f_globals.get("__name__")).partition(".")[0]


def _caller_of_tensorflow(top: FrameType) -> FrameType | None:
    frames = (frame for frame, _ in traceback.walk_stack(top))
    inside = itertools.dropwhile(lambda frame: _package(frame) != "tensorflow", frames)
    return next((f for f in inside if _package(f) not in ("tensorflow", "contextlib")), None)
