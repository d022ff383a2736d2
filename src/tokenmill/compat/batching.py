"""The bucket batcher of just_another_seq2seq: endless padded batches from parallel columns in memory."""

import random
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from importlib.util import find_spec
from typing import Any, TypeAlias

import numpy as np

from tokenmill.compat.word_sequence import WordSequence, transform_sentence
from tokenmill.core.errors import InputError
from tokenmill.core.ragged import Array, Ragged, offsets_of
from tokenmill.shards.layouts.buckets import bucket_starts

__all__ = ["WordSequence", "batch_flow", "batch_flow_bucket", "generate", "get_embed_device", "transform_sentence"]

_Vocabularies: TypeAlias = WordSequence | Sequence[WordSequence | None] | None

_LARGEST_ON_GPU = 50_000
_TOY_WORDS = ("a", "aa", "aaa", "b", "bb", "c", "cc", "d", "dd")
_TOY_ANSWERS = {"a": "1", "b": "22", "c": "334", "d": "4"}


@dataclass(frozen=True)
class _Column:
    items: Sequence[Any]
    vocabulary: WordSequence | None
    add_end: bool

    def arrays(self, rows: list[int], raw: bool) -> list[Array]:
        items = [self.items[row] for row in rows]
        if self.vocabulary is None:
            arrays = [_passed_through(items), _passed_through(items)]
        else:
            ids, lengths = zip(
                *(transform_sentence(item, self.vocabulary, add_end=self.add_end) for item in items), strict=True
            )
            ragged = Ragged(np.concatenate(ids), offsets_of(np.array(lengths)))
            arrays = [ragged.padded(WordSequence.PAD), ragged.lengths]
        return [*arrays, _as_given(items)] if raw else arrays


def batch_flow(
    data: Sequence[Sequence[Any]],
    ws: _Vocabularies,
    batch_size: int,
    raw: bool = False,
    add_end: bool | Sequence[bool] = True,
    *,
    seed: int | None = 0,
    epochs: int | None = None,
) -> Iterator[list[Array]]:
    """For each column in turn: ids [batch, width], lengths [batch] and, with `raw`, the items.

    Batches are drawn independently and never end. With `epochs`, each of that many passes gives every row once.
    """
    columns = _columns(data, ws, add_end)
    return _batches(columns, _draws([np.arange(len(data[0]))], batch_size, seed, epochs), raw)


def batch_flow_bucket(
    data: Sequence[Sequence[Any]],
    ws: _Vocabularies,
    batch_size: int,
    raw: bool = False,
    add_end: bool | Sequence[bool] = True,
    n_bucket: int = 5,
    buket_ind: int = 1,
    debug: bool = False,
    *,
    bucket_ind: int | None = None,
    seed: int | None = 0,
    epochs: int | None = None,
) -> Iterator[list[Array]]:
    """`batch_flow`, with each batch drawn from rows of similar length in the column `buket_ind`."""
    columns = _columns(data, ws, add_end)
    if bucket_ind is not None and buket_ind not in (1, bucket_ind):
        raise InputError("bucket_ind and buket_ind are one option, and they differ. Give one.")
    if n_bucket < 1:
        raise InputError(f"n_bucket must be 1 or more, not {n_bucket}.")
    lengths = _lengths(data, buket_ind if bucket_ind is None else bucket_ind)
    distinct, counts = np.unique(lengths, return_counts=True)
    starts = bucket_starts(distinct, counts, n_bucket, "quantiles")
    bucket_of_row = np.searchsorted(starts, lengths, "right") - 1
    buckets = [np.flatnonzero(bucket_of_row == bucket) for bucket in range(len(starts))]
    if debug:
        print("bucket starts:", starts)
        print("bucket probabilities:", [len(bucket) / len(lengths) for bucket in buckets])
    return _batches(columns, _draws(buckets, batch_size, seed, epochs), raw, debug)


def _columns(data: Sequence[Sequence[Any]], ws: _Vocabularies, add_end: bool | Sequence[bool]) -> list[_Column]:
    sizes = [len(column) for column in data]
    if len(set(sizes)) > 1:
        raise InputError(f"The columns differ in length: {sizes}. Give each row an item in every column.")
    if not any(sizes):
        raise InputError("The data has no rows. Give a list of columns, such as [questions, answers].")
    vocabularies, ends = _for_each(ws, len(data), "ws"), _for_each(add_end, len(data), "add_end")
    return list(map(_Column, data, vocabularies, ends))


def _for_each(value: Any, columns: int, name: str) -> Sequence[Any]:
    if not isinstance(value, list | tuple):
        return [value] * columns
    if len(value) != columns:
        raise InputError(f"{name} has {len(value)} values for {columns} columns. Give one for each, or one for all.")
    return value


def _lengths(data: Sequence[Sequence[Any]], column: int) -> Array:
    if not -len(data) <= column < len(data):
        raise InputError(f"There is no column {column} to bucket by. Set bucket_ind to one from 0 to {len(data) - 1}.")
    try:
        return np.fromiter(map(len, data[column]), np.int64)
    except TypeError:
        raise InputError(f"The items of column {column} have no length. Set bucket_ind to a column of text.") from None


def _draws(buckets: list[Array], size: int, seed: int | None, epochs: int | None) -> Iterator[tuple[int, Array]]:
    """Each batch's bucket and rows."""
    if size < 1:
        raise InputError(f"batch_size must be 1 or more, not {size}.")
    rng = np.random.default_rng(seed)
    if epochs is None:
        return _endless(buckets, size, rng)
    return (draw for _ in range(epochs) for draw in _one_pass(buckets, size, rng))


def _endless(buckets: list[Array], size: int, rng: np.random.Generator) -> Iterator[tuple[int, Array]]:
    ends = np.cumsum([len(bucket) for bucket in buckets])
    while True:
        number = int(np.searchsorted(ends, rng.integers(ends[-1]), "right"))
        rows = buckets[number]
        yield number, rng.choice(rows, size, replace=False) if size < len(rows) else rows


def _one_pass(buckets: list[Array], size: int, rng: np.random.Generator) -> list[tuple[int, Array]]:
    draws = [
        (number, rows[start : start + size])
        for number, rows in enumerate(map(rng.permutation, buckets))
        for start in range(0, len(rows), size)
    ]
    return [draws[at] for at in rng.permutation(len(draws))]


def _batches(
    columns: list[_Column], draws: Iterator[tuple[int, Array]], raw: bool, debug: bool = False
) -> Iterator[list[Array]]:
    for bucket, rows in draws:
        if debug:
            print("chosen bucket:", bucket)
        yield [array for column in columns for array in column.arrays(rows.tolist(), raw)]


def _as_given(items: list[Any]) -> Array:
    return np.fromiter(items, object, len(items))


def _passed_through(items: list[Any]) -> Array:
    """Numbers, or equally long lists of them, make an array that a model can take."""
    with suppress(ValueError):
        if (array := np.array(items)).dtype.kind in "biuf":
            return array
    return _as_given(items)


def generate(
    max_len: int = 10, size: int = 1000, same_len: bool = False, seed: int | None = 0
) -> tuple[list[list[str]], list[list[str]], WordSequence, WordSequence]:
    """Toy sources and targets for trying a model, and a vocabulary for each."""
    draw = random.Random(seed).random
    answers = dict(zip("abcd", "1234", strict=True)) if same_len else _TOY_ANSWERS
    sources = [
        [_TOY_WORDS[int(draw() * len(_TOY_WORDS))] for _ in range(int(draw() * max_len) + 1)] for _ in range(size)
    ]
    targets = [[digit for token in source for digit in answers[token[0]]] for source in sources]
    source_words, target_words = WordSequence(), WordSequence()
    source_words.fit(sources)
    target_words.fit(targets)
    return sources, targets, source_words, target_words


def get_embed_device(vocab_size: int) -> str:
    """Where an embedding table of this many rows belongs, as TensorFlow names devices."""
    return "/gpu:0" if vocab_size <= _LARGEST_ON_GPU and _has_gpu() else "/cpu:0"


_get_embed_device = get_embed_device


def _has_gpu() -> bool:
    """TensorFlow is asked first, since it is the one that must place the table."""
    if find_spec("tensorflow"):
        import tensorflow

        return bool(tensorflow.config.list_physical_devices("GPU"))
    if find_spec("torch"):
        import torch

        return torch.cuda.is_available()
    return False
