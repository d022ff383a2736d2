"""Libraries that encode some kinds of `tokenizer.json` much faster than `tokenizers`. `guard` checks their ids."""

import json
import re
import tempfile
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, Literal, TypeAlias

import numpy as np

from tokenmill.ragged import Ragged, Texts, offsets_of

Engine: TypeAlias = Callable[[Texts], Ragged]
"""Encodes on the calling thread, in any integer type. Thread-safe."""

_TOKIE_CHUNK = re.compile(r".{1,4000}(?=[ \n]|\Z)|.[^ \n]*", re.DOTALL)


def fast_engine_for(definition: Mapping[str, Any]) -> Literal["gigatoken", "tokie"] | None:
    """Only the shapes of GPT-2 and BERT have one: on others these engines are known to give wrong ids."""
    if not all(token["special"] for token in definition.get("added_tokens", [])):
        return None
    model, normalizer, splitter = (definition.get(key) or {} for key in ("model", "normalizer", "pre_tokenizer"))
    if splitter.get("type") == "ByteLevel" and "merges" in model and not normalizer:
        extras = ("continuing_subword_prefix", "end_of_word_suffix", "byte_fallback", "ignore_merges")
        plain = splitter.get("use_regex", True) and not splitter.get("add_prefix_space")
        return "gigatoken" if plain and not any(map(model.get, extras)) else None
    if (splitter.get("type"), normalizer.get("type")) == ("BertPreTokenizer", "BertNormalizer"):
        usual = (model.get("continuing_subword_prefix"), model.get("max_input_chars_per_word")) == ("##", 100)
        return "tokie" if usual and normalizer["clean_text"] and normalizer["handle_chinese_chars"] else None
    return None


def _without_specials(definition: bytes) -> str:
    """Neither engine can be told to read their spellings as text."""
    return json.dumps({**json.loads(definition), "added_tokens": []})


def _gigatoken(definition: bytes) -> Engine:
    import awkward
    import gigatoken

    tokenizer = gigatoken.Tokenizer.from_json(_without_specials(definition))

    def encode(texts: Texts) -> Ragged:
        data = awkward.contents.NumpyArray(texts.values, parameters={"__array__": "byte"})
        offsets = awkward.index.Index64(texts.offsets)
        rows = awkward.contents.ListOffsetArray(offsets, data, parameters={"__array__": "bytestring"})
        ids = tokenizer.encode_batch(awkward.Array(rows), parallel=False).layout
        return Ragged(ids.content.data, ids.offsets.data)

    return encode


def _tokie(definition: bytes) -> Engine:
    import tokie

    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "tokenizer.json")
        path.write_text(_without_specials(definition), encoding="utf-8")
        tokenizer = tokie.Tokenizer.from_json(str(path))

    def encode(texts: Texts) -> Ragged:
        # It spreads a batch or a long text over every core, so it gets short stretches, cut between words.
        # When it lower-cases ASCII text it keeps DEL, which BERT deletes.
        chunks = [_TOKIE_CHUNK.findall(text.replace("\x7f", "")) for text in texts.strings()]
        ids = Ragged.from_rows(
            [tokenizer.encode(chunk, add_special_tokens=False).ids for text in chunks for chunk in text], np.uint32
        )
        return Ragged(ids.values, ids.offsets[offsets_of(np.fromiter(map(len, chunks), np.int64))])

    return encode


ENGINES: dict[str, Callable[[bytes], Engine]] = {"gigatoken": _gigatoken, "tokie": _tokie}
