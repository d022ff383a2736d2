"""Which batches a torch loader's next loop gives, when trainers set its epoch and start its process group late.

Loop n gives the epochs from `n * epochs` on. A loaded state takes effect in the loop that it lies in. After
`continue_from`, epochs may be longer than those that the trainer has counted, so a later loop takes it up too.
"""

import os
from collections.abc import Callable, Iterator

import torch
from torch.utils import data

from tokenmill.core.errors import InputError
from tokenmill.loaders.batches import Batches, RankBatch
from tokenmill.loaders.options import Options
from tokenmill.loaders.order.base import Cursor


def process_ranks(rank: int | None, world_size: int | None) -> dict[str, int]:
    """What is not given is that of the process group, or before there is one, of a launcher such as torchrun."""
    if torch.distributed.is_available() and torch.distributed.is_initialized():
        found = torch.distributed.get_rank(), torch.distributed.get_world_size()
    elif all(os.environ.get(name, "").isdecimal() for name in ("RANK", "WORLD_SIZE")):
        found = int(os.environ["RANK"]), int(os.environ["WORLD_SIZE"])
    else:
        found = 0, 1
    world_size = found[1] if world_size is None else world_size
    return {"rank": (found[0] if world_size > 1 else 0) if rank is None else rank, "world_size": world_size}


class Loops(data.DistributedSampler[RankBatch]):
    """A sampler of whole batches that are already dealt. Its base class tells Lightning not to deal them again."""

    def __init__(self, batches: Batches, rank: int | None, world_size: int | None) -> None:
        self._batches, self._given_ranks = batches, (rank, world_size)
        self.number: int | None = None
        """Of the next loop, once it has been set."""
        self.counts_itself = False
        """Whether each loop goes on from the one before, as those of accelerate's loaders do. They are also even."""
        self.taken: Cursor | None = Cursor()
        """What comes after the batches that have been taken, unless another library's loader hides that."""
        self._loaded: Cursor | None = None
        self._loops_ahead = 0
        """How many more loops the trainer has counted than a continued order has had."""
        self._resume: Callable[[Batches], None] | None = None

    @property
    def batches(self) -> Batches:
        """Those of this process's rank, as it is known now. Lightning starts its processes after the loader is made."""
        options, ranks = dict(self._batches.options), process_ranks(*self._given_ranks)
        if not ranks.items() <= options.items():
            batches = Batches(self._batches.shards, Options.checked(**options | ranks))
            if self._resume:
                self._resume(batches)
            self._batches = batches
        self._batches.is_even = self.counts_itself
        return self._batches

    @property
    def world_size(self) -> int:
        return self._batches.options.world_size

    def set_epoch(self, epoch: int) -> None:
        if epoch < 0:
            raise InputError(f"set_epoch({epoch}): epochs are counted from 0.")
        if epoch != self.number:
            self.number = epoch
            self.taken = self._start()

    def resume(self, how: Callable[[Batches], None]) -> None:
        """`how` moves some batches to a saved position. It is used again if the ranks turn out to be others."""
        how(self.batches)
        self._resume, self._loaded = how, self._batches.cursor
        self.taken, self._loops_ahead = self._batches.cursor, 0
        if self.counts_itself:
            self.number = None

    def is_last(self, dealt: RankBatch) -> bool:
        epochs = self._batches.options.epochs
        return epochs is not None and dealt.after.epoch >= self._first_epoch() + epochs

    def end_loop(self) -> None:
        if self.counts_itself:
            self.number = (self.number or 0) + 1

    def __iter__(self) -> Iterator[RankBatch]:
        """A generator, so that nothing is decided before the first batch: Lightning sets the epoch after `iter`."""
        batches, first_epoch, start = self.batches, self._first_epoch(), self._start()
        if self.counts_itself and self.number is None:
            self.number = first_epoch // self._epochs_in_loop()
        self.taken = start
        is_for_later = self.number is not None and start[:2] > (first_epoch + self._epochs_in_loop(), 0)
        if not is_for_later or batches.options.epochs is None:
            self._loaded = None
        yield from batches.rank_batches(start, first_epoch)

    def __len__(self) -> int:
        return self.batches.steps_from(Cursor(self._first_epoch()), self._first_epoch())

    def _epochs_in_loop(self) -> int:
        return self._batches.options.epochs or 1

    def _first_epoch(self) -> int:
        if self.number is None and self.counts_itself and self._loaded:
            return self._loaded.epoch - self._loaded.epoch % self._epochs_in_loop()
        if self._loaded is not None and self._batches.is_continued:
            self._loops_ahead = max((self.number or 0) - self._loaded.epoch // self._epochs_in_loop(), 0)
        return max((self.number or 0) - self._loops_ahead, 0) * self._epochs_in_loop()

    def _start(self) -> Cursor:
        start = self._batches.start_of(self._first_epoch())
        return self._loaded if self._loaded and self._loaded[:2] > start[:2] else start


class WholeBatches(data.Sampler[list[RankBatch]]):
    """The same as a batch sampler, from which accelerate and the Trainer make a loader that skips some batches."""

    def __init__(self, sampler: Loops, is_read_ahead: bool) -> None:
        self.sampler, self._is_read_ahead = sampler, is_read_ahead

    def __iter__(self) -> Iterator[list[RankBatch]]:
        for dealt in self.sampler:
            self.sampler.taken = None if self._is_read_ahead else dealt.after
            yield [dealt]
        self.sampler.end_loop()

    def __len__(self) -> int:
        return len(self.sampler)

    def set_epoch(self, epoch: int) -> None:
        self.sampler.set_epoch(epoch)

    @property
    def batch_size(self) -> int:
        """Only a library that is about to deal these batches to the ranks asks for it."""
        batches = self.sampler.batches
        if batches.options.world_size > 1:
            raise InputError(
                "This loader's batches are already dealt to the ranks, and would be dealt again. Use it as it is, or "
                "give the library a DataLoader of tokenmill.loaders.torch.dataset(ds)."
            )
        if batches.shards.lanes > 1:
            raise InputError("Dealing whole steps to the ranks would break the lanes. Leave out world_size.")
        self._is_read_ahead = True
        return 1
