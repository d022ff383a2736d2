"""The helpers that find each record's hash and length. Loading has found them already for text that is unchanged."""

from tokenmill.core.hashing import count_characters, hash_records
from tokenmill.fields.chat.comparing import identities
from tokenmill.fields.composing import detail_of
from tokenmill.operators.base import Context, Operator
from tokenmill.operators.columns import TEXT, Batch, Columns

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
    """Hashes what is trained on beside the text too: the roles and tools of `chats`, and the masks of `tokens`."""

    version = 1
    cheap = True

    chats: tuple[str, ...]
    tokens: tuple[str, ...]

    @classmethod
    def of(cls, context: Context) -> Operator:
        """The helper for an operator's fields. For most, the text is all that there is."""
        chats, tokens = (context.fields_of(kind) for kind in ("chat", "tokens"))
        return cls(chats=chats, tokens=tokens) if chats or tokens else HashText()

    def reads(self) -> list[str]:
        return [TEXT, *map(detail_of, self.chats + self.tokens)]

    def writes(self) -> list[str]:
        return [HASHES]

    def compute(self, batch: Batch) -> Columns:
        conversations = [identities(batch[detail_of(name)]) for name in self.chats]
        masks = [batch[detail_of(name)] for name in self.tokens]
        return {HASHES: hash_records([*batch.fields, *conversations, *masks])}
