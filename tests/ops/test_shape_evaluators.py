"""The hosts evaluate a shape rule in C++, and `infer` does so in Python. They must agree."""

import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st

import tfkit
from tfkit._inference.shapes.rule_shapes import apply_rule
from tfkit._inference.shapes.tensor_facts import MismatchError

SIZES = st.integers(0, 3)
SHAPES = st.lists(SIZES, max_size=2).map(tuple)


@st.composite
def cases(draw):
    """A rule for two tensors and a list, and shapes that mostly fit it."""
    values = {"n": draw(SIZES), "m": draw(SIZES), "k": draw(st.integers(-2, 3))}
    runs = {"...": draw(SHAPES), "*b": draw(SHAPES), "*grid": draw(SHAPES)}
    bound = {"k", "*grid"}

    def group(names, run_names):
        items = draw(st.lists(st.sampled_from([*names, "k", "2", "?"]), max_size=2))
        if run := draw(st.sampled_from([None, *run_names])):
            items.insert(draw(st.integers(0, len(items))), run)
        return items

    def shape(items):
        sizes = []
        for item in items:
            if item == "*#b":
                part = runs["*b"][draw(st.integers(0, 2)) :]
                sizes += [draw(st.sampled_from([size, 1])) for size in part]
            else:
                own = 2 if item == "2" else draw(SIZES)
                sizes += runs.get(item, [max(values.get(item, own), 0)])
        return draw(SHAPES) if draw(st.integers(0, 11)) == 7 else tuple(sizes)

    def output(names):
        leaves = st.sampled_from([*sorted(n for n in names if n.isalpha()), "1", "2"])
        operators = st.sampled_from(["+", "-", "*", "//"])
        sums = st.recursive(
            leaves, lambda s: st.builds("({} {} {})".format, s, operators, s), max_leaves=3
        )
        known_runs = st.sampled_from(sorted(names & runs.keys()))
        return ", ".join(draw(st.lists(sums | known_runs, max_size=3)))

    shared = ["...", "*b", "*#b", "*#b", "*grid"]
    a, b, each = group("nm", shared), group("nm", shared), group("np", shared)
    bound |= {item.replace("#", "") for item in a + b}
    own = bound | {item.replace("#", "") for item in each}
    rule = "({}), ({}), [{}]".format(*map(", ".join, (a, b, each)))
    rule += f" -> ({output(bound)}), [{output(own)}]"
    shapes = [[shape(a)], [shape(b)], [shape(each) for _ in range(draw(st.integers(1, 2)))]]
    return rule, shapes, {"k": values["k"], "grid": runs["*grid"]}


@settings(max_examples=400)
@given(cases())
def test_both_evaluators_give_the_same_shapes_and_refusals(case):
    rule, shapes, attrs = case
    count = len(shapes[2])

    @tfkit.op(
        inputs=["a: float", "b: float", "xs: N * float"],
        outputs=["y: float", "ys: N * float"],
        attrs=["N: int", "k: int", "grid: list(int)"],
        shapes=rule,
    )
    def evaluated(a, b, xs):
        return np.zeros(expected[0]), [np.zeros(shape) for shape in expected[1:]]

    try:
        expected = apply_rule(evaluated._rule, attrs, shapes, [1, count])
    except MismatchError:
        expected = None
    (a,), (b,), xs = ([np.zeros(shape, "float32") for shape in group] for group in shapes)
    try:
        # The host refuses a result of any shape but the one that it has worked out itself.
        evaluated.on("numpy")(a, b, xs, k=attrs["k"], grid=list(attrs["grid"]))
    except tfkit.Error as error:
        assert expected is None, error
        assert "the shape" in str(error)
    else:
        assert expected is not None
