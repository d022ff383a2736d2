"""What the pair loader reads: a corpus.pth, or a tokenmill dataset made to look like one."""

import json
import os
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from tokenmill.core.errors import InputError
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
