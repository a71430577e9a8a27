"""Shows what a worker is doing, and remembers it in case the worker dies."""

from __future__ import annotations

import contextlib
import sys
import tempfile
import threading
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from tfkit._display.parts import printable

_QUIET_SECONDS = 2.0  # quicker work shows nothing
_LOG_SECONDS = 15.0  # between progress lines, when the output is not a terminal


@dataclass(frozen=True)
class Progress:
    """It pickles, so either process can name the step."""

    file: Path

    def __call__(self, step: str) -> None:
        self.file.write_text(step, encoding="utf-8")

    @property
    def step(self) -> str:
        return self.file.read_text(encoding="utf-8", errors="replace")


@contextlib.contextmanager
def showing_progress(title: str) -> Iterator[Progress]:
    from tqdm import tqdm

    in_notebook = "ipykernel" in sys.modules  # which shows standard error as a warning
    stream = sys.stdout if in_notebook else sys.stderr
    is_watched = in_notebook or bool(stream and stream.isatty())
    delay, interval = (_QUIET_SECONDS, 0.25) if is_watched else (_LOG_SECONDS, _LOG_SECONDS)
    is_done = threading.Event()

    def draw() -> None:
        options = {"bar_format": "{desc} [{elapsed}]", "leave": False, "miniters": 0}
        with tqdm(file=stream, delay=delay, mininterval=interval, **options) as bar:
            while not is_done.wait(0.25):
                bar.set_description_str(printable(f"{title}: {progress.step}"), refresh=False)
                bar.update()

    with tempfile.NamedTemporaryFile(prefix="tfkit-") as file:
        progress = Progress(Path(file.name))
        (drawer := threading.Thread(target=draw, daemon=True)).start()
        try:
            yield progress
        finally:
            is_done.set()
            drawer.join()
