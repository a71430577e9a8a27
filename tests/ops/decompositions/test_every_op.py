"""What holds for every bundled decomposition."""

import functools
import importlib

import numpy as np
import pytest
import tensorflow as tf
from support import run_python

import tfkit
from tfkit._arrays.closeness import Tolerance, difference, is_inexact
from tfkit._checking.check.probes import OpTrials
from tfkit._checking.samples.search import Search
from tfkit._checking.samples.space import Space
from tfkit._ops import decompositions
from tfkit._ops.bodies import Decomposition
from tfkit._ops.decompositions import MODULES, UNCHECKED, Declined, bundled_decomposition
from tfkit._runtimes.interface import TENSORFLOW
from tfkit._workers import jobs

TENSORFLOWS = sorted(op for op, module in MODULES.items() if module != "mediapipe")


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
    make = functools.partial(OpTrials, op)
    with jobs.worker_for(make, ops=[op], modules=TENSORFLOW.imports, timeout=60) as place:
        search = Search(Space.of_op(op), functools.partial(place.call, "run", "tensorflow"), 0)
        search.cover()
    found = [(sample, outcome.outputs) for sample, outcome in search.trials if outcome.ok]
    return found[:: len(found) // most + 1]
