"""Which keys of two stored recipes count as changed."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.support.building import build, plan, write_jsonl
from tests.support.curating import prose, records
from tests.support.projects import project
from tokenmill.releases.differences import show_change
from tokenmill.releases.keys import Change, changes


def test_a_key_that_one_recipe_lacks_is_a_change_only_if_the_other_sets_it():
    before = {"seed": 0, "tokenizer": {"kind": "bpe"}}
    after = {"seed": 0, "carry": [], "card": {}, "tokenizer": {"kind": "bpe", "split_digits": False, "eos": None}}
    assert list(changes(before, after)) == list(changes(after, before)) == []
    assert list(changes(before, after | {"carry": ["url"], "limit": 0})) == [
        ("carry", None, ["url"]),
        ("limit", None, 0),
    ]


def test_a_new_language_is_a_change_even_with_no_keys_of_its_own():
    before, after = ({"process": [{"languages": {code: {} for code in codes}}]} for codes in (["de"], ["de", "fr"]))
    assert list(changes(before, after)) == [("process.0.languages.fr", None, {})]


def test_a_mix_is_compared_weight_by_weight():
    before, after = ({"mix": [{"name": "main", "weights": {"web": 0.3, "code": code}}]} for code in (0.7, 0.9))
    assert list(map(show_change, changes(before, after))) == ["mix.0.weights.code 0.7 → 0.9"]


@given(st.integers(0, 200), st.integers(0, 200))
def test_long_values_are_shown_where_they_differ(before, after):
    old, new = show_change(Change("key", *("a" * before + one + "a" * after for one in "XY"))).split(" → ")
    assert "X" in old
    assert "Y" in new


A, B, C = ({"kind": kind} for kind in ("c4", "dedup", "pii"))
LOW, HIGH = ({"kind": "where", "min": least} for least in (1, 2))


def told(before, after):
    return list(map(str, changes({"process": before}, {"process": after})))


@pytest.mark.parametrize(
    ("before", "after", "expected"),
    [
        ([A, B], [C, A, B], ["process.pii was added"]),
        ([], [A], ["process.c4 was added"]),
        ([A, B, C], [B, C], ["process.c4 was removed"]),
        ([A, B, C], [B, C, A], ["process.c4 was moved from position 0 to 2"]),
        ([A, B, C], [C, A, B], ["process.pii was moved from position 2 to 0"]),
        (
            [A, B, C],
            [C, B, A],
            ["process.pii was moved from position 2 to 0", "process.c4 was moved from position 0 to 2"],
        ),
        ([A, B, C], [C, B], ["process.c4 was removed", "process.pii was moved from position 2 to 0"]),
        ([LOW, A, HIGH], [A, HIGH | {"min": 3}], ["process.where was removed", "process.1.min changed"]),
        ([A], [B], ["process.c4 was removed", "process.dedup was added"]),
        ([LOW], [A, HIGH], ["process.c4 was added", "process.1.min changed"]),
        ([LOW], [HIGH, LOW], ["process.where was added"]),
        ([A], [LOW, A, HIGH], ["process.where was added", "process.where (2) was added"]),
        ([B, A, B], [A, B], ["process.dedup was removed"]),
        ([LOW], [LOW | {"name": "good"}], ["process.0.name changed"]),
        ([A], [A, LOW | {"name": "good"}], ["process.good was added"]),
    ],
)
def test_an_operator_goes_by_its_name(before, after, expected):
    assert told(before, after) == expected


@given(*[st.lists(st.sampled_from([A, B, C, LOW, HIGH, LOW | {"name": "c4"}]), max_size=6)] * 2)
def test_operators_differ_just_when_their_lists_do_and_no_key_comes_twice(before, after):
    found = list(changes({"process": before}, {"process": after}))
    assert all(change.before != change.after for change in found)
    keys = [change.key for change in found]
    assert bool(keys) == (before != after)
    assert len(set(keys)) == len(keys)


def test_plan_and_the_summary_name_an_added_operator(tmp_path):
    recipe = records(tmp_path, [prose(1), prose(2)], ["dedup", {"kind": "length", "min": 1}])
    build(tmp_path, recipe)
    recipe["process"].insert(0, "pii")
    assert any(line.startswith("process.pii was added: ") for line in plan(tmp_path, recipe).lines())
    assert build(tmp_path, recipe)["changes"][0] == "recipe keys: process.pii was added"


def test_plan_says_no_step_only_of_a_change_that_causes_none(tmp_path):
    recipe = project(tmp_path, files=40, records=1)
    build(tmp_path, recipe)
    for number in range(10):
        write_jsonl(tmp_path / f"raw/{number:03}.jsonl", [f"new {number}"])
    (tmp_path / "raw/039.jsonl").unlink()
    lines = plan(tmp_path, recipe).lines()
    assert [line for line in lines if "no step" in line] == ["raw/039.jsonl was removed: no step of its own"]
