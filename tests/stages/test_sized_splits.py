"""Sized splits, which are chosen once and then pinned, and `split_by`."""

import json
import shutil
from collections import Counter
from pathlib import Path
from tempfile import TemporaryDirectory

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import tokenmill
from tests.support.building import build, plan, write_jsonl
from tests.support.projects import dropped_in, flip, project, ran, refusal, released, sentences, texts_in, whole_release
from tests.support.scaling import make_large
from tokenmill.core.storage.folder import Folder
from tokenmill.releases.gc import collect
from tokenmill.stages import reserving


def sized(folder, size, files=3, **keys):
    return project(folder, files, 30, **{"layout": {"kind": "records"}, "splits": {"val": size}, **keys})


def val(folder):
    return texts_in(folder / "out", "val")


def places(folder, split="val"):
    rows = tokenmill.open(folder / "out", split)
    return [(span["file"], span["line"]) for row in range(len(rows)) for span in rows.trace(row)]


def reasons(folder):
    return Counter(one["reason"] for one in dropped_in(folder / "out"))


def repos(folder, name, values, each=3):
    records = [{"text": f"{repo} {name} {n}", "repo": repo} for repo in values for n in range(each)]
    write_jsonl(folder / f"raw/{name}.jsonl", records)


def repos_in(folder, split):
    return Counter(text.split()[0] for text in texts_in(folder / "out", split))


def test_each_source_gives_its_size_and_the_last_record_may_pass_it(tmp_path):
    sources = ["raw/000.jsonl", "raw/001.jsonl", {"path": "raw/002.jsonl", "split": "train"}]
    build(tmp_path, sized(tmp_path, {"tokens": 200, "per": "source"}, sources=sources))
    for source, expected in [("0.", True), ("1.", True), ("2.", False)]:
        lengths = [len(text.encode()) for text in val(tmp_path) if text.startswith(source)]
        assert (sum(lengths) >= 200 > sum(lengths) - max(lengths, default=0)) == expected


@pytest.mark.slow
@pytest.mark.parametrize("grouped", [False, True])
def test_the_build_that_chooses_is_the_one_that_its_pin_gives(tmp_path, monkeypatch, grouped):
    process = ["line_dedup", {"kind": "where", "column": "n", "top": 0.5}, {"kind": "sample", "share": 0.8}]
    splits = {"val": {"tokens": 200}, "test": {"records": 4}, "dev": 0.1}
    recipe = sized(tmp_path, None, 0, splits=splits, process=process, tokenizer={"kind": "bpe", "vocab_size": 280})
    for file in range(3):
        texts = enumerate(sentences(40, file))
        write_jsonl(tmp_path / f"raw/{file}.jsonl", [{"text": f"{t}\nfooter {n % 9}", "n": n} for n, t in texts])
    if grouped:
        shutil.copytree(tmp_path / "raw", tmp_path / "small/raw")
        build(tmp_path / "small", recipe)
        make_large(monkeypatch, groups=6)
    forecast, first = plan(tmp_path, recipe), build(tmp_path, recipe)
    assert all(forecast.steps[stage].ran >= count for stage, count in ran(first).items())
    assert len(texts_in(tmp_path / "out", "test")) == 4
    assert [first["steps"][stage]["ran"] for stage in ("load", "tokenizer", "encode")] == [3, 1, 3]
    assert plan(tmp_path, recipe).redo == ()
    again = build(tmp_path, recipe)
    assert (again["release"], ran(again)) == (first["release"], {})
    assert not [note for note in again["notes"] if "pinned" in note]
    if grouped:
        assert released(tmp_path / "out") == released(tmp_path / "small/out")
    collect(Folder.at(str(tmp_path / "out")), 1)
    shutil.rmtree(tmp_path / "out/.store")
    assert build(tmp_path, recipe)["release"] == first["release"] == whole_release(tmp_path / "out")


def test_new_data_never_enters_and_its_copies_leave_train(tmp_path):
    recipe = sized(tmp_path, {"records": 10})
    build(tmp_path, recipe)
    texts, before = val(tmp_path), places(tmp_path)
    write_jsonl(tmp_path / "raw/0.jsonl", [*texts, *sentences(100, 9)])
    forecast, result = plan(tmp_path, recipe), build(tmp_path, recipe)
    assert (val(tmp_path), places(tmp_path)) == (texts, before)
    assert reasons(tmp_path) == {"held_out": 10}
    assert len(texts_in(tmp_path / "out")) == 180
    assert ran(result)["encode"] == 1
    assert forecast.steps["encode"].ran == 1


def test_quotas_pass_it_by_and_the_summary_counts_what_else_took(tmp_path):
    write_jsonl(tmp_path / "raw/a.jsonl", [{"text": "a" * n, "n": n} for n in range(1, 41)])
    write_jsonl(tmp_path / "raw/b.jsonl", [{"text": "b" * n, "n": n} for n in range(1, 41)])
    recipe = sized(tmp_path, {"records": 20}, files=0)
    build(tmp_path, recipe)
    texts = val(tmp_path)
    for change, kept in [
        ("process=[{kind: where, column: n, top: 0.1}]", 6),
        ("process=[{kind: where, column: n, bottom: 0.5}]", 30),
        ("sources.0.take={records: 2}", 2),
        ("process=[{kind: sample, share: 0.00001}]", 0),
    ]:
        result = build(tmp_path, recipe, change)
        assert (val(tmp_path), result["records"]["kept"]) == (texts, 20 + kept)

    (tmp_path / "raw/b.jsonl").rename(tmp_path / "b")
    notes = build(tmp_path, recipe, "clean.max_chars=20")["notes"]
    left, gone = [text for text in texts if text[0] == "a" and len(text) <= 20], sum(t[0] == "b" for t in texts)
    assert val(tmp_path) == left
    counts = f"{gone} are no longer in the files, and {20 - gone - len(left)} are dropped by this recipe"
    assert any(note.startswith(f"The split val has {len(left)} of its 20 pinned records: {counts}") for note in notes)
    (tmp_path / "b").rename(tmp_path / "raw/c.jsonl")
    build(tmp_path, recipe)
    assert val(tmp_path) == texts


@pytest.mark.slow
def test_only_a_new_size_or_seed_or_a_refit_chooses_again(tmp_path):
    recipe = sized(tmp_path, {"records": 10})
    build(tmp_path, recipe)
    first = set(val(tmp_path))
    notes = build(tmp_path, recipe, "splits.val.records=15")["notes"]
    assert first < set(val(tmp_path))
    assert any(note.startswith("5 former train records are now held out") for note in notes)
    build(tmp_path, recipe, "seed=1")
    assert len(set(val(tmp_path)) - first) > 5
    build(tmp_path, recipe)
    write_jsonl(tmp_path / "raw/new.jsonl", sentences(300, 9))
    build(tmp_path, recipe, "splits.test=0.5", "part_size=700")
    assert set(val(tmp_path)) == first
    build(tmp_path, recipe, refit=True)
    assert any(text.startswith("9.") for text in val(tmp_path))


def test_it_keeps_its_records_when_the_recipe_makes_other_text_of_them(tmp_path):
    recipe = sized(tmp_path, {"records": 10})
    build(tmp_path, recipe)
    texts, change = val(tmp_path), "fields.text.template='> {{ text }}'"
    build(tmp_path, recipe, change)
    assert val(tmp_path) == [f"> {text}" for text in texts]
    write_jsonl(tmp_path / "raw/000.jsonl", ["a new first line", *sentences(30, 0)])
    build(tmp_path, recipe, change)
    assert val(tmp_path) == [f"> {text}" for text in texts]


TEMPLATE = "fields.text.template='> {{ text }}'"


@pytest.mark.parametrize("way", ["renamed", "away for a build", "in an archive"])
def test_its_records_follow_their_files_content_when_their_text_changes(tmp_path, way):
    recipe, raw = sized(tmp_path, {"records": 20}), tmp_path / "raw"
    if way == "in an archive":
        shutil.make_archive(tmp_path / "zipped/a", "zip", raw)
        recipe["sources"] = "zipped"
    build(tmp_path, recipe)
    texts = val(tmp_path)
    if way == "away for a build":
        (raw / "000.jsonl").rename(tmp_path / "away")
        build(tmp_path, recipe, TEMPLATE)
        (tmp_path / "away").rename(raw / "000.jsonl")
    else:
        for path in list((tmp_path / ("raw" if way == "renamed" else "zipped")).iterdir()):
            path.rename(path.with_name(f"new-{path.name}"))
    build(tmp_path, recipe, TEMPLATE)
    assert val(tmp_path) == [f"> {text}" for text in texts]


def test_two_sources_of_one_file_each_keep_their_records(tmp_path):
    write_jsonl(tmp_path / "a.jsonl", [{"text": f"en {n}", "de": f"de {n}"} for n in range(10)])
    sources = [{"path": "a.jsonl"}, {"path": "a.jsonl", "fields": {"text": {"column": "de"}}}]
    recipe = sized(tmp_path, {"records": 7, "per": "source"}, files=0, sources=sources)
    build(tmp_path, recipe)
    texts = val(tmp_path)
    build(tmp_path, recipe, TEMPLATE, "sources.1.fields.text={template: '> {{ de }}'}")
    assert val(tmp_path) == [f"> {text}" for text in texts]


@pytest.mark.parametrize("grouped", [False, True])
def test_an_edit_and_other_text_in_one_build_are_refused(tmp_path, monkeypatch, grouped):
    if grouped:
        make_large(monkeypatch, groups=2)
    recipe = sized(tmp_path, {"records": 20})
    build(tmp_path, recipe)
    gone, *texts = val(tmp_path)
    write_jsonl(tmp_path / "raw/000.jsonl", [text for text in sentences(30, 0) if text != gone])
    count = 1 + sum(text.startswith("0.") for text in texts)
    assert f"splits.val: {count} pinned records cannot be told from train's" in refusal(tmp_path, recipe, TEMPLATE)
    build(tmp_path, recipe)
    build(tmp_path, recipe, TEMPLATE)
    assert val(tmp_path) == [f"> {text}" for text in texts]


def test_a_format_that_makes_other_records_of_a_file_is_refused(tmp_path):
    (tmp_path / "a.txt").write_text("".join(f"first {n}\nsecond {n}\n\n" for n in range(20)))
    recipe = sized(tmp_path, {"records": 5}, files=0, sources=[{"path": "a.txt", "format": "paragraphs"}])
    build(tmp_path, recipe)
    assert "5 pinned records cannot be told" in refusal(tmp_path, recipe, "sources.0.format=lines")


def test_its_records_stay_out_of_a_source_that_is_all_train(tmp_path):
    recipe = sized(tmp_path, {"records": 20}, sources=[{"path": "raw/000.jsonl"}, {"path": "raw/001.jsonl"}])
    build(tmp_path, recipe)
    train = texts_in(tmp_path / "out")
    build(tmp_path, recipe, "sources.0.split=train")
    assert texts_in(tmp_path / "out") == train


def test_more_records_than_a_pin_holds_are_refused(tmp_path, monkeypatch):
    monkeypatch.setattr(reserving, "MOST_PINNED", 9)
    said = refusal(tmp_path, sized(tmp_path, {"records": 10}))
    assert "splits.val: it needs more than 9 records, the most that can be pinned. Lower the size" in said


def test_it_wins_over_near_copies_whatever_keep_says(tmp_path):
    texts = [" ".join(sentences(12, seed)) for seed in range(8)]
    write_jsonl(tmp_path / "raw/b.jsonl", [{"text": text, "year": 1} for text in texts])
    recipe = sized(tmp_path, {"records": 3}, files=0, process=[{"kind": "near_dedup", "keep": {"max": "year"}}])
    build(tmp_path, recipe)
    held = val(tmp_path)
    write_jsonl(tmp_path / "raw/a.jsonl", [{"text": text + " more", "year": 2} for text in texts])
    build(tmp_path, recipe)
    assert val(tmp_path) == held
    assert set(texts_in(tmp_path / "out")) == {text + " more" for text in texts if text not in held}


def test_a_copy_that_an_operator_drops_does_not_take_the_place_of_the_chosen_one(tmp_path):
    write_jsonl(tmp_path / "raw/a.jsonl", [{"text": text, "n": n} for text in sentences(9) for n in (0, 1)])
    build(tmp_path, sized(tmp_path, {"records": 4}, files=0, process=[{"kind": "where", "column": "n", "min": 1}]))
    assert [line % 2 for _, line in places(tmp_path)] == [0] * 4


def test_a_damaged_pin_is_mended_from_the_store_or_else_refused(tmp_path):
    recipe = sized(tmp_path, {"records": 10})
    release = build(tmp_path, recipe)["release"]
    flip(tmp_path / "out/current/val.pin")
    assert build(tmp_path, recipe)["release"] == release == whole_release(tmp_path / "out")
    flip(tmp_path / "out/current/val.pin")
    shutil.rmtree(tmp_path / "out/.store")
    assert "the pin of the split val is damaged" in refusal(tmp_path, recipe)


def test_a_share_keeps_each_value_in_one_split_and_holds_out_no_copy(tmp_path):
    for name in "ab":
        repos(tmp_path, name, range(30))
    others = [{"text": "licence", "repo": repo} for repo in range(30)]
    others += [{"text": f"none {n}", "repo": repo} for n, repo in enumerate([None, ""] * 20)]
    write_jsonl(tmp_path / "raw/c.jsonl", others)
    build(tmp_path, sized(tmp_path, 0.3, files=0, split_by="repo", part_size=3000))
    held, train = repos_in(tmp_path, "val"), repos_in(tmp_path, "train")
    assert held.keys() & train.keys() == {"none"}
    assert 5 < held.pop("none") < 20
    assert set(held.values()) == {6}
    assert reasons(tmp_path) == {"held_out": len(held)}


def test_a_size_takes_whole_values_and_their_new_records_go_nowhere(tmp_path):
    repos(tmp_path, "a", range(20))
    repos(tmp_path, "b", range(20), each=1)
    recipe = sized(tmp_path, None, 0, splits={"val": {"records": 9}, "test": {"records": 5}}, split_by="repo")
    build(tmp_path, recipe)
    held = {split: repos_in(tmp_path, split) for split in ("val", "test")}
    assert [list(counts.values()) for counts in held.values()] == [[4, 4, 4], [4, 4]]
    repos(tmp_path, "c", range(25), each=1)
    build(tmp_path, recipe)
    assert {split: repos_in(tmp_path, split) for split in held} == held
    assert len(repos_in(tmp_path, "train")) == 20
    assert reasons(tmp_path) == {"held_out": 5}


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ("splits.val.records=91", "splits.val: it asks for 91 records, but the sources have only 90 left for it"),
        ("splits.val={tokens: 1M, per: source}", "splits.val: it asks for 1,000,000 tokens of each source, but raw"),
        ("splits.val.per=file", "splits.val.per: should be 'source'"),
        ("splits.val={token: 5}", "splits.val.token: unknown key. Did you mean tokens?"),
        ("splits.val=200k", "splits.val: a share is at most 1. For a size, write {tokens: 200k}"),
        ("splits.val=500", "splits.val: a share is at most 1. For a size, write {tokens: 500}"),
        ("splits.train={records: 5}", "splits.train: train gets the rest"),
        ("sources.0.split=train", "splits.val: every source names its split"),
        ("split_by=repo", "split_by: no record that was read has a value in the column 'repo'"),
    ],
)
def test_bad_input_is_refused(tmp_path, change, message):
    assert message in refusal(tmp_path, sized(tmp_path, {"records": 5}), change)


EDITS = st.lists(st.tuples(st.sampled_from("abcd"), st.lists(st.integers(0, 24), max_size=12)), min_size=1, max_size=3)


@pytest.mark.slow
@settings(max_examples=8, deadline=None, derandomize=True)
@given(EDITS)
def test_after_any_edits_it_has_just_its_records_that_remain_and_train_has_none(edits):
    with TemporaryDirectory() as name:
        folder, files = Path(name), {"b": [*range(12), 0, 1, 2, 3], "z": [24]}
        recipe, pinned = sized(folder, {"records": 6}, files=0, checks={"max_shrink": 1}), None
        for file, numbers in [*files.items(), *edits]:
            files[file] = numbers
            write_jsonl(folder / f"raw/{file}.jsonl", [*map(str, numbers), f"only in {file}"])
            build(folder, recipe)
            pinned = pinned or Counter(val(folder))
            every = Counter(text for one in folder.glob("raw/*") for text in one.read_text().split('"')[3::4])
            assert Counter(val(folder)) == pinned & every
            assert Counter(texts_in(folder / "out")) == {text: n for text, n in every.items() if text not in pinned}


def test_a_record_that_loading_now_rejects_leaves_its_place_on_a_line_to_no_other(tmp_path):
    records = [{"text": str(n) + "x" * 200 * (n % 2)} for n in range(40)]
    (tmp_path / "a.json").write_text(json.dumps(records))
    recipe = sized(tmp_path, {"records": 10}, files=0, sources="a.json")
    build(tmp_path, recipe)
    short = [text for text in val(tmp_path) if len(text) < 100]
    assert 0 < len(short) < 10
    build(tmp_path, recipe, "clean={max_record_size: 100, bad_records: skip, max_bad_share: 1}")
    assert val(tmp_path) == short
