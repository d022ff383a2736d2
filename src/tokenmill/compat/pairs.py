"""The pair loader of Chinese-Chatbot-PyTorch-Implementation: time-major batches of questions and answers.

It reads a corpus.pth, or a tokenmill dataset that is made to look like one.
"""

import json
import os
import warnings
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import zip_longest
from typing import Any, TypeAlias

import numpy as np

from tokenmill.core.errors import InputError, require
from tokenmill.core.ragged import Ragged
from tokenmill.core.storage.urls import is_url
from tokenmill.loaders.dataset import Dataset

_REMEDY = "Make it again with `tokenmill prepare-pairs`."


@dataclass(frozen=True)
class Corpus:
    """`pairs[i]` is [question ids, answer ids]."""

    pairs: Any
    word2ix: dict[str, int]
    padding: int
    eos: int
    sos: int


def open_corpus(path: str | os.PathLike[str]) -> Corpus:
    path = os.fspath(path)
    return _from_dataset(Dataset(path)) if is_url(path) or os.path.isdir(path) else _from_file(path)


def _from_file(path: str) -> Corpus:
    import torch

    try:
        saved = torch.load(path, weights_only=True)
    except (FileNotFoundError, PermissionError) as error:
        raise InputError(f"{path}: cannot be read ({error.strerror}). Check corpus_data_path.") from None
    except Exception as error:  # torch has no one type for a file that it cannot take
        raise InputError(f"{path}: damaged, or holds more than lists, dicts, text and numbers. {_REMEDY}") from error
    match saved:
        case {"corpus": list(pairs), "word2ix": dict(word2ix)}:
            if not pairs:
                raise InputError(f"{path}: the corpus has no pairs. {_REMEDY}")
        case _:
            raise InputError(f"{path}: not a dict with a list `corpus` and a dict `word2ix`. {_REMEDY}")
    for role in ("padding", "eos", "sos"):
        if not isinstance(token := saved.get(role), str) or token not in word2ix:
            raise InputError(f"{path}: its {role} token, {token!r:.40}, is not in word2ix. {_REMEDY}")
    for index, pair in enumerate(pairs):
        if not isinstance(pair, list | tuple) or len(pair) != 2:
            raise InputError(f"{path}: corpus[{index}] is not a question and an answer. {_REMEDY}")
    return Corpus(pairs, word2ix, *(word2ix[saved[role]] for role in ("padding", "eos", "sos")))


@dataclass(frozen=True)
class _Rows:
    dataset: Dataset
    fields: Sequence[str]

    def __len__(self) -> int:
        return len(self.dataset)

    def __getitem__(self, index: int) -> list[list[int]]:
        row = self.dataset[index]
        return [row[field].tolist() for field in self.fields]


def _from_dataset(dataset: Dataset) -> Corpus:
    manifest = dataset.manifest
    fields = list(manifest.field_tokenizers)
    if len(fields) != 2 or manifest.layout.row_length:
        raise InputError(
            f"{dataset.folder}: not a dataset of pairs. Build it with two text fields, the question first, "
            "and the layout records or buckets."
        )
    first, second = (manifest.tokenizers[key].files for key in manifest.field_tokenizers.values())
    if first != second:
        raise InputError(f"{dataset.folder}: its fields have two vocabularies. Build it with one tokenizer for both.")
    if not len(dataset):
        raise InputError(f"{dataset.folder}: its train split has no pairs. Check the recipe's `splits` and `clean`.")
    tokenizer = dataset.tokenizer
    padding = next(column.pad for column in manifest.columns if column.name == fields[0])
    sos = tokenizer.eos_id if tokenizer.bos_id is None else tokenizer.bos_id
    files = {name: bytes(dataset.folder.read_checked(file)) for name, file in first.items()}
    return Corpus(_Rows(dataset, fields), _vocabulary(files), padding, tokenizer.eos_id, sos)


def _vocabulary(files: dict[str, bytes]) -> dict[str, int]:
    """Every entry under its own spelling. Decoding would merge some, and trainers size their models by this."""
    from sentencepiece import SentencePieceProcessor
    from tokenizers import Tokenizer

    from tokenmill.tokenizers import export, word
    from tokenmill.tokenizers.sentencepiece import tokenizer as spm

    if word.WORDS in files:
        return {token: index for index, token in enumerate(json.loads(files[word.WORDS])["words"])}
    if spm.MODEL in files:
        model = SentencePieceProcessor(model_proto=files[spm.MODEL])
        return {model.id_to_piece(index): index for index in range(model.get_piece_size())}
    return dict(Tokenizer.from_str(files[export.DEFINITION].decode()).get_vocab())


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
