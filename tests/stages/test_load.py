"""What a whole build makes of archives and of cells that are lists."""

import json

import pytest

import tokenmill
from tests.sources.archiving import tar_of, zip_of
from tests.support.building import build, write_jsonl
from tests.support.projects import ran
from tokenmill.core.errors import InputError

RECIPE = {"sources": [{"path": "raw"}], "tokenizer": {"kind": "char"}, "layout": {"kind": "records"}}
LABELLED = RECIPE | {"fields": {"text": {}, "label": {"kind": "label", "names": ["3", "10"]}}}


def lines_of(name):
    """Each line spells its own origin."""
    return "".join(f'{{"text": "{name}:{line}"}}\n' for line in range(1, 9))


def archive(folder, name, *members):
    contents = {member: lines_of(f"raw/{name}/{member}") for member in members}
    (folder / "raw" / name).write_bytes(zip_of(contents) if name.endswith("zip") else tar_of(contents, "gz"))


def traces(folder):
    dataset = tokenmill.open(folder / "out")
    return [
        (dataset.tokenizer.decode(row["text"]), "{file}:{line}".format(**dataset.trace(number)[0]))
        for number, row in enumerate(dataset)
    ]


@pytest.mark.slow
@pytest.mark.parametrize("part_size", [200, 1_000_000])
def test_every_row_is_traced_to_its_member(tmp_path, part_size):
    (tmp_path / "raw").mkdir()
    for number in range(0, 24, 3):
        archive(tmp_path, f"{number:02}.tgz", "z.jsonl", "in/a.jsonl")
        (tmp_path / f"raw/{number + 1:02}.jsonl").write_text(lines_of(f"raw/{number + 1:02}.jsonl"))
        archive(tmp_path, f"{number + 2:02}.zip", "b.jsonl")
    build(tmp_path, RECIPE | {"part_size": part_size})
    found = traces(tmp_path)
    assert len(found) == 8 * 4 * 8
    assert [text for text, _ in found] == [origin for _, origin in found]


def test_a_renamed_archive_is_one_change_and_is_not_read_again(tmp_path):
    (tmp_path / "raw").mkdir()
    archive(tmp_path, "a.tgz", "x.jsonl", "y.jsonl")
    build(tmp_path, RECIPE)
    (tmp_path / "raw/a.tgz").rename(tmp_path / "raw/b.tgz")
    summary = build(tmp_path, RECIPE)
    assert ran(summary) == {}
    assert [change for change in summary["changes"] if "file" in change] == ["1 file renamed: raw/b.tgz"]
    assert traces(tmp_path)[-1][1] == "raw/b.tgz/y.jsonl:8"


def test_errors_and_the_list_of_dropped_records_name_the_member(tmp_path):
    good, stranger = '{"text": "owl", "label": 3}\n', '{"text": "cat", "label": 4}\n'
    members = {"z.jsonl": good + stranger, "a.jsonl": good.replace("owl", "") + "{\n" + good}
    (tmp_path / "a.zip").write_bytes(zip_of(members))
    recipe = LABELLED | {"sources": [{"path": "a.zip"}]}
    with pytest.raises(InputError, match=r"^a.zip/z.jsonl:2: .*max_bad_share"):
        build(tmp_path, recipe | {"clean": {"bad_records": "skip"}})
    build(tmp_path, recipe | {"clean": {"bad_records": "skip", "max_bad_share": 1}})
    dropped = map(json.loads, (tmp_path / "out/current/dropped.jsonl").read_text().splitlines())
    origins = ["{file}:{line}".format(**record) for record in dropped]
    assert origins == ["a.zip/z.jsonl:2", "a.zip/a.jsonl:1", "a.zip/a.jsonl:2"]
    (tmp_path / "a.zip").write_bytes(zip_of({"a.jsonl": good, "z.jsonl": members["z.jsonl"]}))
    with pytest.raises(InputError, match=r"^a.zip/z.jsonl:2: field label: '4' is not among"):
        build(tmp_path, recipe)


@pytest.mark.parametrize("kind", ["label", "number"])
def test_a_field_of_one_value_refuses_a_list_of_two(tmp_path, kind):
    write_jsonl(tmp_path / "raw/a.jsonl", [{"text": "a", "y": [3]}, {"text": "b", "y": [3, 10]}])
    with pytest.raises(InputError, match=r"^raw/a.jsonl:2: column 'y' is a list of 2, not one value"):
        build(tmp_path, RECIPE | {"fields": {"text": {}, "y": {"kind": kind}}})


def test_a_word_with_a_space_in_it_has_one_tag(tmp_path):
    write_jsonl(tmp_path / "raw/a.jsonl", [{"text": ["10 000", "euro"], "tags": ["NUM", "NOUN"]}])
    build(tmp_path, RECIPE | {"fields": {"text": {}, "tags": {"kind": "tags", "of": "text"}}})
    dataset = tokenmill.open(tmp_path / "out")
    assert [dataset.labels["tags"][tag] for tag in dataset[0]["tags"] if tag >= 0] == ["NUM", "NOUN"]
