"""Operators that rewrite: each text field gets a new column. As a rule, only the records still kept are rewritten."""

from abc import abstractmethod
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, ClassVar

import numpy as np

from tokenmill.core.blocks import Section
from tokenmill.core.errors import InputError, RecordError
from tokenmill.core.frozen import Frozen
from tokenmill.core.ragged import Array, Texts
from tokenmill.core.storage.columns import ArrayColumn, TextColumn
from tokenmill.core.storage.store import Store
from tokenmill.engine.part import Part
from tokenmill.engine.performer import Performer
from tokenmill.engine.results import Origins
from tokenmill.engine.step import Step
from tokenmill.engine.subset import Select, Subset
from tokenmill.fields.chat.rewriting import rewrite_conversations
from tokenmill.fields.composing import detail_of
from tokenmill.operators.base import Operation, Operator
from tokenmill.operators.examples import edit_blocks, tally_changes


class Rewrite(Operator):
    """An operator that changes text, and drops nothing."""

    rewrites = True
    rewrites_messages = True
    skips_dropped: ClassVar[bool] = True
    """One that is quick and cannot fail takes every record, so that no mask before it makes it run again."""

    @abstractmethod
    def rewrite(self, text: str) -> str:
        """One cell's new text. An InputError is given the record's file and line."""

    def rewrite_all(self, texts: Texts, records: Array) -> tuple[Texts, Array]:
        """One field with at least these records rewritten, and True for each that changed."""
        before = texts.strings()
        after = before.copy()
        for record in records.tolist():
            try:
                after[record] = self.rewrite(before[record])
            except InputError as error:
                raise RecordError(record, str(error)) from None
        return Texts.of(after), np.array([old != new for old, new in zip(before, after, strict=True)], bool)

    def reasons(self, name: str) -> tuple[str, ...]:
        return ()

    def apply(self, use: Operation, parts: Iterable[Part], steps: Performer) -> Iterator[Part]:
        for part in parts:
            about, subset = part.about(use.name), Subset()
            if self.skips_dropped:
                subset = steps.perform(Select(**about, masks=part.masks, records=part.records))
            chats = {at: detail_of(name) for at, name in enumerate(use.columns) if name in use.conversations}
            step = RewriteTexts(
                **about,
                libraries=self.libraries,
                operator=self,
                texts=use.texts(part),
                conversations={at: part.column(name, TextColumn) for at, name in chats.items()},
                subset=subset,
                origins=part.origins,
                recipe_key=use.key,
            )
            done = steps.perform(step)
            columns = dict(zip([*use.columns, *chats.values()], done.texts, strict=True))
            yield part.with_columns({**columns, use.key: done.changed})

    def tally(self, use: Operation, parts: Iterable[Part]) -> Counter[str]:
        return tally_changes(use, parts)

    def section(self, use: Operation, parts: Sequence[Part], tally: Counter[str]) -> Section:
        return Section(use.section_key, f"Rewriting: {use.name}", edit_blocks(use, parts, tally))


class Rewritten(Frozen):
    """The new columns, those of conversations last, and a 1 for each record that has `changed`."""

    texts: tuple[TextColumn, ...]
    changed: ArrayColumn


class RewriteTexts(Step[Rewritten]):
    """`conversations` has the messages of each chat field, by its place among the `texts`."""

    stage = "process"
    version = 1
    result = Rewritten
    unkeyed = frozenset({"operator", "origins", "recipe_key"})

    operator: Rewrite
    texts: tuple[TextColumn, ...]
    conversations: dict[int, TextColumn] = {}
    subset: Subset
    origins: Origins
    recipe_key: str

    def keyed(self) -> dict[str, Any]:
        return super().keyed() | {"operator": self.operator.keyed()}

    def run(self, store: Store) -> Rewritten:
        columns, details, changes = [], [], []
        for at, column in enumerate(self.texts):
            texts = column.read(store)
            records = self.subset.numbers(len(texts), store)
            try:
                if (old := self.conversations.get(at)) is None:
                    texts, changed = self.operator.rewrite_all(texts, records)
                else:
                    texts, new, changed = rewrite_conversations(
                        texts, old.read(store), records, self.operator.rewrite_all
                    )
                    details.append(TextColumn.keep(new, store) if changed.any() else old)
            except RecordError as error:
                raise InputError(f"{self.origins.of(error.row, store)}: {self.recipe_key}: {error.cause}") from None
            changes.append(changed)
            columns.append(TextColumn.keep(texts, store) if changed.any() else column)
        changed = np.any(changes, axis=0).astype(np.uint8)
        return Rewritten(texts=(*columns, *details), changed=ArrayColumn(file=store.keep_arrays(values=changed)))

    def guess(self, store: Store) -> Rewritten:
        before = enumerate([*self.texts, *self.conversations.values()])
        texts = [TextColumn(file=self.unknown_file(str(at)), size=old.size) for at, old in before]
        return Rewritten(texts=tuple(texts), changed=ArrayColumn(file=self.unknown_file()))
