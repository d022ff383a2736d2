import json
import shutil

import pytest

import tokenmill
from tests.support.building import build, write_jsonl
from tests.support.projects import LAYOUTS, dropped_in, project, sentences, texts_in
from tests.support.running import in_process, result
from tokenmill.releases.why import why


@pytest.mark.slow
@pytest.mark.parametrize("layout", ["stream", "pack", "buckets"])
def test_every_record_is_where_trace_or_the_dropped_list_has_it(tmp_path, layout):
    recipe = project(tmp_path, 3, 12, layout=LAYOUTS[layout], part_size=1000, splits={"dev": 0.2}, process=["dedup"])
    write_jsonl(tmp_path / "raw/cut.jsonl", [*sentences(60, 9), "", *sentences(3, 1)])
    build(tmp_path, recipe)
    shutil.rmtree(tmp_path / "raw")
    shutil.rmtree(tmp_path / "out/.store")
    expected = {}
    for split in ("train", "dev"):
        dataset = tokenmill.open(tmp_path / "out", split)
        for row in range(len(dataset)):
            for place in dict.fromkeys(f"{span['file']}:{span['line']}" for span in dataset.trace(row)):
                expected.setdefault(place, {"kept": True, "split": split, "rows": []})["rows"].append(row)
    for entry in dropped_in(tmp_path / "out"):
        place = f"{entry.pop('file')}:{entry.pop('line')}"
        expected[place] = {"kept": False, **entry}
    assert len(expected) == 100
    assert {place: why(str(tmp_path / "out"), place) for place in expected} == expected


@pytest.fixture
def built(tmp_path):
    write_jsonl(tmp_path / "raw/a/1.jsonl", ["The first text.", "no", "the first  text."])
    write_jsonl(tmp_path / "raw/b/1.jsonl", ["Another text."])
    process = [{"kind": "length", "min": 5}, "near_dedup"]
    build(tmp_path, project(tmp_path, files=0, layout=LAYOUTS["records"], process=process))
    return tmp_path / "out"


def test_the_command_gives_the_rule_its_value_and_the_original(built):
    assert [in_process("why", built, f"a/1.jsonl:{line}").stdout for line in (1, 2, 3)] == [
        "Kept: it is in row 0 of train.\n",
        "Dropped by length, with the value 2.\n",
        "Dropped by near_dedup, with the value 1. It is a copy of raw/a/1.jsonl:1.\n",
    ]
    told = json.loads(in_process("why", built, "raw/a/1.jsonl:3", "--json").stdout)
    assert told == {"kept": False, "reason": "near_dedup", "value": 1, "of": {"file": "raw/a/1.jsonl", "line": 1}}


def test_a_place_that_is_no_record_is_refused(built):
    causes = {
        "1.jsonl:1": "several files",
        "c.jsonl:1": "no such file",
        "a/1.jsonl:4": "no record",
        "a/1.jsonl": "FILE",
    }
    for place, cause in causes.items():
        assert cause in in_process("why", built, place, status=2).stderr


@pytest.mark.parametrize("source", [{"path": "a.json"}, {"path": "b.jsonl", "records": "items.*"}])
def test_records_that_share_a_line_each_have_an_identity(tmp_path, source):
    records = [{"text": f"record {number}"} for number in range(60)]
    (tmp_path / "a.json").write_text(json.dumps(records))
    write_jsonl(tmp_path / "b.jsonl", [{"items": records[:30]}, {"items": records[30:]}])
    recipe = {"sources": [source], "tokenizer": {"kind": "char"}, "layout": {"kind": "records"}, "part_size": 400}
    build(tmp_path, recipe)
    ds = tokenmill.open(tmp_path / "out")
    assert [ds.trace(row)[0]["line"] for row in range(60)] == list(range(1, 61))
    assert result(in_process("why", tmp_path / "out", f"{source['path']}:42", "--json"))["rows"] == [41]

    build(tmp_path, recipe | {"splits": {"dev": 0.5}})
    before = set(texts_in(tmp_path / "out", "dev"))
    summary = build(tmp_path, recipe | {"splits": {"dev": 0.5}, "seed": 1})
    moved = set(texts_in(tmp_path / "out", "dev")) - before
    assert f"{len(moved)} former train records" in str(summary["notes"])
