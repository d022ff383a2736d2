"""Which batches each loop over a torch loader gives, when its epoch is set and its state is loaded."""

import pickle
from itertools import islice

import pytest

from tests.loaders.samples import plain, sample
from tokenmill import InputError
from tokenmill.loaders.torch import loader


def loops(batches, numbers):
    """Each batch of these loops, with its loop's number and the state after it."""
    for number in numbers:
        batches.set_epoch(number)
        yield from ((number, batch["index"].tolist(), batches.state_dict()) for batch in batches)


@pytest.mark.parametrize("workers", [0, 1])
@pytest.mark.parametrize("epochs", [1, 2])
def test_set_epoch_gives_the_epochs_of_one_long_loop(epochs, workers):
    ds = sample("buckets")
    taken = [rows for _, rows, _ in loops(loader(ds, 16, epochs=epochs, num_workers=workers), range(3))]
    assert taken == [batch["index"].tolist() for batch in ds.batches(16, epochs=3 * epochs)]


def test_loops_are_the_same_until_the_epoch_is_set():
    batches = loader(sample("stream"), 16)
    first = plain(batches)
    assert plain(batches) == first
    batches.set_epoch(1)
    assert plain(batches) == plain(batches) != first
    with pytest.raises(InputError, match="counted from 0"):
        batches.set_epoch(-1)


@pytest.mark.parametrize(("name", "size"), [("stream", 24), ("buckets", 24), ("lanes", 6)])
@pytest.mark.parametrize("weights", [None, {"web": 1, "books": 2}])
def test_any_state_resumes_in_its_own_loop_or_after_a_last_batch_in_the_next(name, size, weights):
    ds = sample(name)
    whole = list(loops(loader(ds, size, weights=weights), range(3)))
    for at, (number, _, state) in enumerate(whole[:-1]):
        if name == "lanes" and state["step"] > 2:
            continue
        for first in {number, whole[at + 1][0]}:
            resumed = loader(ds, size, weights=weights)
            resumed.load_state_dict(state)
            assert list(loops(resumed, range(first, 3))) == whole[at + 1 :]


def test_a_state_waits_for_its_loop():
    ds = sample("stream")
    whole = list(loops(loader(ds, 24), range(3)))
    resumed = loader(ds, 24)
    resumed.load_state_dict(whole[-3][2])
    assert list(loops(resumed, range(3))) == whole[-2:]


def test_a_finished_plain_loop_stays_finished():
    first, second = (loader(sample("stream"), 24, epochs=2) for _ in range(2))
    list(islice(first, len(first)))
    second.load_state_dict(first.state_dict())
    assert list(second) == []


def test_a_loader_can_be_sent_to_a_spawned_process():
    batches = loader(sample("stream"), 24)
    batches.set_epoch(2)
    assert plain(pickle.loads(pickle.dumps(batches))) == plain(batches)


def test_ranks_come_from_a_launchers_variables_unless_they_are_given(monkeypatch):
    ds = sample("stream")
    monkeypatch.setenv("RANK", "1")
    monkeypatch.setenv("WORLD_SIZE", "2")
    assert plain(loader(ds, 4)) == plain(ds.batches(4, rank=1, world_size=2))
    assert plain(loader(ds, 4, world_size=1)) == plain(ds.batches(4))
    assert plain(loader(ds, 4, rank=2, world_size=3)) == plain(ds.batches(4, rank=2, world_size=3))


def test_under_accelerate_loops_go_on_and_gradients_are_applied_on_the_last_batch():
    from accelerate import Accelerator

    ds, accelerator = sample("stream"), Accelerator(cpu=True, gradient_accumulation_steps=1000)
    batches, whole = accelerator.prepare(loader(ds, 24)), plain(ds.batches(24, epochs=3))
    steps, applied = len(batches), []
    found = plain(accelerator.skip_first_batches(batches, 2)) + plain(batches)
    for batch in (*found, *whole):
        batch.pop("source", None)  # accelerate copies only a batch's items
    assert found == whole[2 : 2 * steps]
    for _ in batches:
        with accelerator.accumulate():
            applied.append(accelerator.sync_gradients)
    assert applied == [False] * (steps - 1) + [True]


def test_a_state_counts_the_batches_of_a_copy_that_skips_or_is_refused():
    from accelerate import skip_first_batches

    ds = sample("stream")
    batches, in_torch, with_workers = ds.batches(4), loader(ds, 4), loader(ds, 4, num_workers=1)
    batches.skip(5)
    for one in (in_torch, with_workers):
        list(islice(skip_first_batches(one, 2), 3))
    assert in_torch.state_dict() == batches.state_dict()
    with pytest.raises(InputError, match="how far it has read ahead"):
        with_workers.state_dict()
