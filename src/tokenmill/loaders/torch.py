"""The batches of `Dataset.batches` as tensors, from a `DataLoader`.

The main process chooses each step's rows and the workers only read them, so the order cannot depend on their number.
Workers send rows back in their stored types, which is several times less than the tensors made from them.
"""

from collections.abc import Iterator, Mapping
from typing import TYPE_CHECKING, Any

import numpy as np

from tokenmill.columns import Rows
from tokenmill.errors import require
from tokenmill.loaders.batches import Batches, RankBatch
from tokenmill.loaders.collate import Batch, read_rows
from tokenmill.loaders.order import Cursor
from tokenmill.loaders.shards import Shards

require("torch", "torch", purpose="The torch loader")

import torch  # noqa: E402
from torch.utils import data  # noqa: E402

if TYPE_CHECKING:
    from tokenmill.dataset import Dataset

__all__ = ["loader"]

_OF_DATA_LOADER = ("multiprocessing_context", "persistent_workers", "prefetch_factor", "timeout", "worker_init_fn")


def loader(
    ds: "Dataset",
    batch_size: int | None = None,
    *,
    num_workers: int = 0,
    pin_memory: bool = False,
    rank: int | None = None,
    world_size: int | None = None,
    **options: Any,
) -> "Loader":
    """Takes the options of `ds.batches`, and those of `DataLoader` that concern workers.

    `rank` and `world_size` default to those of `torch.distributed`, once its process group exists.
    """
    distributed = torch.distributed.is_available() and torch.distributed.is_initialized()
    if world_size is None:
        world_size = torch.distributed.get_world_size() if distributed else 1
    if rank is None:
        rank = torch.distributed.get_rank() if distributed and world_size > 1 else 0
    workers = {name: options.pop(name) for name in _OF_DATA_LOADER if name in options}
    batches = ds.batches(batch_size, rank=rank, world_size=world_size, **options)
    return Loader(batches, pin_memory, num_workers=num_workers, **workers)


class _Reading(data.Dataset[tuple[RankBatch, Rows]]):
    def __init__(self, shards: Shards) -> None:
        self._shards = shards

    def __len__(self) -> int:
        return self._shards.split.rows

    def __getitem__(self, dealt: RankBatch) -> tuple[RankBatch, Rows]:
        return dealt, read_rows(self._shards, dealt.rows)


class _Sampler(data.Sampler[RankBatch]):
    def __init__(self, batches: Batches) -> None:
        self._batches, self.start = batches, Cursor()

    def __iter__(self) -> Iterator[RankBatch]:
        return self._batches.rank_batches(self.start)

    def __len__(self) -> int:
        return len(self._batches)


def _unchanged(item: Any) -> Any:
    return item


class Loader(data.DataLoader[Any]):
    """As with any `DataLoader`, each loop starts from the beginning; but the first after `load_state_dict` resumes."""

    def __init__(self, batches: Batches, pin: bool, **workers: Any) -> None:
        self._batches, self._sampler = batches, _Sampler(batches)
        self._pin = pin and torch.cuda.is_available()
        self._start = self._taken = Cursor()
        # A generator of its own: drawing the workers' seeds from the global one would change a resumed run's dropout.
        super().__init__(
            _Reading(batches.shards),
            batch_size=None,
            sampler=self._sampler,
            collate_fn=_unchanged,
            generator=torch.Generator(),
            **workers,
        )

    def __iter__(self) -> Iterator[Batch]:  # type: ignore[override]
        self._sampler.start = self._taken = self._start
        self._start = Cursor()
        # With no workers, DataLoader's iterator would only add its bookkeeping, a sixth of the cost of a batch.
        items = super().__iter__() if self.num_workers else map(self.dataset.__getitem__, self._sampler)
        return map(self._hand_over, items)

    def state_dict(self) -> dict[str, Any]:
        """The position after the batches that have been taken, whatever the workers have read ahead."""
        return self._batches.state_at(self._taken).model_dump()

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        self._batches.load_state_dict(state)
        self._start = self._taken = self._batches.cursor

    def _hand_over(self, item: tuple[RankBatch, Rows]) -> Batch:
        dealt, rows = item
        batch = self._batches.collate(rows, dealt.marks)
        for key, value in batch.items():
            if isinstance(value, np.ndarray):
                tensor = torch.from_numpy(value)
                batch[key] = tensor.pin_memory() if self._pin else tensor
        self._taken = dealt.after
        return batch
