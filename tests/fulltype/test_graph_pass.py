"""The pass on graphs that are long, malformed, or use ops from elsewhere."""

import itertools

import pytest
from fulltype.graphs import MALFORMED, add, graph_with_a_list, long_loop
from hypothesis import given
from hypothesis import strategies as st

from tfkit import InferenceError
from tfkit.fulltype import infer_graph, parse
from tfkit.fulltype._ordering import components


@pytest.mark.parametrize(("node", "expected"), MALFORMED)
def test_a_malformed_node_is_named(node, expected):
    graph = graph_with_a_list()
    add(graph.node, "bad", *node, T="variant")
    with pytest.raises(InferenceError, match=rf"node 'bad' \({node[0]}\): {expected}"):
        infer_graph(graph)


def test_a_repeated_name_and_a_bad_stored_type_are_named():
    graph = graph_with_a_list()
    node = add(graph.node, "list", "Identity", "n", T="int32", stored="TENSOR")
    with pytest.raises(InferenceError, match=r"'list'.*same name"):
        infer_graph(graph)
    node.name = "copy"
    with pytest.raises(InferenceError, match=r"'copy'.*not a PRODUCT"):
        infer_graph(graph)


def test_a_long_loop_needs_no_recursion():
    assert infer_graph(long_loop(20_000))["next"] == parse("PRODUCT[ARRAY[TENSOR[FLOAT]]]")


def test_a_loop_takes_as_many_rounds_as_it_needs():
    # TensorFlow stops after three visits; here each head learns only from the next one.
    graph = graph_with_a_list()
    add(graph.node, "untyped", "Placeholder", dtype="variant")
    for i in range(10):
        add(graph.node, f"head{i}", "Merge", "list" if i == 9 else "untyped", f"next{i}", N=2)
        add(graph.node, f"next{i}", "NextIteration", f"head{(i + 1) % 10}")
    assert infer_graph(graph)["head0"].args[0] == parse("ARRAY[TENSOR[FLOAT]]")


def test_several_reverse_functions_agree_under_any_names():
    elements = ["PRODUCT[BOOL, ANY]", "PRODUCT[ANY, HALF]", "PRODUCT[BOOL, HALF]"]
    for order in itertools.permutations(elements):
        graph = graph_with_a_list()
        add(graph.node, "iterator", "Placeholder", dtype="resource")
        for i, element in enumerate(order):
            add(graph.node, f"data{i}", "Placeholder", stored=f"PRODUCT[DATASET[{element}]]")
            add(graph.node, f"make{i}", "MakeIterator", f"data{i}", "iterator")
        assert infer_graph(graph)["iterator"] == parse(f"PRODUCT[ITERATOR[{elements[2]}]]")


@given(st.lists(st.lists(st.integers(0, 7), max_size=3), min_size=8, max_size=8))
def test_components_match_reachability(sources):
    reach = [{i, *own} for i, own in enumerate(sources)]
    for _ in sources:
        reach = [set().union(*(reach[j] for j in own)) for own in reach]
    done = set()
    for group in components(sources):
        assert set(group) == {j for j in reach[group[0]] if group[0] in reach[j]}
        assert done.isdisjoint(group)
        done.update(group)
        assert reach[group[0]] <= done
    assert len(done) == len(sources)
