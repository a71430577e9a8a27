from functools import partial

import pytest
from ops.decompositions import harness


@pytest.fixture(
    params=["dynamic", *(pytest.param(s, marks=pytest.mark.slow) for s in ("batch", "fixed"))]
)
def agrees(request):
    """`harness.agrees`, for models whose sizes are all dynamic, or only the first, or none."""
    return partial(harness.agrees, request.param)
