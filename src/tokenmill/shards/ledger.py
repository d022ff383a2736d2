"""The count of every record and token. A release whose ledger does not balance is not published."""

from collections import Counter
from typing import Self

from pydantic import Field

from tokenmill.core.frozen import Frozen

BAD_RECORD, LONGER_THAN_ROW, NO_LOSS = "bad_record", "longer_than_row", "no_loss"
"""The reasons to drop a record that are no operator's."""
FORGOTTEN = "forgotten"
"""That of a record on the output's list of forgotten ones. It is also the name of that list's folder."""
EMPTY, HELD_OUT = "empty", "held_out"
"""Those of the operations that a recipe has without naming them."""

ROLES = ("system", "user", "assistant", "tool")
"""Those of a conversation's messages, which are counted by role."""

TRACING_KEYS = ("file", "line", "start", "length", "kept", "split", "rows", "reason", "value", "of", "detail", "also")
"""All that `trace`, `why` and the list of dropped records say of a record, beside its carried columns."""


class RecordCounts(Frozen):
    read: int = 0
    kept: int = 0
    dropped: dict[str, int] = {}

    def __add__(self, other: Self) -> "RecordCounts":
        dropped = dict(sorted((Counter(self.dropped) + Counter(other.dropped)).items()))
        return RecordCounts(read=self.read + other.read, kept=self.kept + other.kept, dropped=dropped)

    def dropped_by_operator(self) -> dict[str, int]:
        """For people. An operator's rules are summed, unless just one of them dropped anything."""
        rules = Counter(reason.partition(".")[0] for reason in self.dropped)
        summed = Counter[str]()
        for reason, count in self.dropped.items():
            summed[reason if rules[name := reason.partition(".")[0]] == 1 else name] += count
        return dict(summed)


class TokenCounts(Frozen):
    """Tokens of kept records. Padding is apart from `written`."""

    encoded: int = 0
    added: int = 0
    repeated: int = 0
    truncated: int = 0
    written: int = 0
    padding: int = 0

    def __add__(self, other: Self) -> "TokenCounts":
        return TokenCounts(**{name: count + getattr(other, name) for name, count in self})


class Ledger(Frozen):
    records: RecordCounts = RecordCounts()
    tokens: TokenCounts = TokenCounts()
    left_out: dict[str, int] = Field({}, exclude_if=lambda counts: not counts)
    """The messages of kept conversations whose `reasoning`, or `text` beside a tool call, the chat template omits."""

    def __add__(self, other: Self) -> "Ledger":
        left_out = dict(sorted((Counter(self.left_out) + Counter(other.left_out)).items()))
        return Ledger(records=self.records + other.records, tokens=self.tokens + other.tokens, left_out=left_out)

    def imbalance(self) -> str | None:
        """What does not add up, if anything."""
        records, tokens = self.records, self.tokens
        if records.read != (accounted := records.kept + sum(records.dropped.values())):
            return f"{records.read:,} records were read, but {accounted:,} were kept or dropped"
        if tokens.written != (due := tokens.encoded + tokens.added + tokens.repeated - tokens.truncated):
            return f"{due:,} tokens were due, but {tokens.written:,} were written"
        return None
