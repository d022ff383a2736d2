"""A `tokenizer.json`, encoded by the fastest engine that gives the ids of the `tokenizers` library."""

import json
import re
from collections.abc import Iterable, Sequence
from contextlib import suppress
from functools import cached_property
from typing import Any

import msgspec
import numpy as np
import tokenizers

from tokenmill.core.errors import InputError, RecordError
from tokenmill.core.ragged import Array, Ragged, Texts, id_dtype
from tokenmill.tokenizers.base import (
    AFTER_WORD,
    BEFORE_BLANK,
    BEFORE_SPACE,
    AddedToken,
    Files,
    Template,
    Tokenizer,
    checked_ids,
    spaced,
    utf8,
)
from tokenmill.tokenizers.bpe.byte_level import bytes_of
from tokenmill.tokenizers.chat_templates import chat_templates_in, control_tokens
from tokenmill.tokenizers.definition.adopting import open_definition, shared_library
from tokenmill.tokenizers.definition.config import added_token_of
from tokenmill.tokenizers.definition.steps import every_step, prepends, without_added_space
from tokenmill.tokenizers.export import DEFINITION
from tokenmill.tokenizers.guard import Engine, Guarded, Unsupported
from tokenmill.tokenizers.pretrained.fast_wordpiece import wordpiece_engine
from tokenmill.tokenizers.saved import Header, json_bytes

REFERENCE = "tokenizers"


class _Model(msgspec.Struct):
    type: str | None = None
    unk_id: int | None = None
    max_input_chars_per_word: int | None = None


class _Outline(msgspec.Struct):
    """A definition without its vocabulary, which takes far longer to read."""

    model: _Model
    added_tokens: list[dict[str, Any]] = []
    normalizer: dict[str, Any] | None = None
    pre_tokenizer: dict[str, Any] | None = None


class HuggingFace(Tokenizer):
    """A tokenizer in the format of the `tokenizers` library. Engines start on first use."""

    template_is_usual = True

    def __init__(self, header: Header, definition: bytes) -> None:
        self.vocab_size, self.eos_id, self.note = header.vocab_size, header.eos_id, header.note
        self.bos_id, self.pad_id, self.unk_id = header.bos_id, header.pad_id, header.unk_id
        self._definition = definition
        outline = msgspec.json.decode(definition, type=_Outline)
        self._added, self._steps = outline.added_tokens, every_step(msgspec.structs.asdict(outline))
        self.kind = _model_type(outline.model)
        self.cuts = _places_to_cut(self.kind, self._steps)
        self._guarded, self._bare_guarded = map(self._guard, [False, True])

    @cached_property
    def _added_tokens(self) -> Sequence[AddedToken]:
        return [added_token_of(entry | {"id": self.token_id(entry["content"])}) for entry in self._added]

    @cached_property
    def specials(self) -> Sequence[AddedToken]:
        return [token for token in self._added_tokens if token.special]

    @property
    def engine(self) -> str:
        return self._guarded.engine.name

    @property
    def slow_because(self) -> str | None:
        return self._guarded.slow_because

    @property
    def keeps_characters(self) -> bool:
        return self._guarded.engine.keeps_characters

    @property
    def changes_edges(self) -> bool:
        return any(prepends(step) != "never" for step in self._steps)

    @property
    def space_after_special(self) -> bool:
        return "first" not in map(prepends, self._steps)

    @property
    def space_ids(self) -> Sequence[int]:
        spellings = [" ", *("\u0120" for step in self._steps if step["type"] == "ByteLevel")]
        spellings += [step[key] for step in self._steps for key in ("replacement", "prepend") if key in step]
        spellings += [step["content"] for step in self._steps if step.get("pattern") == {"String": " "}]
        return [found for spelling in spellings if (found := self.token_id(spelling)) is not None]

    def encode_texts(self, texts: Texts) -> Ragged:
        return self._guarded(texts)

    def encode_bare(self, texts: Texts) -> Ragged:
        return self._bare_guarded(texts) if self.changes_edges else self._guarded(texts)

    def encode_words(self, words: Texts, first: Array) -> Ragged:
        return self.encode_texts(words if self._ignores_spaces else spaced(words, first))

    def encode(self, text: str) -> list[int]:
        utf8(text)
        try:
            return list(self._library.encode(text, add_special_tokens=False).ids)
        except Exception as error:  # the library has no narrower type
            raise InputError(_refusal(error)) from None

    def decode(self, ids: Iterable[int]) -> str:
        return str(self._library.decode(checked_ids(ids, self.vocab_size), skip_special_tokens=False))

    def spellings(self) -> list[bytes]:
        """Decoding would lose the tokens that are only some of a character's bytes."""
        if any(step["type"] == "ByteLevel" for step in self._steps):
            spelt = bytes_of([self._library.id_to_token(number) or "" for number in range(self.vocab_size)]).rows()
            for token in self._added_tokens:
                spelt[token.id] = token.content.encode()
            return spelt
        spelt = super().spellings()
        for byte in range(256):
            if (number := self.token_id(f"<0x{byte:02X}>")) is not None:
                spelt[number] = bytes([byte])
        return spelt

    def token_id(self, token: str) -> int | None:
        found: int | None = self._library.token_to_id(token)
        return found

    def template(self, pair: bool) -> Template:
        one, other = tokenizers.Encoding(), tokenizers.Encoding()
        one.pad(1, pad_id=self.vocab_size)
        other.pad(1, pad_id=self.vocab_size + 1, pad_type_id=1)
        framed = self._library.post_process(one, other if pair else None)
        ids = tuple(framed.ids)
        a = ids.index(self.vocab_size)
        if not pair:
            return Template(ids[:a], (), ids[a + 1 :])
        b = ids.index(self.vocab_size + 1)
        return Template(ids[:a], ids[a + 1 : b], ids[b + 1 :], framed.type_ids[b])

    @cached_property
    def _library(self) -> tokenizers.Tokenizer:
        return shared_library(self._definition)

    @cached_property
    def _bare_library(self) -> tokenizers.Tokenizer:
        return open_definition(json_bytes(without_added_space(json.loads(self._definition))))

    @cached_property
    def _ignores_spaces(self) -> bool:
        """Whether a word alone has the ids that it has after a space."""
        with suppress(InputError):
            return self.encode("a a") == self.encode("a") * 2
        return False

    def _guard(self, bare: bool) -> Guarded:
        def encode(texts: Texts) -> Ragged:
            return _encode_with(self._bare_library if bare else self._library, texts)

        def start() -> Engine:
            definition = msgspec.json.decode(self._definition)
            definition = without_added_space(definition) if bare else definition
            if self.kind == "BPE":
                from tokenmill.tokenizers.pretrained.fast_bpe import bpe_engine

                return bpe_engine(definition, self._added_tokens)
            if self.kind == "WordPiece":
                return wordpiece_engine(definition, encode)
            raise Unsupported(f"it is a tokenizer.json whose model is {self.kind}")

        return Guarded(start, Engine(REFERENCE, encode), id_dtype(self.vocab_size))


def _encode_with(library: tokenizers.Tokenizer, texts: Texts) -> Ragged:
    rows = []
    for row, text in enumerate(texts.strings()):
        try:  # a batch of one releases the GIL, which `encode` does not, and still stays on this thread
            rows.append(library.encode_batch_fast([text], add_special_tokens=False)[0].ids)
        except Exception as error:
            raise RecordError(row, _refusal(error)) from None
    return Ragged.from_rows(rows, np.uint32)


def _model_type(model: _Model) -> str:
    """Older files do not name it."""
    if model.type:
        return model.type
    return "WordPiece" if model.max_input_chars_per_word else "BPE" if model.unk_id is None else "Unigram"


def _places_to_cut(model: str, steps: Sequence[dict[str, Any]]) -> re.Pattern[bytes] | None:
    """Unigram breaks ties by a sum that runs through a whole pretoken, so it can be cut only between pretokens."""
    types = {step["type"] for step in steps if step.get("split", True)}
    if "FixedLength" in types:
        return None
    if model != "Unigram":
        return AFTER_WORD
    return BEFORE_SPACE if "WhitespaceSplit" in types else BEFORE_BLANK if "Metaspace" in types else None


def load(header: Header, files: Files) -> Tokenizer:
    """The tokens that its chat template writes count as special, so that a corpus cannot spell them either."""
    definition = files[DEFINITION]
    if templates := chat_templates_in(files).values():
        keys = msgspec.json.decode(definition, type=dict[str, msgspec.Raw])
        entries = msgspec.json.decode(keys.get("added_tokens", b"[]"))
        if control := control_tokens(map(added_token_of, entries), templates):
            added = [entry | {"special": True} if entry["content"] in control else entry for entry in entries]
            definition = json_bytes(keys | {"added_tokens": added})
    return HuggingFace(header, definition)


def _refusal(error: Exception) -> str:
    return f"the tokenizer cannot encode this text ({error}). Use a tokenizer that has an unknown token."
