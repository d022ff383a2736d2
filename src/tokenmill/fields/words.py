"""Text that has tags: it is encoded word by word, and each tag goes to its word's first token."""

from itertools import chain

import numpy as np

from tokenmill.core.ragged import Array, Ragged, Texts, offsets_of, positions_in
from tokenmill.fields.framing import Fit, Frame
from tokenmill.fields.segments import join
from tokenmill.shards.columns import IGNORED
from tokenmill.tokenizers.base import Tokenizer
from tokenmill.tokenizers.runs import blaming

SPACE_IN_WORD = "\ufdd0"
"""What stands for a space inside a word that its file marks as one, such as CoNLL-U's `10 000`."""


def with_spaces(words: Texts) -> Texts:
    """The text with the spaces inside its words put back."""
    mark = SPACE_IN_WORD.encode()
    if mark not in words.values.tobytes():
        return words
    return Texts.of(text.replace(SPACE_IN_WORD, " ") for text in words.strings())


def encode_by_word(tokenizer: Tokenizer, texts: Texts) -> tuple[Ragged, Array]:
    """Each text's ids, and where among them all each word starts. A token that is only its space is not its start."""
    sentences = [text.split() for text in texts.strings()]
    counts = np.fromiter(map(len, sentences), np.int64, len(sentences))
    bounds = offsets_of(counts)
    with blaming(np.repeat(np.arange(len(texts)), counts)):
        words = tokenizer.encode_words(with_spaces(Texts.of(chain.from_iterable(sentences))), positions_in(counts) == 0)
    # A word that the tokenizer deletes whole, such as a control character, would lose its tag.
    lost = words.lengths == 0
    stand_in = tokenizer.eos_id if tokenizer.unk_id is None else tokenizer.unk_id
    values = np.insert(words.values, words.offsets[:-1][lost], stand_in)
    offsets = offsets_of(words.lengths + lost)
    spaced = np.isin(values[offsets[:-1]], tokenizer.space_ids) & (words.lengths > 1)
    return Ragged(values, offsets[bounds]), offsets[:-1] + spaced


def spread_tags(tags: Array, word_starts: Array, text: Ragged, frame: Frame, fit: Fit, rows: Array) -> Ragged:
    """One tag for each token of the framed text of some records: IGNORED on all but a word's first."""
    by_token = np.full(len(text.values), IGNORED, np.int32)
    by_token[word_starts] = tags
    return join(frame.filled(IGNORED, IGNORED).segments([Ragged(by_token, text.offsets)], fit, rows), np.int32)
