"""`tokenmill.json`, which says how to read the other files of a saved tokenizer."""

import json
from collections.abc import Collection
from typing import Literal

import msgspec
from pydantic import ValidationError

from tokenmill.core.errors import InputError
from tokenmill.core.frozen import Frozen
from tokenmill.tokenizers.base import Files
from tokenmill.tokenizers.settings import SplitName

HEADER = "tokenmill.json"
VERSION = 2
"""Version 2 is a SentencePiece model with a config, or a `bpe` with a newer split or special tokens.

All else is saved as version 1, so that a tokenizer's bytes, by which a build knows that ids have not moved, stay the
same from one release of tokenmill to the next.
"""
END_TOKENS = ("<|endoftext|>", "</s>", "[SEP]")


class Header(Frozen):
    """The content of `tokenmill.json`."""

    version: int = 1
    kind: Literal["bpe", "char", "huggingface", "sentencepiece", "word"]
    eos: str
    eos_id: int
    vocab_size: int
    bos_id: int | None = None
    pad_id: int | None = None
    unk_id: int | None = None
    split: SplitName | None = None
    split_digits: bool | None = None
    special_tokens: tuple[str, ...] | None = None
    """Those of a `bpe`, whose ids follow its end token's."""
    segmenter: Literal["whitespace", "characters", "jieba"] | None = None
    fast_engine: str | None = None
    """Some stored headers have this key. It is ignored."""
    note: str | None = None

    def beside(self, files: Files) -> Files:
        return {HEADER: json_bytes(self.model_dump(exclude_none=True)), **dict(sorted(files.items()))}


def json_bytes(content: object) -> bytes:
    return msgspec.json.encode(content) + b"\n"


def read_header(files: Files) -> Header:
    try:
        content = json.loads(bytes(files[HEADER]))
        if content["version"] > VERSION:
            raise InputError(f"{HEADER} was written by a newer tokenmill. Upgrade to read it.")
        return Header.model_validate(content)
    except (KeyError, TypeError, UnicodeError, json.JSONDecodeError, ValidationError):
        raise InputError(f"{HEADER} is missing or damaged. Use an intact copy of the tokenizer.") from None


def usual_end_token(specials: Collection[str]) -> str:
    """The end token of a published tokenizer that does not name its own."""
    for token in END_TOKENS:
        if token in specials:
            return token
    shown = f" Its special tokens include {', '.join(map(repr, sorted(specials)[:8]))}." if specials else ""
    raise InputError(f"this tokenizer names no end token. Set tokenizer.eos to one of its tokens.{shown}")


def unknown_end_token(token: str) -> InputError:
    return InputError(
        f"the end token {token!r} is not in this vocabulary. Set tokenizer.eos to one of its tokens, "
        "or list it in add_tokens too."
    )
