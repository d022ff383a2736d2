"""Bad input at the level of a build: one message, and an output folder that is as it was."""

import gzip
import json
import re

import pytest

from tests.support.building import build, write_jsonl
from tests.support.projects import project, refusal, released, sentences, snapshot, texts_in, whole_release
from tokenmill.tokenizers import CharacterTokenizer

GOOD = b'{"text": "fine"}\n'
STRANGERS = {"notes.txt": b"mine", "shards/old.npy": b"mine", "releases/v1/data": b"mine", ".hidden": b"mine"}
PARALLEL = "sources=[{files: {text: a.txt, other: b.txt}}]"
CASES = {
    "unknown key": ({}, ["clean.dedupe=true"], r"clean\.dedupe: unknown key\. Did you mean dedup\?"),
    "empty glob": ({}, ["sources.1=none/*.txt"], r"sources\.1: none/\*\.txt: no file matches"),
    "unknown extension": ({"raw/a.doc": b"x"}, [], r"raw/a\.doc: the extension \.doc is unknown\. Set format"),
    "broken JSON": ({"raw/a.jsonl": GOOD + b'{"text": "x\n'}, [], r"^raw/a\.jsonl:2: .*JSON"),
    "not UTF-8": ({"raw/a.txt": b"a\ncaf\xe9\nb"}, [], r"^raw/a\.txt:2: not valid UTF-8\. Set encoding:"),
    "lone surrogate": ({"raw/a.jsonl": GOOD + rb'{"text": "\udc00"}'}, [], r"^raw/a\.jsonl:2: .*surrogate"),
    "missing key": ({"raw/a.jsonl": b'{"id": 1, "body": "x"}'}, [], r"^raw/a\.jsonl:1: .*text.*id.*body"),
    "missing column": ({"raw/a.csv": b"id,body\n1,x\n"}, [], r"^raw/a\.csv:1: .*text.*id.*body"),
    "wrong width": ({"raw/a.csv": b'id,text\n1,"a\nb"\n2,c,d\n'}, [], r"^raw/a\.csv:4: .*3 columns"),
    "cut short": ({"raw/a.jsonl.gz": gzip.compress(GOOD * 50)[:-9]}, [], r"^raw/a\.jsonl\.gz.*cut short"),
    "large record": ({"raw/a.txt": b"a\n" + b"b" * 999}, ["clean.max_record_size=500"], r"^raw/a\.txt:2: .*max_record"),
    "unequal files": ({"a.txt": b"1\n2\n3\n", "b.txt": b"1\n2\n"}, [PARALLEL, "fields.other={}"], r"\.txt:3: "),
    "empty file": ({"a.txt": b"\n\n"}, ["sources=a.txt"], r"^a\.txt: no usable record"),
    "only empty texts": ({"a.jsonl": b'{"text": ""}'}, ["sources=a.jsonl"], r"^a\.jsonl: no usable record.*1 as empty"),
    "all filtered": ({}, ["clean.min_chars=999"], r"no usable record: all were dropped \(20 as too_short\)"),
    "nothing to train on": ({}, ["tokenizer={kind: word}", "sources.0.split=dev"], r"the train split has no text"),
    "damaged tokenizer": ({"t.model": b"\x00junk"}, ["tokenizer.path=t.model"], r"t\.model"),
    "missing tokenizer": ({}, ["tokenizer.path=none.json"], r"none\.json"),
    "unknown character": (
        {"a.txt": b"ab\n\nabc", "t.json": json.dumps(CharacterTokenizer("ab").to_dict()).encode()},
        ["sources=a.txt", "tokenizer.path=t.json"],
        r"^a\.txt:3: .*'c'",
    ),
    "format and layout": ({}, ["formats=megatron"], r"formats: megatron.*records"),
}


def put(folder, files):
    for name, data in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(data)


@pytest.mark.slow
@pytest.mark.parametrize(("files", "overrides", "pattern"), CASES.values(), ids=CASES)
def test_bad_input_is_named_and_harms_nothing(tmp_path, files, overrides, pattern):
    output, recipe = tmp_path / "out", project(tmp_path, files=1)
    put(output, STRANGERS)
    release, shards = build(tmp_path, recipe)["release"], released(output)
    put(tmp_path, files)
    message = refusal(tmp_path, recipe, *overrides)
    assert re.search(pattern, message), message
    assert "\n" not in message
    assert (whole_release(output), released(output)) == (release, shards)
    assert snapshot(output).items() >= STRANGERS.items()


@pytest.mark.parametrize("kind", ["bpe", "sentencepiece", "wordpiece"])
def test_a_vocabulary_too_large_is_answered_with_a_size_that_builds(tmp_path, kind):
    recipe = project(tmp_path, files=1, tokenizer={"kind": kind, "vocab_size": 32_000})
    message = refusal(tmp_path, recipe)
    assert re.search(r"recipe\.yaml:\d+: tokenizer: ", message)
    assert not (tmp_path / "out/manifest.json").exists()
    size = re.findall(r"\d[\d,]*\d", message)[-1].replace(",", "")
    assert build(tmp_path, recipe, f"tokenizer.vocab_size={size}")["records"]["kept"] == 20


@pytest.mark.parametrize(
    "name", ["manifest.json", "report.html", "current", "current/a", "shards", "releases", "trained", ""]
)
def test_a_strangers_file_under_a_name_that_we_need_is_left_alone(tmp_path, name):
    put(tmp_path, {f"out/{name}".rstrip("/"): b'{"mine": true}'})
    assert str(tmp_path / "out" / name.partition("/")[0]) in refusal(tmp_path, project(tmp_path))
    assert (tmp_path / "out" / name).read_bytes() == b'{"mine": true}'


@pytest.mark.parametrize("output", ["raw/out", "raw"])
def test_the_output_inside_a_source_is_never_read(tmp_path, output):
    write_jsonl(tmp_path / "raw/a.jsonl", [*sentences(5), ""])
    put(tmp_path, {"raw/.DS_Store": b"\0", "raw/.git/a.txt": b"hidden"})
    recipe = project(tmp_path, files=0, output=output, layout={"kind": "records"})
    assert build(tmp_path, recipe)["release"] == build(tmp_path, recipe)["release"]
    assert texts_in(tmp_path / output) == sentences(5)
