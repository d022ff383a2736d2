"""The JSONL kernel either agrees with the general reader, or gives up."""

import gzip
import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.sources.reading import read
from tokenmill.sources import fetching
from tokenmill.sources.readers.json import lines as json_lines

NUMBERS = st.integers(-(10**17), 10**17) | st.floats(-1e15, 1e15).map(lambda number: round(number, 9))
VALUES = st.recursive(
    st.none() | st.booleans() | NUMBERS | st.text(),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.sampled_from(["text", "a", ""]), inner),
    max_leaves=6,
)
RECORDS = st.tuples(st.dictionaries(st.sampled_from(["id", "tex"]), VALUES), st.text(), VALUES).map(
    lambda parts: {**parts[0], "text": parts[1], "texts": parts[2]}
)
DAMAGE = [
    *(bytes([byte]) for byte in b'"\\{}[],: \t\r\x00\x1f\x7f-+.0eEu'),
    *(b"\\ud800", b"\\udc00", b"\\ud83d\\u0041", b"\\u12", b"\\x", b"NaN", b"tru", b'"text":"",', b'"text":1,', b""),
    *(b"\x80", b"\xc0\xaf", b"\xc3", b"\xe0\x9f\xbf", b"\xed\xa0\x80", b"\xf0\x8f\xbf\xbf", b"\xf4\x90\x80\x80"),
]


def by_kernel(data):
    batch = json_lines.unpack(data + b'41"}\n"}\n', [b"text"])
    return batch and batch.columns[0].strings()


@given(st.lists(RECORDS, min_size=1, max_size=4), st.booleans(), st.sampled_from([(",", ":"), (" ,\t", " : ")]))
def test_ordinary_lines_are_taken(records, escaped, separators):
    lines = [json.dumps(record, ensure_ascii=escaped, separators=separators) + "\n" for record in records]
    assert by_kernel("".join(lines).encode()) == [record["text"] for record in records]


@pytest.mark.parametrize("escaped", [False, True])
def test_every_character_comes_through(escaped):
    text = "".join(map(chr, [*range(0xD800), *range(0xE000, 0x110000)]))
    assert by_kernel(json.dumps({"text": text}, ensure_ascii=escaped).encode() + b"\n") == [text]


@pytest.mark.slow
@settings(max_examples=12)
@given(RECORDS, st.booleans())
def test_whatever_it_takes_of_a_damaged_line_is_what_json_means(record, escaped):
    line = json.dumps(record, ensure_ascii=escaped).encode()
    for at in range(len(line) + 1):
        for damaged in (line[:at] + damage + line[at + cut :] for damage in DAMAGE for cut in (0, 1)):
            if taken := by_kernel(damaged + b"\n"):
                parsed = json.loads(damaged.decode(), parse_constant=pytest.fail)
                json.dumps(parsed, ensure_ascii=False).encode()  # raises on a lone surrogate
                assert taken == [parsed["text"]]


@pytest.mark.parametrize("name", ["a.jsonl", "a.jsonl.gz"])
def test_a_file_reads_the_same_with_and_without_it(tmp_path, monkeypatch, name):
    lines = [json.dumps({"id": f"r{number}", "text": f"é {number}\n" * (number % 9)}) for number in range(600)]
    odd = ["", "  ", '{"text": ', '{"id": "x"}', '{"id": "y", "text": ["a", "b"]}', '{"text": "%s"}' % ("x" * 5000)]
    for number, line in enumerate([*odd, '{"id": "z", "text": "", "deep": %s}' % ("[" * 300 + "]" * 300)]):
        lines.insert(70 * number + 30, line)
    content = ("\ufeff" + "\r\n".join(lines)).encode()
    content = gzip.compress(content) if name.endswith(".gz") else content
    keys = {"columns": ("text", "id"), "bad_records": "skip", "max_record_size": 1000, "part_size": 4000}
    monkeypatch.setattr(fetching, "CHUNK", 500)
    expected = read(tmp_path, name, content, **keys)
    assert (len(expected.records), len(expected.rejects)) == (601, 4)

    monkeypatch.setattr(json_lines, "KERNEL_FROM", 0)
    for longest in (1 << 20, 2000):
        monkeypatch.setattr(json_lines, "_LONGEST_BLOCK", longest)
        assert read(tmp_path, name, content, **keys) == expected
