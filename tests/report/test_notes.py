"""Promise 10: a build that will train badly says so, with the count, the likely cause and the key that changes it."""

import numpy as np
import pytest

import tokenmill
from tests.support.building import build, write_jsonl
from tests.support.projects import LAYOUTS, project, sentences
from tests.support.reporting import report

PROMPTED = {"prompt": {"loss": False}, "answer": {}}


def write_pairs(folder, lengths):
    pairs = [{"prompt": f"{number:0{length}}", "answer": "yes"} for number, length in enumerate(lengths)]
    write_jsonl(folder / "raw/pairs.jsonl", pairs)


@pytest.mark.slow
@pytest.mark.parametrize("layout", LAYOUTS)
def test_a_sound_build_has_none(tmp_path, layout):
    write_jsonl(tmp_path / "raw/a.jsonl", [text.ljust(40, ".") for text in sentences(100)])
    length = {"length": 512} if layout == "pack" else {}
    recipe = project(tmp_path, files=0, layout=LAYOUTS[layout] | length, splits={"dev": 0.1}, clean={"dedup": True})
    assert build(tmp_path, recipe)["notes"] == build(tmp_path, recipe)["notes"] == []


def test_most_records_dropped_is_said_in_the_summary_the_page_and_the_artifact(tmp_path):
    write_pairs(tmp_path, [70] * 205 + [10] * 95)
    made = report(tmp_path, project(tmp_path, files=0, fields=PROMPTED, layout={"kind": "pack", "length": 64}))
    (note,) = made.summary.notes
    assert note.startswith("Most records were dropped: 205 of 300. 205 of them went as longer_than_row")
    assert "Raise layout.length" in note
    for shown in ("\n".join(made.summary.lines()), made.page, made.markdown):
        assert "Most records were dropped: 205 of 300" in shown


def test_a_small_source_that_vanishes_is_named(tmp_path):
    write_jsonl(tmp_path / "small.jsonl", [""] * 4 + ["a"])
    (note,) = build(tmp_path, project(tmp_path, sources=["raw", "small.jsonl"]))["notes"]
    assert note.startswith("Most records of the source small.jsonl were dropped: 4 of 5. 4 of them went as empty")


def test_a_sample_is_no_surprise_but_a_strict_filter_is(tmp_path):
    recipe = project(tmp_path, records=100)
    assert build(tmp_path, recipe | {"process": [{"kind": "sample", "share": 0.1}]})["notes"] == []
    (note,) = build(tmp_path, recipe | {"output": "other", "process": [{"kind": "length", "max": 15}]})["notes"]
    assert "process.0 decides that" in note


def test_the_operator_that_dropped_most_is_named_though_none_of_its_rules_did(tmp_path):
    sound = "The mill stands by the river. " * 6
    texts = [sound, *["Short."] * 3, *[f"{sound}Lorem ipsum is here."] * 2, *[f"{sound}It has a {{ in it."] * 2]
    write_jsonl(tmp_path / "raw/a.jsonl", texts)
    recipe = project(tmp_path, files=0, process=[{"kind": "length", "min": 20}, "c4"])
    (note,) = (note for note in build(tmp_path, recipe)["notes"] if note.startswith("Most records"))
    assert note.endswith("7 of 8. 4 of them went as c4: process.1 decides that.")


def test_most_tokens_cut_off(tmp_path):
    write_jsonl(tmp_path / "raw/a.jsonl", ["a" * 100])
    (note,) = build(tmp_path, project(tmp_path, files=0, fields={"text": {"max_length": 11}}))["notes"]
    assert note == "Most tokens were cut off: 89 of 100. The texts are longer than fields.text.max_length allows."


def test_a_sharp_shrink_names_what_changed(tmp_path):
    recipe = project(tmp_path, files=1, records=151)
    first = build(tmp_path, recipe)["release"]
    write_jsonl(tmp_path / "raw/000.jsonl", sentences(2))
    (note,) = build(tmp_path, recipe | {"checks": {"max_shrink": 1}})["notes"]
    assert note.startswith("The dataset shrank sharply, from 151 records to 2: raw/000.jsonl was edited.")
    assert first in note


@pytest.mark.parametrize("layout", ["stream", "windows", "overlap", "pack"])
def test_rows_that_teach_nothing_are_left_out_and_counted(tmp_path, layout):
    write_pairs(tmp_path, range(3, 70))
    build(tmp_path, project(tmp_path, files=0, fields=PROMPTED, layout=LAYOUTS[layout]))
    dataset = tokenmill.open(tmp_path / "out")
    labels = np.concatenate([batch["labels"] for batch in dataset.batches(8)])
    assert (labels[:, 1:] != -100).any(axis=1).all()
    assert (dataset.manifest.ledger.tokens.truncated == 0) == (layout == "pack")
