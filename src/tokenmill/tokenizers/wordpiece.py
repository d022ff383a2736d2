"""BERT's WordPiece, trained or from a vocabulary file. Either way the result is a `tokenizer.json`."""

import re
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
import tokenizers
from tokenizers import normalizers, pre_tokenizers

from tokenmill.errors import InputError
from tokenmill.ragged import Texts
from tokenmill.tokenizers.base import Files, Tally, code_points, size_error, slices
from tokenmill.tokenizers.export import added_token
from tokenmill.tokenizers.pretrained import adopting
from tokenmill.tokenizers.settings import WordPieceSpec

DEFAULT_SIZE = 32_000

_SPECIALS = ("[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]")
_LONGEST_WORD = 100
_SLICE = 1 << 21


def tally(spec: WordPieceSpec, texts: Texts) -> Tally:
    return {"text": texts.values, "offsets": texts.offsets}


def fit(spec: WordPieceSpec, tallies: Iterable[Tally]) -> Files:
    sample = [some for part in tallies for some in slices(Texts(part["text"], part["offsets"]), _SLICE)]
    learner = tokenizers.Tokenizer(tokenizers.models.WordPiece())
    learner.normalizer = normalizers.BertNormalizer(lowercase=spec.lowercase)
    # Longer words are unknown whatever is learnt, and would take quadratic time.
    too_long = pre_tokenizers.Split(tokenizers.Regex(f"\\A.{{{_LONGEST_WORD + 1},}}"), "removed")
    learner.pre_tokenizer = pre_tokenizers.Sequence([pre_tokenizers.BertPreTokenizer(), too_long])
    specials = list(dict.fromkeys([*_SPECIALS, spec.eos or "[SEP]"]))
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
    return adopting.adopt(_definition(vocab, specials, spec.lowercase), {}, spec.eos)


def adopt(vocab: Mapping[str, int], lowercase: bool | None, eos: str | None) -> Files:
    """The saved form of a vocabulary file. Unless told, it lower-cases if only bracketed entries have capitals."""
    if "[UNK]" not in vocab:
        raise InputError("this vocabulary has no [UNK], which WordPiece needs. Add it, or give another file.")
    if lowercase is None:
        lowercase = all(token == token.lower() for token in vocab if not re.fullmatch(r"\[.+\]|<.+>", token))
    specials = [token for token in (*_SPECIALS, "<|endoftext|>", "</s>") if token in vocab]
    return adopting.adopt(_definition(vocab, specials, lowercase), {}, eos)


def _continuations(learner: tokenizers.Tokenizer, sample: list[Texts]) -> list[str]:
    """`##c` for each of the sample's characters that can stand inside a word."""
    seen = np.zeros(0x110000, bool)
    for some in sample:
        seen[code_points(some)] = True
    probe = learner.normalizer.normalize_str(" ".join(f"a{chr(code)}" for code in np.flatnonzero(seen).tolist()))
    words = learner.pre_tokenizer.pre_tokenize_str(probe)
    return sorted({f"##{character}" for word, _ in words for character in word[1:]})


def _definition(vocab: Mapping[str, int], specials: list[str], lowercase: bool) -> dict[str, Any]:
    frame = {role: [token, vocab[token]] for role, token in (("cls", "[CLS]"), ("sep", "[SEP]")) if token in vocab}
    return {
        "version": "1.0",
        "added_tokens": [added_token(token, vocab[token]) for token in sorted(specials, key=vocab.__getitem__)],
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
            "unk_token": "[UNK]",
            "continuing_subword_prefix": "##",
            "max_input_chars_per_word": _LONGEST_WORD,
            "vocab": dict(sorted(vocab.items(), key=lambda entry: entry[1])),
        },
    }
