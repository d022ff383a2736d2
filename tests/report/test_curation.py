"""What the report says of operators: their cost, their examples, and how little it reads to find those."""

import re
from dataclasses import replace

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.support.building import build_release, write_jsonl
from tests.support.curating import prose, records
from tests.support.projects import project
from tests.support.reporting import report
from tokenmill.core.blocks import Fold
from tokenmill.core.ragged import Texts
from tokenmill.core.storage.texts import TextColumn
from tokenmill.operators import quoting
from tokenmill.operators.quality.c4 import C4, LINE_RULES
from tokenmill.operators.quality.splitters import ENGLISH
from tokenmill.report.report import Report

LINES = {
    "max_word_length": f"A word of {'x' * 50} is long.",
    "min_words_per_line": "Menu.",
    "filter_no_terminal_punct": "Write to anna@mill.org for more",
    "filter_javascript": "Please turn JavaScript on.",
    "filter_policy": "Read our privacy policy now.",
}
CITED = "The mill is old.[12] It turns.[edit]"


def test_it_opens_with_the_mix_and_the_funnel_and_names_each_section_for_its_operator(tmp_path):
    process = ["c4", {"kind": "length", "name": "Rows"}, "length", "length"]
    keys = {"layout": {"kind": "stream", "length": 8}, "mix": [{"name": "main", "tokens": 80, "weights": {"web": 1}}]}
    recipe = records(tmp_path, [prose(1)], process) | keys | {"sources": [{"path": "raw", "name": "web"}]}
    sections = report(tmp_path, recipe).sections
    assert [key for key, section in sections.items() if section.leading] == list(sections)[:2] == ["mix", "funnel"]
    assert list(sections)[3:7] == ["c4", "rows-2", "length", "length-2"]
    assert sections["rows"].title == "Decoded rows"


def test_an_operator_says_what_it_cost_in_records_and_bytes(tmp_path):
    rows = [{"a": "é", "b": "123"}, {"a": "long", "b": ""}, {"a": "x-y", "b": ""}]
    process = [{"kind": "length", "min": 2, "fields": "a"}, {"kind": "replace", "pattern": "-", "with": "---"}]
    made = report(tmp_path, records(tmp_path, rows, process, fields={"a": {}, "b": {}}))
    assert [row["text lost"] for row in made.table("funnel")] == ["", "5 bytes", "2 bytes added"]
    assert made.sections["length"].gist == "1 record dropped, 5 bytes lost"
    assert made.sections["replace"].gist == "1 record changed, 2 bytes added"


@pytest.mark.parametrize("keys", [{}, {"languages": {"en": {}}}], ids=["english", "by language"])
def test_c4_says_which_line_rule_removed_what(tmp_path, keys):
    texts = ["\n".join([prose(1), *LINES.values(), CITED]), f"{prose(2)}\nMenu.\nHome", "Menu."]
    rows = [{"text": text, "language": "en"} for text in texts]
    made = report(tmp_path, records(tmp_path, rows, [{"kind": "c4", "max_word_length": 40, **keys}, "pii"]))
    blocks = made.sections["c4"].blocks
    (table,) = [block for block in blocks if getattr(block, "header", [""])[0] == "Line rule"]
    expected = {rule: (1, len(line)) for rule, line in LINES.items()}
    expected |= {"min_words_per_line": (2, len("Menu.Menu.Home")), "remove_citations": (1, len("[12][edit]"))}
    assert {rule: (count, int(lost.split()[0])) for rule, count, _, lost in table.rows} == expected
    shown = {fold.title.partition(":")[0]: fold.blocks[-1].texts for fold in blocks if isinstance(fold, Fold)}
    assert shown["min_words_per_line"] == [
        ("1 line of raw/a.jsonl:1", "Menu."),
        ("2 lines of raw/a.jsonl:2", "Menu.\nHome"),
    ]
    assert shown["filter_policy"] == [("1 line of raw/a.jsonl:1", LINES["filter_policy"])]
    assert shown["filter_no_terminal_punct"][0][1].startswith("Write to ")
    assert "anna@" not in made.page + made.markdown


@given(
    st.lists(st.sampled_from([*LINES.values(), CITED, prose(1, 1), "", " \t", "Näher[1] an die Mühle."]), max_size=8)
)
def test_the_line_rules_account_for_all_but_white_space(lines):
    columns = C4(max_word_length=40).columns_of([Texts.of(["\n".join(lines)])], ENGLISH)
    kept = columns["record/text"][0].string(0).split("\n")
    removed = sum(int(columns[f".removed_by_{rule}"][0]) for rule in LINE_RULES)
    assert removed == len("".join(map(str.strip, lines)).encode()) - len("".join(kept).encode())


def test_samples_span_the_range_on_each_side_of_the_bounds(tmp_path):
    texts = ["x" * length for length in range(30, 0, -1)]
    made = report(tmp_path, records(tmp_path, texts, [{"kind": "length", "min": 10, "max": 20}], part_size=200))
    shown = [(heading.partition(":")[0], len(text)) for heading, text in made.sections["length"].blocks[1].texts]
    sides = {"below the min, dropped": (1, 5, 9), "between the min and the max": (10, 15, 20)}
    sides["above the max, dropped"] = (21, 25, 30)
    assert shown == [(f"{length}, {side}", length) for side, lengths in sides.items() for length in lengths]


def test_a_plain_build_has_no_text_read_for_its_report(tmp_path, monkeypatch):
    built = build_release(tmp_path, project(tmp_path, clean={"min_chars": 40, "dedup": True}))
    monkeypatch.delattr(TextColumn, "read")
    assert Report.of(*built).page()


@pytest.mark.slow
def test_few_parts_are_read_and_a_rare_rule_still_has_its_example(tmp_path, monkeypatch):
    for number in range(12):
        texts = [prose(10 * number + at) for at in range(5)] + ["Too short."] * (number == 7)
        write_jsonl(tmp_path / f"raw/{number:02}.jsonl", texts)
    recipe = project(tmp_path, files=0, part_size=5000, process=["gopher_quality", "gopher_repetition"])
    built, read, real = build_release(tmp_path, recipe), [], TextColumn.read
    assert built[1].part_count >= 10
    monkeypatch.setattr(quoting, "FREELY_QUOTED", 1)
    monkeypatch.setattr(quoting, "MOST_QUOTED", 1)
    monkeypatch.setattr(TextColumn, "read", lambda column, store: read.append(column) or real(column, store))
    assert "Too short." in Report.of(*built).page()
    assert len(read) == len(set(read)) <= 3


def test_a_packed_row_shows_where_two_documents_meet(tmp_path):
    write_jsonl(tmp_path / "raw/a.jsonl", ["<" + "a" * 500 + ">", "(bb)"])
    made = report(tmp_path, project(tmp_path, files=0, layout={"kind": "pack", "length": 600}))
    (first, start), (second, rest) = made.sections["rows"].blocks[0].texts
    assert first == "train row 0, from raw/a.jsonl:1: document 1 of 2, tokens 0 to 502"
    assert second == "then, from raw/a.jsonl:2: document 2 of 2, tokens 503 to 507"
    end = rest.removeprefix("(bb)")
    assert re.fullmatch(f"<a+ … a+>{re.escape(end)}", start)
    assert end


def test_a_sample_that_starts_inside_a_telephone_number_shows_none_of_it(tmp_path):
    texts = [f"Call +1 415 555 2671 {'x' * length} teh end" for length in range(45, 54, 4)]
    process = [{"kind": "replace", "pattern": "teh", "with": "the"}, {"kind": "pii", "kinds": "phone"}]
    shown = [
        text for _, text in report(tmp_path, records(tmp_path, texts, process)).sections["replace"].blocks[1].texts
    ]
    assert any(text.startswith("… ") for text in shown)
    assert "2671" not in "".join(shown)


def test_a_citation_is_shown_however_late_in_its_line(tmp_path):
    text = prose(1).replace("\n", " ") + " It is old.[12] It turns."
    blocks = report(tmp_path, records(tmp_path, [text], ["c4"])).sections["c4"].blocks
    (fold,) = [block for block in blocks if getattr(block, "title", "").startswith("remove_citations")]
    assert "[12]" in fold.blocks[0].texts[0][1]


def funnel_of(made):
    return [(row["After"], row["dropped"], row["records left"], row["text lost"]) for row in made.table("funnel")]


def test_the_funnel_leads_from_the_records_read_to_those_kept(tmp_path):
    keys = {
        "sources": [{"path": "raw", "take": {"records": 2}}],
        "clean": {"bad_records": "skip", "max_bad_share": 0.5},
    }
    texts = ["é", "one", "two", "six", {"text": 1}]
    made = report(tmp_path, records(tmp_path, texts, [{"kind": "length", "min": 2}], **keys))
    assert funnel_of(made) == [("loading", 1, 4, ""), ("length", 1, 3, "2 bytes"), ("not_taken", 1, 2, "3 bytes")]
    assert [row["of the records"] for row in made.table("funnel")] == ["80.0%", "60.0%", "40.0%"]


def test_the_funnel_has_the_records_that_fit_no_row(tmp_path):
    recipe = records(tmp_path, [{"a": "x" * length, "b": "y"} for length in (1, 5, 50)], [], fields={"a": {}, "b": {}})
    recipe |= {"process": [{"kind": "length", "min": 4}], "layout": {"kind": "pack", "length": 20}}
    made = report(tmp_path, recipe)
    assert funnel_of(made)[1:] == [("length", 1, 2, "2 bytes"), ("longer_than_row", 1, 1, "")]
    assert made.summary.records.kept == 1


def test_what_a_sized_split_shuts_out_is_not_put_down_to_an_operator(tmp_path):
    rows = [{"text": f"text {number}", "site": number} for number in range(6)]
    recipe = records(tmp_path, rows, ["length"], splits={"val": {"records": 1}}, split_by="site")
    report(tmp_path, recipe)
    write_jsonl(tmp_path / "raw/b.jsonl", [row | {"text": f"more {row['site']}"} for row in rows])
    assert funnel_of(report(tmp_path, recipe))[1:] == [("held_out", 1, 11, "6 bytes"), ("length", 0, 11, "0 bytes")]


def test_a_source_with_nothing_encoded_has_no_share_that_decodes_back(tmp_path):
    write_jsonl(tmp_path / "other.jsonl", ["x"])
    recipe = records(tmp_path, ["long enough"], [{"kind": "length", "min": 2}], sources=["raw", "other.jsonl"])
    assert [row["decode back exactly"] for row in report(tmp_path, recipe).table("tokenizer")] == ["100.0%", ""]


def test_a_meeting_of_documents_is_shown_even_if_few_rows_have_one(tmp_path):
    write_jsonl(tmp_path / "raw/a.jsonl", ["a" * 100, "b" * 2000])
    made = report(tmp_path, project(tmp_path, files=0, process=["pii"]))
    assert "then, from raw/a.jsonl:2: document 2 of 2, tokens 5 to 31" in dict(made.sections["rows"].blocks[0].texts)
    assert made.page.count('<div class="next">') == 1


def test_a_chart_of_some_parts_says_that_it_is_of_a_sample(tmp_path):
    for number in range(3):
        write_jsonl(tmp_path / f"raw/{number}.jsonl", [prose(number), prose(number + 3)])
    build, release = build_release(tmp_path, project(tmp_path, files=0, process=["length", "c4"]))
    assert "in a sample" not in Report.of(build, release).page()
    page = Report.of(build, replace(release, sample=release.sample[:2])).page()
    assert page.count("Counted in a sample of 4 records.") == 2


def test_samples_span_each_side_of_a_rankings_cut(tmp_path):
    rows = [{"text": f"text {score}", "score": score or None} for score in range(11)]
    made = report(tmp_path, records(tmp_path, rows, [{"kind": "where", "column": "score", "top": 0.5}]))
    shown = [heading.partition(":")[0] for heading, _ in made.sections["where"].blocks[-1].texts]
    assert shown == [*(f"{n}, past the cut, dropped" for n in (1, 3, 5)), *(f"{n}, kept" for n in (6, 8, 10))]


def test_a_files_name_does_not_mark_its_records_as_dropped(tmp_path):
    write_jsonl(tmp_path / "raw/dropped: no.jsonl", ["a", "long"])
    made = report(tmp_path, project(tmp_path, files=0, process=[{"kind": "length", "min": 2}, "pii"]))
    assert made.page.count('class="dropped"') == 1
