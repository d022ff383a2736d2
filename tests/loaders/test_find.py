"""`find` gives exactly the records that a search of their texts gives."""

import json
import subprocess
import sys

import numpy as np
import pytest
from hypothesis import given, seed
from hypothesis import strategies as st

import tokenmill
from tests.support import published
from tests.support.building import build, write_jsonl
from tests.support.projects import LAYOUTS, project, sentences
from tests.support.running import in_process, result
from tokenmill.core.ragged import Ragged
from tokenmill.loaders.spelling import Pattern, Speller
from tokenmill.releases.why import why
from tokenmill.tokenizers.kinds import load_tokenizer

BPE = {"kind": "bpe", "vocab_size": 290}


def places(found):
    return sorted((one["file"], one["line"]) for one in found)


def holding(text, files=3, records=20):
    texts = {(f"raw/{n:03}.jsonl", at): one for n in range(files) for at, one in enumerate(sentences(records, n), 1)}
    return sorted(place for place, one in texts.items() if text in one)


class Listed:
    """A tokenizer of some given tokens, which has every byte too."""

    bos_id = eos_id = None

    def __init__(self, tokens):
        self.tokens = [*(bytes([byte]) for byte in range(256)), *map(str.encode, tokens)]

    def spellings(self):
        return self.tokens

    def encode(self, text):
        return list(text.encode())


@seed(0)
@given(st.data(), st.lists(st.text("abé", max_size=40), min_size=1, max_size=6))
def test_a_text_is_found_however_it_is_cut_into_tokens(data, tokens):
    ids = st.sampled_from([*b"ab", *range(256, 256 + len(tokens))])
    records = data.draw(st.lists(st.lists(ids, max_size=12), min_size=1, max_size=5))
    texts = [b"".join(Listed(tokens).tokens[one] for one in record).decode() for record in records]
    start, length = data.draw(st.integers(0, len("".join(texts)))), data.draw(st.integers(1, 50))
    text = "".join(texts)[start : start + length] or "a"
    found = Pattern.of(text, Speller(Listed(tokens))).matches(Ragged.from_rows(records, np.uint16))
    assert [number for number, _ in found] == [number for number, one in enumerate(texts) if text in one]


@pytest.mark.slow
@pytest.mark.parametrize("layout", LAYOUTS)
def test_it_finds_texts_across_the_ends_of_rows(tmp_path, layout):
    sized = LAYOUTS[layout] | ({"length": 12} if "length" in LAYOUTS[layout] else {})
    sized |= {"stride": 5} if "stride" in sized else {}
    build(tmp_path, project(tmp_path, layout=sized, tokenizer=BPE, splits={"dev": 0.3}, part_size=1024))
    dataset, longest = tokenmill.open(tmp_path / "out"), max(sentences(20, 1), key=len)
    for text in [longest, longest[2:-3], "水", "the k", "a", "1.1", "nowhere", "<|endoftext|>"]:
        assert places(dataset.find(text)) == holding(text), text
    found = dataset.find("ka")
    assert {one["split"] for one in found} == {"train", "dev"}
    for one in found:
        told = why(str(tmp_path / "out"), f"{one['file']}:{one['line']}")
        assert (one["split"], one["rows"]) == (told["split"], told["rows"])
        assert "ka" in one["context"]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("layout", "keys"),
    [
        ("records", {}),
        ("stream", {"prefix": "<file>", "suffix": "\n#<file>"}),
        ("pack", {"template": "<file>{{ text }}<file>", "suffix": " end"}),
        ("windows", {"end_token": False, "suffix": "#<|endoftext|>"}),
    ],
)
def test_it_finds_texts_across_the_cuts_of_fim(tmp_path, layout, keys):
    tokens = ["<pre>", "<suf>", "<mid>"]
    field = {"fim": {"rate": 0.8, "tokens": tokens, "suffix_first": 0.5}, **keys}
    sources = [{"path": "raw/000.jsonl", "fields": {"text": field}}, {"path": "raw/001.jsonl"}]
    tokenizer = BPE | {"special_tokens": [*tokens, "<file>"]}
    build(tmp_path, project(tmp_path, 2, sources=sources, layout=LAYOUTS[layout], tokenizer=tokenizer))
    dataset = tokenmill.open(tmp_path / "out")
    for text in [*sentences(20), "a r", "suf", "<pre>"]:
        assert places(dataset.find(text)) == holding(text, files=2), text


@pytest.mark.parametrize("format", ["tfrecord", "parquet", "megatron"])
def test_it_reads_every_format_and_needs_only_the_release(tmp_path, format):
    build(tmp_path, project(tmp_path, formats=[format], layout=LAYOUTS["records"]))
    subprocess.run("cp -rL out/current copy && rm -r out raw", shell=True, cwd=tmp_path, check=True)
    assert places(result(in_process("find", tmp_path / "copy", "sun", "--json"))) == holding("sun")


@pytest.mark.slow
def test_it_follows_merged_shards_of_an_indexed_release(tmp_path, make_large, monkeypatch):
    monkeypatch.setattr("tokenmill.stages.publish.MOST_LISTED", 2)
    build(tmp_path, project(tmp_path, records=150, part_size=1024, splits={"dev": 0.05}))
    assert places(tokenmill.open(tmp_path / "out").find("a r")) == holding("a r", records=150)


def test_a_text_does_not_run_from_one_record_into_the_next(tmp_path):
    recipe = project(tmp_path, files=0, fields={"text": {"end_token": False}})
    write_jsonl(tmp_path / "raw/a.jsonl", ["one two", "three", "twothree <|endoftext|>"])
    build(tmp_path, recipe)
    assert places(tokenmill.open(tmp_path / "out").find("twothree")) == [("raw/a.jsonl", 3)]


def test_each_field_is_searched_with_its_own_tokenizer(tmp_path):
    write_jsonl(tmp_path / "a.jsonl", [{"en": "an owl", "de": "eine Eule"}, {"en": "Eule, he said", "de": "sagte er"}])
    fields = {"en": {"tokenizer": {"kind": "char"}}, "de": {"tokenizer": {"kind": "bpe", "vocab_size": 258}}}
    build(tmp_path, {"sources": "a.jsonl", "fields": fields, "layout": {"kind": "records"}})
    dataset = tokenmill.open(tmp_path / "out")
    assert [one["context"] for one in dataset.find("Eule")] == ["eine Eule", "Eule, he said"]
    assert dataset.find("水") == []


def test_the_space_that_sentencepiece_puts_first_is_no_part_of_the_text(tmp_path):
    build(tmp_path, project(tmp_path, tokenizer={"kind": "sentencepiece", "vocab_size": 300}))
    for text in (" 1.1", "1.1", "水 ", " k"):
        done = in_process("find", tmp_path / "out", text, "--json")
        assert (places(result(done)), done.stderr) == (holding(text), "")


@pytest.mark.parametrize("tokenizer", [{"kind": "wordpiece", "vocab_size": 60}, {"kind": "word"}], ids=str)
def test_a_tokenizer_that_changes_text_compares_as_it_spells_and_says_so(tmp_path, tokenizer):
    recipe = project(tmp_path, tokenizer=tokenizer)
    write_jsonl(tmp_path / "raw/z.jsonl", ["the  sun   the moon the sun moon"] * 3)
    build(tmp_path, recipe)
    done = in_process("find", tmp_path / "out", "sun the moon", "--json")
    assert places(result(done)) == [("raw/z.jsonl", line) for line in (1, 2, 3)]
    assert "does not decode exactly" in done.stderr
    with pytest.warns(UserWarning, match="does not decode exactly"):
        assert tokenmill.open(tmp_path / "out").find("sun the moon") == result(done)
    assert "leaves nothing" in in_process("find", tmp_path / "out", " ", status=2).stderr


@pytest.mark.slow
@pytest.mark.public_data
@pytest.mark.parametrize("name", ["gpt2", "Qwen", published.MISTRAL_JSON])
def test_published_tokenizers_spell_what_they_encode(name):
    tokenizer = load_tokenizer(published.obtain(name))
    speller, text = Speller(tokenizer), "The owl \U0001f989 saw 鼹鼠,\n\tand left."
    records = Ragged.from_rows([tokenizer.encode("no"), tokenizer.encode(text)])
    for sought in ("he ow", "\U0001f989 saw 鼹", text):
        assert [number for number, _ in Pattern.of(sought, speller).matches(records)] == [1]


def test_where_goes_by_a_carried_column(tmp_path):
    recipe = project(tmp_path, files=0, carry=["year", "tags"])
    records = [{"text": "a", "year": 1999, "tags": ["x", "y=z"]}, {"text": "b", "year": "1999"}, {"text": "a\x1b[2J"}]
    write_jsonl(tmp_path / "raw/a.jsonl", records)
    build(tmp_path, recipe)

    def lines(*arguments):
        return [one["line"] for one in result(in_process("find", tmp_path / "out", *arguments, "--json"))]

    assert lines("--where", "year=1999") == [1, 2]
    assert lines("a", "--where", "year=1999") == lines("--where", "tags=y=z") == [1]
    assert lines("--where", "year=1999", "b") == [2]
    assert result(in_process("find", tmp_path / "out", "--json", "--", "-a")) == []
    assert lines("--where", "year=null") == [3]
    printed = in_process("find", tmp_path / "out", "a").stdout
    assert printed.startswith("raw/a.jsonl:1  row 0 of train\n  | a\n")
    assert "a\\x1b[2J" in printed
    for arguments, cause in [
        ([""], "is empty"),
        ([], "nothing to look for"),
        (["--where", "url=x"], "It carries year, tags"),
        (["--where", "year"], "COLUMN=VALUE"),
        (["\udcff"], "surrogate"),
    ]:
        assert cause in in_process("find", tmp_path / "out", *arguments, status=2).stderr


@pytest.mark.slow
def test_it_imports_no_numba_or_prefect(tmp_path):
    build(tmp_path, project(tmp_path, tokenizer=BPE))
    code = "import json, sys, tokenmill; assert tokenmill.open('out').find('ka'); print(json.dumps(list(sys.modules)))"
    modules = json.loads(subprocess.check_output([sys.executable, "-c", code], cwd=tmp_path))
    assert not {"numba", "prefect"} & set(modules)
