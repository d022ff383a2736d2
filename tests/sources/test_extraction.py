"""The main text of a page reads as the page does."""

import re
from collections import Counter

import pytest
from fastwarc.warc import ArchiveIterator, WarcRecordType
from hypothesis import given
from hypothesis import strategies as st
from resiliparse.extract.html2text import extract_plain_text
from resiliparse.parse.html import HTMLTree

from tests.support.curating import web_records
from tokenmill.sources.readers.batch import UnusableRecord
from tokenmill.sources.readers.web import charsets
from tokenmill.sources.readers.web.extraction import MAX_DEPTH, main_text, parse


def text_of(html):
    return main_text(parse(html))


def sentence(markup):
    text = text_of(f"<article><p>It is {markup} now.</p></article>")
    return text.removeprefix("It is ").removesuffix(" now.")


SQUARE = "<msup><mi>z</mi><mn>2</mn></msup>"
WITH_SOURCE = f'<semantics>{SQUARE}<annotation encoding="application/x-tex">z^{{2}}</annotation></semantics>'
READINGS = {
    "<i>3</i>—<i>4</i>": "3—4",
    "<i>3</i>&ndash;<i>4</i> &#x2264; <i>5</i>": "3–4 ≤ 5",
    "<a>방앗간</a>은\n<a>강</a>": "방앗간은 강",
    "<b>o</b>où<b>,</b> <b>4</b>5°<b>C</b>": "ooù, 45°C",
    "<b>a</b>&lt;é<b>b</b>": "a<éb",
    "<b>¶</b> 12<a href='#here'>¶</a><i class=icon>\ue901</i>": "¶ 12",
    "<ruby>水車<rp>(</rp><rt>すいしゃ</rt><rp>)</rp></ruby>": "水車",
    "<time>May 3</time>, by <a rel=author>Ann</a> of <a class=email>a@mill.test</a>": "May 3, by Ann of a@mill.test",
    "a <button aria-expanded=false>quern</button> or<span class=hidden>not seen</span>": "a quern or",
    "3<sup>8</sup>, 7<sup>−2</sup>, km<sup>2</sup> and 2<sup><i>n</i>+1</sup>": "3^8, 7^−2, km^2 and 2^(n+1)",
    "2<sup>2<sup>k</sup></sup> and <i>x</i><sub>i</sub><sup>2</sup>": "2^(2^k) and x_i^2",
    "the 21<sup>st</sup> Mill<sup>®</sup>, in 1990<sup><a>[4]</a></sup>": "the 21st Mill®, in 1990[4]",
    "CO<sub>2</sub>, 101<sub>2</sub> and log<sub>2</sub>8": "CO2, 101_2 and log2 8",
    "10<!-- --><sup>6</sup>, <b>10</b><b><sup>7</sup></b>, 10 <sup>8</sup>": "10^6, 10^7, 10 ^8",
    "of <sup>14</sup>C": "of 14C",
    "<del>$30</del><ins>$25</ins>": "$30 $25",
    "<span class=katex>in <math><mi>z</mi></math></span>": "in $z$",
    "<math>" + "<mrow>" * 900 + "<mi>z</mi></math>": "$z$",
    "3<sup>1</sup>⁄<sub>2</sub>": "3 1⁄2",
    "<del>30</del><ins>25</ins>, <s>9</s>8 and 1<img src=a>2": "30 25, 9 8 and 1 2",
    "<span>14</span><span>15</span> and $19<span class=cents>99</span>": "14 15 and $19 99",
    "<b>1</b>990, 1<wbr>000 and <span lang=en>20</span><span lang=en>19</span>": "1990, 1000 and 2019",
    f"<math>{WITH_SOURCE}</math>": "$z^{2}$",
    f"<math display=block>{WITH_SOURCE}</math>": "$$z^{2}$$",
    f"<math><mfrac><mn>1</mn><mn>23</mn></mfrac><msqrt>{SQUARE}</msqrt></math>": "$\\frac{1}{23}\\sqrt{z^2}$",
    f"<span class=katex><span class=katex-mathml><math>{WITH_SOURCE}</math></span>"
    "<span class=katex-html>z2</span></span>": "$z^{2}$",
    "<span class=mwe-math-element><span class=mwe-math-mathml-inline style='display: none;'>"
    f"<math alttext='{{\\displaystyle z^2}}'>{SQUARE}</math></span><img alt=z2></span>": "$z^2$",
    f"<span class=MathJax_Preview>z2</span><span class=MathJax><nobr>z2</nobr><math>{SQUARE}</math></span>"
    "<script type='math/tex; mode=display'>z^2>1</script>": "$$z^2>1$$",
    f"<mjx-container><mjx-math>z2</mjx-math><mjx-assistive-mml><math>{SQUARE}</math></mjx-container>": "$z^2$",
    "<img class=latex alt='a+b'> or <script type=math/tex>α</script>": "$a+b$ or $α$",
}


@pytest.mark.parametrize("markup", READINGS, ids=range(len(READINGS)))
def test_markup_in_a_sentence(markup):
    assert sentence(markup) == READINGS[markup]


_LETTERS = st.text(st.characters(categories=["L", "S", "P"], exclude_characters="<&¶"), min_size=1, max_size=2)


@given(st.lists(st.tuples(st.sampled_from(["b", "a", "span", "code"]), _LETTERS, st.booleans()), min_size=1))
def test_no_short_text_is_lost(nodes):
    markup = ""
    for tag, text, by_number in nodes:
        markup += f"<{tag}>{text.encode('ascii', 'xmlcharrefreplace').decode() if by_number else text}</{tag}>"
    assert sentence(markup) == "".join(text for _, text, _ in nodes)


def test_a_summary_is_not_run_into_its_details():
    assert text_of("<article><details><summary>Why</summary>Because</details>") == "Why\nBecause"


@pytest.mark.parametrize(
    "html", ["<div>a " * MAX_DEPTH, "<span></x>" * 300_000, "<p>a" * 99_999 + "<ul><li>" * 600], ids=range(3)
)
def test_nesting_is_limited(html):
    with pytest.raises(UnusableRecord, match="nested more than 1,000 deep"):
        parse(html)


def test_a_page_that_is_only_long_or_has_markup_in_a_script_is_not_too_deep():
    assert text_of("<div>" * (MAX_DEPTH - 2) + "a") == "a"
    assert text_of("<script>" + "<div>a<\\/div>" * 30_000 + "</script><p>a") == "a"


def shared_pages(public):
    yield from (record["html"] for record in web_records(public, "articles-html"))
    for path in sorted(public.glob("data/warc/**/*.warc.gz")):
        with path.open("rb") as file:
            for record in ArchiveIterator(file, record_types=WarcRecordType.response, auto_decode="all"):
                if record.http_content_type == "text/html":
                    yield charsets.decode(record.reader.read(), record.http_charset, None)


def test_every_character_of_a_kept_paragraph_of_real_pages_is_in_the_text(public):
    unseen = "script, style, noscript, svg, button, [hidden], [aria-hidden=true], [style*=none], .hidden"
    checked = 0
    for html in shared_pages(public):
        text, tree = re.sub(r"[\s^_]", "", text_of(html)), HTMLTree.parse(html)
        for element in tree.document.query_selector_all(f"p :is({unseen})").values():
            element.remove()
        for paragraph in tree.document.query_selector_all("p").values():
            whole = re.sub(r"[\s^_\ue000-\uf8ff\u200b\ufeff]", "", paragraph.text)
            if len(whole) > 60 and (
                (whole[:40] in text and whole[-20:] in text) or (whole[20:-20] in text and len(whole) > 120)
            ):
                assert whole in text.replace("\u200b", "").replace("\ufeff", "")
                checked += 1
    assert checked > 1000


def test_preparing_the_tree_costs_labelled_pages_no_precision_or_recall(public):
    def scores(extract):
        precision = recall = 0
        for record in web_records(public, "articles-html"):
            ours, labelled = (Counter(re.findall(r"\w+", one)) for one in (extract(record["html"]), record["article"]))
            precision += (ours & labelled).total() / ours.total()
            recall += (ours & labelled).total() / labelled.total()
        return precision, recall

    plain = scores(lambda html: extract_plain_text(html, main_content=True, alt_texts=False, list_bullets=False))
    assert all(ours >= theirs for ours, theirs in zip(scores(text_of), plain, strict=True))
