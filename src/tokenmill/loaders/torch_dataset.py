"""A dataset's rows as transformers' models take them, for trainers that shuffle, shard and resume for themselves."""

import math
import operator
from bisect import bisect_right
from collections.abc import Iterator, Mapping, Sequence
from fractions import Fraction
from itertools import accumulate
from typing import TYPE_CHECKING, Any

import numpy as np
import torch
from torch.nn.utils.rnn import pad_sequence
from torch.utils import data

from tokenmill.core.display import some
from tokenmill.core.errors import InputError
from tokenmill.core.ragged import Array, Ragged
from tokenmill.loaders.collate import Batch, fixed_batch, keeps_documents_apart, read_rows
from tokenmill.loaders.mix import Shares
from tokenmill.loaders.model_inputs import Roles
from tokenmill.loaders.options import shares_of
from tokenmill.loaders.order.plain import MixOrder
from tokenmill.loaders.shards import Shards
from tokenmill.loaders.torch_packing import check_next_model
from tokenmill.shards.columns import IGNORED, Rows


def mixed_counts(sizes: list[int], weights: list[float]) -> list[int]:
    """The fewest rows in these proportions that hold all of each source. Sizes [10, 2] at 1 to 1 give [10, 10]."""
    exact = [Fraction(str(weight)) for weight in weights]  # 0.1 is a tenth
    shares = [weight / sum(exact) for weight in exact]
    total = math.ceil(max(size / share for size, share in zip(sizes, shares, strict=True)))
    counts = [math.floor(total * share) for share in shares]
    # What rounding leaves over goes first to sources that repeat anyway.
    order = sorted(range(len(sizes)), key=lambda at: (counts[at] == sizes[at], counts[at] - total * shares[at]))
    for at in order[: total - sum(counts)]:
        counts[at] += 1
    return counts


class Stretched:
    """The sources one after another, each stretched evenly to its count. Without weights, the rows as they are."""

    def __init__(self, shards: Shards, weights: Mapping[str, float]) -> None:
        self._firsts = [shards.page_rows[shards.source_pages[name].start] for name in weights] or [0]
        self._sizes = [shards.source_rows[name] for name in weights] or [shards.split.rows]
        self._starts = [0, *accumulate(mixed_counts(self._sizes, list(weights.values())) if weights else self._sizes)]

    def __len__(self) -> int:
        return self._starts[-1]

    def rows_at(self, positions: Sequence[int]) -> Array:
        return np.array(list(map(self._row, positions)))

    def _row(self, position: int) -> int:
        source = bisect_right(self._starts, position) - 1
        start, stop = self._starts[source : source + 2]
        return self._firsts[source] + (position - start) * self._sizes[source] // (stop - start)


if TYPE_CHECKING:
    from tokenmill.loaders.dataset import Dataset

Item = dict[str, torch.Tensor]


def dataset(
    ds: "Dataset", inputs: str | None = None, labels: str | None = None, *, position_ids: bool = False
) -> "ModelRows":
    """A map-style dataset, whose `collate` makes batches for `model(**batch)`.

    `inputs` and `labels` name fields of `records` or `buckets`. By default the input is the first text field, and the
    labels are the one `label` or `tags` field, else the second text field, else the input itself.
    With `position_ids`, the documents of a `stream` are kept apart, as those of `pack` always are.
    """
    layout, shares = ds.manifest.layout, shares_of(ds.shards, phase=ds.phase_number)
    if layout.row_length and (inputs is not None or labels is not None):
        raise InputError(
            f"The layout {layout.kind} has joined the fields, so inputs= and labels= have none to name. Leave them "
            "out, and put `loss: false` on a field that is not to be learnt."
        )
    if shares.mix and len(shares.mix) > 1 and shares.phase is None:
        raise InputError(
            f"This mix has the phases {some([phase.name for phase in ds.manifest.mix], 10)}, which a trainer's shuffle "
            f"would blend. Open one at a time, with phase={ds.manifest.mix[0].name!r}, or use loader(ds)."
        )
    if is_apart := keeps_documents_apart(ds.manifest, position_ids):
        check_next_model()
    return ModelRows(ds.shards, None if layout.row_length else Roles.of(ds.manifest, inputs, labels), shares, is_apart)


class ModelRows(data.Dataset[Item]):
    """Rows as dicts of tensors: those of a phase, or with plain weights, so many that every row is among them."""

    def __init__(self, shards: Shards, roles: Roles | None, shares: Shares, position_ids: bool) -> None:
        self._shards, self._roles, self._position_ids = shards, roles, position_ids
        self._order = MixOrder(shards, shares) if shares.mix else Stretched(shards, shares.weights)

    def __len__(self) -> int:
        return len(self._order)

    def __getitem__(self, position: int) -> Item:
        return self.__getitems__([position])[0]

    def __getitems__(self, positions: Sequence[int]) -> Sequence[Item]:
        """A `DataLoader` asks for a whole batch's rows at once."""
        length, positions = len(self), list(map(operator.index, positions))
        for position in (position for position in positions if not -length <= position < length):
            raise IndexError(f"There is no row {position:,}: there are {length:,}, counted from 0.")
        rows = read_rows(self._shards, self._order.rows_at([at % length for at in positions]), self._position_ids)
        return _items(_of_records(self._roles.named(rows))) if self._roles else _Stacked(_of_fixed(rows))

    def collate(self, items: Sequence[Mapping[str, torch.Tensor]]) -> Batch:
        """The Trainer first takes out the keys that its model does not name, so this goes by those that are left."""
        batch: Batch = items.tensors() if isinstance(items, _Stacked) and items.is_whole else self._padded(items)
        if self._position_ids:
            batch |= _keeping_documents_apart(batch)
        return batch

    def _padded(self, items: Sequence[Mapping[str, torch.Tensor]]) -> Batch:
        pads = {"input_ids": self._roles.inputs.pad if self._roles else 0, "labels": IGNORED}
        batch = {}
        for key, first in items[0].items():
            tensors = [item[key] for item in items]
            is_ragged = self._roles is not None and first.ndim > 0
            batch[key] = pad_sequence(tensors, True, pads.get(key, 0)) if is_ragged else torch.stack(tensors)
        return batch


class _Stacked(Sequence[Item]):
    """Rows of one length, which are taken apart only if someone looks at one. That costs more than reading them."""

    def __init__(self, columns: Rows) -> None:
        self._columns = columns
        self._items: list[Item] | None = None

    @property
    def is_whole(self) -> bool:
        """An item that has been handed out may have been changed."""
        return self._items is None

    def tensors(self) -> Batch:
        return {key: torch.from_numpy(column) for key, column in self._columns.items()}

    def __len__(self) -> int:
        return len(self._columns["input_ids"])

    def __iter__(self) -> Iterator[Item]:
        return iter(self._taken_apart())

    def __getitem__(self, at: Any) -> Any:
        return self._taken_apart()[at]

    def _taken_apart(self) -> list[Item]:
        if self._items is None:
            self._items = _items(self._columns)
        return self._items


def _items(columns: Rows) -> list[Item]:
    return [dict(zip(columns, item, strict=True)) for item in zip(*map(_apart, columns.values()), strict=True)]


def _of_fixed(rows: Rows) -> Rows:
    per_row, per_token, _ = fixed_batch(rows)
    if "position_ids" not in per_token:
        mask = per_token["attention_mask"] = np.ones_like(per_token["input_ids"])
        for row in np.flatnonzero(per_row["length"] < mask.shape[1]).tolist():
            mask[row, max(per_row["length"][row], 1) :] = 0  # a lane's filler must still attend to something
    return per_token


def _of_records(named: Rows) -> Rows:
    ids = named["input_ids"]
    assert isinstance(ids, Ragged)
    return named | {"attention_mask": Ragged(np.ones_like(ids.values), ids.offsets)}


def _apart(column: Array | Ragged) -> Sequence[torch.Tensor]:
    if isinstance(column, Ragged):
        return torch.from_numpy(column.values).split_with_sizes(column.lengths.tolist())
    return torch.from_numpy(column).unbind()


def _keeping_documents_apart(batch: Batch) -> dict[str, Any]:
    """Most kinds of attention go by `position_ids`, if there is no cache. Flash attention needs the bounds."""
    if "position_ids" not in batch:
        raise InputError(
            "This model takes no position_ids, so the documents of a packed row would attend to each other. Build "
            "with `layout: {kind: records}`, or if it does take them as a keyword, set remove_unused_columns=False."
        )
    positions = batch["position_ids"].numpy().reshape(-1)
    bounds = np.append(np.flatnonzero(positions == 0), len(positions)).astype(np.int32)
    longest = int(np.diff(bounds).max())
    return {
        "use_cache": False,
        "cu_seq_lens_q": torch.from_numpy(bounds),
        "cu_seq_lens_k": torch.from_numpy(bounds),
        "max_length_q": longest,
        "max_length_k": longest,
    }
