"""Makes an op known to TensorFlow, which can neither replace nor forget one."""

from __future__ import annotations

import ctypes
import functools
import hashlib
import importlib.machinery
import shutil
import sys
import tempfile
import threading
import warnings
from pathlib import Path
from typing import Any

import tensorflow as tf
from tensorflow.python.client import pywrap_tf_session
from tensorflow.python.eager import forwardprop
from tensorflow.python.framework import op_def_registry, ops

from tfkit._core.kernels import host
from tfkit._errors import BuildError, SpecError
from tfkit._runtimes.interface import Target
from tfkit._spec import catalogue
from tfkit._spec.op_spec import OpSpec

_CORE = Path(host.__file__).parent
_STUB = _CORE / f"op_stub{importlib.machinery.EXTENSION_SUFFIXES[0]}"
_lock = threading.RLock()


def registered_spec(name: str) -> OpSpec | None:
    """The spec of an op in this process's TensorFlow, whoever put it there."""
    op_def = op_def_registry.get(name)
    try:
        return OpSpec.from_op_def(op_def) if op_def else None
    except SpecError:  # the converter registers LiteRT's detection op, with a spec that is invalid
        return None


def register(target: Target, *, plain_name: bool = True) -> str:
    """The op's name in TensorFlow: its own if that is free, or else with a suffix."""
    with _lock:
        if not target.tensorflow_name:
            name = _free_name(target.spec, plain_name and not target.is_variant)
            _load_stub(name, target)
            ops.RegisterGradient(name)(functools.partial(_gradient, target))
            target.tensorflow_name = name
            target.on_registered(name)
        return target.tensorflow_name


def _free_name(spec: OpSpec, plain_name: bool) -> str:
    def is_free(name: str) -> bool:
        has_gradient = name in ops._gradient_registry.list()
        return not (op_def_registry.get(name) or has_gradient or catalogue.is_text_op(name))

    if plain_name and is_free(spec.name):
        return spec.name
    digest = hashlib.sha256(spec._with_doc("")._serialize()).hexdigest()
    while not is_free(f"{spec.name}_{digest[:8]}"):
        digest = hashlib.sha256(digest.encode()).hexdigest()
    return f"{spec.name}_{digest[:8]}"


def _load_stub(name: str, target: Target) -> None:
    assert target.slot is not None
    op = host.TensorFlowOp(name, target.spec, target.slot)
    with tempfile.TemporaryDirectory(prefix="tfkit-") as folder:
        try:
            pywrap_tf_session.TF_LoadLibrary(shutil.copy(_STUB, f"{folder}/{op.stub_name}"))
        except tf.errors.NotFoundError as error:
            raise BuildError(
                f"cannot load a library from {tempfile.gettempdir()} ({error.message}); set "
                "TMPDIR to a folder that allows executables"
            ) from None
        except tf.errors.OpError as error:
            raise SpecError(
                f"TensorFlow {tf.__version__} refuses op {name}: {error.message}"
            ) from None
    op.add_kernel()


def _gradient(target: Target, op: Any, *upstream: Any) -> Any:
    if target.gradient is None:
        raise LookupError(
            f"op {target.spec.name} has no gradient; give it one with its register_gradient "
            "method, or keep it out of the derivative with tf.stop_gradient"
        )
    return target.gradient(op, *upstream)


def forget_gradients() -> None:
    """Forward-mode differentiation keeps a traced copy of every gradient that it has used."""
    forwardprop._jvp_function_cache.clear()


@functools.cache
def _graph_reader() -> int:
    from tfkit._native.cache import cached_library
    from tfkit._native.toolchain import INCLUDE, Toolchain, run_tool

    source = _CORE / "graph_reader.cc"
    flags = [*tf.sysconfig.get_compile_flags(), f"-I{INCLUDE}"]

    def build(path: Path) -> None:
        print(
            "tfkit: a shape depends on an attr or a constant; compiling a reader for those "
            "(once for each TensorFlow version, about 20 s)",
            file=sys.stdout if "ipykernel" in sys.modules else sys.stderr,  # Jupyter shows that red
        )
        options = ["-O0", "-DNDEBUG", "-w", "-shared", "-fPIC", "-fvisibility=hidden"]
        # Without TFKIT_CXXFLAGS: GCC can't compile TensorFlow's headers under UBSan.
        link = tf.sysconfig.get_link_flags()
        run_tool([*toolchain.command, *options, *flags, source, "-o", path, *link])

    try:
        toolchain = Toolchain.find()
        key = [tf.__version__, tf.__git_version__, source.read_bytes(), *toolchain.identity]
        reader = ctypes.CDLL(str(cached_library("graph_reader", key, build))).tfkit_read_from_graph
    except (BuildError, OSError) as error:
        reason = str(error).partition("\n")[0]
        warnings.warn(
            f"sizes that depend on an attr or a constant are unknown while tracing: {reason}",
            stacklevel=1,
        )
        return 0
    return ctypes.cast(reader, ctypes.c_void_p).value or 0


host.set_graph_reader(_graph_reader)
