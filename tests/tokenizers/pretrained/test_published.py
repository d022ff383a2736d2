"""The tokenizers that today's models use get their reference's ids from our kernels."""

import json
import shutil

import pytest
import sentencepiece
from huggingface_hub import hf_hub_download
from tokenizers import normalizers

from tests.support import published
from tests.tokenizers import plain
from tokenmill.core.ragged import Texts
from tokenmill.tokenizers import kinds
from tokenmill.tokenizers.deletions import deleted_characters
from tokenmill.tokenizers.settings import FileSpec, PretrainedSpec

pytestmark = pytest.mark.services

WITH_ADDED = ["<think>a</think>", "<think>\u0338", "|||IP_ADDRESS|||", "a [unused0] [MASK]", f"a{' ' * 61}b", "t\x04he"]
DOCUMENTS = [*plain.hard(6000), *plain.awkward(1000), *plain.prose(50), *WITH_ADDED, json.__doc__]


def load(path, **keys):
    return kinds.load_tokenizer(kinds.obtain(FileSpec(path=str(path), **keys), "/"))


def by_kernel(tokenizer, documents=DOCUMENTS):
    ids = tokenizer.encode_texts(Texts.of(documents)).tolist()
    assert tokenizer.engine == "tokenmill", tokenizer.slow_because
    return ids


@pytest.mark.parametrize("name", published.BYTE_BPES)
def test_a_byte_bpe(name):
    ours = kinds.load_tokenizer(published.obtain(name))
    assert by_kernel(ours) == published.by_library(published.definition(name), DOCUMENTS)


def test_the_characters_that_smollm2_deletes_are_counted():
    ours = kinds.load_tokenizer(kinds.obtain(PretrainedSpec(pretrained=published.ON_THE_HUB["SmolLM2"]), "."))
    texts = Texts.of(["".join(map(chr, range(0x500))), "a\x04"])
    assert deleted_characters(ours, texts) == dict.fromkeys("\x06\x13\x14\x16\x1d", 1) | {"\x04": 2}


@pytest.mark.parametrize(("name", "split"), [("Llama 3", "llama3"), ("Llama 4", "o200k"), ("Qwen", "qwen")])
def test_a_rank_file_gives_the_ids_of_tiktoken(name, split):
    theirs, documents = published.by_tiktoken(name), published.assigned(DOCUMENTS)
    ours = load(published.makers_file(published.RANK_FILES[name]), split=split, special_tokens=[published.END])
    # Qwen's own code normalises a text before tiktoken gets it.
    given = [normalizers.NFC().normalize_str(text) for text in documents] if split == "qwen" else documents
    assert by_kernel(ours, documents) == list(map(theirs.encode_ordinary, given))
    assert ours.eos_id == theirs.n_vocab == ours.vocab_size - 1


def test_a_tekken_file_numbers_its_special_tokens_first():
    theirs, documents = published.by_tiktoken("tekken"), published.assigned(DOCUMENTS)
    ours = load(published.makers_file(published.RANK_FILES["tekken"]))
    assert by_kernel(ours, documents) == [[1000 + rank for rank in theirs.encode_ordinary(one)] for one in documents]
    assert (ours.bos_id, ours.eos_id, ours.token_id("[INST]"), ours.vocab_size) == (1, 2, 3, 131_072)


@pytest.mark.parametrize("model", ["openai-community/gpt2", "FacebookAI/roberta-base"])
def test_a_vocabulary_with_its_merges_is_the_models_tokenizer(model, tmp_path):
    for name in ("vocab.json", "merges.txt"):
        shutil.copy(hf_hub_download(model, name), tmp_path / name)
    ours, whole = load(tmp_path), kinds.load_tokenizer(kinds.obtain(PretrainedSpec(pretrained=model), "."))
    assert by_kernel(ours) == published.by_library(hf_hub_download(model, "tokenizer.json"), DOCUMENTS)
    assert (ours.eos_id, ours.vocab_size, ours.template(True)) == (whole.eos_id, whole.vocab_size, whole.template(True))


@pytest.mark.parametrize("name", published.MISTRAL_MODELS)
def test_mistrals_model(name, tmp_path):
    path, documents = published.mistral_model(name, tmp_path), [*DOCUMENTS, "a[REFERENCE_DOC_3] [INST]"]
    assert by_kernel(load(path), documents) == sentencepiece.SentencePieceProcessor(str(path)).encode(documents)


def test_mistrals_model_as_json():
    ours = kinds.load_tokenizer(published.obtain(published.MISTRAL_JSON))
    assert by_kernel(ours) == published.by_library(published.definition(published.MISTRAL_JSON), DOCUMENTS)


@pytest.mark.parametrize(
    ("model", "name"),
    [("google-t5/t5-small", "spiece.model"), ("FacebookAI/xlm-roberta-base", "sentencepiece.bpe.model")],
)
def test_a_unigram_model_that_normalises(model, name, tmp_path):
    path = shutil.copy(hf_hub_download(model, name), tmp_path / "a.model")
    documents = [*DOCUMENTS, " ".join(DOCUMENTS)]
    assert by_kernel(load(path), documents) == sentencepiece.SentencePieceProcessor(str(path)).encode(documents)
