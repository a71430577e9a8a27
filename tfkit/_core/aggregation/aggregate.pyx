# cython: language_level=3, auto_pickle=False
"""The loops of federated aggregation: its wire encoding, and grouping rows by key."""

cimport cython
cimport numpy as cnp
from cpython.bytes cimport PyBytes_AS_STRING, PyBytes_FromStringAndSize
from libc.stdint cimport int32_t, uint8_t, uint32_t, uint64_t
from libc.string cimport memcmp, memcpy
from libcpp.vector cimport vector

from tfkit._core.views.view cimport TK_STRING, Block, new_strings, string_at, tk_string

import os

import numpy as np

from tfkit._errors import ArgumentError, FormatError

cnp.import_array()


cdef int check_strings(Block view) except -1:
    if view.code != TK_STRING:
        raise ArgumentError(f"expected strings, not {view.dtype}")
    return 0


include "aggregate_wire.pxi"
include "aggregate_groups.pxi"
