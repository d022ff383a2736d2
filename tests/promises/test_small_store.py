"""The store keeps what is costly to make again. Other text is read again, once for each stage that needs it."""

import itertools
import json
import random
import threading
from collections import Counter

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import zstandard

from tests.support.building import build, build_of, build_release, carry_out, plan, write_jsonl, write_recipe
from tests.support.forgetting import files_with, forget
from tests.support.projects import project, ran, released
from tests.support.web import WebServer
from tokenmill import sources
from tokenmill.core.storage.folder import Folder
from tokenmill.core.storage.texts import TextColumn, decompressed
from tokenmill.flows.tokenizer import compare_sizes
from tokenmill.releases.gc import collect
from tokenmill.sources import ChangedError
from tokenmill.stages.load import Load
from tokenmill.stages.rereading import _Stream
from tokenmill.tasks.build import open_build
from tokenmill.tasks.encode import encode
from tokenmill.tasks.load import cut, load
from tokenmill.tasks.tokenizer import tokenizer

WORDS = [random.Random(number).randbytes(3).hex() for number in range(3000)]
MARK = "a marked phrase"
FIM = ["<pre>", "<suf>", "<mid>"]
FILLING = {"rate": 1, "tokens": FIM}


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


@pytest.mark.parametrize("is_known_to_be_large", [True, False])
def test_a_flow_of_ones_own_takes_the_parts_of_a_stream_in_any_order(tmp_path, reads, is_known_to_be_large):
    recipe = project(tmp_path, files=0, part_size=8000, tokenizer={"vocab_size": 300})
    save(tmp_path / "raw/a.jsonl.zst", texts := pages(40) if is_known_to_be_large else pages(1) * 40)
    with open_build(write_recipe(tmp_path, recipe)) as opened:
        parts = load.fn(opened, cut.fn(opened))
        assert len(parts) > 3
        assert [text for part in reversed(parts) for text in reversed(part.texts())] == texts[::-1]
        vocabulary = tokenizer.fn(opened, parts)
        for part in reversed(parts):
            encode.fn(opened, [part], vocabulary)
    assert list(reads().values()) == [1 if is_known_to_be_large else 2]


def test_a_stream_holds_no_part_whose_steps_were_cached(tmp_path, monkeypatch):
    recipe = project(tmp_path, files=0, part_size=8000, documents="jsonl")
    save(tmp_path / "raw/a.jsonl.zst", pages(40))
    _, release = build_release(tmp_path, recipe)
    (last,) = release.sample[-1].shards["train"].written["documents"].files.values()
    (tmp_path / "out" / last.path).unlink()
    streams, take = set(), _Stream.take
    monkeypatch.setattr(_Stream, "take", lambda stream, wanted: streams.add(stream) or take(stream, wanted))
    assert ran(build(tmp_path, recipe, workers=4)) == {"load": 1, "write": 1}
    assert [stream._passed for stream in streams] == [{}]


def test_tokenizers_of_several_sizes_share_their_readings(tmp_path, reads):
    save(tmp_path / "raw/a.jsonl.zst", pages(40))
    recipe = project(tmp_path, files=0, part_size=8000, tokenizer={"vocab_size": 300}, splits={"dev": 0.2})
    opened = build_of(tmp_path, recipe)
    carry_out(opened, lambda run: compare_sizes(run, opened, [260, 270, 280, 290]))
    assert list(reads().values()) == [3]  # to load, to count and to measure


def test_a_large_file_among_small_ones_is_encoded_on_several_threads(tmp_path, monkeypatch):
    recipe = project(tmp_path, files=0, part_size=8000)
    for name, count in (("a", 60), ("b", 4), ("c", 4)):
        save(tmp_path / f"raw/{name}.jsonl.zst", pages(count, count + ord(name)))
    meeting, put, calls = threading.Barrier(2, timeout=30), Load.put, itertools.count()

    def meet(step, *arguments, **keywords):
        if step.files == ("raw/a.jsonl.zst",) and next(calls) < 2:
            meeting.wait()
        return put(step, *arguments, **keywords)

    monkeypatch.setattr(Load, "put", meet)
    assert build(tmp_path, recipe, workers=2)["records"]["kept"] == 68
    assert next(calls) > 2


@pytest.mark.parametrize("process", [[], [{"kind": "replace", "pattern": " +", "with": " "}, "c4"]])
def test_any_damaged_file_of_text_or_lengths_is_made_again_with_no_encoding(tmp_path, process):
    recipe = project(tmp_path, files=0, process=process)
    save(tmp_path / "raw/a.jsonl", pages(20))
    _, release = build_release(tmp_path, recipe, "documents=jsonl")
    whole, column = released(tmp_path / "out"), release.sample[0].column("text", TextColumn)
    assert len(column.files) == (3 if process else 0)
    for file in (*column.files, column.lengths):
        (tmp_path / "out/.store" / file.path).write_bytes(bytes(file.size))
        for documents in tmp_path.glob("out/shards/*.jsonl*"):
            documents.unlink()
        assert "encode" not in ran(build(tmp_path, recipe, "documents=jsonl"))
        assert released(tmp_path / "out") == whole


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


def test_a_source_that_has_been_spoilt_is_said_to_have_changed(tmp_path):
    save(path := tmp_path / "raw/a.parquet", pages(5))
    opened, release = build_release(tmp_path, project(tmp_path, files=0))
    path.write_bytes(path.read_bytes()[:-20] + bytes(20))
    with pytest.raises(ChangedError, match=r"raw/a\.parquet changed"):
        release.sample[0].column("text", TextColumn).read(opened.store)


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


@pytest.mark.parametrize(
    "keys",
    [
        {"tokenizer": {"kind": "bpe", "vocab_size": 260, "special_tokens": FIM}, "fields": {"text": {"fim": FILLING}}},
        {"fields": {"text": {}, "title": {}}, "layout": {"kind": "records"}},
    ],
)
def test_forget_removes_the_ids_that_it_cannot_look_through(tmp_path, keys):
    recipe = project(tmp_path, files=0, clean={"max_chars": 20}, checks={"max_shrink": 1}, **keys)
    secret = {"text": f"Too long, and with {MARK}", "title": "Its title"}
    write_jsonl(tmp_path / "raw/a.jsonl", [{"text": "one", "title": "a"}, secret])
    _, release = build_release(tmp_path, recipe)
    ids = tmp_path / "out/.store" / release.sample[0].encoded["text"].numbers.values.path
    write_jsonl(tmp_path / "raw/a.jsonl", [{"text": "two", "title": "b"}, secret])
    build(tmp_path, recipe)
    forget(tmp_path, "a.jsonl:2")
    assert not ids.exists()
    assert ran(build(tmp_path, recipe)) == {}
