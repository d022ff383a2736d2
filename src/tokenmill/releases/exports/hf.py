"""`hf`: Parquet files and a card, which `load_dataset` opens, with the columns that TRL's `SFTTrainer` takes."""

from collections.abc import Iterator
from contextlib import suppress
from functools import partial
from typing import Any

import numpy as np

from tokenmill.core.errors import InputError, require
from tokenmill.core.ragged import Array, Ragged, offsets_of
from tokenmill.fields.segments import Segment, join
from tokenmill.loaders.collate import fixed_batch
from tokenmill.loaders.model_inputs import Roles, labels_of
from tokenmill.loaders.shards import Shards
from tokenmill.releases.exports.base import Export, read_ahead
from tokenmill.releases.exports.documents import plan_of
from tokenmill.releases.exports.hub import write_dataset
from tokenmill.releases.exports.portions import Portion, portions
from tokenmill.releases.exports.trainers import refuse_as_ids
from tokenmill.shards.columns import IGNORED, Rows
from tokenmill.shards.formats.base import as_ragged
from tokenmill.shards.manifest import Manifest, Shard

_TOKENS_IN_GROUP = 1 << 20
_TRL_LENGTH = 1024
_ADVICE = "It is tokenized. Give TRL's `SFTConfig` `max_length=None`, or it cuts each row to 1,024 tokens."
_IDS = ("input_ids", "labels")


def write(export: Export) -> None:
    require("parquet", "pyarrow", purpose="The format hf")
    refuse_as_ids(export)
    longest = 0

    def tables(portion: Portion) -> Iterator[Any]:
        nonlocal longest
        for rows in _groups(export.splits[portion.split], portion):
            yield _arrow_table(named := _named(export.manifest, rows))
            if "input_ids" in named:
                longest = max(longest, int(as_ragged(named["input_ids"]).lengths.max(initial=0)))

    write_dataset(export, portions(export), tables, _MEANINGS, [_ADVICE])
    if longest > _TRL_LENGTH:
        export.usage.append(
            f"trl.SFTConfig(max_length=None)  # or it cuts rows of {longest:,} tokens to {_TRL_LENGTH:,}"
        )


def _groups(shards: Shards, portion: Portion) -> Iterator[Rows]:
    """A portion's rows, a few at a time."""
    width = shards.manifest.layout.row_length
    if portion.order is None:
        pieces = read_ahead(partial(_with_repeats, shards), shards.split.shards)
        sized = ((rows, width or shard.tokens // shard.rows + 1) for shard, rows in pieces)
    else:
        sized = ((rows, width or shards.split.tokens // shards.split.rows + 1) for rows in portion.mixed_rows(shards))
    for rows, tokens_in_row in sized:
        step = max(_TOKENS_IN_GROUP // tokens_in_row, 1)
        for start in range(0, len(next(iter(rows.values()))), step):
            yield {name: _slice(data, start, start + step) for name, data in rows.items()}


def _with_repeats(shards: Shards, shard: Shard) -> tuple[Shard, Rows]:
    rows = shards.whole(shard)
    if shards.manifest.layout.repeats_tokens:
        rows["repeated"] = plan_of(shards, shard).repeated
    return shard, rows


def _slice(data: Array | Ragged, start: int, stop: int) -> Array | Ragged:
    return data.slice(start, stop) if isinstance(data, Ragged) else data[start:stop]


def _named(manifest: Manifest, rows: Rows) -> Rows:
    """A record's fields keep their names, but for those that have become `input_ids` and `labels`."""
    if manifest.layout.row_length:
        return _without_padding(rows)
    named: Rows = {}
    used: list[str] = []
    texts = list(manifest.field_tokenizers)
    learnt = [manifest.recipe["fields"][field].get("loss") is not False for field in texts]
    if not all(learnt) and len(manifest.tokenizers) == 1:
        named, used = _joined(rows, texts, learnt), texts
    else:
        with suppress(InputError):  # where no one choice is plain, the reader makes it
            roles = Roles.of(manifest)
            named, used = roles.named(rows), [roles.inputs.name, f"{roles.inputs.name}_segment_ids", roles.labels.name]
    for name in rows:
        field = name.removesuffix("_loss_mask")
        if field not in used:
            key, data = (name, rows[name]) if field == name else (f"{field}_labels", labels_of(rows, field))
            named[f"{key}_" if key in named else key] = data
    return named


def _without_padding(rows: Rows) -> Rows:
    """A lane's fillers have no tokens, and are left out."""
    per_row, per_token, _ = fixed_batch(rows)
    lengths = per_row["length"]
    is_real = np.arange(per_token["input_ids"].shape[1]) < lengths[:, None]
    named: Rows = {name: Ragged(per_token[name][is_real], offsets_of(lengths[lengths > 0])) for name in _IDS}
    return named | ({"seq_lengths": rows["document_lengths"]} if "document_lengths" in rows else {})


def _joined(rows: Rows, texts: list[str], learnt: list[bool]) -> Rows:
    """A prompt and its answer as one sequence, with labels only on what is to be learnt."""
    ids = [as_ragged(rows[field]) for field in texts]
    labels = [
        as_ragged(labels_of(rows, field)) if is_learnt else Ragged(np.full(len(one.values), IGNORED), one.offsets)
        for field, one, is_learnt in zip(texts, ids, learnt, strict=True)
    ]
    return {
        name: join([Segment(one.values, one.offsets[:-1], one.lengths) for one in fields], np.int64)
        for name, fields in zip(_IDS, (ids, labels), strict=True)
    }


def _arrow_table(rows: Rows) -> Any:
    import pyarrow as pa

    def column(name: str, data: Array | Ragged) -> Any:
        if not isinstance(data, Ragged) and data.ndim == 1:
            return pa.array(data)
        ragged = as_ragged(data)
        is_ids = ragged.values.dtype.kind == "u" or name.endswith(_IDS)  # torch has no use for unsigned types
        return pa.ListArray.from_arrays(ragged.offsets, ragged.values.astype(np.int32) if is_ids else ragged.values)

    return pa.table({name: column(name, data) for name, data in rows.items()})


_MEANINGS = {
    "input_ids": "the ids, without padding",
    "labels": "what is to be predicted, not shifted; -100 is left out of the loss",
    "seq_lengths": "the length of each document in a packed row",
    "token_type_ids": "which text of the pair each token is from",
}
