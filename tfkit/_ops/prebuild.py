"""Compiles the bundled native kernels while the package is built, so users need no compiler."""

from __future__ import annotations

import multiprocessing
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

from tfkit._native import kernel
from tfkit._ops import registry
from tfkit._ops.bundled import MODULES


def _build(name: str) -> list[Path]:
    built: list[Path] = []
    kernel.prebuilding.set(built)
    registry.bundled_op(name)
    return built


def main() -> None:
    one_op_of = {module: name for name, module in MODULES.items()}
    with ProcessPoolExecutor(mp_context=multiprocessing.get_context("fork")) as pool:
        current = {path.stem for paths in pool.map(_build, one_op_of.values()) for path in paths}
    for stale in [path for path in kernel.PREBUILT.iterdir() if path.stem not in current]:
        stale.unlink()
