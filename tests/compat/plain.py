"""The old programs' rules, as plainly as they can be said."""

import re
import struct
import unicodedata
from collections import Counter
from pathlib import Path

import numpy as np

from tokenmill.shards.columns import Column
from tokenmill.shards.formats import FORMATS
from tokenmill.shards.formats.npy import npy_buffers

HAN = [(0x4E00, 0x9FFF), (0x3400, 0x4DBF), (0x20000, 0x2A6DF), (0x2A700, 0x2CEAF), (0xF900, 0xFAFF), (0x2F800, 0x2FA1F)]


def windows(documents, n_ctx, batch_size, pad=0, tail="overlap", keep_last_group=False):
    rows = []
    for first in range(0, len(documents), batch_size):
        group = documents[first : first + batch_size]
        if len(group) < batch_size and not keep_last_group:
            break
        group += [[]] * (batch_size - len(group))
        longest = max(map(len, group))
        for start in range(0, longest, n_ctx):
            if tail == "overlap":
                start = max(min(start, longest - n_ctx), 0)
            rows += [(lane[start : start + n_ctx] + [pad] * n_ctx)[:n_ctx] for lane in group]
    return rows


def read_windows(path):
    """The `ids` of each record in a TFRecord file."""
    data, offsets = Path(path).read_bytes(), [0]
    while offsets[-1] < len(data):
        offsets.append(offsets[-1] + 16 + struct.unpack_from("<Q", data, offsets[-1])[0])
    files = {"tfrecord": data, "offsets.npy": b"".join(npy_buffers(np.array(offsets, np.int64)))}
    read = FORMATS["tfrecord"].open([Column(name="ids", dtype="int64", shape="ragged")], files)
    return [read(row)[0].tolist() for row in range(len(offsets) - 1)]


def pair_corpus(text, cut, max_voc_length, min_word_appear, max_sentence_length):
    """The words in the order of their ids, and the pairs."""
    lines = [line.split("\t") for line in text.removesuffix("\n").split("\n")]
    pairs = [
        [[*cut(re.sub("[^\u4e00-\u9fa5a-zA-Z0-9]", "", side))[:max_sentence_length], "</EOS>"] for side in line]
        for line in lines
        if len(line) == 2
    ]
    counts = Counter(word for pair in pairs for side in pair for word in side)
    ranked = sorted(((count, word) for word, count in counts.items()), reverse=True)[:max_voc_length]
    words = ["</UNK>", "</PAD>", "</SOS>", *(word for count, word in ranked if count >= min_word_appear)]
    words += ["</EOS>"] * ("</EOS>" not in words)
    ids = {word: index for index, word in enumerate(words)}
    return words, [[[ids.get(word, 0) for word in side] for side in pair] for pair in pairs]


def is_han(code):
    for low, high in HAN:  # noqa: SIM110 - a generator would slow the benchmark's peer
        if low <= code <= high:
            return True
    return False


def basic_tokens(text, lower=True):
    spaced = ""
    for character in text:
        if character != "\ufffd" and (character in "\t\n\r" or unicodedata.category(character)[0] != "C"):
            spaced += f" {character} " if is_han(ord(character)) else character
    tokens = []
    for word in spaced.split():
        if lower:
            word = "".join([c for c in unicodedata.normalize("NFD", word.lower()) if unicodedata.category(c) != "Mn"])
        apart = ""
        for character in word:
            is_symbol = 33 <= ord(character) <= 126 and not character.isalnum()
            apart += f" {character} " if is_symbol or unicodedata.category(character)[0] == "P" else character
        tokens += apart.split()
    return tokens


def word_pieces(word, vocabulary, first="", later="##"):
    if len(word) > 100:
        return ["[UNK]"]
    pieces, start = [], 0
    while start < len(word):
        for stop in range(len(word), start, -1):
            if (piece := (later if start else first) + word[start:stop]) in vocabulary:
                break
        else:
            return ["[UNK]"]
        pieces.append(piece)
        start = stop
    return pieces


def full_tokens(text, vocabulary, lower=True, **prefixes):
    return [piece for word in basic_tokens(text, lower) for piece in word_pieces(word, vocabulary, **prefixes)]


def cut(items, budget, kind):
    if len(items) <= budget or not budget:
        return items[:budget]
    return items[: budget - 1] + items[-1:] if kind in (1, 2) else items[:budget]


def ernie_arrays(texts, vocabulary, max_seq_len, truncation_type=0, padding_id=0):
    """What ErnieTextFieldReader gives with FullTokenizer."""
    rows = []
    for text in texts:
        tokens = ["[CLS]", *cut(full_tokens(text, vocabulary), max_seq_len - 2, truncation_type), "[SEP]"]
        rows.append([vocabulary.get(token, vocabulary["[UNK]"]) for token in tokens])
    longest = max(map(len, rows))

    def padded(values, pad=0, dtype=np.int64):
        return np.array([row + [pad] * (longest - len(row)) for row in values], dtype)[..., None]

    zeros = [[0] * len(row) for row in rows]
    return [
        padded(rows, padding_id),
        padded(zeros),
        padded([list(range(len(row))) for row in rows]),
        padded([[1] * len(row) for row in rows], dtype=np.float32),
        padded(zeros),
        np.array([len(row) for row in rows]),
    ]
