"""What the report and `inspect` say, against what was built."""

import itertools
import shutil
from collections import Counter
from xml.etree import ElementTree

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import tokenmill
from tests.support.building import build, write_jsonl
from tests.support.projects import LAYOUTS, project, sentences
from tests.support.reporting import report
from tests.support.running import in_process, result
from tokenmill.report import padding


@pytest.mark.slow
@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("texts", [["a"], ["", *sentences(50)]], ids=["one record", "many"])
def test_every_layout_has_a_report_and_an_overview(tmp_path, layout, texts):
    write_jsonl(tmp_path / "raw/a.jsonl", texts)
    made = report(tmp_path, project(tmp_path, files=0, layout=LAYOUTS[layout]))
    dataset, kept = tokenmill.open(tmp_path / "out"), sum(map(bool, texts))
    assert made.table("ledger")[-1] == {"Records": "= kept", "count": kept}
    assert sum(row["rows"] for row in made.table("shards")) == len(dataset)
    histogram = made.sections["lengths"].blocks[0]
    assert sum(histogram.counts) == kept
    assert ElementTree.fromstring(histogram.svg()).tag.endswith("svg")
    heading, text = made.sections["rows"].blocks[0].texts[0]
    assert heading.startswith("train row 0, from raw/a.jsonl:")
    assert made.summary.release in made.page
    own_list = f"{tmp_path}/out/releases/{made.summary.release}/dropped.jsonl"
    assert made.summary.dropped_file == (None if all(texts) else own_list)

    shutil.rmtree(tmp_path / "out/.store")
    field = "" if dataset.manifest.layout.row_length else "text: "
    assert f"  | {field}{text}" in in_process("inspect", tmp_path / "out").stdout
    assert result(in_process("inspect", tmp_path / "out", "--json"))["splits"]["train"]["rows"] == len(dataset)


def test_the_summary_says_what_changed(tmp_path):
    recipe = project(tmp_path)
    first = report(tmp_path, recipe).summary
    assert (first.status, report(tmp_path, recipe).summary.status) == ("the first", "unchanged")
    write_jsonl(tmp_path / "raw/new.jsonl", ["abc"])
    second = report(tmp_path, recipe, "layout.length=8", "splits.dev=0.000001").summary
    assert second.status == f"replaces {first.release}"
    assert second.changes == (
        "1 file added: raw/new.jsonl",
        "recipe keys: splits.dev none → 1e-06, layout.length 32 → 8",
        f"rows: train {first.rows['train']} → {second.rows['train']}, dev 0 → 0",
        "+1 records, +4 tokens",
    )
    assert second.notes == (
        "The split dev is empty: none of the 61 records kept went to it. To fill it, raise splits.dev.",
    )

    again = report(tmp_path, recipe, "layout.length=8", "splits.dev=0.000001")
    assert (again.summary.status, again.summary.changes) == ("unchanged", ())
    assert "layout.length 32 → 8" in again.page
    assert "layout.length 32 → 8" in again.markdown


def test_the_tokenizer_section_measures_each_source(tmp_path):
    (tmp_path / "vocab.txt").write_text("[UNK]\n[SEP]\nab\ncd\nnever\n")
    write_jsonl(tmp_path / "known.jsonl", ["ab cd", "ab"])
    write_jsonl(tmp_path / "strange.jsonl", ["ab xyz", "cd"])
    recipe = project(tmp_path, files=0, sources=["known.jsonl", "strange.jsonl"], tokenizer={"path": "vocab.txt"})
    made = report(tmp_path, recipe)
    assert [list(row.values()) for row in made.table("tokenizer")] == [
        ["known.jsonl", "2.33", "0.0%", 0, "100.0%", 2],
        ["strange.jsonl", "2.67", "33.3%", 0, "50.0%", 2],
    ]
    assert "5 entries, of which 2 are unused in this data. Engine: tok" in made.sections["tokenizer"].blocks[0].caption
    assert "unknown id for 33.3% of the tokens of strange.jsonl" in made.notes


def test_the_report_says_how_often_a_mix_repeats_each_source(tmp_path):
    write_jsonl(tmp_path / "large.jsonl", sentences(90))
    write_jsonl(tmp_path / "small.jsonl", sentences(10, 1))
    sources = [{"path": "large.jsonl", "weight": 3}, {"path": "small.jsonl", "weight": 1, "name": "small"}]
    rows = report(tmp_path, project(tmp_path, files=0, sources=sources, layout=LAYOUTS["records"])).table("sources")
    shown = [(row["Source"], row["share of an epoch's rows"], row["times each row is given"]) for row in rows]
    assert shown == [("large.jsonl", "75.0%", "0.83"), ("small", "25.0%", "2.50")]
    drawn = np.concatenate([batch["index"] for batch in tokenmill.open(tmp_path / "out").batches(10)])
    assert (drawn >= 90).sum() / 10 == 2.5
    assert [row["times in dataset(ds)"] for row in rows] == ["1.00", "3.00"]  # 120 rows hold all of the 90, at 3 to 1


def test_weights_are_also_given_as_shares_of_tokens(tmp_path):
    write_jsonl(tmp_path / "short.jsonl", [f"{n:02}" for n in range(10)])
    write_jsonl(tmp_path / "long.jsonl", [f"{n:06}" for n in range(30)])
    sources = [{"path": "short.jsonl", "weight": 1}, {"path": "long.jsonl", "weight": 1}]
    made = report(tmp_path, project(tmp_path, files=0, sources=sources, layout=LAYOUTS["records"]))
    assert [row["share of its tokens"] for row in made.table("sources")] == ["25.0%", "75.0%"]
    assert made.sections["lengths"].blocks[0].caption == "The median document has 6 tokens, and the longest 6."


def test_labels_are_counted_by_split(tmp_path):
    (tmp_path / "a.csv").write_text("text,y\na,spam\nb,junk\nc,spam\nd,ham\n,ham\n")
    (tmp_path / "b.csv").write_text("text,y\ne,spam\nf,mail\n")
    keys = {"sources": ["a.csv", {"path": "b.csv", "split": "dev"}], "fields": {"text": {}, "y": {"kind": "label"}}}
    made = report(tmp_path, project(tmp_path, files=0, layout=LAYOUTS["records"], **keys))
    counts = [list(row.values()) for row in made.table("labels")]
    assert counts == [["spam", 3, 2, 1], ["ham", 0, 1, 0], ["junk", 1, 1, 0], ["mail", 2, 0, 1]]


def test_bucket_sizes(tmp_path):
    write_jsonl(tmp_path / "raw/a.jsonl", ["a", "ab", "a" * 30, "a" * 31, "a" * 32])
    made = report(tmp_path, project(tmp_path, files=0, layout={"kind": "buckets", "count": 2}))
    assert [list(row.values()) for row in made.table("buckets")] == [["1 to 2", 2, "40.0%"], ["30 to 32", 3, "60.0%"]]
    assert "need 4 tokens of padding in an epoch, where random batches need 64" in made.markdown


@given(st.lists(st.integers(0, 9), min_size=3, max_size=8))
def test_expected_padding_is_the_mean_over_every_batch(lengths):
    batches = list(itertools.combinations(lengths, 3))
    mean = sum(max(batch) for batch in batches) / len(batches) * len(lengths) - sum(lengths)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(padding, "BATCH", 3)
        assert padding.expected_padding(*np.array(sorted(Counter(lengths).items())).T) == pytest.approx(mean, abs=1e-9)


def test_inspect_shows_labels_by_name_in_a_dataset_without_train(tmp_path):
    write_jsonl(tmp_path / "a.jsonl", [{"text": "ab", "y": "yes", "n": 0.5}])
    fields = {"text": {}, "y": {"kind": "label"}, "n": {"kind": "number"}}
    sources = [{"path": "a.jsonl", "split": "test"}]
    build(tmp_path, project(tmp_path, files=0, sources=sources, fields=fields, layout=LAYOUTS["records"]))
    shown = in_process("inspect", tmp_path / "out").stdout
    assert shown.endswith("test row 0, from a.jsonl:1\n  | text: ab\n  | y: yes\n  | n: 0.5\n")


def test_bytes_per_token_are_those_of_the_records_kept(tmp_path):
    write_jsonl(tmp_path / "raw/a.jsonl", ["abcdefgh", *["a b"] * 50])
    recipe = project(tmp_path, files=0, tokenizer={"kind": "word"}, clean={"dedup": True})
    assert f"| {11 / 3:.2f} |" in report(tmp_path, recipe).markdown


def test_a_row_shows_its_indentation_and_that_it_goes_on(tmp_path):
    write_jsonl(tmp_path / "raw/a.jsonl", ["if a:\n    b" + "c" * 400])
    markdown = report(tmp_path, project(tmp_path, files=0, layout=LAYOUTS["records"])).markdown
    assert "\N{NO-BREAK SPACE}" * 4 + "b" + "c" * 389 + " …" in markdown
