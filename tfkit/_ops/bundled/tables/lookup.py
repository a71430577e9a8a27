"""The ops of a StaticHashTable. LiteRT's own map only int64 to strings, and strings to int64."""

import tfkit
from tfkit._ops.bundled._shared import ELEMENT_DTYPES, header

KEY_DTYPES = ["int32", "int64", "string"]

TABLE = (
    header("handles.h")
    + header("text/hashes.h")
    + header("tables/table.h")
    + """
cdef extern from * namespace "tables":
    cdef cppclass Table:
        int64_t size
        @staticmethod
        Table* read(AnyIn handle)
        void fill(AnyIn keys, AnyIn values)
        void look_up(AnyIn keys, AnyIn fallback, AnyOut values)

    cdef cppclass Holder:
        void give(AnyOut handle, String container, String name)
"""
)

MAKE = """
cdef cppclass State:
    Holder holder

cdef void invoke(State& state, AnyOut table_handle, String container, String shared_name):
    state.holder.give(table_handle, container, shared_name)
"""

IMPORT = """
cdef void invoke(AnyIn table_handle, AnyIn keys, AnyIn values):
    is_alike = keys.ndim == values.ndim
    for k in range(keys.ndim):
        is_alike = is_alike and keys.shape[k] == values.shape[k]
    if not is_alike:
        fail("the keys and the values must have the same shape")
    Table.read(table_handle).fill(keys, values)
"""

FIND = """
cdef void invoke(AnyIn table_handle, AnyIn keys, AnyIn default_value, AnyOut values):
    if default_value.ndim and default_value.size != keys.size:
        fail("default_value must be a scalar, or have the shape of the keys")
    Table.read(table_handle).look_up(keys, default_value, values)
"""

SIZE = """
cdef void invoke(AnyIn table_handle, Out[int64_t] size):
    size[0] = Table.read(table_handle).size
"""

_TYPED = {"Tin": KEY_DTYPES, "Tout": ELEMENT_DTYPES}

hash_table = tfkit.implements(
    "HashTableV2",
    supports={"key_dtype": KEY_DTYPES, "value_dtype": ELEMENT_DTYPES},
    native=TABLE + MAKE,
)
table_import = tfkit.implements("LookupTableImportV2", supports=_TYPED, native=TABLE + IMPORT)
table_find = tfkit.implements(
    "LookupTableFindV2", shapes="(*h), (*k), (*d) -> (*k)", supports=_TYPED, native=TABLE + FIND
)
table_size = tfkit.implements("LookupTableSizeV2", shapes="(*h) -> ()", native=TABLE + SIZE)
