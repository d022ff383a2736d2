"""Loaders are exact: ranks and workers are disjoint, complete and in step, and any step resumes with no replay."""

import json
import os
import pickle
import subprocess
import sys
from collections import Counter
from itertools import islice, pairwise

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import tokenmill
from tests.loaders.samples import build_sample, plain, sample, sources_of_rows
from tokenmill.core.errors import InputError

LAYOUTS = ["stream", "windows", "lanes", "pack", "records", "buckets"]
WEIGHTS = {"web": 0.3, "books": 0.7}
WORLDS = st.sampled_from([1, 2, 3, 6])


def steps_of(ranks):
    """Each step's global batch. `strict` checks that the ranks take equal numbers of steps."""
    return [
        [index for batch in step for index in batch["index"].tolist() if index >= 0]
        for step in zip(*ranks, strict=True)
    ]


def world(ds, size, state=None, total=("batch_size", 6), **options):
    options[total[0]] = total[1] // size
    ranks = [ds.batches(rank=rank, world_size=size, **options) for rank in range(size)]
    for batches in ranks if state else ():
        batches.load_state_dict(json.loads(json.dumps(state)))
    return ranks


def rows_of(steps):
    return [row for step in steps for row in step]


@pytest.mark.parametrize("name", LAYOUTS)
@settings(max_examples=12)
@given(size=WORLDS, seed=st.integers(0, 2**64), shuffle=st.booleans())
def test_ranks_give_each_row_once_an_epoch(name, size, seed, shuffle):
    ds, options = sample(name), {"seed": seed, "shuffle": shuffle}
    one = steps_of(world(ds, 1, **options))
    ranks = world(ds, size, epochs=2, **options)
    assert len(ranks[0]) == 2 * len(one)
    two = steps_of(ranks)
    first, second = rows_of(two[: len(one)]), rows_of(two[len(one) :])
    assert two[: len(one)] == one
    assert sorted(first) == sorted(second) == list(range(len(ds)))
    assert (first != second) == shuffle
    assert (first == sorted(first)) == (not shuffle and name != "buckets")


def test_the_shuffle_is_global_and_seeds_do_not_shift_epochs():
    ds = sample("stream")
    order = rows_of(steps_of([ds.batches(seed=0, epochs=2)]))
    assert set(sources_of_rows(ds)[order[:16]]) == {0, 1}
    assert abs(np.corrcoef(order[: len(ds)], np.arange(len(ds)))[0, 1]) < 0.3
    assert rows_of(steps_of([ds.batches(seed=1)])) not in (order[: len(ds)], order[len(ds) :])


@pytest.mark.parametrize("name", ["records", "buckets"])
def test_a_rank_with_no_row_left_repeats_one_unless_the_step_is_dropped(name):
    ds = sample(name)
    every = [row["text"] for row in plain(ds)]
    ranks = [plain(batches) for batches in world(ds, 8, total=("batch_size", 8))]
    spare = [batch for batches in ranks for batch in batches if batch["index"] == [-1]]
    assert len(spare) == 8 * len(ranks[0]) - len(ds) > 0
    assert all(batch["text"][0] in every for batch in spare)
    full = [step for step in steps_of(world(ds, 1, total=("batch_size", 8))) if len(step) == 8]
    assert sorted(steps_of(world(ds, 8, total=("batch_size", 8), drop_last=True))) == sorted(full)


@pytest.mark.parametrize("weights", [None, WEIGHTS], ids=["unmixed", "mixed"])
@pytest.mark.parametrize("name", LAYOUTS)
def test_every_step_resumes_on_any_number_of_ranks(name, weights):
    ds, options = sample(name), {"epochs": 2, "weights": weights}
    (batches,) = world(ds, 1, **options)
    states = [batches.state_dict()] + [batches.state_dict() for _ in batches]
    whole = steps_of(world(ds, 1, **options))
    for step, state in enumerate(states):
        ranks = world(ds, step % 3 + 1, state, **options)
        count = len(whole) if step % 16 == 0 else 3
        assert steps_of([islice(batches, count) for batches in ranks]) == whole[step : step + count]
        assert [rank.state_dict() for rank in ranks] == [states[min(step + count, len(whole))]] * len(ranks)


def test_single_rows_resume_across_blocks_and_skip_reaches_the_same_place():
    ds = sample("buckets")
    whole = steps_of([ds.batches(1, epochs=2)])
    for step in (63, 64, 65, len(ds), len(ds) + 70):
        skipped, resumed = ds.batches(1, epochs=None), ds.batches(1, epochs=2)
        skipped.skip(step)
        resumed.load_state_dict(skipped.state_dict())
        assert steps_of([pickle.loads(pickle.dumps(resumed))]) == steps_of([resumed]) == whole[step:]


@settings(max_examples=20)
@given(before=WORLDS, after=WORLDS, tokens=st.integers(70, 120), step=st.integers(0, 4))
def test_max_tokens_resumes_on_other_ranks(before, after, tokens, step):
    ds, total = sample("buckets"), ("max_tokens", 6 * tokens)
    whole = steps_of(world(ds, before, total=total, epochs=2))
    assert Counter(rows_of(whole)) == dict.fromkeys(range(len(ds)), 2)
    batches = world(ds, before, total=total, epochs=2)[-1]
    batches.skip(step)
    assert steps_of(world(ds, after, batches.state_dict(), total=total, epochs=2)) == whole[step:]


@pytest.mark.parametrize("weights", [None, WEIGHTS], ids=["unmixed", "mixed"])
def test_lanes_keep_their_order_on_each_rank(weights):
    ds = sample("lanes")
    for rank in range(2):
        batches = list(ds.batches(rank=rank, world_size=2, epochs=2, weights=weights))
        assert batches[0]["reset"].all()
        for before, batch in pairwise(batches):
            assert (batch["index"] % 6).tolist() == [3 * rank, 3 * rank + 1, 3 * rank + 2]
            if not batch["reset"].any():
                assert (batch["index"] == before["index"] + 6).all()
        firsts = {}
        for index in range(len(ds)):
            for stretch in ds.trace(index):
                firsts.setdefault((stretch["file"], stretch["line"]), index // 6)
        assert [b["reset"][0] for b in batches] == [b["index"][0] // 6 in firsts.values() for b in batches]


@pytest.mark.parametrize("name", ["stream", "records", "buckets", "lanes"])
@pytest.mark.parametrize("shuffle", [True, False])
def test_sources_are_drawn_by_weight_and_repeat_nothing_early(name, shuffle):
    ds = sample(name)
    source = sources_of_rows(ds)
    rows = np.array(rows_of(steps_of([ds.batches(6, epochs=8, weights=WEIGHTS, shuffle=shuffle)])))
    assert len(rows) == 8 * len(ds)
    assert source[rows].mean() == pytest.approx(0.7, abs=0.03 if name == "lanes" else 1 / len(rows))
    # A batch is from one bucket, so with buckets the sources' passes line up only where an epoch ends.
    for stop in range(0, len(rows), len(ds) if name == "buckets" else 7):
        times = np.bincount(rows[:stop], minlength=len(ds))
        assert np.ptp(times[source == 0]) <= 1
        assert np.ptp(times[source == 1]) <= 1


def test_the_recipes_weights_apply_to_train_and_can_be_overridden(tmp_path):
    ds = build_sample(tmp_path, "megatron", weights=(1, 3), splits={"dev": 0.2})
    source = sources_of_rows(ds)

    def drawn(ds, **options):
        return rows_of(steps_of([ds.batches(**options)]))

    assert source[drawn(ds)].sum() == pytest.approx(0.75 * len(ds), abs=0.5)
    assert set(source[drawn(ds, weights={"web": 1, "books": 0})]) == {0}
    assert sorted(drawn(ds, weights={})) == list(range(len(ds)))
    dev = tokenmill.open(tmp_path / "out", "dev")
    assert sorted(drawn(dev)) == list(range(len(dev)))
    with pytest.raises(InputError, match="other data: train"):
        dev.batches().load_state_dict(ds.batches().state_dict())


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"seed": 1}, "seed = 0, not 1"),
        ({"shuffle": False}, "shuffle"),
        ({"world_size": 2}, r"batch_size \* world_size = 8, not 16"),
        ({"max_tokens": 128}, "max_tokens"),
        ({"drop_last": True}, "drop_last"),
        ({"weights": WEIGHTS}, "weights"),
    ],
)
def test_a_state_of_another_order_is_refused(options, message):
    ds = sample("stream")
    with pytest.raises(InputError, match=message):
        ds.batches(**options).load_state_dict(ds.batches().state_dict())


def test_other_data_and_damaged_states_are_refused():
    batches = sample("stream").batches()
    state = batches.state_dict()
    for other, message in [
        (sample("pack").batches().state_dict(), "other data"),
        ({**state, "version": 4}, "version 4"),
        ({**state, "step": -1}, "damaged"),
        ({**state, "bucket_batch_sizes": [8, 8]}, "damaged"),
        ({}, "not a loader state"),
        (None, "not a loader state"),
    ]:
        with pytest.raises(InputError, match=message):
            batches.load_state_dict(other)


@pytest.mark.parametrize("name", LAYOUTS)
def test_torch_gives_the_same_batches_and_counts_only_those_taken(name):
    import torch

    from tokenmill.loaders.torch import loader

    ds, options = sample(name), {"batch_size": 3, "rank": 1, "world_size": 2, "epochs": 2}
    whole, random_state = plain(ds.batches(**options)), torch.get_rng_state()
    first, second = loader(ds, num_workers=2, prefetch_factor=4, **options), loader(ds, **options)
    head = list(islice(first, 5))
    assert isinstance(first, torch.utils.data.DataLoader)
    assert head[0]["index"].dtype == torch.int64
    second.load_state_dict(first.state_dict())
    assert plain(head) + plain(second) == whole
    assert plain(second) == whole, "the next loop starts afresh"
    assert len(second) == len(whole)
    assert torch.equal(random_state, torch.get_rng_state())


def test_torch_resumes_on_spawned_workers_that_persist():
    from tokenmill.loaders.torch import loader

    ds = sample("buckets")
    batches = ds.batches(4)
    batches.skip(3)
    spawned = loader(ds, 4, num_workers=1, multiprocessing_context="spawn", persistent_workers=True)
    assert plain(islice(spawned, 1)) == plain(islice(ds.batches(4), 1))
    spawned.load_state_dict(batches.state_dict())
    assert plain(spawned) == plain(batches)
    assert spawned.state_dict() == batches.state_dict()


RANK_SCRIPT = """
import json, os, sys, torch, tokenmill
from tokenmill.loaders.torch import loader

torch.distributed.init_process_group("gloo", f"file://{sys.argv[2]}", rank=int(os.environ["RANK"]), world_size=2)
steps = []
for batch in loader(tokenmill.open(sys.argv[1]), batch_size=2, num_workers=2):
    step = [None, None]
    torch.distributed.all_gather_object(step, batch["index"].tolist())  # hangs if a rank has a step more
    steps.append(step[0] + step[1])
if torch.distributed.get_rank() == 0:
    print(json.dumps(steps))
torch.distributed.destroy_process_group()
"""


@pytest.mark.services
def test_two_processes_under_torchrun(tmp_path):
    ds = sample("buckets")
    (tmp_path / "rank.py").write_text(RANK_SCRIPT)
    # The ranks meet through files, since torch's TCP store would listen on every interface. Gloo stays on loopback.
    meeting = ["--rdzv-backend=c10d", "--rdzv-conf=store_type=file", f"--rdzv-endpoint={tmp_path / 'agents'}"]
    launch = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node=2", "--local-addr=127.0.0.1", *meeting]
    loopback = "lo0" if sys.platform == "darwin" else "lo"
    environment = {**os.environ, "GLOO_SOCKET_IFNAME": loopback, "TORCH_DISABLE_SHARE_RDZV_TCP_STORE": "1"}
    command = [*launch, tmp_path / "rank.py", ds.folder.url, tmp_path / "ranks"]
    steps = json.loads(subprocess.run(command, env=environment, stdout=subprocess.PIPE, check=True).stdout)
    assert [[row for row in step if row >= 0] for step in steps] == steps_of([ds.batches(4)])
    assert -1 in rows_of(steps)


@pytest.mark.parametrize("name", LAYOUTS)
def test_tensorflow_gives_the_same_batches_and_resumes(name):
    from tokenmill.loaders.tensorflow import dataset

    ds, options = sample(name), {"batch_size": 3, "rank": 1, "world_size": 2, "time_major": name in ("pack", "buckets")}
    whole, data = plain(ds.batches(**options)), dataset(ds, **options)
    assert plain(data) == plain(data) == whole
    batches = ds.batches(6)
    batches.skip(4)
    rest = dataset(ds, state=batches.state_dict(), **options)
    assert (plain(rest), len(rest)) == (whole[4:], len(whole) - 4)
    assert len(list(dataset(ds, epochs=None, **options).take(len(whole) + 1))) == len(whole) + 1


def test_forked_workers_read_parquet_that_the_main_process_has_open(tmp_path):
    from tokenmill.loaders.torch import loader

    ds = build_sample(tmp_path, "records", formats=["parquet"])
    whole = plain(ds.batches(16))
    assert plain(loader(ds, 16, num_workers=2, timeout=120)) == whole
