"""op.compile() against the NumPy kernel, against numba, and its first build against g++."""

import functools
import itertools
import os
import statistics
import subprocess
import tempfile
from collections.abc import Iterator
from pathlib import Path
from unittest import mock

import numba
import numpy as np
import tensorflow as tf
from bench_native import CPP
from harness import Result, race, report

import tfkit
from tfkit._native.toolchain import Toolchain


def soft_dtw(x, y):
    n, m = x.shape[0], y.shape[0]
    d = np.empty((n, m), x.dtype)
    for i in range(n):
        d[i] = ((y - x[i]) ** 2).sum(axis=-1)
    r = np.full((n + 1, m + 1), np.inf)
    r[0, 0] = 0
    for i in range(1, n + 1):
        for j in range(1, m + 1):
            a, b, c = -r[i - 1, j - 1], -r[i - 1, j], -r[i, j - 1]
            top = max(a, b, c)
            total = np.exp(a - top) + np.exp(b - top) + np.exp(c - top)
            r[i, j] = d[i - 1, j - 1] - (np.log(total) + top)
    return r[n, m]


def one_pole(x):
    y, level = np.empty_like(x), 0.0
    for i in range(len(x)):
        level = x[i] + 0.9 * level
        y[i] = level
    return y


def stencil(x):
    y = np.zeros_like(x)
    for i in range(1, x.shape[0] - 1):
        for j in range(1, x.shape[1] - 1):
            y[i, j] = x[i - 1, j] + x[i + 1, j] + x[i, j - 1] + x[i, j + 1] - 4 * x[i, j]
    return y


def histogram(x):
    counts = np.zeros(64)
    for value in x:
        if 0 <= value < 1:
            counts[int(value * 64)] += 1
    return counts


def nearest(x):
    n, k = x.shape
    best = np.full(n, np.inf)
    for i in range(n):
        for j in range(n):
            total = 0.0
            for axis in range(k):
                total += (x[i, axis] - x[j, axis]) ** 2
            if i != j and total < best[i]:
                best[i] = total
    return best


KERNELS = {
    soft_dtw: ("(n, k), (m, k) -> ()", [(100, 8), (100, 8)]),
    one_pole: ("(n) -> (n)", [(200_000,)]),
    stencil: ("(m, n) -> (m, n)", [(500, 500)]),
    histogram: ("(n) -> (64)", [(200_000,)]),
    nearest: ("(n, k) -> (n)", [(300, 8)]),
}


def define(kernel, name=None):
    rule, shapes = KERNELS[kernel]
    inputs = [f"{each}: float" for each in "xy"[: len(shapes)]]
    return tfkit.op(kernel, name=name, inputs=inputs, outputs=["z: float"], shapes=rule)


def speeds() -> Iterator[Result]:
    ratios = []
    for kernel, (_, shapes) in KERNELS.items():
        (op := define(kernel, f"Compiled_{kernel.__name__}")).compile()
        arrays = [np.random.default_rng(0).random(shape, "f4") for shape in shapes]
        ours, peer = (functools.partial(f, *arrays) for f in (op.on("numpy"), numba.njit(kernel)))
        np.testing.assert_allclose(ours(), peer(), rtol=1e-4, atol=1e-5)
        if kernel is soft_dtw:
            plain = functools.partial(kernel, *arrays)
            yield race("Compiled soft-DTW, 100 by 100, against NumPy", ours, plain, at_least=25)
        ratios.append(race(f"Compiled {kernel.__name__}, over numba", ours, peer))
        yield ratios[-1]
    median = statistics.median(each.value for each in ratios)
    yield Result("Compiled loop kernels over numba, the median", median, at_most=1.25)


def first_build() -> Iterator[Result]:
    numbers = itertools.count()
    with tempfile.TemporaryDirectory() as folder:

        def ours() -> None:
            with mock.patch.dict(os.environ, TFKIT_CACHE_DIR=f"{folder}/{next(numbers)}"):
                define(soft_dtw, f"FirstBuild{next(numbers)}").compile()

        def cpp() -> None:
            (source := Path(folder, "op.cc")).write_text(CPP.replace("EDIT", "1"))
            flags = [*tf.sysconfig.get_compile_flags(), *tf.sysconfig.get_link_flags()]
            command = [*Toolchain.find().command, "-O2", "-shared", "-fPIC", "-w", source]
            subprocess.run([*command, "-o", f"{folder}/op.so", *flags], check=True)

        case = "First compile() of soft-DTW, against g++ on an op in C++"
        yield race(case, ours, cpp, at_least=3, rounds=1, warm_up=False)


def measure() -> Iterator[Result]:
    yield from first_build()
    yield from speeds()


if __name__ == "__main__":
    report(measure())
