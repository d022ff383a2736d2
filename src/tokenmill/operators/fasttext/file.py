"""Reading a fastText classifier, `.bin` or `.ftz`. Its arrays are views of the file's bytes, which can be mapped.

The kernels check no bounds, so every size and index in the file is checked here, before anything is allocated for it.
"""

import struct
from dataclasses import dataclass
from enum import IntEnum
from typing import Any

import numpy as np

from tokenmill.core.errors import InputError
from tokenmill.core.ragged import Array
from tokenmill.operators.fasttext.matrix import CENTROIDS, Matrix

LABEL_PREFIX = "__label__"

_MAGIC, _NEWEST_VERSION, _SUPERVISED = 793712314, 12, 3
_SHORTEST_ENTRY = 10  # a NUL, a count and a type
_LONGEST_NGRAM = 64


class Loss(IntEnum):
    HIERARCHICAL = 1
    NEGATIVE_SAMPLING = 2
    SOFTMAX = 3
    ONE_VERSUS_ALL = 4


@dataclass(frozen=True, eq=False)
class ModelFile:
    """Entry e of the dictionary is `data[starts[e]:starts[e + 1] - 10]`. The first `words` of them are words.

    A pruned model keeps only some buckets of n-grams. `kept_buckets` then has each with its row after the words'.
    """

    data: Array
    loss: Loss
    word_ngrams: int
    buckets: int
    shortest_ngram: int
    longest_ngram: int
    words: int
    starts: Array
    labels: tuple[str, ...]
    label_counts: tuple[int, ...]
    kept_buckets: Array | None
    input: Matrix
    output: Matrix


class _Cursor:
    def __init__(self, data: Array) -> None:
        self.data, self.at = data, 0

    def array(self, dtype: Any, count: int) -> Array:
        size = count * np.dtype(dtype).itemsize
        _require(0 <= size <= len(self.data) - self.at, "it is cut short")
        self.at += size
        array: Array = self.data[self.at - size : self.at].view(dtype)
        return array

    def numbers(self, layout: str) -> tuple[Any, ...]:
        return struct.unpack(f"<{layout}", self.array(np.uint8, struct.calcsize(f"<{layout}")).tobytes())


def _require(condition: bool, problem: str) -> None:
    if not condition:
        raise InputError(f"this fastText model is damaged: {problem}. Copy or download it again.")


def refuse_other_file(first_eight: bytes) -> None:
    if len(first_eight) < 8 or int.from_bytes(first_eight[:4], "little") != _MAGIC:
        raise InputError("this is no fastText model. Give a .bin or .ftz file that fastText has saved.")


def read_model(data: Array) -> ModelFile:
    """`data` is the whole file, as bytes."""
    from tokenmill.operators.fasttext.kernels import find_entries

    refuse_other_file(data[:8].tobytes())
    cursor = _Cursor(data)
    if (version := cursor.numbers("ii")[1]) > _NEWEST_VERSION:
        raise InputError(f"this fastText model has the version {version}, and {_NEWEST_VERSION} is the newest known.")
    width, _, _, _, _, word_ngrams, loss, kind, buckets, shortest, longest, _, _ = cursor.numbers("12id")
    if kind != _SUPERVISED:
        raise InputError("this fastText model has only word vectors. Give a classifier, from `train_supervised`.")
    longest = 0 if version == 11 else longest
    _require(loss in list(Loss) and buckets >= 0 and max(word_ngrams, longest) <= _LONGEST_NGRAM, "a setting is wrong")

    entries, words, labels, _, pruned = cursor.numbers("iiiqq")
    _require(words >= 0 and labels > 0 and entries == words + labels, "its counts of words and labels are wrong")
    _require(entries * _SHORTEST_ENTRY <= len(data), "it is cut short")
    starts = np.empty(entries + 1, np.int64)
    _require(find_entries(data, cursor.at, starts), "it is cut short")
    cursor.at, ends = int(starts[-1]), starts[1:]
    _require(not data[ends[:words] - 1].any() and data[ends[words:] - 1].all(), "its words and labels are mixed")
    spelt = [data[start:stop].tobytes() for start, stop in zip(starts[words:-1], ends[words:], strict=True)]
    kept_buckets = cursor.array("<i4", 2 * pruned).reshape(-1, 2) if pruned >= 0 else None

    (is_quantised,) = cursor.numbers("?")
    input = _read_matrix(cursor, is_quantised)
    output = _read_matrix(cursor, cursor.numbers("?")[0] and is_quantised)
    _require(input.width == output.width == width and output.rows == labels, "its matrices do not fit together")
    if kept_buckets is None:
        _require(input.rows >= words + buckets, "it has fewer rows than words and buckets")
    else:
        places = kept_buckets[:, 1]
        _require(input.rows >= words and ((places >= 0) & (places < input.rows - words)).all(), "a bucket has no row")
    return ModelFile(
        data=data,
        loss=Loss(loss),
        word_ngrams=word_ngrams if buckets else 1,
        buckets=buckets,
        shortest_ngram=shortest,
        longest_ngram=longest if buckets else 0,
        words=words,
        starts=starts,
        labels=tuple(entry[:-_SHORTEST_ENTRY].decode(errors="replace").removeprefix(LABEL_PREFIX) for entry in spelt),
        label_counts=tuple(int.from_bytes(entry[-9:-1], "little", signed=True) for entry in spelt),
        kept_buckets=kept_buckets,
        input=input,
        output=output,
    )


def _read_matrix(cursor: _Cursor, is_quantised: bool) -> Matrix:
    has_norms = is_quantised and cursor.numbers("?")[0]
    rows, width = cursor.numbers("qq")
    _require(rows >= 0 and width > 0, "a matrix has no size")
    if not is_quantised:
        _require(4 * width <= len(cursor.data), "it is cut short")
        return Matrix.dense(cursor.array("<f4", rows * width).reshape(rows, width))
    codes = cursor.array(np.uint8, *cursor.numbers("i"))
    piece_width, centroids = _read_quantiser(cursor, width)
    _require(len(codes) == rows * -(-width // piece_width), "a matrix lacks codes")
    norm_codes = cursor.array(np.uint8, rows if has_norms else 0)
    norms = _read_quantiser(cursor, 1)[1] if has_norms else np.empty(0, np.float32)
    return Matrix(rows, width, centroids, codes, piece_width, norm_codes, norms)


def _read_quantiser(cursor: _Cursor, width: int) -> tuple[int, Array]:
    """The width of a piece, and the centroids."""
    own_width, pieces, piece_width, last_width = cursor.numbers("4i")
    is_whole = 0 < last_width <= piece_width and (pieces - 1) * piece_width + last_width == width
    _require(own_width == width and is_whole, "a quantiser does not fit its matrix")
    return piece_width, cursor.array("<f4", width * CENTROIDS)
