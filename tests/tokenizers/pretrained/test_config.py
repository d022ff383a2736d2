"""The config beside a tokenizer is obeyed as transformers obeys it, or refused by name."""

import json

import pytest
import sentencepiece
from transformers import AutoTokenizer

from tests.tokenizers import plain
from tests.tokenizers.test_kinds import files_of
from tokenmill import InputError
from tokenmill.core.ragged import Texts
from tokenmill.tokenizers import kinds
from tokenmill.tokenizers.runs import whole
from tokenmill.tokenizers.settings import FileSpec, PretrainedSpec
from tokenmill.tokenizers.stretches import encode_stretches

WORDS = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", "schon", "schön", "Schön", "Schon", "中", "文", "##文"]
TEMPLATE = "{% for turn in messages %}{{ turn.content }}{{ eos_token }}{% endfor %}"
CHAT = [{"role": "user", "content": "the tea"}, {"role": "assistant", "content": "no"}]


def configured(folder, files, **keys):
    return plain.write({**files, "tokenizer_config.json": json.dumps(keys).encode()}, folder)


def obtain(folder):
    return kinds.obtain(FileSpec(path=str(folder)), "/")


def added(number, content, special):
    flags = {"lstrip": False, "rstrip": False, "single_word": False, "normalized": False}
    return {str(number): {"content": content, "special": special, **flags}}


@pytest.mark.parametrize(
    "keys",
    [
        {},
        {"do_lower_case": True, "strip_accents": False},
        {"do_lower_case": False, "strip_accents": True},
        {"do_lower_case": False, "tokenize_chinese_chars": False},
        {"added_tokens_decoder": added(len(WORDS), "<think>", special=False)},
        {"unk_token": "[MASK]"},
    ],
    ids=str,
)
def test_a_vocabulary_file_gives_the_ids_of_transformers(keys, tmp_path):
    folder = configured(tmp_path, {"vocab.txt": "\n".join(WORDS).encode()}, tokenizer_class="BertTokenizer", **keys)
    files, text = obtain(folder), "Schön schön schon 中文 <think> x"
    expected = AutoTokenizer.from_pretrained(folder)(text, add_special_tokens=False)["input_ids"]
    assert kinds.load_tokenizer(files).encode_texts(Texts.of([text])).tolist() == [expected]
    saved = AutoTokenizer.from_pretrained(plain.write(files, tmp_path / "saved"))
    assert saved(text, text) == AutoTokenizer.from_pretrained(folder)(text, text)


def test_a_sentencepiece_model_gains_its_configs_tokens(tmp_path):
    model = files_of("sentencepiece-bpe")["tokenizer.model"]
    tokens = added(500, "<think>", special=False) | added(501, "<|im_end|>", special=True)
    keys = {"tokenizer_class": "LlamaTokenizer", "eos_token": "<|im_end|>", "legacy": False}
    folder = configured(tmp_path, {"tokenizer.model": model}, added_tokens_decoder=tokens, **keys)
    ours, theirs = kinds.load_tokenizer(obtain(folder)), AutoTokenizer.from_pretrained(folder)
    assert (ours.eos_id, ours.vocab_size) == (theirs.eos_token_id, len(theirs)) == (501, 502)
    texts = Texts.of(["the<think>the tea", "<think> the<|im_end|>the"])
    expected = theirs(texts.strings(), add_special_tokens=False)["input_ids"]
    assert encode_stretches(ours, texts, whole(texts)).tolist() == expected
    assert ours.encode(texts.string(0)) == expected[0]
    assert ours.decode(expected[0]) == texts.string(0)
    assert ours.encode("<|im_end|>") == sentencepiece.SentencePieceProcessor(model_proto=model).encode("<|im_end|>")


@pytest.mark.parametrize(
    ("name", "keys"),
    [
        ("vocab.txt", {"tokenizer_class": "BertJapaneseTokenizer"}),
        ("vocab.txt", {"never_split": ["a-b"]}),
        ("vocab.txt", {"do_basic_tokenize": False}),
        ("vocab.txt", {"strip_accents": "no", "tokenizer_class": "BertTokenizer"}),
        ("tokenizer.model", {"tokenizer_class": "XLMRobertaTokenizer"}),
        ("tokenizer.model", {"sp_model_kwargs": {"enable_sampling": True}}),
        ("tokenizer.json", {"fix_mistral_regex": True}),
    ],
    ids=str,
)
def test_a_key_that_cannot_be_followed_is_refused_by_name(name, keys, tmp_path):
    files = {"vocab.txt": "\n".join(WORDS).encode(), **files_of("unigram"), **files_of("bpe")}
    with pytest.raises(InputError, match=f"{name}: .*tokenizer_config.json.* has {next(iter(keys))}: "):
        obtain(configured(tmp_path, {name: files[name]}, **keys))


def test_an_added_token_with_another_id_is_refused(tmp_path):
    files = {"vocab.txt": "\n".join(WORDS).encode()}
    with pytest.raises(InputError, match="gives '<think>' the id 99, but with this vocabulary its id is 12"):
        obtain(configured(tmp_path, files, added_tokens_decoder=added(99, "<think>", special=False)))


@pytest.mark.parametrize("place", ["config", "file", "several files"])
def test_the_saved_chat_template_gives_the_originals_ids(place, tmp_path):
    files, keys = {"tokenizer.json": files_of("bpe")["tokenizer.json"]}, {"eos_token": "<|endoftext|>"}
    if place == "config":
        keys["chat_template"] = TEMPLATE
    else:
        files["chat_template.jinja"] = TEMPLATE.encode()
    folder = configured(tmp_path, files, tokenizer_class="PreTrainedTokenizerFast", **keys)
    if place == "several files":
        plain.write({"tool_use.jinja": b"{{ eos_token }}"}, folder / "additional_chat_templates")
    original, saved = map(AutoTokenizer.from_pretrained, [folder, plain.write(obtain(folder), tmp_path / "saved")])
    assert saved.chat_template == original.chat_template
    assert saved.apply_chat_template(CHAT) == original.apply_chat_template(CHAT)
    assert saved.apply_chat_template(CHAT)["input_ids"].count(saved.eos_token_id) == 2
    assert obtain(tmp_path / "saved") == obtain(folder)


@pytest.mark.services
@pytest.mark.parametrize(
    "name",
    [
        "HuggingFaceTB/SmolLM2-135M-Instruct",
        "google-bert/bert-base-uncased",
        "FacebookAI/roberta-base",
        "google-t5/t5-small",
    ],
)
def test_a_published_tokenizer_behaves_as_the_original_once_saved(name, tmp_path):
    files = kinds.obtain(PretrainedSpec(pretrained=name), ".")
    original, saved = map(AutoTokenizer.from_pretrained, [name, plain.write(files, tmp_path)])
    ours = kinds.load_tokenizer(files)
    text = "".join(f"{token.content}Red  sky\n {token.content} at night" for token in ours.specials[:3])
    expected, texts = original(text, add_special_tokens=False)["input_ids"], Texts.of([text])
    assert encode_stretches(ours, texts, whole(texts)).tolist() == [expected]
    assert saved("Red sky", "at night")["input_ids"] == original("Red sky", "at night")["input_ids"]
    assert saved.chat_template == original.chat_template
    if original.chat_template:
        assert saved.apply_chat_template(CHAT)["input_ids"] == original.apply_chat_template(CHAT)["input_ids"]
