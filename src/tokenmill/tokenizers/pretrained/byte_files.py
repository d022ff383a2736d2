"""Byte BPEs in other forms than a `tokenizer.json`: vocab.json with merges.txt, tiktoken's ranks, and tekken.json.

Each becomes the definition that a `tokenizer.json` would hold, so that a release has only that form.
"""

import base64
import binascii
import re
from collections.abc import Mapping, Sequence
from typing import Any, TypeAlias, get_args

import msgspec

from tokenmill.core.errors import InputError
from tokenmill.tokenizers.bpe.byte_level import ALPHABET, BYTE_LEVEL, pre_tokenizer, visible
from tokenmill.tokenizers.bpe.splits import STAGES, Stages
from tokenmill.tokenizers.definition.config import Config
from tokenmill.tokenizers.export import DEFINITION, special_entries
from tokenmill.tokenizers.settings import SplitName

Definition: TypeAlias = dict[str, Any]
Specials: TypeAlias = Sequence[str] | Mapping[str, int]

_RANKS = re.compile(rb"(?:\xef\xbb\xbf)?(?:[A-Za-z0-9+/]{2}==[ \t]\d+[ \t]*[\r\n]+){16}")
_END = "<|endoftext|>"
_ROBERTAS_SPECIALS = ("<s>", "</s>", "<pad>", "<unk>", "<mask>")
_LIKE_ROBERTA = ("RobertaTokenizer", "BartTokenizer", "LongformerTokenizer", "LEDTokenizer")
_LIKE_GPT2 = ("GPT2Tokenizer", "CodeGenTokenizer", *_LIKE_ROBERTA)
_QWEN = "Qwen2Tokenizer"
_NORMALIZERS = {"qwen": {"type": "NFC"}}
"""A rank file does not say that its tokenizer normalises text, but the name of its split does."""
_MOST_UNMADE = 0.05  # special tokens and padding
# A tekken.json up to version 7 does not list its special tokens, which are these.
_TEKKEN_SPECIALS = (
    *("<unk>", "<s>", "</s>", "[INST]", "[/INST]", "[AVAILABLE_TOOLS]", "[/AVAILABLE_TOOLS]", "[TOOL_RESULTS]"),
    *("[/TOOL_RESULTS]", "[TOOL_CALLS]", "[IMG]", "<pad>", "[IMG_BREAK]", "[IMG_END]", "[PREFIX]", "[MIDDLE]"),
    *("[SUFFIX]", "[SYSTEM_PROMPT]", "[/SYSTEM_PROMPT]", "[TOOL_CONTENT]"),
)


def is_rank_file(data: bytes) -> bool:
    return bool(_RANKS.match(data))


def from_ranks(data: bytes, split: SplitName | None, specials: Specials) -> Definition:
    """Each line is a token in base64 and its rank, which is its id."""
    needs = {
        f"tokenizer.split to its pattern ({', '.join(get_args(SplitName))})": split,
        'tokenizer.special_tokens to its further ids, such as {"<|endoftext|>": 100257}': specials,
    }
    if split is None or not specials:
        lacking = ", and ".join(what for what, given in needs.items() if not given)
        raise InputError(
            "a tiktoken rank file, which holds neither a split pattern nor special tokens. "
            f"Set {lacking}. Or give the model's {DEFINITION}."
        )
    vocab: dict[str, int] = {}
    for number, line in enumerate(data.removeprefix(b"\xef\xbb\xbf").splitlines(), 1):
        if not (words := line.split()):
            continue
        try:
            encoded, digits = words
            token, rank = visible(base64.b64decode(encoded, validate=True)), int(digits)
        except ValueError:
            raise InputError(f"line {number} is not a token in base64 and its rank. Use an intact copy.") from None
        if vocab.setdefault(token, rank) != rank:
            raise InputError(f"line {number} lists a token again, with another rank. Use an intact copy.")
    definition = _definition(vocab, _merges_of(vocab), STAGES[split], specials, ignore_merges=True)
    return definition | {"normalizer": _NORMALIZERS.get(split)}


class _TekkenConfig(msgspec.Struct):
    pattern: str
    default_vocab_size: int
    default_num_special_tokens: int


class _TekkenToken(msgspec.Struct):
    rank: int
    token_bytes: str = ""
    token_str: str | None = None


class _Tekken(msgspec.Struct):
    config: _TekkenConfig
    vocab: list[_TekkenToken]
    special_tokens: list[_TekkenToken] | None = None


def from_tekken(content: Mapping[str, Any]) -> Definition:
    """The special ids come first, and the ranks follow as far as the vocabulary's size."""
    try:
        tekken = msgspec.convert(content, _Tekken)
        reserved, size = tekken.config.default_num_special_tokens, tekken.config.default_vocab_size
        used = (token for token in tekken.vocab if token.rank + reserved < size)
        vocab = {visible(base64.b64decode(token.token_bytes, validate=True)): token.rank + reserved for token in used}
    except (msgspec.ValidationError, binascii.Error) as error:
        raise InputError(f"a damaged tekken.json ({error}). Use an intact copy.") from None
    if len(vocab) != size - reserved or not 0 <= reserved <= len(vocab):
        raise InputError("a tekken.json whose tokens do not fill its default_vocab_size. Use an intact copy.")
    listed = {token.rank: token.token_str for token in tekken.special_tokens or ()} or dict(enumerate(_TEKKEN_SPECIALS))
    specials = {listed.get(number) or f"<SPECIAL_{number}>": number for number in range(reserved)}
    definition = _definition(vocab, _merges_of(vocab), (tekken.config.pattern,), specials, ignore_merges=True)
    return definition | {"post_processor": _starting_with("<s>", specials["<s>"]) if "<s>" in specials else None}


def from_vocabulary(
    vocab: dict[str, int], merges: str, config: Config, split: SplitName | None, specials: Specials
) -> Definition:
    """Without a `split` the files are read as GPT-2's are, or as the config's class reads them."""
    if split is None:
        config.refuse(["auto_map"], [*_LIKE_GPT2, _QWEN], f"Give the model's {DEFINITION}, or set tokenizer.split.")
    if ALPHABET[ord(" ")] not in vocab or sum(token.endswith(("</w>", "@@")) for token in vocab) > len(vocab) / 10:
        raise InputError(
            f"a BPE of words or characters, whose files do not say how to cut text. Give its {DEFINITION}."
        )
    pairs = []
    for number, line in enumerate(re.split(r"\r\n?|\n", merges), 1):
        if (pair := line.split()) and not line.startswith("#version"):
            if len(pair) != 2 or not all(token in vocab for token in (*pair, "".join(pair))):
                raise InputError(
                    f"line {number} of the merges beside it is not two tokens that make a third in this vocabulary. "
                    "Use files that belong together."
                )
            pairs.append(pair)
    if (unmade := len(vocab.keys() - map("".join, pairs) - set(ALPHABET))) > len(vocab) * _MOST_UNMADE:
        raise InputError(
            f"no merge makes {unmade:,} of its {len(vocab):,} tokens, so the merges beside it are probably cut short. "
            f"Use an intact copy, or the model's {DEFINITION}."
        )
    split = split or ("qwen" if config.class_name == _QWEN else "gpt2")
    is_roberta = config.class_name in (*_LIKE_ROBERTA, None) and "<s>" in vocab and "</s>" in vocab
    usual = _ROBERTAS_SPECIALS if is_roberta else (_END,)  # RoBERTa lists GPT-2's end token too, but never uses it
    definition = _definition(vocab, pairs, STAGES[split], specials, usual)
    definition["normalizer"] = _NORMALIZERS.get("qwen" if config.class_name == _QWEN else split)
    if is_roberta:
        frame = {"cls": ["<s>", vocab["<s>"]], "sep": ["</s>", vocab["</s>"]], "trim_offsets": True}
        definition["post_processor"] = {"type": "RobertaProcessing", **frame, "add_prefix_space": False}
    elif config.switch("add_bos_token") and (start := config.token("bos") or _END) in vocab:
        definition["post_processor"] = _starting_with(start, vocab[start])
    return definition


def _merges_of(vocab: Mapping[str, int]) -> list[list[str]]:
    """tiktoken joins any two neighbours that spell a token, the lowest rank first."""
    if lacking := [byte for byte, name in enumerate(ALPHABET) if name not in vocab]:
        raise InputError(f"it has no token for the byte {lacking[0]:#04x}, so it is not whole. Use an intact copy.")
    if min(vocab.values()) < 0 or len(set(vocab.values())) < len(vocab):
        raise InputError("two of its tokens have one rank, or a rank is negative. Use an intact copy.")
    tokens = sorted(vocab, key=vocab.__getitem__)
    cuts = ((token, at) for token in tokens for at in range(1, len(token)))
    return [[token[:at], token[at:]] for token, at in cuts if token[:at] in vocab and token[at:] in vocab]


def _definition(
    vocab: dict[str, int],
    merges: list[list[str]],
    stages: Stages,
    specials: Specials,
    usual: Sequence[str] = (),
    *,
    ignore_merges: bool = False,
) -> Definition:
    """Special tokens join the vocabulary, or the library would number them itself. `usual` ones are in it already."""
    vocab, taken = dict(vocab), {number: token for token, number in vocab.items()}
    free = max(taken) + 1
    for token in specials:
        number = specials[token] if isinstance(specials, Mapping) else vocab.get(token, free)
        if vocab.setdefault(token, number) != number or taken.setdefault(number, token) != token:
            raise InputError(
                f"the special token {token!r} cannot have the id {number}, since the token or the id is in use. "
                f"Correct tokenizer.special_tokens: the first free id is {free}."
            )
        free = max(free, number + 1)
    return {
        "version": "1.0",
        "added_tokens": special_entries({*specials, *(token for token in usual if token in vocab)}, vocab),
        "normalizer": None,
        "pre_tokenizer": pre_tokenizer(stages),
        "post_processor": None,
        "decoder": BYTE_LEVEL,
        "model": {"type": "BPE", "ignore_merges": ignore_merges, "vocab": vocab, "merges": merges},
    }


def _starting_with(token: str, number: int) -> Definition:
    """The step that puts this token before each text."""
    first, second = (
        [{"SpecialToken": {"id": token, "type_id": segment}}, {"Sequence": {"id": name, "type_id": segment}}]
        for segment, name in enumerate("AB")
    )
    listed = {token: {"id": token, "ids": [number], "tokens": [token]}}
    return {"type": "TemplateProcessing", "single": first, "pair": first + second, "special_tokens": listed}
