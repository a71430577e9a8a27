"""From an edit to a result: a native kernel against g++ on the same op written for TensorFlow."""

import itertools
import os
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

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


def measure() -> Iterator[Result]:
    x, edits = tf.ones(16), itertools.count()

    @tfkit.op(
        inputs=["x: T"],
        outputs=["y: T"],
        attrs=["T: {float, double}", "pole: float = 0.5"],
        shapes="(n) -> (n)",
    )
    def edited_pole(x):
        return np.zeros_like(x)

    def edit_kernel() -> None:
        edit = next(edits)
        edited_pole.register_native(KERNEL.replace("EDIT", str(edit)))
        assert edited_pole(x)[0] == 1 + edit / 2

    def edit_cpp() -> None:
        # A new name spares the C++ op the restart that a real edit would need.
        edit = next(edits)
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


if __name__ == "__main__":
    report(measure())
