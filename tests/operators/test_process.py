"""The operators of `process`: what each keeps or changes, and how they act together."""

import re

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import tokenmill
from tests.support.building import build, plan, write_jsonl
from tests.support.curating import reasons, records
from tests.support.projects import project, ran, refusal, sentences, texts_in
from tests.support.reporting import report
from tokenmill.operators import patterns


def swap(pattern, replacement, **keys):
    return {"kind": "replace", "pattern": pattern, "with": replacement, **keys}


def test_length_counts_characters_and_its_bounds_are_inclusive(tmp_path):
    build(tmp_path, records(tmp_path, ["a", "水水", "abc", "abcd"], [{"kind": "length", "min": 2, "max": 3}]))
    assert (texts_in(tmp_path / "out"), reasons(tmp_path)) == (["水水", "abc"], {1: "length", 4: "length"})


def test_an_operator_measures_the_fields_joined_by_newlines_unless_it_names_some(tmp_path):
    rows = [{"a": "xx", "b": "yy"}, {"a": "xxx", "b": "y"}, {"a": "x", "b": "y"}]
    process = [{"kind": "length", "min": 5}, {"kind": "length", "name": "short_b", "min": 2, "fields": ["b"]}]
    build(tmp_path, records(tmp_path, rows, process, fields={"a": {}, "b": {}}))
    assert reasons(tmp_path) == {2: "short_b", 3: "length"}


def test_an_operator_leaves_other_sources_alone(tmp_path):
    write_jsonl(tmp_path / "books.jsonl", ["cat", "cat"])
    sources = [{"path": "raw", "name": "web"}, {"path": "books.jsonl"}]
    process = [swap("c", "b", sources=["web"]), {"kind": "dedup", "sources": "web"}]
    build(tmp_path, records(tmp_path, ["cat", "bat"], process, sources=sources))
    assert texts_in(tmp_path / "out") == ["bat", "cat", "cat"]


def test_a_larger_sample_holds_the_smaller_and_takes_from_every_split_alike(tmp_path):
    kept = {}
    for share, seed in [(0.2, 0), (0.5, 0), (0.5, 1)]:
        process = [{"kind": "sample", "share": share}]
        build(tmp_path, records(tmp_path, sentences(2000), process, seed=seed, splits={"dev": 0.2}))
        train, dev = (texts_in(tmp_path / "out", split) for split in ("train", "dev"))
        assert (len(train), len(dev)) == pytest.approx((1600 * share, 400 * share), rel=0.25)
        kept[share, seed] = {*train, *dev}
    assert kept[0.2, 0] < kept[0.5, 0] != kept[0.5, 1]


def test_replace_rewrites_each_field_apart_and_drops_what_it_empties(tmp_path):
    rows = [{"a": "ab", "b": "ba"}, {"a": "-", "b": "--"}]
    process = [swap(r"^(.)(\w)$", r"\2\1"), swap("-", "")]
    made = report(tmp_path, records(tmp_path, rows, process, fields={"a": {}, "b": {}}))
    assert (texts_in(tmp_path / "out", field="a"), texts_in(tmp_path / "out", field="b")) == (["ba"], ["ab"])
    assert reasons(tmp_path) == {2: "empty"}
    assert made.table("replace") == [{"Records": "read", "count": 2}, {"Records": "changed", "count": 1}]
    edit = made.sections["replace"].blocks[1].texts
    assert edit == [("before: raw/a.jsonl:1", "ab\nba"), ("after: raw/a.jsonl:1", "ba\nab")]


def test_a_second_sample_draws_again_and_the_first_keeps_its_draw(tmp_path):
    half, kept = {"kind": "sample", "share": 0.5}, []
    for count in (1, 2, 3):
        build(tmp_path, records(tmp_path, sentences(2000), [half] * count, output=f"out{count}"))
        kept.append(set(texts_in(tmp_path / f"out{count}")))
    assert kept[0] > kept[1] > kept[2]
    assert list(map(len, kept)) == pytest.approx([1000, 500, 250], rel=0.15)


def test_a_record_is_dropped_as_soon_as_rewriting_leaves_a_field_only_white_space(tmp_path):
    rows = [("ask", "-"), ("ask", "-\N{IDEOGRAPHIC SPACE}\n"), ("", "no input"), (" ", "a-b")]
    process = [swap(r"-|^ $", ""), swap(r"\Z", ".")]
    recipe = records(tmp_path, [{"a": a, "b": b} for a, b in rows], process, fields={"a": {}, "b": {}})
    build(tmp_path, recipe)
    assert reasons(tmp_path) == {1: "empty", 2: "empty"}
    assert texts_in(tmp_path / "out", field="b") == ["no input.", "ab."]
    assert build(tmp_path, recipe, "clean.min_chars=0")["records"]["kept"] == 4


def test_what_line_dedup_leaves_of_a_copy_is_not_published(tmp_path):
    page = "a line that is long enough to count\nand another line that is so too\n\n"
    build(tmp_path, records(tmp_path, [page, page], ["line_dedup"]))
    assert (texts_in(tmp_path / "out"), reasons(tmp_path)) == ([page], {2: "empty"})


def test_the_funnel_has_the_records_and_bytes_left_after_each_operator(tmp_path):
    write_jsonl(tmp_path / "books.jsonl", ["x", "水水"])
    sources = [{"path": "raw", "name": "web"}, {"path": "books.jsonl"}]
    process = [{"kind": "length", "min": 2, "sources": "web"}, swap("a", ""), "dedup", {"kind": "length", "min": 2}]
    made = report(tmp_path, records(tmp_path, ["", "b", "abb", "bba", "aa"], process, sources=sources))
    assert [(row["After"], row["dropped"], row["records left"], row["text left"]) for row in made.table("funnel")] == [
        ("loading", "", 7, "16 bytes"),
        ("empty", 1, 6, "16 bytes"),
        ("length", 1, 5, "15 bytes"),
        ("replace", 0, 5, "11 bytes"),
        ("empty", 1, 4, "11 bytes"),
        ("dedup", 1, 3, "9 bytes"),
        ("length", 1, 2, "8 bytes"),
    ]


def test_a_pattern_that_does_not_finish_fails_the_run_unless_its_record_is_dropped(tmp_path, monkeypatch):
    monkeypatch.setattr(patterns, "SECONDS", 0.05)
    texts, endless = ["fine", "a" * 60 + "!"], swap("^(a|aa)+$", "")
    assert re.match(r"raw/a.jsonl:2: process.0: the pattern", refusal(tmp_path, records(tmp_path, texts, [endless])))
    assert build(tmp_path, records(tmp_path, texts, [{"kind": "length", "max": 9}, endless]))["records"]["kept"] == 1


def test_a_dropped_record_keeps_no_copy_of_it_out(tmp_path):
    rows = [{"a": "same", "b": ""}, {"a": "same", "b": "long"}, {"a": "same", "b": "longer"}]
    process = [{"kind": "length", "min": 1, "fields": "b"}, {"kind": "dedup", "fields": "a"}]
    build(tmp_path, records(tmp_path, rows, process, fields={"a": {}, "b": {}}))
    assert reasons(tmp_path) == {1: "length", 3: "dedup"}


def test_a_dropped_record_fails_no_tokenizer(tmp_path):
    build(tmp_path, records(tmp_path, ["ab"], [], tokenizer={"kind": "char"}, output="first"))
    given = {"path": "first/current/tokenizer"}
    assert "raw/a.jsonl:2" in refusal(tmp_path, records(tmp_path, ["ab", "abc"], [], tokenizer=given))
    for keys in ({"process": [{"kind": "length", "max": 2}]}, {"process": [], "clean": {"max_chars": 2}}):
        build(tmp_path, records(tmp_path, ["ab", "abc"], **keys, tokenizer=given))
        assert texts_in(tmp_path / "out") == ["ab"]


def test_rewriting_moves_no_record_between_splits(tmp_path):
    build(tmp_path, records(tmp_path, sentences(200), [], splits={"dev": 0.3}))
    before = texts_in(tmp_path / "out", "dev")
    build(tmp_path, records(tmp_path, sentences(200), [swap("^", "> ")], splits={"dev": 0.3}))
    assert texts_in(tmp_path / "out", "dev") == [f"> {text}" for text in before]


def test_tags_stay_with_their_words_when_records_are_dropped(tmp_path):
    rows = [{"text": "a b", "tags": "X Y"}, {"text": "c d e f", "tags": "Y Y Y Y"}, {"text": "g", "tags": "X"}]
    fields = {"text": {}, "tags": {"kind": "tags", "of": "text"}}
    build(tmp_path, records(tmp_path, rows, [{"kind": "length", "max": 3}], fields=fields))
    assert [[tag for tag in row["tags"] if tag >= 0] for row in tokenmill.open(tmp_path / "out")] == [[0, 1], [0]]


def test_a_new_threshold_measures_nothing_again_and_plan_knows_it(tmp_path):
    recipe = project(tmp_path, process=[swap("ka", "ga"), {"kind": "length", "min": 10}])
    build(tmp_path, recipe)
    foreseen = plan(tmp_path, recipe, "process.1.min=20")
    assert (foreseen.keys, foreseen.steps["process"].ran) == (("process.1.min",), 0)
    assert "process" not in ran(build(tmp_path, recipe, "process.1.min=20"))


def test_an_edit_encodes_only_its_own_part_though_it_drops_a_record_of_another(tmp_path):
    recipe = project(tmp_path, process=["dedup"])
    build(tmp_path, recipe)
    write_jsonl(tmp_path / "raw/000.jsonl", sentences(1, 2))
    done = build(tmp_path, recipe)
    assert (done["records"]["dropped"], ran(done)["encode"]) == ({"dedup": 1}, 1)


@pytest.mark.parametrize(
    ("process", "message"),
    [
        (["dedupe"], "Did you mean dedup?"),
        ([{"kind": "length", "min": 3, "max": 2}], "process.0"),
        ([{"kind": "sample", "share": 2}], "process.0.share"),
        ([swap("(", "")], "not a regular expression"),
        ([swap(1.10, "")], "process.0.pattern: a decimal number loses its spelling"),
        ([swap(1, 2.50)], "process.0.with: a decimal number loses its spelling"),
        ([swap("a", r"\1")], "`with` does not fit the pattern"),
        ([{"kind": "dedup", "sources": ["web"]}], "no source is named 'web'"),
        ([{"kind": "dedup", "fields": ["body"]}], "'body' is not a text field"),
        ([{"kind": "length", "min": 99}], "every record was dropped (1 as length)"),
    ],
)
def test_bad_operators_are_refused_at_their_line(tmp_path, process, message):
    refused = refusal(tmp_path, records(tmp_path, ["a"], process))
    assert re.match(r"\S*recipe.yaml:\d+: ", refused)
    assert message in refused


_STEPS = st.one_of(
    st.builds(lambda least: {"kind": "length", "min": least}, st.integers(0, 3)),
    st.builds(swap, st.sampled_from(["a", "b+", "^.", "$"]), st.sampled_from(["", "b", "水"])),
    st.just({"kind": "dedup"}),
)


def plainly(texts, process):
    """What becomes of each record, by line: its text, or its reason."""
    kept, dropped = dict(enumerate(texts, 1)), {}
    empty = {"kind": "length", "min": 1, "name": "empty"}
    for step in [empty, *(one for named in process for one in (named, empty))]:
        seen = set()
        for line, text in list(kept.items()):
            if step["kind"] == "replace":
                kept[line] = re.sub(step["pattern"], step["with"], text)
            elif text in seen if step["kind"] == "dedup" else len(text) < step["min"]:
                dropped[line] = step.get("name", step["kind"])
                del kept[line]
            seen.add(text)
    return list(kept.values()), dropped


@pytest.mark.slow
@settings(max_examples=25)
@given(st.lists(st.text("ab水", max_size=4), max_size=12), st.lists(_STEPS, max_size=4))
def test_any_chain_does_what_a_plain_loop_does(tmp_path_factory, texts, process):
    folder, texts = tmp_path_factory.mktemp("chain"), ["", "cdefghijk", *texts]
    build(folder, records(folder, texts, process, part_size=60))
    assert (texts_in(folder / "out"), reasons(folder)) == plainly(texts, process)
