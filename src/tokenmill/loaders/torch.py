"""PyTorch: `dataset` for trainers that shuffle and shard for themselves, and `loader` for tokenmill's own order.

A loader's main process chooses each step's rows and the workers only read them, so the order cannot depend on their
number. Workers send rows back in their stored types, which is several times less than the tensors made from them.
"""

from collections.abc import Iterator, Mapping, Sequence
from copy import deepcopy
from operator import methodcaller
from typing import TYPE_CHECKING, Any, NoReturn

import numpy as np

from tokenmill.core.errors import InputError, require
from tokenmill.loaders.batches import SOURCE, RankBatch
from tokenmill.loaders.collate import Batch, Collator, read_rows
from tokenmill.loaders.shards import Shards
from tokenmill.shards.columns import Rows

require("torch", "torch", purpose="The torch loader")

import torch  # noqa: E402
from torch.utils import data  # noqa: E402

from tokenmill.loaders.torch_dataset import dataset  # noqa: E402
from tokenmill.loaders.torch_loops import Loops, WholeBatches, process_ranks  # noqa: E402
from tokenmill.loaders.torch_packing import check_next_model  # noqa: E402

if TYPE_CHECKING:
    from tokenmill.loaders.dataset import Dataset

__all__ = ["dataset", "loader"]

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

    `rank` and `world_size` default to those of `torch.distributed`, or else to the variables RANK and WORLD_SIZE.
    """
    workers = {name: options.pop(name) for name in _OF_DATA_LOADER if name in options}
    ranks: dict[str, Any] = process_ranks(rank, world_size)
    loops = Loops(ds.batches(batch_size, **ranks, **options), rank, world_size)
    if loops.batches.collate.keeps_documents_apart:
        check_next_model()
    return Loader(loops, pin_memory, num_workers=num_workers, **workers)


class _Reading(data.Dataset[tuple[RankBatch, Rows]]):
    """The rows of each batch, as a worker reads them."""

    def __init__(self, shards: Shards, position_ids: bool) -> None:
        self._shards, self._position_ids = shards, position_ids

    def __len__(self) -> int:
        return self._shards.split.rows

    def __getitem__(self, dealt: RankBatch) -> tuple[RankBatch, Rows]:
        return dealt, read_rows(self._shards, dealt.rows, self._position_ids)


class _TorchBatch(dict[str, Any]):
    """`batch["source"]` is not among its items, since `model(**batch)` fails in transformers with that keyword."""

    source: Any = None

    def __missing__(self, key: str) -> Any:
        if key != SOURCE or self.source is None:
            raise KeyError(key)
        return self.source


class _Finishing:
    """The function that makes a batch of tensors from what was read."""

    def __init__(self, collate: Collator) -> None:
        self._collate = collate

    def __call__(self, items: list[tuple[RankBatch, Rows]]) -> Batch:
        ((dealt, rows),) = items
        batch = self._collate(rows, dealt.marks)
        tensors = _TorchBatch(
            (key, torch.from_numpy(one) if isinstance(one, np.ndarray) else one) for key, one in batch.items()
        )
        if SOURCE in dealt.marks:
            tensors.source = tensors.pop(SOURCE)
        return tensors


def _unchanged(item: Any) -> Any:
    return item


class Loader(data.DataLoader[Any]):
    """A `DataLoader` that can save its position. Every loop gives the same batches until `set_epoch` is called.

    Its attributes are those of a plain `DataLoader` with the same batches, since other libraries copy them.
    """

    def __init__(self, loops: Loops, pin: bool, **workers: Any) -> None:
        self._loops, reading = loops, _Reading(loops.batches.shards, loops.batches.options.position_ids)
        # A generator of its own: drawing the workers' seeds from the global one would change a resumed run's dropout.
        workers["generator"] = torch.Generator()
        super().__init__(
            reading,
            batch_sampler=WholeBatches(loops, is_read_ahead=workers["num_workers"] > 0),
            collate_fn=_Finishing(loops.batches.collate),
            pin_memory=pin and torch.cuda.is_available(),
            **workers,
        )
        vars(self)["sampler"] = loops  # DataLoader takes either this or a batch sampler
        self._by_workers = data.DataLoader(reading, batch_size=None, sampler=loops, collate_fn=_unchanged, **workers)

    def __iter__(self) -> Iterator[Batch]:  # type: ignore[override]
        if self._loops.counts_itself:
            from tokenmill.loaders.torch_accelerate import as_prepared

            return as_prepared(self._loop())
        return (batch for batch, *_ in self._loop())

    def __getitem__(self, row: int) -> NoReturn:
        raise InputError(
            "This is a loader, whose batches are already made and dealt to the ranks. Where a dataset is wanted, as "
            "in Trainer(train_dataset=...), give tokenmill.loaders.torch.dataset(ds)."
        )

    def set_epoch(self, epoch: int) -> None:
        """Make the next loops give this epoch's order. With `epochs=n`, they give the n from `epoch * n` on."""
        self._loops.set_epoch(epoch)

    def state_dict(self) -> dict[str, Any]:
        """The position after the batches that have been taken, whatever the workers have read ahead."""
        if self._loops.taken is None:
            raise InputError(
                "These batches come through a copy of this loader, as after skip_first_batches or a Trainer's resume, "
                "and it does not say how far it has read ahead. Use num_workers=0, or resume with load_state_dict."
            )
        return self._loops.batches.state_at(self._loops.taken).model_dump(mode="json")

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        self._loops.resume(methodcaller("load_state_dict", deepcopy(state)))

    def continue_from(self, state: Mapping[str, Any], restart: Sequence[str] = ()) -> None:
        """Like `load_state_dict`, but under other weights or with other sources. See `Batches.continue_from`."""
        self._loops.resume(methodcaller("continue_from", deepcopy(state), restart))

    @property
    def _is_accelerate_prepared(self) -> bool:
        """`Accelerator.prepare` leaves a loader as it is if this is true, and sets it afterwards."""
        from tokenmill.loaders.torch_accelerate import process_count

        is_dealt = self._loops.batches.options.world_size > 1
        return is_dealt or process_count() == 1

    @_is_accelerate_prepared.setter
    def _is_accelerate_prepared(self, prepared: bool) -> None:
        self._loops.counts_itself = prepared

    def _loop(self) -> Iterator[tuple[Batch, bool, int]]:
        """Each batch, whether it is the last, and the real rows of a step that has been filled up, or else 0."""
        # With no workers, DataLoader's iterator would only add its bookkeeping, a sixth of the cost of a batch.
        for dealt, rows in self._by_workers if self.num_workers else map(self.dataset.__getitem__, self._loops):
            batch = self.collate_fn([(dealt, rows)])
            if self.pin_memory:
                batch.update({key: one.pin_memory() for key, one in batch.items() if torch.is_tensor(one)})
            self._loops.taken = dealt.after
            is_filled = len(dealt.rows) * self._loops.world_size > dealt.step_rows
            yield batch, self._loops.is_last(dealt), dealt.step_rows if is_filled else 0
        self._loops.end_loop()
