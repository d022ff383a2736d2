"""`where`: filtering on a column of the source."""

import json
import re
from datetime import datetime

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.support.building import build, plan, write_jsonl
from tests.support.curating import reasons, records
from tests.support.projects import dropped_in, project, ran, refusal, texts_in
from tests.support.reporting import report
from tokenmill.operators import patterns
from tokenmill.operators.filters.where import Where

CELLS = [3, 2.5, "4", "007", "x1", True, "TRUE", False, None, ["x1", 3], [], {"a": 1}, "2020-05-31T23:00", "2020-06-01"]


def where(**keys):
    return {"kind": "where", "column": "meta.x", **keys}


def rows(cells):
    return [{"text": json.dumps(cell), "meta": {"x": cell}} for cell in cells]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("keys", "kept"),
    [
        ({"min": 3}, [3, "4", "007"]),
        ({"min": 2.5, "max": "3"}, [3, 2.5]),
        ({"min": "2020-05", "max": "2020-05-31"}, ["2020-05-31T23:00"]),
        ({"in": [3.0, 7]}, [3, "007", ["x1", 3]]),
        ({"in": ["7", "3", "x"]}, [3, ["x1", 3]]),
        ({"in": True}, [True, "TRUE"]),
        ({"in": [1, 0, 4]}, ["4"]),
        ({"not_in": ["x1", False, 4], "matches": "^[^2]"}, [3, "007", True, "TRUE"]),
        ({"matches": r"\d$", "max": 3}, [3, 2.5]),
        ({}, [cell for cell in CELLS if cell not in (None, {"a": 1})]),
    ],
)
def test_what_passes(tmp_path, keys, kept):
    build(tmp_path, records(tmp_path, [*rows(CELLS), {"text": "absent"}], [where(**keys)]))
    assert texts_in(tmp_path / "out") == list(map(json.dumps, kept))


@given(st.integers() | st.floats(allow_nan=False, allow_infinity=False) | st.booleans(), st.integers(-3, 3))
def test_a_table_s_cell_counts_as_the_value_that_it_spells(value, other):
    for keys in ({"min": other}, {"in": [value]}, {"not_in": [other]}):
        operator = Where.model_validate(where(**keys))
        assert str(operator.value_of(json.dumps(value))) == str(operator.value_of(value))


def kept_by(folder, cells, **keys):
    build(folder, records(folder, rows(cells), [where(**keys)]), force=True)
    return list(map(json.loads, texts_in(folder / "out")))


def test_an_absent_cell_is_in_no_list(tmp_path):
    assert kept_by(tmp_path, ["spam", "ham", None, [], {"a": 1}], not_in=["spam"]) == ["ham", None, [], {"a": 1}]
    assert kept_by(tmp_path, [1, 2, None], not_in=[2], min=0) == [1]


def test_a_number_keeps_its_spelling_against_a_string(tmp_path):
    recipe = records(tmp_path, rows(["1.1", "1.10", 1.1, 2]), [where()])
    for listed, kept in (("[1.10]", ['"1.10"', "1.1"]), ("[1.1]", ['"1.1"', "1.1"])):
        build(tmp_path, recipe, f"process.0.in={listed}")
        assert texts_in(tmp_path / "out") == kept


def test_large_integers_are_compared_exactly(tmp_path):
    assert kept_by(tmp_path, [2**60, 2**60 + 1, 2**60 + 2], min=2**60 + 1) == [2**60 + 1, 2**60 + 2]


def test_times_are_compared_as_times_however_they_are_written(tmp_path):
    early = ["2021-03-04T11:59:59.999", "2021-03-04", "2021-03-04T13:30:00+02:00"]
    noon = ["2021-03-04T12:00:00Z", "2021-03-04 12:00", "2021-03-04T07:00:00.000-05:00"]
    late = ["2021-03-04 12:00:01", "2021-03-03T23:30:00-13:00"]
    cells = [*early, *noon, *late, "unknown", 5]
    assert kept_by(tmp_path, cells, min="2021-03-04 12:00:00") == noon + late
    assert kept_by(tmp_path, cells, max="2021-03-04T13:00:00+01:00") == early + noon
    assert kept_by(tmp_path, cells, min="2021-03-04 12:00", max="2021-03-04") == noon + late
    assert kept_by(tmp_path, cells, **{"in": ["2021-03-04 12:00:00"]}) == noon


def test_a_cell_with_another_kind_of_date_is_refused_and_other_text_is_text(tmp_path):
    refused = refusal(tmp_path, records(tmp_path, rows(["2021-03-04", "04/03/2021"]), [where(min="2021-01")]))
    assert refused.startswith("raw/a.jsonl:2: process.0: '04/03/2021' in the column meta.x is no ISO date")
    assert kept_by(tmp_path, ["2021-03-04", "04/03/2021"], matches="2021") == ["2021-03-04", "04/03/2021"]
    assert kept_by(tmp_path, ["2024-10", "2024-18", "2023-50"], min="2024-10") == ["2024-10", "2024-18"]
    assert kept_by(tmp_path, ["1.2.3", "1.4.0"], min="1.3.0") == ["1.4.0"]


def test_parquet_columns_are_compared_in_their_own_types(tmp_path):
    import pyarrow as pa
    import pyarrow.parquet as pq

    scores, times = pa.array([0.6, 0.7, 0.8], pa.float32()), [datetime(2020, 5, 31, hour) for hour in (11, 12, 13)]
    (tmp_path / "raw").mkdir()
    columns = {"naive": pa.array(times, pa.timestamp("ns")), "zoned": pa.array(times, pa.timestamp("ms", "+09:00"))}
    pq.write_table(pa.table({"text": ["a", "b", "c"], "score": scores, **columns}), tmp_path / "raw/a.parquet")
    for column, bound in (("score", 0.7), ("naive", "2020-05-31 12:00:00"), ("zoned", "2020-05-31 12:00:00")):
        process = [where(column=column, min=bound, max=bound)]
        build(tmp_path, project(tmp_path, files=0, layout={"kind": "records"}, process=process))
        assert texts_in(tmp_path / "out") == ["b"]


def test_every_format_gives_its_columns(tmp_path):
    import pyarrow as pa
    import pyarrow.parquet as pq

    (tmp_path / "raw").mkdir()
    (tmp_path / "raw/a.csv").write_text("text,score\nlow,1\ncsv,3.5\nblank,\n")
    pq.write_table(
        pa.table({"text": ["low", "parquet", "nan"], "score": [1, 4, float("nan")]}), tmp_path / "raw/b.parquet"
    )
    (tmp_path / "raw/c.txt").write_text("no columns\n")
    write_jsonl(tmp_path / "other.jsonl", [{"text": "renamed", "grade": 5}])
    sources = ["raw", {"path": "other.jsonl", "rename": {"grade": "score"}}]
    keys = {"sources": sources, "layout": {"kind": "records"}, "process": [where(column="score", min=3)]}
    build(tmp_path, project(tmp_path, files=0, **keys))
    assert texts_in(tmp_path / "out") == ["csv", "parquet", "renamed"]


def test_a_new_bound_reads_and_tests_nothing_again(tmp_path):
    recipe = records(tmp_path, rows([1, 2, 3]), [where(min=2)])
    build(tmp_path, recipe)
    assert plan(tmp_path, recipe, "process.0.min=3").steps["process"].ran == 0
    assert not {"load", "process"} & ran(build(tmp_path, recipe, "process.0.min=3")).keys()
    assert [entry["value"] for entry in dropped_in(tmp_path / "out")] == [1, 2]


def test_a_column_that_no_record_has_is_refused_at_its_line(tmp_path):
    write_jsonl(tmp_path / "books.jsonl", rows([1]))
    sources = [{"path": "raw", "name": "web"}, "books.jsonl"]
    recipe = records(tmp_path, ["a", *rows([None])], [where(min=1, sources="web")], sources=sources)
    line = (refused := refusal(tmp_path, recipe)).split(":")[1]
    assert "column: meta.x" in (tmp_path / "recipe.yaml").read_text().splitlines()[int(line) - 1]
    assert "no record that was read has a value in the column 'meta.x'" in refused
    assert not (tmp_path / "out/manifest.json").exists()
    write_jsonl(tmp_path / "raw/b.jsonl", rows([1234]))  # as long as null
    assert build(tmp_path, recipe)["records"]["kept"] == 2


def test_a_pattern_that_does_not_finish_fails_the_run_unless_its_record_is_dropped(tmp_path, monkeypatch):
    monkeypatch.setattr(patterns, "SECONDS", 0.05)
    cells, endless = rows(["a", "a" * 60 + "!"]), where(matches="^(a|aa)+$")
    assert refusal(tmp_path, records(tmp_path, cells, [endless])).startswith("raw/a.jsonl:2: process.0: the pattern")
    build(tmp_path, records(tmp_path, cells, [{"kind": "length", "max": 9}, endless]))
    assert reasons(tmp_path) == {2: "length"}


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"matches": "("}, "process.0.matches: not a regular expression"),
        ({"min": 2, "max": 1}, "min is above max"),
        ({"min": 2, "max": "z"}, "Make them alike"),
        ({"min": True}, "process.0.min: this is no bound"),
        *(({"max": date}, "is no ISO date") for date in ("31/01/2024", "1.2.2024", "2024-02-30", "Jan 31, 2024")),
        ({"in": []}, "process.0.in"),
        ({"not_in": [None]}, "An absent cell passes only not_in"),
        ({"in": ["other"]}, "process.0: every record was dropped (1 as where)"),
    ],
)
def test_bad_keys_are_refused_at_their_line(tmp_path, keys, message):
    refused = refusal(tmp_path, records(tmp_path, rows([1]), [where(**keys)]))
    assert re.match(r"\S*recipe.yaml:\d+: ", refused)
    assert message in refused


def test_the_report_shows_the_numbers_or_the_commonest_cells(tmp_path):
    cells = rows([1, 2, 3, 3, "me@mill.org"])
    made = report(tmp_path, records(tmp_path, cells, [where(not_in=[2]), where(min=2), "pii"]))
    assert [tuple(row.values()) for row in made.table("where")[:3]] == [
        ("3", "kept", 2),
        ("2", "dropped", 1),
        ("1", "kept", 1),
    ]
    histogram = made.sections["where-2"].blocks[0]
    assert (sum(histogram.counts), histogram.marks) == (3, [("min", 2)])
    assert "me@mill.org" not in made.page + made.markdown
