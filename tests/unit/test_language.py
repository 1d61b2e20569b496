import random

import pytest
from hypothesis import given
from hypothesis import strategies as st

from heddle.match.expr import ALWAYS, CompareVersion, Count, Not, all_of, any_of, one_of
from heddle.match.language import MAX_NUMBER, ConstraintError, Entry, parse, show
from heddle.model.node import ATTRIBUTE
from tests import fuzz

tags = st.sampled_from(["a", "b", "in"])
names = st.sampled_from(["x", "y"]).map(ATTRIBUTE.__add__)
values = st.sampled_from(["1", "1.10", "1.9", "ssd"])
counts = st.builds(
    lambda scope, whose, tag, limits: Count(scope, whose, tag, *limits),
    st.sampled_from(["NODE", "RACK"]),
    st.sampled_from(["self", "not-self", "all", "app-id/two", "app-tag/t"]),
    tags,
    st.sampled_from([(1, MAX_NUMBER), (0, 0), (0, 1), (1, 2), (2, 9)]),
)
tests = st.builds(one_of, names, st.sets(values, min_size=1))
constraints = st.recursive(
    counts
    | tests
    | st.builds(Not, tests)
    | st.builds(CompareVersion, names, st.sampled_from(["<", ">="]), st.just("1.10")),
    lambda parts: st.builds(
        lambda join, of: join(*of), st.sampled_from([all_of, any_of]), st.lists(parts, min_size=1, max_size=3)
    ),
    max_leaves=5,
)


@given(constraints)
def test_printing_and_parsing_round_trip(expr):
    assert parse(show(expr)) == (Entry("", 0, expr),)


@pytest.mark.parametrize(
    ("text", "meaning"),
    [
        (" notIn , Rack , Db ", "NOTIN,RACK,Db"),
        ("in,node,a,all/b", "AND(IN,NODE,a:IN,NODE,all/b)"),
        ("cardinality,zone,a,b,2,5", "AND(CARDINALITY,ZONE,a,2,5:CARDINALITY,ZONE,b,2,5)"),
        ("IN,example.com/row,app-id/team/job/a", "IN,example.com/row,app-id/team/job/a"),
        ("And(python != 3:\n  Or(java=11,1.8))", "AND(python!=3:java=1.8,11)"),
        ("country=US,IN,UK", "country=IN,UK,US"),
    ],
)
def test_case_and_blanks_make_no_difference(text, meaning):
    assert show(parse(text)[0].expr) == meaning


def test_a_spec_has_an_entry_for_each_source_tag():
    first, second, third = parse("zk(3),NOTIN,NODE,zk:and(5), AND(IN,RACK,zk:a=1):plain(2)")
    assert (first.tag, first.pods, show(first.expr)) == ("zk", 3, "NOTIN,NODE,zk")
    assert (second.tag, second.pods, show(second.expr)) == ("and", 5, "AND(IN,RACK,zk:a=1)")
    assert third == ("plain", 2, ALWAYS)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "1: expected a word, found the end"),
        ("NEAR,NODE,a", "1: expected IN, NOTIN, CARDINALITY"),
        ("IN,SHELF,a", '4: expected NODE, RACK, ZONE or a node label key with a prefix, found "SHELF"'),
        ("IN,NODE", "8: expected more: the form is IN,SCOPE,TAG"),
        ("IN,,NODE,a", '4: expected a word, found ","'),
        ("IN,NODE,team/a", "9: expected a tag, alone or after self/"),
        ("CARDINALITY,NODE,a,3,1", '22: expected a whole number from 3, found "1"'),
        ("AND(a=1:b=2", '12: expected ")", found the end'),
        ("AND()", "5: expected a word"),
        ("NOT(a=1)", "1: expected AND or OR"),
        ("a=1,b=2", '6: expected "," or ":" or the end, found "="'),
        ("a=1:b=2", "1: expected a source tag with its count"),
        ("zk=3,NOTIN,NODE,zk", "6: expected a value; write a count as tag(3)"),
        ("mem>=4Gi", "6: expected one integer or dotted version"),
        ("a(0)", "3: expected a whole number from 1"),
        ("a(1):a(2)", "6: expected each source tag once"),
        ("a='x'", '3: "\'" cannot appear here'),
        ("AND(" * 17 + "a=1" + ")" * 17, "65: expected at most 16 levels"),
        ("a=" + "b," * 3000 + "c", "4097: a constraint may be at most 4096 characters"),
    ],
    ids=lambda value: value[:20],
)
def test_malformed_text_is_refused_with_its_position(text, message):
    with pytest.raises(ConstraintError) as caught:
        parse(text)
    assert str(caught.value).startswith(f"at character {message}")


def test_mangled_text_is_read_or_refused_cleanly():
    rng = random.Random(0)
    assert {fuzz.accepts(fuzz.mangled(rng)) for _ in range(3000)} == {True, False}
