"""The same two binaries, under the other TensorFlow and LiteRT versions of `make matrix`."""

import os

import pytest
from libraries import standalone

PYTHONS = [path for path in os.environ.get("TFKIT_MATRIX_PYTHONS", "").split(":") if path]


@pytest.mark.skipif(not PYTHONS, reason="TFKIT_MATRIX_PYTHONS names no other Pythons")
@pytest.mark.parametrize("runtime", ["tensorflow", "litert"])
@pytest.mark.parametrize("python", PYTHONS or [None])
def test_one_binary_runs_under_other_versions(python, runtime, shipped):
    print(runtime, standalone.check(python, runtime, shipped))
