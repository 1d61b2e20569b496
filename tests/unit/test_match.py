import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from heddle.api.config import Config
from heddle.cluster.state import Cluster
from heddle.match.expr import And, CompareInteger, Has, Not, Or, one_of
from heddle.match.index import Index
from heddle.match.selectors import requirement
from heddle.model.affinity import Requirement
from heddle.model.node import decode_node
from tests.builders import node

keys, values = st.sampled_from("abc"), st.sampled_from(["1", "2", "x", ""])
label_maps = st.dictionaries(keys, values)
expressions = st.recursive(
    st.builds(one_of, keys, st.sets(values))
    | st.builds(Has, keys)
    | st.builds(CompareInteger, keys, st.just(">"), st.just(1)),
    lambda parts: (
        st.builds(Not, parts)
        | st.builds(lambda kind, of: kind(tuple(of)), st.sampled_from([And, Or]), st.lists(parts, max_size=3))
    ),
    max_leaves=6,
)


@given(expressions, st.lists(st.tuples(st.integers(0, 12), label_maps), max_size=25))
def test_columns_agree_with_single_nodes_as_nodes_change(expr, updates):
    cluster = Cluster(Config())
    for number, labels in updates:
        cluster.put_node(decode_node(json.dumps(node(f"n{number}", labels)).encode()))
        mask = cluster.nodes.mask(expr)
        assert all(mask[slot] == expr.matches(cluster.nodes.get(name)) for name, slot in cluster.nodes.slots.items())


@given(st.lists(expressions, max_size=8), label_maps, st.integers(0, 8))
def test_the_index_finds_exactly_the_expressions_that_hold(exprs, labels, removed):
    index = Index()
    for number, expr in enumerate(exprs):
        index.add(number, expr)
    for number in range(len(exprs))[:removed]:
        index.remove(number)
    assert sorted(index.matching(labels)) == [
        number for number, expr in enumerate(exprs) if number >= removed and expr.matches(labels)
    ]


@pytest.mark.parametrize(
    ("value", "holds"), [("9", True), ("8", False), ("9.0", False), ("1_000", False), ("9" * 30, False), (None, False)]
)
def test_gt_takes_only_what_go_takes_for_an_integer(value, holds):
    assert requirement(Requirement("k", "Gt", ("8",)), "k").matches({"k": value}) is holds
