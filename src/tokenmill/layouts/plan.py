"""A plan says which tokens of which documents make each row. It is kept beside the shard."""

from dataclasses import dataclass

from tokenmill.ragged import Array


@dataclass(frozen=True, eq=False)
class Plan:
    """Row r is the spans `offsets[r]:offsets[r + 1]`, back to back from its first place.

    Span s is `length[s]` tokens of document `document[s]`, from that document's token `start[s]`.
    The first `repeated[r]` tokens of row r were already in an earlier row. With lanes, group g is the rows
    `groups[g]:groups[g + 1]`; otherwise `groups` is empty.
    """

    offsets: Array
    document: Array
    start: Array
    length: Array
    repeated: Array
    groups: Array
