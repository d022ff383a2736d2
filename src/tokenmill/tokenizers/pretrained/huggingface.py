"""A `tokenizer.json`, encoded by the fastest engine that gives the ids of the `tokenizers` library."""

import json
import re
import threading
from collections.abc import Iterable, Sequence
from contextlib import suppress
from functools import cached_property, partial
from importlib.util import find_spec
from typing import Any

import msgspec
import numpy as np
import tokenizers

from tokenmill.errors import InputError, RecordError
from tokenmill.ragged import Array, Ragged, Texts, id_dtype
from tokenmill.tokenizers.base import (
    AFTER_WORD,
    BEFORE_SPACE,
    AddedToken,
    Files,
    Template,
    Tokenizer,
    checked_ids,
    slices,
    spaced,
    utf8,
)
from tokenmill.tokenizers.export import DEFINITION
from tokenmill.tokenizers.pretrained.adopting import open_definition
from tokenmill.tokenizers.pretrained.config import added_token_of
from tokenmill.tokenizers.pretrained.engines import ENGINES, Engine
from tokenmill.tokenizers.pretrained.guard import Guarded, WrongIds
from tokenmill.tokenizers.pretrained.steps import every_step, prepends, without_added_space
from tokenmill.tokenizers.saved import Header, json_bytes

REFERENCE = "tokenizers"

_SLICE = 1 << 22
_BEFORE_BLANK = re.compile(b"(?= )(?:" + BEFORE_SPACE.pattern + b")")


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

    def __init__(self, header: Header, definition: bytes) -> None:
        self.vocab_size, self.eos_id, self.note = header.vocab_size, header.eos_id, header.note
        self.bos_id, self.pad_id, self.unk_id = header.bos_id, header.pad_id, header.unk_id
        self.engine = header.fast_engine if header.fast_engine and find_spec(header.fast_engine) else REFERENCE
        self._definition = definition
        self._fast: Guarded | None = None
        self._lock = threading.Lock()
        outline = msgspec.json.decode(definition, type=_Outline)
        self._added, self._steps = outline.added_tokens, every_step(msgspec.structs.asdict(outline))
        self.kind = _model_type(outline.model)
        self.cuts = _places_to_cut(self.kind, self._steps)

    @cached_property
    def specials(self) -> Sequence[AddedToken]:
        entries = (entry for entry in self._added if entry["special"])
        return [added_token_of(entry | {"id": self.token_id(entry["content"])}) for entry in entries]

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
        if (fast := self._started()) is not None:
            with suppress(WrongIds, RecordError):
                return self._in_slices(texts, fast)
            self.engine, self._fast = REFERENCE, None
        return self._in_slices(texts, self._encode_exactly)

    def encode_bare(self, texts: Texts) -> Ragged:
        if not self.changes_edges:
            return self.encode_texts(texts)
        return self._in_slices(texts, partial(_encode_with, self._bare_library))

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
        return open_definition(self._definition)

    @cached_property
    def _bare_library(self) -> tokenizers.Tokenizer:
        return open_definition(json_bytes(without_added_space(json.loads(self._definition))))

    @cached_property
    def _ignores_spaces(self) -> bool:
        """Whether a word alone has the ids that it has after a space."""
        with suppress(InputError):
            return self.encode("a a") == self.encode("a") * 2
        return False

    def _started(self) -> Guarded | None:
        with self._lock:
            if self._fast is None and self.engine != REFERENCE:
                try:
                    self._fast = Guarded(partial(ENGINES[self.engine], self._definition), self._encode_exactly)
                except (KeyboardInterrupt, SystemExit):
                    raise
                except BaseException:  # whatever its reason, a Rust panic included, the reference can do the work
                    self.engine = REFERENCE
            return self._fast

    def warm(self) -> None:
        self._started()
        self.encode("")

    def _in_slices(self, texts: Texts, engine: Engine) -> Ragged:
        # Few tokenizers give more ids than bytes, and the pages that stay unused cost nothing.
        values = np.empty(len(texts.values) + len(texts), id_dtype(self.vocab_size))
        offsets, done = np.zeros(len(texts) + 1, np.int64), 0
        for some in filter(len, slices(texts, _SLICE)):
            try:
                ids = engine(some)
            except RecordError as error:
                raise RecordError(done + error.row, error.cause) from None
            start = int(offsets[done])
            if (stop := start + len(ids.values)) > len(values):
                values = np.resize(values[:start], 2 * stop)
            values[start:stop] = ids.values
            offsets[done : done + len(some) + 1] = start + ids.offsets
            done += len(some)
        return Ragged(values[: offsets[-1]], offsets)

    def _encode_exactly(self, texts: Texts) -> Ragged:
        return _encode_with(self._library, texts)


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
    return BEFORE_SPACE if "WhitespaceSplit" in types else _BEFORE_BLANK if "Metaspace" in types else None


def load(header: Header, files: Files) -> Tokenizer:
    return HuggingFace(header, files[DEFINITION])


def _refusal(error: Exception) -> str:
    return f"the tokenizer cannot encode this text ({error}). Use a tokenizer that has an unknown token."
