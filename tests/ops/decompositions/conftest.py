from functools import partial

import pytest
from ops.decompositions import harness
from support import is_catalogues_release


@pytest.fixture(
    params=["dynamic", *(pytest.param(s, marks=pytest.mark.slow) for s in ("batch", "fixed"))]
)
def agrees(request):
    """`harness.agrees`, for models whose sizes are all dynamic, or only the first, or none."""
    return partial(harness.agrees, request.param)


# Decompositions follow the newest TensorFlow and LiteRT. On these inputs the older ones differ.
OLDER_RELEASES = {
    "test_reductions[dynamic-Sum:complex64]": "XNNPACK leaves a sum of nothing unwritten",
    "test_complex_functions[dynamic]": "LiteRT treats infinities otherwise",
    "test_scans[dynamic-False-False]": "TensorFlow gives NaN for other inputs",
    "test_gamma_functions[dynamic-Digamma]": "TensorFlow gives NaN for other inputs",
    "test_incomplete_beta[dynamic]": "TensorFlow gives NaN for other inputs",
    "test_segments[dynamic-SegmentMax]": "TensorFlow gives NaN for other inputs",
    "test_segments[dynamic-SegmentMin]": "TensorFlow gives NaN for other inputs",
    "test_eigenvectors[dynamic]": "TensorFlow's vectors differ in the fourth digit",
}


@pytest.fixture(autouse=True)
def older_releases(request):
    if (reason := OLDER_RELEASES.get(request.node.name)) and not is_catalogues_release():
        request.applymarker(pytest.mark.xfail(reason=reason, raises=AssertionError))
