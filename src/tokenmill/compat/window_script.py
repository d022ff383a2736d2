"""The window script of Decoders-Chinese-TF2.0, up to its ids: each line's document between two markers, encoded."""

import json
import os
from dataclasses import dataclass, replace
from typing import Any, Literal

import msgspec
import numpy as np
from pydantic import Field

from tokenmill.compat.lines import BadLine, LoadLines, load_lines
from tokenmill.compat.spm_model import open_model
from tokenmill.compat.staging import build_for
from tokenmill.core.display import literal, plural
from tokenmill.core.errors import InputError
from tokenmill.core.frozen import Frozen
from tokenmill.core.ragged import Array, Ragged
from tokenmill.core.runtime import Runtime
from tokenmill.core.storage.columns import ArrayColumn, RaggedColumn
from tokenmill.core.storage.store import Store
from tokenmill.engine.masks import ALL_RECORDS
from tokenmill.engine.runner import Runner
from tokenmill.operators.hash_text import LOADED_CHARACTERS
from tokenmill.recipe.model import SHARED_TOKENIZER
from tokenmill.stages.build import Build
from tokenmill.stages.encode import encode_steps
from tokenmill.stages.vocabulary import fit_vocabulary
from tokenmill.tokenizers.sentencepiece import tokenizer as spm

FILE_NAME = "tokenized.tfrecord"

_MARKER = "\u4e28".encode()  # a Han character, though it looks like the ASCII bar
_FORM = 'Write each line as a JSON list that starts with its text, such as ["Once upon a time"].'


class Options(Frozen):
    min_length: int
    n_ctx: int = Field(ge=1, le=2**24)
    batch_size: int = Field(ge=1, le=2**16)
    pad: int = Field(ge=-(2**63), lt=2**63)
    epochs: int = Field(ge=1)
    tail: Literal["overlap", "pad"]
    keep_last_group: bool
    shuffle: bool
    seed: int


def model_proto(model: Any) -> bytes:
    proto: bytes | None = model.serialized_model_proto() if hasattr(model, "serialized_model_proto") else None
    if not proto:
        raise InputError("spm_model is not a loaded SentencePieceProcessor. Give one on which Load has been called.")
    return proto


def window_build(raw_data_path: str, save_tfrecord_path: str, spm_model: Any, runtime: Runtime) -> Build:
    """`spm_model` is a SentencePiece model's path, or a loaded processor."""
    model = open_model(spm_model) if isinstance(spm_model, str) else spm_model
    proto = model_proto(model)
    target = os.path.join(save_tfrecord_path, FILE_NAME)
    build = build_for(raw_data_path, target, runtime, tokenizer={"kind": "sentencepiece"}, formats=["tfrecord"])
    # No end token is written. Naming the unknown piece as one suits every model, and leaves all its ids as they are.
    return replace(build, given={SHARED_TOKENIZER: spm.adopt(proto, model.id_to_piece(model.unk_id()))})


class _Listed(msgspec.Struct, array_like=True, gc=False):
    text: str


_decode = msgspec.json.Decoder(_Listed | str).decode


class LoadDocuments(LoadLines):
    version = 2
    columns = 1

    def cells(self, line: bytes) -> tuple[bytes] | None:
        value: _Listed | str | None
        try:
            value = _decode(line)
        except (msgspec.DecodeError, RecursionError):
            if (value := _leniently(line.decode())) is None:
                return None
        try:
            return (b"".join([_MARKER, (value if isinstance(value, str) else value.text).encode(), _MARKER]),)
        except UnicodeEncodeError:
            raise BadLine("the text has a lone surrogate, which is no character. Remove it.") from None


def _leniently(line: str) -> str | None:
    """Python's own parser has the last word, as it had in the original. It takes NaN, for one."""
    if not (line := line.removeprefix("\ufeff").strip()):
        return None
    try:
        value = json.loads(line)
    except (ValueError, RecursionError) as error:
        raise BadLine(f"not valid JSON ({getattr(error, 'msg', error)}). {_FORM}") from None
    match value:
        case str(text) | [str(text), *_]:
            return text
    raise BadLine(f"neither a string nor a list that starts with one. {_FORM}")


@dataclass(frozen=True, eq=False)
class Documents:
    """One part's ids. Of its `read` documents, the `kept` have more than `min_length` characters, markers included."""

    ids: RaggedColumn
    characters: ArrayColumn
    min_length: int
    read: int
    kept: int

    def load(self, store: Store) -> Ragged:
        ids = self.ids.read(store)
        return ids if self.kept == self.read else ids.take(_long_enough(self.characters, self.min_length, store))


def _long_enough(characters: ArrayColumn, min_length: int, store: Store) -> Array:
    return np.flatnonzero(characters.read(store) > min_length)


def encode_documents(run: Runner, build: Build, min_length: int) -> list[Documents]:
    parts = load_lines(run, build, LoadDocuments)
    vocabulary = fit_vocabulary(run, build, parts)
    steps = (step for part in parts for _, step in encode_steps(build.schema, part, vocabulary, ALL_RECORDS))
    documents = []
    for part, encoded in zip(parts, run.parallel(steps), strict=True):
        characters = part.column(LOADED_CHARACTERS, ArrayColumn)
        kept = len(_long_enough(characters, min_length, build.store))
        documents.append(Documents(encoded.numbers, characters, min_length, part.records, kept))
    return documents


def summary_of(result: dict[str, Any]) -> str:
    """The flow's result, for people."""
    documents, windows = result["documents"], result["windows"]
    lines = [
        f"Wrote {plural(windows['written'], 'window')} to {literal(result['path'])}, "
        f"from {documents['kept']:,} of {plural(documents['read'], 'document')}."
    ]
    if documents["too_short"]:
        lines.append(f"Dropped {plural(documents['too_short'], 'document')} no longer than min_length.")
    if documents["last_group"]:
        dropped = plural(documents["last_group"], "document")
        lines.append(f"Dropped {dropped} in each epoch's incomplete last group. --keep_last_group keeps such groups.")
    if windows["padding_only"]:
        lines.append(f"Lanes are kept in place by {plural(windows['padding_only'], 'window')} of nothing but padding.")
    if not windows["written"]:
        lines.append("The file is empty.")
    return "\n".join(lines)
