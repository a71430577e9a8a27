"""Native kernels: from an edit to a result against g++, what Stop costs, and what prange gains."""

import functools
import itertools
import os
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path
from unittest import mock

import numpy as np
import tensorflow as tf
from harness import Result, race, report

import tfkit
from tfkit._native.toolchain import Toolchain

KERNEL = """
cdef void invoke(In[T] x, Out[T] y, float pole) noexcept nogil:
    if not -1 < pole < 1:
        fail("pole must be inside (-1, 1)")
    cdef T level = EDIT
    for i in range(x.size):
        level = x[i] + pole * level
        y[i] = level
"""

CPP = """
#include "tensorflow/core/framework/common_shape_fns.h"
#include "tensorflow/core/framework/op.h"
#include "tensorflow/core/framework/op_kernel.h"

using namespace tensorflow;

REGISTER_OP("CppPoleEDIT").Input("x: T").Output("y: T").Attr("T: {float, double}")
    .Attr("pole: float = 0.5").SetShapeFn(shape_inference::UnchangedShape);

template <class T>
class PoleEDIT : public OpKernel {
 public:
  explicit PoleEDIT(OpKernelConstruction* context) : OpKernel(context) {
    OP_REQUIRES_OK(context, context->GetAttr("pole", &pole_));
    OP_REQUIRES(context, -1 < pole_ && pole_ < 1,
                absl::InvalidArgumentError("pole must be inside (-1, 1)"));
  }
  void Compute(OpKernelContext* context) override {
    Tensor* output;
    OP_REQUIRES_OK(context, context->allocate_output(0, context->input(0).shape(), &output));
    auto x = context->input(0).flat<T>();
    auto y = output->flat<T>();
    T level = EDIT;
    for (int64_t i = 0; i < x.size(); ++i) y(i) = level = x(i) + pole_ * level;
  }
 private:
  float pole_;
};

REGISTER_KERNEL_BUILDER(Name("CppPoleEDIT").Device(DEVICE_CPU).TypeConstraint<float>("T"),
                        PoleEDIT<float>);
REGISTER_KERNEL_BUILDER(Name("CppPoleEDIT").Device(DEVICE_CPU).TypeConstraint<double>("T"),
                        PoleEDIT<double>);
"""


LOOPS = """
from libc.math cimport sin

cdef void add_one(In[float] x, Out[float] y):
    for i in range(x.size):
        y[i] = x[i] + 1

cdef void recursive_filter(In[float] x, Out[float] y):
    cdef float level = 0
    for i in range(x.size):
        level = x[i] + <float>0.5 * level
        y[i] = level

cdef void short_windows(In[float] x, Out[float] y):
    taps = x.size // 4096
    for i in range(x.size - taps):
        total = <float>0
        for k in range(taps):
            total += x[i + k]
        y[i] = total

cdef void matrix_product(In[float] x, Out[float] y):
    n = x.size // 256
    y.zero()
    for i in range(n):
        for k in range(n):
            factor = x[i * n + k]
            for j in range(n):
                y[i * n + j] += factor * x[k * n + j]

cdef void binary_search(In[float] x, Out[float] y):
    for i in range(x.size):
        low, high = 0, x.size
        while low < high:
            middle = (low + high) >> 1
            if x[middle] < x[i]:
                low = middle + 1
            else:
                high = middle
        y[i] = low

cdef void waves(In[float] x, Out[float] y, int64_t threads):
    for i in prange(x.size, num_threads=threads):
        total = 0.0
        for k in range(100):
            total += sin(x[i] * k)
        y[i] = total

cdef void invoke(In[float] x, Out[float] y, String loop, int64_t threads):
    if loop == "waves":
        waves(x, y, threads)
"""
SERIAL = ("add_one", "recursive_filter", "short_windows", "matrix_product", "binary_search")


def loops() -> Iterator[Result]:
    source = LOOPS + "".join(f"    if loop == {name!r}:\n        {name}(x, y)\n" for name in SERIAL)
    spec = {"inputs": ["x: float"], "outputs": ["y: float"], "shapes": "(n) -> (n)"}
    spec["attrs"] = ["loop: string", "threads: int = 1"]
    polled = tfkit.op(name="BenchPolled", native=source, **spec).on("numpy")
    flags = f"{os.environ.get('TFKIT_CXXFLAGS', '')} -DTK_EXPORTED"
    with mock.patch.dict(os.environ, TFKIT_CXXFLAGS=flags):
        bare = tfkit.op(name="BenchBare", native=source, **spec).on("numpy")
    x = np.sort(np.random.default_rng(0).normal(size=16_384)).astype("float32")
    for name in SERIAL:
        ours, peer = (functools.partial(op, x, loop=name) for op in (polled, bare))
        case = f"Polling for Ctrl-C in a native {name.replace('_', ' ')}, over no polling"
        yield race(case, ours, peer, at_most=1.03, rounds=201, calls=10)
    x = np.tile(x, 8)
    two, one = (functools.partial(polled, x, loop="waves", threads=n) for n in (2, 1))
    yield race("A compute-bound prange on two threads, speed-up over one", two, one, at_least=1.7)


def edits() -> Iterator[Result]:
    x, numbers = tf.ones(16), itertools.count()

    @tfkit.op(
        inputs=["x: T"],
        outputs=["y: T"],
        attrs=["T: {float, double}", "pole: float = 0.5"],
        shapes="(n) -> (n)",
    )
    def edited_pole(x):
        return np.zeros_like(x)

    def edit_kernel() -> None:
        edit = next(numbers)
        edited_pole.register_native(KERNEL.replace("EDIT", str(edit)))
        assert edited_pole(x)[0] == 1 + edit / 2

    def edit_cpp() -> None:
        # A new name spares the C++ op the restart that a real edit would need.
        edit = next(numbers)
        source, library = Path(folder, f"op{edit}.cc"), Path(folder, f"op{edit}.so")
        source.write_text(CPP.replace("EDIT", str(edit)))
        flags = [*tf.sysconfig.get_compile_flags(), *tf.sysconfig.get_link_flags()]
        command = [
            *Toolchain.find().command,
            "-O2",
            "-shared",
            "-fPIC",
            "-w",
            source,
            "-o",
            library,
        ]
        subprocess.run([*command, *flags], check=True)
        op = getattr(tf.load_op_library(str(library)), f"cpp_pole{edit}")
        assert op(x)[0] == 1 + edit / 2

    edited_pole(x)
    outer_cache = os.environ.get("TFKIT_CACHE_DIR", "")
    with tempfile.TemporaryDirectory() as folder:
        os.environ["TFKIT_CACHE_DIR"] = folder
        try:
            if "Cython.Compiler.Main" not in sys.modules:
                case = "First native kernel of a process, which loads Cython, against g++"
                first = race(case, edit_kernel, edit_cpp, at_least=1, rounds=1, warm_up=False)
                yield Result(case, first.value, detail=first.detail)
            case = "Edit to result, native kernel, against g++ on the same op in C++"
            yield race(case, edit_kernel, edit_cpp, at_least=8, rounds=3, warm_up=False)
        finally:
            os.environ["TFKIT_CACHE_DIR"] = outer_cache


def measure() -> Iterator[Result]:
    yield from loops()
    yield from edits()


if __name__ == "__main__":
    report(measure())
