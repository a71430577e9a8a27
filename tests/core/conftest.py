import numpy as np
import pytest


@pytest.fixture
def at_offset():
    """Makes 1,024 float32 ones whose address is `offset` past a multiple of 64."""

    def make(offset):
        raw = np.zeros(4096 + 128, np.uint8)
        start = -raw.ctypes.data % 64 + offset
        array = raw[start : start + 4096].view(np.float32)
        array[:] = 1
        return array

    return make
