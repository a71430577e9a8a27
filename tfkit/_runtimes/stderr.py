"""Keeps the runtimes' chatter, which no setting turns off, away from the user."""

from __future__ import annotations

import contextlib
import os
import re
import sys
import tempfile
import threading
from collections.abc import Iterable, Iterator
from importlib.machinery import ModuleSpec, PathFinder, SourceFileLoader
from types import ModuleType
from typing import IO, Any

_HAS_GPU = any(map(os.path.exists, ("/dev/nvidiactl", "/dev/dxg")))
_CHATTER = re.compile(
    rb"I\d{4} \d\d:|\d{4}-\d\d-\d\d [\d:.]+ I |INFO: (Created|Initialized) TensorFlow Lite"
    rb"|WARNING: All log messages before absl|fully_quantize: "
    # The rest are logged as warnings or errors. These say nothing about the model,
    rb"|.*\] (Ignored (output_format|drop_control)|computation placer already registered"
    rb"|Unable to register cu\w+ factory"
    # these repeat an exception, or name ops that tfkit asked the converter to leave as they are,
    rb"|Local rendezvous is aborting|OP_REQUIRES failed|The following operation\(s\) need TFLite"
    rb"|TFLite interpreter needs to link Flex)"
    # and without a GPU it is no news that there is no driver.
    + (b"" if _HAS_GPU else rb"|.*\] failed call to cuInit")
)
# The further lines of those messages. Any other line is passed on, whatever it follows.
_CONTINUATION = re.compile(
    rb"\s*$|To enable the following instructions|=== Source Location Trace|[\w./-]+\.(cc|h):\d+$"
    rb"|(Custom|Flex) ops: |Details:$|\ttf\.|See instructions: |\t \[\["
)


def without_chatter_lines(lines: Iterable[bytes]) -> Iterator[bytes]:
    is_dropping = False
    for line in lines:
        is_dropping = bool(_CHATTER.match(line) or (is_dropping and _CONTINUATION.match(line)))
        if not is_dropping:
            yield line


class _Hold:
    """Standard error goes to a file from the first thread's entry to the last one's exit."""

    def __init__(self) -> None:
        self._lock, self._users = threading.Lock(), 0
        self._files: tuple[int, IO[bytes]] | None = None

    def __enter__(self) -> None:
        with self._lock:
            self._users += 1
            if self._users == 1 and os.environ.get("TF_CPP_MIN_LOG_LEVEL") != "0":
                with contextlib.suppress(OSError):  # no standard error, or nowhere to hold it
                    os.fstat(2)
                    held = tempfile.TemporaryFile()
                    self._files = os.dup(2), held
                    os.dup2(held.fileno(), 2)

    def __exit__(self, *_: object) -> None:
        with self._lock:
            self._users -= 1
            if self._users or self._files is None:
                return
            (descriptor, held), self._files = self._files, None
            os.dup2(descriptor, 2)
        with contextlib.suppress(OSError), held, os.fdopen(descriptor, "wb") as real:
            held.seek(0)
            real.writelines(without_chatter_lines(held))


_hold = _Hold()


def without_chatter() -> _Hold:
    """Holds back what is written to standard error, and then passes on all but the chatter."""
    return _hold


def _look_for_devices(tensorflow: Any) -> None:
    """Has the missing driver reported now, rather than at the first op. Nothing is initialised."""
    if not _HAS_GPU:
        tensorflow.config.list_physical_devices()


def import_tensorflow() -> Any:
    if "tensorflow" not in sys.modules:
        with without_chatter():
            import tensorflow

            _look_for_devices(tensorflow)
    import tensorflow

    return tensorflow


class _QuietImport(SourceFileLoader):
    """The finder and the loader of the top package, and of nothing else."""

    @classmethod
    def find_spec(cls, name: str, path: Any = None, target: Any = None) -> ModuleSpec | None:
        spec = PathFinder.find_spec(name) if name == "tensorflow" else None
        if spec is None or type(spec.loader) is not SourceFileLoader:
            return None
        spec.loader = cls(name, spec.loader.path)
        return spec

    def exec_module(self, module: ModuleType) -> None:
        with without_chatter():
            super().exec_module(module)
            _look_for_devices(module)


def quiet_later_import() -> None:
    """Makes a later `import tensorflow` as quiet as `import_tensorflow`, whoever runs it."""
    if "tensorflow" not in sys.modules and _QuietImport not in sys.meta_path:
        sys.meta_path.insert(sys.meta_path.index(PathFinder), _QuietImport)
