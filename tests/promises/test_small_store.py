"""The store keeps what is costly to make again. Other text is read again, once for each stage that needs it."""

import json
import random
from collections import Counter

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import zstandard

from tests.support.building import build, build_release, plan, write_jsonl
from tests.support.forgetting import files_with, forget
from tests.support.projects import project, ran, released
from tests.support.web import WebServer
from tokenmill import sources
from tokenmill.core.storage.columns import TextColumn
from tokenmill.core.storage.folder import Folder
from tokenmill.core.storage.texts import decompressed
from tokenmill.releases.gc import collect
from tokenmill.sources import ChangedError

WORDS = [random.Random(number).randbytes(3).hex() for number in range(3000)]
MARK = "a marked phrase"


def pages(count, seed=0):
    """Each has lines that `c4` removes, an address, and spaces to tidy."""
    words = random.Random(seed).choices

    def page():
        lines = [" ".join(words(WORDS, k=14)) + "." for _ in range(12)]
        lines[3], lines[7] = "Home | About", f"Write  to {words(WORDS)[0]}@example.com about {MARK} today."
        return "\n".join(lines)

    return [page() for _ in range(count)]


def save(path, texts):
    path.parent.mkdir(exist_ok=True)
    if path.suffix == ".parquet":
        pq.write_table(pa.table({"text": texts}), path, row_group_size=10)
        return
    write_jsonl(path, texts)
    if path.suffix == ".zst":
        path.write_bytes(zstandard.compress(path.read_bytes()))


@pytest.fixture
def reads(monkeypatch):
    """How often each input has been read since this was last called."""
    counts, read_parts = Counter(), sources.read_parts

    def counted(pieces, reading):
        counts[pieces[0].file.name, pieces[0].first_line] += 1
        return read_parts(pieces, reading)

    def take():
        taken = dict(counts)
        counts.clear()
        return taken

    monkeypatch.setattr(sources, "read_parts", counted)
    return take


def as_text(folder):
    """The files of the store that spell the mark in bytes. The tests' ids have two bytes each."""
    files = (path for path in (folder / "out/.store").rglob("*") if path.is_file())
    return [path for path in files if MARK.encode() in decompressed(path.read_bytes())]


@pytest.mark.parametrize(
    ("suffix", "workers", "is_grouped"), [("jsonl", 2, False), ("jsonl.zst", 3, False), ("parquet", 2, True)]
)
def test_a_plain_build_reads_each_input_once_for_a_stage(tmp_path, make_large, reads, suffix, workers, is_grouped):
    recipe = project(tmp_path, files=0, part_size=8000, splits={"dev": 0.2}, process=["dedup"])
    for number in range(1 + is_grouped):
        save(tmp_path / f"raw/{number}.{suffix}", [*pages(40, number), "", *pages(1, number)])
    if is_grouped:
        make_large()

    def times_read(*overrides):
        foreseen = plan(tmp_path, recipe, *overrides, workers=workers)
        reads()
        result, counts = build(tmp_path, recipe, *overrides, workers=workers), reads()
        assert foreseen.model_dump()["steps"]["load"] == result["steps"]["load"]
        assert sum(one.count for one in foreseen.redo if one.stage == "load") == len(counts)
        assert result["steps"]["load"]["ran"] == len(counts)
        assert sum(result["steps"]["encode"].values()) > 6
        return set(counts.values())

    assert times_read() == {1}
    assert times_read() == times_read("layout.length=32") == set()
    assert times_read("fields.text.prefix=Page") == {1}
    assert times_read("documents=jsonl") == {1}
    assert times_read("tokenizer={kind: bpe, vocab_size: 260, sample_size: 20000}") == {2}
    assert times_read("tokenizer={kind: bpe, vocab_size: 260, sample_size: 20000}") == set()


def test_text_that_was_read_again_gives_the_bytes_of_text_that_was_kept(tmp_path):
    for name, process in (("plain", []), ("kept", ["length"])):
        recipe = project(tmp_path / name, files=0, part_size=8000, process=process, tokenizer={"vocab_size": 300})
        save(tmp_path / name / "raw/a.jsonl.zst", pages(40))
        build(tmp_path / name, recipe, "documents=jsonl")
    assert released(tmp_path / "plain/out") == released(tmp_path / "kept/out")


def test_a_plain_build_writes_no_text(tmp_path):
    recipe = project(tmp_path, files=0)
    save(tmp_path / "raw/a.jsonl", pages(20))
    build(tmp_path, recipe)
    assert not as_text(tmp_path)
    assert "encode" not in ran(build(tmp_path, recipe, "process=[length]"))
    assert as_text(tmp_path)
    build(tmp_path, recipe)
    collect(Folder.at(str(tmp_path / "out")), 1)
    assert not as_text(tmp_path)


def test_operators_keep_one_compressed_text_and_gc_says_so(tmp_path, reads):
    recipe = project(tmp_path, files=0, process=[{"kind": "replace", "pattern": " +", "with": " "}, "c4", "pii"])
    save(tmp_path / "raw/a.jsonl", texts := pages(400))
    assert build(tmp_path, recipe)["records"]["kept"] == 400
    reads()
    build(tmp_path, recipe, "fields.text.prefix=Page")
    assert not reads()
    held, size = collect(Folder.at(str(tmp_path / "out")), 1).store, len("".join(texts))
    assert 0.3 * size < held["load"] < 0.6 * size
    assert 0 < held["process"] < 0.1 * size
    assert list(held)[:2] == ["encode", "load"]
    assert sum(held.values()) == sum(path.stat().st_size for path in tmp_path.glob("out.store/**/*") if path.is_file())


def test_the_text_of_pages_is_extracted_once(tmp_path, reads):
    recipe = project(tmp_path, files=0)
    (tmp_path / "raw").mkdir()
    (tmp_path / "raw/a.html").write_text(f"<html><body><p>{pages(1)[0]}</p></body></html>")
    build(tmp_path, recipe)
    reads()
    assert "load" not in ran(build(tmp_path, recipe, "fields.text.prefix=Page", "documents=jsonl"))
    assert not reads()


def test_a_source_that_has_changed_is_not_taken_for_the_text(tmp_path):
    opened, release = build_release(tmp_path, project(tmp_path, files=1))
    column, path = release.sample[0].column("text", TextColumn), tmp_path / "raw/000.jsonl"
    assert column.read(opened.store).strings() == [json.loads(line)["text"] for line in path.read_text().splitlines()]
    path.write_text(path.read_text().replace("0.3", "0.X"))
    with pytest.raises(ChangedError, match=r"raw/000\.jsonl changed"):
        column.read(opened.store)


def test_the_secrets_of_a_url_do_not_reach_the_store(tmp_path, make_large):
    recipe = project(tmp_path, files=1, part_size=1000)
    make_large()
    with WebServer() as server:
        server.files["/000.jsonl"] = (tmp_path / "raw/000.jsonl").read_bytes()
        build(tmp_path, recipe | {"sources": f"{server.url}/000.jsonl?signature=zqsecret"})
    assert not files_with("zqsecret", tmp_path / "out")


@pytest.mark.parametrize("field", [{}, {"prefix": "Text: "}])
@pytest.mark.parametrize("by_place", [False, True])
def test_forget_finds_a_dropped_record_of_which_only_the_ids_are_left(tmp_path, field, by_place):
    recipe = project(tmp_path, files=0, fields={"text": field}, clean={"max_chars": 20}, checks={"max_shrink": 1})
    write_jsonl(tmp_path / "raw/a.jsonl", ["one", secret := f"Too long, and with {MARK}"])
    held = build(tmp_path, recipe)["release"]
    write_jsonl(tmp_path / "raw/a.jsonl", ["two", *[secret] * by_place, "three"])
    build(tmp_path, recipe)
    assert files_with(MARK, tmp_path / "out")
    doomed, _ = forget(tmp_path, "a.jsonl:2") if by_place else forget(tmp_path, text=MARK)
    assert held in doomed.releases
    assert not files_with(MARK, tmp_path / "out")
