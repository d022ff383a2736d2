"""The helpers that find each record's hash and length. Loading has found them already for text that is unchanged."""

from tokenmill.core.hashing import count_characters, hash_records
from tokenmill.operators.base import Context, Operator
from tokenmill.operators.columns import IDENTITY, LOSS_MASK, TEXT, Batch, Columns, view_of

HASHES = ".hashes"
"""Two uint64 for each record, which are equal where the text is."""
CHARACTERS = ".characters"
"""The number of code points in all of a record's text fields."""
LOADED_HASHES = "loaded/hashes"
LOADED_CHARACTERS = "record/characters"
"""The column of a part that has the same for its text as it was loaded."""


class HashText(Operator):
    version = 1
    cheap = True

    def writes(self) -> list[str]:
        return [HASHES, CHARACTERS]

    def compute(self, batch: Batch) -> Columns:
        return {HASHES: hash_records(batch.fields), CHARACTERS: count_characters(*batch.fields)}


class HashRecords(Operator):
    """Hashes what is trained on beside the text too: the roles and tools of chats, and the masks of given ids."""

    version = 1
    cheap = True

    views: tuple[str, ...]

    @classmethod
    def of(cls, context: Context) -> Operator:
        """The helper for an operator's fields. For most, the text is all that there is."""
        views = [view_of(name, IDENTITY) for name in context.fields_of("chat")]
        views += [view_of(name, LOSS_MASK) for name in context.fields_of("tokens")]
        return cls(views=tuple(views)) if views else HashText()

    def reads(self) -> list[str]:
        return [TEXT, *self.views]

    def writes(self) -> list[str]:
        return [HASHES]

    def compute(self, batch: Batch) -> Columns:
        return {HASHES: hash_records([*batch.fields, *(batch[view] for view in self.views)])}
