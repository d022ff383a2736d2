"""Each shape of BPE in a `tokenizer.json` gets the library's ids, from the kernel if the shape is known.

The guard would hide a wrong id by giving way, so every test also checks which engine did the work.
"""

import json
import random
import unicodedata
from functools import cache

import pytest
import tokenizers
from hypothesis import given
from hypothesis import strategies as st

from tests.tokenizers import plain
from tokenmill.core.ragged import Texts
from tokenmill.tokenizers import kinds
from tokenmill.tokenizers.base import AddedToken
from tokenmill.tokenizers.bpe.byte_level import ALPHABET, BYTE_LEVEL, visible
from tokenmill.tokenizers.bpe.splits import STAGES
from tokenmill.tokenizers.definition.adopting import adopt, open_definition
from tokenmill.tokenizers.definition.config import Config
from tokenmill.tokenizers.definition.steps import sequence
from tokenmill.tokenizers.export import added_entry, split_step
from tokenmill.tokenizers.settings import BpeSpec

# No merge may make a special token: text would have to be cut there, by a step that only the library has.
CORPUS = [document.replace(">", "") for document in plain.prose(100) + plain.hard(1500)]
UNSEEN = plain.prose(30, 1) + plain.hard(2000, 1) + plain.awkward(300, 1)
BYTES_ONLY = BYTE_LEVEL | {"use_regex": False}
NFC = {"type": "NFC"}
SPACE = "\u2581"
MARK_SPACES = {"type": "Replace", "pattern": {"String": " "}, "content": SPACE}


@cache
def _trained(split):
    return plain.trained(BpeSpec(vocab_size=1200, split=split), CORPUS)["tokenizer.json"]


def of_bytes(split="gpt2", **steps):
    return json.loads(_trained(split)) | steps


@cache
def _trained_on_characters(split):
    learner = tokenizers.Tokenizer(tokenizers.models.BPE(byte_fallback=True, fuse_unk=True, unk_token="<unk>"))
    learner.pre_tokenizer = tokenizers.pre_tokenizers.Metaspace(split=split)
    first = ["<unk>", "</s>", *(f"<0x{byte:02X}>" for byte in range(256))]
    trainer = tokenizers.trainers.BpeTrainer(
        vocab_size=900, special_tokens=first, limit_alphabet=150, show_progress=False
    )
    learner.train_from_iterator(CORPUS, trainer)
    return learner.to_str()


def of_characters(split=True, **steps):
    definition = json.loads(_trained_on_characters(split))
    return definition | {"added_tokens": definition["added_tokens"][:2], "pre_tokenizer": None} | steps


def with_merge(definition, left, right):
    definition["model"]["vocab"].setdefault(left + right, len(definition["model"]["vocab"]))
    definition["model"]["merges"].insert(0, [left, right])
    return definition


def with_added(definition, *tokens):
    vocab = definition["model"]["vocab"]
    new = [content for content, _ in tokens if content not in vocab]
    ids = vocab | {content: number for number, content in enumerate(new, len(vocab))}
    entries = (AddedToken(content, ids[content], **{"special": False} | flags) for content, flags in tokens)
    return definition | {"added_tokens": [*definition["added_tokens"], *map(added_entry, entries)]}


def splitters(*steps):
    return sequence("pre_tokenizer", list(steps))


def metaspace(when, split):
    return {"type": "Metaspace", "replacement": SPACE, "prepend_scheme": when, "split": split}


def checked(definition, documents=UNSEEN, engine="tokenmill"):
    files = adopt(definition, Config(), None)
    ours, library = kinds.load_tokenizer(files), open_definition(files["tokenizer.json"])
    expected = [encoding.ids for encoding in library.encode_batch_fast(documents, add_special_tokens=False)]
    assert ours.encode_texts(Texts.of(documents)).tolist() == expected
    assert ours.engine == engine, ours.slow_because
    return ours


@pytest.mark.slow
@pytest.mark.parametrize("split", STAGES)
def test_every_split(split):
    assert checked(of_bytes(split)).keeps_characters


@pytest.mark.parametrize("individual", [True, False])
def test_digits_that_are_split_first(individual):
    numerals = [f"a{chr(code)}1 {chr(code)}." for code in (0x10D40, 0x11F50, 0x116D0, 0x1D2C0, 0x1E5F1, 0x11DE0)]
    digits = {"type": "Digits", "individual_digits": individual}
    checked(of_bytes(pre_tokenizer=splitters(digits, BYTE_LEVEL)), UNSEEN + numerals)


def test_a_split_that_removes_all_but_its_matches():
    step = split_step(STAGES["gpt4"][0], "Removed") | {"invert": True}
    checked(of_bytes("gpt4", pre_tokenizer=splitters(step, BYTES_ONLY)))


def test_nfc_follows_the_librarys_older_tables():
    marks = [mark for mark in map(chr, range(0x300, 0x20000)) if unicodedata.combining(mark)]
    decomposed = [
        unicodedata.normalize("NFD", chr(code)) for code in range(0xC0, 0x20000) if not 0xAC40 < code < 0xE000
    ]
    documents = [
        *(f"a{mark}\u0323 o{mark}\u0301 e\u0315{mark}\n{mark}" for mark in marks),
        *(one for one in decomposed if one[1:]),
    ]
    ours = checked(of_bytes(normalizer=NFC), UNSEEN + documents)
    assert ours.decode(ours.encode("a\u07fd\u0301")) != unicodedata.normalize("NFC", "a\u07fd\u0301")


@pytest.mark.parametrize("ignore_merges", [True, False])
def test_tokens_that_no_merge_makes(ignore_merges):
    definition, words = of_bytes("gpt4"), [" zebra", "文中字", "字" * 7, "é"]
    for word in words:
        definition["model"]["vocab"].setdefault(visible(word.encode()), len(definition["model"]["vocab"]))
    definition["model"]["ignore_merges"] = ignore_merges
    rng = random.Random(0)
    documents = ["".join(rng.choices([*words, "字", "文", "1", " ", "。"], k=5)) for _ in range(500)]
    assert (len(checked(definition, UNSEEN + documents).encode(" zebra")) == 1) == ignore_merges


@pytest.mark.parametrize("seed", range(3))
def test_merges_in_any_order_and_listed_twice(seed):
    definition, rng = of_bytes(), random.Random(seed)
    definition["model"]["merges"] += rng.sample(definition["model"]["merges"], 100)
    rng.shuffle(definition["model"]["merges"])
    checked(definition)


def test_merges_written_as_lines():
    definition = of_bytes()
    definition["model"]["merges"] = list(map(" ".join, definition["model"]["merges"]))
    checked(definition)


@pytest.mark.parametrize("unknown", [None, "!"])
def test_a_vocabulary_that_lacks_some_bytes(unknown):
    definition = of_bytes()
    for byte in (0x04, 0x06, 0xF1):
        definition["model"]["vocab"][f"lost{byte}"] = definition["model"]["vocab"].pop(ALPHABET[byte])
    definition["model"]["unk_token"] = unknown
    assert not checked(definition, [*UNSEEN, "t\x04he", "a\U00040000b"]).keeps_characters


_CONTENTS = ["<a>", "<a>>", "a>", "  ", "   ", "\n", "b", "é", "中文", "> "]
_FLAGS = st.fixed_dictionaries(
    {"special": st.booleans(), "normalized": st.booleans()}
    | dict.fromkeys(["lstrip", "rstrip", "single_word"], st.sampled_from([False] * 5 + [True]))
)


@pytest.mark.slow
@pytest.mark.parametrize("shape", ["bytes", "NFC", "Metaspace", "no first space"])
@given(st.dictionaries(st.sampled_from(_CONTENTS), _FLAGS, min_size=1, max_size=4), st.integers())
def test_added_tokens_of_every_kind(shape, tokens, seed):
    if shape in ("bytes", "NFC"):
        definition = of_bytes(normalizer=NFC if shape == "NFC" else None)
    else:
        definition = of_characters(pre_tokenizer=metaspace("first" if shape == "Metaspace" else "never", False))
        tokens = {content: flags for content, flags in tokens.items() if " " not in content or not flags["normalized"]}
        tokens |= {"中文": tokens["中文"] | {"special": False}} if "中文" in tokens else {}
    # The library itself fails when a token of whitespace strips whitespace.
    tokens = {
        one: flags | {"lstrip": False, "rstrip": False} if one.isspace() else flags for one, flags in tokens.items()
    }
    rng, scraps = random.Random(seed), [*_CONTENTS, " ", "e\u0301", "\u0338", "<", "the", "文", SPACE]
    documents = ["".join(rng.choices(scraps, k=rng.randrange(7))) for _ in range(200)]
    checked(with_added(definition, *tokens.items()), documents)


@pytest.mark.slow
@pytest.mark.parametrize(
    "steps",
    [
        *(
            {"pre_tokenizer": metaspace(when, split)}
            for when in ("first", "always", "never")
            for split in (False, True)
        ),
        {"normalizer": sequence("normalizer", [{"type": "Prepend", "prepend": SPACE}, MARK_SPACES])},
        {"normalizer": MARK_SPACES},
        {
            "normalizer": MARK_SPACES,
            "pre_tokenizer": split_step("", "MergedWithPrevious") | {"pattern": {"String": " "}},
        },
    ],
)
def test_what_sentencepieces_bpe_becomes(steps):
    ours = checked(with_merge(with_merge(of_characters(**steps), SPACE, SPACE), "e", SPACE))
    bare = ours.encode_bare(Texts.of(["the tea"])).values.tolist()
    assert "".join(map(ours._library.id_to_token, bare)) == f"the{SPACE}tea"


def _model_with(**keys):
    definition = of_bytes()
    definition["model"] |= keys
    return definition


@pytest.mark.parametrize(
    ("make", "reason"),
    [
        (lambda: of_bytes(normalizer={"type": "NFKC"}), "NFKC step"),
        (lambda: of_bytes(pre_tokenizer=BYTE_LEVEL | {"add_prefix_space": True}), "space before each text"),
        (lambda: of_bytes(pre_tokenizer=BYTES_ONLY), "split pattern"),
        (lambda: of_bytes(pre_tokenizer=splitters(split_step(r"\w+"), BYTES_ONLY)), "split pattern"),
        (lambda: of_bytes(pre_tokenizer=splitters(split_step(STAGES["gpt4"][0], "Contiguous"), BYTES_ONLY)), "Split"),
        (lambda: of_bytes(pre_tokenizer=splitters({"type": "Punctuation"}, BYTE_LEVEL)), "Punctuation step"),
        (lambda: of_bytes(pre_tokenizer=splitters(BYTE_LEVEL, {"type": "Whitespace"})), "after ByteLevel"),
        (lambda: _model_with(end_of_word_suffix="</w>"), "end_of_word_suffix"),
        (lambda: of_bytes(pre_tokenizer={"type": "Whitespace"}), "neither a byte BPE"),
        (lambda: of_characters(split=False, pre_tokenizer=metaspace("first", False)), "spaces inside"),
        (lambda: of_characters(normalizer={"type": "Lowercase"}, pre_tokenizer=metaspace("first", True)), "Lowercase"),
    ],
)
def test_another_shape_goes_to_the_library_with_a_reason(make, reason):
    assert reason in checked(make(), UNSEEN[:200], "tokenizers").slow_because
