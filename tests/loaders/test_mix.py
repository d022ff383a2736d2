"""A recipe's `mix`: what each reader gives, and the arithmetic behind it."""

import json
import pickle
import shutil
from collections import Counter
from fractions import Fraction

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import tokenmill
from tests.loaders.mixing import (
    LENGTH,
    MIX,
    SHUFFLES,
    assert_whole_passes,
    build_mixed,
    by_source,
    mixed_project,
    names_of_rows,
    rows_of,
    sizes_of,
)
from tests.loaders.samples import RECIPES, build_sample, plain, sample
from tests.support.building import build, plan
from tests.support.projects import ran, refusal, released
from tokenmill.core.errors import InputError
from tokenmill.loaders.mix import Interleave, Phased
from tokenmill.loaders.shuffle import shuffled, unshuffled
from tokenmill.recipe.mix import deal

MAIN, ANNEAL = 150, 61
WEIGHTS = st.lists(st.floats(0.00005, 1), min_size=1, max_size=56)


@pytest.fixture(scope="module")
def ds(tmp_path_factory):
    return build_mixed(tmp_path_factory.mktemp("mix"), mix=MIX, splits={"val": 0.2})


@given(rows=st.integers(1, 10**13), weights=WEIGHTS)
def test_each_source_gets_its_rows_to_within_one(rows, weights):
    counts = deal(rows, dict(enumerate(weights)))
    exact = [Fraction(str(weight)) for weight in weights]
    assert sum(counts.values()) == rows
    assert all(abs(counts[at] - rows * weight / sum(exact)) < 1 for at, weight in enumerate(exact))


def test_a_tiny_weight_among_56_gets_its_share():
    weights = {f"s{n}": 1.00555 / 55 for n in range(55)} | {"tiny": 0.00005}
    assert deal(1_005_600, weights)["tiny"] == 50
    assert deal(1000, weights)["tiny"] == 1


@settings(max_examples=30)
@given(rows=st.integers(1, 2000), weights=WEIGHTS)
def test_sources_are_evenly_spread(rows, weights):
    counts = np.array(list(deal(rows, dict(enumerate(weights))).values()))
    sources = Phased([counts.tolist()]).draws(0, 0, rows) % len(counts)
    so_far = np.cumsum(sources[:, None] == np.arange(len(counts)), axis=0)
    assert so_far[-1].tolist() == counts.tolist()
    assert np.abs(so_far - np.arange(1, rows + 1)[:, None] * counts / rows).max() < 2


@given(st.lists(st.integers(0, 10**17), min_size=1, max_size=6).filter(any), st.integers(0, 10**18))
def test_an_interleave_is_the_same_in_all_directions(weights, start):
    interleave = Interleave(weights)
    streams = interleave.merged(start, 200, lambda stream, items: np.full(len(items), stream)).tolist()
    for position, stream in list(enumerate(streams, start))[::23]:
        assert interleave.at(position) == (stream, item := interleave.taken(position)[stream])
        assert interleave.position_of(stream, item) == position


@given(size=st.integers(1, 10**12), number=st.integers(0, 1000), key=st.integers(0, 2**64 - 1))
def test_a_shuffle_can_be_undone(size, number, key):
    places = np.unique(np.linspace(0, size - 1, 20).astype(np.int64))
    assert unshuffled(shuffled(number * size + places, size, key), number, size, key).tolist() == places.tolist()


@pytest.mark.parametrize("shuffle", SHUFFLES)
def test_an_epoch_is_the_phases_in_order_and_sources_go_on(ds, shuffle):
    batches = list(ds.batches(8, shuffle=shuffle, epochs=2))
    rows, names = rows_of(batches), names_of_rows(ds)
    assert len(rows) == 2 * (MAIN + ANNEAL)
    for start in (0, MAIN + ANNEAL):
        assert Counter(names[rows[start : start + MAIN]]) == {"web": 105, "code": 45}
        assert Counter(names[rows[start + MAIN : start + MAIN + ANNEAL]]) == {"web": 20, "code": 10, "books": 31}
    for name, some in by_source(ds, rows).items():
        assert_whole_passes(some, sizes_of(ds)[name])
    assert [ds.sources[source] for batch in batches for source in batch["source"]] == names[rows].tolist()


@pytest.mark.parametrize("shuffle", SHUFFLES)
def test_ranks_slice_the_global_batch_and_a_state_resumes_on_others(ds, shuffle):
    whole = [batch["index"].tolist() for batch in ds.batches(6, shuffle=shuffle, epochs=2)]
    for done in (0, 24, 25, 36, 50):
        first = ds.batches(6, shuffle=shuffle, epochs=2)
        first.skip(done)
        ranks = [ds.batches(2, shuffle=shuffle, epochs=2, rank=rank, world_size=3) for rank in range(3)]
        for batches in ranks:
            batches.load_state_dict(json.loads(json.dumps(first.state_dict(), sort_keys=True)))
        assert [rows_of(step) for step in zip(*ranks, strict=True)] == whole[done:]


def test_a_phase_is_its_stretch_of_the_whole(ds):
    anneal = tokenmill.open(ds.folder.url, phase="anneal")
    rows = rows_of(ds.batches(8))[MAIN:]
    assert (len(ds), len(anneal)) == (len(names_of_rows(ds)), ANNEAL)
    assert plain(pickle.loads(pickle.dumps(anneal))) == plain(ds[row] for row in rows)
    assert anneal.trace(-1) == ds.trace(rows[-1])
    assert rows_of(anneal.batches(5, seed=4)) == rows_of(ds.batches(8, seed=4))[MAIN:]
    for name, some in by_source(ds, rows_of(ds.batches(8))[:MAIN] + rows_of(anneal.batches(8, epochs=3))).items():
        assert_whole_passes(some, sizes_of(ds)[name])


def test_weights_replace_the_mix_and_other_splits_have_none(ds):
    assert sorted(rows_of(ds.batches(weights={}))) == list(range(len(ds)))
    rows = rows_of(ds.batches(weights={"web": 0, "code": 1, "books": 0}))
    assert Counter(names_of_rows(ds)[rows]) == {"code": len(ds)}
    val = tokenmill.open(ds.folder.url, "val")
    assert sorted(rows_of(val.batches())) == list(range(len(val)))
    with pytest.raises(InputError, match=r"saved with weights.*continue_from"):
        ds.batches(weights={"web": 1, "code": 1, "books": 1}).load_state_dict(ds.batches().state_dict())


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"phase": "cool"}, "no phase 'cool'. Choose one of: main, anneal"),
        ({"source": "news"}, "no source 'news'. Choose one of: web, code, books"),
        ({"phase": "main", "split": "val"}, "Leave out phase="),
        ({"phase": "main", "source": "web"}, "Leave out phase="),
    ],
)
def test_what_cannot_be_opened(ds, keys, message):
    with pytest.raises(InputError, match=message):
        tokenmill.open(ds.folder.url, **keys)


@pytest.mark.slow
@pytest.mark.parametrize("layout", ["stream", "lanes", "buckets"])
@pytest.mark.parametrize("most_listed", [1000, 1], ids=["listed", "indexed"])
def test_one_sources_rows(tmp_path, monkeypatch, layout, most_listed):
    monkeypatch.setattr("tokenmill.stages.publish.MOST_LISTED", most_listed)
    whole = build_sample(tmp_path, layout, weights=(1, 5))
    copy = shutil.copytree(tmp_path / "out/current", tmp_path / "copy")
    assert whole.sources == ["web", "books"]
    for number, name in enumerate(whole.sources):
        own, rows = tokenmill.open(copy, source=name), np.flatnonzero(names_of_rows(whole) == name).tolist()
        own = pickle.loads(pickle.dumps(own))
        assert plain(own) == plain(whole[row] for row in rows)
        assert own.trace(-1) == whole.trace(rows[-1])
        batches = list(own.batches(6))
        assert sorted(rows_of(batches)) == list(range(len(own)))
        assert {source for batch in batches for source in batch["source"].tolist()} == {number}
    with pytest.raises(InputError, match="saved with source = 'books'"):
        tokenmill.open(copy, source="web").batches(6).load_state_dict(own.batches(6).state_dict())


def test_a_source_without_rows_in_a_split_is_empty(tmp_path):
    recipe = mixed_project(tmp_path)
    recipe["sources"][2]["split"] = "test"
    build(tmp_path, recipe)
    empty = tokenmill.open(tmp_path / "out", "test", source="web")
    assert (len(empty), list(empty.batches())) == (0, [])


def test_a_field_named_source_keeps_its_key(tmp_path):
    ds = build_mixed(tmp_path, fields={"source": {"column": "text"}}, layout={"kind": "records"})
    assert next(ds.batches(3))["source"].ndim == 2


def assert_steps_both_ways(ds, batches_with, first=0):
    steps = [batch["index"].tolist() for batch in batches_with()]
    batches = batches_with()
    for step in range(0, len(steps), 5):
        assert np.concatenate(batches.rows_at(first + step)).tolist() == steps[step]
        skipping = batches_with()
        skipping.skip(step)
        assert next(skipping)["index"].tolist() == steps[step]
    expected = [[first + step for step, rows in enumerate(steps) if row in rows] for row in range(len(ds))]
    assert batches.steps_of(range(len(ds))) == expected
    with pytest.raises(InputError, match=f"there are {first + len(steps):,}"):
        batches.rows_at(first + len(steps))


@pytest.mark.parametrize("shuffle", SHUFFLES)
@pytest.mark.parametrize("weights", [None, {}, {"web": 1, "code": 0, "books": 0.7}])
@pytest.mark.parametrize("drop_last", [False, True])
def test_the_rows_of_a_step_and_the_steps_of_a_row(ds, shuffle, weights, drop_last):
    assert_steps_both_ways(ds, lambda: ds.batches(11, shuffle=shuffle, weights=weights, epochs=2, drop_last=drop_last))


@pytest.mark.slow
@pytest.mark.parametrize("layout", ["lanes", "buckets"])
@pytest.mark.parametrize("weights", [None, {"web": 1, "books": 2}])
def test_the_same_with_lanes_and_buckets(layout, weights):
    ds = sample(layout)
    assert_steps_both_ways(ds, lambda: ds.batches(RECIPES["lanes"]["layout"]["lanes"], weights=weights, epochs=3))


@pytest.mark.parametrize("shuffle", SHUFFLES)
def test_the_last_step_of_ten_trillion_tokens_is_reached_at_once(tmp_path, shuffle):
    ds = build_mixed(tmp_path, mix=[MIX[0] | {"tokens": "10T"}, MIX[1]])
    batches = ds.batches(1000, shuffle=shuffle)
    assert len(batches) == 10**13 // LENGTH // 1000 + 1
    batches.skip(len(batches) - 2)
    assert [Counter(batch["source"].tolist()) for batch in batches] == [{0: 700, 1: 300}, {0: 20, 1: 10, 2: 31}]


@pytest.mark.slow
def test_in_blocks_a_rank_keeps_to_its_own_shards(tmp_path):
    mix = [{"tokens": "1M", "weights": {"web": 3, "code": 1}}]
    ds = build_mixed(tmp_path, records={"web": 900, "code": 300}, mix=mix, part_size=500)
    one_pass, shards = len(ds) // 32, len(ds.manifest.splits["train"].shards)

    def shards_read(shuffle):
        batches = ds.batches(8, rank=1, world_size=4, shuffle=shuffle)
        return len({ds.shards.locate(row)[0] for _ in range(one_pass) for row in next(batches)["index"].tolist()})

    assert shards_read("blocks") < 0.45 * shards < 0.8 * shards < shards_read(True)


def test_changing_the_mix_builds_nothing(tmp_path):
    recipe = mixed_project(tmp_path)
    build(tmp_path, recipe)
    files, out = released(tmp_path / "out"), tmp_path / "out"
    for mix, version in ((MIX, 3), (MIX[1:], 3), ([], 2)):
        assert not any(counts.ran for counts in plan(tmp_path, recipe | {"mix": mix}).steps.values())
        assert ran(build(tmp_path, recipe | {"mix": mix})) == {}
        manifest = json.loads((out / "manifest.json").read_bytes())
        assert (manifest["version"], len(manifest.get("mix", "")), released(out)) == (version, len(mix), files)


@pytest.mark.parametrize(
    ("change", "line", "message"),
    [
        (lambda r: r["mix"][1]["weights"].update(cod=1), "cod: 1", "no source is named 'cod'. Did you mean code?"),
        (lambda r: r["mix"][0].update(weights={"web": 0}), "weights:", "every weight is 0"),
        (lambda r: r["mix"][0].update(weights={"web": -1}), "web: -1", "greater than or equal to 0"),
        (lambda r: r["mix"][0].update(tokens="lots"), "tokens: lots", "is not a count"),
        (lambda r: r["mix"][1].update(name="main"), "name: main", "two phases are named 'main'"),
        (lambda r: r["sources"][1].update(weight=1), "weight: 1", "the recipe has a `mix`"),
        (lambda r: r["sources"][2].update(split="test"), "books: 3", "goes to the split test"),
        (lambda r: r.update(layout={"kind": "records"}), "mix:", "rows of records have no one length"),
        (lambda r: r.update(layout={"kind": "windows", "lanes": 2}), "mix:", "lanes"),
        (lambda r: r.update(process=[{"kind": "length", "min": 999, "sources": "books"}]), "books: 3", "no rows"),
    ],
)
def test_a_bad_mix_is_refused_at_its_line(tmp_path, change, line, message):
    change(recipe := json.loads(json.dumps(mixed_project(tmp_path, mix=MIX))))
    refused = refusal(tmp_path, recipe)
    assert message in refused
    assert (tmp_path / "recipe.yaml").read_text().splitlines()[int(refused.split(":")[1]) - 1].endswith(line)
