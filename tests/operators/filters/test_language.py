"""The operator `language`."""

from collections import defaultdict

import pytest

from tests.support.building import build
from tests.support.curating import prose, reasons, records, web_records
from tests.support.projects import dropped_in, ran, refusal, texts_in
from tests.support.reporting import report

ENGLISH = prose(1, 3)
GERMAN = (
    "Der Müller und seine Tochter trugen jeden Morgen das Korn über die alte Brücke zum Markt in der kleinen Stadt."
)
CHINESE = "磨坊主和他的女兒每天早上都把糧食運過那座古老的橋，送到小鎮的市場上去。"
HEBREW = "הטוחן ובתו נשאו בכל בוקר את התבואה מעל הגשר הישן אל השוק שבעיר הקטנה."


def language(*codes, **keys):
    return [{"kind": "language", "in": list(codes), **keys}]


def test_it_keeps_the_wanted_languages_under_their_iso_codes(tmp_path):
    texts = [ENGLISH, GERMAN, CHINESE, HEBREW, "12345"]
    made = report(tmp_path, records(tmp_path, texts, language("EN", "zh", "he")))
    assert (texts_in(tmp_path / "out"), reasons(tmp_path)) == (
        [ENGLISH, CHINESE, HEBREW],
        {2: "language", 5: "language"},
    )
    assert {(row["Main language"], row["code"]) for row in made.table("language")} == {
        *[("English", "en"), ("German", "de"), ("Chinese", "zh"), ("Hebrew", "he"), ("Unknown", "un")]
    }


def test_min_is_a_share_of_the_text_and_no_choice_repeats_the_detection(tmp_path):
    texts = [ENGLISH + "\n" + "\n".join([GERMAN, GERMAN.upper()]), ENGLISH, GERMAN]
    build(tmp_path, records(tmp_path, texts, language("en", min=0.9)))
    assert texts_in(tmp_path / "out") == [ENGLISH]
    done = build(tmp_path, records(tmp_path, texts, language("de", min=0.2)))
    assert (texts_in(tmp_path / "out"), "process" in ran(done)) == ([texts[0], GERMAN], False)


def test_the_shares_of_the_wanted_languages_add_up(tmp_path):
    both = ENGLISH + "\n" + "\n".join([GERMAN, GERMAN.upper()])
    build(tmp_path, records(tmp_path, [both, CHINESE], language("en", "de", min=0.9)))
    assert texts_in(tmp_path / "out") == [both]


def test_the_share_is_of_the_whole_text(tmp_path):
    ordinary = f"In 1870 (aged 31), he paid $4.50 for it. {ENGLISH}"
    noise = [f"{sign * 250} the miller and his daughter {sign * 250}" for sign in ("🦉", "❤️", "7 ", "=")]
    build(tmp_path, records(tmp_path, [ordinary, *noise], language("en", min=0.9)))
    assert texts_in(tmp_path / "out") == [ordinary]
    assert all(0 < entry["value"] < 0.1 for entry in dropped_in(tmp_path / "out"))


def test_control_characters_and_markup_are_only_text(tmp_path):
    texts = [f"\0\x07\x85\ufffe\ufdd0{ENGLISH}", f"<{ENGLISH}>"]
    assert build(tmp_path, records(tmp_path, texts, language("en")))["records"]["kept"] == 2


@pytest.mark.parametrize(("code", "hint"), [("english", "en"), ("eng", "en"), ("zh-cn", "zh")])
def test_an_unknown_language_is_refused_before_work(tmp_path, code, hint):
    refused = refusal(tmp_path, records(tmp_path, [ENGLISH], language(code)))
    assert "recipe.yaml:" in refused
    assert f"Did you mean {hint}?" in refused
    assert not list(tmp_path.glob("out/.store/objects/*"))


def test_real_sentences(tmp_path, public):
    sentences = defaultdict(list)
    for record in web_records(public, "sentences-75"):
        sentences[record["language"]].append(record["text"])
    texts = {code: " ".join(some[:10]) for code, some in sentences.items()}
    wanted = ["de", "ja", "nb", "pt", "ru", "tl", "zh"]
    build(tmp_path, records(tmp_path, list(texts.values()), language(*wanted)))
    assert set(texts_in(tmp_path / "out")) == {texts[code] for code in wanted}
