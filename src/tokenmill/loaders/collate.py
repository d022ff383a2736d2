"""From row numbers to a batch, in two steps: `read_rows` touches the files, and `Collator` makes what a model takes.

Between them the rows are small, in their stored types, which is what a loader's workers send back.
"""

from typing import Any, TypeAlias

import numpy as np

from tokenmill.core.errors import InputError
from tokenmill.core.ragged import Array, Ragged, offsets_of, positions_in
from tokenmill.loaders.options import Options
from tokenmill.loaders.shards import Shards
from tokenmill.shards.columns import IGNORED, LABELS, Column, Rows
from tokenmill.shards.formats.base import as_ragged, as_rows, values_of
from tokenmill.shards.manifest import Manifest

Batch: TypeAlias = dict[str, Any]


def read_rows(shards: Shards, numbers: Array, position_ids: bool = False) -> Rows:
    """The rows' columns. From the plans, also `repeated` where windows overlap, and what `position_ids` need."""
    manifest = shards.manifest
    rows = as_rows(manifest.columns, shards.read(numbers))
    if not needs_plans(manifest, position_ids):
        return rows
    plans = [(shards.plan(number), row) for number, row in map(shards.locate, numbers.tolist())]
    if manifest.layout.repeats_tokens:
        rows["repeated"] = np.array([plan["repeated"][row] for plan, row in plans])
    if position_ids:
        spans = [plan["length"][plan["offsets"][row] : plan["offsets"][row + 1]] for plan, row in plans]
        counts = np.array(list(map(len, spans)), np.int64)
        rows["document_lengths"] = Ragged(np.concatenate(spans, dtype=np.int32, casting="unsafe"), offsets_of(counts))
    return rows


def needs_plans(manifest: Manifest, position_ids: bool) -> bool:
    return manifest.layout.repeats_tokens or (position_ids and not keeps_documents_apart(manifest))


def keeps_documents_apart(manifest: Manifest, position_ids: bool = False) -> bool:
    """Whether batches say where each document of a row begins. Those of `pack` always do."""
    if not manifest.layout.row_length:
        if position_ids:
            raise InputError(
                f"position_ids parts a row's documents, and a row of {manifest.layout.kind} has one. Leave it out."
            )
        return False
    return position_ids or any(column.name == "document_lengths" for column in manifest.columns)


def _batch_type(column: Column) -> type[np.generic]:
    return np.float32 if column.dtype == "float32" else np.int64


class Collator:
    """Makes a batch, padded and labelled, from the rows that `read_rows` gave."""

    def __init__(self, manifest: Manifest, options: Options) -> None:
        self._columns, self._options = manifest.columns, options
        self.keeps_documents_apart = keeps_documents_apart(manifest, options.position_ids)
        self._fixed = manifest.layout.row_length is not None
        if self._fixed and (options.sort_by_length or options.pad_to_multiple_of > 1):
            raise InputError(
                f"sort_by_length and pad_to_multiple_of are for records and buckets, and rows of "
                f"{manifest.layout.kind} all have one width. Leave them out."
            )
        self._sort_by = self._sorting_field(manifest, options.sort_by_length)

    def __call__(self, rows: Rows, marks: dict[str, Array]) -> Batch:
        """`marks` are keys with one value for each row, which the batch takes as they are."""
        per_row, per_token, whole = fixed_batch(rows) if self._fixed else self._of_records(rows)
        per_row |= marks
        if self._sort_by is not None:
            order = np.argsort(-per_row[f"{self._sort_by}_length"], kind="stable")
            # Repeated rows must stay last. As copies of the shortest row, they are in order there.
            if (is_repeated := marks["index"] < 0).any() and not is_repeated.all():
                order = order[~is_repeated[order]]
                order = np.pad(order, (0, len(is_repeated) - len(order)), "edge")
            per_row, per_token = ({key: array[order] for key, array in keys.items()} for keys in (per_row, per_token))
            per_row["index"] = np.where(is_repeated, -1, per_row["index"])
        if self._options.time_major:
            per_token = {key: np.ascontiguousarray(array.T) for key, array in per_token.items()}
        return {**per_token, **per_row, **whole}

    @staticmethod
    def _sorting_field(manifest: Manifest, choice: bool | str) -> str | None:
        if choice is False:
            return None
        fields = [column.name for column in manifest.columns if column.shape == "ragged" and not column.follows]
        if choice is True and fields:
            return manifest.layout.bucketed_by or fields[0]
        if choice is True or choice not in fields:
            named = ", ".join(fields) or "none"
            raise InputError(f"sort_by_length={choice!r} names no field with a length. Those that have one: {named}.")
        return choice

    def _of_records(self, rows: Rows) -> tuple[Batch, Batch, Batch]:
        per_row, per_token = {}, {}
        for column in self._columns:
            data = rows[column.name]
            if not isinstance(data, Ragged):
                per_row[column.name] = data.astype(_batch_type(column))
                continue
            lengths = data.lengths
            width = self._options.padded_width(int(lengths.max()))
            per_token[column.name] = data.padded(column.pad, width, _batch_type(column))
            if column.is_loss_mask:
                ids = per_token[str(column.follows)]
                per_token[f"{column.follows}{LABELS}"] = np.where(per_token.pop(column.name), ids, IGNORED)
            if column.follows is None:
                per_row[f"{column.name}_length"] = lengths
                per_token[f"{column.name}_mask"] = np.arange(width) < lengths[:, None]
        return per_row, per_token, {}


def fixed_batch(rows: Rows) -> tuple[Batch, Batch, Batch]:
    """For rows of one length: the keys with a value for each row, for each token, and for the whole batch."""
    # Widened twice: on an AMD EPYC, copying the widened ids took ten times as long as widening them.
    ids, labels, lengths = (values_of(rows[name]).astype(np.int64) for name in ("input_ids", "input_ids", "length"))
    width = ids.shape[1]
    for row, length in enumerate(lengths.tolist()):
        if length < width:
            labels[row, length:] = IGNORED
    if "repeated" in rows:
        labels[np.arange(width) < values_of(rows["repeated"])[:, None]] = IGNORED
    if "loss_mask" in rows:
        labels[values_of(rows["loss_mask"]) == 0] = IGNORED
    per_token = {"input_ids": ids, "labels": labels}
    if "document_lengths" not in rows:
        return {"length": lengths}, per_token, {}

    # A row's padding is one more sequence, so that the sequences cover the flattened batch.
    documents = as_ragged(rows["document_lengths"])
    sequences = np.insert(documents.values, documents.offsets[1:], width - lengths)
    sequences = sequences[sequences > 0]
    bounds, longest = offsets_of(sequences).astype(np.int32), int(sequences.max())
    labels.reshape(-1)[bounds[:-1]] = IGNORED
    per_token["position_ids"] = positions_in(sequences).reshape(ids.shape)
    whole = {"cu_seq_lens_q": bounds, "cu_seq_lens_k": bounds, "max_length_q": longest, "max_length_k": longest}
    return {"length": lengths}, per_token, whole
