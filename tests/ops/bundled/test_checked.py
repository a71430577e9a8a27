"""`tfkit.check` on the text and ragged kernels: every runtime, and TensorFlow's own kernel."""

import numpy as np
import pytest

import tfkit
from tfkit._ops.bundled import MODULES

# Generated columns are wide, and their millions of crosses take too long to compare.
CROSS = {"indices": [], "values": [], "shapes": [], "hashed_output": True, "num_buckets": 9}
CROSS |= {"hash_key": 1, "out_type": "int64", "internal_type": "int64"}
CROSS["dense_inputs"] = [np.int64([[1, 2], [3, 4]]), np.array([[b"a"], [b"b"]], object)]


@pytest.mark.slow
@pytest.mark.parametrize(
    "name", [name for name, module in MODULES.items() if module.startswith(("text.", "ragged."))]
)
def test_a_kernel_passes(name):
    options = {"examples": [CROSS], "generate": False} if name == "SparseCross" else {}
    report = tfkit.check(name, **options)
    report.raise_on_failure()
    assert {row.check: row.samples for row in report._rows}["TensorFlow's kernel"]
