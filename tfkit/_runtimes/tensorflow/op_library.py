"""Loads a user's own op library into TensorFlow, and explains why one fails to link."""

from __future__ import annotations

import ctypes
import os
import re
from pathlib import Path

from tfkit._errors import BuildError
from tfkit._runtimes.stderr import import_tensorflow

_UNDEFINED = re.compile(r"undefined symbol: ([\w.$]+)")
_TENSORFLOWS_OWN = re.compile(r"\b(tensorflow|tsl|absl|xla|Eigen|google::protobuf)::|^TFE?_")
_FLAGS = "tf.sysconfig.get_compile_flags() and get_link_flags()"


def load_op_library(path: str | os.PathLike[str]) -> None:
    if not os.path.isfile(path):
        raise BuildError(f"cannot load the op library {path}: there is no such file")
    tf = import_tensorflow()
    try:
        tf.load_op_library(os.path.abspath(path))
    except tf.errors.OpError as error:
        reason = explain_undefined_symbol(error.message) or error.message
        raise BuildError(f"cannot load the op library {path}: {reason}") from None


def explain_undefined_symbol(message: str) -> str | None:
    """The symbol in a loader's message, demangled, with its likely cause and the cure."""
    found = _UNDEFINED.search(message)
    if not found:
        return None
    readable = demangle(found[1])
    return f"it needs {readable}, which is undefined. {_likely_cause(found[1], readable)}"


def demangle(symbol: str) -> str:
    if not symbol.startswith("_Z"):
        return symbol
    try:
        function = ctypes.CDLL("libstdc++.so.6")["__cxa_demangle"]
    except OSError:
        return symbol
    function.restype = ctypes.c_void_p
    text = ctypes.c_void_p(function(symbol.encode(), None, None, ctypes.byref(ctypes.c_int())))
    if not text:
        return symbol
    readable = ctypes.string_at(text).decode()
    ctypes.CDLL(None).free(text)
    return readable


def _likely_cause(symbol: str, readable: str) -> str:
    if not _TENSORFLOWS_OWN.search(readable):
        return (
            "That is not one of TensorFlow's symbols: a source file or a library was probably "
            "left out when linking. Link with -Wl,-z,defs to have the linker list them all."
        )
    tf = import_tensorflow()
    ours = f"TensorFlow {tf.__version__}"
    if library := _library_with(symbol, Path(tf.sysconfig.get_lib())):
        return f"{ours} has it, but the library was not linked to it. Add -l:{library}."
    if "std::__1::" in readable:
        return f"It was built with libc++, and {ours} with libstdc++. Rebuild it with {_FLAGS}."
    if re.search(r"\bstd::(string|basic_string|list)\b", readable):
        return (
            f"It was probably built with -D_GLIBCXX_USE_CXX11_ABI=0, and {ours} with "
            f"-D_GLIBCXX_USE_CXX11_ABI={tf.sysconfig.CXX11_ABI_FLAG}. Rebuild it with {_FLAGS}."
        )
    return (
        f"It was probably built for another release than {ours}, whose C++ symbols differ. "
        f"Install the build that matches, or rebuild it with {_FLAGS}."
    )


def _library_with(symbol: str, folder: Path) -> str | None:
    for name in ("libtensorflow_framework.so.2", "libtensorflow_cc.so.2"):
        try:
            ctypes.CDLL(str(folder / name), os.RTLD_NOLOAD)[symbol]
        except (OSError, AttributeError):
            continue
        return name
    return None
