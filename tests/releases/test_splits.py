"""A change to `splits` takes from train or gives to it, and moves nothing else."""

from itertools import pairwise

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import tokenmill
from tests.support.building import build, write_jsonl
from tests.support.projects import LAYOUTS, project, sentences, texts_in
from tokenmill.releases.splits import changed_ranges, first_ranges

DRAWS = (np.arange(2000) + 0.5) / 2000


def members(output):
    return {split: set(texts_in(output, split)) for split in tokenmill.open(output).manifest.splits}


def rebuilt(folder, recipe, splits, **options):
    summary = build(folder, recipe | {"splits": splits}, **options)
    return members(folder / "out"), " ".join(summary["notes"])


@pytest.fixture
def recipe(tmp_path):
    return project(tmp_path, files=1, records=600, layout=LAYOUTS["records"])


def test_growing_one_split_leaves_the_other_alone_and_counts_what_left_train(tmp_path, recipe):
    first, _ = rebuilt(tmp_path, recipe, {"dev": 0.05, "test": 0.05})
    grown, notes = rebuilt(tmp_path, recipe, {"dev": 0.1, "test": 0.05})
    assert grown["test"] == first["test"]
    assert first["dev"] < grown["dev"] <= first["dev"] | first["train"]
    assert (
        f"{len(grown['dev'] - first['dev'])} former train records are now held out, since splits.dev changed" in notes
    )
    assert rebuilt(tmp_path, recipe, {"dev": 0.1, "test": 0.05}) == (grown, "")
    assert rebuilt(tmp_path, recipe, {"dev": 0.05, "test": 0.05}) == (first, "")


def test_adding_or_removing_a_split_whose_name_sorts_first(tmp_path, recipe):
    first, _ = rebuilt(tmp_path, recipe, {"test": 0.1})
    added, _ = rebuilt(tmp_path, recipe, {"dev": 0.1, "test": 0.1})
    assert added["test"] == first["test"]
    assert rebuilt(tmp_path, recipe, {"dev": 0.1})[0]["dev"] == added["dev"]


@pytest.mark.slow
def test_the_pins_outlast_new_data_and_end_with_a_refit(tmp_path, recipe):
    rebuilt(tmp_path, recipe, {"test": 0.1})
    pinned, _ = rebuilt(tmp_path, recipe, {"dev": 0.1, "test": 0.1})
    write_jsonl(tmp_path / "raw/more.jsonl", sentences(100, 7))
    assert pinned["test"] < rebuilt(tmp_path, recipe, {"dev": 0.1, "test": 0.1})[0]["test"]
    refitted, _ = rebuilt(tmp_path, recipe, {"dev": 0.1, "test": 0.1}, refit=True)
    build(tmp_path, recipe | {"splits": {"dev": 0.1, "test": 0.1}, "output": "fresh"})
    assert refitted == members(tmp_path / "fresh")


def test_a_new_seed_says_how_many_train_records_it_holds_out(tmp_path, recipe):
    first, _ = rebuilt(tmp_path, recipe, {"dev": 0.2})
    second, notes = rebuilt(tmp_path, recipe | {"seed": 5}, {"dev": 0.2})
    assert f"{len(second['dev'] & first['train'])} former train records are now held out, since seed changed" in notes


def owners(ranges):
    names = np.full(len(DRAWS), "train", object)
    for one in ranges:
        inside = (one.start <= DRAWS) & (one.stop > DRAWS)
        assert set(names[inside]) <= {"train"}
        names[inside] = one.split
    return names


SHARES = st.dictionaries(st.sampled_from("abc"), st.integers(1, 16).map(lambda count: count / 100))


@given(st.lists(SHARES, min_size=2, max_size=6))
def test_any_series_of_changes_moves_records_only_to_and_from_train(series):
    ranges = first_ranges(series[0])
    for old, new in pairwise(series):
        before, after = owners(ranges), owners(ranges := changed_ranges(ranges, new))
        assert not ((before != after) & (before != "train") & (after != "train")).any()
        for name in "abc":
            assert (after == name).sum() == round(new.get(name, 0) * len(DRAWS))
            moved = (before == name) != (after == name)
            assert moved.sum() == round(abs(new.get(name, 0) - old.get(name, 0)) * len(DRAWS))
