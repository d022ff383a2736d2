"""`add_tokens`, `eos` and `chat_template` on a given tokenizer, beside what transformers makes of the same."""

import json
import re

import pytest
import yaml
from hypothesis import given, settings
from hypothesis import strategies as st
from tokenizers import AddedToken

import tokenmill
from tests.support.building import build
from tests.support.chats import CHATML, chat, chat_project, marked_rows, save_tokenizer, trained_in
from tests.support.projects import project, ran, refusal
from tests.test_docs import ROOT, blocks
from tokenmill.tokenizers import kinds
from tokenmill.tokenizers.settings import FileSpec

MARKERS = ["<|im_start|>", "<|im_end|>"]
KEYS = {"add_tokens": MARKERS, "eos": "<|im_end|>", "chat_template": "chatml.jinja"}
CHAT = chat("Who grinds the corn?", "The miller.", "When?", "At dawn.")


def base_project(folder, tokenizer=None, **config):
    save_tokenizer(folder / "tokenizer", "{{ messages }}", **config)
    (folder / "chatml.jinja").write_text(CHATML)
    return chat_project(folder, [CHAT], tokenizer=(tokenizer or {"path": "tokenizer"}) | KEYS)


def growth(summary):
    return [note for note in summary["notes"] if "embeddings" in note]


def assert_as_transformers(folder, original):
    from transformers import AutoTokenizer

    theirs, saved = map(AutoTokenizer.from_pretrained, (original, folder / "out/current/tokenizer"))
    theirs.add_special_tokens({"additional_special_tokens": MARKERS})
    theirs.add_special_tokens({"eos_token": KEYS["eos"]})
    (row,) = tokenmill.open(folder / "out")
    assert row["messages"].tolist() == theirs.apply_chat_template(CHAT, chat_template=CHATML)["input_ids"]
    assert row["messages"].tolist() == saved.apply_chat_template(CHAT)["input_ids"]
    assert (len(saved), saved.eos_token_id) == (len(theirs), theirs.eos_token_id)
    assert set(MARKERS) <= set(saved.all_special_tokens)
    return len(theirs)


@pytest.mark.slow
@pytest.mark.parametrize(
    "config",
    [{}, {"extra_special_tokens": ["<x>"]}, {"extra_special_tokens": {"image_token": "<x>"}}, {"pad_token": "<pad>"}],
)
def test_the_ids_are_those_of_add_special_tokens(tmp_path, config):
    summary = build(tmp_path, base_project(tmp_path, tokenizer_class="PreTrainedTokenizerFast", **config))
    size = assert_as_transformers(tmp_path, tmp_path / "tokenizer")
    assert trained_in(marked_rows(tmp_path / "out")[0]) == ["The miller.<|im_end|>", "At dawn.<|im_end|>"]
    (note,) = growth(summary)
    assert f"resize_token_embeddings({size})" in note


@pytest.mark.services
@pytest.mark.parametrize(("model", "grows"), [("openai-community/gpt2", True), ("EleutherAI/pythia-70m", False)])
def test_the_documented_recipe_on_published_base_models(tmp_path, model, grows):
    (text,) = (text for _, text in blocks(ROOT / "docs/tokenizers.md") if "add_tokens" in text)
    recipe = base_project(tmp_path) | {"tokenizer": yaml.safe_load(text)["tokenizer"] | {"pretrained": model}}
    summary = build(tmp_path, yaml.safe_load(text) | recipe | {"output": "out"})
    assert_as_transformers(tmp_path, model)
    assert bool(growth(summary)) == grows


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    return (folder := tmp_path_factory.mktemp("tokenizer")), save_tokenizer(folder)


@settings(max_examples=20)
@given(st.lists(st.sampled_from(["<a>", "<b>", "</s>", "<think>", "sky", "<水>"]), min_size=1, unique=True))
def test_any_tokens_get_the_librarys_ids(saved, tokens):
    folder, library = saved
    library = library.from_str(library.to_str())
    library.add_special_tokens([AddedToken(token, normalized=False) for token in tokens])
    ours = kinds.load_tokenizer(kinds.obtain(FileSpec(path=".", add_tokens=tokens), str(folder)))
    assert list(map(ours.token_id, tokens)) == list(map(library.token_to_id, tokens))
    assert ours.vocab_size == library.get_vocab_size()
    assert set(tokens) <= {token.content for token in ours.specials}


def test_spare_embeddings_need_no_note(tmp_path):
    recipe = base_project(tmp_path)
    for rows, count in ((100_000, 0), (100, 1)):
        (tmp_path / "tokenizer/config.json").write_text(json.dumps({"vocab_size": rows}))
        assert len(growth(build(tmp_path, recipe))) == count


def test_an_edited_template_is_used_and_a_fields_own_wins(tmp_path):
    build(tmp_path, recipe := base_project(tmp_path))
    assert ran(build(tmp_path, recipe)) == {}
    (tmp_path / "chatml.jinja").write_text("A" + CHATML)
    (tmp_path / "other.jinja").write_text("B" + CHATML)
    for first, overrides in (("A", []), ("B", ["fields.messages.chat_template=other.jinja"]), ("A", [])):
        build(tmp_path, recipe, *overrides)
        assert marked_rows(tmp_path / "out")[0][0] == first
        assert (tmp_path / "out/current/tokenizer/chat_template.jinja").read_text()[0] == first


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["bpe", "sentencepiece", "wordpiece", "char", "word"])
def test_a_releases_tokenizer_keeps_its_ids_and_gains_tokens(tmp_path, kind):
    recipe = project(tmp_path, layout={"kind": "records"})
    build(tmp_path, recipe | {"output": "base", "tokenizer": {"kind": kind}})
    keys = {"path": "base/current/tokenizer", "add_tokens": MARKERS, "eos": MARKERS[1]}
    build(tmp_path, recipe | {"tokenizer": keys, "fields": {"text": {"special_tokens": False}}})
    before, after = (tokenmill.open(tmp_path / name) for name in ("base", "out"))
    assert [row["text"].tolist() for row in after] == [row["text"].tolist() for row in before]
    size = before.tokenizer.vocab_size
    assert (after.tokenizer.vocab_size, after.tokenizer.eos_id) == (size + 2, size + 1)


@pytest.mark.parametrize(
    ("override", "cause"),
    [
        ("tokenizer.add_tokens=[]", "end token .* add_tokens"),
        ("tokenizer.add_tokens=[ab, ab]", "listed twice"),
        ("tokenizer.chat_template=absent.jinja", "tokenizer.chat_template: cannot read"),
    ],
)
def test_wrong_keys(tmp_path, override, cause):
    assert re.search(cause, refusal(tmp_path, base_project(tmp_path), override))
