"""The rule sets with `languages` and `stop_words`."""

import json
import random

import pytest
import yaml
from hypothesis import given
from hypothesis import strategies as st

from tests.operators.quality import plain_rules
from tests.support.building import build, plan
from tests.support.curating import prose, reasons, records, web_records
from tests.support.projects import dropped_in, ran, refusal, texts_in
from tests.support.reporting import report
from tokenmill.core import errors
from tokenmill.core.ragged import Texts
from tokenmill.operators.base import Context
from tokenmill.operators.quality.codes import best_match, tag_of
from tokenmill.operators.quality.fineweb import Fineweb
from tokenmill.operators.quality.gopher_quality import GopherQuality
from tokenmill.operators.quality.gopher_repetition import GopherRepetition
from tokenmill.operators.quality.splitters import ENGLISH, splitter_for_script

ALL = ["gopher_repetition", "gopher_quality", "c4", "fineweb"]
GERMAN = "der Müller und seine Tochter trugen jeden Morgen das Korn über die alte Brücke zum Markt in einer Stadt"
HINDI = "किसान और उसकी बेटी हर सुबह पुराने पुल से अनाज लेकर शहर के बाज़ार में जाते हैं"
CHINESE = "磨坊 主人 和 他 的 女儿 每天 早上 在 山谷 里 把 粮食 送到 城市 市场 因为 那里 有 很多 朋友"
DE = {"stop_words": ["der", "die", "und"]}


def written(words, seed=0, lines=8, space=" ", stop="."):
    rng = random.Random(seed)
    return "\n".join(space.join(rng.sample(words.split(), 14)) + stop for _ in range(lines))


def labelled(*pairs):
    return [{"language": language, "text": text} for language, text in pairs]


def write_settings(folder, code, **changes):
    """A file in the form of FineWeb-2's."""
    settings = {
        **{"dup_line_frac": 0.3, "top_n_grams": [[2, 0.2]], "dup_n_grams": [[5, 0.2]], "language_score": 0.8},
        **{"line_punct_thr": 0.1, "new_line_ratio": 0.2, "min_avg_word_length": 0, "max_avg_word_length": 12},
        **{"max_non_alpha_words_ratio": 0.7, "stopwords": DE["stop_words"]},
    }
    (folder / "settings").mkdir(exist_ok=True)
    (folder / f"settings/{code}.yml").write_text(yaml.safe_dump(settings | changes))


def test_each_record_is_judged_by_the_entry_for_its_language(tmp_path):
    rows = labelled(
        ("de", written(GERMAN)),
        ("deu_Latn", written(GERMAN, 1, lines=4)),
        ("en", prose(1, 4)),
        ("eng_Latn", written(GERMAN, 2)),
        ("de", prose(2)),
        ("fr", prose(3)),
        (None, prose(4)),
        ("not a code", prose(5)),
        (["de"], prose(6)),
    )
    rules = {"kind": "gopher_quality", "languages": {"de": {**DE, "min_doc_words": 60}}}
    build(tmp_path, records(tmp_path, rows, [rules]))
    assert reasons(tmp_path) == {
        2: "gopher_quality.gopher_short_doc",
        **dict.fromkeys([4, 5], "gopher_quality.gopher_enough_stop_words"),
        **dict.fromkeys([6, 7, 8, 9], "gopher_quality.no_rules"),
    }
    assert dropped_in(tmp_path / "out")[0]["value"] == 56


def test_the_language_operator_and_a_folder_keep_good_text_in_any_script(tmp_path):
    write_settings(tmp_path, "deu_Latn")
    write_settings(tmp_path, "hin_Deva", stopwords=["में", "और"], min_avg_word_length=3)
    write_settings(tmp_path, "cmn_Hani", stopwords=["的", "和", "在"], max_avg_word_length=3)
    good = [prose(1), written(GERMAN), written(HINDI, stop="।"), written(CHINESE, space="", stop="。")]
    texts = [*good, written(CHINESE, 1, 2, "", "。"), "Мельник и его дочь каждое утро возили зерно на рынок."]
    process = ["language", *({"kind": kind, "languages": "settings"} for kind in ALL)]
    build(tmp_path, records(tmp_path, texts, process))
    assert texts_in(tmp_path / "out") == good
    assert reasons(tmp_path) == {5: "gopher_quality.gopher_short_doc", 6: "gopher_repetition.no_rules"}


def test_a_folder_brings_fineweb2s_fixed_settings_but_not_for_english(tmp_path):
    write_settings(tmp_path, "deu_Latn", new_line_ratio=0, line_punct_thr=0)
    short = " Ja, {so}\nNein\nVielleicht "
    rows = labelled(("de", short), ("en", "Yes.\nNo.\nMaybe."), ("de", "Ja\nJa\nNein"))
    build(tmp_path, records(tmp_path, rows, [{"kind": kind, "languages": "settings"} for kind in ("fineweb", "c4")]))
    assert reasons(tmp_path) == {2: "fineweb.short_line_ratio", 3: "fineweb.char_dup_ratio"}
    assert texts_in(tmp_path / "out") == [short]


@pytest.mark.parametrize("kind", ALL)
def test_english_pages_fare_as_they_do_without_languages(tmp_path, public, kind):
    rows = labelled(*(("en", record["text"]) for record in web_records(public, "articles-trafilatura")))
    write_settings(tmp_path, "deu_Latn")
    build(tmp_path, records(tmp_path, rows, [kind]))
    before = reasons(tmp_path), texts_in(tmp_path / "out")
    build(tmp_path, records(tmp_path, rows, [{"kind": kind, "languages": "settings"}]))
    assert (reasons(tmp_path), texts_in(tmp_path / "out")) == before
    assert all(before)


def test_c4_knows_the_stops_of_other_scripts(tmp_path):
    chinese, hindi = "水车在转动。他说：“很好！”天黑了。", written(HINDI, lines=3, stop="।")
    rows = labelled(("zh", f"首页\n{chinese}\n好。"), ("hi", f"{HINDI}\n{hindi}"), ("zh", chinese[:-4]), ("en", hindi))
    entry = {"min_num_sentences": 3}
    build(tmp_path, records(tmp_path, rows, [{"kind": "c4", "languages": {"zh": entry, "hi": entry}}]))
    assert texts_in(tmp_path / "out") == [chinese, hindi]
    assert reasons(tmp_path) == dict.fromkeys([3, 4], "c4.too_few_sentences")


def test_a_new_threshold_measures_nothing_again_and_new_stop_words_do(tmp_path):
    write_settings(tmp_path, "deu_Latn")
    rows = labelled(("de", written(GERMAN)), ("en", prose(1)))
    recipe = records(tmp_path, rows, [{"kind": kind, "languages": "settings"} for kind in ALL[:2]])
    assert build(tmp_path, recipe)["records"]["kept"] == 2
    write_settings(tmp_path, "deu_Latn", max_avg_word_length=2, top_n_grams=[[3, 0.5]])
    assert plan(tmp_path, recipe).steps["process"].ran == 0
    done = build(tmp_path, recipe)
    assert (reasons(tmp_path), "process" in ran(done)) == ({1: "gopher_quality.gopher_above_avg_threshold"}, False)
    write_settings(tmp_path, "deu_Latn", stopwords=["dem", "den"])
    assert ran(build(tmp_path, recipe))["process"] == 1
    assert reasons(tmp_path) == {1: "gopher_quality.gopher_enough_stop_words"}


def test_small_parts_give_the_same_records_and_when_spares_a_record(tmp_path):
    pairs = [(code, written(GERMAN, seed, 2 + seed % 7)) for seed in range(30) for code in ("de", "nl", "fr")]
    keys = {"languages": {"de": None}, "when": {"column": "language", "not_in": ["fr"]}}
    recipe = records(tmp_path, labelled(*pairs), [{"kind": "c4", **keys}])
    dropped = build(tmp_path, recipe)["records"]["dropped"]
    assert dropped == {"c4.no_rules": 30, "c4.too_few_sentences": 14}
    before = texts_in(tmp_path / "out"), reasons(tmp_path)
    build(tmp_path, recipe, "part_size=4000")
    assert (texts_in(tmp_path / "out"), reasons(tmp_path)) == before


def test_the_report_says_what_each_language_lost(tmp_path):
    rows = labelled(("de", written(GERMAN)), ("de", GERMAN), ("fr", prose(1)))
    made = report(tmp_path, records(tmp_path, rows, [{"kind": "fineweb", "languages": {"deu_Latn": {}}}]))
    assert made.table("fineweb")[0] == {
        "Rule": "no_rules",
        "dropped": 1,
        "share": "33.3%",
        "text lost": f"{len(prose(1))} bytes",
    }
    by_language = made.sections["fineweb"].blocks[1].rows
    assert [row[:4] for row in by_language] == [["de", "deu_Latn", 2, 1], ["fr", "none", 1, 1]]
    assert "meant for English" not in made.notes


@pytest.mark.parametrize(
    ("text", "words"), [(written(HINDI), ["में", "और"]), (written(CHINESE, space="", stop="。"), ["的", "和"])]
)
def test_stop_words_work_without_languages(tmp_path, text, words):
    rules = {"kind": "gopher_quality", "stop_words": words, "min_avg_word_length": 1}
    made = report(tmp_path, records(tmp_path, [text, prose(1)], [rules]))
    assert reasons(tmp_path) == {2: "gopher_quality.gopher_enough_stop_words"}
    assert "meant for English" not in made.notes


_WORDS = st.sampled_from(["a", "A", "ab", "für", "außergewöhnlich", "außergewöhnliche", "·", ",", "и"])


@given(st.lists(st.lists(_WORDS | st.sampled_from(" \n")).map("".join)), st.lists(_WORDS, min_size=1))
def test_stop_words_are_whole_tokens_and_each_counts_once(texts, words):
    counts = GopherQuality(stop_words=words).measure(Texts.of(texts), ENGLISH)["stop_words"]
    assert counts.tolist() == [len({*words} & {*plain_rules.TOKEN.findall(text)}) for text in texts]


@pytest.mark.parametrize(
    ("script", "words"),
    [
        ("Deva", "किसान |और |उसकी |बेटी"),
        ("Arab", "كَتَبَ |می\u200cروم."),
        ("Latn", "E-Mail |cafe\u0301s |--help |12:30 |/etc"),
        ("Hani", "我们|喜欢|音乐"),
        ("Jpan", "私|は|音楽|が|好き"),
        ("Thai", "ฉัน|ชอบ|ดนตรี"),
        ("Hang", "학교|에서 |음악|을"),
    ],
)
def test_each_script_is_split_into_its_words(script, words):
    expected, texts = [word.strip() for word in words.split("|")], Texts.of([words.replace("|", "")])
    found = GopherQuality(stop_words=expected).measure(texts, splitter_for_script(script))
    assert (found["words"][0], found["stop_words"][0]) == (len(expected), len(expected))
    assert found["mean_word_length"][0] == len("".join(expected)) / len(expected)


def test_added_spaces_count_as_no_characters():
    texts, chinese = Texts.of(["我们喜欢音乐\n我们喜欢", "\u200b"]), splitter_for_script("Hani")
    assert GopherRepetition().measure(texts, chinese)["top_2_gram"][0] == 2 * len("我们 喜欢") / 11
    found = Fineweb(short_line_length=6).measure(texts, chinese)
    assert (found["short_line_ratio"][0], found["list_ratio"][0], found["empty"][1]) == (1, 1 / 5, 0)


def test_codes_of_any_detector_find_their_entry():
    names = "cmn_Hani yue_Hani arb_Arab arb_Latn arz_Arab nob_Latn srp_Cyrl srp_Latn als_Latn kor_Hang fil_Latn de"
    entries = [(name, tag_of(name)) for name in names.split()]
    expected = {
        **{"zh": "cmn_Hani", "zh-Hant": "cmn_Hani", "yue": "yue_Hani", "ar": "arb_Arab", "arz": "arz_Arab"},
        **{"no": "nob_Latn", "sr": "srp_Cyrl", "sh": "srp_Latn", "sq": "als_Latn", "ko": "kor_Hang", "tl": "fil_Latn"},
        **{"deu_Latn": "de", "de-CH": "de", "als": None, "cmn_Latn": None, "ary_Arab": None},
    }
    assert {code: best_match(tag_of(code), entries) for code in expected} == expected
    assert [tag_of(code) for code in ("un", "und_Zyyy", "", "German")] == [None] * 4


def test_fineweb2s_own_files_are_read(public):
    context = Context(str(public), 0, ("text",))
    for rule_set in (GopherQuality, GopherRepetition, Fineweb):
        book = rule_set(languages="data/languages").resolve(context)._book
        assert [book.code_for(code) for code in ("zh", "ja", "hi", "it")] == ["cmn_Hani", "jpn_Jpan", "hin_Deva", None]
    assert (book.entries["deu_Latn"].rules.new_line_ratio, book.entries["en"].rules.new_line_ratio) == (0.152, 0.3)


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"languages": {"de": {"stopwords": ["der"]}}}, "languages.de: stopwords is no key"),
        ({"languages": {"de": {**DE, "when": None}}}, "languages.de: when is no key"),
        ({"languages": {"de": {**DE, "min_doc_words": -1}}}, "languages.de: min_doc_words"),
        ({"languages": {"de": {**DE, "max_doc_words": 9}}}, "min is above max"),
        ({"languages": {"de": {}}}, "Give it stop_words"),
        ({"languages": {"German": DE}}, "'German' is no language's code"),
        ({"languages": {}}, "languages is empty"),
        ({"languages": ["de"]}, "process.0.languages"),
        ({"languages": "nowhere"}, "nowhere"),
        ({"languages": {"de": DE}}, "process.0.languages: no record that was read has"),
        ({"stop_words": []}, "process.0.stop_words"),
        ({"stop_words": ["der die das"]}, "one by one"),
    ],
    ids=json.dumps,
)
def test_bad_keys_are_refused_at_their_line(tmp_path, keys, message):
    refused = refusal(tmp_path, records(tmp_path, ["a"], [{"kind": "gopher_quality", **keys}]))
    assert "recipe.yaml:" in refused
    assert message in refused


@pytest.mark.parametrize("content", [b"[", b"\xff\xfe\xfd", b"a: 1", b"line_punct_thr: 7\nnew_line_ratio: 1"])
def test_a_bad_file_is_refused_by_its_name(tmp_path, content):
    write_settings(tmp_path, "deu_Latn")
    (tmp_path / "settings/fra_Latn.yml").write_bytes(content)
    refused = refusal(tmp_path, records(tmp_path, ["a"], ["language", {"kind": "fineweb", "languages": "settings"}]))
    assert all(words in refused for words in ("recipe.yaml:", "fra_Latn.yml"))


def test_a_splitter_is_needed_only_for_a_script_without_spaces(tmp_path, monkeypatch):
    monkeypatch.setattr(errors, "find_spec", lambda name: None if name == "icu4py" else name)
    rows = labelled(("de", written(GERMAN)))
    assert build(tmp_path, records(tmp_path, rows, [{"kind": "fineweb", "languages": {"de": {}}}]))["records"]["kept"]
    assert "[language]" in refusal(tmp_path, records(tmp_path, rows, [{"kind": "fineweb", "languages": {"th": {}}}]))
