import io
import json
import os
import shutil
import socket
import subprocess
import sys

import fsspec
import numpy as np
import pytest
import sentencepiece
import tokenizers

from tests.tokenizers import plain
from tokenmill import InputError
from tokenmill.core.ragged import Texts
from tokenmill.tokenizers import ByteBPE, CharacterTokenizer, kinds
from tokenmill.tokenizers.base import Template
from tokenmill.tokenizers.settings import BpeSpec, FileSpec, PretrainedSpec, WordPieceSpec

CORPUS = plain.prose(100) + plain.awkward(300)
VOCABULARY = ["[PAD]", "[CLS]", "[SEP]", "play", "##ing", "中", "[UNK]"]


def obtain(path, **options):
    return kinds.obtain(FileSpec(path=str(path), **options), "/")


def load(path, **options):
    return kinds.load_tokenizer(obtain(path, **options))


def by_library(path, documents):
    library = tokenizers.Tokenizer.from_file(str(path))
    library.encode_special_tokens = True
    return [encoding.ids for encoding in library.encode_batch_fast(documents, add_special_tokens=False)]


@pytest.fixture(scope="module")
def like_gpt2(tmp_path_factory):
    path = tmp_path_factory.mktemp("gpt2") / "some.json"
    path.write_bytes(plain.trained(BpeSpec(vocab_size=600), CORPUS)["tokenizer.json"])
    return path


@pytest.fixture(scope="module")
def like_bert(tmp_path_factory):
    path = tmp_path_factory.mktemp("bert") / "some.json"
    path.write_bytes(plain.trained(WordPieceSpec(vocab_size=400, lowercase=True), CORPUS)["tokenizer.json"])
    return path


def save_unigram(path, specials):
    pieces = [(token, 0.0) for token in ["<unk>", *specials]] + [(piece, -3.0) for piece in "▁a<>/s"]
    tokenizer = tokenizers.Tokenizer(tokenizers.models.Unigram(pieces, 0))
    tokenizer.normalizer = tokenizers.normalizers.NFKC()
    tokenizer.pre_tokenizer = tokenizers.pre_tokenizers.Metaspace()
    tokenizer.add_special_tokens(["<unk>", *specials])
    tokenizer.enable_truncation(3)
    tokenizer.enable_padding(length=50)
    tokenizer.save(str(path))
    return path


@pytest.mark.parametrize(("shape", "engine"), [("like_gpt2", "tokenmill"), ("like_bert", "tokie")])
def test_fast_engines_give_the_librarys_ids(shape, engine, request):
    path = request.getfixturevalue(shape)
    # Unicode tables of different ages disagree on these characters.
    documents = [
        *plain.awkward(3000, 2),
        "a\u088f's",
        "x\u0378y",
        "a\x7fb",
        "\U000323e5's",
        "".join(plain.awkward(900)),
        "b" * 9000,
    ]
    tokenizer = load(path)
    assert tokenizer.encode_texts(Texts.of(documents)).tolist() == by_library(path, documents)
    assert tokenizer.engine == engine


def test_text_never_gives_a_unigram_models_special_ids(tmp_path):
    files = obtain(save_unigram(tmp_path / "model.json", ["</s>"]))
    tokenizer, documents = kinds.load_tokenizer(files), ["a</s>a", "＜/s＞", "a a a <s"]
    ids = tokenizer.encode_texts(Texts.of(documents)).tolist()
    assert ids == [[2, 3, 4, 6, 7, 5, 3], [2, 4, 6, 7, 5], [2, 3, 2, 3, 2, 3, 2, 4, 7]]
    assert ids == by_library(plain.write(files, tmp_path / "saved") / "tokenizer.json", documents)
    assert (tokenizer.eos_id, tokenizer.unk_id, tokenizer.vocab_size) == (1, 0, 8)


def test_the_end_token_is_the_recipes_then_the_configs_then_a_usual_one(tmp_path):
    path = save_unigram(tmp_path / "tokenizer.json", ["[SEP]", "</s>", "<stop>"])
    assert load(tmp_path).eos_id == 2
    (tmp_path / "tokenizer_config.json").write_text(json.dumps({"eos_token": {"content": "<stop>"}}))
    assert load(path).eos_id == load(tmp_path).eos_id == 3
    assert load(path, eos="[SEP]").eos_id == 1
    assert "ordinary" in load(path, eos="a").note
    with pytest.raises(InputError, match=r"tokenizer\.json: the end token '<new>' is not in"):
        obtain(path, eos="<new>")
    with pytest.raises(InputError, match=r"other\.json: .* Set tokenizer\.eos .*'<stop>'"):
        obtain(save_unigram(tmp_path / "other.json", ["<stop>"]))


def test_a_user_defined_end_piece_is_not_given_by_text(tmp_path):
    model = io.BytesIO()
    options = {"vocab_size": 100, "eos_id": -1, "user_defined_symbols": ["[SEP]"], "add_dummy_prefix": False}
    sentencepiece.SentencePieceTrainer.train(
        sentence_iterator=iter(plain.prose(50)), model_writer=model, minloglevel=2, **options
    )
    (tmp_path / "a.model").write_bytes(model.getvalue())
    tokenizer = load(tmp_path / "a.model")
    assert tokenizer.eos_id == tokenizer.token_id("[SEP]")
    assert tokenizer.eos_id not in tokenizer.encode("the [SEP] tea")
    ids = tokenizer.encode_words(Texts.of(["the", "tea"]), np.array([True, False]))
    assert ids.values.tolist() == tokenizer.encode("the tea")


def test_a_vocabulary_file_in_either_form_is_wordpiece(tmp_path):
    (tmp_path / "one.txt").write_text("\n".join(VOCABULARY))
    (tmp_path / "two.tsv").write_text("".join(f"{token}\t{at}\n" for at, token in list(enumerate(VOCABULARY))[::-1]))
    assert obtain(tmp_path / "one.txt") == obtain(tmp_path / "two.tsv")
    tokenizer = load(tmp_path / "one.txt")
    assert tokenizer.encode("Playing中x") == [3, 4, 5, 6]
    assert load(tmp_path / "one.txt", lowercase=False).encode("Playing play") == [6, 3]
    assert (tokenizer.pad_id, tokenizer.bos_id, tokenizer.eos_id, tokenizer.unk_id) == (0, 1, 2, 6)
    assert (tokenizer.template(False), tokenizer.template(True)) == (
        Template((1,), (), (2,)),
        Template((1,), (2,), (2,)),
    )


def test_a_vocabulary_with_capitals_keeps_case_and_its_gaps(tmp_path):
    (tmp_path / "vocab.txt").write_text("\n".join([*VOCABULARY, "Play\t300"]))
    tokenizer = load(tmp_path)
    assert (tokenizer.encode_texts(Texts.of(["Playing"])).tolist(), tokenizer.vocab_size) == ([[300, 4]], 301)


def test_saved_json_gains_an_end_token_after_its_last_id(tmp_path):
    ByteBPE([(97, 98)]).save(tmp_path / "a.json")
    CharacterTokenizer("ba").save(tmp_path / "b.json")
    assert (load(tmp_path / "a.json").encode("ab ab"), load(tmp_path / "a.json").eos_id) == ([256, 32, 256], 257)
    assert (load(tmp_path / "b.json").encode("ab"), load(tmp_path / "b.json").eos_id) == ([1, 0], 2)


def test_a_url_gives_the_same_files(like_gpt2):
    fsspec.filesystem("memory").pipe_file("/tokenizers/tokenizer.json", like_gpt2.read_bytes())
    assert obtain("memory://tokenizers") == obtain("memory://tokenizers/tokenizer.json") == obtain(like_gpt2)


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("a.model", b"garbage"),
        ("a.model", b""),
        ("a.json", b'{"model": {"vo'),
        ("a.json", b"[]"),
        ("a.json", b'{"model": {}}'),
        ("a.json", b'{"model": {"type": "BPE", "vocab": {"a": 0}, "merges": ["a b"]}}'),
        ("a.json", b'{"kind": "bpe", "merges": [[1, 999]]}'),
        ("a.json", b'{"kind": "char", "characters": ["\\ud800"]}'),
        ("a.txt", b"[UNK]\n\xff\n"),
        ("a.txt", b"no\nunknown\n"),
        ("tokenmill.json", b"{"),
        ("tokenmill.json", b'{"version": 1, "kind": "bpe", "eos": "e", "eos_id": 256, "vocab_size": 257}'),
        ("missing.model", None),
    ],
)
def test_a_damaged_file_is_named(name, content, tmp_path):
    if content is not None:
        (tmp_path / name).write_bytes(content)
    with pytest.raises(InputError) as caught:
        obtain(tmp_path / name)
    assert str(caught.value).startswith(str(tmp_path))
    assert name in str(caught.value) or "damaged" in str(caught.value)


def test_an_unreachable_hub_is_a_passing_fault(tmp_path):
    script = "from tokenmill.tokenizers.kinds import *\nobtain(PretrainedSpec(pretrained='openai-community/gpt2'), '.')"
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        hub = {"HF_ENDPOINT": f"http://127.0.0.1:{closed.getsockname()[1]}", "HF_HUB_CACHE": str(tmp_path)}
        environment = {**os.environ, **hub, "NO_PROXY": "127.0.0.1", "no_proxy": "127.0.0.1"}
        done = subprocess.run([sys.executable, "-c", script], env=environment, capture_output=True, text=True)
    assert "TransientError: openai-community/gpt2: cannot get it from the Hugging Face hub" in done.stderr
    assert "Retrying" not in done.stderr


def test_real_files(public):
    texts = [json.loads(line)[0] for line in (public / "data/zh/news_jsonlist.txt").read_text().splitlines()]
    library = sentencepiece.SentencePieceProcessor(model_file=str(public / "data/zh/ch.model"))
    assert load(public / "data/zh/ch.model").encode_texts(Texts.of(texts)).tolist() == library.encode(texts)
    ernie = load(public / "data/vocab/ernie_1.0_vocab.txt")
    assert (ernie.pad_id, ernie.eos_id, ernie.unk_id) == (0, 2, 17963)
    assert ernie.encode_texts(Texts.of(texts)).tolist() == list(map(ernie.encode, texts))


@pytest.mark.services
@pytest.mark.parametrize(
    ("name", "engine", "eos_id", "pair"),
    [
        ("openai-community/gpt2", "tokenmill", 50256, Template()),
        ("FacebookAI/roberta-base", "tokenmill", 2, Template((0,), (2, 2), (2,), 0)),
        ("google-bert/bert-base-multilingual-cased", "tokie", 102, Template((101,), (102,), (102,))),
        ("google-bert/bert-base-uncased", "tokie", 102, Template((101,), (102,), (102,))),
        ("FacebookAI/xlm-roberta-base", "tokenizers", 2, Template((0,), (2, 2), (2,), 0)),
        ("google-t5/t5-small", "tokenizers", 1, Template((), (1,), (1,), 0)),
    ],
)
def test_published_tokenizers(name, engine, eos_id, pair, tmp_path):
    from huggingface_hub import hf_hub_download
    from transformers import AutoTokenizer

    files, path = (
        kinds.obtain(PretrainedSpec(pretrained=name, revision="main"), "."),
        hf_hub_download(name, "tokenizer.json"),
    )
    shutil.copy(path, tmp_path / "copy.json")
    tokenizer, documents = kinds.load_tokenizer(files), plain.awkward(3000)
    assert obtain(tmp_path / "copy.json")["tokenizer.json"] == files["tokenizer.json"]
    ids = tokenizer.encode_texts(Texts.of(documents)).tolist()
    assert (tokenizer.engine, tokenizer.eos_id, tokenizer.template(True)) == (engine, eos_id, pair)

    library = tokenizers.Tokenizer.from_file(path)
    specials = {token for token, added in library.get_added_tokens_decoder().items() if added.special}
    specials.discard(tokenizer.unk_id)
    assert tokenizer.vocab_size == library.get_vocab_size()
    for ours, theirs in zip(ids, by_library(path, documents), strict=True):
        assert specials.isdisjoint(ours)
        assert ours == theirs or not specials.isdisjoint(theirs)

    auto = AutoTokenizer.from_pretrained(plain.write(files, tmp_path / "saved"))
    assert auto(documents, add_special_tokens=False, split_special_tokens=True)["input_ids"] == ids
    assert auto.eos_token_id == eos_id
    words = ["Unbelievable", "words", "here"]
    ids = tokenizer.encode_words(Texts.of(words), np.array([True, False, False]))
    assert ids.values.tolist() == tokenizer.encode(" ".join(words))


@pytest.mark.services
@pytest.mark.parametrize("name", ["openai-community/no-such-model", "not a name"])
def test_an_unknown_model_is_named(name):
    with pytest.raises(InputError, match=f"^{name}: "):
        kinds.obtain(PretrainedSpec(pretrained=name), ".")
