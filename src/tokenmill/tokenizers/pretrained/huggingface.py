"""A `tokenizer.json`, encoded by the fastest engine that gives the ids of the `tokenizers` library."""

import threading
from collections.abc import Iterable
from contextlib import suppress
from functools import cached_property, partial
from importlib.util import find_spec

import numpy as np
import tokenizers

from tokenmill.errors import InputError, RecordError
from tokenmill.ragged import Array, Ragged, Texts, id_dtype
from tokenmill.tokenizers.base import Files, Template, Tokenizer, checked_ids, slices, spaced, utf8
from tokenmill.tokenizers.export import DEFINITION
from tokenmill.tokenizers.pretrained.adopting import open_definition
from tokenmill.tokenizers.pretrained.engines import ENGINES, Engine
from tokenmill.tokenizers.pretrained.guard import Guarded, WrongIds
from tokenmill.tokenizers.saved import Header

REFERENCE = "tokenizers"

_SLICE = 1 << 22


class HuggingFace(Tokenizer):
    def __init__(self, header: Header, definition: bytes) -> None:
        self.vocab_size, self.eos_id, self.note = header.vocab_size, header.eos_id, header.note
        self.bos_id, self.pad_id, self.unk_id = header.bos_id, header.pad_id, header.unk_id
        self.engine = header.fast_engine if header.fast_engine and find_spec(header.fast_engine) else REFERENCE
        self._definition = definition
        self._fast: Guarded | None = None
        self._lock = threading.Lock()

    def encode_texts(self, texts: Texts) -> Ragged:
        if (fast := self._started()) is not None:
            with suppress(WrongIds, RecordError):
                return self._in_slices(texts, fast)
            self.engine, self._fast = REFERENCE, None
        return self._in_slices(texts, self._encode_exactly)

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
        rows = []
        for row, text in enumerate(texts.strings()):
            try:  # a batch of one releases the GIL, which `encode` does not, and still stays on this thread
                rows.append(self._library.encode_batch_fast([text], add_special_tokens=False)[0].ids)
            except Exception as error:
                raise RecordError(row, _refusal(error)) from None
        return Ragged.from_rows(rows, np.uint32)


def load(header: Header, files: Files) -> Tokenizer:
    return HuggingFace(header, files[DEFINITION])


def _refusal(error: Exception) -> str:
    return f"the tokenizer cannot encode this text ({error}). Use a tokenizer that has an unknown token."
