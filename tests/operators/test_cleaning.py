"""Which records are kept, and in which split: the rules of `clean`, and splits."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.support.building import build, write_jsonl
from tests.support.projects import dropped_in, project, ran, released, sentences, texts_in
from tokenmill.core import hashing
from tokenmill.core.ragged import Texts
from tokenmill.engine import shuffle
from tokenmill.operators.duplicates import dedup


def records(folder, **keys):
    return project(folder, files=0, layout={"kind": "records"}, **keys)


def splits_in(folder):
    return {text: split for split in ("train", "dev", "test") for text in texts_in(folder / "out", split)}


@given(st.lists(st.text("aé水🙂", max_size=9), min_size=1), st.integers(1, 9))
def test_characters_are_code_points_wherever_the_counting_pauses(texts, at_once):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(hashing, "_BYTES_AT_ONCE", at_once)
        assert hashing.count_characters(Texts.of(texts)).tolist() == list(map(len, texts))


def test_length_filters_count_characters_and_encode_nothing(tmp_path):
    write_jsonl(tmp_path / "raw/a.jsonl", ["", " ", "水水", "abc", "abcd"])
    build(tmp_path, records(tmp_path, clean={"min_chars": 0}))
    assert texts_in(tmp_path / "out") == ["", " ", "水水", "abc", "abcd"]
    result = build(tmp_path, records(tmp_path, clean={"min_chars": 2, "max_chars": 3}))
    assert texts_in(tmp_path / "out") == ["水水", "abc"]
    assert result["records"]["dropped"] == {"empty": 1, "too_short": 1, "too_long": 1}
    assert ran(result) == {"window": 1, "write": 1}


def test_a_split_follows_from_a_records_text_alone(tmp_path):
    texts, recipe = sentences(1000), records(tmp_path, splits={"test": 0.2, "dev": 0.1})
    write_jsonl(tmp_path / "raw/a.jsonl", texts)
    build(tmp_path, recipe)
    before = splits_in(tmp_path)
    assert list(before.values()).count("dev") == pytest.approx(100, abs=30)
    assert list(before.values()).count("test") == pytest.approx(200, abs=40)

    write_jsonl(tmp_path / "raw/a.jsonl", [*sentences(100, 1), *reversed(texts)])
    write_jsonl(tmp_path / "raw/copies.jsonl", texts[:200])
    build(tmp_path, recipe)
    for split in ("train", "dev", "test"):
        assert {before.get(text, split) for text in texts_in(tmp_path / "out", split)} == {split}

    build(tmp_path, recipe, "seed=1")
    assert sum(before.get(text, split) != split for text, split in splits_in(tmp_path).items()) > 300


def test_dedup_keeps_the_first_copy_unless_a_later_one_is_held_out(tmp_path):
    write_jsonl(tmp_path / "z/2.jsonl", ["b", "c", "held"])
    write_jsonl(tmp_path / "z/1.jsonl", ["held", "b", "B", "b ", "b"])
    write_jsonl(tmp_path / "a.jsonl", ["c", "d"])
    write_jsonl(tmp_path / "dev.jsonl", ["held", "held"])
    build(
        tmp_path, records(tmp_path, sources=["z", "a.jsonl", {"path": "dev.jsonl", "split": "dev"}]), "clean.dedup=true"
    )
    assert (texts_in(tmp_path / "out"), texts_in(tmp_path / "out", "dev")) == (["b", "B", "b ", "c", "d"], ["held"])
    places = [f"{entry['file']}:{entry['line']}" for entry in dropped_in(tmp_path / "out")]
    assert places == ["z/1.jsonl:1", "z/1.jsonl:5", "z/2.jsonl:1", "z/2.jsonl:3", "a.jsonl:1", "dev.jsonl:2"]


def test_train_loses_its_copies_of_a_held_out_source_without_dedup(tmp_path):
    write_jsonl(tmp_path / "raw/a.jsonl", ["held", "twice", "twice", "held", "Held"])
    write_jsonl(tmp_path / "test.jsonl", ["other", "held", "held"])
    build(tmp_path, records(tmp_path, sources=["raw", {"path": "test.jsonl", "split": "test"}]))
    assert texts_in(tmp_path / "out") == ["twice", "twice", "Held"]
    assert texts_in(tmp_path / "out", "test") == ["other", "held", "held"]
    copy = {"file": "raw/a.jsonl", "reason": "held_out", "of": {"file": "test.jsonl", "line": 2}}
    assert dropped_in(tmp_path / "out") == [copy | {"line": 1}, copy | {"line": 4}]


def test_texts_that_are_equal_before_rewriting_or_after_it_are_copies(tmp_path):
    write_jsonl(tmp_path / "raw/a.jsonl", ["cat", "cow", "cub"])
    write_jsonl(tmp_path / "test.jsonl", ["cat", "bow"])
    sources = [{"path": "raw", "name": "web"}, {"path": "test.jsonl", "split": "test"}]
    process = [{"kind": "replace", "pattern": "^c", "with": "b", "sources": "web"}]
    assert build(tmp_path, records(tmp_path, sources=sources, process=process))["records"]["dropped"] == {"held_out": 2}
    assert (texts_in(tmp_path / "out"), texts_in(tmp_path / "out", "test")) == (["bub"], ["cat", "bow"])


@pytest.mark.parametrize("dedup", [False, True])
def test_a_share_holds_out_no_copy_of_what_is_trained_on(tmp_path, dedup):
    write_jsonl(tmp_path / "raw/a.jsonl", sentences(100))
    write_jsonl(tmp_path / "more.jsonl", sentences(50))
    sources = ["raw", {"path": "more.jsonl", "split": "train"}]
    build(tmp_path, records(tmp_path, sources=sources, splits={"dev": 0.5}, clean={"dedup": dedup}))
    assert set(sentences(50)) < set(texts_in(tmp_path / "out"))
    assert set() < set(texts_in(tmp_path / "out", "dev")) < set(sentences(100)[50:])


def test_nor_a_text_that_rewriting_has_made_equal_to_one_in_train(tmp_path):
    write_jsonl(tmp_path / "raw/a.jsonl", [*(f"Write to miller{n}@mill.org" for n in range(30)), *sentences(30)])
    build(tmp_path, records(tmp_path, splits={"dev": 0.5}, process=["pii"]))
    assert "Write to email@example.com" in set(texts_in(tmp_path / "out")) - set(texts_in(tmp_path / "out", "dev"))


def test_a_removed_first_copy_brings_the_second_back_without_encoding(tmp_path):
    recipe = records(tmp_path, clean={"dedup": True})
    write_jsonl(tmp_path / "raw/a.jsonl", ["same"])
    write_jsonl(tmp_path / "raw/b.jsonl", ["same", "other"])
    build(tmp_path, recipe)
    (tmp_path / "raw/a.jsonl").unlink()
    assert ran(build(tmp_path, recipe)) == {"dedup": 1, "window": 1, "write": 1}
    assert texts_in(tmp_path / "out") == ["same", "other"]


def test_duplicates_are_equal_in_every_text_field_after_normalising(tmp_path):
    pairs = [("ab", "c"), ("a", "bc"), ("c", "ab"), ("ab", "c"), ("ａｂ", "c")]
    write_jsonl(tmp_path / "raw/a.jsonl", [{"q": q, "a": a} for q, a in pairs])
    recipe = records(tmp_path, fields={"q": {}, "a": {}}, clean={"dedup": True})
    assert build(tmp_path, recipe)["records"]["kept"] == 4
    assert build(tmp_path, recipe, "clean.normalize=NFKC")["records"]["kept"] == 3


def test_dedup_in_many_tasks_gives_the_same_and_no_task_holds_all(tmp_path, monkeypatch):
    for number in range(4):
        write_jsonl(tmp_path / f"raw/{number}.jsonl", sentences(100 * (number + 1)))
    recipe = records(tmp_path, clean={"dedup": True})
    build(tmp_path, recipe, "output=one")
    held, repeated = [], dedup.repeated_keys
    monkeypatch.setattr(shuffle, "KEYS_PER_TASK", 100)
    monkeypatch.setattr(dedup, "repeated_keys", lambda keys: held.append(len(keys)) or repeated(keys))
    build(tmp_path, recipe)
    assert (len(held), sum(held)) == (16, 1000)
    assert max(held) < 120
    assert texts_in(tmp_path / "out") == sentences(400)
    assert released(tmp_path / "out") == released(tmp_path / "one")
