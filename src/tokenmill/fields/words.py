"""Text that has tags: it is encoded word by word, and each tag goes to its word's first token."""

from itertools import chain

import numpy as np

from tokenmill.columns import IGNORED
from tokenmill.errors import RecordError
from tokenmill.fields.framing import Frame
from tokenmill.fields.segments import Segment, join
from tokenmill.ragged import Array, Ragged, Texts, offsets_of, positions_in
from tokenmill.tokenizers.base import Tokenizer


def encode_by_word(tokenizer: Tokenizer, texts: Texts) -> tuple[Ragged, Array]:
    """Each text's ids, and where among all the ids each word starts."""
    sentences = [text.split() for text in texts.strings()]
    counts = np.fromiter(map(len, sentences), np.int64, len(sentences))
    bounds = offsets_of(counts)
    try:
        words = tokenizer.encode_words(Texts.of(chain.from_iterable(sentences)), positions_in(counts) == 0)
    except RecordError as error:
        raise RecordError(int(np.searchsorted(bounds, error.row, "right")) - 1, error.cause) from None
    # A word that the tokenizer deletes whole, such as a control character, would lose its tag.
    lost = words.lengths == 0
    stand_in = tokenizer.eos_id if tokenizer.unk_id is None else tokenizer.unk_id
    values = np.insert(words.values, words.offsets[:-1][lost], stand_in)
    offsets = offsets_of(words.lengths + lost)
    return Ragged(values, offsets[bounds]), offsets[:-1]


def spread_tags(tags: Array, word_starts: Array, text: Ragged, frame: Frame, rows: Array) -> Ragged:
    """One tag for each token of the framed text of some records: IGNORED on all but a word's first."""
    by_token = np.full(len(text.values), IGNORED, np.int32)
    by_token[word_starts] = tags
    blank = frame.model_copy(update={"head": (IGNORED,) * len(frame.head), "tail": (IGNORED,) * len(frame.tail)})
    segments: list[Segment] = blank.segments([Ragged(by_token, text.offsets)], rows)
    return join(segments, np.int32)
