"""Promise 2: a run redoes only what changed, and `plan` says so beforehand."""

import gzip
import os
import shutil
from typing import get_args

import pytest
from pydantic import BaseModel

import tokenmill
from tests.support.building import build, build_of, build_release, carry_out, plan, write_jsonl
from tests.support.projects import flip, project, ran, released, sentences, snapshot, texts_in, whole_release
from tokenmill.engine import keys
from tokenmill.flows.prepare import pipeline
from tokenmill.recipe.changes import INVALIDATES, stages_of
from tokenmill.recipe.model import Recipe
from tokenmill.sources import ChangedError
from tokenmill.tokenizers import ByteBPE

ONE_PART = {"load": 1, "encode": 1, "window": 1, "write": 1}


def planned_and_built(folder, recipe, *overrides, **options):
    """The stages that ran, and the plan's text, once the two agree and the plan has changed nothing."""
    before = snapshot(folder / "out")
    forecast = plan(folder, recipe, *overrides, **options)
    assert snapshot(folder / "out") == before
    result = build(folder, recipe, *overrides, **options)
    assert forecast.model_dump()["steps"] == result["steps"]
    return ran(result), "\n".join(forecast.lines())


def test_one_file_of_a_hundred(tmp_path):
    recipe = project(tmp_path, files=100, records=10, part_size=1000)
    cold = build(tmp_path, recipe)
    assert cold["steps"]["encode"]["ran"] >= 95
    path = tmp_path / "raw/050.jsonl"

    path.touch()
    redone, said = planned_and_built(tmp_path, recipe)
    assert (redone, whole_release(tmp_path / "out")) == ({}, cold["release"])
    assert "Nothing has changed" in said

    status = path.stat()
    path.write_bytes(path.read_bytes().replace(b"50.3", b"50.X"))
    os.utime(path, ns=(status.st_atime_ns, status.st_mtime_ns))
    assert path.stat().st_size == status.st_size
    redone, said = planned_and_built(tmp_path, recipe)
    assert redone == ONE_PART
    assert "raw/050.jsonl was edited: load 1, encode 1, window 1, write 1" in said

    write_jsonl(tmp_path / "raw/050b.jsonl", sentences(10, 500))
    redone, said = planned_and_built(tmp_path, recipe)
    assert redone == ONE_PART
    assert "raw/050b.jsonl was added" in said

    (tmp_path / "raw/070.jsonl").unlink()
    (tmp_path / "raw/080.jsonl").rename(tmp_path / "raw/080 中文 [b].JSONL")
    redone, said = planned_and_built(tmp_path, recipe)
    assert redone == {}
    assert "raw/070.jsonl was removed" in said
    assert "raw/080 中文 [b].JSONL was renamed" in said

    build(tmp_path, recipe, "output=clean")
    assert released(tmp_path / "out") == released(tmp_path / "clean")


@pytest.mark.parametrize("name", ["big.txt", "big.txt.gz"])
def test_a_line_added_to_a_large_file_encodes_only_the_parts_around_it(tmp_path, name):
    recipe = project(tmp_path, files=0, sources=[name], part_size=4000, layout={"kind": "records"})
    lines = sentences(1200)

    def save(ending="\n"):
        data = ending.join(lines).encode()
        (tmp_path / name).write_bytes(gzip.compress(data) if name.endswith(".gz") else data)

    save()
    assert build(tmp_path, recipe)["steps"]["encode"]["ran"] > 10
    for place in (1200, 600, 0):
        lines.insert(place, f"a new line at {place}")
        save()
        assert 1 <= planned_and_built(tmp_path, recipe)[0]["encode"] <= 2
    save("\r\n")
    assert "encode" not in ran(build(tmp_path, recipe))
    assert texts_in(tmp_path / "out") == lines
    assert tokenmill.open(tmp_path / "out").trace(1202)[0]["line"] == 1203


def test_a_file_that_changes_during_a_run_is_noticed_and_not_cached_under_its_old_content(tmp_path):
    recipe = project(tmp_path, layout={"kind": "records"})
    opened = build_of(tmp_path, recipe)
    write_jsonl(tmp_path / "raw/001.jsonl", ["changed"])
    with pytest.raises(ChangedError, match=r"raw/001\.jsonl changed while it was being read"):
        carry_out(opened, lambda run: pipeline(run, opened))
    assert not (tmp_path / "out/manifest.json").exists()
    build(tmp_path, project(tmp_path, layout={"kind": "records"}))
    assert texts_in(tmp_path / "out")[20:40] == sentences(20, 1)


def test_a_tokenizer_replaced_under_its_name_encodes_everything_again(tmp_path):
    recipe = project(tmp_path, layout={"kind": "records"})
    build(tmp_path, recipe)
    other = ByteBPE.train(sentences(20), num_merges=10)
    other.save(tmp_path / "bytes.json")
    redone, said = planned_and_built(tmp_path, recipe)
    assert redone["encode"] == 3
    assert "the file of the tokenizer has changed" in said
    assert tokenmill.open(tmp_path / "out")[1]["text"].tolist() == other.encode(sentences(20)[1])


def test_a_new_version_of_a_library_redoes_the_steps_whose_bytes_it_decides(tmp_path, monkeypatch):
    recipe = project(tmp_path, formats=["npy", "parquet"])
    build(tmp_path, recipe)
    real = keys.library_version
    monkeypatch.setattr(keys, "library_version", lambda name: "999" if name == "pyarrow" else real(name))
    assert planned_and_built(tmp_path, recipe)[0] == {"write": 3}


def test_plan_knows_of_a_first_run_a_refit_and_a_lost_shard(tmp_path):
    recipe = project(tmp_path, tokenizer={"kind": "word"})
    assert "there is no release yet" in planned_and_built(tmp_path, recipe)[1]
    write_jsonl(tmp_path / "raw/new.jsonl", ["brand new words"])
    build(tmp_path, recipe)
    assert "--refit" in planned_and_built(tmp_path, recipe, refit=True)[1]
    os.unlink(tokenmill.open(tmp_path / "out").files("npy")[1])
    redone, said = planned_and_built(tmp_path, recipe)
    assert redone == {"write": 1}
    assert "its output is missing or damaged: write 1" in said


def test_plan_foresees_the_mending_of_a_damaged_store(tmp_path):
    recipe = project(tmp_path)
    _, release = build_release(tmp_path, recipe)
    flip(tmp_path / "out/.store" / release.sample[1].hashes.file.path)
    assert planned_and_built(tmp_path, recipe, "clean.dedup=true")[0] == {"load": 1, "dedup": 1}


def recipe_keys(annotation=Recipe, key=""):
    """Every key that a recipe can hold, with * for a name or a position."""
    if isinstance(annotation, type) and issubclass(annotation, BaseModel):
        for name, field in annotation.model_fields.items():
            name = field.alias or name
            inner = (
                f"{name}.*." if not key and name in ("sources", "fields", "process", "annotate") else f"{key}{name}."
            )
            yield from set(recipe_keys(field.annotation, inner)) or {key + name}
    else:
        for argument in get_args(annotation):
            yield from recipe_keys(argument, key)


def test_the_table_has_every_recipe_key_and_no_other():
    keys = set(recipe_keys())
    covering = {key: [row for row in INVALIDATES if f"{key}.".startswith(f"{row}.")] for key in keys}
    assert [key for key, rows in covering.items() if len(rows) != 1] == []
    assert {rows[0] for rows in covering.values()} == set(INVALIDATES)


TABLE = {
    "sources": [{"path": "a.csv", "weight": 1}, {"path": "b.csv", "weight": 1}],
    "splits": {"dev": 0.3},
    "clean": {"dedup": True},
    "tokenizer": {"kind": "char"},
    "fields": {"text": {"max_length": 30}, "label": {"kind": "label"}, "score": {"kind": "number"}},
    "layout": {"kind": "buckets"},
}
TEXT = TABLE | {"fields": {"text": {}}, "layout": {"kind": "windows", "length": 16}}
JOINED = TEXT | {"fields": {"text": {}, "other": {}}}
CHANGES = [
    *(
        (TABLE, change)
        for change in [
            *["seed=1", "part_size=600", "splits.dev=0.5", "formats=[npy, tfrecord]", "tokenizer.eos=END"],
            *["sources.0.name=a", "sources.0.weight=3", "sources.0.split=dev", "sources.0.path=c.csv"],
            *["sources.0.encoding=latin-1", "sources.0.rename={other: text}", "sources.0.delimiter=','"],
            *["clean.min_chars=20", "clean.max_chars=40", "clean.dedup=false", "clean.normalize=NFD"],
            *["clean.bad_records=skip", "clean.max_bad_share=0.5", "clean.max_record_size=1MB"],
            *["fields.text.column=other", "fields.text.prefix=Q", "fields.text.suffix=Z", "fields.text.keep=end"],
            *["fields.text.max_length=9", "fields.text.start_token=true", "fields.text.end_token=true"],
            *["fields.text.tokenizer={kind: word}", "fields.label.names=[b, a]", "fields.score.dtype=int64"],
            *["layout.count=2", "layout.bounds=quantiles", "layout.pad_id=1", "layout.kind=records"],
        ]
    ),
    *(
        (TEXT, change)
        for change in [
            *["layout.length=20", "layout.stride=8", "layout.tail=overlap", "layout.lanes=2", "layout.kind=pack"],
        ]
    ),
    (JOINED, "fields.text.loss=false"),
]


@pytest.fixture(scope="module")
def first_builds(tmp_path_factory):
    folders = {}
    for recipe in (TABLE, TEXT, JOINED):
        folder = folders[id(recipe)] = tmp_path_factory.mktemp("first")
        for seed, name in enumerate("abc"):
            texts = enumerate(sentences(25, seed), seed)
            rows = [f"{text},{text[::-1]},{'ab'[n % 2]},{n}\n" for n, text in texts]
            (folder / f"{name}.csv").write_text("text,other,label,score\n" + "".join(rows), encoding="utf-8")
        build(folder, recipe)
    return folders


@pytest.mark.parametrize(("recipe", "change"), CHANGES, ids=[change for _, change in CHANGES])
def test_a_changed_key_redoes_no_more_than_the_table_says_and_leaves_nothing_stale(
    tmp_path, first_builds, recipe, change
):
    shutil.copytree(first_builds[id(recipe)], tmp_path, symlinks=True, dirs_exist_ok=True)
    key = change.partition("=")[0]
    forecast = plan(tmp_path, recipe, change)
    result = build(tmp_path, recipe, change)
    assert set(ran(result)) <= stages_of(key)
    assert key in "\n".join(forecast.lines())
    # A new tokenizer may turn out to equal the old one, which no plan can know.
    if "tokenizer" not in ran(result):
        assert forecast.model_dump()["steps"] == result["steps"]
    shutil.rmtree(tmp_path / "out/.store")
    assert build(tmp_path, recipe, change)["release"] == result["release"]


@pytest.mark.parametrize("workers", [1, 4])
def test_the_steps_of_equal_files_count_alike_however_they_race(tmp_path, workers):
    recipe = project(tmp_path, files=1)
    shutil.copy(tmp_path / "raw/000.jsonl", tmp_path / "raw/twin.jsonl")
    redone, _ = planned_and_built(tmp_path, recipe, workers=workers)
    assert redone == {"tokenizer": 1} | dict.fromkeys(ONE_PART, 2)
