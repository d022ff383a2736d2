"""`continue_from`: under other weights and in later releases, each source goes on where it stopped."""

import json
import pickle
from collections import Counter, defaultdict
from itertools import islice

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import tokenmill
from tests.loaders.mixing import (
    LENGTH,
    MIX,
    RECORDS,
    SHUFFLES,
    assert_whole_passes,
    build_mixed,
    by_source,
    mixed_project,
    names_of_rows,
    rows_of,
    sizes_of,
)
from tests.loaders.samples import plain, sample
from tests.loaders.test_mix import assert_steps_both_ways
from tests.support.building import build, write_jsonl
from tests.support.projects import sentences
from tokenmill.core.errors import InputError
from tokenmill.core.storage.folder import Folder
from tokenmill.loaders import draws
from tokenmill.releases.gc import collect

EVEN = {"web": 1, "code": 1, "books": 1}
RELEASES = {
    "mix": {"mix": MIX},
    "another mix": {"mix": [MIX[1], MIX[0] | {"tokens": 37 * LENGTH}]},
    "weights": {"weights": {"web": 1, "code": 2, "books": 1}},
    "no weights": {},
    "one more": {"records": {"news": 9} | RECORDS, "mix": {"tokens": 999, "weights": EVEN | {"news": 2}}},
    "one less": {"records": {"books": 3, "web": 40}},
    "only one": {"records": {"code": 14}},
    "other code": {"records": RECORDS | {"code": 17}, "mix": MIX},
}


@pytest.fixture(scope="module")
def releases(tmp_path_factory):
    folder = tmp_path_factory.mktemp("releases")
    return {name: build_mixed(folder, checks={"max_shrink": 1}, **keys) for name, keys in RELEASES.items()}


@pytest.fixture(scope="module", autouse=True)
def small_pieces():
    """So that these few rows are looked through in several."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(draws, "_SCANNED", 16)
        yield


def through_json(state):
    return json.loads(json.dumps(state, sort_keys=True))


def stopped(ds, steps, **options):
    """The state after some steps, and their rows."""
    batches = ds.batches(4, epochs=None, **options)
    rows = rows_of(islice(batches, steps))
    return through_json(batches.state_dict()), rows


LEGS = st.fixed_dictionaries(
    {
        "release": st.sampled_from(list(RELEASES)),
        "weights": st.none() | st.lists(st.sampled_from([1, 0, 0.3, 5]), min_size=4, max_size=4),
        "world_size": st.integers(1, 3),
        "batch_size": st.integers(1, 5),
        "steps": st.integers(0, 30),
        "is_reloaded": st.booleans(),
    }
)


@pytest.mark.slow
@settings(max_examples=120)
@given(legs=st.lists(LEGS, min_size=2, max_size=5), shuffle=st.sampled_from(SHUFFLES), seed=st.integers(0, 3))
def test_no_row_comes_twice_before_its_source_has_given_all(releases, legs, shuffle, seed):
    state, sizes, seen = None, {}, defaultdict(set)
    for leg in legs:
        ds, world_size = releases[leg["release"]], leg["world_size"]
        weights = leg["weights"] and dict(zip(ds.sources, [1, *leg["weights"]], strict=False))
        options = {"shuffle": shuffle, "seed": seed, "weights": weights, "epochs": None, "world_size": world_size}
        ranks = [ds.batches(leg["batch_size"], rank=rank, **options) for rank in range(world_size)]
        changed = [name for name, size in sizes_of(ds).items() if sizes.get(name, size) != size]
        if changed:
            with pytest.raises(InputError, match="The rows of code have changed"):
                ranks[0].continue_from(state)
            seen["code"] = set()
        for batches in ranks if state else ():
            batches.continue_from(state, restart=changed)
        if leg["is_reloaded"]:
            saved = through_json(ranks[0].state_dict())
            ranks = [ds.batches(leg["batch_size"], rank=rank, **options) for rank in range(world_size)]
            for batches in ranks:
                batches.load_state_dict(saved)
        rows = rows_of(batch for step in islice(zip(*ranks, strict=True), leg["steps"]) for batch in step)
        sizes |= sizes_of(ds)
        is_continued = ranks[0].state_dict()["continued"] is not None
        if shuffle == "blocks" and not is_continued and (weights or leg["release"] == "weights"):
            return  # the tracks of plain weights overlap a source's passes, which the next test covers
        for name, own in by_source(ds, rows).items():
            for row in own:
                assert row not in seen[name]
                seen[name] = set() if len(seen[name]) + 1 == sizes[name] else seen[name] | {row}
        state = through_json(ranks[-1].state_dict())
        assert all(batches.state_dict() == state for batches in ranks)


@pytest.mark.parametrize("steps", [0, 1, 3, 8, 19, 28, 45])
@pytest.mark.parametrize("weights", [{"web": 8, "code": 2, "books": 0.5}, {"web": 1, "code": 2, "books": 1}])
def test_after_plain_weights_in_blocks_the_rows_not_yet_given_come_first(releases, steps, weights):
    ds = releases["no weights"]
    state, before = stopped(ds, steps, shuffle="blocks", weights=weights)
    batches = ds.batches(7, shuffle="blocks", weights=EVEN, epochs=None)
    batches.continue_from(state)
    earlier, later = by_source(ds, before), by_source(ds, rows_of(islice(batches, 100)))
    for name, size in sizes_of(ds).items():
        unseen = set(range(size)) - set(earlier[name])
        assert set(later[name][: len(unseen)]) == unseen
        if unseen:
            assert_whole_passes(later[name][len(unseen) :], size)


@pytest.fixture(scope="module", params=["buckets", "lanes"])
def grouped(request, tmp_path_factory):
    """Releases of a layout that draws from buckets or in groups. The second has one more source."""
    folder = tmp_path_factory.mktemp(request.param)
    layout = (
        {"kind": "buckets", "count": 3} if request.param == "buckets" else {"kind": "windows", "length": 6, "lanes": 2}
    )
    found = []
    for names in (["web", "code"], ["news", "web", "code"]):
        recipe = mixed_project(folder, dict.fromkeys(names, 0), layout=layout, tokenizer={"kind": "char"})
        for name, count in [("web", 41), ("code", 11), ("news", 17)]:
            write_jsonl(
                folder / f"{name}.jsonl", [f"{name[0]}{at:02}" + "." * [2, 9, 2, 30][at % 4] for at in range(count)]
            )
        build(folder, recipe | {"part_size": 200})
        found.append(tokenmill.open(folder / "out"))
    return found


@pytest.mark.slow
@settings(max_examples=50)
@given(legs=st.lists(LEGS, min_size=2, max_size=5), shuffle=st.sampled_from(SHUFFLES))
def test_buckets_and_lanes_go_on_where_each_source_stopped(grouped, legs, shuffle):
    state, seen = None, defaultdict(set)
    for leg in legs:
        ds = grouped[leg["world_size"] % 2]
        weights = leg["weights"] and dict(zip(ds.sources, [1, *leg["weights"]], strict=False))
        size = 2 if ds.shards.lanes > 1 else leg["batch_size"]
        batches, resumed = (ds.batches(size, shuffle=shuffle, weights=weights, epochs=None) for _ in range(2))
        if state:
            batches.continue_from(state)
        resumed.load_state_dict(through_json(batches.state_dict()))
        rows = rows_of(islice(batches, 2 * leg["steps"]))
        resumed.skip(2 * leg["steps"])
        state = through_json(batches.state_dict())
        assert resumed.state_dict() == state
        assert next(resumed)["index"].tolist() == next(batches)["index"].tolist()
        names = names_of_rows(ds).tolist()
        kinds = [(name, len(row["text"]) if "text" in row else 0) for name, row in zip(names, ds, strict=True)]
        may_overlap = shuffle == "blocks" and weights and not state["continued"] and ds.shards.lanes == 1
        for row in rows:
            own, kind = row - names.index(names[row]), kinds[row]
            if may_overlap and own in seen[kind]:
                return
            assert own not in seen[kind]
            seen[kind] = set() if len(seen[kind]) + 1 == kinds.count(kind) else seen[kind] | {own}


def test_skip_counts_each_epochs_own_steps_when_one_source_fills_the_buckets():
    batches, options = sample("buckets").batches, {"batch_size": 6, "weights": {"web": 1, "books": 0}, "epochs": 6}
    for step, batch in enumerate(batches(**options)):
        assert batches(**options).rows_at(step)[0].tolist() == batch["index"].tolist()


def assert_an_epoch_has_each_row_once(old, new, size, shuffle, steps):
    first, second = (ds.batches(size, shuffle=shuffle) for ds in (old, new))
    before = by_source(old, rows_of(islice(first, steps)))
    second.continue_from(through_json(first.state_dict()))
    after = by_source(new, rows_of(second))
    assert {name: sorted(before[name] + after[name]) for name in new.sources} == {
        name: list(range(rows)) for name, rows in sizes_of(new).items()
    }


@pytest.mark.parametrize("steps", [0, 9, 999])
@pytest.mark.parametrize("shuffle", SHUFFLES)
def test_without_weights_an_added_source_joins_the_epoch(releases, grouped, shuffle, steps):
    assert_an_epoch_has_each_row_once(releases["one less"], releases["no weights"], 4, shuffle, steps)
    assert_an_epoch_has_each_row_once(*grouped, 2, shuffle, steps)


@pytest.mark.parametrize("shuffle", SHUFFLES)
@pytest.mark.parametrize("release", ["another mix", "no weights"])
def test_rows_that_drop_last_has_just_left_out_are_still_to_come(releases, release, shuffle):
    ds = releases["mix"]
    first, second = releases[release].batches(20, drop_last=True, shuffle=shuffle), ds.batches(4, shuffle=shuffle)
    rows = rows_of(first)
    second.continue_from(first.state_dict())
    rows += rows_of(second)
    assert len(rows) == 150 + 61
    for name, own in by_source(ds, rows).items():
        assert_whole_passes(own, sizes_of(ds)[name])


@pytest.mark.parametrize("is_prepared", [False, True])
def test_a_trainer_that_has_counted_more_epochs_skips_no_row(releases, is_prepared):
    from tokenmill.loaders.torch import loader

    ds, (state, _) = releases["mix"], stopped(releases["only one"], 12)
    assert state["epoch"] == 1
    batches, rows = ds.batches(4, epochs=2), []
    batches.continue_from(state)
    in_torch = loader(ds, 4)
    if is_prepared:
        from accelerate import Accelerator

        in_torch = Accelerator(cpu=True).prepare(in_torch)
    in_torch.continue_from(state)
    for epoch in (1, 2):
        in_torch.set_epoch(epoch)
        rows += rows_of(in_torch)
    assert rows == rows_of(batches)


def test_it_goes_on_from_the_same_count_of_rows_in_the_new_mix(releases):
    state, _ = stopped(releases["weights"], 35)
    ds = releases["mix"]
    batches = ds.batches(9)
    batches.continue_from(state)
    sources = [source for batch in ds.batches(9) for source in batch["source"].tolist()]
    assert [source for batch in batches for source in batch["source"].tolist()] == sources[140:]


def test_from_one_phase_into_the_next(releases):
    ds = releases["mix"]
    main, anneal = (tokenmill.open(ds.folder.url, release=ds.release, phase=name) for name in ("main", "anneal"))
    first, second = main.batches(4), anneal.batches(4)
    rows = rows_of(first)
    second.continue_from(first.state_dict())
    assert rows + rows_of(second) == rows_of(ds.batches(4))


@pytest.mark.parametrize("shuffle", SHUFFLES)
@pytest.mark.parametrize("release", ["mix", "weights", "no weights"])
def test_with_nothing_changed_the_order_stays(releases, release, shuffle):
    state, _ = stopped(releases[release], 9, shuffle=shuffle)
    batches = releases[release].batches(4, epochs=None, shuffle=shuffle)
    batches.continue_from(state)
    assert rows_of(islice(batches, 40)) == stopped(releases[release], 49, shuffle=shuffle)[1][36:]


@pytest.mark.parametrize("shuffle", SHUFFLES)
@pytest.mark.parametrize("release", ["weights", "no weights"])
def test_the_steps_of_a_continued_run_count_on(releases, release, shuffle):
    state, _ = stopped(releases[release], 9, shuffle=shuffle)

    def continued():
        batches = releases["mix"].batches(11, shuffle=shuffle, epochs=2)
        batches.continue_from(state)
        return batches

    assert_steps_both_ways(releases["mix"], continued, first=9)
    with pytest.raises(InputError, match="continued at step 9"):
        continued().rows_at(8)


def test_a_resumed_run_does_not_look_again_for_the_rows_that_were_given(releases, monkeypatch):
    monkeypatch.setattr(draws, "_SCANNED", 4)
    ds, (state, _) = releases["mix"], stopped(releases["no weights"], 9)
    batches, resumed, looked_at = ds.batches(4), ds.batches(4), []
    batches.continue_from(state)
    whole = rows_of(islice(batches, 15))
    were_given = draws.Passes.were_given
    monkeypatch.setattr(draws.Passes, "were_given", lambda *given: looked_at.extend(given[1]) or were_given(*given))
    resumed.load_state_dict(through_json(batches.state_dict()))
    rest = rows_of(resumed)
    assert 0 < len(set(looked_at)) <= len(ds) - 15 * 4
    assert rest == rows_of(batches)
    assert np.concatenate([resumed.rows_at(step)[0] for step in range(9, 24)]).tolist() == whole


def test_a_renamed_source_goes_on_even_once_the_old_release_is_gone(tmp_path):
    state, before = stopped(old := build_mixed(tmp_path, weights=EVEN | {"web": 3}), 10)
    recipe = mixed_project(tmp_path, weights=EVEN | {"code": 3}, formats=["tfrecord", "npy"])
    recipe["sources"][0]["name"], recipe["sources"][1]["name"] = "code", "web"
    build(tmp_path, recipe)
    collect(Folder.at(str(tmp_path / "out")), keep=1)
    batches = tokenmill.open(tmp_path / "out").batches(4, epochs=None)
    with pytest.raises(InputError, match="other names"):
        batches.load_state_dict(state)
    batches.continue_from(state)
    for name, rows in by_source(old, before + rows_of(islice(batches, 90))).items():
        assert_whole_passes(rows, sizes_of(old)[name])


def test_other_text_in_as_many_rows_is_refused_and_so_is_a_renamed_source_that_grew(tmp_path):
    state, _ = stopped(old := build_mixed(tmp_path), 10)
    recipe, books = mixed_project(tmp_path), tmp_path / "books.jsonl"
    books.write_text(books.read_text().replace(".", ","))
    write_jsonl(tmp_path / "more.jsonl", sentences(5, 1))
    recipe["sources"][0] = {"name": "crawl", "path": ["web.jsonl", "more.jsonl"]}
    build(tmp_path, recipe)
    ds = tokenmill.open(tmp_path / "out")
    assert sizes_of(ds)["books"] == sizes_of(old)["books"]
    with pytest.raises(InputError, match=r"crawl \(which has some of web's\), books have changed"):
        ds.batches(4).continue_from(state)
    with pytest.raises(InputError, match=r"The rows of books have changed.*restart=\['books', 'crawl'\]"):
        ds.batches(4).continue_from(state, restart=["crawl"])
    ds.batches(4).continue_from(state, restart=["crawl", "books"])


def test_a_state_of_version_2_continues_while_its_release_says_what_the_sources_were(tmp_path):
    state, before = stopped(old := build_mixed(tmp_path, weights=EVEN), 10)
    state = {key: value for key, value in state.items() if key not in ("sources", "continued")} | {"version": 2}
    state["settings"] = {key: one for key, one in state["settings"].items() if key not in ("mix", "phase", "source")}
    ds = build_mixed(tmp_path, records=RECORDS | {"news": 9}, weights=EVEN | {"news": 1})
    batches = ds.batches(4, epochs=3)
    batches.continue_from(state)
    rows = before + rows_of(batches)
    assert Counter(names_of_rows(ds)[rows]).keys() == {*sizes_of(old), "news"}
    for name, own in by_source(ds, rows).items():
        assert_whole_passes(own, sizes_of(ds)[name])
    collect(Folder.at(str(tmp_path / "out")), keep=1)
    with pytest.raises(InputError, match="which is not here"):
        ds.batches(4).continue_from(state)


def test_what_cannot_be_continued(releases):
    ds, (state, _) = releases["mix"], stopped(releases["weights"], 3)
    for batches, saved, restart, message in [
        (ds.batches(seed=1), state, [], "saved with seed = 0"),
        (ds.batches(shuffle="blocks"), state, [], "saved with shuffle = True"),
        (ds.batches(), state, ["cod"], "restart names 'cod'"),
        (ds.batches(), state | {"split": "val"}, [], "of the split val"),
        (ds.batches(), state | {"settings": state["settings"] | {"weights": 3}}, [], "damaged"),
        (ds.batches(), {"step": 3}, [], "damaged"),
        (sample("lanes").batches(), state, [], "lanes have changed"),
        (sample("buckets").batches(), state, [], "bounds of the buckets have changed"),
    ]:
        with pytest.raises(InputError, match=message):
            batches.continue_from(saved, restart)


@pytest.mark.slow
@pytest.mark.parametrize("shuffle", [True, "blocks"])
def test_torch_and_tensorflow_give_the_same_mix_and_continue(releases, shuffle):
    from tokenmill.loaders.tensorflow import dataset
    from tokenmill.loaders.torch import loader

    ds, options = releases["mix"], {"batch_size": 8, "shuffle": shuffle, "position_ids": True}
    assert plain(loader(ds, **options)) == plain(dataset(ds, **options)) == plain(ds.batches(**options))
    state, _ = stopped(releases["no weights"], 9, shuffle=shuffle)
    batches, in_torch = ds.batches(**options), loader(ds, num_workers=1, **options)
    batches.continue_from(state)
    in_torch.continue_from(state)
    assert in_torch.state_dict() == batches.state_dict()
    in_tensorflow = dataset(ds, state=batches.state_dict(), **options)
    assert plain(pickle.loads(pickle.dumps(batches))) == plain(in_torch) == plain(in_tensorflow) == plain(batches)
    assert in_torch.state_dict() == batches.state_dict()
