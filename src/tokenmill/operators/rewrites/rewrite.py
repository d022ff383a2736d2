"""What the operators share that rewrite any text on its own, be it a field or one message of a conversation."""

from abc import abstractmethod

import numpy as np

from tokenmill.core.blocks import Section
from tokenmill.core.errors import InputError, RecordError
from tokenmill.core.ragged import Array, Texts
from tokenmill.operators.base import Operator
from tokenmill.operators.columns import CHANGED, TEXT, Batch, Columns
from tokenmill.operators.evidence import Evidence, Passage, Tally
from tokenmill.operators.sections import edit_blocks, tally_changes


class Rewrite(Operator):
    @abstractmethod
    def rewrite(self, text: str) -> str:
        """One new text. An InputError that it raises is given the record's file and line."""

    def rewrite_all(self, texts: Texts) -> tuple[Texts, Array]:
        """The new texts, and True for each that has changed."""
        before, after = texts.strings(), []
        for position, text in enumerate(before):
            try:
                after.append(self.rewrite(text))
            except InputError as error:
                raise RecordError(position, str(error)) from None
        return Texts.of(after), np.array([old != new for old, new in zip(before, after, strict=True)], bool)

    def writes(self) -> list[str]:
        return [TEXT, CHANGED]

    def skips_dropped(self) -> bool:
        return True

    def compute(self, batch: Batch) -> Columns:
        fields, changes = zip(*map(self.rewrite_all, batch.fields), strict=True)
        return {TEXT: fields, CHANGED: np.any(changes, axis=0).astype(np.uint8)}

    def tally(self, passage: Passage) -> Tally:
        return tally_changes(passage)

    def section(self, evidence: Evidence) -> Section:
        return Section(evidence.section_key, f"Rewriting: {evidence.name}", edit_blocks(evidence))
