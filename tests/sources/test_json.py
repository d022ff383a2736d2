"""JSON lines and JSON arrays."""

import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.sources.reading import label, read, read_source
from tokenmill.core.errors import InputError

awkward = st.text(st.sampled_from('a"\\[]{},\n\r 词😀\0u'), max_size=12)
values = st.recursive(
    awkward | st.integers() | st.none(), lambda inner: st.lists(inner) | st.dictionaries(awkward, inner), max_leaves=4
)
objects = st.lists(st.fixed_dictionaries({"meta": values, "text": awkward}), max_size=6)


@pytest.mark.slow
@given(records=objects, ascii=st.booleans(), part_size=st.integers(1, 300))
def test_lines_give_what_the_json_module_wrote(tmp_path, chunks, records, ascii, part_size):
    content = "\r\n".join(json.dumps(record, ensure_ascii=ascii) for record in records)
    for name in ("a.jsonl", "a.json"):
        outcome = read(tmp_path, name, content, part_size=part_size)
        assert outcome.records == [record["text"] for record in records]
        assert outcome.lines == list(range(1, len(records) + 1))


@pytest.mark.slow
@given(records=objects, ascii=st.booleans(), indent=st.sampled_from([None, 2]), part_size=st.integers(1, 300))
def test_an_array_gives_its_items_and_the_lines_where_they_start(tmp_path, chunks, records, ascii, indent, part_size):
    content = "\n" + json.dumps(records, ensure_ascii=ascii, indent=indent) + "\n"
    outcome = read(tmp_path, "a.json", content, part_size=part_size)
    assert outcome.records == [record["text"] for record in records]
    starts = [number for number, line in enumerate(content.split("\n"), 1) if line == "  {"]
    assert outcome.lines == (starts if indent else list(range(2, 2 + len(records))))


def test_lists_are_joined_and_other_columns_take_numbers(tmp_path):
    content = '{"text": ["a", "b"], "tags": [1, 2.5], "label": true}\n{"text": "", "tags": [], "label": 7}'
    outcome = read(tmp_path, "a.jsonl", content, columns=["text", label("tags"), label("label")])
    assert outcome.records == [("a\nb", "1 2.5", "true"), ("", "", "7")]


def test_lists_have_positions_and_a_bare_string_is_its_own_text(tmp_path):
    assert read(tmp_path, "a.jsonl", '["a", "b"]\n"c"', columns=[0]).records == ["a", "c"]
    assert read(tmp_path, "a.json", '["a", {"body": "b"}]', columns=["body"]).records == ["a", "b"]


@pytest.mark.parametrize(("content", "rename"), [('{"body": "a", "text": "b"}', "body"), ('["b", "a"]', "1")])
def test_rename_gives_the_sources_own_name_or_position(tmp_path, content, rename):
    assert read(tmp_path, "a.jsonl", content, rename={rename: "text"}).records == ["a"]


def test_joined_files_may_each_start_with_a_byte_order_mark(tmp_path):
    assert read(tmp_path, "a.jsonl", '\ufeff{"text": "a"}\n' * 2).records == ["a", "a"]


BAD_RECORDS = [
    (b'{"text": nope}', "not valid JSON"),
    (b'{"text": "a"} {"text": "b"}', "not valid JSON: trailing characters"),
    (b'{"text": NaN}', "column 'text' holds NaN or Infinity"),
    (b'{"text": "a", "score": NaNa}', "not valid JSON"),
    (b'{"text": "caf\xe9"}', "not valid UTF-8. Set encoding:"),
    (b'{"text": "a", "other": "caf\xe9"}', "not valid UTF-8"),
    (b'{"text": "a \\ud83d b"}', "lone surrogate"),
    (b'{"text": "\\udc00"}', "lone surrogate"),
    (b'{"id": 1, "txt": "a"}', r"no column 'text'; the columns here are 'id', 'txt' \(did you mean 'txt'"),
    (b'["a", "b"]', "no column 'text'; the columns here are 0, 1"),
    (b'{"text": null}', "column 'text' is null, not text"),
    (b'{"text": 7}', "column 'text' is a number, not text"),
    (b'{"text": ["a", {}]}', "is a list that holds an object"),
    (b"12", "must be a JSON object, list or string"),
    (b'{"text": "' + b"x" * 30_000 + b'"}', "larger than 25,000 bytes. Raise clean.max_record_size"),
    (b'{"text": "a", "deep": ' + b"[" * 256 + b"]" * 256 + b"}", "nested more than 256 deep"),
    (b'{"text": "a", "deep": ' + b"[" * 10_000 + b"]" * 10_000 + b"}", "nested more than 256 deep"),
]


@pytest.mark.parametrize(("name", "frame"), [("a.jsonl", b'"a"\n\n%b\n"b"'), ("a.json", b'["a",\n\n%b,\n"b"]')])
@pytest.mark.parametrize(("record", "message"), BAD_RECORDS, ids=range(len(BAD_RECORDS)))
def test_a_bad_record_fails_at_its_line_or_is_skipped_alone(tmp_path, name, frame, record, message):
    content = (frame % record).replace(b'"a",\n', b'{"text": "a"},\n').replace(b'"a"\n', b'{"text": "a"}\n')
    keys = {"max_record_size": 25_000}
    with pytest.raises(InputError, match=rf"^{name}:3: .*{message}"):
        read(tmp_path, name, content, **keys)
    outcome = read(tmp_path, name, content, bad_records="skip", part_size=20, **keys)
    assert (outcome.records, outcome.lines, outcome.bad_lines) == (["a", "b"], [1, 4], [3])


def test_nesting_up_to_the_limit_and_brackets_in_strings_are_fine(tmp_path):
    content = '{"text": "a", "code": "%s", "deep": %s}' % ('[\\"{' * 999, "[" * 255 + "]" * 255)  # noqa: UP031
    assert read(tmp_path, "a.jsonl", content).records == ["a"]


def test_a_value_may_not_span_the_lines_of_a_jsonl_file(tmp_path):
    with pytest.raises(InputError, match=r"a.jsonl:1: .*format: json"):
        read(tmp_path, "a.jsonl", '[\n{"text": "a"}\n]')


def test_an_oversized_item_is_skipped_alone(tmp_path, chunks):
    outcome = read(
        tmp_path, "a.json", json.dumps(["a", "b" * 99, "c"], indent=1), max_record_size=20, bad_records="skip"
    )
    assert (outcome.records, outcome.lines, outcome.bad_lines) == (["a", "c"], [2, 4], [3])


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ('["a",\n"b', ":2: the JSON is cut short"),
        ('["a",\n"b",\n', ":3: the JSON is cut short"),
        ('["a",\n"b,\n"c"]', ":2: .*a string is not closed"),
        ('["a",\n"b"},\n"c"]', ":2: .*a bracket closes"),
        ('["a"]\n\n["b"]', ":3: more follows .* format: jsonl"),
        ('["a",\n]', ":2: .*a comma has no item"),
        ('[{\n"text": "a",\n"b": nope\n}]', ":3: not valid JSON"),
    ],
)
def test_a_broken_array_is_refused(tmp_path, chunks, content, message):
    with pytest.raises(InputError, match=f"^a.json{message}"):
        read(tmp_path, "a.json", content)


def test_public_files(public):
    poems = json.loads((public / "data/zh/ci.song.0.json").read_bytes())
    outcome = read_source(public, "data/zh/ci.song.0.json", columns=["paragraphs"], part_size=50_000)
    assert outcome.records == ["\n".join(poem["paragraphs"]) for poem in poems]
    lines = (public / "data/zh/news_jsonlist.txt").read_bytes().splitlines()
    outcome = read_source(public, "data/zh/news_jsonlist.txt", format="jsonl", columns=[0])
    assert outcome.records == [json.loads(line)[0] for line in lines]
