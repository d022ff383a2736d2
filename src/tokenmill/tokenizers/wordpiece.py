"""BERT's WordPiece, trained or from a vocabulary file. Either way the result is a `tokenizer.json`."""

import re
from collections.abc import Iterable, Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import tokenizers
from tokenizers import normalizers, pre_tokenizers

from tokenmill.core.errors import InputError
from tokenmill.core.ragged import Texts
from tokenmill.tokenizers.base import AFTER_WORD, Files, Tally, code_points, size_error, slices
from tokenmill.tokenizers.cuts import cut_at
from tokenmill.tokenizers.definition import adopting
from tokenmill.tokenizers.definition.config import Config
from tokenmill.tokenizers.export import CONFIG, special_entries
from tokenmill.tokenizers.settings import WordPieceSpec

DEFAULT_SIZE = 32_000

_SPECIALS = ("[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]")
_LONGEST_WORD = 100
_SLICE = 1 << 21

# The classes that are BERT's under another name. Others cut words in their own way, or frame a text with other tokens.
_MODELS = "Bert ConvBert DistilBert Electra LayoutLM Lxmert MobileBert SqueezeBert"
_ENCODERS = "DPRContextEncoder DPRQuestionEncoder DPRReader"
_CLASSES = [f"{model}Tokenizer" for model in f"{_MODELS} {_ENCODERS}".split()]
_REMEDY = f"Give the model's tokenizer.json. For plain WordPiece, put the file in a folder with no {CONFIG}."


def tally(spec: WordPieceSpec, texts: Texts) -> Tally:
    return {"text": texts.values, "offsets": texts.offsets}


def fit(spec: WordPieceSpec, tallies: Iterable[Tally]) -> Files:
    # A tally is a view of its file, and would keep that open.
    parts = (Texts(part["text"].copy(), part["offsets"].copy()) for part in tallies)
    sample = [some for texts in parts for some in slices(cut_at(texts, AFTER_WORD), _SLICE)]
    learner = tokenizers.Tokenizer(tokenizers.models.WordPiece())
    learner.normalizer = normalizers.BertNormalizer(lowercase=spec.lowercase)
    # Longer words are unknown whatever is learnt, and would take quadratic time.
    too_long = pre_tokenizers.Split(tokenizers.Regex(f"\\A.{{{_LONGEST_WORD + 1},}}"), "removed")
    learner.pre_tokenizer = pre_tokenizers.Sequence([pre_tokenizers.BertPreTokenizer(), too_long])
    specials = list(dict.fromkeys([*_SPECIALS, spec.eos or "[SEP]", *spec.special_tokens]))
    trainer = tokenizers.trainers.WordPieceTrainer(
        vocab_size=spec.vocab_size or DEFAULT_SIZE,
        # Left to itself the trainer numbers these in hash order, and breaks ties by their numbers.
        special_tokens=[*specials, *_continuations(learner, sample)],
        show_progress=False,
    )
    learner.train_from_iterator((text for some in sample for text in some.strings()), trainer)
    vocab = learner.get_vocab(with_added_tokens=False)
    if spec.vocab_size not in (None, len(vocab)):
        raise size_error(spec.vocab_size or 0, len(vocab))
    return adopting.adopt(_definition(vocab, specials, spec.lowercase, Config()), Config(), spec.eos)


def adopt(vocab: Mapping[str, int], config: Config, lowercase: bool | None, eos: str | None) -> Files:
    """The saved form of a vocabulary file. Unless told, it lower-cases if only bracketed entries have capitals."""
    config.refuse(("auto_map", "never_split"), _CLASSES, _REMEDY)
    if config.switch("do_basic_tokenize") is False:
        raise config.refusal("do_basic_tokenize", _REMEDY)
    if (unknown := config.token("unk") or "[UNK]") not in vocab:
        raise InputError(f"this vocabulary has no {unknown}, which WordPiece needs. Add it, or give another file.")
    if lowercase is None:
        lowercase = config.switch("do_lower_case")
    if lowercase is None:
        words = (token for token in vocab if not re.fullmatch(r"\[.+\]|<.+>", token))
        lowercase = config.class_name in _CLASSES or all(word == word.lower() for word in words)
    specials = [token for token in (*_SPECIALS, "<|endoftext|>", "</s>") if token in vocab]
    config = replace(config, keys={**config.keys, "do_lower_case": lowercase})
    return adopting.adopt(_definition(vocab, specials, lowercase, config), config, eos)


def _continuations(learner: tokenizers.Tokenizer, sample: list[Texts]) -> list[str]:
    """`##c` for each of the sample's characters that can stand inside a word."""
    seen = np.zeros(0x110000, bool)
    for some in sample:
        seen[code_points(some)] = True
    probe = learner.normalizer.normalize_str(" ".join(f"a{chr(code)}" for code in np.flatnonzero(seen).tolist()))
    words = learner.pre_tokenizer.pre_tokenize_str(probe)
    return sorted({f"##{character}" for word, _ in words for character in word[1:]})


def _definition(vocab: Mapping[str, int], specials: list[str], lowercase: bool, config: Config) -> dict[str, Any]:
    tokens = {role: config.token(role) or f"[{role.upper()}]" for role in ("cls", "sep", "unk")}
    frame = {role: [tokens[role], vocab[tokens[role]]] for role in ("cls", "sep") if tokens[role] in vocab}
    return {
        "version": "1.0",
        "added_tokens": special_entries(specials, vocab),
        "normalizer": {
            "type": "BertNormalizer",
            "clean_text": True,
            "handle_chinese_chars": True,
            "strip_accents": None,
            "lowercase": lowercase,
        },
        "pre_tokenizer": {"type": "BertPreTokenizer"},
        "post_processor": {"type": "BertProcessing", **frame} if len(frame) == 2 else None,
        "decoder": {"type": "WordPiece", "prefix": "##", "cleanup": True},
        "model": {
            "type": "WordPiece",
            "unk_token": tokens["unk"],
            "continuing_subword_prefix": "##",
            "max_input_chars_per_word": _LONGEST_WORD,
            "vocab": dict(sorted(vocab.items(), key=lambda entry: entry[1])),
        },
    }
