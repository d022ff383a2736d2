"""The two files from which `transformers.AutoTokenizer.from_pretrained` opens a folder."""

from collections.abc import Mapping, Sequence
from typing import Any

from tokenmill.tokenizers.base import Files
from tokenmill.tokenizers.saved import json_bytes

DEFINITION = "tokenizer.json"
CONFIG = "tokenizer_config.json"


def config_file(roles: Mapping[str, str | None], **more: object) -> bytes:
    """`roles` maps eos, pad and the like to tokens. The general class follows `tokenizer.json` to the letter."""
    return json_bytes(
        {
            "tokenizer_class": "PreTrainedTokenizerFast",
            "split_special_tokens": True,
            "clean_up_tokenization_spaces": False,
            **{f"{role}_token": token for role, token in sorted(roles.items()) if token is not None},
            **more,
        }
    )


def added_token(token: str, token_id: int) -> dict[str, Any]:
    flags = dict.fromkeys(["single_word", "lstrip", "rstrip", "normalized"], False)
    return {"id": token_id, "content": token, **flags, "special": True}


def split_step(pattern: str, behavior: str = "Isolated") -> dict[str, Any]:
    return {"type": "Split", "pattern": {"Regex": pattern}, "behavior": behavior, "invert": False}


def exported(tokens: Sequence[str], roles: Mapping[str, str], model: dict[str, Any], **steps: object) -> Files:
    """The files for a vocabulary in which token i is `tokens[i]`, and no two are alike."""
    vocab = {token: token_id for token_id, token in enumerate(tokens)}
    definition = {
        "version": "1.0",
        "added_tokens": [added_token(token, vocab[token]) for token in sorted(roles.values(), key=vocab.__getitem__)],
        **dict.fromkeys(["truncation", "padding", "normalizer", "pre_tokenizer", "post_processor", "decoder"]),
        **steps,
        "model": {**model, "vocab": vocab},
    }
    return {DEFINITION: json_bytes(definition), CONFIG: config_file(roles)}


def literal(text: str) -> str:
    """A pattern, in the library's syntax, that matches exactly this text."""
    return "".join(f"\\x{{{ord(character):x}}}" for character in text)
