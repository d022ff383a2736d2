"""`shuffle="blocks"`: as exact as the default order, with each node on shards of its own."""

from collections import Counter

import fsspec
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import tokenmill
from tests.loaders.mixing import build_mixed
from tests.loaders.samples import build_sample, plain, sample, sources_of_rows
from tests.support.building import build
from tests.support.projects import project
from tests.support.running import eventually
from tokenmill.core.storage.folder import RemoteFolder
from tokenmill.loaders.tracks import along_tracks


def global_batches(ds, size, world=1, state=None, **options):
    ranks = [ds.batches(size // world, shuffle="blocks", rank=r, world_size=world, **options) for r in range(world)]
    for batches in ranks if state else ():
        batches.load_state_dict(state)
    return [[row for batch in step for row in batch["index"].tolist() if row >= 0] for step in zip(*ranks, strict=True)]


def test_the_example_of_two_tracks():
    rows = along_tracks(0, 10, rows=10, batch=4, tracks=2, line=lambda start, count: start + np.arange(count))
    assert rows.tolist() == [0, 1, 5, 6, 2, 3, 7, 8, 4, 9]


@given(st.integers(1, 300), st.integers(1, 40), st.integers(1, 20), st.integers(0, 9))
def test_tracks_give_every_row_once_however_the_epoch_is_cut(rows, batch, tracks, steps):
    def between(first, stop):
        line = lambda start, count: start + np.arange(count)  # noqa: E731
        return along_tracks(first, stop, rows=rows, batch=batch, tracks=tracks, line=line).tolist()

    middle = min(steps, rows // batch) * batch
    assert sorted(between(0, rows)) == list(range(rows))
    assert between(0, middle) + between(middle, rows) == between(0, rows)


@pytest.mark.slow
@pytest.mark.parametrize("name", ["stream", "windows", "lanes", "buckets"])
def test_epochs_are_complete_and_differ_and_other_ranks_resume_them(name):
    ds = sample(name)
    steps = global_batches(ds, 6, epochs=2)
    first, second = (np.concatenate(half).tolist() for half in (steps[: len(steps) // 2], steps[len(steps) // 2 :]))
    assert sorted(first) == sorted(second) == list(range(len(ds)))
    assert first != second
    assert global_batches(ds, 6, world=3, epochs=2) == steps
    for taken in (1, len(steps) // 2, len(steps) - 1):
        batches = ds.batches(3, shuffle="blocks", world_size=2, epochs=2)
        batches.skip(taken)
        assert global_batches(ds, 6, world=3, state=batches.state_dict(), epochs=2) == steps[taken:]
    with pytest.raises(tokenmill.InputError, match="shuffle = 'blocks'"):
        ds.batches(6).load_state_dict(batches.state_dict())


def test_weights_give_the_same_shares_as_in_the_default_order(tmp_path):
    ds = build_sample(tmp_path, "stream", weights=(1, 3))
    source, rows = sources_of_rows(ds), np.concatenate(global_batches(ds, 8))
    usual = np.concatenate([batch["index"] for batch in ds.batches(8)])
    assert Counter(source[rows].tolist()) == Counter(source[usual].tolist())
    times = np.bincount(rows, minlength=len(ds))
    assert all(np.ptp(times[source == number]) <= 1 for number in (0, 1))


def copy_output(folder, memory, target):
    for path in [folder / "out/manifest.json", *(folder / "out/shards").iterdir()]:
        memory.pipe_file(f"{target}/{path.relative_to(folder / 'out')}", path.read_bytes())


@pytest.fixture(scope="module")
def remote(tmp_path_factory):
    """A dataset of about a hundred shards, on the disk and at a URL."""
    folder = tmp_path_factory.mktemp("blocks")
    build(folder, project(folder, files=1, records=4000, part_size=2600, layout={"kind": "stream", "length": 16}))
    memory = fsspec.filesystem("memory")
    copy_output(folder, memory, "/blocks")
    yield tokenmill.open(folder / "out"), "memory://blocks"
    memory.rm("/blocks", recursive=True)


@pytest.fixture
def downloads(monkeypatch):
    sizes, read = [], RemoteFolder.read_checked
    monkeypatch.setattr(RemoteFolder, "read_checked", lambda self, file: sizes.append(file.size) or read(self, file))
    return sizes


def cached_bytes(home):
    return sum(path.stat().st_size for path in (home / "cache").glob("*/*"))


@pytest.mark.slow
def test_each_of_four_nodes_fetches_little_more_than_its_quarter(remote, downloads, tmp_path, monkeypatch):
    local, url = remote
    total = sum(file.size for shard in local.manifest.splits["train"].shards for file in shard.files["npy"].values())
    for node in range(4):
        monkeypatch.setenv("TOKENMILL_HOME", str(tmp_path / str(node)))
        downloads.clear()
        options = {"shuffle": "blocks", "rank": node, "world_size": 4}
        batches = plain(tokenmill.open(url, cache_size=total // 10).batches(4, **options))
        assert batches == plain(local.batches(4, **options))
        assert 0.2 * total < sum(downloads) <= 1.3 * total / 4
        assert cached_bytes(tmp_path / str(node)) <= total // 10


@pytest.mark.slow
def test_under_a_mix_a_node_fetches_its_share_and_a_track_on_either_side(downloads, tmp_path, monkeypatch):
    mix = [{"tokens": 16 * 2500, "weights": {"web": 3, "code": 1}}, {"tokens": 16 * 900, "weights": {"code": 1}}]
    local = build_mixed(tmp_path, records={"web": 750, "code": 600}, part_size=900, mix=mix)
    total = sum(file.size for shard in local.manifest.splits["train"].shards for file in shard.files["npy"].values())
    copy_output(tmp_path, memory := fsspec.filesystem("memory"), "/mixed")
    for node in range(4):
        monkeypatch.setenv("TOKENMILL_HOME", str(tmp_path / str(node)))
        downloads.clear()
        options = {"shuffle": "blocks", "rank": node, "world_size": 4}
        assert plain(tokenmill.open("memory://mixed").batches(4, **options)) == plain(local.batches(4, **options))
        assert 0.2 * total < sum(downloads) <= 1.3 * total * (2 + 2) / 8
    memory.rm("/mixed", recursive=True)


@pytest.mark.slow
def test_shards_are_fetched_before_their_rows_are_asked_for(remote, tmp_path, monkeypatch):
    monkeypatch.setenv("TOKENMILL_HOME", str(tmp_path))
    batches = tokenmill.open(remote[1]).batches(8, shuffle="blocks")
    upcoming = batches.rank_batches(batches.cursor)
    next(upcoming)  # which reads no row
    assert eventually(lambda: len(list((tmp_path / "cache").glob("*/*.npy"))) >= 8)


@pytest.mark.slow
def test_a_cache_smaller_than_a_shard_holds_nothing(remote, tmp_path, monkeypatch):
    monkeypatch.setenv("TOKENMILL_HOME", str(tmp_path))
    local, url = remote
    assert plain([tokenmill.open(url, cache_size="100B")[5]]) == plain([local[5]])
    assert cached_bytes(tmp_path) == 0
    with pytest.raises(tokenmill.InputError, match="cache_size='lots' is not a size"):
        tokenmill.open(url, cache_size="lots")
