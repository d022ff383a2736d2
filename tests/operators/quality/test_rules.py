"""The four rule sets in a build: their reasons, thresholds and report, and datatrove's decisions on real pages."""

import pytest

from tests.operators.quality import plain_rules
from tests.support.building import build, plan, write_jsonl
from tests.support.curating import prose, reasons, records, web_records
from tests.support.projects import ran, refusal, texts_in
from tests.support.reporting import report
from tokenmill.operators.quality import characters
from tokenmill.operators.quality.english import is_foreign

ALL = ["gopher_repetition", "gopher_quality", "c4", "fineweb"]
GERMAN = (
    "Der Müller und seine Tochter trugen jeden Morgen das Korn über die alte Brücke zum Markt in der kleinen Stadt."
)


def test_each_record_goes_for_the_first_rule_that_it_breaks(tmp_path):
    texts = [
        prose(1),
        "\n".join([prose(2, 1)] * 9),
        prose(3, 3),
        prose(4) + "\nIt has a { in it.",
        prose(5) + "\nIt is only lorem ipsum.\nIt has a { in it.",
        prose(6).replace(".\n", " and "),
        prose(7, 20) + "\n" + prose(7, 1),
        "Menu\n" + prose(8).replace(" ", "[1] ", 1) + "\nThis site uses cookies.",
    ]
    build(tmp_path, records(tmp_path, texts, ALL))
    assert texts_in(tmp_path / "out") == [prose(1), prose(8)]
    assert reasons(tmp_path) == {
        2: "gopher_repetition.dup_line_frac",
        3: "gopher_quality.gopher_short_doc",
        4: "c4.curly_bracket",
        5: "c4.lorem_ipsum",
        6: "c4.too_few_sentences",
        7: "fineweb.char_dup_ratio",
    }


def test_c4_rewrites_each_field_apart_and_counts_their_sentences_together(tmp_path):
    rows = [{"a": prose(1, 2) + "\nMenu", "b": prose(2, 3)}, {"a": prose(3, 2), "b": prose(4, 2)}]
    build(tmp_path, records(tmp_path, rows, ["c4"], fields={"a": {}, "b": {}}))
    assert [texts_in(tmp_path / "out", field=field) for field in "ab"] == [[prose(1, 2)], [prose(2, 3)]]
    assert reasons(tmp_path) == {2: "c4.too_few_sentences"}


def test_a_new_threshold_or_a_rule_turned_off_measures_nothing_again(tmp_path):
    recipe = records(tmp_path, [prose(1), prose(2, 3)], [{"kind": kind} for kind in [*ALL, "pii"]])
    assert build(tmp_path, recipe)["records"]["kept"] == 1
    changes = ["0.top_n_grams=null", "0.dup_n_grams={5: 0.5}", "1.min_doc_words=null", "2.min_num_sentences=2"]
    changes = [f"process.{change}" for change in [*changes, "3.line_punct_thr=0.5"]]
    assert plan(tmp_path, recipe, *changes).steps["process"].ran == 0
    done = build(tmp_path, recipe, *changes)
    assert (done["records"]["kept"], "process" in ran(done)) == (2, False)


def test_the_report_has_each_rules_count_distribution_and_samples(tmp_path):
    made = report(tmp_path, records(tmp_path, [prose(1), prose(2, 3), prose(3, 1)], ["gopher_quality"]))
    first = {"Rule": "gopher_short_doc", "keeps": "≥ 50 (min_doc_words)", "dropped": 2, "share": "66.7%"}
    first["text lost"] = f"{len(prose(2, 3) + prose(3, 1))} bytes"
    assert made.table("gopher-quality")[0] == first
    chart, samples = made.sections["gopher-quality"].blocks[1].blocks
    assert (sum(chart.counts), chart.marks) == (3, [("min", 50)])
    assert samples.texts[1] == ("42, below the min, dropped: raw/a.jsonl:2", prose(2, 3))
    assert sum(made.sections["gopher-quality"].blocks[2].blocks[0].counts) == 1


def test_the_run_says_when_the_rules_meet_text_that_is_not_english(tmp_path):
    texts = [prose(1), prose(2), prose(3), GERMAN, "水车在山谷里慢慢地转动。"]
    notes = report(tmp_path, records(tmp_path, texts, ["fineweb"])).notes
    assert "meant for English, but about 2 of its 5 records" in notes
    assert not report(tmp_path, records(tmp_path, texts, [{"kind": "language", "in": "en"}, "fineweb"])).notes


@pytest.mark.slow
@pytest.mark.parametrize(
    ("kind", "key", "text"),
    [
        ("gopher_quality", "min_stop_words", " ".join([GERMAN] * 4)),
        ("c4", None, "水车在山谷里慢慢地转动。\n" * 9),
        ("fineweb", "line_punct_thr", "กังหันน้ำหมุนช้าๆ ในหุบเขา ทุกเช้าและทุกเย็นตลอดทั้งปี"),
    ],
)
def test_rules_that_would_drop_a_source_for_its_language_are_refused_and_each_remedy_works(tmp_path, kind, key, text):
    write_jsonl(tmp_path / "other.jsonl", [f"{number} {text}" for number in range(20)])
    sources = [{"path": "raw", "name": "english"}, {"path": "other.jsonl", "name": "other"}]

    def recipe(*process):
        return records(tmp_path, list(map(prose, range(300))), list(process), sources=sources, part_size=40_000)

    refused = refusal(tmp_path, recipe(kind))
    assert "recipe.yaml:" in refused
    assert all(words in refused for words in ("20 of the 20 records of other", "`language`", "`sources`"))
    assert not (tmp_path / "out/current").exists()
    assert build(tmp_path, recipe({"kind": "language", "in": "en"}, kind))["records"]["dropped"]["language"] == 20
    assert build(tmp_path, recipe({"kind": kind, "sources": "english"}))["records"]["kept"] == 320
    assert ("to null" in refused) == bool(key)
    if key:
        assert key in refused
        assert build(tmp_path, recipe({"kind": kind, key: None}))["records"]["kept"] == 320


def test_a_source_of_poor_english_is_only_dropped(tmp_path):
    write_jsonl(tmp_path / "menus.jsonl", [prose(seed, 1) for seed in range(20)])
    recipe = records(tmp_path, [prose(1)], ["c4"], sources=["raw", "menus.jsonl"])
    assert build(tmp_path, recipe)["records"]["dropped"] == {"c4.too_few_sentences": 20}


def test_english_pages_are_not_taken_for_another_language(public):
    english = [is_foreign(record["text"][:1000]) for record in web_records(public, "c4-en")]
    others = [record["text"] for record in web_records(public, "sentences-75") if record["language"] != "en"]
    foreign = [is_foreign(" ".join(others[at : at + 5])) for at in range(0, len(others), 5)]
    assert sum(english) < 0.01 * len(english)
    assert sum(foreign) > 0.95 * len(foreign)


@pytest.mark.parametrize(
    ("operator", "message"),
    [
        ({"kind": "gopher_quality", "min_doc_wrds": 3}, "min_doc_wrds: unknown key. Did you mean min_doc_words?"),
        ({"kind": "gopher_quality", "min_doc_words": 9, "max_doc_words": 8}, "min is above max"),
        ({"kind": "fineweb", "short_line_thr": 67}, "process.0.short_line_thr"),
        ({"kind": "fineweb", "short_line_thr": False}, "process.0.short_line_thr"),
        ({"kind": "gopher_repetition", "top_n_grams": [[0, 0.5]]}, "process.0.top_n_grams"),
        ({"kind": "c4"}, "process.0: every record was dropped (1 as c4.too_few_sentences)"),
    ],
)
def test_bad_rules_are_refused_at_their_line(tmp_path, operator, message):
    refused = refusal(tmp_path, records(tmp_path, ["a"], [operator]))
    assert "recipe.yaml:" in refused
    assert message in refused


@pytest.fixture
def their_filters(monkeypatch):
    """datatrove's filters, with our splitter in place of spaCy."""
    from datatrove.pipeline import filters

    for module in (filters.gopher_repetition_filter, filters.gopher_quality_filter, filters.fineweb_quality_filter):
        monkeypatch.setattr(module, "split_into_words", lambda text, _: plain_rules.TOKEN.findall(text))
    monkeypatch.setattr(filters.c4_filters, "split_into_sentences", lambda t, _: plain_rules.SENTENCE_BREAK.split(t))
    names = ["GopherRepetitionFilter", "GopherQualityFilter", "C4QualityFilter", "FineWebQualityFilter"]
    return {kind: getattr(filters, name) for kind, name in zip(ALL, names, strict=True)}


@pytest.mark.parametrize(
    ("kind", "keys"), [*((kind, {}) for kind in ALL), ("c4", {"filter_no_terminal_punct": False})], ids=str
)
def test_real_pages_get_datatroves_reasons_and_text(tmp_path, public, their_filters, kind, keys):
    from datatrove.data import Document

    texts = [record["text"] for name in ("c4-en", "articles-trafilatura") for record in web_records(public, name)]
    texts += [record[key][:20_000] for record in web_records(public, "articles-html") for key in ("article", "html")]
    texts += (public / "data/web/articles_1000.train").read_text("utf-8").splitlines()
    build(tmp_path, records(tmp_path, texts, [{"kind": kind, **keys}], clean={"min_chars": 0}))
    documents, theirs = [Document(text, "0") for text in texts], their_filters[kind](**keys)
    verdicts = dict(enumerate(map(theirs.filter, documents), 1))
    assert reasons(tmp_path) == {line: f"{kind}.{told[1]}" for line, told in verdicts.items() if told is not True}
    assert texts_in(tmp_path / "out") == [documents[line - 1].text for line, told in verdicts.items() if told is True]


@pytest.mark.slow
def test_punctuation_is_what_datatrove_takes_it_for():
    from datatrove.utils.text import PUNCTUATION_SET, TERMINAL_PUNCTUATION

    table = characters.character_table()
    assert set(map(chr, (table & characters.TERMINAL).nonzero()[0])) == set(TERMINAL_PUNCTUATION)
    ours = set(map(chr, (~table & characters.NOT_PUNCTUATION).nonzero()[0]))
    assert {one for one in ours if not one.isspace()} == {one for one in PUNCTUATION_SET if not one.isspace()}
