"""A value reaches the dataset as its file meant it."""

import json
from decimal import Decimal

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import tokenmill
from tests.support.building import build, write_jsonl
from tests.support.projects import texts_in

PLAIN = {"tokenizer": {"kind": "char"}, "layout": {"kind": "records"}}
NOON = 1_590_926_400 * 10**9
TYPES = [
    (pa.timestamp("ns"), NOON + 1, "2020-05-31T12:00:00.000000001"),
    (pa.timestamp("ns"), NOON, "2020-05-31T12:00:00"),
    (pa.timestamp("ns", "UTC"), NOON + 1, "2020-05-31T12:00:00.000000001Z"),
    (pa.timestamp("ms", "UTC"), NOON // 10**6, "2020-05-31T12:00:00Z"),
    (pa.timestamp("ms"), 253_402_300_800_000, "10000-01-01T00:00:00.000"),
    (pa.date32(), 1, "1970-01-02"),
    (pa.time64("ns"), 61 * 10**9 + 5, "00:01:01.000000005"),
    (pa.duration("ns"), 1_500_000_001, "PT1.500000001S"),
    (pa.list_(pa.struct({"at": pa.timestamp("ns")})), [{"at": 1}], [{"at": "1970-01-01T00:00:00.000000001"}]),
    (pa.map_(pa.string(), pa.timestamp("ns")), [("a", 1)], {"a": "1970-01-01T00:00:00.000000001"}),
    (pa.float32(), 0.7, Decimal("0.7")),
    (pa.list_(pa.float32(), 2), [0.1, 2], [Decimal("0.1"), 2]),
    (pa.decimal128(30, 2), Decimal("1234.10"), Decimal("1234.10")),
    (pa.decimal128(30, 0), Decimal("12345678901234567891"), 12345678901234567891),
    (pa.binary(), b"\xff\x00", "/wA="),
    (pa.dictionary(pa.int8(), pa.string()), "owl", "owl"),
    (pa.null(), None, None),
]


def test_every_arrow_type_can_be_carried(tmp_path):
    columns = {f"c{at}": pa.array([value, value], kind) for at, (kind, value, _) in enumerate(TYPES)}
    pq.write_table(pa.table({"text": ["a", "b"], **columns}), tmp_path / "a.parquet")
    # A column that is null in every record would be refused.
    (tmp_path / "b.jsonl").write_text(json.dumps({"text": "c", **dict.fromkeys(columns, 1)}))
    build(tmp_path, PLAIN | {"sources": ["a.parquet", "b.jsonl"], "carry": list(columns), "documents": "jsonl"})
    paths = (tmp_path / "out/current/documents").rglob("*.jsonl*")
    firsts = (json.loads(pa.input_stream(str(path)).read().splitlines()[0], parse_float=Decimal) for path in paths)
    (document,) = (one for one in firsts if one["text"] == "a")
    assert [document[name] for name in columns] == [expected for _, _, expected in TYPES]


def test_numbers_keep_their_spelling_wherever_they_become_text(tmp_path):
    (tmp_path / "a.jsonl").write_text('{"v": 1.10, "ok": true, "l": 1.10}\n{"v": 2.50, "ok": false, "l": 1.1}\n')
    (tmp_path / "recipe.yaml").write_text("""
        output: out
        sources: a.jsonl
        tokenizer: {kind: char}
        layout: {kind: records}
        fields:
          text: {template: "{{ v }} {{ ok }} {{ 'v' ~ v ~ ok }} {{ [v, ok] | join('/') }} {{ v * 2 }}"}
          l: {kind: label, names: [1.1, 1.10, +1]}
    """)
    build(tmp_path, tmp_path / "recipe.yaml")
    ds = tokenmill.open(tmp_path / "out")
    assert texts_in(tmp_path / "out") == ["1.10 true v1.10true 1.10/true 2.2", "2.50 false v2.50false 2.50/false 5.0"]
    assert [row["l"] for row in ds] == [1, 0]
    assert ds.manifest.labels["l"].names == ("1.1", "1.10", "+1")


@pytest.mark.parametrize(
    ("items", "text"), [(["a\n", "b"], "a\nb"), (["a", "b\n"], "a\nb\n"), (["a\r\n", "\n", "", "b"], "a\r\n\n\nb")]
)
def test_an_item_that_ends_in_a_newline_gets_no_second_one(tmp_path, items, text):
    write_jsonl(tmp_path / "a.jsonl", [{"text": items}])
    build(tmp_path, PLAIN | {"sources": "a.jsonl"})
    assert texts_in(tmp_path / "out") == [text]
