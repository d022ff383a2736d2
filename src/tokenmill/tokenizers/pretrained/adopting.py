"""Turning anyone's `tokenizer.json` into a dataset's tokenizer: whole texts, fixed ids, and a known end token."""

from collections.abc import Mapping
from typing import Any

import tokenizers

from tokenmill.errors import InputError
from tokenmill.tokenizers.base import Files
from tokenmill.tokenizers.export import CONFIG, DEFINITION, config_file, literal, split_step
from tokenmill.tokenizers.pretrained.engines import fast_engine_for
from tokenmill.tokenizers.saved import Header, json_bytes, unknown_end_token, usual_end_token

_USUAL = {
    "bos": ("<s>",),
    "pad": ("<pad>", "[PAD]"),
    "unk": ("<unk>", "[UNK]"),
    "cls": ("[CLS]",),
    "sep": ("[SEP]",),
    "mask": ("<mask>", "[MASK]"),
}


def open_definition(data: bytes) -> tokenizers.Tokenizer:
    """The library's tokenizer, reading special tokens' spellings as text."""
    try:
        tokenizer = tokenizers.Tokenizer.from_buffer(data)
    except (KeyboardInterrupt, SystemExit):
        raise
    except BaseException as error:  # some damage makes the library panic, which is no Exception
        raise InputError(f"not a tokenizer.json, or a damaged one ({error}). Use an intact copy.") from None
    tokenizer.encode_special_tokens = True
    return tokenizer


def adopt(definition: dict[str, Any], config: Mapping[str, Any], eos: str | None) -> Files:
    """The saved form of a parsed `tokenizer.json` and `tokenizer_config.json`. It never has more ids than they do."""
    definition = {**definition, "truncation": None, "padding": None}
    if isinstance(model := definition.get("model"), dict) and model.get("dropout"):
        definition["model"] = {**model, "dropout": None}
    tokenizer = open_definition(json_bytes(definition))
    vocab: dict[str, int] = tokenizer.get_vocab()
    added = definition.get("added_tokens", [])
    specials = {token["content"] for token in added if token["special"]}

    eos = eos or _named(config, "eos", vocab) or usual_end_token(specials)
    if eos not in vocab:
        raise unknown_end_token(eos)
    roles: dict[str, str | None] = {"eos": eos}
    for role, usual in _USUAL.items():
        roles[role] = _named(config, role, vocab) or next((token for token in usual if token in specials), None)
    unk_id = _unknown_id(definition["model"], vocab)

    if any(token["content"] == eos and not token["special"] for token in added):
        definition["added_tokens"] = [
            {**token, "special": token["special"] or token["content"] == eos} for token in added
        ]
        specials.add(eos)
        tokenizer = open_definition(json_bytes(definition))
    spelt = [token for token in sorted(specials) if vocab.get(token) != unk_id and _text_gives(tokenizer, token)]
    if spelt:
        definition["pre_tokenizer"] = _breaking(definition.get("pre_tokenizer"), spelt)

    ordinary = f"The end token {eos!r} is an ordinary token, so text can hold it too."
    header = Header(
        kind="huggingface",
        eos=eos,
        eos_id=vocab[eos],
        vocab_size=max(vocab.values()) + 1,
        bos_id=vocab[start] if (start := roles["bos"] or roles["cls"]) else None,
        pad_id=vocab[roles["pad"]] if roles["pad"] else None,
        unk_id=unk_id,
        fast_engine=fast_engine_for(definition),
        note=None if eos in specials else ordinary,
    )
    kept = {key: config[key] for key in ("chat_template",) if key in config}
    return header.beside({DEFINITION: json_bytes(definition), CONFIG: config_file(roles, **kept)})


def _named(config: Mapping[str, Any], role: str, vocab: Mapping[str, int]) -> str | None:
    token = config.get(f"{role}_token")
    token = token.get("content") if isinstance(token, dict) else token
    return token if isinstance(token, str) and token in vocab else None


def _unknown_id(model: Mapping[str, Any], vocab: Mapping[str, int]) -> int | None:
    """The id that the model itself gives to what it cannot spell."""
    unk_id: int | None = model.get("unk_id", vocab.get(model["unk_token"]) if model.get("unk_token") else None)
    return unk_id


def _text_gives(tokenizer: tokenizers.Tokenizer, token: str) -> bool:
    try:
        ids = tokenizer.encode(f"{token} {token}", add_special_tokens=False).ids
    except Exception:  # the model has no unknown token and cannot spell this one
        return False
    return len(token) > 1 and tokenizer.token_to_id(token) in ids


def _breaking(pre_tokenizer: dict[str, Any] | None, tokens: list[str]) -> dict[str, Any]:
    """The pre-tokenizer, then a cut after the first character of each of these spellings.

    A Unigram model lists its special tokens among its pieces, so text would give their ids. Other text keeps its ids.
    """
    cut = split_step("|".join(f"{literal(token[0])}(?={literal(token[1:])})" for token in tokens), "MergedWithPrevious")
    steps = [] if pre_tokenizer is None else pre_tokenizer.get("pretokenizers", [pre_tokenizer])
    return {"type": "Sequence", "pretokenizers": [*steps, cut]}
