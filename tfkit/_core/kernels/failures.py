"""Carries a kernel's exception across a runtime, which passes on only a code and some text."""

from __future__ import annotations

import collections
import contextlib
import sys
import traceback
from typing import NamedTuple

from tfkit._core.kernels.returned import BadResult
from tfkit._errors import Error, KernelError, RefusedError

# tk_code in abi.h.
CANCELLED, FAILED, REFUSED, NO_MEMORY, UNSUPPORTED, BROKEN = 1, 2, 3, 8, 12, 13

_COMPARED_LENGTH = 600  # TensorFlow cuts long messages


class _Raised(NamedTuple):
    text: str
    error: BaseException
    is_interrupt: bool  # it came from Ctrl-C, or from the handler of another signal


_recent: collections.deque[_Raised] = collections.deque(maxlen=16)


def record(error: BaseException, *, is_interrupt: bool = False) -> tuple[int, bytes]:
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
    _release_locals()
    if is_interrupt or _may_be_claimed():
        text = encoded.decode()[:_COMPARED_LENGTH]
        _recent.append(_Raised(text, error.with_traceback(frames), is_interrupt))
    return _code(error), encoded


def _may_be_claimed() -> bool:
    """Whether some thread is in a call of tfkit's. A plain graph's caller never asks."""
    return any(
        (module := str(frame.f_globals.get("__name__"))).startswith("tfkit.") and module != __name__
        for top in sys._current_frames().values()
        for frame, _ in traceback.walk_stack(top)
    )


def _release_locals() -> None:
    """An exception that nobody has claimed must not keep its kernel's arrays alive."""
    for entry in tuple(_recent):
        traceback.clear_frames(entry.error.__traceback__)


def _encode(message: str) -> bytes:
    return message.replace("\0", r"\0").encode("utf-8", "backslashreplace")


def _code(error: BaseException) -> int:
    if isinstance(error, ValueError | TypeError) or getattr(error, "error_code", 0) == REFUSED:
        return REFUSED
    if isinstance(error, MemoryError):
        return NO_MEMORY
    return FAILED if isinstance(error, Exception) else CANCELLED


def original(message: str, *, only_interrupt: bool = False) -> BaseException | None:
    """The Python exception behind a runtime's error text, once."""
    for entry in reversed(tuple(_recent)):
        if entry.text in message and (entry.is_interrupt or not only_interrupt):
            with contextlib.suppress(ValueError):  # another thread may have taken it
                _recent.remove(entry)
            _release_locals()
            return entry.error
    return None


def to_exception(code: int, message: str) -> BaseException:
    """The kernel's own exception, or else tfkit's for a host's failure."""
    if error := original(message):
        if not isinstance(error, Error):
            error.add_note(f"in the kernel of op {message.partition(':')[0]}")
        return error
    return (RefusedError if code in (REFUSED, UNSUPPORTED) else KernelError)(message)
