"""Columns by path, columns as JSON, and records inside a document, each against plain Python."""

import json

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.sources.reading import read, read_source
from tokenmill.core.errors import InputError
from tokenmill.sources import Wanted, fetching
from tokenmill.sources.readers.json import kernel
from tokenmill.sources.readers.json import lines as json_lines
from tokenmill.sources.readers.paths import ABSENT, find

RECORDS = [
    {
        "pair": {"en": f"owl {n}", "de": f"Eule {n}"},
        "answers": [{"text": ["x", f"y{n}"]}],
        "a.b": "dot",
        "a": {"b": "in"},
    }
    for n in range(3)
]
FILES = ["a.jsonl", "a.json", "a.parquet", "a.arrow"]


def save(folder, name, records, schema=None):
    path = folder / name
    if name.endswith((".json", ".jsonl")):
        path.write_text(json.dumps(records) if name.endswith(".json") else "\n".join(map(json.dumps, records)))
        return name
    table = records if isinstance(records, pa.Table) else pa.Table.from_pylist(records, schema)
    if name.endswith(".parquet"):
        pq.write_table(table, path)
    else:
        with pa.ipc.new_stream(path, table.schema) as writer:
            writer.write_table(table)
    return name


@pytest.mark.parametrize("name", FILES)
def test_a_column_may_be_a_path_and_a_key_with_a_dot_wins(tmp_path, name):
    columns = ["pair.en", "answers.0.text.1", "answers.0.text", "a.b", "p.de"]
    found = read_source(tmp_path, save(tmp_path, name, RECORDS), columns=columns, rename={"pair": "p"})
    assert found.records == [(f"owl {n}", f"y{n}", f"x\ny{n}", "dot", f"Eule {n}") for n in range(3)]


@pytest.mark.parametrize("name", FILES)
def test_a_missing_column_lists_the_paths_that_exist(tmp_path, name):
    with pytest.raises(InputError, match=r"no column 'pair.fr'; .*'pair.en', 'pair.de'.*'answers.0.text.0'"):
        read_source(tmp_path, save(tmp_path, name, RECORDS), columns=["pair.fr"])
    with pytest.raises(InputError, match=r"is an object .* such as 'pair.en'"):
        read_source(tmp_path, name, columns=["pair"])


@pytest.mark.parametrize("name", FILES)
def test_a_path_that_one_record_lacks_costs_that_record(tmp_path, name):
    save(tmp_path, name, [{"a": {"b": ["x"]}}, {"a": {"b": []}}, {"a": None}, {"a": {"b": ["y"]}}])
    found = read_source(tmp_path, name, columns=["a.b.0"], bad_records="skip")
    assert (found.records, len(found.rejects)) == (["x", "y"], 2)


@pytest.mark.parametrize("name", ["a.parquet", "a.arrow"])
def test_maps_and_json_inside_arrow(tmp_path, name):
    calls = pa.StructArray.from_arrays([pa.array(['{"n": 1}'], pa.json_())], ["call"])
    columns = {
        "names": pa.array([[("en", "owl")]], pa.map_(pa.string(), pa.string())),
        "calls": pa.ListArray.from_arrays([0, 1], calls),
    }
    found = read_source(
        tmp_path, save(tmp_path, name, pa.table(columns)), columns=["names.en", Wanted.any_value("calls")]
    )
    assert found.records == [("owl", '[{"call":{"n":1}}]')]


@pytest.mark.parametrize("name", FILES)
def test_a_column_as_json_is_any_value_and_null_if_absent(tmp_path, name):
    columns = list(map(Wanted.any_value, ["pair", "pair.en", "answers.1", "other"]))
    cells = read_source(tmp_path, save(tmp_path, name, RECORDS), columns=columns).records[0]
    assert list(map(json.loads, cells)) == [RECORDS[0]["pair"], "owl 0", None, None]
    assert read_source(tmp_path, name, columns=[Wanted.any_value("other")]).records == ["null"] * 3
    with pytest.raises(InputError, match="no column 'other'"):
        read_source(tmp_path, name, columns=[Wanted.any_value("other", required=True)])


@pytest.mark.parametrize(
    ("name", "content", "column"),
    [
        ("a.csv", 'text,n\n"a ""b""",1\n', "text"),
        ("a.txt", 'a "b"\n', "text"),
        ("a.jsonl", '"a \\"b\\""\n', "text"),
        ("a.conll", 'a O\n"b" O\n', 0),
    ],
)
def test_in_a_format_of_texts_it_is_a_string(tmp_path, name, content, column):
    (cells,) = read(
        tmp_path, name, content, columns=[column, Wanted.any_value(column), Wanted.any_value("other")]
    ).records
    assert [cells[0], *map(json.loads, cells[1:])] == ['a "b"', 'a "b"', None]


def unpack(lines, keys):
    return json_lines.unpack(b"".join([*lines, bytes(kernel.PADDING)]), keys)


KEYS = st.sampled_from(["a", "b", "0", "a.b", "ab"])
VALUES = st.recursive(
    st.sampled_from(["x", 'é",:]}\\', 1, None]),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(KEYS, inner, max_size=3),
    max_leaves=12,
)


def planted(steps, value, others):
    """A value with this one at a path, among others."""
    for step, other in zip(reversed(steps), others, strict=False):
        value = [other] * int(step) + [value, other] if step.isdecimal() else {"ab": other, step: value, "z": other}
    return value


@given(st.lists(st.sampled_from("ab01"), min_size=1, max_size=3), st.lists(VALUES, min_size=4, max_size=4), VALUES)
def test_the_kernel_follows_a_path_or_gives_up(steps, others, any_value):
    path = ".".join(steps)
    assert unpack([json.dumps(planted(steps, "it", others)).encode() + b"\n"], [path.encode()]).columns[
        0
    ].strings() == ["it"]
    if batch := unpack([json.dumps(any_value).encode() + b"\n"], [path.encode()]):
        assert batch.columns[0].strings() == [find(any_value, path)]


@pytest.mark.parametrize(
    "line",
    [
        '{"a":{"b":"x"},"a":{}}',
        '{"a":{"b":"x"},"a":1}',
        '{"a":{},"a":{}}',
        '{"a":{"b":"x","b":"y"}}',
        '{"a":"x","c":{"b":"y"}}',
    ],
)
def test_the_kernel_leaves_repeated_keys_to_the_general_reader(line):
    assert unpack([line.encode() + b"\n"], [b"a.b"]) is None


def test_in_the_kernel_too_a_key_with_a_dot_wins():
    both, nested = b'{"a":{"b":"in"},"a.b":"dot"}\n', b'{"a":{"b":"in"}}\n'
    assert unpack([both], [b"a.b"]).columns[0].strings() == ["dot"]
    assert unpack([nested, both], [b"a.b"]) is None


def at_path(value, steps):
    if not steps:
        return [value]
    members = value.items() if isinstance(value, dict) else enumerate(value) if isinstance(value, list) else ()
    return [found for key, item in members if steps[0] in ("*", str(key)) for found in at_path(item, steps[1:])]


@given(
    st.lists(st.sampled_from(["*", "*", "b", "0"]), min_size=1, max_size=3), VALUES, st.integers(1, 40), st.booleans()
)
def test_records_are_those_at_the_path_each_with_its_line(tmp_path_factory, steps, value, chunk, indented):
    numbers = iter(range(1000))

    def numbered(value, depth):
        if depth == len(steps):
            return {"n": f"#{next(numbers)}#", "rest": value}
        if isinstance(value, dict):
            return {key: numbered(item, depth + 1) for key, item in value.items()}
        return [numbered(item, depth + 1) for item in value] if isinstance(value, list) else value

    document = {"skip": value, "data": numbered(value, 0)}
    text, due = json.dumps(document, indent=1 if indented else None), at_path(document["data"], steps)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(fetching, "CHUNK", chunk)
        try:
            found = read(
                tmp_path_factory.mktemp("j"), "a.json", text, columns=["n"], records=".".join(["data", *steps])
            )
        except InputError as error:
            assert not due and "matches nothing" in str(error)  # noqa: PT017, PT018
            return
    assert found.records == [record["n"] for record in due]
    lines = [text.count("\n", 0, text.index(record["n"])) for record in due]
    assert found.lines == (lines if indented else list(range(1, len(due) + 1)))


SQUAD = json.dumps({"version": 1, "data": [{"title": "t", "paragraphs": [{"text": "a"}, {"text": "b"}]}] * 2}, indent=1)


@pytest.mark.parametrize(
    ("records", "message"),
    [
        (None, r"no column 'text'.*set records: data\.\*\.paragraphs\.\*$"),
        ("data.*.paragraphs", r"no column 'text'.*set records: data\.\*\.paragraphs\.\*$"),
        ("data.*.paragraph.*", r"^a.json: records: .* matches nothing; .*'data.\*.title', 'data.\*.paragraphs'"),
        ("data.paragraphs", r"matches nothing; .*'data.\*'"),
    ],
)
def test_a_wrong_path_is_answered_with_the_right_one(tmp_path, records, message):
    with pytest.raises(InputError, match=message):
        read(tmp_path, "a.json", SQUAD, records=records)


def test_a_document_that_is_cut_or_has_lost_a_mark_never_gives_fewer_records(tmp_path):
    damaged = [SQUAD[:at] for at in range(1, len(SQUAD))]
    damaged += [SQUAD[:at] + SQUAD[at + 1 :] for at, mark in enumerate(SQUAD) if mark in '[]{}:,"']
    for content in damaged:
        try:
            assert read(tmp_path, "a.json", content, records="data.*.paragraphs.*").records == list("abab")
        except InputError as error:
            assert str(error).startswith("a.json:")  # noqa: PT017


def test_records_in_each_line_and_one_that_is_too_large(tmp_path, chunks):
    lines = [{"turns": ["a", "b" * 200]}, {"turns": []}, {"turns": ["c"]}]
    found = read_source(
        tmp_path, save(tmp_path, "a.jsonl", lines), records="turns.*", max_record_size=100, bad_records="skip"
    )
    assert (found.records, found.lines, found.bad_lines) == (["a", "c"], [1, 3], [2])
    with pytest.raises(InputError, match="records: is for JSON, and this is csv"):
        read(tmp_path, "a.csv", "text\na\n", records="turns.*")


def test_a_position_is_no_key():
    assert find({"0": "a"}, 0) is find(["a"], "x") is ABSENT
