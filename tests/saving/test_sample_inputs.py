import numpy as np
import pytest

from tfkit._arrays.tensor_spec import as_tensor_spec
from tfkit._models.sample_inputs import NoValidInput, accepted_samples


def samples(function, **specs):
    specs = {name: as_tensor_spec(text, name) for name, text in specs.items()}
    with np.errstate(all="ignore"):
        return accepted_samples(specs, lambda inputs: {"y": np.asarray(function(**inputs))})


def test_dynamic_axes_differ_from_each_other_and_between_samples():
    found = samples(lambda a, b: a, a="float32[?, ?, 4]", b="int64[?]")
    sizes = [(*each.inputs["a"].shape[:2], len(each.inputs["b"])) for each in found]
    assert [len(set(row)) for row in sizes] == [3, 3, 3]
    assert [len(set(column)) for column in zip(*sizes, strict=True)] == [3, 3, 3]


def test_only_the_axes_that_must_agree_do():
    found = samples(lambda a, b: np.concatenate([a, b], 1), a="float32[?, ?]", b="float32[?, ?]")
    assert len(found) == 3
    assert all(each.inputs["a"].shape[1] != each.inputs["b"].shape[1] for each in found)


def test_axes_of_one_name_agree():
    for each in samples(lambda a, b: a, a="float32[n, ?]", b="float32[?, n]"):
        assert each.inputs["a"].shape[0] == each.inputs["b"].shape[1]


@pytest.mark.parametrize(
    ("function", "spec"),
    [
        (lambda x: np.ones(2)[x], "int32[?, 9]"),
        (lambda x: np.log(x), "float32[?, 9]"),
        (lambda x: np.arccosh(x), "float64[?, 9]"),
        (lambda x: x[:, 400:], "float32[?, ?]"),
        (lambda x: x.reshape(len(x), -1, 32), "float32[?, ?]"),
        (lambda x: np.linalg.inv(x), "float32[?, ?, ?]"),
        (lambda x: [float(text) for text in x], "string[?]"),
        (lambda x: x.transpose(2, 0, 1), "complex64[...]"),
    ],
)
def test_it_finds_inputs_that_give_real_outputs(function, spec):
    found = samples(function, x=spec)
    assert len(found) == 3
    assert all(each.outputs["y"].size and np.isfinite(each.outputs["y"]).all() for each in found)


@pytest.mark.parametrize("dtype", ["bool", "int8", "uint64", "float16", "bfloat16", "string"])
def test_scalars_are_arrays_of_the_dtype(dtype):
    (first, *_) = samples(lambda x: x, x=f"{dtype}[]")
    assert first.inputs["x"].shape == ()
    assert as_tensor_spec(first.inputs["x"]).dtype == dtype


def test_a_model_that_refuses_everything_is_quoted():
    with pytest.raises(NoValidInput, match="cannot reshape"):
        samples(lambda x: x.reshape(1009), x="float32[?]")
