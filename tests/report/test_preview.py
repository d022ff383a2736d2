"""`preview`: a recipe tried on a sample."""

import gzip
import zipfile

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.support.building import build, write_jsonl, write_recipe
from tests.support.curating import page, prose, records, response
from tests.support.projects import project, sentences, snapshot
from tests.support.running import environment, in_process, result, tokenmill
from tokenmill import sources
from tokenmill.sources import digests, fetching
from tokenmill.sources.sampling import sample_records
from tokenmill.sources.settings import Clean, Source


def preview(folder, recipe, *options, status=0):
    write_recipe(folder, recipe)
    return in_process("preview", "recipe.yaml", *options, cwd=folder, status=status)


@pytest.mark.slow
def test_a_small_corpus_gets_the_ledger_of_a_run_and_the_output_is_left_alone(tmp_path):
    texts = [*map(prose, range(9)), prose(1), prose(2).upper(), "short", "", prose(20) + " me@mill.org"]
    process = ["gopher_quality", "pii", "dedup", "near_dedup", "line_dedup", {"kind": "sample", "share": 0.8}]
    recipe = records(tmp_path, texts, process, clean={"bad_records": "skip"}, sources=["raw", "more.jsonl"])
    (tmp_path / "more.jsonl").write_text('{"text": 1}\n{"text": "b"}\n')
    before = result(preview(tmp_path, recipe, "--json"))
    assert not (tmp_path / "out").exists()
    assert before["records"] == build(tmp_path, recipe)["records"]
    assert before["left"]["process.5"] == before["records"]["kept"] < 9
    files = snapshot(tmp_path)
    assert (result(preview(tmp_path, recipe, "--json")), snapshot(tmp_path)) == (before, files)


def test_records_that_the_layout_drops_are_counted_too(tmp_path):
    rows = [{"a": "x" * count, "b": "y"} for count in (1, 5, 20)]
    recipe = records(tmp_path, rows, [], fields={"a": {}, "b": {}}) | {"layout": {"kind": "pack", "length": 8}}
    found = result(preview(tmp_path, recipe, "--json"))["records"]
    assert not (tmp_path / "out").exists()
    assert found == build(tmp_path, recipe)["records"] == {"read": 3, "kept": 2, "dropped": {"longer_than_row": 1}}


def test_it_shows_the_funnel_thresholds_drops_edits_and_clusters_all_masked(tmp_path):
    texts = ["call \x1b[2J me@mill.org", "me@mill.org " + prose(1), "me@mill.org " + prose(1), prose(2) + " teh"]
    process = [{"kind": "length", "min": 30}, {"kind": "replace", "pattern": "teh", "with": "the"}, "near_dedup", "pii"]
    shown = preview(tmp_path, records(tmp_path, texts, process)).stdout
    for expected in (
        "with ┃ at min 30",
        "below the min, dropped: raw/a.jsonl:1\n    call \\x1b[2J email@example.com\n",
        "before: raw/a.jsonl:4",
        "kept: raw/a.jsonl:2",
        "100% alike, dropped: raw/a.jsonl:3",
        "records left",
    ):
        assert expected in shown
    assert shown.endswith("Kept 2 of 4 sampled records; dropped 1 as length, 1 as near_dedup.\n")
    assert "mill.org" not in shown


def test_it_names_an_operator_that_leaves_nothing_and_refuses_bad_input(tmp_path):
    recipe = records(tmp_path, ["a"], [{"kind": "length", "min": 9}])
    assert "Note: process.0 leaves no record" in preview(tmp_path, recipe).stdout
    assert "Kept 1 of 1" in preview(tmp_path, recipe, "--set", "process.0.min=1").stdout
    assert "--records 0" in preview(tmp_path, recipe, "--records", "0", status=2).stderr
    absent = recipe | {"process": [{"kind": "where", "column": "score", "min": 1}]}
    assert "process.0.column: no record that was read" in preview(tmp_path, absent, status=2).stderr
    (tmp_path / "raw/a.jsonl").write_text("")
    assert "no usable record" in preview(tmp_path, recipe, status=2).stderr


@pytest.mark.slow
def test_it_reads_only_the_start_of_large_files_of_any_format(tmp_path, monkeypatch):
    import pyarrow as pa
    import pyarrow.parquet as pq

    lines = write_jsonl(tmp_path / "a.jsonl", sentences(3000)).read_bytes() + b"\xff is not reached"
    (tmp_path / "a.jsonl").write_bytes(lines)
    (tmp_path / "b.txt.gz").write_bytes(gzip.compress("\n".join(sentences(10**5)).encode())[:-9])
    (tmp_path / "c.warc").write_bytes(response(page(prose(1)).encode()) * 500 + b"WARC/1.0 is cut")
    with zipfile.ZipFile(tmp_path / "d.zip", "w") as archive:
        archive.writestr("a.jsonl", lines)
    pq.write_table(pa.table({"text": sentences(3000)}), tmp_path / "e.parquet", row_group_size=100)
    (tmp_path / "f.txt").write_text("\n".join(sentences(3000)))
    monkeypatch.setattr(fetching, "CHUNK", 1 << 14)
    monkeypatch.setattr(digests, "measure", None)
    monkeypatch.setattr(fetching, "measure", None)
    listed = ["a.jsonl", "b.txt.gz", "c.warc", "d.zip", "e.parquet", {"files": {"text": "f.txt"}}]
    found = preview(tmp_path, project(tmp_path, files=0, sources=listed), "--records", "20", "--json")
    assert result(found)["records"] == {"read": 120, "kept": 120, "dropped": {}}


@given(st.lists(st.integers(0, 30), min_size=1, max_size=20), st.integers(1, 200))
def test_a_sample_has_as_many_records_as_it_can_in_their_order_and_from_all_over(tmp_path_factory, sizes, count):
    folder, source = tmp_path_factory.mktemp("sampled"), Source(path=".")
    for file, size in enumerate(sizes):
        (folder / f"{file:02}.txt").write_text("".join(f"{file:02}.txt:{line:02}\n" for line in range(1, size + 1)))
    files = sources.find_files(source, str(folder), exclude=(), workers=1).files
    pieces, raw = sample_records(
        files, sources.Reading.of(source, Clean(), (sources.Wanted(column="text"),), 99), count
    )
    texts = raw.columns[0].strings()
    assert texts == sorted(
        {f"{pieces[at].file.name}:{line + 1:02}" for at, line in zip(raw.piece, raw.line, strict=True)}
    )
    assert len(texts) == min(count, sum(sizes))
    if count > 8 and all(sizes):
        assert int(texts[-1][:2]) >= len(sizes) * 3 // 4 - 1


@pytest.mark.slow
def test_it_imports_no_prefect(tmp_path):
    write_recipe(tmp_path, records(tmp_path, ["a"], [{"kind": "length", "min": 1}]))
    imports = tokenmill("preview", "recipe.yaml", cwd=tmp_path, env=environment(PYTHONPROFILEIMPORTTIME="1")).stderr
    assert "tokenmill.report.preview" in imports
    assert " prefect\n" not in imports
