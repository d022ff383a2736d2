"""A source's own `fields` replace keys of the recipe's fields, for that source alone."""

import pytest

import tokenmill
from tests.support.building import build, write_jsonl
from tests.support.projects import dropped_in, project, ran, refusal, text_of

RECORDS = {"kind": "records"}


def rows_of(folder, field="text"):
    return [text_of(row[field]) for row in tokenmill.open(folder / "out")]


def two_sources(folder, own, **keys):
    write_jsonl(folder / "a.jsonl", [{"body": "owls"}])
    write_jsonl(folder / "b.jsonl", [{"body": "wrens", "title": "Small"}])
    keys = {"fields": {"text": {"column": "body", "suffix": "."}}, "layout": RECORDS, **keys}
    return project(folder, files=0, sources=["a.jsonl", {"path": "b.jsonl", "fields": own}], **keys)


@pytest.mark.parametrize(
    ("own", "row"),
    [
        ({"column": "title"}, "Small."),
        ({"template": "{{ title }} {{ body }}"}, "Small wrens."),
        ({"prefix": "> ", "suffix": ""}, "> wrens"),
        ({"kind": "text", "max_length": 3, "end_token": True}, "wr|"),
    ],
)
def test_they_change_only_their_source(tmp_path, own, row):
    build(tmp_path, two_sources(tmp_path, {}))
    result = build(tmp_path, two_sources(tmp_path, {"text": own}))
    assert rows_of(tmp_path) == ["owls.", row]
    assert max(ran(result).values()) == 1


def test_one_source_with_a_loss_mask_gives_every_row_one(tmp_path):
    write_jsonl(tmp_path / "a.jsonl", [{"q": "ab", "a": "cd"}])
    write_jsonl(tmp_path / "b.jsonl", [{"q": "ef", "a": "gh"}])
    sources = ["a.jsonl", {"path": "b.jsonl", "fields": {"q": {"loss": False}}}]
    build(tmp_path, project(tmp_path, files=0, sources=sources, fields={"q": {}, "a": {}}, layout={"length": 5}))
    dataset = tokenmill.open(tmp_path / "out")
    assert dataset.manifest.layout.kind == "pack"
    labels = next(dataset.batches(2, shuffle=False))["labels"]
    assert [text_of(row[1:][row[1:] >= 0]) for row in labels] == ["bcd|", "gh|"]


def test_copies_are_found_though_only_one_source_has_a_template(tmp_path):
    write_jsonl(tmp_path / "a.jsonl", [{"q": "why?", "a": "so"}])
    write_jsonl(tmp_path / "b.jsonl", [{"word": "why", "a": "so"}])
    sources = ["a.jsonl", {"path": "b.jsonl", "fields": {"q": {"template": "{{ word }}?"}}}]
    build(tmp_path, project(tmp_path, files=0, sources=sources, fields={"q": {}, "a": {}}, clean={"dedup": True}))
    assert [(one["file"], one["reason"]) for one in dropped_in(tmp_path / "out")] == [("b.jsonl", "duplicate")]


@pytest.mark.parametrize(
    ("own", "message"),
    [
        ({"txt": {}}, "txt: the recipe has no field 'txt'"),
        ({"text": {"kind": "chat"}}, "text.kind: this is the same for all sources"),
        ({"text": {"tokenizer": {"kind": "char"}}}, "text.tokenizer: this is the same for all sources"),
        ({"text": {"sufix": "!"}}, "text.sufix: unknown key. Did you mean suffix?"),
        ({"text": {"max_length": 0}}, "text.max_length: should be greater than 0"),
        ({"text": {"end_token": "<stop>"}}, "text: the tokenizer has no token '<stop>'"),
    ],
)
def test_bad_keys_are_refused_at_their_line(tmp_path, own, message):
    said = refusal(tmp_path, two_sources(tmp_path, own))
    assert f"sources.1.fields.{message}" in said
    assert said.partition(": ")[0].endswith(("recipe.yaml:6", "recipe.yaml:7"))
