"""What upstream's aggregation library answered, and the tensors in that record."""

import json

import numpy as np
from support import DATA

VECTORS = json.loads((DATA / "aggregation-vectors.json").read_text(encoding="utf-8"))
_NUMPY = {"float": "float32", "double": "float64", "string": object}


def array(recorded):
    values = recorded["values"]
    if recorded["dtype"] == "string":
        values = [value.encode("latin-1") for value in values]
    dtype = _NUMPY.get(recorded["dtype"], recorded["dtype"])
    return np.array(values, dtype).reshape(recorded["shape"])


def assert_matches(view, recorded):
    np.testing.assert_array_equal(np.asarray(view), array(recorded), strict=True)
    assert (view.name, view.readonly) == (recorded.get("name", ""), True)
