"""Operators that rewrite: each text field gets a new column. Only the records that are still kept are rewritten."""

from abc import abstractmethod
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import numpy as np

from tokenmill.engine.part import Part
from tokenmill.engine.performer import Performer
from tokenmill.engine.results import Origins
from tokenmill.engine.step import Step
from tokenmill.engine.subset import Select, Subset
from tokenmill.errors import InputError
from tokenmill.frozen import Frozen
from tokenmill.operators.base import Operation, Operator
from tokenmill.operators.examples import edit_blocks, tally_changes
from tokenmill.ragged import Texts
from tokenmill.report.blocks import Section
from tokenmill.storage.columns import ArrayColumn, TextColumn
from tokenmill.storage.store import Store


class Rewrite(Operator):
    """An operator that changes text, and drops nothing."""

    rewrites = True

    @abstractmethod
    def rewrite(self, text: str) -> str:
        """One cell's new text. An InputError is given the record's file and line."""

    def reasons(self, name: str) -> tuple[str, ...]:
        return ()

    def apply(self, use: Operation, parts: Iterable[Part], steps: Performer) -> Iterator[Part]:
        for part in parts:
            about = part.about(use.name)
            step = RewriteTexts(
                **about,
                libraries=self.libraries,
                operator=self,
                texts=use.texts(part),
                subset=steps.perform(Select(**about, masks=part.masks, records=part.records)),
                origins=part.origins,
                recipe_key=use.key,
            )
            done = steps.perform(step)
            yield part.with_columns({**dict(zip(use.columns, done.texts, strict=True)), use.key: done.changed})

    def tally(self, use: Operation, parts: Iterable[Part]) -> Counter[str]:
        return tally_changes(use, parts)

    def section(self, use: Operation, parts: Sequence[Part], tally: Counter[str]) -> Section:
        return Section(use.section_key, f"Rewriting: {use.name}", edit_blocks(use, parts, tally))


class Rewritten(Frozen):
    """The new columns, and a 1 for each record that has `changed`."""

    texts: tuple[TextColumn, ...]
    changed: ArrayColumn


class RewriteTexts(Step[Rewritten]):
    stage = "process"
    version = 1
    result = Rewritten
    unkeyed = frozenset({"operator", "origins", "recipe_key"})

    operator: Rewrite
    texts: tuple[TextColumn, ...]
    subset: Subset
    origins: Origins
    recipe_key: str

    def keyed(self) -> dict[str, Any]:
        return super().keyed() | {"operator": self.operator.keyed()}

    def run(self, store: Store) -> Rewritten:
        columns, changes = [], []
        for column in self.texts:
            before = column.read(store).strings()
            after = before.copy()
            for record in self.subset.numbers(len(before), store).tolist():
                try:
                    after[record] = self.operator.rewrite(before[record])
                except InputError as error:
                    raise InputError(f"{self.origins.of(record, store)}: {self.recipe_key}: {error}") from None
            changes.append([old != new for old, new in zip(before, after, strict=True)])
            columns.append(TextColumn.keep(Texts.of(after), store) if any(changes[-1]) else column)
        changed = np.any(changes, axis=0).astype(np.uint8)
        return Rewritten(texts=tuple(columns), changed=ArrayColumn(file=store.keep_arrays(values=changed)))

    def guess(self, store: Store) -> Rewritten:
        texts = [TextColumn(file=self.unknown_file(str(at)), size=old.size) for at, old in enumerate(self.texts)]
        return Rewritten(texts=tuple(texts), changed=ArrayColumn(file=self.unknown_file()))
