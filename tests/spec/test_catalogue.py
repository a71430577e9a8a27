import pytest
from support import is_catalogues_release, run_python

from tfkit._arrays.dtypes import as_dtype
from tfkit._spec import catalogue
from tfkit._spec.protos import message_class

same_release = pytest.mark.skipif(not is_catalogues_release(), reason="its docs may differ")


@same_release
def test_docs_come_from_the_raw_ops_docstrings():
    spec = catalogue.find("Pack")
    assert spec.summary == "Packs a list of `N` rank-`R` tensors into one rank-`(R+1)` tensor."
    assert spec.description.startswith("Packs the `N` tensors in `values`")
    assert spec.inputs[0].description == "Must be of same shape and type."
    assert spec._attr("axis").description == (
        "Dimension along which to pack.  Negative values wrap around, so the\n"
        "valid range is `[-(R+1), R+1)`."
    )
    assert catalogue.find("Unique").inputs[0].description == "1-D."


@same_release
def test_placeholder_docstrings_give_no_summary():
    assert sum(bool(catalogue.find(name).summary) for name in catalogue.public_names()) == 1287


def test_the_data_holds_no_prose():
    stored = catalogue._inflated(catalogue.OP_DEFS)
    for start, end, *_ in catalogue._OPS.values():
        op = message_class("OpDef").FromString(stored[start:end])
        items = (op, *op.attr, *op.input_arg, *op.output_arg)
        assert not any([op.summary, op.deprecation.explanation, *(i.description for i in items)])


def test_docs_need_tensorflow_running_only_for_its_internal_ops():
    code = """
        import sys, tfkit
        assert "hyperbolic sine" in tfkit.get_op("Sinh").spec.summary
        assert "tensorflow" not in sys.modules
        assert "argument" in tfkit.get_op("_Arg").spec.summary
    """
    run_python(code)


def test_an_unknown_op_has_no_facts():
    assert not catalogue.has("Nope")
    assert not catalogue.has_kernel("Nope")
    assert catalogue.find("Nope") is catalogue.support("Nope") is None
    assert catalogue.kernel_dtypes("Nope") == {}


@pytest.mark.parametrize(
    ("name", "support"),
    [
        ("While", "cpu"),
        ("NoOp", "cpu"),
        ("CudnnRNN", "gpu"),
        ("BoostedTreesPredict", "none"),
        ("TPUExecute", "none"),
    ],
)
def test_support(name, support):
    assert catalogue.support(name) == support
    assert catalogue.has_kernel(name) == (support == "cpu")


def test_a_kernel_takes_dtypes_in_combination():
    def has_complex(real, result):
        return catalogue.has_kernel("Complex", {"T": as_dtype(real), "Tout": as_dtype(result)})

    assert has_complex("float32", "complex64")
    assert has_complex("float64", "complex128")
    assert not has_complex("float32", "complex128")


def test_tensorflow_text_ops_are_known_by_name():
    assert catalogue.is_text_op("SentencepieceOp")
    assert not catalogue.has("SentencepieceOp")
    assert not catalogue.is_text_op("StringSplit")
