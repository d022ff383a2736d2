"""A fastText classifier that gives the library's labels, and its probabilities to 0.00002.

The mean of a text's rows is multiplied by the output matrix. Where a model has few labels, each of its rows is
multiplied by that beforehand, which gives the same scores from far less memory.
"""

import threading
from collections.abc import Iterator, Sequence
from functools import cached_property

import numpy as np

from tokenmill.core.errors import InputError
from tokenmill.core.kernels import read_only
from tokenmill.core.ragged import Array, Texts
from tokenmill.operators.fasttext import kernels
from tokenmill.operators.fasttext.file import Loss, ModelFile
from tokenmill.operators.fasttext.matrix import Matrix

_FLOOR = 1e-5
"""The library adds this to each probability, so as to take its logarithm."""
_SIGMOID_STEPS, _SIGMOID_END = 512, 8
_CACHE_BYTES, _CACHE_GROWTH = 48 << 20, 48
"""The most that a cache of words takes: in bytes, and in times its model's file."""
_MOST_SLOTS = 1 << 19
_NUMBERS_AT_ONCE = 1 << 20
_LINE_BYTES = 64
_MOST_GROWTH = 64
"""How many times its file's size a quantised matrix may take once it is decoded."""


class Classifier:
    """Threads may share it."""

    def __init__(self, file: ModelFile) -> None:
        if _decoded_size(file.output) > _MOST_GROWTH * len(file.data):
            raise InputError("this fastText model is damaged: its output matrix is too large. Copy it again.")
        self._file, self.labels = file, file.labels
        self._output, self._of_thread = _decoded(file.output).T.copy(), threading.local()

    def probabilities(self, texts: Texts) -> Iterator[Array]:
        """A row for each text with a column for each label, in blocks. Newlines count as spaces."""
        matrix, is_projected = self._input
        cache = self._cache(matrix.width)
        lists, text = kernels.Lists.of(self._features), read_only(texts.values, np.uint8)
        step = max(_NUMBERS_AT_ONCE // max(matrix.width, len(self.labels)), 1)
        for start in range(0, len(texts), step):
            offsets = read_only(texts.offsets[start : start + step + 1], np.int64)
            means = np.zeros((len(offsets) - 1, matrix.width))
            kernels.mean_rows(self._features, matrix, text, offsets, cache, lists, means.reshape(-1))
            yield self._from_scores(means if is_projected else self._projected(means, np.float64))

    def _cache(self, width: int) -> kernels.WordCache:
        """This thread's. It lasts, since the next part has mostly the same words."""
        if not hasattr(self._of_thread, "cache"):
            size = min(_CACHE_BYTES, _CACHE_GROWTH * len(self._file.data))
            slots = min(1 << max((size // (4 * width + 16)).bit_length() - 1, 0), _MOST_SLOTS) + 1
            self._of_thread.cache = kernels.WordCache(np.zeros((slots, 2), np.int64), _aligned_zeros(slots * width))
        cache: kernels.WordCache = self._of_thread.cache
        return cache

    def _projected(self, rows: Array, dtype: type) -> Array:
        scores: Array = np.empty((len(rows), len(self.labels)), dtype)
        kernels.project(rows, self._output, np.empty(len(self.labels)), scores)
        return scores

    @cached_property
    def _input(self) -> tuple[Matrix, bool]:
        """The rows that are added up, and whether they are scores already."""
        matrix = self._file.input
        if matrix.piece_width and _decoded_size(matrix) <= min(_CACHE_BYTES, _MOST_GROWTH * len(self._file.data)):
            matrix = Matrix.dense(_decoded(matrix))
        is_projected = not matrix.piece_width and 4 * len(self.labels) <= matrix.width
        if is_projected:
            matrix = Matrix.dense(self._projected(_frozen(matrix.values).reshape(-1, matrix.width), np.float32))
        return _frozen_matrix(matrix), is_projected

    @cached_property
    def _features(self) -> kernels.Features:
        file = self._file
        entries = np.full(_table_size(len(file.starts)), kernels.EMPTY, np.int32)
        kernels.index_entries(file.data, file.starts, entries)
        pairs = np.empty((0, 2), np.int32) if file.kept_buckets is None else file.kept_buckets.copy()
        kept_buckets = np.full((_table_size(len(pairs)), 2), kernels.EMPTY, np.int32)
        sieve = np.zeros(kernels.SIEVE_BYTES, np.uint8)
        kernels.index_buckets(pairs, kept_buckets, sieve)
        return kernels.Features(
            data=file.data,
            starts=file.starts,
            words=file.words,
            entries=entries,
            buckets=file.buckets,
            is_pruned=file.kept_buckets is not None,
            kept_buckets=kept_buckets,
            sieve=sieve,
            shortest_ngram=file.shortest_ngram,
            longest_ngram=file.longest_ngram,
            word_ngrams=max(file.word_ngrams, 1),
        )

    def _from_scores(self, scores: Array) -> Array:
        with np.errstate(all="ignore"):
            if self._file.loss is Loss.SOFTMAX:
                weights = np.exp(scores - scores.max(axis=1, keepdims=True))
                shares: Array = weights / weights.sum(axis=1, keepdims=True)
                return shares + _FLOOR
            if self._file.loss is Loss.HIERARCHICAL:
                return self._down_the_tree(_sigmoid(scores))
            # The library reads this sigmoid from a table.
            step = 2 * _SIGMOID_END / _SIGMOID_STEPS
            stepped = _sigmoid(np.floor(scores / step) * step)
            return np.where(np.abs(scores) > _SIGMOID_END, scores > 0, stepped) + _FLOOR

    def _down_the_tree(self, rightwards: Array) -> Array:
        """A label's probability is that of the turns on its way from the root. Inner node i has column i."""
        labels, turns = len(self.labels), np.ascontiguousarray(rightwards.T)
        reached = np.ones((2 * labels - 1, len(rightwards)))
        for inner, (left, right) in reversed(list(enumerate(self._tree))):
            reached[left] = reached[labels + inner] * (1 - turns[inner] + _FLOOR)
            reached[right] = reached[labels + inner] * (turns[inner] + _FLOOR)
        return reached[:labels].T

    @cached_property
    def _tree(self) -> list[list[int]]:
        return huffman_tree(self._file.label_counts)


def huffman_tree(label_counts: Sequence[int]) -> list[list[int]]:
    """The two children of each inner node, as the library chooses them. Inner nodes are numbered after the labels."""
    counts, children = list(label_counts), []
    leaf, inner = len(counts) - 1, len(counts)
    for _ in label_counts[1:]:
        pair = []
        for _ in range(2):
            if leaf >= 0 and (inner == len(counts) or counts[leaf] < counts[inner]):
                pair.append(leaf)
                leaf -= 1
            else:
                pair.append(inner)
                inner += 1
        children.append(pair)
        counts.append(counts[pair[0]] + counts[pair[1]])
    return children


def _sigmoid(values: Array) -> Array:
    result: Array = 1 / (1 + np.exp(-values))
    return result


def _table_size(entries: int) -> int:
    """A power of two that leaves at least half of the slots empty."""
    return 2 << entries.bit_length()


def _decoded_size(matrix: Matrix) -> int:
    return 4 * matrix.rows * matrix.width


def _decoded(matrix: Matrix) -> Array:
    values = _aligned_zeros(matrix.rows * matrix.width)
    kernels.decode_rows(_frozen_matrix(matrix), values)
    return values.reshape(matrix.rows, matrix.width)


def _aligned_zeros(count: int) -> Array:
    """They start where a line of the processor's cache does, so that a row of 16 is fetched at once."""
    values = np.zeros(count + _LINE_BYTES // 4, np.float32)
    return values[-values.ctypes.data % _LINE_BYTES // 4 :][:count]


def _frozen(array: Array) -> Array:
    """Like `read_only`, which would copy a mapped matrix that is not aligned."""
    view = array.view()
    view.flags.writeable = False
    return view


def _frozen_matrix(matrix: Matrix) -> Matrix:
    return Matrix._make(_frozen(one) if isinstance(one, np.ndarray) else one for one in matrix)
