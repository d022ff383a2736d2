"""The pair loader of Chinese-Chatbot-PyTorch-Implementation: time-major batches of questions and answers."""

import warnings
from collections.abc import Callable, Iterable, Sequence
from functools import partial
from itertools import zip_longest
from typing import Any, TypeAlias

import numpy as np

from tokenmill.compat.pair_corpus import open_corpus
from tokenmill.core.errors import InputError, require
from tokenmill.core.ragged import Ragged

require("torch", "torch", purpose="tokenmill.compat.pairs")

import torch  # noqa: E402
from torch.utils import data  # noqa: E402

__all__ = ["CorpusDataset", "binaryMatrix", "create_collate_fn", "get_dataloader", "zeroPadding"]

_Item: TypeAlias = tuple[Sequence[int], Sequence[int], int]
_Batch: TypeAlias = tuple[torch.Tensor, torch.Tensor, torch.Tensor, torch.Tensor, int, tuple[int, ...]]


def zeroPadding(l: Iterable[Sequence[int]], fillvalue: int) -> list[tuple[int, ...]]:  # noqa: E741
    """Rows padded at their ends and transposed: [[1, 2], [3]] and 0 give [(1, 3), (2, 0)]."""
    return list(zip_longest(*l, fillvalue=fillvalue))


def binaryMatrix(l: Iterable[Sequence[int]], value: int) -> list[list[int]]:  # noqa: E741
    """0 where an item is `value`, else 1. Batches do not use it: a real token may equal the padding id."""
    return [np.not_equal(row, value).astype(int).tolist() for row in l]


def create_collate_fn(padding: int, eos: int | None) -> Callable[[Sequence[_Item]], _Batch]:
    """A function that can be pickled. `eos` is unused, since the corpus has its end tokens already."""
    if padding is None:
        raise InputError("The padding id is None. Give the id of the vocabulary's padding token.")
    return partial(_collate, padding)


def _collate(padding: int, items: Sequence[_Item]) -> _Batch:
    questions, answers, indexes = zip(*sorted(items, key=lambda item: -len(item[0])), strict=True)
    inputs, targets = Ragged.from_rows(questions), Ragged.from_rows(answers)
    longest = int(targets.lengths.max())
    return (
        torch.from_numpy(inputs.padded(padding).T.copy()),
        torch.from_numpy(targets.padded(padding).T.copy()),
        torch.from_numpy(np.arange(longest)[:, None] < targets.lengths),
        torch.from_numpy(inputs.lengths),
        longest,
        indexes,
    )


class CorpusDataset(data.Dataset[_Item]):
    """`opt.corpus_data_path` is a corpus.pth, or a tokenmill dataset of two text fields."""

    def __init__(self, opt: Any) -> None:
        found = open_corpus(getattr(opt, "corpus_data_path", "corpus.pth"))
        self.opt, self.corpus, self.word2ix = opt, found.pairs, found.word2ix
        self.padding, self.eos, self.sos = found.padding, found.eos, found.sos

    def __getitem__(self, index: int) -> _Item:
        question, answer = self.corpus[index]
        return question, answer, index

    def __len__(self) -> int:
        return len(self.corpus)


def get_dataloader(opt: Any) -> data.DataLoader[_Item]:
    """Reads `batch_size`, `shuffle`, `num_workers` and `drop_last` from `opt`. Each may be absent."""
    dataset = CorpusDataset(opt)
    loader = data.DataLoader(
        dataset,
        batch_size=getattr(opt, "batch_size", 2048),
        shuffle=getattr(opt, "shuffle", True),
        num_workers=getattr(opt, "num_workers", 0),
        drop_last=getattr(opt, "drop_last", True),
        collate_fn=create_collate_fn(dataset.padding, dataset.eos),
    )
    if not len(loader):
        warnings.warn(
            f"The loader will yield nothing: the corpus has {len(dataset):,} pairs, fewer than one batch of "
            f"{loader.batch_size:,}. Lower batch_size, or set drop_last to False.",
            stacklevel=2,
        )
    return loader
