"""Turning anyone's `tokenizer.json` into a dataset's tokenizer: whole texts, fixed ids, and a known end token."""

from collections.abc import Mapping
from dataclasses import replace
from functools import lru_cache
from typing import Any

import tokenizers

from tokenmill.core.errors import InputError
from tokenmill.tokenizers.base import Files
from tokenmill.tokenizers.definition.config import GENERAL_CLASSES, Config, added_token_of
from tokenmill.tokenizers.definition.steps import prepending, prepends, sequence, steps_of, without_added_space
from tokenmill.tokenizers.export import CONFIG, DEFINITION, added_entry, config_file, literal, split_step
from tokenmill.tokenizers.saved import Header, json_bytes, unknown_end_token, usual_end_token

_USUAL = {
    "bos": ("<s>",),
    "pad": ("<pad>", "[PAD]"),
    "unk": ("<unk>", "[UNK]"),
    "cls": ("[CLS]",),
    "sep": ("[SEP]",),
    "mask": ("<mask>", "[MASK]"),
}
_BERT_KEYS = {
    "do_lower_case": "lowercase",
    "strip_accents": "strip_accents",
    "tokenize_chinese_chars": "handle_chinese_chars",
}
_OWN_WORD_SPLITTERS = ("BertJapaneseTokenizer", "RoFormerTokenizer")
_REMEDY = f"To follow the {DEFINITION} alone, put it in a folder with no {CONFIG}."
# The keys that decide no id, but change what transformers does with a tokenizer.
_KEPT = (
    *("clean_up_tokenization_spaces", "model_input_names", "model_max_length", "padding_side", "truncation_side"),
    *("response_schema", "response_template"),
)
_KEPT_OPEN = 1
_PADDED_AT_START = ("LlamaTokenizer", "CodeLlamaTokenizer", "GemmaTokenizer", "CohereTokenizer", "XLNetTokenizer")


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


@lru_cache(_KEPT_OPEN)
def shared_library(data: bytes) -> tokenizers.Tokenizer:
    """One that nobody may change. A large vocabulary takes a second to open, and holds the GIL meanwhile."""
    return open_definition(data)


def adopt(definition: dict[str, Any], config: Config, eos: str | None) -> Files:
    """The saved form of a parsed `tokenizer.json` and its config. Only new tokens get more ids."""
    config.refuse(["fix_mistral_regex"], None, _REMEDY)
    if config.class_name in _OWN_WORD_SPLITTERS:
        raise config.refusal("tokenizer_class", _REMEDY)
    definition = {**definition, "truncation": None, "padding": None}
    if isinstance(model := definition.get("model"), dict) and model.get("dropout"):
        definition["model"] = {**model, "dropout": None}
    tokenizer = shared_library(json_bytes(definition))
    known = {entry["content"]: added_token_of(entry) for entry in definition.get("added_tokens", [])}
    own: dict[str, int] = tokenizer.get_vocab()
    added = config.added_tokens(own, known)
    vocab = {content: token.id for content, token in added.items()} | own
    specials = {content for content, token in added.items() if token.special}

    eos = eos or config.token("eos") or usual_end_token(specials)
    if eos not in vocab:
        raise unknown_end_token(eos)
    roles: dict[str, str | None] = {"eos": eos}
    for role, usual in _USUAL.items():
        is_null = role != "pad" and config.keys.get(f"{role}_token", "") is None  # padding is never trained
        guess = None if is_null else next((token for token in usual if token in specials), None)
        roles[role] = config.token(role) or guess
    unk_id = _unknown_id(definition["model"], vocab)

    if eos in added:
        added[eos] = replace(added[eos], special=True)
        specials.add(eos)
    changes = _configured_steps(definition, config)
    if added != known:
        changes["added_tokens"] = [added_entry(token) for token in sorted(added.values(), key=lambda token: token.id)]
    if any(definition.get(key) != value for key, value in changes.items()):
        definition |= changes
        tokenizer = shared_library(json_bytes(definition))
        if moved := [content for content in added if tokenizer.token_to_id(content) != vocab[content]]:
            raise InputError(f"its ids have gaps, so its config cannot add {moved[0]!r}. Put that in the vocabulary.")
    spelt = [token for token in sorted(specials) if vocab.get(token) != unk_id and _text_gives(tokenizer, token)]
    if spelt:
        definition["pre_tokenizer"] = _breaking(definition, spelt)

    ordinary = f"The end token {eos!r} is an ordinary token, so text can hold it too."
    header = Header(
        kind="huggingface",
        eos=eos,
        eos_id=vocab[eos],
        vocab_size=max(vocab.values()) + 1,
        bos_id=vocab[start] if (start := roles["bos"] or roles["cls"]) else None,
        pad_id=vocab[roles["pad"]] if roles["pad"] else None,
        unk_id=unk_id,
        note=" ".join(filter(None, [config.growth(own, vocab), ordinary * (eos not in specials)])) or None,
    )
    template_keys, template_files = config.chat_templates()
    kept = _kept_keys(definition, config) | config.special_token_keys() | template_keys
    return header.beside({DEFINITION: json_bytes(definition), CONFIG: config_file(roles, **kept), **template_files})


def _configured_steps(definition: Mapping[str, Any], config: Config) -> dict[str, Any]:
    """The stages in which transformers lets a config overrule the file. Its general class lets it overrule none."""
    if config.class_name in GENERAL_CLASSES:
        return {}
    normalizer, splitter = (definition.get(stage) or {} for stage in ("normalizer", "pre_tokenizer"))
    add_space, legacy = config.switch("add_prefix_space"), config.switch("legacy")
    if normalizer.get("type") == "BertNormalizer":
        switches = {setting: config.switch(key) for key, setting in _BERT_KEYS.items()}
        return {"normalizer": normalizer | {key: value for key, value in switches.items() if value is not None}}
    if splitter.get("type") == "ByteLevel" and add_space is not None:
        return {"pre_tokenizer": prepending(splitter, "always" if add_space else "never")}
    if config.class_name != "LlamaTokenizer":
        return {}
    older = not splitter and any(step["type"] == "Prepend" for step in steps_of(definition, "normalizer"))
    if older and add_space is False:
        return {"normalizer": without_added_space(definition)["normalizer"]}
    if older and legacy is False:
        metaspace = {"type": "Metaspace", "replacement": "\u2581", "prepend_scheme": "first", "split": False}
        return {"normalizer": None, "pre_tokenizer": metaspace}
    if splitter.get("type") != "Metaspace":
        return {}
    if add_space is False or (add_space is None and prepends(splitter) == "never"):
        return {"pre_tokenizer": prepending(splitter, "never")}
    stays = legacy is None and prepends(splitter) != "never"
    return {} if stays else {"pre_tokenizer": prepending(splitter, "always" if legacy else "first")}


def _kept_keys(definition: Mapping[str, Any], config: Config) -> dict[str, Any]:
    """What the original's config says, and what its class would have said, since a release names the general one."""
    implied: dict[str, Any] = {}
    has_segments = (definition.get("normalizer") or {}).get("type") == "BertNormalizer"
    if has_segments and config.class_name not in (*GENERAL_CLASSES, "DistilBertTokenizer", "MPNetTokenizer"):
        implied["model_input_names"] = ["input_ids", "token_type_ids", "attention_mask"]
    if config.class_name in _PADDED_AT_START:
        implied["padding_side"] = "left"
    return implied | {key: config.keys[key] for key in _KEPT if key in config.keys}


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


def _breaking(definition: Mapping[str, Any], tokens: list[str]) -> dict[str, Any]:
    """The pre-tokenizer, then a cut after the first character of each of these spellings.

    A Unigram model lists its special tokens among its pieces, so text would give their ids. Other text keeps its ids.
    """
    cut = split_step("|".join(f"{literal(token[0])}(?={literal(token[1:])})" for token in tokens), "MergedWithPrevious")
    return sequence("pre_tokenizer", [*steps_of(definition, "pre_tokenizer"), cut])
