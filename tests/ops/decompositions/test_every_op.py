"""What holds for every bundled decomposition."""

import functools
import importlib
import re

import numpy as np
import pytest
import tensorflow as tf
from support import ROOT, run_python

import tfkit
from tfkit._arrays.closeness import Tolerance, difference
from tfkit._checking.check.probes import OpProbes
from tfkit._checking.samples.search import Search
from tfkit._checking.samples.space import Space
from tfkit._ops import decompositions
from tfkit._ops.bodies import Decomposition
from tfkit._ops.decompositions import MODULES, UNCHECKED, Declined, bundled_decomposition
from tfkit._runtimes.interface import TENSORFLOW
from tfkit._workers import jobs

TENSORFLOWS = sorted(op for op, module in MODULES.items() if module != "mediapipe")
DECLINED_DTYPES = ("float64", "complex128", "bfloat16", "uint64")


def test_the_index_lists_just_what_the_modules_hold():
    for module in set(MODULES.values()):
        importlib.import_module(f"{decompositions.__name__}.{module}")
    homes = {op: f.__module__.rpartition(".")[2] for op, f in decompositions._functions.items()}
    assert homes == MODULES
    assert UNCHECKED.keys() <= MODULES.keys()
    assert bundled_decomposition("StringLower") is None


def test_the_index_is_light():
    run_python("""
        import sys, tfkit._ops.decompositions
        assert not {"numpy", "tensorflow"} & sys.modules.keys()
    """)


def accepted_samples(op, most):
    """What `tfkit.check` would give the op, with TensorFlow's results."""
    make, space = functools.partial(OpProbes, op), Space.of_op(op)
    for attr in space.attrs:  # or the search may settle on a dtype that is declined
        if attr.type == "type":
            dtypes = [d for d in space.candidates[attr.name] if d not in DECLINED_DTYPES]
            space.candidates[attr.name] = sorted(dtypes, key=lambda dtype: dtype != "float32")
    with jobs.worker_for(make, ops=[op], modules=TENSORFLOW.imports, timeout=60) as place:
        search = Search(space, functools.partial(place.call, "run", "tensorflow"), 0)
        search.cover()
    found = [(sample, outcome.outputs) for sample, outcome in search.attempts if outcome.ok]
    return found[:: len(found) // most + 1]


# These have tests of their own only.
NOT_COMPARED = {
    # The search finds no input that TensorFlow accepts.
    *(f"NonMaxSuppressionV{version}" for version in (2, 3, 4, 5)),
    *("ImageProjectiveTransformV2", "ImageProjectiveTransformV3", "MatrixDiagV3"),
    *("Einsum", "RaggedTensorToTensor", "StridedSlice"),
    # TensorFlow's result is arbitrary in part: signs, ties, or memory that it never wrote.
    *("Svd", "SelfAdjointEigV2", "CombinedNonMaxSuppression", "Cholesky"),
    # Nearly singular matrices are generated, which magnify rounding.
    *("MatrixInverse", "MatrixSolve"),
}
NOT_FINITE = ("NaN", "infinities")
# Kinds of input for which TensorFlow's own result is an accident of its order of operations.
LEFT_OUT = {
    **dict.fromkeys(["AdjustHue", "AdjustSaturation", "Qr"], NOT_FINITE),
    **dict.fromkeys(["CTCGreedyDecoder", "CumulativeLogsumexp", "MaxPoolWithArgmax"], ("NaN",)),
    "RGBToHSV": ("NaN",),
    "RealDiv": ("infinities", "zeros"),  # a complex quotient is NaN there, as the docs say
    **dict.fromkeys(["Igamma", "Igammac"], ("large values",)),
    "DepthwiseConv2dNative": ("infinities", "large values"),
}
IN_CI = {"Atanh", "FloorDiv"}


@pytest.mark.parametrize(
    "name",
    [
        pytest.param(name, marks=[] if name in IN_CI else [pytest.mark.slow])
        for name in TENSORFLOWS
        if name not in NOT_COMPARED
    ],
)
def test_on_the_inputs_that_check_generates(name):
    op, body, compared = tfkit.get_op(name), Decomposition(bundled_decomposition(name)), 0
    for sample, expected in accepted_samples(op, most=60):
        # Empty inputs are tested as converted: TensorFlow refuses some of the steps on them.
        if sample.label in LEFT_OUT.get(name, ()) or not all(x.size for x in sample.inputs):
            continue
        if not sample.attrs.get("incompatible_shape_error", True):
            continue
        try:
            outputs = body.apply(op.spec, [*map(tf.constant, sample.inputs)], sample.attrs)
        except Declined:
            continue
        for y, wanted in zip(outputs, expected, strict=True):
            actual = np.asarray(y, object if wanted.dtype == object else None)
            found = difference(wanted, actual, Tolerance(inputs=sample.inputs))
            assert found.verdict != "different", (found, sample)
        compared += 1
    assert compared >= 5


def test_the_docs_list_every_op():
    page = (ROOT / "docs/decompositions.md").read_text()
    table = page[page.index("| Family |") : page.index("## What is declined")]
    assert sorted(re.findall(r"`(\w+)`", table)) == sorted(MODULES)
