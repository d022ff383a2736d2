"""BERT's WordPiece through tokie, which is far faster than `tokenizers`.

Its Unicode tables differ from the reference's, so each character is probed when it first appears, and a text with a
character that fails goes to the reference.
"""

import json
import re
import tempfile
import unicodedata
from collections.abc import Mapping
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from tokenmill.core.ragged import Array, Ragged, Texts, offsets_of
from tokenmill.tokenizers.base import Encode, slices, wide_characters
from tokenmill.tokenizers.guard import Engine, Unsupported, in_slices, same_ids

_CHUNK = re.compile(r".{1,4000}(?=[ \n]|\Z)|.[^ \n]*", re.DOTALL)
_UNSEEN, _SAFE, _UNSAFE = range(3)
_PROBED_TOGETHER = 64
_SLICE = 1 << 22


def wordpiece_engine(definition: Mapping[str, Any], reference: Encode) -> Engine:
    model, normalizer, splitter = (definition.get(key) or {} for key in ("model", "normalizer", "pre_tokenizer"))
    if not all(token["special"] for token in definition.get("added_tokens", [])):
        raise Unsupported("it is a WordPiece with added tokens that are not special")
    if not (
        (splitter.get("type"), normalizer.get("type")) == ("BertPreTokenizer", "BertNormalizer")
        and (model.get("continuing_subword_prefix"), model.get("max_input_chars_per_word")) == ("##", 100)
        and normalizer["clean_text"]
        and normalizer["handle_chinese_chars"]
    ):
        raise Unsupported("it is a WordPiece whose settings are not BERT's")
    encode = partial(in_slices, encode=partial(_encode, _open(definition)), dtype=np.dtype(np.uint32))
    return Engine("tokie", encode, _Characters(encode, reference).screen)


def _open(definition: Mapping[str, Any]) -> Any:
    """tokie cannot be told to read special tokens as text, so it is not told of them."""
    try:
        import tokie

        with tempfile.TemporaryDirectory() as folder:
            path = Path(folder, "tokenizer.json")
            path.write_text(json.dumps({**definition, "added_tokens": []}), encoding="utf-8")
            return tokie.Tokenizer.from_json(str(path))
    except ImportError:
        raise Unsupported("tokie, the fast engine for WordPiece, is not installed on this platform") from None
    except (KeyboardInterrupt, SystemExit):
        raise
    except BaseException:  # whatever its reason, a Rust panic included, the reference can do the work
        raise Unsupported("tokie, the fast engine for WordPiece, cannot load it") from None


def _encode(tokenizer: Any, texts: Texts) -> Ragged:
    # It spreads a batch or a long text over every core, so it gets short stretches, cut between words.
    # When it lower-cases ASCII text it keeps DEL, which BERT deletes.
    chunks = [_CHUNK.findall(text.replace("\x7f", "")) for text in texts.strings()]
    ids = Ragged.from_rows(
        [tokenizer.encode(chunk, add_special_tokens=False).ids for text in chunks for chunk in text], np.uint32
    )
    return Ragged(ids.values, ids.offsets[offsets_of(np.fromiter(map(len, chunks), np.int64))])


class _Characters:
    """What is known of each character so far."""

    def __init__(self, engine: Encode, reference: Encode) -> None:
        self._engine, self._reference = engine, reference
        self._verdicts = np.full(1 << 21, _UNSEEN, np.uint8)

    def screen(self, texts: Texts) -> tuple[Texts, Array]:
        return texts, np.concatenate([self._doubts(some) for some in slices(texts, _SLICE)])

    def _doubts(self, texts: Texts) -> Array:
        codes, flags = wide_characters(texts.values), np.zeros(len(texts), bool)
        unseen = np.unique(codes[self._verdicts[codes] == _UNSEEN]).tolist()
        for first in range(0, len(unseen), _PROBED_TOGETHER):
            self._probe(unseen[first : first + _PROBED_TOGETHER])
        if (failing := self._verdicts[codes] == _UNSAFE).any():
            flags[np.searchsorted(texts.offsets, np.flatnonzero(texts.values >= 0xC0)[failing], "right") - 1] = True
        return flags

    def _probe(self, codes: list[int]) -> None:
        probes = [f"a{character}b {character}'s 1{character}." for character in map(chr, codes)]
        together = self._agrees(" ".join(probes))
        for code, probe in zip(codes, probes, strict=True):
            assigned = unicodedata.category(chr(code)) != "Cn"
            self._verdicts[code] = _SAFE if assigned and (together or self._agrees(probe)) else _UNSAFE

    def _agrees(self, text: str) -> bool:
        return same_ids(self._engine(Texts.of([text])), self._reference(Texts.of([text])))
