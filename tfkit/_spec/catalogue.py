"""TensorFlow's own ops, without TensorFlow: their specs and CPU kernels.

scripts/make_catalogue.py writes the data. It holds no prose: docs come from the installed wheel.
"""

from __future__ import annotations

import functools
import json
import os
import zlib
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any, Literal, TypeAlias

if TYPE_CHECKING:
    from tfkit._arrays.dtypes import DType
    from tfkit._spec.op_spec import OpSpec

# cpu: has a CPU kernel. rewritten: a graph pass replaces it by ops that do. xla: runs on a CPU only
# inside a compiled function. gpu: has only GPU kernels. none: TPU and test ops, dropped kernels.
Support: TypeAlias = Literal["cpu", "rewritten", "xla", "gpu", "none"]

_DATA = os.path.join(os.path.dirname(__file__), "data")
INDEX = os.path.join(_DATA, "op_index.json")
OP_DEFS = os.path.join(_DATA, "op_defs.zlib")
KERNELS = os.path.join(_DATA, "op_kernels.zlib")

with open(INDEX, "rb") as _file:
    _index = json.load(_file)

VERSION: str = _index["tensorflow"]
_OPS: dict[str, list[Any]] = _index["ops"]  # name: [start, end, support, is public, its file]


def names() -> tuple[str, ...]:
    """Every op that is registered after `import tensorflow`, sorted."""
    return tuple(_OPS)


def public_names() -> tuple[str, ...]:
    """The ops of `tf.raw_ops`, sorted."""
    return tuple(name for name, row in _OPS.items() if row[3])


def has(name: str) -> bool:
    return name in _OPS


def is_text_op(name: str) -> bool:
    """Whether importing tensorflow_text registers this op."""
    return name in _index["text_ops"]


def find(name: str) -> OpSpec | None:
    """The op's spec, with the docs of its `tf.raw_ops` function."""
    return _spec(name) if name in _OPS else None


def documented(name: str, op_def: bytes) -> OpSpec:
    """The spec in an OpDef. If that has no docs, it gets those of the op's Python function."""
    from tfkit._spec.op_spec import OpSpec
    from tfkit._spec.protos import message_class
    from tfkit._spec.wheel_docs import add_docs

    message = message_class("OpDef").FromString(op_def)
    if name in _OPS and _OPS[name][4] >= 0 and not message.summary:
        add_docs(message, _index["wrapper_files"][_OPS[name][4]])
    return OpSpec.from_op_def(message)


def has_prose_in_registry(name: str) -> bool:
    """Whether only a running TensorFlow has all of the op's docs, or why it was removed."""
    return name in _index["prose_in_registry"]


def support(name: str) -> Support | None:
    """Where the op can run; None if it is not in the catalogue."""
    return _OPS[name][2] if name in _OPS else None


def has_kernel(name: str, attrs: Mapping[str, Any] | None = None) -> bool:
    """Whether the op runs on a CPU; with `attrs`, for the dtypes that they give its type attrs."""
    if support(name) not in ("cpu", "rewritten"):
        return False
    given = {k: v if isinstance(v, tuple | list) else (v,) for k, v in (attrs or {}).items()}
    return any(
        all(dtype in taken for attr, taken in kernel.items() for dtype in given.get(attr, ()))
        for kernel in _kernels().get(name, [{}])
    )


def kernel_dtypes(name: str) -> dict[str, tuple[DType, ...]]:
    """For each type attr, the dtypes that the spec allows and that some CPU kernel takes."""
    from tfkit._arrays.dtypes import ALL

    spec = find(name)
    return {
        attr.name: tuple(
            dtype
            for dtype in dict.fromkeys(attr.allowed or ALL)
            if has_kernel(name, {attr.name: dtype})
        )
        for attr in (spec.attrs if spec else ())
        if attr.kind == "type"
    }


@functools.cache
def _spec(name: str) -> OpSpec:
    start, end = _OPS[name][:2]
    return documented(name, _inflated(OP_DEFS)[start:end])


@functools.cache
def _kernels() -> dict[str, list[dict[str, list[str]]]]:
    """For each op, each CPU kernel's constraints: the dtype names that it takes, by attr."""
    kernels: dict[str, list[dict[str, list[str]]]] = json.loads(_inflated(KERNELS))
    return kernels


@functools.cache
def _inflated(path: str) -> bytes:
    with open(path, "rb") as file:
        return zlib.decompress(file.read())
