"""Write, for a recipe with chat fields: a shard's conversations as messages, from which they can be exported.

The file has a line of JSON for each of the shard's records, with each chat field's conversation under its name.
"""

import msgspec
import numpy as np

from tokenmill.core.ragged import Array, offsets_of
from tokenmill.core.storage.arrays import Buffer
from tokenmill.core.storage.folder import File
from tokenmill.core.storage.store import Store
from tokenmill.core.storage.texts import TextColumn
from tokenmill.engine.step import Step
from tokenmill.fields.chat.keeping import kept_conversation
from tokenmill.fields.composing import detail_of
from tokenmill.fields.content import Content, Text
from tokenmill.fields.masks import COUNTED
from tokenmill.recipe.schema import Schema
from tokenmill.shards.formats import MESSAGES_FILE
from tokenmill.shards.ledger import ROLES
from tokenmill.stages.parts import WindowedPart, Written


class WriteMessages(Step[Written]):
    """`cut` has the fields with a `max_length`, whose conversations end where their ids do."""

    stage = "write"
    version = 1
    result = Written
    counted = False

    details: dict[str, TextColumn]
    cut: dict[str, Text]
    made_by_turns: tuple[str, ...]
    kept: File

    def run(self, store: Store) -> Written:
        kept, count = store.read_arrays(self.kept)["records"], 2 * len(self.details) + 1
        pieces: list[Buffer] = [b"}\n"] * (count * len(kept))
        for at, name in enumerate(self.details):
            key = b"%b%b:" % (b"," if at else b"{", msgspec.json.encode(name))
            pieces[2 * at :: count], pieces[2 * at + 1 :: count] = [key] * len(kept), self._cells(name, kept, store)
        return Written(files=store.publish({MESSAGES_FILE: [b"".join(pieces)]}))

    def _cells(self, name: str, kept: Array, store: Store) -> list[Buffer]:
        """Most details are as they must be, and are never parsed."""
        details = self.details[name].read(store)
        data, counts = details.values.data, _messages_left(self.cut[name], store) if name in self.cut else {}
        bounds = zip(details.offsets[kept].tolist(), details.offsets[1:][kept].tolist(), strict=True)
        cells: list[Buffer] = [data[start:stop] for start, stop in bounds]
        for at, record in enumerate(kept.tolist()):
            if record in counts or name in self.made_by_turns:
                cells[at] = msgspec.json.encode(kept_conversation(cells[at], counts.get(record)))
        return cells


def _messages_left(text: Text, store: Store) -> dict[int, int]:
    """For each record that `max_length` cuts, how many of its messages stay."""
    assert text.mask is not None
    assert text.mask.counts is not None
    lengths, spans = text.encoded(store), text.mask.spans.read(store)
    kept, firsts = text.mask.kept(lengths, store), offsets_of(spans.lengths // 2 + 1)
    messages = text.mask.counts.read(store)[:, [COUNTED.index(role) for role in ROLES]].sum(axis=1)
    return {
        record: int(messages[firsts[record] :][: np.count_nonzero(spans[record][1::2] <= kept[record])].sum())
        for record in np.flatnonzero(kept < lengths).tolist()
    }


def messages_step(schema: Schema, part: WindowedPart, split: str, content: Content) -> WriteMessages:
    fields = schema.of_source(part.source).recipe.fields
    return WriteMessages(
        **part.about(f"{split} messages"),
        details={name: part.column(detail_of(name), TextColumn) for name in schema.chats},
        cut={name: text for name in schema.chats if (text := content.texts[name]).mask and text.mask.cut},
        made_by_turns=tuple(name for name in schema.chats if getattr(fields[name], "turns", None)),
        kept=part.shards[split].kept,
    )
