"""Carries a kernel's exception across a runtime, which passes on only a code and some text."""

from __future__ import annotations

import collections
import contextlib
import traceback

from tfkit._core.kernels.returned import BadResult
from tfkit._errors import Error, KernelError, RefusedError

# tk_code in abi.h.
CANCELLED, FAILED, REFUSED, NO_MEMORY, UNSUPPORTED, BROKEN = 1, 2, 3, 8, 12, 13

_COMPARED_LENGTH = 600  # TensorFlow cuts long messages
_recent: collections.deque[tuple[str, BaseException]] = collections.deque(maxlen=16)


def record(error: BaseException) -> tuple[int, bytes]:
    """The code and the message to give the host for an exception in a kernel."""
    if isinstance(error, BadResult):
        return BROKEN, _encode(str(error))
    frames = error.__traceback__
    while frames and frames.tb_frame.f_globals.get("__name__", "").startswith("tfkit._core."):
        frames = frames.tb_next
    message = "".join(traceback.format_exception_only(error)).rstrip()
    if frames and not isinstance(error, Error):
        message += "\nTraceback of the kernel:\n" + "".join(traceback.format_tb(frames)).rstrip()
    encoded = _encode(message)
    _recent.append((encoded.decode()[:_COMPARED_LENGTH], error.with_traceback(frames)))
    return _code(error), encoded


def _encode(message: str) -> bytes:
    return message.replace("\0", r"\0").encode("utf-8", "backslashreplace")


def _code(error: BaseException) -> int:
    if isinstance(error, ValueError | TypeError) or getattr(error, "error_code", 0) == REFUSED:
        return REFUSED
    if isinstance(error, MemoryError):
        return NO_MEMORY
    return FAILED if isinstance(error, Exception) else CANCELLED


def original(message: str) -> BaseException | None:
    """The Python exception behind a runtime's error text, once."""
    for entry in reversed(tuple(_recent)):
        if entry[0] in message:
            with contextlib.suppress(ValueError):  # another thread may have taken it
                _recent.remove(entry)
            return entry[1]
    return None


def to_exception(code: int, message: str) -> BaseException:
    """The kernel's own exception, or else tfkit's for a host's failure."""
    if error := original(message):
        if not isinstance(error, Error):
            error.add_note(f"in the kernel of op {message.partition(':')[0]}")
        return error
    return (RefusedError if code in (REFUSED, UNSUPPORTED) else KernelError)(message)
