"""Encode, for the fields that carry a loss mask: conversations, and ids that are already made."""

from collections.abc import Mapping
from functools import lru_cache
from typing import Any

import msgspec
import numpy as np
from pydantic import Field

from tokenmill.core.errors import InputError, RecordError
from tokenmill.core.processes import in_process
from tokenmill.core.ragged import Array, Ragged, Texts, id_dtype, offsets_of
from tokenmill.core.storage.columns import ArrayColumn, RaggedColumn
from tokenmill.core.storage.folder import File
from tokenmill.core.storage.store import Store
from tokenmill.core.storage.texts import TextColumn
from tokenmill.engine.masks import Subset
from tokenmill.engine.part import Origins, Part
from tokenmill.engine.step import Step
from tokenmill.fields.chat.encoding import ChatEncoder
from tokenmill.fields.chat.field import ChatSettings
from tokenmill.fields.chat.rendering import render_conversations
from tokenmill.fields.composing import detail_of
from tokenmill.fields.masks import LossMask
from tokenmill.fields.tokens import ids_in
from tokenmill.recipe.schema import Schema
from tokenmill.shards.manifest import SavedTokenizer
from tokenmill.stages.load import SKIP_HINT
from tokenmill.stages.parts import Encoded
from tokenmill.stages.quality import measure_quality
from tokenmill.stages.tokenizer import open_tokenizer, read_files
from tokenmill.tokenizers.base import slices
from tokenmill.tokenizers.export import DEFINITION

_SLICE = 1 << 21

_encoder = lru_cache(maxsize=2)(ChatEncoder)


class MaskedStep(Step[Encoded]):
    """The records outside the `subset` get no ids. Nor do the bad ones, which are listed."""

    stage = "encode"
    result = Encoded

    texts: TextColumn
    details: TextColumn
    subset: Subset

    @staticmethod
    def _put(
        ids: Ragged, spans: Ragged, faults: Mapping[int, str], records: Array, count: int, store: Store
    ) -> Encoded:
        listed = sorted((int(records[row]), f"{cause} {SKIP_HINT}") for row, cause in faults.items())
        spans = Ragged(spans.values.astype(np.uint32), spans.offsets)
        return Encoded(
            numbers=RaggedColumn.put(ids.spread(records, count), store),
            mask=LossMask(spans=RaggedColumn.put(spans.spread(records, count), store)),
            faults=store.put_json(listed) if listed else None,
        )


class EncodeChat(MaskedStep):
    """Each slice is rendered in another process, and then encoded here, where the tokenizer's engine is."""

    version = 3
    unkeyed = frozenset({"origins", "recipe_key"})

    settings: ChatSettings
    tokenizer: dict[str, File]
    origins: Origins
    recipe_key: str
    reserved: tuple[str, ...] = Field((), exclude_if=lambda reserved: not reserved)
    """Other fields' tokens for `fim`, which a message must not give, whether or not they are special."""

    def run(self, store: Store) -> Encoded:
        tokenizer, files, every = (
            open_tokenizer(self.tokenizer, store),
            read_files(self.tokenizer, store),
            self.details.read(store),
        )
        rules, encoder = self.settings.rules(files), _encoder(tokenizer, files[DEFINITION])
        rules = rules.model_copy(update={"special": (*rules.special, *self.reserved)})
        records, counts = self.subset.rows(len(every), store), []
        ids, turns, faults, done, sizes = [], [], dict[int, str](), 0, np.zeros(len(every), np.int64)
        for some in slices(_only(every, records), _SLICE):
            try:
                rendered = in_process(render_conversations, rules, some, encoder.split_at)
            except RecordError as error:
                origin = self.origins.of(records[done + error.row], store)
                raise InputError(f"{origin}: {self.recipe_key}: {error.cause}") from None
            except InputError as error:
                raise InputError(f"{self.recipe_key}: {error}") from None
            encoded = encoder.encode(rendered)
            ids.append(encoded.ids)
            turns.append(encoded.turns)
            faults |= {done + row: cause for row, cause in (encoded.faults | rendered.faults).items()}
            counts.append(rendered.counts)
            sizes[records[done : done + len(some)]] = rendered.texts.lengths
            done += len(some)
        kept = self._put(joined := Ragged.join(ids), spans := Ragged.join(turns), faults, records, len(every), store)
        quality = measure_quality(tokenizer, _only(self.texts.read(store), records), joined, store)
        assert kept.mask is not None
        # A record outside the subset has no turns, and so gets one empty row.
        others = np.setdiff1d(np.arange(len(every)), records)
        places = offsets_of(spans.lengths // 2 + 1)[np.searchsorted(records, others)]
        rows = np.insert(np.concatenate(counts), places, 0, axis=0)
        mask = kept.mask.model_copy(update={"counts": ArrayColumn(file=store.put_arrays(values=rows))})
        spelt = {} if self.settings.parse_special else quality.spelt
        quality = quality.model_copy(update={"size": int(sizes.sum()), "spelt": spelt})
        stored = ArrayColumn(file=store.put_arrays(values=sizes))
        return kept.model_copy(update={"mask": mask, "sizes": stored, "quality": quality})


def _only(texts: Texts, rows: Array) -> Texts:
    return texts if len(rows) == len(texts) else texts.take(rows)


class CheckIds(MaskedStep):
    version = 1

    vocab_size: int

    def run(self, store: Store) -> Encoded:
        texts, details = self.texts.read(store), self.details.read(store)
        records = self.subset.rows(len(texts), store)
        ids, spans, faults = [np.empty(0, id_dtype(self.vocab_size))], [], {}
        for row, record in enumerate(records.tolist()):
            given, bounds = ids_in(texts[record].tobytes()), msgspec.json.decode(details[record].data)
            if (most := given.max(initial=0)) >= self.vocab_size:
                faults[row] = (
                    f"the id {most} is outside the vocabulary, whose ids run from 0 to {self.vocab_size - 1}. "
                    "Set `tokenizer` to the one that made these ids."
                )
                given, bounds = given[:0], []
            ids.append(given.astype(ids[0].dtype))
            spans.append(bounds)
        joined = Ragged(np.concatenate(ids), offsets_of(np.array(list(map(len, ids[1:])), np.int64)))
        return self._put(joined, Ragged.from_rows(spans), faults, records, len(texts), store)


def masked_step(
    schema: Schema, part: Part, name: str, saved: SavedTokenizer, reserved: tuple[str, ...], **fields: Any
) -> MaskedStep:
    fields |= {"texts": part.column(name, TextColumn), "details": part.column(detail_of(name), TextColumn)}
    if (settings := schema.chats.get(name)) is None:
        return CheckIds(**fields, vocab_size=saved.vocab_size)
    return EncodeChat(
        **fields,
        libraries=("jinja2", "tokenizers"),
        settings=settings,
        tokenizer=saved.files,
        origins=part.origins,
        recipe_key=f"fields.{name}",
        reserved=reserved,
    )
