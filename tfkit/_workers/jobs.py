"""Gets a job, with the ops and op libraries that it needs, into a worker."""

from __future__ import annotations

import contextlib
import functools
import importlib
import mmap
import numbers
import sys
import threading
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import Any

import cloudpickle

from tfkit._errors import ArgumentError, Error
from tfkit._ops import pickles, registry
from tfkit._ops.op import Op
from tfkit._spec import catalogue
from tfkit._user_code import is_users, notice
from tfkit._workers.process import CannotStart
from tfkit._workers.worker import Place, ThisProcess, Worker

_OWN_PACKAGES = ("tensorflow", "tfkit")
_by_value_lock = threading.Lock()


def check_options(seed: Any, timeout: Any) -> None:
    if not isinstance(seed, numbers.Integral) or seed < 0:
        raise ArgumentError(f"seed must be an integer of 0 or more, not {seed!r}")
    if not isinstance(timeout, numbers.Real) or not 0 < float(timeout) <= 1e6:
        raise ArgumentError(f"timeout must be from 0 to a million seconds, not {timeout!r}")


def worker_for(
    make: Callable[[], Any],
    *,
    ops: Sequence[Op] | None,
    modules: Sequence[str],
    timeout: float,
) -> contextlib.closing[Place]:
    """A worker that holds `make()`. `ops` are those that it runs; None stands for a model's."""
    needs_libraries = ops is None or any(_is_from_a_library(op) for op in ops)
    libraries = _op_libraries() if needs_libraries and "tensorflow" in sys.modules else []
    imports = ["tensorflow_text"] if needs_libraries and "tensorflow_text" in sys.modules else []
    home = getattr(make, "func", make).__module__
    modules = [*modules, __name__, *[home] * home.startswith("tfkit.")]
    # A notebook's or a test's module may not be importable, and an importable one may hold
    # what can't be pickled.
    for by_value in (_homes(registry.user_ops() if ops is None else ops), []):
        try:
            parcel = pack(make, by_value, with_user_ops=ops is None)
            arrive = functools.partial(_arrive, imports, libraries, parcel)
            place = Worker(arrive, modules, timeout)
            place.start()
            return contextlib.closing(place)
        except (ArgumentError, CannotStart) as error:
            reason = error.__cause__ or error
    warning = (
        "There is no protection from a crash or a hang, since it can't be sent to a worker "
        f"process ({reason})."
    )
    notice(warning)
    return contextlib.closing(ThisProcess(make, timeout, warning))


def _arrive(imports: Sequence[str], libraries: Sequence[str], parcel: bytes) -> Any:
    for name in imports:
        importlib.import_module(name)
    for path in libraries:
        from tfkit._runtimes.tensorflow.op_library import load_op_library

        with contextlib.suppress(Error):  # if it was needed, its op is reported as missing
            load_op_library(path)
    return pickles.unpack(parcel)()


def _is_from_a_library(op: Op) -> bool:
    return not op._is_new and not catalogue.has(op.name)


def _homes(ops: Sequence[Op]) -> list[Any]:
    functions = [f for op in ops for f in (op._gradient, *(body.code for body in op._bodies))]
    names = {getattr(function, "__module__", "") for function in functions}
    modules = [sys.modules[name] for name in names & sys.modules.keys()]
    return [m for m in modules if getattr(m, "__file__", None) and is_users(str(m.__file__))]


def pack(value: Any, by_value: Iterable[Any], **options: Any) -> bytes:
    """As `pickles.pack`, with the code of the modules in `by_value` in place of their names."""
    with _by_value_lock, contextlib.ExitStack() as stack:
        for module in by_value:
            if module.__name__ not in cloudpickle.list_registry_pickle_by_value():
                cloudpickle.register_pickle_by_value(module)
                stack.callback(cloudpickle.unregister_pickle_by_value, module)
        return pickles.pack(value, **options)


def _op_libraries() -> list[str]:
    """The loaded libraries that use TensorFlow, which itself keeps no list of them."""
    own = [Path(sys.modules[name].__file__ or "").resolve().parent for name in _OWN_PACKAGES]
    lines = Path("/proc/self/maps").read_text(errors="surrogateescape").splitlines()
    rows = (line.split(maxsplit=5) for line in lines)
    paths = dict.fromkeys(Path(row[5]) for row in rows if len(row) == 6 and "x" in row[1])
    return [
        str(path)
        for path in paths
        if not any(map(path.is_relative_to, own)) and _names_tensorflow(path)
    ]


def _names_tensorflow(path: Path) -> bool:
    try:
        with path.open("rb") as file, mmap.mmap(file.fileno(), 0, prot=mmap.PROT_READ) as content:
            return content.find(b"libtensorflow_framework") >= 0
    except (OSError, ValueError):
        return False
