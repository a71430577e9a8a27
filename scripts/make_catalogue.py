"""Regenerates the op catalogue in tfkit/_spec/data from the installed TensorFlow wheel.

It needs tensorflow-text too: python scripts/make_catalogue.py
"""

import collections
import json
import re
import zlib
from pathlib import Path
from typing import Any

import tensorflow as tf
from tensorflow.core.framework import op_def_pb2
from tensorflow.python.client import pywrap_tf_session
from tensorflow.python.framework import kernels

from tfkit._arrays.dtypes import BY_ENUM
from tfkit._files import replacing

DATA = Path(__file__).resolve().parent.parent / "tfkit" / "_spec" / "data"

# The registry doesn't record which kernel-less ops a graph pass expands on a CPU.
REWRITTEN = {"AccumulateNV2"}


def registered_ops() -> dict[str, Any]:
    data = pywrap_tf_session.TF_GetBuffer(pywrap_tf_session.TF_GetAllOpList())
    return {
        op.name: op for op in sorted(op_def_pb2.OpList.FromString(data).op, key=lambda o: o.name)
    }


def wrapper_files() -> dict[str, str]:
    """For each op that has a generated Python function, that function's file in the wheel."""
    root = Path(tf.__file__).parent
    return {
        name: path.relative_to(root).as_posix()
        for path in sorted(root.rglob("*_op*.py"))
        for name in re.findall(r'tf_export\("raw_ops\.(\w+)"\)', path.read_text())
    }


def remove_prose(op: Any) -> bool:
    """Returns whether there was any."""
    before = op.ByteSize()
    for item in (op, *op.input_arg, *op.output_arg, *op.attr):
        item.ClearField("description")
    op.ClearField("summary")
    if op.HasField("deprecation"):
        op.deprecation.ClearField("explanation")
    return op.ByteSize() < before


def kernels_by_op() -> dict[str, list[Any]]:
    """The kernels that a node gets without asking for a label."""
    # XLA registers its kernels at the first compilation.
    tf.function(lambda x: x + 1, jit_compile=True)(tf.constant(1.0))
    found = collections.defaultdict(list)
    for kernel in kernels.get_all_registered_kernels().kernel:
        if not kernel.label:
            found[kernel.op].append(kernel)
    return found


def cpu_constraints(op_kernels: list[Any]) -> list[dict[str, list[str]]]:
    """For each distinct CPU kernel, the dtypes that it takes, by attr."""
    rows: dict[str, dict[str, list[str]]] = {}
    for kernel in op_kernels:
        if kernel.device_type in ("CPU", "DEFAULT"):
            row = {
                c.name: sorted(BY_ENUM[t] for t in c.allowed_values.list.type if t in BY_ENUM)
                for c in kernel.constraint
                if c.allowed_values.list.type
            }
            rows[json.dumps(row, sort_keys=True)] = row
    return [rows[key] for key in sorted(rows)]


def support(name: str, op_kernels: list[Any]) -> str:
    devices = {kernel.device_type for kernel in op_kernels}
    if devices & {"CPU", "DEFAULT"}:
        return "cpu"
    if name in REWRITTEN:
        return "rewritten"
    return "xla" if "XLA_CPU_JIT" in devices else "gpu" if "GPU" in devices else "none"


def write(name: str, data: bytes) -> None:
    with replacing(DATA / name) as path:
        path.write_bytes(data)


def main() -> None:
    ops = registered_ops()
    op_kernels = kernels_by_op()
    import tensorflow_text

    op_defs = bytearray()
    rows, homes = {}, wrapper_files()
    files = sorted({homes[name] for name in ops.keys() & homes.keys()})
    prose_in_registry = [name for name, op in ops.items() if remove_prose(op)]
    for name, op in ops.items():
        start = len(op_defs)
        op_defs += op.SerializeToString(deterministic=True)
        is_public = int(hasattr(tf.raw_ops, name))
        file = files.index(homes[name]) if name in homes else -1
        rows[name] = [start, len(op_defs), support(name, op_kernels[name]), is_public, file]
    index = {
        "tensorflow": tf.__version__,
        "tensorflow_text": tensorflow_text.__version__,
        "ops": rows,
        "wrapper_files": files,
        "prose_in_registry": prose_in_registry,
        "text_ops": sorted(registered_ops().keys() - ops.keys()),
    }
    constraints = {name: found for name in ops if (found := cpu_constraints(op_kernels[name]))}
    # One op to a line, so that a new release reads as a diff.
    write("op_index.json", json.dumps(index, separators=(",", ":")).replace("],", "],\n").encode())
    write("op_defs.zlib", zlib.compress(op_defs, 9))
    write("op_kernels.zlib", zlib.compress(json.dumps(constraints, sort_keys=True).encode(), 9))


if __name__ == "__main__":
    main()
