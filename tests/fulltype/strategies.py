"""Random full types."""

from hypothesis import strategies as st

from tfkit.fulltype import FullType

UNSET = FullType("UNSET")


def of(ids, args=None, **sizes):
    lists = st.just(()) if args is None else st.lists(args, **sizes)
    return st.builds(FullType, st.sampled_from(ids.split()), lists)


_leaves = of("UNSET ANY FLOAT INT32 STRING LEGACY_VARIANT")
types = st.recursive(
    _leaves,
    lambda inner: of("TENSOR ARRAY DATASET", inner, max_size=1) | of("PRODUCT", inner, max_size=3),
    max_leaves=5,
)
labelled_types = st.recursive(
    _leaves,
    lambda inner: st.builds(
        FullType,
        st.sampled_from(["NAMED", "LITERAL", "ENCODED", "UNSET", "ANY"]),
        st.lists(inner, max_size=3),
        label=st.none() | st.text(max_size=4) | st.integers(-(2**63), 2**63 - 1),
    ),
    max_leaves=6,
)
