"""`fim`, and a repository's files in a row."""

import re
from collections import Counter
from itertools import groupby
from pathlib import Path
from tempfile import TemporaryDirectory

import pytest
import tokenizers
from hypothesis import given, settings
from hypothesis import strategies as st

import tokenmill
from tests.support.building import build, write_jsonl
from tests.support.projects import project, ran, refusal, sentences, text_of

TOKENS = ["<pre>", "<suf>", "<mid>"]
MARKS = {257: "\ue000", 258: "\ue001", 259: "\ue002", 260: "\ue003", 256: "|"}
"""How `shown` gives the ids of TOKENS and of <file>."""
CUT = re.compile("(.*)\ue000(.*)\ue001(.*)\ue002(.*)", re.DOTALL)


def filling(folder, texts, fim=(), **keys):
    write_jsonl(folder / "raw/a.jsonl", texts)
    field = {"fim": {"rate": 1, "tokens": TOKENS, **dict(fim)}, **keys}
    only_bytes = {"kind": "bpe", "vocab_size": 261, "special_tokens": [*TOKENS, "<file>"]}
    return project(folder, files=0, tokenizer=only_bytes, fields={"text": field}, layout={"kind": "records"})


def shown(folder):
    rows = (row["text"].tolist() for row in tokenmill.open(folder / "out"))
    return [b"".join(MARKS[id].encode() if id > 255 else bytes([id]) for id in row).decode() for row in rows]


def restored(row):
    head, prefix, suffix, middle = CUT.fullmatch(row).groups()
    return head + prefix + middle + suffix


@pytest.mark.slow
@settings(max_examples=10, deadline=None, derandomize=True)
@given(st.lists(st.lists(st.sampled_from([*TOKENS, *"a é水🦉\n"]), min_size=1).map("".join), min_size=1, max_size=20))
def test_texts_are_cut_at_characters_and_their_spellings_stay_text(texts):
    with TemporaryDirectory() as name:
        build(folder := Path(name), filling(folder, texts, {"suffix_first": 0.5}))
        rows = shown(folder)
    assert [sum(map(row.count, "\ue000\ue001\ue002")) for row in rows] == [3] * len(texts)
    assert list(map(restored, rows)) == texts


def test_the_shares_are_met_by_hash_and_seed(tmp_path):
    texts = [f"{n:04} and some more text" for n in range(2000)]
    recipe = filling(tmp_path, [*texts, *texts[:50]], {"rate": 0.6, "suffix_first": 0.25})
    build(tmp_path, recipe)
    rows = shown(tmp_path)
    assert rows[:50] == rows[2000:]
    pieces = [found.groups() for row in rows[:2000] if (found := CUT.fullmatch(row))]
    assert 1130 < len(pieces) < 1270
    assert 0.26 < sum(not prefix for _, prefix, _, _ in pieces) / len(pieces) < 0.36  # some prefixes are empty anyway
    assert {len(suffix) for _, _, suffix, _ in pieces} == set(range(len(texts[0]) + 1))
    assert ran(build(tmp_path, recipe, "seed=1")).keys() == {"load", "encode", "window", "write"}
    assert Counter(map(str.__eq__, rows, shown(tmp_path)))[True] < 500


@pytest.mark.parametrize(
    "keys", [{"prefix": "<file>", "suffix": "<|endoftext|>"}, {"template": "<file>{{ text }}<|endoftext|>"}]
)
def test_the_recipes_own_tokens_stay_at_the_ends(tmp_path, keys):
    build(tmp_path, filling(tmp_path, texts := sentences(50), end_token=True, **keys))
    rows = shown(tmp_path)
    assert all(row.startswith("\ue003\ue000") and row.index("|") == len(row) - 1 for row in rows)
    assert [restored(row[1:-1]) for row in rows] == texts


def test_no_cut_breaks_a_token_that_a_template_wrote(tmp_path):
    build(tmp_path, filling(tmp_path, texts := list(map(str, range(50))), template="a<file>{{ text }}"))
    assert list(map(restored, shown(tmp_path))) == [f"a\ue003{text}" for text in texts]


def test_sentencepiece_puts_no_space_at_a_cut(tmp_path):
    texts = sentences(100)
    recipe = filling(tmp_path, texts) | {"tokenizer": {"kind": "sentencepiece", "special_tokens": TOKENS}}
    build(tmp_path, recipe)
    dataset = tokenmill.open(tmp_path / "out")
    tokenizer = dataset.tokenizers["text"]
    for row, text in zip(dataset, texts, strict=True):
        ids = row["text"].tolist()
        _, suffix, middle = (ids.index(tokenizer.token_id(token)) for token in TOKENS)
        assert tokenizer.decode(ids[1:suffix] + ids[middle + 1 :] + ids[suffix + 1 : middle]) == text


def test_tokens_that_are_not_special_stay_text_in_every_source(tmp_path):
    recipe = filling(tmp_path, ["a <pre> b <mid>"])
    build(tmp_path, project(tmp_path, files=0, output="plain"))
    library = tokenizers.Tokenizer.from_file(str(tmp_path / "plain/current/tokenizer/tokenizer.json"))
    library.add_tokens(TOKENS)
    library.save(str(tmp_path / "tokenizer.json"))
    write_jsonl(tmp_path / "b.jsonl", ["<suf> c"])
    sources = [{"path": "raw", "fields": recipe["fields"]}, {"path": "b.jsonl"}]
    keys = {"sources": sources, "fields": {"text": {"template": "{{ text }}.<mid>!"}}}
    build(tmp_path, recipe | keys | {"tokenizer": {"path": "tokenizer.json"}}, "sources.0.fields.text.column=text")
    code, other = shown(tmp_path)
    assert (restored(code), other) == ("a <pre> b <mid>", "<suf> c.\ue002!")


def test_tokens_that_are_not_special_stay_text_in_a_chat(tmp_path):
    build(tmp_path, project(tmp_path, files=0, sources=write_jsonl(tmp_path / "b.jsonl", ["b"]), output="plain"))
    library = tokenizers.Tokenizer.from_file(str(tmp_path / "plain/current/tokenizer/tokenizer.json"))
    library.add_tokens(TOKENS)
    library.save(str(tmp_path / "tokenizer.json"))
    (tmp_path / "chat.jinja").write_text(
        "{% for m in messages %}{{ m.role }}: {{ m.content }}<|endoftext|>{% endfor %}"
        "{% if add_generation_prompt %}assistant: {% endif %}"
    )
    messages = [{"role": "user", "content": "is <pre> one?"}, {"role": "assistant", "content": "as <mid> is"}]
    recipe = filling(tmp_path, [{"text": "code", "chat": messages}])
    recipe["fields"]["chat"] = {"kind": "chat", "chat_template": "chat.jinja"}
    build(tmp_path, recipe | {"tokenizer": {"path": "tokenizer.json", "eos": "<|endoftext|>"}})
    assert text_of(tokenmill.open(tmp_path / "out")[0]["chat"]) == "user: is <pre> one?|assistant: as <mid> is|"


@pytest.mark.parametrize(
    ("fim", "message"),
    [
        ({"tokens": ["<pre>", "<suf>", "<middle>"]}, "fields.text: the tokenizer has no token '<middle>' for fim"),
        ({"tokens": TOKENS[:2]}, "fields.text.fim.tokens: give three different tokens"),
        ({"rate": 50}, "fields.text.fim.rate: should be less than or equal to 1"),
    ],
)
def test_bad_input_is_refused(tmp_path, fim, message):
    assert message in refusal(tmp_path, filling(tmp_path, ["a"], fim))


@pytest.mark.parametrize("is_own", [False, True])
def test_no_field_is_joined_on_to_a_middle(tmp_path, is_own):
    own = {"text": {"fim": {"rate": 1, "tokens": TOKENS}}}
    sources = [{"path": "raw", "fields": own if is_own else {}}]
    fields = ({"text": {}} if is_own else own) | {"after": {"column": "text"}}
    message = refusal(tmp_path, project(tmp_path, sources=sources, fields=fields, layout={"kind": "stream"}))
    assert "fields.text.fim: stream would make the next field part of the middle" in message


def test_the_recipe_for_code_in_the_docs_has_a_repositorys_files_in_a_row(tmp_path):
    page = (Path(__file__).parents[2] / "docs/recipe.md").read_text()
    (tmp_path / "code.yaml").write_text(re.search("output: data/code.*?(?=```)", page, re.DOTALL)[0])
    write_jsonl(tmp_path / "raw/a.jsonl", sentences(5))
    paths = [f"{repo}/{name}.py" for repo in ("owl", "owl-2", "wren") for name in ("lib/b", *"aklmnopz")]
    for path in paths:
        (tmp_path / "repos" / path).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / "repos" / path).write_text(f"# <file_sep> of {len(path)}\n")
    build(tmp_path, tmp_path / "code.yaml", "splits={}", "sources.1.fields.text.fim.rate=0")
    dataset = tokenmill.open(tmp_path / "data/code")
    ids = [id for row in dataset for id in row["input_ids"][: row["length"]].tolist()]
    tokenizer = dataset.tokenizers["text"]
    assert ids.count(tokenizer.token_id("<file_sep>")) == len(paths)
    found = re.findall(r"<file_sep>(\S+?)\n# <file_sep> of \d+\n", tokenizer.decode(ids))
    assert sorted(found) == sorted(paths)
    assert [len(list(run)) for _, run in groupby(path.split("/")[0] for path in found)] == [9, 9, 9]
