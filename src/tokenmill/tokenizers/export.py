"""The two files from which `transformers.AutoTokenizer.from_pretrained` opens a folder."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from tokenmill.tokenizers.base import AddedToken, Files
from tokenmill.tokenizers.saved import json_bytes

DEFINITION = "tokenizer.json"
CONFIG = "tokenizer_config.json"
CHAT_TEMPLATE = "chat_template.jinja"
SPLIT_SPECIAL = "split_special_tokens"
"""The key with which earlier releases told transformers to read special tokens as text, even in a chat template."""


def config_file(roles: Mapping[str, str | None], **more: object) -> bytes:
    """`roles` maps eos, pad and the like to tokens. The general class follows `tokenizer.json` to the letter."""
    return json_bytes(
        {
            "tokenizer_class": "PreTrainedTokenizerFast",
            "clean_up_tokenization_spaces": False,
            **more,
            **{f"{role}_token": token for role, token in sorted(roles.items()) if token is not None},
        }
    )


def added_entry(token: AddedToken) -> dict[str, Any]:
    """A token as a tokenizer.json lists it."""
    keys = "id", "content", "single_word", "lstrip", "rstrip", "normalized", "special"
    return {key: getattr(token, key) for key in keys}


def special_entries(tokens: Iterable[str], vocab: Mapping[str, int]) -> list[dict[str, Any]]:
    return [added_entry(AddedToken(token, vocab[token])) for token in sorted(tokens, key=vocab.__getitem__)]


def split_step(pattern: str, behavior: str = "Isolated") -> dict[str, Any]:
    return {"type": "Split", "pattern": {"Regex": pattern}, "behavior": behavior, "invert": False}


def exported(
    tokens: Sequence[str], roles: Mapping[str, str], model: dict[str, Any], others: Sequence[str] = (), **steps: object
) -> Files:
    """The files for a vocabulary in which token i is `tokens[i]`, and no two are alike. `others` are special too."""
    vocab = {token: token_id for token_id, token in enumerate(tokens)}
    definition = {
        "version": "1.0",
        "added_tokens": special_entries([*roles.values(), *others], vocab),
        **dict.fromkeys(["truncation", "padding", "normalizer", "pre_tokenizer", "post_processor", "decoder"]),
        **steps,
        "model": {**model, "vocab": vocab},
    }
    return {DEFINITION: json_bytes(definition), CONFIG: config_file(roles)}


def literal(text: str) -> str:
    """A pattern, in the library's syntax, that matches exactly this text."""
    return "".join(f"\\x{{{ord(character):x}}}" for character in text)
